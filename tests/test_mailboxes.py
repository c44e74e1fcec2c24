"""Workers take a kernel from their mailbox, whether they are awake or asleep, and then go back to sleep."""

import contextlib
import ctypes
import threading
import time

import pytest
from moments import interrupt, moments_of, run_with
from support import assert_same, computed, random

import fuselazy as np
from fuselazy import system
from fuselazy.backends.cpu import mailboxes, threads
from fuselazy.backends.cpu.entry import Header
from fuselazy.backends.cpu.launch import Launch

HOST = random(1 << 19)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1e-4)


def all_asleep():
    return all(box._words[mailboxes._Word.STATE] == mailboxes._State.ASLEEP for box in mailboxes._boxes)


@pytest.fixture
def leave_to_worker(monkeypatch):
    """Compute something with no help from this thread. `before` gets a call that hands the kernel out."""

    def compute(before=lambda hand_out: None):
        def run(launch):
            (arguments,) = launch.phases
            before(lambda: mailboxes.hand_out(launch.function, arguments, [0]))
            mailboxes.hand_out(launch.function, arguments, [0])
            wait_until(lambda: arguments[Header.DONE_TASKS] == arguments[Header.TASKS])

        with monkeypatch.context() as patch:
            patch.setattr(Launch, "run", run)
            assert_same(x * 3 + 1, HOST * 3 + 1)

    with np.config(num_threads=2):
        x = computed(HOST)
        yield compute


def test_a_worker_that_is_awake_or_asleep_gets_the_kernel(leave_to_worker, monkeypatch):
    for _ in range(50):
        leave_to_worker()
    assert mailboxes._boxes
    wait_until(all_asleep)
    monkeypatch.setattr(threads, "post", None)  # the other way to a worker
    leave_to_worker()


def test_an_interrupted_offer_does_not_block_the_mailbox(leave_to_worker):
    leave_to_worker()
    wait_until(all_asleep)
    moments = []
    leave_to_worker(lambda hand_out: moments.extend(moments_of(hand_out)))
    assert len(moments) > 5
    for moment in moments:

        def interrupted(hand_out, moment=moment):
            with contextlib.suppress(KeyboardInterrupt):
                run_with(hand_out, moment, interrupt)

        wait_until(all_asleep)
        leave_to_worker(interrupted)
    wait_until(all_asleep)


def test_other_jobs_reach_every_worker(leave_to_worker):
    leave_to_worker()
    everyone = threading.Barrier(len(threads._workers) + 1, timeout=60)
    for _ in threads._workers:
        threads.post(everyone.wait)
    assert everyone.wait() >= 0


def test_a_waiting_worker_lets_other_threads_have_its_core(leave_to_worker):
    """Those of BLAS would otherwise wait for it, in every loop that mixes products with kernels."""
    yields = []
    stand_in = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: yields.append(None) or 0)
    leave_to_worker()
    wait_until(all_asleep)
    words = mailboxes._boxes[0]._words
    assert words[mailboxes._Word.YIELD] == system.yield_address() != 0
    words[mailboxes._Word.YIELD] = ctypes.cast(stand_in, ctypes.c_void_p).value
    try:
        leave_to_worker()
        wait_until(lambda: yields)
    finally:
        words[mailboxes._Word.YIELD] = system.yield_address()
        wait_until(all_asleep)

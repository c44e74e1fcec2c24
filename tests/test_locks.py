"""No Ctrl-C leaves a lock held, even where Python skips the exit of a `with` block."""

import random
import signal
import threading
import time

import numpy
import pytest
from moments import held_locks
from support import computed

import fuselazy as np
from fuselazy.locks import Holds, guarded

needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this needs a timer's signal")


def interrupted(call, times, within):
    """Each step is the end of a run, by a real signal."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread hears signals")
    rng, before = random.Random(0), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(times):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(2e-5, within))
                call()
            except KeyboardInterrupt:
                yield
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_block_holds_the_lock_and_lets_errors_through():
    lock = Holds(threading.Lock())
    with lock:
        assert lock.locked()
    assert not lock.locked()
    with pytest.raises(KeyError) as caught, lock:
        raise KeyError
    assert caught.tb is not None and not lock.locked()


def test_an_exit_that_is_dropped_lets_go():
    lock = Holds(threading.Lock())
    skipped = lock.__exit__
    assert lock.locked()
    del skipped
    assert not lock.locked()


def test_an_exit_that_is_called_lets_go_at_once_and_only_once():
    """A monitor of memory can keep any object alive."""
    lock = Holds(threading.Lock())
    kept = lock.__exit__
    assert not kept(None, None, None) and not lock.locked()
    with lock:
        del kept
        assert lock.locked()


def test_threads_take_turns_and_may_enter_again():
    lock, total = Holds(threading.RLock()), [0]

    def add():
        for _ in range(100):
            with lock:
                with lock:
                    before = total[0]
                time.sleep(0)
                total[0] = before + 1

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total == [400]


@needs_timer
@pytest.mark.parametrize("wrap", [guarded, Holds])
def test_signals_in_a_loop_and_in_a_wait(wrap):
    lock = wrap(threading.Lock())

    def enter_for_ever():
        while True:
            with lock:
                [number for number in range(5) if number & 1]

    with lock:
        assert all(lock.locked() for _ in interrupted(enter_for_ever, 3, 1e-3))
    assert not any(lock.locked() for _ in interrupted(enter_for_ever, 300, 2e-4))


@needs_timer
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_signals_in_a_program():
    x = computed(numpy.random.default_rng(0).random(300_000))

    def step():
        y = x * 2 + 1
        y[y > 2] = 0
        return np.sin(y).sum()

    def go_on():
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            step()

    want = step()
    held = [held_locks() for _ in interrupted(go_on, 1000, 5e-4)]
    assert len(held) > 500 and not any(held) and step() == want

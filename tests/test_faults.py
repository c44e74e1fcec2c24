"""A failure loses nothing; threads and forks change nothing."""

import collections
import concurrent.futures
import contextlib
import itertools
import os
import sys

import numpy
import pytest
from moments import held_locks
from scenes import SCRIPTS, Run, lines_of
from support import assert_same, computed, forget_plans, random, run_python, skip_if_slow_to_emulate

import fuselazy
from fuselazy.backends import progress
from fuselazy.backends.cpu import launch as cpu_launch
from fuselazy.backends.cpu import threads
from fuselazy.backends.cuda import launch as gpu_launch
from fuselazy.graph.nodes import Node
from fuselazy.runtime import devices, host_memory, kernel_cache, search_steps


def several_kernels(np):
    a, b = np.asarray(random(700, 60)), np.asarray(random(700, 60, seed=1))
    a += b
    a[1:] += a[:-1]
    b[:300] -= b[300:600]
    b[1:100] += b[:99]
    c = b - a.max(axis=0) - a.min(axis=1, keepdims=True)
    a *= 3
    return a, b, c


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        ("device", "allocate", MemoryError),
        (kernel_cache, "function_for", RuntimeError),
        ("launch", "run", KeyboardInterrupt),
        (Node, "settle", KeyboardInterrupt),
    ],
)
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_failure_at_each_step_of_a_flush(owner, name, error, moment, monkeypatch):
    device = devices.get(devices.default())
    owner = {"device": device, "launch": (cpu_launch if device.name == "cpu" else gpu_launch).Launch}.get(
        owner, owner
    )
    want, original = several_kernels(numpy), getattr(owner, name)
    for failing in itertools.count():
        arrays, calls = several_kernels(fuselazy), itertools.count()

        def faulty(*args, failing=failing, calls=calls):
            fails = next(calls) == failing
            answer = None if fails and moment == "before" else original(*args)
            if fails:
                raise error
            return answer

        with monkeypatch.context() as patch:
            forget_plans(patch)  # or its steps would become one batch
            patch.setattr(owner, name, faulty)
            try:
                fuselazy.flush(*arrays)
                break
            except error:
                pass
        assert_same(arrays, want)
    assert failing >= 3


@pytest.mark.soak
@pytest.mark.any_device
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_failure_at_each_allocation_compile_and_launch(name, monkeypatch, request, soak):
    device = devices.get(devices.default())
    if name not in ("gathers and scans", "sorts") and not soak:
        skip_if_slow_to_emulate(request.config)
    countdown, failures = -1, set()

    def fail_in(owner, attribute, error):
        original = getattr(owner, attribute)

        def faulty(*args, **kwargs):
            nonlocal countdown
            countdown -= 1
            if countdown == 0:
                failures.add(attribute)
                raise error("injected")
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, attribute, faulty)

    fail_in(host_memory, "allocate", MemoryError)
    fail_in(kernel_cache, "loaded", RuntimeError)
    fail_in(threads, "share", RuntimeError)
    fail_in(cpu_launch.Launch, "run", RuntimeError)
    if device.name != "cpu":
        fail_in(gpu_launch.Launch, "run", RuntimeError)
        fail_in(device, "allocate", MemoryError)
        fail_in(search_steps, "launch", RuntimeError)
        for transfer in ("upload", "download", "copy"):
            fail_in(device.driver, transfer, RuntimeError)
    for number in range(len(lines_of(name))):
        for failing in itertools.count(1):
            run = Run(name, number)
            countdown = failing
            with contextlib.suppress(MemoryError, RuntimeError):
                run.run(number, number + 1)
            came, countdown = countdown <= 0, -1
            if not came:
                break
            assert not held_locks()
            assert run.recovers_from(number), (number, failing)
    assert len(failures) >= 3


@pytest.mark.any_device
def test_a_compiler_that_fails_once_is_asked_again(monkeypatch):
    device, arrays = devices.get(devices.default()), several_kernels(fuselazy)
    monkeypatch.setattr(kernel_cache, "_loaded", collections.OrderedDict())
    compile_kernel, failed = device.compile, []

    def faulty(kernel):
        if kernel not in failed:
            failed.append(kernel)
            raise RuntimeError("injected")
        return compile_kernel(kernel)

    monkeypatch.setattr(device, "compile", faulty)
    with fuselazy.config(cache_mb=0):
        for _ in range(20):
            with contextlib.suppress(RuntimeError):
                fuselazy.flush(*arrays)
        assert len(failed) >= 3
        assert_same(arrays, several_kernels(numpy))


@pytest.mark.skipif(os.name != "posix", reason="needs a timer signal")
@pytest.mark.soak
def test_real_interrupts_from_the_first_import_on(soak):
    """They land in imports, compiles, the planner and kernels, until the program gets through."""
    script = """
    import os, random, signal, threading, numpy, fuselazy as np
    random.seed(os.environ["SEED"])
    host, interrupted = numpy.arange(60_000.0).reshape(300, 200) % 7, 0

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    def program(np):
        a = np.array(host)
        a[1:] += a[:-1]
        return numpy.array(np.roll(a, 1, 1).cumsum(0) - a.max(0) + a[a > 3].sum())

    signal.signal(signal.SIGALRM, interrupt)
    while True:
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4 * 1.1**interrupted))
            got = program(np)
            armed = False
            break
        except KeyboardInterrupt:
            armed = False
            interrupted += 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    thread = threading.Thread(target=lambda: print(np.floor(np.array(host)).max()), daemon=True)
    thread.start()
    thread.join(60)
    print(numpy.array_equal(got, program(numpy)), interrupted > 5)
    """
    for seed in range(30 if soak else 1):
        assert run_python(script, SEED=seed, FUSELAZY_CACHE_MB=0).stdout.split() == ["6.0", "True", "True"]


def test_an_interrupt_leaves_no_lock_of_llvm_held():
    script = """
    import _thread, threading, time, fuselazy as np
    from llvmlite.binding import ffi

    def interrupt_once():
        if not sent:
            sent.append(_thread.interrupt_main())
            time.sleep(0.01)

    sent, x = [], np.arange(50_000.0)
    np.flush(x)
    ffi.register_lock_callback(interrupt_once, lambda: None)
    try:
        np.flush(x * 2)
        time.sleep(60)
    except KeyboardInterrupt:
        thread = threading.Thread(target=lambda: print((x * 3).max()), daemon=True)
        thread.start()
        thread.join(20)
    """
    assert run_python(script, FUSELAZY_CACHE_MB=0).stdout == "149997.0\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a timer signal")
def test_interrupts_at_random_moments():
    script = """
    import random, signal, numpy, fuselazy as np
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    random.seed(0)
    x, interrupted = np.zeros(2_000_000), 0
    for step in range(1, 301):
        x[1:] += 1
        x[:1_000_000] *= 1
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            np.flush()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupted += 1
        assert x[1:].min() == x.max() == step
    print(interrupted)
    """
    assert int(run_python(script).stdout) > 0


@pytest.mark.skipif(os.name != "posix", reason="needs a timer signal and a terminal")
@pytest.mark.parametrize("reduction", ["sum(1) * np.asarray(host)", "sum(0)", "sum(keepdims=True)"])
def test_a_kernel_that_would_run_for_hours_shows_progress_and_stops_on_an_interrupt(reduction):
    script = f"""
    import io, signal, sys, numpy, fuselazy as np
    from fuselazy.backends import progress

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "%" in text:  # the bar is up, so the kernel is running
                signal.setitimer(signal.ITIMER_REAL, 0.01)
            return super().write(text)

    def interrupt(*_):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise KeyboardInterrupt

    host = numpy.random.default_rng(0).random(3_000_000)
    x = np.asarray(host)
    y = np.exp(-((x[:, None] - x) ** 2)).{reduction}
    progress.DELAY, sys.stderr = 0.1, Terminal()  # only now, since a slow copy would show a bar too
    signal.signal(signal.SIGALRM, interrupt)
    try:
        np.flush(y)
    except KeyboardInterrupt:
        print("fuselazy" in sys.stderr.getvalue(), len(np.explain(y).kernels), x.max() == host.max())
    """
    assert run_python(script).stdout.split() == ["True", "1", "True"]


def test_no_progress_bar_off_a_terminal_or_when_turned_off(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", -1)
    for terminal, wanted in [(False, True), (True, False), (True, True)]:
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        with fuselazy.config(progress=wanted), progress.progress(10) as report:
            report(5)
        assert ("50%" in capsys.readouterr().err) == (terminal and wanted)


@pytest.mark.any_device
def test_threads_share_inputs_and_pending_expressions():
    host = random(100_000)
    for _ in range(10):
        shared = computed(host)
        shared += 1
        shared[::2] *= 2
        out = fuselazy.zeros((8, 100_000))

        def work(k, shared=shared, out=out):
            out[k] = shared * k
            return (shared + k).max(), out[k].min()

        with concurrent.futures.ThreadPoolExecutor(8) as executor:
            got = list(executor.map(work, range(1, 8)))
        want = host + 1
        want[::2] *= 2
        assert_same(got, [((want + k).max(), (want * k).min()) for k in range(1, 8)])
        assert_same(out[1:], want * numpy.arange(1, 8)[:, None])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_and_during_flushes():
    script = """
    import os, threading, fuselazy as np
    x, stop = np.zeros(3_000_000), threading.Event()
    def count():
        while not stop.is_set():
            x[:] += 1
            np.flush(x)
    thread = threading.Thread(target=count)
    thread.start()
    for _ in range(1, 8):
        child = os.fork()
        if not child:
            os._exit(int(x.min() != x.max() or (x * 0 + 1).sum() != x.size))
        assert os.waitpid(child, 0)[1] == 0
    stop.set()
    thread.join()
    pending = x * 2
    """
    assert run_python(script, PYTHONWARNINGS="ignore").stderr == ""

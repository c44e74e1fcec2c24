"""Threads, forks, worker processes and the end of the interpreter change no answer."""

import concurrent.futures
import multiprocessing
import os
import sys
import textwrap
import threading

import numpy
import pytest
from scenes import CLOUD, SCRIPTS, Run, clamp, lines_of
from support import assert_same, computed, forget_plans, lattice, random, run_python, squared_distances

import fuselazy as np
from fuselazy.graph.nodes import lock
from fuselazy.graph.storage import Storage, pending_storages
from fuselazy.keops import LazyTensor

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def on_sixteen_threads(work):
    start = threading.Barrier(16)
    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda k: (start.wait(), work(k))[1], range(16)))


@pytest.mark.soak
@pytest.mark.parametrize("name", SCRIPTS)
def test_sixteen_threads_read_shared_pending_arrays(name, quick_switches, soak):
    for stop in list(range(1, len(lines_of(name)) + 1))[0 if soak else -2 :] * (10 if soak else 1):
        ours, want = Run(name, stop).values, Run(name, stop, numpy).values
        keys = [key for key in want if numpy.ndim(want[key])]

        def work(k, ours=ours, want=want, keys=keys):
            key = keys[k % len(keys)]
            assert_same(ours[key][1:] * 2, want[key][1:] * 2)
            assert_same(ours[key], want[key])

        on_sixteen_threads(work)


@pytest.mark.soak
def test_sixteen_threads_each_run_a_program(quick_switches, soak):
    names = list(SCRIPTS)
    for name in names:
        Run(name, None, numpy)
    for turn in range(20 if soak else 1):
        runs = on_sixteen_threads(lambda k, turn=turn: Run(names[(k + turn) % len(names)], None))
        assert all(run.has_reached(len(run.lines)) for run in runs)


def test_results_have_the_same_bits_for_1_2_and_7_threads(monkeypatch):
    x, points = computed(random(1500, 1001, dtype="f4")), computed(random(1500, 3, dtype="f4"))

    def results():
        rows, columns = LazyTensor(points[:, None]), LazyTensor(points[None])
        cloud = np.asarray(CLOUD)
        return [
            numpy.array(each).tobytes()
            for each in (
                np.exp(x).sum(),
                x.sum(0),
                x.var(1),
                x[x > 0].mean(),
                x.reshape(-1).cumsum(),
                np.logsumexp(x),
                np.floor(x).argmax(),
                np.argkmin(np.floor(x).reshape(-1), 5),
                (-rows.sqdist(columns)).exp().sum(1),
                np.argkmin(squared_distances(cloud, cloud), 4),
                np.vectorize(clamp)(x, x[::-1]),
            )
        ]

    answers = []
    for count in (1, 2, 7):
        forget_plans(monkeypatch)  # as in a new process
        with np.config(num_threads=count):
            answers.append(results())
    assert answers[0] == answers[1] == answers[2]
    assert sum(thread.name == "fuselazy" for thread in threading.enumerate()) >= 6


def run_file(folder, source, **variables):
    """From a file, which workers can import and `vectorize` can read."""
    (folder / "main.py").write_text(source)
    script = f"import runpy; runpy.run_path({str(folder / 'main.py')!r}, run_name='__main__')"
    return run_python(
        script, FUSELAZY_NUM_THREADS=2, PYTHONWARNINGS="ignore::DeprecationWarning", **variables
    )


FORK_WHILE = """
import os, signal, sys, threading, time, numpy, fuselazy as np
host, inside = numpy.arange(50_000.0), threading.Event()

def pause():
    if not inside.is_set():
        inside.set()
        time.sleep(0.2)

def pause_in_import(name):
    class Finder:
        def find_spec(self, asked, *rest):
            if asked == name and not inside.is_set():
                spec = importlib.machinery.PathFinder.find_spec(asked, *rest)
                run = spec.loader.exec_module
                spec.loader.exec_module = lambda module: (pause(), run(module))
                return spec
    import importlib.machinery
    sys.meta_path.insert(0, Finder())

def pause_in_llvm():
    from llvmlite.binding import ffi
    ffi.register_lock_callback(pause, lambda: None)

def arithmetic():
    assert (np.asarray(host) * 2).max() == 99_998

{setup}
thread = threading.Thread(target=work)
thread.start()
assert inside.wait(60)
if not os.fork():
    signal.alarm(60)
    work()
    assert np.floor(np.asarray(host)).argmax() == 49_999
    os._exit(0)
assert os.wait()[1] == 0
thread.join()
"""
BUSY_WITH = {
    "the first import": "work = arithmetic; pause_in_import('fuselazy.frontend.building')",
    "the import of LLVM": "work = arithmetic; pause_in_import('llvmlite.binding')",
    "a compile": "work = arithmetic; np.flush(np.ones(50_000)); pause_in_llvm()",
    "the import of explain": """
        work = lambda: np.explain(np.asarray(host) + 1)
        pause_in_import('fuselazy.runtime.explain')
    """,
    "Numba": """
        def double(x):
            return x * 2
        def work():
            assert np.vectorize(double)(host)[7] == 14
        import numba
        pause_in_llvm()
    """,
}


@needs_fork
@pytest.mark.parametrize("busy_with", BUSY_WITH)
def test_a_fork_while_another_thread_imports_or_compiles(busy_with, tmp_path):
    script = FORK_WHILE.format(setup=textwrap.dedent(BUSY_WITH[busy_with]))
    assert run_file(tmp_path, script, FUSELAZY_CACHE_MB=0).stderr == ""


WORKERS = """
import multiprocessing, sys, numpy, fuselazy as np

def work(x, k):
    x[1:] += k  # on its own copy
    return x * 2

def main(run):
    host = numpy.arange(400_000.0)
    x = np.asarray(host)
    assert (x * x).max() == host[-1] ** 2  # the threads are running, and kernels are loaded
    x += 1
    for k, got in enumerate(run([(x, k) for k in range(3)])):
        assert type(got) is np.ndarray and numpy.array_equal(numpy.array(got), work(host + 1, k))
    assert numpy.array_equal(numpy.array(x), host + 1)
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing(method, tmp_path):
    ending = f"""
    if __name__ == "__main__":
        def run(jobs):
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                return pool.starmap(work, jobs)
        main(run)
    """
    assert run_file(tmp_path, WORKERS + textwrap.dedent(ending)).stderr == ""


def test_joblib_with_arguments_that_it_maps_into_memory(tmp_path):
    ending = f"""
    import os, joblib

    def mapped_files(x):
        return sum(len(names) for _, _, names in os.walk({str(tmp_path / "maps")!r}))

    with joblib.Parallel(2, temp_folder={str(tmp_path / "maps")!r}) as parallel:
        main(lambda jobs: parallel(joblib.delayed(work)(*job) for job in jobs))
        assert parallel([joblib.delayed(mapped_files)(np.ones(400_000))])[0] > 0
        # What is mapped may have changed by the next call.
        x = np.asarray(numpy.zeros(400_000))
        for step in range(1, 3):
            x += 1
            assert parallel([joblib.delayed(np.max)(x)]) == [step]
        # A NumPy argument arrives as a read-only map.
        assert parallel([joblib.delayed(np.exp)(numpy.zeros(400_000))])[0].sum() == 400_000
    """
    assert run_file(tmp_path, WORKERS + textwrap.dedent(ending)).stderr == ""


def test_joblib_threads_hashes_and_files(tmp_path):
    import joblib

    host = lattice(50_000)
    x = np.asarray(host) + 1
    got = joblib.Parallel(4, backend="threading")(joblib.delayed(np.multiply)(x, k) for k in range(4))
    assert_same(got, [(host + 1) * k for k in range(4)])
    assert joblib.hash(x * 2) == joblib.hash(x + x) != joblib.hash(x)
    joblib.dump(x * 2, tmp_path / "x")
    assert_same(joblib.load(tmp_path / "x", mmap_mode="r") + 1, (host + 1) * 2 + 1)


ENDINGS = {
    "pending": "",
    "read at exit": "atexit.register(lambda: print(np.floor(y).max() == 2, end=''))",
    "running": """
        threading.Thread(target=np.flush, args=[endless], daemon=True).start()
        while np.stats().kernels_launched < 2:
            time.sleep(0.01)
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_exits_cleanly_with_work_pending(ending):
    script = """
    import atexit, threading, time, numpy, fuselazy as np
    x = np.ones(3_000_000)
    np.flush(x)
    y, picked, ordered, endless = x * 2, x[x > 0], np.sort(x), np.exp(x[:, None] - x).sum(1)
    x[1:] += 1
    """
    done = run_python(textwrap.dedent(script) + textwrap.dedent(ENDINGS[ending]), FUSELAZY_NUM_THREADS=3)
    assert (done.stdout, done.stderr) == ("True" * (ending == "read at exit"), "")


def test_an_array_may_die_while_the_pending_ones_are_listed(monkeypatch):
    class Settling:
        """A node whose array another thread lets go of, just as it is found to be computed."""

        buffer = None

    unraisable, node = [], Settling()
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    held = [Storage(node), later := Storage(Settling())]
    node.__class__ = type("Settled", (), {"buffer": property(lambda self: held.clear() or True)})
    with lock:
        assert pending_storages()[-1] is later
    assert not unraisable

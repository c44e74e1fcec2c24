"""`--device` picks where the suite runs: `cpu`, `emulated` or `cuda`.

Tests marked `any_device` run on each. Those marked `gpu` run on the last two, `emulated` on that alone, and
the rest on the CPU. The emulated GPU needs a process of its own, so one run has one device.
"""

import gc
import os
import shutil
import signal
import tempfile

import builds
import pytest

# Before fuselazy is imported: the tests must neither read nor fill the user's cache, nor obey their settings.
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if not IS_WORKER:
    for name in [name for name in os.environ if name.startswith("FUSELAZY_")]:
        del os.environ[name]
    os.environ["FUSELAZY_CACHE_DIR"] = tempfile.mkdtemp(prefix="fuselazy-tests-")
    os.environ["FUSELAZY_DEVICE"] = "cpu"
    os.environ[builds.VARIABLE] = tempfile.mkdtemp(prefix="fuselazy-builds-")
    # The workers fill the cores already, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell starts a job in the background with Ctrl-C ignored, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

import posing  # noqa: E402
from support import USUAL_PROGRAMS, forget_plans  # noqa: E402

import fuselazy  # noqa: E402
from fuselazy.backends.cpu import compiler, target  # noqa: E402
from fuselazy.backends.cuda.driver import Driver  # noqa: E402
from fuselazy.runtime import devices  # noqa: E402

MARKS = {"emulated": {"any_device", "gpu", "emulated"}, "cuda": {"any_device", "gpu"}}
OLDER_CPUS = {
    "avx2": ("haswell", "+avx2,+fma", ["avx2", "fma"]),
    "sse2": ("x86-64", "+sse2", ["sse2"]),
}


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", *MARKS], default="cpu")
    parser.addoption("--avx512", metavar="CPU", help="run this CPU's kernels on a machine with only AVX2")
    parser.addoption("--shard", default="0/1", help="K/N runs every N-th test, from the K-th")
    parser.addoption("--programs", type=int, default=USUAL_PROGRAMS, help="random programs in each search")
    parser.addoption("--soak", action="store_true", help="run the tests marked `soak` at their full length")


def pytest_configure(config):
    compile_object = compiler.compile_object
    compiler.compile_object = lambda text, target, is_raw=False: builds.once(
        compile_object, text, target, is_raw
    )
    if config.getoption("avx512"):
        posing.install(config.getoption("avx512"))
    if config.getoption("device") == "emulated":
        import emulator

        emulator.install()
    if config.getoption("device") != "cpu":
        fuselazy.config(device="cuda")


def pytest_unconfigure():
    if not IS_WORKER:
        for name in ("FUSELAZY_CACHE_DIR", builds.VARIABLE):
            shutil.rmtree(os.environ[name], ignore_errors=True)


def _stands_in_for(older_cpu, config):
    """One with vectors as wide as this machine's adds only another tuning, which waits for `--soak`."""
    if config.getoption("device") != "cpu":
        return False
    host, (cpu, features, needed) = target.host(), OLDER_CPUS[older_cpu]
    is_narrower = host._replace(cpu=cpu, features=features).vector_bytes < host.vector_bytes
    return host.has(*needed) and (is_narrower or config.getoption("soak"))


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        marks = {mark.name for mark in item.iter_markers()}
        cpu = item.callspec.params.get("each_cpu") if hasattr(item, "callspec") else None
        if cpu in OLDER_CPUS and not _stands_in_for(cpu, config):
            return False
        if config.getoption("device") == "cpu":
            return not marks & {"gpu", "emulated"}
        return bool(marks & MARKS[config.getoption("device")])

    shard, shards = map(int, config.getoption("shard").split("/"))
    items[:] = list(filter(belongs, items))[shard::shards]
    # The longest go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.path.name.startswith("test_random_"))


@pytest.fixture
def soak(request):
    """Whether to run at full length. Mark the test `soak` too, so that `make soak` finds it."""
    return request.config.getoption("soak")


@pytest.fixture
def no_leftovers():
    """For tests that count: the tracebacks of earlier tests can keep pending arrays alive."""
    gc.collect()
    gc.freeze()  # else each later collection would walk all of SciPy, pandas and Numba again
    fuselazy.flush()


@pytest.fixture
def all_lazy():
    with fuselazy.config(eager_below=0):
        yield


@pytest.fixture(params=["default", "all_lazy"])
def both_modes(request):
    with fuselazy.config(**({"eager_below": 0} if request.param == "all_lazy" else {})):
        yield


@pytest.fixture
def pose_as(monkeypatch):
    """A function that makes this machine pass for another, by its `cpu` or its `features`."""

    def pose(**changes):
        other = target.host()._replace(**changes)
        monkeypatch.setattr(target, "host", lambda: other)
        forget_plans(monkeypatch)

    return pose


@pytest.fixture
def plans(monkeypatch):
    """The outlines that are planned from here on."""
    made, kind = [], type(devices.get(devices.default()))
    make_plan = kind.make_plan
    forget_plans(monkeypatch)
    monkeypatch.setattr(
        kind, "make_plan", lambda self, outline: made.append(outline) or make_plan(self, outline)
    )
    return made


@pytest.fixture
def traffic(monkeypatch):
    """The bytes that cross to the GPU and back."""
    moved = {"upload": 0, "download": 0}
    for name in moved:

        def counted(driver, target, source, nbytes, name=name, original=getattr(Driver, name)):  # noqa: B008
            moved[name] += nbytes
            original(driver, target, source, nbytes)

        monkeypatch.setattr(Driver, name, counted)
    return moved


@pytest.fixture(params=["host", *OLDER_CPUS])
def each_cpu(request, pose_as):
    """Build and run the kernels for this machine, and for older ones that it can stand in for."""
    if request.param != "host":
        cpu, features, _ = OLDER_CPUS[request.param]
        pose_as(cpu=cpu, features=features)


@pytest.fixture(params=["skylake-avx512", "znver4"])
def each_tuning(request, pose_as):
    """The schedules of these CPUs, on any that has AVX-512."""
    if not target.host().has_masks:
        pytest.skip("this needs AVX-512")
    pose_as(cpu=request.param)
    return request.param

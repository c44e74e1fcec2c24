"""A result too large for the machine is a prompt `MemoryError`. Indices past 2^31 are right."""

import math
import mmap
import re
import sys

import numpy
import pytest
from support import assert_same, computed, counting, random, run_python

import fuselazy as np
from fuselazy import system

MIB, GIB = 1 << 20, 1 << 30
EDGE = 1 << 31


def this_line():
    return f"built at {__file__}:{sys._getframe(1).f_lineno}"


def refusal(*arrays):
    """It keeps no traceback, which would leave the giant pending for a later test to flush."""
    try:
        np.flush(*arrays)
    except MemoryError as error:
        return str(error)
    pytest.fail("nothing was refused")


@pytest.fixture
def free_memory(monkeypatch):
    """Pretend that the system has so many bytes left, and would grant more."""

    def pretend(nbytes):
        np.release_memory()
        monkeypatch.setattr(system, "free_memory", lambda: nbytes)

    return pretend


def test_the_error_gives_the_shape_the_size_and_the_line():
    x = computed(numpy.ones(1 << 22))
    pairs, line = x[:, None] - x, this_line()
    assert refusal(pairs) == (
        "Unable to allocate 131,072 GiB for an array with shape (4194304, 4194304) "
        f"and data type float64, {line}"
    )
    assert pairs[5, :3].tolist() == [0, 0, 0]


def written(x):
    x[0, 1] = 5
    return x


@pytest.mark.any_device
@pytest.mark.parametrize(
    "build",
    [
        lambda x: np.zeros(x.shape),
        lambda x: numpy.exp(x.T.copy("F").T).astype("f8", "F"),
        lambda x: x.cumsum(1),
        lambda x: np.roll(x, 1, 0),
        lambda x: np.kmin(x[..., None] + np.arange(2.0), 1, -1)[..., 0],
    ],
)
def test_each_kind_of_result_names_its_line(build):
    message = refusal(build(np.ones((1 << 21, 1)) + np.ones(1 << 23)))
    assert "shape (2097152, 8388608" in message
    assert message.endswith(f"built at {__file__}:{build.__code__.co_firstlineno}")


def test_a_written_array_and_a_sort_keep_their_shape(free_memory):
    free_memory(20 * MIB)
    target = written(np.zeros((2000, 3000)))
    assert "shape (2000, 3000)" in refusal(target)
    ordered, line = np.sort(np.ones((2000, 3000))), this_line()
    assert refusal(ordered).endswith(f"shape (2000, 3000) and data type float64, {line}")


def test_what_the_system_would_grant_but_cannot_fill_is_refused_and_can_be_computed_later(free_memory):
    x = np.arange(4_000_000.0)
    y, z = x + 1, x * 2
    free_memory(20 * MIB)
    assert "0.0298 GiB" in refusal(y)
    with pytest.raises(MemoryError, match=r"shape \(4000000,\)"):
        np.empty(4_000_000)
    free_memory(40 * MIB)  # for either, but one kernel writes both
    assert "beside 0.0298 GiB" in refusal(y, z)
    free_memory(math.inf)
    np.flush(y, z)
    assert (y[-1], z[-1]) == (4_000_000, 7_999_998)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much memory is free")
def test_no_kernel_runs_before_a_result_that_can_never_fit():
    x = computed(random(1 << 20, 5))
    means = x.mean(1) - x.mean(0)[0:1]
    with counting() as used:
        refusal(means[:, None] * np.exp(means))
    assert used.kernels_launched == 0


V2 = {"a/memory.max": 8 * GIB, "a/memory.current": 7 * GIB, "a/b/memory.max": "max"}
V1 = {"memory/c/memory.limit_in_bytes": 4 * GIB, "memory/c/memory.usage_in_bytes": 3 * GIB}


@pytest.mark.parametrize(
    ("files", "swap", "want"),
    [
        ({}, 0, 16),
        ({}, 4, 20),
        (V2, 0, 1),
        (V2 | {"a/memory.stat": f"anon 5\nactive_file {GIB}\ninactive_file {2 * GIB}"}, 0, 4),
        (V2 | {"a/memory.swap.max": 2 * GIB, "a/memory.swap.current": GIB}, 4, 2),
        ({"memory.max": 3 * GIB, "memory.current": GIB}, 0, 2),
        (V1 | {"memory/c/memory.stat": f"total_inactive_file {GIB}"}, 0, 2),
        (V1, 4, 5),
        (V1 | {"memory/c/memory.memsw.limit_in_bytes": 3 * GIB}, 4, 3),
        ({"memory/c/memory.limit_in_bytes": 2**63 - 4096}, 0, 16),
    ],
)
def test_free_memory_follows_the_machine_and_its_cgroups(files, swap, want, tmp_path):
    assert system.free_memory(tmp_path, tmp_path) == math.inf
    table = f"MemTotal: 99999999 kB\nMemAvailable: {16 * MIB} kB\nSwapFree: {swap * MIB} kB\n"
    for name, text in (files | {"meminfo": table, "self/cgroup": "4:memory:/c\n1:cpu:/\n0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert system.free_memory(tmp_path, tmp_path) == want * GIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux obeys the limit")
def test_under_a_limit_on_addresses():
    script = """import resource, fuselazy as np
x = np.arange(40_000.0)
assert x.max() == 39_999
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (300 << 20),) * 2)
pairs = x[:, None] - x[:2000]
try:
    np.flush(pairs)
except MemoryError as error:
    print(error)
print(pairs.max())
"""
    assert run_python(script).stdout.splitlines() == [
        "Unable to allocate 0.596 GiB for an array with shape (40000, 2000) and data type float64, "
        "built at <string>:6",
        "39999.0",
    ]


def giant(rows=33_000, columns=1 << 16):
    """A pending `int8` array of zeros, with a single 1, past 2^31."""
    row, column = numpy.zeros((rows, 1), "i1"), numpy.zeros(columns, "i1")
    row[-2], column[7] = 1, 1
    return np.asarray(row) * np.asarray(column), (rows - 2) * columns + 7


def test_a_reduction_counts_and_finds_places_past_2_to_the_31():
    x, place = giant()
    assert place > EDGE
    assert x.argmax() == place
    assert np.count_nonzero(x == 0) == x.size - 1


@pytest.mark.any_device
@pytest.mark.parametrize("edge", [EDGE, 2 * EDGE])
def test_slices_and_gathers_of_a_pending_giant(edge):
    places, step = numpy.arange(edge - 20_000, edge + 20_000), -(edge // 3)
    for key, want in [
        (slice(edge - 20_000, edge + 20_000), places),
        (slice(None, None, step), numpy.arange(edge + 99_999, -1, step)),
        (places, places),
    ]:
        part = (np.arange(edge + 100_000) // 1001).astype("i1")[key]
        assert_same(part, (want // 1001).astype("i1"))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere untouched pages may not be free")
def test_kernels_address_memory_past_2_to_the_31_and_32():
    """Only a few pages of it are ever touched."""
    try:
        host = numpy.frombuffer(mmap.mmap(-1, 2 * EDGE + 65_536, flags=mmap.MAP_PRIVATE), "i1")
    except OSError:
        pytest.skip("the system does not grant so many addresses")
    places = numpy.array([5, EDGE + 5, 2 * EDGE + 5])
    host[places] = 1, 2, 3

    @np.fuse
    def look(x):
        few = x[5::EDGE]
        return few + 1, few.cumsum(), few.argmax(), x[places] * 2, x[2 * EDGE :].sum()

    with np.config(eager_below=0):
        got = look(host)
    assert [numpy.ravel(each).tolist() for each in got] == [[2, 3, 4], [1, 3, 6], [2], [2, 4, 6], [3]]


@pytest.mark.soak
def test_a_stored_giant(soak):
    """The short version runs the same program on a small array."""
    x, place = giant(33_000 if soak else 20)
    np.flush(x)
    x, size, edge = x.reshape(-1), x.size, place - 70_000
    x += 2
    x[edge : edge + 40_000] -= 1
    x[-3] = 9
    x[-1::-place] += 1
    np.flush(x)
    assert (x.argmax(), x.argmin(), x[::-1].argmax()) == (size - 3, edge, 2)
    assert x.sum() == 2 * size + 1 - 40_000 + 7 + 2
    assert x.reshape(-1, 1 << 16).max(0)[7] == 3
    assert np.argkmax(x, 1).tolist() == [size - 3]
    assert x[numpy.tile([place, edge, -3], 20_000)].sum() == 20_000 * (3 + 1 + 9)
    assert np.roll(x, 5).argmax() == 2
    assert x[x > 2].sum() == 3 + 9 + 3 + 3
    running = np.maximum.accumulate(x)
    np.flush(running)
    assert (running.argmax(), running[-4]) == (size - 3, 3)
    del running
    np.release_memory()
    x[x == 1] = 20
    assert (x.argmax(), np.count_nonzero(x == 20)) == (edge, 40_000)
    del x
    np.release_memory()


# What may be narrow in CUDA text: counts within a block, and counters up to those or to a small number.
NARROW = re.compile(
    r"int (team = |phase;|team_shift;|patch_shift;|lead;)|int first\d+ = \d\d? - "
    r"|int \w+ = (at_most|steps_below<idx>|lowest_bit)\(|u32 marks\d+ = "
    r"|int (\w+) = (0|1|threadIdx\.x|-at_most\(\w+, 0\)); "
    r"\3 < (\d{1,3};|team|at_most\(|(used|steps|first)\d+;)"
)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x + 1,
        lambda x: x.T[::2] * x.T[1::2],
        lambda x: x.sum(0),
        lambda x: x.sum(1),
        lambda x: x.argmax(keepdims=True),
        lambda x: x.cumsum(1, "i1"),
        lambda x: np.roll(x, 3, 1),
        lambda x: np.argkmin(x.ravel(), 3),
        lambda x: np.argkmin(x * 1.0, 3),  # beside narrower elements, the positions in a row would be i32
        lambda x: written(x + 1),
    ],
)
def test_cuda_text_for_a_giant_has_no_32_bit_index(program):
    x = np.empty((33_000, 1 << 16), "i1")
    np.flush(x)  # no page of it is touched
    text = np.explain(program(x), device="cuda").source
    text = text[text.index("namespace kernel1") :]
    assert set(re.findall(r"typedef (\w+) idx;", text)) == {"i64"}
    declarations = re.findall(r"\b(?:int|i32|u32|unsigned) \w.*", text)
    assert declarations
    assert [line for line in declarations if not NARROW.match(line)] == []
    assert re.findall(r"(?<!idx\()\b(?:blockIdx|gridDim)\.x", text) == []

"""Several writes into one array that share a kernel."""

import numpy
import pytest
from programs import as_if_large, quietly
from support import assert_same, computed, counting, random

import fuselazy as np

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

ROWS = 40_001


def run(source, shape=(ROWS, 3), dtype="float64"):
    """What the flush of `x` used. `y` is another array, which must stay as it is."""
    hosts = {name: abs(9 * random(*shape, seed=ord(name))).astype(dtype) for name in "xy"}
    ours = {name: computed(host) for name, host in hosts.items()}
    exec(source, {"np": numpy}, hosts)
    with counting() as used:
        exec(source, {"np": np}, ours)
        np.flush(ours["x"])
    for name, want in hosts.items():
        assert_same(ours[name], want)
    used.arrays = used.peak_bytes / hosts["x"].nbytes
    return used


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8", "complex64"])
@pytest.mark.parametrize("width", [2, 3, 4, 9])
def test_columns_that_fill_an_array_need_no_zeros(width, dtype, each_cpu):
    source = f"x = np.zeros_like(y)\nfor k in range({width}): x[:, k] = y[:, k - 1] + y[:, 0]"
    assert run(source, (ROWS, width), dtype).kernels_launched == 1


@pytest.mark.parametrize(
    "source",
    [
        "x[:, 0] *= 2; x[:, 2] -= y[:, 1]",
        "x[:, 0] = y[:, 1] / 3; x[:, 1] = x[:, 0] * x[:, 2]; x[:, 2] = x[:, 1] - x[:, 0]",
        "x[:, 0], x[:, 1] = x[:, 1].copy(), x[:, 0].copy()",
        "x[1:-1] += y[2:]; x[1:-1] *= y[:-2]; x[1:-1] -= 1",
        "x[1:] = np.sqrt(x[:-1] + y[1:]); x[1:] = y[1:]",
        "x[1::2] += x[:-1:2]; x[:-1:2] -= x[1::2]",
        "x[:20000] = y[1:20001]; x[-20000:] *= x[:20000]",
    ],
)
def test_they_are_in_place(source):
    used = run(source)
    assert (used.kernels_launched, used.arrays) == (1, 0)


def test_a_value_is_cast_before_a_later_write_reads_it():
    assert run("x[:, 0] = y[:, 0] * 1.7; x[:, 1] = x[:, 0] * 1.5", dtype="int16").kernels_launched == 1


def test_a_pending_array_that_they_cover_is_not_stored_first():
    assert run("x = y / 3\nfor k in range(3): x[:, k] *= k + 2").kernels_launched == 1


def test_a_live_value_that_they_cover_unread_keeps_its_input():
    host = random(ROWS, 2)
    dead = computed(host)
    old, other = dead + 1, dead * 3
    del dead
    new = old.copy()
    new[:, 0], new[:, 1] = 5, 6
    np.flush(new, other)
    assert_same((old, other, new), (host + 1, host * 3, numpy.full(host.shape, [5.0, 6.0])))


@pytest.mark.parametrize(
    ("source", "kernels"),
    [
        ("x[:, 0] += 1; x[:, 1] = x[::-1, 0]", 2),  # another iteration writes what it reads
        ("x[1:, 0] += 1; x[:-1, 0] = y[1:, 1]", 2),  # the targets overlap
        ("x[:, 0] += 1; z = x * 2; x[:, 1] += 1", 2),  # the first is still needed
        ("x[:, 0] = x[::-1, 1]; x[:, 1] = 0", 1),  # not in place
    ],
)
def test_their_order_shows(source, kernels):
    assert run(source).kernels_launched == kernels


def test_copies_of_separate_arrays_all_run_one_kernel():
    history = [computed(random(ROWS, seed=seed)) for seed in range(16)]
    np.flush(np.stack(history[:9]))
    with counting() as used:
        np.flush(*[np.stack(history[:length]) for length in range(10, 17)])
    assert used.kernels_built == 0


def random_writes(np, seed):
    rng = numpy.random.default_rng(seed)
    width, axis = rng.integers(2, 6), rng.integers(2)
    hosts = [rng.integers(-9, 9, (width, 21) if axis else (21, width)) for _ in range(2)]
    x, y = (np.asarray(host.astype(rng.choice(["f8", "f4", "i2"]))) for host in hosts)
    x, kept = [x, x + 1, np.zeros_like(x), y.copy()][rng.integers(4)], []
    rows = [slice(1, None), slice(-1), slice(None, 0, -1)]

    def part(array):
        key = rows[rng.choice(3, p=[0.84, 0.08, 0.08])] if seed % 2 else slice(None), rng.integers(width)
        return array[key[::-1] if axis else key]

    for _ in range(rng.integers(2, 8)):
        target = part(x)
        target[...] = part([x, y][rng.integers(2)]) - [part(x), part(y), 2][rng.integers(3)]
        kept += [x.copy(), part(x) + 1, np.roll(part(x), 1), x.sum(axis)][rng.integers(30) :][:1]
    return [x, *kept]


@pytest.mark.parametrize("seed", range(30))
def test_random_writes(seed):
    with as_if_large(), quietly(0):
        assert_same(random_writes(np, seed), random_writes(numpy, seed))

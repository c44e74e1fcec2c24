"""Indices are checked on their line, with no pass over them if their formula keeps them in range."""

import random as choosing

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.building import operand
from fuselazy.graph.spans import span_of

pytestmark = pytest.mark.usefixtures("no_leftovers")

TABLE = random(256)
HOSTS = numpy.random.default_rng(0).integers(-999, 999, 40_000), abs(random(40_000)).clip(0, 1)


@pytest.mark.any_device
@pytest.mark.parametrize(
    "indices",
    [
        lambda np, i, x: (x * 255).astype("uint8"),
        lambda np, i, x: (i + 1) % 256,
        lambda np, i, x: np.clip((x * 999).astype(int), 0, 254) + 1,
        lambda np, i, x: np.maximum(np.minimum(i, 255), -256),
        lambda np, i, x: np.where(x > 0.5, i & 15, 200) + 16 * (x > 0.1),
        lambda np, i, x: i.astype("uint16") >> 8,
        lambda np, i, x: np.arange(40_000) // 200,
    ],
)
def test_indices_that_cannot_leave_the_range_are_not_computed(indices):
    table, arrays = np.asarray(TABLE), list(map(computed, HOSTS))
    with counting() as used:
        assert_same(table[indices(np, *arrays)], TABLE[indices(numpy, *HOSTS)])
    assert (used.kernels_launched, used.fallbacks) == (1, 0)


@pytest.mark.any_device
def test_the_neighbours_of_an_index_share_its_check():
    def interpolate(table, x):
        i = (x * 250).astype(int)
        return table[i + 1] - 2 * table[i] + table[i - 1]

    x = computed(HOSTS[1])
    with counting() as used:
        assert_same(interpolate(np.asarray(TABLE), x), interpolate(TABLE, HOSTS[1]))
    assert used.kernels_launched == 2


@pytest.mark.any_device
def test_the_corners_of_a_cell_share_one_check_for_each_axis():
    def corners(grid, points):
        i = (points * [3, 7, 7]).astype(int)
        return sum(grid[i[:, 0] + a, i[:, 1] + b, i[:, 2] + c] for a, b, c in numpy.ndindex(2, 2, 2))

    grid, points = TABLE.reshape(4, 8, 8), numpy.random.default_rng(0).random((40_000, 3))
    arrays = np.asarray(grid), computed(points)
    with counting() as used:
        total = corners(*arrays)
    assert used.kernels_launched == 3 + 1  # the floats are stored, rather than computed a third time
    assert_same(total, corners(grid, points))


def test_each_of_many_rows_of_indices_is_checked_once():
    host = numpy.random.default_rng(0).uniform(0, 250, (12, 40_000))
    table, i = np.asarray(TABLE), computed(host).astype(int)
    with counting() as used:
        picked = [table[i[row] + 1] for row in range(len(host))]
    assert used.kernels_launched == len(host)
    assert_same(picked, list(TABLE[host.astype(int) + 1]))


def test_the_check_of_one_part_does_not_serve_another():
    table, i = np.asarray(TABLE), (computed(numpy.stack([HOSTS[1], HOSTS[1] + 1], 1)) * 200).astype(int)
    assert_same(table[i[:, 0]], TABLE[(HOSTS[1] * 200).astype(int)])
    for part in i[:, 1], i, i.ravel()[:40_000], i[:, 0] + 56, i[::-1, 1] - 1:
        with pytest.raises(IndexError):
            table[part]


@pytest.mark.parametrize("dtypes", ["dl", "fi", "eh", "fb", "dB", "dL"])
@pytest.mark.parametrize("last", [99.9, 100, -0.9, -100.9, -101, 257, 6e4, numpy.nan, numpy.inf, -numpy.inf])
def test_indices_from_floats_are_checked_as_they_are_cast(dtypes, last):
    host = numpy.append(HOSTS[1] * 99, last).astype(dtypes[0])
    cast = numpy.asarray(computed(host).astype(dtypes[1]))  # out of range, NumPy leaves it open
    try:
        want = TABLE[:100][cast]
    except IndexError:
        with pytest.raises(IndexError):
            np.asarray(TABLE[:100])[computed(host).astype(dtypes[1])]
    else:
        assert_same(np.asarray(TABLE[:100])[computed(host).astype(dtypes[1])], want)


@pytest.mark.parametrize(
    "indices",
    [
        lambda np, i, x: i % 257,
        lambda np, i, x: (x * 255).astype("uint8") + np.int16(1),
        lambda np, i, x: (x * 255).astype(int) + 1,
        lambda np, i, x: i % -999,
        lambda np, i, x: (i % 2 + 32767).astype("int16") // 2 + 100,
    ],
)
def test_indices_that_leave_the_range_raise(indices):
    with numpy.errstate(invalid="ignore"), pytest.raises(IndexError) as raised:
        TABLE[indices(numpy, *HOSTS)]
    with pytest.raises(IndexError, match="out of bounds") as ours:
        np.asarray(TABLE)[indices(np, *map(computed, HOSTS))]
    assert ours.type is raised.type


def test_a_check_is_forgotten_once_the_indices_can_change():
    table, i = np.asarray(TABLE), (computed(HOSTS[1]) * 9).astype(int)
    np.flush(table[i], i)
    numpy.asarray(i)[7] = 256
    with pytest.raises(IndexError):
        table[i]


@pytest.mark.parametrize(("shift", "is_counted_first"), [(0, False), (1, False), (0, True)])
def test_indices_from_empty_stay_as_they_were_checked(shift, is_counted_first):
    np.release_memory()
    table, i = computed(random(1 << 20)), np.empty(1 << 20, int)
    if is_counted_first:
        np.bincount(i)
    picked = table[i + shift]  # fresh memory holds zeros
    np.flush(np.arange(1 << 20) + (1 << 40))  # and now the pool has other memory
    places = numpy.asarray(i) + shift
    assert_same(picked, numpy.asarray(table)[places])


def test_bincount_needs_no_pass_over_labels_that_fit():
    host = numpy.tile(HOSTS[0], 7)
    labels = computed(host)
    with counting() as used:
        assert_same(np.bincount(labels % 50, labels, 60), numpy.bincount(host % 50, host, 60))
        assert_same(np.bincount(abs(labels) % 3000), numpy.bincount(abs(host) % 3000))
    assert (used.kernels_launched, used.peak_bytes < 50_000) == (2, True)


def random_formula(pick, hosts, depth):
    """As a function of the array module."""
    dtype = pick.choice(["?", "u1", "i1", "i2", "u4", "i8", "i8", "u8"])
    if not depth:
        host, number = pick.choice(hosts), numpy.int64(pick.choice([0, 1, 3, -2, 127, 255, -(2**63), 2**62]))
        leaves = [lambda np: np.asarray(host), lambda np: np.arange(-3, len(host) - 3), lambda np: number]
        leaf = pick.choice(leaves + leaves[-1:])
        return lambda np: leaf(np).astype(dtype)
    name = pick.choice(
        "add subtract multiply minimum maximum remainder floor_divide right_shift".split() * 2
        + ["bitwise_and", "negative", "clip", "where"] * 3
    )
    count = {"negative": 1, "clip": 3, "where": 3}.get(name, 2)
    parts = [random_formula(pick, hosts, pick.randrange(depth)) for _ in range(count)]
    dtype = "i8" if dtype == "?" else dtype
    return lambda np: getattr(np, name)(*(part(np).astype(dtype) for part in parts))


def test_spans_hold_all_values(all_lazy, request):
    hosts = (
        numpy.array([0, 1, -1, 127, -128, 255, 2**15, 2**32 - 1, 2**63 - 1, -(2**63), 2, 3]),
        HOSTS[0][:12],
    )
    narrow = 0
    for seed in (seeds := range(request.config.getoption("programs") * 10)):
        formula = random_formula(choosing.Random(seed), hosts, 4)
        with numpy.errstate(all="ignore"):
            got, want = formula(np), numpy.asarray(formula(numpy)).astype("i8")
        if isinstance(got, np.ndarray):
            low, high = span_of(operand(got, want.dtype), want.dtype)
            assert low <= want.min() and want.max() <= high, seed
            narrow += high - low < 255
    assert narrow > len(seeds) / 10

"""Indices are checked on their line, with no pass over them if their formula keeps them in range."""

import contextlib
import ctypes
import functools
import random as choosing

import moments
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


MANY = numpy.random.default_rng(1).integers(-256, 256, 300_000)


@pytest.mark.any_device
@pytest.mark.parametrize("is_pending", [False, True])
def test_indices_are_checked_once_for_all_the_rounds_of_a_loop(is_pending):
    x, i = np.asarray(TABLE), ~computed(~MANY) if is_pending else computed(MANY)
    np.flush(x[i], i)
    with counting() as used:
        for step in range(3):
            assert_same((x + step)[i], (TABLE + step)[MANY])
        assert_same(x[i[::2] // 2], TABLE[MANY[::2] // 2])
    assert used.kernels_launched == 4


def set_twice(i):
    i[5], i[6], i[7] = 0, 0, 256  # the later ones take the quickest way


WRITES = {
    "an element": set_twice,
    "a few": lambda i: i.__setitem__([7, 9], 256),
    "a slice": lambda i: i.__setitem__(slice(7, 9), 256),
    "a view": lambda i: i[5:].__setitem__(2, 256),
    "a long part": lambda i: i[1:].__iadd__(1),
    "all": lambda i: i.__imul__(2),
    "a mask": lambda i: i.__setitem__(i == 3, -257),
    "an export": lambda i: numpy.asarray(i).__setitem__(7, 256),
    "flat": lambda i: i.flat.__setitem__(7, 256),
    "another dtype": lambda i: i.view("u1").__setitem__(58, 1),
    "a fallback": lambda i: np.put(i, 7, 256),
    "out": lambda i: np.add(i[:9], 999, out=i[:9]),
    "at": lambda i: np.add.at(i, [7], 999),
    "fuse": lambda i: np.fuse(lambda a: a.__iadd__(1))(numpy.asarray(i)),
}


@pytest.mark.any_device
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_flushed", [False, True])
def test_any_write_voids_the_check(write, is_flushed):
    table, i = np.asarray(TABLE), computed(MANY)
    i[5], i[6] = 0, 0
    np.flush(table[i])
    WRITES[write](i)
    if is_flushed:
        np.flush(i)
    for _ in range(2):
        with pytest.raises(IndexError):
            table[i]


def test_indices_that_others_can_reach_are_checked_each_time():
    table, i = np.asarray(TABLE), computed(MANY)
    shown = numpy.asarray(i)
    np.flush(table[i])
    shown[7] = 256
    with pytest.raises(IndexError):
        table[i]


def test_so_are_those_whose_address_was_handed_out():
    table, i = np.asarray(TABLE), computed(MANY)
    address = i.ctypes.data
    np.flush(table[i])
    ctypes.c_int64.from_address(address).value = 256
    with pytest.raises(IndexError):
        table[i]


def test_a_check_on_another_thread_does_not_outlast_the_write_of_an_element():
    table = np.asarray(TABLE)

    def prepared():
        i = computed(MANY[:40_000])
        i[5], i[6] = 0, 0
        return i, functools.partial(i.__setitem__, 7, 256)

    def look_up(i):
        with contextlib.suppress(IndexError):
            table[i]

    for moment in moments.moments_of(prepared()[1]):
        i, write = prepared()
        assert moments.run_with(write, moment, functools.partial(look_up, i))
        with pytest.raises(IndexError):
            table[i]


def test_the_check_of_a_copy_does_not_outlive_it():
    table, i = np.asarray(TABLE), computed(MANY)
    np.flush(table[i.copy()])
    set_twice(i)
    with pytest.raises(IndexError):
        table[i]


@pytest.mark.parametrize("write", ["an element", "all", "an export"])
def test_checked_indices_are_still_written_in_place(write):
    i = computed(MANY)
    np.flush(np.asarray(TABLE)[i])
    with counting() as used:
        WRITES[write](i)
        np.flush(i)
    assert used.peak_bytes == 0


def walk(np, points, features, limits, leaves):
    at, rows = np.zeros(len(points), int), np.arange(len(points))
    for _ in range(6):
        at = 2 * at + 1 + (points[rows, features[at]] > limits[at])
    return leaves[at - 63]


@pytest.mark.any_device
def test_a_walk_down_a_tree_needs_no_pass():
    hosts = random(40_000, 5), numpy.arange(63) % 5, random(63), random(64)
    arrays = list(map(computed, hosts))
    with counting() as used:
        assert_same(walk(np, *arrays), walk(numpy, *hosts))
    assert used.kernels_launched == 1
    arrays[1][:] = 5
    with pytest.raises(IndexError):
        walk(np, *arrays)


def test_indices_from_a_small_table_may_be_its_padding_or_avoid_its_outliers():
    places, i = numpy.arange(250, 506), computed(HOSTS[0]) % 6
    assert_same(np.asarray(TABLE)[np.asarray(places)[i]], TABLE[places[HOSTS[0] % 6]])
    padded = np.pad(np.asarray(places[:6])[:, None], ((0, 0), (0, 9999)))
    with pytest.raises(IndexError):
        np.asarray(TABLE)[padded - 257]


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
    if pick.random() < 0.1:
        table, part = pick.choice(hosts)[: pick.choice([1, 3])], random_formula(pick, hosts, depth - 1)
        return lambda np: np.take(np.asarray(table.astype(dtype)), part(np).astype("i8"), mode="clip")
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
    hosts, narrow = [numpy.tile(host, 8) for host in hosts], 0  # far longer than a table
    for seed in (seeds := range(request.config.getoption("programs") * 10)):
        formula = random_formula(choosing.Random(seed), hosts, 4)
        with numpy.errstate(all="ignore"):
            got, want = formula(np), numpy.asarray(formula(numpy)).astype("i8")
        if isinstance(got, np.ndarray):
            low, high = span_of(operand(got, want.dtype), want.dtype)
            assert low <= want.min() and want.max() <= high, seed
            narrow += high - low < 255
    assert narrow > len(seeds) / 10

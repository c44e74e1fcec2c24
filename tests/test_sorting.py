"""Sorts and partitions that are read at one end, and sorts of short rows."""

import inspect

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, random, squared_distances

import fuselazy
from fuselazy.runtime import riders

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

POINTS = lattice(300, 3), lattice(400, 3, seed=1)


def distances(np):
    return squared_distances(*map(np.asarray, POINTS))


ENDS = {
    "argsort": lambda np, d: np.argsort(d, axis=1, stable=True)[:, :10],
    "method": lambda np, d: d.argsort(kind="stable")[..., 1:9],
    "NumPy's function": lambda np, d: numpy.argsort(d, 0, "stable")[:3],
    "sort": lambda np, d: np.sort(d)[:, :50],
    "one place": lambda np, d: np.sort(d, axis=0)[4],
    "transposed": lambda np, d: np.sort(d.T)[10:, 6:0:-2].T,
    "last": lambda np, d: np.argsort(d, stable=True)[:, -5:],
    "reversed": lambda np, d: np.argsort(np.where(d > 70, np.nan, d), stable=True)[:, ::-1][:, :40],
    "flat": lambda np, d: np.argsort(d, axis=None, stable=True)[:6],
    "flat and last": lambda np, d: np.sort(d, axis=None)[-6:],
    "kth": lambda np, d: np.partition(d, 5, axis=1)[:, 5],
}
CAN_DESCEND = numpy.lib.NumpyVersion(numpy.__version__) >= "2.5.0"
if CAN_DESCEND:
    ENDS["descending"] = lambda np, d: np.sort(d, axis=0, descending=True)[:4]
    ENDS["descending with NaN"] = lambda np, d: np.argsort(
        np.where(d > 5, np.nan, d), stable=True, descending=True
    )[:, :40]


@pytest.mark.parametrize("name", ENDS)
def test_an_end_is_one_kernel(name):
    want = ENDS[name](numpy, distances(numpy))
    with counting() as used:
        got = ENDS[name](fuselazy, distances(fuselazy))
        fuselazy.flush()
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(got, want)
    assert (got.flags.c_contiguous, got.flags.f_contiguous) == (
        want.flags.c_contiguous,
        want.flags.f_contiguous,
    )


@pytest.mark.parametrize("length", [2, 3, 4])
def test_short_rows_are_sorted_in_the_kernel_that_makes_them(length):
    host = numpy.random.default_rng(0).choice([-1, -0.0, 0, 2, numpy.inf, numpy.nan], (40_001, length))
    x = computed(host)
    with counting() as used:
        got = fuselazy.sort(x * 2)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, host.nbytes)
    assert_same(got, numpy.sort(host * 2, stable=True))


@pytest.mark.skipif(not CAN_DESCEND, reason="NumPy has no descending sorts before 2.5")
def test_the_rest_of_a_descending_sort_agrees_with_its_front():
    want = numpy.argsort(distances(numpy), stable=True, descending=True)
    order = fuselazy.argsort(distances(fuselazy), descending=True)
    assert order[:, :3].tolist() == want[:, :3].tolist()
    assert order[:, -3:].tolist() == want[:, -3:].tolist()
    assert_same(order, want)


@pytest.mark.skipif(not CAN_DESCEND, reason="NumPy has no descending sorts before 2.5")
def test_the_default_in_the_signature_does_not_descend():
    default = inspect.signature(numpy.sort).parameters["descending"].default
    assert_same(
        fuselazy.sort(distances(fuselazy), descending=default)[:, :3], numpy.sort(distances(numpy))[:, :3]
    )


@pytest.mark.parametrize(("kth", "end"), [(7, slice(7)), ([2, 6], slice(7)), (-7, slice(-7, None))])
def test_the_end_of_a_partition_is_sorted(kth, end):
    host = distances(numpy)
    with counting() as used:
        positions = numpy.asarray(distances(fuselazy).argpartition(kth, axis=1)[:, end])
        assert_same(fuselazy.partition(distances(fuselazy), kth)[:, end], numpy.sort(host)[:, end])
    assert (used.kernels_launched, used.fallbacks) == (2, 0)
    assert_same(positions, numpy.argsort(host, stable=True)[:, end])


def test_an_end_feeds_kernels_and_fallbacks_while_the_whole_is_alive():
    def program(np):
        order = np.argsort(distances(np), stable=True)
        nearest = np.asarray(POINTS[1])[order[:, :4]]
        return nearest, order[:, :3] + 1, order[7, 2], np.array(order[:, 1]), order[:, :4].mean()

    with counting() as used:
        agrees(program, rtol=1e-12)
    assert used.fallbacks == 0


def test_views_of_a_dead_sort_move_together_and_still_alias():
    def program(np):
        near = np.argsort(distances(np), stable=True)[:, :6]
        first, none = near[:, 0], near[:0]
        near[near > 300] = -1
        numpy.asarray(near[::2])[:, 0] = -2
        first += 10
        return near, first, none

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


def test_a_write_through_an_end_reaches_the_whole():
    def program(np):
        whole = np.sort(distances(np))
        before = whole[:, :3] * 1
        end = whole[:, :3]
        end[...] = -1
        numpy.asarray(whole[:, 3])[...] = -2
        return before, end, whole, end.base is whole

    agrees(program)


def test_flushing_everything_leaves_a_named_sort_of_an_expansion_alone():
    order = fuselazy.argsort(distances(fuselazy))
    with counting() as used:
        fuselazy.flush()
    assert (used.kernels_launched, used.fallbacks, order.shape) == (0, 0, (300, 400))


def test_the_rest_agrees_with_an_end_that_was_read():
    order = fuselazy.argsort(distances(fuselazy))
    end = numpy.array(order[:, :9])
    assert_same(numpy.array(order)[:, :9], end)


def test_reading_place_after_place_searches_a_few_times():
    order = fuselazy.argsort(distances(fuselazy), stable=True)
    with counting() as used:
        columns = [order[:, place].tolist() for place in range(16)]
    assert (used.kernels_launched, used.fallbacks) == (5, 0)
    assert columns == numpy.argsort(distances(numpy), stable=True)[:, :16].T.tolist()


@pytest.mark.parametrize("axis", [0, -1, None])
def test_a_whole_sort_is_numpys(axis, both_modes):
    def program(np):
        x = np.asarray(lattice(200, 300, side=50)).T
        sorts = np.sort(x, axis), x.argsort(axis), np.partition(x, [3, -2], axis), np.argpartition(x, 9, axis)
        x[...] = 0  # they keep the old values
        return sorts, [each.strides for each in sorts], np.sort(sorts[0] * -1, axis)[100:], sorts[1][:0]

    agrees(program)


@pytest.mark.parametrize(
    ("rows", "name", "is_selected"), [(40, "argsort", True), (40, "sort", False), (4, "argsort", False)]
)
def test_many_rows_select_more_places(rows, name, is_selected):
    host = random(rows, 40_000 // rows)
    key = slice(None), slice(host.shape[1] // 3)
    with fuselazy.config(device="cpu"), counting() as used:
        assert_same(getattr(fuselazy, name)(computed(host))[key], getattr(numpy, name)(host)[key])
    assert (used.kernels_launched, used.fallbacks) == (is_selected, not is_selected)


def test_much_of_a_stored_axis_goes_to_numpy():
    x = computed(random(50_000))
    with counting() as used:
        assert "left to NumPy: sort" in repr(fuselazy.explain(fuselazy.sort(x)[:20_000]))
        fuselazy.flush(fuselazy.sort(x)[:20_000])
    assert (used.kernels_launched, used.fallbacks) == (0, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda np, d: np.sort(d, axis=2),
        lambda np, d: np.argsort(d, kind="best"),
        lambda np, d: np.argsort(d, kind="stable", stable=True),
        lambda np, d: np.sort(d, order="x"),
        lambda np, d: np.partition(d, 400),
        lambda np, d: np.argpartition(d, [1, -401]),
        lambda np, d: np.partition(d, 1.5),
        lambda np, d: np.partition(d, [[1]]),
        lambda np, d: d.argpartition(),
    ],
)
def test_errors_are_numpys_and_compute_nothing(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(numpy, distances(numpy))
    with counting() as used, pytest.raises(expected.type):
        call(fuselazy, distances(fuselazy))
    assert used.kernels_launched == 0


def test_the_flush_beneath_a_sort_does_not_take_along_what_reads_the_sort(monkeypatch):
    def program(np, x):
        steps = [x + 1]
        for _ in range(4):
            steps.append(steps[-1] * 2)
            steps[-1][1:] += steps[-2][:-1] + steps[-2][:-1, ::-1]
        return np.sort(steps[-1] + 1, 1).max(1), steps

    monkeypatch.setattr(riders, "MAX_KEPT_BYTES", 0)
    host = lattice(300, 200)
    assert_same(program(fuselazy, computed(host)), program(numpy, host))

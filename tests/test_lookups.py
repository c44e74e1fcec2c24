"""Lookups in a sorted table, and medians of short runs."""

import numpy
import pytest
from guards import guard_pages
from support import agrees, assert_same, computed, counting, random, special_values

import fuselazy as np
from fuselazy.frontend.routines import lookups

pytestmark = pytest.mark.any_device

INF, HUGE = numpy.inf, numpy.finfo(float).max
TABLES = {
    "even": numpy.linspace(-2, 3, 41),
    "nearly even": numpy.linspace(-2, 3, 41) + numpy.sin(numpy.arange(41) * numpy.pi / 4) / 20,
    "random": numpy.sort(random(60)),
    "repeats": numpy.repeat([-1.0, -0.0, 0.0, 2.0], 3),
    "one entry": numpy.array([0.5]),
    "infinite ends": numpy.array([-INF, -INF, 0.1, 7.25, INF]),
    "no finite entry": numpy.array([-INF, INF]),
    "widest range": numpy.array([-HUGE, 1, HUGE]),
    "narrowest range": numpy.array([0, 5e-324, 1e-323]),
    "float32": numpy.linspace(0, 1, 11, dtype="f4"),
    "bytes": numpy.array([0, 3, 200, 255], "u1"),
    "large integers": numpy.array([-(2**63), 2**62, 2**62 + 1, 2**62 + 2, 2**63 - 1]),
}


@pytest.fixture(params=["by buckets", "by comparing", "by bisecting"])
def each_search(request, monkeypatch):
    if request.param == "by buckets":
        monkeypatch.setattr(lookups, "TINY_TABLE", 0)
    elif request.param == "by bisecting":
        monkeypatch.setattr(lookups, "SHORT_TABLE", 0)
        monkeypatch.setattr(lookups, "VALUES_PER_ENTRY", 1 << 30)


def around(table, dtype):
    """The entries, their neighbours, and the dtype's special values."""
    with numpy.errstate(all="ignore"):
        near = table.astype(dtype)
        sides = [numpy.nextafter(near, end) for end in (-INF, INF)] if "f" in dtype else [near - 1, near + 1]
    return numpy.concatenate([near, *sides, special_values(dtype), (3 * random(99)).astype(dtype)])


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_places_are_exact(table, dtype, all_lazy, each_search):
    host = around(table, dtype)

    def program(np):
        x = np.asarray(host)
        return np.searchsorted(table, x), np.searchsorted(table, x, "right"), np.digitize(x, table[::-1])

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


@pytest.mark.parametrize("name", ["even", "nearly even", "random", "repeats", "float32", "bytes"])
def test_interpolation_is_exact_at_the_knots_and_close_between(name, all_lazy, each_search):
    knots = TABLES[name]
    heights, host = -numpy.rint(random(len(knots))), around(knots, "f8")
    with counting() as used:
        agrees(lambda np: np.interp(np.asarray(knots), knots, heights))
        got = np.interp(np.asarray(host), knots, heights)
    assert used.fallbacks == 0
    # NumPy's own product and sum are one instruction on some machines.
    numpy.testing.assert_allclose(got, numpy.interp(host, knots, heights), rtol=0, atol=1e-15)


@pytest.mark.parametrize("lengths", [(7, 8, 3, 16), (17, 18, 100, 3000)])
def test_a_lookup_fuses_and_compiles_once(lengths, no_leftovers):
    host = random(50_000)
    x = computed(host)
    for turn, length in enumerate(lengths):
        knots = numpy.linspace(-1, turn + 1, length)
        with counting() as used:
            got = np.interp(x * 2, knots, knots**2) + 1
            np.flush(got)
        assert (used.kernels_launched, used.fallbacks) == (1, 0)
        assert used.peak_bytes < 1.5 * got.nbytes
        assert not (turn and used.kernels_built)
        assert_same(got, numpy.interp(host * 2, knots, knots**2) + 1, rtol=1e-15)


@pytest.mark.parametrize("name", ["even", "random", "repeats"])
def test_no_value_leads_outside_the_tables(name, all_lazy, each_search):
    knots, host = TABLES[name], special_values("f8")
    with guard_pages():
        agrees(lambda np: np.interp(np.asarray(host), knots, numpy.ones(len(knots))))


def test_a_later_change_to_the_table_does_not_show():
    host, table = random(200_000), numpy.linspace(-1, 1, 9)
    got, want = np.searchsorted(table, computed(host)), numpy.searchsorted(table, host)
    table[:] = 0
    assert_same(got, want)


def test_a_very_uneven_table_is_left_to_numpy_if_the_values_are_few():
    host, table = abs(random(200_000)), numpy.geomspace(1e-9, 9, 500)
    with counting() as used:
        agrees(lambda np: np.searchsorted(table, np.asarray(host)))
    assert used.fallbacks == 1


@pytest.mark.parametrize("length", [500, 30_000, 300_001])
def test_many_values_are_found_in_a_long_or_uneven_table(length, no_leftovers):
    hosts = abs(random(400_000)), numpy.geomspace(1e-9, 3, length), random(length)

    def program(np):
        x, knots, heights = map(np.asarray, hosts)
        return np.searchsorted(knots * 2, x), np.digitize(x, knots[::-1]), np.interp(x, knots, heights, 7)

    with counting() as used, guard_pages():
        got = program(np)
        np.flush(*got)
    assert used.fallbacks == 0
    assert_same(got[:2], program(numpy)[:2])
    numpy.testing.assert_allclose(got[2], program(numpy)[2], rtol=0, atol=1e-15)


def test_tables_of_many_lengths_share_a_bisection(no_leftovers):
    x = computed(host := random(400_000))
    for turn, length in enumerate([70_000, 99_999, 2**17, 900_000]):
        table = numpy.sort(random(length))
        with counting() as used:
            assert_same(np.searchsorted(computed(table), x), numpy.searchsorted(table, host))
        assert not (turn and used.kernels_built)


def test_a_long_table_may_be_unsorted_or_change_afterwards():
    host, table = random(400_000), random(50_000)
    agrees(lambda np: np.searchsorted(np.asarray(table), np.asarray(host)))
    table.sort()
    got, want = np.searchsorted(table, computed(host)), numpy.searchsorted(table, host)
    table[:] = 0
    assert_same(got, want)


def test_pairs_that_are_looked_up_in_an_uneven_table_are_not_stored(no_leftovers):
    host, table = random(1000), numpy.geomspace(1e-9, 9, 500)
    x = computed(host)
    with counting() as used:
        got = np.searchsorted(table, abs(x[:, None] - x)).max(1)
        np.flush(got)
    assert (used.fallbacks, used.peak_bytes < 1e6) == (0, True)
    assert_same(got, numpy.searchsorted(table, abs(host[:, None] - host)).max(1))


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("length", [1, 2, 5, 12, 13, 30, 63])
def test_median_of_short_runs(length, dtype, all_lazy):
    host = numpy.rint(abs(90 * random(37, length, 3))).clip(0, 255).astype(dtype)
    if dtype == "f4":
        for place in range(length):
            host[place % 37, place, place // 37] = numpy.nan
        host[::2, ::2, 2], host[::3, 1::2, 2], host[5, :, 2] = INF, -INF, -0.0
    with counting() as used:
        got = agrees(lambda np: np.median(np.asarray(host).T, 1))
    assert (used.fallbacks, got.flags.f_contiguous) == (0, True)


def test_a_median_filter_is_one_kernel_with_no_temporary(no_leftovers):
    def filtered(np, image):
        return np.median(np.lib.stride_tricks.sliding_window_view(image, (3, 3)), axis=(-2, -1))

    host = random(200, 300)
    image = computed(host)
    with counting() as used:
        got = filtered(np, image)
        np.flush(got)
    assert (used.kernels_launched, used.peak_bytes) == (1, got.nbytes)
    assert_same(got, filtered(numpy, host))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_modest_number_of_values_is_left_to_numpy_only_if_they_are_in_order(is_shuffled):
    host = random(200, 200).T if is_shuffled else numpy.linspace(-3, 3, 40_000)
    x, table = computed(host), TABLES["random"]
    with counting() as used:
        assert_same(np.searchsorted(table, x), numpy.searchsorted(table, host))
        assert_same(np.interp(x, table, table**2), numpy.interp(host, table, table**2))
    assert used.fallbacks == (0 if is_shuffled or x.device != "cpu" else 2)

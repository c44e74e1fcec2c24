"""The median and the quantiles, of a whole array or along axes."""

import tracemalloc

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.routines import quantiles, ranks, samples
from fuselazy.frontend.threaded import runs

MANY = samples.MIN_ELEMENTS + 2
NORMAL = numpy.random.default_rng(0).normal(size=MANY)
DATA = {
    "doubles": NORMAL,
    "an odd number of floats": NORMAL[1:].astype("f4"),
    "in order": numpy.sort(NORMAL),
    "heavy tails": 1 / NORMAL**3,
    "bytes": (NORMAL * 30 + 128).clip(0, 255).astype("u1"),
    "two values": numpy.arange(MANY) % 2 * 2**62,
    "mostly one value": NORMAL.clip(1.5, None),
    "a third infinite": numpy.where(NORMAL > 0.5, numpy.inf, NORMAL),
    "transposed": NORMAL.reshape(2, -1).T,
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("host", DATA.values(), ids=DATA)
def test_quantiles_are_numpys(host):
    def program(np):
        x = np.asarray(host)
        return (
            np.median(x),
            np.quantile(x, 0.3),
            np.quantile(x, numpy.float64(0.5)),
            np.quantile(x, [0.0, 1e-6, 0.999999, 1.0]),
            np.percentile(x, 75),
            np.percentile(x, np.asarray([2, 98, 50, 49])),
        )

    with counting() as used:
        agrees(program)
    only_median = host.dtype == "f4" and quantiles._ROUNDS_FRACTIONS  # the others are NumPy 2.3's own
    assert used.kernels_launched >= (1 if only_median else 6)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("missing", [1, MANY // 2, MANY])
def test_missing_values(missing):
    host = NORMAL.copy()
    host[1 : 1 + missing] = numpy.nan

    def program(np):
        x = np.asarray(host)
        spoilt = np.median(x), np.quantile(x.astype("f4"), [0.1]), np.percentile(x.astype("f4"), 5)
        return spoilt, np.nanmedian(x), np.nanpercentile(x, [1, 60]), np.quantile(x[x == x], 0.25)

    agrees(program)


def test_the_median_of_many_distances_does_not_store_them(no_leftovers):
    host = NORMAL[:5900]
    x, want = computed(host), abs(host[:, None] - host)
    with counting() as used:
        assert_same(np.median(abs(x[:, None] - x)), numpy.median(want, overwrite_input=True))
    assert used.peak_bytes < want.nbytes / 3


@pytest.mark.parametrize("shift", [-3, 3])
def test_a_sample_that_misleads_costs_only_time(shift, monkeypatch):
    monkeypatch.setattr(quantiles, "_sample", lambda *given: NORMAL[:5000] + shift)
    agrees(lambda np: (np.median(np.asarray(NORMAL)), np.percentile(np.asarray(NORMAL), [10, 90])))


def test_shared_memory_is_not_copied(no_leftovers):
    host = random(MANY)
    with counting() as used:
        assert_same((np.median(host), np.histogram(host)), (numpy.median(host), numpy.histogram(host)))
    assert used.kernels_launched and used.peak_bytes < host.nbytes / 4


@pytest.mark.any_device
def test_other_forms_are_numpys():
    def program(np):
        x = np.asarray(NORMAL)
        return (
            np.median(x, 0),
            np.median(x, keepdims=True),
            np.median(x > 0),
            np.quantile(x, [0, 1]),
            np.quantile(x, [[0.2]]),
            np.quantile(x, x[x > 99]),
            np.quantile(x, numpy.float32(0.1)),
            np.quantile(x.reshape(2, -1), 0.1, 1),
            np.percentile(x, 5, method="lower"),
        )

    agrees(program)
    for q in (-1, 101, numpy.nan):
        with pytest.raises(ValueError, match="range"):
            np.percentile(np.asarray(NORMAL), q)


@pytest.fixture
def sorted_runs(monkeypatch, all_lazy):
    """The pieces that are sorted from here on, which are now small."""
    pieces, arrange = [], runs._arrange
    monkeypatch.setattr(runs, "_arrange", lambda *given: pieces.append(arrange(*given)))
    monkeypatch.setattr(runs, "PIECE", 3000)
    monkeypatch.setattr(quantiles, "MIN_SORTED", 1)
    monkeypatch.setattr(ranks, "MAX_RUN", 0)
    return pieces


def odd_values(rng):
    """An array in any memory order, and some of its axes."""
    lengths = [int(rng.choice([1, 2, 5, 30, 70, 601, 1100])), *rng.integers(1, 9, rng.integers(1, 4))]
    host = rng.normal(size=rng.permutation(lengths)) * rng.choice([2, 60])
    dtype = numpy.dtype(rng.choice(["f8", "f8", "f4", "f4", "i8", "u1", "i1", "i2"]))
    host = host.astype(dtype if dtype.kind == "f" else int).astype(dtype)
    for special in (numpy.nan, numpy.inf, -numpy.inf) if dtype.kind == "f" else ():
        host[rng.random(host.shape) < rng.choice([0, 0, 0.002, 0.3, 0.97])] = special
    host = host.transpose(rng.permutation(host.ndim))[:: rng.choice([1, 1, -1])]
    axes = (rng.permutation(host.ndim)[: rng.integers(1, host.ndim)] - rng.choice([0, host.ndim])).tolist()
    return host, axes[0] if len(axes) == 1 else tuple(axes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["median", "quantile", "percentile"])
@pytest.mark.parametrize("prefix", ["", "nan"])
def test_along_axes_they_are_numpys(prefix, name, sorted_runs, request):
    fractions = [0.3, 0.5, 1.0, numpy.float64(0.77), [0.0, 0.05, 0.999], numpy.linspace(0, 1, 12)]
    count = request.config.getoption("programs")
    for seed in range(count):
        host, axis = odd_values(rng := numpy.random.default_rng(seed))
        q = [] if name == "median" else [fractions[rng.integers(len(fractions))]]
        options = {"axis": axis, "keepdims": bool(rng.integers(2))}
        got, want = (getattr(each, prefix + name)(each.asarray(host), *q, **options) for each in (np, numpy))
        assert_same(got, want, zero_signs=False)
        if type(axis) is int:
            assert (got.flags.c_contiguous, got.flags.f_contiguous) == (
                want.flags.c_contiguous,
                want.flags.f_contiguous,
            )
    assert len(sorted_runs) > count / 2


@pytest.mark.parametrize("length", range(1, 26))
def test_the_network_finds_each_rank(length):
    """Of zeros and ones, which is the test for any values: all such runs up to 16, and a sample beyond."""
    numbers = (
        numpy.arange(1 << 16) if length <= 16 else numpy.random.default_rng(0).integers(1 << 25, size=1 << 16)
    )
    given = numbers >> numpy.arange(length)[:, None] & 1 == 1
    for rank, want in enumerate(numpy.sort(given, axis=0)):
        items = list(given)
        for low, high, needs_low, needs_high in ranks._network(length, frozenset([rank])):
            a, b = items[low], items[high]
            items[low], items[high] = a & b if needs_low else None, a | b if needs_high else None
        assert_same(items[rank], want)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["median", "nanmedian", "quantile"])
def test_many_short_runs_need_no_fallback(name, all_lazy, request):
    fractions = [0.3, 0.5, 1.0, numpy.float64(0.77), [0.0, 0.05, 0.999], numpy.linspace(0, 1, 5)]
    for seed in range(request.config.getoption("programs") // 4):
        host, axis = odd_values(rng := numpy.random.default_rng(seed))
        axes = numpy.atleast_1d(axis) % host.ndim
        host = host[
            tuple([slice((11, 3, 2)[len(axes) - 1] if a in axes else None) for a in range(host.ndim)])
        ]
        q = [fractions[rng.integers(len(fractions))]] if name == "quantile" else []
        if q and host.dtype == "f4" and quantiles._ROUNDS_FRACTIONS:
            continue
        options = {"axis": axis, "keepdims": bool(rng.integers(2))}
        with counting() as used:
            got, want = (getattr(each, name)(each.asarray(host), *q, **options) for each in (np, numpy))
            assert_same(got, want, zero_signs=False)
        assert used.fallbacks == 0
        if type(axis) is int:
            assert (got.flags.c_contiguous, got.flags.f_contiguous) == (
                want.flags.c_contiguous,
                want.flags.f_contiguous,
            )


@pytest.mark.any_device
@pytest.mark.parametrize(
    "program",
    [
        lambda np, x: np.median(np.lib.stride_tricks.sliding_window_view(x[0], (5, 5)), axis=(-2, -1)),
        lambda np, x: np.nanmedian(np.where(x > 0, x, np.nan)[:12], axis=0),
        lambda np, x: np.percentile(x[:16], [10, 90], axis=0),
        lambda np, x: np.percentile(x[:12], [5, 25, 75, 95], axis=0),
        lambda np, x: np.nanmedian(np.lib.stride_tricks.sliding_window_view(x[0], (3, 3)), axis=(-2, -1)),
    ],
    ids=["a 5 x 5 filter", "12 frames with gaps", "an ensemble of 16", "four of 12", "a filter with gaps"],
)
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_short_runs_take_one_kernel_and_no_temporary(program, no_leftovers):
    x = computed(host := random(20, 200, 200))
    with counting() as used:
        np.flush(got := program(np, x))
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, got.nbytes)
    assert_same(got, program(numpy, host))


def test_several_networks_store_no_half_sorted_runs(no_leftovers):
    def spread(np, x):
        return (
            np.percentile(x[:16], 75, 0) - np.percentile(x[:16], 25, 0) + np.median(x, 0) - np.median(-x, 0)
        )

    x = computed(host := random(20, 40_000))
    with counting() as used:
        np.flush(got := spread(np, x))
    assert (used.fallbacks, used.peak_bytes) == (0, 4 * got.nbytes)
    assert_same(got, spread(numpy, host))


@pytest.mark.parametrize("length", [1, 2, 9, 11, 16])
def test_another_quantile_of_short_runs_compiles_no_kernel(length):
    x = computed(host := random(length, 40_000))
    np.quantile(x, 0.5, 0)
    with counting() as used:
        for q in numpy.linspace(0, 1, 31).tolist():
            assert_same(np.quantile(x, q, 0), numpy.quantile(host, q, 0))
    assert (used.kernels_built, used.fallbacks) == (0, 0)


@pytest.mark.parametrize(
    ("name", "q", "features"), [("median", (), 19), ("nanmedian", (), 5), ("quantile", (0.7,), 6)]
)
def test_those_of_pairs_are_not_stored(name, q, features, no_leftovers):
    def program(np, x):
        return getattr(np, name)(abs(x[:300, None] - x[300:]), *q, axis=-1).min(1)

    x = computed(host := random(700, features))
    with counting() as used:
        np.flush(got := program(np, x))
    assert used.peak_bytes < 3 * host.nbytes
    assert_same(got, program(numpy, host))


def test_runs_are_sorted_with_no_copy_of_the_array():
    x = computed(host := random(400, 5000))
    tracemalloc.start()
    try:
        with np.config(num_threads=2):
            got = np.nanpercentile(x, [10, 90], axis=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < host.nbytes / 4
    assert_same((got, x), (numpy.percentile(host, [10, 90], axis=0), host))


def test_a_run_with_no_numbers_is_warned_of():
    host = random(300, 200)
    host[:, 7] = numpy.nan
    with pytest.warns(RuntimeWarning, match="All-NaN slice"):
        assert np.isnan(np.nanmedian(np.asarray(host), 0)).sum() == 1


@pytest.mark.parametrize(
    "options", [{"axis": 2}, {"axis": (0, 0)}, {"axis": 0.5}, {"axis": 0, "method": "no"}]
)
def test_a_wrong_axis_or_method_is_numpys_error(options):
    with pytest.raises((TypeError, ValueError)) as theirs:
        numpy.quantile(random(300, 200), 0.5, **options)
    with pytest.raises(theirs.type):
        np.quantile(np.asarray(random(300, 200)), 0.5, **options)


@pytest.mark.parametrize(
    ("shown", "axis"),
    [
        (lambda np: np.array(random(9, 7, 2, 400)).transpose(2, 3, 1, 0), (0, 1)),
        (lambda np: np.broadcast_to(np.array(random(26, 60)), (26, 26, 60)), 2),
        (lambda np: np.full((300, 130), -0.0), 0),
    ],
)
def test_odd_runs_keep_numpys_layout_and_zeros(shown, axis):
    for name in ("median", "nanmedian"):
        got, want = (getattr(each, name)(shown(each), axis) for each in (np, numpy))
        assert_same(got, want)
        assert got.strides == want.strides

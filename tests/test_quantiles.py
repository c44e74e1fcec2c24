"""The median and the quantiles of a whole array."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.routines import quantiles, tallies

MANY = tallies.MIN_ELEMENTS + 2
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
    assert used.kernels_launched >= 6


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

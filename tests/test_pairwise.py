"""Reductions over N x M expressions that are not written as a `sum`."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]


def reference_logsumexp(host, axis=None, keepdims=False):
    wide = host.astype(numpy.longdouble)
    axes = tuple(range(host.ndim)) if axis is None else axis
    with numpy.errstate(invalid="ignore"):
        for each in numpy.atleast_1d(axes):
            wide = numpy.logaddexp.reduce(wide, each, keepdims=True)
    return (wide if keepdims else wide.squeeze(axes)).astype("f4" if host.dtype == "f4" else "f8")[()]


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-6), ("f8", 1e-14), ("i2", 1e-14)])
@pytest.mark.parametrize("shape", [(7, 5), (300, 211), (20_000, 3), (2, 150_000)])
def test_logsumexp(shape, dtype, rtol):
    host = (random(*shape) * 3 + 2000).astype(dtype)  # exp overflows on these
    for axis in (0, -1, None):
        with counting() as used:
            got = fuselazy.logsumexp(fuselazy.asarray(host), axis, keepdims=axis == 0)
            assert_same(got, reference_logsumexp(host, axis, keepdims=axis == 0), rtol)
        assert (used.fallbacks, used.kernels_launched) == (0, host.size > 100)


def test_logsumexp_takes_two_passes_only_where_they_stay_in_cache():
    x = fuselazy.asarray(random(300, 2000))
    calls = [(x, 1), (x[:20], 0), (x.T, 0), (x, 0), (x, None), (x[:, :1] - x[0], 1)]
    calls += [(fuselazy.sin(x) * fuselazy.tanh(x), 1)]
    texts = [str(fuselazy.explain(fuselazy.logsumexp(a, axis, keepdims=True))) for a, axis in calls]
    assert ["logsumexp" in text for text in texts] == [False] * 3 + [True] * 4


def test_logsumexp_is_accurate_near_zero_and_over_many_terms():
    host = numpy.full(1_000_000, numpy.log(1e-6), "f4")
    exact = float(host[0]) + numpy.log(1e6)
    assert abs(fuselazy.logsumexp(host) - exact) < 4 * numpy.spacing(abs(host[0]))


@pytest.mark.parametrize("length", [3, 100])
def test_logsumexp_of_infinities_and_nan(length, both_modes):
    host = numpy.full((6, length), -numpy.inf)
    host[1, 2] = 5
    host[2, 1] = host[3, :] = host[4, 0] = numpy.inf
    host[4, 2] = host[5, 1] = numpy.nan
    want = numpy.array([-numpy.inf, 5, numpy.inf, numpy.inf, numpy.nan, numpy.nan])
    assert_same(fuselazy.logsumexp(host, 1), want)
    assert_same(fuselazy.logsumexp(host.T.copy(), 0), want)


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("f8", 1e-14), ("f4", 1e-6), ("i2", 1e-6), ("f2", 2e-3), ("?", 2e-3)]
)
@pytest.mark.parametrize("shape", [(300, 211), (20_000, 3)])
def test_the_reduction_of_logaddexp_is_one_kernel(shape, dtype, rtol):
    host = (random(*shape) * 3 + 2000).astype(dtype)
    x, mask = computed(host), random(*shape, seed=1) > -1
    for options in {}, {"axis": -1, "keepdims": True}, {"axis": None}, {"where": mask, "initial": 2001}:
        with counting() as used:
            got = numpy.array(fuselazy.logaddexp.reduce(x, **options))
        want = numpy.logaddexp.reduce(host.astype(numpy.longdouble), **options)
        assert_same(got, numpy.array(want, numpy.logaddexp(host[0], host[0]).dtype), rtol)
        assert (used.fallbacks, used.kernels_launched) == (0, 1)


@pytest.mark.parametrize("length", [2, 100])
def test_the_reduction_of_logaddexp_keeps_tiny_terms_and_special_values(length, all_lazy):
    host = numpy.full((7, length), -50.0)
    host[0, -1] = host[1, 0] = 0
    host[2], host[3], host[4, 1], host[5, 1], host[6, 0] = (
        -numpy.inf,
        numpy.inf,
        numpy.inf,
        numpy.nan,
        -numpy.inf,
    )
    with numpy.errstate(invalid="ignore"):
        want = numpy.logaddexp.reduce(host, 1)
    assert_same(fuselazy.logaddexp.reduce(fuselazy.asarray(host), 1), want, 1e-14)
    assert_same(fuselazy.logaddexp.reduce(fuselazy.asarray(host.T.copy())), want, 1e-14)


def test_logsumexp_of_awkward_input():
    assert_same(fuselazy.logsumexp(numpy.zeros((2, 0)), 1), numpy.full(2, -numpy.inf))
    assert_same(fuselazy.logsumexp([[1.5]], axis=(0, 1)), numpy.float64(1.5))
    for size in (5, 60_000):
        with pytest.raises(numpy.exceptions.AxisError):
            fuselazy.logsumexp(fuselazy.ones(size), 1)
        with pytest.raises(TypeError, match="real numbers, not complex128"):
            fuselazy.logsumexp(fuselazy.ones(size, complex))


def gaussian(np, x, y):
    return np.exp(-((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1))


def without_diagonal(np, matrix):
    np.fill_diagonal(matrix, 0)
    return matrix


PROGRAMS = {
    "fill_diagonal": lambda np, x, y: without_diagonal(np, gaussian(np, x, y)).max(1),
    "K @ v": lambda np, x, y: gaussian(np, x, y) @ y[:, 0],
    "K @ V": lambda np, x, y: np.matmul(gaussian(np, x, y), y),
    "v @ K": lambda np, x, y: x[:, 0] @ gaussian(np, x, y),
    "V.T @ K": lambda np, x, y: x.T @ gaussian(np, x, y),
    "K.T @ V": lambda np, x, y: gaussian(np, x, y).T @ x.astype("f4"),
    "batches": lambda np, x, y: gaussian(np, x.reshape(2, -1, 3), y.reshape(2, -1, 3)) @ y.reshape(2, -1, 3),
    "dot": lambda np, x, y: np.dot(x[:, 0], gaussian(np, x, y)),
    "einsum": lambda np, x, y: np.einsum("ij,j->i", gaussian(np, x, y), y[:, 0]),
    "einsum with a metric": lambda np, x, y: np.einsum(
        "ijk,kl,ijl->ij", x[:, None] - y, y[:3], x[:, None] - y
    ).min(1),
    "einsum of differences": lambda np, x, y: np.einsum("ijk,ijk->ij", *[x[:, None] - y] * 2).min(1),
    "a ridge": lambda np, x, y: (gaussian(np, x, y) + 0.1 * np.eye(400, 500, 3)).dot(y),
    "vector_norm": lambda np, x, y: np.linalg.vector_norm(x[:, None] - y, axis=(2,)).min(0),
    "counts": lambda np, x, y: (gaussian(np, x, y) > 0.5) @ (y[:, 0] * 99).astype("i1"),
    "any": lambda np, x, y: (gaussian(np, x, y) > 0.9) @ (y[:, 0] > 0.5),
    "nearest by norm": lambda np, x, y: np.linalg.norm(x[:, None] - y, axis=-1).argmin(1),
    "other norms": lambda np, x, y: (
        np.linalg.norm(x[:, None] - y, 1, 2) * np.linalg.norm(x[:, None] - y, np.inf, 2)
    ).max(1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_kernel_and_no_n_by_m_memory(name):
    hosts = abs(random(400, 3)), abs(random(500, 3, seed=1))
    arrays = [computed(host) for host in hosts]
    with counting() as used:
        got = PROGRAMS[name](fuselazy, *arrays)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes < 400 * 500 * 8 / 4
    want = PROGRAMS[name](numpy, *hosts)
    assert_same(got, want, rtol=1e-12)
    assert got.strides == want.strides


def test_a_formula_too_long_for_a_kernel_is_still_not_stored_if_it_is_huge():
    x = computed(random(7000))
    d = (x[:, None] - x) ** 2
    total = sum(fuselazy.exp(d * -k) for k in range(1, 121)).sum(1)
    assert len(fuselazy.explain(total).kernels) == 1


def test_a_loop_that_is_never_read_stores_no_matrix():
    def mean_shift(np, x):
        for _ in range(40):
            weights = np.exp(-9 * ((x[:, None] - x) ** 2).sum(-1))
            x = weights @ x / weights.sum(1, keepdims=True)
        return x

    host = random(200, 2)
    with counting() as used, fuselazy.config(eager_below=0):
        got = numpy.array(mean_shift(fuselazy, computed(host)))
    assert used.peak_bytes < 200 * 200 * 8
    assert_same(got, mean_shift(numpy, host), rtol=1e-6)


def test_a_product_with_a_computed_or_wide_matrix_goes_to_blas():
    x = computed(random(300, 3))
    with counting() as used:
        gaussian(fuselazy, x, x) @ fuselazy.ones((300, 300))
        computed(random(300, 300)) @ x
    assert used.fallbacks == 2


def test_a_mismatch_raises_without_computing_the_expansion():
    x = computed(random(300, 3))
    with counting() as used, pytest.raises(ValueError, match="matmul"):
        gaussian(fuselazy, x, x) @ x[1:]
    assert used.kernels_launched == 0


def test_norms():
    def program(np):
        x = np.asarray(random(300, 200))
        norm = np.linalg.norm
        fused = (
            norm(x),
            norm(x.ravel(), 1),
            norm(x.astype(int), axis=0, keepdims=True),
            norm(x, keepdims=True),
        )
        return fused, norm(x, "fro"), norm(x, 3, 1), norm(x, axis=(0, 1)), norm(x, 2)

    with counting() as used:
        agrees(program, rtol=1e-12)
    assert used.fallbacks == 1  # for the singular values

"""`fuselazy.keops` against dense NumPy."""

import gc
import sys
import tracemalloc

import numpy
import pytest
from keops_table import (
    FORMULAS,
    REDUCTIONS,
    M,
    N,
    assert_close,
    check_formulas,
    check_reduction,
    halves,
    smallest,
    variables,
)
from support import assert_same, counting, random

import fuselazy
from fuselazy import keops
from fuselazy.keops import LazyTensor, Pm, Vi, Vj, diagonal_ranges, from_matrix

any_device = pytest.mark.any_device

X, Y = random(M, 3), random(N, 3, seed=1)

# Rows 20 to 22 and columns 30 to 33 are in no block, and the second block meets nothing.
RANGES = from_matrix(
    [[0, 9], [9, 12], [12, 20]], [[0, 4], [4, 30], [34, 37]], [[1, 0, 1], [0, 0, 0], [1, 1, 0]]
)


def distances(x, y):
    return ((LazyTensor(x[:, None, :]) - LazyTensor(y[None, :, :])) ** 2).sum(-1)


def dense_distances(x, y):
    return ((x[:, None, :] - y[None, :, :]) ** 2).sum(-1, keepdims=True)


def gaussian(x, y):
    return (-distances(x, y)).exp()


def dense_gaussian(x, y):
    return numpy.exp(-dense_distances(x, y)[..., 0])


# The table


@any_device
@pytest.mark.parametrize("group", FORMULAS)
def test_formulas(group):
    with counting() as used:
        check_formulas(group, LazyTensor, 1e-12)
    assert used.fallbacks == 0


@any_device
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name, no_leftovers):
    with counting() as used:
        check_reduction(name, LazyTensor, 1, 1e-12)
    assert used.fallbacks == 0
    assert used.kernels_launched <= (3 if "weight" in name else 1)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_batches_of_float32_over_i(name):
    check_reduction(name, LazyTensor, 0, 1e-5, batch=(2, 3), dtype="f4")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[any_device] * (name in ("sum", "min_argmin", "argKmin", "sumsoftmaxweight"))
        )
        for name in REDUCTIONS
    ],
)
def test_ranges(name):
    for axis in (0, 1):
        check_reduction(name, LazyTensor, axis, 1e-12, ranges=RANGES)


@any_device
def test_batches_over_i_on_every_device():
    check_reduction("argKmin", LazyTensor, 0, 0, batch=(2, 3), dtype="f4")


def test_difference_matrix():
    """It is not in the table, since KeOps cannot compile it."""
    want = (X[:, None, :, None] - Y[:, None, :2]).sum(1).reshape(M, 6)
    assert_close(Vi(X).difference_matrix(Vj(Y)[:2]).sum(1), want, 1e-12)


# Kernels and memory


@any_device
def test_a_kernel_product_is_one_kernel_that_serves_every_size_and_scalar(pytestconfig, no_leftovers):
    (-distances(Y, Y) * 1.0).exp() @ Y[:, 0].copy()  # fewer than 32 rows have a schedule of their own
    for ni, nj, scale in [(40, 70, 0.5), (300, 200, 2)]:
        x, y, v = random(ni, 3), random(nj, 3, seed=1), random(nj, seed=2)
        with counting() as used:
            got = (-distances(x, y) * scale).exp() @ v
        assert (used.kernels_launched, used.kernels_built, used.fallbacks) == (1, 0, 0)
        uploads = 0 if pytestconfig.getoption("device") == "cpu" else x.nbytes + y.nbytes + v.nbytes
        assert used.peak_bytes <= got.nbytes + uploads + y.nbytes + v.nbytes  # the j side may be repacked
        assert_close(got, dense_gaussian(x, y) ** scale @ v, 1e-12)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x, y: x.concat(y).concat(x * y).sum(1),
        lambda x, y: ((x - y).tensorprod(x * y) * (x | y)).sum(0),
        lambda x, y: (x - y).tensorprod(y).matvecmult((x + y).normalize()).norm2().min_argmin(1),
        lambda x, y: (x - y).normalize().sqdist(y).sumsoftmaxweight(x * y, 1),
        lambda x, y: (x * y).argmin().one_hot(3).sum(1),
        lambda x, y: x.sqdist(y).Kmin_argKmin(3, 0),
    ],
)
def test_no_memory_for_pairs(reduce, no_leftovers):
    x, y = random(600, 3), random(500, 3, seed=1)
    with counting() as used:
        reduce(Vi(x), Vj(y))
    assert used.fallbacks == 0
    assert used.peak_bytes < 600 * 500 // 2


def test_wide_features():
    x, y, v = random(M, 100), random(N, 100, seed=1), random(N, 70, seed=2)
    assert_close(gaussian(x / 9, y / 9) @ v, dense_gaussian(x / 9, y / 9) @ v, 1e-12)
    assert_close(distances(x, y).argKmin(3, 1), smallest(dense_distances(x, y), 3, 1)[1], 0)


def test_a_deep_formula_needs_no_recursion():
    formula = Vi(X) - Vj(Y)
    for _ in range(3000):
        formula = formula[:3]
    assert_close(formula.T.sum(0), (X[:, None] - Y).sum(1), 1e-12)


def test_a_shared_subformula_is_built_once():
    formula = Vi(X) - Vj(Y)
    for _ in range(60):  # as a tree it would have 2**60 leaves
        formula = formula + formula
    assert_close(formula.sum(1) / 2.0**60, (X[:, None] - Y).sum(1), 1e-12)


@any_device
def test_a_loop_with_new_sizes_and_ranges_compiles_nothing_and_holds_nothing(
    pytestconfig, no_leftovers, tmp_path
):
    steps = 1000 if pytestconfig.getoption("device") == "cpu" else 60
    rng = numpy.random.default_rng(0)

    def step():
        x, y = (rng.normal(size=(rng.integers(20, 120), 3)) for _ in "xy")
        bx, by = (numpy.sort(rng.integers(0, rng.integers(1, 7), len(each))) for each in (x, y))
        d = distances(x, y)
        d.ranges = diagonal_ranges(bx, by)
        dense = numpy.where((bx[:, None] == by)[..., None], dense_distances(x, y), numpy.inf)
        assert numpy.array_equal(d.argKmin(K=5, axis=1), smallest(dense, 5, 1)[1])

    for _ in range(5):
        step()
    in_use = fuselazy.stats().bytes_in_use
    with fuselazy.config(cache_dir=tmp_path), counting() as used:
        for _ in range(steps):
            step()
    assert (used.kernels_built, used.kernels_launched, used.fallbacks) == (0, steps, 0)
    assert used.bytes_in_use == in_use
    assert not list(tmp_path.iterdir())


def test_a_loop_with_new_ranges_leaves_no_objects_behind():
    """The numbers of points and pairs stay the same, so that the capped cache of plans does not fill."""
    rng = numpy.random.default_rng(0)

    def traced_after(steps):
        for _ in range(steps):
            d = distances(X.copy(), Y.copy())
            sizes = rng.permutation([[1, 9], [3, 4], [5, 0], [6, 11], [8, 13]])
            d.ranges = diagonal_ranges(*[numpy.arange(5).repeat(each) for each in sizes.T])
            d.argKmin(K=5, axis=1)
        gc.collect()
        # Python's own cache of attributes keeps some hundreds of the names that NumPy makes.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0]

    traced_after(5)
    tracemalloc.start()
    try:
        # A leak shows in both stretches. A dict from earlier tests may get a new table in one.
        assert numpy.diff([traced_after(20), traced_after(200), traced_after(200)]).min() < 200 * 32
    finally:
        tracemalloc.stop()


# Variables


@any_device
@pytest.mark.parametrize("kind", [numpy, fuselazy])
def test_variables_are_held_by_reference_and_results_are_of_their_kind(kind, both_modes):
    x, y = kind.array(X), kind.array(Y)
    d = distances(x, y)
    first = d.argmin(1)
    y *= -2
    second = d.argmin(1)
    y[...] = 0
    assert type(first) is type(second) is kind.ndarray
    assert_same((first, second), (dense_distances(X, Y).argmin(1), dense_distances(X, -2 * Y).argmin(1)))
    first[0] = 5  # it is the caller's own


@pytest.mark.gpu
def test_cupy_arrays_stay_on_the_gpu(no_leftovers):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.asarray(X), cupy.asarray(Y)
    d = distances(x, y)
    y.set(-Y)
    with counting() as used:
        results = [d.argmin(1)]
    assert used.peak_bytes < X.nbytes
    results += [d.argmin(1, backend="CPU"), distances(X, y).argmin(1), distances(x[:0], y).argmin(1)]
    results.append(keops.grid_cluster(x, 0.5))
    assert {type(result) for result in results} == {cupy.ndarray}
    want = dense_distances(X, -Y).argmin(1)
    assert_same([each.get() for each in results], [want, want, want, want[:0], keops.grid_cluster(X, 0.5)])


@pytest.mark.gpu
def test_backend_chooses_the_device():
    d = distances(fuselazy.asarray(X), Y)
    assert d.argmin(1).device == "cuda:0"
    assert d.argmin(1, backend="CPU").device == "cpu"
    with fuselazy.config(device="cpu"):
        assert d.argmin(1, backend="auto").device == "cpu"
        assert d.argmin(1, backend="GPU_1D", device_id=0).device == "cuda:0"
        d.backend = "GPU"
        assert d[0].argmin(1).device == "cuda:0"


def test_strided_read_only_and_pending_variables():
    x, y = numpy.asfortranarray(X)[::-1], numpy.broadcast_to(Y[:, :1], Y.shape)
    assert_close(distances(x, y).sum(1), dense_distances(x, y).sum(1), 1e-12)
    pending = (fuselazy.arange(60_000.0) / 7).reshape(-1, 3)[:N]
    assert_same(distances(X, pending).sum(1), dense_distances(X, numpy.array(pending)).sum(1), 1e-12)


def test_numbers_lists_and_integer_arrays_take_the_dtype_of_the_formula():
    x, labels = halves(M, 3, dtype="f4"), numpy.arange(N)[:, None]
    formula = numpy.float64(2) * Vi(x) * [1, 0.5, 2] + Vj(labels) - numpy.float32([1, 2, 3]) * Pm(0.5)
    want = (2 * x[:, None] * [1, 0.5, 2] + labels - [0.5, 1, 1.5]).sum(1)
    assert_close(formula.sum(1), want.astype("f4"), 0)
    assert (Vi(x) * Vj(Y)).dtype == (Vi(labels) * Pm(Y[0])).dtype == Vi(labels).sum(1).dtype == "f8"


def test_shapes():
    v = variables(LazyTensor, batch=(2,))
    shapes = [each.shape for each in (v.x, v.b, v.p, v.d, v.d.T, v.d.sum(3), v.d[..., 1:])]
    assert shapes == [(2, M, 1, 3), (1, N), (1, 1, 3), (2, M, N, 3), (2, N, M, 3), (2, M, N), (2, M, N, 2)]
    assert (v.d.ndim, v.d.dim(), v.d.batchdims, v.b.ni, v.b.nj) == (3, 4, (2,), None, N)


def test_a_formula_of_one_index_is_still_reduced_over_the_other():
    assert_close(Vi(X).concat(Vj(Y))[:3].sum(1), X * N, 1e-12)
    assert_close(Vi(X).sum(0), X.sum(0, keepdims=True), 1e-12)
    assert_close(
        distances(X[:1], Y[:1]).Kmin_argKmin(2, 1), smallest(dense_distances(X[:1], Y[:1]), 2, 1), 1e-15
    )


def test_the_smallest_of_a_comparison_and_of_a_concatenation():
    got = (Vi(X)[0] < Vj(Y)[0]).concat(Vj(Y)).Kmin_argKmin(3, 1)
    dense = numpy.concatenate([X[:, None, :1] < Y[:, :1], numpy.broadcast_to(Y, (M, N, 3))], -1)
    assert_close(got, smallest(dense, 3, 1), 0)


def test_symbolic_variables_and_delayed_calls():
    routine = ((-Vi(0, 3).sqdist(Vj(2, 3)) * Pm(1, 1)).exp() * Vj(Y)).sum(1)
    assert_close(routine(X, [2.0], Y), dense_gaussian(X, Y) ** 2 @ Y, 1e-12)
    assert_close(routine(Y, numpy.ones(1), -Y, backend="CPU"), dense_gaussian(Y, -Y) @ Y, 1e-12)
    y, out = Y.copy(), numpy.empty((M, 1))
    delayed = distances(X, y).sum(1, call=False, sum_scheme="kahan_scheme", dtype_acc="float64")
    y += 1
    assert delayed(out=out) is out
    assert_close(out, dense_distances(X, y).sum(1), 1e-12)
    assert_close(Vi(*numpy.array([0, 3])).sum(1)(X), X, 0)
    with pytest.raises(TypeError, match="takes 3 arrays, but got 1"):
        routine(X)
    with pytest.raises(ValueError, match="argument 0 must have a width of 3, not 2"):
        routine(X[:, :2], [2.0], Y)


# Awkward sets


@pytest.mark.parametrize("name", REDUCTIONS)
def test_empty_sets(name):
    def reduce(x, y, ranges=None):
        v = variables(LazyTensor)
        v.d, v.w = Vi(x) - Vj(y), 2
        v.d.ranges = ranges
        results = REDUCTIONS[name][0](v, 1)
        return results if isinstance(results, tuple) else (results,)

    unmatched = reduce(X, Y, diagonal_ranges([0] * M, [1] * N))
    assert_close(reduce(X, Y[:0]), unmatched, 0)
    assert_close(reduce(X[:0], Y, diagonal_ranges([], [0] * N)), tuple([each[:0] for each in unmatched]), 0)


@any_device
def test_duplicate_points_and_batches_missing_on_one_side():
    bx, by = numpy.repeat([-3, 1, 10**15], [8, 5, 10]), numpy.repeat([1, 2, 10**15], [3, 20, 14])
    got = distances(numpy.ones((M, 3)), numpy.ones((N, 3))).argKmin(5, 1, ranges=diagonal_ranges(bx, by))
    assert_same(got, numpy.repeat([[0] * 5, [0, 1, 2, 0, 0], range(23, 28)], [8, 5, 10], axis=0))


def test_large_labels_stay_apart_when_only_one_side_is_unsigned():
    labels = [2**60, 2**60 + 1]
    assert_same(diagonal_ranges(numpy.uint64(labels), numpy.int64(labels)), diagonal_ranges([0, 1]))


def test_ranges_follow_the_formula_and_a_keyword_overrules_them():
    kernel, labels = gaussian(X, Y), (numpy.arange(M) // 9, numpy.arange(N) // 9)
    kernel.ranges = diagonal_ranges(*map(fuselazy.asarray, labels))
    dense = dense_gaussian(X, Y) * (labels[0][:, None] == labels[1])
    assert_close((kernel @ Y, kernel.T @ X), (dense @ Y, dense.T @ X), 1e-12)
    assert_close((kernel * Vj(Y)).sum(1, ranges=None), dense_gaussian(X, Y) @ Y, 1e-12)
    half = [each.tolist() for each in diagonal_ranges(*labels)[:3]]
    assert_close((gaussian(X, Y) * Vj(Y)).sum(1, ranges=[*half, None, None, None]), dense @ Y, 1e-12)


def with_ranges(tensor, ranges):
    tensor.ranges = ranges
    return tensor


def changed(position, value):
    return [value if at == position else each for at, each in enumerate(RANGES)]


D = distances(X, Y)
ERRORS = [
    (lambda: D.argKmin(0, 1), ValueError, "K must be at least 1, not 0"),
    (lambda: D.Kmin(2.0, 1), TypeError, "K must be an integer"),
    (lambda: D.argKmin(2), ValueError, "axis .* must be 0 .* or 1"),
    (lambda: D.sum(3), ValueError, "axis .* not 3"),
    (lambda: D.sum(1, colour=1), TypeError, "'colour'"),
    (lambda: D.sum(-1, colour=1), TypeError, "'colour'"),
    (lambda: D.sum(1, backend="TPU"), ValueError, "backend must be one of"),
    (lambda: D.sum(1, out=numpy.empty(3)), ValueError, "out must be an array of shape"),
    (lambda: D.sum(1, ranges=RANGES[:3]), ValueError, "sequence of six"),
    (lambda: D.sum(1, ranges=changed(2, RANGES[2] + 1)), ValueError, "redranges_j"),
    (lambda: D.sum(1, ranges=changed(0, RANGES[0] - 1)), ValueError, "ranges_i"),
    (lambda: D.sum(1, ranges=changed(1, [9, 9, 9])), ValueError, "slices_i"),
    (lambda: D.sum(1, ranges=changed(0, RANGES[0] / 2)), ValueError, "ranges_i"),
    (lambda: D.sum(1, ranges=changed(0, None)), ValueError, "ranges_i"),
    (lambda: D.sum(1, ranges=changed(5, RANGES[5] + 99)), ValueError, "redranges_i"),
    (lambda: distances(X, Y[:0]).sum(1, ranges=diagonal_ranges([0] * M, [0])), ValueError, "length 0"),
    (lambda: distances(X[:0], Y).sum(1, ranges=diagonal_ranges([0], [0] * N)), ValueError, "length 0"),
    (lambda: LazyTensor(numpy.ones((2, M, 1, 3))).sum(1, ranges=RANGES), ValueError, "batch axes"),
    (lambda: with_ranges(-D, RANGES) + with_ranges(-D, changed(1, [0] * 3)), ValueError, "their ranges"),
    (lambda: diagonal_ranges([0, 2, 1]), ValueError, "batch_x must be sorted, but label 1 at 2 follows 2"),
    (lambda: diagonal_ranges([0], numpy.uint8([1, 0])), ValueError, "batch_y must be sorted"),
    (lambda: diagonal_ranges([0.5]), ValueError, "vector of integers"),
    (lambda: LazyTensor(X), ValueError, "needs axis"),
    (lambda: LazyTensor(numpy.ones((2, 2, 3))), ValueError, "the shape must be"),
    (lambda: Vi(X[:, None]), ValueError, "takes no axis"),
    (lambda: Vi(X[0]), ValueError, r"\(length, width\)"),
    (lambda: Vi(X[:, :0]), ValueError, "at least one feature"),
    (lambda: Vi(-1, 3), ValueError, "symbolic variable"),
    (lambda: LazyTensor("x"), TypeError, "not a str"),
    (lambda: Vi(X.astype("f2")), TypeError, "not float16"),
    (lambda: Vi(X) + Vi(Y), ValueError, "length of i: 23 and 37"),
    (lambda: D @ X, ValueError, "length of j: 37 and 23"),
    (lambda: Vi(X) @ Y, ValueError, "last axis of length 1"),
    (lambda: Vi(X) + Vj(Y[:, :2]), ValueError, "same width"),
    (lambda: Vi(X) | D, ValueError, "equal widths"),
    (lambda: Vi(X).matvecmult([1, 2]), ValueError, "does not fit"),
    (lambda: Vi(X).weightedsqnorm([1, 2]), ValueError, "1, 3 or 9"),
    (lambda: Vi(X)[3], ValueError, "out of bounds"),
    (lambda: Vi(X)[-1], ValueError, "out of bounds"),
    (lambda: Vi(X)[::2], ValueError, "step of 1"),
    (lambda: Vi(X)[0, :, 1], ValueError, "last axis only"),
    (lambda: bool(D < 1), TypeError, "no truth value"),
    (lambda: D.solve(X), ValueError, "square matrix, not 23 x 37"),
    (lambda: gaussian(X, X).solve(X, eps=0), ValueError, "eps positive"),
    (lambda: gaussian(X, X).solve(X * numpy.nan), ValueError, "not finite"),
    (lambda: Vi(X * 1j), NotImplementedError, "complex"),
    (lambda: D * 1j, NotImplementedError, "complex"),
    (lambda: D.grad(D, D), NotImplementedError, "symbolic derivatives"),
    (lambda: keops.Genred, ImportError, "Genred is not supported"),
    (lambda: keops.grid_cluster(X, 0), ValueError, "size must be a positive"),
    (lambda: keops.grid_cluster(X * numpy.inf, 1), ValueError, "must be finite"),
    (lambda: keops.cluster_ranges([0, -1]), ValueError, "must not be negative"),
    (lambda: keops.cluster_centroids(X[:1], [0, 1], weights=[1, 1]), ValueError, "2 labels for 1 points"),
    (lambda: keops.cluster_centroids(X[:2], [0, 1], None, [2], [2, 2]), ValueError, "2 labels for 1 weights"),
    (lambda: keops.cluster_centroids(X[:2], [0, 1], Nlab=[2]), ValueError, "Nlab has 1 entries"),
    (
        lambda: keops.cluster_centroids(X[:2], [0, 1], None, [1, 1], [2]),
        ValueError,
        "weights_c has 1 entries",
    ),
    (lambda: keops.sort_clusters(X, [0, 1]), ValueError, "2 labels"),
    (lambda: from_matrix(RANGES[0], RANGES[3], [[True]]), ValueError, "the shapes must be"),
]


@pytest.mark.parametrize(("action", "kind", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_errors_name_their_cause(action, kind, message):
    with pytest.raises(kind, match=message):
        action()


# As a matrix


@any_device
def test_solve():
    b = random(M, seed=2)
    want = numpy.linalg.solve(dense_gaussian(X, X) + 0.1 * numpy.eye(M), b)
    assert_close(gaussian(X, X).solve(b, alpha=0.1, eps=1e-12), want, 1e-9)


def test_every_form_of_solve():
    b, options = random(M, 3, seed=2), {"alpha": 0.1, "eps": 1e-12}
    want = numpy.linalg.solve(dense_gaussian(X, X) + 0.1 * numpy.eye(M), b)
    kernel, unknown = gaussian(X, X), Vj(0, 3)
    answers = [
        kernel.solve(b, **options),
        kernel.solve(Vi(b / 2) * 2, **options),
        kernel.solve(Vj(b), **options),
        kernel.solve(Vi(0, 3), **options)(b),
        kernel.solve(b, call=False)(**options),
        (kernel * unknown).solve(Vi(b), var=unknown, **options),
    ]
    assert_close(tuple(answers), (want,) * len(answers), 1e-9)
    assert_close(kernel.solve(b * 0), b * 0, 0)
    assert_close(gaussian(X[:0], X[:0]).solve(b[:0]), b[:0], 0)
    single = X.astype("f4")
    got = gaussian(single, single).solve(fuselazy.asarray(b, "f4"), alpha=0.1)
    assert type(got) is fuselazy.ndarray
    assert_close(numpy.asarray(got), want.astype("f4"), 1e-4)


def test_products_and_solve_with_batch_axes():
    x, b = random(2, M, 3), random(2, M, 1, seed=2)
    kernel = (-LazyTensor(x[:, :, None]).sqdist(x[:, None])).exp()
    dense = numpy.stack([dense_gaussian(each, each) for each in x])
    assert_close(kernel @ b, dense @ b, 1e-12)
    assert_close(kernel.solve(b, alpha=1, eps=1e-12), numpy.linalg.solve(dense + numpy.eye(M), b), 1e-9)


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        (gaussian(X, X), {"maxiter": 2}, "after 2 steps"),
        (gaussian(X * numpy.nan, X), {}, "broke down at step 1"),
        (gaussian(X, X + 99), {"alpha": 0}, "broke down at step 1"),
        (gaussian(X, Y[:M]), {}, ""),
        (gaussian(X * 0, X * 0), {"alpha": 0}, ""),
    ],
    ids=["too few steps", "nan", "zero", "not symmetric", "singular"],
)
def test_solve_raises_if_it_cannot_converge(kernel, options, cause):
    with pytest.raises(numpy.linalg.LinAlgError, match=f"did not converge: .*{cause}"):
        kernel.solve(random(M, seed=2), **options)


def test_scipy_takes_it_as_a_linear_operator():
    linalg = pytest.importorskip("scipy.sparse.linalg")
    oblong = linalg.aslinearoperator(gaussian(X, Y))
    assert (oblong.shape, oblong.dtype) == ((M, N), "f8")
    assert_close((oblong @ Y, oblong.T @ X), (dense_gaussian(X, Y) @ Y, dense_gaussian(Y, X) @ X), 1e-12)
    dense, b = dense_gaussian(X, X), random(M, seed=2)
    for kind in (numpy, fuselazy):
        square = linalg.aslinearoperator(gaussian(kind.asarray(X), X))
        assert_close(linalg.eigsh(square, 3, v0=b)[0], numpy.linalg.eigvalsh(dense)[-3:], 1e-10)
        assert_close(dense @ linalg.cg(square, b, rtol=1e-12)[0], b, 1e-9)


# Clusters


def test_grid_cluster_keeps_distant_cells_apart_in_little_memory():
    assert_same(
        keops.grid_cluster(numpy.array([[0], [0.1], [0.9], [0.05], [0.5]]), 0.2), numpy.array([0, 0, 2, 0, 1])
    )
    far = numpy.array([[1, 0], [0, 1024], [1e30, -1e30], [-0.0, 1024.5], [0, -1]])
    assert_same(keops.grid_cluster(far, 1), numpy.array([2, 1, 3, 1, 0]))
    x, size = random(300, 5), numpy.array([1, 2, 3, 2, 9])
    assert_same(keops.grid_cluster(x, size), numpy.unique(x // size, axis=0, return_inverse=True)[1])
    assert keops.grid_cluster(x[:0], 1).shape == (0,)


def test_centroids():
    x, labels = numpy.float32([[0], [8], [1], [4]]), numpy.array([0, 2, 0, 2])
    ranges, nan = numpy.array([[0, 2], [2, 2], [2, 4]]), numpy.nan
    want = ranges, numpy.float32([[0.5], [nan], [6]]), numpy.array([2.0, 0, 2])
    assert_same(keops.cluster_ranges_centroids(x, labels), want)
    want = ranges, numpy.float32([[0.75], [nan], [6]]), numpy.array([4.0, 0, 1])
    assert_same(keops.cluster_ranges_centroids(x, labels, numpy.array([1, 0.5, 3, 0.5])), want)
    assert_same(
        keops.sort_clusters((x, -x), labels), ((x[[0, 2, 1, 3]], -x[[0, 2, 1, 3]]), numpy.sort(labels))
    )


@pytest.mark.parametrize("kind", [numpy, fuselazy])
def test_a_block_sparse_product_from_clusters(kind):
    x = kind.asarray(random(200, 3))
    labels = keops.cluster.grid_cluster(x, 1.0)
    ranges, centroids, _ = keops.cluster_ranges_centroids(x, labels)
    x, labels = keops.sort_clusters(x, labels)
    keep = dense_distances(centroids, centroids)[..., 0] < 3
    got = with_ranges(gaussian(x, x), from_matrix(ranges, ranges, keep)) @ x
    assert {type(each) for each in (got, x, labels, ranges, centroids)} == {kind.ndarray}
    x, labels, keep = map(numpy.asarray, (x, labels, keep))
    assert_close(numpy.asarray(got), dense_gaussian(x, x) * keep[labels][:, labels] @ x, 1e-12)

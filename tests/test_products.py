"""Products that gain nothing from BLAS, or that NumPy would not give to it."""

import numpy
import pytest
from support import assert_same, computed, counting, planned, random

import fuselazy as np
from fuselazy.frontend import products

N = 70_000

THIN = {
    "vectors": (lambda np, a, b: a @ b, 2 * N, 2 * N),
    "dot": (lambda np, a, b: np.dot(a, b), 2 * N, 2 * N),
    "vdot": (lambda np, a, b: np.vdot(a, b), (N, 2), (2, N)),
    "vecdot": (lambda np, a, b: np.vecdot(a, b), (N, 3), (N, 3)),
    "points": (lambda np, a, b: a @ b.T, (N, 3), (2, 3)),
    "pixels": (lambda np, a, b: a.dot(b), (350, 200, 3), 3),
    "channels": (lambda np, a, b: np.tensordot(a, b, (2, 1)), (350, 200, 3), (4, 3)),
    "columns": (lambda np, a, b: b @ a, (3, N), (3, 3)),
    "batches": (lambda np, a, b: a @ b, (N, 2, 2), (N, 2, 2)),
    "transforms": (lambda np, a, b: a @ b, (N // 8, 4, 4), (N // 8, 4, 4)),
    "elements": (lambda np, a, b: b.mT @ a, (N // 8, 6, 6), (6, 5)),
    "stacked vectors": (lambda np, a, b: np.matvec(a, b), (N // 8, 8, 8), (N // 8, 8)),
    "matvec": (lambda np, a, b: np.matvec(a, b), (N, 2, 3), (N, 3)),
    "pending matrix": (lambda np, a, b: a @ b, (400, 350), 350),
    "vector first": (lambda np, a, b: b @ a, (350, 400), 350),
    "one column": (lambda np, a, b: a @ b, (400, 350), (350, 1)),
    "inner": (lambda np, a, b: np.inner(a, b), (N, 3), (2, 3)),
    "all pairs": (lambda np, a, b: a @ b.T, (1100, 8), (1000, 8)),
    "small result": (lambda np, a, b: a.T @ b, (N, 3), (N, 2)),
    "windows": (lambda np, a, b: np.lib.stride_tricks.sliding_window_view(a, 2) @ b, N, 2),
    "einsum of matrices": (lambda np, a, b: np.einsum("ij,kj", a, b), (200, 170), (200, 170)),
    "einsum of rows": (lambda np, a, b: np.einsum("ij,ij->i", a, b), (N // 10, 30), (N // 10, 30)),
    "einsum of batches": (lambda np, a, b: np.einsum("nij,njk->nik", a, b), (N, 2, 2), (N, 2, 2)),
    "einsum with dots": (lambda np, a, b: np.einsum("...i,...i", a, b), (350, 200, 3), (200, 3)),
}


def whole_numbers(rng, shape, dtype="f8"):
    """Their sums of products are exact in any order."""
    values = rng.integers(-9, 9, shape)
    return (values + 1j * rng.integers(-9, 9, shape) if dtype == "c16" else values).astype(dtype)


@pytest.mark.parametrize("name", THIN)
def test_a_thin_product_fuses_with_its_operands(name, no_leftovers):
    program, *shapes = THIN[name]
    rng = numpy.random.default_rng(0)
    hosts = [rng.random(shape) for shape in shapes]
    a, b = map(computed, hosts)
    with counting() as used:
        got = program(np, a * 2, b)
        np.flush()
    assert_same(got, program(numpy, hosts[0] * 2, hosts[1]), 1e-13)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes <= got.nbytes + 4096


@pytest.mark.any_device
def test_a_moving_average_is_one_kernel_with_no_temporary(no_leftovers):
    host, taps = numpy.random.default_rng(0).random(N), numpy.ones(31) / 31
    x = computed(host)
    with counting() as used:
        got = np.convolve(x, taps, "valid") * 2
        np.flush(got)
    assert_same(got, numpy.convolve(host, taps, "valid") * 2, 1e-14)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes <= got.nbytes + 4096


@pytest.mark.parametrize(("width", "fallbacks"), [(5, 0), (32, 0), (33, 3)])
def test_a_stored_table_of_short_rows_times_a_vector_fuses(width, fallbacks):
    rng, rows = numpy.random.default_rng(0), (1 << 20) // width + 1
    hosts = whole_numbers(rng, (rows, width)), whole_numbers(rng, width), whole_numbers(rng, rows)

    def program(table, weights, errors):
        return table @ weights, table.T @ errors, errors @ table

    arrays = list(map(computed, hosts))
    with counting() as used:
        got = program(*arrays)
    assert used.fallbacks == fallbacks
    assert_same(got, program(*hosts), zero_signs=False)


@pytest.mark.any_device
@pytest.mark.parametrize(
    "product", [lambda np, x, y: x @ y.T, lambda np, x, y: np.dot(x, y.T), lambda np, x, y: np.inner(x, y)]
)
def test_distances_by_a_product_store_no_matrix(product, no_leftovers, pytestconfig):
    def nearest(np, x, y):
        return ((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * product(np, x, y)).argmin(1)

    rng = numpy.random.default_rng(0)
    hosts = whole_numbers(rng, (1100, 3)), whole_numbers(rng, (1000, 3))
    x, y = map(computed, hosts)
    with counting() as used:
        assert_same(nearest(np, x, y), nearest(numpy, *hosts))
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    # The matrix would take 8.8 MB. To fill a GPU, each row is split, and its parts wait in memory.
    assert used.peak_bytes < (100_000 if pytestconfig.getoption("device") == "cpu" else 250_000)


@pytest.mark.parametrize(
    ("weights", "axes", "fuses"),
    [
        ((3, 2), 2, True),
        ((2, 5, 3), ([-1, 2], [0, 2]), True),
        ((4, 3), (2, 1), True),
        ((3, 2, 17), 2, False),
        ((2,), 0, False),
    ],
)
def test_a_tensor_product_with_sliding_windows_copies_none_of_them(weights, axes, fuses):
    def program(np, image, weights):
        return np.tensordot(np.lib.stride_tricks.sliding_window_view(image, (3, 2)), weights, axes)

    rng = numpy.random.default_rng(0)
    hosts = whole_numbers(rng, (200, 190)), whole_numbers(rng, weights, "f4")
    arrays = list(map(computed, hosts))
    with counting() as used:
        got = program(np, *arrays)
    assert_same(got, program(numpy, *hosts), zero_signs=False)
    assert got.flags.c_contiguous and (used.fallbacks == 0) == fuses


@pytest.mark.parametrize("axes", [1, 5, ([2, 2], [0, 0]), ([4], [0]), ([2, 3], [0]), (1, 2, 3), 1.5])
def test_bad_axes_of_a_tensor_product_get_numpys_error(axes):
    def program(np):
        windows = np.lib.stride_tricks.sliding_window_view(np.ones((200, 190)), (3, 2))
        np.tensordot(windows, np.ones((3, 2)), axes)

    with pytest.raises(Exception) as expected:
        program(numpy)
    with pytest.raises(expected.type):
        program(np)


def test_einsum_of_a_pending_operand_needs_no_flush():
    weights, cells = random(40, 40), random(40, 40, 25)
    x = computed(cells)
    with counting() as used:
        got = numpy.asarray(np.einsum("ij, ijk->ijk", weights, 1 - x))
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(got, numpy.einsum("ij, ijk->ijk", weights, 1 - cells))


def test_other_products_go_to_blas():
    x, exposed = computed(numpy.ones((N, 5))), numpy.ones(5 * N)
    with counting() as used:
        x @ x[:5], x.T @ x, x[: N // 2, :3] @ x[:3, :3], x.reshape(-1) @ exposed
        np.einsum("ij,kj", x[:500], x[:500]), np.einsum("ij,ij->i", x, x, optimize=True)
        x.reshape(-1, 7, 10) @ x.reshape(-1, 10, 7)
    assert used.fallbacks == 7
    assert used.kernels_launched == 0


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij,jk",
        "ij,ij->k",
        "ij,ij->ii",
        "i...,ij->j",
        "ijk,ij",
        "ij",
        "i.j,ij",
        "i1,i1",
        "ij,ji",
        "......,ij",
        ". ..,ij",
    ],
)
def test_bad_subscripts_get_numpys_error(subscripts):
    host = numpy.ones((N, 3))
    for module, x in (numpy, host), (np, computed(host)):
        with pytest.raises(ValueError):
            module.einsum(subscripts, x, x)


def test_lengths_that_differ_get_numpys_error():
    x = computed(numpy.ones((N, 2, 2)))
    flat = x.reshape(-1)
    for function, a, b in (np.matmul, x, x[1:]), (np.dot, flat, flat[1:]), (np.vdot, x, x[1:]):
        with pytest.raises(ValueError):
            function(a, b)
    with pytest.raises(ValueError):
        np.vecdot(x, x[..., :1])


FORMS = [
    (lambda np, a, b: a @ b, (6, 5, 3, 2), (6, 5, 2, 4)),
    (lambda np, a, b: a @ b, (6, 5, 9, 3), (3, 3)),
    (lambda np, a, b: a @ b, (6, 1, 5, 5), (7, 5, 5)),
    (lambda np, a, b: a @ b, (6, 5, 9, 3), (3,)),
    (lambda np, a, b: a @ b, (3,), (6, 5, 3, 9)),
    (lambda np, a, b: np.dot(a, b), (6, 5, 3), (3, 2)),
    (lambda np, a, b: np.vdot(a, b), (6, 5), (5, 6)),
    (lambda np, a, b: np.vecdot(a, b), (6, 5, 3), (5, 3)),
    (lambda np, a, b: np.vecdot(a, b), (6, 1, 3), (5, 3)),
    (lambda np, a, b: np.vecdot(a, b), (6, 5, 3), (6, 5, 3)),
    (lambda np, a, b: np.vecmat(a, b), (6, 5, 3), (6, 5, 3, 2)),
    (lambda np, a, b: np.einsum("ijk,ik->ji", a, b), (6, 5, 3), (6, 3)),
    (lambda np, a, b: np.einsum("nij,njk->kni", a, b), (9, 2, 3), (9, 3, 2)),
    (lambda np, a, b: np.einsum("b...a,a", a, b), (6, 5, 7, 3), (1,)),
    (lambda np, a, b: np.einsum("ij,jk", a, b), (9, 7), (7, 8)),
    (lambda np, a, b: np.einsum("bid,bjd->bij", a, b), (3, 9, 7), (3, 8, 7)),
    (lambda np, a, b: np.einsum("abc,cde->dabe", a, b), (5, 6, 7), (7, 2, 8)),
    (lambda np, a, b: np.einsum("ad,c,ca->dc", a, b[:, 0], b), (3, 9), (7, 3)),
    (lambda np, a, b: np.einsum("ni,nj->nij", a, b), (9, 3), (9, 2)),
    (lambda np, a, b: np.einsum("...j,...j->j...", a, b), (6, 1, 3), (2, 3)),
]


@pytest.mark.parametrize("form", range(len(FORMS)))
def test_dtypes_and_layouts_are_numpys(form, all_lazy, monkeypatch):
    monkeypatch.setattr(products, "MIN_STREAMED", 1)
    program, *shapes = FORMS[form]
    rng = numpy.random.default_rng(form)
    for dtypes in [("f8", "f8"), ("i1", "i1"), ("?", "?"), ("c16", "f4"), ("u1", "f4")]:
        ours, hosts = [], []
        for shape, dtype in zip(shapes, dtypes):
            order = rng.permutation(len(shape)) if rng.random() < 0.7 else numpy.arange(len(shape))
            host = whole_numbers(rng, [shape[axis] for axis in order], dtype)
            ours.append(computed(host).transpose(numpy.argsort(order)))
            hosts.append(host.transpose(numpy.argsort(order)))
        got, want = program(np, *ours), program(numpy, *hosts)
        assert_same(got, want, zero_signs=False)  # each BLAS has its own
        assert got.strides == want.strides


PLAIN = {
    "matrices": lambda np, a, b: a @ b,
    "transposes": lambda np, a, b: np.dot(b.T, a.T),
    "a stack": lambda np, a, b: a.reshape(4, 175, 190) @ b[:, :9],
    "tensordot": lambda np, a, b: np.tensordot(a, b, 1),
    "a power": lambda np, a, b: np.linalg.matrix_power(a[:190], 5),
}


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [*((name, ("i4", "u1")) for name in PLAIN), *(("matrices", (each,) * 2) for each in ("i1", "u8", "f2"))],
)
def test_products_that_have_no_blas_fuse(name, dtypes):
    rng = numpy.random.default_rng(0)
    hosts = whole_numbers(rng, (700, 190), dtypes[0]), whole_numbers(rng, (190, 30), dtypes[1])
    a, b = map(computed, hosts)
    with counting() as used:
        got = PLAIN[name](np, a, b)
        np.flush(got)
    want = PLAIN[name](numpy, *hosts)
    assert_same(got, want, zero_signs=False)
    assert (used.fallbacks, got.strides) == (0, want.strides)


@pytest.mark.parametrize(("share", "hub", "fallbacks"), [(0.05, False, 0), (0.05, True, 1), (0.9, False, 1)])
def test_a_product_of_bools_fuses_unless_numpy_would_stop_early(share, hub, fallbacks):
    host = numpy.random.default_rng(0).random((200, 200)) < share
    host[0] |= hub
    host[:, 0] |= hub
    with counting() as used:
        got = computed(host) @ host
    assert_same(got, host @ host)
    assert used.fallbacks == fallbacks


def test_a_product_of_integers_stores_a_pending_matrix_of_pairs_first():
    host = numpy.arange(300) % 7
    pairs = computed(host)[:, None] - host
    got = pairs @ pairs
    assert "subtract" not in str(np.explain(got))
    assert_same(got, (host[:, None] - host) @ (host[:, None] - host))


@pytest.mark.parametrize(
    ("taps", "mode", "fallbacks"), [(700, "full", 0), (32_001, "valid", 0), (32_900, "valid", 1)]
)
def test_a_long_filter_fuses_unless_it_has_few_results(taps, mode, fallbacks):
    rng = numpy.random.default_rng(0)
    hosts = whole_numbers(rng, 33_000), whole_numbers(rng, taps)
    with counting() as used:
        got = np.convolve(*map(computed, hosts), mode)
        np.flush(got)
    assert_same(got, numpy.convolve(*hosts, mode), zero_signs=False)
    assert used.fallbacks == fallbacks


def test_a_filter_reads_a_strided_signal_once():
    host, taps = whole_numbers(numpy.random.default_rng(0), (40_000, 2)), numpy.arange(99.0)
    got = np.convolve(computed(host)[:, 0], taps, "valid")
    assert planned(got)[0].kernel.windows
    assert_same(got, numpy.convolve(host[:, 0], taps, "valid"), zero_signs=False)


def test_only_light_work_unrolls_a_whole_4_by_4_matrix():
    a = computed(random(9000, 4, 4))
    assert [planned(each)[0].kernel.outer for each in (a - a.mT, np.tanh(a) ** a * a.mT)] == [1, 2]

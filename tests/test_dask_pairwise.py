"""`distributed.pairwise` against the same reduction in one process. Dask's schedulers run it in this one."""

import pytest

pytest.importorskip("distributed")

import dask
import dask.array as da
import numpy
from support import assert_same, counting, lattice, random

import fuselazy
from fuselazy.distributed import pairwise
from fuselazy.distributed._host_terms import HostTerm
from fuselazy.graph import reducers

SELECTIONS = ["kmin", "argkmin", "kmin_argkmin", "kmax", "argkmax", "kmax_argkmax"]
REDUCTIONS = ["sum", "logsumexp", "min", "max", "argmin", "argmax", *SELECTIONS]
K = 5
ROWS = (7, 0, 12)
COLUMNS = (0, 11, 2, 0, 11, 1, 11, 2, 11)  # empty, shorter than K, and more than one merge takes


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def distance(x, y):
    return ((x - y) ** 2).sum(-1)


def chunked(host, rows):
    return da.from_array(host, (rows, *host.shape[1:]))


def options(reduction):
    return {"k": K} if reduction in SELECTIONS else {}


def by_numpy(pairs, reduction):
    if reduction == "logsumexp":
        return numpy.logaddexp.reduce(pairs.astype("f4" if pairs.dtype == "f4" else "f8"), 1)
    if reduction not in SELECTIONS:
        return getattr(pairs, reduction)(1)
    keys = pairs if reduction.endswith("min") else -pairs if pairs.dtype.kind == "f" else ~pairs
    positions = numpy.argsort(keys, 1, stable=True)[:, :K]
    values = numpy.take_along_axis(pairs, positions, 1)
    return (values, positions) if "_" in reduction else positions if "arg" in reduction else values


def check(f, x, y, reduction, rows=ROWS, columns=COLUMNS, **more):
    lazy = pairwise(f, chunked(x, rows), chunked(y, columns), reduction, **options(reduction), **more)
    (got,) = dask.compute(lazy)
    with numpy.errstate(all="ignore"):
        want = by_numpy(numpy.asarray(f(x[:, None], y[None])), reduction)
    assert_same(got, want, rtol=1e-6 * (reduction == "logsumexp"))
    for declared, array in zip(*[each if "_" in reduction else [each] for each in (lazy, got)]):
        assert (declared.shape, declared.dtype, declared.chunks[0]) == (array.shape, array.dtype, rows)
        assert type(array) is type(declared._meta) is numpy.ndarray


@pytest.mark.parametrize("chains", [1, 6, 64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_ties_nan_and_infinities_in_uneven_chunks(reduction, chains):
    table = lattice(19, 49, dtype="float64", side=4)
    table[:3] = numpy.array([numpy.nan, numpy.inf, -numpy.inf])[:, None]
    table[3, [12, 30]] = table[4, 2:] = table[5, :46] = numpy.nan
    table[6, [24, 40]] = table[7, 3] = table[8, :46] = numpy.inf
    table[7, 45] = table[9, [11, 48]] = table[10, :47] = -numpy.inf
    rows, columns = numpy.arange(19), numpy.arange(49)
    check(lambda i, j: fuselazy.take(table, i * 49 + j), rows, columns, reduction, chains=chains)


@pytest.mark.parametrize("reduction", ["sum", "logsumexp", "argmax", "kmin_argkmin"])
def test_trailing_axes(reduction):
    x, y = lattice(19, 2, 3), lattice(49, 1, 3, seed=1)
    check(numpy.subtract, x, y, reduction, (19,), (21, 7, 21))


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [
        *[
            (dtype, reduction)
            for dtype in ("?", "i1", "f2")
            for reduction in ("sum", "argmin", "kmax_argkmax")
        ],
        ("u8", "max"),
        ("i1", "logsumexp"),
        ("c8", "sum"),
        (">f8", "min"),
    ],
)
def test_dtypes(dtype, reduction):
    x, y = (lattice(n, dtype=dtype, seed=n) for n in (19, 49))
    if dtype == "c8":
        x *= 1 + 2j
    check(lambda a, b: a * b, x, y, reduction, (19,), (7,) * 7)


@pytest.mark.parametrize("width", [3, 20])
def test_equal_points_tie_in_tiles_of_any_size(width):
    """NumPy rounds this formula differently, so it may not compute the small tiles."""

    def f(x, y):
        return numpy.exp(-distance(numpy.tanh(x), numpy.tanh(y)))

    x, point = random(200, width), random(1, width, seed=1)
    y = numpy.repeat(point, 403, 0)
    values, indices = pairwise(f, chunked(x, (199, 1)), chunked(y, (400, 2, 1)), "kmin_argkmin", k=403)
    values, indices = dask.compute(values, indices)
    assert (values == values[:, :1]).all()
    assert (indices == numpy.arange(403)).all()


def test_the_sum_of_many_tiles_is_compensated():
    y = numpy.array([1e16, 1.0, 1.0, 1.0, 1.0, -1e16])
    for chains in (1, 2, 6):
        total = pairwise(numpy.multiply, numpy.ones(2), da.from_array(y, 1), "sum", chains=chains)
        assert total.compute().tolist() == [4, 4]


def test_tiles_merge_by_the_row_of_the_table(monkeypatch):
    row, merged = reducers.REDUCERS["min"], []

    def merge(a, b):
        if isinstance(a[0], HostTerm):
            merged.append((*a[0].values, *b[0].values))
        return row.merge(a, b)

    monkeypatch.setitem(reducers.REDUCERS, "min", row._replace(merge=merge))
    least = pairwise(numpy.add, numpy.zeros(1), da.from_array(numpy.array([5.0, 7, 2]), 1), "min")
    assert (least.compute().tolist(), merged) == ([2], [(5, 7), (5, 2)])


def test_the_bits_do_not_depend_on_the_scheduler():
    x, y = chunked(random(40, 3), 20), chunked(random(600, 3, seed=1), 20)
    total = pairwise(distance, x, y, "logsumexp", chains=16)
    assert_same(total.compute(scheduler="threads", num_workers=4), total.compute())


def test_nothing_to_reduce(both_modes):
    x, y = chunked(random(4, 3), 2), chunked(random(0, 3), (0, 0))
    assert_same(pairwise(distance, x, y, "sum").compute(), numpy.zeros(4))
    assert_same(pairwise(distance, x, y, "logsumexp").compute(), numpy.full(4, -numpy.inf))
    assert_same(pairwise(distance, y, x, "argkmin", k=2).compute(), numpy.empty((0, 2), "int64"))
    with pytest.raises(ValueError, match="y has no rows"):
        pairwise(distance, x, y, "argmin")


@pytest.mark.any_device
def test_our_chunks_give_our_chunks():
    x, y = lattice(40, 3), lattice(60, 3, seed=1)
    lazy = pairwise(distance, chunked(fuselazy.asarray(x), 20), chunked(y, 30), "argmin")
    got = lazy.compute()
    assert type(got) is type(lazy._meta) is fuselazy.ndarray
    assert_same(got, distance(x[:, None], y[None]).argmin(1))


@pytest.mark.parametrize("reduction", ["sum", "logsumexp", "argmin", "kmin_argkmin"])
def test_a_tile_is_one_kernel_that_stores_no_pairs(reduction, no_leftovers):
    x, y = chunked(random(2000, 3), 1000), chunked(random(3000, 3, seed=1), 1000)
    lazy = pairwise(distance, x, y, reduction, **options(reduction))
    with counting() as used:
        dask.compute(lazy)
    assert (used.kernels_launched, used.fallbacks) == (6, 0)
    assert used.peak_bytes < 500_000  # a tile has 8 MB


def test_the_states_that_can_be_alive_do_not_grow_with_the_tiles():
    def first_tiles(columns):
        lazy = pairwise(distance, da.ones((8, 3), chunks=(4, 3)), da.ones((columns, 3), chunks=(1, 3)), "sum")
        tiles = [task for key, task in lazy.dask.items() if key[0].startswith("tile")]
        assert len(tiles) == 2 * columns
        return sum(len(task) == 3 for task in tiles)  # each of the others takes over an earlier state

    assert first_tiles(100) == first_tiles(1000) == 64


def test_names_follow_the_arguments():
    x = chunked(random(6, 3), 2)

    def name(f=distance, y=x, reduction="kmin", k=2):
        return pairwise(f, x, y, reduction, k=k).name

    others = [name(f=numpy.subtract), name(y=x + 1), name(reduction="kmax"), name(k=3)]
    assert len({name(), name(), *others}) == 5


X = da.ones((6, 4), chunks=(2, 4))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"reduction": "median"}, ValueError, "unknown reduction 'median'.*argkmin"),
        ({"reduction": "kmin"}, TypeError, "kmin needs k"),
        ({"k": 2}, TypeError, "sum takes no k"),
        ({"reduction": "kmin", "k": 0}, ValueError, "k must be at least 1"),
        ({"reduction": "kmin", "k": 1.5}, TypeError, "k must be an integer"),
        ({"reduction": "kmin", "k": 7}, ValueError, "above the 6 rows"),
        ({"chains": 0}, ValueError, "chains must be at least 1"),
        ({"y": X.rechunk((2, 2))}, ValueError, r"mismatched chunks.*axis 1 of y.*rechunk\(\{1: -1\}\)"),
        ({"x": X[X[:, 0] > 0]}, ValueError, "x has chunks of unknown sizes"),
        ({"y": X[:, :3]}, ValueError, r"(?s)broadcast.*\(6, 4\).*\(6, 3\)"),
        ({"x": X.astype(object)}, TypeError, "x has the dtype object"),
        ({"y": X.astype("M8[s]")}, TypeError, "y has the dtype datetime64"),
        ({"x": da.ma.masked_less(X, 0)}, TypeError, "x has chunks of the type MaskedArray"),
        ({"x": X * 1j, "reduction": "argmin"}, TypeError, "argmin takes real numbers.*complex128"),
        ({"x": [1.0]}, TypeError, "x must be a Dask array, not a list"),
        ({"y": X[:, :0]}, ValueError, "the rows of y are empty"),
        ({"x": X[0, 0]}, ValueError, "0-d"),
        ({"f": "sum"}, TypeError, "function first"),
        ({"f": lambda x, y: x}, ValueError, r"shape \(m, n, ...\)"),
        ({"f": lambda x, y: (x - y, x + y)}, TypeError, "one array, not a tuple"),
        ({"f": lambda x, y: (x - y).astype("U3")}, TypeError, "the result of f has the dtype <U3"),
    ],
)
def test_bad_arguments_raise_at_once(changes, error, words):
    with pytest.raises(error, match=words):
        pairwise(**{"f": distance, "x": X, "y": X, "reduction": "sum", **changes})


def test_chunks_that_are_not_as_declared():
    narrow = X.map_blocks(lambda chunk: chunk.astype("f4"), dtype="f8")
    with pytest.raises(ValueError, match=r"f gave float32 .* and float64"):
        pairwise(distance, narrow, narrow, "sum").compute()

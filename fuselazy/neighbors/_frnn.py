"""FRNN's two functions: checking their arguments, and running the search."""

import math
import operator
from typing import Any, NoReturn

import numpy

from ..backends.cpu.search.arguments import Gather
from ..frontend.array import is_recorded, ndarray
from ..frontend.building import as_array, host_values
from ..frontend.fuse import accepting_tensors
from ..frontend.recorded import detached, share_history
from ..frontend.tensors import on_host
from ..graph.buffers import Buffer, HostArray
from ..graph.terms import DType
from ..graph.views import Shape
from ..runtime.counters import counters
from ..runtime.search import Index
from ..runtime.search_steps import INTEGER, steps_for, table
from ._arrays import Caller


class Grid:
    """The index of some `points2`, as `frnn_grid_points` returns it. It serves any queries, K and radius."""

    __module__ = "fuselazy.neighbors"

    def __init__(
        self, shape: Shape, sites: Buffer, lengths: HostArray, device: str, index: Index | None
    ) -> None:
        self._shape = shape
        self._sites = sites
        self._lengths = lengths
        self._device = device
        self._index = index  # None if there are no batches

    def __repr__(self) -> str:
        return f"<Grid of {self._sites.dtype} points of shape {self._shape} on {self._device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a grid cannot be pickled or copied; build it again from the points")


def frnn_grid_points(
    points1: Any,
    points2: Any,
    lengths1: Any = None,
    lengths2: Any = None,
    K: int = -1,
    r: Any = -1,
    grid: Grid | None = None,
    return_nn: bool = False,
    return_sorted: bool = True,
    radius_cell_ratio: float = 2.0,
) -> tuple[Any, Any, Any, Grid]:
    """For each point of `points1` (N, P1, D), the K nearest of `points2` (N, P2, D) within `r`.

    `lengths1` and `lengths2` give the real number of points in each batch. `r` is a number, or one per batch.

    Returns `(dists, idxs, nn, grid)`: squared distances and indices of shape (N, P1, K), padded with -1; the
    neighbours' coordinates if `return_nn`, else None; and a grid to pass back with the same `points2`.
    Neighbours are always sorted by distance and then by index, whatever `return_sorted` says.
    `radius_cell_ratio` is a hint for the size of the cells, and never changes a result.
    """
    lengths1, lengths2, r = map(on_host, (lengths1, lengths2, r))
    return _search(points1, points2, lengths1, lengths2, K, r, grid, return_nn, radius_cell_ratio)


@accepting_tensors
def _search(
    points1: Any,
    points2: Any,
    lengths1: Any,
    lengths2: Any,
    K: int,
    r: Any,
    grid: Grid | None,
    return_nn: bool,
    radius_cell_ratio: float,
) -> tuple[Any, Any, Any, Grid]:
    if grid is not None and not isinstance(grid, Grid):
        raise TypeError(f"grid must be one that frnn_grid_points returned, not a {type(grid).__name__}")
    first = detached(points1)
    second = first if points1 is points2 else detached(points2)
    caller = Caller(first, second, usual_device=None if grid is None else grid._device)
    queries, sites = caller.arrays
    dtype = _search_dtype(queries, sites)
    batches, size, _ = queries.shape
    lengths1 = _lengths("lengths1", lengths1, queries.shape)
    lengths2 = _lengths("lengths2", lengths2, sites.shape)
    k, radii = operator.index(K), _radii(detached(r), batches)
    if k < 1:
        raise ValueError(f"K must be at least 1, not {k}")
    if not radius_cell_ratio > 0:
        raise ValueError(f"radius_cell_ratio must be positive, not {radius_cell_ratio}")
    with numpy.errstate(all="ignore"):
        cell_side, most = radii / radius_cell_ratio, radii.astype(dtype) ** 2
    steps_for(caller.device, "search", dtype)  # compiles, before anything is allocated
    if grid is None:
        grid = _build(caller, sites, dtype, lengths2, k, cell_side)
    else:
        _check_grid(grid, caller, sites, dtype, lengths2)

    shape = batches, size, k
    dists, idxs = caller.allocate(dtype, shape), caller.allocate(INTEGER, shape)
    if grid._index is not None and size:
        flat = grid._sites if points1 is points2 else caller.flat(queries, dtype)
        grid._index.search(grid._index.place(flat, size, lengths1), k, most, False, idxs, dists)
    nn = _gather(caller, grid._sites, sites.shape, lengths2, idxs, shape) if return_nn else None
    squares, places = caller.result(dists, shape), caller.result(idxs, shape)
    if (is_recorded(points1) or is_recorded(points2)) and squares.size and sites.size:
        _add_derivatives(as_array(points1), as_array(points2), squares, places, nn)
    return squares, places, nn, grid


def _add_derivatives(queries: Any, sites: Any, squares: Any, places: Any, nn: Any) -> None:
    rows = _rows_at(sites, places).astype(squares.dtype, copy=False)
    gaps = queries[:, :, None] - rows
    share_history(squares, numpy.where(places >= 0, (gaps * gaps).sum(-1), -1))
    if nn is not None:
        share_history(nn, rows)


def frnn_gather(x: Any, idxs: Any, lengths: Any = None) -> Any:
    """The rows of `x` (N, P2, U) at `idxs` (N, P1, K), as (N, P1, K, U), with zeros where an index is -1."""
    return _rows(x, idxs, on_host(lengths))


@accepting_tensors
def _rows(x: Any, idxs: Any, lengths: Any) -> Any:
    caller = Caller(detached(x), idxs)
    rows, indices = caller.arrays
    _check_batches(x=rows, idxs=indices)
    if rows.dtype.kind not in "biufc":
        raise TypeError(f"x must hold numbers, not {rows.dtype}")
    if indices.dtype.kind not in "iu" or not numpy.can_cast(indices.dtype, INTEGER):
        raise TypeError(f"idxs must hold integers that fit int64, not {indices.dtype}")
    lengths = _lengths("lengths", lengths, rows.shape)
    flat_rows, flat_indices = caller.flat(rows, rows.dtype), caller.flat(indices, INTEGER)
    picked = _gather(caller, flat_rows, rows.shape, lengths, flat_indices, indices.shape)
    if is_recorded(x) and picked.size and rows.size:
        share_history(picked, _rows_at(x, indices))
    return picked


def _rows_at(rows: Any, indices: Any) -> Any:
    """`frnn_gather` as a formula, for its derivative."""
    batches = numpy.arange(len(rows))[:, None, None]
    return numpy.where(indices[..., None] >= 0, rows[batches, indices], 0)


def _check_batches(**arrays: ndarray) -> None:
    for name, array in arrays.items():
        if array.ndim != 3:
            raise ValueError(
                f"{name} must have 3 dimensions, the first for the batch, not shape {array.shape}"
            )
    first, second = (len(array) for array in arrays.values())
    if first != second:
        raise ValueError(f"{' and '.join(arrays)} must have the same batch size, not {first} and {second}")


def _search_dtype(queries: ndarray, sites: ndarray) -> DType:
    _check_batches(points1=queries, points2=sites)
    if queries.shape[2] != sites.shape[2] or not sites.shape[2]:
        raise ValueError(
            "points1 and points2 must have the same point dimension, of at least 1, "
            f"not {queries.shape[2]} and {sites.shape[2]}"
        )
    for array in (queries, sites):
        if not numpy.can_cast(array.dtype, "float64"):
            raise TypeError(f"points must be real numbers that fit float64, not {array.dtype}")
    return numpy.result_type(queries.dtype, sites.dtype, "float32")


def _lengths(name: str, given: Any, shape: Shape) -> HostArray:
    batches, size, _ = shape
    if given is None:
        return numpy.full(batches, size)
    lengths = host_values(given)
    if lengths.shape != (batches,):
        raise ValueError(
            f"{name} must have one entry for each of {batches} batches, not shape {lengths.shape}"
        )
    if batches and lengths.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {lengths.dtype}")
    if (lengths < 0).any():
        raise ValueError(f"{name} must not be negative, but has {lengths.min()}")
    if (lengths > size).any():
        raise ValueError(f"{name} has {lengths.max()}, which is beyond the {size} points of the array")
    return lengths.astype(INTEGER)


def _radii(given: Any, batches: int) -> HostArray:
    radii = host_values(given)
    if radii.dtype.kind not in "iuf":
        raise TypeError(f"the radius r must be a real number, not {radii.dtype}")
    if radii.shape not in ((), (1,), (batches,)):
        raise ValueError(
            f"the radius r must be one number, or one for each of {batches} batches, not {radii.shape}"
        )
    if not (radii > 0).all():
        raise ValueError(f"the radius r must be positive, not {radii.min()}")
    return numpy.broadcast_to(radii.astype("float64"), (batches,))


def _build(caller: Caller, points: ndarray, dtype: DType, lengths: HostArray, k: int, cell_side: Any) -> Grid:
    batches, size, width = points.shape
    # An index needs some points, so an empty set gets one that lies beyond its length.
    sites = caller.copy(points if size else as_array(numpy.zeros((batches, 1, width))), dtype)
    index = (
        Index(caller.device, sites, (batches, size or 1, width), lengths, k, cell_side) if batches else None
    )
    return Grid(points.shape, sites, lengths, caller.device.name, index)


def _check_grid(grid: Grid, caller: Caller, points: ndarray, dtype: DType, lengths: HostArray) -> None:
    for what, then, now in [
        ("shape", grid._shape, points.shape),
        ("dtype", grid._sites.dtype, dtype),
        ("device", grid._device, caller.device.name),
    ]:
        if then != now:
            raise ValueError(
                f"the grid was built for other points: its {what} is {then}, and this search's is {now}"
            )
    if not numpy.array_equal(grid._lengths, lengths):
        raise ValueError("the grid was built for other points: lengths2 has changed")
    if grid._index is not None and not grid._index.holds(caller.flat(points, dtype)):
        raise ValueError("the grid was built for other points: the values of points2 have changed")


def _gather(
    caller: Caller, rows: Buffer, shape: Shape, lengths: HostArray, indices: Buffer, picks: Shape
) -> Any:
    picked_shape = (*picks, shape[2])
    picked = caller.allocate(rows.dtype, picked_shape)
    if math.prod(picked_shape):
        # Rows move as plain bits, so that two kernels serve all dtypes.
        unit = numpy.dtype("uint8" if rows.dtype.itemsize % 4 else "uint32")
        steps = steps_for(caller.device, "gather", unit)
        width = shape[2] * rows.dtype.itemsize // unit.itemsize
        flag, limits = table([0], INTEGER), table(lengths, INTEGER)
        job = Gather(flag, rows, shape[1], width, limits, indices, picks[1] * picks[2], picked)
        counters.kernels_launched += 1
        steps.run(job, picked.nbytes // unit.itemsize, 1)
        if steps.read(flag)[0]:
            raise ValueError("idxs is out of range: each must be -1, or from 0 to below its batch's length")
    return caller.result(picked, picked_shape)

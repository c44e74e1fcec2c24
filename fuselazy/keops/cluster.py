"""Clustering points, and making the ranges of a block-sparse reduction. NumPy does the work, on the host."""

from typing import Any

import numpy

from ..frontend.array import is_recorded
from ..frontend.building import host_values
from ..frontend.fuse import accepting_tensors
from ..frontend.recorded import detached
from ..gradients.history import no_derivative
from ..graph.buffers import HostArray
from ._arrays import give
from ._options import check_six

__all__ = [
    "cluster_centroids",
    "cluster_ranges",
    "cluster_ranges_centroids",
    "diagonal_ranges",
    "from_matrix",
    "grid_cluster",
    "sort_clusters",
    "swap_axes",
]


def _points(x: Any) -> HostArray:
    points = host_values(x)
    if points.ndim != 2 or not points.shape[1]:
        raise ValueError(f"the points must have the shape (M, D), not {points.shape}")
    return points


def _labels(lab: Any, name: str = "lab") -> HostArray:
    labels = host_values(lab)
    if labels.ndim == 2 and labels.shape[1] == 1:  # as `argmin` gives them
        labels = labels[:, 0]
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a vector of integers, not {labels.dtype} of shape {labels.shape}")
    return labels if labels.size else labels.astype(numpy.int64)


def _totals(labels: HostArray, weights: HostArray | None = None, clusters: int = 0) -> HostArray:
    if labels.min(initial=0) < 0:
        raise ValueError(f"cluster labels must not be negative, but one is {labels.min()}")
    return numpy.bincount(labels.astype(numpy.intp), weights, clusters).astype(numpy.float64)


@accepting_tensors
def grid_cluster(x: Any, size: Any) -> Any:
    """A label from 0 up for each point: that of its cell, among the occupied ones in lexicographic order.

    `size` is the side of a cell, or one for each coordinate.
    """
    points, size = _points(detached(x)), detached(size)
    sides = size if isinstance(size, int | float) else host_values(size)  # a number keeps float32 as it is
    if numpy.shape(sides) not in ((), (1,), points.shape[1:]) or not numpy.all(sides > 0):
        raise ValueError(f"size must be a positive number, or one for each coordinate, not {size}")
    with numpy.errstate(all="ignore"):
        cells = numpy.floor(points / sides)
    if not numpy.isfinite(cells).all():
        raise ValueError("the points, divided by size, must be finite")
    # Sorting needs no number for each cell, which could collide or overflow.
    order = numpy.lexsort(cells.T[::-1])
    cells = cells[order]
    labels = numpy.zeros(len(points), numpy.int64)
    labels[order[1:]] = (cells[1:] != cells[:-1]).any(axis=1).cumsum()
    return give(labels, [x])


@accepting_tensors
def sort_clusters(x: Any, lab: Any) -> tuple[Any, Any]:
    """The points (an array, or a tuple or list of them) and the labels, in the stable order of the labels."""
    order = numpy.argsort(_labels(lab), kind="stable")

    def arranged(array: Any) -> Any:
        host = array if is_recorded(array) else host_values(array)
        if host.shape[:1] != order.shape:
            raise ValueError(f"there are {len(order)} labels for an array of shape {host.shape}")
        return give(host[order], [array])

    return type(x)(map(arranged, x)) if type(x) in (tuple, list) else arranged(x), arranged(lab)


@accepting_tensors
def cluster_ranges(lab: Any, Nlab: Any = None) -> Any:
    """The [start, end) of each cluster once the points are sorted. `Nlab` has their sizes, if known."""
    counts = (_totals(_labels(lab)) if Nlab is None else host_values(Nlab)).astype(numpy.int64)
    ends = counts.cumsum()
    return give(numpy.stack([ends - counts, ends], axis=1), [lab])


@accepting_tensors
def cluster_centroids(x: Any, lab: Any, Nlab: Any = None, weights: Any = None, weights_c: Any = None) -> Any:
    """The weighted mean of each cluster, or NaN if it is empty. `weights_c` has their totals, if known."""
    if is_recorded(x) or is_recorded(weights):
        raise no_derivative("cluster_centroids")
    points, labels = _points(x), _labels(lab)
    masses = None if weights is None else host_values(weights).ravel()
    for what, each in (("points", points), ("weights", masses)):
        if each is not None and len(each) != len(labels):
            raise ValueError(f"there are {len(labels)} labels for {len(each)} {what}")
    name, known = ("Nlab", Nlab) if masses is None else ("weights_c", weights_c)
    count = 0 if Nlab is None else len(Nlab)
    totals = _totals(labels, masses, count) if known is None else host_values(known).ravel()
    weighted = points if masses is None else points * masses[:, None]
    sums = numpy.stack([_totals(labels, column, len(totals)) for column in weighted.T], axis=1)
    if len(sums) != len(totals):
        raise ValueError(f"{name} has {len(totals)} entries, but the labels go up to {labels.max()}")
    with numpy.errstate(invalid="ignore"):
        means = sums / totals[:, None]
    return give(means.astype(points.dtype) if points.dtype.kind == "f" else means, [x])


@accepting_tensors
def cluster_ranges_centroids(x: Any, lab: Any, weights: Any = None) -> tuple[Any, Any, Any]:
    """The ranges, the centroids, and the total weight of each cluster."""
    centroids = cluster_centroids(x, lab, weights=weights)
    totals = _totals(_labels(lab), None if weights is None else host_values(weights).ravel())
    return cluster_ranges(lab), centroids, give(totals, [x])


@accepting_tensors
def from_matrix(ranges_i: Any, ranges_j: Any, keep: Any) -> tuple[Any, ...]:
    """The six ranges in which cluster k of i meets cluster l of j wherever `keep[k, l]` is true."""
    of_i, of_j = (host_values(each).astype(numpy.int64) for each in (ranges_i, ranges_j))
    mask = host_values(keep).astype(bool, copy=False)
    if of_i.shape[1:] != (2,) or of_j.shape[1:] != (2,) or mask.shape != (len(of_i), len(of_j)):
        raise ValueError(
            f"the shapes must be (M, 2), (N, 2) and (M, N), not {of_i.shape}, {of_j.shape} and {mask.shape}"
        )
    six = []
    for rows, columns, kept in ((of_i, of_j, mask), (of_j, of_i, mask.T)):
        six += [rows, kept.sum(axis=1).cumsum(dtype=numpy.int64), columns[kept.nonzero()[1]]]
    return tuple([give(each, [ranges_i, ranges_j, keep]) for each in six])


def swap_axes(ranges: Any) -> tuple[Any, ...] | None:
    """The ranges of the transpose."""
    if ranges is None:
        return None
    check_six(ranges)
    return (*ranges[3:], *ranges[:3])


def _sorted_labels(batch: Any, name: str) -> HostArray:
    labels = _labels(batch, name)
    falls = numpy.flatnonzero(labels[1:] < labels[:-1])
    if falls.size:
        at = falls[0] + 1
        raise ValueError(f"{name} must be sorted, but label {labels[at]} at {at} follows {labels[at - 1]}")
    return labels


@accepting_tensors
def diagonal_ranges(batch_x: Any, batch_y: Any = None) -> tuple[Any, ...] | None:
    """The six ranges in which points meet only within their batch, from sorted labels. None for None."""
    if batch_x is None and batch_y is None:
        return None
    of_x = _sorted_labels(batch_x, "batch_x")
    of_y = of_x if batch_y is None else _sorted_labels(batch_y, "batch_y")
    if numpy.result_type(of_x, of_y).kind == "f":  # uint64 with a signed type, which would round large labels
        of_x, of_y = of_x.astype(object), of_y.astype(object)
    batches = numpy.union1d(of_x, of_y)
    blocks_x, blocks_y = (
        numpy.stack([labels.searchsorted(batches, "left"), labels.searchsorted(batches, "right")], axis=1)
        for labels in (of_x, of_y)
    )
    ends = numpy.arange(1, len(batches) + 1)
    six = blocks_x, ends, blocks_y, blocks_y, ends, blocks_x
    return tuple([give(each.astype(numpy.int64), [batch_x, batch_y]) for each in six])

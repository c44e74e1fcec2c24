"""`histogram`, `histogram2d` and `histogramdd`. NumPy makes the edges, and one kernel sorts and counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ...graph.terms import FLOAT64, INT32
from ..array import ndarray
from ..building import host_values
from ..elementwise import where
from ..unsettled import is_ours
from .lookups import LONG_STEPS, count_before
from .samples import Samples, samples_of
from .table import routine
from .tallies import SLOW_IN_NUMPY, is_few, tally

MAX_DIMENSIONS = 4
EXACT_INTEGERS = 1 << 53
MAX_DOUBT = 0.25  # of a bin, by which arithmetic may miss an edge


def _even_edges(edges: HostArray) -> Callable[[Any], Any] | None:
    """The formula for an edge from its number, if it gives the very bits of all but the last."""
    numbers = numpy.arange(len(edges) - 1, dtype=edges.dtype)
    for dtype in edges.dtype, FLOAT64:
        first, last = edges[[0, -1]].astype(dtype)
        for step in (last - first) / len(numbers), dtype.type(edges[1]) - first:  # `linspace`, `arange`

            def edge(number: Any, first: Any = first, step: Any = step) -> Any:
                return (number * step + first).astype(edges.dtype)

            if numpy.array_equal(edge(numbers), edges[:-1]):
                return edge
    return None


def _by_arithmetic(edges: HostArray, x: Any) -> Any:
    """The bin of what lies in one. None unless the edges are even."""
    bins = len(edges) - 1
    with numpy.errstate(all="ignore"):
        scale = bins / (edges[-1] - edges[0])
        is_even = (abs((edges - edges[0]) * scale - numpy.arange(bins + 1)) < MAX_DOUBT).all()
        edge = _even_edges(edges) if is_even else None
    if edge is None:
        return None
    nearest = numpy.rint((x - edges[0]) * scale)
    return numpy.minimum(nearest.astype(INT32) - (x < edge(nearest)), bins - 1)


def _bin_of(x: Any, edges: HostArray) -> tuple[Any, Any]:
    """The bin of each value, or None if no kernel can find it, and whether it lies in one."""
    dtype = numpy.promote_types(x.dtype, edges.dtype)
    if dtype.kind != "f" and numpy.abs(edges.astype(FLOAT64)).max() < EXACT_INTEGERS:
        dtype = FLOAT64
    x, edges = x.astype(dtype), edges.astype(dtype)
    inside = (x >= edges[0]) & (x <= edges[-1])
    if dtype.kind == "f" and (found := _by_arithmetic(edges, x)) is not None:
        return found, inside
    found = count_before(edges[:-1], x, counts_equal=True, sizes=LONG_STEPS)
    return None if found is None else (found - 1).astype(INT32), inside


def _counts(samples: Samples, edges: Sequence[HostArray]) -> HostArray | None:
    shape = [len(each) - 1 for each in edges]
    is_plain = all(each.dtype.char in "bBhHiIlLqQfd" and not numpy.isnan(each).any() for each in edges)
    if (
        not is_plain
        or min(shape) < 1
        or not is_few(math.prod(shape), samples.columns[0].size * SLOW_IN_NUMPY)
    ):
        return None
    places, inside = None, True
    for column, each, length in zip(samples.columns, edges, shape):
        found, is_within = _bin_of(column, each)
        if found is None:
            return None
        places, inside = found if places is None else places * length + found, inside & is_within
    return tally(samples, where(inside, places, INT32.type(-1)), math.prod(shape)).reshape(shape)


def _stand_ins(samples: Samples, needs_ends: bool) -> list[HostArray] | None:
    """For each column, a few values from which NumPy makes the same edges, or raises the same error."""
    if any(column.dtype.char in "?e" for column in samples.columns):
        return None
    return samples.extremes() if needs_ends else [numpy.zeros(0, each.dtype) for each in samples.columns]


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return host_values(value).copy() if is_ours(value) else value


def _has_its_bounds(edges: HostArray, bounds: Any, dtype: Any) -> bool:
    """NumPy compares values with the bounds as they were given, and not as the edges round them."""
    if numpy.diff(edges).min() < numpy.finfo(edges.dtype).smallest_normal:  # NumPy then misses some edges
        return False
    if dtype.kind != "f":
        return bool(edges.dtype == FLOAT64 and numpy.abs(edges).max() < EXACT_INTEGERS)
    return all(numpy.result_type(dtype, bound) == edges.dtype for bound in bounds)


@routine("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str) or (samples := samples_of([a], weights)) is None:
        return None
    if weights is not None and samples.weights.dtype.char not in "fd":
        return None
    asked, range = _on_host(bins), _on_host(range)
    if range is not None and type(range) not in (list, tuple, numpy.ndarray):  # an iterator can be read once
        return None
    if (ends := _stand_ins(samples, range is None and not numpy.ndim(asked))) is None:
        return None
    edges, bounds = numpy.histogram_bin_edges(ends[0], asked, range), ends[0] if range is None else range
    if not numpy.ndim(asked) and not _has_its_bounds(edges, bounds, a.dtype):
        return None
    if (counts := _counts(samples, [edges])) is None:
        return None
    if weights is not None:
        counts = counts.astype(samples.weights.dtype)
    if density:
        counts = counts / numpy.diff(edges).astype(FLOAT64) / counts.sum()
    return samples.adopt(counts), bins if is_ours(bins) and bins.ndim else samples.adopt(edges)


def _grid(
    columns: Sequence[Any],
    find_edges: Callable[..., Any],
    options: tuple[Any, Any],
    density: Any,
    weights: Any,
) -> Any:
    """The counts and the edges. `find_edges` takes the columns, the bins and the range."""
    if not 0 < len(columns) <= MAX_DIMENSIONS or (samples := samples_of(columns, weights)) is None:
        return None
    if any(column.ndim != 1 for column in columns):
        return None
    bins, bounds = _on_host(options)
    has_range = type(bounds) in (list, tuple) and all(each is not None for each in bounds)
    if (ends := _stand_ins(samples, not has_range)) is None:
        return None
    edges = find_edges(ends, bins, bounds)
    common = [column.astype(numpy.result_type(*ends), copy=False) for column in samples.columns]
    if (counts := _counts(samples._replace(columns=common), edges)) is None:
        return None
    counts = counts.astype(FLOAT64)
    if density:
        total = counts.sum()
        for widths in numpy.ix_(*map(numpy.diff, edges)):
            counts = counts / widths
        counts /= total
    return samples.adopt(counts), [samples.adopt(each) for each in edges]


@routine("histogramdd")
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if type(sample) in (ndarray, numpy.ndarray) and sample.ndim == 2 and sample.shape[1] <= MAX_DIMENSIONS:
        sample = list(sample.T)
    if type(sample) not in (list, tuple):
        return None
    return _grid(sample, lambda *given: numpy.histogramdd(*given)[1], (bins, range), density, weights)


@routine("histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    found = _grid(
        [x, y], lambda ends, *given: numpy.histogram2d(*ends, *given)[1:], (bins, range), density, weights
    )
    return found and (found[0], *found[1])

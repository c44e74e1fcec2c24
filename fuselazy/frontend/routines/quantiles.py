"""Quantiles, and the medians that do not fuse. Along axes they go on to `ranks.py` or `threaded/runs.py`.

A whole array need not be copied and partitioned. A sample gives two bounds that almost surely enclose each
quantile. Kernels count what lies below them and mark what lies between, and only that is searched. If the
bounds miss, NumPy does the work, so the answer is exact.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ...graph.reducers import highest, lowest
from ...graph.terms import BASIC_DTYPES, FLOAT32, FLOAT64
from .. import fallback
from ..array import is_recorded
from ..building import errors_are_trapped, host_values, is_small
from ..elementwise import where
from ..intake import adopt
from ..mapping import laid_out, miniature
from ..operands import axis_or_none, some_axes
from ..reading import materialise, read
from ..threaded import runs
from .broadcasts import stacked
from .ranks import Runs, compute_network, run_length, suits_network
from .samples import Samples, is_array, samples_of
from .table import routine

SAMPLE = 30_000
MIN_SAMPLE = 1000  # once NaN and what a mask leaves out are dropped
DEVIATIONS = 4.5  # of a quantile's place in the sample, on either side
MAX_QUANTILES = 7
MIN_SORTED = 1 << 15  # elements, for runs along axes
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples are spread evenly, and fall in step with no axis
_ROUNDS_FRACTIONS = numpy.lib.NumpyVersion(numpy.__version__) < "2.4.0"  # to float32, for such values


def _sample(values: Any, counted: Any) -> HostArray:
    turns = numpy.arange(SAMPLE) * _GOLDEN
    places = ((turns - numpy.floor(turns)) * values.size).astype(numpy.intp)
    index = numpy.unravel_index(places, values.shape)
    picked = read(values[index])
    picked = picked if counted is None else picked[read(counted[index])]
    return picked[picked == picked]


def _ranked(values: HostArray, ranks: Sequence[int], low: Any, high: Any) -> HostArray:
    """The values at these places in their order. Before them all is `low`, and after them `high`."""
    padded = numpy.concatenate([numpy.array([low, high], values.dtype), values])
    places = [min(max(rank + 1, 0), len(padded) - 1) for rank in ranks]
    padded.partition(places)
    return padded[places]


def _bounds(sample: HostArray, fraction: float) -> HostArray:
    middle = len(sample) * fraction
    margin = DEVIATIONS * (math.sqrt(middle * (1 - fraction)) + 2)
    ranks = math.floor(middle - margin), math.ceil(middle + margin)
    return _ranked(sample, ranks, lowest(sample.dtype), highest(sample.dtype))


def _neighbours(samples: Samples, fractions: Sequence[float], skips_nan: bool) -> list[Any] | None:
    """For each fraction: the values on either side of it, and how far along it lies between them."""
    (values,), _, mask = samples
    if len(sample := _sample(values, mask)) < MIN_SAMPLE:
        return None

    def among(flags: Any) -> Any:
        return flags if mask is None else flags & mask

    def count(flags: Any) -> Any:
        return numpy.count_nonzero(among(flags), keepdims=True)

    bounds = [_bounds(sample, fraction) for fraction in fractions]
    between = among(
        functools.reduce(operator.or_, [(values > low) & (values < high) for low, high in bounds])
    )
    counts = [count(values == values), count(values != values), *(count(values <= low) for low, _ in bounds)]
    materialise([between, *counts])
    size, missing, *starts = [each.item() for each in counts]
    if missing and not skips_nan:
        return [(numpy.full(2, math.nan, values.dtype), 0.0)] * len(fractions)
    kept, found = host_values(values[between]), []
    for fraction, (low, high), start in zip(fractions, bounds, starts):
        inside = kept[(kept > low) & (kept < high)]
        place = (size - 1) * fraction
        first, last = math.floor(place), min(math.floor(place) + 1, size - 1)
        if first < start and first < count(values < low).item():
            return None
        if last >= start + len(inside) and last >= count(values <= high).item():
            return None
        found.append((_ranked(inside, [first - start, last - start], low, high), place - first))
    return found


def _is_real(a: Any) -> bool:
    return is_array(a) and a.dtype in BASIC_DTYPES and a.dtype.kind != "b"


def _of_whole(a: Any, axis: Any, fractions: Sequence[float], skips_nan: bool) -> list[Any] | None:
    is_whole = axis is None or (a.ndim == 1 and axis_or_none(axis, 1) == 0)
    if not is_whole or len(fractions) > MAX_QUANTILES or (samples := samples_of([a], None)) is None:
        return None
    return _neighbours(samples, fractions, skips_nan)


def _along_axes(function: Callable[..., Any], a: Any, axis: Any, keepdims: bool, *rest: Any) -> Any:
    axes = some_axes(axis, a.ndim)
    if axes is None or a.size < MIN_SORTED or errors_are_trapped() or is_recorded(a):
        return None
    answer = fallback.call(function, (a, axes, *rest), {}, writes_from=2 + len(rest))
    return numpy.expand_dims(answer, [each - a.ndim for each in axes]) if keepdims else answer


def _from_rank(values: Sequence[Any], rank: int) -> Sequence[Any]:
    """That value and the next. Each bit of the rank is an argument, so no other rank needs another kernel."""
    for bit in reversed(range((len(values) - 1).bit_length())):
        shift, last = 1 << bit, len(values) - 1
        is_set = numpy.bool(rank & shift)
        values = [where(is_set, values[min(n + shift, last)], values[n]) for n in range(shift + 1)]
    return values


def _between(values: Sequence[Any], place: float, number: type[Any]) -> Any:
    """With NumPy's roundings, which begin at the nearer of the two values."""
    around, way = _from_rank(values, math.floor(place)), place % 1
    low, high = around[0], around[-1]
    return where(numpy.bool(way < 0.5), low, high) + (high - low) * number(way if way < 0.5 else way - 1)


def _from_sorted(values: Sequence[Any], q: Any, trial: HostArray) -> Any:
    places = [(len(values) - 1) * fraction for fraction in numpy.ravel(q).tolist()]
    found = [_between(values, place, trial.dtype.type) for place in places]
    return laid_out(stacked([each[None] for each in found], 0) if numpy.ndim(q) else found[0], trial)


def _of_short_runs(a: Any, axis: Any, keepdims: bool, q: Any) -> Any:
    if (axes := some_axes(axis, a.ndim)) is None or numpy.size(q) > MAX_QUANTILES:
        return None
    ranks = range(length := run_length(a, axes))
    choices = sum((1 << bit) + 1 for bit in range((length - 1).bit_length()))  # in `_from_rank`
    if not suits_network(a, length, ranks, after=numpy.size(q) * choices):
        return None
    trial = numpy.quantile(miniature(a, a.dtype), q, axis)
    compute_network(answer := _from_sorted(Runs(a, axes).ranked(ranks), q, trial))
    return numpy.expand_dims(answer, [each - a.ndim for each in axes]) if keepdims else answer


def long_median(a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> Any:
    """Of a whole array, or of runs that no kernel can sort."""
    if not _is_real(a):
        return None
    if keepdims or (found := _of_whole(a, axis, [0.5], skips_nan)) is None:
        return _along_axes(runs.median, a, axis, keepdims, skips_nan)
    ((pair, way),) = found
    return numpy.median(pair if way else pair[:1])


def _fractions(q: Any, scale: int) -> HostArray | None:
    """None unless they are valid, and NumPy would work with them as doubles."""
    if not (is_array(q) or type(q) in (int, float, numpy.float64, list, tuple)):
        return None
    asked = host_values(q)
    is_usual = asked.dtype == FLOAT64 or (asked.dtype.kind == "i" and scale > 1)
    is_usual = is_usual and asked.ndim < 2 and asked.size > 0
    return asked / scale if is_usual and ((asked >= 0) & (asked <= scale)).all() else None


def _quantiles(scale: int, skips_nan: bool) -> Callable[..., Any]:
    def quantiles(a: Any, q: Any, axis: Any = None, *args: Any, keepdims: Any = False, **kwargs: Any) -> Any:
        if args or kwargs or type(keepdims) is not bool or is_small(a) or not _is_real(a):
            return None
        if (a.dtype == FLOAT32 and _ROUNDS_FRACTIONS) or (asked := _fractions(q, scale)) is None:
            return None
        kind = float if type(q) in (int, float) else numpy.float64  # it decides the answer's dtype
        if not skips_nan and (answer := _of_short_runs(a, axis, keepdims, kind(asked))) is not None:
            return answer
        if keepdims or (found := _of_whole(a, axis, asked.reshape(-1).tolist(), skips_nan)) is None:
            return _along_axes(runs.quantile, a, axis, keepdims, skips_nan, kind(asked))
        if asked.ndim:
            return adopt(numpy.concatenate([numpy.quantile(pair, [way]) for pair, way in found]))
        ((pair, way),) = found
        return numpy.quantile(pair, kind(way))

    return quantiles


for _name, _scale in ("quantile", 1), ("percentile", 100):
    routine(_name)(_quantiles(_scale, skips_nan=False))
    routine(f"nan{_name}")(_quantiles(_scale, skips_nan=True))

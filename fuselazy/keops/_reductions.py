"""Reductions over i or j. Each is a formula too, and one over i is one over j of the transpose."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from ..frontend.array import ndarray
from ..graph import build
from ..graph.buffers import HostArray
from ..graph.build import Operand
from ..graph.ranges import Ranges
from ..graph.terms import INT64, DType
from ..graph.views import Shape, contiguous
from . import _arrays, _formulas, _segments
from ._evaluation import dtype_of, evaluate
from ._formulas import Formula, constant, elementwise
from ._options import Options, ranges_over
from ._segments import Segments

KEYWORDS = ("out",)

# What a row with no candidates gives.
_STARTS = {
    "float_sum": 0,
    "min": numpy.inf,
    "max": -numpy.inf,
    "logsumexp": -numpy.inf,
    "argmin": 0,
    "argmax": 0,
    "values": numpy.inf,
    "positions": 0,
}
_INDICES = {"argmin", "argmax", "positions"}
_SELECTIONS = {"values", "positions"}  # of the K smallest


class Pairs(NamedTuple):
    """What a reduction runs over."""

    shape: Shape  # (..., rows, length)
    ranges: Ranges | None
    k: int  # results for each row and feature


def _reduce_segment(name: str, pairs: Pairs, dtype: DType, segment: Operand) -> Operand:
    shape = (*pairs.shape, _segments.width_of(segment))
    result = (*shape[:-2], pairs.k, shape[-1])
    axis = len(shape) - 2
    if not shape[axis]:
        node, view = build.scalar((INT64 if name in _INDICES else dtype).type(_STARTS[name]))
        return node, view.broadcast(result)
    if name in _SELECTIONS and segment[0].form.dtype != dtype:
        segment = build.copy(segment, dtype, contiguous(segment[1].shape))
    whole = segment[0], segment[1].broadcast(shape)
    if name in _SELECTIONS:
        return build.select("kmin", name, whole, axis, pairs.k, pairs.ranges)
    if pairs.ranges is None:
        return build.reduce(name, dtype, whole, (axis,), True)
    return _segments.reshaped(build.reduce_ranges(name, dtype, whole, pairs.ranges), result)


def _over_j(name: str, pairs: Pairs, formula: Formula) -> Formula:
    def make(dtype: DType, value: Segments) -> Segments:
        return [_reduce_segment(name, pairs, dtype, segment) for segment in value]

    return Formula(make, [formula], formula.width)


def _shifted_exp(pairs: Pairs, formula: Formula) -> tuple[Formula, Formula]:
    """Each row's largest exponent, and the exponentials relative to it, which cannot overflow."""
    top = _over_j("max", pairs, formula)
    shift = elementwise("where", elementwise("isfinite", top), top, constant(0))
    return shift, elementwise("exp", elementwise("subtract", formula, shift))


def _weighted_logsumexp(pairs: Pairs, formula: Formula, weight: Formula) -> Formula:
    shift, terms = _shifted_exp(pairs, formula)
    total = _over_j("float_sum", pairs, elementwise("multiply", terms, weight))
    return elementwise("add", shift, elementwise("log", total))


def _softmax_average(pairs: Pairs, formula: Formula, weight: Formula) -> Formula:
    _, terms = _shifted_exp(pairs, formula)
    total = _over_j("float_sum", pairs, elementwise("multiply", terms, weight))
    return elementwise("divide", total, _over_j("float_sum", pairs, terms))


_WEIGHTED: dict[str, Callable[..., Formula]] = {
    "weighted_logsumexp": _weighted_logsumexp,
    "softmax_average": _softmax_average,
}


def checked_k(k: Any) -> int:
    if not hasattr(k, "__index__"):
        raise TypeError(f"K must be an integer, not {k!r}")
    if operator.index(k) < 1:
        raise ValueError(f"K must be at least 1, not {k}")
    return operator.index(k)


def oriented(
    formulas: Sequence[Formula], axis: int, options: Options, k: int = 1
) -> tuple[list[Formula], Pairs]:
    """The formulas, turned so that i (0) or j (1) is the index j, and the pairs that they run over."""
    shape = _formulas.joined(formulas).shape
    ranges = ranges_over(axis, options.get("ranges"), shape)
    if axis == 1:
        return list(formulas), Pairs(shape[:-1], ranges, k)
    return _formulas.transposed(formulas), Pairs((*shape[:-3], shape[-2], shape[-3]), ranges, k)


def reduced(
    names: Sequence[str], formulas: Sequence[Formula], pairs: Pairs, options: Options, flat: bool = False
) -> Sequence[ndarray | HostArray]:
    """One result for each name, computed together."""
    roots = [_WEIGHTED.get(name, functools.partial(_over_j, name))(pairs, *formulas) for name in names]
    rows, width = pairs.shape[:-1], roots[0].width
    shape = (*rows, width)
    if names[0] in _SELECTIONS:
        shape = (*rows, pairs.k, width) if width > 1 else (*rows, pairs.k)
    elif flat:
        shape = (math.prod(shape),)
    if 0 in shape:
        return [numpy.empty(shape, INT64 if name in _INDICES else dtype_of(roots[0])) for name in names]
    return evaluate(roots, (*rows, pairs.k), shape, options)


def reduce(
    names: Sequence[str], axis: int, k: int, flat: bool, formulas: Sequence[Formula], options: Options
) -> Any:
    """An array of the inputs' kind, or a tuple of them if there are several names."""

    def run(formulas: Sequence[Formula]) -> tuple[Any, ...]:
        inputs = _formulas.inputs_of(formulas)
        results = reduced(names, *oriented(formulas, axis, options, k), options, flat)
        return tuple([_arrays.give(result, inputs) for result in results])

    given = _formulas.on_arrays(run, formulas)
    out = options.get("out")
    if out is None:
        return given if len(given) > 1 else given[0]
    if len(given) > 1:
        raise ValueError("out cannot be used with a reduction that has two results")
    if not _arrays.is_array(out) or out.shape != given[0].shape:
        raise ValueError(f"out must be an array of shape {given[0].shape}")
    out[...] = given[0]
    return out

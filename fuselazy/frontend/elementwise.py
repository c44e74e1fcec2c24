"""Ufuncs, `where` and `clip` as nodes. Each `lazy_*` function gives None where NumPy should do the work."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from ..graph import build
from ..graph.build import Operand
from ..graph.complexes import LOW_POWERS, MAX_WHOLE_POWER
from ..graph.layout import broadcast_shapes, copy_order, iteration_order
from ..graph.operations import CLIP, FUSED_UFUNCS, SPECIAL_POWERS
from ..graph.terms import BOOL, FLOAT16, FUSED_DTYPES, DType
from ..graph.views import Shape, View, dense
from . import fallback, positions
from .array import is_recorded, is_stored, layout_of, ndarray
from .building import (
    PYTHON_NUMBERS,
    RAW_ARRAYS,
    as_input,
    as_scalar,
    check_writeable,
    errors_are_trapped,
    operand,
    result,
    takes_lazy_writes,
    wants_kernel,
    write,
)
from .products import PRODUCTS
from .quick import quick_node
from .reading import evaluate, read
from .signatures import signature_of
from .unsettled import current, has_unsettled, through_unsettled

_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_NO_OPTIONS: dict[str, Any] = {}  # what an operator passes


def _dtype_key(value: Any) -> Any:
    return type(value).__name__ if type(value) in PYTHON_NUMBERS else value.dtype


def _shape(value: Any) -> Shape:
    return value.shape if type(value) is ndarray else ()


def filled(value: Any, like: View) -> Operand:
    """One NumPy scalar, in the shape and memory order of `like`."""
    return build.copy(build.scalar(value), value.dtype, like)


def _natural_layout(values: Sequence[Any]) -> View:
    """The shape and memory order that a ufunc gives its result."""
    shape = broadcast_shapes([_shape(value) for value in values])
    views = [layout_of(value).broadcast(shape) for value in values if type(value) is ndarray]
    return dense(shape, iteration_order(views))


def _power(
    values: list[Any], signature: tuple[DType, ...], like: View | None, at_once: bool
) -> Operand | None:
    """Check an integer exponent now, and take NumPy's short cuts."""
    base, exponent = values
    dtype = signature[1]
    if is_recorded(exponent):
        return None
    if type(exponent) is not ndarray or (exponent.size == 1 and exponent.ndim <= len(_shape(base))):
        number = (read(exponent).astype(dtype) if type(exponent) is ndarray else exponent).item()
        if number == 0:
            return filled(dtype.type(1), like or _natural_layout(values))
        if dtype.kind == "c":
            if number.imag or not number.real.is_integer() or abs(number.real) > MAX_WHOLE_POWER:
                return None
            if number == 3:
                return build.apply("cube", (dtype, dtype), [operand(base, dtype, at_once)], like)
            operands = [operand(base, dtype, at_once), build.scalar(dtype.type(number))]
            return build.apply(
                "low_power" if number in LOW_POWERS else "whole_power", signature, operands, like
            )
        negative = number < 0
        if number in SPECIAL_POWERS and dtype != FLOAT16 and (dtype.kind == "f" or not negative):
            return build.apply(SPECIAL_POWERS[number], (dtype, dtype), [operand(base, dtype, at_once)], like)
        if dtype.kind == "f":
            operands = [operand(base, dtype, at_once), build.scalar(dtype.type(number))]
            return build.apply("scalar_power", signature, operands, like)
    elif dtype.kind == "i" and exponent.dtype.kind != "b":
        axes = tuple(range(exponent.ndim))
        negative = (
            evaluate(build.reduce("min", dtype, operand(exponent, dtype, at_once=True), axes, False)) < 0
        )
    else:
        return None
    if negative and dtype.kind == "i":
        raise ValueError("Integers to negative integer powers are not allowed.")
    return None


def _out_of_range_comparison(name: str, values: list[Any]) -> bool | None:
    """The outcome of comparing integers with a Python integer that their dtype cannot hold."""
    for number, other in (values, values[::-1]):
        if type(number) is int and type(other) is ndarray and other.dtype.kind in "iu":
            limits = numpy.iinfo(other.dtype)
            if not limits.min <= number <= limits.max:
                return _COMPARISONS[name](*[value if value is number else 0 for value in values])
    return None


def _node(
    name: str, values: list[Any], signature: tuple[DType, ...], like: View | None, at_once: bool
) -> Operand:
    if name in _COMPARISONS and (outcome := _out_of_range_comparison(name, values)) is not None:
        return filled(numpy.bool(outcome), like or _natural_layout(values))
    if name == "power":
        values = [v if type(v) is ndarray else as_scalar(v, signature[0]) for v in values]
        if (special := _power(values, signature, like, at_once)) is not None:
            return special
    return build.apply(
        name, signature, [operand(v, dtype, at_once) for v, dtype in zip(values, signature)], like
    )


def _as_output(out: Any) -> Any:
    return as_input(out) if type(out) in (ndarray, *RAW_ARRAYS) else None


def _loop_for(
    ufunc: numpy.ufunc, values: Sequence[Any], targets: Sequence[Any], options: Mapping[str, Any]
) -> tuple[DType, ...] | None:
    dtype = options.get("dtype")
    keys = [*map(_dtype_key, values), *["none" if target is None else target.dtype for target in targets]]
    return signature_of(
        ufunc, options.get("casting", "same_kind"), "none" if dtype is None else numpy.dtype(dtype), *keys
    )


def _operator_for_power(base: Any, exponent: Any) -> numpy.ufunc | None:
    """The ufunc that `**` takes instead. For float32 and float64, `power` itself does the same."""
    if type(base) is not ndarray or base.dtype.char not in "eFD" or type(exponent) not in (int, float):
        return None
    return {(int, -1): numpy.reciprocal, (float, 0.5): numpy.sqrt}.get((type(exponent), exponent))


def lazy_ufunc(
    ufunc: numpy.ufunc, inputs: Sequence[Any], out: Any = None, options: Mapping[str, Any] = _NO_OPTIONS
) -> Any:
    """Of a ufunc with one result."""
    row = FUSED_UFUNCS.get(ufunc)
    if row is None:
        return PRODUCTS[ufunc](*inputs, **options) if ufunc in PRODUCTS and out is None else None
    if ufunc is numpy.power and options is _NO_OPTIONS and (other := _operator_for_power(*inputs)):
        return lazy_ufunc(other, inputs[:1], out)
    values = [as_input(current(value)) for value in inputs]
    if any(value is None for value in values):
        return None
    if out is not None:
        answer = _into(ufunc, values, (out,), options)
        return None if answer is None else out
    if not wants_kernel(values) or errors_are_trapped() or options.get("where", True) is not True:
        return None
    signature = _loop_for(ufunc, values, (None,), options)
    if signature is None:
        return None
    order = options.get("order", "K")
    like = None if order == "K" else _ordered_layout(values, order)
    return result(_node(row.name, values, signature, like, False))


def _into(
    ufunc: numpy.ufunc, values: list[Any], outs: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Any, ...] | None:
    """All the results. Each goes into its `out`, where the mask allows, or else into a new array."""
    targets: list[Any] = [None if out is None else _as_output(out) for out in outs]
    given = [target for target in targets if target is not None]
    masks = [] if options.get("where", True) is True else [as_input(options["where"])]
    if len(given) != sum(out is not None for out in outs):
        return None
    if masks and (len(given) < len(outs) or getattr(masks[0], "dtype", "") != BOOL):
        return None
    if not wants_kernel([*values, *given, *masks]) or errors_are_trapped():
        return None
    for target in given:
        check_writeable(target, "output array")
    signature = _loop_for(ufunc, values, targets, options)
    if signature is None or (masks and ufunc is numpy.power and _may_be_negative(values[1], signature[1])):
        return None  # only an exponent that the mask selects is an error
    shape = broadcast_shapes([*map(_shape, [*values, *masks, *given])])
    for target in given:
        if shape != target.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {target.shape} "
                f"doesn't match the broadcast shape {shape}"
            )
    row, nodes = FUSED_UFUNCS[ufunc], []
    at_once = len(outs) == 1 and not takes_lazy_writes(given[0])
    # Every node comes before the first write, which may change an input.
    for name, dtype, target in zip((row.name, row.second or ""), signature[ufunc.nin :], targets):
        like = (
            _ordered_layout([*values, *given], options.get("order", "K"))
            if target is None
            else layout_of(target)
        )
        node = _node(name, values, (*signature[: ufunc.nin], dtype), like, at_once)
        if masks:
            choices = [build.copy(node, target.dtype, like), operand(target, target.dtype, at_once)]
            operands = [operand(masks[0], BOOL, at_once), *choices]
            node = build.apply("where", (BOOL, *[target.dtype] * 3), operands, like)
        nodes.append(node)
    for target, node in zip(targets, nodes):
        if target is not None:
            write(target, node)
    return tuple([result(node) if out is None else out for out, node in zip(outs, nodes)])


def _may_be_negative(exponent: Any, dtype: DType) -> bool:
    return dtype.kind == "i" and (type(exponent) is ndarray or exponent < 0)


def _ordered_layout(values: Sequence[Any], order: str) -> View:
    natural = _natural_layout(values)
    return natural if order == "K" else dense(natural.shape, copy_order(natural, order))


def _is_fusable(options: Mapping[str, Any]) -> bool:
    return (
        options.keys() <= {"out", "dtype", "casting", "order", "where", "subok"}
        and options.get("casting") != "equiv"  # with a Python number, NumPy's `resolve_dtypes` crashes on it
        and options.get("order", "K") in ("K", "C", "F")
    )


def _lazy_call(ufunc: numpy.ufunc, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    inputs, outputs = args[: ufunc.nin], args[ufunc.nin :]
    if "out" in kwargs:
        if outputs or (len(kwargs["out"]) if type(kwargs["out"]) is tuple else 1) != ufunc.nout:
            return None
        outputs = kwargs["out"] if type(kwargs["out"]) is tuple else (kwargs["out"],)
    if len(inputs) != ufunc.nin or len(outputs) > ufunc.nout:
        return None
    if kwargs and ufunc not in PRODUCTS and not _is_fusable(kwargs):
        return None
    if ufunc.nout == 1:
        return lazy_ufunc(ufunc, inputs, outputs[0] if outputs else None, kwargs)
    values = [as_input(value) for value in inputs]
    if ufunc not in FUSED_UFUNCS or any(value is None for value in values):
        return None
    return _into(ufunc, values, (*outputs, *[None] * (ufunc.nout - len(outputs))), kwargs)


def call_ufunc(ufunc: numpy.ufunc, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`ufunc(*args, **kwargs)`."""
    if (
        has_unsettled(args)
        and ufunc in FUSED_UFUNCS
        and (ufunc.nin, ufunc.nout) == (len(args), 1)
        and not kwargs
    ):
        answer = through_unsettled(lambda *values: call_ufunc(ufunc, values, kwargs), args)
        if answer is not None:
            return answer
    answer = _lazy_call(ufunc, args, kwargs)
    return fallback.call(ufunc, args, kwargs, writes_from=ufunc.nin) if answer is None else answer


_OUTER_HAS_WEAK_NUMBERS = numpy.add.outer(numpy.float32(1), 1.0).dtype == numpy.float32


def lazy_outer(ufunc: numpy.ufunc, /, *args: Any, **options: Any) -> Any:
    """`ufunc.outer(a, b, **options)`. Before NumPy 2.6, a Python number has a dtype of its own there."""
    if ufunc not in FUSED_UFUNCS or ufunc.nin != 2 or len(args) != 2:
        return None
    if _OUTER_HAS_WEAK_NUMBERS and any(type(x) in PYTHON_NUMBERS for x in args):
        return _lazy_call(ufunc, args, options)
    a, b = [as_input(numpy.asarray(x) if type(x) in PYTHON_NUMBERS else x) for x in args]
    if a is None or b is None or a.ndim + b.ndim > 64:
        return None
    return _lazy_call(ufunc, (a[(..., *[None] * b.ndim)], b), options)


def _lazy_where(*inputs: Any) -> ndarray | None:
    values = [as_input(value) for value in inputs]
    if any(value is None for value in values) or not wants_kernel(values):
        return None
    # NumPy settles the dtype, and what becomes of a Python number that does not fit it.
    probes = [value if type(value) in PYTHON_NUMBERS else value.dtype.type(0) for value in values[1:]]
    converted = numpy.where([True, False], *probes)
    if converted.dtype not in FUSED_DTYPES:
        return None
    values[1:] = [new if type(old) in PYTHON_NUMBERS else old for old, new in zip(values[1:], converted)]
    signature = (BOOL, converted.dtype, converted.dtype, converted.dtype)
    return result(build.apply("where", signature, [operand(v, dtype) for v, dtype in zip(values, signature)]))


def where(condition: Any, *choices: Any) -> Any:
    inputs = condition, *choices
    if len(choices) == 2:
        if (value := quick_node(numpy.where, inputs)) is not None:
            return result(value)
        if has_unsettled(inputs) and (kept := through_unsettled(where, inputs)) is not None:
            return kept
        if (answer := _lazy_where(*inputs)) is not None:
            return answer
    elif not choices and (found := positions.nonzero(condition)) is not None:
        return found
    return fallback.call(numpy.where, inputs, {}, writes_from=3)


def clip(self: ndarray, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
    if self.dtype.kind in "iu":  # a Python integer beyond the dtype is no bound at all
        limits = numpy.iinfo(self.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    kwargs |= {} if out is None else {"out": out}
    bounds = [bound for bound in (min, max) if bound is not None]
    one_sided = numpy.minimum if min is None else numpy.maximum
    ufunc, inputs = (numpy.positive, one_sided, CLIP)[len(bounds)], (self, *bounds)
    value = None if kwargs or not is_stored(self) else quick_node(ufunc, inputs)
    return call_ufunc(ufunc, inputs, kwargs) if value is None else result(value)

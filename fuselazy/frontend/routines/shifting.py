"""`roll` and `pad`."""

import functools
from typing import Any

import numpy

from ...graph import build
from ...graph.build import Operand
from ...graph.layout import copy_order
from ...graph.maps import IndexMap, chosen, combined, mapped, reaches, stops_maps
from ...graph.nodes import FORMS_KEPT, Form, Kind, Node, Wrap, leaf_form, opened
from ...graph.terms import BOOL, DType
from ...graph.views import Shape, View, dense
from ..array import layout_of, ndarray
from ..building import in_cell, is_small, operand, ready_operand, result
from ..mapping import deliver
from ..operands import as_source, broadcasts_to, cut, integers_or_none, is_large, is_worth_mapping
from .table import routine


@routine("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if is_small(a) or not (steps := integers_or_none(shift)):
        return None
    axis = 0 if axis is None and type(a) is ndarray and a.ndim == 1 else axis
    axes = integers_or_none(axis)
    if axes and (source := ready_operand(a)) and (value := _one_gather(source, tuple(steps), tuple(axes))):
        return result(value)
    array = as_source(a)
    if array is None or not is_worth_mapping([array], array.shape):
        return None
    if axis is None:
        flat = roll(array.ravel(), shift, 0)
        return None if flat is None else flat.reshape(array.shape)
    index_map = axes and _rolled(layout_of(array), tuple(steps), tuple(axes))
    if not index_map:
        return None
    return deliver(
        lambda at_once: mapped(operand(array, array.dtype, at_once), index_map),
        [array],
        array.dtype,
        index_map.layout,
    )


def _one_gather(source: Operand, steps: Shape, axes: Shape) -> Operand | None:
    """The usual roll, of which a stencil has many: its node is like that of the last one."""
    node, view = source
    form, operands = opened(node)
    earlier = None
    if len(form.wraps) == len(operands) == 1:  # a roll of a roll
        earlier, node = form, operands[0]
    elif not ((node.buffer is None or is_large(view.size)) and stops_maps(node)):
        return None
    known = _gather_of_stored(node.form.dtype, node.form.size, earlier, view, steps, axes)
    return known and (Node(known[0], (node,)), known[1])


@functools.lru_cache(maxsize=FORMS_KEPT)
def _gather_of_stored(
    dtype: DType, size: int, earlier: Form | None, view: View, steps: Shape, axes: Shape
) -> tuple[Form, View] | None:
    """If it is a single node. The view is of an `earlier` gather from the buffer, if there is one."""
    if not view.shape or not view.size or (index_map := _rolled(view, steps, axes)) is None:
        return None
    stored = Node(leaf_form(Kind.BUFFER, dtype, size))
    node, shown = mapped((Node(earlier, (stored,)) if earlier else stored, view), index_map)
    return (node.form, shown) if node.operands == (stored,) and shown == index_map.layout else None


@functools.lru_cache(maxsize=FORMS_KEPT)
def _rolled(view: View, steps: Shape, axes: Shape) -> IndexMap | None:
    ndim = len(view.shape)
    axes = numpy.lib.array_utils.normalize_axis_tuple(axes, ndim, allow_duplicate=True)
    if len(steps) != len(axes) and 1 not in (len(steps), len(axes)):
        return None
    totals: dict[int, int] = {}
    for place in range(max(len(steps), len(axes))):
        each = axes[place % len(axes)]
        totals[each] = (totals.get(each, 0) + steps[place % len(steps)]) % view.shape[each]
    starts = tuple([-totals.get(each, 0) for each in range(ndim)])
    wraps = tuple([Wrap(each, "wrap", (step,), (view.shape[each],)) for each, step in totals.items()])
    return IndexMap(dense(view.shape, copy_order(view, "K")), tuple(range(ndim)), starts, {}, None, wraps)


# At a distance `d` beyond the first or the last index, the source lies `slope * d - less` further in.
_FOLDS = {"edge": (1, 0), "reflect": (2, 0), "symmetric": (2, 1)}


def _fold(mode: str, axis: int, span: range) -> Wrap:
    shifts = len(span), -len(span), 0
    if mode != "wrap":
        slope, less = _FOLDS[mode]
        shifts = slope * span[0] - less, slope * span[-1] + less, slope
    return Wrap(axis, "fold", (span.start, span.stop), shifts)


def _pairs(value: Any, ndim: int, kinds: str) -> Any:
    """Two numbers for each axis, or None if NumPy should look at them."""
    given = numpy.asarray(value)
    if not given.ndim and given.dtype.kind in kinds:  # `broadcast_to` is slow
        return numpy.ndarray((ndim, 2), given.dtype, given, 0, (0, 0))
    fits = broadcasts_to(given.shape, (ndim, 2))
    return numpy.broadcast_to(given, (ndim, 2)) if fits and given.dtype.kind in kinds else None


_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean"}


def _margin(array: Any, axis: int, width: int, is_last: bool, mode: str) -> Any:
    """What one side gets from a statistic or from an odd reflection."""
    if mode in _STATISTICS:
        value = getattr(array, _STATISTICS[mode])(axis, keepdims=True)
        is_rounded = mode == "mean" and array.dtype.kind in "iu"
        return (numpy.rint(value) if is_rounded else value).astype(array.dtype).repeat(width, axis)
    inwards, skipped = numpy.flip(array, axis) if is_last else array, int(mode == "reflect")
    outwards = 2 * cut(inwards, axis, 0, 1) - cut(inwards, axis, skipped, skipped + width)
    return (outwards if is_last else numpy.flip(outwards, axis)).astype(array.dtype)


def _with_margins(array: Any, widths: list[list[int]], mode: str) -> Any:
    """One axis after another, as NumPy goes, so the corners come from the earlier margins."""
    for axis, pair in enumerate(widths):
        before, after = (
            [_margin(array, axis, n, bool(side), mode)] if n else [] for side, n in enumerate(pair)
        )
        array = numpy.concatenate([*before, array, *after], axis) if any(pair) else array
    return array


def _folded_often(array: Any, widths: list[list[int]], mode: Any) -> Any:
    """For margins that are wider than the array. NumPy pads the positions on each axis."""
    positions = [numpy.pad(numpy.arange(n), pair, mode) for n, pair in zip(array.shape, widths)]
    return array[numpy.ix_(*positions)]


def _with_constants(
    source: Operand, index_map: IndexMap, spans: dict[int, range], values: Any, dtype: DType
) -> Operand:
    """All but the last choice is between numbers, so a stencil can afford it at each of its points."""
    layout, is_by_side = index_map.layout, any(values.strides)

    def number(axis: int, side: int) -> Operand:
        return build.scalar(in_cell(values[axis, side], dtype))

    def joined(name: str, *flags: Operand) -> Operand:
        return combined(name, (BOOL,) * 3, flags, layout)

    inside, margin = None, None if is_by_side else number(0, 0)
    for axis, span in spans.items():
        begun, ended = (reaches(axis, bound, layout) for bound in (span.start, span.stop))
        within = joined("bitwise_xor", begun, ended)
        inside = joined("bitwise_and", inside, within) if inside else within
        if is_by_side:  # the corners get those of the later axis
            earlier = chosen(begun, margin, number(axis, 0), dtype, layout) if margin else number(axis, 0)
            margin = chosen(ended, number(axis, 1), earlier, dtype, layout)
    padded = mapped(source, index_map._replace(guard=inside))
    return chosen(inside, padded, margin, dtype, layout) if inside and margin else padded


def _as_index_map(source: ndarray, widths: list[list[int]], mode: str, values: Any, layout: View) -> ndarray:
    dtype = source.dtype
    spans = {
        axis: range(pair[0], pair[0] + source.shape[axis]) for axis, pair in enumerate(widths) if any(pair)
    }
    folds = () if mode == "constant" else tuple([_fold(mode, *item) for item in spans.items()])
    index_map = IndexMap(layout, range(source.ndim), [-pair[0] for pair in widths], {}, None, folds)

    def make(at_once: bool) -> Operand:
        given = operand(source, dtype, at_once)
        if mode == "constant":
            return _with_constants(given, index_map, spans, values, dtype)
        return mapped(given, index_map)

    return deliver(make, [source], dtype, layout)


@routine("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ndarray | None:
    source = as_source(array)
    if source is None or mode not in ("constant", "empty", "wrap", *_FOLDS, *_STATISTICS):
        return None
    widths = _pairs(pad_width, source.ndim, "i")
    values = _pairs(kwargs.pop("constant_values", 0) if mode == "constant" else 0, source.ndim, "biufc")
    parity = kwargs.pop("reflect_type", "even") if mode in ("reflect", "symmetric") else "even"
    if widths is None or values is None or kwargs or parity not in ("even", "odd") or (widths < 0).any():
        return None
    widths, mode = widths.tolist(), "constant" if mode == "empty" else mode
    shape = tuple([n + sum(pair) for n, pair in zip(source.shape, widths)])
    if not is_worth_mapping([source], shape):
        return None
    view = layout_of(source)
    order = "F" if view.is_f_contiguous and not view.is_c_contiguous else "C"
    if mode in ("wrap", "reflect", "symmetric") and any(
        max(pair) + (mode == "reflect") > n for n, pair in zip(source.shape, widths)
    ):
        return None if parity == "odd" else _folded_often(source, widths, mode).copy(order)
    if mode in _STATISTICS or parity == "odd":
        return _with_margins(source, widths, mode).copy(order)
    return _as_index_map(source, widths, mode, values, dense(shape, copy_order(view, order)))

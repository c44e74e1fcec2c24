"""`concatenate`, and the functions that NumPy builds on it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...graph import build
from ...graph.build import Operand
from ...graph.maps import IndexMap, chosen, cost_to_move, mapped, reaches, reaches_part
from ...graph.nodes import FORMS_KEPT, Wrap
from ...graph.terms import BOOL, BYTE, FUSED_DTYPES, DType
from ...graph.views import SHORT_AXIS, View
from ...runtime import devices
from .. import fallback
from ..array import is_expansion, is_on_gpu, is_pending, is_stored, ndarray, view_of
from ..assigning import assign
from ..building import (
    PYTHON_NUMBERS,
    as_input,
    blank_array,
    errors_are_trapped,
    is_small,
    operand,
    takes_lazy_writes,
)
from ..mapping import deliver, layout_as, miniature_of, without_offset
from ..operands import axis_or_none, is_large, is_lazy, is_one_of, is_worth_mapping, written_to
from ..products import must_stay_lazy
from .strides import at_least
from .table import ROUTINES, routine

# One kernel computes every piece at every element, and keeps one. Past these, each piece is written apart.
MAX_PIECES = 8
MAX_WASTED_COST = 64
THIN_MARGIN = 8  # if the others fill less than this part, as ghost cells do, a piece counts as not wasted
# Past this, a short slowest axis is left for the planner to unroll, which wastes nothing.
MIN_STACKED_COST = 8
MIN_SLIVERED = 1 << 18  # elements; with fewer, one kernel in place of several makes up for it
# A loop that appends to an array would need a plan for each length, so after so many turns NumPy copies it.
MAX_GROWTH = 4
MAX_GROWING_BYTES = 32 << 20

_ALL = slice(None)


def _in_one_kernel(
    pieces: Sequence[Operand], axis: int, dtype: DType, layout: View, is_unrolled: bool
) -> Operand:
    ndim = len(layout.shape)
    bounds = [0, *itertools.accumulate(view.shape[axis] for _, view in pieces)]
    is_past = reaches_part if bounds[-1] == len(pieces) else reaches
    passed = [build.scalar(numpy.True_), *(is_past(axis, bound, layout) for bound in bounds[1:-1])]
    joined = None
    for piece, start, begun, ended in itertools.zip_longest(pieces, bounds[:-1], passed, passed[1:]):
        # A piece that is the same all along an unrolled axis is computed once for all of that axis.
        if piece[1].shape[axis] > 1 or not is_unrolled:
            guard = begun if ended is None else chosen(ended, build.scalar(numpy.False_), begun, BOOL, layout)
            starts = [-start * (each == axis) for each in range(ndim)]
            piece = mapped(piece, IndexMap(layout, range(ndim), starts, {}, guard))
        joined = piece if joined is None else chosen(begun, piece, joined, dtype, layout)
    assert joined is not None
    return joined


@functools.lru_cache(maxsize=FORMS_KEPT)
def _splice(views: tuple[View, ...], axis: int, layout: View) -> tuple[View, IndexMap] | None:
    """If they are slices of one view along the axis: that view, and a map that jumps from one to another."""
    _, shape, strides = max(views, key=lambda view: view.shape[axis])
    first, stride = min(view.offset for view in views), strides[axis]
    if shape[axis] <= SHORT_AXIS or stride <= 0:
        return None
    shifts, bounds, span = [], [0], 0
    for view in views:
        start, rest = divmod(view.offset - first, stride)
        if rest or any(n > 1 and a != b for n, a, b in zip(view.shape, view.strides, strides)):
            return None
        shifts.append(start - bounds[-1])
        bounds.append(bounds[-1] + view.shape[axis])
        span = max(span, start + view.shape[axis])
    wraps = [Wrap(axis, "wrap", (at,), (a - b,)) for at, a, b in zip(bounds[1:], shifts, shifts[1:])]
    axes = range(len(shape))
    index_map = IndexMap(layout, axes, [shifts[-1] * (each == axis) for each in axes], {}, None, tuple(wraps))
    return View(first, (*shape[:axis], span, *shape[axis + 1 :]), strides), index_map


def _from_one_array(pieces: Sequence[ndarray], axis: int, dtype: DType, layout: View) -> ndarray | None:
    """As for ghost cells, or a roll that is written out. One load then serves all the pieces."""
    array = pieces[0]
    is_one = all(is_stored(piece) and piece._storage is array._storage for piece in pieces)
    if not is_one or not 1 < len(pieces) <= MAX_PIECES or dtype != array.dtype:
        return None
    if (found := _splice(tuple([piece._view for piece in pieces]), axis, layout)) is None:
        return None
    source, index_map = view_of(array, found[0]), found[1]
    return deliver(
        lambda at_once: mapped(operand(source, dtype, at_once), index_map), [source], dtype, layout
    )


def _piece_by_piece(pieces: Sequence[ndarray], axis: int, dtype: DType, layout: View) -> ndarray:
    device = devices.chosen_by(piece.device for piece in pieces if piece._host is None) or devices.default()
    joined = blank_array(dtype, layout, device)
    offset = 0
    for piece in pieces:
        assign(view_of(joined, View(offset, piece.shape, layout.strides)), piece)
        offset += piece.shape[axis] * layout.strides[axis]
    return joined


def _are_slivers(pieces: Sequence[ndarray], axis: int, layout: View) -> bool:
    """Whether one kernel would cut each of many rows into parts that are too short for a vector."""
    count, length = len(pieces), layout.shape[axis]
    is_narrow = layout.strides[axis] == 1 and max(count, SHORT_AXIS) < length <= count * SHORT_AXIS
    if not is_narrow or layout.size < MIN_SLIVERED:
        return False
    return not any(map(is_expansion, pieces))


def _growth(arrays: Sequence[ndarray], axis: int) -> int:
    """How often in a row, with this time, small pieces were added to an array in the host's memory."""
    large = [each for each in arrays if is_large(each.size)]
    if len(large) != 1 or len(arrays) == 1 or not is_stored(main := large[0]) or must_stay_lazy(main):
        return 0
    is_part = main.size < main._storage.node.form.size  # the length may then stay
    if is_part or is_on_gpu(main) or main.nbytes > MAX_GROWING_BYTES:
        return 0
    along, count = getattr(main._storage, "growth", (axis, 0))
    main._storage.growth = axis, 0  # if it is joined again, it has not grown
    return count + 1 if along == axis else 1


def _join(arrays: list[ndarray], axis: Any, dtype: Any, casting: Any) -> ndarray | None:
    """None also for whatever NumPy should refuse."""
    if (axis := axis_or_none(axis, arrays[0].ndim)) is None or errors_are_trapped():
        return None
    if (growth := _growth(arrays, axis)) > MAX_GROWTH:
        joined = fallback.call(numpy.concatenate, (arrays, axis), {"dtype": dtype, "casting": casting}, 2)
    else:
        joined = _as_node(arrays, axis, dtype, casting)
    if growth and is_stored(joined):
        joined._storage.growth = axis, growth
    return joined


@functools.lru_cache(maxsize=FORMS_KEPT)
def _joined_layout(views: tuple[View, ...], axis: int) -> View | None:
    """None if their shapes do not fit."""
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for _, shape, _ in views}) > 1:
        return None
    first, length = views[0].shape, sum(view.shape[axis] for view in views)
    trial = numpy.concatenate([miniature_of(view, BYTE) for view in views], axis)
    return layout_as(trial, (*first[:axis], length, *first[axis + 1 :]))


def _joined_dtype(arrays: list[ndarray], dtype: Any, casting: Any) -> DType:
    """It raises NumPy's errors."""
    dtypes = dict.fromkeys([each.dtype for each in arrays])
    if dtype is None and len(dtypes) == 1 and is_one_of(casting, "same_kind"):
        return arrays[0].dtype
    return numpy.concatenate(
        [numpy.empty(0, each.dtype) for each in arrays], dtype=dtype, casting=casting
    ).dtype


def _as_node(arrays: list[ndarray], axis: int, dtype: Any, casting: Any) -> ndarray | None:
    pieces = [each for each in arrays if each.size]
    if len(pieces) > MAX_PIECES and all(is_small(each) for each in pieces):
        return None
    find_layout = _joined_layout if len(arrays) <= MAX_PIECES else _joined_layout.__wrapped__
    if (layout := find_layout(tuple(map(without_offset, arrays)), axis)) is None:
        return None
    if not is_worth_mapping(pieces, shape := layout.shape):
        return None
    if (dtype := _joined_dtype(arrays, dtype, casting)) not in FUSED_DTYPES:
        return None
    if (joined := _from_one_array(pieces, axis, dtype, layout)) is not None:
        return joined
    is_interleaved = layout.strides[axis] == 1 and len(pieces) == shape[axis]
    most_elements = layout.size - layout.size // THIN_MARGIN
    wasted = [] if is_interleaved else [each for each in pieces if each.size < most_elements]
    nodes = [each._storage.node for each in wasted if is_pending(each)]
    costs = itertools.accumulate(cost_to_move(node) for node in nodes if not node.is_expansion)
    is_slowest = layout.strides[axis] * shape[axis] == layout.size
    may_stack = is_slowest and len(pieces) == shape[axis] <= SHORT_AXIS
    most = MIN_STACKED_COST if may_stack else MAX_WASTED_COST
    is_wasteful = any(cost * (len(pieces) - 1) > most for cost in costs)
    is_stack = may_stack and is_wasteful
    if len(pieces) > MAX_PIECES or (is_wasteful and not may_stack) or _are_slivers(pieces, axis, layout):
        return _piece_by_piece(pieces, axis, dtype, layout)

    def make(at_once: bool) -> Operand:
        operands = [operand(each, each.dtype, at_once) for each in pieces]
        return _in_one_kernel(operands, axis, dtype, layout, is_stack or layout.strides[axis] == 1)

    return deliver(make, pieces, dtype, layout)


def _array_like(value: Any) -> Any:
    """A number or a list as a NumPy array."""
    return numpy.asarray(value) if isinstance(value, numpy.generic) or not hasattr(value, "shape") else value


def _arrays_in(sequence: Any) -> list[Any] | None:
    """None also if a glance shows that they are small."""
    if is_lazy(sequence) and sequence.ndim > 1 and len(sequence) <= MAX_PIECES:
        sequence = list(sequence)
    if type(sequence) not in (list, tuple) or is_small(*sequence):
        return None
    arrays = [as_input(each if type(each) is ndarray else _array_like(each)) for each in sequence]
    return arrays if set(map(type, arrays)) == {ndarray} else None


def _join_into(out: Any, arrays: list[ndarray], axis: Any, dtype: Any, casting: Any) -> ndarray | None:
    """NumPy writes one piece after another, so a piece that overlaps `out` is left to it."""
    if out is not None and (
        dtype is not None
        or not is_stored(out)
        or not takes_lazy_writes(out)
        or any(is_stored(each) and each._storage is out._storage for each in arrays)
    ):
        return None
    return written_to(out, _join(arrays, axis, dtype, casting))


@routine("concatenate", "concat")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ndarray | None:
    given: Any = _arrays_in(arrays)
    if given is None:
        return None
    if axis is not None:
        return _join_into(out, given, axis, dtype, casting)
    if any(type(each) in PYTHON_NUMBERS for each in arrays):
        return None  # NumPy takes them as weak here, unlike in the functions below
    return _join([each.reshape(-1) for each in given], 0, dtype, casting) if out is None else None


def _with_new_axis(array: Any, axis: int) -> Any:
    if not is_stored(array) or not is_large(array.size):
        return array[(*[_ALL] * axis, None)]
    offset, shape, strides = array._view
    return view_of(
        array, View(offset, (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))
    )


@routine("stack")
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ndarray | None:
    given: Any = _arrays_in(arrays)
    if given is None or (axis := axis_or_none(axis, given[0].ndim + 1)) is None:
        return None
    if len({each.shape for each in given}) > 1:
        return None
    return _join_into(out, [_with_new_axis(each, axis) for each in given], axis, dtype, casting)


def _stacker(widen: Callable[[Any], Any], axis: Callable[[int], int]) -> Callable[..., ndarray | None]:
    """`widen` gives an array the axes that it lacks, and `axis` is a function of how many it then has."""

    def attempt(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray | None:
        given = _arrays_in(tup)
        if given is None:
            return None
        given = list(map(widen, given))
        return _join(given, axis(given[0].ndim), dtype, casting)

    return attempt


def _as_columns(array: Any) -> Any:
    return array[:, None] if array.ndim == 1 else at_least(2, array)


routine("hstack")(_stacker(functools.partial(at_least, 1), lambda ndim: int(ndim > 1)))
routine("vstack")(_stacker(functools.partial(at_least, 2), lambda ndim: 0))
routine("dstack")(_stacker(functools.partial(at_least, 3), lambda ndim: 2))
routine("column_stack")(_stacker(_as_columns, lambda ndim: 1))


def _by_key(trick: Any, join: Callable[..., ndarray | None]) -> Callable[[Any], ndarray | None]:
    """`r_` or `c_`, for vectors, matrices and numbers. Python's numbers are weak there."""

    def attempt(key: Any) -> ndarray | None:
        if type(key) is not tuple or not any(map(is_lazy, key)):
            return None
        given = _arrays_in(key)
        if given is None or max(each.ndim for each in given) > 2:
            return None
        is_weak = [type(each) in PYTHON_NUMBERS for each in key]
        probes = [old if weak else numpy.zeros(1, new.dtype) for old, new, weak in zip(key, given, is_weak)]
        dtype = trick[tuple(probes)].dtype
        given = [numpy.array(old, dtype) if weak else new for old, new, weak in zip(key, given, is_weak)]
        return join(given, dtype=dtype, casting="unsafe")

    return attempt


routine("r_")(_by_key(numpy.r_, _stacker(functools.partial(at_least, 1), lambda ndim: 0)))
routine("c_")(_by_key(numpy.c_, ROUTINES["column_stack"]))


@routine("append")
def append(arr: Any, values: Any, axis: Any = None) -> ndarray | None:
    given = _arrays_in([arr, values])
    if given is None:
        return None
    if axis is None:
        given = [each.reshape(-1) for each in given]
    return _join(given, axis or 0, None, "same_kind")

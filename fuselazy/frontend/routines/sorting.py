"""Sorts and partitions that wait to see what is read. One end of the axis is a selection; more is NumPy's."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy

from ...graph import build
from ...graph.access import seen_through
from ...graph.buffers import Buffer
from ...graph.layout import copy_order
from ...graph.nodes import Deferred, Node, Picks
from ...graph.storage import Storage
from ...graph.terms import BASIC_DTYPES, INT64
from ...graph.views import SHORT_AXIS, View, contiguous, dense
from ...planner import choices
from .. import fallback
from ..array import is_on_gpu, ndarray, stored
from ..building import as_array, as_input, errors_are_trapped, operand, result, wants_kernel
from ..operands import axis_or_none, is_large, is_lazy, named_arguments, written_to
from ..reading import buffer_of
from .exchanges import sorted_runs
from .table import done, routine

# The arguments after the array.
_PARAMETERS = {
    **dict.fromkeys(("sort", "argsort"), ("axis", "kind", "order")),
    **dict.fromkeys(("partition", "argpartition"), ("kth", "axis", "kind", "order")),
}


class _Sort(Deferred):
    def __init__(self, name: str, options: dict[str, Any], source: View, axis: int) -> None:
        super().__init__()
        self._name, self._options, self._source, self._axis = name, options, source, axis
        self.content = options, axis
        self._descends = bool(options.get("descending"))
        self.gives_positions = name.startswith("arg")
        self._order = copy_order(source, "C" if self.gives_positions else "K")
        self.layout = dense(source.shape, self._order)
        self._ends: dict[str, tuple[int, Node, View]] = {}  # the selections so far, with their K

    def whole(self, source: Node) -> Buffer:
        name, options = self._name, self._options
        if self._ends:  # the rest must agree with what was read
            name, options = "argsort" if self.gives_positions else "sort", {"stable": True}
            options |= {"descending": True} if self._descends else {}
        if self._axis != len(self._source.shape) - 1:
            options = {**options, "axis": self._axis}
        answer = fallback.call(getattr(numpy, name), (stored(Storage(source), self._source),), options, 1)
        return buffer_of(build.copy(operand(answer, answer.dtype), answer.dtype, self.layout)[0])

    def part(self, source: Node, views: Sequence[View]) -> tuple[Node, list[View]] | None:
        shape, length = self.layout.shape, self.layout.shape[self._axis]
        along_axis = View(0, shape, tuple([int(axis == self._axis) for axis in range(len(shape))]))
        reaches = [seen_through(view, along_axis.transpose(self._order)) for view in views if view.size]
        bounds = [bound for reach in reaches for bound in (reach.bounds() if reach else (0, length))]
        front = max(bounds, default=0) + 1, "kmax" if self._descends else "kmin"
        back = length - min(bounds, default=0), "klast"  # only of a sort that ascends
        k, order = front if self._descends else min(front, back)
        if not choices.selects_sooner(k, length, self.layout.size // length, source, self._name):
            if self.gives_positions or not source.is_recorded:
                return None
            k, order = length, front[1]  # a selection has a derivative
        had = self._ends[order][0] if order in self._ends else 0
        if had < k:  # doubling, in case a loop reads one place after another
            self._ends[order] = self._select(source, order, min(max(k, 2 * had), length))
        _, node, mapping = self._ends[order]
        moved = [seen_through(view, mapping) if view.size else contiguous(view.shape) for view in views]
        return node, [view for view in moved if view is not None]

    def _select(self, source: Node, order: str, k: int) -> tuple[int, Node, View]:
        """With the node comes a view that says where each element of the whole sort would lie in it."""
        axis, shape = self._axis, self.layout.shape
        slower = self._order[: self._order.index(axis)]
        # One spare place stands for the rest of the axis, so that no view becomes contiguous.
        places = k + (math.prod([shape[each] for each in slower]) > 1 and k < shape[axis])
        small = dense((*shape[:axis], places, *shape[axis + 1 :]), self._order)
        layout = small._replace(shape=(*shape[:axis], k, *shape[axis + 1 :]))
        layout, step, skipped = layout.transpose(build.last_of(axis, len(shape))), small.strides[axis], 0
        if order == "klast":
            layout = View((k - 1) * step, layout.shape, (*layout.strides[:-1], -step))
            skipped = shape[axis] - k
        picks = Picks(order, self.gives_positions, layout)
        node = build.select_into(picks, small.transpose(self._order).shape, (source, self._source), axis)
        node.device = self.device
        return k, node, View(-skipped * step, shape, small.strides).transpose(self._order)


def _is_elementwise(array: ndarray, axis: int) -> bool:
    """Longer runs take so many exchanges that their nodes and their compile would outweigh the gain."""
    length = array.shape[axis]
    return length <= SHORT_AXIS and is_large(array.size // length) and not errors_are_trapped()


def _lazy(name: str, array: ndarray, options: dict[str, Any]) -> ndarray | None:
    if (
        array.dtype not in BASIC_DTYPES
        or as_input(array) is None
        or not wants_kernel([array])
        or not options.keys() <= {*_PARAMETERS[name], "stable", "descending"}
        or type(options.get("descending", False)) is not bool
    ):
        return None
    # A trial on one element raises NumPy's errors.
    trial = {"kth": 0} if "kth" in options else {}
    getattr(numpy, name)(numpy.zeros((1,) * array.ndim, array.dtype), **options | trial)
    axis = options.pop("axis", -1)
    if axis is None:
        array, axis = array.flatten(), 0  # type: ignore[attr-defined]
    axis = numpy.lib.array_utils.normalize_axis_index(axis, array.ndim)
    length = array.shape[axis]
    if "kth" in options:
        kth = options["kth"] = numpy.array(options["kth"])
        if kth.dtype.kind not in "iu" or kth.ndim > 1 or ((kth < -length) | (kth >= length)).any():
            numpy.partition(numpy.zeros(length, bool), kth)  # raises NumPy's error
    if length < 2:
        return None if name.startswith("arg") else array.copy("K")  # type: ignore[attr-defined]
    if name == "sort" and _is_elementwise(array, axis) and not options.get("descending"):
        return sorted_runs(array, axis)
    source = operand(array, array.dtype)
    sort = _Sort(name, options, source[1], axis)
    answer = result(
        build.defer(name, INT64 if sort.gives_positions else array.dtype, source, sort.layout, sort)
    )
    sort.device = answer.device
    return answer


def _attempt(name: str, /, *args: Any, **kwargs: Any) -> ndarray | None:
    options = named_arguments(_PARAMETERS[name], args[1:], kwargs)
    if options is None or not args or type(args[0]) not in (ndarray, numpy.ndarray):
        return None
    return _lazy(name, as_array(args[0]), options) if args[0].ndim else None


@routine("ndarray.sort")
def _sort_in_place(a: Any, /, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    """On the host, longer runs are quicker in NumPy, which needs no second array for them."""
    if not is_lazy(a) or axis_or_none(axis, a.ndim) is None or not (_is_elementwise(a, axis) or is_on_gpu(a)):
        return None
    return None if written_to(a, _attempt("sort", a, axis, *args, **kwargs)) is None else done(None)


for _name in _PARAMETERS:
    routine(_name)(functools.partial(_attempt, _name))
for _name in ("argsort", "argpartition"):  # the other two methods work in place
    routine(f"ndarray.{_name}")(functools.partial(_attempt, _name))

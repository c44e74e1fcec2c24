"""Reshapes, transposes, copies and casts of stored arrays. NumPy checks the arguments on a stand-in."""

from typing import Any

import numpy

from ..graph import build
from ..graph.layout import copy_layout, copy_order, iteration_order
from ..graph.terms import FUSED_DTYPES, DType
from ..graph.views import View, contiguous
from ..settings import settings
from . import fallback
from .array import layout_of, ndarray, plain, stand_in, view_of
from .building import as_input, errors_are_trapped, operand, ready_operand, result, wants_kernel
from .flags import flags_of
from .small import computed_part

_ONE_BYTE = numpy.empty(1, "uint8")


def order_letter(order: Any, default: str) -> str:
    if order is not None and order not in ("C", "F", "A", "K"):
        _ONE_BYTE.copy(order)  # raises NumPy's error
        return (order.decode() if isinstance(order, bytes) else order).upper()
    return order or default


def transpose(self: ndarray, *axes: Any) -> ndarray:
    if not axes:
        return view_of(self, self._view.reverse_axes())
    # Each stride of the marker is the number of its axis.
    marker = numpy.ndarray((1,) * self.ndim, "uint8", _ONE_BYTE, 0, range(self.ndim))
    return view_of(self, self._view.transpose(marker.transpose(*axes).strides))


def swapaxes(self: ndarray, axis1: int, axis2: int, /) -> ndarray:
    stand_in(self).swapaxes(axis1, axis2)
    axes = list(range(self.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return view_of(self, self._view.transpose(axes))


def _reshaped(view: View, shape: tuple[int, ...], order: str) -> View | None:
    if 0 in shape:
        return contiguous(shape)
    if order == "C":
        return view.reshape(shape)
    flipped = view.reverse_axes().reshape(shape[::-1])
    return flipped and flipped.reverse_axes()


def _index_order(view: View, order: str) -> str:
    if order == "A":
        return "F" if view.is_f_contiguous and not view.is_c_contiguous else "C"
    return order


def reshape(self: ndarray, /, *shape: Any, order: Any = "C", copy: Any = None) -> ndarray:
    new_shape = stand_in(self).reshape(*shape, order=order).shape
    order = _index_order(self._view, order_letter(order, "C"))
    view = None if copy else _reshaped(self._view, new_shape, order)
    if view is not None:
        return view_of(self, view)
    if copy is not None and not copy:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _rearranged(converted(self, self.dtype, order), new_shape, order)


def _rearranged(fresh: ndarray, shape: tuple[int, ...], order: str) -> ndarray:
    """Reshape a new, contiguous array that nobody else has seen."""
    if fresh._host is not None:
        return plain(fresh._host.reshape(shape, order=order))  # type: ignore[call-overload]
    fresh._view = contiguous(shape) if order == "C" else contiguous(shape[::-1]).reverse_axes()
    return fresh


def squeeze(self: ndarray, axis: Any = None) -> ndarray:
    shape = stand_in(self).squeeze(axis).shape
    return self if shape == self.shape else reshape(self, shape)


def _in_flat_order(array: ndarray, order: Any) -> ndarray:
    """The array, transposed so that C order is the order that is asked for."""
    view = array._view
    order = _index_order(view, order_letter(order, "C"))
    axes = iteration_order([view.broadcast(view.shape)]) if order == "K" else copy_order(view, order)
    return view_of(array, view.transpose(axes))


def flatten(self: ndarray, order: Any = "C") -> ndarray:
    return _rearranged(converted(_in_flat_order(self, order), self.dtype, "C"), (self.size,), "C")


def ravel(self: ndarray, order: Any = "C") -> ndarray:
    arranged = _in_flat_order(self, order)
    return reshape(arranged, self.size) if arranged._view.is_c_contiguous else flatten(arranged)


def converted(array: ndarray, dtype: DType, order: str) -> ndarray:
    """A copy. Of a whole stored array in its own dtype and order, it is free until someone writes."""
    fusable = dtype in FUSED_DTYPES and as_input(array) is not None and wants_kernel([array])
    if not fusable or (dtype != array.dtype and errors_are_trapped()):
        return fallback.call(numpy.ndarray.astype, (array, dtype, order), {}, writes_from=3)
    return result(build.copy(operand(array, array.dtype), dtype, copy_layout(layout_of(array), order)))


def needs_copy(array: ndarray, dtype: DType, order: str) -> bool:
    flags = flags_of(array)
    in_c, in_f = flags.c_contiguous, flags.f_contiguous
    return dtype != array.dtype or not {"C": in_c, "F": in_f, "A": in_c or in_f, "K": True}[order]


def astype(
    self: ndarray, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    if casting == "same_value" or as_input(self) is None or numpy.dtype(dtype) not in FUSED_DTYPES:
        return fallback.call(numpy.ndarray.astype, (self, dtype, order, casting, subok, copy), {}, 1)
    dtype, order = numpy.dtype(dtype), order_letter(order, "K")
    if casting != "unsafe":
        numpy.empty(0, self.dtype).astype(dtype, casting=casting)  # raises NumPy's error
    return converted(self, dtype, order) if copy or needs_copy(self, dtype, order) else self


def copy(self: ndarray, order: Any = "C") -> ndarray:
    if self._host is None and type(order) is str and order in ("C", "K"):  # this may only share the node
        if (host := computed_part(self)) is not None:
            return plain(host.copy("C" if order == "C" else "K"))
        node, view = self._storage.node, self._view
        is_large = node.form.size >= max(settings.eager_below, 2)
        is_whole = is_large and view == copy_layout(view, order) and view.size == node.form.size
        if is_whole and (value := ready_operand(self)):
            return result(value)
    return converted(self, self.dtype, order_letter(order, "C"))


def expand_dims(a: ndarray, axis: Any) -> ndarray:
    return reshape(a, numpy.expand_dims(stand_in(a), axis).shape)


def broadcast_to(array: ndarray, shape: Any, subok: bool = False) -> ndarray:
    stretched = view_of(array, array._view.broadcast(numpy.broadcast_to(stand_in(array), shape).shape))
    stretched._writeable = False
    return stretched

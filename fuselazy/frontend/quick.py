"""The usual elementwise operation: on arrays and real numbers, with no options.

Most of a program's time in Python goes here. The node is the one that `elementwise` would build, but all that
follows from the dtypes and the views is looked up in one step. Whatever is unusual or wrong is left to it.
"""

import functools
import math
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from ..graph import build
from ..graph.build import Operand
from ..graph.nodes import DEEP, FORMS_KEPT, LARGE, Form, Kind, Node, leaf_form, moved, serials, users_place
from ..graph.operations import FUSED_UFUNCS, SPECIAL_POWERS
from ..graph.storage import Storage, forget, waiting
from ..graph.terms import BOOL, FUSED_DTYPES, DType
from ..graph.views import SINGLE, View
from ..runtime import budget
from ..runtime.pool import traffic
from ..settings import settings
from .array import NO_WINDOW, ndarray
from .building import TINY, errors_are_trapped, ready_operand
from .loops import SHALLOW, may_be_too_deep
from .signatures import WEAK, signature_of
from .snapshots import snapshot

MAX_EXACT = 1 << 53  # `where` rounds a larger Python integer in its own way
MAX_EXPONENT = 1 << 24

_PACKERS = {code: struct.Struct(code if code in "lL" else f"={code}").pack for code in "bBhHiIlLqQfd"}
_NUMBERS: dict[type, Any] = {int: "int", float: "float"}
_NUMBERS |= {numpy.dtype(code).type: numpy.dtype(code) for code in _PACKERS}
_from_bytes, _BYTE_ORDER = int.from_bytes, sys.byteorder
_HostArray = numpy.ndarray
_new, _reference, _product = object.__new__, weakref.ref, math.prod


class _Recipe(NamedTuple):
    form: Form
    view: View
    numbers: list[tuple[int, Form, Callable[[Any], bytes]]]  # the place of each, and how to make it a scalar


def _signature(function: Any, dtypes: Sequence[Any], in_place: bool) -> tuple[DType, ...] | None:
    if function is numpy.where:
        choices = [WEAK[each]() if isinstance(each, str) else each for each in dtypes[1:]]  # type: ignore[misc]
        return BOOL, *[numpy.result_type(*choices)] * 3
    if function not in FUSED_UFUNCS or function.nout > 1:
        return None
    return signature_of(function, "same_kind", "none", *dtypes, dtypes[0] if in_place else "none")


@functools.lru_cache(maxsize=4 * FORMS_KEPT)
def _recipe(function: Any, in_place: bool, *inputs: Any) -> _Recipe | None:
    """For each input there is a dtype and then a view, which is None for a number."""
    dtypes, views = inputs[::2], inputs[1::2]
    if any(offsets := [view[0] if view else 0 for view in views]):
        at_zero = [View(0, each[1], each[2]) if type(each) is View else each for each in inputs]
        known = _recipe(function, in_place, *at_zero)
        return known and _Recipe(moved(known.form, offsets), *known[1:])
    if not any(views) or any(view and (not view.shape or 0 in view.shape) for view in views):
        return None
    try:
        if (signature := _signature(function, dtypes, in_place)) is None:
            return None
        name = "scalar_power" if function is numpy.power else function.__name__
        shown = tuple([view or SINGLE for view in views])
        form, view = build.apply_form(name, signature, shown, None)
        if in_place:
            if view.shape != views[0].shape:
                return None
            form, view = build.apply_form(name, signature, shown, views[0])
    except (TypeError, ValueError):
        return None
    numbers = {place: signature[place] for place, given in enumerate(views) if given is None}
    if not all(dtype.char in _PACKERS for dtype in numbers.values()):
        return None
    scalars = [(at, leaf_form(Kind.SCALAR, d, 1), _PACKERS[d.char]) for at, d in numbers.items()]
    return _Recipe(form, view, scalars)


def _scalar(value: Any, form: Form, pack: Callable[[Any], bytes]) -> Node | None:
    node = Node(form)
    try:
        node.bits = _from_bytes(pack(value), _BYTE_ORDER)
    except (OverflowError, struct.error):  # NumPy has rules of its own for a number that does not fit
        return None
    return node if type(value) is not int or abs(value) <= MAX_EXACT else None


def _small_operand(value: Any) -> Operand | None:
    """A snapshot of a small array, such as a row of weights."""
    host = value._host if type(value) is ndarray else value
    if type(host) is not _HostArray or not 1 < host.size < settings.eager_below:
        return None
    budget.check()
    return snapshot(host) if host.dtype in FUSED_DTYPES else None


def _as_power(base: Any, exponent: Any) -> tuple[Any, Sequence[Any]] | None:
    """The ufunc and the inputs for a modest power of floats. NumPy has other routes for some exponents."""
    if type(base) is not ndarray or base.dtype.char not in "fd" or type(exponent) not in (int, float):
        return None
    if not abs(exponent) < MAX_EXPONENT or not (rounded := base.dtype.type(exponent)):
        return None
    special = SPECIAL_POWERS.get(float(rounded))
    return (numpy.power, (base, exponent)) if special is None else (getattr(numpy, special), (base,))


def quick_node(function: Any, inputs: Sequence[Any], in_place: bool = False) -> Operand | None:
    """Of a ufunc or of `numpy.where`. With `in_place` it is laid out to be written into the first input."""
    if function is numpy.power:
        if (call := _as_power(*inputs)) is None:
            return None
        function, inputs = call
    key: tuple[Any, ...] = function, in_place
    operands = []
    is_pending = False
    for value in inputs:
        if type(value) in _NUMBERS:
            key += _NUMBERS[type(value)], None
            operands.append(value)
        elif ready := ready_operand(value) or _small_operand(value):
            node, view = ready
            is_pending = is_pending or node.buffer is None
            key += node.form.dtype, view
            operands.append(node)
        else:
            return None
    if (recipe := _recipe(*key)) is None or errors_are_trapped():
        return None
    form, view, numbers = recipe
    if not is_pending and form.size < settings.eager_below:
        return None
    for place, scalar_form, pack in numbers:
        if (scalar := _scalar(operands[place], scalar_form, pack)) is None:
            return None
        operands[place] = scalar
    return Node(form, tuple(operands)), view


def quick_operator(ufunc: Any, array: ndarray, other: Any, swapped: bool) -> ndarray | None:
    """`result(quick_node(...))` for a stored array and one more input, written out: calls took half the time.

    The array is pending or large, and the ufunc is not `power`. Whatever needs a flush, a history or a choice
    of device is left to those two. A test checks that the node, the storage and the array get every field
    that their constructors set.
    """
    first = array._storage.node  # held first, so that another thread's export sees this reader
    depth, device = first.depth, first.device
    if (
        (first.deferred is not None if first.buffer is None else first.buffer.exposed)
        or (depth > SHALLOW and may_be_too_deep(array))
        or first.history is not None
        or device is None
        or traffic.fresh_bytes > budget.CHECK_EVERY
    ):
        return None
    second: Node | None = None
    if type(other) is ndarray and other._host is None:
        second = other._storage.node
        if (
            (second.deferred is not None if second.buffer is None else second.buffer.exposed)
            or (second.depth > SHALLOW and may_be_too_deep(other))
            or second.history is not None
            or second.device is not device
            or (second.buffer is not None and _product(other._view[1]) <= TINY < second.form.size)
        ):
            return None
        dtype, shown = second.form.dtype, other._view
    elif type(other) in _NUMBERS:
        dtype, shown = _NUMBERS[type(other)], None
    else:
        return None
    if swapped:
        recipe = _recipe(ufunc, False, dtype, shown, first.form.dtype, array._view)
    else:
        recipe = _recipe(ufunc, False, first.form.dtype, array._view, dtype, shown)
    if recipe is None or errors_are_trapped():
        return None
    form, view, numbers = recipe
    if second is None:
        ((_, scalar_form, pack),) = numbers
        if (second := _scalar(other, scalar_form, pack)) is None:
            return None
    elif second.depth > depth:
        depth = second.depth
    if swapped:
        first, second = second, first

    left, right = form.distinct
    left = left if left < first.source else first.source
    right = right if right < second.source else second.source
    source = left if left > right else right
    node = _new(Node)
    node.form, node.operands, node.device, node.serial = form, (first, second), device, next(serials)
    node.buffer = node.claim = node.deferred = node.history = node.move_cost = None
    node.age = node.digest = 0
    node.fed_reduction, node.depth = False, depth + 1
    node.source = source if source > 1 else form.size
    if depth >= DEEP or form.size > LARGE:
        node.origin = users_place(3)
    storage = _new(Storage)
    storage.node = node
    storage.loan = storage.owner = storage.viewer = None
    waiting[_reference(storage, forget)] = None
    made = _new(ndarray)
    made._host = made._base = None
    made._storage, made._view, made._window = storage, view, NO_WINDOW
    made._writeable = True
    return made

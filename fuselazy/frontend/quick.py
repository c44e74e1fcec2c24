"""The usual elementwise operation: on stored arrays and real numbers, with no options.

Most of a program's time in Python goes here. The node is the one that `elementwise` would build, but all that
follows from the dtypes and the views is looked up in one step. Whatever is unusual or wrong is left to it.
"""

import functools
import math
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from ..graph import build
from ..graph.build import Operand
from ..graph.nodes import FORMS_KEPT, Form, Kind, Node, leaf_form
from ..graph.operations import FUSED_UFUNCS
from ..graph.terms import BOOL, DType
from ..graph.views import SINGLE, View
from ..settings import settings
from .building import errors_are_trapped, ready_operand
from .signatures import WEAK, signature_of

MAX_EXACT = 1 << 53  # `where` rounds a larger Python integer in its own way

_PACKERS = {code: struct.Struct(code if code in "lL" else f"={code}").pack for code in "bBhHiIlLqQfd"}
_NUMBERS = {int: "int", float: "float"} | {numpy.dtype(code).type: numpy.dtype(code) for code in _PACKERS}
_from_bytes = int.from_bytes


class _Recipe(NamedTuple):
    form: Form
    view: View
    numbers: list[tuple[int, Form, Callable[[Any], bytes]]]  # the place of each, and how to make it a scalar


def _signature(function: Any, dtypes: Sequence[Any], in_place: bool) -> tuple[DType, ...] | None:
    if function is numpy.where:
        choices = [WEAK[each]() if isinstance(each, str) else each for each in dtypes[1:]]  # type: ignore[misc]
        return BOOL, *[numpy.result_type(*choices)] * 3
    if function not in FUSED_UFUNCS or function.nout > 1 or function is numpy.power:
        return None
    return signature_of(function, "same_kind", "none", *dtypes, dtypes[0] if in_place else "none")


@functools.lru_cache(maxsize=4 * FORMS_KEPT)
def _recipe(function: Any, in_place: bool, *inputs: Any) -> _Recipe | None:
    """For each input there is a dtype and then a view, which is None for a number."""
    dtypes, views = inputs[::2], inputs[1::2]
    if not all(view.shape and view.size for view in views if view):
        return None
    try:
        if (signature := _signature(function, dtypes, in_place)) is None:
            return None
        name, shown = function.__name__, tuple([view or SINGLE for view in views])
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
    return _Recipe(
        form, view, [(at, leaf_form(Kind.SCALAR, d, 1), _PACKERS[d.char]) for at, d in numbers.items()]
    )


def quick_node(function: Any, inputs: Sequence[Any], in_place: bool = False) -> Operand | None:
    """Of a ufunc or of `numpy.where`. With `in_place` it is laid out to be written into the first input."""
    key: list[Any] = [function, in_place]
    operands = []
    is_large = False
    for value in inputs:
        if (kind := type(value)) in _NUMBERS:
            if kind is int and abs(value) > MAX_EXACT:
                return None
            key += _NUMBERS[kind], None
            operands.append(value)
        elif ready := ready_operand(value):
            node, view = ready
            is_large = is_large or node.buffer is None or math.prod(view.shape) >= settings.eager_below
            key += node.form.dtype, view
            operands.append(node)
        else:
            return None
    if not is_large or (recipe := _recipe(*key)) is None or errors_are_trapped():
        return None
    form, view, numbers = recipe
    for place, scalar, pack in numbers:
        try:
            bits = _from_bytes(pack(operands[place]), sys.byteorder)
        except (OverflowError, struct.error):  # NumPy has rules of its own for a number that does not fit
            return None
        operands[place] = node = Node(scalar)
        node.bits = bits
    return Node(form, tuple(operands)), view

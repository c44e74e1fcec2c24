"""Python's operators. Small arrays go straight to NumPy's own."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from ..settings import settings
from . import fallback
from .array import ndarray, plain
from .building import as_array, result, write
from .elementwise import lazy_ufunc
from .quick import quick_node, quick_operator
from .reading import export
from .small import NUMBERS, joint_size, small_host, small_operands, update_in_buffer
from .tensors import is_tensor

_ARITHMETIC = {
    "add": numpy.add,
    "sub": numpy.subtract,
    "mul": numpy.multiply,
    "truediv": numpy.divide,
    "floordiv": numpy.floor_divide,
    "mod": numpy.remainder,
    "pow": numpy.power,
    "and": numpy.bitwise_and,
    "or": numpy.bitwise_or,
    "xor": numpy.bitwise_xor,
    "lshift": numpy.left_shift,
    "rshift": numpy.right_shift,
    "matmul": numpy.matmul,
}
_COMPARISONS = {
    "lt": numpy.less,
    "le": numpy.less_equal,
    "gt": numpy.greater,
    "ge": numpy.greater_equal,
    "eq": numpy.equal,
    "ne": numpy.not_equal,
}
_UNARY = {"neg": numpy.negative, "pos": numpy.positive, "abs": numpy.absolute, "invert": numpy.invert}

# In some versions of NumPy `x ** 2` is `square`, which gives bools another dtype than `power` does.
_SQUARES = (numpy.ones(1, bool) ** 2).dtype == numpy.square(True).dtype
_HostArray = numpy.ndarray
_new = object.__new__


def _is_square(exponent: Any) -> bool:
    return type(exponent) is int and exponent == 2 and _SQUARES


def _lazy(ufunc: Any, left: Any, right: Any, out: Any = None) -> Any:
    if ufunc is numpy.power and _is_square(right):
        return lazy_ufunc(numpy.square, (left,), out)
    return lazy_ufunc(ufunc, (left, right), out)


def _eager(function: Callable[..., Any], *operands: Any) -> Any:
    """NumPy's own operator, which also knows when to give way to the other operand."""
    values = [as_array(each) if is_tensor(each) else each for each in operands]
    return fallback.call(function, values, {}, writes_from=len(values))


def _binary(function: Callable[[Any, Any], Any], ufunc: Any, swapped: bool) -> Callable[..., Any]:
    is_power = ufunc is numpy.power

    def method(self: ndarray, other: Any) -> Any:
        host = self._host
        if host is not None:  # the commonest small cases, with no call
            kind, limit = type(other), settings.eager_below
            small = other._host if kind is ndarray else other if kind in NUMBERS else None
            if small is not None and (
                host.size < limit
                if kind is not ndarray or host.shape == small.shape
                else joint_size(host.shape, small.shape) < limit
            ):
                answer = function(small, host) if swapped else function(host, small)
                if type(answer) is not _HostArray:
                    return answer
                array = _new(ndarray)
                array._host, array._base = answer, None
                return array
        elif self._storage.node.buffer is None or math.prod(self._view.shape) >= settings.eager_below:
            if not is_power:
                if (answer := quick_operator(ufunc, self, other, swapped)) is not None:
                    return answer
            elif not swapped and _is_square(other) and (value := quick_node(numpy.square, (self,))):
                return result(value)
        left, right = inputs = (other, self) if swapped else (self, other)
        if (hosts := small_operands(inputs)) is not None:
            answer = function(*hosts)
            return plain(answer) if type(answer) is _HostArray else answer
        if ufunc is not numpy.matmul and (value := quick_node(ufunc, inputs)):
            return result(value)
        if getattr(type(other), "__array_ufunc__", True) is None:
            return NotImplemented
        answer = _lazy(ufunc, left, right)
        return _eager(function, left, right) if answer is None else answer

    return method


def _in_place(function: Callable[[Any, Any], Any], ufunc: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def target_last(other: Any, target: Any) -> Any:
        return function(target, other)

    def method(self: ndarray, other: Any) -> Any:
        if self._host is not None:
            if (hosts := small_operands((self, other))) is not None:
                function(*hosts)
                return self
        elif math.prod(self._view.shape) < settings.eager_below and (hosts := small_operands((self, other))):
            if self._host is not None or not update_in_buffer(self, function, *hosts):
                function(export(self), hosts[1])
            return self
        elif self._writeable and (value := quick_node(ufunc, (self, other), in_place=True)):
            write(self, value)
            return self
        answer = _lazy(ufunc, self, other, self)
        return fallback.call(target_last, (other, self), {}, 1) if answer is None else answer

    return method


def _unary(function: Callable[[Any], Any], ufunc: Any) -> Callable[..., Any]:
    def method(self: ndarray) -> Any:
        if (host := small_host(self)) is not None:
            answer = function(host)
            return plain(answer) if type(answer) is _HostArray else answer
        if value := quick_node(ufunc, (self,)):
            return result(value)
        answer = lazy_ufunc(ufunc, (self,))
        return _eager(function, self) if answer is None else answer

    return method


def _divmod(left: Any, right: Any) -> Any:
    if (rest := lazy_ufunc(numpy.remainder, (left, right))) is None:
        return _eager(divmod, left, right)
    return lazy_ufunc(numpy.floor_divide, (left, right)), rest


def _function(name: str) -> Callable[..., Any]:
    return getattr(operator, f"__{name}__")


OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": _binary(_function(name), u, False) for name, u in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _binary(_function(name), u, True) for name, u in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(_function(f"i{name}"), u) for name, u in _ARITHMETIC.items()},
    **{f"__{name}__": _unary(_function(name), u) for name, u in _UNARY.items()},
    "__divmod__": _divmod,
    "__rdivmod__": lambda self, other: _divmod(other, self),
}

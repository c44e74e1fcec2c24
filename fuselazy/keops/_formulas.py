"""The tree of a formula. Its variables refer to the caller's arrays, which are read only by a reduction."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy

from ..frontend import tensors
from ..frontend.fuse import accepting_tensors
from ..graph.layout import broadcast_shapes
from ..graph.terms import BASIC_DTYPES, FLOAT64, DType
from ..graph.views import Shape
from . import _arrays, _segments
from ._segments import Segments

T = TypeVar("T")

ON_I, ON_J, PARAMETER = 0, 1, 2  # KeOps' numbers for what a variable depends on
NUMBERS = (int, float, numpy.integer, numpy.floating, numpy.bool)


class Formula:
    """An immutable function of i and j. `ni` or `nj` is None if no variable depends on that index."""

    __slots__ = ("batch", "dtype", "make", "ni", "nj", "operands", "width")

    def __init__(self, make: Callable[..., Segments], operands: Sequence["Formula"], width: int) -> None:
        self.make = make  # from the dtype and the operands' values
        self.operands = operands
        self.width = width
        self.batch: Shape = ()
        self.ni: int | None = None
        self.nj: int | None = None
        self.dtype: DType | None = None  # numbers and integer arrays have none, and follow the rest
        for operand in operands:
            if operand.batch:
                self.batch = broadcast_shapes([self.batch, operand.batch])
            self.ni = _common_length("i", self.ni, operand.ni)
            self.nj = _common_length("j", self.nj, operand.nj)
            if operand.dtype is not None:
                self.dtype = operand.dtype if self.dtype is None or self.dtype == operand.dtype else FLOAT64

    @property
    def shape(self) -> Shape:
        return (*self.batch, 1 if self.ni is None else self.ni, 1 if self.nj is None else self.nj, self.width)


def _common_length(index: str, first: int | None, second: int | None) -> int | None:
    if first is not None and second is not None and first != second:
        raise ValueError(
            f"the variables of a formula disagree on the length of {index}: {first} and {second}"
        )
    return second if first is None else first


class Variable(Formula):
    """An array or a number. With neither, it stands for the argument at `position` of a later call."""

    __slots__ = ("axis", "data", "position")

    def __init__(
        self, data: Any, axis: int, shape: Shape, dtype: DType | None, position: int | None = None
    ) -> None:
        """`shape` is (..., length, width), with a length of 1 for a parameter."""
        if shape[-1] < 1:
            raise ValueError(f"a variable needs at least one feature on its last axis, not {shape[-1]}")
        self.data, self.axis, self.position = data, axis, position
        self.operands, self.batch, self.width, self.dtype = (), shape[:-2], shape[-1], dtype
        self.ni = shape[-2] if axis == ON_I and position is None else None
        self.nj = shape[-2] if axis == ON_J and position is None else None

    def holding(self, data: Any) -> "Variable":
        """With another array of the same shape and dtype."""
        twin = copy.copy(self)
        twin.data = data
        return twin

    def transposed(self) -> "Variable":
        if self.axis == PARAMETER:
            return self
        shape = (*self.batch, self.shape[self.axis - 3], self.width)
        return Variable(self.data, 1 - self.axis, shape, self.dtype, self.position)


def constant(number: Any) -> Variable:
    return Variable(float(number), PARAMETER, (1, 1), None)


def _dtype_of(array: Any) -> DType | None:
    dtype = tensors.dtype_of(array) if tensors.is_tensor(array) else array.dtype
    if dtype.kind == "c":
        raise NotImplementedError("complex numbers are not supported by fuselazy.keops")
    if dtype not in BASIC_DTYPES:
        raise TypeError(f"a LazyTensor takes float32, float64, integers or booleans, not {array.dtype}")
    return dtype if dtype.kind == "f" else None


def stacked(array: Any, axis: int) -> Variable:
    """From the shape (..., length, width), or (..., width) for a parameter."""
    if not _arrays.is_array(array):
        array = numpy.asarray(array)
    shape = tuple(array.shape)
    if axis == PARAMETER:
        shape = (*shape[:-1], 1, *(shape[-1:] or (1,)))
    elif len(shape) < 2:
        raise ValueError(f"a variable of i or j needs the shape (length, width), not {shape}")
    return Variable(array, axis, shape, _dtype_of(array))


def _symbol(triple: tuple[Any, ...], axis: int | None) -> Variable:
    whole = len(triple) == 3 and all(isinstance(each, int | numpy.integer) for each in triple)
    if not whole or triple[0] < 0 or triple[2] not in (ON_I, ON_J, PARAMETER) or axis is not None:
        raise ValueError(f"a symbolic variable is (position, width, 0 or 1 or 2) with no axis, not {triple}")
    position, width, kind = map(int, triple)
    return Variable(None, kind, (1, width), None, position)


def _laid_out(array: Any, axis: int | None) -> Variable:
    if axis is not None:
        raise ValueError("an array of three or more axes takes no axis: its shape says what it depends on")
    *batch, ni, nj, width = array.shape
    if ni != 1 and nj != 1:
        raise ValueError(
            f"the shape must be (..., M, 1, D), (..., 1, N, D) or (..., 1, 1, D), not {array.shape}"
        )
    axis = ON_I if ni != 1 else ON_J if nj != 1 else PARAMETER
    return Variable(array, axis, (*batch, ni * nj, width), _dtype_of(array))


def variable(x: Any, axis: int | None) -> Variable:
    """From the arguments of `LazyTensor`."""
    if isinstance(x, tuple):
        return _symbol(x, axis)
    if _arrays.is_array(x):
        if x.ndim > 2:
            return _laid_out(x, axis)
        if axis not in (ON_I, ON_J, PARAMETER) and (x.ndim == 2 or axis is not None):
            raise ValueError(
                f"an array of shape {x.shape} needs axis=0 (i), 1 (j) or 2 (parameter), not {axis}"
            )
        return stacked(x, PARAMETER if axis is None else axis)
    if not isinstance(x, (*NUMBERS, list, complex, numpy.complexfloating)):
        raise TypeError(f"a LazyTensor takes an array, a tensor or numbers, not a {type(x).__name__}")
    if axis not in (None, PARAMETER):
        raise ValueError(f"numbers are parameters, so their axis must be None or 2, not {axis}")
    if isinstance(x, NUMBERS):
        return constant(x)
    numbers = numpy.array(x)
    _dtype_of(numbers)  # only for its checks: a list takes the dtype of the formula
    if numbers.ndim > 1:
        raise ValueError("a list of parameters must be flat")
    return Variable(numbers, PARAMETER, (1, numbers.size), None)


def elementwise(name: str, *operands: Formula) -> Formula:
    widths = [operand.width for operand in operands]
    if len({1, *widths}) > 2:
        raise ValueError(f"operands must have the same width or a width of 1, not {widths}")
    return Formula(functools.partial(_segments.elementwise, name), operands, max(widths))


def joined(operands: Sequence[Formula]) -> Formula:
    return Formula(_segments.joined, operands, sum(operand.width for operand in operands))


def in_order(roots: Iterable[Formula]) -> list[Formula]:
    """Each subformula once, after its operands. A loop can build a formula too deep for recursion."""
    done: dict[Formula, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [operand for operand in stack[-1].operands if operand not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def variables_of(roots: Iterable[Formula]) -> list[Variable]:
    return [each for each in in_order(roots) if isinstance(each, Variable)]


def fold(
    roots: Sequence[Formula], leaf: Callable[[Variable], T], branch: Callable[[Formula, list[T]], T]
) -> list[T]:
    values: dict[Formula, T] = {}
    for each in in_order(roots):
        values[each] = (
            leaf(each) if isinstance(each, Variable) else branch(each, [values[o] for o in each.operands])
        )
    return [values[root] for root in roots]


def _replaced(roots: Sequence[Formula], replace: Callable[[Variable], Formula]) -> list[Formula]:
    return fold(roots, replace, lambda old, operands: Formula(old.make, operands, old.width))


def transposed(roots: Sequence[Formula]) -> list[Formula]:
    return _replaced(roots, Variable.transposed)


def bound(roots: Sequence[Formula], arguments: dict[int, Any]) -> list[Formula]:
    """With arrays in the place of the symbolic variables at these positions."""

    def bind(symbol: Variable) -> Variable:
        if symbol.position is None or symbol.position not in arguments:
            return symbol
        data = arguments[symbol.position]
        weak = symbol.axis == PARAMETER and not _arrays.is_array(data)
        given = variable(data, PARAMETER) if weak else stacked(data, symbol.axis)
        if given.width != symbol.width:
            raise ValueError(
                f"argument {symbol.position} must have a width of {symbol.width}, not {given.width}"
            )
        return given

    return _replaced(roots, bind) if arguments else list(roots)


def inputs_of(roots: Iterable[Formula]) -> list[Any]:
    return [each.data for each in variables_of(roots)]


def on_arrays(run: Callable[[Sequence[Formula]], T], roots: Sequence[Formula]) -> T:
    """`run(roots)`, with arrays in the place of PyTorch's tensors. It then gives tensors, with gradients."""
    variables = variables_of(roots)
    if not any(tensors.is_tensor(each.data) for each in variables):
        return run(roots)

    def with_arrays(*arrays: Any) -> T:
        twins = {each: each.holding(array) for each, array in zip(variables, arrays)}
        return run(_replaced(roots, twins.__getitem__))

    return accepting_tensors(with_arrays)(*[each.data for each in variables])


def positions_in(roots: Iterable[Formula]) -> set[int]:
    """Of the symbolic variables."""
    return {each.position for each in variables_of(roots) if each.position is not None}


def with_unknown(formula: Formula, symbol: Formula, unknown: Variable) -> Formula:
    """With `unknown` in the place of a symbolic variable like it."""
    if not isinstance(symbol, Variable) or symbol.position not in positions_in([formula]):
        raise ValueError("var must be one of the formula's symbolic variables")
    if (symbol.axis, symbol.width) != (unknown.axis, unknown.width):
        raise ValueError("var must have the width of the right-hand side, and depend on the other index")
    return _replaced([formula], lambda each: unknown if each.position == symbol.position else each)[0]

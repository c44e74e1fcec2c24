"""Symbolic values, in which operations and reducers are written once for every back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy

DType = numpy.dtype[Any]

BOOL = numpy.dtype("bool")
BYTE = numpy.dtype("uint8")
INT16 = numpy.dtype("int16")
INT32 = numpy.dtype("int32")
INT64 = numpy.dtype("int64")
UINT32 = numpy.dtype("uint32")
UINT64 = numpy.dtype("uint64")
HALF_BITS = numpy.dtype("uint16")
FLOAT16 = numpy.dtype("float16")
FLOAT32 = numpy.dtype("float32")
FLOAT64 = numpy.dtype("float64")

# The dtypes that kernels handle, in native byte order.
FUSED_DTYPES = frozenset(map(numpy.dtype, "?bBhHiIlLqQefdFD"))
# Those that a term can have. `loops/basic.py` writes the others in them; selections take only these.
BASIC_DTYPES = frozenset(map(numpy.dtype, "?bBhHiIlLqQfd"))


def part_dtype(dtype: DType) -> DType:
    """Of the real part."""
    return numpy.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def _operator(name: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "Term", other: "Term | float") -> "Term":
        right = self.coerce(other)
        return right.primitive(name, self) if swapped else self.primitive(name, right)

    return method


class Term(ABC):
    """One element of a kernel. Operators emit primitives, and Python numbers take the other side's dtype.

    The primitives follow C: `/` and `%` on integers truncate and need a safe divisor, a shift needs a count
    below the width, and only `!=` is true of NaN. Integers wrap. The rest have the names of NumPy's ufuncs.
    """

    __slots__ = ("dtype",)
    dtype: DType

    @abstractmethod
    def primitive(self, name: str, *others: Self) -> Self: ...

    @abstractmethod
    def constant(self, value: float, dtype: DType | None = None) -> Self:
        """A literal, of this term's dtype by default."""

    @abstractmethod
    def cast(self, dtype: DType) -> Self:
        """The value converted as by `astype`."""

    def coerce(self, value: "Self | float") -> Self:
        return value if isinstance(value, Term) else self.constant(value)

    def where(self, chosen: Any, otherwise: Any) -> Self:
        """`chosen` where this condition holds. At least one of the two must be a term."""
        model: Any = chosen if isinstance(chosen, Term) else otherwise
        return self.primitive("select", model.coerce(chosen), model.coerce(otherwise))

    def bits(self) -> Self:
        """The bits of a float, as a signed integer."""
        return self.primitive("bits")

    def as_float(self) -> Self:
        """The float that has the bits of this integer."""
        return self.primitive("as_float")

    @property
    def converts_halves(self) -> bool:
        """Whether the machine has the primitives `from_half` and `to_half`."""
        return False

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __neg__(self) -> Self:
        return self.primitive("neg")

    def __invert__(self) -> Self:
        return self.primitive("not")

    def __abs__(self) -> Self:
        return self.primitive("fabs")

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until its kernel runs")

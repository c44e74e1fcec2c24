"""Rewriting a kernel in the dtypes that back ends know.

A complex value becomes two floats, which lie side by side in memory. A float16 is 16 bits in memory and a
float32 in between, rounded after each operation as NumPy rounds it.
"""

from collections.abc import Sequence
from typing import Any

import numpy

from ..graph import complexes
from ..graph.complexes import Complex
from ..graph.operations import PRIMITIVE_PREFIX
from ..graph.terms import BASIC_DTYPES, BOOL, FLOAT16, FLOAT32, FLOAT64, HALF_BITS, DType, Term, part_dtype
from . import ir

_TESTS = ("lt", "le", "eq", "ne", "signbit")
_OWN_FOR_HALVES = {"nextafter": "half_nextafter", "spacing": "half_spacing"}
if numpy.signbit(numpy.nextafter(FLOAT16.type(0.0), FLOAT16.type(-0.0))):  # from NumPy 2.5 on
    _OWN_FOR_HALVES["nextafter"] = "half_nextafter_to_zero"
# From float16 values these make one, with no rounding.
_EXACT = frozenset("positive negative absolute fabs minimum maximum fmin fmax clip".split())


def in_basic_dtypes(kernel: ir.Kernel, sizes: Sequence[int]) -> tuple[ir.Kernel, tuple[int, ...]]:
    """The kernel, and its sizes with those added that address the parts of complex numbers."""
    if all(value.dtype in BASIC_DTYPES for value in kernel.values):
        return kernel, tuple(sizes)
    rewriter = _Rewriter(kernel, sizes)
    return rewriter.finish(), tuple(rewriter.sizes)


class _Traced(Term):
    """A value of the new kernel. Formulas add to that kernel as they run."""

    __slots__ = ("number", "rewriter")

    def __init__(self, rewriter: "_Rewriter", dtype: DType, number: int) -> None:
        self.rewriter = rewriter
        self.dtype = dtype
        self.number = number

    def primitive(self, name: str, *others: "_Traced") -> "_Traced":
        dtype = BOOL if name in _TESTS else others[0].dtype if name == "select" else self.dtype
        return self.rewriter.apply(dtype, PRIMITIVE_PREFIX + name, self, *others)

    def constant(self, value: float, dtype: DType | None = None) -> "_Traced":
        return self.rewriter.add(ir.Literal(self.dtype if dtype is None else dtype, value))

    def cast(self, dtype: DType) -> "_Traced":
        return self if dtype == self.dtype else self.rewriter.add(ir.Cast(dtype, (self.number,)))


def _number(term: _Traced | None) -> int | None:
    return None if term is None else term.number


class _Rewriter:
    def __init__(self, kernel: ir.Kernel, sizes: Sequence[int]) -> None:
        self.kernel = kernel
        self.sizes = list(sizes)
        self.values: list[ir.Value] = []
        self.known: dict[str, _Traced] = {}  # by their text, which tells the two zeros apart
        self.doubled: dict[tuple[ir.Size, int], ir.Size] = {}
        self.half_bits: dict[int, _Traced] = {}  # of the float32 values that were made from them
        self.new: list[Any] = []  # a term or a `Complex`, for each old value

    def finish(self) -> ir.Kernel:
        kernel = self.kernel
        scans = {store.value for store in kernel.running}
        for number, value in enumerate(kernel.values):
            if number in scans and value.dtype == FLOAT16 and isinstance(value, ir.Reduce):
                value = value._replace(dtype=HALF_BITS, reducer=f"half_{value.reducer}")
            self.new.append(self._value(value))
        stores, running = [
            tuple([each for store in listed for each in self._stores(store)])
            for listed in (kernel.stores, kernel.running)
        ]
        selection = kernel.selection and kernel.selection._replace(
            value=self.new[kernel.selection.value].number, position=self.new[kernel.selection.position].number
        )
        return kernel._replace(
            values=tuple(self.values),
            stores=stores,
            running=running,
            selection=selection,
            sizes=len(self.sizes),
            parts=tuple([(self.doubled[size, 0], at) for (size, plus), at in self.doubled.items() if plus]),
        )

    def add(self, value: ir.Value) -> _Traced:
        term = self.known.setdefault(repr(value), _Traced(self, value.dtype, len(self.values)))
        if term.number == len(self.values):
            self.values.append(value)
        return term

    def apply(self, dtype: DType, name: str, *operands: _Traced) -> _Traced:
        return self.add(ir.Apply(dtype, name, tuple([each.number for each in operands])))

    def _value(self, value: ir.Value) -> Any:
        if isinstance(value, ir.Cast):
            return self._cast(self.new[value.operands[0]], value.dtype)
        if isinstance(value, ir.Apply):
            return self._operation(value)
        if isinstance(value, ir.Reduce):
            return self._reduction(value)
        if isinstance(value, ir.Gather):
            shift, guard = [None if each is None else self.new[each] for each in (value.shift, value.guard)]
            if shift is not None and value.dtype.kind == "c":
                shift = shift + shift
            value = value._replace(shift=_number(shift), guard=_number(guard))
        if isinstance(value, ir.Load | ir.Gather) and value.dtype.kind == "c":
            dtype = part_dtype(value.dtype)
            return Complex(*[self.add(value._replace(dtype=dtype, at=at)) for at in self._parts(value.at)])
        if value.dtype == FLOAT16:
            return self._from_half(self.add(value._replace(dtype=HALF_BITS)))
        return self.add(value)

    def _stores(self, store: ir.Store) -> list[ir.Store]:
        value = self.new[store.value]
        if isinstance(value, Complex):
            parts: Any = zip(self._parts(store.at), value)
            return [store._replace(at=at, value=part.number) for at, part in parts]
        is_half = self.kernel.values[store.value].dtype == FLOAT16 and value.is_float
        return [store._replace(value=(self._to_half(value) if is_half else value).number)]

    def _double(self, size: ir.Size, plus: int = 0) -> ir.Size:
        if (size, plus) not in self.doubled:
            self.doubled[size, plus] = ir.Size(len(self.sizes))
            self.sizes.append(2 * self.sizes[size.slot] + plus)
        return self.doubled[size, plus]

    def _parts(self, at: ir.Index) -> list[ir.Index]:
        steps = [(axis, 2 * step if isinstance(step, int) else self._double(step)) for axis, step in at.steps]
        return [ir.Index(self._double(at.offset, part), tuple(steps)) for part in range(2)]

    def _from_half(self, bits: _Traced) -> _Traced:
        value = self.apply(FLOAT32, "from_half", bits)
        self.half_bits[value.number] = bits
        return value

    def _to_half(self, value: _Traced) -> _Traced:
        if value.number in self.half_bits:
            return self.half_bits[value.number]
        return self.apply(HALF_BITS, "to_half", value if value.dtype == FLOAT64 else value.cast(FLOAT32))

    def _cast(self, value: Any, dtype: DType) -> Any:
        if isinstance(value, Complex):
            if dtype.kind == "c":
                return value.cast(part_dtype(dtype))
            value = complexes.is_nonzero(value) if dtype == BOOL else value.real
        if dtype.kind == "c":
            # The zero depends on the value: a loop that nothing needs would not run, nor would its stores.
            real = value.cast(part_dtype(dtype))
            return Complex(real, self.apply(real.dtype, "imag", real))
        return self._from_half(self._to_half(value)) if dtype == FLOAT16 else value.cast(dtype)

    def _operation(self, value: ir.Apply) -> Any:
        name, operands = value.operation, [self.new[each] for each in value.operands]
        if value.dtype.kind == "c" or isinstance(operands[0], Complex):
            return complexes.FORMULAS[name](*operands)
        if value.dtype != FLOAT16:
            return self.apply(value.dtype, name, *operands)
        if name == "copy":  # this and `where` move the bits as they are, whatever NaN they make
            return operands[0]
        if name == "where":
            return self._from_half(operands[0].where(*map(self._to_half, operands[1:])))
        wide = self.apply(FLOAT32, _OWN_FOR_HALVES.get(name, name), *operands)
        return wide if name in _EXACT else self._cast(wide, FLOAT16)

    def _reduction(self, value: ir.Reduce) -> Any:
        terms = [[self.new[each] for each in term] for term in value.terms]

        def reduced(dtype: DType, name: str, listed: Sequence[Sequence[_Traced]]) -> _Traced:
            numbers = tuple([tuple([each.number for each in term]) for term in listed])
            return self.add(value._replace(dtype=dtype, reducer=name, terms=numbers))

        if value.dtype == FLOAT16:  # as NumPy does along a row, it rounds only the result
            return self._cast(reduced(FLOAT32, value.reducer, terms), FLOAT16)
        if not isinstance(terms[0][0], Complex):
            return reduced(value.dtype, value.reducer, terms)
        flat = [[*number, *position] for number, *position in terms]
        if value.dtype.kind != "c":
            return reduced(value.dtype, f"complex_{value.reducer}", flat)
        dtype = part_dtype(value.dtype)
        if value.reducer in ("float_sum", "running_sum"):
            return Complex(*[reduced(dtype, value.reducer, [[t[part]] for t in flat]) for part in range(2)])
        return Complex(*[reduced(dtype, f"{part}_of_{value.reducer}", flat) for part in Complex._fields])

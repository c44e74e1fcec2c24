"""AVX-512's own instructions. Narrower values are padded to a register, so all widths give the same bits."""

from collections.abc import Callable, Sequence

import numpy

from .vectors import Vector

REGISTER_BYTES = 64
_USUAL_ROUNDING = "i32 4"
_INTEGER_SUFFIXES = {1: "qi", 2: "hi", 4: "d", 8: "q"}


def _by_register(instruction: Callable[..., Vector], *operands: Vector) -> Vector:
    lanes, width = max(each.lanes for each in operands), REGISTER_BYTES // operands[0].dtype.itemsize
    if lanes > width:
        halves = zip(*[each.splat(lanes).halves() for each in operands])
        low, high = (_by_register(instruction, *half) for half in halves)
        return low.shuffle(range(lanes), high)
    if lanes == width:
        return instruction(*[each.splat(width) for each in operands])
    if lanes == 1:
        return instruction(*[each.splat(width) for each in operands]).lane(operands[0].builder.literal(0))
    picks = [lane % lanes for lane in range(width)]
    return instruction(*[each.splat(lanes).shuffle(picks) for each in operands]).shuffle(range(lanes))


def _suffix(x: Vector) -> str:
    return "ps.512" if x.dtype.itemsize == 4 else "pd.512"


def _unmasked(name: str, *operands: Vector, options: Sequence[str] = ()) -> Vector:
    def instruction(x: Vector, *others: Vector) -> Vector:
        arguments = x, *others, *options, x, f"i{x.lanes} -1", _USUAL_ROUNDING
        return x.builder.call(f"llvm.x86.avx512.mask.{name}.{_suffix(x)}", x.dtype, x.lanes, *arguments)

    return _by_register(instruction, *operands)


def scale(x: Vector, n: Vector) -> Vector:
    """`x * 2**floor(n)`. An infinite n gives zero or infinity, even if x is NaN."""
    return _unmasked("scalef", x, n)


def exponent(x: Vector) -> Vector:
    """`floor(log2(abs(x)))`, also of subnormals, zeros and infinities."""
    return _unmasked("getexp", x)


def mantissa(x: Vector) -> Vector:
    """From 0.75 to 1.5, by a power of two. It is 1 for zeros and infinity, and NaN below zero."""
    return _unmasked("getmant", x, options=["i32 15"])


def inverse_root(x: Vector) -> Vector:
    """Within 2**-14 of `1 / sqrt(x)`, relatively."""

    def instruction(x: Vector) -> Vector:
        return x.builder.call(
            f"llvm.x86.avx512.rsqrt14.{_suffix(x)}", x.dtype, x.lanes, x, x, f"i{x.lanes} -1"
        )

    return _by_register(instruction, x)


def with_special_roots(roots: Vector, x: Vector) -> Vector:
    """Of doubles: `sqrt(x)` where x is zero, negative, infinite or NaN, and `roots` elsewhere."""

    def instruction(roots: Vector, x: Vector) -> Vector:
        # A digit for each class of x, from the lowest: two NaNs, 0, 1, -inf, inf, negative, positive.
        table = x.builder.literal(0x03130122).splat(x.lanes)
        arguments = roots, x, table, "i32 0", "i8 -1", _USUAL_ROUNDING
        return x.builder.call("llvm.x86.avx512.mask.fixupimm.pd.512", x.dtype, x.lanes, *arguments)

    return _by_register(instruction, roots, x)


def look_up(table: Sequence[float], index: Vector) -> Vector:
    """In a table that fills two registers, by the lowest bits of a float."""

    def instruction(x: Vector) -> Vector:
        low, high = (x.builder.literals(half, x.dtype) for half in (table[: x.lanes], table[x.lanes :]))
        name = f"llvm.x86.avx512.vpermi2var.{_suffix(x)}"
        return x.builder.call(name, x.dtype, x.lanes, low, x.bits(), high)

    return _by_register(instruction, index)


def permuted(table: Vector, index: Vector) -> Vector:
    """The entries of a table that fills four registers. An index out of range picks some other entry."""
    whole = numpy.dtype(f"u{table.dtype.itemsize}")
    name = f"llvm.x86.avx512.vpermi2var.{_INTEGER_SUFFIXES[whole.itemsize]}.512"
    pairs = [half.halves() for half in table.viewed(whole).halves()]

    def instruction(x: Vector) -> Vector:
        first, second = (x.builder.call(name, whole, x.lanes, low, x, high) for low, high in pairs)
        return (x < 2 * x.lanes).where(first, second)

    return _by_register(instruction, index.cast(whole)).viewed(table.dtype)

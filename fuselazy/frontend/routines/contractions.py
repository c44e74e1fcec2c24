"""Other ways to write a product that fuses."""

import functools
import math
import operator
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy

from ...graph.layout import iteration_order
from ...graph.terms import FLOAT16
from ...graph.views import SHORT_AXIS
from ..array import is_on_gpu, is_pending, is_recorded, layout_of, ndarray
from ..building import as_input, errors_are_trapped
from ..operands import axes_or_none, integers_or_none, is_integer, is_large, size_of
from ..products import (
    MAX_COLUMNS,
    MIN_WIDE_SIDE,
    PRODUCTS,
    are_streamed,
    has_no_blas,
    is_all_pairs,
    is_long,
    must_stay_lazy,
)
from .table import routine

MANY_TERMS = 1 << 21

_TERM = re.compile(r"[a-zA-Z ]*(\.\.\.)?[a-zA-Z ]*")


def _may_fuse(*operands: Any) -> bool:
    return any(is_long(each) or must_stay_lazy(each) for each in operands)


@routine("dot", "ndarray.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    is_matmul = (
        (_may_fuse(a, b) or is_all_pairs(a, b) or has_no_blas(a, b)) and out is None and numpy.ndim(b) <= 2
    )
    return PRODUCTS[numpy.matmul](a, b) if is_matmul else None


@routine("inner")
def inner(a: Any, b: Any, /) -> Any:
    is_matmul = type(a) is type(b) is ndarray and b.ndim <= 2 and a.shape[-1:] == b.shape[-1:]
    return dot(a, b.T) if is_matmul else None


@routine("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    """By squaring. Sums of integers are exact, so their order is free."""
    is_square = (
        type(a) is ndarray and a.ndim > 1 and a.shape[-1] == a.shape[-2] > MIN_WIDE_SIDE and is_large(a.size)
    )
    if not (is_square and is_integer(n) and n > 1 and a.dtype != FLOAT16 and has_no_blas(a, a)):
        return None
    power = a
    for bit in f"{n:b}"[1:]:
        power = power @ power @ a if bit == "1" else power @ power
    return power


@routine("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    if not (is_long(a) and is_long(b) and a.size == b.size and are_streamed([a, b])):
        return None
    return PRODUCTS[numpy.vecdot](a.reshape(-1), b.reshape(-1))


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str] | None:
    """A letter for each axis of the operands and of the result. None for a diagonal, and for a mistake."""
    inputs, arrow, output = subscripts.partition("->")
    if inputs.count(",") + 1 != len(ranks) or not all(map(_TERM.fullmatch, (*inputs.split(","), output))):
        return None
    terms, output = inputs.replace(" ", "").split(","), output.replace(" ", "")
    if not arrow:
        output = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    hidden = [rank - len(term.replace("...", "")) if "..." in term else 0 for term, rank in zip(terms, ranks)]
    spare = "".join([each for each in string.ascii_letters if each not in subscripts][: max(hidden)])
    if spare and "..." not in output:
        return None
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden)]
    output = output.replace("...", spare)
    is_simple = all(len(set(term)) == len(term) for term in (*terms, output))
    fits = list(map(len, terms)) == list(ranks) and set(output) <= set("".join(terms))
    return (terms, output) if is_simple and fits else None


def _is_large_and_pending(value: Any) -> bool:
    return type(value) is ndarray and is_pending(value) and is_large(value.size)


def _is_quicker_than_loops(terms: Sequence[str], arrays: Sequence[ndarray]) -> bool:
    """Than NumPy's own `einsum`, which has no BLAS: if it has many terms, or is one pass over much memory."""
    lengths: dict[str, int] = {}
    for term, array in zip(terms, arrays):
        lengths |= {letter: max(n, lengths.get(letter, 0)) for letter, n in zip(term, array.shape)}
    count = math.prod(lengths.values())
    spares_a_flush = any(map(_is_large_and_pending, arrays))
    if count <= SHORT_AXIS * max(array.size for array in arrays) and not spares_a_flush:
        return are_streamed(arrays)
    is_worth_it = count >= MANY_TERMS or spares_a_flush or are_streamed(arrays)
    return is_worth_it and all(array.size and array.dtype != FLOAT16 for array in arrays)


def _along(order: str, term: str, array: Any) -> Any:
    """With an axis for each of these letters."""
    arranged = array.transpose([term.index(letter) for letter in order if letter in term])
    return arranged[(*[slice(None) if letter in term else None for letter in order], ...)]


def _sum_of_products(factors: Sequence[Any], kept: int) -> Any:
    """Over all but the first axes. These lie in memory as all the factors together suggest."""
    dtype = numpy.result_type(*[each.dtype for each in factors])
    product = functools.reduce(operator.mul, [each.astype(dtype, copy=False) for each in factors])
    total = product.sum(tuple(range(kept, product.ndim)), dtype)
    if kept < 2:
        return total
    slowest_first = iteration_order([layout_of(each).broadcast(product.shape) for each in factors])
    axes = [axis for axis in slowest_first if axis < kept]
    return total.transpose(axes).copy("C").transpose(numpy.argsort(axes).tolist())


@routine("einsum")
def einsum(*operands: Any, **options: Any) -> Any:
    may_have_many = math.prod(map(size_of, operands)) >= MANY_TERMS
    is_candidate = may_have_many or any(map(_is_large_and_pending, operands)) or _may_fuse(*operands)
    if not is_candidate or options.keys() - {"optimize"} or errors_are_trapped():
        return None
    subscripts, *arrays = operands[0], *map(as_input, operands[1:])
    if type(subscripts) is not str or any(type(array) is not ndarray for array in arrays):
        return None
    if (parsed := _parse(subscripts, [array.ndim for array in arrays])) is None:
        return None
    terms, output = parsed
    letters = "".join(dict.fromkeys("".join(terms)))
    is_plain = options.get("optimize", False) is False
    if any(map(must_stay_lazy, arrays)):
        is_worth_it = is_plain or any(map(is_recorded, arrays)) or len(letters) == max(map(len, terms))
    else:  # with `optimize`, NumPy lays out the result as its calls to BLAS happen to
        is_worth_it = is_plain and _is_quicker_than_loops(terms, arrays)
    if not is_worth_it:
        return None
    if len(arrays) == 1 and len(output) == len(letters):  # NumPy gives a view
        return arrays[0].transpose([terms[0].index(letter) for letter in output])
    order = output + "".join(letter for letter in letters if letter not in output)
    return _sum_of_products([_along(order, term, array) for term, array in zip(terms, arrays)], len(output))


def _would_be_copied(array: ndarray) -> bool:
    """For BLAS, into far more memory than it takes now, as sliding windows would."""
    return must_stay_lazy(array) or (is_long(array) and not layout_of(array).is_nested)


def _is_quicker_fused(large: ndarray, other: ndarray, terms: int) -> bool:
    """Than by BLAS, with so many terms in each sum. Very few make a mix of channels, as of an image's."""
    is_whole = large.dtype.kind in "iu" and numpy.promote_types(large.dtype, other.dtype).kind in "iu"
    if is_whole and not any(must_stay_lazy(each) or is_on_gpu(each) for each in (large, other)):
        return True
    if _would_be_copied(large):
        return other.size <= MAX_COLUMNS * terms
    return max(terms, other.size // terms) <= SHORT_AXIS and are_streamed([large, other])


def _paired_axes(axes: Any, first: int, second: int) -> list[list[int]] | None:
    """Those that `tensordot` sums over, for arrays of these ranks. None for a mistake."""
    if is_integer(axes):
        axes = list(range(-axes, 0)), list(range(axes))
    if type(axes) not in (list, tuple) or len(axes) != 2:
        return None
    paired = []
    for listed, rank in zip(axes, (first, second)):
        if not (places := axes_or_none(integers_or_none(listed) or (), rank)):
            return None
        paired.append(places)
    return paired


@routine("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if not _may_fuse(a, b) or errors_are_trapped():
        return None
    a, b = as_input(a), as_input(b)
    if not type(a) is type(b) is ndarray or (paired := _paired_axes(axes, a.ndim, b.ndim)) is None:
        return None
    lengths = [[array.shape[axis] for axis in each] for array, each in zip((a, b), paired)]
    if lengths[0] != lengths[1] or FLOAT16 in (a.dtype, b.dtype) or not (a.size and b.size):
        return None
    summed, kept = len(paired[0]), a.ndim + b.ndim - 2 * len(paired[0])
    if not kept or not any(_is_quicker_fused(x, y, math.prod(lengths[0])) for x, y in [(a, b), (b, a)]):
        return None
    arrays: list[Any] = [a, b]
    a, b = (numpy.moveaxis(array, each, range(-summed, 0)) for array, each in zip(arrays, paired))
    spread = a[(..., *[None] * (b.ndim - summed), *[slice(None)] * summed)]
    return _sum_of_products([spread, b], kept).copy("C")

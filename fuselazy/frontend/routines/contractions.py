"""Other ways to write a product with a pending expansion."""

from typing import Any

import numpy

from ..array import is_recorded, ndarray
from ..building import as_input, errors_are_trapped
from ..products import PRODUCTS, must_stay_lazy
from .table import routine


@routine("dot", "ndarray.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    is_matmul = (must_stay_lazy(a) or must_stay_lazy(b)) and out is None and numpy.ndim(b) <= 2
    return PRODUCTS[numpy.matmul](a, b) if is_matmul else None


@routine("einsum")
def einsum(*operands: Any, **options: Any) -> Any:
    """With letters for all axes, and none twice in an operand. One must have them all, or need a gradient."""
    if not any(map(must_stay_lazy, operands)) or options.keys() - {"optimize"} or errors_are_trapped():
        return None
    subscripts, *arrays = operands[0], *map(as_input, operands[1:])
    if type(subscripts) is not str or any(type(array) is not ndarray for array in arrays):
        return None
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "".join(sorted(letter for letter in inputs if letter != "," and inputs.count(letter) == 1))
    is_needed = any(map(is_recorded, arrays))
    letters = "".join(dict.fromkeys("".join(terms))) if is_needed else max(terms, key=len)
    is_simple = all(len(set(term)) == len(term) and set(term) <= set(letters) for term in (*terms, output))
    if not (is_simple and letters.isalpha() and list(map(len, terms)) == [a.ndim for a in arrays]):
        return None
    if len(arrays) == 1 and len(output) == len(letters):  # NumPy gives a view
        return arrays[0].transpose([terms[0].index(letter) for letter in output])
    dtype = numpy.result_type(*[array.dtype for array in arrays])
    order = output + "".join(letter for letter in letters if letter not in output)
    product = None
    for term, array in zip(terms, arrays):
        arranged = array.transpose([term.index(letter) for letter in order if letter in term])
        arranged = arranged[tuple([slice(None) if letter in term else None for letter in order])]
        product = arranged.astype(dtype, copy=False) if product is None else product * arranged
    assert product is not None
    return product.sum(tuple(range(len(output), len(order))), dtype)

"""`cov` and `corrcoef`. Kernels centre the variables, and multiply a few of them; BLAS multiplies more."""

from typing import Any

import numpy

from ...graph.terms import FLOAT64
from ..operands import as_source, is_lazy
from ..products import is_long, must_stay_lazy
from .table import routine


def _variables(table: Any, by_rows: bool) -> Any:
    """One in each row. None if NumPy should look at it."""
    array = as_source(table)
    if array is None or array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        return None
    if array.ndim == 1:
        return array[None]
    if by_rows:
        return array
    return array.T if len(array) > 1 else None  # NumPy turns a lone row of `m`, but not one of `y`


@routine("cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *weights: Any,
    **others: Any,
) -> Any:
    if not any(is_lazy(each) and (is_long(each) or must_stay_lazy(each)) for each in (m, y)):
        return None
    if weights or others or not {type(rowvar), type(bias)} <= {bool, int}:
        return None
    tables = [_variables(each, rowvar) for each in ([m] if y is None else [m, y])]
    if any(each is None for each in tables) or not (ddof is None or type(ddof) is int):
        return None
    count = tables[0].shape[1]
    freedom = count - (int(not bias) if ddof is None else ddof)
    if freedom <= 0 or tables[-1].shape[1] != count:
        return None
    tables = [each - each.mean(1, FLOAT64, keepdims=True) for each in tables]
    centred = tables[0] if y is None else numpy.concatenate(tables)
    products = centred @ centred.T
    return (products * (1 / freedom)).squeeze()


@routine("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *more: Any, **others: Any) -> Any:
    if more or others or (matrix := cov(x, y, rowvar)) is None:
        return None
    if not matrix.ndim:
        return matrix / matrix
    spreads = numpy.sqrt(matrix.diagonal())
    return (matrix / spreads[:, None] / spreads).clip(-1, 1)

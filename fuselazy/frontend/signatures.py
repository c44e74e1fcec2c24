"""The dtypes in which NumPy does an elementwise operation."""

import functools
from typing import Any

import numpy

from ..graph.complexes import ROUGH_IN_DOUBLES
from ..graph.operations import FUSED_UFUNCS
from ..graph.terms import FUSED_DTYPES, DType

# The cache's keys name these by strings, since a dtype compares equal to `int`, to `float` or to None.
WEAK = {"int": int, "float": float, "complex": complex, "none": None}


@functools.lru_cache(maxsize=1024)
def signature_of(ufunc: numpy.ufunc, casting: str, dtype: Any, *operands: Any) -> tuple[DType, ...] | None:
    """The dtypes of NumPy's loop, if a kernel can do it. Where NumPy has no loop, this raises its error."""
    fixed = {} if isinstance(dtype, str) else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    operands = tuple([WEAK[each] if isinstance(each, str) else each for each in operands])
    signature = ufunc.resolve_dtypes(operands, casting=casting, **fixed)  # type: ignore[arg-type]
    if casting == "unsafe" and any(
        numpy.dtype(given).kind == "c" and taken.kind in "iuf"
        for given, taken in zip(operands, signature[: ufunc.nin])
    ):
        return None  # NumPy warns of it
    if signature[0].char == "D" and ufunc.__name__ in ROUGH_IN_DOUBLES:
        return None
    kinds = FUSED_UFUNCS[ufunc].kinds
    return signature if FUSED_DTYPES.issuperset(signature) and signature[0].kind in kinds else None

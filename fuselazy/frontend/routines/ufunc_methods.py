"""The methods of ufuncs that fuse. Each takes NumPy's ufunc first."""

from typing import Any

import numpy

from ..elementwise import lazy_outer
from ..list_reductions import folded, is_worth_fusing
from ..reductions import UFUNC_REDUCTIONS, lazy_reduce
from .table import routine

_FOLDING = {getattr(numpy, name) for name in UFUNC_REDUCTIONS}


@routine("ufunc.reduce")
def reduce(ufunc: numpy.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and ufunc in _FOLDING and is_worth_fusing(args[0]):
        return folded(ufunc, args[0], {"axis": 0, **kwargs})
    return lazy_reduce(ufunc, *args, **kwargs)


routine("ufunc.outer")(lazy_outer)

"""The ways to ask for the positions of a mask's true elements."""

from typing import Any

from .. import positions
from ..operands import is_lazy
from .table import routine

routine("nonzero", "ndarray.nonzero")(positions.nonzero)


@routine("flatnonzero")
def flatnonzero(a: Any) -> Any:
    found = positions.nonzero(a.reshape(-1)) if is_lazy(a) else None
    return found and found[0]

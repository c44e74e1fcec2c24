"""The table of NumPy's functions that are composed from our primitives."""

from collections.abc import Callable
from typing import Any, TypeVar

from .. import fallback
from ..placement import with_device
from ..unsettled import current, has_unsettled, settled

F = TypeVar("F", bound=Callable[..., Any])

# By their names under `numpy`, such as `roll`, `linalg.norm` or `ndarray.take`.
ROUTINES: dict[str, Callable[..., Any]] = {}
_NOTHING = object()


def routine(*names: str) -> Callable[[F], F]:
    """Register a function that takes NumPy's arguments, and returns None where NumPy should do the work."""

    def register(attempt: F) -> F:
        ROUTINES.update(dict.fromkeys(names, attempt))
        return attempt

    return register


def done(answer: Any) -> Any:
    """What a routine returns when its work is done, and NumPy's answer may itself be None."""
    return _NOTHING if answer is None else answer


def given(answer: Any) -> Any:
    """What the user gets for a routine's answer."""
    return None if answer is _NOTHING else answer


def or_else(
    attempt: Callable[..., Any], eager: Callable[..., Any], writes_from: int = 0
) -> Callable[..., Any]:
    """Few routines know `x[mask]` or `z.real`, so they get a second try with ordinary arrays.

    The arguments before `writes_from` may then be copies: nothing may write to those, or return a view.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        may_retry = has_unsettled(args)
        answer = attempt(*args, **kwargs)
        if answer is None and may_retry:
            answer = attempt(*map(current, args[:writes_from]), *map(settled, args[writes_from:]), **kwargs)
        return eager(*args, **kwargs) if answer is None else given(answer)

    return function


def on_any_device(attempt: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    """It falls back by itself, since NumPy's result must go to the device too."""
    return with_device(or_else(attempt, lambda *args, **kwargs: fallback.call(eager, args, kwargs)))

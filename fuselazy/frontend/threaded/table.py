"""NumPy's functions that have a threaded form, which the fallback takes in their place."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy

from . import compressing, segments, sorts, transforms
from .pieces import MIN_SIZE, PieceFailed

_signature = functools.cache(inspect.signature)


def _threaded(attempt: Callable[..., Any], whole: Callable[..., Any]) -> Callable[..., Any]:
    """An attempt writes to no argument. NumPy does the call if it has others, or the attempt gives None."""

    def takes(args: Any, kwargs: Any) -> bool:
        try:
            _signature(attempt).bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    def function(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is numpy.ndarray and args[0].size >= MIN_SIZE and takes(args, kwargs):
            with contextlib.suppress(PieceFailed):
                if (answer := attempt(*args, **kwargs)) is not None:
                    return answer
        return whole(*args, **kwargs)

    return function


def _table() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {}
    attempts = compressing.ATTEMPTS | segments.ATTEMPTS | sorts.ATTEMPTS | transforms.ATTEMPTS
    for name, attempt in attempts.items():
        whole = operator.attrgetter(name)(numpy)
        table |= {
            each: _threaded(attempt, each) for each in (whole, getattr(whole, "_implementation", whole))
        }
    return table


THREADED = _table()

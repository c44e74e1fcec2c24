"""Locks that no Ctrl-C can leave held.

Python 3.13 and 3.14 skip the exit of a `with` block if the interrupt lands at the jump back of some loops,
and 3.14 also if it lands right after the entry. They do still drop the block's `__exit__`. So there that is
a *hold* on the lock, which lets go when it is called, or else when it is freed. No Python code runs on any
of these ways, since a signal could land in it.
"""

import itertools
import operator
import sys
from typing import Any, Self, TypeVar, cast

Lock = TypeVar("Lock")

SKIPS_EXITS = (3, 13) <= sys.version_info < (3, 15)

_do_nothing: Any = "".format  # a built-in that takes any arguments, and returns something false


class _Hold(list[Any]):
    """`_do_nothing`, the lock's `release` and its exit. A call takes the last, and so disarms the second."""

    __call__ = property(list.pop)
    __del__ = property(operator.itemgetter(-2))


class Holds(map):  # type: ignore[type-arg]
    """Stands in for a lock. Each step waits for it, and a `with` takes a step by looking up its exit."""

    __enter__ = _do_nothing
    __exit__ = property(next)
    _lock: Any

    def __new__(cls, lock: Any) -> Self:
        ways = itertools.repeat((_do_nothing, lock.release, lock.__exit__))
        holds = super().__new__(cls, _Hold, itertools.compress(ways, iter(lock.acquire, None)))
        holds._lock = lock
        return holds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


def guarded(lock: Lock) -> Lock:
    """Every lock that the main thread takes by `with` has to come through here."""
    return cast(Lock, Holds(lock)) if SKIPS_EXITS else lock

"""The cell that an array and all its views share."""

import itertools
import sys
import weakref
from typing import Any, Protocol

from .buffers import Buffer
from .nodes import Node


class Loan(Protocol):
    """Borrowed memory that a storage stands for."""

    buffer: Buffer

    def settle(self, storage: "Storage") -> None:
        """Put the storage's value in that memory, and part every other node from it."""


class Seal:
    """One more holder of a node. Nothing is written to that in place while this lives, so a check lasts."""

    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node) -> None:
        self.node = node


class Storage:
    """Holds the current value. A write puts a new node here, so earlier expressions keep the old one."""

    __slots__ = ("__weakref__", "growth", "loan", "node", "owner", "seal", "viewer")

    growth: tuple[int, int]  # if it is another with a little added: along which axis, and how often in a row
    seal: Seal | None  # until a write comes

    def __init__(self, node: Node) -> None:
        self.node = node
        self.loan: Loan | None = None
        self.owner: weakref.ref[Any] | None = None  # the array that views report as their `base`
        self.viewer: weakref.ref[Any] | None = None  # the array most recently made as a view
        if node.buffer is None:
            waiting[weakref.ref(self, forget)] = None

    def put(self, node: Node) -> None:
        if node.buffer is None:
            waiting.setdefault(weakref.ref(self, forget))
        self.node, self.seal = node, None

    def is_sole_holder(self) -> bool:
        """Whether no lazy copy, pending reader or running kernel refers to the node, and no seal."""
        return sys.getrefcount(self.node) == 2

    def writable_buffer(self) -> Buffer | None:
        """The buffer, if a write may land in it at once. It breaks the seal. Call it under the graph lock."""
        buffer, self.seal = self.node.buffer, None
        if buffer is None or (self.loan is not None and buffer is not self.loan.buffer):
            return None
        return buffer if buffer.is_exported() or (buffer.lender is None and self.is_sole_holder()) else None


# In order of creation. The callback is a built-in, in which no Ctrl-C can land and be lost.
waiting: dict[weakref.ref[Storage], None] = {}
forget = waiting.pop


def _newest(count: int) -> list[weakref.ref[Storage]]:
    """In one call. Arrays come and go without the lock, which can crash a reverse iterator that waits."""
    return [*itertools.islice(itertools.chain.from_iterable(map(reversed, [waiting])), count)]


def pending_storages(newest: int | None = None) -> list[Storage]:
    """The live storages that wait for a flush. Call it under the graph lock."""
    found = []
    # A reference that outlived its entry would call `forget` in vain, so none is held while entries go.
    # `waiting.copy()` may collect garbage halfway on Python 3.11, and then gives a broken dict.
    for storage in [reference() for reference in (list(waiting) if newest is None else _newest(newest))]:
        if storage is not None and storage.node.buffer is None:
            found.append(storage)
        elif storage is not None:
            del waiting[weakref.ref(storage)]
    return found

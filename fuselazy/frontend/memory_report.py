"""`memory_report`: which variables keep memory alive."""

import gc
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from ..graph.nodes import Node, lock
from ..runtime.pool import Pool
from ..runtime.stats import stats
from .array import ndarray
from .intake import root_of
from .masks import Selected, selection_of

MAX_ROWS = 20
MAX_NESTING = 5  # of containers and attributes
UNNAMED = "(other arrays)"

Blocks = dict[int, int]  # sizes in bytes, by an identity

_NOT_SEARCHED = (types.ModuleType, type, types.FunctionType, types.FrameType)


class Report(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def _is_array(value: Any) -> bool:
    """One of ours, or NumPy's view of our memory."""
    kind = type(value)
    return kind is ndarray or kind is Selected or (kind is numpy.ndarray and Pool.is_leased(root_of(value)))


def _behind(value: Any) -> Any:
    """From Python 3.12 on, `numpy.asarray` takes a buffer, which holds our array itself."""
    base: Any = root_of(value).base if type(value) is numpy.ndarray else None
    holders = gc.get_referents(base.obj) if type(base) is memoryview else ()
    return next(filter(_is_array, holders), value)


def _arrays_in(value: Any, seen: set[int]) -> Iterator[Any]:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        fresh = {id(each): each for each in map(_behind, level) if id(each) not in seen}
        seen.update(fresh)
        yield from filter(_is_array, fresh.values())
        others = [each for each in fresh.values() if not _is_array(each)]
        level = gc.get_referents(*[each for each in others if not issubclass(type(each), _NOT_SEARCHED)])


def _held_by(arrays: list[Any]) -> tuple[Blocks, Blocks]:
    """The memory that has their values, and the inputs of those that are pending."""
    own: Blocks = {}
    inputs: Blocks = {}
    nodes: list[tuple[Node, Blocks]] = []
    for array in arrays:
        if selection := selection_of(array):
            nodes += [(selection.values[0], inputs), (selection.mask[0], inputs)]
        elif (host := array if type(array) is numpy.ndarray else array._host) is not None:
            own[id(root_of(host))] = root_of(host).nbytes
        else:
            nodes.append((array._storage.node, own))
    seen = set()
    for node, blocks in nodes:
        if (buffer := node.buffer) is not None:
            blocks[id(buffer if buffer.flat is None else root_of(buffer.flat))] = buffer.nbytes
        elif node not in seen:
            seen.add(node)
            nodes += [(operand, inputs) for operand in node.operands]
    return own, inputs


def _megabytes(count: int) -> str:
    return f"{count / 2**20:.1f} MiB"


def memory_report(variables: Mapping[str, Any] | None = None) -> str:
    """A table of the variables that keep array memory alive, largest first. Nothing is computed.

    It searches `variables`, such as `locals()`, or else the caller's globals, and looks inside containers
    and attributes. `values` is the memory of computed arrays; a view counts all that it keeps alive.
    `pending inputs` is what only pending work still needs, which `flush` would free.
    """
    if variables is None:
        variables = sys._getframe(1).f_globals
    elif not isinstance(variables, Mapping):
        raise TypeError(f"expected a mapping of names to values, but got a {type(variables).__name__}")
    seen = {id(variables)}
    # An array that has a name of its own goes under that, and not under a container.
    named = sorted(variables.items(), key=lambda item: not _is_array(item[1]))
    groups = {str(name): list(_arrays_in(value, seen)) for name, value in named}
    groups[UNNAMED] = [each for each in gc.get_objects() if _is_array(each) and id(each) not in seen]
    with lock:
        held = {name: _held_by(arrays) for name, arrays in groups.items() if arrays}
    owned = {block for own, _ in held.values() for block in own}
    rows = [
        (sum(own.values()), sum(size for block, size in inputs.items() if block not in owned), name)
        for name, (own, inputs) in held.items()
    ]
    rows = sorted((row for row in rows if row[0] + row[1]), key=lambda row: -row[0] - row[1])
    now = stats()
    lines = [f"{_megabytes(now.bytes_in_use)} in use, {_megabytes(now.bytes_cached)} cached"]
    lines.append(f"{'values':>12} {'pending inputs':>15} {'arrays':>7}  variable")
    for values, inputs, name in rows[:MAX_ROWS]:
        lines.append(f"{_megabytes(values):>12} {_megabytes(inputs):>15} {len(groups[name]):>7}  {name}")
    if len(rows) > MAX_ROWS:
        lines.append(f"and {len(rows) - MAX_ROWS} smaller variables")
    return Report("\n".join(lines))

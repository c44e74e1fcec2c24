"""The outline of a pending graph: all that the planner may know of it, as one hashable value.

It holds no scalar's value and no address. It does hold every shape, offset and liveness flag, so a plan
that was made for an equal outline is right by construction.
"""

import sys
from collections.abc import Sequence

from .nodes import Form, Kind, Node, pending_beneath
from .periods import in_program_order, is_loop

ROOT = 1  # it must be stored
HELD = 2  # something outside this graph refers to it: an array, another pending node, a NumPy view
EXPANSION = 4
DIGEST_SHIFT = 3  # the node's digest lies above the other flags, and its age above that
MAX_DIGEST = 0xFFFF
AGE_SHIFT = DIGEST_SHIFT + MAX_DIGEST.bit_length()
MAX_AGE = 4
LOOP_DEPTH = 32  # a deeper formula may come from a loop

Entry = tuple[Form, tuple[int, ...], int]  # a form, the positions of its operands, and flags
Outline = tuple[Entry, ...]


def _positions_in_loop(roots: Sequence[Node]) -> dict[Node, int]:
    """Round by round. Empty if they do not come from a loop."""
    steps = in_program_order(pending_beneath(roots, ()))
    position: dict[Node, int] = {}
    for node in steps if is_loop(steps) else ():
        for operand in node.operands:
            if operand not in position:
                position[operand] = len(position)
        position[node] = len(position)
    return position


def _positions(roots: Sequence[Node]) -> dict[Node, int]:
    """Each node's place in an order that has operands first."""
    position: dict[Node, int] = {}
    for root in roots:
        if root.depth > LOOP_DEPTH and root.form.kind is not Kind.ASSIGN:
            position = _positions_in_loop(roots)
            break
    stack = list(roots[::-1])
    while stack:
        for operand in stack[-1].operands:
            if operand not in position:
                if operand.operands:
                    stack.append(operand)
                    break
                position[operand] = len(position)
        else:
            position.setdefault(stack.pop(), len(position))
    return position


# What a count shows for an object that only a list and a dict refer to.
_OURS = next(map(sys.getrefcount, [object()])) + 1


def outline_of(roots: Sequence[Node]) -> tuple[Outline, list[Node]]:
    """The outline, and the node of each entry. Call it under the graph lock.

    A reference that is not one of the graph's own edges comes from outside. A stray one in a caller's
    variable can cost a buffer, but never a wrong result.
    """
    position = _positions(roots)
    nodes = list(position)
    counts = list(map(sys.getrefcount, nodes))
    entries: list[Entry] = []
    for node in reversed(nodes):  # by its turn, its readers have taken their edges off its count
        form, count = node.form, counts.pop()
        if node.operands:
            operands: tuple[int, ...] = ()
            for operand in node.operands:
                operands += (index := position[operand],)
                counts[index] -= 1
            flags = EXPANSION if form.size > 2 * node.source else 0
            if node.age:
                flags |= node.age << AGE_SHIFT | node.digest << DIGEST_SHIFT
            entries.append((form, operands, flags | HELD if count > _OURS else flags))
        elif (buffer := node.buffer) is None:
            entries.append((form, (), 0))
        else:
            is_held = count > _OURS or buffer.lender is not None or buffer.is_viewed()
            entries.append((form, (), node.digest << DIGEST_SHIFT | (HELD if is_held else 0)))
    entries.reverse()
    for root in roots:
        form, places, flags = entries[position[root]]
        entries[position[root]] = form, places, flags & EXPANSION | ROOT | HELD
    return tuple(entries), nodes

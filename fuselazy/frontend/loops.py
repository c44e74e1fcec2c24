"""Where to cut a user's loop whose graph has grown too deep, and what to compute there."""

import sys
from collections.abc import Iterable
from types import FrameType

from ..graph.nodes import DEEP, MAX_STORED_EXPANSION, Node, lock
from ..graph.storage import pending_storages
from ..runtime.flush import compute

MAX_FRAMES = 24  # most are our own
MAX_STATE = 12  # arrays
MAX_SEARCHED = 64  # of the newest arrays, so that a long history does not slow every cut
LAST_ROUND = 32  # levels
MIN_OWN_WORK = 8  # nodes; an array with fewer may be only a by-product that is never read


def has_come_round(node: Node) -> bool:
    """Whether the user's code has jumped back since it built this deep node. It may now be in a helper.

    A loop that is cut there is cut at the same place each time, and so compiles no new kernels.
    """
    built_in, built_at = node.origin
    frame: FrameType | None = sys._getframe(1)
    for _ in range(MAX_FRAMES):
        if frame is None:
            break
        if frame.f_code is built_in:
            return frame.f_lasti <= built_at
        frame = frame.f_back
    return False


def _pending_beneath(roots: Iterable[Node], known: set[Node]) -> set[Node]:
    found, stack = set(), list(roots)
    while stack:
        if (node := stack.pop()).operands and node not in known and node not in found:
            found.add(node)
            stack += node.operands
    return found


def _is_alike(other: Node, node: Node) -> bool:
    is_giant = other.is_expansion and other.form.nbytes > MAX_STORED_EXPANSION
    is_as_deep = other.form.size == node.form.size and 2 * other.depth > node.depth
    return is_as_deep and not is_giant and other.deferred is None and other is not node


def _state(node: Node) -> list[Node]:
    """The node, and the other arrays that the loop carries. Left out, they would do its work again."""
    alike = {each.node: None for each in pending_storages(MAX_SEARCHED) if _is_alike(each.node, node)}
    state, known = {node: LAST_ROUND}, _pending_beneath([node], set()) if alike else set()
    for other in sorted(alike, key=lambda each: each.depth):
        own = _pending_beneath([other], known)
        sources = {each for part in own for each in part.operands}.difference(own, state)
        carries_on = any(each.depth > node.depth - LAST_ROUND for each in sources)
        if not own or len(own) >= MIN_OWN_WORK or carries_on:
            state[other] = len(own)
            known |= own
    # What needs the most goes first. The kernel then has its values round by round, and can be rolled up.
    return sorted(state, key=lambda each: -state[each]) if len(state) <= MAX_STATE else [node]


def measure_again(nodes: Iterable[Node]) -> None:
    """Their depths, after a flush beneath them."""
    with lock:
        for node in sorted(nodes, key=lambda node: node.depth):
            node.depth = max([each.depth + 1 for each in node.operands], default=0)


def cut(node: Node) -> None:
    with lock:
        state = _state(node)
    compute(state)
    with lock:
        left = [each.node for each in pending_storages(MAX_SEARCHED) if each.node.depth > DEEP // 2]
        measure_again(_pending_beneath(left, set()))

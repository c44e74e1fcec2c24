"""Pending arrays that nobody asked for, but that a flush takes along to save memory."""

import itertools
import operator
import sys
from collections.abc import Sequence

from ..graph.nodes import Kind, Node
from ..graph.outline import HELD, Outline
from ..graph.storage import pending_storages, waiting
from ..planner.choices import is_small_part
from ..planner.pieces import overwritten

MAX_KEPT_BYTES = 32 << 20
MANY_KEPT_BYTES = 128 << 20  # past this, an array counts as small beside all of them together

MAX_READERS = 256  # of the newest arrays

MIN_UPDATE_BYTES = 2 << 20
MAX_UPDATE_NODES = 16
MAX_SEARCHED = 8  # of the newest arrays

_APPLY = Kind.APPLY
_operands = operator.attrgetter("operands")
_OURS = next(map(sys.getrefcount, {object(): None}))  # what a count shows for a key of one dict


def small_readers(kept: Sequence[int], roots: Sequence[Node], device: str) -> list[Node]:
    """If a plan would keep many old values of these sizes: the small arrays that may be holding them."""
    if sum(kept) <= MAX_KEPT_BYTES:
        return []
    limit, asked = (sum if sum(kept) > MANY_KEPT_BYTES else max)(kept) // 2, set(roots)
    pending = [storage.node for storage in pending_storages() if storage.node.device == device]
    unasked = [node for node in pending if node not in asked and not node.fed_reduction]
    return [node for node in unasked if node.form.nbytes <= limit]


def before_planning(outline: Outline, nodes: Sequence[Node], device: str) -> list[Node]:
    if len(waiting) < 2:  # most flushes have nothing beside them
        return []
    return _updates(nodes, device) or _early_readers(outline, nodes, device)


def _early_readers(outline: Outline, nodes: Sequence[Node], device: str) -> list[Node]:
    """Those for whose sake a small write would copy its array, if they are far less work than that."""
    if not (pinned := [old for old in overwritten(outline) if outline[old][2] & HELD]):
        return []
    flushed, size = set(nodes), max(nodes[entry].form.size for entry in pinned)
    reads = dict.fromkeys(nodes, False) | {nodes[entry]: True for entry in pinned}
    found: dict[Node, None] = {}
    for storage in pending_storages(MAX_READERS):
        root = storage.node
        written = root.form.distinct[0] if root.form.kind is Kind.ASSIGN else root.form.size
        is_cheap = is_small_part(written, size) and not root.fed_reduction and root.deferred is None
        if is_cheap and root not in flushed and root.device == device and _reaches(root, reads):
            found[root] = None
    return list(found)


def _reaches(root: Node, known: dict[Node, bool]) -> bool:
    """Whether it is made from a node that is marked True. Every node on the way gets its own mark."""
    stack = [root]
    while stack:
        operands = stack[-1].operands
        if unknown := [operand for operand in operands if operand not in known]:
            stack += unknown
        else:
            known.setdefault(stack.pop(), any(map(known.__getitem__, operands)))
    return known[root]


def _inputs(root: Node, flushed: Sequence[Node]) -> dict[Node, int]:
    """Of a short elementwise formula: its edges to computed values of its size. Empty for any other."""
    own, edges = [root], dict[Node, int]()
    for node in own:
        if node.form.kind is not _APPLY or node in flushed or len(own) > MAX_UPDATE_NODES:
            return {}
        for operand in node.operands:
            if operand.operands:
                if operand not in own:
                    own.append(operand)
            elif operand.buffer is not None and operand.form.size == root.form.size:
                edges[operand] = edges.get(operand, 0) + 1
    return edges


def _frees_memory(root: Node, nodes: Sequence[Node]) -> bool:
    """Whether it would be the last to hold two of its inputs, of which the flush reads at least one."""
    edges = _inputs(root, nodes)
    if len(edges) < 2 or edges.keys().isdisjoint(nodes):
        return False
    # The list of nodes refers to each of them too.
    in_flush = list(map([*itertools.chain(nodes, *map(_operands, nodes))].count, edges))
    counts = zip(list(map(sys.getrefcount, edges)), edges.values(), in_flush)
    dying = [shared > 0 for count, own, shared in counts if count - own - shared == _OURS]
    return len(dying) > 1 and True in dying


def _updates(nodes: Sequence[Node], device: str) -> list[Node]:
    """Such as a solver's `x += step * p`, which would alone keep its old value and an input of this flush.

    Now it shares the pass over that input, whose memory a result can then take. `nodes` are the flush's.
    """
    found: dict[Node, None] = {}
    for storage in pending_storages(MAX_SEARCHED):
        root = storage.node
        is_beside = root not in nodes and root.device == device
        if is_beside and root.form.nbytes >= MIN_UPDATE_BYTES and _frees_memory(root, nodes):
            found[root] = None
    return list(found)

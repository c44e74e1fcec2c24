"""Pending arrays that nobody asked for, but that a flush takes along to save memory."""

import itertools
import operator
import sys
from collections.abc import Sequence

from ..graph.nodes import Kind, Node, pending_beneath
from ..graph.outline import HELD, Outline
from ..graph.storage import pending_storages, waiting
from ..planner.choices import MIN_COPIED_BYTES, is_small_part
from ..planner.pieces import overwritten

MAX_KEPT_BYTES = 32 << 20
MANY_KEPT_BYTES = 128 << 20  # past this, an array counts as small beside all of them together

MAX_READERS = 256  # of the newest arrays
MAX_VISITS = 2048  # nodes, beneath all of them
MAX_LARGER = 4  # times the array that would be copied

MIN_UPDATE_BYTES = 2 << 20
MAX_UPDATE_NODES = 16
MAX_SEARCHED = 8  # of the newest arrays

_APPLY = Kind.APPLY
_operands, _nbytes = operator.attrgetter("operands"), operator.attrgetter("form.nbytes")
_OURS = next(map(sys.getrefcount, {object(): None}))  # what a count shows for a key of one dict


def small_readers(
    kept: Sequence[int], nodes: Sequence[Node], roots: Sequence[Node], device: str
) -> list[Node]:
    """If a plan would keep many old values in these entries: the small arrays that may be holding them."""
    if sum([nodes[entry].form.nbytes for entry in kept]) <= MAX_KEPT_BYTES:
        return []
    pending = dict.fromkeys([storage.node for storage in pending_storages() if storage.node.device == device])
    # An array's present value, such as a solver's state, would be kept whatever else is computed.
    old = [nodes[entry].form.nbytes for entry in kept if nodes[entry] not in pending]
    if sum(old) <= MAX_KEPT_BYTES:
        return []
    limit, asked = (sum if sum(old) > MANY_KEPT_BYTES else max)(old) // 2, set(roots)
    unasked = [node for node in pending if node not in asked and not node.fed_reduction]
    return [node for node in unasked if node.form.nbytes <= limit]


def before_planning(outline: Outline, nodes: Sequence[Node], device: str) -> list[Node]:
    if len(waiting) < 2 or max(map(_nbytes, nodes), default=0) < MIN_COPIED_BYTES:  # as for most flushes
        return []
    return _updates(nodes, device) or _early_readers(outline, nodes, device)


def _early_readers(outline: Outline, nodes: Sequence[Node], device: str) -> list[Node]:
    """Those for whose sake a small write would copy its array, unless they take more memory than that."""
    if not (pinned := {nodes[old] for old in overwritten(outline) if outline[old][2] & HELD}):
        return []
    flushed, size = set(nodes), max(node.form.size for node in pinned)
    found: dict[Node, None] = {}
    visits = MAX_VISITS
    for storage in pending_storages(MAX_READERS):
        root = storage.node
        is_small = root.form.kind is Kind.ASSIGN or is_small_part(root.form.size, size)
        if is_small and root not in flushed and root.device == device and not root.fed_reduction:
            own = pending_beneath([root], flushed, visits)
            visits -= len(own)
            reads = any(not pinned.isdisjoint(node.operands) for node in own)
            if reads and visits >= 0 and all(_is_light(node, size) for node in own):
                found[root] = None
    stored = sum(root.form.size for root in found if root.form.kind is not Kind.ASSIGN)
    return list(found) if stored <= size else []


def _is_light(node: Node, size: int) -> bool:
    """Whether it is about as quick as a copy of so many elements, or quicker."""
    elements = max([node.form.size, *(view.size for view in node.form.views)])
    return node.deferred is None and elements <= MAX_LARGER * size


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

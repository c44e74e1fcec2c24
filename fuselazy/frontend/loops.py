"""Telling when a user's loop has made the graph too deep or too wide, and has to be cut."""

import contextlib
import math
import sys
from types import FrameType

from ..graph.nodes import CPU, DEEP, LARGE, MAX_STORED_EXPANSION, Kind, Node, lock, pending_beneath
from ..graph.periods import in_program_order
from ..graph.storage import pending_storages
from ..graph.views import View
from ..planner.choices import MAX_OVERLAYS, is_large_write
from ..runtime.flush import compute
from ..runtime.forks import claims
from ..settings import settings
from .array import ndarray
from .loop_state import MAX_SEARCHED, earlier_state, present_state

MAX_DEPTH = DEEP + 48  # past `DEEP`, we wait only for a loop to come round
HUGE_ALLOWANCE = 8  # for an expansion that is too large to store
# Lower for writes, which end a kernel anyway: a loop is then cut at the same place in each step.
MAX_WRITE_DEPTH = 96
# Lowest for small parts of a written array. Its elements are far quicker to reach once it is computed, and
# a loop over its rows soon comes to flushes that can share a plan.
SHALLOW = 24
MAX_FIELDS = 32  # so many parts of one array may all be written in each step, as on a 3-D lattice
MAX_BOUNDARIES = 13  # two layers on each face of a block, after the write to its inside

MAX_FRAMES = 24  # most are our own
LONG_CHAIN = 8  # nodes

# A pending array is computed once so many small parts of it were taken. Boundary conditions take fewer.
MAX_SMALL_PARTS = 16
SMALL_EXPANSION = 8 << 20  # bytes; a larger one stays out of memory
BYTES_PER_PART = 1 << 20  # computing so many takes about as long as the pending work on one part

_ASSIGN = Kind.ASSIGN  # an enum is slow to give up a member


def _is_repeated(node: Node) -> bool:
    """Whether one place in the user's code has built a long chain, as `total += term` does in a loop.

    A short one may be from the very call that is running, such as `stack`.
    """
    origin = node.origin
    for _ in range(LONG_CHAIN):
        node = max(node.operands, key=lambda each: each.depth, default=node)
        if getattr(node, "origin", None) != origin:
            return False
    return True


def _has_come_round(node: Node) -> bool:
    """Whether the user's code has jumped back since it built this deep node. It may now be in a helper.

    A loop that is cut there is cut at the same place each time, and so compiles no new kernels.
    """
    built_in, built_at = node.origin
    frame: FrameType | None = sys._getframe(1)
    for _ in range(MAX_FRAMES):
        if frame is None:
            break
        if frame.f_code is built_in:
            return _is_repeated(node) if frame.f_lasti == built_at else frame.f_lasti < built_at
        frame = frame.f_back
    return False


def _measure_beneath(root: Node, limit: int = DEEP) -> None:
    """The depths of what a flush has left pending. Other deep arrays would pass their old ones on."""
    with lock:
        others = [each.node for each in pending_storages(MAX_SEARCHED) if each.node.depth > limit // 2]
        for node in in_program_order(pending_beneath([root, *others], ())):
            node.depth = max([each.depth + 1 for each in node.operands], default=0)


def _outside_flushes(nodes: list[Node]) -> list[Node]:
    """Without those beneath what other threads are computing. Call it under the graph lock."""
    if not any(claim.locked() for claim in claims):
        return nodes
    pending = pending_beneath([each.node for each in pending_storages()], ())
    beneath = pending_beneath([each for node in pending if node.is_claimed for each in node.operands], ())
    return [node for node in nodes if node not in beneath]


def _cut(node: Node, only_between_rounds: bool = False) -> None:
    with lock:
        state = _outside_flushes(earlier_state(node)) or ([] if only_between_rounds else present_state(node))
    compute(state)
    _measure_beneath(node)


def _inputs_beneath(root: Node) -> list[Node]:
    """The pending values that an expansion is made from, by way of other expansions."""
    with lock:
        expansions, seen = [root], {root}
        for node in expansions:
            fresh = [each for each in dict.fromkeys(node.operands) if each.is_expansion and each not in seen]
            expansions += fresh
            seen.update(fresh)
        read = {each: None for node in expansions for each in node.operands if not each.is_expansion}
        return _outside_flushes([node for node in read if not node.is_of_scalars])


def _compute_inputs(root: Node, limit: int) -> None:
    """Cut a deep graph beneath its broadcast expansions. Any that we held meanwhile would count as live."""
    if inputs := _inputs_beneath(root):
        _cut(max(inputs, key=lambda each: each.depth), only_between_rounds=True)
    _measure_beneath(root)
    if root.depth > limit and inputs:
        compute(inputs)
        _measure_beneath(root)


def _is_amid_large_writes(node: Node) -> bool:
    """Such small writes are boundary conditions. A flush for them would cost one more pass through memory."""
    for _ in range(MAX_BOUNDARIES if node.form.size > LARGE else 0):
        operands, form = node.operands, node.form  # together, since another thread may settle the node
        if form.kind is not _ASSIGN:
            return bool(operands)  # all of it is still to be written
        if form.views[0].size * MAX_FIELDS > form.size:
            return True
        node = operands[0]
    return False


def _may_fuse(write: Node) -> bool:
    """A guess at the planner's overlays: the last few writes have two large ones, or one into a formula."""
    node, large = write, set[View]()
    for _ in range(MAX_OVERLAYS + 1):
        operands, form = node.operands, node.form
        if form.kind is not _ASSIGN:
            return bool(operands and large)
        if is_large_write(form):
            large.add(form.views[0])
        if len(large) > 1:
            return True
        node = operands[0]
    return False


def _is_piecemeal(array: ndarray, write: Node) -> bool:
    size = math.prod(array._view.shape)
    is_piece = size < settings.eager_below or size * MAX_FIELDS < write.form.size
    return is_piece and not _is_amid_large_writes(write)


def may_be_too_deep(array: ndarray) -> bool:
    """A first look at a stored array whose graph is past `SHALLOW`."""
    node = array._storage.node
    if node.form.kind is not _ASSIGN:
        return node.depth > DEEP
    return node.depth > MAX_WRITE_DEPTH or _is_piecemeal(array, node)


def _is_small_work(node: Node) -> bool:
    """Or a fill, such as a loop writes its rows into."""
    form = node.form
    if node.deferred is not None or node.is_expansion or form.nbytes > MAX_STORED_EXPANSION:
        return False
    if form.kind is _ASSIGN:
        return form.views[0].size < settings.eager_below
    return node.is_of_scalars or max([form.size, *(view.size for view in form.views)]) < settings.eager_below


def _with_small_work(node: Node) -> list[Node]:
    """And what a loop over small parts has built beside it. Left pending, that would make each step so."""
    found = {node: None}
    with lock:
        shared = pending_beneath([node], ())
        for root in [each.node for each in pending_storages(MAX_SEARCHED) if _is_small_work(each.node)]:
            own = pending_beneath([root], shared, MAX_DEPTH)
            is_beside = root in shared or any(not shared.isdisjoint(each.operands) for each in own)
            if is_beside and len(own) <= MAX_DEPTH and all(map(_is_small_work, own)):
                found[root] = None
    return list(found)


def bound_depth(array: ndarray) -> None:
    node = array._storage.node
    if ends_a_kernel := node.form.kind is _ASSIGN and not _may_fuse(node):
        limit = SHALLOW if _is_piecemeal(array, node) else MAX_WRITE_DEPTH
    else:
        limit = DEEP if node.depth > DEEP and _has_come_round(node) else MAX_DEPTH
    if node.depth > limit and len(pending_beneath([node], (), limit)) <= limit:
        _measure_beneath(node, min(limit, DEEP))  # flushes have since computed most of its chain
    if node.depth > limit and node.is_expansion:
        _compute_inputs(node, limit)
        limit *= HUGE_ALLOWANCE if node.form.nbytes > MAX_STORED_EXPANSION else 1
    if node.depth > limit and ends_a_kernel:
        compute(_with_small_work(node) if limit == SHALLOW else [node])
    elif node.depth > limit:
        _cut(node)


def note_small_parts(array: ndarray, count: int) -> None:
    """Of a pending array. Work on each would be a kernel, where NumPy does it at once on a computed one.

    An iterator announces all of its parts, but may stop after a few.
    """
    node = array._storage.node
    node.small_parts = taken = getattr(node, "small_parts", 0) + min(count, 2 * MAX_SMALL_PARTS)
    nbytes = node.form.nbytes
    if taken <= MAX_SMALL_PARTS + nbytes // BYTES_PER_PART or node.device != CPU or node.deferred is not None:
        return
    if nbytes > (SMALL_EXPANSION if node.is_expansion else MAX_STORED_EXPANSION):
        return
    with contextlib.suppress(MemoryError):  # the flush that needs the array will say so
        compute(_with_small_work(node))

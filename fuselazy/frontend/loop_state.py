"""What to compute when a user's loop has made the graph too deep: the values that its later steps need.

Call these under the graph lock.
"""

import operator

from ..graph.nodes import MAX_STORED_EXPANSION, Node, pending_beneath
from ..graph.periods import in_program_order, passed_on, round_starts
from ..graph.storage import pending_storages

MAX_SEARCHED = 64  # of the newest arrays, so that a long history does not slow every cut
MAX_STATE = 12  # arrays that may be a loop's state
MAX_CARRIED = 48  # those that are known to be
LAST_ROUND = 32  # levels
MIN_OWN_WORK = 8  # nodes; an array with fewer may be only a by-product that is never read


def _is_alike(other: Node, node: Node) -> bool:
    is_giant = other.is_expansion and other.form.nbytes > MAX_STORED_EXPANSION
    is_as_deep = other.form.size == node.form.size and 2 * other.depth > node.depth
    return is_as_deep and not is_giant and other.deferred is None and other is not node


def _alike(node: Node) -> list[Node]:
    """The other arrays that its loop may carry, the shallowest first."""
    found = {each.node: None for each in pending_storages(MAX_SEARCHED) if _is_alike(each.node, node)}
    return sorted(found, key=lambda each: each.depth)


def _shared_work(node: Node) -> set[Node]:
    """All that is pending beneath the node, and beneath those of the others that are joined to it."""
    known = pending_beneath([node], ())
    for other in _alike(node):
        own = pending_beneath([other], known)
        if any(not known.isdisjoint(each.operands) for each in own):
            known |= own
    return known


def earlier_state(node: Node) -> list[Node]:
    """What the loop had between two of its last rounds. The work since then shows just what that is."""
    steps = in_program_order(_shared_work(node))
    starts = round_starts(steps, [step.form for step in steps], operator.attrgetter("operands"))
    if len(starts) < 3 or len(steps) - starts[-1] > 2 * starts.step + LAST_ROUND:
        return []
    first, cut, size = starts[0], starts[-2], node.form.size
    carried = passed_on(steps[first:cut], steps[cut:])
    # An expansion stays out of memory, unless the loop works on such values, as on a grid of x and y.
    stores_pairs = any(
        each.is_expansion and (each.form.size != size or not node.is_expansion) for each in carried
    )
    if stores_pairs or not 0 < len(carried) <= MAX_CARRIED:
        return []
    # Left pending, the loop's own inputs would be stored by the next flush, with a kernel of its own.
    inputs = [each for each in passed_on(steps[:first], steps[cut:]) if each.form.size == size]
    return [*(each for each in inputs if not each.is_expansion and not each.is_of_scalars), *carried]


def present_state(node: Node) -> list[Node]:
    """The node, and the other arrays that the loop carries. Left out, they would do its work again."""
    alike = _alike(node)
    state, known = {node: LAST_ROUND}, pending_beneath([node], set()) if alike else set()
    for other in alike:
        own = pending_beneath([other], known)
        sources = {each for part in own for each in part.operands}.difference(own, state)
        carries_on = any(each.depth > node.depth - LAST_ROUND for each in sources)
        if not own or len(own) >= MIN_OWN_WORK or carries_on:
            state[other] = len(own)
            known |= own
    # What needs the most goes first. The kernel then has its values round by round, and can be rolled up.
    return sorted(state, key=lambda each: -state[each]) if len(state) <= MAX_STATE else [node]

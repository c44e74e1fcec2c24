"""The order in which a plan's kernels run."""

import heapq
from collections import Counter
from collections.abc import Mapping

from .fusion import Fusion
from .groups import Group


def quick_order(fusion: Fusion) -> list[Group]:
    """A write waits while anything else can run, so that it may be the last reader."""
    return in_order(
        fusion, {group: (group.writes is not None, max(group.outputs)) for group in fusion.groups}
    )


def _overwriters(fusion: Fusion) -> dict[Group, list[Group]]:
    """For each group, the others that could write in place into what it reads."""
    writers = {g.writes.old: g for g in fusion.groups if g.writes and g.writes.old is not None}
    free = {old: group for old, group in writers.items() if not fusion.retained[old]}
    return {
        group: [free[entry] for entry in group.reads if free.get(entry, group) is not group]
        for group in fusion.groups
    }


def in_order(fusion: Fusion, rank: Mapping[Group, tuple[bool, int]]) -> list[Group]:
    """Producers first, then if possible readers before what overwrites their input, and then by rank."""
    overwriters = _overwriters(fusion)
    producers = Counter(follower for group in rank for follower in group.followers)
    readers = Counter(writer for writers in overwriters.values() for writer in writers)
    ready = sorted((readers[group] > 0, rank[group], group) for group in rank if not producers[group])
    ordered: dict[Group, None] = {}
    while ready:
        if (group := heapq.heappop(ready)[-1]) in ordered:  # it was there both with readers and without
            continue
        ordered[group] = None
        for writer in overwriters[group]:
            readers[writer] -= 1
            if not readers[writer] and not producers[writer]:
                heapq.heappush(ready, (False, rank[writer], writer))
        for follower in group.followers:
            producers[follower] -= 1
            if not producers[follower]:
                heapq.heappush(ready, (readers[follower] > 0, rank[follower], follower))
    return list(ordered)

"""The memory that a plan's temporaries take at once, and how to plan for less.

Fusing a sum of many stored values needs them all at once, and so does finishing a time-stepping loop before
the small results of each step. NumPy, which goes in the program's order, would have held one at a time.
"""

from collections import Counter
from collections.abc import Sequence

from . import choices
from .fusion import Fusion
from .groups import Group


def _temporaries(fusion: Fusion) -> dict[int, int]:
    """The bytes of each stored entry that dies within the flush."""
    return {entry: fusion.outline[entry][0].nbytes for entry in fusion.reasons if not fusion.retained[entry]}


def needs(fusion: Fusion, group: Group) -> list[int]:
    """The entries that must be in memory when the group runs."""
    overwritten = [] if group.writes is None or group.writes.old is None else [group.writes.old]
    return list(dict.fromkeys([*group.reads, *overwritten]))


def peak(fusion: Fusion, groups: Sequence[Group]) -> int:
    """Of the temporaries, if the groups run in this order."""
    sizes = _temporaries(fusion)
    readers = Counter(entry for group in groups for entry in needs(fusion, group))
    held = most = 0
    for group in groups:
        held += sum(sizes.get(entry, 0) for entry in group.outputs)
        most = max(most, held)
        for entry in needs(fusion, group):
            readers[entry] -= 1
            held -= 0 if readers[entry] else sizes.get(entry, 0)
    return most


def is_excessive(fusion: Fusion, groups: Sequence[Group]) -> bool:
    sizes = _temporaries(fusion).values()
    limit = choices.most_temporary_bytes(max(sizes, default=0))
    return sum(sizes) > limit and peak(fusion, groups) > limit


def cuts(fusion: Fusion) -> set[int]:
    """The entries to store as well, so that no kernel needs many temporaries."""
    sizes = _temporaries(fusion)
    chosen = set()
    beneath: list[set[int]] = []  # the temporaries that a reader of each entry would need
    for entry, (form, operands, _) in enumerate(fusion.outline):
        needed = set().union(*(beneath[operand] for operand in operands))
        if entry in fusion.reasons:
            needed = {entry} & sizes.keys()
        elif choices.is_worth_a_cut(form.nbytes, [sizes[each] for each in needed]):
            chosen.add(entry)
            sizes[entry], needed = form.nbytes, {entry}
        beneath.append(needed)
    return chosen


def thrifty_ranks(fusion: Fusion, groups: Sequence[Group]) -> dict[Group, tuple[bool, int]]:
    """What frees memory runs as soon as it can, and the rest as late. Producers come first in `groups`."""
    forms = [form for form, _, _ in fusion.outline]
    readers = Counter(entry for group in groups for entry in needs(fusion, group))

    def grows(group: Group) -> bool:
        mortal = [entry for entry in needs(fusion, group) if not fusion.retained[entry]]
        freed = sum(forms[entry].nbytes / readers[entry] for entry in mortal)
        return sum(forms[entry].nbytes for entry in group.outputs) > freed

    return {group: (grows(group), place) for place, group in enumerate(_on_demand(groups))}


def _on_demand(groups: Sequence[Group]) -> list[Group]:
    """Depth first from the results, and the longest chain first, so that little waits for it."""
    producers: dict[Group, list[Group]] = {group: [] for group in groups}
    height: dict[Group, int] = {}
    for group in groups:
        height[group] = max((height[each] + 1 for each in producers[group]), default=0)
        for follower in group.followers:
            producers[follower].append(group)
    ordered, seen = [], set()
    stack = [(group, False) for group in reversed(groups) if not group.followers]
    while stack:
        group, is_ready = stack.pop()
        if is_ready:
            ordered.append(group)
        elif group not in seen:
            seen.add(group)
            stack.append((group, True))
            stack += [(each, False) for each in sorted(producers[group], key=height.__getitem__)]
    return ordered

"""Sorting a graph's nodes into groups, in one pass from the results back to the inputs.

When the pass reaches a node, all its readers are placed, so it knows every access to it. The node is then
inlined at each of them, or stored: as one more output of a kernel if that makes no cycle, else by a new one.
"""

import functools
import math
from collections.abc import Collection, Hashable, Mapping

from ..graph.access import Access, along, through
from ..graph.nodes import ZERO, Form, Kind, is_blank
from ..graph.outline import EXPANSION, HELD, ROOT, Outline
from ..graph.views import Shape, View, contiguous
from . import choices, nearest, overlays
from .estimates import Estimates, is_dedicated, own_cost
from .groups import Group, side_at
from .loop_parts import UNCUT, Parts
from .nearest import Search
from .upright import upright_axis
from .writes import Writes

_PARTIAL_WRITE = "it is a write to part of an array"
_STORED_AS = {Kind.SELECT: "selection", Kind.REDUCE: "search", Kind.SCAN: "scan", Kind.TALLY: "tally"}


class Fusion:
    def __init__(
        self,
        outline: Outline,
        light_writes: Mapping[int, overlays.Overlay],
        cuts: Collection[int] | None = None,
        may_overfill: bool = False,
        overwritten: Collection[int] = (),
        parts: Parts = UNCUT,
    ) -> None:
        """With `cuts`, memory is short: those entries are stored, and temporaries are made one at a time.

        What reads a small part of an `overwritten` entry gets a kernel that can run before the write.
        `parts` says where a loop is cut.
        """
        self.outline = outline
        self._cuts = cuts
        self._parts = parts
        self.overwritten = overwritten
        self._early: set[Group] = set()  # those kernels
        self._dedicated: dict[Hashable, list[Group]] = {}
        self.light_writes = light_writes  # those that may become overlays
        inlined = {entry for entry, overlay in light_writes.items() if overlay.is_private}
        self.estimates = Estimates(outline, inlined)
        self.inlining = choices.Inlining(self.estimates, may_overfill)
        self.groups: list[Group] = []
        self.reasons: dict[int, str] = {}  # why each stored entry is stored
        # Whether an entry can be reached after the flush, by way of values that are still pending.
        self.retained = [bool(flags & HELD) for _, _, flags in outline]
        self._uses: list[dict[tuple[Group, Access], None]] = [{} for _ in outline]
        self._written_by: dict[int, list[Group]] = {}  # the groups that write into a copy of each entry
        self.methods: dict[int, str] = {}  # how each search for the smallest is done, and why
        self._offsets: set[int] = set()  # the last cheap steps towards a gather's shift or guard
        self._read_whole: dict[int, str] = {}  # the entries that have to be in memory, and why
        self._accesses: dict[tuple[Form, Group, Access], list[Access | None]] = {}  # to each form's operands
        for entry in reversed(range(len(outline))):
            self._place(entry)

    def _place(self, entry: int) -> None:
        form, operands, flags = self.outline[entry]
        uses = list(self._uses[entry])
        if entry in self._written_by and operands and not (uses and form.kind is Kind.ASSIGN):
            self._free_writers(entry)
        if form.kind in (Kind.BUFFER, Kind.DEFERRED):
            self._load(entry, uses)
        elif not (uses or entry in self._written_by or flags & ROOT):  # it is overwritten unread
            self._leave_pending(entry)
        elif form.kind is Kind.ASSIGN:
            if not self._join_later_writes(entry, uses):
                self._place_write(entry, uses)
        elif (search := self._search_for(entry)) or is_dedicated(form):
            self._store_dedicated(entry, uses, search)
        elif self.overwritten and self._would_read_late(entry, uses):
            self.reasons[entry] = "it reads an array that is then overwritten"
            group = self._new_group(entry, form.shape)
            self._early.add(group)
            self._store_in(entry, uses, group, self._whole(entry, group))
        elif form.kind is not Kind.SCALAR:
            reason = (
                choices.must_keep(self.estimates, entry, uses, self.retained[entry])
                or ("part of it is overwritten" if entry in self._written_by else None)
                or self._read_whole.get(entry)
                or self._refuse_inlining(entry, uses)
                or ("it frees the temporaries that it is made from" if entry in (self._cuts or ()) else None)
            )
            if reason:
                self.reasons[entry] = reason
                self._store(entry, uses)
                return
            for group, access in uses:
                self._inline(entry, group, access)
            self._leave_pending(entry)

    def _would_read_late(self, entry: int, uses: choices.Uses) -> bool:
        form, operands, _ = self.outline[entry]
        kernels = {group for group, _ in uses}.difference(self._early)
        return any(
            choices.is_small_part(form.size, self.outline[operand][0].size)
            and (self.retained[entry] or kernels.difference(self._written_by.get(operand, ())))
            for operand in operands
            if operand in self.overwritten
        )

    def _leave_pending(self, entry: int) -> None:
        for operand in self.outline[entry][1]:
            self.retained[operand] |= self.retained[entry]

    def _search_for(self, entry: int) -> Search | None:
        form, operands, _ = self.outline[entry]
        if not nearest.asks_for_smallest(form):
            return None
        search = nearest.recognise(self.outline, entry)
        refusal = choices.refuse_index(search)
        if refusal is None:
            constant = " and the added constant is 0" if search and search.zeros else ""
            self.methods[entry] = f"a spatial index, if every coordinate is finite{constant}"
        elif search or self.outline[operands[0]][2] & EXPANSION:
            self.methods[entry] = f"brute force, since {refusal}"
        return None if refusal else search

    def _refuse_inlining(self, entry: int, uses: choices.Uses) -> str | None:
        form = self.outline[entry][0]
        if form.size in self._parts.sizes and any(group.part > self._parts.of(entry) for group, _ in uses):
            return "a later round of a loop reads it, and the rounds share their code"
        if form.kind is Kind.ASSIGN:
            if not all(overlays.overlap(entry, form, *use) for use in uses):
                return f"{_PARTIAL_WRITE} that is read along other axes"
            return choices.refuse_overlay(form, uses) or self.inlining.refuse(entry, uses, False)
        if form.kind is Kind.REDUCE and any(access.box for _, access in uses):
            return "it is needed only in a part of its reader's kernel"
        for group, access in uses:
            if None in self._operand_accesses(entry, group, access) or self._tangles(entry, group, access):
                return "a reshape joins axes that its operands keep apart"
        return self.inlining.refuse(entry, uses, is_offset=entry in self._offsets)

    def _tangles(self, entry: int, group: Group, access: Access) -> bool:
        """Whether inlining would only force more into memory: a reduction's expansion, or several terms."""
        form = self.outline[entry][0]
        is_reduction = form.kind is Kind.REDUCE
        if not is_reduction and len(self.estimates.unflattened[entry]) < 2:
            return False
        apart = contiguous(tuple([n + 1 for n in form.results]))._replace(shape=form.results)
        if through(access, apart, group.extents):  # it joins no axes
            return False
        if not is_reduction:
            return all(
                None in self._operand_accesses(each, group, access)
                for each in self.estimates.unflattened[entry]
            )
        reached = [(entry, access)]
        for each, at in reached:
            for operand, found in zip(self.outline[each][1], self._operand_accesses(each, group, at)):
                if found is None:
                    return True
                if self.outline[operand][2] & EXPANSION and (operand, found) not in reached:
                    reached.append((operand, found))
        return False

    def _operand_accesses(self, entry: int, group: Group, access: Access) -> list[Access | None]:
        """And after them, the index that each wrap looks at."""
        form = self.outline[entry][0]
        if (found := self._accesses.get(key := (form, group, access))) is None:
            rank = len(results := form.results)
            counters = [
                View(0, form.shape, tuple([int(a == w.axis) for a in range(rank)])) for w in form.wraps
            ]
            found = self._accesses[key] = [
                through(access, View(view.offset, results, view.strides[:rank]), group.extents)
                for view in (*form.views, *counters)
            ]
        return found

    def _inline(self, entry: int, group: Group, access: Access) -> None:
        form, operands, _ = self.outline[entry]
        if form.kind is Kind.ASSIGN:
            operands, accesses = self._sides(entry, group, access)
        else:
            accesses = [each for each in self._operand_accesses(entry, group, access) if each is not None]
        if form.name == "where" and (index := self._index_in_stack(operands[0], group, accesses[0])):
            if index.steps:
                group.stack_indices[entry, access] = index
            else:
                operands, accesses = (operands[side_at(index)],), [accesses[side_at(index)]]
        if group.boxes:
            accesses[: len(operands)] = map(functools.partial(self._widened, group), operands, accesses)
        if form.kind is Kind.GATHER or entry in self._offsets:
            controls = operands[form.kind is Kind.GATHER :]
            self._offsets.update(
                each for each in controls if choices.is_index_arithmetic(self.outline[each][0])
            )
        if form.kind is Kind.GATHER:
            self._read_whole[operands[0]] = "its elements are picked by index"
            group.gathered.add(operands[0])
            group.wraps[entry, access] = accesses[len(operands) :]
        elif form.kind is Kind.REDUCE or form.picks:
            scope = group.scope_of[entry, access] = choices.scope_for(self.estimates, entry, group, access)
            rank, axes = len(form.results), group.open_scope(scope)
            accesses = [
                Access(at.offset, at.steps + along(axes, View(0, shape[rank:], strides[rank:])).steps)
                for at, (_, shape, strides) in zip(accesses, form.views)
            ]
            group.has_lone_scope |= scope.parent < group.outer and choices.needs_own_kernel(group, scope)
        group.inlined[entry, access] = tuple(zip(operands, accesses))
        group.add_weight(access.home, (own_cost(form) + 1) * self._copies(group, access))
        for operand, each in zip(operands, accesses):
            self._uses[operand][group, each] = None

    def _index_in_stack(self, condition: int, group: Group, access: Access) -> Access | None:
        """If the condition chooses a part of a stack: it holds where this is not negative."""
        form, operands, _ = self.outline[condition]
        if form.name != "greater_equal" or self.outline[operands[1]][0] is not ZERO:
            return None
        is_plain = self.outline[operands[0]][0].kind is Kind.POSITION
        return self._operand_accesses(condition, group, access)[0] if is_plain else None

    def _sides(self, entry: int, group: Group, access: Access) -> tuple[tuple[int, ...], list[Access]]:
        """Of an overlay's value and the old one, those that the reader sees, with the access to each."""
        form, (old, value), _ = self.outline[entry]
        seen = overlays.overlap(entry, form, group, access)
        assert seen is not None
        if seen.value is None:
            return (old,), [access]
        if not seen.box:
            return (value,), [seen.value]
        group.boxes[entry, access] = seen.box
        return (value, old), [seen.value, access]

    def _widened(self, group: Group, entry: int, access: Access) -> Access:
        """Without its box, if the kernel makes that access anyway. So `a[1:] += b` reads `a` once."""
        if not access.box or entry in group.gathered:  # a gather's access is in bounds only with its shift
            return access
        return access.unboxed() if (group, access.unboxed()) in self._uses[entry] else access

    @staticmethod
    def _copies(group: Group, access: Access) -> int:
        """How often unrolled axes may repeat a value in the kernel's text."""
        extents = [group.extents[axis] for axis, _ in access.steps if axis >= group.outer - group.is_turned]
        return math.prod(n for n in extents if n <= choices.SHORT_AXIS)

    def _load(self, entry: int, uses: choices.Uses) -> None:
        for group, access in uses:
            group.reads.setdefault(entry, []).append(access)

    def _publish(self, entry: int, group: Group, uses: choices.Uses) -> None:
        """Let every other group read the entry from the memory where this one puts it."""
        others = [use for use in uses if use[0] is not group]
        self._load(entry, others)
        group.followers.update(dict.fromkeys([use[0] for use in others] + self._written_by.get(entry, [])))
        group.leaves |= self.estimates.leaves[entry]

    def _place_write(self, entry: int, uses: choices.Uses) -> None:
        """Inline it as an overlay, store all of it as one, or write just its target."""
        overlay = self.light_writes.get(entry)
        is_needed = self.retained[entry] or entry in self._written_by or entry in self._read_whole
        reason = _PARTIAL_WRITE if is_needed or not overlay else self._refuse_inlining(entry, uses)
        if reason is None:
            for group, access in uses:
                self._inline(entry, group, access)
            return
        self.reasons[entry] = reason
        # A small write costs little where it is, and a single pass is quicker with no cuts.
        spares_a_pass = overlay and overlay.passes > 1 and choices.is_large_write(self.outline[entry][0])
        if spares_a_pass and (place := self._reader_to_join(entry, uses) or self._whole_overlay(entry)):
            self._store_in(entry, uses, *place)
        else:
            self._store_assign(entry, uses)

    def _whole_overlay(self, entry: int) -> tuple[Group, Access] | None:
        """A new group that goes once through all of its array."""
        if (shape := overlays.array_shape(self.outline[entry][0])) is None:
            return None
        place = (group := Group(shape)), group.walk(contiguous(shape))
        if self._refuse_inlining(entry, [place]):
            return None
        self.groups.append(group)
        return place

    def _store_assign(self, entry: int, uses: choices.Uses) -> None:
        form = self.outline[entry][0]
        group = self._new_group(entry, form.views[0].shape)
        group.writes = Writes(entry, form.size, group.extents)
        self._add_write(entry, group, group.writes)
        (group.outputs[entry],) = group.writes.values.items()
        self._publish(entry, group, uses)

    def _add_write(self, entry: int, group: Group, writes: Writes) -> None:
        form, (old, value), _ = self.outline[entry]
        target, source = map(group.walk, form.views)
        if target not in writes.values:  # else a later one overwrites it
            writes.values[target] = value, source
            self._uses[value][group, source] = None
        writes.old = old
        self._written_by.setdefault(old, []).append(group)

    def _join_later_writes(self, entry: int, uses: choices.Uses) -> bool:
        """If only their kernel needs it. Each read must then see just what it wrote, or just what it left."""
        form, (old, value), _ = self.outline[entry]
        groups = {*self._written_by.get(entry, ()), *(group for group, _ in uses)}
        if len(groups) != 1 or self.retained[entry] or entry in self._read_whole:
            return False
        (group,) = groups
        if (writes := group.writes) is None or writes.old != entry:
            return False
        leaves = self.estimates.leaves
        is_related = bool(uses) or any(leaves[value] & leaves[other] for other, _ in writes.values.values())
        if not choices.may_share_kernel(group, form.views[0], form.size, is_related):
            return False
        target, source = map(group.walk, form.views)
        if writes.collide([target], [*writes.values, *(access for _, access in uses)]):
            return False
        for _, access in uses:
            operand, found = (value, source) if access == target else (old, access)
            group.inlined[entry, access] = ((operand, found),)
            self._uses[operand][group, found] = None
        writes.earlier.append(entry)
        self._add_write(entry, group, writes)
        return True

    def _free_writers(self, entry: int) -> None:
        """A pending value is not stored for writes that leave nothing of it, or if it has nothing."""
        form, operands, _ = self.outline[entry]
        for group in self._written_by.pop(entry):
            assert group.writes is not None
            if group.writes.is_whole or is_blank(form, self.outline[operands[0]][0]):
                group.writes.old = None
            else:
                self._written_by.setdefault(entry, []).append(group)

    def _store_dedicated(self, entry: int, uses: choices.Uses, search: Search | None) -> None:
        form, operands, _ = self.outline[entry]
        group = self._dedicated_group(entry, uses, search)
        access = self._whole(entry, group)
        self._inline(entry, group, access)
        # A scan stores along its loop. A selection's places have no axis of the kernel, and drop out.
        axes = range(group.outer + (form.kind is Kind.SCAN))
        group.outputs[entry] = along(axes, form.picks.layout) if form.picks else access, (entry, access)
        read_apart = list(operands[len(form.views) :])
        if search is not None:
            read_apart += [each for each, _ in (*search.queries, *search.sites)]
            self._read_whole |= dict.fromkeys(read_apart, "a spatial index reads it")
        for each in read_apart:
            self._uses[each][group, Access(0, ())] = None
        self.reasons[entry] = "it is a " + (
            "reduction over ranges" if form.longest else _STORED_AS[form.kind]
        )
        self._publish(entry, group, uses)

    def _dedicated_group(self, entry: int, uses: choices.Uses, search: Search | None) -> Group:
        """Values and positions share a kernel, and so do all reductions over the same ranges."""
        form, operands, _ = self.outline[entry]
        has_parts = bool(form.picks or search)
        kept = form.picks and (form.picks.order, form.picks.layout)
        match = (operands, form.views, kept) if has_parts else (operands[1], form.views[0].shape)
        alike = self._dedicated.setdefault(match, [])
        for group in alike[-choices.SIBLING_CANDIDATES :]:
            if (
                not (has_parts and any(self.outline[other][0].name == form.name for other in group.outputs))
                and all(reader is not group for reader, _ in uses)
                and self._is_early_enough(entry, group, uses)
            ):
                return group
        group = Group(form.results)
        group.dedicated, group.has_lone_scope = match, True
        group.picks, group.search = form.picks, search
        group.ranges = (operands[1], form.longest) if form.longest else None
        self.groups.append(group)
        alike.append(group)
        return group

    def _store(self, entry: int, uses: choices.Uses) -> None:
        form = self.outline[entry][0]
        place = None
        if self._cuts is None or self.retained[entry]:
            place = self._reader_to_join(entry, uses) or self._sibling_to_join(entry, uses)
        if place is None:
            group = self._new_group(entry, form.shape)
            place = group, self._whole(entry, group)
        self._store_in(entry, uses, *place)

    def _store_in(self, entry: int, uses: choices.Uses, group: Group, access: Access) -> None:
        group.outputs[entry] = access, (entry, access)
        for each in dict.fromkeys([access, *(each for reader, each in uses if reader is group)]):
            self._inline(entry, group, each)
        self._publish(entry, group, uses)

    def _new_group(self, entry: int, shape: Shape) -> Group:
        turned = upright_axis(self.estimates, entry)
        if turned is None and choices.turns_first_axis(self.outline, entry, shape):
            turned = 0
        self.groups.append(group := Group(shape, turned))
        group.part = self._parts.of(entry)
        return group

    def _whole(self, entry: int, group: Group) -> Access:
        return group.walk(contiguous(self.outline[entry][0].results))

    def _is_early_enough(self, entry: int, group: Group, uses: choices.Uses) -> bool:
        """Whether the group can run before all the others that need the entry."""
        writers = self._written_by.get(entry, [])
        others = {reader for reader, _ in uses if reader is not group}.union(writers)
        return group not in writers and not any(other.precedes(group) for other in others)

    def _reader_to_join(self, entry: int, uses: choices.Uses) -> tuple[Group, Access] | None:
        """A group that goes through the whole entry anyway, and can store it on the way."""
        size = self.outline[entry][0].size
        for group, access in uses[::-1][: choices.SIBLING_CANDIDATES]:
            if (
                group.covers(access, size)
                and not group.dedicated
                and (group.outer or not choices.is_slow_in_total(self.estimates, entry))
                and entry not in group.gathered
                and not any(each.box for reader, each in uses if reader is group)
                and not self._refuse_inlining(entry, [use for use in uses if use[0] is group])
                and self._is_early_enough(entry, group, uses)
            ):
                return group, access
        return None

    def _sibling_to_join(self, entry: int, uses: choices.Uses) -> tuple[Group, Access] | None:
        """A group of the same shape that does not read the entry, but shares an input or a round with it."""
        shape = [n for n in self.outline[entry][0].shape if n > 1]
        readers, part = {group for group, _ in uses}, self._parts.of(entry)  # 0 if no loop is cut
        for group in reversed(self.groups[-choices.SIBLING_CANDIDATES :]):
            if (
                group.shape == shape
                and (group.leaves & self.estimates.leaves[entry] or (part and group.part == part))
                and group.writes is None  # more loads could keep its write from being in place
                and not group.dedicated
                and group not in readers
                and choices.has_room_for_output(group)
                and not self._refuse_inlining(entry, [(group, self._whole(entry, group))])
                and self._is_early_enough(entry, group, uses)
            ):
                return group, self._whole(entry, group)
        return None

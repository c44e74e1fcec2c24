"""A plan: the kernels of one flush in order, with the memory that each one writes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..graph.nodes import Kind
from ..graph.outline import HELD, ROOT, Outline
from ..graph.views import View, contiguous, gaps
from ..loops.ir import Kernel
from . import choices, footprint, pieces
from .fusion import Fusion
from .groups import Group
from .halos import find_run
from .loop_parts import find_parts
from .lowering import Lowered, lower
from .nearest import Search
from .order import in_order, quick_order
from .overlays import find_overlays
from .upright import reads_own_column
from .writes import Writes


class Output(NamedTuple):
    entry: int
    reason: str  # why it is stored
    donor: int | None = None  # the entry whose buffer it takes over; None for a new buffer
    inherits: tuple[int, tuple[View, ...]] | None = None  # parts of an entry to copy into the new buffer
    staged: View | None = None  # the kernel writes a temporary, which is then copied here in the donor


class Step(NamedTuple):
    lowered: Lowered
    outputs: tuple[Output, ...]
    inlined: tuple[int, ...]  # the entries that it computes without storing them
    last_read: tuple[int, ...]  # the entries that no later step needs
    search: Search | None  # to be tried before the kernel
    methods: tuple[str, ...]  # of its searches, for `explain`


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    ages: tuple[tuple[int, int, int], ...]  # entries that stay live, with their new ages and digests
    kept: tuple[int, ...]  # the entries that are stored only because others may read them
    retained: frozenset[int]  # the stored entries and the inputs that outlive the flush


def make_plan(outline: Outline, printed_share: Callable[[Kernel], float] | None = None) -> Plan:
    """A back end that rolls users' loops up again says what share of a kernel it would print."""
    check_bounds(outline)
    fusion, rolled = _fuse(outline, printed_share)
    fusion, groups = _arrange(fusion)
    last_reader = {}
    for group in groups:
        last_reader.update(dict.fromkeys([*group.outputs, *footprint.needs(fusion, group)], group))
    finished: dict[Group, list[int]] = {group: [] for group in groups}
    for entry, group in last_reader.items():
        finished[group].append(entry)

    steps = []
    for group in groups:
        spare = [
            entry for entry in finished[group] if not fusion.retained[entry] and entry not in group.outputs
        ]
        outputs = tuple([_output(fusion, group, entry, spare) for entry in group.outputs])
        joined = group.writes.earlier if group.writes else ()
        inlined = sorted({*(entry for entry, _ in group.inlined), *joined} - set(group.outputs))
        methods = {fusion.methods[entry]: None for entry, _ in group.inlined if entry in fusion.methods}
        lowered = rolled.get(group) or lower(outline, group)
        steps.append(
            Step(lowered, outputs, tuple(inlined), tuple(finished[group]), group.search, tuple(methods))
        )

    ages = [
        (entry, *change)
        for entry in range(len(outline))
        if fusion.retained[entry] and not fusion.estimates.is_free(entry)
        if (change := fusion.estimates.ages.after(entry, is_stored=entry in fusion.reasons))
    ]
    kept = [entry for entry in fusion.reasons if fusion.retained[entry] and not outline[entry][2] & ROOT]
    for number in range(1, len(steps)):
        pair = slice(number - 1, number + 1)
        if (older := _older_buffer(fusion, groups[pair], steps[pair])) is not None:
            steps[pair] = _swapping(older, *steps[pair])
    retained = frozenset(filter(fusion.retained.__getitem__, last_reader))
    return Plan(tuple(steps), tuple(ages), tuple(kept), retained)


def check_bounds(outline: Outline, entries: Iterable[int] | None = None) -> None:
    """Views become addresses, so a fault in making one must stop here. A gather's indices were checked."""
    for form, operands, _ in outline if entries is None else map(outline.__getitem__, entries):
        for operand, view in list(zip(operands, form.views))[form.kind is Kind.GATHER :]:
            source, (low, high) = outline[operand][0], view.bounds()
            if (low < 0 or high >= source.size) and source.kind is not Kind.POSITION:
                raise SystemError(f"fuselazy has a bug: {form.name} would reach outside its operand")


def _older_buffer(fusion: Fusion, groups: Sequence[Group], steps: Sequence[Step]) -> int | None:
    """What the first of two steps leaves behind, if that is right wherever the second does not write."""
    (earlier, later), (first, second) = [group.writes for group in groups], steps
    inherits = second.outputs[0].inherits
    if not (earlier and later and inherits) or inherits[0] != earlier.entry or earlier.old is None:
        return None
    is_free = earlier.old in first.last_read and not fusion.retained[earlier.old]
    is_taken = any(each.donor == earlier.old for each in first.outputs)
    return earlier.old if is_free and not is_taken and set(earlier.targets) <= set(later.targets) else None


def _swapping(older: int, first: Step, second: Step) -> tuple[Step, Step]:
    """Let a stencil go back and forth between two buffers."""
    output = second.outputs[0]
    outputs = Output(output.entry, output.reason, older), *second.outputs[1:]
    return (
        first._replace(last_read=tuple([entry for entry in first.last_read if entry != older])),
        second._replace(outputs=outputs, last_read=(*second.last_read, older)),
    )


def _fuse(
    outline: Outline, printed_share: Callable[[Kernel], float] | None
) -> tuple[Fusion, dict[Group, Lowered]]:
    """With overfull kernels, if the back end can roll them all up. Those are then lowered already."""
    light_writes, parts = find_overlays(outline), find_parts(outline)
    # Beside a rolled loop about one round is printed in full, so two of them have to fit in a kernel.
    if printed_share is not None and not parts.has_heavy_rounds:
        fusion = Fusion(outline, light_writes, may_overfill=True, parts=parts.rolled())
        lowered = {group: lower(outline, group) for group in fusion.inlining.overfull}
        if all(
            choices.is_rolled_enough(group, printed_share(kernel), sizes[: kernel.outer])
            for group, (kernel, sizes, _, _) in lowered.items()
        ):
            # A write may yet be sent to a temporary.
            return fusion, {group: each for group, each in lowered.items() if group.writes is None}
    return Fusion(outline, light_writes, parts=parts), {}


def _arrange(fusion: Fusion) -> tuple[Fusion, list[Group]]:
    """The groups in order. Others take their place if these copy too much, or take too much memory."""
    outline, groups = fusion.outline, quick_order(fusion)
    copied = pieces.copied(fusion, groups)
    if any(not outline[old][2] & HELD for old in copied):
        early = Fusion(outline, fusion.light_writes, overwritten=pieces.overwritten(outline))
        if len(pieces.copied(early, order := quick_order(early))) < len(copied):
            fusion, groups = early, order
    if footprint.is_excessive(fusion, groups):
        thrifty = Fusion(outline, {}, footprint.cuts(fusion), overwritten=fusion.overwritten)
        order = in_order(thrifty, footprint.thrifty_ranks(thrifty, quick_order(thrifty)))
        if footprint.peak(thrifty, order) < footprint.peak(fusion, groups):
            return thrifty, order
    return fusion, groups


def _output(fusion: Fusion, group: Group, entry: int, spare: list[int]) -> Output:
    """Choose where an entry goes. A buffer that is taken leaves `spare`."""
    if group.writes is not None and entry == group.writes.entry:
        return _assign_output(fusion, group, group.writes, spare)
    form = fusion.outline[entry][0]
    access = group.outputs[entry][0]
    if access.home == group.innermost and not group.dedicated and choices.may_take_over(group, form.size):
        for donor in [each for each in spare if each not in group.gathered]:
            given = fusion.outline[donor][0]
            reads = group.reads.get(donor, [])
            is_in_step = reads_own_column(group, reads, access) if group.is_upright else reads == [access]
            if (given.dtype, given.size) == (form.dtype, form.size) and is_in_step:
                spare.remove(donor)
                return Output(entry, fusion.reasons[entry], donor)
    return Output(entry, fusion.reasons[entry])


def _assign_output(fusion: Fusion, group: Group, writes: Writes, spare: list[int]) -> Output:
    entry, old = writes.entry, writes.old
    form, reason = fusion.outline[entry][0], fusion.reasons[entry]
    target, is_alone = form.views[0], len(writes.values) == 1
    if old is None:
        return Output(entry, reason)
    if old in spare:
        spare.remove(old)
        if old not in group.gathered and not writes.collide(writes.values, group.reads.get(old, [])):
            return Output(entry, reason, old)
        reason += ", and it overlaps what it reads"
        if is_alone and choices.stage_in_place_write(target, form.size):
            group.outputs[entry] = group.walk(contiguous(target.shape)), group.outputs[entry][1]
            return Output(entry, reason, old, staged=target)
    else:
        reason += ", and its old value is still needed"
    if writes.is_whole:
        return Output(entry, reason)
    targets = [run.view] if (run := find_run(fusion.outline, group)) else writes.targets
    parts = gaps(targets, form.size) if choices.copy_only_gaps(targets, form.size) else None
    return Output(entry, reason, inherits=(old, tuple(parts or [contiguous(form.shape)])))

"""Finding costly values that two passes over a row both compute, as a softmax does with its exponentials."""

from collections.abc import Container, Hashable, Sequence

from ..graph.operations import OPERATIONS
from ..loops.analysis import Analysis
from ..loops.ir import (
    Apply,
    Cast,
    Gather,
    Kernel,
    Load,
    Position,
    Size,
    has_only_passes,
    operands_of,
    strides_of,
)
from . import choices


def _passes(analysis: Analysis) -> dict[int, list[int]]:
    """The axes that run along one row, in the order in which they do, with the values that each is for."""
    kernel, parent = analysis.kernel, analysis.kernel.loops[0].parent
    has_passes = has_only_passes(kernel, parent, across=kernel.upright is None)
    if not has_passes or parent < kernel.outer - 2 or not all(analysis.reductions):
        return {}
    loops = sorted(range(len(kernel.loops)), key=lambda loop: min(analysis.reductions[loop]))
    last = dict.fromkeys(range(parent + 1, kernel.outer), kernel.stored_values)
    return {kernel.loops[loop].axes[0]: analysis.loop_results(loop) for loop in loops} | last


def _meanings(analysis: Analysis, sizes: Sequence[int], passes: Container[int]) -> list[int]:
    """For each value, a number that it shares with those that give the same row in another pass."""
    meanings: list[int] = []
    seen: dict[Hashable, int] = {}
    for number, (value, home) in enumerate(zip(analysis.kernel.values, analysis.homes)):
        key: Hashable = number
        if home in passes and isinstance(value, Load | Gather | Position):
            steps = [(axis if axis != home else None, n) for axis, n in strides_of(value.at, sizes).items()]
            source = None if isinstance(value, Position) else value.buffer
            controls = [meanings[operand] for operand in operands_of(value)]
            key = value.dtype, source, sizes[value.at.offset.slot], sizes[home], (*steps,), *controls
        elif isinstance(value, Position) and not value.at.steps:  # as the bounds of a roll
            key = value.dtype, sizes[value.at.offset.slot]
        elif home in passes and isinstance(value, Apply | Cast):
            name = value.operation if isinstance(value, Apply) else None
            key = name, value.dtype, tuple([meanings[operand] for operand in value.operands])
        meanings.append(seen.setdefault(key, number))
    return meanings


def _cost(analysis: Analysis, number: int, known: Container[int]) -> int:
    values = [analysis.kernel.values[each] for each in analysis.needed([number], known)]
    rows = [value.at for value in values if isinstance(value, Load) and len(value.at.steps) > 1]
    if any(analysis.kernel.short_rows or isinstance(at.last_step, Size) for at in rows):
        return choices.MIN_KEPT_COST  # each pass would turn such a row, pick it by lanes or hop down it
    return sum(OPERATIONS[value.operation].cost for value in values if isinstance(value, Apply))


def find_repeats(kernel: Kernel, sizes: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Each value that is worth looking up, with the one in an earlier pass that it repeats."""
    if not kernel.loops or kernel.rows is not None:
        return ()
    analysis = Analysis(kernel)
    if len(passes := _passes(analysis)) < 2:
        return ()
    if kernel.upright is not None and len({sizes[axis] for axis in passes}) > 1:
        return ()  # only its own columns are known to be short
    meanings = _meanings(analysis, sizes, passes)
    firsts: dict[int, int] = {}  # by meaning
    repeats: dict[int, int] = {}
    for axis, wanted in passes.items():
        known = {number for number, home in enumerate(analysis.homes) if home != axis}
        computed = analysis.needed(wanted, known)
        for number in reversed(computed):  # so that what follows from a costly value is kept in its place
            is_repeat = meanings[number] in firsts and len(repeats) < choices.MAX_KEPT_ROWS
            if is_repeat and number in computed and _cost(analysis, number, known) >= choices.MIN_KEPT_COST:
                repeats[number] = firsts[meanings[number]]
                computed = analysis.needed(wanted, known | repeats.keys())
        uniform = analysis.uniform(axis)  # these are not computed at each index
        firsts = {meanings[number]: number for number in computed if number not in uniform} | firsts
    return tuple(repeats.items())

"""Finding the transposed operands of a kernel, which its lanes would read down their columns."""

from typing import NamedTuple

from ...loops.analysis import Analysis
from ...loops.ir import TOP, Gather, Load, Size
from .target import Target

MAX_SQUARE = 16  # the side of one that is turned in registers
MAX_TURNED = 8  # loads; each takes much code
TASK = 256, 128
WIDE_TASK = 128, 512  # for a transposed roll or pad, which is slower in narrow ones
BAND_ROWS = 16
BAND_BYTES = 768 << 10
MAX_BANDS = 4


class Crossing(NamedTuple):
    axis: int  # an outer one on which operands are contiguous, though the lanes run along another
    loads: list[int]  # those that are turned in registers
    task: tuple[int, int]  # its length on that axis, and along the lanes
    side: int = 1  # of the largest square that is turned
    is_mirrored: bool = False  # one of them is also read along its rows, as in `a + a.T`
    # Of the tile that is turned at a time. Every width of a vector divides its width.
    height: int = 1
    width: int = 1

    @property
    def is_low(self) -> bool:
        return 1 < self.height == self.side


def _of_gathers(analysis: Analysis) -> Crossing | None:
    """They are not turned, but a task's part of one stays in cache while the lanes go down its columns."""
    inner = analysis.kernel.outer - 1
    for gather in [value for value in analysis.kernel.values if isinstance(value, Gather)]:
        if inner == gather.at.home > 0 and isinstance(gather.at.last_step, Size):
            if along := [axis for axis, stride in gather.at.steps if stride == 1]:
                return Crossing(along[0], [], WIDE_TASK)
            picking = max([analysis.homes[each] for each in gather.operands], default=TOP)
            if TOP < picking < inner and not gather.at.moves_on(picking):  # as in `table[:, order]`
                return Crossing(picking, [], TASK)
    return None


def find_crossing(analysis: Analysis, target: Target, widest: int) -> Crossing | None:
    """In an elementwise kernel. If its innermost loop is cut, nothing is turned."""
    kernel, inner = analysis.kernel, analysis.kernel.outer - 1
    loads = {number: value for number, value in enumerate(kernel.values) if isinstance(value, Load)}
    found: dict[int, list[int]] = {}
    for number, load in loads.items():
        if inner == load.at.home > 0 and isinstance(load.at.last_step, Size):
            for axis in [axis for axis, stride in load.at.steps if stride == 1]:
                found.setdefault(axis, []).append(number)
    if not found:
        return _of_gathers(analysis)
    axis, turned = max(found.items(), key=lambda item: len(item[1]))
    side = MAX_SQUARE // 2 if all(loads[number].dtype.itemsize == 8 for number in turned) else MAX_SQUARE
    in_bands = not analysis.cuts(inner) and all(store.at.home == inner for store in kernel.stores)
    along_rows = {load.buffer for load in loads.values() if load.at.runs_along(inner)}
    is_mirrored = in_bands and any(loads[number].buffer in along_rows for number in turned)
    tile = (8 * side, 8 * side) if target.tuning.turns_tall_tiles else (side, widest)
    return Crossing(axis, turned[:MAX_TURNED] if in_bands else [], TASK, side, is_mirrored, *tile)


def find_banded(analysis: Analysis, vector_axis: int | None) -> dict[Load, int]:
    """In a kernel with loops. With each load comes the axis of its rows."""
    kernel, parents = analysis.kernel, analysis.parents
    if not kernel.loops or kernel.rows is not None or kernel.selection or kernel.running:
        return {}
    with_lanes = {vector_axis, *(loop.axes[-1] for loop in kernel.loops if loop.across)}
    needed = analysis.needed(kernel.stored_values, dict(kernel.repeats))
    found = [
        (load, parents[load.at.home])
        for load in map(kernel.values.__getitem__, needed)
        if isinstance(load, Load) and load.at.home in with_lanes
        if isinstance(load.at.last_step, Size) and (parents[load.at.home], 1) in load.at.steps
    ]
    return dict(found[:MAX_BANDS])

"""The layout of the scratch memory that each thread has while it runs a kernel."""

import math
from collections.abc import Sequence
from typing import Any

from ...graph.reducers import BLOCK
from ...graph.terms import DType
from ...loops.ir import Block, Load, Store
from ...loops.joins import LONGEST_JOINED
from .crossings import BAND_BYTES, MAX_SQUARE
from .memory import CACHE_LINE
from .schedule import JOINED_ROWS, TILE, TILE_LANES, Schedule
from .widths import WIDEST

FEW_PLACES = 1024  # of a tally, which then has copies of each
PLACE_COPIES = 4  # a power of two
KEPT_ROW = 1 << 18  # bytes of a value that one pass keeps for another
LARGEST_GROUP = JOINED_ROWS * LONGEST_JOINED  # elements
STRAIGHTENED_ROW = 2048  # elements; a task has no more of a row
POSTPONED_ROWS = 64  # a power of two
SCANNED_STRETCH = 1024  # elements of a row
SCANNED_PITCH = SCANNED_STRETCH + 16  # so that the rows share out the cache

Region = str | int | Load | Store | Block  # each is for a name, a value's number or an access
Regions = dict[Region, Any]  # their bytes


def _tables(schedule: Schedule, sizes: Sequence[Any], width: int) -> Regions:
    """Those with a vector of rows in each entry. A square may reach past a short one."""
    kernel = schedule.kernel
    counts = {number: math.prod(sizes[axis] for axis in axes) for number, axes in schedule.packed.items()}
    counts |= {number: sizes[schedule.homes[number]] for number in schedule.kept}
    counts |= dict.fromkeys(schedule.shared, BLOCK)
    tables: list[tuple[int | Block | Store, Any, DType]] = [
        *((number, count, kernel.values[number].dtype) for number, count in counts.items()),
        *((block, sizes[block.length.slot], block.dtype) for block in kernel.blocks),
        *((store, sizes[kernel.outer - 1], kernel.values[store.value].dtype) for store in schedule.unpacked),
    ]
    return {name: (count + MAX_SQUARE) * width * dtype.itemsize for name, count, dtype in tables}


def scratch_regions(schedule: Schedule, sizes: Sequence[Any]) -> Regions:
    """From numbers, or from the kernel's own terms."""
    kernel = schedule.kernel
    regions: Regions = {}
    if schedule.is_tiled:
        regions["states"] = schedule.states * 8 * (TILE_LANES if schedule.has_columns else TILE)
    if schedule.pitches:
        regions["halfway"] = regions["states"]
    if kernel.selection is not None:
        places = sizes[kernel.selection.k.slot]
        if schedule.tally:
            regions["values"] = (places + PLACE_COPIES * FEW_PLACES + WIDEST) * 8
        else:
            lanes = 1 if schedule.vector_axis is None else schedule.width(schedule.vector_axis)
            # With queues the places are rounded up to a power of two, and as many wait behind them.
            regions["positions"] = regions["values"] = places * lanes * 8 * (4 if schedule.has_queues else 1)
    if schedule.scanned_rows:
        (scan,) = schedule.reductions[0].values()
        regions["terms"] = schedule.scanned_rows * SCANNED_PITCH * schedule.element_dtype(scan).itemsize
    if not kernel.short_rows:
        regions |= dict.fromkeys(schedule.kept, KEPT_ROW)
    regions |= dict.fromkeys(schedule.banded, BAND_BYTES)
    regions |= {
        number: POSTPONED_ROWS * kernel.values[number].dtype.itemsize for number in schedule.postponed
    }
    for load in schedule.straightened:  # a pass takes a whole row
        regions[load] = (sizes[load.at.home] if kernel.loops else STRAIGHTENED_ROW) * load.dtype.itemsize
    if join := schedule.join:
        for number in join.of_columns + join.of_rows:
            regions[number] = (LARGEST_GROUP + WIDEST) * kernel.values[number].dtype.itemsize
        if join.has_cut_rows:
            for store in kernel.stores:
                regions[store] = LARGEST_GROUP * kernel.values[store.value].dtype.itemsize
    if crossing := schedule.crossing:
        for number in crossing.loads:
            regions[number] = (crossing.height + 1) * crossing.width * kernel.values[number].dtype.itemsize
    if kernel.rows is not None:
        regions |= _tables(schedule, sizes, schedule.most_lanes(kernel.rows))
    return {name: (size + (CACHE_LINE - 1)) & -CACHE_LINE for name, size in regions.items()}

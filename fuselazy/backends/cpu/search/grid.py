"""Sorting points into a uniform grid, and searching it."""

import math
from typing import Any

from .arguments import ATTEMPTS, AXES, GROWTH, LEFT_FOR_TREE, PIECE, ROUNDING, ROW_COST, Flag, Job
from .best import NOBODY, Query, clear, finish, largest_square, point_at, query_at, scan
from .primitives import greater, lesser, root, whole
from .toolchain import native

_NOT_FINITE, _NEEDS_TREE, _DIFFERENT = Flag.NOT_FINITE.value, Flag.NEEDS_TREE.value, Flag.DIFFERENT.value


@native
def _is_finite(points: Any, number: int, width: int) -> bool:
    place, stop = number * width, (number + 1) * width
    while place < stop and math.isfinite(points[place]):
        place += 1
    return place == stop


@native
def _cells_along(frames: Any, batch: int, axis: int) -> int:
    return whole(frames[(batch * AXES + axis) * 3 + 2])


@native
def _cell_along(frames: Any, batch: int, axis: int, coordinate: float) -> int:
    """It never falls as the coordinate rises, however it is rounded, which keeps the search exact."""
    frame = (batch * AXES + axis) * 3
    return whole(
        lesser(greater((coordinate - frames[frame]) * frames[frame + 1], 0.0), frames[frame + 2] - 1)
    )


@native
def measure(job: Job, task: int) -> None:
    batch, piece = divmod(task, (job.size + PIECE - 1) // PIECE)
    x0 = y0 = z0 = math.inf
    x1 = y1 = z1 = -math.inf
    first = batch * job.size
    for number in range(first + piece * PIECE, first + lesser((piece + 1) * PIECE, job.lengths[batch])):
        if _is_finite(job.points, number, job.width):
            x, y, z = point_at(job, number)
            x0, y0, z0 = lesser(x0, x), lesser(y0, y), lesser(z0, z)
            x1, y1, z1 = greater(x1, x), greater(y1, y), greater(z1, z)
    keys, box = job.keys, task * 6
    keys[box], keys[box + 1], keys[box + 2] = x0, y0, z0
    keys[box + 3], keys[box + 4], keys[box + 5] = x1, y1, z1


@native
def locate(job: Job, number: int) -> None:
    frames, batch, cell = job.frames, number // job.size, job.cells - 1
    if number - batch * job.size < job.lengths[batch]:
        if _is_finite(job.points, number, job.width):
            point, cell = point_at(job, number), 0
            for axis in range(AXES):
                cell *= _cells_along(frames, batch, axis)
                cell += _cell_along(frames, batch, axis, point[axis])
        else:
            job.flags[_NOT_FINITE] = 1
    job.keys[number] = batch * job.cells + cell


@native
def compare(job: Job, number: int) -> None:
    if number % job.size < job.lengths[number // job.size]:
        for place in range(number * job.width, (number + 1) * job.width):
            new, old = job.points[place], job.sites[place]
            if new != old and (new == new or old == old):
                job.flags[_DIFFERENT] = 1


@native
def _cover(job: Job, query: Query, reach: float, budget: int) -> bool:
    """Scan the cells within reach, unless they cost more than the budget."""
    frames, starts, batch = job.frames, job.site_starts, query.batch
    x, y, z = query.point
    x0, x1 = _cell_along(frames, batch, 0, x - reach), _cell_along(frames, batch, 0, x + reach) + 1
    y0, y1 = _cell_along(frames, batch, 1, y - reach), _cell_along(frames, batch, 1, y + reach) + 1
    z0, z1 = _cell_along(frames, batch, 2, z - reach), _cell_along(frames, batch, 2, z + reach) + 1
    along_y, along_z = _cells_along(frames, batch, 1), _cells_along(frames, batch, 2)
    budget -= (x1 - x0) * (y1 - y0) * ROW_COST
    for scanning in range(2):
        if budget < 0:
            return False
        for cell_x in range(x0, x1):
            for cell_y in range(y0, y1):
                row = batch * job.cells + (cell_x * along_y + cell_y) * along_z
                if scanning:
                    scan(job, query, starts[row + z0], starts[row + z1])
                else:
                    budget -= starts[row + z1] - starts[row + z0]
    return True


@native
def search_grid(job: Job, place: int) -> None:
    """Try wider and wider balls until one holds k sites. Crowded or empty regions are left for the tree."""
    query = query_at(job, place)
    batch = query.batch
    radius, most, margin = job.reaches[batch * 3], job.reaches[batch * 3 + 1], job.reaches[batch * 3 + 2]
    is_real = place < job.starts[(batch + 1) * job.cells - 1]
    for attempt in range(1, ATTEMPTS + 1):
        value = lesser(radius if job.rooted else radius * radius, most)
        clear(job, query, value)
        reach = root(largest_square(job.values[query.worst], job.rooted)) * ROUNDING + margin
        if is_real and not _cover(job, query, reach, job.budget * attempt):
            break
        if job.positions[query.worst] != NOBODY or value == most or not is_real:
            finish(job, query)
            return
        radius *= GROWTH
    job.positions[query.number * job.k] = LEFT_FOR_TREE
    if not job.flags[_NEEDS_TREE]:  # threads that only read it do not fight over its cache line
        job.flags[_NEEDS_TREE] = 1

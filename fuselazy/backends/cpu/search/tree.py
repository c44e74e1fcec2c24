"""A k-d tree with tight boxes, for the queries that the grid cannot answer quickly."""

import math
from typing import Any

from .arguments import AXES, LEAF, LEFT_FOR_TREE, SAMPLES, Job
from .best import NOBODY, clear, finish, precedes, query_at, scan
from .primitives import as_element, greater, lesser, root, trailing_zeros
from .toolchain import native


@native
def _select(keys: Any, order: Any, start: int, stop: int, middle: int) -> None:
    """Move the smallest keys in front of `middle`."""
    seed = start
    while start < middle < stop:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF  # random pivots, so that no order of points is slow
        size = stop - start
        a, b = keys[start + (seed * size >> 31)], keys[start + ((seed & 0xFFFF) * size >> 16)]
        pivot = greater(lesser(a, b), lesser(greater(a, b), keys[middle]))
        edge, with_equals = start, False
        while edge == start:
            for place in range(start, stop):
                key, index = keys[place], order[place]
                keys[place], order[place] = keys[edge], order[edge]
                keys[edge], order[edge] = key, index
                edge += (key < pivot) | (with_equals & (key == pivot))
            if with_equals and edge >= middle:
                return
            with_equals = True
        if edge <= middle:
            start = edge
        else:
            stop = edge


@native
def split(job: Job, task: int) -> None:
    batch, part = divmod(task, (job.size + job.span - 1) // job.span)
    points, order, first = job.points, job.order, batch * job.size
    start = first + part * job.span
    stop = lesser(start + job.span, job.starts[(batch + 1) * job.cells - 1])
    if stop - start <= job.span // 2:
        return
    widest, most = 0, 0.0
    for axis in range(lesser(job.width, AXES)):
        low, high = math.inf, -math.inf
        for sample in range(SAMPLES):
            coordinate = points[
                (first + order[start + sample * (stop - start) // SAMPLES]) * job.width + axis
            ]
            low, high = lesser(low, coordinate), greater(high, coordinate)
        if high - low > most:
            widest, most = axis, high - low
    for place in range(start, stop):
        job.keys[place] = points[(first + order[place]) * job.width + widest]
    _select(job.keys, order, start, stop, start + job.span // 2)


@native
def _leaf_range(job: Job, batch: int, node: int) -> tuple[int, int]:
    start = batch * job.site_size + (node - job.leaves) * LEAF
    return start, lesser(start + LEAF, job.site_starts[(batch + 1) * job.cells - 1])


@native
def enclose(job: Job, task: int) -> None:
    """An empty node gets a box that is infinitely far from everything."""
    batch, node = task // job.span, job.span + task % job.span
    boxes, here = job.boxes, batch * 2 * job.leaves + node
    if node < job.leaves:
        left = here + node
        job.lowest[here] = lesser(job.lowest[left], job.lowest[left + 1])
        for axis in range(AXES):
            boxes[here * 6 + axis] = lesser(boxes[left * 6 + axis], boxes[left * 6 + 6 + axis])
            boxes[here * 6 + 3 + axis] = greater(boxes[left * 6 + 3 + axis], boxes[left * 6 + 9 + axis])
        return
    start, stop = _leaf_range(job, batch, node)
    for axis in range(AXES):
        low, high, lowest = math.inf, -math.inf, NOBODY
        for place in range(start, stop):
            coordinate = job.packed[axis * job.stride + place]
            low, high = lesser(low, coordinate), greater(high, coordinate)
            lowest = lesser(lowest, job.site_order[place])
        boxes[here * 6 + axis], boxes[here * 6 + 3 + axis], job.lowest[here] = low, high, lowest


@native
def _gap_squared(boxes: Any, low: int, coordinate: Any) -> Any:
    gap = greater(greater(boxes[low] - coordinate, coordinate - boxes[low + 3]), as_element(0.0, boxes))
    return gap * gap


@native
def _least_value(boxes: Any, node: int, point: Any, rooted: int) -> Any:
    """It is rounded as a site's value is, and rounding keeps order, so no site in the box has less."""
    x, y, z = point
    total = _gap_squared(boxes, node * 6, x) + _gap_squared(boxes, node * 6 + 1, y)
    total += _gap_squared(boxes, node * 6 + 2, z)
    return root(total) if rooted else total


@native
def search_tree(job: Job, place: int) -> int:
    """Return the number of nodes visited."""
    query = query_at(job, place)
    if job.positions[query.number * job.k] != LEFT_FOR_TREE:
        return 0
    clear(job, query, job.reaches[query.batch * 3 + 1])
    boxes, lowest, base = job.boxes, job.lowest, query.batch * 2 * job.leaves
    node, visited = 1, 0
    waiting = 0  # a bit for each level above, set if the sibling there has yet to be tried
    least = as_element(0.0, boxes)
    while True:
        visited += 1
        if precedes(least, lowest[base + node], job.values[query.worst], job.positions[query.worst]):
            if node < job.leaves:
                node *= 2
                left = _least_value(boxes, base + node, query.point, job.rooted)
                right = _least_value(boxes, base + node + 1, query.point, job.rooted)
                node += precedes(right, lowest[base + node + 1], left, lowest[base + node])
                least, far = (left, right) if left < right else (right, left)
                waiting = waiting * 2 + (far <= job.values[query.worst])
                continue
            start, stop = _leaf_range(job, query.batch, node)
            scan(job, query, start, stop)
        if not waiting:
            finish(job, query)
            return visited
        up = trailing_zeros(waiting)
        node, waiting = (node >> up) ^ 1, (waiting >> up) ^ 1
        least = _least_value(boxes, base + node, query.point, job.rooted)

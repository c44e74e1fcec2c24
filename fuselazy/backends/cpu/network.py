"""Batcher's bitonic sort. It compares the same places whatever they hold, so one run serves all lanes."""

from ...graph.orders import Order
from ..selection import Places, either
from .vectors import Vector


def merge_by_network(order: Order, places: Places, length: Vector) -> None:
    """Of `length` sorted places and as many more, put the first half in order. `length` is a power of two."""
    builder = length.builder
    run, gap = builder.variable(length.constant(2)), builder.variable(length.constant(1))
    with builder.repeat() as go_on_if:
        size, distance = run.get(), gap.get()
        go_on_if(distance <= length)
        # Two sorted runs are first compared as mirror images, and then at ever shorter distances.
        partner, is_last = (2 * distance == size).where(size - 1, distance), size > length
        stop = (is_last & (distance < length)).where(length >> 1, length)
        with builder.count(is_last.where(0, length >> 1), stop) as pair:
            low = pair + (pair & -distance)
            items = places.get(low), places.get(low ^ partner)
            swaps = order.before(items[1], items[0])
            places.set(low, either(swaps, items[1], items[0]))
            places.set(low ^ partner, either(swaps, *items))
        run.set((distance == 1).where(2 * size, size))
        gap.set((distance == 1).where(size, distance >> 1))

"""The order in which several passes over the same arrays can take turns, so that their data stays in cache.

A pass is a row of independent *slices*. A front moves through all arrays in *bands*, and in each band every
pass goes as far as the passes before it allow. For the threads, the bands are divided into *slabs*. A slab
leaves out what depends on its neighbours, and those *seams* are done once all slabs are. Last comes the
*rim*: what lies at either end of the arrays, and depends on the other end through a roll or ghost cells.

A temporary is alive only in a window that moves with the front. Inside a slab it is *rewound*: time and again
the window is copied back by a lap, and the buffer's address with it. So it stays in cache, and is never
written out to memory.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from ..rounding import ceil_div, round_up
from .memory import CACHE_LINE

RIM_SHARE = 4  # a pass that is all in the rim has at most this part of its largest buffer, or a slab
WINDOWS_PER_LAP = 2
MIN_LAPS = 2  # in a slab; with fewer, the copies cost more than they save
PAGE = 4096  # a lap is so many bytes or a multiple, so that each element keeps its set in the first cache

Counts = numpy.ndarray[Any, numpy.dtype[numpy.int64]]
_FAR = 1 << 62


class Reach(NamedTuple):
    """Slice `i` touches no bytes of the buffer but those from `low + i * step` up to `high + i * step`."""

    buffer: int
    low: int
    high: int
    step: int  # never negative
    writes: bool
    wraps: bool  # past one end of the buffer, it goes on at the other

    def count_below(self, limit: Any) -> Counts:
        """How many slices end at or before each limit."""
        if not self.step:
            return numpy.where(self.high <= limit, _FAR, 0)
        return (limit - self.high) // self.step + 1

    def first_above(self, limit: Any) -> Counts:
        """The first slice that begins at or after each limit."""
        if not self.step:
            return numpy.where(self.low >= limit, 0, _FAR)
        return ceil_div(limit - self.low, self.step)


class Pass(NamedTuple):
    slices: int
    reaches: tuple[Reach, ...]

    @property
    def traffic(self) -> int:
        return sum(reach.high - reach.low + reach.step * (self.slices - 1) for reach in self.reaches)

    def as_one(self) -> "Pass":
        rest = self.slices - 1
        return Pass(
            1, tuple([each._replace(high=each.high + each.step * rest, step=0) for each in self.reaches])
        )

    def over(self, buffers: Sequence[int]) -> "Pass":
        """With other numbers for its buffers."""
        return Pass(self.slices, tuple([each._replace(buffer=buffers[each.buffer]) for each in self.reaches]))


class Front:
    def __init__(self, slabs: int, bands: int, max_lag: int) -> None:
        """So many bands in each slab. No pass may be more than `max_lag` bytes behind."""
        self.slabs, self.bands, self._max_lag = slabs, bands, max_lag
        self._shares = numpy.linspace(0, 1, self.slabs * self.bands + 1)
        # By buffer, and for its writes alone or for all accesses: the lowest byte that is still to be
        # touched after each band, and the end of the bytes that each slab leaves to those before it.
        self._ahead: dict[tuple[int, bool], Counts] = {}
        self._behind: dict[tuple[int, bool], Counts] = {}
        self._passes: dict[int, list[tuple[Reach, Counts]]] = {}  # over each buffer, with their marks

    def add(self, passing: Pass, sizes: Mapping[int, int]) -> Counts | None:
        """For each slab, where the next pass starts and where it is after each band.

        None if it cannot keep up with the front. `sizes` has the bytes of each buffer.
        """
        slices, reaches = passing
        leading = max(reaches, key=lambda reach: (reach.step, reach.writes))
        places = (self._shares * sizes[leading.buffer]).astype(numpy.int64)
        aim = leading.first_above(places).clip(0, slices)
        aim[0], aim[-1] = 0, slices
        stops, starts = aim, aim[: -1 : self.bands]
        for reach in reaches:
            if (key := (reach.buffer, not reach.writes)) in self._ahead:
                stops = numpy.minimum(stops, reach.count_below(self._ahead[key]))
                starts = numpy.maximum(starts, reach.first_above(self._behind[key]))
            if reach.wraps:
                stops = numpy.minimum(stops, reach.count_below(sizes[reach.buffer]))
                starts = numpy.maximum(starts, reach.first_above(0))
        stops, starts = stops.clip(0), starts.clip(0, slices)
        seams_meet = (starts > stops[self.bands :: self.bands]).any()  # they would depend on each other
        if seams_meet or (aim - stops).max() * leading.step > self._max_lag:
            return self._add_to_rim(passing, sizes)
        for reach in reaches:
            ahead = numpy.where(stops < slices, reach.low + stops * reach.step, _FAR)
            behind = numpy.where(starts > 0, reach.high + (starts - 1) * reach.step, 0)
            if reach.wraps:
                ahead = ahead.clip(max=reach.low + sizes[reach.buffer])
                behind = behind.clip(min=reach.high + (slices - 1) * reach.step - sizes[reach.buffer])
            self._note(reach, ahead, behind)
        marks = numpy.column_stack([starts, stops[1:].reshape(self.slabs, self.bands)])
        marks = numpy.maximum(marks, starts[:, None])
        for reach in reaches:
            self._passes.setdefault(reach.buffer, []).append((reach, marks))
        return marks

    def _add_to_rim(self, passing: Pass, sizes: Mapping[int, int]) -> Counts | None:
        """A small pass that joins the two ends, as a copy into periodic ghost cells does."""
        if passing.traffic * max(self.slabs, RIM_SHARE) > max(sizes.values()):
            return None
        for reach in passing.as_one().reaches:
            size = sizes[reach.buffer]
            turn = size * (reach.low + reach.high > size)  # so that either end lies around 0
            ahead = numpy.full(len(self._shares), reach.low - turn + size)
            self._note(reach, ahead, numpy.full(self.slabs, max(reach.high - turn, 0)))
        return numpy.zeros((self.slabs, self.bands + 1), numpy.int64)

    def _note(self, reach: Reach, ahead: Counts, behind: Counts) -> None:
        for key in {(reach.buffer, False), (reach.buffer, reach.writes)}:
            self._ahead[key] = numpy.minimum(self._ahead.get(key, ahead), ahead)
            self._behind[key] = numpy.maximum(self._behind.get(key, behind), behind)

    def rewinds(self, buffer: int, nbytes: int) -> Counts | None:
        """After each band of each slab: where a temporary's window starts and stops, and how far it moves."""
        if buffer not in self._passes:  # only the rim uses it
            return None
        ends = [numpy.where(at > 0, each.high + (at - 1) * each.step, 0) for each, at in self._passes[buffer]]
        high = round_up(numpy.max(ends, axis=0)[:, 1:], CACHE_LINE)
        low = self._ahead[buffer, False][1:].reshape(high.shape) // CACHE_LINE * CACHE_LINE
        # From `first` to `last` the bytes are a slab's own: no seam and no other slab reaches them.
        first = round_up(self._behind[buffer, False][:, None], CACHE_LINE)
        last = low[:, -1:].clip(max=nbytes)
        windows = high[:, 1:] - low[:, :-1]  # during the next band
        is_free = (first <= low[:, :-1]) & (high[:, 1:] <= last) & (windows > 0)
        lap = (WINDOWS_PER_LAP * windows.max(where=is_free, initial=0) // PAGE + 1) * PAGE
        # A band whose window lies there works whole laps further back. The first band and the seam never do.
        shifts = numpy.pad(is_free * ((low[:, :-1] - first) // lap * -lap), [(0, 0), (1, 1)])
        if shifts.min() > -MIN_LAPS * lap:
            return None
        return numpy.stack([low, high, numpy.diff(shifts)], axis=-1)

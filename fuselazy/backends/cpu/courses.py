"""The way that a sweep takes through its buffers.

It runs from one end to the other. Where buffers are stacks of a few large planes, it goes through those side
by side. Where they are blocks of many, it goes from end to end once for each *strip* of a plane.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ..rounding import ceil_div
from .launch import PARALLEL_WORK
from .stages import Layout, Stage
from .wavefront import Counts, Front, Pass

BAND_BYTES = 64 << 10  # of the largest array
MAX_BANDS = 2048
SLABS_PER_THREAD = 2
MAX_LAG = 4 << 20  # bytes; a pass that is further behind the front would no longer find its data in cache
STRIP_BYTES = 256 << 10


class Marks(NamedTuple):
    """A stage's progress, as `Front.add` gives it."""

    bands: Counts
    strips: Counts | None


class Course:
    def __init__(self, largest: Layout, threads: int, least_slice: int, by_strips: bool) -> None:
        nbytes, plane = largest
        slabs, strips = SLABS_PER_THREAD * threads, ceil_div(plane, STRIP_BYTES)
        self._slab_bytes = nbytes // slabs
        self._strips = Front(1, strips, plane) if by_strips else None
        bands = min(nbytes // (plane if by_strips else max(BAND_BYTES, 2 * least_slice)), MAX_BANDS)
        max_lag = MAX_LAG * strips if by_strips else MAX_LAG // largest.planes
        self._front = Front(slabs, max(1, bands // slabs), max_lag)

    def add(self, stage: Stage, buffers: Sequence[int], layouts: Sequence[Layout]) -> Marks | None:
        """The stage takes these of the sweep's buffers. None if it cannot keep up."""
        nbytes, planes = (dict(zip(buffers, each)) for each in zip(*layouts))
        passing, sizes, strips = stage.within.over(buffers), planes, None
        if self._strips is not None:
            if (strips := self._strips.add(passing, planes)) is None:
                return None
            passing, sizes = stage.across.over(buffers), nbytes
        bands = self._front.add(passing, sizes)
        return Marks(bands, strips) if bands is not None and self._is_even(stage, passing, bands) else None

    def rewinds(self, buffer: int, plane: int) -> Counts | None:
        """The next strip needs the edge of this one in every plane, so there nothing is rewound."""
        return self._front.rewinds(buffer, plane) if self._strips is None else None

    def _is_even(self, stage: Stage, passing: Pass, marks: Counts) -> bool:
        """Whether all threads can share a pass.

        A face of a block lies in one slab. That is no loss if it is quick, or small beside the slab.
        """
        few = max(PARALLEL_WORK / stage.work, self._slab_bytes / stage.across.traffic)
        parts = numpy.diff(marks[:, [0, -1]].ravel(), append=passing.slices + marks[0, 0])
        return bool(parts.max() <= passing.slices * max(few, SLABS_PER_THREAD / len(marks)))

"""Printing a kernel in which each lane has a small block of memory to itself (`planner/blocks.py`).

The blocks of a vector are turned into a table, in which the loops then find every element as a whole vector.
"""

from collections.abc import Callable

from ...loops import ir
from . import memory
from .axes import AxisPrinter
from .elements import InMemory, Place
from .memory import Lanes
from .vectors import Vector


class BlockPrinter(AxisPrinter):
    def _in_lanes(self, place: Place, body: Callable[[Place], None]) -> None:
        for block in self.kernel.blocks:
            if not block.is_stored:
                self._turn_block(place, block)
        super()._in_lanes(place, body)
        for block in self.kernel.blocks:
            if block.is_stored:
                first, stride = self._offset(place, block.at)
                pointer = self.builder.element(self.buffers[block.buffer], block.dtype, first)
                self._turn_back(place, self.regions[block], block.dtype, pointer, stride, self._length(block))

    def _length(self, block: ir.Block) -> Vector:
        return self.sizes[block.length.slot]

    def _turn_block(self, place: Place, block: ir.Block) -> None:
        builder, length, (first, stride) = self.builder, self._length(block), self._offset(place, block.at)
        assert stride is not None
        has_squares = self._has_squares(place, block.dtype, length)
        with builder.when(has_squares):
            self._turn(place, ir.Load(block.dtype, block.buffer, block.at), self.regions[block], length)
        with builder.count(self.zero, has_squares.where(self.zero, length)) as index:
            pointer = builder.element(self.buffers[block.buffer], block.dtype, first + index)
            entry = self._entry(place, block, index)
            entry.set(memory.load(builder, block.dtype, pointer, stride, place.lanes))

    def _entry(self, place: Place, block: ir.Block, index: Vector) -> InMemory:
        width = place.lanes.width
        return self._in_region(block, block.dtype, index * width, Lanes(width))

    def _in_block(self, place: Place, access: ir.Load | ir.Store) -> InMemory | None:
        for block in self.kernel.blocks:
            if block.buffer == access.buffer and dict(access.at.steps).get(block.at.home, 1) != 1:
                within = tuple([step for step in access.at.steps if step[0] > block.at.home])
                index, _ = self._offset(place, access.at._replace(steps=within))
                return self._entry(place, block, index - self.sizes[block.at.offset.slot])
        return None

    def _leaf(self, place: Place, value: ir.Leaf) -> Vector:
        entry = self._in_block(place, value) if isinstance(value, ir.Load) else None
        return super()._leaf(place, value) if entry is None else entry.get()

    def _put(self, place: Place, store: ir.Store, value: Vector) -> None:
        if (entry := self._in_block(place, store)) is None:
            super()._put(place, store, value)
        else:
            entry.set(value)

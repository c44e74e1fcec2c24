"""Copying out what a mask picks, or its positions.

A branch for each element would be guessed wrongly for half of a random mask. So a table first turns each
eight flags into the places of their true ones, and a loop then goes through that list.
"""

import enum
from array import array

import numpy

from ...graph.buffers import HostArray, address_of
from ...graph.formulas import minimum
from ...graph.terms import BOOL, BYTE, INT64, DType
from . import memory
from .builder import Builder
from .compiler import Function
from .entry import SIGNATURE
from .memory import ONE_LANE, Lanes
from .target import Target
from .vectors import Vector

STRETCH = 256  # flags, for each list. A place in it fits in a byte.
WORD_BITS = 64
GROUP = 8

_PLACES = array(
    "B", [at for bits in range(1 << GROUP) for at in sorted(range(GROUP), key=lambda at: ~bits >> at & 1)]
)


class _Word(enum.IntEnum):
    PLACES = 0
    FLAGS = 1
    LENGTH = 2
    TARGET = 3
    ROOM = 4  # in rows. Another thread may have written to the mask since it was counted.
    SOURCE = 5  # the address of the first row, or its position
    PITCH = 6  # in bytes
    PARTS = 7  # of each row


def pick(code: Function, flags: HostArray, into: HostArray, source: int, pitch: int, parts: int) -> None:
    """The flags and the target are contiguous. The others are as in `_Word`."""
    places, _ = _PLACES.buffer_info()
    words = array(
        "q", [places, address_of(flags), len(flags), address_of(into), len(into), source, pitch, parts]
    )
    code.call(words.buffer_info()[0], 0, 0)


class _Printer:
    def __init__(self, target: Target) -> None:
        self.builder = builder = Builder(target, {})
        self._zero = builder.literal(0)
        words = [builder.word("%arguments", word) for word in _Word]
        self._numbers = [memory.load(builder, INT64, word) for word in words]
        self._pointers = [builder.load_pointer(word) for word in words]
        self._list = builder.stack(f"[{STRETCH + GROUP} x i8]")

    def _load(self, pointer: str, dtype: DType, index: Vector, lanes: Lanes = ONE_LANE) -> Vector:
        return memory.load(self.builder, dtype, self.builder.element(pointer, dtype, index), 1, lanes)

    def _store(self, value: Vector, pointer: str, index: Vector) -> None:
        memory.store(value, self.builder.element(pointer, value.dtype, index), 1, Lanes(value.lanes))

    def _list_places(self, start: Vector) -> Vector:
        """Of the true flags in one stretch. Returns their number."""
        builder, flags = self.builder, self.builder.element(self._pointers[_Word.FLAGS], BYTE, start)
        length = minimum(self._numbers[_Word.LENGTH] - start, builder.literal(STRETCH))
        count, whole = builder.variable(self._zero), length & -WORD_BITS
        with builder.count(self._zero, whole, WORD_BITS) as first:
            mask = self._load(flags, BOOL, first, Lanes(WORD_BITS))
            word = builder.value(INT64, 1, f"bitcast {mask} to i64")
            with builder.when(word != 0):
                for shift in range(0, WORD_BITS, GROUP):
                    bits = word >> shift & (1 << GROUP) - 1
                    places = self._load(self._pointers[_Word.PLACES], BYTE, bits * GROUP, Lanes(GROUP))
                    self._store(places + (first + shift).cast(BYTE), self._list, count.get())
                    count.set(count.get() + builder.call("llvm.ctpop.i64", INT64, 1, bits))
        with builder.count(whole, length) as index:
            self._store(index.cast(BYTE), self._list, count.get())
            count.set(count.get() + self._load(flags, BOOL, index).cast(INT64))
        return count.get()

    def _listed(self, number: Vector, lanes: Lanes = ONE_LANE) -> Vector:
        return self._load(self._list, numpy.dtype("u1"), number, lanes).cast(INT64)

    def _put_positions(self, start: Vector, filled: Vector, count: Vector) -> None:
        first, whole = self._numbers[_Word.SOURCE] + start, count & -GROUP
        for low, high, lanes in (self._zero, whole, Lanes(GROUP)), (whole, count, ONE_LANE):
            with self.builder.count(low, high, lanes.width) as number:
                self._store(
                    first + self._listed(number, lanes), self._pointers[_Word.TARGET], filled + number
                )

    def _put_rows(self, part: DType, start: Vector, filled: Vector, count: Vector) -> None:
        builder, pitch, parts = self.builder, self._numbers[_Word.PITCH], self._numbers[_Word.PARTS]
        rows = builder.element(self._pointers[_Word.SOURCE], BYTE, start * pitch)
        target = builder.element(self._pointers[_Word.TARGET], part, filled * parts)

        def copy(number: Vector, place: Vector, along: Vector) -> None:
            row = builder.element(rows, BYTE, self._listed(number) * pitch)
            self._store(self._load(row, part, along), target, place + along)

        is_run = (count == STRETCH) & (pitch == parts * part.itemsize)
        with builder.count(self._zero, is_run.where(STRETCH * pitch, 0), memory.CACHE_LINE) as offset:
            self._store(self._load(rows, BYTE, offset, Lanes(memory.CACHE_LINE)), target, offset)
        count = is_run.where(0, count)
        unrolled = (parts == 1).where(count & -GROUP, 0)
        with builder.count(self._zero, unrolled, GROUP) as first:
            for step in range(GROUP):
                copy(first + step, first + step, self._zero)
        with builder.count(self._zero, parts) as along, builder.count(unrolled, count) as number:
            copy(number, number * parts, along)

    def text(self, part: DType | None) -> str:
        builder = self.builder
        filled = builder.variable(self._zero)
        with builder.count(self._zero, self._numbers[_Word.LENGTH], STRETCH) as start:
            count = minimum(self._list_places(start), self._numbers[_Word.ROOM] - filled.get())
            if part is None:
                self._put_positions(start, filled.get(), count)
            else:
                self._put_rows(part, start, filled.get(), count)
            filled.set(filled.get() + count)
        builder.emit("ret i64 0")
        return builder.module(SIGNATURE, "nounwind")


def picking_text(part: DType | None, target: Target) -> str:
    """For rows that are made of such parts, or with None for the positions."""
    return _Printer(target).text(part)

"""Kernels take their numbers as unsigned 64-bit words."""

from collections.abc import Iterable

EVERY_BIT = (1 << 64) - 1


def as_words(numbers: Iterable[int]) -> list[int]:
    """A negative number becomes its two's complement."""
    return [number & EVERY_BIT for number in numbers]

"""Rounding whole numbers upwards, also in arrays."""

from typing import Any, TypeVar

Whole = TypeVar("Whole", bound=Any)


def ceil_div(number: Whole, divisor: int) -> Whole:
    return -(-number // divisor)


def round_up(number: Whole, unit: int) -> Whole:
    return ceil_div(number, unit) * unit

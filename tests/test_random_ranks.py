"""Random formulas on arrays of up to eight axes that do not merge, some long and most short.

The schedules for short rows, blocks, tiles and pairs each pick an axis for the lanes, here in deep nests.
"""

import math

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed

import fuselazy

SHORT = [1, 2, 3, 3, 4, 5, 5, 6, 7, 9, 12]
LONG = [17, 33, 40, 67, 130, 300]
MAX_SIZE = 600_000


class Formula:
    """The same seed makes the same choices, under NumPy and under fuselazy. All its values are exact."""

    def __init__(self, np, seed):
        self.np, self.rng = np, numpy.random.default_rng(seed)
        self.dtype = self.one_of(["f8", "f8", "f4", "f4", "i8", "i4", "i2", "u1", "c16", "c8"])
        self.shape = [MAX_SIZE, 2]
        while math.prod(self.shape) > MAX_SIZE:
            around = [self.one_of([2, 5, 5, 6, 7, 33]) for _ in range(self.rng.integers(4))]
            self.within = self.rng.integers(max(2 - len(around), 0), 4)  # the axes after the long one
            sides = self.one_of([SHORT, SHORT, [5, 6], [5, 6], LONG[:3]])
            long = [self.one_of(LONG) for _ in range(self.one_of([1, 1, 2]))]
            self.shape = [*around, *long, *[self.one_of(sides) for _ in range(self.within)]]
            if not self.within and self.chance(0.5):
                self.shape[-1] = 4100  # columns enough for a lane to take each
        self.paired = [len(around), len(around) + 1] * (len(long) - 1)  # operands lack these in turn

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def axes(self):
        rank, count = len(self.shape), self.one_of([1, 1, 1, 2, 2, 3])
        last = range(rank - count, rank)
        if self.chance(0.25):
            return (self.one_of(self.paired or [rank - 2]),)
        return tuple(last if self.chance(0.4) else self.rng.choice(rank, count, replace=False).tolist())

    def operand(self, stretches):
        """It may lie in another order, have gaps, or run backwards."""
        shape = [1 if self.chance(stretches) else n for n in self.shape]
        if self.paired:
            shape[self.paired[0]] = 1
            self.paired.reverse()
        order, start = [*range(len(shape))], self.one_of([0, -2, -self.within, -self.within, len(shape)])
        order[start:] = self.rng.permutation(order[start:]).tolist()
        keys = [slice(n) for n in shape]
        for axis in self.axes()[: self.one_of([0, 0, 0, 1, 2])]:
            step = self.one_of([1, 1, 1, 2, -1])
            shape[axis] = shape[axis] * abs(step) + (step > 0)
            keys[axis] = slice(1, None, step) if step > 0 else slice(None, None, step)
        host = self.rng.integers(0, 3, [shape[axis] for axis in order]).astype(self.dtype)
        host = host + 1j * numpy.flip(host) if host.dtype.kind == "c" else host
        array = host if self.np is numpy else computed(host)
        return array.transpose(numpy.argsort(order))[tuple(keys)]

    def reduced(self, x, keepdims):
        name = self.one_of(["sum", "sum", "max", "min", "argmax", "any"])
        if name == "sum":
            return (x.real % 4).sum(self.axes(), "i8" if self.chance(0.5) else "f8", keepdims=keepdims)
        return getattr(x.real, name)(self.axes()[0] if name == "argmax" else self.axes(), keepdims=keepdims)

    def written(self, x):
        x = self.np.broadcast_to(x, self.shape).copy(self.one_of("CK"))
        parts = [slice(1, None), slice(-1), slice(1, -1), slice(1), slice(None, None, 2)]
        key = tuple([self.one_of(parts) if self.chance(0.3) else slice(None) for _ in self.shape])
        x[key] += self.np.broadcast_to(self.operand(0.2), self.shape)[key]
        return x

    def stacked(self, x):
        axis, whole = self.axes()[0], self.np.broadcast_to(x, self.shape)
        first, rest = self.np.split(whole, [1], axis)
        return self.np.concatenate([rest + 1, first], axis)

    def result(self):
        np, x = self.np, self.operand(self.one_of([0, 0, 0.3]))
        x = x - self.operand(0.1) if self.paired else x
        steps = [
            lambda: x + self.operand(0),
            lambda: x * self.operand(0.5),
            lambda: x - self.operand(0.15),
            lambda: np.where(self.operand(0.3).real > 0, x, self.operand(0.3)),
            lambda: x - (self.reduced(x, keepdims=True) % 3).astype(x.dtype),
            lambda: x + np.roll(x, self.one_of([1, -2]), self.axes()[0]),
            lambda: np.sqrt(x.real.astype("f8") ** 2).astype(x.dtype),
            lambda: np.maximum.accumulate(x.real, self.axes()[0]).astype(x.dtype),
            lambda: self.written(x),
            lambda: self.stacked(x),
        ]
        for _ in range(self.rng.integers(1, 4)):
            x = self.one_of(steps[: self.one_of([3, 5, 10, 10])])()
        return self.reduced(x, keepdims=False) if self.chance(0.45) else x


def check(seed):
    with fuselazy.config(eager_below=0), guard_pages():
        assert_same(Formula(fuselazy, seed).result(), Formula(numpy, seed).result(), zero_signs=False)


@pytest.mark.any_device
@pytest.mark.parametrize("batch", range(4))
def test_formulas(batch, pytestconfig):
    for seed in range(batch, pytestconfig.getoption("programs") // 2, 4):
        check(seed)

"""Short programs, one for each path through the engine, that the tests of faults and threads break into.

Each line is a statement that must happen wholly or not at all. Every value is a small whole number, so the
answers are exact in any order.
"""

import functools
import operator

import numpy
import pytest
from support import lattice

import fuselazy
from fuselazy.keops import LazyTensor

SCRIPTS = {
    "writes": """
        a += b
        a[1:] += a[:-1]
        old = b.copy()
        b[:300] -= b[300:600]
        b[1:100] += b[:99]
        c = b - a.max(axis=0) - a.min(axis=1, keepdims=True)
        a *= 3
        flush(a, b, c, old)
    """,
    "elements": """
        row = a[3]
        old = a * 2
        a[3, 4] = 7
        a[3, 5] = a[3, 4] + a[3, 6]
        row[:4] = 9
        first = a[3, 4] + row[5] + a[2:5][1, 1]
        seen = numpy.asarray(b)
        b += old
    """,
    "gathers and scans": """
        a[1:] += 1
        c = np.roll(a, 5, 0)[order].cumsum(0)
        a[:, 1:] += c[:, :-1]
        flush(a, c)
    """,
    "masks": """
        picked = a[a > 2] * 2
        a[b > 3] += b[b > 3]
        most = picked.max()
        root = np.sqrt(picked * picked) + picked
        count = len(picked)
        picked[:5] = 1
    """,
    "sorts": """
        few = np.sort(a + b, axis=0)[-3:]
        second = few[1]
        whole = np.sort(b, axis=1)
        a[1:] -= 1
        flush(few, whole, a)
        second += 1
    """,
    "parts of giants": """
        part = (np.arange(2_000_000.0) * 2)[1_500_000:1_500_040]
        folded = part.reshape(4, 10)[1, 2]
        first = part.tolist()[0]
        part[1:] += 1
    """,
    "selections": """
        a[1:] += b[1:]
        low = kmin(a, 3, axis=0)
        a[:3] -= low
        flush(a, low)
    """,
    "keops": """
        a[1:] += 1
        sums = pair_sums(a[:, :3], b[:, :3])
        a[:, :1] += sums
        flush(a)
    """,
    "search": """
        a[1:] += 1
        points = np.asarray(cloud)
        near = nearest(points)
        a[:, :2] += near[:700]
        flush(a, near)
    """,
    "vectorize": """
        a[1:] += 1
        c = np.vectorize(clamp)(a, b)
        a[1:] -= c[1:]
    """,
    "fuse": """
        given = numpy.ones((700, 60))
        c = fuse(lambda x: x * 2 + x.max(0))(given)
        a += c
    """,
}

CLOUD = lattice(6000, 3, side=200)


def clamp(x, y):
    return x if x < y else y


def _pair_sums(x, y):
    return LazyTensor(x[:, None].copy()).sqdist(LazyTensor(y[None].copy())).sum(1)


@functools.cache
def _true_nearest():
    places = pytest.importorskip("scipy.spatial").KDTree(CLOUD).query(CLOUD, 2)[1]
    return ((CLOUD[:, None] - CLOUD[places]) ** 2).sum(-1)


_NUMPYS = {
    "flush": lambda *arrays: None,
    "fuse": lambda function: function,
    "kmin": lambda a, k, axis: numpy.sort(a, axis).take(range(k), axis),
    "pair_sums": lambda x, y: ((x[:, None] - y) ** 2).sum((1, 2))[:, None],
    "nearest": lambda points: _true_nearest(),
}
_OURS = {
    **{name: getattr(fuselazy, name) for name in ("flush", "fuse", "kmin")},
    "pair_sums": _pair_sums,
    "nearest": lambda points: fuselazy.kmin(((points[:, None] - points) ** 2).sum(-1), 2),
}
_INPUTS = {
    "a": lattice(700, 60, dtype="f8"),
    "b": lattice(700, 60, dtype="f8", seed=1),
}
_SHARED = {"numpy": numpy, "clamp": clamp, "cloud": CLOUD, "order": numpy.arange(700) * 3 % 700}


@functools.cache
def lines_of(name):
    return [compile(line.strip(), line.strip(), "exec") for line in SCRIPTS[name].strip().splitlines()]


class Run:
    """A script that has run up to a line."""

    def __init__(self, name, stop, np=fuselazy):
        self.name, self.lines = name, lines_of(name)
        self.names = {"np": np, **_SHARED, **(_NUMPYS if np is numpy else _OURS)}
        self.values = {key: np.array(host) for key, host in _INPUTS.items()}
        self.run(0, stop)

    def run(self, start, stop=None):
        for line in self.lines[start:stop]:
            exec(line, self.names, self.values)

    def line(self, number):
        return functools.partial(self.run, number, number + 1)

    def has_reached(self, stop, look=numpy.array):
        """Whether each array reads as it does in NumPy before that line."""
        want = _numpys_values(self.name, stop)
        return self.values.keys() == want.keys() and all(
            numpy.array_equal(look(self.values[key]), look(want[key])) for key in want
        )

    def recovers_from(self, number):
        """After that line was broken off: whether all or none of it happened, and the rest works."""
        done = next((stop for stop in (number, number + 1) if self.has_reached(stop)), None)
        if done is None:
            return False
        self.run(done)
        return self.has_reached(len(self.lines))

    def only_reads(self, number):
        before, after = (_numpys_values(self.name, stop) for stop in (number, number + 1))
        return all(map(numpy.array_equal, before.values(), operator.itemgetter(*before)(after)))


@functools.cache
def _numpys_values(name, stop):
    return Run(name, stop, numpy).values

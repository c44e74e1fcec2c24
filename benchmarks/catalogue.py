"""The workloads and the programs as one set, with inputs of any size."""

import math

import applications
import numpy
import workloads

_TABLE = workloads.WORKLOADS | applications.PROGRAMS

PAIRWISE = (*workloads.PAIRWISE, "sinkhorn")
NAMES = (*(name for name in _TABLE if name not in PAIRWISE), *PAIRWISE)
PROGRAMS = {name: _TABLE[name][0] for name in NAMES}


def _rows(size, width):
    width = min(width, math.isqrt(size))
    return size // width, width


def _points(size):
    return max(math.isqrt(size), 10), 3


# The shapes of a workload's inputs, for so many elements or pairs.
_SHAPES = {
    "cast_subtract": lambda size: [size],
    "polynomial": lambda size: [size] * 2,
    "option_price": lambda size: [size] * 3,
    "great_circle": lambda size: [size] * 4,
    "softmax": lambda size: [_rows(size, 2048)],
    "standardise": lambda size: [_rows(size, 256)],
    "masked_error": lambda size: [size] * 2,
    "heat": lambda size: [(math.isqrt(size),) * 2],
    "life": lambda size: [(math.isqrt(size),) * 2],
    "nearest_below": lambda size: [(round(size ** (1 / 3)),) * 2] * 2,
    "knn": lambda size: [_points(size)] * 2,
    "gaussian_sum": lambda size: [_points(size), _points(size), _points(size)[0]],
    "kmeans_assign": lambda size: [(count, 16) for count in _rows(size, 64)],
    "gravity": lambda size: [_points(size), _points(size)[0]],
}
_FLOAT32 = ("softmax", "knn", "gaussian_sum", "kmeans_assign")
_RANGES = {"option_price": (1, 3), "great_circle": (-1.5, 1.5), "softmax": (-5, 5), "masked_error": (-1, 1)}


def inputs_of(name, size=None):
    """The same on every call. With no size, the program's standard ones."""
    rng, make = numpy.random.default_rng(0), _TABLE[name][1]
    if size is None:
        return make(rng)
    if name in applications.PROGRAMS:
        return make(rng, size)
    shapes = _SHAPES[name](size)
    if name == "life":
        return [rng.integers(0, 2, shapes[0], dtype=numpy.uint8)]
    dtype = numpy.float32 if name in _FLOAT32 else numpy.float64
    return [rng.uniform(*_RANGES.get(name, (0, 1)), shape).astype(dtype, copy=False) for shape in shapes]

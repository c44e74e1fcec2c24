"""Transforms, sorts, masks and random draws, which all threads share, beside NumPy alone in the same run.

python benchmarks/fallbacks.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy

# Each with the shape of its input.
PROGRAMS = {
    "fft2": (lambda np, x: np.fft.fft2(x), (1024, 1024)),
    "rfftn and back": (lambda np, x: np.fft.irfftn(np.fft.rfftn(x)), (128, 128, 128)),
    "rfft of rows": (lambda np, x: np.fft.rfft(x), (4000, 1000)),
    "sort of rows": (lambda np, x: np.sort(x), (4000, 1000)),
    "sort of columns": (lambda np, x: np.sort(x, 0), (4000, 1000)),
    "argsort of rows": (lambda np, x: np.argsort(x), (4000, 1000)),
    "argsort": (lambda np, x: np.argsort(x), 2_000_000),
    "stable argsort": (lambda np, x: np.argsort(x, stable=True), 2_000_000),
    "sums of segments of 10": (lambda np, x: np.add.reduceat(x, np.arange(0, len(x), 10)), 4_000_000),
    "half of a vector, by a mask": (lambda np, x: x[x < 0.5], 4_000_000),
    "the same of 200,000": (lambda np, x: x[x < 0.5], 200_000),
    "half of a column": (lambda np, x: x[:, 1][x[:, 0] < 0.5], (1_000_000, 3)),
    "the positions of a twentieth": (lambda np, x: np.flatnonzero(x < 0.05), 4_000_000),
    "normal random numbers": (lambda np, x: np.random.default_rng(0).normal(size=x.shape), 4_000_000),
    "uniform ones": (lambda np, x: np.random.default_rng(0).random(x.shape), 4_000_000),
}


def main():
    fuselazy.config(device="cpu")
    rng = numpy.random.default_rng(0)
    for name, (program, shape) in PROGRAMS.items():
        print_speed_up(name, program, [rng.random(shape)], rtol=0)


if __name__ == "__main__":
    main()

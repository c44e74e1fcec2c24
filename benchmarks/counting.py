"""Histograms, sums by label and quantiles, beside NumPy in the same run.

python benchmarks/counting.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy

VALUES = 4_000_000
POINTS = 2000


def radial_distribution(np, points):
    d = np.sqrt(((points[:, None] - points) ** 2).sum(-1))
    return np.histogram(d[d > 0], 100, (0, 1))[0]


def sums_of_rows(np, labels, rows):
    sums = np.zeros((16, rows.shape[1]))
    np.add.at(sums, labels[: len(rows)], rows)
    return sums


def median_filter(np, image):
    return np.median(np.lib.stride_tricks.sliding_window_view(image, (5, 5)), axis=(2, 3))


PROGRAMS = {
    "histogram, 100 bins": lambda np, x, labels, points: np.histogram(x, 100)[0],
    "histogram, given edges": lambda np, x, labels, points: np.histogram(x, numpy.linspace(0, 1, 101))[0],
    "histogram2d": lambda np, x, labels, points: np.histogram2d(x, x[::-1], 64)[0],
    "histogram of distances": lambda np, x, labels, points: radial_distribution(np, points),
    "bincount with weights": lambda np, x, labels, points: np.bincount(labels, x),
    "add.at of rows of 16": lambda np, x, labels, points: sums_of_rows(np, labels, x.reshape(-1, 16)),
    "median": lambda np, x, labels, points: np.median(x),
    "two percentiles": lambda np, x, labels, points: np.percentile(x, [2, 98]),
    "percentiles of columns": lambda np, x, labels, points: np.percentile(x.reshape(50, -1), [5, 95], axis=0),
    "quartiles of columns of 16": lambda np, x, *_: np.quantile(x.reshape(16, -1), [0.25, 0.75], axis=0),
    "nanmedian of columns of 10": lambda np, x, *_: np.nanmedian(x.reshape(10, -1), axis=0),
    "a 5 x 5 median filter": lambda np, x, *_: median_filter(np, x[:250_000].reshape(500, 500)),
    "nanmedian of columns": lambda np, x, labels, points: np.nanmedian(x.reshape(200, -1), axis=0),
}


def main():
    fuselazy.config(device="cpu")
    rng = numpy.random.default_rng(0)
    hosts = rng.random(VALUES), rng.integers(16, size=VALUES), rng.random((POINTS, 3))
    for name, program in PROGRAMS.items():
        print_speed_up(name, program, hosts, rtol=1e-11)


if __name__ == "__main__":
    main()

"""Integer division, sets of labels, and work on very short rows, beside NumPy in the same run.

python benchmarks/routines.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy

ROWS = 1_000_000
KNOTS = numpy.linspace(0, 1, 1000)


def digit_sums(np, numbers):
    total = 0
    for _ in range(8):
        total, numbers = total + numbers % 10, numbers // 10
    return total


def generator(np, states):
    for _ in range(8):
        states = (1103515245 * states + 12345) % 2**31
    return states


def scale_boxes(np, boxes):
    boxes = boxes.copy()
    boxes[:, [0, 2]] *= 640
    boxes[:, [1, 3]] *= 480
    return boxes


def paths(np, shocks):
    prices = np.ones_like(shocks)
    for t in range(1, shocks.shape[1]):
        prices[:, t] = prices[:, t - 1] * (1 + 0.01 * shocks[:, t])
    return prices


def row_maxima(np, rows):
    best = np.zeros((50_000, rows.shape[1]))
    np.maximum.at(best, (rows[:, 0] * len(best)).astype(int), rows)
    return best


# Each with the shape of its input, and the bound on its integers.
OF_INTEGERS = {
    "sums of 8 digits": (digit_sums, ROWS, 10**8),
    "8 steps of a generator modulo 2**31": (generator, ROWS, 2**31),
    "unique labels, with their inverse": (lambda np, x: np.unique(x, return_inverse=True)[1], 4 * ROWS, 200),
    "unique pairs": (lambda np, x: np.unique(x, axis=0), (ROWS // 4, 2), 50_000),
    "lexsort of two keys": (lambda np, x: np.lexsort(x), (2, ROWS), 500),
    "a product of 500 x 500 integers": (lambda np, x: x @ x, (500, 500), 1000),
    "isin 700 labels": (lambda np, x: np.isin(x, np.arange(0, 4900, 7)), 4 * ROWS, 10_000),
}
OF_FLOATS = {
    "remainders of floats": (lambda np, x: x % 0.3, 4 * ROWS),
    "digitize with 9 edges": (lambda np, x: np.digitize(x, numpy.arange(1, 10) / 10), 4 * ROWS),
    "interp between 1,000 even knots": (lambda np, x: np.interp(x, KNOTS, KNOTS**2), 4 * ROWS),
    "maximum.at of rows of 16": (row_maxima, (ROWS // 4, 16)),
    "sort of rows of 3": (lambda np, x: np.sort(x), (ROWS, 3)),
    "products of 4 x 4 matrices": (lambda np, x: x @ x.mT, (ROWS // 4, 4, 4)),
    "updates of listed columns": (scale_boxes, (ROWS, 4)),
    "a loop over 50 columns": (paths, (ROWS // 5, 50)),
}


def main():
    fuselazy.config(device="cpu")
    rng = numpy.random.default_rng(0)
    for name, (program, shape, top) in OF_INTEGERS.items():
        print_speed_up(name, program, [rng.integers(top, size=shape)], rtol=0)
    for name, (program, shape) in OF_FLOATS.items():
        print_speed_up(name, program, [rng.random(shape)], rtol=1e-14)


if __name__ == "__main__":
    main()

"""Narrow tables, blocks and other shapes that suit vectors or caches badly, beside NumPy in the same run.

python benchmarks/shapes.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy

ROWS = 400_000


def trilinear(np, points, grid):
    cells = (points * 63).astype(int)
    ways = points * 63 - cells
    total = 0
    for corner in numpy.ndindex(2, 2, 2):
        x, y, z = (ways[:, axis] if side else 1 - ways[:, axis] for axis, side in enumerate(corner))
        total = total + grid[tuple(cells[:, axis] + side for axis, side in enumerate(corner))] * x * y * z
    return total


def softmax(np, x):
    """Over the second axis."""
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def windows(np, *arguments):
    return np.lib.stride_tricks.sliding_window_view(*arguments)


def periodic(np, u, axes):
    for _ in range(4):
        u = u + 0.1 * sum(np.roll(u, 1, axis) + np.roll(u, -1, axis) - 2 * u for axis in axes)
    return u


def wave(np, real, imaginary):
    u = real + 1j * imaginary
    for _ in range(8):
        u[1:-1, 1:-1] += 0.01j * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def filtered(np, image):
    return sum(image[i : i + 2000, j : j + 2000] * (i + j + 0.5) for i in range(5) for j in range(5))


def pooled(np, x):
    return np.maximum(np.maximum(x[::2, ::2], x[1::2, ::2]), np.maximum(x[::2, 1::2], x[1::2, 1::2]))


def nearest_in_frames(np, x, y):
    return ((x[:, :, None] - y[:, None]) ** 2).sum(-1).min(2)


def best_shift(np, a, b):
    return np.stack([abs(a[:, :2000] - b[:, k : k + 2000]) for k in range(16)]).argmin(0)


def drawdown(np, returns):
    wealth = np.cumprod(1 + 0.01 * (returns - 0.5), axis=1)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=1)).max(1)


def filled_forward(np, x):
    return np.take_along_axis(x, np.maximum.accumulate(np.where(x > 0.5, np.arange(x.shape[1]), 0), 1), 1)


# Each with the shapes of its inputs.
PROGRAMS = {
    "scaling 10 columns": (lambda np, x, a, b: (x - a) / b, (ROWS, 10), 10, 10),
    "exp of 10 columns, weighted by rows": (lambda np, x, w: np.exp(-x) * w, (ROWS, 10), (ROWS, 1)),
    "gradient down 10 columns": (lambda np, x: np.gradient(x, axis=0), (ROWS, 10)),
    "differences along rows of 10": (lambda np, x: np.diff(x), (ROWS, 10)),
    "column_stack of 6": (lambda np, *columns: np.column_stack(columns), *[ROWS] * 6),
    "hstack of 3 and 3 columns": (lambda np, x, y: np.hstack([x, y]), (ROWS, 3), (ROWS, 3)),
    "hstack of 10 columns and 1": (lambda np, x, y: np.hstack([x, y]), (ROWS, 10), (ROWS, 1)),
    "padding 10 columns": (lambda np, x: np.pad(x, 1), (ROWS, 10)),
    "a periodic stencil on rows of 32": (lambda np, u: periodic(np, u, (0, 1, 2)), (1000, 128, 32)),
    "the same on 3 channels": (lambda np, u: periodic(np, u, (0, 1)), (1000, 1300, 3)),
    "a complex stencil": (wave, (1000, 1000), (1000, 1000)),
    "a 5 x 5 filter, by slices": (filtered, (2004, 2004)),
    "convolve with 31 taps": (lambda np, x, taps: np.convolve(x, taps, "valid"), 4_000_000, 31),
    "convolve with 1,000 taps": (lambda np, x, taps: np.convolve(x, taps, "valid"), 400_000, 1000),
    "running means of 30 rows": (lambda np, x: windows(np, x, 30, 0).mean(-1), (ROWS, 10)),
    "softmax over 21 classes": (softmax, (ROWS // 2, 21)),
    "softmax over 21 planes": (softmax, (4, 21, 300, 300)),
    "unit lengths down 10 rows": (lambda np, x: x / np.sqrt((x * x).sum(0)), (10, 2 * ROWS)),
    "the best of 16 stacked shifts": (best_shift, *[(250, 2016)] * 2),
    "drawdowns along rows of 250": (drawdown, (30_000, 250)),
    "gaps filled forward": (filled_forward, (4000, 1000)),
    "a causal softmax": (lambda np, x: softmax(np, np.where(np.tri(2000, dtype=bool), x, -9)), (2000, 2000)),
    "a cross-entropy over 10 classes": (
        lambda np, x, y: (np.log(softmax(np, x)) * y).mean(),
        *[(ROWS, 10)] * 2,
    ),
    "10 columns plus a transposed table": (lambda np, x, y: x + y.T, (ROWS, 10), (10, ROWS)),
    "products of 6 x 6 matrices": (lambda np, a, b: a @ b, *[(60_000, 6, 6)] * 2),
    "symmetric parts of the same": (lambda np, a: (a + a.mT) / 2, (60_000, 6, 6)),
    "nearest among 12 atoms, in each frame": (nearest_in_frames, *[(30_000, 12, 3)] * 2),
    "means of 8 x 8 blocks": (lambda np, x: x.reshape(256, 8, 256, 8).mean((1, 3)), (2048, 2048)),
    "means of groups of 10 channels": (lambda np, x: x.mean((1, 3)), (8, 1600, 32, 10)),
    "sums down a tall table of 64 columns": (lambda np, x: x.round().sum(0), (ROWS, 64)),
    "sums down 128 planes of 128 x 128": (lambda np, x: x.sum(1), (4, 128, 128, 128)),
    "rot90(a) + b": (lambda np, a, b: np.rot90(a) + b, (2048, 2048), (2048, 2048)),
    "a stack of 45 x 45 transposes": (lambda np, a: 2 * a - a.mT, (4000, 45, 45)),
    "2 x 2 maxima, by slices": (pooled, (2048, 2048)),
    "running sums along rows of 1,000": (lambda np, x: x.cumsum(1), (4000, 1000)),
    "trilinear interpolation": (trilinear, (ROWS, 3), (64, 64, 64)),
    "corrcoef of 3 columns": (lambda np, x: np.corrcoef(x.T), (ROWS, 3)),
    "the last 50 of an argsort of 1,000": (lambda np, x: np.argsort(x, stable=True)[:, -50:], (4000, 1000)),
}
# Each of an image of 2048 x 2048 bytes.
OF_BYTES = {
    "means down columns of bytes": lambda np, x: x.mean(0),
    "counts along rows of bytes": lambda np, x: (x > 100).sum(1),
    "a mirrored image of 3 channels": lambda np, x: x[:, :2046].reshape(2048, -1, 3)[:, ::-1].copy(),
    "a map of 256 colours": lambda np, x: x[:256, :3].copy()[x],
    "maxima of 5 x 5 windows of bytes": lambda np, x: windows(np, x, (5, 5)).max((2, 3)),
}


def main():
    fuselazy.config(device="cpu")
    rng = numpy.random.default_rng(0)
    for name, (program, *shapes) in PROGRAMS.items():
        print_speed_up(name, program, [rng.random(shape, numpy.float32) for shape in shapes], rtol=1e-5)
    for name, program in OF_BYTES.items():
        print_speed_up(name, program, [rng.integers(0, 256, (2048, 2048), numpy.uint8)], rtol=0)


if __name__ == "__main__":
    main()

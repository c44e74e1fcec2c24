"""Time for each pair, over feature widths and shapes, beside NumPy in the same run.

python benchmarks/pairwise.py
"""

import numpy
from beside_numpy import print_speed_up
from timing import best_times

import fuselazy

SHAPES = [
    *((2000, 2000, width) for width in (1, 3, 16, 100, 1000)),
    (500_000, 8, 3),
    (8, 500_000, 3),
    (8, 100_000, 100),
]
NUMPY_ELEMENTS = 1 << 25  # NumPy gets a share of the rows, since it stores every difference


def distances(x, y):
    return ((x[:, None, :] - y[None, :, :]) ** 2).sum(-1)


PROGRAMS = {
    "argmin": lambda np, x, y: distances(x, y).argmin(1),
    "5 nearest": lambda np, x, y: np.argpartition(distances(x, y), 4)[:, :5],
    "Gaussian sum": lambda np, x, y: np.exp(-distances(x, y)).sum(1),
}

# Of 2,000 x 2,000 points, each with its features and their dtype.
OTHER_FORMS = {
    "the matrix": (lambda np, x, y: np.sqrt(distances(x, y)), 3, "f4"),
    "a total": (lambda np, x, y: np.exp(-distances(x, y)).mean(), 3, "f4"),
    "their spread": (lambda np, x, y: np.sqrt(distances(x, y)).std(), 3, "f4"),
    "a count within a radius": (lambda np, x, y: (distances(x, y) < 0.5).sum(1), 3, "f4"),
    "the 100 least": (lambda np, x, y: np.sort(distances(x, y))[:, :100], 3, "f4"),
    "the matrix, of 16 features": (lambda np, x, y: np.sqrt(distances(x, y)), 16, "f4"),
    "the mean of the least": (lambda np, x, y: distances(x, y).min(1).mean(), 16, "f4"),
    "the closest pair": (lambda np, x, y: distances(x, y).argmin(), 16, "f4"),
    "counts within 20 radii": (
        lambda np, x, y: (distances(x, y) < np.linspace(0.51, 40, 20, dtype="f4")[:, None, None]).mean(
            (1, 2)
        ),
        8,
        "f4",
    ),
    "areas, by `cross`": (lambda np, x, y: np.linalg.norm(np.cross(x[:, None], y), axis=-1).max(1), 3, "f4"),
    "Hamming distances": (lambda np, x, y: np.bitwise_count(x[:, None] ^ y).sum(-1).argmin(1), 32, "u1"),
}


def nanoseconds_per_pair(program, np, x, y):
    (seconds,) = best_times(lambda: numpy.asarray(program(np, x, y)), rounds=7 if np is fuselazy else 2)
    return seconds * 1e9 / (len(x) * len(y))


def is_right(got, want, x, y):
    """Indices are judged by their distances, since near ties may fall either way."""
    if want.dtype.kind == "i":
        picked = (y[each.reshape(len(x), -1)] for each in (got, want))
        got, want = (numpy.sort(((x[:, None] - each) ** 2).sum(-1)) for each in picked)
    return numpy.allclose(got, want, rtol=1e-5, atol=0)


def main():
    rng = numpy.random.default_rng(0)
    print(f"{'N x M x D: ns a pair, times NumPy':36}" + "".join(f"{name:>16}" for name in PROGRAMS))
    for rows, others, width in SHAPES:
        x, y = (rng.random((n, width), "float32") / width**0.5 for n in (rows, others))
        line = f"{f'{rows} x {others} x {width}':36}"
        share = x[: max(NUMPY_ELEMENTS // y.size, 1)]
        for name, program in PROGRAMS.items():
            arrays = fuselazy.asarray(x), fuselazy.asarray(y)
            ours = nanoseconds_per_pair(program, fuselazy, *arrays)
            theirs = nanoseconds_per_pair(program, numpy, share, y)
            got = numpy.asarray(program(fuselazy, *arrays))[: len(share)]
            assert is_right(got, program(numpy, share, y), share, y), f"{name} is wrong"
            line += f"{ours:10.2f}{theirs / ours:6.0f}"
        print(line, flush=True)
    for name, (program, width, dtype) in OTHER_FORMS.items():
        scale = 256 if dtype == "u1" else 4
        print_speed_up(name, program, list((rng.random((2, 2000, width)) * scale).astype(dtype)), rtol=1e-5)


if __name__ == "__main__":
    main()

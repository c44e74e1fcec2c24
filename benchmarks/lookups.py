"""Programs that index with arrays of integers, beside NumPy in the same run.

python benchmarks/lookups.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy


def checksums(np, table, data):
    state = np.zeros(data.shape[1], np.uint32)
    for row in data:
        state = table[(state ^ row) & 255] ^ (state >> 8)
    return state


def drift(np, x, y, u, v):
    for _ in range(30):
        i, j = x.astype(int) % 256, y.astype(int) % 256
        x, y = x + u[i, j], y + v[i, j]
    return x


def forest(np, points, features, limits, leaves):
    rows, total = np.arange(len(points)), 0
    for feature, limit, leaf in zip(features, limits, leaves):
        at = np.zeros(len(points), int)
        for _ in range(8):
            at = 2 * at + 1 + (points[rows, feature[at]] > limit[at])
        total = total + leaf[at - 255]
    return total


def smoothing(np, x, neighbours):
    for _ in range(20):
        x = 0.5 * x + 0.5 * x[neighbours].mean(1)
    return x


def energies(np, x, kinds, strengths):
    squares = ((x[:, None] - x) ** 2).sum(-1) + 0.1
    return (strengths[kinds[:, None], kinds] / squares**3).sum(1)


def back_projection(np, views):
    y, x = np.mgrid[-128:128, -128:128]
    image = np.zeros((256, 256))
    for view, angle in zip(views, numpy.linspace(0, numpy.pi, len(views))):
        image += np.interp(x * np.cos(angle) + y * np.sin(angle), np.arange(-200, 200), view)
    return image


def programs(rng):
    """By name, each with its inputs."""
    random, integers = rng.random, rng.integers
    yield (
        "dot products of picked rows",
        lambda np, table, i: np.mean((table[i[0]] * table[i[1]]).sum(1) ** 2),
        [random((5000, 32)), integers(5000, size=(2, 250_000))],
    )
    yield "shuffled rows", lambda np, x, i: x[i] * 2, [random((500_000, 16)), rng.permutation(500_000)]
    yield "shuffled columns", lambda np, x, i: x[:, i] * 2, [random((10_000, 400)), rng.permutation(400)]
    yield "means of neighbours", smoothing, [random(200_000), integers(200_000, size=(200_000, 8))]
    yield (
        "checksums",
        checksums,
        [integers(2**32, size=256, dtype="u4"), integers(256, size=(64, 500_000), dtype="u1")],
    )
    curve, image = integers(256, size=256, dtype="u1"), integers(256, size=(2000, 2000, 3), dtype="u1")
    yield "a curve for an image", lambda np, curve, image: curve[image], [curve, image]
    yield "drift", drift, [*random((2, 500_000)) * 256, *random((2, 256, 256))]
    trees = integers(10, size=(20, 255)), random((20, 255)), random((20, 256))
    yield "decision trees", forest, [random((250_000, 10)), *trees]
    yield "energies by kind", energies, [random((2500, 3)), integers(3, size=2500), random((3, 3))]
    table, values = numpy.sort(random(500_000)), random(500_000)
    yield "searchsorted, shuffled values", lambda np, *both: np.searchsorted(*both), [table, values]
    yield "interp, sorted values", lambda np, t, x: np.interp(x, t, t), [table, numpy.sort(values)]
    yield "back projection", back_projection, [random((180, 400))]


def main():
    fuselazy.config(device="cpu")
    for name, program, hosts in programs(numpy.random.default_rng(0)):
        print_speed_up(name, program, hosts, rtol=1e-11)


if __name__ == "__main__":
    main()

"""Neighbour searches beside SciPy's cKDTree, which builds and queries with all its workers in the same run.

python benchmarks/neighbors.py [--points 200000] [--dtype float32]
"""

import argparse
import functools

import numpy
from scipy.spatial import cKDTree
from timing import best_times

import fuselazy
from fuselazy.neighbors import frnn_grid_points

K = 8
RADII = {"uniform": [0.005, 0.01, 0.02, 0.05, 0.1, 1.0], "clustered": [1e-5, 0.1], "outliers": [0.005, 0.1]}


def clouds(count, dtype):
    rng = numpy.random.default_rng(0)
    uniform = rng.random((count, 3))
    clustered = uniform[rng.integers(20, size=count)] + rng.normal(scale=1e-3, size=(count, 3))
    outliers = uniform.copy()
    outliers[:5] *= 1e9
    named = {"uniform": uniform, "clustered": clustered, "outliers": outliers}
    return {name: points.astype(dtype) for name, points in named.items()}


def with_tree(points, radius=numpy.inf):
    return cKDTree(points).query(points, K, distance_upper_bound=radius, workers=-1)[1]


def with_grid(points, radius):
    batch = points[None]
    return frnn_grid_points(batch, batch, K=K, r=radius)[1][0]


def with_formula(x):
    return numpy.asarray(fuselazy.argsort(((x[:, None, :] - x[None, :, :]) ** 2).sum(-1), axis=1)[:, :K])


def compare(name, ours, theirs, repeats):
    """Both return indices."""
    found, expected = numpy.asarray(ours()), theirs()
    # cKDTree pads with the number of points. It computes in float64, so near ties may fall the other way.
    agreement = (numpy.where(found < 0, len(found), found) == expected).mean()
    our_ms, their_ms = (1e3 * each for each in best_times(ours, theirs, rounds=repeats))
    print(f"{name:<38}{our_ms:>9.1f}{their_ms:>12.1f}{their_ms / our_ms:>8.1f}{agreement:>15.3%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"{options.points} {options.dtype} points, K = {K}, {fuselazy.config().num_threads} threads")
    print(f"{'':<38}{'ours, ms':>9}{'cKDTree, ms':>12}{'ratio':>8}{'same indices':>15}")
    for name, points in clouds(options.points, options.dtype).items():
        ours = functools.partial(with_formula, fuselazy.asarray(points))
        compare(f"the plain formula, {name}", ours, functools.partial(with_tree, points), options.repeats)
        for radius in RADII[name]:
            ours, theirs = (functools.partial(search, points, radius) for search in (with_grid, with_tree))
            compare(f"frnn_grid_points, {name}, r={radius:g}", ours, theirs, options.repeats)


if __name__ == "__main__":
    main()

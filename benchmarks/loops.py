"""Python loops of many small steps, beside NumPy in the same run.

python benchmarks/loops.py

Each turn finds kernels but no plans, as a program's only run does once the disk cache is warm.
"""

import math
import time

import numpy

import fuselazy
from fuselazy.runtime import plan_cache

SIZES = (1000, 10_000, 40_000, 200_000, 1_000_000)  # elements in one step
TURNS = 5
LAGS = 500


def epidemic(np, start):
    """Two arrays that are filled row by row."""
    steps = min(30_000_000 // len(start), 2000)
    healthy, ill = np.ones((steps, len(start))), np.zeros((steps, len(start)))
    ill[0] = start / 100
    for t in range(steps - 1):
        new = 0.3 * healthy[t] * ill[t]
        healthy[t + 1] = healthy[t] - new
        ill[t + 1] = 0.9 * ill[t] + new
    return ill


def variogram(np, x):
    """Every step has another size."""
    return [np.mean((x[lag:] - x[:-lag]) ** 2) for lag in range(1, LAGS)]


def nearest_later(np, x):
    """The same, with more work in a step."""
    points = x[: len(x) // 3 * 3].reshape(-1, 3)
    return [np.sqrt(((points[i + 1 :] - points[i]) ** 2).sum(1)).min() for i in range(LAGS // 2)]


def factorise(np, x):
    """Kernels take turns with BLAS, in a factorisation into matrices with no negative elements."""
    side = math.isqrt(len(x))
    v = x[: side * side].reshape(side, side)
    w, h = v[:, :20] + 0.5, v[:20] + 0.5
    for _ in range(30):
        h = h * (w.T @ (v / (w @ h + 1e-9))) / w.sum(0)[:, None]
        w = w * ((v / (w @ h + 1e-9)) @ h.T) / h.sum(1)
    return w


def speed_up(program, size):
    host, best = numpy.random.default_rng(0).random(size), {numpy: math.inf, fuselazy: math.inf}
    for _ in range(TURNS):
        plan_cache.cache, answers = plan_cache.PlanCache(), []
        for np in best:
            x = np.array(host)
            began = time.perf_counter()
            answers.append(numpy.asarray(program(np, x)))
            best[np] = min(best[np], time.perf_counter() - began)
        rtol = 0 if program is epidemic else 1e-9  # the others have sums
        assert numpy.allclose(*answers, rtol=rtol, atol=0), f"{program.__name__} is wrong"
    return best[numpy] / best[fuselazy]


def main():
    fuselazy.config(device="cpu")
    print(f"{'times NumPy':16}" + "".join(f"{size:12,}" for size in SIZES))
    for program in epidemic, variogram, nearest_later, factorise:
        print(f"{program.__name__:16}" + "".join(f"{speed_up(program, size):12.2f}" for size in SIZES))


if __name__ == "__main__":
    main()

"""Time loops on grids of a few hundred squared, where Python's share is large, beside NumPy in the same run.

python benchmarks/modest_grids.py
"""

from functools import partial

import numpy
from beside_numpy import answer
from timing import best_times

import fuselazy

SIDES = (200, 256, 400, 512)
STEPS = 60


def around(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def rolled(np, u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


def heat(np, u):
    u = u.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] += 0.1 * (around(u) - 4 * u[1:-1, 1:-1])
    return u


def pressure(np, source):
    """Jacobi's method, with a condition on each wall."""
    p = source.copy()
    for _ in range(STEPS):
        p[1:-1, 1:-1] = 0.25 * around(p) - 0.01 * source[1:-1, 1:-1]
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0] = p[1]
        p[-1] = 0
    return p


def gray_scott(np, start):
    u, v = start.copy(), 0.2 * start
    for _ in range(STEPS):
        reaction = u * v * v
        u += 0.16 * rolled(np, u) - reaction + 0.035 * (1 - u)
        v += 0.08 * rolled(np, v) + reaction - 0.1 * v
    return u


def padded(np, u):
    for _ in range(STEPS):
        u = u + 0.1 * (around(np.pad(u, 1)) - 4 * u)
    return u


def level_set(np, f):
    for _ in range(STEPS):
        down, across = np.gradient(f)
        f = f - 0.1 * np.sqrt(down**2 + across**2)
    return f


def ghost_cells(np, start):
    """Burgers' equation on a ring."""
    u = start.ravel()
    for _ in range(STEPS):
        g = np.concatenate([u[-1:], u, u[:1]])
        flux = 0.25 * (g[1:] ** 2 + g[:-1] ** 2) - 0.5 * np.maximum(abs(g[1:]), abs(g[:-1])) * np.diff(g)
        u = u - 0.2 * np.diff(flux)
    return u


def waves_from_sources(np, start):
    old, u = start, start
    rows, columns = np.array([10, 50, 90]), np.array([20, 30, 40])
    for step in range(STEPS):
        new = np.zeros_like(u)
        new[1:-1, 1:-1] = 1.2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + 0.2 * around(u)
        new[rows, columns] += numpy.sin(step)
        old, u = u, new
    return u


def until_converged(np, u):
    for _ in range(STEPS):
        old, u = u, u.copy()
        u[1:-1, 1:-1] = 0.25 * around(old)
        if np.abs(u - old).max() < 1e-12:
            break
    return u


def logistic_regression(np, x):
    y, weight, bias = x > 0.5, 0.0, 0.0
    for _ in range(STEPS):
        error = 1 / (1 + np.exp(-(weight * x + bias))) - y
        weight -= 0.1 * np.mean(error * x)
        bias -= 0.1 * np.mean(error)
    return weight * x + bias


PROGRAMS = (
    heat,
    pressure,
    gray_scott,
    padded,
    level_set,
    ghost_cells,
    waves_from_sources,
    until_converged,
    logistic_regression,
)


def speed_up(program, side):
    host = numpy.random.default_rng(0).random((side, side))
    calls = (
        partial(answer, program, fuselazy, [fuselazy.asarray(host)]),
        partial(answer, program, numpy, [host]),
    )
    assert numpy.allclose(*(call() for call in calls), rtol=1e-9, atol=1e-12), f"{program.__name__} is wrong"
    ours, theirs = best_times(*calls)
    return theirs / ours


def main():
    print(f"{'Times NumPy, by side':22}", *(f"{side:5}" for side in SIDES))
    with fuselazy.config(device="cpu"):
        for program in PROGRAMS:
            print(f"{program.__name__:22}", *(f"{speed_up(program, side):5.2f}" for side in SIDES))


if __name__ == "__main__":
    main()

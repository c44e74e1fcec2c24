"""Loops of many steps, beside NumPy in the same run: the first call with an empty cache, and a warm one.

python benchmarks/long_loops.py
"""

import itertools
import tempfile
from functools import partial

import numpy
from beside_numpy import answer
from timing import best_times, seconds

import fuselazy

MEMBERS = 200_000


def runge_kutta(slopes, state, steps, dt):
    for _ in range(steps):
        a = slopes(*state)
        b = slopes(*[y + dt / 2 * k for y, k in zip(state, a)])
        c = slopes(*[y + dt / 2 * k for y, k in zip(state, b)])
        d = slopes(*[y + dt * k for y, k in zip(state, c)])
        state = [y + dt / 6 * (i + 2 * j + 2 * k + m) for y, i, j, k, m in zip(state, a, b, c, d)]
    return state


def neurons(np, current):
    """Hodgkin and Huxley's, by Euler's method."""
    v, m, h, n = (np.full_like(current, start) for start in (-65, 0.05, 0.6, 0.32))
    for _ in range(50):
        m += 0.01 * (0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)) * (1 - m) - 4 * np.exp(-(v + 65) / 18) * m)
        h += 0.01 * (0.07 * np.exp(-(v + 65) / 20) * (1 - h) - h / (1 + np.exp(-(v + 35) / 10)))
        n += 0.01 * (
            0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)) * (1 - n) - np.exp(-(v + 65) / 80) * n / 8
        )
        v += 0.01 * (current - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4))
    return v


def lorenz(np, start):
    def slopes(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    return sum(runge_kutta(slopes, list(start), 50, 0.001))


def ring(np, start):
    """Lorenz's model of 1996."""

    def slopes(x):
        return [(np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8]

    return runge_kutta(slopes, [start], 60, 0.01)[0]


def bodies(np, x):
    v = np.zeros_like(x)
    for _ in range(50):
        d = x - x[:, None]
        v = v + 0.001 * (d / ((d * d).sum(-1, keepdims=True) + 0.01) ** 1.5).sum(1)
        x = x + 0.001 * v
    return x


def bilateral(np, image):
    padded, total, weights = np.pad(image, 5, "reflect"), 0, 0
    for i, j in itertools.product(range(11), repeat=2):
        near = padded[i : i + len(image), j : j + len(image)]
        weight = np.exp(-((near - image) ** 2) / 0.1 - ((i - 5) ** 2 + (j - 5) ** 2) / 8)
        total, weights = total + weight * near, weights + weight
    return total / weights


SHAPES = {neurons: MEMBERS, lorenz: (3, MEMBERS), ring: MEMBERS, bodies: (600, 3), bilateral: (700, 700)}


def measure(program, host):
    ours = partial(answer, program, fuselazy, [fuselazy.asarray(host)])
    theirs = partial(answer, program, numpy, [host])
    fuselazy.reset_stats()
    first, compiled = seconds(ours), fuselazy.stats().kernels_compiled
    assert numpy.allclose(ours(), theirs(), rtol=1e-9, atol=1e-9), f"{program.__name__} is wrong"
    warm, usual = best_times(ours, theirs, rounds=3)
    print(f"{program.__name__:12}{compiled:8}{first * 1e3:10.0f}{usual / first:10.1f}{usual / warm:10.1f}")


def main():
    print(f"{'':12}{'kernels':>8}{'first, ms':>10}{'x NumPy':>10}{'warm':>10}")
    with tempfile.TemporaryDirectory() as cache, fuselazy.config(device="cpu", cache_dir=cache):
        fuselazy.ones(MEMBERS).sum()  # imports the compiler
        for program, shape in SHAPES.items():
            measure(program, numpy.random.default_rng(0).random(shape))


if __name__ == "__main__":
    main()

"""Loops that read a number in each round, as a test for convergence does, beside NumPy in the same run.

python benchmarks/monitored_loops.py
"""

import numpy
from beside_numpy import print_speed_up

import fuselazy

ROUNDS = 20


def laplacian(np, u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


def relaxation(np, u):
    for _ in range(ROUNDS):
        old, u = u, u + 0.2 * laplacian(np, u)
        if abs(u - old).max() < 1e-9:
            break
    return u


def fixed_point(np, a):
    x = a
    for _ in range(ROUNDS):
        old, x = x, a * np.exp(-x)
        if np.allclose(x, old, rtol=1e-12, atol=0):
            break
    return x


def kepler(np, mean):
    """By a damped form of Newton's method."""
    x = mean
    for _ in range(ROUNDS):
        step = (x - 0.5 * np.sin(x) - mean) / (2 - np.cos(x))
        x = x - step
        if abs(step).max() < 1e-12:
            break
    return x


def adaptive_steps(np, y):
    """Bogacki and Shampine's pair of Runge-Kutta methods."""

    def slope(y):
        return np.sin(y) - y * y

    dt = 0.01
    for _ in range(ROUNDS):
        a = slope(y)
        b = slope(y + dt / 2 * a)
        c = slope(y + 0.75 * dt * b)
        trial = y + dt * (2 * a + 3 * b + 4 * c) / 9
        error = abs(dt * (-5 * a / 72 + b / 12 + c / 9 - slope(trial) / 8)).max()
        y, dt = (trial, 1.1 * dt) if error < 1e-4 else (y, dt / 2)
    return y


def main():
    host = numpy.random.default_rng(0).random((1200, 1200))
    with fuselazy.config(device="cpu"):
        for program in (relaxation, fixed_point, kepler, adaptive_steps):
            print_speed_up(program.__name__, program, [host], rtol=1e-9)


if __name__ == "__main__":
    main()

"""numexpr for the elementwise parts. Reductions are left to NumPy, since its own use one thread.

A float in an expression is a double, so `float32` programs pass their constants as variables.
"""

from functools import cache
from types import SimpleNamespace

import applications
import numexpr
import numpy as np
from numexpr import evaluate

load = list


def start():
    evaluate("x + x", {"x": np.ones(100_000)})


def polynomial(x, y):
    return evaluate("0.25 * x**3 + 0.75 * x * y - 1.5 * y**2 + 2 * x - y + 3")


def option_price(spot, strike, years):
    def cdf(z):
        return f"0.5 * (1 + tanh(0.7978845608 * ({z} + 0.044715 * {z}**3)))"

    spread = "(0.3 * sqrt(years))"
    d1 = f"((log(spot / strike) + 0.065 * years) / {spread})"  # numexpr computes a repeated part once
    return evaluate(f"spot * {cdf(d1)} - strike * exp(-0.02 * years) * {cdf(f'({d1} - {spread})')}")


def great_circle(lat1, lon1, lat2, lon2):
    a = "(sin((lat2 - lat1) / 2)**2 + cos(lat1) * cos(lat2) * sin((lon2 - lon1) / 2)**2)"
    return evaluate(f"2 * 6371.0 * arctan2(sqrt({a}), sqrt(1 - {a}))")


def softmax(x):
    e = evaluate("exp(x - top)", {"x": x, "top": x.max(axis=-1, keepdims=True)})
    return evaluate("e / total", {"e": e, "total": e.sum(axis=-1, keepdims=True)}, out=e)


def standardise(x):
    mean = x.mean(axis=0)
    squares = evaluate("(x - mean)**2")
    scale = 1 / np.sqrt(squares.mean(axis=0) + 1e-6)
    return evaluate("(x - mean) * scale", {"x": x, "mean": mean, "scale": scale}, out=squares)


def masked_error(x, y):
    return np.sqrt(evaluate("where(abs(y) > 0.1, (x - y)**2, 0)").mean())


def heat(start):
    u, new = start.copy(), start.copy()
    for _ in range(10):
        near = {"c": u[1:-1, 1:-1], "s": u[2:, 1:-1], "n": u[:-2, 1:-1], "e": u[1:-1, 2:], "w": u[1:-1, :-2]}
        evaluate("c + 0.1 * (s + n + e + w - 4 * c)", near, out=new[1:-1, 1:-1])
        u, new = new, u
    return u


def diffusion_3d(start, conductivity):
    u, new = start.copy(), np.empty_like(start)
    i = slice(1, -1)
    for _ in range(5):
        near = {"a": u[2:, i, i], "b": u[:-2, i, i], "c": u[i, 2:, i], "d": u[i, :-2, i], "e": u[i, i, 2:]}
        near |= {"f": u[i, i, :-2], "u": u[i, i, i], "k": conductivity[i, i, i]}
        evaluate("u + 0.1 * k * (a + b + c + d + e + f - 6 * u)", near, out=new[i, i, i])
        u, new = new, u
        u[0], u[-1] = 1.0, 0.0
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
        u[:, :, 0], u[:, :, -1] = u[:, :, -2], u[:, :, 1]
    return u


@cache
def _density():
    """The whole equation as one expression, built from numexpr's symbols to spare a copy of it here."""
    functions = SimpleNamespace(**numexpr.expressions.functions)
    formula = applications.seawater_density(functions, numexpr.E.s, numexpr.E.t, numexpr.E.p)
    return numexpr.NumExpr(formula, [(name, np.float64) for name in "stp"])


def seawater_density(s, t, p):
    return _density()(s, t, p, ex_uses_vml=False)


def layer_norm(x, residual, gain, bias):
    h = evaluate("x + residual")
    h -= h.mean(axis=-1, keepdims=True)
    scale = 1 / np.sqrt(np.einsum("ij,ij->i", h, h)[:, None] / h.shape[1] + 1e-5)
    return evaluate("gain * h * scale + bias", {"gain": gain, "h": h, "scale": scale, "bias": bias}, out=h)


def mandelbrot(re, im):
    c = re[None, :] + 1j * im[:, None]
    z, steps, active = np.zeros_like(c), np.zeros(c.shape, np.int64), np.ones(c.shape, bool)
    for _ in range(30):
        evaluate("where(active, z * z + c, z)", out=z)
        evaluate("real(z)**2 + imag(z)**2 <= 4", out=active)
        steps += active
    return steps


def transposed(a, b):
    return evaluate("0.5 * (a + at) - 0.1 * bt * a", {"a": a, "at": a.T, "bt": b.T})


def column_summary(table, weights):
    mean = weights @ table / weights.sum()
    spread = np.sqrt(weights @ evaluate("(table - mean)**2") / weights.sum())
    return np.stack([mean, spread, table.min(axis=0), table.max(axis=0)])


def conjugate_gradient(b):
    x, r, padded, ap = np.zeros_like(b), b.copy(), np.pad(b, 1), np.empty_like(b)
    p = padded[1:-1, 1:-1]
    near = {"n": padded[:-2, 1:-1], "s": padded[2:, 1:-1], "w": padded[1:-1, :-2], "e": padded[1:-1, 2:]}
    rr = np.einsum("ij,ij", r, r)
    for _ in range(20):
        evaluate("4 * p - n - s - w - e", near | {"p": p}, out=ap)
        step = {"x": x, "r": r, "p": p, "ap": ap, "alpha": rr / np.einsum("ij,ij", p, ap)}
        evaluate("x + alpha * p", step, out=x)
        evaluate("r - alpha * ap", step, out=r)
        previous, rr = rr, np.einsum("ij,ij", r, r)
        evaluate("r + beta * p", step | {"beta": rr / previous}, out=p)
    return x


def adam_step(weights, gradient, m, v):
    clip = min(1.0, 100.0 / float(np.linalg.norm(gradient)))
    first, second = 1e-3 / (1 - 0.9**10), 1 / (1 - 0.999**10)
    factors = np.float32([0.9 * first, 0.1 * clip * first, 0.999 * second, 0.001 * clip**2 * second, 1e-8])
    names = dict(zip("abcde", factors), w=weights, g=gradient, m=m, v=v)
    return evaluate("w - (a * m + b * g) / (sqrt(c * v + d * g**2) + e)", names)


def nearest_below(levels, targets):
    pairs = {"level": levels.T.copy()[None, :, :], "target": targets[:, :, None], "inf": np.inf}
    return evaluate("where(level <= target, target - level, inf)", pairs).argmin(axis=2)


def _coordinates(x, y):
    """The variables of a formula over pairs, and their squared distance."""
    names = {f"x{k}": column[:, None] for k, column in enumerate(x.T.copy())}
    names |= {f"y{k}": column[None, :] for k, column in enumerate(y.T.copy())}
    return names, "(" + " + ".join(f"(x{k} - y{k})**2" for k in range(x.shape[1])) + ")"


def knn(x, y):
    names, distance = _coordinates(x, y)
    distances = evaluate(distance, names)
    nearest = np.argpartition(distances, 9, axis=1)[:, :10]
    return np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(1), 1)


def gaussian_sum(x, y, weights):
    names, distance = _coordinates(x, y)
    return evaluate(f"exp(-10 * {distance})", names) @ weights


def gravity(position, mass):
    names, distance = _coordinates(position, position)
    r2 = f"({distance} + 0.01)"
    pull = evaluate(f"mass / ({r2} * sqrt({r2}))", names | {"mass": mass})
    return pull @ position - pull.sum(axis=1, keepdims=True) * position


def sinkhorn(x, y):
    names, distance = _coordinates(x, y)
    cost = evaluate(distance, names)
    work = np.empty_like(cost)

    def softmin(potential, axis):
        evaluate("cost - potential", {"cost": cost, "potential": potential}, out=work)
        least = work.min(axis=axis, keepdims=True)
        evaluate("exp((least - work) / 0.05)", out=work)
        return least - 0.05 * np.log(work.mean(axis=axis, keepdims=True))

    g = np.zeros((1, len(y)))
    for _ in range(10):
        g = softmin(softmin(g, axis=1), axis=0)
    return g[0]


# It has no `uint8`, no cast to `float32`, and too few operands for 16 features.
PROGRAMS = {
    f.__name__: f
    for f in (
        *(polynomial, option_price, great_circle, softmax, standardise, masked_error, heat, diffusion_3d),
        *(seawater_density, layer_norm, mandelbrot, transposed, conjugate_gradient, adam_step),
        *(nearest_below, knn, gaussian_sum, gravity, sinkhorn),
    )
} | {"tall_columns": column_summary, "wide_columns": column_summary}

"""Numba: each program rewritten as parallel loops, with fast-math.

Large results come from NumPy's allocator, which asks for huge pages where Numba's does not.
"""

import applications
import numba
import numpy as np
import workloads
from numba import prange

loops = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
scalar = numba.njit(fastmath=True, error_model="numpy")
f32 = np.float32
FAR = 1e30  # fast-math has no infinity
load = list


def start():
    _negate(np.ones(8))


@loops
def _negate(x):
    for i in prange(len(x)):
        x[i] = -x[i]


def _filling(kernel, result=lambda first, *_: np.empty_like(first)):
    def run(*inputs):
        out = result(*inputs)
        kernel(out, *inputs)
        return out

    return run


# These formulas hold for scalars as they stand.
_polynomial = scalar(workloads.polynomial)
_option_price = scalar(workloads.option_price)
_great_circle = scalar(workloads.great_circle)
_seawater_density = scalar(applications.seawater_density)


@loops
def cast_subtract(out, x):
    flat, source = out.reshape(-1), x.reshape(-1)
    for i in prange(len(flat)):
        flat[i] = f32(source[i]) - f32(1)


@loops
def polynomial(out, x, y):
    for i in prange(len(out)):
        out[i] = _polynomial(np, x[i], y[i])


@loops
def option_price(out, spot, strike, years):
    for i in prange(len(out)):
        out[i] = _option_price(np, spot[i], strike[i], years[i])


@loops
def great_circle(out, lat1, lon1, lat2, lon2):
    for i in prange(len(out)):
        out[i] = _great_circle(np, lat1[i], lon1[i], lat2[i], lon2[i])


@loops
def seawater_density(out, s, t, p):
    for i in prange(len(out)):
        out[i] = _seawater_density(np, s[i], t[i], p[i])


@loops
def softmax(out, x):
    for i in prange(len(x)):
        top, total = x[i, 0], f32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@loops
def _shifted_sums(sums, squares, x):
    rows, columns = x.shape
    for part in prange(len(sums)):
        for i in range(part * rows // len(sums), (part + 1) * rows // len(sums)):
            for j in range(columns):
                shifted = x[i, j] - x[0, j]  # so that one pass is accurate
                sums[part, j] += shifted
                squares[part, j] += shifted * shifted


@loops
def _rescale(out, x, mean, scale):
    for i in prange(len(x)):
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] - mean[j]) * scale[j]


def standardise(out, x):
    parts = np.zeros((2, 16, x.shape[1]))
    _shifted_sums(*parts, x)
    shift, square = parts.sum(axis=1) / len(x)
    _rescale(out, x, x[0] + shift, 1 / np.sqrt(square - shift**2 + 1e-6))


@loops
def masked_error(x, y):
    total = 0.0
    for i in prange(len(x)):
        error = (x[i] - y[i]) ** 2
        total += error if abs(y[i]) > 0.1 else 0.0
    return np.sqrt(total / len(x))


@loops
def _heat_step(new, u):
    for i in prange(1, len(u) - 1):
        above, row, below, out = u[i - 1], u[i], u[i + 1], new[i]
        for j in range(len(row) - 2):
            out[j + 1] = row[j + 1] + 0.1 * (
                below[j + 1] + above[j + 1] + row[j + 2] + row[j] - 4 * row[j + 1]
            )


def heat(start):
    u, new = start.copy(), start.copy()
    for _ in range(10):
        _heat_step(new, u)
        u, new = new, u
    return u


@loops
def _life_step(new, board):
    rows, columns = board.shape
    for i in prange(rows):
        above, row, below = board[(i + rows - 1) % rows], board[i], board[(i + 1) % rows]
        three, out = np.empty(columns + 2, np.uint8), new[i]
        for j in range(columns):
            three[j + 1] = above[j] + row[j] + below[j]
        three[0], three[-1] = three[-2], three[1]
        for j in range(columns):
            around = np.uint8(three[j] + three[j + 1] + three[j + 2] - row[j])
            out[j] = (around == 3) | ((row[j] == 1) & (around == 2))


def life(board):
    boards = np.empty_like(board), np.empty_like(board)
    for step in range(5):
        _life_step(boards[step % 2], board)
        board = boards[step % 2]
    return board


@loops
def _diffusion_step(new, u, conductivity):
    for i in prange(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            row, out, rate = u[i, j], new[i, j], conductivity[i, j]
            a, b, c, d = u[i + 1, j], u[i - 1, j], u[i, j + 1], u[i, j - 1]
            for k in range(len(row) - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + row[k + 2] + row[k]
                out[k + 1] = row[k + 1] + 0.1 * rate[k + 1] * (around - 6 * row[k + 1])
            out[0], out[-1] = out[-2], out[1]


def diffusion_3d(u, conductivity):
    blocks = np.empty_like(u), np.empty_like(u)
    for step in range(5):
        _diffusion_step(blocks[step % 2], u, conductivity)
        u = blocks[step % 2]
        u[0], u[-1] = 1.0, 0.0
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
    return u


@loops
def layer_norm(out, x, residual, gain, bias):
    width = x.shape[1]
    for i in prange(len(x)):
        total, squares = f32(0), f32(0)
        for j in range(width):
            out[i, j] = x[i, j] + residual[i, j]
            total += out[i, j]
        mean = total / f32(width)
        for j in range(width):
            squares += (out[i, j] - mean) * (out[i, j] - mean)
        scale = f32(1 / np.sqrt(squares / width + 1e-5))
        for j in range(width):
            out[i, j] = gain[j] * (out[i, j] - mean) * scale + bias[j]


@loops
def mandelbrot(out, re, im):
    for i in prange(len(im)):
        for j in range(len(re)):
            x, y, steps = re[j], im[i], 0
            while steps < 30 and x * x + y * y <= 4:
                x, y = x * x - y * y + re[j], 2 * x * y + im[i]
                steps += 1
            out[i, j] = steps


@scalar
def _pixel(value, grey, light):
    value = (grey + f32(1.3) * (value - grey)) * light
    return np.uint8(min(max(value, f32(0)), f32(1)) ** f32(0.8) * f32(255) + f32(0.5))


@loops
def photo_filter(out, image):
    height, width, _ = image.shape
    for i in prange(height):
        for j in range(width):
            light = f32(1 - 0.25 * ((2 * j / (width - 1) - 1) ** 2 + (2 * i / (height - 1) - 1) ** 2))
            red = f32(image[i, j, 0]) * f32(1.08 / 255)
            green = f32(image[i, j, 1]) * f32(1 / 255)
            blue = f32(image[i, j, 2]) * f32(0.92 / 255)
            grey = f32(0.299) * red + f32(0.587) * green + f32(0.114) * blue
            out[i, j, 0] = _pixel(red, grey, light)
            out[i, j, 1] = _pixel(green, grey, light)
            out[i, j, 2] = _pixel(blue, grey, light)


@loops
def transposed(out, a, b):
    n = len(a)
    for block in prange((n + 31) // 32):
        for first in range(0, n, 32):
            for i in range(32 * block, min(32 * block + 32, n)):
                for j in range(first, min(first + 32, n)):
                    out[i, j] = 0.5 * (a[i, j] + a[j, i]) - 0.1 * b[j, i] * a[i, j]


@scalar
def _moments(table, weights, first, stop):
    """The total weight, and the mean, variance, least and greatest of some columns, in one pass."""
    origin = table[0, first:stop]
    sums, squares, low, high = np.zeros(len(origin)), np.zeros(len(origin)), origin.copy(), origin.copy()
    for i in range(len(table)):
        row, weight = table[i, first:stop], weights[i]
        for j in range(len(row)):
            shifted = row[j] - origin[j]
            sums[j] += weight * shifted
            squares[j] += weight * shifted * shifted
            low[j], high[j] = min(low[j], row[j]), max(high[j], row[j])
    total = weights.sum()
    return total, origin + sums / total, squares / total - (sums / total) ** 2, low, high


@loops
def _parts_of_columns(parts, totals, table, weights):
    for part in prange(len(parts)):
        first, stop = part * len(table) // len(parts), (part + 1) * len(table) // len(parts)
        total, mean, variance, low, high = _moments(table[first:stop], weights[first:stop], 0, table.shape[1])
        totals[part] = total
        for j in range(len(mean)):
            parts[part, 0, j], parts[part, 1, j] = mean[j], variance[j]
            parts[part, 2, j], parts[part, 3, j] = low[j], high[j]


def tall_columns(table, weights):
    parts, totals = np.empty((8, 4, table.shape[1])), np.empty(8)
    _parts_of_columns(parts, totals, table, weights)
    mean = np.average(parts[:, 0], 0, totals)
    spread = np.sqrt(np.average(parts[:, 1] + (parts[:, 0] - mean) ** 2, 0, totals))
    return np.stack([mean, spread, parts[:, 2].min(0), parts[:, 3].max(0)])


@loops
def wide_columns(out, table, weights):
    for block in prange((table.shape[1] + 511) // 512):
        first = 512 * block
        _, mean, variance, low, high = _moments(table, weights, first, first + 512)
        for j in range(len(mean)):
            out[0, first + j], out[1, first + j] = mean[j], np.sqrt(variance[j])
            out[2, first + j], out[3, first + j] = low[j], high[j]


@loops
def _gradient_step(x, r, p, ap, rr):
    """`p` has a border of zeros."""
    rows, columns = x.shape
    pap = new = 0.0
    for i in prange(rows):
        above, row, below = p[i], p[i + 1], p[i + 2]
        for j in range(columns):
            ap[i, j] = 4 * row[j + 1] - above[j + 1] - below[j + 1] - row[j] - row[j + 2]
            pap += row[j + 1] * ap[i, j]
    alpha = rr / pap
    for i in prange(rows):
        for j in range(columns):
            r[i, j] -= alpha * ap[i, j]
            new += r[i, j] * r[i, j]
    beta = new / rr
    for i in prange(rows):
        row = p[i + 1]
        for j in range(columns):
            x[i, j] += alpha * row[j + 1]
            row[j + 1] = r[i, j] + beta * row[j + 1]
    return new


def conjugate_gradient(b):
    x, r, p, ap, rr = np.zeros_like(b), b.copy(), np.pad(b, 1), np.empty_like(b), np.einsum("ij,ij", b, b)
    for _ in range(20):
        rr = _gradient_step(x, r, p, ap, rr)
    return x


@loops
def adam_step(out, weights, gradient, m, v):
    total = 0.0
    for i in prange(len(out)):
        total += gradient[i] * gradient[i]
    clip = f32(min(1.0, 100.0 / np.sqrt(total)))
    for i in prange(len(out)):
        g = gradient[i] * clip
        first = (f32(0.9) * m[i] + f32(0.1) * g) / f32(1 - 0.9**10)
        second = (f32(0.999) * v[i] + f32(0.001) * g * g) / f32(1 - 0.999**10)
        out[i] = weights[i] - f32(1e-3) * first / (np.sqrt(second) + f32(1e-8))


@loops
def nearest_below(out, levels, targets):
    for i in prange(len(targets)):
        best = np.full(targets.shape[1], FAR)
        for j in range(len(levels)):
            for k in range(len(best)):
                rise = targets[i, k] - levels[j, k]
                is_better = (rise >= 0) & (rise < best[k])
                best[k] = rise if is_better else best[k]
                out[i, k] = j if is_better else out[i, k]


@scalar
def _distances(point, columns):
    """To points that are stored coordinate by coordinate, so that the loop vectorises."""
    found = np.zeros(columns.shape[1], columns.dtype)
    for k in range(len(point)):
        here = point[k]
        for j in range(len(found)):
            found[j] += (here - columns[k, j]) * (here - columns[k, j])
    return found


@loops
def knn(out, x, y):
    columns = y.T.copy()
    for i in prange(len(x)):
        distances, best = _distances(x[i], columns), np.full(10, FAR, x.dtype)
        for j in range(len(y)):
            if distances[j] < best[9]:
                place = 9
                while place > 0 and best[place - 1] > distances[j]:
                    best[place], out[i, place] = best[place - 1], out[i, place - 1]
                    place -= 1
                best[place], out[i, place] = distances[j], j


@loops
def gaussian_sum(out, x, y, weights):
    columns = y.T.copy()
    for i in prange(len(x)):
        distances, total = _distances(x[i], columns), f32(0)
        for j in range(len(y)):
            total += np.exp(f32(-10) * distances[j]) * weights[j]
        out[i] = total


@loops
def kmeans_assign(out, points, centres):
    columns = centres.T.copy()
    for i in prange(len(points)):
        out[i] = _distances(points[i], columns).argmin()


@loops
def gravity(out, position, mass):
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    for i in prange(len(x)):
        ax = ay = az = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            r2 = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@loops
def _softmin(x, columns, potential):
    out = np.empty(len(x))
    for i in prange(len(x)):
        cost, least, total = _distances(x[i], columns), FAR, 0.0
        for j in range(len(cost)):
            least = min(least, cost[j] - potential[j])
        for j in range(len(cost)):
            total += np.exp((least - cost[j] + potential[j]) / 0.05)
        out[i] = least - 0.05 * np.log(total / len(cost))
    return out


def sinkhorn(x, y):
    g = np.zeros(len(y))
    for _ in range(10):
        g = _softmin(y, x.T.copy(), _softmin(x, y.T.copy(), g))
    return g


_LIKE_THE_FIRST = (
    *(polynomial, option_price, great_circle, seawater_density, softmax, standardise, layer_norm),
    *(photo_filter, transposed, adam_step, gravity),
)
PROGRAMS = {
    **{f.__name__: _filling(f) for f in _LIKE_THE_FIRST},
    **{
        f.__name__: f
        for f in (masked_error, heat, life, diffusion_3d, tall_columns, conjugate_gradient, sinkhorn)
    },
    "cast_subtract": _filling(cast_subtract, lambda x: np.empty(x.shape, f32)),
    "mandelbrot": _filling(mandelbrot, lambda re, im: np.empty((len(im), len(re)), np.int64)),
    "wide_columns": _filling(wide_columns, lambda table, _: np.empty((4, table.shape[1]))),
    "nearest_below": _filling(nearest_below, lambda _, targets: np.zeros(targets.shape, np.intp)),
    "knn": _filling(knn, lambda x, _: np.empty((len(x), 10), np.intp)),
    "gaussian_sum": _filling(gaussian_sum, lambda x, *_: np.empty(len(x), f32)),
    "kmeans_assign": _filling(kmeans_assign, lambda x, _: np.empty(len(x), np.intp)),
}

"""More speed workloads, in the style of real NumPy code.

Each takes the array module first, then its inputs, as in `workloads.py`. `PROGRAMS` maps a name to the
program and to `make(rng, size)`, which makes its inputs. `size` is roughly the number of elements in the
largest array that NumPy works on, or the number of pairs, and has a default.
"""

import math

import numpy
import workloads


def diffusion_3d(np, start, conductivity):
    """Heat in a block: fixed at the ends, insulated at the sides, and periodic along the last axis."""
    u = start.copy()
    for _ in range(5):
        inner = u[1:-1, 1:-1, 1:-1]
        laplacian = (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * inner
        )
        u[1:-1, 1:-1, 1:-1] = inner + 0.1 * conductivity[1:-1, 1:-1, 1:-1] * laplacian
        u[0] = 1.0
        u[-1] = 0.0
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
        u[:, :, 0] = u[:, :, -2]
        u[:, :, -1] = u[:, :, 1]
    return u


def seawater_density(np, s, t, p):
    """An equation of state in the form of EOS-80, from salinity, degrees Celsius and bars."""
    s15 = s * np.sqrt(s)
    pure = 999.842594 + t * (
        6.793952e-2 + t * (-9.095290e-3 + t * (1.001685e-4 + t * (-1.120083e-6 + t * 6.536332e-9)))
    )
    surface = (
        pure
        + s * (0.824493 + t * (-4.0899e-3 + t * (7.6438e-5 + t * (-8.2467e-7 + t * 5.3875e-9))))
        + s15 * (-5.72466e-3 + t * (1.0227e-4 - t * 1.6546e-6))
        + 4.8314e-4 * s**2
    )
    k0 = (
        19652.21
        + t * (148.4206 + t * (-2.327105 + t * (1.360477e-2 - t * 5.155288e-5)))
        + s * (54.6746 + t * (-0.603459 + t * (1.09987e-2 - t * 6.1670e-5)))
        + s15 * (7.944e-2 + t * (1.6483e-2 - t * 5.3009e-4))
    )
    a = (
        3.239908
        + t * (1.43713e-3 + t * (1.16092e-4 - t * 5.77905e-7))
        + s * (2.2838e-3 + t * (-1.0981e-5 - t * 1.6078e-6))
        + 1.91075e-4 * s15
    )
    b = 8.50935e-5 + t * (-6.12293e-6 + t * 5.2787e-8) + s * (-9.9348e-7 + t * (2.0816e-8 + t * 9.1697e-10))
    return surface / (1 - p / (k0 + p * (a + p * b)))


def layer_norm(np, x, residual, gain, bias):
    h = x + residual
    mean = h.mean(axis=-1, keepdims=True)
    variance = h.var(axis=-1, keepdims=True)
    return gain * (h - mean) / np.sqrt(variance + 1e-5) + bias


def mandelbrot(np, re, im):
    c = re[None, :] + 1j * im[:, None]
    z = np.zeros_like(c)
    steps = np.zeros(c.shape, dtype=np.int64)
    active = np.ones(c.shape, dtype=bool)
    for _ in range(30):
        z[active] = z[active] ** 2 + c[active]
        active[np.abs(z) > 2] = False
        steps[active] += 1
    return steps


def photo_filter(np, image):
    """White balance, saturation, a vignette and gamma, on rows x columns x 3 bytes."""
    height, width, _ = image.shape
    rgb = image.astype(np.float32) / 255
    rgb *= np.array([1.08, 1.0, 0.92], dtype=np.float32)
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    rgb = grey[..., None] + 1.3 * (rgb - grey[..., None])
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(-1, 1, width, dtype=np.float32)[None, :]
    rgb *= (1 - 0.25 * (x**2 + y**2))[..., None]
    return (np.clip(rgb, 0, 1) ** 0.8 * 255 + 0.5).astype(np.uint8)


def transposed(np, a, b):
    return 0.5 * (a + a.T) - 0.1 * b.T * a


def column_summary(np, table, weights):
    mean = (table * weights[:, None]).sum(axis=0) / weights.sum()
    spread = np.sqrt(((table - mean) ** 2 * weights[:, None]).sum(axis=0) / weights.sum())
    return np.stack([mean, spread, table.min(axis=0), table.max(axis=0)])


def sinkhorn(np, x, y):
    """The dual potential of entropic transport between two clouds of equal weights, in the log domain."""

    def softmin(values, axis):
        least = values.min(axis=axis, keepdims=True)
        mean = np.exp((least - values) / 0.05).mean(axis=axis)
        return least.squeeze(axis) - 0.05 * np.log(mean)

    cost = ((x[:, None, :] - y[None, :, :]) ** 2).sum(-1)
    g = np.zeros(len(y), dtype=y.dtype)
    for _ in range(10):
        f = softmin(cost - g[None, :], axis=1)
        g = softmin(cost - f[:, None], axis=0)
    return g


def conjugate_gradient(np, b):
    """Twenty iterations on Poisson's equation in a square, with no matrix."""

    def operator(v):
        result = 4 * v
        result[1:] -= v[:-1]
        result[:-1] -= v[1:]
        result[:, 1:] -= v[:, :-1]
        result[:, :-1] -= v[:, 1:]
        return result

    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = np.sum(r * r)
    for _ in range(20):
        ap = operator(p)
        alpha = rr / np.sum(p * ap)
        x += alpha * p
        r -= alpha * ap
        previous, rr = rr, np.sum(r * r)
        p = r + (rr / previous) * p
    return x


def adam_step(np, weights, gradient, m, v):
    gradient = gradient * min(1.0, 100.0 / float(np.sqrt(np.sum(gradient**2))))
    m = 0.9 * m + 0.1 * gradient
    v = 0.999 * v + 0.001 * gradient**2
    return weights - 1e-3 * (m / (1 - 0.9**10)) / (np.sqrt(v / (1 - 0.999**10)) + 1e-8)


def _block(rng, size=160**3):
    return list(rng.random((2, *[round(size ** (1 / 3))] * 3)))


def _ocean(rng, size=1 << 21):
    return [rng.uniform(30, 38, size), rng.uniform(-2, 30, size), rng.uniform(0, 600, size)]


def _activations(rng, size=16384 * 768):
    width = min(768, size // 4)
    shapes = [(size // width, width)] * 2 + [width] * 2
    return [rng.random(shape, numpy.float32) for shape in shapes]


def _plane(rng, size=1000**2):
    return [numpy.linspace(-2, 0.6, math.isqrt(size)), numpy.linspace(-1.2, 1.2, math.isqrt(size))]


def _photo(rng, size=1800 * 2400 * 3):
    unit = math.sqrt(size / 36)
    return [rng.integers(0, 256, (round(3 * unit), round(4 * unit), 3), dtype=numpy.uint8)]


def _squares(rng, size=3000**2):
    return [rng.random((math.isqrt(size),) * 2) for _ in range(2)]


def _tall(rng, size=8_000_000):
    return [rng.random((size // 8, 8)), rng.random(size // 8)]


def _wide(rng, size=16_000_000):
    return [rng.random((16, size // 16)), rng.random(16)]


def _clouds(rng, size=1500**2):
    return [rng.random((math.isqrt(size), 3)) for _ in range(2)]


def _source(rng, size=1200**2):
    return [rng.uniform(-1, 1, (math.isqrt(size),) * 2)]


def _optimiser(rng, size=12_000_000):
    return [rng.random(size, numpy.float32) for _ in range(4)]


PROGRAMS = {
    "diffusion_3d": (diffusion_3d, _block),
    "seawater_density": (seawater_density, _ocean),
    "layer_norm": (layer_norm, _activations),
    "mandelbrot": (mandelbrot, _plane),
    "photo_filter": (photo_filter, _photo),
    "transposed": (transposed, _squares),
    "tall_columns": (column_summary, _tall),
    "wide_columns": (column_summary, _wide),
    "conjugate_gradient": (conjugate_gradient, _source),
    "adam_step": (adam_step, _optimiser),
    "sinkhorn": (sinkhorn, _clouds),
}


def peer_agrees(got, want):
    """A peer may count in 32 bits."""
    return agrees(got.astype(want.dtype) if got.dtype.kind == want.dtype.kind == "i" else got, want)


def agrees(got, want):
    if want.dtype == numpy.uint8 and want.ndim == 3 and (got.shape, got.dtype) == (want.shape, want.dtype):
        # The last bit of a power can tip the rounding of a pixel.
        error = numpy.abs(got.astype(numpy.int16) - want)
        return bool(error.max() <= 1 and error.mean() <= 1e-3)
    return workloads.agrees(got, want)

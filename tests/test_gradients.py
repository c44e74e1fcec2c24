"""Gradients through `@fuse`, against PyTorch's own on the same formulas."""

import types

import numpy
import pytest
from torch_support import assert_like_torch, leaves, torch

import fuselazy
from fuselazy.graph.operations import FUSED_UFUNCS, OPERATIONS

np = numpy  # a fused function may call NumPy's names, or ours


# What PyTorch spells differently, or cannot differentiate.
IN_TORCH = {
    "conjugate": torch.conj,
    "power": torch.pow,
    "radians": torch.deg2rad,
    "degrees": torch.rad2deg,
    "fabs": torch.abs,
    "rint": torch.round,
    "cbrt": lambda a: a ** (1 / 3),
    "floor_divide": lambda a, b: (a / b).floor(),
    "divmod": lambda a, b: ((a / b).floor(), a % b),
    "modf": lambda a: (a.frac(), a.trunc()),
    "heaviside": lambda a, b: torch.where(a == 0, b, a.sign().clamp(min=0)),
}


@pytest.mark.parametrize(
    "ufunc", [u for u, row in FUSED_UFUNCS.items() if row.slopes], ids=lambda u: u.__name__
)
def test_every_derivative_in_the_table(ufunc):
    name = ufunc.__name__
    if name == "ldexp":
        ours, theirs, count = (
            (lambda a: np.ldexp(a, np.arange(40) - 20)),
            (lambda a: a * 2.0 ** (torch.arange(40) - 20)),
            1,
        )
    else:
        ours, theirs, count = ufunc, IN_TORCH.get(name) or getattr(torch, name), ufunc.nin
    is_positive = name in "sqrt cbrt log log2 log10 power float_power".split()
    low, high = (1.1, 4) if name == "arccosh" else (0.1, 3) if is_positive else (-0.95, 0.95)
    assert_like_torch(fuselazy.fuse(ours), theirs, leaves(*[(40,)] * count, low=low, high=high))


def test_the_only_float_operations_with_no_derivative_are_about_bits():
    rows = [
        row
        for u, row in FUSED_UFUNCS.items()
        if any(loop.endswith("->d") or "->di" in loop for loop in u.types)
    ]
    assert {row.name for row in rows if not row.slopes} == {"frexp", "nextafter", "spacing"}
    assert all(len(row.slopes) in (0, u.nin) for u, row in FUSED_UFUNCS.items())
    assert OPERATIONS["where"].slopes


def written(t, x, y):
    out = t.zeros((7, 6), dtype=x.dtype)
    out[1:, :5] = x * 2
    out[2:4] += y[0] * x[0, 0]
    out[:, 0] = 3.0
    out[3, 3] = x.sum()
    out[1:] = out[:-1] * 1 + out[1:]
    return out * out


def masked(t, x, y):
    x = x * 1
    x[x > 0] = t.sqrt(x[x > 0])  # NaN where it is not selected
    x[x < -0.5] = 0
    return x, x[x < 0] * 2, x[x > 0].sum()


def scattered(t, x, y):
    x = x * 1
    x[[4, 0]] = y[:5] * 3
    x[[1, 2], [3, 0]] += y[4:]
    return x * x


def columns(t, x, y):
    out = x * 1
    out[:, 0] = y * x[:, 1]
    out[:, 1] = (out[:, 0] + out[:, 2]) * y
    return out


def diffusion(t, x, y):
    x = x * 1
    for _ in range(70):  # deep enough to be flushed on the way, in both directions
        x = x + 0.1 * t.tanh(x * y[:5]) - x.mean() * 0.01
    return x


PICKS, ROWS = [4, 0, 4, -1, 2, 4], [[0, 1], [4, 4], [2, 0], [3, 3], [1, 0], [0, 4]]
# The same source serves both where it can. `t` is NumPy, or PyTorch under NumPy's names.
PROGRAMS = {
    "broadcasting": lambda t, x, y: x[:, :, None] * y + x[:1, :, None] / (y[:, None, None] + 3),
    "views": lambda t, x, y: (x.T[1:, ::2] * x[:3, 1:].T, x.reshape(3, 10)[:, 3] + y[:3], x[2, 3] * 2),
    "reversed": lambda t, x, y: t.flip(x, (0,)) * x + t.flip(y, (0,))[:5],
    "reshaped expansion": lambda t, x, y: t.exp(x[:, :, None] * y).reshape(9, 20)[::2].sum(0),
    "part of an expansion": lambda t, x, y: ((x[:, None] - x[None]) ** 2).sum(-1)[1:4, ::2],
    "diagonal": lambda t, x, y: t.diagonal(x * x),
    "windows": lambda t, x, y: t.windows(y * y, 3) * x[:4, :3],
    "arguments as results": lambda t, x, y: (x[1:], y, y[::2]),
    "rows": lambda t, x, y: t.sin(x)[PICKS] * x,
    "columns": lambda t, x, y: x[:, PICKS] * y,
    "elements": lambda t, x, y: x[PICKS, PICKS] + y[PICKS],
    "along an axis": lambda t, x, y: t.take_along_axis(x * x, t.asarray(ROWS), 1),
    "axes apart": lambda t, x, y: (x[:, :, None] * y)[PICKS, :, PICKS[::-1]],
    "roll": lambda t, x, y: t.roll(x, 2, 1) * t.roll(x, -1, 0) + t.roll(x, 7),
    "pad": lambda t, x, y: t.pad(t.log(x * x) * y[0], 2),
    "joining": lambda t, x, y: (t.concatenate([t.log(x * x) * y[0], y[None, :5]]), t.stack([y, y * y], 1)),
    "tile": lambda t, x, y: t.tile(y, (2, 3)) ** 3,
    "where": lambda t, x, y: t.where(x > 0, x * y[:5], -y[1:]),
    "writes": written,
    "masks": masked,
    "masked rows": lambda t, x, y: (x[y > 0] * 2, x[t.where(y > 0)[0]], x[t.where(x > 0)] ** 2),
    "a table": lambda t, x, y: x * y[t.searchsorted(t.sort(y, 0)[:5], x * 1)],
    "cast places": lambda t, x, y: x * y[t.astype(x * 2.9, t.int64)],
    "written columns": columns,
    "scatter": scattered,
    "sums": lambda t, x, y: (x.sum(0) * y[1:], (x * x).sum(), x.mean(1) * y, t.mean(x) / t.sum(y * y)),
    "spread": lambda t, x, y: (t.var(x, 0), t.std(x), t.norm(x, axis=1), t.norm(y)),
    "extremes": lambda t, x, y: (t.amin(x, 0), t.amax(x * y[:, None], 1), t.amax(x), t.amin(x, (0, 1))),
    "nearest": lambda t, x, y: t.amin(((x[:, None] - 2 * x[None]) ** 2).sum(-1), 1),
    "softmax": lambda t, x, y: (
        t.exp(x - t.amax(x, 1)[:, None]) / t.exp(x - t.amax(x, 1)[:, None]).sum(1)[:, None]
    ),
    "logsumexp": lambda t, x, y: (t.logsumexp(x * 30, 1), t.logsumexp(x[:, :, None] * y, 0) * 2),
    "product": lambda t, x, y: (t.prod(x, 0), t.prod(y)),
    "cumsum": lambda t, x, y: t.cumsum(x * x, 0) + t.cumsum(x.T, 0).T,
    "kmin": lambda t, x, y: (t.kmin(x * x, 2, 1), t.kmin(abs(x[:, :, None] - y), 3, 0)),
    "sorting": lambda t, x, y: (t.sort(x, 0), t.sort(x, 1)[:, -2:], y[t.argsort(y)]),
    "matmul": lambda t, x, y: (x.T @ x, y @ x, y @ y, t.einsum("ij,i->j", x, y), t.einsum("ij,kj", x, x)),
    "einsum with dots": lambda t, x, y: t.einsum("...j,...j", x, x),
    "powers": lambda t, x, y: x**2 + abs(x) ** 0.5 + x**3 + abs(x) ** y[0] + 2.0**x,
    "branch": lambda t, x, y: x * 2 if (x > 0).any() and y.sum() < 100 else x,
    "casts": lambda t, x, y: t.astype(t.astype(x, t.float32), t.float64) * (x > 0),
    "a long loop": diffusion,
}
NUMPY = types.SimpleNamespace(
    **{name: getattr(fuselazy, name) for name in "zeros asarray logsumexp kmin".split()},
    **{
        name: getattr(numpy, name)
        for name in """
        flip exp diagonal sin take_along_axis roll pad log concatenate stack tile where sqrt tanh mean sum var
        std amin amax prod cumsum sort argsort einsum searchsorted astype float32 float64 int64
    """.split()
    },
    norm=numpy.linalg.norm,
    windows=numpy.lib.stride_tricks.sliding_window_view,
)
TORCH = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in vars(NUMPY) if hasattr(torch, name)}
    | {
        "windows": lambda x, n: x.unfold(0, n, 1),
        "take_along_axis": torch.take_along_dim,
        "pad": lambda x, n: torch.nn.functional.pad(x, [n] * 4),
        "var": lambda *args: torch.var(*args, correction=0),
        "std": lambda *args: torch.std(*args, correction=0),
        "norm": lambda x, axis=None: torch.linalg.norm(x, dim=axis),
        "kmin": lambda x, k, axis: x.topk(k, axis, largest=False).values,
        "sort": lambda x, axis: x.sort(axis).values,
        "astype": torch.Tensor.to,
    }
)


def both(name):
    program = PROGRAMS[name]
    return fuselazy.fuse(lambda x, y: program(NUMPY, x, y)), lambda x, y: program(TORCH, x, y)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_are_pytorchs(name):
    assert_like_torch(*both(name), leaves((6, 5), (6,)), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("casts", "a long loop")])
def test_gradcheck(name):
    assert torch.autograd.gradcheck(both(name)[0], leaves((6, 5), (6,)), fast_mode=True)


@pytest.mark.parametrize("name", ["broadcasting", "rows", "writes", "logsumexp", "kmin", "nearest", "cumsum"])
def test_gradients_of_gradients(name):
    assert torch.autograd.gradgradcheck(both(name)[0], leaves((6, 5), (6,)), fast_mode=True)


def test_the_gradient_of_an_enlarged_image_sums_its_blocks():
    def enlarged(x, y):
        return x[:, None, :, None] * y

    assert_like_torch(fuselazy.fuse(enlarged), enlarged, leaves((6, 30), (6, 8, 30, 8)))


def test_a_masked_column_gives_logsumexp_no_nan():
    x, y = leaves((2, 5, 2, 5), (400, 1))
    with torch.no_grad():
        x[..., 4] = y[3] = -torch.inf

    def totals(t, x, y):
        return t.logsumexp(x, (1, 3)), t.logsumexp(y + x[0, :, :, 0].reshape(-1), (0, 1))

    assert_like_torch(
        fuselazy.fuse(lambda *xs: totals(fuselazy, *xs)), lambda *xs: totals(torch, *xs), [x, y]
    )


def test_ties_over_several_axes_share_evenly(all_lazy):
    def blocks(t, x):
        return t.amax(x.reshape(3, 8, 5, 8), (1, 3))

    def pairs(t, x):
        return t.amax((x[:40, None] + x[40:48]) * (x[100:140, None] == x[50:58]), (0, 1))

    for program in blocks, pairs:
        x = torch.tensor(numpy.random.default_rng(0).integers(1, 3, 960) * 1.0, requires_grad=True)
        assert_like_torch(fuselazy.fuse(lambda x, f=program: f(np, x)), lambda x, f=program: f(torch, x), [x])

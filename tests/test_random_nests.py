"""Random reductions inside reductions, with every intermediate dead, so that all of it can fuse."""

import numpy
import pytest
from support import agrees, lattice

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("all_lazy")]


def expression(np, rng, shape, depth):
    """Small whole numbers, so that sums are exact in any order. The result broadcasts to `shape`."""
    choice = rng.integers(5) if depth else 5
    if choice == 5:
        lengths = [n if rng.random() < 0.65 else 1 for n in shape]
        host = rng.integers(0, 4, lengths).astype(rng.choice(["f8", "f4", "i4", "u1"]))
        return np.asarray(host.T.copy()).T if rng.random() < 0.2 else np.asarray(host)
    if choice < 2:
        left, right = (expression(np, rng, shape, depth - 1) for _ in range(2))
        return left + right if choice else np.where(left > 1, right, 1)
    x = expression(np, rng, shape, depth - 1)
    name = rng.choice(["sum", "sum", "max", "argmin", "argsort", "cumsum"])
    axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
    if name == "argsort":
        place = rng.integers(x.shape[axes[0]])
        reduced = x.argsort(axes[0], stable=True)[(slice(None),) * axes[0] + (slice(place, place + 1),)] % 5
    elif name == "cumsum":
        reduced = x.cumsum(axes[0]) % 5
    else:
        reduced = getattr(x, name)(axes[0] if name == "argmin" else tuple(axes), keepdims=True) % 5
    return reduced if choice == 2 else reduced + x if choice == 3 else reduced * expression(np, rng, shape, 0)


@pytest.mark.parametrize("batch", range(4))
def test_nests(batch, pytestconfig):
    for seed in range(batch, pytestconfig.getoption("programs") // 2, 4):

        def program(np, seed=seed):
            rng = numpy.random.default_rng(seed)
            shape = rng.choice([2, 3, 6, 9, 20, 41], rng.integers(2, 5)).tolist()
            results = [
                expression(np, rng, shape[:3] if numpy.prod(shape) > 40_000 else shape, 4) for _ in range(2)
            ]
            getattr(np, "flush", lambda *_: None)(*results)
            return seed, results

        agrees(program)


@pytest.mark.parametrize("finish", [lambda np, x: np.sort(x, 1)[:, :3], lambda np, x: x.cumsum(1)])
def test_a_long_sum_beneath_a_short_one_is_not_put_beside_a_main_loop(finish):
    a, b = lattice(500, 300, dtype="f8"), lattice(500, 3, 40, dtype="f8")
    agrees(lambda np: finish(np, np.asarray(a) * np.asarray(b).sum(-1).max(-1, keepdims=True)))

    def of_pairs(np):
        pairs = np.asarray(a[:, :1, None]) * np.asarray(b[0])
        return finish(np, np.asarray(a) * pairs.max(-1).sum(-1, keepdims=True))

    agrees(of_pairs)

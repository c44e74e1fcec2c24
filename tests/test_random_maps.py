"""Random joins, rolls, pads and turns of broadcast operands, under reductions that are split into parts."""

import numpy
import pytest
from guards import guard_pages
from programs import as_if_large
from support import agrees

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("all_lazy")]


def resized(shape, axis, length):
    return [*shape[:axis], length, *shape[axis + 1 :]]


def leaf(np, rng, shape):
    """Small whole numbers, so that sums are exact in any order."""
    lengths = [n if rng.random() < 0.7 else 1 for n in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else numpy.arange(len(shape))
    host = rng.integers(0, 4, [lengths[axis] for axis in order]).astype(rng.choice(["f8", "f4", "i4", "u1"]))
    steps = tuple(slice(None, None, -1 if rng.random() < 0.15 else 1) for _ in shape)
    return np.broadcast_to(np.asarray(host).transpose(order.argsort())[steps], shape)


def mapped(np, rng, shape, depth):
    def part(shape):
        return mapped(np, rng, shape, depth - 1)

    axis = int(rng.integers(len(shape)))
    length, choice = shape[axis], rng.integers(8) if depth else 0
    cut = int(rng.integers(1, max(length, 2)))
    if choice == 0 or length == 1:
        return leaf(np, rng, shape)
    if choice == 1 and length < 10:
        return np.concatenate([leaf(np, rng, resized(shape, axis, 1)) + n for n in range(length)], axis)
    if choice <= 2:
        return np.concatenate([part(resized(shape, axis, n)) for n in (cut, length - cut)], axis)
    if choice == 3:
        return np.roll(part(shape), cut, axis)
    if choice == 4:
        widths = resized([(0, 0)] * len(shape), axis, (cut // 2, cut - cut // 2))
        return np.pad(part(resized(shape, axis, length - cut)), widths, str(rng.choice(["constant", "edge"])))
    if choice == 5:
        written = part(shape) + 1
        written[(slice(None),) * axis + (slice(cut, None),)] = part(resized(shape, axis, length - cut)) > 1
        return written
    return part(shape) * part(shape) % 4 if choice == 6 else part(shape) + leaf(np, rng, shape)


def program(np, seed):
    rng = numpy.random.default_rng(seed)
    shape = rng.choice([2, 3, 5, 6, 8, 9, 20, 37], rng.integers(2, 4)).tolist()
    shape[rng.integers(len(shape))] = int(rng.choice([7, 70, 300]))
    x = mapped(np, rng, shape, rng.integers(1, 3))
    name = rng.choice(["sum", "sum", "max", "argmax", "cumsum", "copy"])
    axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
    if name == "copy":
        return seed, x + 1
    if name == "cumsum":
        return seed, x.cumsum(axes[0])
    reduced = getattr(x, name)(axes[0] if name == "argmax" else tuple(axes), keepdims=True)
    return seed, reduced * 2 + x if rng.random() < 0.2 else reduced * 2


@pytest.mark.parametrize("batch", range(4))
def test_maps(batch, pytestconfig):
    with as_if_large(), guard_pages():
        for seed in range(batch, pytestconfig.getoption("programs"), 4):
            agrees(lambda np, seed=seed: program(np, seed))

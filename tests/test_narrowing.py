"""Integer arithmetic on bytes is done in narrow lanes, and gives what NumPy's wide integers give."""

import operator
import random as choosing

import numpy
import pytest
from support import assert_same, computed, counting

import fuselazy as np
from fuselazy.loops import ir
from fuselazy.planner import lowering

pytestmark = pytest.mark.any_device

SOURCES = ["?", "u1", "u1", "i1", "u2", "i2"]
WIDE = ["i8", "i8", "u8", "i4", "u4", "i2", "u2"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def life(np, board):
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    around = sum(np.roll(board > 127, shift, (0, 1)) for shift in shifts)
    return (around == 3) | ((board > 127) & (around == 2))


NARROW = {
    "life": life,
    "threshold": lambda np, a: np.where(a > 128, 255, 0).astype("uint8"),
    "difference": lambda np, a: abs(a.astype(int) - a[::-1]) > 30,
    "average": lambda np, a: ((a.astype(int) + a[::-1]) // 2).astype("uint8"),
    "channels": lambda np, a: (a.reshape(-1, 3).sum(-1) // 3).astype("uint8"),
}


@pytest.mark.parametrize("name", NARROW)
def test_no_element_becomes_wide(name, monkeypatch):
    host, kernels, narrowed = (
        numpy.random.default_rng(0).integers(0, 256, (201, 300), "uint8"),
        [],
        lowering.narrowed,
    )
    monkeypatch.setattr(lowering, "narrowed", lambda kernel: kernels.append(narrowed(kernel)) or kernels[-1])
    got = NARROW[name](np, computed(host))
    np.explain(got)
    from_memory = set()
    for number, value in enumerate(kernels[-1].values):
        if isinstance(value, ir.Load | ir.Gather) or from_memory & {*ir.operands_of(value)}:
            from_memory.add(number)
            assert value.dtype.itemsize <= 2
    assert_same(got, NARROW[name](numpy, host))


def test_constants_of_any_size_share_a_kernel():
    host = numpy.arange(60_000).astype("uint8")
    a = computed(host)
    for attempt, (start, limit) in enumerate(
        [(0, 3), (-(2**40), 7 - 2**40), (2**63 - 9, -(2**63)), (1, 260)]
    ):
        with counting() as used:
            got = numpy.asarray((start + a.astype(int) + a == limit) | (a.astype(int) // limit < start))
        assert not attempt or not used.kernels_built
        assert_same(got, (start + host.astype(int) + host == limit) | (host.astype(int) // limit < start))


def formula(np, pick, arrays, wide, depth):
    def number():
        limits = numpy.iinfo(wide)
        near = pick.choice(
            [0, 0, 0, 0, 128, 255, -255, 510, 1 << 15, 1 << 16, 1 << 32, limits.min, limits.max]
        )
        return numpy.dtype(wide).type(min(max(near + pick.randint(-2, 3), limits.min), limits.max))

    def part():
        return formula(np, pick, arrays, wide, depth - 1)

    def condition():
        compare, sides = (
            pick.choice(COMPARISONS + COMPARISONS[:2]),
            [part(), pick.choice([part, number, number])()],
        )
        return compare(*pick.sample(sides, 2))

    if not depth:
        return pick.choice(arrays).astype(wide)
    binary = [np.add, np.add, np.subtract, np.subtract, np.multiply, np.minimum, np.maximum, np.bitwise_xor]
    match pick.randrange(9):
        case 0 | 1:
            return pick.choice(binary)(part(), part())
        case 2:
            return pick.choice(binary)(*pick.sample([part(), number()], 2))
        case 3:
            return pick.choice([np.negative, np.absolute, np.square])(part())
        case 4:
            return part() // number()
        case 5:
            return condition().astype(wide)
        case 6:
            return np.where(condition(), number(), pick.choice([part, number])())
        case 7:
            return part().astype(pick.choice(SOURCES + WIDE)).astype(wide)
    return np.broadcast_to(part()[:, None], (600, 3)).sum(1, wide)


def random_program(np, seed):
    pick, rng, arrays = choosing.Random(seed), numpy.random.default_rng(seed), []
    for dtype in pick.sample(SOURCES, 2):
        edges = rng.choice([0, 0, 0, 127, 255, (1 << 15) - 1], 600) + rng.integers(-2, 3, 600)
        arrays.append(np.asarray(edges % 2 > 0 if dtype == "?" else edges.astype(dtype)))
    results = [formula(np, pick, arrays, pick.choice(WIDE), pick.randint(1, 3)) for _ in range(4)]
    return [each.astype(pick.choice(["u1", "i2", each.dtype])) for each in results]


def test_random_formulas_with_extreme_constants(pytestconfig, all_lazy):
    for seed in range(pytestconfig.getoption("programs") // 3):
        got = random_program(np, seed)
        np.flush(*got)
        with numpy.errstate(all="ignore"):
            assert_same((seed, got), (seed, random_program(numpy, seed)))


@pytest.mark.parametrize("wide", ["i8", "u8", "i4", "u2"])
def test_a_clip_between_narrow_bounds(wide, all_lazy):
    rng = numpy.random.default_rng(0)
    for codes in ("u1", "u1", "u1"), ("i1", "u1", "i2"), ("u2", "?", "i1"):
        hosts = [rng.integers(-(2**15), 2**15, 3000).astype(code) for code in codes]

        def program(np, arrays):
            a, low, high = (each.astype(wide) for each in arrays)
            return np.clip(a, low, high), np.clip(a - low, low, a + high) > high

        assert_same(program(np, list(map(computed, hosts))), program(numpy, hosts))

"""Short rows that a broadcast operand or a seam keeps apart, which the CPU joins into long ones."""

import itertools

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, lattice, planned

import fuselazy
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.loops.joins import LONGEST_JOINED

pytestmark = pytest.mark.usefixtures("all_lazy")

DTYPES = ["?", "u1", "f4", "f8"]


def _in_place(np, x, across, down):
    x *= down
    x[1:] += across
    return x


def _overlaid(np, x, across, down):
    products = np.zeros_like(x)
    products[1:] = x[1:] * x[:-1]
    return products + down


def _copies(np, x, across, down):
    x[...] = down
    return x, np.broadcast_to(across, x.shape).copy()


PROGRAMS = {
    "columns": lambda np, x, across, down: x * across + across,
    "rows": lambda np, x, across, down: np.where(down > 2, x, down * down),
    "outer": lambda np, x, across, down: (down == across) | (down * 0.5 > across),
    "heavy": lambda np, x, across, down: np.exp(x * 0.5 + across) + down,
    "gated": lambda np, x, across, down: np.where(x > down, np.cosh(x * 1.5 + across), down),
    "lookup": lambda np, x, across, down: across.reshape(-1)[(x + down).astype(int) % 5] + across,
    "sliced": lambda np, x, across, down: x[..., 1:] * across[..., 1:] + down,
    "reversed": lambda np, x, across, down: x[..., ::-1, :] * down[..., ::-1, :] + across,
    "rolled": lambda np, x, across, down: np.roll(x, 1, 0) * np.roll(x * down, -37, 0) + across,
    "appended": lambda np, x, across, down: np.vstack([x * across, x[1:], x[:1] * down[:1]]),
    "mirrored": lambda np, x, across, down: np.pad(x, ((1, 1), (0, 0)), "reflect") * across,
    "overlaid": _overlaid,
    "in place": _in_place,
    "copies": _copies,
}


def check(program, dtype, shape):
    rtol = 1e-6 if program in (PROGRAMS["heavy"], PROGRAMS["gated"]) else 0
    shapes = shape, (*shape[:-2], 1, shape[-1]), (*shape[:-1], 1)
    hosts = [lattice(*each, dtype=dtype, seed=seed) for seed, each in enumerate(shapes)]
    with guard_pages():
        assert_same(program(fuselazy, *map(computed, hosts)), program(numpy, *hosts), rtol)


# The loads and stores of scratch memory differ by dtype and by CPU, and the rest by the program.
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(["columns", "rows"], DTYPES),
        *zip(list(PROGRAMS)[2:], itertools.cycle(DTYPES[::-1])),
    ],
)
def test_rows_around_every_limit(name, dtype, each_cpu):
    for shape in (2, 6), (193, 6), (7001, 10), (70, 33), (35, LONGEST_JOINED), (35, LONGEST_JOINED + 1):
        check(PROGRAMS[name], dtype, shape)


@pytest.mark.parametrize("dtype", ["i2", "f2", "c8"])
def test_planes_with_operands_of_their_own(dtype, each_cpu):
    for shape in (7, 5, 9), (5, 411, 7), (6, 5, 40, 17):
        check(lambda np, x, across, down: (x - across) * down, dtype, shape)


def test_rows_of_every_length_share_a_kernel(each_cpu):
    check(PROGRAMS["heavy"], "f8", (300, 500))
    with counting() as used:
        for length in range(5, LONGEST_JOINED + 3):
            check(PROGRAMS["heavy"], "f8", (150, length))
    assert used.kernels_built == 0


def test_joined_rows_in_a_sweep_and_past_the_caches():
    def program(np, x, across, down):
        for _ in range(3):
            x = (x[1:] + x[:-1]) * across + down[: len(x) - 1]
        return x

    check(program, "f8", (330_000, 10))


@pytest.mark.parametrize(
    ("program", "is_joined"),
    [
        (lambda x, wide: x - x[0], True),
        (lambda x, wide: x / wide[:, :1], True),
        (lambda x, wide: fuselazy.sin(x) * fuselazy.log(x + x[0]), True),
        (lambda x, wide: fuselazy.vstack([x, fuselazy.roll(x, 5, 0)]), True),
        (lambda x, wide: fuselazy.roll(x, 5, 1) - x[0], True),
        (lambda x, wide: fuselazy.roll(fuselazy.roll(wide, 1, 1) - wide, 3, 1), True),
        (lambda x, wide: fuselazy.hstack([x, wide[:, :1]]), True),
        (lambda x, wide: fuselazy.roll(wide[:, :498].copy().reshape(307, 166, 3), 1, 1), True),
        (lambda x, wide: fuselazy.roll(wide, 1, 1) - wide[0], False),
        (lambda x, wide: fuselazy.roll(wide[:99, :50], 1, 1) + wide[:198:2, :50], False),
        (lambda x, wide: fuselazy.tril(wide), False),
        (lambda x, wide: x[0][fuselazy.roll(x, 1, 1).astype(int) - x.astype(int)], False),
        (lambda x, wide: wide - wide[0], False),
        (lambda x, wide: wide[:, :10] - x[0], False),
        (lambda x, wide: x ** wide[:, :1], False),
    ],
)
def test_which_rows_are_joined(program, is_joined):
    result = program(*[computed(numpy.ones((307, length))) for length in (10, 500)])
    (lowered,) = planned(result)
    assert Schedule(lowered.kernel, target.host()).joins_rows(lowered.sizes) == is_joined


ROWS_APART = {
    "differences": lambda np, x, i: np.diff(x, axis=1),
    "picked": lambda np, x, i: x[i] * 2,
    "broadcast": lambda np, x, i: x[:, 1:] * x[0, 1:] - x[:, :1],
    "planes": lambda np, x, i: x.reshape(5, 7, -1)[1:, 1:, 1:] + 1,
    "with a seam": lambda np, x, i: np.roll(x, 2, 0)[:, 1:] + x[:, :-1],
}


@pytest.mark.parametrize(("name", "dtype"), list(zip(ROWS_APART, itertools.cycle(["f4", "u1", "f8"]))))
def test_rows_that_lie_apart_around_the_width_of_a_vector(name, dtype, each_cpu):
    picks = numpy.arange(-35, 35) // 2
    for length in 6, 8, 9, 10, 16, 17, 18, 32, 33, 34, 64, 65, 66:
        host = lattice(35, length, dtype=dtype)
        with guard_pages():
            got = ROWS_APART[name](fuselazy, computed(host), computed(picks))
            assert_same(got, ROWS_APART[name](numpy, host, picks))

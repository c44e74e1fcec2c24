"""Rows that all have the same cuts, as under a roll or a pad along them. The CPU takes them in groups."""

import itertools

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, lattice, planned

import fuselazy
from fuselazy.loops.joins import LONGEST_JOINED

pytestmark = pytest.mark.usefixtures("all_lazy")


def _in_place(np, x, y, step):
    x += y - np.roll(y, step, 1)
    return x


def _overlaid(np, x, y, step):
    x *= y
    x[:, step:] -= y[:, :-step]
    x[:, :-1] += y[:, 1:]
    return x * y


def _mirrored(np, x, y, step):
    padded = np.pad(x, ((0, 0), (step, step)), "reflect")
    return padded[:, : -2 * step] + padded[:, 2 * step :] * y


PROGRAMS = {
    "stencil": lambda np, x, y, step: np.roll(x, step, 1) * np.roll(x, (1, -step), (0, 1)) + y,
    "in place": _in_place,
    "two results": lambda np, x, y, step: (np.roll(x, step, 1) > y, np.roll(x, step, 1) * y),
    "broadcast": lambda np, x, y, step: np.roll(x, -step, 1) * y[:, :1] + y[0],
    "heavy": lambda np, x, y, step: np.exp(np.roll(x, step, 1) * 0.5 - y),
    "overlaid": _overlaid,
    "mirrored": _mirrored,
    "padded": lambda np, x, y, step: np.pad(x * y, ((1, 0), (step, 1))),
    "stacked": lambda np, x, y, step: np.hstack([y[:, :1], x, y[:, :step]]),
    "two pitches": lambda np, x, y, step: np.roll(x[: len(x) // 2], step, 1) + x[1::2],
    "lookup": lambda np, x, y, step: y[0, :2][(np.roll(x, step, 1) - x[:, ::-1] > 0).astype(int)],
}


def check(program, dtype, shape, step):
    hosts = [lattice(*shape, dtype=dtype, seed=seed) for seed in range(2)]
    with guard_pages():
        got = program(fuselazy, *map(computed, hosts), step)
        assert_same(got, program(numpy, *hosts, step), 1e-6 if program is PROGRAMS["heavy"] else 0)


@pytest.mark.parametrize(("name", "dtype"), list(zip(PROGRAMS, itertools.cycle(["u1", "f4", "i2", "f8"]))))
def test_parts_of_every_kind(name, dtype, each_cpu):
    shapes = (7, 11), (1201, 21), (70, 64), (35, LONGEST_JOINED), (35, LONGEST_JOINED + 1), (41, 1001)
    for shape, step in itertools.product(shapes, (1, 3, 5, 9)):
        check(PROGRAMS[name], dtype, shape, step)


@pytest.mark.parametrize("shape", [(40, 30, 3), (9, 20, 16)])
def test_channels_and_planes(shape, each_cpu):
    def program(np, x, y, step):
        return np.roll(x, step, 0) + np.roll(x, -step, 1) * np.roll(y, step, 1 if shape[2] < 5 else 2)

    check(program, "f4", shape, 1)


@pytest.mark.parametrize(
    ("program", "is_unrolled"),
    [
        (lambda x, ramp: fuselazy.roll(x, 1, 0) - x, False),
        (lambda x, ramp: fuselazy.roll(x, 1, 0) * 1j, True),
        (lambda x, ramp: fuselazy.roll(x, 1, 0) ** ramp, True),
        (lambda x, ramp: fuselazy.roll(x, 1, 0) * ramp, True),
    ],
)
def test_channels_stay_unrolled_unless_their_rows_are_joined(program, is_unrolled):
    result = program(computed(numpy.ones((500, 3))), fuselazy.arange(500)[:, None])
    (lowered,) = planned(result)
    assert lowered.kernel.outer == 2 - is_unrolled


def test_every_length_and_shift_shares_a_kernel():
    check(PROGRAMS["stencil"], "f4", (50, 50), 1)
    with counting() as used:
        for length, step in itertools.product(range(5, 40), range(12)):
            check(PROGRAMS["stencil"], "f4", (60, length), step)
    assert used.kernels_built == 0


@pytest.mark.parametrize("shape", [(110_000, 30), (1600, 2048)])
def test_in_a_sweep_and_past_the_caches(shape):
    def program(np, x, y, step):
        for _ in range(3):
            x += y - np.roll(y, step, 1)
            y -= x - np.roll(x, -step, 1)
        return y

    check(program, "f8", shape, 1)
    check(PROGRAMS["stencil"], "f8", shape, 1)

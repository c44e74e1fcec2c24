"""A reader of one part of a pending stack computes no other part."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy as np

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

HOSTS = [random(210, 170, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("index", [0, 1, -1])
def test_a_part_of_a_stack_reads_only_its_own_input(axis, index):
    def program(np, a, b, c):
        return np.moveaxis(np.stack([a / 3, b.astype("f4") * 2, abs(c) ** 0.5], axis) + 1, axis, 0)[index] * 2

    part = program(np, *map(computed, HOSTS))
    (kernel,) = np.explain(part).kernels
    assert len(kernel.reads) == 1
    assert_same(part, program(numpy, *HOSTS))


@pytest.mark.parametrize("grid", [lambda np: np.mgrid[0:1:300j, :200], lambda np: np.indices((300, 200))])
def test_a_coordinate_of_a_grid_makes_no_choice(grid):
    y, x = grid(np)
    assert not any("equal" in name for name in np.explain(y * x).kernels[0].operations)
    agrees(lambda np: (grid(np)[0] * grid(np)[1], grid(np)[::-1].sum(0), np.roll(grid(np), 1, 0)[1]))


def test_a_loop_is_not_cut_inside_the_call_that_stacks_its_slopes():
    def slopes(np, state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 3 * z])

    def integrate(np, state, steps):
        for _ in range(steps):
            a = slopes(np, state)
            b = slopes(np, state + 0.005 * a)
            c = slopes(np, state + 0.005 * b)
            d = slopes(np, state + 0.01 * c)
            state = state + 0.01 / 6 * (a + 2 * b + 2 * c + d)
        return state

    host = random(3, 33_000)
    with counting() as used:
        assert_same(integrate(np, computed(host), 12), integrate(numpy, host, 12))
    assert used.kernels_built <= 4

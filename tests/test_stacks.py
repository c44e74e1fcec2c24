"""A reader of one part of a pending stack computes no other part."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, random

import fuselazy as np
from fuselazy.planner import choices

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


COLUMNS = {
    "stored": lambda np, table: table,
    "formula": lambda np, table: table * table + np.arange(table.shape[1]),
    "mean of each": lambda np, table: table.mean(0),
    "total": lambda np, table: abs(table - 2).sum(keepdims=True),
    "place of the largest": lambda np, table: table.argmax(keepdims=True),
    "shares": lambda np, table: table / table.sum(1, keepdims=True),
}


@pytest.mark.parametrize("count", [5, 8])
@pytest.mark.parametrize("name", COLUMNS)
def test_the_lanes_go_down_stacked_columns(name, count):
    hosts = [lattice(40_001, dtype="f8", seed=seed) + 1 for seed in range(count)]
    got = COLUMNS[name](np, np.column_stack([computed(host) * 2 for host in hosts]))
    (kernel,) = np.explain(got)._kernels
    assert kernel.outer + sum(len(loop.axes) for loop in kernel.loops) == 1
    assert_same(got, COLUMNS[name](numpy, numpy.column_stack([host * 2 for host in hosts])))


def test_the_lanes_go_down_stacked_points():
    def corners(np, low, high):
        return np.stack([low + (high - low) * np.array(corner) for corner in numpy.ndindex(2, 2, 2)], 1)

    hosts = random(2, 40_001, 3)
    got = corners(np, *map(computed, hosts))
    assert [kernel.outer for kernel in np.explain(got)._kernels] == [1]
    assert_same(got, corners(numpy, *hosts))


def test_heavy_columns_count_once_towards_a_kernels_size():
    table = np.column_stack([np.sin(x := computed(host)) * np.exp(x) for host in random(8, 40_000)])
    assert [kernel.outer for kernel in np.explain(table)._kernels] == [1]


def test_what_follows_a_sum_of_stacked_parts_waits_for_all_of_it(all_lazy, monkeypatch):
    monkeypatch.setattr(choices, "MAX_STACKED", 0)
    hosts = [lattice(200_000, dtype="f8", seed=seed) for seed in range(6)]
    agrees(lambda np: np.column_stack([np.asarray(host) for host in hosts]).mean(0))


@pytest.mark.parametrize(("rows", "kernels"), [(20_000, 1), (100_000, 2)])
def test_many_rows_of_narrow_tables_are_written_apart(rows, kernels):
    hosts = random(rows, 3), random(rows, 2, seed=1)
    tables = list(map(computed, hosts))
    with counting() as used:
        np.flush(joined := np.hstack(tables))
    assert (used.kernels_launched, used.peak_bytes) == (kernels, joined.nbytes)
    assert_same(joined, numpy.hstack(hosts))

"""A write to a block's interior runs on across the halo, which keeps its values."""

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.graph.views import View
from fuselazy.planner.halos import MAX_RUN, Run

pytestmark = pytest.mark.usefixtures("all_lazy")


def loop_depths(array):
    return [kernel.outer for kernel in np.explain(array)._kernels]


def around(u):
    return u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]


def smoothed(np, u, other):
    u[:, 1:-1, 1:-1] = 3 * around(u)
    return u


def in_place(np, u, other):
    u[:, 1:-1, 1:-1] += around(other)
    return u


def from_a_copy(np, u, other):
    new = u.copy()
    new[:, 1:-1, 1:-1] = around(u) - around(other)
    return new


def wide_halo(np, u, other):
    u[:, 3:-2, 5:-3] = u[:, 5:, 8:] - other[:, :-5, :-8]
    return u


def in_rounds(np, u, other):
    x = around(other)
    for step in range(30):
        x = np.minimum(x * 2 + step, other[:, 1:-1, 1:-1]) - x
    u[:, 1:-1, 1:-1] = x
    return u


def gated(np, u, other):
    x = other[:, 1:-1, 1:-1]
    u[:, 1:-1, 1:-1] = np.where(x > 9, 1 / (1 + 1 / (2 + 1 / (3 + 1 / (4 + 1 / (5 + x))))), x)
    return u


def grids(shape, dtype="f8"):
    first, second = random(*shape) * 100, random(*shape, seed=1) * 100
    if numpy.dtype(dtype).kind == "c":
        first, second = first + 1j * second, second - 2j * first
    return [first.astype(dtype), second.astype(dtype)]


def check(program, hosts, depths):
    with guard_pages():
        got = program(np, *map(computed, hosts))
        assert loop_depths(got) == depths
        np.flush(got)
    assert_same(got, program(numpy, *[host.copy() for host in hosts]))


@pytest.mark.parametrize("program", [smoothed, in_place, from_a_copy, wide_halo, in_rounds, gated])
def test_the_halo_keeps_its_values(program, each_cpu):
    for shape in [(5, 61, 21), (5, 31, 40), (6, 24, 333)]:
        check(program, grids(shape), [2])


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", ["f4", "i4", "i8", "c8"])
def test_every_width_of_row_takes_the_same_kernel(dtype):
    np.flush(smoothed(np, *map(computed, grids((5, 20, 50), dtype))))
    with counting() as used:
        for columns in [*range(7, 36), 127, 128, 129, 1000]:
            hosts = grids((5, 11, columns), dtype)
            got = smoothed(np, *map(computed, hosts))
            assert loop_depths(got) == [2]
            assert_same(got, smoothed(numpy, *hosts))
    assert used.kernels_built == 0


def test_each_plane_of_a_block_is_one_run():
    def program(np, u, other):
        u[1:-1, 1:-1, 1:-1] = u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] * other[1:-1, 1:-1, 2:]
        return u

    check(program, grids((7, 10, 21)), [2])


def test_planes_that_adjoin_are_one_run():
    def program(np, u, other):
        u[..., 1:-1] = u[..., 2:] - other[..., :-2]
        return u

    check(program, grids((7, 10, 21)), [1])


@pytest.mark.parametrize("shape", [(30, 40), (30, 40, 3)])
def test_a_plane_keeps_its_rows_apart(shape):
    def program(np, u, other):
        u[1:-1, 1:-1] = u[2:, 1:-1] - other[1:-1, :-2]
        return u

    check(program, grids(shape), [2])


def test_a_number_for_each_plane_stays_outside_the_run():
    def program(np, u, other):
        u[:, 1:-1, 1:-1] = u[:, 2:, 1:-1] * other[:, :1, :1]
        return u

    check(program, grids((7, 10, 21)), [2])


@pytest.mark.parametrize(
    "operand",
    [
        lambda other: other[:, :1, 1:-1],
        lambda other: other[:, 1:-1, :1],
        lambda other: other[:, -2:0:-1, 1:-1],
        lambda other: other.reshape(-1)[: 28 * 28].reshape(28, 28),
    ],
)
def test_an_operand_that_steps_otherwise_keeps_the_rows_apart(operand):
    def program(np, u, other):
        u[:, 1:-1, 1:-1] = around(u) * operand(other)
        return u

    check(program, grids((5, 30, 30)), [3])


def test_an_empty_array_has_no_halo_to_keep():
    host = random(5, 40, 50)
    got = np.empty(host.shape)
    got[:, 1:-1, 1:-1] = around(computed(host))
    (kernel,) = np.explain(got)._kernels
    assert (kernel.outer, kernel.buffers) == (2, 2)
    np.flush(got)
    assert_same(got[:, 1:-1, 1:-1], around(host))


@pytest.mark.parametrize("pitch", [6, 7, 64, 1001, 46_341, 1 << 20, MAX_RUN // 2 - 1])
def test_the_phase_is_exact_to_the_end_of_the_longest_run(pitch):
    for halo in (1, 2):
        row, rows = pitch - halo, MAX_RUN // pitch
        length = (rows - 1) * pitch + row
        step, mask, limit = Run(0, View(0, (length,), (1,)), row, pitch).phase()
        starts = [number * pitch for number in (0, 1, rows // 2, rows - 2, rows - 1)]
        places = [start + offset for start in starts for offset in (0, 1, row - 1, row, pitch - 1)]
        for place in filter(lambda place: place < length, places):
            assert (place * step & mask < limit) == (place % pitch < row)
        assert max(length * step, mask) < 1 << 63

"""Scans along rows, of which the CPU takes a group side by side. Every bit must be NumPy's."""

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, planned, random, special_values

import fuselazy
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.scans import LONG_ROW
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.backends.cpu.scratch import SCANNED_STRETCH

pytestmark = pytest.mark.usefixtures("all_lazy")

SHAPES = [
    (3, 50),
    (37, LONG_ROW - 1),
    (37, LONG_ROW),
    (70, 45),
    (17, SCANNED_STRETCH),
    (67, 2 * SCANNED_STRETCH + 3),
]


def side_by_side(array):
    return [Schedule(kernel, target.host()).scanned_rows for kernel, *_ in planned(array) if kernel.running]


def check(program, *hosts, zero_signs=True):
    with guard_pages(), numpy.errstate(all="ignore"):
        got = program(fuselazy, *map(computed, hosts))
        assert min(side_by_side(got)) > 1
        assert_same(got, program(numpy, *hosts), zero_signs=zero_signs)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("add", "f4"),
        ("add", "f2"),
        ("multiply", "f8"),
        ("multiply", "i2"),
        ("minimum", "u1"),
        ("maximum", "?"),
    ],
)
def test_shapes_around_a_group_and_a_stretch(each_cpu, name, dtype):
    for shape in SHAPES:
        host = (
            1 + random(*shape) / 50
            if dtype[0] == "f"
            else abs(random(*shape) * 40) // (99 if dtype == "?" else 1)
        )
        check(lambda np, x: getattr(np, name).accumulate(x, 1), host.astype(dtype))


@pytest.mark.parametrize("name", ["add", "maximum"])
def test_a_special_value_stays_in_its_own_row(name):
    host, specials = random(70, 45, dtype="f4"), special_values("f4")
    host[numpy.arange(len(specials)) * 2, numpy.arange(len(specials))] = specials
    # Which of two zeros is the greater is left open.
    check(lambda np, x: getattr(np, name).accumulate(x, 1), host, zero_signs=name == "add")


TERMS = {
    "broadcasts": lambda np, x: x * x[:, :1] + x[0],
    "a roll and a pad": lambda np, x: (
        np.roll(x, (2, 3), (0, 1)) + np.pad(x[:, 2:], ((0, 0), (1, 1)), "reflect")
    ),
    "strides": lambda np, x: x[::-1, ::-1] * 2,
    "a lookup": lambda np, x: x[0][(x * 9).astype(int) % 5],
    "the same along each row": lambda np, x: np.broadcast_to(x[:, :1], x.shape) * 2,
    "planes": lambda np, x: x[None, 1:] + x[:3, None, :],
    "a choice": lambda np, x: np.where(x > 0, np.sqrt(x), 0),
}


@pytest.mark.parametrize("name", TERMS)
def test_terms(name):
    for shape in SHAPES[3::2]:
        check(lambda np, x: TERMS[name](np, x).cumsum(-1), random(*shape, dtype="f4"))


def test_all_shapes_share_one_kernel():
    fuselazy.flush(computed(random(2, 9)).cumprod(1))
    arrays = [computed(random(*shape)) for shape in SHAPES]
    with counting() as used:
        for each in arrays:
            fuselazy.flush(each.cumprod(1))
    assert (used.kernels_built, used.kernels_launched) == (0, len(SHAPES))


@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_plain_sums_that_keep_up_with_memory_go_row_by_row(dtype):
    assert side_by_side(computed(random(70, 45, dtype=dtype)).cumsum(1)) == [0]

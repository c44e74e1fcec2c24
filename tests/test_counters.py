"""Positions, counts and sums of bytes, which kernels keep in narrow integers where they can."""

import numpy
import pytest
from support import agrees, computed, forget_plans, lattice, planned, squared_distances

import fuselazy
from fuselazy.loops import counters, ir

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers", "all_lazy")]


def counter_of(array):
    (lowered,) = planned(array)
    kernel = lowered.kernel
    if kernel.selection:
        return kernel.values[kernel.selection.position].dtype
    return [value.dtype for value in kernel.values if isinstance(value, ir.Reduce)][-1]


@pytest.mark.parametrize(
    "reduce",
    [lambda d: d.argmin(1), lambda d: ((d > 1) & (d < 3)).sum(1), lambda d: fuselazy.argkmin(d, 3, 1)],
)
@pytest.mark.parametrize(
    ("dtype", "length", "want"), [("f4", 2**31 - 1, "i4"), ("f4", 2**31, "i8"), ("f8", 50, "i8")]
)
def test_the_width_of_a_counter(reduce, dtype, length, want):
    column = computed(lattice(40, 1, dtype=dtype))
    reduced = reduce(column - fuselazy.broadcast_to(computed(lattice(1, dtype=dtype)), length))
    assert (counter_of(reduced), reduced.dtype) == (want, numpy.intp)


@pytest.mark.parametrize("most", [counters.MAX_COUNT, 0])
def test_both_widths_agree_with_numpy(most, monkeypatch):
    forget_plans(monkeypatch)
    monkeypatch.setattr(counters, "MAX_COUNT", most)

    def program(np):
        x = np.asarray(lattice(70, 300, 3, side=50))
        d = squared_distances(x[:, 0], x[0])
        is_near = d < 900  # it is counted, and also read as a number
        mixed = is_near.sum(1) + (is_near * np.arange(300)).sum(1) + d.argmin(1)
        return mixed, is_near.mean(0), x.argmax(), x.argmax(2), np.argsort(d, stable=True)[:, :5]

    agrees(program)


@pytest.mark.parametrize(("dtype", "extreme"), [("u1", 255), ("i1", -128), ("?", True)])
def test_sums_of_bytes_do_not_overflow(dtype, extreme, each_cpu):
    host = numpy.full((150, 4200, 4), extreme, dtype)
    host[7, ::3] = 0

    def program(np):
        x = np.asarray(host)
        rows = x.reshape(150, -1)
        return rows.sum(1), rows.mean(0), x[..., :3].sum(), (rows[:40, None] ^ ~rows[:9]).sum(-1)

    agrees(program)


def test_sums_of_bytes_do_not_overflow_across_seams():
    """Each part starts at the first lane, and a mirrored margin has only that one."""

    def program(np):
        x = np.asarray(numpy.full((3, 9000), 255, "u1"))
        return np.roll(x, 5, 1).sum(1), np.pad(x[0], 700, "reflect").mean(), np.roll(x, 5, 1).sum(0)

    agrees(program)

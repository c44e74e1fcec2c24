"""The two parts of complex numbers share their loads, and are added before they are pulled apart."""

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, lattice, planned

import fuselazy as np
from fuselazy.backends.cpu import printer, target

pytestmark = pytest.mark.usefixtures("all_lazy")


def waves(*shape, dtype):
    """Small whole numbers, whose products are exact."""
    real, imaginary = numpy.random.default_rng(0).integers(-9, 9, (2, *shape))
    return (real + 1j * imaginary).astype(dtype)


def stencils(np, u):
    inner = u[1:-1, 1:-1]
    sliced = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] + u[1:-1, :-2] - 4j * inner
    rolled = np.roll(u, 1, 1) - np.roll(u, -2, 1) + np.pad(u, ((1, 0), (2, 0)))[:-1, :-2]
    return sliced, rolled * u, (u[:, 1:] - u[:, :-1]).sum(axis=1), (u[1:] + u[:-1]).sum(axis=0)


def mixtures(np, u):
    a, b = u[:, 1:], u[:, :-1]
    return a.real + b.imag - (a.imag + b.real), a.conj() + b, a[:, ::-1] - b, a + b[:, :1], (a + b).imag


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("program", [stencils, mixtures])
def test_rows_of_every_length(program, dtype, each_cpu):
    for length in (*range(7, 40), 67, 300):
        host = waves(7, length, dtype=dtype)
        with guard_pages():
            assert_same(program(np, computed(host)), program(numpy, host), zero_signs=False)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_pairs_and_updates_in_place(dtype, each_cpu):
    def program(np, x, y):
        sums = (x[:, None] - y).real.max(axis=1), ((x[:, None] + y) * y).sum(axis=1)
        x[: len(y)] -= y
        return *sums, x

    for rows in 33, 64, 129:
        x, y = waves(rows, dtype=dtype), waves(31, dtype=dtype)
        with guard_pages():
            assert_same(program(np, computed(x), computed(y)), program(numpy, x, y), zero_signs=False)


def test_a_stencil_loads_no_more_often_than_a_real_one():
    def loads(dtype):
        u = computed(lattice(99, 99).astype(dtype))
        (lowered,) = planned(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        lines = printer.llvm_text(lowered.kernel, target.host()).splitlines()
        return sum(" = load <" in line and "ptr %v" in line for line in lines)

    assert 0 < loads("c16") <= loads("f8")

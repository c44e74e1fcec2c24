"""Loops that read a number in each round, as for convergence, compute each round's values once."""

import numpy
import pytest
from support import assert_same, computed, counting, lattice, random

import fuselazy as np
from fuselazy.runtime import flush

pytestmark = [pytest.mark.usefixtures("no_leftovers"), pytest.mark.any_device]

SIZE = 40_000


def laplacian(np, u):
    return np.roll(u, 1) + np.roll(u, -1) - 2 * u


def relaxation(np, u, b):
    while True:
        new = u + 0.2 * laplacian(np, u)
        change = abs(new - u).max()
        u = new
        yield change


def named_temporaries(np, u, b):
    while True:
        bend = laplacian(np, u)
        u = u + 0.2 * bend - 0.01 * np.sin(u)
        yield (u * u).sum()


def newton(np, x, b):
    while True:
        step = (x - 0.5 * np.sin(x) - b) / (9 - 0.5 * np.cos(x))
        x = x - step
        yield abs(step).max()


def pendulums(np, x, v):
    while True:
        v = v - 0.1 * np.sin(x)
        x = x + 0.1 * v
        yield (0.5 * v * v - np.cos(x)).sum()


def limited_step(np, u, b):
    while True:
        yield (speed := abs(u).max())
        flux = 0.5 * u * u
        u = 0.5 * (np.roll(u, 1) + np.roll(u, -1)) - 0.2 / speed * (np.roll(flux, -1) - np.roll(flux, 1))


def cheap_residual(np, x, b):
    while True:
        residual = x - b
        yield (residual * residual).sum()
        x = x - 0.1 * residual


def from_a_fill(np, x, b):
    term = np.ones(SIZE)
    while True:
        last, term = term, np.sin(term * x) * 1.5
        yield abs(term - last).max()


# With the arrays that each round stores, and the sines that it takes.
LOOPS = [
    (relaxation, 1, 0),
    (named_temporaries, 1, 1),
    (newton, 2, 1),
    (pendulums, 2, 1),
    (limited_step, 1, 0),
    (cheap_residual, 1, 0),
    (from_a_fill, 1, 1),
]


@pytest.mark.parametrize(("loop", "stores", "sines"), LOOPS)
def test_each_round_is_one_kernel_that_computes_its_values_once(loop, stores, sines, monkeypatch):
    hosts = random(SIZE), random(SIZE, seed=1)
    ours, theirs = loop(np, *map(computed, hosts)), loop(numpy, *hosts)
    for _ in range(4):
        assert_same(next(ours), next(theirs), rtol=1e-9)
    steps, run = [], flush._run
    monkeypatch.setattr(flush, "_run", lambda *args: (steps.append(args[1].step), run(*args)))
    with counting() as used:
        for _ in range(60):
            assert_same(next(ours), next(theirs), rtol=1e-9)
    assert (used.kernels_launched, used.kernels_built) == (60, 0)
    for step in steps:
        assert len(step.outputs) == stores + 1
        assert [getattr(each, "operation", "") for each in step.lowered.kernel.values].count("sin") == sines


def test_a_total_that_stores_the_state_does_so_in_place():
    hosts = random(SIZE), random(SIZE, seed=1)
    ours = pendulums(np, *map(computed, hosts))
    for _ in range(4):
        next(ours)
    with counting() as used:
        for _ in range(10):
            next(ours)
    assert used.peak_bytes < 4096


def read_twice():
    doubled = computed(random(SIZE)) * 2
    doubled.sum(), doubled.max()
    return doubled


def test_a_like_formula_on_other_data_is_not_stored():
    first, second = read_twice(), computed(random(SIZE, seed=1)) * 2
    with counting() as used:
        (second - first).sum()
    assert used.peak_bytes < 4096


def test_a_like_formula_of_another_size_is_not_stored():
    part = read_twice()[1:] * 2
    with counting() as used:
        part.sum()
    assert used.peak_bytes < 4096


def test_only_one_value_is_taken_for_the_next_round():
    first = read_twice()
    others = [first * number for number in range(9)]
    with counting() as used:
        sum(others[:4]).sum()
        for each in others[4:]:
            each.sum()
    assert first.nbytes <= used.peak_bytes < 2 * first.nbytes


def test_a_cheap_trial_step_is_not_stored_for_a_stencil():
    trial = read_twice() * 2
    with counting() as used:
        (trial[1:] - trial[:-1]).max()
    assert used.peak_bytes < 4096


def test_a_stencil_reads_a_state_that_follows_from_stored_rounds():
    first, other = read_twice(), computed(random(SIZE, seed=1))
    state = first + other
    assert len(np.explain(laplacian(np, state)).kernels) == 2


@pytest.mark.parametrize(
    ("shape", "dtype", "kernels"), [((120, 120, 3), "i8", 2), ((200, 200), "u1", 2), ((200, 200), "i8", 1)]
)
def test_a_stencil_with_short_rows_or_bytes_gets_a_kernel_of_its_own(shape, dtype, kernels):
    def automaton(np, u):
        while True:
            u = (u + np.roll(u, 1, 0) + np.roll(u, 1, 1)) & 7
            yield u.sum()

    host = lattice(*shape, dtype=dtype)
    ours, theirs = automaton(np, computed(host)), automaton(numpy, host)
    for _ in range(3):
        assert_same(next(ours), next(theirs))
    with counting() as used:
        assert_same(next(ours), next(theirs))
    assert used.kernels_launched == kernels

"""A formula on the reductions of its own short columns is one kernel, in which each lane has a column."""

import random as choosing

import numpy
import pytest
from guards import guard_pages
from programs import as_if_large, quietly
from support import (
    assert_same,
    computed,
    counting,
    lattice,
    planned,
    random,
    skip_if_slow_to_emulate,
    softmax,
)

import fuselazy as np
from fuselazy.backends.cpu import streaming
from fuselazy.backends.cuda.schedule import Schedule as GpuSchedule


def centred(np, x, axis):
    return x - x.mean(axis, keepdims=True)


@pytest.mark.any_device
@pytest.mark.parametrize(("shape", "axis"), [((9, 4101), 0), ((3, 21, 37, 41), 1), ((100, 4100), 0)])
def test_a_softmax_down_short_columns_stores_nothing_else(shape, axis, no_leftovers):
    host = random(*shape, dtype="float32")
    x = computed(host)
    with counting() as used:
        np.flush(got := softmax(np, x, axis))
    assert (used.kernels_launched, used.peak_bytes) == (1, host.nbytes)
    assert_same(got, softmax(numpy, host, axis), rtol=1e-5)


@pytest.mark.any_device
def test_so_does_a_reduction_of_it_down_the_same_columns(no_leftovers):
    x = computed(host := random(3, 21, 37, 41, dtype="float32"))
    got = softmax(np, x, 1).max(1)
    ((kernel, *_),) = planned(got)
    assert kernel.upright == kernel.outer - 1 and len(kernel.repeats) == 2
    assert_same(got, softmax(numpy, host, 1).max(1), rtol=1e-5)


def test_other_sizes_need_no_other_kernel():
    np.flush(softmax(np, computed(random(7, 5000)), 0))
    with counting() as used:
        np.flush(*[softmax(np, computed(random(*shape)), 0) for shape in [(8, 4096), (120, 4099)]])
    assert used.kernels_built == 0


def test_the_exponentials_are_computed_once_and_neighbouring_threads_take_neighbouring_columns():
    ((kernel, *_),) = planned(softmax(np, computed(random(9, 5000)), 0))
    assert "exp" in [getattr(kernel.values[later], "operation", None) for later, _ in kernel.repeats]
    assert not GpuSchedule(kernel).has_teams


@pytest.mark.parametrize(("shape", "axis"), [((65, 5000), 0), ((20, 4000), 0), ((900, 20, 9), 1)])
def test_long_columns_and_few_are_reduced_first(shape, axis):
    kernels = planned(centred(np, computed(random(*shape)), axis))
    assert [each.kernel.upright for each in kernels] == [None, None]


def test_so_are_bools_and_a_few_columns_of_rows_that_lie_far_apart():
    x = computed(lattice(20, 300, 16))
    for got in (x > 1) ^ (x > 2).any(0), centred(np, x * lattice(16), 0):
        assert [each.kernel.upright for each in planned(got)] == [None, None]


@pytest.mark.any_device
def test_a_stencil_that_follows_has_a_kernel_along_its_rows():
    x = softmax(np, computed(random(30, 80, 90)), 0)
    steps = planned(x + (np.roll(x, 1, 2) + np.roll(x, -1, 2)) * (np.roll(x, 1, 1) - np.roll(x, -1, 1)))
    assert [step.kernel.upright is not None for step in steps] == [True, False]


def test_it_overwrites_a_dead_input_only_if_no_other_column_needs_it(no_leftovers):
    host = lattice(8, 5001)
    programs = {
        lambda x: x - x.mean(0): 0,
        lambda x: x[::-1] - x.mean(0): host.nbytes,
        lambda x: x - x[:, ::-1].mean(0): host.nbytes,
        lambda x: x - x.mean(0) + (x[:, None] > x).sum(1, "f4"): host.nbytes,
    }
    for program, nbytes in programs.items():
        got = program(computed(host))
        with counting() as used:
            np.flush(got)
        assert used.peak_bytes == nbytes
        assert_same(got, program(host))


@pytest.mark.parametrize("columns", [4096 + 16, 4096 + 8, 4099])
def test_results_may_go_past_the_caches(columns, monkeypatch, plans):
    monkeypatch.setattr(streaming, "STREAMED_BYTES", 0)
    host = lattice(8, columns)
    x = computed(host)
    with guard_pages():
        assert_same(centred(np, x, 0), centred(numpy, host, 0))


def random_formula(np, seed):
    pick = choosing.Random(seed)
    shape = [pick.choice([1, 3, 6]), pick.choice([5, 8, 17, 35]), pick.choice([1, 2, 7]), pick.randint(5, 70)]
    dtype = pick.choice(["f4", "f4", "f8", "i4", "i8", "u1", "i2", "c8"])

    def leaf():
        lengths = [n if pick.random() < 0.9 else 1 for n in shape]
        whole = np.asarray(lattice(*[n + 1 for n in lengths], dtype=dtype, seed=pick.randrange(99)))
        part = whole[tuple([slice(1, None) for _ in lengths])]
        part = part if pick.random() < 0.3 else part.copy()
        np is numpy or np.flush(part)
        return np.broadcast_to(part, shape)

    def patched(a):
        a = a * 2
        a[:, 1:, :, pick.randrange(2) :] = 1
        return a

    values, reduced = [leaf(), leaf()], []
    changes = [
        lambda a: a + pick.choice(values),
        lambda a: np.roll(a, 1, pick.randrange(4)),
        lambda a: np.flip(a, pick.randrange(3)),
        lambda a: np.where(a == 2, 0, a),
        lambda a: a + np.arange(shape[1], dtype="i1")[:, None, None],
        lambda a: a - a.max(pick.choice([0, 3, (1, 2, 3)]), keepdims=True),
        patched,
    ]
    for _ in range(pick.randint(1, 3)):
        a = pick.choice(changes)(pick.choice(values)) if pick.random() < 0.5 else values[-1]
        name = pick.choice(["sum", "sum", "max", "min", "argmax", "any"])
        reduced.append(getattr(a, name)(1, keepdims=True))
        values.append(pick.choice(values) + reduced[-1].astype(dtype))
    last = pick.choice(changes)(values[-1]) if pick.random() < 0.3 else values[-1]
    last = last.sum(1) if pick.random() < 0.3 else last
    return last, *(each for each in values[2:] + reduced if pick.random() < 0.15)


@pytest.mark.any_device
def test_random_formulas(request, each_cpu):
    skip_if_slow_to_emulate(request.config)
    count, upright = request.config.getoption("programs") // 4, 0
    with as_if_large(), quietly(eager_below=0), guard_pages():
        for seed in range(count):
            got = random_formula(np, seed)
            upright += any(kernel.upright is not None for kernel in np.explain(*got)._kernels)
            np.flush(*got)
            assert_same(got, random_formula(numpy, seed), zero_signs=False)
    assert upright > count // 3

"""Reductions across the layers of a pending stack."""

import gc

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, random

import fuselazy as np

pytestmark = pytest.mark.any_device


def shifts(image, count):
    return [image[k // 6 : k // 6 - 6, k % 6 : k % 6 - 6] for k in range(count)]


def filled(np, layers, axis, order):
    """In a loop, in this order of its places."""
    shape = list(layers[0].shape)
    whole = np.zeros([*shape[:axis], len(layers), *shape[axis:]], layers[0].dtype)
    for place in order:
        whole[(*[slice(None)] * axis, place)] = layers[place]
    return whole


PROGRAMS = {
    "maximum of 6": lambda np, x: np.stack(shifts(x, 6)).max(0),
    "minimum of 9 channels": lambda np, x: np.dstack(shifts(x, 9)).min(-1),
    "best of 32": lambda np, x: np.array([abs(each - 2) for each in shifts(x, 32)]).argmin(0),
    "weighted sum": lambda np, x: (np.stack(shifts(x, 25), -1) * np.arange(25, dtype="f4")).sum(-1),
    "count": lambda np, x: np.count_nonzero(np.stack(shifts(x, 9)) > x[1:-5, 1:-5], axis=0),
    "variance": lambda np, x: np.var(shifts(x, 16), axis=0),
    "median": lambda np, x: np.median(np.stack(shifts(x, 9)), 0),
    "filled in a loop": lambda np, x: filled(np, shifts(x * 2, 12), 2, range(12)).argmax(2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_stack_is_never_stored(name, no_leftovers):
    x = computed(host := lattice(206, 306))
    with counting() as used:
        np.flush(got := PROGRAMS[name](np, x))
    weights = 25 * 4 if name == "weighted sum" and x.device != "cpu" else 0  # they are sent to a GPU
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, got.nbytes + weights)
    assert_same(got, PROGRAMS[name](numpy, host))


REDUCTIONS = [
    *"sum prod min max argmin argmax any all mean nanmax nansum count_nonzero".split(),
    *"fmin.reduce logical_xor.reduce".split(),
]
FORMULAS = [
    lambda s: s,
    lambda s: s,
    lambda s: s.T,
    lambda s: s[::-1, ::-1, ::-1],
    lambda s: s[1:, 1:, 1:],
    lambda s: (s > s[:1, :1]) * s,
    lambda s: s.astype("f4") - s[:, :, :1],
]


def random_program(np, seed):
    rng = numpy.random.default_rng(seed)
    dtype, count, axis = (
        rng.choice(["f4", "f8", "u1", "i2", "?"]),
        rng.choice([5, 9, 10, 17]),
        rng.integers(3),
    )
    host = rng.integers(-1, 3, (13, 29)).astype(dtype, order=rng.choice(["C", "F"]))
    if host.dtype.kind == "f":
        host[rng.random(host.shape) < 0.03] = numpy.nan
    layers = shifts(np.asarray(host), count)
    layers[1:3] = (layers[1] > 0).astype(rng.choice([dtype, "i1"])), layers[0]
    if rng.integers(2):
        whole = np.stack(layers, axis)
    else:  # some places may be written twice, or never
        order = [*rng.permutation(count)[int(rng.integers(8) == 0) :], *[3] * int(rng.integers(8) == 0)]
        layers[4] = layers[4][:1]
        whole = filled(np, layers, axis, map(int, order))
    formula = FORMULAS[choice := rng.integers(len(FORMULAS))]
    function = np
    for name in rng.choice(REDUCTIONS).split("."):
        function = getattr(function, name)
    along = int(2 - axis if choice == 2 else axis if rng.integers(8) else rng.integers(3))
    answer = function(formula(whole), axis=along, keepdims=bool(rng.integers(2)))
    return answer, answer.flags.c_contiguous, answer.flags.f_contiguous, whole if rng.integers(4) == 0 else 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_stacks(all_lazy, request):
    is_slow = request.config.getoption("device") == "emulated"
    for seed in range(request.config.getoption("programs") // (12 if is_slow else 1)):
        assert_same(random_program(np, seed), random_program(numpy, seed), zero_signs=False)


def test_a_sum_has_the_bits_that_it_has_of_the_stored_stack():
    x = computed(random(206, 306, dtype="f4"))
    stack = np.stack(shifts(x, 30))
    pending = numpy.array(stack.sum(0))
    np.flush(stack)
    assert_same(stack.sum(0), pending)


def test_a_later_write_to_a_layer_or_to_the_stack_does_not_show():
    def program(np):
        x = np.asarray(lattice(206, 306))
        stack = np.stack(shifts(x, 9))
        x += 1
        most = stack.max(0)
        stack[3] = 50
        return most, stack.argmax(0), stack

    agrees(program)


def test_a_recurrence_is_stored_once(no_leftovers):
    def program(np, x):
        states = np.empty((10, len(x)))
        states[0] = x
        for step in range(1, 10):
            states[step] = states[step - 1] * 0.5 + x
        return states.max(0)

    x = computed(host := random(100_000))
    with counting() as used:
        np.flush(got := program(np, x))
    assert used.peak_bytes <= 12 * host.nbytes
    assert_same(got, program(numpy, host))


@pytest.mark.parametrize("are_rows", [False, True])
def test_a_growing_history_needs_no_new_kernels(are_rows, no_leftovers):
    host, first = random(23, 50_000), 18 if are_rows else 9  # up to 16 writes of rows share a kernel
    history = list(computed(host)) if are_rows else list(map(computed, host))
    np.flush(np.stack(history[:first]).max(0))
    with counting() as used:
        for length in range(first + 1, first + 6):
            np.flush(np.stack(history[:length]).max(0))
    assert used.kernels_built == 0


def test_nothing_waits_for_the_garbage_collector(no_leftovers):
    gc.disable()
    try:
        before = np.stats().bytes_in_use
        x = computed(lattice(206, 306))
        np.flush(PROGRAMS["weighted sum"](np, x), PROGRAMS["median"](np, x))
        del x
        assert np.stats().bytes_in_use == before
    finally:
        gc.enable()

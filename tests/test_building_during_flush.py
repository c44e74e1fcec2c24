"""A flush may overwrite what only its own nodes read. Another thread must not build on that meanwhile."""

import threading

import numpy
import pytest
from moments import held_locks, moments_of, run_with
from support import assert_same, batch_at_once, computed

import fuselazy
from fuselazy.backends.cpu.launch import Launch
from fuselazy.graph.nodes import DEEP

N = 40_000
VALUES = numpy.random.default_rng(0).integers(0, 1000, N)
PICKS = numpy.arange(N)[::-1].copy()


def add_one_to_most(x):
    x[1:] += 1
    return x


def stack_of_layers(np, x):
    return np.stack([np.arange(N) + k for k in range(6)]) + x, add_one_to_most(x)


def written_layers(np, x):
    stack = np.empty((6, N), x.dtype)
    for k in range(6):
        stack[k] = x * k
    return stack, add_one_to_most(x)


# What is flushed, of which an input dies, and what the other thread does with the first of those.
CASES = {
    "roll": (lambda np, x: [x * 2 + 1], lambda np, y: np.roll(y, 1)),
    "pad": (lambda np, x: [x * 2 + 1], lambda np, y: np.pad(y, 2)),
    "take": (lambda np, x: [x * 2 + 1], lambda np, y: y[PICKS]),
    "concatenate": (lambda np, x: [x * 2 + 1], lambda np, y: np.concatenate([y, PICKS])),
    "gradient": (lambda np, x: [x * 2 + 1], lambda np, y: np.gradient(y)),
    "roll of a roll": (lambda np, x: [np.roll(x, 1), add_one_to_most(x)], lambda np, y: np.roll(y, 1)),
    "stack": (stack_of_layers, lambda np, y: y.max(0)),
    "layers": (written_layers, lambda np, y: y.max(0)),
}


def meanwhile(monkeypatch, arrays, work):
    """Flush them. After each launch, and before its commit, another thread does the work."""
    batch_at_once(monkeypatch)  # then the last kernel runs before the first is committed
    answers, others, run, flushing = [], [], Launch.run, threading.current_thread()

    def run_and_wait(launch):
        run(launch)
        if threading.current_thread() is flushing:
            others.append(threading.Thread(target=lambda: answers.append(work())))
            others[-1].start()
            others[-1].join(0.1)  # it may have to wait for this flush

    with monkeypatch.context() as patch:
        patch.setattr(Launch, "run", run_and_wait)
        fuselazy.flush(*arrays)
    for other in others:
        other.join()
    assert len(answers) == len(others) > 0
    return answers


@pytest.mark.parametrize("name", CASES)
def test_a_map_or_a_reduction_of_an_array_that_is_being_computed(name, monkeypatch):
    make, use = CASES[name]
    arrays = make(fuselazy, computed(VALUES))
    for got in meanwhile(monkeypatch, arrays, lambda: use(fuselazy, arrays[0])):
        assert_same(got, use(numpy, make(numpy, VALUES.copy())[0]))


def steps(u, count):
    for _ in range(count):
        u = u * 0.9 + u.mean(keepdims=True) * 0.2
    return u


def test_a_loop_that_goes_on_from_it_is_not_cut_beneath_it(monkeypatch):
    middle = steps(computed(start := VALUES * 1.0), 26)
    assert middle._storage.node.depth > DEEP
    for got in meanwhile(monkeypatch, [middle], lambda: steps(middle, 2)):
        assert_same((middle, got), (steps(start, 26), steps(start, 28)), rtol=1e-12)


@pytest.mark.parametrize("name", ["roll", "pad", "roll of a roll"])
def test_a_flush_at_any_moment_of_building_a_map(name):
    make, use = CASES[name]
    want = use(numpy, make(numpy, VALUES.copy())[0])

    def broken_into(moment):
        arrays, made = make(fuselazy, computed(VALUES)), []

        def build():
            made.append(use(fuselazy, arrays[0]))

        if moment is None:
            return moments_of(build)
        run_with(build, moment, lambda: held_locks() or fuselazy.flush(*arrays))
        return made[0]

    broken_into(None)  # fills the caches
    for moment in broken_into(None):
        assert_same(broken_into(moment), want)


def test_indices_that_are_being_computed_are_checked_by_their_own_values(monkeypatch):
    table, indices = computed(numpy.zeros(N)), (N - computed(VALUES)) + 10

    def look_up():
        with pytest.raises(IndexError, match="out of bounds"):
            table[indices]

    meanwhile(monkeypatch, [indices], look_up)

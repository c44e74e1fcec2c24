"""Ctrl-C, or another thread, at any moment in our Python code: every array still reads its right value."""

import concurrent.futures
import contextlib
import random

import numpy
import pytest
from moments import held_locks, interrupt, moments_of, run_with
from scenes import SCRIPTS, Run, lines_of

from fuselazy.runtime import plan_cache

pytestmark = pytest.mark.soak

# Few of all moments lie where shared state changes, so the short versions take these first.
CHANGES = {"settle", "finish", "move", "put", "shrink_deferred", "_move_to_own_storage"}


def started(name, number, cold):
    run = Run(name, number)
    if cold:
        plan_cache.cache = plan_cache.PlanCache()
    return run


def chosen_moments(name, numbers, count, cold=False):
    """Pairs of a line and a moment in it."""
    found = []
    for number in numbers:
        started(name, number, cold).run(number, number + 1)  # compiles and plans
        found += [(number, moment) for moment in moments_of(started(name, number, cold).line(number))]
    random.Random(0).shuffle(found)
    changes = [each for each in found if each[1][0].co_name in CHANGES]
    return list(dict.fromkeys(changes[: count // 2] + found))[:count]


def interrupt_at(name, moments, cold=False):
    reached = 0
    for number, moment in moments:
        run, came = started(name, number, cold), True
        with contextlib.suppress(KeyboardInterrupt):
            came = run_with(run.line(number), moment, interrupt)
        reached += came
        assert not held_locks() and "raise" not in numpy.geterr().values(), (number, moment)
        assert run.recovers_from(number), (number, moment)
    assert reached > len(moments) // 2


# Python reports and drops an interrupt that lands in the callback of a weak reference.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
class TestAnInterrupt:
    @pytest.mark.parametrize("name", SCRIPTS)
    def test_at_any_moment(self, name, soak):
        interrupt_at(name, chosen_moments(name, range(len(lines_of(name))), 1000 if soak else 30))

    def test_while_planning(self, soak):
        interrupt_at("writes", chosen_moments("writes", [7], 1000 if soak else 10, cold=True), cold=True)

    @pytest.mark.gpu
    def test_at_any_moment_on_a_gpu(self, soak):
        interrupt_at("writes", chosen_moments("writes", [7], 1000 if soak else 40))


def read_all(run, number):
    """In several ways, since a slice or an element need not take the path of the whole."""
    want = Run(run.name, number, numpy).values
    for key in want:
        value = run.values[key]
        if numpy.ndim(want[key]):
            assert numpy.array_equal(numpy.array(value[1:] + 1), want[key][1:] + 1), key
        assert numpy.array_equal(numpy.array(value), want[key]), key


def read_beside(name, moments):
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        for number, moment in moments:
            run, reads = Run(name, number), []

            def let_it_read(run=run, reads=reads, number=number):
                must_wait = held_locks()
                reads.append(other.submit(read_all, run, number))
                concurrent.futures.wait(reads, 0.002 if must_wait else 60)

            run_with(run.line(number), moment, let_it_read)
            assert all(read.exception(60) is None for read in reads), (number, moment, reads[0].exception())
            assert run.has_reached(number + 1), (number, moment)
            run.run(number + 1)
            assert run.has_reached(len(run.lines)), (number, moment)


@pytest.mark.parametrize("name", ["writes", "elements", "masks", "sorts", "parts of giants"])
def test_another_thread_reads_at_any_moment(name, soak):
    numbers = [n for n in range(len(lines_of(name))) if Run(name, 0).only_reads(n)]
    read_beside(name, chosen_moments(name, numbers, 1000 if soak else 30))


@pytest.mark.parametrize("name", ["sorts", "parts of giants"])
def test_an_array_does_not_move_while_another_thread_takes_a_view_of_it(name):
    moments = [each for each in chosen_moments(name, [1], 10_000) if each[1][0].co_name == "view_of"]
    assert moments
    read_beside(name, moments)

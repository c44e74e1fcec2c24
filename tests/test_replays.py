"""A loop whose sizes keep changing replays a trace of the planner, and gets the very plans it would make."""

import contextlib
import math
import random as randomness
import re
import threading

import numpy
import pytest
from programs import as_if_large, quietly, run_program
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.array import view_of
from fuselazy.graph.views import contiguous
from fuselazy.planner import tracing
from fuselazy.planner.skeletons import with_numbers
from fuselazy.runtime import plan_cache, replays


def whole(*shape, seed=0):
    """Their sums are exact in any order."""
    return numpy.rint(random(*shape, seed=seed) * 9)


def lagged(np, x, k):
    return ((x[k:, 0] - x[:-k, 1]) ** 2).sum()


def later_points(np, x, k):
    return ((x[k + 1 :, :3] - x[k, :3]) ** 2).sum(1).min()


def eliminated(np, x, k):
    x[k + 1 :, k + 1 :] -= np.sign(np.outer(x[k + 1 :, k], x[k, k + 1 :]))
    return x[k + 1, k + 1]


def shifted_onto_itself(np, x, k):
    """It overlaps what it reads only while `k` is small."""
    x[:40] = np.maximum(x[:40], x[k : k + 40] - 1)
    return x[0, 0]


def rolled(np, x, k):
    return np.array(np.roll(x, k, 0) - np.pad(x[k:], ((0, k), (0, 0)))) + 0


def bordered(np, x, k):
    slope = np.zeros((k + 40, 90))
    slope[:, 1:-1] = x[: k + 40, 2:90] - x[: k + 40, :88]
    return (slope * slope).max(0)


def nearest(np, x, k):
    return np.argsort(((x[:k, None, :3] - x[k:, :3]) ** 2).sum(-1), axis=1, stable=True)[:, :3]


def stepped(np, x, k):
    u = x[: k + 9, : k + 40] * 1j
    for _ in range(3):
        u[1:-1] = u[2:] - u[:-2]
    return u


def stacked(np, x, k):
    return np.column_stack([x[k:, column] * 2 for column in range(0, 42, 7)]) + x[k:, 50:56]


LOOPS = [lagged, later_points, eliminated, shifted_onto_itself, rolled, bordered, nearest, stepped, stacked]


def run(loop, np, lags):
    x = np.array(whole(331, 211))
    return [numpy.array(loop(np, x, k)) for k in lags], x


def comparable(plan):
    """A reason may name a ratio of sizes, which only `explain` shows."""
    return re.sub(r"computed \S+ times", "", repr(plan._replace(retained=sorted(plan.retained))))


@pytest.fixture
def checked(monkeypatch):
    """Every outline is traced, and each plan is compared with the planner's own."""
    plan_of = replays.Replays.plan

    def plan(self, device, outline, skeleton, numbers):
        found, codes = plan_of(self, device, outline, skeleton, numbers)
        made = device.make_plan(outline)
        assert comparable(found) == comparable(made)
        assert [code.key for code in codes] == [code.key for code in replays._codes(device, made)]
        return found, codes

    monkeypatch.setattr(replays, "MIN_MISSES", 1)
    monkeypatch.setattr(replays.Replays, "plan", plan)


@pytest.mark.any_device
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_over_sizes_plans_only_its_first_steps(loop, plans, all_lazy):
    lags = range(45, 89)
    assert_same(run(loop, np, lags), run(loop, numpy, lags))
    assert len(plans) <= 3 * replays.MIN_MISSES


@pytest.mark.parametrize("loop", LOOPS)
def test_sizes_that_meet_each_other_or_a_limit_get_the_planners_own_plan(loop, checked):
    lags = [*range(100, 0, -3), *range(1, 48)]
    with as_if_large(), quietly(0):
        assert_same(run(loop, np, lags), run(loop, numpy, lags))


def test_a_replay_at_any_numbers_is_refused_or_exact(monkeypatch, request):
    """On the outlines of random programs, with a few of their numbers changed at random."""
    rng, plan_of, outcomes = randomness.Random(0), replays.Replays.plan, []

    def plan(self, device, outline, skeleton, numbers):
        def planned(numbers):
            return device.make_plan(with_numbers(outline, skeleton, numbers))

        replay, large = tracing.record(planned, numbers), range(len(tracing.SMALL), len(numbers))
        assert comparable(replay.traced) == comparable(device.make_plan(outline))
        for _ in range(8 if large else 0):
            others, place = list(numbers), rng.choice(large)
            others[place] = rng.choice([numbers[place], numbers[place] * 2, rng.choice(numbers)])
            others[place] += rng.choice([-1, 0, 1])
            if others[place] not in numbers:
                outcomes.append((found := replay.run(others)) is not None)
                if found is not None:
                    assert comparable(found) == comparable(planned(others))
                    for step, traced in zip(found.steps, replay.traced.steps):
                        assert step.lowered.kernel is traced.lowered.kernel
        return plan_of(self, device, outline, skeleton, numbers)

    monkeypatch.setattr(replays.Replays, "plan", plan)
    for seed in range(request.config.getoption("programs")):
        with as_if_large() if seed % 2 else contextlib.nullcontext():
            run_program(seed)
    assert 0.2 < numpy.mean(outcomes) < 0.9


def test_a_few_sizes_are_not_traced(plans, monkeypatch, all_lazy):
    monkeypatch.setattr(tracing, "record", None)
    run(lagged, np, range(50, 49 + replays.MIN_MISSES))
    assert len(plans) == replays.MIN_MISSES - 1


def test_traces_that_do_not_help_become_rare(plans, monkeypatch, all_lazy):
    tries = []
    monkeypatch.setattr(tracing, "record", lambda *_: tries.append(None))
    lags = range(20, 120)
    assert_same(run(lagged, np, lags), run(lagged, numpy, lags))
    assert 0 < len(tries) < math.log2(len(lags))


def test_traces_stop_at_their_cap(plans, monkeypatch, all_lazy):
    monkeypatch.setattr(replays, "MAX_WEIGHT", 200)
    for terms in range(1, 9):
        for size in range(100, 106):
            np.flush(sum([computed(random(size))] * terms))
    held = plan_cache.cache._replays._traces
    assert 0 < sum(len(each.replay.steps) for traces in held.values() for each in traces) <= 200
    assert len(held) < 8


def test_a_replayed_plan_still_checks_its_bounds(plans, all_lazy):
    x = computed(random(1000))
    for k in range(20, 30):
        np.flush(x[k:] * 2)
    with counting() as used, pytest.raises(SystemError, match="outside its operand"):
        np.flush(view_of(x, x[30:]._view._replace(offset=31)) * 2)
    assert used.kernels_launched == 0


def test_a_branch_becomes_a_guard():
    replay = tracing.record(lambda n: (max(n[0], n[1]) * 2, ("rest", n[0] % 7)), [30, 20])
    assert replay.traced == (60, ("rest", 2))
    assert replay.run([50, 9]) == (100, ("rest", 1))
    assert replay.run([20, 30]) is None


def test_keys_of_a_dict_must_stay_equal_or_unequal():
    replay = tracing.record(lambda n: (len({n[0] + 1, n[1], n[2], 1}),), [30, 31, 40])
    assert replay.run([50, 51, 9]) == (3,)
    for others in ([50, 52, 9], [50, 51, 51], [50, 51, 1]):
        assert replay.run(others) is None


def test_a_count_must_be_small_and_stay_the_same():
    replay = tracing.record(lambda n: tuple(range(n[0] - n[1])), [32, 30])
    assert (replay.run([9, 7]), replay.run([9, 6])) == ((0, 1), None)
    assert tracing.record(lambda n: tuple(range(n[0])), [32]) is None


def test_nobody_else_is_given_a_traced_number():
    seen = []

    def function(numbers):
        strides = contiguous(tuple(numbers)).strides
        other = threading.Thread(target=lambda: seen.extend(contiguous((71, 73)).strides))
        other.start()
        other.join()
        return strides, contiguous(tuple(numbers[::-1])).strides

    contiguous((71, 73))
    assert tracing.record(function, [71, 73]).run([8, 9]) == ((9, 1), (8, 1))
    assert {type(each) for each in [*seen, *contiguous((73, 71)).strides]} == {int}


def test_a_number_has_the_operators_of_an_integer():
    def function(numbers):
        a, b = numbers
        return *divmod(a, b), a**2, 1 << b, a >> 1, a & b, 7 | a, a ^ b, 5 - a / b, a == numpy.int64(30)

    replay = tracing.record(function, [30, 7])
    assert (replay.run([30, 9]), replay.run([31, 9])) == (function([30, 9]), None)

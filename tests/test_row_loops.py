"""Loops that go through large arrays row by row."""

import math

import numpy
import programs
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.array import view_of
from fuselazy.runtime import replays

pytestmark = pytest.mark.usefixtures("all_lazy")


def coupled(x, y):
    for t in range(len(x) - 1):
        flow = 0.3 * x[t] * y[t]
        x[t + 1] = x[t] - flow
        y[t + 1] = y[t] + flow
    return x, y


def crossed(x, y):
    for t in range(len(x) - 1):
        x[t + 1] = x[t] - y[t]
        y[t + 1] = y[t] + x[t]
    return x, y


def one_way(x, y):
    for t in range(1, len(x)):
        weight = 1 / x[t - 1]
        x[t] -= weight
        y[t] -= weight * y[t - 1]
    return x, y


def with_total(x, y):
    total = 0
    for t in range(len(x) - 1):
        x[t + 1] = 0.9 * x[t] + y[t]
        total = total + x[t] ** 2
    return x, total


def ring(x, y):
    state = y[0] * 2
    for t in range(2 * len(x)):
        state = state - 0.1 * x[t % len(x)]
        x[t % len(x)] = state
    return x, state


def reversing(x, y):
    for t in range(len(x) // 2):
        kept = x[t].copy()
        x[t] = x[-1 - t]
        x[-1 - t] = kept
    return (x,)


LOOPS = [coupled, crossed, one_way, with_total, ring, reversing]


def tables(rows, columns):
    return [random(rows, columns, seed=seed) / 50 + 1 for seed in (0, 1)]


@pytest.mark.any_device
@pytest.mark.parametrize("loop", LOOPS)
def test_a_write_to_a_row_copies_no_array(loop, no_leftovers):
    hosts = tables(12, 16_384)
    arrays = list(map(computed, hosts))
    with counting() as used:
        got = loop(*arrays)
        np.flush(*got)
    assert used.peak_bytes < hosts[0].nbytes
    assert_same(got, loop(*hosts))


@pytest.mark.parametrize("loop", [one_way, with_total])
def test_a_flush_takes_along_what_reads_the_rows_that_it_overwrites(loop, no_leftovers):
    hosts = tables(12, 16_384)
    arrays = list(map(computed, hosts))
    with counting() as used:
        got = loop(*arrays)
        np.flush(got[0])
    assert used.peak_bytes < hosts[0].nbytes
    assert_same(got, loop(*hosts))


def test_a_flush_leaves_readers_that_take_more_than_a_copy(no_leftovers):
    host = random(8, 20_000)
    readers = {
        "many": lambda x: [x[:2] * k for k in range(30)],
        "pairs": lambda x: np.cumsum(x[0][:, None] * x[1], axis=1)[:, -1] * 2,
    }
    for name, read in readers.items():
        x = computed(host)
        pending = read(x)
        with counting() as used:
            x[7] = x[6] + 1
            np.flush(x)
        assert (used.kernels_launched, used.peak_bytes) == (1, host.nbytes), name
        del pending


def test_a_lazy_copy_keeps_the_old_rows():
    hosts = tables(12, 16_384)
    arrays = list(map(computed, hosts))
    before, doubled = arrays[0].copy(), arrays[1] * 2
    got = coupled(*arrays)
    np.flush(*got)
    assert_same((before, doubled), (hosts[0], hosts[1] * 2))
    assert_same(got, coupled(*hosts))


@pytest.fixture
def plans(plans, monkeypatch):
    """With no replays, which would hide a plan that could not be moved."""
    monkeypatch.setattr(replays, "MIN_MISSES", math.inf)
    return plans


@pytest.mark.any_device
def test_each_row_takes_the_plan_of_the_first(plans):
    host = random(40, 1001, dtype="f4")
    table = computed(host)
    for t in [7, *range(40)]:
        assert_same(table[t] * 2 + table[t, ::-1], host[t] * 2 + host[t, ::-1])
    assert len(plans) == 1


@pytest.mark.any_device
def test_each_chunk_is_written_by_the_plan_of_the_first(plans):
    host = random(40_000)
    source, target = computed(host), computed(-host)
    for start in range(0, 39_000, 999):
        target[start : start + 999] = source[start + 3 : start + 1002] * 2
        np.flush(target)
    assert len(plans) == 1
    assert_same(target, numpy.concatenate([host[3:39_963] * 2, -host[39_960:]]))


@pytest.mark.parametrize("loop", [coupled, crossed, one_way, with_total])
def test_a_longer_loop_needs_no_more_plans(loop, plans):
    counts = []
    for rows in (200, 500):
        hosts = [each / 100 for each in tables(rows, 700)]
        got = loop(*map(computed, hosts))
        np.flush(*got)
        assert_same(got, loop(*hosts))
        counts.append(len(plans) - sum(counts))
    assert counts[1] <= counts[0] + 1


def test_a_shared_plan_still_checks_its_bounds():
    table = computed(random(40, 1000))
    np.flush(table[3] * 2)
    with pytest.raises(SystemError, match="outside its operand"):
        np.flush(view_of(table, table[39]._view._replace(offset=39_001)) * 2)


STATEMENTS = """
x[t] = y[t - 1] - x[t - 2]; y[t + 1] = x[t] * 0.5; y[t] -= s; x[t + 1, 1:] = x[t + 1, :-1]; x[t, ::2] = 3
y[t, 1:-1] += x[t - 1, 2:] - x[t - 1, :-2]; x[t - 1] = np.roll(y[t], 1); y[t - 2 : t] = x[t : t + 2] / 4
s = s * 0.5 + x[t]; s = y[t + 1].copy(); s = x[t] - y[-t]; s = s - x[0]; s += y[t : t + 2].max(axis=0)
x[t] = s; x[t] -= y[t].min(); y[t] = y[t, ::-1]; x[t][y[t] > 0] = 1; y[t] = np.maximum.accumulate(x[t])
kept.append(x[t - 1] * 2); kept.append(y[t + 1, 3]); kept.append(np.sort(x[t])[:2]); kept.append(y[t])
flush(x); flush(y, s); flush(s); x = x.copy(); old = y.copy(); s = s + old[t]; y, x = x, y
"""


def random_loop(np, seed):
    rng = numpy.random.default_rng(seed)
    choices = [each.strip() for line in STATEMENTS.strip().splitlines() for each in line.split(";")]
    body = compile("\n".join(rng.choice(choices, rng.integers(2, 7))), "loop", "exec")
    x, y = (np.array(random(36, 19, seed=n), order=rng.choice(["C", "F"])) for n in (0, 1))
    names = {"np": np, "x": x, "y": y, "old": y.copy(), "s": x[0] * 2, "kept": []}
    names["flush"] = getattr(np, "flush", lambda *arrays: None)
    for t in range(2, 34)[:: rng.choice([1, -1, 2])]:
        names["t"] = t
        exec(body, names)
    return [names[name] for name in ("x", "y", "old", "s", "kept")]


@pytest.mark.parametrize("loop", LOOPS)
def test_short_rows_of_a_large_array_need_no_kernels_but_the_fills(loop):
    def program(np):
        x, y = np.full((400, 100), 0.5), np.zeros((400, 100))
        x[0], y[0] = random(100) / 50 + 1, 0.01
        return loop(x, y)

    with np.config(eager_below=32_000), counting() as used, numpy.errstate(over="ignore"):
        got, want = program(np), program(numpy)
    assert (used.kernels_launched, used.fallbacks) == (2, 0)
    assert_same(got, want)


@pytest.mark.parametrize("eager_below", [0, 30, 200])
def test_random_loops(eager_below, request):
    for seed in range(request.config.getoption("programs") // 10):
        with programs.as_if_large(), programs.quietly(eager_below), guard_pages():
            assert_same(random_loop(np, seed), random_loop(numpy, seed))


def test_an_array_less_each_of_its_points_takes_one_plan(plans):
    host = random(20_000, 3)
    points = computed(host)
    with np.config(eager_below=32_000):
        for i in range(0, 20_000, 1999):
            assert_same(points - points[i], host - host[i])
    assert len(plans) == 1

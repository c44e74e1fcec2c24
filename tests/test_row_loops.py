"""Loops that go through large arrays row by row."""

import pytest
from support import assert_same, computed, counting, random

import fuselazy as np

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


def test_a_lazy_copy_keeps_the_old_rows():
    hosts = tables(12, 16_384)
    arrays = list(map(computed, hosts))
    before, doubled = arrays[0].copy(), arrays[1] * 2
    got = coupled(*arrays)
    np.flush(*got)
    assert_same((before, doubled), (hosts[0], hosts[1] * 2))
    assert_same(got, coupled(*hosts))

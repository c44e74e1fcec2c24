"""Loops whose rounds look values up in tables are rolled up like any other."""

import functools
import re

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, kernels_of, random, rounds_in, rounds_of

import fuselazy as np

pytestmark = pytest.mark.usefixtures("all_lazy")

ROUNDS = 14


def integers(high, *shape, seed=0):
    return numpy.random.default_rng(seed).integers(0, high, shape)


def checksum(np, x, y, put):
    table, data = put(integers(2**32, 256).astype("u4")), put(integers(256, ROUNDS, *x.shape).astype("u1"))
    state = (abs(x) * 999).astype("u4")
    for row in data:
        state = table[(state ^ row) & 255] ^ (state >> 8)
    return [state]


def own_tables(np, x, y, put):
    for k in range(ROUNDS):
        table = put(random(20 + k, seed=k))
        x = x * 0.5 + table[(y * k + x * 9).astype(int) % 40 - 20]
    return [x]


def rows_of_one_table(np, x, y, put):
    table, total = put(random(ROUNDS, 50)), 0
    for k in range(ROUNDS):
        at = np.clip((x * k + y * 30).astype(int), -50, 49)
        total = total + table[k, at] * table[::-1][k, ::-1][at]
    return [total]


def drift(np, x, y, put):
    u, v = put(random(9, 11)), put(random(11, 9, seed=1)).T
    for _ in range(ROUNDS):
        i, j = (x * 20).astype(int) % 9, (y * 20).astype(int) % 11
        x, y = x + u[i, j], y - v[i, j]
    return [x, y]


def rays(np, x, y, put):
    """Some of a round's work is for a whole row, and some for the whole array."""
    volume, light, glow = put(random(8, 8, ROUNDS)), np.ones(x.shape), np.zeros(x.shape)
    for k in range(ROUNDS):
        i, j = (x[:, :1] * 9 + k).astype(int) & 7, (y[:1] * 9 - k).astype(int) & 7
        glow, light = glow + light * volume[i, j, k], light * (1 - volume[j, i, k] / 9)
    return [glow]


def interpolated(np, x, y, put):
    for k in range(ROUNDS):
        y = y + np.interp(x * (k + 2) / 9, numpy.linspace(-2, 2, 30), random(30, seed=k))
    return [y]


def nearest_centre(np, x, y, put):
    points, least = put(random(*x.shape, 3)), x + 9
    for centre in put(random(2 * ROUNDS, 3)):
        least = np.minimum(least, abs(points - centre).max(-1) + 1)
    return [least]


def many_arrays(np, x, y, put):
    for k in range(ROUNDS):
        frame = put(random(*x.shape, seed=k))
        x = (x * frame + k) / (x * x + 2) - y / (frame * frame + 1)
    return [x]


def reduced(np, x, y, put):
    return [drift(np, x, y, put)[0].max(axis=1), own_tables(np, y, x, put)[0].argmin(axis=0)]


PROGRAMS = [checksum, own_tables, rows_of_one_table, drift, rays, interpolated, nearest_centre, many_arrays]


@pytest.mark.parametrize("program", [*PROGRAMS, reduced])
def test_a_loop_gives_the_same_bits(program, each_cpu, no_leftovers):
    hosts = random(37, 101), random(37, 101, seed=1)
    with guard_pages():
        got = program(np, *map(computed, hosts), computed)
        assert rounds_in(*got)
        np.flush(*got)
    assert_same(got, program(numpy, *hosts, numpy.asarray))


def pick_and_add(np, at, count):
    total = np.zeros(len(at))
    for k in range(count):
        total = total + np.asarray(random(64, seed=k))[(at + k) & 63] * k
    return total


def test_a_table_of_bools_is_read_as_bytes(each_cpu):
    flags, labels = integers(2, 300).astype(bool), integers(300, 1031, seed=1)
    picked = computed(flags)[computed(labels)]
    assert "x i1> %" not in "".join(re.findall("insertelement .*", np.explain(picked, device="cpu").source))
    with guard_pages():
        assert_same(picked, flags[labels])


def test_tables_do_not_count_towards_the_inputs_of_a_rolled_kernel(no_leftovers):
    got = pick_and_add(np, computed(at := integers(99, 3000)), 100)
    assert rounds_in(got) == [100]
    with counting() as used:
        assert_same(got, pick_and_add(numpy, at, 100))
    assert used.kernels_launched == 1


@pytest.mark.any_device
def test_the_parts_of_a_long_loop_of_lookups_share_their_kernels(monkeypatch, no_leftovers):
    def program(np, x, count):
        total = np.zeros(len(x))
        for k in range(count):
            total += np.interp(x * (1 + k / 9) + k / 99, numpy.linspace(-9, 9, 30), random(30, seed=k))
        return [total]

    host = random(3000)
    got, kernels = kernels_of(monkeypatch, lambda: program(np, computed(host), 100))
    assert_same(got, program(numpy, host, 100))
    assert len(kernels) <= 3


def test_random_loops(request, monkeypatch):
    def program(np, put, seed):
        rng = numpy.random.default_rng(seed)
        shapes = [*[(9, 53)] * 3, [(9, 53), (53,), (9, 1)][seed % 3]]
        state = [put(random(*shape, seed=number)) for number, shape in enumerate(shapes)]
        tables = [put(random(*rng.integers(8, 12, 2), seed=k)) for k in range(ROUNDS)]

        def place(a):
            return (a * 5).astype(int) % 16 - 8

        operations = [
            lambda a, b, k: a * 0.5 - b,
            lambda a, b, k: np.where(a > b, b / (k + 2), a),
            lambda a, b, k: tables[0][place(a), place(b)],
            lambda a, b, k: tables[k][place(a), 3] + b / 2,
            lambda a, b, k: tables[k % 2].T[k % 8][place(a + b)],
            lambda a, b, k: tables[-1 - k][:, :3][place(a - b)].max(-1),
            lambda a, b, k: np.where(b > 0.9, np.sqrt(abs(tables[k][k % 8, place(a)])) / (b + 3) / 7, a),
        ]
        body, kept = rng.integers(0, [len(operations), 4, 4], (rng.integers(1, 5), 3)), []
        for k in range(ROUNDS):
            for at, (operation, left, right) in enumerate(body):
                state[at % 2] = operations[operation](state[left], state[right], k) + state[at % 2] / 4
            kept += state[:1] * (rng.random() < 0.1)
        return [*state[:2], *kept]

    rolled = 0
    for seed in (seeds := range(request.config.getoption("programs") // 8)):
        with guard_pages():
            got, kernels = kernels_of(monkeypatch, functools.partial(program, np, computed, seed))
        rolled += bool(rounds_of(kernels))
        assert_same(got, program(numpy, numpy.asarray, seed))
    assert rolled > len(seeds) / 2


@pytest.mark.any_device
@pytest.mark.parametrize("shape", [(3, 2**31 - 1), (3, 2**31), (2**31 - 1, 3), (2**32 + 5, 3)])
def test_offsets_beyond_32_bits(shape):
    rows = numpy.array([0, 1, shape[0] - 1, -2] * 25)
    columns = numpy.array([shape[1] - 1, 2, -1, 0] * 25)
    giant = np.arange(shape[0] * shape[1]).reshape(shape)
    assert_same(giant[rows, columns], rows % shape[0] * shape[1] + columns % shape[1])

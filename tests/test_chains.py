"""Long chains of operations get independent work beside them, and keep their bits."""

import itertools

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, lattice, random

import fuselazy as np
from fuselazy.backends.cpu import schedule, target
from fuselazy.backends.cpu.widths import WIDEST

pytestmark = pytest.mark.usefixtures("all_lazy")


def cuts_in(*arrays):
    found, original = [], schedule.chain_cuts
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "chain_cuts", lambda *args: found.append(original(*args)) or found[-1])
        assert np.explain(*arrays, device="cpu").source
    return max(map(len, found))


def schedule_of(array):
    (kernel,) = np.explain(array, device="cpu")._kernels
    return schedule.Schedule(kernel, target.host())


def pull(np, x, y, weights):
    squares = ((x[:, None] - y) ** 2).sum(-1) + 0.01
    return weights / (squares * np.sqrt(squares))


@pytest.mark.parametrize(("rows", "others"), [(70, 5), (33, 16), (64, 17), (45, 301), (40, 20_001)])
def test_no_element_is_shifted_and_no_load_passes_the_end(rows, others, each_cpu):
    hosts = random(rows, 3), random(others, 3, seed=1), random(others, seed=2)
    with guard_pages():
        pulls = pull(np, *map(computed, hosts))
        got = pulls.max(axis=1), pulls.argmin(axis=1)
        assert cuts_in(*got) == 2
        np.flush(*got)
    want = pull(numpy, *hosts)
    assert_same(got, (want.max(axis=1), want.argmin(axis=1)))


def test_a_force_has_the_same_bits_as_each_of_its_parts(each_cpu):
    x, y, weights = map(computed, (random(45, 3), random(301, 3, seed=1), random(301, seed=2)))

    def terms():
        return (x[:, None] - y) * pull(np, x, y, weights)[..., None]

    with guard_pages():
        force = numpy.array(terms().sum(axis=1))
    assert_same([terms()[..., axis].sum(axis=1) for axis in range(3)], list(force.T))


def test_a_short_chain_is_left_whole():
    x = computed(random(71, 3))
    assert cuts_in(((x[:, None] - x) ** 2).sum(-1).max(axis=1)) == 0


def test_no_cut_parts_a_sine_from_its_cosine():
    x = computed(random(71))
    phases = x[:, None] * x
    plan = schedule_of((np.sin(phases) * x + np.cos(phases)).sum(axis=1))
    names = {n: getattr(value, "operation", "") for n, value in enumerate(plan.kernel.values)}
    pair = {n for n, name in names.items() if name.startswith("paired")}
    assert len(pair) == 2
    for cut in itertools.chain(*plan.ahead.values()):
        assert len(pair.intersection(plan.needed([cut], ()))) != 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_doubled_body_gives_the_bits_of_a_stored_value_at_every_length(dtype, each_cpu):
    def program(prepare, x):
        shifted = prepare(np.exp(np.roll(x, 3, axis=1)))
        return [prepare(np.log(x)).sum(axis=1), prepare(np.sin(x)).argmax(axis=1), shifted + 1]

    for length in (*range(17, 50), 263, 1031):
        x = computed(random(3, length).astype(dtype))
        with guard_pages():
            got = [numpy.array(each) for each in program(lambda terms: terms, x)]
        assert_same(program(lambda terms: computed(numpy.array(terms)), x), got)
    plan = schedule_of(np.log(x).sum(axis=1))
    assert plan.chains_abreast(plan.kernel.outer) == (2 if target.host().masks_words else 1)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_a_chain_of_plain_arithmetic_is_doubled(dtype, each_cpu):
    def chain(x):
        return ((x * 3 + 1) * x - 2) * x + 5

    def is_doubled(array):
        plan = schedule_of(array)
        return plan.chains_abreast(plan.kernel.outer - 1) > 1

    for length in (*range(7, 35), 65, 100, 1031):
        host = lattice(3, length + 1, dtype=dtype)
        with guard_pages():
            x, part = computed(host)[:, 1:], host[:, 1:]
            assert_same([chain(x), chain(x).max(axis=1)], [chain(part), chain(part).max(axis=1)])
    assert is_doubled(chain(x)) == target.host().is_avx2
    assert not is_doubled(x * 3 + 1)


def iterated(x, rounds):
    for _ in range(rounds):
        x = 3.2 * x * (1 - x)
    return x


def hopped(x, table):
    at = (x * 200).astype("u4")
    for _ in range(14):
        at = table[at & 255] + 1
    return at


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_lone_chains_fill_the_widest_body_of_avx512(dtype, each_cpu):
    def program(x, table):
        return [iterated(x, 8), iterated(x, 40), hopped(x, table)]

    table = numpy.random.default_rng(0).permutation(256).astype("u4")
    for length in 15, 17, 47, 63, 64, 65, 127, 129, 1031:
        host = abs(random(length)).astype(dtype) % 1
        with guard_pages():
            got = [numpy.array(each) for each in program(computed(host), computed(table))]
        assert_same(got, program(host, table))
    short, long, lookups = map(schedule_of, program(computed(host), computed(table)))
    lanes = short.most_lanes(0), long.hasty_width(0), lookups.most_lanes(0)
    assert (lanes == (WIDEST,) * 3) == target.host().has_masks


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_windows_and_wide_stencils_around_the_width_of_their_bodies(dtype, each_cpu):
    def program(np, x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 5))
        return windows.sum((2, 3)), sum(windows[..., i, j] * (i + j) for i in range(3) for j in range(5))

    for length in 9, 31, 32, 33, 64, 100, 300:
        host = lattice(22, length + 4, dtype=dtype)
        with guard_pages():
            assert_same(program(np, computed(host)), program(numpy, host))

"""Long chains of operations get independent work beside them, and keep their bits."""

import itertools

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, lattice, random

import fuselazy as np
from fuselazy.backends.cpu import schedule, target

pytestmark = pytest.mark.usefixtures("all_lazy")


def cuts_in(*arrays):
    found, original = [], schedule.chain_cuts
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "chain_cuts", lambda *args: found.append(original(*args)) or found[-1])
        assert np.explain(*arrays, device="cpu").source
    return max(map(len, found))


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
    (kernel,) = np.explain((np.sin(phases) * x + np.cos(phases)).sum(axis=1), device="cpu")._kernels
    plan = schedule.Schedule(kernel, target.host())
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
    (kernel,) = np.explain(np.log(x).sum(axis=1), device="cpu")._kernels
    is_avx2 = target.host().masks_words and not target.host().has_masks
    assert schedule.Schedule(kernel, target.host()).is_doubled(kernel.outer) == is_avx2


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8"])
def test_a_chain_of_plain_arithmetic_is_doubled(dtype, each_cpu):
    def chain(x):
        return ((x * 3 + 1) * x - 2) * x + 5

    def is_doubled(array):
        (kernel,) = np.explain(array, device="cpu")._kernels
        return schedule.Schedule(kernel, target.host()).is_doubled(kernel.outer - 1)

    for length in (*range(7, 35), 65, 100, 1031):
        host = lattice(3, length + 1, dtype=dtype)
        with guard_pages():
            x, part = computed(host)[:, 1:], host[:, 1:]
            assert_same([chain(x), chain(x).max(axis=1)], [chain(part), chain(part).max(axis=1)])
    assert is_doubled(chain(x)) == target.host().is_avx2
    assert not is_doubled(x * 3 + 1)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_windows_and_wide_stencils_around_the_width_of_their_bodies(dtype, each_cpu):
    def program(np, x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 5))
        return windows.sum((2, 3)), sum(windows[..., i, j] * (i + j) for i in range(3) for j in range(5))

    for length in 9, 31, 32, 33, 64, 100, 300:
        host = lattice(22, length + 4, dtype=dtype)
        with guard_pages():
            assert_same(program(np, computed(host)), program(numpy, host))

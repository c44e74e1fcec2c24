"""The rounds of a user's loop become a loop in the kernel."""

import itertools

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, kernels_of, random, rounds_in

import fuselazy as np
from fuselazy.backends.cpu import crossings, target
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.backends.cpu.streaming import should_stream

pytestmark = pytest.mark.usefixtures("all_lazy")


def step(x, y, k):
    return (x * y + k) / (x * x + 2) - y


def simple(np, x, y):
    for k in range(14):
        x = step(x, y, k)
    return [x]


def two_states(np, x, y):
    for k in range(14):
        x, y = step(x, y, k), step(y, x, 0.5) * 0.5
    return [x, y]


def earlier_rounds_kept(np, x, y):
    history = [x]
    for k in range(14):
        history.append(step(history[-1], y, k))
    return [history[-1] + history[5] * history[2], history[9]]


def own_inputs(np, x, y):
    for k in range(10):
        x = step(step(x, y[k : k + 1], k), y[:, k : k + 1], 1) * 0.5 + (y > k / 14)[::-1] * (x + 1) * 0.25
    return [x]


def uneven_constants(np, x, y):
    for k in range(16):
        x = step(x, y, k)
        y = y + 0 if k == 2 else y
    return [x]


def other_dtypes(np, x, y):
    weights = [y.astype("f4"), (y * 9).astype("i4")]
    for k in range(11):
        x = step(step(x, y, k), y, 1) + weights[k > 4]
    return [x]


def masked(np, x, y):
    active, steps = y < 2, np.zeros(y.shape, "i8")
    for _ in range(12):
        x = np.where(active, step(x, y, 1), x)
        active = active & (abs(x) < 0.4)
        steps = steps + active
    return [steps]


def two_loops(np, x, y):
    return simple(np, np.sqrt(abs(simple(np, x, y)[0])), -y)


def reduced(np, x, y):
    return [simple(np, x, y)[0].max(axis=1), simple(np, y, x)[0].argmin(axis=0)]


@pytest.mark.parametrize(
    "program",
    [
        simple,
        two_states,
        earlier_rounds_kept,
        own_inputs,
        uneven_constants,
        other_dtypes,
        masked,
        two_loops,
        reduced,
    ],
)
def test_a_loop_gives_the_same_bits(program, each_cpu):
    hosts = random(37, 101), random(37, 101, seed=1)
    with guard_pages():
        got = program(np, *map(computed, hosts))
        assert rounds_in(*got)
        np.flush(*got)
    assert_same(got, program(numpy, *hosts))


def test_more_rounds_make_no_more_code():
    def divisions(count):
        x = y = computed(random(5000))
        for k in range(count):
            x = step(x, y, k)
        return np.explain(x, device="cpu").source.count("fdiv")

    assert divisions(24) == divisions(14) < divisions(6)


FORCINGS = {
    "rows": lambda z, t: z[t],
    "backwards": lambda z, t: z[-1 - t, ::-1],
    "columns": lambda z, t: z[:, :, t],
    "transposed": lambda z, t: z[t].T,
    "broadcast": lambda z, t: z[t, :, :1] - z[0, t],
    "with a repeat": lambda z, t: z[t * (t != 9)],
    "two layouts": lambda z, t: z[t] if t % 2 else z[:, t],
}


@pytest.mark.parametrize("forcing", FORCINGS.values(), ids=FORCINGS)
def test_each_round_reads_its_own_part_of_an_array(forcing, each_cpu):
    def program(z):
        x = z[0] * 0
        for t in range(30):
            x = step(x, forcing(z, t), 1)
        return x, x.max(1)

    host = random(37, 37, 37) * 0.2
    with guard_pages():
        assert_same(program(np.asarray(host)), program(host))


def test_rounds_of_a_reduction_that_each_read_a_transposed_part(monkeypatch):
    monkeypatch.setattr(crossings, "MAX_BANDS", 6)

    def program(x, z):
        for t in range(6):
            x = step(x // 0.03125 % 3.3, z[t].T, 1)
        return x.max(1)

    hosts = random(20, 600) * 0.2, random(6, 600, 20) * 0.2
    got = program(*map(computed, hosts))
    assert rounds_in(got)
    assert_same(got, program(*hosts))


def test_more_rounds_make_no_more_loads():
    def vector_loads(count):
        x, z = computed(random(500)), computed(random(count, 500))
        for t in range(count):
            x = step(x, z[t], 1)
        return np.explain(x, device="cpu").source.count("load <")

    assert vector_loads(25) == vector_loads(15)


def test_a_filter_with_two_totals_is_all_rolled_up(each_cpu):
    def program(padded, side):
        middle, total, weights = padded[3:-9, 3:-9], 0, 0
        for i, j in itertools.product(range(side), repeat=2):
            near = padded[i : i + 30, j : j + 50]
            weight = 1 / ((near - middle) ** 2 + (1 + i + j))
            total, weights = total + weight * near, weights + weight
        return total / weights

    def vector_lines(side):
        return np.explain(program(computed(host), side), device="cpu").source.count(" x double>")

    host = random(42, 62)
    with guard_pages():
        assert_same(program(computed(host), 7), program(host, 7))
    assert vector_lines(9) == vector_lines(7)


def test_loops_side_by_side_are_all_rolled_up():
    x, scales = computed(random(500, 3)), computed(random(3))
    for k in range(14):
        x = step(x, scales, k)
    assert len(rounds_in(x)) == 3


def test_a_sum_of_many_arrays_stays_as_it_is():
    assert not rounds_in(sum(computed(random(5000)) * (k + 0.5) for k in range(40)))


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed):
    def program(np, *state):
        rng, state, kept = numpy.random.default_rng(seed), list(state), []
        operations = [
            np.add,
            np.subtract,
            np.multiply,
            np.minimum,
            lambda a, b: np.where(a > b, 1 / a / b / 3, b),
        ]
        body = rng.integers(0, [len(operations), 4, 5], (rng.integers(4, 9), 3))
        for count in range(14):
            for place, (operation, left, right) in enumerate(body):
                operand = 1 + count / 8 if right == 4 else state[right]
                state[place % 3] = operations[operation](state[left], operand) * 0.5 + state[(place - 1) % 3]
            kept += state[:1] * (rng.random() < 0.1)
        return [*state[:3], *kept]

    hosts = [random(1003, seed=each) for each in range(4)]
    got = program(np, *map(computed, hosts))
    np.flush(*got)
    with numpy.errstate(all="ignore"):
        assert_same(got, program(numpy, *hosts), zero_signs=False)


def test_a_loop_that_rolls_up_is_not_cut_for_its_length():
    def program(x, y):
        for k in range(16):
            x = (x + k) / (y * y + x * x + 2) + k / (abs(x) + 1) - y / (x * x + 3) + y / (k + 1 + abs(x))
        return x

    hosts = random(900), random(900, seed=1)
    got = program(*map(computed, hosts))
    assert len(np.explain(got, device="cpu").kernels) == 1 < len(np.explain(got, device="cuda").kernels)
    assert_same(got, program(*hosts))


def oscillate(x, v, steps):
    energy = x * 0
    for _ in range(steps):
        v = v - 0.01 * x * x * x - 0.001 * v
        x = x + 0.01 * v
        energy = energy + v * v
    return x, v, energy


def test_a_long_loop_is_cut_at_one_place_with_all_its_state(no_leftovers):
    hosts = random(900), random(900, seed=1)

    def run(steps):
        x, v = map(computed, hosts)
        with counting() as used:
            got = oscillate(x, v, steps)
        assert_same(got, oscillate(*hosts, steps))
        return used

    run(60)
    used = run(400)
    assert used.kernels_built == 0
    assert used.kernels_launched == 399 // 18  # 19 steps of 7 levels pass 128, and the last one waits


def test_a_loop_whose_step_begins_in_a_helper_is_cut_between_steps(no_leftovers):
    def laplacian(u):
        roll = numpy.roll
        return roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1) - 4 * u

    def run(u, steps):
        for _ in range(steps):
            u = u + 0.1 * laplacian(u)
        return u

    host = random(200, 200)
    np.flush(run(computed(host), 3))
    with counting() as used:
        got = numpy.asarray(run(computed(host), 80))
    assert_same(got, run(host, 80))
    assert (used.kernels_built, used.kernels_launched) == (0, 80)


def test_a_cut_stores_nothing_that_is_only_made_from_the_state(no_leftovers):
    x, kept = computed(random(50_000)), []
    with counting() as used:
        for number in range(100):
            x = x * 0.999 + 0.001
            kept += [x * 2] * (40 < number < 48)
    assert (used.kernels_launched, used.peak_bytes) == (1, x.nbytes)


def test_a_cut_inside_a_statement_is_not_followed_by_more(no_leftovers):
    def program(y):
        def slope(y):
            return y * y * 0.1 - 0.2 * y

        for _ in range(65):
            a = slope(y)
            b = slope(y + 0.05 * a)
            y = y + 0.05 * (a + b)
        return y

    host = random(900) % 1
    with counting() as used:
        got = program(computed(host))
    assert used.kernels_launched == 65 // 12  # so many steps, of 11 levels each, pass 128
    assert_same(got, program(host))


def test_a_cut_at_a_running_total_takes_the_state_that_feeds_it(no_leftovers):
    def program(rate):
        x, total = rate * 0.1, rate * 0
        for _ in range(150):
            x = rate * x * (1 - x)
            total += abs(rate * (1 - 2 * x) + 1) * 3
        return total

    host = abs(random(900)) % 1 + 3
    with counting() as used:
        got = program(computed(host))
    assert used.kernels_launched == 2
    assert_same(got, program(host))


def runge_kutta(slopes, state, steps):
    for _ in range(steps):
        a = slopes(*state)
        b = slopes(*[y + 0.005 * k for y, k in zip(state, a)])
        c = slopes(*[y + 0.005 * k for y, k in zip(state, b)])
        d = slopes(*[y + 0.01 * k for y, k in zip(state, c)])
        state = [y + (i + 2 * j + 2 * k + m) * (0.01 / 6) for y, i, j, k, m in zip(state, a, b, c, d)]
    return state


def lorenz(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def ring(x):
    return [(numpy.roll(x, -1) - numpy.roll(x, 2)) * numpy.roll(x, 1) - x + 8]


def saturating(x, y):
    """Four of these are too heavy to share a kernel with four more."""
    u, v = x / (1 + abs(x)), y / (1 + abs(y))
    return u / (2 + v) - v / (3 + u * u) - x / (4 + u), v / (2 + u) - u / (3 + v * v) - y / (4 + v)


@pytest.mark.parametrize(("slopes", "count", "most"), [(lorenz, 3, 2), (ring, 1, 6), (saturating, 2, 1)])
def test_a_loop_of_helpers_and_comprehensions_is_cut_between_its_steps(
    slopes, count, most, monkeypatch, no_leftovers
):
    hosts = [random(900, seed=each) % 1 for each in range(count)]
    got, keys = kernels_of(monkeypatch, lambda: runge_kutta(slopes, [*map(computed, hosts)], 29))
    assert_same(got, runge_kutta(slopes, hosts, 29))
    assert 0 < len(keys) <= most + (np.ones(1).device != "cpu")


@pytest.mark.any_device
def test_heavy_rounds_need_the_same_kernel_however_many_there_are(monkeypatch, no_leftovers):
    def run(steps):
        return kernels_of(monkeypatch, lambda: runge_kutta(saturating, [np.ones(900), np.zeros(900)], steps))

    (_, first), (got, second) = run(3), run(14)
    assert_same(got, runge_kutta(saturating, [numpy.ones(900), numpy.zeros(900)], 14))
    assert first == second
    assert len(first) == 2  # and the fill


def test_many_species_share_one_kernel():
    def program(*amounts):
        rates = [a * b / (1 + a) for a, b in itertools.pairwise(amounts)]
        return [a + made - used for a, made, used in zip(amounts[1:], rates, rates[1:])]

    hosts = [random(900, seed=each) for each in range(16)]
    got = program(*map(computed, hosts))
    with counting() as used:
        np.flush(*got)
    assert (used.kernels_launched, used.peak_bytes <= len(got) * got[0].nbytes) == (1, True)
    assert_same(got, program(*hosts))


def test_a_glimpse_of_a_heavy_loop_stores_none_of_its_rounds():
    hosts = random(1_200_000) % 1, random(1_200_000, seed=1) % 1
    got = runge_kutta(saturating, [*map(computed, hosts)], 1)[0]
    for _ in range(3):
        got = got / (1 + abs(got)) / (2 + got) / (3 + got)
    reasons = str(np.explain(runge_kutta(saturating, [got, got], 2)[0][:100] + 1))
    assert "later round" not in reasons
    assert "later round" in str(np.explain(*runge_kutta(saturating, [*map(computed, hosts)], 3)))


def test_terms_that_are_listed_and_then_summed_are_not_stored(no_leftovers):
    def program(x):
        return sum([(d := x - k) * d / (1 + d * d) for k in range(200)])

    x = computed(host := random(20_000))
    with counting() as used:
        np.flush(got := program(x))
    assert used.peak_bytes <= 4 * x.nbytes
    assert_same(got, program(host))


def test_a_cut_leaves_the_pairs_that_each_step_reads_unstored(no_leftovers):
    def program(x):
        weights, u = abs(x[:, None] - x), x * 0
        for _ in range(90):
            u = (weights - u).min(1) * 0.5 + u
        return u

    x = computed(host := random(700))
    with counting() as used:
        np.flush(got := program(x))
    assert used.peak_bytes < 20 * x.nbytes
    assert_same(got, program(host))


@pytest.mark.parametrize(("count", "dtype", "streams"), [(8, "f4", True), (9, "f4", False), (9, "f8", True)])
def test_many_results_are_written_past_the_caches_only_in_whole_lines(count, dtype, streams):
    x = computed(random(100).astype(dtype))
    (kernel,) = np.explain(*[x * k for k in range(count)], device="cpu")._kernels
    schedule = Schedule(kernel, target.Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"))
    assert should_stream(schedule, [1 << 22] + [0] * (kernel.sizes - 1)) == streams


def test_a_cut_beneath_a_grid_stores_no_complex_number(no_leftovers):
    def program(x):
        z = x[:, None] + 1j * x
        for _ in range(70):
            z = (z - 1j) * 0.5 + 2
        return z

    x = computed(host := random(40))
    with counting() as used:
        np.flush(got := program(x))
    assert used.kernels_launched <= 4
    assert_same(got, program(host))


def test_states_that_share_no_work_are_cut_apart(monkeypatch, no_leftovers):
    def run(count):
        states = [computed(random(900) % 1) for _ in range(count)]
        for _ in range(300):
            states = [x * 0.9 + 0.1 * x * x for x in states]
        return states

    assert kernels_of(monkeypatch, lambda: run(5))[1] == kernels_of(monkeypatch, lambda: run(1))[1]


def pull(x, np):
    d = x[:, None] - x
    squares = d * d + np.eye(len(x))
    return (d / (squares + 1) * abs(d / squares)).max(1) + squares.min(1)


def euler(np, x, v):
    for _ in range(60):
        v = v + 0.001 * pull(x, np)
        x = x + 0.001 * v
    return x, v


def four_stages(np, x, v):
    return runge_kutta(lambda x, v: (v, pull(x, np)), [x, v], 23)


@pytest.mark.parametrize(("loop", "most"), [(euler, 3), (four_stages, 7)])
def test_the_steps_of_a_loop_over_pairs_share_kernels_and_store_no_pairs(
    loop, most, monkeypatch, no_leftovers
):
    hosts = random(300), random(300, seed=1)
    with counting() as used:
        got, keys = kernels_of(monkeypatch, lambda: loop(np, *map(computed, hosts)))
    assert len(keys) <= most
    assert used.peak_bytes < 40 * hosts[0].nbytes
    assert_same(list(got), list(loop(numpy, *hosts)))


@pytest.mark.parametrize("steps", [12, 40, 70])
def test_a_loop_that_rescales_its_pairs_keeps_no_old_ones(steps, no_leftovers):
    def program(x):
        pairs = 1 + abs(x[:, None] - x)
        for _ in range(steps):
            pairs /= pairs.max(1, keepdims=True)
            pairs /= pairs.max(0)
        return pairs.min(1)

    x = computed(host := random(200))
    with counting() as used:
        np.flush(got := program(x))
    assert used.peak_bytes < 4 * len(x) * x.nbytes
    assert_same(got, program(host))

"""Integer-array indexing, `take`, `roll`, `pad`, `concatenate` and `cumsum`."""

import numpy
import pytest
from guards import guard_pages
from support import agrees, assert_same, computed, counting, lattice, planned, random, squared_distances

import fuselazy
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.schedule import Schedule

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

X = lattice(210, 170, dtype="f8", side=100)
ROWS, COLUMNS = (numpy.random.default_rng(0).integers(-n, n, 250) for n in X.shape)

ONE_KERNEL = {
    "rows": lambda np, x: x[ROWS] + 1,
    "columns of a pending value": lambda np, x: (x * 2)[:, COLUMNS.astype("i2")],
    "pairs": lambda np, x: x[ROWS[:, None], list(COLUMNS)].sum(0),
    "apart": lambda np, x: x.reshape(30, 7, 170)[None, ROWS[:, None] % 30, ::-1, COLUMNS[:40]],
    "with an integer": lambda np, x: x.reshape(7, 30, 170)[3, ..., numpy.tile(COLUMNS, 5)],
    "0-d": lambda np, x: x[None][numpy.array(0), 1:] + 1,
    "take": lambda np, x: np.take(x.T, ROWS, axis=1) - 1,
    "take wrapped": lambda np, x: x.take(ROWS * 7, 0, mode="wrap"),
    "take flat": lambda np, x: x.take(ROWS[:, None] * COLUMNS * 2, mode="clip"),
    "take_along_axis": lambda np, x: np.take_along_axis(x + 1, COLUMNS[None, :], 1),
    "roll": lambda np, x: np.roll(x * 2, 1, 0) + np.roll(x, (-3, 500), (0, 1)),
    "roll of a roll": lambda np, x: np.roll(np.roll(np.roll(x.T, 1, 0), -1, 1), 70, 0),
    "roll flat": lambda np, x: np.roll(x, 1000)[::-3],
    "roll down columns": lambda np, x: np.roll(x, 37, 1).min(0),
    "roll along rows": lambda np, x: np.roll(x > 50, 37, 1).argmax(1),
    "pad": lambda np, x: np.pad(x - 1, [(1, 2), (0, 70)], constant_values=[(1, 2), (3, 4.5)]),
    **{
        f"pad {mode}": lambda np, x, mode=mode: np.pad(x.T, [(3, 1), (2, 100)], mode)
        for mode in ("edge", "wrap", "reflect", "symmetric")
    },
    "stencil on a pad": lambda np, x: (lambda p: p[2:, 1:-1] + p[1:-1, :-2])(np.pad(x.astype("u1"), 1)),
    "concatenate": lambda np, x: np.concatenate([x[:, :1], x.astype("f4") + 1, x[:, :0], x[:, 5::2]], 1) * 2,
    "ghost cells": lambda np, x: np.vstack([(y := np.sqrt(x))[-2:], y, y[0]]) + 1,
    "a roll written out": lambda np, x: np.hstack([x[:, 1::2], x[:, 1:2], x[:, 9::2]]) * 2,
    "slices of other rows": lambda np, x: np.hstack([x[1:], x[:-1, :9]]).T * 2,
    "concatenate ranges": lambda np, x: np.append(np.arange(40_000), x[3] > 9),
    "stack": lambda np, x: np.stack([x, x + 1, -x]).max(1),
    "stack last": lambda np, x: np.stack([np.sqrt(x), x / 3, x], -1),
    "other stacks": lambda np, x: np.vstack([x, x[0]])[1:] + np.hstack([x[:, 1:], x[:, :1]]),
    "dstack": lambda np, x: np.dstack([x.T, x.T]) + 1,
    "column_stack": lambda np, x: np.column_stack([x[:, 0], x]),
    "cumsum": lambda np, x: np.cumsum(x / 7, axis=1),
    "cumsum down columns": lambda np, x: (x * -0.1).cumsum(0),
    "cumprod": lambda np, x: np.cumprod(x.T.astype("i1"), axis=0),
    "running maximum": lambda np, x: np.maximum.accumulate(np.where(x == 99, np.nan, x), 1),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_with_numpys_layout(name):
    x, want = computed(X), ONE_KERNEL[name](numpy, X)
    with counting() as used:
        got = ONE_KERNEL[name](fuselazy, x)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(got, want)
    assert numpy.argsort(got.squeeze().strides).tolist() == numpy.argsort(want.squeeze().strides).tolist()


@pytest.mark.parametrize(
    "name", ["pairs", "roll", "roll down columns", "pad reflect", "concatenate", "cumsum"]
)
def test_on_each_cpu(name, each_cpu):
    agrees(lambda np: ONE_KERNEL[name](np, np.asarray(X)))


def test_a_gather_from_an_expansion_computes_only_what_it_picks_with_the_same_bits():
    x, y = computed(random(300, 20, dtype="f4")), computed(random(400, 20, dtype="f4", seed=1))
    d = fuselazy.sqrt(squared_distances(x, y))
    with counting() as used:
        picked = numpy.array(fuselazy.take_along_axis(d, fuselazy.argkmin(d, 3), 1))
        chosen = numpy.array(d[fuselazy.arange(300), d.argmin(1)])
    assert used.peak_bytes < d.nbytes / 4
    assert_same([picked, chosen], [numpy.array(fuselazy.kmin(d, 3)), picked[:, 0]])


def test_a_write_never_overtakes_the_map_that_reads_it():
    def program(np):
        x = np.asarray(X) + 0
        for _ in range(3):
            x[1:] = np.roll(x, 1, 0)[1:] + x[ROWS[:209]]
            x = np.roll(x, -1, 1)
            getattr(np, "flush", list)()
        return x

    agrees(program)


def test_new_shifts_widths_and_indices_compile_nothing():
    x = computed(X)

    def run(n):
        fuselazy.flush(
            fuselazy.roll(x, n - 2, 1)[ROWS + n * (ROWS < 0)], fuselazy.pad(x, n + 5, constant_values=n)
        )

    run(1)
    with counting() as used:
        for n in range(2, 6):
            run(n)
    assert used.kernels_built == 0


def test_many_or_costly_pieces_are_written_in_place():
    def program(np):
        x = np.asarray(X)
        return np.concatenate([x + n for n in range(12)], 1), np.stack([x % 3, x // 7, x % 5])

    with counting() as used:
        got = program(fuselazy)
        fuselazy.flush(got)
    assert used.fallbacks == 0
    assert_same(got, program(numpy))


def test_long_sums_and_awkward_scans():
    def program(np):
        x = np.asarray(X)
        return x.cumsum(), np.cumsum(x > 3, dtype="u1"), x.reshape(2, -1).T.cumsum(0), x[:, None].cumsum(1)

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


@pytest.mark.parametrize(
    "terms",
    [
        lambda np, x: np.exp(x / 50),
        lambda np, x: (x.astype("f4") / 7)[:, :5:-1],
        lambda np, x: np.sqrt(np.roll(x, 3, 1)) > 5,
        lambda np, x: np.pad(x.astype("u1"), 2, "reflect") // 3,
        lambda np, x: x / (x.max(0) + 1j),
        lambda np, x: np.where(x > 50, np.arange(x.shape[1]), 0),
    ],
)
def test_costly_terms_of_a_scan_have_the_bits_that_they_have_alone(terms, each_cpu):
    x = computed(X)
    want = numpy.array(terms(fuselazy, x))
    assert_same(terms(fuselazy, x).cumsum(1), want.cumsum(1))


def test_a_few_elements_of_a_large_array_need_no_kernel_and_hold_nothing():
    x = fuselazy.asarray(X, device="cpu")
    with counting() as used:
        picked = x[[1, 2], [3, -4]], x.take([5, 6]), x[numpy.array(1), numpy.array(2)]
    assert (used.kernels_launched, used.fallbacks) == (0, 0)
    assert_same(picked, (X[[1, 2], [3, -4]], X.take([5, 6]), X[1, 2]))


@pytest.mark.parametrize(
    "call",
    [
        lambda np, x: x[np.append(ROWS, 210)],
        lambda np, x: x[None, :, np.append(COLUMNS, -171)],
        lambda np, x: x[(x * 3).astype(int)],
        lambda np, x: x[x.astype("u8") - 211],
        lambda np, x: x[:99][x.argmax(0)],
        lambda np, x: x[ROWS, COLUMNS[1:]],
        lambda np, x: x[ROWS, 170],
        lambda np, x: x[ROWS, 0, 0],
        lambda np, x: x[x],
        lambda np, x: x.take(ROWS * 2, 0),
        lambda np, x: np.take_along_axis(x, ROWS[None] * 2, 1),
        lambda np, x: np.roll(x, 1, 2),
        lambda np, x: np.roll(x, (1, 2, 3), (0, 1)),
        lambda np, x: np.pad(x, -1),
        lambda np, x: np.pad(x, 1, "edge", constant_values=1),
        lambda np, x: np.pad(x.astype(int), 1, constant_values=np.nan),
        lambda np, x: np.concatenate([x, x.T]),
        lambda np, x: np.concatenate([x, x], dtype=int),
        lambda np, x: np.stack([x, x[1:]]),
        lambda np, x: x.cumsum(2),
    ],
)
def test_errors_are_numpys_on_the_same_line(call):
    with pytest.raises((IndexError, TypeError, ValueError)) as expected:
        call(numpy, X + 0)
    with pytest.raises(expected.type) as raised:
        call(fuselazy, fuselazy.asarray(X) + 0)
    assert str(raised.value) == str(expected.value)


def random_map(np, rng, x):
    axis = int(rng.integers(x.ndim))
    n = x.shape[axis]
    key = (slice(None),) * axis
    match rng.integers(11):
        case 0:
            return np.roll(x, rng.integers(-n, n + 1), axis)
        case 1:
            mode = rng.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
            return np.pad(x, rng.integers(0, 3, (x.ndim, 2)), str(mode))
        case 2:
            return np.concatenate([x[(*key, slice(rng.integers(n), None))] + 1, x], axis)
        case 3:
            return x[(*key, rng.integers(-n, n, rng.choice([1, 3, 20])))]
        case 4:
            return x.transpose(rng.permutation(x.ndim))[(*key, slice(None, None, rng.choice([-1, 2, -3])))]
        case 5:
            return x.cumsum(axis, x.dtype) % 7
        case 6:
            return np.take_along_axis(x, x.argmin(axis, keepdims=True), axis) + x
        case 7:
            return x.max(axis, keepdims=True) + np.arange(rng.choice([3, 40]), dtype=x.dtype).reshape(
                -1, *[1] * (x.ndim - 1 - axis)
            )
        case 8 | 9:
            ends = [*rng.integers(n, size=2), None]
            parts = [slice(rng.choice(ends), rng.choice(ends), rng.choice([1, 1, 1, 2])) for _ in range(2)]
            return np.concatenate([x[(*key, part)] for part in (parts[0], slice(None), parts[1])], axis)
    return np.stack([x, x * 2], axis).sum(int(rng.integers(x.ndim + 1)), x.dtype)


def test_random_chains(pytestconfig, all_lazy):
    for seed in range(pytestconfig.getoption("programs") // 4):

        def program(np, seed=seed):
            rng = numpy.random.default_rng(seed)
            shape = rng.choice([1, 2, 3, 7, 35, 70], rng.integers(1, 4)).tolist()
            x = np.asarray(lattice(*shape[:2], *[3] * (len(shape) > 2), dtype=rng.choice(["u1", "f4", "i8"])))
            for _ in range(4):
                x = random_map(np, rng, x)
            return seed, x

        agrees(program)


def shifted_along(np, rng, x):
    axis = int(rng.integers(x.ndim))
    key, n = (slice(None),) * axis, x.shape[axis]
    match rng.integers(4):
        case 0:
            widths = [rng.integers(0, 3, 2) * (each == axis) for each in range(x.ndim)]
            return np.pad(x, widths, str(rng.choice(["constant", "edge", "wrap", "symmetric"])))
        case 1:
            return np.concatenate([x[(*key, slice(-1, None))], x, x[(*key, slice(1))]], axis)
    return np.roll(x, int(rng.integers(-n, n + 1)), axis)


def test_random_shifts_of_shifts(pytestconfig, all_lazy):
    for seed in range(pytestconfig.getoption("programs") // 6):

        def program(np, seed=seed):
            rng = numpy.random.default_rng(seed)
            x = np.asarray(lattice(*rng.choice([1, 5, 5, 18], rng.integers(2, 4)).tolist(), dtype="f4"))
            for _ in range(3):
                x = shifted_along(np, rng, x).transpose(rng.permutation(x.ndim))
            return seed, x

        agrees(program)


@pytest.mark.parametrize(
    "nothing_moved",
    [
        lambda np, x: np.roll(x, 0, 1),
        lambda np, x: np.concatenate([x]),
        lambda np, x: np.pad(x, 0),
        lambda np, x: np.tile(x, 1),
        lambda np, x: np.take_along_axis(x, numpy.zeros(x.shape, int), 1),
    ],
)
def test_a_map_that_moves_nothing_still_copies_shared_memory(nothing_moved):
    host = numpy.ones((200, 1, 300))
    copy = nothing_moved(fuselazy, fuselazy.asarray(host, copy=False))
    host += 1
    assert_same(copy, host - 1)


def test_shifts_that_happen_to_be_equal_need_no_kernel_of_their_own():
    host = numpy.arange(60_000.0).reshape(200, 300)
    x = fuselazy.asarray(host)
    for attempt, (a, b, c) in enumerate([(1, 2, 3), (5, 5, 5), (0, 0, 7), (200, 300, -1)]):
        with counting() as used:
            got = numpy.asarray(fuselazy.roll(x, (a, b), (0, 1)) + fuselazy.roll(x, c, 1))
        assert not attempt or not used.kernels_built
        assert_same(got, numpy.roll(host, (a, b), (0, 1)) + numpy.roll(host, c, 1))


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ([0, 300], 1, IndexError),
        ([0, -1], 256, OverflowError),
        ([0, -1], numpy.nan, ValueError),
        ([2**63], 1, IndexError),
        ([numpy.uint64(1), -1], 1, IndexError),
    ],
)
def test_a_bad_write_through_a_list_changes_nothing(key, value, error):
    for module in numpy, fuselazy:
        u = module.ones((300, 300), "uint8") + 1
        with pytest.raises(error):
            u[key] = value
        assert (u == 2).all()


@pytest.mark.parametrize("turn", [lambda x: x, numpy.transpose, lambda x: x[::-1]])
def test_rolls_of_a_rolled_formula_share_one_kernel(turn):
    def program(np, x, first, second):
        return np.roll(turn(np.roll(x, (first, second), (0, 1)) - x), (second, 2 - first), (0, 1))

    x = computed(X)
    fuselazy.flush(program(fuselazy, x, 1, 1))
    with counting() as used:
        for steps in (0, 0), (1, -1), (-1, 1), (100, 109), (100, 110), (100, 111), (209, 169), (-500, 7):
            assert_same(program(fuselazy, x, *steps), program(numpy, X, *steps))
    assert (used.kernels_launched, used.kernels_built) == (8, 0)


@pytest.mark.parametrize("count", [1, 9, 700])
def test_looking_ahead_for_picked_rows_stays_within_the_indices(count, all_lazy):
    table, i = random(50, 21), numpy.arange(count) * 7 % 100 - 50
    with guard_pages():
        got = fuselazy.asarray(table)[computed(i)] * 2
        assert count == 1 or Schedule(planned(got)[0].kernel, target.host()).picked_rows
        assert_same(got, table[i] * 2)


@pytest.mark.parametrize(
    "program", [lambda np, x: x[:, ROWS % 170] * 2, lambda np, x: np.pad(x, 2, "wrap").T.copy()]
)
def test_gathers_that_are_read_down_their_columns_go_by_tiles(program):
    host = random(1100, 170)
    with guard_pages():
        got = program(fuselazy, computed(host))
        assert Schedule(planned(got)[0].kernel, target.host()).crossing
        assert_same(got, program(numpy, host))


def test_picked_rows_beside_a_transposed_operand():
    table, x = random(100, 64), numpy.asfortranarray(random(40, 50, 64))
    i = numpy.arange(2000).reshape(40, 50) * 7 % 100
    assert_same(computed(table)[computed(i)] + computed(x), table[i] + x)


def test_a_sum_over_picked_columns_finishes_each_row_while_it_is_in_cache():
    host, order = (random(3000, 300) * 9).round(), numpy.random.default_rng(0).permutation(300)
    sums = computed(host)[:, order].sum(1)
    (lowered,) = planned(sums)
    assert not Schedule(lowered.kernel, target.host()).is_tiled
    assert_same(sums, host[:, order].sum(1), zero_signs=False)


def around(p):
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


def shifted_by_rows_of_zeros(np, u):
    row, column = np.zeros((1, u.shape[1])), np.zeros((len(u), 1))
    down = np.vstack([u[1:], row]) + np.vstack([row, u[:-1]])
    return down + np.hstack([u[:, 1:], column]) + np.hstack([column, u[:, :-1]])


def shifted_into_zeros(np, u):
    north, south, west, east = (np.zeros_like(u) for _ in range(4))
    north[1:], south[:-1], west[:, 1:], east[:, :-1] = u[:-1], u[1:], u[:, :-1], u[:, 1:]
    return north + south + west + east


NEIGHBOURS_AT_FIXED_EDGES = {
    "zeros": lambda np, u: around(np.pad(u, 1)),
    "a number for each side": lambda np, u: around(np.pad(u, 1, constant_values=((1, 2), (3, 4)))),
    "nine points": lambda np, u: sum(
        p[i : i + len(u), j : j + u.shape[1]] for p in [np.pad(u, 1)] for i in range(3) for j in range(3)
    ),
    "a difference": lambda np, u: np.diff(u, axis=0, prepend=0) - np.diff(u, axis=1, append=2),
    "rows of zeros": shifted_by_rows_of_zeros,
    "writes into zeros": shifted_into_zeros,
}


@pytest.mark.parametrize("neighbours", NEIGHBOURS_AT_FIXED_EDGES.values(), ids=NEIGHBOURS_AT_FIXED_EDGES)
@pytest.mark.parametrize("steps", [1, 9])
def test_a_stencil_with_fixed_edges_takes_a_kernel_for_each_step(neighbours, steps):
    def program(np, u):
        for _ in range(steps):
            u = u + 0.1 * (neighbours(np, u) - 4 * u)
        return u

    start = computed(X)
    with counting() as used:
        got = program(fuselazy, start)
        fuselazy.flush(got)
    assert used.kernels_launched <= steps
    assert steps > 1 or used.peak_bytes < 1.1 * X.nbytes
    assert_same(got, program(numpy, X))

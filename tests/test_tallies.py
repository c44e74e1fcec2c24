"""`bincount`, `add.at` and the histograms."""

import random as choosing
import types

import numpy
import pytest
from guards import guard_pages
from programs import as_if_large
from support import agrees, assert_same, computed, counting, lattice, random, special_values

import fuselazy as np
from fuselazy.frontend.routines import distinct, samples, tallies

MANY = samples.MIN_ELEMENTS + 37
INF = numpy.inf
BINS = {
    "a number": (37, (-2, 3)),
    "one": (1, (0, 1)),
    "tenths": (30, (0.1, 3.1)),
    "double bounds": (50, (numpy.float64(-0.3), numpy.float64(2.9))),
    "far from zero": (20, (1000, 1000.01)),
    "linspace": (numpy.linspace(-2, 3, 41), None),
    "arange": (numpy.arange(-1, 2.05, 0.1), None),
    "float32": (numpy.linspace(0, 1, 11, dtype="f4"), None),
    "nearly even": (numpy.arange(11) / 10, None),
    "geometric": (numpy.logspace(-9, 1, 70), None),
    "repeats": ([-1, 0, 0, 1, 2, 2], None),
    "infinite ends": ([-INF, 0.1, 7.25, INF], None),
    "large integers": (numpy.array([-(2**63), 2**62, 2**62 + 1, 2**63 - 1]), None),
}


@pytest.fixture
def any_size(monkeypatch, all_lazy):
    monkeypatch.setattr(tallies, "MIN_FLATTENED", 0)
    for module in (samples, tallies):
        monkeypatch.setattr(module, "MIN_ELEMENTS", 2)
    monkeypatch.setattr(tallies, "ELEMENTS_PER_PLACE", 0.001)


def fuses(program, rtol=0.0):
    with counting() as used:
        agrees(program, rtol)
    assert used.fallbacks == 0


def whole(*shape, top=9, seed=0):
    return numpy.random.default_rng(seed).integers(top, size=shape)


def added(np, a, indices, amounts, name="add"):
    a = np.array(a)
    assert getattr(np, name).at(a, indices, amounts) is None
    return a


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize(("bins", "bounds"), BINS.values(), ids=BINS)
def test_values_at_and_beside_the_edges_go_to_numpys_bins(bins, bounds, dtype, any_size):
    with numpy.errstate(all="ignore"):
        near = numpy.histogram_bin_edges(numpy.zeros(1, dtype), bins, bounds).astype(dtype)
        sides = [numpy.nextafter(near, end) for end in (-INF, INF)] if "f" in dtype else [near - 1, near + 1]
    host = numpy.concatenate([near, *sides, special_values(dtype), (3 * random(99)).astype(dtype)])
    fuses(lambda np: np.histogram(np.asarray(host), bins, bounds))


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "i4"])
def test_a_histogram_finds_its_own_range(dtype, each_cpu):
    host = (abs(random(MANY)) * 50).astype(dtype)
    fuses(
        lambda np: (np.histogram(np.asarray(host), 23), np.histogram(host + np.zeros(1, dtype), density=True))
    )


def distances(np, points):
    return np.sqrt(((points[:, None] - points) ** 2).sum(-1))


@pytest.mark.parametrize("features", [3, 9])
@pytest.mark.parametrize(
    "part", [lambda d: d, lambda d: d.ravel(), lambda d: d[d > 0]], ids=["all", "flat", "masked"]
)
def test_a_histogram_of_distances_stores_no_matrix(part, features, no_leftovers):
    host = lattice(700, features, dtype="f8")
    points = computed(host)
    for bounds, kernels in [((0, 5), 1), (None, 2)]:
        with counting() as used:
            got = np.histogram(part(distances(np, points)), 40, bounds)
        assert_same(got, numpy.histogram(part(distances(numpy, host)), 40, bounds))
        assert used.fallbacks == 0 and used.peak_bytes < 20_000
        assert used.kernels_launched == kernels or features > 4  # a row's extremes may then come first


@pytest.mark.gpu
@pytest.mark.parametrize("features", [3, 9])
def test_on_a_gpu_it_stores_only_tables(features, no_leftovers):
    host = lattice(700, features, dtype="f8")
    d, want = distances(np, computed(host)), distances(numpy, host)
    with counting() as used:
        got = np.histogram(d[d > 0], 40, (0, 5))
    assert_same(got, numpy.histogram(want[want > 0], 40, (0, 5)))
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes < want.nbytes / 10


@pytest.mark.gpu
@pytest.mark.parametrize("top", [2, 5000, tallies.SHORT_TABLE + 9])
def test_on_a_gpu_weights_repeat_bit_for_bit(top, any_size):
    labels, weights = whole(MANY // 4, top=top), random(MANY // 4) ** 2
    with counting() as used:
        answers = [numpy.array(np.bincount(computed(labels), computed(weights))) for _ in range(2)]
    assert used.fallbacks == 0
    assert_same(*answers)
    assert_same(answers[0], numpy.bincount(labels, weights), rtol=1e-13)


@pytest.mark.gpu
def test_a_result_is_where_its_samples_are(any_size):
    labels = np.asarray(whole(5000), device="cpu")
    results = np.bincount(labels), *np.histogram(labels), *np.histogram2d(labels, labels)
    assert {each.device for each in results} == {"cpu"}
    labels = labels.to_device("cuda:0")
    with np.config(device="cpu"):
        assert np.bincount(labels).device == np.histogram(labels)[0].device == "cuda:0"


def test_the_few_values_that_a_mask_leaves_are_picked_out():
    x = computed(host := random(MANY))
    with counting() as used:
        assert_same(np.histogram(x[x > 2]), numpy.histogram(host[host > 2]))
    assert used.kernels_launched == 1


@pytest.mark.any_device
def test_other_sizes_and_bins_compile_nothing():
    np.histogram(computed(random(MANY)) * 2, 10, (0, 1))
    x = computed(random(2 * MANY))
    with counting() as used:
        np.histogram(x * 3, 5000, (-2, 7))
    assert (used.kernels_launched, used.kernels_built) == (1, 0)


@pytest.mark.any_device
def test_weights_and_grids():
    table, weights = random(MANY, 3), whole(MANY) - 2.0

    def program(np):
        t, w = np.asarray(table), np.asarray(weights)
        x, y, _ = t.T
        return (
            np.histogram(x, 9, weights=w.astype("f4")),
            np.histogram(x[y > 0], [-1, 0, 0.5], weights=w[y > 0], density=True),
            np.histogram2d(x, y.astype("f4"), (4, 50)),
            np.histogram2d(x, y, np.asarray([-1, 0, 0.2, 2]), weights=w > 1),
            np.histogramdd(t, (3, [0, 1, 3], 5), [(0, 1), None, (-1, 1)], density=True),
        )

    fuses(program)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8"])
@pytest.mark.parametrize("top", [2, 5000])
def test_bincount(dtype, top, each_cpu):
    labels, weights = whole(MANY, top=top).astype(dtype), whole(MANY, seed=1) * -0.5

    def program(np):
        x, w = np.asarray(labels), np.asarray(weights)
        return np.bincount(x), np.bincount(x, w, 6000), np.bincount(x[w < -2])

    fuses(program)


@pytest.mark.parametrize(("dtype", "least"), [("?", 0), ("i1", -128), ("u4", 2**32 - 256), ("i8", -(2**63))])
def test_unique_counts_labels(dtype, least):
    labels = (whole(MANY * 2, top=86) * 3 + least).astype(dtype).reshape(2, -1).T

    def program(np):
        x = np.asarray(labels)
        return np.unique(x), np.unique(x, return_counts=True), np.unique(x[:, 0] ^ x[:, 1] ^ x[:, 0], 0, 1, 1)

    fuses(program)
    agrees(lambda np: np.unique(np.asarray(labels), return_inverse=True))


@pytest.mark.parametrize(
    "options", [{"return_index": True}, {"axis": 0}, {"equal_nan": False}, {"return_counts": True}]
)
def test_other_forms_of_unique(options):
    labels = whole(MANY, top=9)
    for host in labels, labels << 40, labels.astype("u8") - 1, labels * 0.5:
        assert_same(np.unique(computed(host), **options), numpy.unique(host, **options))


@pytest.mark.parametrize(
    ("dtype", "top", "step"), [("?", 2, 1), ("i1", 9, -31), ("u4", 999, 4099), ("i8", 9, 1 << 59)]
)
def test_rows_of_integers_sort_by_packed_keys(dtype, top, step):
    rows = (whole(distinct.MIN_PACKED * 2, 3, top=top) * step).astype(dtype)
    with counting() as used:
        agrees(lambda np: np.unique(np.asarray(rows), axis=0))
        agrees(lambda np: np.unique(np.asarray(rows.T.copy()).T[:, 1:], True, True, True, -2))
        agrees(lambda np: np.lexsort(np.asarray(rows).T))
        agrees(lambda np: np.lexsort((np.asarray(rows)[:, 0], np.asarray(rows[:, 1] > 0))))
    assert used.kernels_launched >= 4


def test_the_inverse_of_unique_rows_outlasts_a_change_to_shared_memory():
    rows = numpy.asarray(x := computed(whole(MANY, 2)))
    want = numpy.unique(rows, axis=0, return_inverse=True)
    with counting() as used:
        got = np.unique(x, axis=0, return_inverse=True)
    rows[:] = 0
    assert_same(got, want)
    assert used.fallbacks == 0


def test_weighted_sums_are_the_same_for_any_number_of_threads():
    labels, weights = whole(4 * MANY), random(4 * MANY) ** 2
    answers = []
    for threads in (1, 2, 5):
        with np.config(num_threads=threads):
            answers.append(numpy.array(np.bincount(computed(labels), computed(weights))))
    assert_same(answers[1:], answers[:2])
    assert_same(answers[0], numpy.bincount(labels, weights), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_add_at(dtype):
    rows, columns = whole(MANY) - 4, whole(MANY, top=3, seed=1)
    start, table = -numpy.zeros((12, 3), dtype), whole(MANY, 3, seed=2)

    def program(np):
        i, j, amounts = np.asarray(rows), np.asarray(columns), np.asarray(table) if "f" in dtype else 3
        return (
            added(np, start[:, 0], i, -2),
            added(np, start, i, amounts),
            added(np, start, i, amounts, "subtract"),
            added(np, numpy.ones((12, 2, 3), dtype), i, numpy.uint8(2), "subtract"),
            added(np, numpy.ones((80_000, 2), dtype), i * 9999, 1),
            added(np, start.T, (j, i), 1),
            added(np, start, (i[:, None], np.arange(2)), True),
        )

    fuses(program)


@pytest.mark.parametrize("name", ["add", "minimum", "fmax"])
def test_at_on_several_axes_reaches_numpy_on_one(name, monkeypatch):
    rows, columns, amounts = whole(MANY) - 4, whole(MANY, top=3, seed=1), whole(MANY, seed=2).astype("i4")
    ranks, call = [], tallies.fallback.call

    def spy(function, args, *more):
        ranks.append(args[0].ndim)
        return call(function, args, *more)

    def program(np):
        a = np.full((3, 12, 4000), 4, "i4")
        view, before = a[:, :, :9], a * 2
        getattr(np, name).at(a[1], (np.asarray(rows), np.asarray(columns)), np.asarray(amounts))
        getattr(np, name).at(a[2], (rows[:, None] // 2, np.arange(2)), amounts[:, None])
        return view, before

    monkeypatch.setattr(tallies, "fallback", types.SimpleNamespace(call=spy))
    got = program(np)
    assert ranks == [1, 1]
    assert_same(got, program(numpy))


@pytest.mark.parametrize(
    ("name", "dtype"), [("add", "f8"), ("subtract", "c16"), ("add", "i8"), ("maximum", "f4")]
)
@pytest.mark.parametrize("row", [(3,), (2, 5)])
def test_at_of_rows_reaches_numpy_on_one_axis_and_has_its_bits(name, dtype, row, monkeypatch):
    rows, amounts = whole(20_000, top=900) - 400, (random(20_000, *row) * 9).astype(dtype)
    ranks, call = [], tallies.fallback.call

    def spy(function, args, *more):
        ranks.append(args[0].ndim)
        return call(function, args, *more)

    def program(np):
        a, i = np.ones((9000, *row), dtype), np.asarray(rows)
        getattr(np, name).at(a, i, np.asarray(amounts) * 2)
        getattr(np, name).at(a, i.reshape(2, -1), a[5])  # which is among those that change
        return a

    monkeypatch.setattr(tallies, "fallback", types.SimpleNamespace(call=spy))
    assert_same(program(np), program(numpy))
    assert ranks == [1, 1]
    with pytest.raises(IndexError, match="index 499 is out of bounds for axis 0 with size 499"):
        getattr(np, name).at(np.ones((499, *row), dtype), rows, amounts)


def test_at_of_many_rows_goes_in_pieces(no_leftovers):
    rows = whole(100_000, top=2000)

    def program(np, a):
        np.maximum.at(a, np.asarray(rows), np.asarray(rows[:, None] % 7).astype("f4"))
        np.minimum.at(a, np.asarray(rows[:20_000]), a[3])
        np.maximum.at(a, np.asarray(rows[:20_000]), np.asarray(random(20_000, 64, seed=1).astype("f4")))
        np.maximum.at(a, np.asarray(rows[: len(a)]), a[::-1])
        np.minimum.at(a, np.asarray(rows[: len(a)]) + 15_000, a.copy()[::-1])
        return a

    host = random(20_000, 64).astype("f4")
    with counting() as used:
        got = program(np, np.asarray(host))
    assert used.peak_bytes < 24 << 20  # all the places would take 49 MiB
    assert_same(got, program(numpy, host))


@pytest.mark.any_device
def test_add_at_is_seen_by_views_and_not_by_earlier_readers():
    def program(np):
        a = np.ones((6, 8000))
        view, before = a[:, :9], a * 2
        np.add.at(a[1], np.asarray(whole(MANY)), 0.5)
        return view, before

    fuses(program)


@pytest.mark.any_device
def test_memory_that_others_share_is_read_and_written_at_once():
    labels, host = whole(MANY), numpy.zeros(9)
    want = numpy.bincount(labels)
    got = np.bincount(labels)
    np.add.at(np.asarray(host, copy=False), labels, 1)
    labels[:] = 0
    assert_same((got, host), (want, want.astype(float)))


@pytest.mark.parametrize(
    "program",
    [
        lambda np, x, i: np.bincount(i - 1),
        lambda np, x, i: np.bincount(x),
        lambda np, x, i: np.bincount(i[None]),
        lambda np, x, i: np.bincount(i, x[1:]),
        lambda np, x, i: np.bincount(i, x * 1j),
        lambda np, x, i: np.bincount(i, minlength=-1),
        lambda np, x, i: np.histogram(x + np.nan),
        lambda np, x, i: np.histogram(x, 0),
        lambda np, x, i: np.histogram(x, 2.5),
        lambda np, x, i: np.histogram(x, [2, 1]),
        lambda np, x, i: np.histogram(x, 4, (1, 0)),
        lambda np, x, i: np.histogram(x, weights=x[None]),
        lambda np, x, i: np.histogram2d(x, x[1:]),
        lambda np, x, i: np.histogramdd([x, x], [3]),
        lambda np, x, i: np.add.at(np.zeros(8), i, 1),
        lambda np, x, i: np.add.at(np.zeros(8), -1 - i, 1),
        lambda np, x, i: np.add.at(np.zeros(9), i, x[1:]),
        lambda np, x, i: np.add.at(np.zeros(9), i, x[None] + x[:2, None]),
        lambda np, x, i: np.add.at(np.zeros(9), (i, i), 1),
        lambda np, x, i: np.add.at(np.zeros(9), i),
        lambda np, x, i: np.minimum.at(np.zeros((9, 8)), (i, i), x),
    ],
)
def test_errors_are_numpys(program):
    hosts = random(MANY), whole(MANY)
    with pytest.raises(Exception) as raised:
        program(numpy, *hosts)
    with pytest.raises(raised.type) as ours:
        program(np, *map(computed, hosts))
    assert str(ours.value) == str(raised.value)


@pytest.mark.any_device
def test_unusual_forms_give_numpys_answers():
    hosts = random(MANY), whole(MANY)

    def program(np):
        x, i = map(np.asarray, hosts)
        return (
            np.histogram(x[x > 99]),
            np.histogram(x * 0),
            np.histogram(x, "sturges"),
            np.histogram(x, np.asarray(4)),
            np.histogram(x, 4, (0.1, numpy.float64(0.7))),
            np.histogram(x.astype("f4"), 4, (0.1, numpy.float64(0.7))),
            np.histogram(x.astype("f2"), 4),
            np.histogram(i, 4, weights=i),
            np.histogram(i + 2**60, 1, (0, 2**60 + 4)),
            np.histogram(numpy.ma.masked_less(hosts[0], 0), 4),
            np.histogram(x, [0]),
            np.histogram(x.astype("f4"), 2**23, map(float, "01"))[0][:9],
            np.histogram(1e-310 + i * 1e-323, 1000, (1e-310, 1.0000000001e-310)),
            np.bincount((i % 9)[x > 99], x[x > 99], 9),
            np.histogram(x, edges := np.array([0.0, 1, 2]))[1] is edges,
            np.bincount(i * 100_000),
            added(np, numpy.zeros(9, int), i, i + 2**55),
            added(np, numpy.zeros(9, "u1"), i, 1),
        )

    agrees(program)


def random_tally(np, seed):
    """Of formulas that mix broadcasts, transposes, rolls, reductions and writes."""
    pick = choosing.Random(seed)
    n, m, features = pick.choice([2, 5, 37, 70]), pick.choice([3, 16, 41, 130]), pick.choice([2, 3, 7])

    def term():
        a, x, y = (
            np.asarray(whole(*s, seed=pick.randrange(99))) for s in [(n, m), (n, features), (m, features)]
        )
        match pick.randrange(8):
            case 0:
                return abs(x[:, None] - y).sum(-1)
            case 1:
                return np.roll(a, 1, pick.randrange(2)) + x[:, :1]
            case 2:
                return np.asfortranarray(a)[::-1] + y[:, 0]
            case 3:
                return a.max(pick.randrange(2), keepdims=True) - a
            case 4:
                (b := a + 1)[1:, 1:] += a[:-1, :-1]
                return b
            case 5:
                return np.broadcast_to(y[:, 0], (n, m))
            case 6:
                return np.pad(a, 1, "reflect")[:-2, 2:]
        return a.astype(pick.choice(["u1", "i4"]))

    values, other = term(), term()
    match pick.randrange(5):
        case 0:
            return np.bincount(values.ravel(), pick.choice([None, other.ravel()]), pick.choice([0, 1500]))
        case 1:
            return np.histogram(
                values / 2, pick.choice([3, 1100]), pick.choice([None, (1, 3)]), weights=other / 4
            )
        case 2:
            return np.histogram(values[other > 3], [0, 1, 2.5, 6])
        case 3:
            return np.histogram2d(values.ravel(), other.ravel(), 4)
    return added(np, np.ones((70, m)), values[:, 0], other)


@pytest.mark.any_device
def test_random_tallies_between_guard_pages(any_size, each_cpu, request):
    seeds = range(request.config.getoption("programs") // 4)
    with as_if_large(), guard_pages(), counting() as used:
        for seed in seeds:
            assert_same(random_tally(np, seed), random_tally(numpy, seed))
    assert used.fallbacks < len(seeds) / 10

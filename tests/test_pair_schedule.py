"""Pairwise kernels of every shape. Whole numbers keep sums exact, so results must equal NumPy's."""

import numpy
import pytest
from guards import guard_pages
from support import agrees, assert_same, computed, counting, kernels_of, lattice, planned, random
from support import squared_distances as distances

import fuselazy
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.backends.cpu.target import host
from fuselazy.runtime.cpu import Cpu

pytestmark = pytest.mark.usefixtures("no_leftovers", "all_lazy")

PROGRAMS = {
    "argmin": lambda np, x, y: distances(x, y).argmin(-1),
    "down columns": lambda np, x, y: (distances(x, y) % 7).sum(-2),
    "matrix": lambda np, x, y: distances(x, y) + 1,
    "total": lambda np, x, y: (distances(x, y) % 3).sum((-2, -1)),
    "chamfer": lambda np, x, y: distances(x, y).min(-1).sum(-1),
    "forces": lambda np, x, y: (
        (x[..., :, None, :] - y[..., None, :, :]) * (distances(x, y) % 3)[..., None]
    ).sum(-2),
    "two passes": lambda np, x, y: (lambda d: d - d.min(-1, keepdims=True))(distances(x, y)),
    "own norms": lambda np, x, y: (
        (x * x).sum(-1)[..., None]
        + (y * y).sum(-1)[..., None, :]
        - 2 * (x[..., None, :] * y[..., None, :, :]).sum(-1)
    ).max(-1),
    "signed too": lambda np, x, y: (lambda d: (abs(d) + d * d + d).sum(-1).argmax(-1))(
        x[..., :, None, :] - y[..., None, :, :]
    ),
    "hamming": lambda np, x, y: ((x[..., None, :] > 2) != (y[..., None, :, :] > 2)).sum(-1).argmin(-1),
}
SHAPES = {
    "xyz": ((131, 3), (203, 3)),
    "features": ((67, 19), (90, 19)),
    "batches": ((2, 3, 45, 6), (3, 37, 6)),
    "few rows": ((9, 7), (3001, 7)),
}


def run(program, shapes, dtype="float32"):
    hosts = [lattice(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    with counting() as used:
        agrees(lambda np: program(np, *map(np.asarray, hosts)))
    assert used.fallbacks == 0
    return used


@pytest.mark.any_device
@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, shapes):
    run(PROGRAMS[name], SHAPES[shapes])


@pytest.mark.parametrize("name", ["argmin", "matrix", "forces", "hamming"])
def test_features_on_each_cpu(name, each_cpu):
    run(PROGRAMS[name], SHAPES["features"], "float64")


@pytest.mark.parametrize("width", [1, 2, 4, 5, 16, 17, 100, 1000])
def test_widths_are_one_kernel(width):
    for name in ("argmin", "down columns"):
        assert run(PROGRAMS[name], [(70, width), (150, width)]).kernels_launched == 1


@pytest.mark.any_device
@pytest.mark.parametrize(("rows", "others", "columns"), [(70, 150, 5), (40, 60, 1100), (6, 30_000, 9)])
def test_a_product_with_many_columns(rows, others, columns):
    def program(np, x, y, v):
        return ((distances(x, y) % 3)[:, :, None] * v).sum(1)

    run(program, [(rows, 3), (others, 3), (others, columns)])


@pytest.mark.any_device
def test_a_sum_over_features_has_the_same_bits_in_every_kernel():
    x, y = (computed(random(n, 37, dtype="f4", seed=n)) for n in (150, 170))
    d = distances(x, y)
    assert (d.min(1).size, d.min(0).size) == (150, 170)
    found = [numpy.array(each) for each in (d.min(1), d.min(0), fuselazy.kmin(d, 1)[:, 0], d.max())]
    whole = numpy.array(d)
    assert_same(found, [whole.min(1), whole.min(0), whole.min(1), numpy.array(whole.max())])


def kernel_of(array):
    (lowered,) = planned(array)
    return lowered


def test_the_columns_of_a_product_share_the_work_of_each_pair():
    x, v = computed(random(500, 3)), computed(random(500, 12))
    for product in (fuselazy.exp(-distances(x, x)) @ v, v.T @ fuselazy.exp(-distances(x, x))):
        kernel = kernel_of(product).kernel
        assert [kernel.values[number].operation for number in Schedule(kernel, host()).shared] == ["exp"]


@pytest.mark.parametrize(("rows", "others"), [(300, 500), (8, 200_000), (200_000, 40)])
def test_a_total_over_distances_gives_the_lanes_to_rows(rows, others):
    hosts = lattice(rows, 3), lattice(others, 3, seed=1)
    total = (distances(*map(computed, hosts)) < 9).sum(keepdims=True)
    kernel, sizes, _, _ = kernel_of(total)
    assert sizes[kernel.rows] == (rows if others < 1000 else others)
    assert_same(total, (distances(*hosts) < 9).sum(keepdims=True))


@pytest.mark.any_device
@pytest.mark.parametrize("shapes", [[(131, 6), (97, 6)], [(20, 3), (900, 3)], [(2, 40, 3), (2, 50, 3)]])
def test_the_first_of_the_closest_pairs(shapes):
    hosts = [lattice(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    for nans in 0, 2:
        hosts[1][..., 30 : 30 + nans, 1] = numpy.nan
        d, want = distances(*map(computed, hosts)), distances(*hosts)
        with counting() as used:
            got = d.argmin(), d.swapaxes(-1, -2).argmax(keepdims=True)
            assert_same(got, (want.argmin(), want.swapaxes(-1, -2).argmax(keepdims=True)))
        assert used.peak_bytes < want.nbytes
    with counting() as used:
        assert (d[..., None] * [1, -2]).argmin() == (want[..., None] * [1, -2]).argmin()
    assert used.peak_bytes < want.nbytes


def test_a_search_of_very_many_short_rows_stores_nothing():
    hosts = lattice(1_100_000, side=999), lattice(5, side=9999)
    x, y = map(computed, hosts)
    with counting() as used:
        assert abs(x[:, None] - y).argmax() == abs(hosts[0][:, None] - hosts[1]).argmax()
    assert used.peak_bytes < 4096


READERS = {
    "a total": lambda np, d, x, y: [(least := d.min(1)).max(keepdims=True), least],
    "a total of vectors": lambda np, d, x, y: [(f := (d[..., None] * y[:, :3]).sum(1)).max(keepdims=True), f],
    "a lookup": lambda np, d, x, y: [x - y[d.argmin(1)]],
    "a total after a lookup": lambda np, d, x, y: [(x - y[d.argmin(1)]).max(keepdims=True)],
    "a weighted mean": lambda np, d, x, y: [(d @ y) / (d + 1).sum(1, keepdims=True)],
    "a scan": lambda np, d, x, y: [d.min(1).cumsum()],
    "a triangle": lambda np, d, x, y: [d[np.triu_indices(len(y), 1)]],
}


@pytest.mark.any_device
@pytest.mark.parametrize("name", READERS)
def test_pairs_keep_their_lanes_whatever_reads_them(name):
    hosts = lattice(131, 10), lattice(97, 10, seed=1)
    x, y = map(computed, hosts)
    got = READERS[name](fuselazy, distances(x, y), x, y)
    steps = planned(got[0])
    kernels = [lowered.kernel for lowered in steps]
    squaring = [each for each in kernels if any(getattr(v, "operation", "") == "square" for v in each.values)]
    assert squaring and all(each.rows is not None for each in squaring)
    fuselazy.flush(got[0])
    assert_same(got, READERS[name](numpy, distances(*hosts), *hosts))


def test_passes_over_a_stored_row_share_copies_of_the_points(each_cpu):
    def program(x, y):
        return (d := distances(x, y)) - d.min(-1, keepdims=True)

    for rows, others in (50, 45), (33, 2100):
        hosts = lattice(2, rows, 3), lattice(2, others, 3, seed=1)
        with guard_pages():
            got = program(*map(computed, hosts))
            assert len(Schedule(kernel_of(got).kernel, host()).straightened) >= 3
            assert_same(got, program(*hosts))


@pytest.mark.any_device
@pytest.mark.parametrize(("rows", "others"), [(70, 6), (70, 31), (70, 32), (6, 70), (70, 133)])
def test_a_stored_matrix_gives_the_lanes_to_a_long_side(rows, others):
    hosts = lattice(rows, 17), lattice(others, 17, seed=1)
    with guard_pages():
        matrix = distances(*map(computed, hosts))
        kernel, sizes, _, _ = kernel_of(matrix)
        assert sizes[kernel.rows] == (rows if others < 32 else others)
        assert_same(matrix, distances(*hosts))


@pytest.mark.parametrize("shapes", [((37, 3), (4101, 3)), ((2, 5, 2), (2, 2049, 2))])
def test_a_stored_matrix_copies_its_points_once_for_many_rows(shapes, each_cpu):
    x, y = (computed(lattice(*shape)) for shape in shapes)
    assert len(Schedule(kernel_of(distances(x, y) < 9).kernel, host()).straightened) == shapes[0][-1]
    with guard_pages():
        run(lambda np, x, y: distances(x, y) < 9, shapes)


def test_each_lane_has_a_sliding_window_of_two_axes():
    image = lattice(60, 70, dtype="u1", side=256)
    got, want = (
        np.lib.stride_tricks.sliding_window_view(np.asarray(image), (5, 7)).max((2, 3))
        for np in (fuselazy, numpy)
    )
    assert [loop.across for loop in kernel_of(got).kernel.loops] == [False]
    assert_same(got, want)


@pytest.mark.parametrize(("rows", "others"), [(200_000, 20), (1, 2_000_000), (40, 200_000)])
@pytest.mark.parametrize("width", [3, 32])
@pytest.mark.parametrize("reduce", [lambda d: d.sum(1), lambda d: fuselazy.argkmin(d, 5)])
def test_there_are_tasks_for_many_threads_whichever_side_is_large(rows, others, width, reduce):
    x, y = (fuselazy.broadcast_to(computed(random(n, 1)), (n, width)) for n in (rows, others))
    kernel, sizes, _, _ = kernel_of(reduce(distances(x, y)))
    assert Cpu().templates(kernel)(sizes).useful_threads >= 16


@pytest.mark.parametrize("width", [3, 32])
@pytest.mark.parametrize(
    "reduce", [lambda d: d.std(keepdims=True), lambda d: d.min(2).mean(1) + d.min(1).mean(1)]
)
def test_totals_that_follow_each_other_all_have_many_tasks(width, reduce):
    x, y = (computed(random(1, n, width, seed=n)) for n in (2000, 2100))
    steps = planned(reduce(distances(x, y)))
    threads = [Cpu().templates(lowered.kernel)(lowered.sizes).useful_threads for lowered in steps]
    assert sum(count >= 16 for count in threads) == 2  # one for each pass over the pairs


@pytest.mark.parametrize("reduce", [lambda d: d.min(1).mean(keepdims=True), lambda d: d.std(1)])
def test_a_few_long_rows_have_many_tasks(reduce):
    x, y = computed(random(40, 3)), computed(random(100_000, 3))
    first, _ = planned(reduce(distances(x, y)))
    assert Cpu().templates(first.kernel)(first.sizes).useful_threads >= 16


@pytest.mark.parametrize("width", [3, 40])
def test_results_do_not_depend_on_the_threads(width):
    x, y = computed(random(50, width)), computed(random(30_000, width, seed=1))
    results = []
    for threads in (1, 2, 7):
        with fuselazy.config(num_threads=threads):
            d = distances(x, y)
            results.append([numpy.array(each) for each in (fuselazy.exp(-d).sum(1), fuselazy.argkmin(d, 9))])
    assert_same(results[1:], results[:1] * 2)


def test_a_gpu_stages_tiles_of_the_other_side_in_shared_memory():
    x = computed(random(500, 3))
    for reduced in (fuselazy.exp(-distances(x, x)).sum(1), fuselazy.argkmin(distances(x, x), 4)):
        assert "__shared__ Site" in fuselazy.explain(reduced, device="cuda").source


def test_a_gaussian_sum_over_ten_billion_pairs_allocates_only_its_result():
    hosts = [abs(random(100_000, 3, dtype="f4", seed=seed)) for seed in (0, 1)]
    x, y = map(computed, hosts)
    with counting() as used:
        got = numpy.asarray(fuselazy.exp(-distances(x, y)).sum(1))
    assert used.peak_bytes == got.nbytes
    assert_same(got[::9999], numpy.exp(-distances(hosts[0][::9999], hosts[1])).sum(1), rtol=1e-5)


@pytest.mark.any_device
@pytest.mark.parametrize(("rows", "others", "features"), [(300, 310, 3), (150, 200, 16), (20, 20_000, 2)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_weighted_mean_of_vectors_takes_one_pass_over_the_pairs(rows, others, features, axis):
    def program(np, x, y):
        weights = np.maximum(200 - distances(x, y), 1)
        values = (x[:, None, :3], y[:, :3])[axis]
        return (weights[..., None] * values).sum(axis) / weights.sum(axis)[:, None]

    hosts = lattice(rows, features, dtype="f8"), lattice(others, features, dtype="f8", seed=1)
    got = program(fuselazy, *map(computed, hosts))
    ((kernel, *_),) = planned(got)
    assert [getattr(value, "operation", None) for value in kernel.values].count("maximum") == 1
    assert_same(got, program(numpy, *hosts))


@pytest.mark.parametrize("reduction", ["sum", "min", "argmax"])
def test_lanes_run_down_the_few_columns_of_costly_pairs(reduction, each_cpu):
    def program(x, centres):
        return getattr((x[:, None] - centres) // 3 % 7, reduction)(0)

    def are_across(x, centres):
        return [loop.across for step in planned(program(x, centres)) for loop in step.kernel.loops]

    x, centres = lattice(5003), lattice(6, seed=1)
    assert are_across(computed(x), computed(centres)) == [True]
    stored = computed(numpy.ones((5003, 6)))
    assert not planned(((stored - 1) // 3 % 7).sum(0))[0].kernel.loops[0].across
    with guard_pages():
        assert_same(program(computed(x), computed(centres)), program(x, centres))


PICKED_ROWS = {
    "dot products": lambda table, i: (table[i[:, 0]] * table[i[:, 1]]).sum(1),
    "their total": lambda table, i: ((table[i[:, 0]] * table[i[:, 1]]).sum(1) ** 2 % 5).sum(),
    "bags": lambda table, i: table[i].sum(1),
    "the best candidate": lambda table, i: ((table[i] - table[:200, None]) ** 2).sum(-1).argmin(1),
}


@pytest.mark.parametrize("program", PICKED_ROWS.values(), ids=PICKED_ROWS)
def test_rows_that_are_picked_from_a_table_are_no_pairs(program, monkeypatch):
    """Lanes of rows would each load their own elements, which lie side by side in the table."""
    table, i = lattice(300, 40), numpy.random.default_rng(0).integers(-300, 300, (200, 30))
    got, kernels = kernels_of(monkeypatch, lambda: [fuselazy.asarray(program(computed(table), computed(i)))])
    assert all(kernel.rows is None for kernel in kernels)
    assert_same(got, [numpy.asarray(program(table, i))])


def test_pairs_stay_pairs_beside_a_lookup_by_their_distance():
    x, table = computed(lattice(200, 3)), computed(random(99))
    (lowered,) = planned(table[distances(x, x).astype(int) % 99].sum(1))
    assert lowered.kernel.rows == 0

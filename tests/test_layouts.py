"""The CPU's loops for transposed operands, columns, features and rows, at the edges of their tiles."""

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, lattice, planned, random

import fuselazy
from fuselazy.backends.cpu import target, tasks
from fuselazy.backends.cpu.reductions import STRANDED_LINE
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.backends.cpu.scratch import KEPT_ROW

pytestmark = pytest.mark.usefixtures("all_lazy")


def check(program, dtype, *shapes):
    """On small whole numbers, whose sums are exact in any order."""
    rng = numpy.random.default_rng(0)
    hosts = [rng.integers(0, 2 if dtype == "?" else 50, shape).astype(dtype) for shape in shapes]
    with guard_pages():
        assert_same(program(*map(fuselazy.asarray, hosts)), program(*hosts))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "f8"])
def test_part_vectors_of_every_length(dtype, each_cpu):
    def program(a, b):
        a[:, 1:] = a[:, 1:] * b + b
        return a

    for length in range(5, 70):
        check(program, dtype, (5, length + 1), (length,))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2"])
def test_narrow_elements_at_any_stride(dtype, each_cpu):
    for step in -3, -2, -1, 2, 3, 4, 5:
        for count in 64, 256, 333:  # the first and the last element lie beside a guard
            check(lambda a, b, step=step: a[::step] + b, dtype, (count - 1) * abs(step) + 1, count)


@pytest.mark.parametrize("dtype", ["?", "u1", "f4", "f8"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 2), (2, 1, 0), (0, 2, 1), (0, 1, 2, 3), (0, 3)])
def test_channels_are_written_in_any_order(order, dtype, each_cpu):
    def program(image, planes):
        for plane, channel in enumerate(order):
            image[:, 1:, channel] = planes[plane] * planes[plane + 1]
        return image

    check(program, dtype, (3, 130, max(order) + 1), (5, 3, 129))


@pytest.mark.parametrize("through", ["u1", "f4"])
def test_bytes_are_read_and_written_at_any_stride(through, each_cpu):
    def program(a, b, step):
        a[::step] = b[::step].astype(through) * 2 + a[::step]
        return a

    for step in -3, -1, 2, 3, 4, 5:
        for count in 64, 333:
            check(lambda a, b, step=step: program(a, b, step), "u1", *[(count - 1) * abs(step) + 1] * 2)


SLICED = {
    "alike": lambda a, b, step: a[::step] * 3 - b[::step],
    "unlike": lambda a, b, step: a[::step][:64] * 3 - b[::2][:64],
    "joined": lambda a, b, step: numpy.concatenate([a[::step], numpy.roll(b[::step], 5)]) + 1,
    "reduced": lambda a, b, step: ((a[::step] - b[::step]).argmax(), (a[::step] // b[::step].max()).min()),
}


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("name", SLICED)
def test_slices_at_usual_strides_and_others(name, dtype, each_cpu):
    for step in 2, 3, -1, 4, -2:
        for count in 128, 333:  # the last element ends a whole vector, or does not
            check(lambda a, b, step=step: SLICED[name](a, b, step), dtype, *[(count - 1) * abs(step) + 1] * 2)


def test_all_strides_share_a_kernel_and_a_sum_keeps_its_bits():
    host = random(3001, dtype="f4")
    spread = {
        step: computed(host.repeat(abs(step))[:: 1 if step > 0 else -1].copy()) for step in (5, 2, 3, -1)
    }
    want = (spread.pop(5)[::5] * 3).sum()
    with counting() as used:
        assert [(array[::step] * 3).sum() for step, array in spread.items()] == [want] * 3
    assert used.kernels_built == 0


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
def test_transposed_operands(dtype, each_cpu):
    for rows, columns in (5, 300), (16, 64), (300, 7), (47, 129), (291, 333):
        shapes = (rows, columns), (columns, rows), (columns, rows), (rows, 1)
        check(lambda a, b, c, d: a + b.T * c[::-1].T + d * a, dtype, *shapes)


def test_the_ends_of_a_transposed_operand_reach_back_but_are_done_once(each_cpu):
    def program(a, b, table):
        a += table[b.T] + a // (b.T + 1)
        return a

    for rows, columns in (7, 17), (8, 15), (9, 17), (23, 31), (45, 65), (257, 129):
        check(program, "i8", (rows, columns), (columns, rows), 50)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_rotated_operand_is_turned_in_tiles(dtype, each_cpu):
    def program(a, b):
        return a[:, ::-1].T * numpy.arange(a.shape[1], dtype=dtype)[:, None] + b

    for rows, columns in (5, 300), (300, 7), (291, 333):
        check(program, dtype, (rows, columns), (columns, rows))
    a = fuselazy.asarray(numpy.ones((300, 300), dtype))
    (kernel,) = fuselazy.explain(program(a, a + 1))._kernels
    assert Schedule(kernel, target.host()).crossing.loads


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_an_operand_beside_its_own_transpose(dtype, each_cpu):
    for side in 256, 257, 512, 781:
        check(lambda a, b: a * 2 - a.T + b.T, dtype, (side, side), (side, side))
    check(lambda a: a[:300, :600] - a[:, 1:301].T, dtype, (600, 600))
    check(lambda a: a - a.transpose(0, 2, 1) * 2, dtype, (3, 530, 530))
    check(lambda a: a - a.transpose(2, 1, 0) * 2, dtype, (270, 5, 270))


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_tall_and_low_tiles(dtype, each_tuning):
    for side in 47, 333, 2100:
        check(lambda a, b: a * 2 - a.T + b.T, dtype, (side, side), (side, side))


@pytest.mark.parametrize("cpu", ["znver2", "znver5"])
def test_no_choice_of_prefetches_changes_a_result(cpu, pose_as):
    if not target.host().has("avx2"):
        pytest.skip("this needs AVX2")
    pose_as(cpu=cpu)
    for columns in 7, 45, 383, 384, 4096:
        check(lambda a: a.max(axis=0), "f8", (70, columns))
        check(lambda a: a[:, 1:] - a[:, :-1], "f8", (70, columns))


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 2, 1), (1, 2, 0)])
def test_transposed_operands_of_three_axes(order):
    shape = 19, 37, 70
    other = tuple(shape[order.index(axis)] for axis in range(3))
    check(lambda a, b, c: a * (c * 2) - b.transpose(order), "f8", shape, other, (37, 1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_columns_of_any_count(dtype, each_cpu):
    for columns in 5, 8, 9, 16, 31, 1030:
        check(lambda a, w: (a * w).sum(axis=0) + a.min(axis=0), dtype, (99, columns), (99, 1))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_short_columns(dtype, each_cpu):
    for shape in (5, 3001), (16, 7), (32, 40_000), (33, 40_000), (9, 20, 70):
        check(lambda a: a.sum(axis=-2) + a.argmax(axis=-2) * a.min(axis=-2), dtype, shape)
        check(lambda a: a.cumsum(axis=-2), dtype, shape)


@pytest.mark.parametrize("dtype", ["?", "f4", "f8"])
def test_rows_that_crowd_the_cache(dtype, each_cpu):
    columns = target.host().tuning.crowding_pitch // numpy.dtype(dtype).itemsize
    for shape in (12, columns), (13, columns), (2, 24, columns), (32, 3 * columns), (171, columns):
        check(lambda a: a.sum(axis=-2) + a.argmax(axis=-2) * a.min(axis=-2), dtype, shape)
        check(lambda a: a[..., 3:-2].cumsum(axis=-2), dtype, shape)
    check(lambda a: a[:, :21].sum(axis=(0, 1)), dtype, (7, 22, columns))


@pytest.mark.parametrize("rows", [13, 16, 24, 41, 64])
def test_half_blocks_of_rows_keep_the_bits_of_a_sum(rows, each_cpu):
    pitch = target.host().tuning.crowding_pitch // 4
    host = numpy.random.default_rng(0).random((rows, pitch), "f4")
    crowded, apart = computed(host)[:, :300], computed(host[:, :300])
    assert_same(crowded.sum(axis=0), numpy.asarray(apart.sum(axis=0)))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("f8", (400_003, 8)), ("f4", (70_001, 93)), ("f8", (3, 5, 4099, 55)), ("u1", (99_999, 257))],
)
def test_tall_tables_are_read_in_strands(dtype, shape, pose_as):
    if not target.host().has("avx2"):
        pytest.skip("this needs AVX2")
    pose_as(cpu="znver3")

    def summary(a, w):
        return (a - w).sum(axis=-2) + a.min(axis=-2)

    def in_strands(array):
        lowered = planned(array)[0]
        return Schedule(lowered.kernel, target.host()).suits_strands(lowered.sizes)

    check(summary, dtype, shape, (shape[-2], 1))
    check(lambda a: a.sum(axis=(0, -2)[-(a.ndim // 2) :]), dtype, shape)
    check(lambda a: a.argmax(axis=-2) + a.max(axis=-2), dtype, shape)  # ties go to the first
    table = computed(numpy.zeros(shape, dtype))
    assert in_strands(table.max(axis=-2))
    assert not in_strands(table.argmax(axis=-2))
    assert not in_strands(table[..., :1000, :].max(axis=-2))


@pytest.mark.parametrize(("dtype", "shape"), [("f8", (8195, 517)), ("f4", (3, 1403, 2051))])
def test_long_rows_go_a_few_at_a_time_and_keep_the_bits_of_a_sum(dtype, shape, pose_as):
    if not target.host().has("avx2"):
        pytest.skip("this needs AVX2")

    def goes_by_few(array):
        lowered = planned(array)[0]
        return Schedule(lowered.kernel, target.host()).suits_few_rows(lowered.sizes)

    table = computed(random(*shape, dtype=dtype))
    pose_as(cpu="znver4")
    by_blocks = numpy.asarray(table.sum(axis=-2))
    pose_as(cpu="znver5")
    assert goes_by_few(table.sum(axis=-2))
    assert not goes_by_few(table[..., :500, :].sum(axis=-2))
    assert_same(table.sum(axis=-2), by_blocks)
    check(lambda a: a.argmax(axis=-2) + a.min(axis=-2), dtype, shape)  # ties go to the first


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_a_long_line_is_summed_in_two_strands(dtype, pose_as):
    if not target.host().has("avx2"):
        pytest.skip("this needs AVX2")
    pose_as(cpu="znver3")

    def program(a):
        changes = a - numpy.roll(a, 7, axis=-1)
        return changes, (changes > 0).sum(axis=-1), (a // 40).sum(axis=-1), a.argmax(axis=-1)

    def together(a):
        results = program(a)
        fuselazy.flush(*results)
        return results

    for length in STRANDED_LINE - 1, STRANDED_LINE + 12_345:
        host = numpy.random.default_rng(0).integers(0, 50, (1, length)).astype(dtype)
        with guard_pages():
            assert_same(together(computed(host)), program(host))
    noise = computed(random(1, STRANDED_LINE + 1, dtype=dtype if dtype != "u1" else "f4"))
    alone, beside = numpy.array(noise.sum(axis=1)), [noise.sum(axis=1), noise.argmax(axis=1)]
    fuselazy.flush(*beside)
    assert_same(beside[0], alone)


def test_short_and_long_columns_share_a_kernel():
    def run(rows):
        host = numpy.random.default_rng(0).random((rows, 5000))
        with counting() as used:
            assert_same(fuselazy.asarray(host).max(axis=0), host.max(axis=0))
        return used.kernels_built

    run(100)
    assert [run(rows) for rows in (5, 32, 33, 700)] == [0] * 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_features_of_any_count(dtype, each_cpu):
    for features in 5, 8, 16, 17, 45:
        check(
            lambda x, y: ((x[:, None] - y) ** 2).sum(-1).min(axis=1), dtype, (150, features), (70, features)
        )


SHORT_ROWS = {
    "reduced": lambda a, w: (a * w).sum(axis=-1) + a.argmax(axis=-1),
    "stored": lambda a, w: (a - a.max(axis=-1, keepdims=True)) * w + (a == w).sum(axis=-1, keepdims=True),
    "compared": lambda a, w: a[..., ::-1, :] == a.max(axis=-1, keepdims=True),
    "costly": lambda a, w: (a + w) % 7 - ((a + w) % 7).min(axis=-1, keepdims=True) * a,
    "narrower": lambda a, w: a[..., 1:] * a.min(axis=-1, keepdims=True),
}


PICKED_ROWS = {
    "one of each": lambda a: a.max(1) - numpy.take_along_axis(a, a[:, :1].astype(int) % 5, 1)[:, 0],
    "rolled": lambda a: a * (a * numpy.roll(a, 2, 1)).sum(1, keepdims=True),
    "reversed": lambda a: a[:, ::-1] + a,
    "transposed": lambda a: a.reshape(a.shape[::-1]).T * 2 + a,
    "transposed and reduced": lambda a: (a.reshape(a.shape[::-1]).T * a).sum(1),
    "padded": lambda a: numpy.diff(numpy.pad(a, ((0, 0), (1, 2)))).argmax(1),
}
EPILOGUES = {
    "one pass": lambda a: a.sum(1) // (a.argmax(1) + 1) + a[:, 3],
    "two passes": lambda a: (a * a.max(1, keepdims=True)).sum(1) % 1001 > 500,
    "a lookup": lambda a: numpy.take_along_axis(a, a[::-1].argmax(1, keepdims=True), 1),
}


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("name", SHORT_ROWS)
def test_short_rows(name, dtype, each_cpu):
    for shape in (3, 6), (64, 8), (211, 9), (130, 12), (99, 16), (99, 23), (40, 41), (5, 70, 7):
        check(SHORT_ROWS[name], dtype, shape, shape[-1:])


def test_short_rows_in_place_are_one_kernel_for_every_length():
    def run(*shape):
        hosts = numpy.random.default_rng(0).integers(0, 50, (2, *shape)).astype("f4")
        x, y = map(fuselazy.asarray, hosts)
        with counting() as used:
            x -= y.min(axis=1, keepdims=True)
            fuselazy.flush(x)
        assert_same(x, hosts[0] - hosts[1].min(axis=1, keepdims=True))
        return used.kernels_built, used.kernels_launched, used.peak_bytes

    run(100, 10)
    assert {run(*shape) for shape in [(7, 5), (30_001, 12), (640, 8)]} == {(0, 1, 0)}


def test_only_short_rows_get_a_lane_each():
    def is_turned(array):
        return fuselazy.explain(array)._kernels[0].short_rows is not None

    x = fuselazy.asarray(numpy.ones((300, 60), "f4"))
    assert [is_turned(x[:, :n].argmax(axis=1)) for n in (5, 40, 41)] == [True, True, False]
    assert [is_turned((x[:, :n] * x[:, -n:]).sum(axis=1)) for n in (16, 17)] == [True, False]
    assert [is_turned(fuselazy.roll(x[:, :n], 1, 1).max(axis=1)) for n in (7, 8)] == [True, False]
    assert not is_turned(fuselazy.roll(x[:, :7], 1, 0).max(axis=1))
    assert not is_turned(x[:, ::4].argmax(axis=1))


@pytest.mark.parametrize("name", PICKED_ROWS)
def test_short_rows_with_picked_elements(name, each_cpu):
    for shape in (3, 6), (211, 7):
        check(PICKED_ROWS[name], "f4", shape)
    assert planned(PICKED_ROWS[name](computed(numpy.ones(shape))))[-1].kernel.short_rows


@pytest.mark.parametrize("program", EPILOGUES.values(), ids=EPILOGUES)
def test_costly_work_after_rows_waits_for_a_vector_of_them(program, each_cpu):
    for shape in (2, 50), (64, 50), (1003, 45), (3, 70_000):
        check(program, "i4", shape)
    (lowered,) = planned(program(computed(numpy.ones((64, 50), "i4"))))
    assert Schedule(lowered.kernel, target.host()).postponed


def _share(np, x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def _spread(np, x):
    logs = np.log(x + 1)
    return ((logs - logs.mean(axis=-1, keepdims=True)) ** 2).sum(axis=-1)


def _compared_first(np, x):
    length = np.hypot(x, x[::-1])
    return length * (length < 1).sum(axis=-1, keepdims=True)


def _beside_a_roll(np, x):
    e = np.exp(x)
    return e / (e * np.roll(x, 3, axis=-1)).sum(axis=-1, keepdims=True) + np.roll(x, -2, axis=-1)


def _shifted(np, x):
    e = np.exp(x)
    return e[:, 1:] / e[:, :-1].sum(axis=-1, keepdims=True)


def _longer(np, x):
    e = np.exp(x)
    return e / e[:, :-5].sum(axis=-1, keepdims=True)


def _cheap(np, x):
    doubled = x * 2
    return doubled / doubled.sum(axis=-1, keepdims=True)


def _causal(np, x):
    return _share(np, np.where(np.arange(x.shape[1]) <= np.arange(5)[:, None] * 9, x, -np.inf))


def _of_maps(np, x):
    return _share(np, np.roll(x, 3, axis=-1) + np.pad(x[:, 3:], ((0, 0), (1, 2))))


def _other_roll(np, x):
    return np.exp(np.roll(x, 3, axis=-1)) / np.exp(np.roll(x, 4, axis=-1)).max(axis=-1, keepdims=True)


KEPT = {_share: 1, _spread: 1, _compared_first: 1, _beside_a_roll: 1, _shifted: 0, _longer: 0, _cheap: 0}
KEPT |= {_causal: 1, _of_maps: 1, _other_roll: 0}


@pytest.mark.parametrize("program", KEPT)
def test_a_costly_value_is_kept_between_passes_over_the_same_row(program, each_cpu):
    for length in 37, 1000, KEPT_ROW // 8, KEPT_ROW // 8 + 1:
        host = numpy.random.default_rng(0).random((5, length))
        x = fuselazy.asarray(host)
        (kernel,) = fuselazy.explain(program(fuselazy, x))._kernels
        assert len(kernel.repeats) == KEPT[program]
        with guard_pages():
            assert_same(program(fuselazy, x), program(numpy, host), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_sliding_windows(dtype, each_cpu):
    def program(window, axes):
        def run(a):
            np = numpy if type(a) is numpy.ndarray else fuselazy
            windows = np.lib.stride_tricks.sliding_window_view(a, window)
            weights = numpy.arange(numpy.prod(window), dtype=dtype).reshape(window) % 3
            return windows.sum(axes) + windows.max(axes) + (windows * weights).sum(axes)

        return run

    for window in 5, 33, 129:
        check(program(window, -1), dtype, 1300)
    check(program((5, 7), (-2, -1)), dtype, (40, 1100))


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_neighbours_from_a_table_in_short_rows(dtype, each_cpu):
    def program(values, places, weights):
        picked = values[places.astype("i4")]
        return (picked * weights).sum(1) + picked.max(1)

    for width in 5, 16, 27:
        check(program, dtype, 50, (131, width), (131, width))


@pytest.mark.parametrize("steps", [12, 40])
def test_a_long_formula_of_points_keeps_its_lanes_along_the_points(steps):
    x = fuselazy.asarray(numpy.ones((5000, 3)))
    for _ in range(steps):
        x = x + fuselazy.sin(x) * numpy.array([1.0, 2.0, 3.0])
    assert {kernel.outer for kernel in fuselazy.explain(x)._kernels} == {1}


@pytest.mark.parametrize("width", [5, 12])
def test_heavy_math_on_short_rows(width, each_cpu):
    def program(np, a, b):
        a[:, 1:] = np.sqrt(np.sqrt(a[:, 1:] + b) / (b + 1)) // 0.125 + a[:, :1] % (b + 1)
        return a

    hosts = numpy.random.default_rng(0).random((131, width + 1)), numpy.arange(1.0, width + 1)
    with guard_pages():
        got = program(fuselazy, *map(fuselazy.asarray, hosts))
        assert fuselazy.explain(got)._kernels[0].short_rows
        assert_same(got, program(numpy, *hosts))


@pytest.mark.parametrize("dtype", ["?", "u1", "f4", "f8"])
def test_reductions_of_a_transposed_operand(dtype, each_cpu):
    def program(a, b):
        product = a * b.mT
        return product.sum(), product.max(-1), product * product.sum(-1, keepdims=True), product.argmax(-1)

    # Bands that are whole and that reach back. Rows that are too few, too short and too long for one.
    for shape in (32, 512), (45, 1031), (15, 600), (40, 100), (17, 50_000), (3, 21, 530):
        check(program, dtype, shape, (*shape[:-2], shape[-1], shape[-2]))


def test_a_transposed_operand_is_turned_once_for_all_passes():
    a = fuselazy.asarray(numpy.ones((600, 600)))
    (kernel,) = fuselazy.explain((a + a.T) / (a + a.T).sum(1, keepdims=True))._kernels
    assert len(Schedule(kernel, target.host()).banded) == 1


@pytest.mark.parametrize(("width", "across"), [(5, False), (24, False), (25, True)])
def test_short_rows_inside_a_reduction_take_a_lane_each(width, across, each_cpu):
    def program(a):
        return (a.max(-1) * (a * a).sum(-1)).sum(-1)

    check(program, "f8", (3, 131, width))
    (kernel,) = fuselazy.explain(program(fuselazy.asarray(numpy.ones((3, 131, width)))))._kernels
    assert [loop.across for loop in kernel.loops] == [True, across]


def test_only_a_few_long_windows_take_the_lanes():
    def is_across(window):
        windows = fuselazy.lib.stride_tricks.sliding_window_view(fuselazy.asarray(numpy.ones(9000)), window)
        return fuselazy.explain(windows.max(-1))._kernels[0].loops[0].across

    assert [is_across(window) for window in (5, 129, 8873, 8874)] == [False, False, False, True]


def test_a_product_of_long_rows_reads_them_in_no_tiles(each_cpu):
    host = 1 + random(70, 300) / 100
    with guard_pages():
        got = computed(host).prod(1)
        assert not Schedule(planned(got)[0].kernel, target.host()).is_tiled
        assert_same(got, host.prod(1))


def test_only_windows_in_the_outermost_loop_need_no_tiles(each_cpu):
    host = lattice(150, 77)
    for reduce, axis, is_tiled in [(lambda w: w.sum(-1), 0, False), (lambda w: w.max(-1).sum(0), 1, True)]:
        got = reduce(fuselazy.lib.stride_tricks.sliding_window_view(computed(host), 40, axis))
        assert Schedule(planned(got)[0].kernel, target.host()).is_tiled == is_tiled
        with guard_pages():
            assert_same(got, reduce(numpy.lib.stride_tricks.sliding_window_view(host, 40, axis)))


def test_a_formula_of_windows_leaves_the_lanes_to_its_results():
    def is_across(weights):
        windows = fuselazy.lib.stride_tricks.sliding_window_view(fuselazy.asarray(numpy.ones(9000)), 20)
        return fuselazy.explain((abs(windows - 1) * weights).sum(-1))._kernels[0].loops[0].across

    assert not is_across(numpy.ones(20))
    assert is_across(numpy.ones((8981, 20)))  # these would be read at a stride


def test_an_operand_that_repeats_is_visited_in_strips(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_REPEATED", 1000)
    check(lambda a, b: a - b, "f4", (37, 50_001), 50_001)
    check(lambda a, b: a - b, "f4", (5, 37, 90, 700), (5, 1, 90, 700))


def test_heavy_math_on_short_rows_beside_a_transposed_table(each_cpu):
    def program(np, x, table):
        rows = x[:, :, :10]
        return np.sin(rows) * np.exp(-rows) * np.log(rows + 1) * table.T[:, None]

    hosts = lattice(60, 70, 13, dtype="f8"), lattice(10, 60, dtype="f8", seed=1)
    assert_same(program(fuselazy, *map(computed, hosts)), program(numpy, *hosts), rtol=1e-14)

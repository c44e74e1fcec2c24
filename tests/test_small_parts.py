"""Rows and other small parts of a large, computed array go straight to NumPy."""

import itertools

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.array import is_pending
from fuselazy.runtime import transfers

pytestmark = pytest.mark.any_device

HOST = random(60, 40, 20)
ITEMS = [0, -1, 19, 20, -61, numpy.uint32(3), slice(None), slice(2, -3), slice(9, 4), slice(-99, 99, 7)]


def test_keys_of_integers_and_slices_pick_numpys_views():
    x = computed(HOST)[::-1]
    for key in [*ITEMS, *itertools.product(ITEMS, repeat=2), *itertools.product(ITEMS, repeat=3)]:
        try:
            want = HOST[::-1][key]
        except IndexError:
            with pytest.raises(IndexError, match="out of bounds"):
                x[key]
        else:
            assert_same(x[key], want)


def work_on_rows(np, x):
    x[3, 2:9] += 1
    x[:, 4, 5] -= x[:, 5, 4] * 0.5
    x[7][2][1] = x[7][1][2]
    row = x[3, 4]
    kept = row.copy()
    row *= -row
    short = np.array(row)
    short[[0, -1]] = short[[-1, 0]]
    return x, kept, short, row.sum(), row.argmax(), np.dot(row, row), np.dot(x[3], row)


def test_work_on_rows_needs_no_kernel():
    with np.config(device="cpu"):
        x = computed(HOST)
        with counting() as used:
            got = work_on_rows(np, x)
    assert (used.kernels_launched, used.fallbacks) == (0, 0)
    assert_same(got, work_on_rows(numpy, HOST.copy()), rtol=1e-12)


@pytest.mark.parametrize("is_exported", [False, True])
def test_an_update_of_a_row_leaves_earlier_readers_alone(is_exported):
    x = computed(HOST)
    shared = numpy.asarray(x) if is_exported else x
    copy, doubled = x.copy(), x * 2
    x[3, 2:9] += 1
    want = HOST.copy()
    want[3, 2:9] += 1
    assert_same((x, shared, copy, doubled, x * 2), (want, want, HOST, HOST * 2, want * 2))


def few_places(np):
    rows, mask = np.array([5, -1, 5]), np.arange(40) % 7 == 0
    return [
        [3, 0],
        rows,
        (rows[:, None], [0, 9], slice(3, None, -1)),
        (2, mask),
        (..., (1, 2), range(2)),
        (slice(4), numpy.int32(1), numpy.array([[19]], "u1")),
    ]


@pytest.mark.parametrize("has_readers", [False, True])
def test_a_few_places_are_read_and_written_at_once(has_readers):
    with np.config(device="cpu"):
        x, want = computed(HOST)[::-1], HOST.copy()[::-1]
        earlier = x * 2 if has_readers else None
        with counting() as used:
            for ours, theirs in zip(few_places(np), few_places(numpy)):
                got, picked = x[ours], want[theirs]
                x[ours] += 1
                want[theirs] += 1
                assert_same(got, picked)
                assert got.strides == picked.strides
    assert (used.kernels_launched, used.fallbacks) == (0, 0)
    assert_same((x, earlier), (want, HOST[::-1] * 2 if has_readers else None))


@pytest.mark.parametrize(
    "key", [[0, 60], ([0, 1], [0, 1, 2]), (0, numpy.ones(39, bool)), (..., 0, 0, 0, [0])]
)
def test_a_few_wrong_places_change_nothing(key):
    x = computed(HOST)
    for use in lambda: x[key], lambda: x.__setitem__(key, 0):
        with pytest.raises(IndexError):
            use()
    assert_same(x, HOST)


@pytest.mark.parametrize("has_readers", [False, True])
def test_numpy_writes_into_rows_and_leaves_earlier_readers_alone(has_readers):
    def program(np):
        x = computed(HOST) if np is not numpy else HOST.copy()
        earlier = [x.copy(), x * 2] if has_readers else []
        np.add(x[3], x[4], x[3])
        np.cumsum(x[5, :-1], 0, out=x[5, 1:])
        np.concatenate([x[0, :9], x[1, 9:]], out=x[2])
        np.add.at(x[6], [1, 1], 2)
        x[7].sort()
        return x, earlier

    assert_same(program(np), program(numpy))


def test_a_copy_that_is_made_during_an_export_keeps_its_values(monkeypatch):
    """As another thread could make it."""
    with np.config(device="cpu"):
        x, copies, on_host = computed(HOST), [], transfers.on_host

        def copy_first(buffer):
            copies.extend([] if copies else [x.copy()])
            return on_host(buffer)

        monkeypatch.setattr(transfers, "on_host", copy_first)
        numpy.asarray(x)[...] = 0
    assert_same((copies[0], x), (HOST, numpy.zeros_like(HOST)))


def test_sources_and_receivers_in_a_stencil_loop_need_no_gather_and_no_fallback(no_leftovers):
    def program(np, u):
        rows, columns, heard = np.array([10, 50, 50]), np.array([-20, 30, 31]), []
        for t in range(5):
            u[1:-1] += 0.1 * (u[2:] + u[:-2])
            u[rows, columns] += t
            u[1:-1] -= 0.1 * (u[2:] + u[:-2])
            heard.append(u[[3, 4], [5, 6]])
        return u, *heard

    u = computed(host := random(200, 300))
    with counting() as used:
        assert_same(program(np, u), program(numpy, host))
    assert u.device != "cpu" or (used.kernels_launched, used.fallbacks) == (10, 0)


def test_a_few_places_of_a_plain_formula_store_nothing_else(no_leftovers):
    x, places = computed(host := random(100_000)), numpy.array([5, -7, 999])
    with counting() as used:
        assert_same((x * 2 + 1)[places], (host * 2 + 1)[places])
    assert used.peak_bytes < 1000


def test_a_read_only_row_is_not_updated():
    x = computed(HOST)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[3, 2:9] += 1
    assert_same(x, HOST)


@pytest.mark.parametrize("key", [[2**63], [2**70], [5], [-6, 0]])
def test_a_list_out_of_bounds_is_numpys_error(key):
    x = np.zeros(5)
    with pytest.raises(Exception) as theirs:
        numpy.zeros(5)[key]
    with pytest.raises(theirs.type):
        x[key]
    with pytest.raises(theirs.type):
        x[key] = 1


def test_a_wrong_item_is_refused_before_a_wrong_slice():
    with pytest.raises(IndexError, match="only integers"):
        computed(HOST)[0.0:, 0.0]


def by_iteration(np, x):
    return np.array([row[1:] - row[:-1] for row in x.reshape(400, -1)])


def by_slices(np, x):
    return np.stack([x.reshape(-1)[start : start + 100] * 2 for start in range(0, x.size, 100)])


def with_a_state(np, x):
    state, kept = np.zeros(20), np.zeros_like(x)
    for i, j in numpy.ndindex(60, 8):
        kept[i, j] = state = 0.5 * state + x[i, j]
    return kept


@pytest.mark.parametrize("loop", [by_iteration, by_slices, with_a_state])
def test_a_loop_over_small_parts_soon_computes_a_pending_array(loop, no_leftovers):
    with np.config(device="cpu"):
        x = computed(HOST)
        with counting() as used:
            assert_same(loop(np, x * 3), loop(numpy, HOST * 3))
    assert used.kernels_launched <= 40
    assert used.fallbacks <= 1


def test_parts_of_a_large_expansion_or_a_few_parts_compute_nothing(no_leftovers):
    v = computed(random(2000))
    with counting() as used:
        table, doubled = v[:, None] - v, computed(HOST) * 2
        parts = [*table, *(doubled[i] for i in range(12))]
    assert used.kernels_launched == 0
    assert_same(parts[-1], HOST[11] * 2)


def test_a_loop_over_small_parts_leaves_large_work_beside_it_alone(no_leftovers):
    u = computed(random(40_000)) * 2
    table = u[:3000, None] - u[:3000]
    table[0, 0] = 0
    beside = [table, np.exp(u[:3000, None] - u).sum(1), np.cumsum(u[:3000, None] - u, 1)[:, -1] * 2]
    with np.config(device="cpu"), counting() as used:
        for i in range(60):
            u[i : i + 2] += 1
    assert used.peak_bytes < 4 * u.nbytes
    assert all(map(is_pending, beside))


def test_a_giant_stays_pending_when_it_grows_or_gets_a_few_values(no_leftovers):
    with counting() as used:
        grown = np.arange(10**9)
        grown[[0, 1]] = [5, 6]
        longer = np.arange(10**9)
        for step in range(6):
            longer = np.append(longer, step)
        assert (grown[:3].tolist(), longer[-2:].tolist()) == ([5, 6, 2], [4, 5])
    assert used.peak_bytes < 1000


def test_an_array_that_grows_in_a_loop_needs_no_more_plans(plans):
    def program(np):
        line, table = np.asarray(HOST).ravel(), np.asarray(HOST[:, :, 0].repeat(20, 0))
        for step in range(30):
            line, table = np.append(line, line[-5:].max()), np.vstack([table[step] + 1, table])
        return line, table

    with np.config(device="cpu"):
        assert_same(program(np), program(numpy))
    assert len(plans) <= 12


def test_ghost_cells_that_are_renewed_in_a_loop_still_fuse():
    def program(np):
        u = np.array(HOST).ravel()
        for _ in range(5):
            u = np.concatenate([u[-2:-1], u[1:-1], u[1:2]])
            u[1:-1] += u[2:]
        return u

    with counting() as used:
        assert_same(program(np), program(numpy))
    assert used.fallbacks == 0


@pytest.mark.parametrize("shift", [0, 1, -2, 7, 23])
def test_a_roll_of_a_small_part_has_numpys_values_and_order(shift):
    def program(np):
        a = np.asarray(random(300, 7, 30))
        parts = a[0], a[:5].T, a[3, ::-1, ::2], np.broadcast_to(a[0, :, :1], (7, 4))
        rolled = [np.roll(part, shift, axis=axis) for part in parts for axis in (0, -1, None)]
        return [*rolled, np.roll(a[1, 2], shift), np.roll(a[1, 2, :0], shift)]

    got, want = program(np), program(numpy)
    assert_same(got, want)
    assert [each.strides for each in got[:-1]] == [each.strides for each in want[:-1]]
    with pytest.raises(numpy.exceptions.AxisError):
        np.roll(np.ones(3), shift, 1)


def test_a_small_result_is_not_copied_when_it_is_first_used(no_leftovers):
    with np.config(device="cpu"):
        np.flush(sums := computed(HOST).sum(2))
        with counting() as used:
            sums * 2
    assert used.peak_bytes == 0

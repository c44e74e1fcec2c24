"""The positions of a pending mask, and copying out what a large mask picks."""

import itertools

import guards
import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy as np
from fuselazy.frontend.threaded import compressing, table

pytestmark = pytest.mark.usefixtures("no_leftovers")


def run(source):
    hosts = {name: random(40, 30, 35, seed=ord(name)) for name in "xy"}
    ours = {name: computed(host) for name, host in hosts.items()}
    exec(source, {"np": numpy}, hosts)
    with counting() as used:
        exec(source, {"np": np}, ours)
        ours.pop("at", None)
        np.flush(ours["x"])
    for name in ours:
        assert_same(ours[name], hosts[name], rtol=1e-13 * ("mean" in source))
    return used


@pytest.mark.any_device
@pytest.mark.parametrize(
    "source",
    [
        "x[np.where(y > 0)] = 0",
        "at = np.nonzero(x > y); x[at] = np.sqrt(abs(x[at])) + y[at]",
        "at = (x > 0).nonzero(); x[at] *= -1; x[at] += 3",
        "x = x.ravel(); at = np.flatnonzero(y < 1); x[at] = at",
        "at = np.where(y > 0); x[at[0], at[1], at[2]] = at[2] - at[0]",
    ],
)
def test_positions_as_an_index_are_their_mask(source):
    used = run(source)
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, 0)


def test_a_centre_of_mass_needs_no_positions():
    used = run("x[0, 0, :3] = [each.mean() for each in np.where(y > 1)]")
    assert used.fallbacks == 0


@pytest.mark.parametrize(
    "source",
    [
        "i, j, k = np.where(y > 1); x[i, j, k] = np.arange(len(i))",
        "i, j, k = np.where(y > 1); x[i, j, k] = np.arange(len(i))[None]",
        "i, j, k = np.where(y[:30, :, :30] > 0); x[j, i, k] = 5",  # in another order
        "i, j, k = np.where(y[:-1] > 1); x[i, j, k] = x[i + 1, j, k]",  # of a smaller mask
        "i, j, k = np.where(y > 3); x[i, j] = 1; z = x[i]",
        "i, j, k = np.where(y > 1); k //= 2; x[i, j, k] = 7",
        "i, j, k = np.where(y > 1); k[:] = 0; x[i, j, k] = 7",
        "i, j, k = np.where(y > 1); y[:] = 9; x[i, j, k] = 7",
        "i, j, k = np.where(y.T > 99); x[k, j, i] = 7",
        "at = np.where(y > 1); z = x[at]; x[at] = 0; w = x[at][::2]; n = len(at[1])",
        "at = np.where(y[..., 0] > 0); x[at] = y[at] * 2; x[at[0], at[1], 3:] += 1; z = x[at[0], at[1], [1]]",
    ],
)
@pytest.mark.usefixtures("both_modes")
def test_other_uses_get_numpys_answer(source):
    run(source)


def test_a_wrong_index_or_value_raises_numpys_error():
    x = computed(random(300, 200))
    with pytest.raises(IndexError):
        x[:100][np.where(x > 0)]
    with pytest.raises(ValueError, match="shape"):
        x[np.where(x > 0)] = [1, 2]


@pytest.mark.parametrize("index", [np.where, lambda mask: mask], ids=["positions", "mask"])
def test_dropping_an_imaginary_part_warns(index):
    x = computed(random(300, 200))
    at = index(x > 0)
    with pytest.warns(numpy.exceptions.ComplexWarning):
        x[at] = x[at] * 1j


def test_a_value_for_each_position_is_scattered():
    host = random(300, 200)
    x, values = computed(host), numpy.arange(numpy.count_nonzero(host > 3))
    with counting() as used:
        x[np.where(x > 3)] = values
        np.flush(x)
    host[host > 3] = values
    assert used.kernels_launched == 1  # for the mask
    assert_same(x, host)


def test_positions_that_are_used_again_and_again_are_found_once():
    x = computed(random(300, 200))
    places = np.where(x > 3.5)
    assert len(x[places]) == len(places[0])
    with counting() as used:
        x[places].tolist()
    assert used.kernels_launched == 0


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(("shape", "axes"), [((1001,), 1), ((37, 29), 2), ((333, 3), 1), ((19, 21, 2), 2)])
def test_compressing_in_pieces(shape, axes, share, monkeypatch, all_lazy):
    monkeypatch.setattr(compressing, "PIECE", 16)
    monkeypatch.setattr(compressing, "MIN_SIZE", 1)
    mask = numpy.random.default_rng(0).random(shape[:axes]) < share
    agrees(lambda np: (np.asarray(random(*shape)) * 2)[np.asarray(mask)])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "c8"])
def test_positions_in_pieces(dtype, share, monkeypatch):
    monkeypatch.setattr(compressing, "PIECE", 16)
    monkeypatch.setattr(table, "MIN_SIZE", 1)
    host = ((numpy.random.default_rng(0).random((7, 1, 5, 11)) < share) * -2).astype(dtype)
    for view in host, host.T, host[::-2, 0, 1], host.ravel():
        x = np.asarray(view)
        got, want = np.argwhere(x), numpy.argwhere(view)
        assert got.strides == want.strides or not want.size
        assert_same([got, np.nonzero(x), np.where(x), x.nonzero()], [want, *[view.nonzero()] * 3])
        assert_same(np.flatnonzero(x), numpy.flatnonzero(view))


def masks(length):
    """Also with bytes other than 0 and 1, which are true, and with runs."""
    rng = numpy.random.default_rng(length)
    found = [rng.random(length) < share for share in (0, 0.02, 0.5, 1)]
    return [
        *found,
        numpy.arange(length) % 700 < 600,
        (rng.integers(0, 3, length) * 127).astype("u1").view(bool),
    ]


def at_guard_page(host):
    """A copy that ends where the memory does."""
    region = guards.Region(1 << 17)
    copy = numpy.ndarray(host.shape, host.dtype, region.pages, guards.GUARD + region.capacity - host.nbytes)
    copy[...] = host
    return copy


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c16"])
def test_compiled_picking_gives_numpys_rows(dtype, each_cpu):
    for length, width in itertools.product([1, 63, 64, 255, 256, 257, 1500], [1, 2, 3, 5]):
        table = at_guard_page(numpy.arange(length * width).reshape(length, width).astype(dtype))
        for mask in map(at_guard_page, masks(length)):
            for values in table, table[:, -1], table[::-1, 0], numpy.broadcast_to(table[0, 0], length):
                assert_same(compressing.compress(values, mask), values[mask])
            assert_same(compressing.true_positions(mask[None]), mask[None].nonzero())


@pytest.mark.parametrize("name", ["pick8", "positions"])
def test_picking_stops_when_the_mask_has_gained_since_it_was_counted(name):
    values, pick = numpy.arange(1000), compressing._compiled(name)
    for room in 0, 5, 256, 999:
        target = numpy.full(1300, -1)
        pick(numpy.ones(1000, bool), target[:room], 0 if name == "positions" else values.ctypes.data, 8, 1)
        assert target.tolist() == [*range(room), *[-1] * (1300 - room)]


@pytest.mark.parametrize("length", [40_000, 700_000])
def test_columns_and_rows_are_picked_by_code_that_is_not_a_kernel(length):
    host = random(length, 3)
    x, mask = computed(host), computed(host[:, 0] > 0)
    with counting() as used:
        got = [numpy.asarray(each[mask]) for each in (x, x[:, 1], x[::-1, 2])]
    assert_same(got, [each[host[:, 0] > 0] for each in (host, host[:, 1], host[::-1, 2])])
    assert used.kernels_launched == 0


def test_a_signalling_nan_has_a_position_and_raises_nothing():
    host = numpy.zeros((600, 600), "f4")
    host.view("u4")[3, 5] = 0x7F800001
    with numpy.errstate(all="raise"):
        assert_same(np.argwhere(computed(host)), numpy.array([[3, 5]]))


def test_a_piece_that_runs_out_of_memory_is_done_again(monkeypatch):
    failures = [MemoryError]

    class Scarce(numpy.ndarray):
        def take(self, *args):
            if failures:
                raise failures.pop()
            return super().take(*args)

    monkeypatch.setattr(compressing, "PIECE", 16)
    host = random(1000, 5)
    assert_same(compressing.compress(host.view(Scarce), host[:, 0] > 0), host[host[:, 0] > 0])
    assert not failures

"""The short ways of building nodes give just what the long ways do."""

import gc
import itertools
import sys
import weakref

import moments
import numpy
import pytest
from support import DTYPES, HALF_AND_COMPLEX

import fuselazy as np
from fuselazy.frontend import assigning, building, elementwise, indexing
from fuselazy.frontend.array import is_pending
from fuselazy.frontend.building import result, write
from fuselazy.frontend.quick import quick_node, quick_operator
from fuselazy.graph.buffers import address_of
from fuselazy.graph.nodes import DEEP
from fuselazy.graph.outline import outline_of
from fuselazy.graph.storage import pending_storages

NUMBERS = [0, -1, 300, 2**40, 2**53 + 2**29 + 1, 2**70, 0.1, -0.0, 1e300, numpy.inf]
NUMBERS += [numpy.int8(-3), numpy.uint64(2**64 - 1), numpy.int64(2**53 + 1), numpy.float32(0.1)]


def arrays():
    return [np.asarray(numpy.ones((200, 200), dtype)).T for dtype in DTYPES + HALF_AND_COMPLEX]


def described(array):
    outline, nodes = outline_of([array._storage.node])
    return array._view, [entry[:2] for entry in outline], [getattr(node, "bits", None) for node in nodes]


@pytest.mark.parametrize("name", ["add", "divide", "less", "left_shift", "maximum", "ldexp", "logical_or"])
def test_a_quick_ufunc_is_the_node_of_the_long_way(name):
    ufunc, taken, stored = getattr(numpy, name), 0, arrays()
    rows = [numpy.ones(400, each.dtype)[::-2] for each in stored]
    others = [*NUMBERS, *(each[:1] for each in stored), *rows[::2], *map(np.asarray, rows[1::2])]
    for array, other in itertools.product(stored, others):
        for inputs in (array, other), (other, array):
            if value := quick_node(ufunc, inputs):
                assert described(result(value)) == described(elementwise.lazy_ufunc(ufunc, inputs))
                taken += 1
        ours, theirs = array.copy("K"), array.copy("K")
        if value := quick_node(ufunc, (ours, other), in_place=True):
            write(ours, value)
            assert described(ours) == described(elementwise.lazy_ufunc(ufunc, (theirs, other), theirs))
    assert taken > 200


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_quick_power_is_the_node_of_the_long_way():
    taken = 0
    for array, exponent in itertools.product(arrays(), [*NUMBERS, 1, 2, 0.5, 2 + 1e-9, 1e-60, numpy.nan]):
        assert quick_node(numpy.power, (exponent, array)) is None
        if value := quick_node(numpy.power, (array, exponent)):
            assert described(result(value)) == described(
                elementwise.lazy_ufunc(numpy.power, (array, exponent))
            )
            taken += 1
    assert taken == 15


def test_a_quick_clip_is_the_node_of_the_long_way():
    for array, bounds in itertools.product(arrays(), [(0, 1), (0.5, None), (None, numpy.ones(200))]):
        assert described(array.clip(*bounds)) == described(array.clip(*bounds, casting="same_kind"))


def test_a_small_operand_counts_as_it_was_when_it_was_used():
    x, row = np.ones((200, 200)), numpy.arange(200.0)
    ours = np.array(row)
    results = [x * row, ours * x, np.maximum(x, ours), np.where(x > 0, row, 0), ours[:, None] * ours[::-1]]
    wanted = [row, row, numpy.maximum(1, row), row, row[:, None] * row[::-1]]
    wanted = [numpy.broadcast_to(each, x.shape).copy() for each in wanted]
    assert all(map(is_pending, results))
    row[:] = ours[:] = -1
    for got, want in zip(results, wanted):
        numpy.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("key", [numpy.s_[1:, 1:], numpy.s_[0], numpy.s_[:, 3], numpy.s_[::-1], numpy.s_[:0]])
def test_a_write_through_slices_leaves_the_node_of_the_long_way(key, monkeypatch):
    stored = np.asarray(numpy.ones((300, 200)))
    targets = [
        stored.copy,
        lambda: stored + 1,
        lambda: np.zeros((300, 200)),
        lambda: (stored + 1).astype("i2"),
    ]
    values = [
        lambda: 2.5,
        lambda: True,
        lambda: stored[key],
        lambda: stored[key] * 2,
        lambda: (stored * 2)[key],
    ]

    def written():
        for make, value in itertools.product(targets, values):
            target = make()
            target[key] = value()
            yield described(target), target.tobytes()

    quick = list(written())
    monkeypatch.setattr(assigning, "assign_to_part", lambda *_: False)
    assert quick == list(written())


def fields(thing, *ignored):
    return {name: getattr(thing, name, "unset") for name in thing.__slots__ if name not in ignored}


def in_full(array):
    storage = array._storage
    return (
        described(array),
        fields(array, "__weakref__", "_storage"),
        fields(storage, "__weakref__", "node"),
        fields(storage.node, "operands", "origin", "serial"),
        all(storage.node.serial > each.serial for each in storage.node.operands),
        hasattr(storage.node, "origin") and storage.node.origin[0],
        storage in pending_storages(),
    )


@pytest.mark.parametrize("name", ["subtract", "less", "left_shift"])
def test_a_quick_operator_fills_in_all_that_the_constructors_do(name):
    ufunc, taken = getattr(numpy, name), 0
    line = np.asarray(numpy.ones(40_000, "int32"))
    deep = line + 0
    while deep._storage.node.depth < DEEP:
        deep = deep + 1
    arrays = [line, deep, np.ones(40_000), (line[:, None] + line)[:, :1], line[:, None] * line]
    for array, other, swapped in itertools.product(arrays, [*NUMBERS, line[:1], *arrays], [False, True]):
        if (made := quick_operator(ufunc, array, other, swapped)) is not None:
            inputs = (other, array) if swapped else (array, other)
            assert in_full(made) == in_full(result(quick_node(ufunc, inputs)))
            taken += 1
    assert taken > 50


@pytest.mark.parametrize("name", ["subtract", "maximum", "power"])
def test_a_ufunc_of_two_inputs_leaves_the_node_of_the_long_way(name):
    ufunc, x = getattr(numpy, name), np.asarray(numpy.ones((200, 200), "float32"))
    for other in 3, 0.5, numpy.float64(2.5), numpy.int8(2), x.T, x[0], numpy.ones(200):
        for inputs in (x, other), (other, x):
            assert described(ufunc(*inputs)) == described(elementwise.lazy_ufunc(ufunc, inputs))


def test_an_operator_notes_the_line_that_built_a_large_result():
    x = np.ones(1 << 21)
    code, place = (x * 2)._storage.node.origin
    line = next(line for _, end, line in code.co_lines() if place < end)
    assert (code, line) == (sys._getframe().f_code, code.co_firstlineno + 2)


@pytest.mark.parametrize("order", "CF")
def test_a_whole_write_leaves_the_node_of_the_long_way(order, monkeypatch):
    def written():
        found = []
        for key, dtype in itertools.product([..., slice(None, None, -1), slice(1, None)], "fd"):
            for source in np.ones((200, 300), order="C"), np.ones((200, 300), order="F"), np.ones((1, 300)):
                target = np.zeros((200, 300), dtype, order)
                target[key] = (source + 1)[key] if len(source) > 1 else source
                found.append((described(target), target.device))
        return found

    quick = written()
    monkeypatch.setattr(building, "_replaces", lambda *_: False)
    assert quick == written()


def test_remembered_slices_pick_the_view_of_the_long_way():
    slices = [slice(*ends) for ends in itertools.product([None, 1, -2, 500], [None, 0, -1], [None, 2, -3])]
    for array in np.ones((200, 300)), np.asarray(numpy.ones((50, 40, 30))).T[::-1]:
        for key in [*itertools.product(slices, slices), *zip(slices)] * 2:
            assert array[key]._view == indexing.picked_view(array, key)
        with pytest.raises(TypeError):
            array[1.0:, :]
        with pytest.raises(IndexError, match="too many"):
            array[:, :, :, :]


def test_a_view_cannot_be_written_back_through_a_read_only_array():
    x = np.ones((200, 300))
    frozen = x.view()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        frozen[1:, 1:] = x[1:, 1:]


def test_a_quick_where_is_the_node_of_the_long_way():
    stored, taken = arrays(), 0
    for choices in itertools.product([*NUMBERS, *stored], repeat=2):
        if value := quick_node(numpy.where, (stored[0], *choices)):
            assert described(result(value)) == described(elementwise._lazy_where(stored[0], *choices))
            taken += 1
    assert taken > 400


def test_an_operation_in_place_is_refused_each_time():
    x, wide = np.asarray(numpy.ones((1, 40_000), "int32")), np.asarray(numpy.ones((2, 40_000), "int32"))
    for _ in range(2):
        with pytest.raises(ValueError, match="non-broadcastable"):
            x += wide
        with pytest.raises(TypeError, match="Cannot cast"):
            x += 0.5
    x += 1
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x += 1


def test_arrays_may_be_made_while_the_newest_are_listed():
    made, found = [], []

    def make_one(moment):
        if not moment[2]:
            made.append(np.ones(40_000))
            for _ in range(300):  # the dict is rebuilt
                made[0] + 1

    moments.trace(lambda: found.extend(pending_storages(8)), make_one)
    assert len(found) > 1


def test_a_roll_is_one_node():
    x = np.asarray(numpy.ones((200, 200)))
    assert len(outline_of([np.roll(x, (1, -1), (0, 1))._storage.node])[1]) == 2


def test_a_remembered_reduction_tells_a_float_from_an_integer():
    x = np.asarray(numpy.ones((200, 200)))
    assert x.sum(1).shape == x.sum((1,)).shape == (200,)
    for axis in (1.0, True, (1.0,)):
        with pytest.raises(TypeError):
            x.sum(axis)


def test_the_address_of_an_array_is_the_one_that_numpy_gives():
    base = numpy.arange(100.0)
    for host in (base, base[7:], base[::-1], numpy.frombuffer(b"ab", "u1"), numpy.ma.array(base)[3:]):
        assert address_of(host) == host.ctypes.data


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "value", [0, -0.0, 2.5, True, 300, 2**70, "selected", "another dtype", "another mask"]
)
def test_a_write_through_a_whole_mask_is_the_node_of_the_long_way(value):
    def written(array, key):
        array = array.copy("K")
        made = {
            "selected": lambda: array[key(mask)] * array[key(mask)],
            "another dtype": lambda: array[key(mask)] > 0,
            "another mask": lambda: array[key(~~mask)],
        }
        try:
            array[key(mask)] = made[value]() if value in made else value
        except OverflowError as error:
            return str(error)
        return described(array)

    mask = np.asarray(numpy.eye(200, dtype=bool))
    for array in arrays():
        assert written(array, lambda mask: mask) == written(array, lambda mask: (mask,))


@pytest.mark.parametrize("size", [3, 40_000])
def test_no_cache_keeps_a_users_ufunc_alive(size):
    def double(value):
        return 2 * value

    watched = weakref.ref(double)
    assert np.frompyfunc(double, 1, 1)(np.array(numpy.arange(size)))[-1] == 2 * (size - 1)
    del double
    gc.collect()
    assert watched() is None

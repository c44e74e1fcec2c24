"""The short ways of building nodes give just what the long ways do. Nothing here needs a kernel."""

import gc
import itertools
import weakref

import numpy
import pytest
from support import DTYPES, HALF_AND_COMPLEX

import fuselazy as np
from fuselazy.frontend import elementwise
from fuselazy.frontend.building import result, write
from fuselazy.frontend.quick import quick_node
from fuselazy.graph.buffers import address_of
from fuselazy.graph.outline import outline_of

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
    for array, other in itertools.product(stored, [*NUMBERS, *(each[:1] for each in stored)]):
        for inputs in (array, other), (other, array):
            if value := quick_node(ufunc, inputs):
                assert described(result(value)) == described(elementwise.lazy_ufunc(ufunc, inputs))
                taken += 1
        ours, theirs = array.copy("K"), array.copy("K")
        if value := quick_node(ufunc, (ours, other), in_place=True):
            write(ours, value)
            assert described(ours) == described(elementwise.lazy_ufunc(ufunc, (theirs, other), theirs))
    assert taken > 200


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

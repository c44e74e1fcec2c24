"""Every other name of NumPy."""

import importlib
import pickle

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy


@pytest.mark.parametrize(
    "module", ["", ".linalg", ".fft", ".random", ".ma", ".lib.stride_tricks", ".testing"]
)
def test_every_public_name_is_there(module):
    ours, theirs = (importlib.import_module(package + module) for package in ("fuselazy", "numpy"))
    for name in getattr(theirs, "__all__", dir(theirs)):
        if not name.startswith("__") and name != "core":
            assert callable(getattr(ours, name)) == callable(getattr(theirs, name)), name


def test_every_public_attribute_of_an_array_is_there():
    assert {name for name in dir(numpy.ndarray) if name[0] != "_" and hasattr(numpy.eye(2), name)} <= set(
        dir(fuselazy.ndarray)
    )


def test_a_missing_submodule_is_an_import_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("fuselazy.no_such_module")


def test_a_fallback_is_counted_once_and_its_result_fuses(no_leftovers):
    host = random(60_000)
    x = computed(host) * 2
    with counting() as used:
        y = fuselazy.sort(x) * 3 + 1
        fuselazy.flush(y)
    assert (used.fallbacks, used.kernels_launched, used.peak_bytes) == (1, 2, 2 * y.nbytes - x.nbytes)
    assert_same(y, numpy.sort(host * 2) * 3 + 1)


def test_a_function_that_only_reads_does_not_copy_what_pending_work_shares():
    x = computed(random(300, 200))
    pending = x * 2
    with counting() as used:
        fuselazy.trace(x)
        x.T @ x[:, 0]
    assert used.peak_bytes == 0
    assert pending[0, 0] == 2 * x[0, 0]


@pytest.mark.any_device
def test_functions(both_modes):
    def program(np):
        x = np.asarray(random(200, 200)) * 2
        factors = np.linalg.qr(x)
        results = [factors.Q, np.linalg.solve(x, b=x[0]), np.fft.rfft(x, 64), x.cumsum(0)]
        whole = np.rint(x)  # so that a product is exact in any order
        results += [whole @ whole + 0, whole.dot(whole[0]) + 0]
        results += [np.concatenate([x, x + 1]), np.unique(x > 0, return_counts=True), np.nonzero(x > 5)]
        results += [np.add.reduce(whole) + 0, np.multiply.outer(x[0], x[1]), np.modf(x), np.i0(x), x.round(2)]
        results += [np.median(x), np.apply_along_axis(np.max, 0, x), x.astype("U5"), np.asarray(["a"]) == "a"]
        assert all(type(each) is not numpy.ndarray for each in results) or np is numpy
        return results

    agrees(program)


@pytest.mark.any_device
def test_functions_that_write(both_modes):
    def program(np):
        x = np.asarray(random(200, 200))
        history = []
        for write in (
            lambda: np.fill_diagonal(x, 0),
            lambda: np.copyto(x[1:], x[0] * 2, where=x[1:] > 1),
            lambda: np.put(x, [3, 4], 9),
            lambda: np.add.at(x, ([0, 0], [1, 1]), 1),
            lambda: np.cumsum(x, 0, None, x),
            lambda: np.matmul(x.copy(), np.eye(200) * 2, out=x),
            lambda: np.nan_to_num(x, copy=False),
            lambda: np.median(x, overwrite_input=True),
            lambda: x.sort(axis=0),
            lambda: np.random.default_rng(0).shuffle(x),
        ):
            history += [x + 1, x.copy()]
            write()
        return x, history

    agrees(program)


def test_numpys_own_functions_stay_lazy_on_our_arrays(no_leftovers):
    host = random(300, 200)
    x = computed(host)
    with counting() as used:
        y = numpy.sum(numpy.where(x > 0, numpy.sqrt(abs(x)), numpy.float64(2) * x).T, axis=0)
        assert type(y) is fuselazy.ndarray
        fuselazy.flush(y)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    host += x
    assert type(host) is numpy.ndarray
    assert_same(host, numpy.asarray(x) * 2)
    assert_same(numpy.vstack((x, host)), numpy.vstack((host / 2, host)))


@pytest.mark.any_device
def test_random_streams_are_numpys():
    def program(np):
        rng, legacy = np.random.default_rng(5), np.random.RandomState(6)
        np.random.seed(7)
        draws = [
            rng.normal(size=60_000),
            rng.choice(np.arange(9), 4),
            rng.permutation(5),
            rng.spawn(1)[0].random(),
        ]
        draws += [legacy.randn(3), legacy.randint(0, 9, 60_000), np.random.rand(300, 200)]
        draws += [pickle.loads(pickle.dumps(each)).standard_normal(2) for each in (rng, legacy)]
        assert isinstance(rng, np.random.Generator) and isinstance(rng, numpy.random.Generator)
        assert type(draws[0]) is np.ndarray
        return draws

    agrees(program)


def test_a_list_of_arrays_is_shuffled_in_place():
    def program(np):
        pairs = [(np.full(2, k), k) for k in range(6)]
        first = pairs[0]
        np.random.default_rng(np.arange(3)).shuffle(pairs)
        return pairs, [pair is first for pair in pairs]

    agrees(program)


def test_numpys_assertions_take_our_arrays():
    x = fuselazy.arange(60_000)
    fuselazy.testing.assert_equal({"x": x}, {"x": x + 0})
    with pytest.raises(AssertionError):
        fuselazy.testing.assert_almost_equal(x, x + 1)


def test_other_array_types_keep_their_say():
    class OptsOut:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "theirs"

    x = fuselazy.arange(60_000) * 2
    assert x + OptsOut() == "theirs"
    masked = x + numpy.ma.masked_less(numpy.arange(60_000), 5)
    assert isinstance(masked, numpy.ma.MaskedArray)
    assert masked.count() == 59_995


def test_names_behave_like_numpys():
    assert fuselazy.abs is fuselazy.absolute
    assert isinstance(fuselazy.add, fuselazy.ufunc)
    assert fuselazy.float32 is numpy.float32
    assert fuselazy.sort.__doc__ == numpy.sort.__doc__
    for each in (fuselazy.add, fuselazy.sum, fuselazy.linalg.norm):
        assert pickle.loads(pickle.dumps(each)) is each


@pytest.mark.filterwarnings("error")
def test_reading_small_arrays_that_numpy_has_broadcast_gives_no_warning():
    line = random(300)
    agrees(lambda np: np.stack(np.broadcast_arrays(np.asarray(line)[:, None], np.asarray(line), 1.0), -1) * 2)

"""`x[mask]`."""

import pickle

import numpy
import pytest
from interpolation import interpolate
from support import agrees, assert_same, computed, counting, random

import fuselazy

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

X, Y = random(200, 180), random(200, 180, seed=1)


def arithmetic(np, x, y):
    mask = x > 0
    x[mask] = 1 / (abs(x[mask]) + y[mask].astype("f4") ** 2)


def ufuncs(np, x, y):
    x[x > 0] = np.where(y[x > 0] > 0, np.sqrt(x[x > 0]), numpy.minimum(y[x > 0].clip(-1, 1), 0.5))


def in_place(np, x, y):
    x[y < 0] += y[y < 0] * 2
    x[x > 1] *= 0.5


def numpy_mask(np, x, y):
    x[Y > 0] -= y[Y > 0]


def whole_rows(np, x, y):
    alive = numpy.arange(200) % 3 == 0
    x[alive, :] += y[alive, ...] * numpy.arange(180) + y[:, :1][alive]


def transposed_view(np, x, y):
    x.T[::-1][y.T > 0] = -y.T[y.T > 0]


@pytest.mark.parametrize("update", [arithmetic, ufuncs, in_place, numpy_mask, whole_rows, transposed_view])
def test_an_update_is_one_kernel(update):
    x, y, want = computed(X), computed(Y), X.copy()
    update(numpy, want, Y)
    with counting() as used:
        update(fuselazy, x, y)
        fuselazy.flush()
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(x, want)


def test_reductions_of_a_selection_need_no_fallback():
    def program(np):
        x = np.asarray(X)
        return (
            x[x > 0].sum(),
            np.mean(x[Y > 0] ** 2),
            numpy.std(x[x < 1]),
            (x[x > 0] > 0).all(),
            x[x > 9].sum(),
        )

    with counting() as used:
        agrees(program, rtol=1e-12)
    assert used.fallbacks == 0


@pytest.mark.parametrize("name", ["sum", "mean", "std", "any"])
def test_reductions_down_selected_rows_need_no_fallback(name):
    points = numpy.stack([numpy.where(Y > 0, X, numpy.nan), Y, X + Y], axis=-1)

    def program(np):
        x, mask = np.asarray(points), np.asarray(Y) > 0
        rows = x.reshape(-1, 3)[mask.reshape(-1)]
        reduce = getattr(np, name)
        return getattr(rows, name)(0), reduce(x[mask], axis=0), reduce(x[mask]), reduce(x[..., 1][mask], 0)

    with counting() as used:
        agrees(program, rtol=1e-11)
    assert used.fallbacks == 0


def test_other_axes_of_selected_rows_are_numpys():
    def program(np):
        x, mask = np.asarray(X).reshape(-1, 3), np.asarray(Y[:, :60] > 0).reshape(-1)
        with pytest.raises(TypeError):
            x[mask].sum(0, axis=0)
        return (
            x[mask].sum(1),
            x[mask].sum(0, keepdims=True),
            x[mask].var(0, ddof=1),
            x[mask].sum(initial=None),
        )

    agrees(program, rtol=1e-11)


def test_values_of_the_selected_length_need_no_fallback():
    def program(np):
        x, mask = np.asarray(X) + 0, Y > 0
        x[mask] += numpy.arange(mask.sum())
        x[mask[:, 0]] = Y[mask[:, 0]]
        x[~mask] = x[~mask] * numpy.ones(1)
        return x

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


def test_a_mask_that_picks_nothing_takes_empty_values(both_modes):
    def program(np):
        x, mask = np.asarray(X) + 0, np.asarray(Y) > 9
        x[mask] += np.ones(0)
        x[mask[:, 0]] *= np.ones((0, 1))
        x[:, mask[0]] = (x * 2)[:, :0]
        return x, x[mask] + numpy.ones(0), np.where(x[mask] > 0, np.zeros(0), 1)

    agrees(program)


def test_a_selection_is_a_copy_that_keeps_the_values_it_was_made_from(both_modes):
    def program(np):
        x, mask, scale = np.asarray(X) + 0, Y > 0, numpy.array([2.0])
        picked = x[mask]
        scaled, same = picked * scale, picked
        x[...], mask[...], scale[0] = 0, False, 7
        picked += 1
        picked[0] = 9
        return picked, scaled, same is picked, scaled.base is None, x

    agrees(program)


def test_other_masks_of_the_same_count_go_by_position():
    def program(np):
        x = np.asarray(X) + 0
        x[np.asarray(Y) > 0] = x[np.asarray(Y)[::-1] > 0] + x[np.asarray(Y) > 0]
        return x

    agrees(program)


def test_unselected_elements_raise_nothing():
    def program(np):
        x = np.asarray(X * 3).astype(int)
        x[x > 0] = 2 ** x[x > 0]
        with numpy.errstate(all="raise"):
            x[x != 0] = 100 // x[x != 0]
        return x, np.arange(5)[x[abs(x) < 5]]

    agrees(program)


def test_every_other_use_sees_an_ordinary_array():
    def program(np):
        x = np.asarray(X) + 0
        uses = [len, repr, np.sort, np.max, numpy.min, lambda s: s[1:] @ s[1:] > 0, lambda s: s == "a"]
        uses += [lambda s: pickle.loads(pickle.dumps(s)), lambda s: np.concatenate([s, s]), lambda s: s.ndim]
        uses += [lambda s: isinstance(s, np.ndarray), lambda s: np.add(s, 1, out=s), lambda s: x[0, :1] + s]
        return [use(x[x > 0] * 2) for use in uses]

    agrees(program)
    assert type(fuselazy.fuse(lambda x: x[x > 0] + 1)(X)) is numpy.ndarray


def test_the_length_is_counted_once():
    x = computed(X)
    picked = x[x > 0]
    with counting() as used:
        assert len(picked) == picked.size == len(picked) == (X > 0).sum()
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(picked, X[X > 0])


def test_a_long_chain_and_a_wrong_length():
    def program(np):
        picked = np.asarray(X)[Y > 0]
        for _ in range(120):
            picked = picked + 1
        return picked

    agrees(program)
    x = computed(X)
    with pytest.raises(ValueError, match="cannot assign 5 input values"):
        x[x > 0] = numpy.ones(5)
    with pytest.raises(ValueError, match="could not be broadcast"):
        x[x > 0] + x[x > 1]
    assert_same(x, X)


def test_interpolation_along_an_axis_never_stores_the_cube():
    side = 150 if fuselazy.config().device == "cpu" else 40
    hosts = [random(side, side, seed=seed) for seed in range(3)]
    with counting() as used:
        got = numpy.asarray(interpolate(fuselazy, *map(fuselazy.asarray, hosts)))
    assert used.peak_bytes < 16 * hosts[0].nbytes  # at 150, less than a cube of bools
    assert used.fallbacks == 0
    assert_same(got, interpolate(numpy, *hosts))


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("make", [numpy.array, fuselazy.array])
def test_a_mask_of_one_element_picks_a_large_row(make, flag):
    host = random(1, 1, 40_000)
    for mask in [flag], [[flag]]:
        x, want = computed(host), host[numpy.array(mask)]
        assert_same((x[make(mask)], (x * 2)[make(mask)] + 1), (want, want * 2 + 1))

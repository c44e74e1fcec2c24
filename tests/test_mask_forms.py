"""Masks that follow a slice, and the views and rows of what a mask selects."""

import operator
import warnings

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy
from fuselazy.frontend import masks
from fuselazy.graph.nodes import lock

pytestmark = pytest.mark.usefixtures("no_leftovers")

POINTS, LENGTHS = random(200, 180, 3), random(200, 180, seed=1)


def components_first(np, p, r):
    v, m = p.transpose(2, 0, 1), r > 0
    v[:, m] -= r[m] * v[:, m] / (v[0][m] + 9) * numpy.arange(3)[:, None]


def new_axes(np, p, r):
    m = r > 0
    scale = r[m] + 1
    p[m] = p[m] / scale[:, None] + r[m][..., np.newaxis] * np.reshape(scale, (-1, 1))


def columns(np, p, r):
    m = r > 0
    near = p[m] * 2
    r[m] = near[:, 0] - near[:, 1:][:, -1]


def along_rows(np, p, r):
    m = r > 0
    r[m] = np.linalg.norm(np.rint(p[m]), axis=1) + p[m].max(-1) - (p.transpose(2, 0, 1)[:, m] > 1).any(0)


def scaled_rows(np, p, r):
    m = r > 0
    p[m] /= np.max(abs(p[m]), axis=1, keepdims=True)


def polynomials_in_pieces(np, p, r):
    m = r > 0
    r[m] = np.polyval([0.5, -2, 3], r[m])
    r[~m] = np.polynomial.chebyshev.chebval(r[~m] / 4, [1, 0.25, 2])


@pytest.mark.any_device
@pytest.mark.parametrize(
    "update", [components_first, new_axes, columns, along_rows, scaled_rows, polynomials_in_pieces]
)
def test_an_update_needs_no_fallback(update):
    arrays, want = [computed(POINTS), computed(LENGTHS)], [POINTS.copy(), LENGTHS.copy()]
    update(numpy, *want)
    with counting() as used:
        update(fuselazy, *arrays)
        fuselazy.flush(*arrays)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert_same(arrays, want)


def test_few_or_long_rows_are_picked_out_first():
    """Unselected rows would cost a pass for each use, and NumPy would warn of their zeros."""
    wide, points = computed(POINTS.reshape(1000, -1).clip(0)), computed(POINTS)
    few = computed(LENGTHS > 2)
    with counting() as used, warnings.catch_warnings(action="error"):
        fuselazy.log(wide[wide[:, 0] > 0][:, 0])
        sums = points[few][:, 0].sum(), points[few].sum(1).max(), points.transpose(2, 0, 1)[:, few].sum()
    assert used.kernels_launched == 0
    assert_same(sums[1], POINTS[LENGTHS > 2].sum(1).max())


@pytest.mark.parametrize(("limit", "copies"), [(0, 0), (1.5, 1)])
def test_many_long_rows_are_reduced_where_they_lie(limit, copies):
    table = random(40_000, 12)
    table[table[:, 0] <= 0, 1:] = numpy.nan
    x = computed(table)
    for name, axis in ("mean", 0), ("std", 0), ("sum", None), ("any", 0):
        with counting() as used:
            got = numpy.array(getattr(x[x[:, 0] > limit], name)(axis))
        assert used.fallbacks == copies
        assert_same(got, numpy.array(getattr(table[table[:, 0] > limit], name)(axis)), 1e-9)


def test_a_polynomial_of_a_selection_keeps_the_coefficients_that_it_was_given():
    def program(np):
        x, coefficients = np.asarray(LENGTHS), np.array([2.0, 1.0, 3.0])
        values = np.polyval(coefficients, x[x > 0])
        coefficients[:] = 0
        return values

    agrees(program)


def test_many_views_of_one_selection():
    def program(np):
        picked = np.asarray(POINTS)[LENGTHS > 0]
        columns = [picked[:, n % 3] for n in range(40)]
        picked += 1
        return columns

    agrees(program)


def test_a_view_of_a_view_settles_outside_the_graph_lock(monkeypatch):
    compress, was_locked = masks._compress, []
    monkeypatch.setattr(masks, "MAX_VIEWERS", 1)
    monkeypatch.setattr(masks, "_compress", lambda *a: was_locked.append(lock._is_owned()) or compress(*a))
    agrees(lambda np: np.asarray(POINTS)[LENGTHS > 0][:, 1:][:, 0])
    assert was_locked == [False]


def test_the_extremes_of_selected_halves_need_no_fallback():
    x = computed(LENGTHS.astype("f2"))
    with counting() as used:
        least = x[x > 0].min()
    assert used.fallbacks == 0
    assert_same(least, LENGTHS.astype("f2")[LENGTHS.astype("f2") > 0].min())


def test_a_view_and_its_selection_see_each_others_writes(both_modes):
    def program(np):
        picked = np.asarray(POINTS)[np.asarray(LENGTHS) > 0]
        column, deep = picked[:, 1], picked[:, None][..., ::2]
        picked += 1
        before = column * 1
        column *= 2
        deep[0] = 7
        return picked, column, deep, before, column.base is picked, deep.base is picked

    agrees(program)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_view_keeps_its_shape_when_its_selection_gets_another():
    def program(np):
        picked = np.asarray(POINTS)[np.asarray(LENGTHS) > 0]
        column = picked[:, 1]
        picked *= 2
        picked.shape = (3, -1)
        return column

    agrees(program)


def random_key(rng):
    items = [slice(None)] * 5 + [None, None, ..., 0, -1, 2, slice(1, None), slice(None, None, -1), slice(0)]
    return tuple(items[each] for each in rng.integers(len(items), size=rng.integers(1, 4)))


def random_step(rng):
    key, other = random_key(rng), rng.integers(1, 4, rng.choice([1, 1, 2, 3], rng.integers(4)))
    options = {"axis": int(rng.integers(-3, 3)), "keepdims": bool(rng.integers(2))}
    shape = [(-1, 1), (1, -1), (-1,), (1, 1)][rng.integers(4)]
    return rng.choice(
        [
            *[lambda a, b: a[key]] * 4,
            lambda a, b: a.reshape(shape),
            lambda a, b: getattr(a, ["sum", "max", "any", "min"][len(key)])(**options),
            lambda a, b: a.sum(options["axis"]),
            lambda a, b: a * other,
            lambda a, b: a + b,
            lambda a, b: b[key] + a,
            lambda a, b: operator.iadd(a, b),
            lambda a, b: operator.iadd(a, 1),
            lambda a, b: a + len(a) + a.size + a.ndim,
        ]
    )


def random_program(np, seed):
    rng = numpy.random.default_rng(seed)
    before, masked, after = [tuple(rng.integers(1, 4, rng.integers(n, n + 2))) for n in (0, 1, 0)]
    x = np.asarray(rng.integers(0, 9, before + masked + after))
    mask = np.asarray(rng.random(masked)) < rng.choice([0, 0.6, 0.6, 2])
    key = (*[slice(None)] * len(before), mask)
    first = x[(*[0] * len(before), mask)]
    arrays, errors = [x[key], first], []
    for _ in range(5):
        step, (a, b) = random_step(rng), rng.integers(len(arrays), size=2)
        try:
            arrays.append(step(arrays[a], arrays[b]))
            if rng.random() < 0.3:
                x[key] = arrays[-1]
        except (ValueError, IndexError, TypeError) as error:
            errors.append(type(error))
    return x, arrays[::-1], errors


def test_random_uses_of_selections(all_lazy, request):
    for seed in range(request.config.getoption("programs") // 2):
        assert_same(random_program(fuselazy, seed), random_program(numpy, seed))


ROUTINES = [
    lambda np, x: np.gradient(x),
    lambda np, x: np.digitize(x, [0.2, 0.7]),
    lambda np, x: np.polyval([1, 2, 3], x),
    lambda np, x: np.isclose(x, 0.5, atol=0.1),
    lambda np, x: np.ptp(x),
]


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_routine_fuses_once_the_elements_are_picked(routine):
    host = random(400_000)
    x = computed(host)
    with counting() as used:
        assert_same(routine(fuselazy, x[x > -0.5]), routine(numpy, host[host > -0.5]))
    assert used.fallbacks == 1


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_routine_fuses_on_a_part_of_a_complex_array(routine):
    host = random(400_000) * (1 + 2j)
    z = computed(host) * 2
    with counting() as used:
        got = routine(fuselazy, z.imag)
        z[...] = 0
        assert_same(got, routine(numpy, (host * 2).imag))
    assert used.fallbacks == 0


def test_a_routine_that_writes_or_views_gets_the_part_itself():
    def program(np):
        z = np.ones((300, 300), complex) * (1 + 2j)
        np.fill_diagonal(z.real, 5)
        np.fliplr(z.imag)[0, :2] = 7
        return z

    agrees(program)


def test_pairs_that_are_picked_from_again_are_stored():
    points = random(500, 3)
    x, want = computed(points), abs(points[:, None] - points[:400]).max(-1)
    pairs = abs(x[:, None] - x[:400]).max(-1)
    launches = []
    for limit in 0, 0.1, 0.2:
        with counting() as used:
            assert_same(pairs[points[:, 0] > limit].copy("F"), want[points[:, 0] > limit])
        launches.append(used.kernels_launched)
    assert launches[2] < launches[1]


def test_rows_of_pairs_are_picked_before_the_pairs_are_made():
    points = random(500, 3)
    x = computed(points)
    with counting() as used:
        got = numpy.asarray(abs(x[:, None] - x[:400]).max(-1)[points[:, 0] > 0].max(1))
    assert used.peak_bytes < 500 * 400
    assert_same(got, abs(points[:, None] - points[:400]).max(-1)[points[:, 0] > 0].max(1))

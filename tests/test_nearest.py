"""The planner's use of the spatial index."""

import numpy
import pytest
from support import assert_same, computed, counting, forget_plans, lattice, random
from support import squared_distances as distances

import fuselazy
from fuselazy.planner import choices

pytestmark = pytest.mark.usefixtures("no_leftovers")

INDEX = "a spatial index, if every coordinate is finite"


def methods(*arrays):
    return [method for kernel in fuselazy.explain(*arrays).kernels for method in kernel.methods]


@pytest.fixture
def index_at_any_size(monkeypatch, all_lazy):
    for name in ("MIN_PAIRS", "MIN_QUERIES", "MIN_SITES", "SITES_PER_PLACE"):
        monkeypatch.setattr(choices, name, 1)
    forget_plans(monkeypatch)


def by_coordinate(x, y):
    dx, dy, dz = (x[:, None, axis] - y[:, axis] for axis in range(3))
    return dz * dz + (dx**2 + abs(dy) ** 2)


SEARCHES = {
    "argsort": lambda np, x, y: np.argsort(distances(x, y), stable=True)[:, :8],
    "among themselves": lambda np, x, y: np.argsort(distances(x, x), 0, stable=True)[1:40],
    "sort of norms": lambda np, x, y: np.sort(np.linalg.norm(y[None] - x[:, None], axis=-1))[:, :3],
    "argmin of roots": lambda np, x, y: (distances(x[:, :2], y[:, 1:]) ** 0.5).argmin(0),
    "min": lambda np, x, y: distances(x, y).min(1),
    "by coordinate": lambda np, x, y: by_coordinate(x, y).argmin(1),
    "on a line": lambda np, x, y: ((x[:, :1] - y[:, 0]) ** 2).argmin(1),
    "absolute": lambda np, x, y: abs(x[:, :1] - y[:, 0]).argmin(1),
    "mixed dtypes": lambda np, x, y: distances(x.astype("f8") / 7, (y * 10).astype("i2")).argmin(1),
    "Python's sum": lambda np, x, y: sum((x[:, None, axis] - y[:, axis]) ** 2 for axis in range(3)).argmin(1),
    "pending points": lambda np, x, y: distances(x * 3 + 1, np.sqrt(y)[::-1]).argmin(1),
    "batches": lambda np, x, y: distances(x.reshape(2, 3, -1, 3), y.reshape(3, -1, 3)).argmin(-1),
    "coordinates first": lambda np, x, y: (
        ((x.T.copy()[:, :, None] - y.T.copy()[:, None]) ** 2).sum(0).argmin(1)
    ),
}


@pytest.mark.any_device
@pytest.mark.parametrize("name", SEARCHES)
def test_the_index_gives_numpys_answer_with_its_ties(name, index_at_any_size):
    hosts = [lattice(n, 3, seed=n, side=9) * numpy.float32(0.1) for n in (120, 330)]
    got = SEARCHES[name](fuselazy, *map(computed, hosts))
    assert methods(got) == [INDEX + " and the added constant is 0" * (name == "Python's sum")]
    with counting() as used:
        assert_same(got, SEARCHES[name](numpy, *hosts))
    stored_first = 2 * (name in ("pending points", "coordinates first", "mixed dtypes"))
    assert (used.kernels_launched, used.fallbacks) == (1 + stored_first, 0)


@pytest.mark.any_device
@pytest.mark.parametrize("name", ["argsort", "min"])
@pytest.mark.parametrize(("side", "value"), [(0, numpy.nan), (1, numpy.nan), (1, -numpy.inf)])
def test_a_point_that_is_not_finite_takes_the_kernel(name, side, value, index_at_any_size):
    hosts = [lattice(n, 3, seed=n) for n in (120, 330)]
    hosts[side][77, 1] = value
    assert_same(SEARCHES[name](fuselazy, *map(computed, hosts)), SEARCHES[name](numpy, *hosts))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_absolute_differences_whose_squares_would_tie(scale, index_at_any_size):
    hosts = [random(n, 1, dtype="f4", seed=n) * numpy.float32(scale) for n in (120, 330)]
    assert_same(SEARCHES["absolute"](fuselazy, *map(computed, hosts)), SEARCHES["absolute"](numpy, *hosts))


def test_an_added_constant_that_is_not_zero_takes_the_kernel(index_at_any_size):
    hosts = [random(n, 1, dtype="f4", seed=n) for n in (120, 330)]
    x, y = map(computed, hosts)
    assert_same((1e4 + distances(x, y)).argmin(1), (1e4 + distances(*hosts)).argmin(1))


OTHERS = {
    "four dimensions": lambda np, x, y: distances(x, y),
    "two more after a sum": lambda np, x, y: (
        distances(x[:, :2], y[:, :2]) + (x[:, 2:3] - y[:, 2]) ** 2 + (x[:, 3:] - y[:, 3]) ** 2
    ),
    "one more before two": lambda np, x, y: (
        (x[:, 3:] - y[:, 3]) ** 2 + (distances(x[:, :2], y[:, :2]) + (x[:, 2:3] - y[:, 2]) ** 2)
    ),
    "weighted": lambda np, x, y: ((x[:, None, :3] - y[:, :3]) ** 2 * y[:, 1:]).sum(-1),
    "taxicab": lambda np, x, y: abs(x[:, None, :3] - y[:, :3]).sum(-1),
    "a product": lambda np, x, y: ((x[:, None, :3] - y[:, :3]) * (y[:, :3] - x[:, None, :3])).sum(-1),
    "sums": lambda np, x, y: ((x[:, None, :3] + y[:, :3]) ** 2).sum(-1),
    "one side alone": lambda np, x, y: (x[:, :1] - y[:, 0]) ** 2 + (y[:, 1] - y[:, 2]) ** 2,
    "a wider sum": lambda np, x, y: ((x[:, None, :3] - y[:, :3]) ** 2).sum(-1, dtype="f8"),
    "wrapping integers": lambda np, x, y: distances(x[:, :3].astype("u1"), y[:, :3].astype("u1")),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_distances_visit_every_pair(name, index_at_any_size):
    hosts = [lattice(n, 4, seed=n, side=30) for n in (120, 330)]
    got = OTHERS[name](fuselazy, *map(computed, hosts)).argmin(1)
    assert methods(got) == ["brute force, since its formula is not one that the index knows"]
    assert_same(got, OTHERS[name](numpy, *hosts).argmin(1))


def test_the_largest_are_not_searched_for(index_at_any_size):
    x = computed(random(200, 3))
    assert methods(distances(x, x).argmax(1), fuselazy.kmax(distances(x, x), 3)) == []


def test_large_sets_take_the_index_and_agree_with_the_kernel():
    x = computed(numpy.round(random(9000, 3, dtype="f4"), 1))
    assert methods(fuselazy.argkmin(distances(x[:500], x), 8)) == ["brute force, since the sets are small"]
    assert INDEX in repr(fuselazy.explain(fuselazy.argkmin(distances(x, x), 8)))
    with counting() as used:
        found = fuselazy.kmin_argkmin(distances(x, x), 8)
    assert used.kernels_launched == 1
    assert used.peak_bytes < 4 * found[1].nbytes
    assert_same(found, [numpy.array(each) for each in fuselazy.kmin_argkmin(distances(x, x) * 1, 8)])

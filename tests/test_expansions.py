"""Broadcast expansions that routines make from small arrays, and those that are broadcast again."""

import numpy
import pytest
from support import assert_same, computed, counting, lattice, planned, squared_distances

import fuselazy as np
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.schedule import Schedule
from fuselazy.planner import choices

pytestmark = pytest.mark.usefixtures("no_leftovers")

SHAPES = {"p": (300, 1, 3), "q": (400, 3), "m": (400, 3, 3), "x": (300, 1), "y": (400,), "c": (4, 400)}

FROM_SMALL_ARRAYS = [
    "np.cross(p, q)",
    "np.linalg.cross(p, q)",
    "np.vecdot(p, q)",
    "np.linalg.vecdot(p, q)",
    "np.matvec(m, p)",
    "np.vecmat(p, m)",
    "m @ p[..., None]",
    "m[:300, None] @ m",
    "q @ m",
    "np.select([x > 2, y > 3], [y, x])",
    "np.choose(x.astype(int) % 2, [y, -y])",
    "np.ravel_multi_index((x.astype(int), y.astype(int)), (6, 6), 'clip')",
    "np.polyval(c, x)",
    "np.polynomial.chebyshev.chebval(x, c)",
    "np.linspace(y, 2 * y, 257)",
]


@pytest.mark.parametrize("case", FROM_SMALL_ARRAYS)
def test_a_routine_of_small_arrays_does_not_store_its_pairs(case):
    hosts = {name: lattice(*shape, dtype="f8", seed=ord(name)) for name, shape in SHAPES.items()}
    arrays, want = {name: computed(host) for name, host in hosts.items()}, eval(case, {"np": numpy, **hosts})
    with counting() as used:
        got = eval(case, {"np": np, **arrays})
        assert_same(abs(got).max(), abs(want).max())
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes < want.nbytes // 50
    assert got.strides == want.strides
    assert_same(got, want, zero_signs=False)


def stored_bytes(program, *shapes):
    """Beside the result. The inputs are whole numbers, so every order of adding gives the same."""
    hosts = [lattice(*shape, dtype="f8", seed=seed) for seed, shape in enumerate(shapes)]
    arrays = list(map(computed, hosts))
    with counting() as used:
        got = program(*arrays)
        np.flush(got)
    assert_same(got, program(*hosts))
    return used.peak_bytes - got.nbytes


def pairs_within(x, radii):
    return (squared_distances(x, x) < 9 * radii[:, None, None]).sum((1, 2))


def triples(x):
    d = squared_distances(x, x)
    return (d[:, :, None] * d[:, None, :] * d).sum((1, 2))


def between_shapes(x):
    d = squared_distances(x, x)
    return abs(d[:, None] - d).max((2, 3))


def within_each(x, radii):
    return (squared_distances(x, x)[:, None] < 9 * radii[:, None]).sum((1, 2))


def separable(x, y, k):
    return (numpy.floor_divide(x[:, None, None], k + 1) * numpy.floor_divide(y[:, None], k + 1)).sum(-1)


def nearest_when_scaled(x, radii):
    return (squared_distances(x, x) * radii[:, None, None]).max(2).argmin(1)


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("program", "shapes", "elements"),
    [
        (pairs_within, [(200, 8), (20,)], 200 * 200),
        (within_each, [(200, 8), (20,)], 200 * 200),
        (nearest_when_scaled, [(200, 8), (20,)], 200 * 200),
        (separable, [(200,), (300,), (200,)], 200 * 200),
        (triples, [(120, 3)], 120 * 120),
        (between_shapes, [(20, 45, 3)], 20 * 45 * 45),
    ],
)
def test_pairs_that_are_broadcast_again_are_computed_once(program, shapes, elements):
    assert 8 * elements <= stored_bytes(program, *shapes) < 16 * elements


def test_pairs_that_are_broadcast_only_a_few_times_are_not_stored():
    assert stored_bytes(pairs_within, (200, 8), (choices.MIN_SPREAD - 1,)) < 4096


def test_many_pairs_are_not_stored_however_often_they_are_broadcast():
    x = computed(lattice(3000, 3, dtype="f8"))
    assert len(np.explain(pairs_within(x, computed(numpy.arange(20.0)))).kernels) == 1


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0)])
def test_pairs_are_not_stored_for_the_columns_of_a_product(axes):
    def product(x, v):
        return (squared_distances(x, x)[:, :, None].transpose(axes) * v[None].transpose(axes)).sum(1)

    assert stored_bytes(product, (200, 3), (200, 40)) < 4096


def test_many_pairs_are_not_stored_for_as_many_columns_as_rows():
    x, y, v = (computed(lattice(*shape, dtype="f8")) for shape in [(32, 3), (20_000, 3), (20_000, 32)])
    assert len(planned((np.exp(-squared_distances(x, y))[:, :, None] * v).sum(1))) == 1


def test_a_total_over_few_pairs_with_many_features_gives_the_lanes_to_the_rows():
    hosts = lattice(4000, 10, dtype="f8"), lattice(5, 10, dtype="f8", seed=1)
    total = squared_distances(*map(computed, hosts)).sum(keepdims=True)
    (lowered,) = planned(total)
    assert lowered.sizes[lowered.kernel.rows] == 4000
    assert_same(total, squared_distances(*hosts).sum(keepdims=True))


@pytest.mark.parametrize(("is_normalised", "kernels"), [(False, 1), (True, 2)])
def test_the_columns_of_a_product_share_the_weights_of_a_few_centres(is_normalised, kernels):
    def blend(np, x, centres, values):
        weights = np.exp(-squared_distances(x, centres) / 9)
        return weights @ values / (weights.sum(1, keepdims=True) if is_normalised else 1)

    hosts = [lattice(*shape, dtype="f8") for shape in [(40_000, 3), (12, 3), (12, 16)]]
    got = blend(np, *map(computed, hosts))
    steps = planned(got)
    assert len(steps) == kernels
    assert any(Schedule(step.kernel, target.host()).shared for step in steps)
    assert_same(got, blend(numpy, *hosts), rtol=1e-13)


BY_KINDS = {
    "broadcast": lambda np, table, kinds: table[kinds[:, None], kinds],
    "ix_": lambda np, table, kinds: table[np.ix_(kinds, kinds)],
    "in two steps": lambda np, table, kinds: table[kinds][:, kinds],
    "after an ellipsis": lambda np, table, kinds: table[kinds][..., kinds.tolist()],
    "take": lambda np, table, kinds: np.take(table[kinds], kinds, 1),
}


@pytest.mark.any_device
@pytest.mark.parametrize("pick", BY_KINDS.values(), ids=BY_KINDS)
def test_a_table_that_is_looked_up_for_each_pair_is_not_stored(pick):
    def program(np):
        x, kinds = np.asarray(lattice(900)), np.asarray(numpy.arange(900) % 3)
        energies = pick(np, np.asarray(lattice(3, 3)), kinds) * (x[:, None] - x) ** 2
        return energies.sum(), energies.max(0), (energies * x).sum(1)

    with counting() as used:
        got = program(np)
        np.flush(*got[1:])
    assert used.peak_bytes < 900 * 900 // 2  # half a byte for each pair
    assert used.fallbacks == 0
    assert_same(got[1:], program(numpy)[1:])


def test_a_giant_lookup_by_numpys_own_indices_stays_pending():
    table, kinds = lattice(3, 3), numpy.arange(1_000_000) % 3
    pairs = np.asarray(table)[kinds[:, None], kinds]
    kinds[:] = 0
    assert_same(pairs[1:3, -3:], table[1:3][:, [1, 2, 0]])

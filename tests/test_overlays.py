"""A write into a box of an array fuses with the writes before it, and with what reads it."""

import random as choosing

import numpy
import pytest
from guards import guard_pages
from programs import as_if_large
from support import assert_same, computed, counting, lattice, random, squared_distances

import fuselazy as np

pytestmark = pytest.mark.usefixtures("all_lazy")


def laplacian(np, u):
    result = np.zeros_like(u)
    result[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    return result


def edges(np, u):
    gx, gy = np.zeros_like(u), np.zeros_like(u)
    gx[:, 1:-1] = u[:, 2:] - u[:, :-2]
    gy[1:-1] = u[2:] - u[:-2]
    return np.sqrt(gx**2 + gy**2)


def neighbours_taken_off(np, u):
    result = 4 * u
    result[1:] -= u[:-1]
    result[:-1] -= u[1:]
    result[:, 1:] -= u[:, :-1]
    result[:, :-1] -= u[:, 1:]
    return result


def dilated(np, u):
    grown = u.copy()
    grown[1:] = np.maximum(grown[1:], u[:-1])
    grown[:, :-1] = np.maximum(grown[:, :-1], u[:, 1:])
    return grown


def into_a_copy(np, u):
    new = u.copy()
    new[1:-1] += u[2:] - u[:-2]
    return new * 0.5


def with_fixed_sides(np, u):
    v = 2 * u
    v[0], v[:, -1], v[5, 7] = 1, 0, 9
    return v - u


def difference_of_fluxes(np, u):
    flux = np.empty((len(u), u.shape[1] + 1), u.dtype)
    flux[:, 1:-1] = u[:, 1:] * u[:, :-1]
    flux[:, 0] = flux[:, -1] = 0
    return flux[:, 1:] - flux[:, :-1]


def with_one_sided_ends(np, u):
    down, along = np.empty_like(u), np.empty_like(u)
    down[1:-1], down[0], down[-1] = u[2:] - u[:-2], u[1] - u[0], u[-1] - u[-2]
    along[:, 1:], along[:, 0] = u[:, 1:] - u[:, :-1], u[:, 0] - u[:, -1]
    return down * along


def periodic_along_rows(np, u):
    down, along = np.roll(u, -1, 0) - u, np.zeros_like(u)
    down[-1] = 0
    along[1:-1] = np.roll(u[2:], 1, 1) - np.pad(u[:-2, 1:], [(0, 0), (1, 0)])
    return down * along


def halves_swapped(np, u):
    new = np.empty_like(u)
    new[:30], new[30:] = u[-30:], -u[:-30]
    return new - u


def inside_alone(np, u):
    return laplacian(np, u)[1:-1, 2:-2] * 3


def sums_down_columns(np, u):
    return (laplacian(np, u) * u).sum(0)


ONE_KERNEL = [
    laplacian,
    edges,
    neighbours_taken_off,
    dilated,
    into_a_copy,
    with_fixed_sides,
    difference_of_fluxes,
    with_one_sided_ends,
    periodic_along_rows,
    halves_swapped,
    inside_alone,
    sums_down_columns,
]


@pytest.mark.any_device
@pytest.mark.parametrize("program", ONE_KERNEL)
def test_it_is_one_kernel_with_no_temporary(program, no_leftovers):
    host = lattice(70, 90, dtype="f8")
    u = computed(host)
    with counting() as used:
        got = program(np, u)
        np.flush(got)
    assert used.kernels_launched == 1
    assert used.peak_bytes < got.nbytes + host.nbytes / 10  # a GPU has some memory for the parts of a sum
    assert_same(got, program(numpy, host))


@pytest.mark.parametrize("dtype", ["u1", "f2", "c8"])
def test_nothing_is_read_outside_the_box(dtype, each_cpu):
    host = lattice(9, 70).astype(dtype)
    with guard_pages():
        assert_same(neighbours_taken_off(np, computed(host)), neighbours_taken_off(numpy, host))


def test_a_roll_by_the_same_step_does_not_lift_the_guard():
    def program(np, u):
        shifted = np.zeros_like(u)
        shifted[1:] = u[:-1]
        return shifted - np.roll(u, 1, 0)

    host = random(9, 70)
    with guard_pages():
        assert_same(program(np, computed(host)), program(numpy, host))


@pytest.mark.parametrize("rows", [slice(1), slice(-2, None), slice(30, 31)])
def test_a_few_short_rows_of_heavy_math_between_two_cuts(rows, each_cpu):
    def program(np, table):
        values = table[:, :10] + 1
        values[rows] = 2
        return np.sin(values) * np.exp(-values) * np.log(values + table[0, :10])

    host = lattice(70, 13, dtype="f8")
    assert_same(program(np, computed(host)), program(numpy, host), rtol=1e-14)


def test_other_sizes_and_boxes_compile_nothing():
    def program(np, u, top, left, right):
        d = np.zeros_like(u)
        d[top:, left:right] = u[:-top, left:right] * 2
        return d + u

    np.flush(program(np, computed(random(20, 40)), 1, 1, -1))
    for shape, box in [((300, 77), (9, 0, -3)), ((41, 500), (2, 30, 500))]:
        u = computed(host := random(*shape))
        with counting() as used:
            assert_same(program(np, u, *box), program(numpy, host, *box))
        assert used.kernels_built == 0


def test_boxes_that_move_compile_nothing():
    def shift_and_add(np, u, corners):
        total = np.zeros_like(u)
        for top, left in corners:
            total[top : top + 40, left : left + 50] += u[:40, :50]
        return total / 4

    rng, u = numpy.random.default_rng(0), computed(host := random(43, 53))
    np.flush(shift_and_add(np, u, [(0, 0), (1, 2), (2, 3), (3, 1)]))
    with counting() as used:
        for _ in range(20):
            corners = [divmod(place, 4) for place in rng.permutation(16)[:4]]
            assert_same(shift_and_add(np, u, corners), shift_and_add(numpy, host, corners))
    assert used.kernels_built == 0


def test_a_slice_of_a_giant_is_not_stored_whole_for_a_box(no_leftovers):
    x = computed(host := lattice(5000, 3))
    with counting() as used:
        gaps = np.zeros(5000)
        gaps[1:] = np.sqrt(squared_distances(x, x).diagonal(1))
        assert_same((gaps * 2)[1:], 2 * numpy.sqrt((numpy.diff(host, axis=0) ** 2).sum(1)).astype("f8"))
    assert used.peak_bytes <= 3 * gaps.nbytes


@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        (lambda a: a[2:] + a[1:-1] + a[:-2], "read in several places"),
        (lambda a: a.ravel()[1:] * 2, "read along other axes"),
        (lambda a: a.cumsum(1), "loop should not be cut"),
    ],
)
def test_explain_says_why_a_write_is_stored(reader, reason):
    result = reader(laplacian(np, computed(random(70, 90))))
    assert reason in str(np.explain(result))


@pytest.mark.parametrize("change", [laplacian, with_one_sided_ends])
def test_each_step_of_a_loop_is_the_same_one_kernel(change):
    def diffuse(np, u):
        for _ in range(9):
            u = u + 0.01 * change(np, u)
        return u

    host = random(1000, 300)
    got = diffuse(np, computed(host))
    plan = np.explain(got)
    assert len(plan.kernels) == 9 and len(set(plan._kernels)) == 1
    assert plan.sweeps == (range(9),)
    assert_same(got, diffuse(numpy, host))


@pytest.mark.parametrize("step", [dilated, neighbours_taken_off])
def test_a_long_loop_is_cut_between_its_steps(step, no_leftovers):
    u = computed(host := lattice(40, 50, dtype="i8"))
    np.flush(step(np, step(np, u)))
    with counting() as used:
        for _ in range(150):
            u, host = step(np, u), step(numpy, host)
        assert_same(u, host)
    assert (used.kernels_launched, used.kernels_built) == (150, 0)


def test_an_array_that_lives_on_is_stored_by_its_reader(no_leftovers):
    u = computed(host := random(70, 90))
    with counting() as used:
        new = laplacian(np, u)
        change = abs(new - u).max()
        assert_same((new, change), (laplacian(numpy, host), abs(laplacian(numpy, host) - host).max()))
    assert used.kernels_launched == 1


def test_a_stencil_on_the_old_value_stays_a_write():
    u = computed(random(70, 90)) * 2
    for _ in range(4):
        u[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, :-2]
    assert len(set(np.explain(u)._kernels[1:])) == 1


def test_a_transposed_value_keeps_its_tiles():
    u, new = computed(random(90, 90)), np.zeros((91, 91))
    new[1:, 1:] = u.T
    assert len(np.explain(new).kernels) == 2


def test_short_rows_are_not_cut():
    assert len(np.explain(laplacian(np, computed(random(500, 8)))).kernels) == 2


def random_overlays(np, seed):
    """Writes into pending arrays, each read in some way by the next."""
    pick = choosing.Random(seed)
    shape = pick.choice([(300,), (12, 40), (60, 3), (9, 7, 20), (24, 24), (10, 11, 3)])
    dtype, order = pick.choice(["f8", "f8", "i2", "c8"]), pick.choice("CCCF")
    arrays = [np.asarray(lattice(*shape, dtype=dtype, seed=n).copy(order)) for n in range(2)]

    def windows():
        margins = [pick.choice([0, 0, 0, 1, 1, 2, 2, n // 3, n - 1]) for n in shape]
        while True:
            starts = [pick.randint(0, margin) for margin in margins]
            yield tuple(slice(at, at + n - margin) for at, n, margin in zip(starts, shape, margins))

    def value(places):
        a, b, axis = pick.choice(arrays), arrays[-1], pick.randrange(len(shape))
        match pick.randrange(12):
            case 0:
                return np.flip(a, axis)[next(places)]
            case 1:
                return a[next(places)] - b[next(places)].take([0], axis)
            case 2:
                return np.roll(a[next(places)], 1, axis) - b[next(places)].sum(axis, keepdims=True)
            case 3:
                return np.indices(a[next(places)].shape)[axis]
            case 4:
                return a[next(places)][(slice(None),) * axis + (slice(1),)] + 1
            case 5:
                return (np.roll(a, 2, axis) - np.roll(b, -1, 0))[next(places)]
            case 6:
                return np.pad(a, 1, pick.choice(["constant", "reflect"]))[next(places)]
            case 7:
                return a.take(np.arange(shape[axis]) * 7 % shape[axis], axis)[next(places)]
            case _:
                return a[next(places)] - b[next(places)]

    def written():
        new = pick.choice(
            [np.zeros_like, np.ones_like, np.copy, lambda a: a + 1, lambda a: np.roll(a, 1, 0)]
        )(pick.choice(arrays))
        for _ in range(pick.randint(1, 3)):
            places, axis = windows(), pick.randrange(len(shape))
            match pick.randrange(6):
                case 0:
                    edge, other = ((slice(None),) * axis + (pick.choice([0, -1, 2]),) for _ in range(2))
                    new[edge] = pick.choice(
                        [3, pick.choice(arrays)[other], arrays[-1][edge] - arrays[0][other]]
                    )
                case 5:
                    new[(slice(None),) * axis + (slice(pick.randrange(2), None, 2),)] = 3
                case 1 | 2:
                    new[next(places)] -= value(places).astype(dtype)
                case _:
                    new[next(places)] = value(places)
        return new

    for _ in range(pick.randint(1, 3)):
        arrays.append(written())
    last, places, axis = arrays[-1], windows(), pick.randrange(len(shape))
    readers = [
        lambda: last * arrays[0],
        lambda: last - sum(np.roll(a, step, axis) for a in arrays[:2] for step in (1, 2)),
        lambda: last[next(places)] - last[next(places)],
        lambda: last.sum(axis),
        lambda: (last - arrays[0]).reshape(-1, *[1] * len(shape)).sum(keepdims=True).sum(0),
        lambda: last.real.argmax(axis, keepdims=True),
        lambda: last.T.copy(),
        lambda: last.ravel()[::-3] + 1,
        lambda: last[pick.choice([0, 1, -1]), None] + arrays[1],
        lambda: last.cumsum(axis),
        lambda: last - last.real.max(axis, keepdims=True),
    ]
    return [pick.choice(readers)(), *[each for each in arrays if pick.random() < 0.2]]


@pytest.mark.any_device
def test_random_overlays(request):
    on_cpu = request.config.getoption("device") == "cpu"
    seeds = range(request.config.getoption("programs") // (2 if on_cpu else 12))
    with as_if_large(), guard_pages():
        for seed in seeds:
            arrays = random_overlays(np, seed)
            np.flush(*arrays)
            assert_same(arrays, random_overlays(numpy, seed), zero_signs=False)

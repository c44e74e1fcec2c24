"""Consecutive kernels that take turns on a band in cache give what they would one after another."""

import itertools
import random as choosing

import numpy
import pytest
from applications import conjugate_gradient, diffusion_3d
from guards import RUBBISH, guard_pages
from programs import as_if_large
from support import assert_same, computed, counting, forget_plans, random
from workloads import heat, life

import fuselazy as np
from fuselazy.backends.cpu.launch import Launch
from fuselazy.backends.cpu.relay import Relay
from fuselazy.runtime import plan_cache, room
from fuselazy.runtime.cpu import Cpu
from fuselazy.runtime.places import MAX_EXCESS
from fuselazy.runtime.sweeps import drafts

PAD_MODES = ["constant", "edge", "wrap", "reflect", "symmetric"]
FLAT = [(3000,), (90, 20), (300, 3), (40, 5, 36), (70, 70)]
STACKS = [(2, 1501), (3, 60, 20), (5, 45, 13), (2, 30, 5, 8), (34, 24, 9), (40, 700)]


@pytest.fixture(autouse=True)
def two_threads():
    with np.config(num_threads=2):
        yield


def test_the_steps_of_a_stencil_share_a_sweep_in_two_buffers(no_leftovers):
    host = random(1000, 300)
    start = computed(host)
    u = heat(np, start)
    assert np.explain(u).sweeps == (range(10),)
    assert "kernels 1 to 10 share a sweep" in repr(np.explain(u))
    assert np.explain(u, device="cuda").sweeps == ()
    with counting() as used:
        np.flush(u)
    assert (used.kernels_launched, used.peak_bytes) == (10, 2 * host.nbytes)
    assert_same((u, start), (heat(numpy, host), host))


@pytest.mark.parametrize(("rows", "columns", "sweeps"), [(40_001, 17, 1), (33_000, 301, 1), (40_001, 3, 0)])
def test_steps_down_columns_share_a_sweep_if_their_cache_lines_are_many(rows, columns, sweeps, no_leftovers):
    def recurrence(y, x):
        for k in range(1, min(columns, 8)):
            y[:, k] = 0.9 * y[:, k - 1] + x[:, k]
        return y

    host = random(rows, columns, dtype="float32")
    y = recurrence(computed(host), computed(host))
    assert np.explain(y).sweeps == (range(7),) * sweeps
    assert_same(y, recurrence(host.copy(), host))


@pytest.mark.parametrize(("program", "dtype"), [(heat, "float64"), (life, "uint8")])
def test_a_temporary_of_a_sweep_leaves_most_of_its_memory_untouched(program, dtype, monkeypatch):
    host = (random(32_000, 1000 // numpy.dtype(dtype).itemsize) > 0).astype(dtype)
    start, allocate, taken = computed(host), room.allocate, []

    def marked(device, node):
        taken.append((buffer := allocate(device, node)).flat.view("uint8"))
        taken[-1][:] = RUBBISH
        return buffer

    result = program(np, start)
    monkeypatch.setattr(room, "allocate", marked)
    np.flush(result)
    temporary, whole = sorted((each != RUBBISH).mean() for each in taken)
    assert temporary < 0.25 and whole > 0.95
    assert_same(result, program(numpy, host))


def test_a_sweep_does_not_pile_up_buffers_of_many_sizes(no_leftovers):
    def shrink(a):
        for _ in range(60):
            a = a[2:] - a[1:-1] + a[:-2]
        return a

    host = random(1000, 500)
    shrunk = shrink(computed(host))
    with counting() as used:
        assert_same(shrunk, shrink(host))
    assert used.peak_bytes <= 2 * host.nbytes + MAX_EXCESS


def test_writes_that_read_nothing_of_the_old_value():
    def overwrite(np, a, b):
        u = a.copy()
        u[1:] = u[:-1] * 2
        u[1:] = b[1:] + 1
        u[1:] = b[:-1] - 1
        return u

    hosts = random(1000, 300), random(1000, 300, seed=1)
    assert_same(overwrite(np, *map(computed, hosts)), overwrite(numpy, *hosts))


def test_a_larger_array_compiles_no_kernel_for_its_sweep():
    np.flush(heat(np, computed(random(200, 300))))
    u = heat(np, computed(random(1000, 400)))
    assert np.explain(u).sweeps
    with counting() as used:
        np.flush(u)
    assert used.kernels_built == 0


def test_a_large_face_of_a_block_stays_in_the_sweep():
    def smooth(u):
        for _ in range(2):
            u[1:] = u[1:] + u[:-1]
            u[0] = 1.0
        return u

    host = random(48, 300, 300)
    u = smooth(computed(host))
    assert np.explain(u).sweeps == (range(4),)
    assert_same(u, smooth(host.copy()))


def test_one_step_over_large_planes_goes_by_strips():
    def step(u):
        u[1:-1, 1:-1, 1:] = u[2:, 1:-1, 1:] - u[:-2, 2:, :-1]
        return u

    host = random(37, 350, 300)
    with guard_pages():
        assert_same(step(computed(host)), step(host.copy()))


def test_steps_over_large_planes_share_a_sweep():
    hosts = random(48, 330, 310), random(48, 330, 310, seed=1)
    u = diffusion_3d(np, *map(computed, hosts))
    assert np.explain(u).sweeps == (range(5 * 7),)
    assert_same(u, diffusion_3d(numpy, *hosts))


def each_field(np, fields):
    h, u, v = fields
    u[:, 1:] -= 0.1 * (h[:, 1:] - h[:, :-1])
    v[1:] -= 0.1 * (h[1:] - h[:-1])
    h[:-1, :-1] -= 0.1 * (u[:-1, 1:] - u[:-1, :-1] + v[1:, :-1] - v[:-1, :-1])
    return fields


def all_fields(np, fields):
    fields[:, 1:-1, 1:-1] += 0.1 * (fields[:, 2:, 1:-1] + fields[:, 1:-1, :-2] - 2 * fields[:, 1:-1, 1:-1])
    fields[:, :, 0] = fields[:, :, 1]
    return fields


def periodic_fields(np, fields):
    return fields + 0.1 * (np.roll(fields, 1, 1) + np.roll(fields, -1, 2) - 2 * fields)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def fields_in_turn(np, fields):
    for u in fields:
        u[1:-1, 1:-1] += 0.1 * laplacian(u)
        u[0], u[:, 0] = u[1], u[:, 1]
    return fields


def streaming_fields(np, fields):
    for shift, u in enumerate(fields, -1):
        u[:] = np.roll(u, (shift, 1), (0, 1))
    return fields


def check_one_sweep(step, host):
    u = computed(host)
    for _ in range(3):
        u, host = step(np, u), step(numpy, host)
    plan = np.explain(u)
    assert plan.sweeps == (range(len(plan.kernels)),)
    assert_same(u, host)


@pytest.mark.parametrize("step", [each_field, all_fields, periodic_fields, fields_in_turn, streaming_fields])
def test_steps_on_a_stack_of_fields_share_a_sweep(step):
    check_one_sweep(step, random(3, 900, 400))


def test_a_write_that_waits_in_a_sweep_takes_no_more_memory(no_leftovers):
    host = random(4, 900, 400)
    fields = streaming_fields(np, computed(host))
    assert np.explain(fields).sweeps == (range(4),)
    with counting() as used:
        np.flush(fields)
    assert used.peak_bytes == host[0].nbytes
    assert_same(fields, streaming_fields(numpy, host))


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64", "complex128"])
def test_writes_to_the_channels_of_an_image_share_a_sweep(dtype):
    def stream(np, image):
        for channel in range(3):
            image[..., channel] = np.roll(image[..., channel], (channel - 1, 1), (0, 1))
        return image

    host = (random(2200 // numpy.dtype(dtype).itemsize, 1000, 3) * 9).round().astype(dtype)
    image = stream(np, computed(host))
    assert np.explain(image).sweeps == (range(3),)
    assert_same(image, stream(numpy, host))


def test_fields_that_share_a_kernel_go_back_and_forth_with_no_copy(monkeypatch):
    def react(fields):
        for _ in range(4):
            u, v = fields[:, 1:-1, 1:-1]
            du, dv = laplacian(fields[0]) - u * v, laplacian(fields[1]) + u * v
            u += 0.1 * du
            v += 0.1 * dv
        return fields

    host, copier, copied = random(2, 200, 300), Cpu.copier, []
    fields = react(computed(host))
    monkeypatch.setattr(Cpu, "copier", lambda cpu, *given: copied.append(given[1]) or copier(cpu, *given))
    with counting() as used:
        assert_same(fields, react(host.copy()))
    assert used.kernels_launched == 4
    assert sum(part.size for part in copied) == host.size - host[:, 1:-1, 1:-1].size


def test_side_walls_hold_back_no_later_step():
    def insulated(u):
        for _ in range(8):
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
            u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
        return u

    host = random(600, 2000)
    u = insulated(computed(host))
    assert np.explain(u).sweeps == (range(8 * 3),)
    assert_same(u, insulated(host.copy()))


def test_boundary_conditions_stay_in_the_sweep():
    hosts = random(400, 60, 50), random(400, 60, 50, seed=1)
    u = diffusion_3d(np, *map(computed, hosts))
    assert np.explain(u).sweeps == (range(5 * 7),)
    assert_same(u, diffusion_3d(numpy, *hosts))


def test_writes_to_single_elements_stay_in_the_sweep():
    def advect(np, u):
        for step in range(12):
            u = u - 0.1 * (u - np.roll(u, 1))
            u[0], u[-1], u[700_000] = 1, 0, step
        return u

    host = random(1_200_000)
    u = advect(np, computed(host))
    assert np.explain(u).sweeps == (range(12 * 4),)
    assert_same(u, advect(numpy, host))


def test_one_element_of_a_rolled_range_stays_in_the_sweep():
    def smooth(np, u):
        for _ in range(3):
            u[:, 1:] = u[:, 1:] + u[:, :-1]
            u[0, :1] = np.roll(np.arange(9.0), 1)[:1]
        return u

    host = random(600, 1000)
    with np.config(eager_below=0):
        u = smooth(np, computed(host))
        assert np.explain(u).sweeps == (range(6),)
        assert_same(u, smooth(numpy, host))


def test_periodic_steps_share_a_sweep():
    board = (random(2100, 1000) > 0).astype("uint8")
    later = life(np, computed(board))
    assert np.explain(later).sweeps == (range(5),)
    assert_same(later, life(numpy, board))


def nested_rolls(np, u):
    return sum(np.roll(np.roll(u, i, 0), j, 1) for i in (-1, 1) for j in (-1, 1)) - 3 * u


def ghosts_joined(np, u):
    g = np.concatenate([u[-1:], u, u[:1]])
    return u + 0.1 * laplacian(np.concatenate([g[:, -1:], g, g[:, :1]], 1))


def ghosts_copied(np, u):
    u[1:-1, 1:-1] += 0.1 * laplacian(u)
    u[0], u[-1], u[:, 0], u[:, -1] = u[-2], u[1], u[:, -2], u[:, 1]
    return u


def walls_by_list(np, u):
    u[1:-1, 1:-1] += 0.1 * laplacian(u)
    u[[0, -1]] = 1
    u[..., [-1, 0, 0]] = 0.5
    return u


@pytest.mark.parametrize("step", [walls_by_list, nested_rolls, ghosts_joined, ghosts_copied])
def test_other_ways_to_write_boundaries_share_a_sweep(step):
    check_one_sweep(step, random(1100, 1000))


def test_a_temporary_that_only_the_ghost_cells_use():
    def sheared(np, u):
        u[1:-1, 1:-1] += 0.1 * laplacian(u)
        u[0] = np.roll(u[-2], 1)
        return u

    check_one_sweep(sheared, random(300, 8000))


def test_periodic_steps_on_complex_numbers_share_a_sweep():
    def disperse(np, psi):
        for _ in range(4):
            psi = np.roll(psi, 1, 0) + np.roll(psi, -1, 1) - psi
        return psi

    host = random(600, 300) + 1j * random(600, 300, seed=1)
    psi = disperse(np, computed(host))
    assert np.explain(psi).sweeps == (range(4),)
    assert_same(psi, disperse(numpy, host))


@pytest.mark.parametrize("mode", PAD_MODES)
def test_steps_on_a_padded_array_share_a_sweep(mode):
    def smooth(np, u):
        for _ in range(4):
            p = np.pad(u, 1, mode)
            u = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 3 * u
        return u

    host = random(1000, 300)
    u = smooth(np, computed(host))
    assert np.explain(u).sweeps == (range(len(np.explain(u).kernels)),)
    assert_same(u, smooth(numpy, host))


def test_a_sum_that_ends_a_sweep_has_the_same_bits_as_alone(monkeypatch):
    b, answers = computed(random(1100, 500)), []
    for least, threads in [(drafts.MIN_BYTES, 2), (drafts.MIN_BYTES, 1), (1 << 60, 2)]:
        monkeypatch.setattr(drafts, "MIN_BYTES", least)
        forget_plans(monkeypatch)
        with np.config(num_threads=threads):
            answers.append(numpy.array(conjugate_gradient(np, b)))
        assert any(plan.sweeps for plan in plan_cache.cache.plans.values()) == (least < 1 << 60)
    assert_same(answers[1:], answers[:2])


def test_a_temporary_is_still_there_when_the_parts_of_a_sum_are_merged():
    def program(np, a):
        t = np.empty_like(a)
        t[:-20] = a[:-20] * 2
        a[:-20, 1:] = t[:-20, 1:] + t[:-20, :-1]
        return a, a[-600:-20].sum(0) + t[-610]

    host = (random(16_000, 300) * 9).round()
    got = program(np, computed(host))
    assert np.explain(*got).sweeps == (range(3),)
    np.flush(*got)
    assert_same(got, program(numpy, host))


@pytest.mark.parametrize(
    "reader",
    [lambda u: u.T, lambda u: u[::-1], lambda u: np.roll(u, 250, 0), lambda u: u[-1]],
    ids=["transposed", "reversed", "rolled far", "last row"],
)
def test_a_kernel_that_needs_all_of_the_last_one_waits_for_it(reader):
    u, v = computed(random(600, 600)), computed(random(600, 600, seed=1))
    u[1:] += v[1:]
    v[:, 1:] = reader(u)[..., 1:]
    assert np.explain(u, v).sweeps == ()


@pytest.mark.parametrize("keeps_input", [False, True])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_interrupt_in_a_sweep_loses_nothing(keeps_input, moment, monkeypatch):
    host, run = random(1000, 300), Launch.run
    start = computed(host)
    u = heat(np, start)
    start = start if keeps_input else None
    calls = itertools.count()

    def interrupted(launch):
        if next(calls):
            return run(launch)
        if moment == "after":  # the first slab
            launch.started = True
            launch.function.call(launch.phases[0].buffer_info()[0], launch.scratch, 1)
        raise KeyboardInterrupt

    monkeypatch.setattr(Launch, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        np.flush(u)
    assert_same(u, heat(numpy, host))


def random_writes(np, seed, shapes):
    """Shifted writes among a few arrays, with now and then something that a sweep cannot take."""
    pick = choosing.Random(seed)
    shape = pick.choice(shapes)
    dtype = pick.choice(["float64", "float64", "int16", "complex64"])
    arrays = [np.asarray((random(*shape, seed=n) * 9).round().astype(dtype)) for n in range(3)]

    points = choosing.Random(-seed)

    def windows():
        margins = [min(pick.choice([0, 1, 2, 2, n // 2]), n - 1) for n in shape]
        while True:
            starts = [pick.randint(0, margin) for margin in margins]
            yield tuple(slice(at, at + n - margin) for at, n, margin in zip(starts, shape, margins))

    def write():
        target, a, b = (pick.choice(arrays) for _ in range(3))
        places, axis = windows(), pick.randrange(len(shape))
        edge, other = ((slice(None),) * axis + (pick.choice([0, 1, -1, -2]),) for _ in range(2))
        match pick.randrange(16 + 5 * (shape in STACKS)):
            case 0:
                target[edge] = a[other]
            case 1:
                arrays[pick.randrange(3)] = a - b
            case 2:
                target[next(places)] = np.flip(a, axis)[next(places)]
            case 3:
                target[next(places)] = np.roll(a, 1, axis)[next(places)]
            case 6 | 7:
                steps = [pick.choice([-2, -1, 0, 1, 1, 17]) for _ in range(3)]
                again = np.roll(np.roll(a, steps[2], 0), steps[0], axis)
                arrays[pick.randrange(3)] = np.roll(a, steps[:2], (0, axis)) - again
            case 8 | 9 | 10:
                width, mode = pick.choice([1, 1, 2, min(shape) - 1]), pick.choice(PAD_MODES)
                padded = np.pad(a, width, mode)
                starts = [pick.choice([0, width, 2 * width]) for _ in shape]
                window = tuple(slice(at, at + n) for at, n in zip(starts, shape))
                arrays[pick.randrange(3)] = b + padded[window] - padded[tuple(map(slice, shape))]
            case 11:
                parts = [pick.choice([slice(1), slice(-1, None), slice(None)]) for _ in range(2)]
                joined = np.concatenate(
                    [a[(*edge[:-1], part)] for part in (parts[0], slice(None), parts[1])], axis
                )
                low, high = (
                    joined[(*edge[:-1], end)] for end in (slice(shape[axis]), slice(-shape[axis], None))
                )
                arrays[pick.randrange(3)] = b + low - high
            case 4:
                target[next(places)] = a[next(places)].max(axis, keepdims=True)
            case 5:
                half = len(a) // 2
                target[:half] = a[::2][:half].copy()
            case 16 | 17:
                (i, *into), (j, *first), (k, *second) = (
                    (pick.randrange(shape[0]), *next(places)[1:]) for _ in range(3)
                )
                target[i, *into] = a[j, *first] - b[k, *second]
            case 18:
                field = pick.randrange(shape[0])
                target[field] = np.roll(a[field], pick.choice([-1, 1]), axis - 1 if axis else -1)
            case 19 if len(shape) > 2:
                channel = pick.randrange(shape[-1])
                target[..., channel] = np.roll(a[..., channel], pick.choice([-1, 1]), pick.choice([0, 1]))
            case 19 | 20:
                arrays[pick.randrange(3)] = a - b.real.max(0)
            case _:
                target[next(places)] = a[next(places)] - b[next(places)]

    for _ in range(pick.randint(3, 12)):
        write()
        if points.random() < 0.3:
            place = tuple(points.choice([0, -1, points.randrange(n)]) for n in shape)
            points.choice(arrays)[place] = points.randrange(9)
    return [*arrays[: pick.randint(1, 3)], arrays[0].real.max(0, keepdims=True)]


def routes_of_random_writes(seeds, shapes):
    """Checks each program between guard pages. Returns the routes of their sweeps."""
    routes = set()
    with as_if_large(), np.config(eager_below=0), guard_pages() as launches:
        for seed in seeds:
            arrays = random_writes(np, seed, shapes)
            np.flush(*arrays)
            assert_same(arrays, random_writes(numpy, seed, shapes), zero_signs=False)
            routes |= {
                each.route for plan in plan_cache.cache.plans.values() for each in plan.sweeps.values()
            }
    assert launches.count(Relay) > len(seeds) / 2
    return routes


def test_random_writes_between_guard_pages(request):
    seeds = range(request.config.getoption("programs") // 2)
    routes = routes_of_random_writes(seeds, FLAT)
    assert sum(bool(route.uses) for route in routes) > len(seeds) / 8  # those that rewind a temporary


@pytest.mark.parametrize("by_strips", [False, True])
def test_random_writes_to_planes_between_guard_pages(by_strips, request, monkeypatch):
    # In arrays this small, the first course would mostly do.
    courses = drafts._courses
    monkeypatch.setattr(drafts, "_courses", lambda *given: [*courses(*given)][:2][-1:])
    monkeypatch.setattr(drafts, "MAX_STACK", 0 if by_strips else 40)
    seeds = range(by_strips, request.config.getoption("programs") // 3, 2)
    routes = routes_of_random_writes(seeds, STACKS)
    wanted = [len(each.strips) > 2 if by_strips else each.strips.max() > 1 for each in routes]
    assert sum(wanted) > len(seeds) / 2


SCANS = {
    "drawdown": lambda np, x: (np.maximum.accumulate(x.cumsum(1), 1) - x.cumsum(1)).max(1),
    "in place after it": lambda np, x: x.cumsum(1) * 2 + 1,
    "from the last column": lambda np, x: np.diff(x[:, ::-1].cumsum(1)[:, ::-1], axis=0),
    "after a stencil": lambda np, x: heat(np, x).cumsum(1),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_along_rows_shares_a_sweep(name):
    x = computed(host := random(3000, 201))
    got = SCANS[name](np, x)
    plan = np.explain(got)
    assert plan.sweeps == (range(len(plan.kernels)),)
    with guard_pages():
        assert_same(got, SCANS[name](numpy, host))


@pytest.mark.parametrize("shape", FLAT + STACKS)
def test_scans_along_any_axis_between_stencils(shape):
    def program(np, x):
        for axis in range(x.ndim):
            x = np.maximum.accumulate(x[1:] - x[:-1] if len(x) > 2 else x, axis).cumsum(axis)
        return x - 1

    host = random(*shape)
    with as_if_large(), np.config(eager_below=0), guard_pages():
        assert_same(program(np, computed(host)), program(numpy, host))

"""The short steps of a plan that is used again run as one batch, and give what they gave one by one."""

import concurrent.futures
import itertools

import numpy
import pytest
from applications import conjugate_gradient, diffusion_3d
from guards import guard_pages
from programs import as_if_large, run_program
from support import assert_same, batch_at_once, computed, counting, forget_plans, random
from workloads import heat, life

import fuselazy as np
from fuselazy.backends.cpu import streaming
from fuselazy.backends.cpu.batching import BatchLaunch
from fuselazy.backends.cpu.launch import Launch
from fuselazy.runtime import batches, host_memory
from fuselazy.runtime.places import MAX_EXCESS
from fuselazy.runtime.sweeps import drafts


def with_boundaries(np, u):
    u = u.copy()
    for _ in range(3):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[:, 0] = u[:, 1]
        u[0, 1:] += u[0, :-1]  # it waits in a temporary
    return u


def centred(np, u):
    for _ in range(4):
        u = np.exp(-((u - u.mean(0)) ** 2)) + np.sort(u, 0)[:1]
    return u


PROGRAMS = {
    "heat": (heat, random(250, 260)),
    "life": (life, (random(400, 400) > 0).astype("uint8")),
    "boundaries": (with_boundaries, random(250, 260)),
    "block": (lambda np, u: diffusion_3d(np, u, u * u), random(40, 40, 41)),
    "split sums and selections": (centred, random(20_000, 10)),
    "totals": (conjugate_gradient, random(300, 300)),
}


@pytest.fixture
def launches(monkeypatch):
    forget_plans(monkeypatch)
    kinds, run = [], Launch.run
    monkeypatch.setattr(Launch, "run", lambda launch: kinds.append(type(launch)) or run(launch))
    return kinds


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_batch_has_the_bits_and_the_counts_of_its_steps(name, threads, launches):
    program, host = PROGRAMS[name]
    start = computed(host)
    with np.config(num_threads=threads):
        with counting() as first:
            want = numpy.array(program(np, start))
        alone = len(launches)
        launches.clear()
        with counting() as again:
            got = numpy.array(program(np, start))
    assert_same(got, want)
    numpy.testing.assert_allclose(got, program(numpy, host), rtol=1e-7, atol=1e-7)
    assert BatchLaunch in launches and len(launches) <= alone
    assert (again.kernels_launched, again.kernels_built) == (first.kernels_launched, 0)
    assert again.peak_bytes <= first.peak_bytes + MAX_EXCESS


def test_a_loop_of_stencils_is_one_launch_from_its_second_run_on(launches):
    start = computed(random(250, 260))
    np.flush(heat(np, start))
    assert launches == [Launch] * 10
    launches.clear()
    np.flush(heat(np, start))
    assert launches == [BatchLaunch]


def test_each_run_has_its_own_constants_and_places(launches):
    def program(np, x, v):
        for t in range(1, 12):
            v[t] = v[t - 1] - t * x[t - 1]
            x[t] = x[t - 1] + v[t] / t
            np.flush(x, v) if np is not numpy else None
        return x, v

    hosts = random(30, 40_000), random(30, 40_000, seed=1)
    assert_same(program(np, *map(computed, hosts)), program(numpy, *hosts))
    assert launches.count(BatchLaunch) > 5


def test_long_work_is_cut_into_several_so_that_an_interrupt_is_heard(launches, monkeypatch):
    batch_at_once(monkeypatch)
    monkeypatch.setattr(batches, "MAX_WORK", 4_000_000)
    assert_same(heat(np, computed(host := random(250, 260))), heat(numpy, host))
    assert 1 < launches.count(BatchLaunch) <= 5


def test_large_results_are_allocated_one_by_one(launches, monkeypatch):
    batch_at_once(monkeypatch)
    x = computed(random(1100, 1000))
    np.flush((x - x.mean(0)).T.cumsum(1))
    assert set(launches) == {Launch}


def staged_in_dead_input(np, u):
    """The row waits where `u` was, though no result goes there."""
    rows = np.arange(4.0)[:, None] * u.ravel()
    rows[0] = rows[0, ::-1] * 2
    return rows


@pytest.mark.parametrize("program", [with_boundaries, staged_in_dead_input])
@pytest.mark.parametrize("keeps_input", [False, True])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_interrupt_loses_nothing(program, keeps_input, moment, monkeypatch):
    batch_at_once(monkeypatch)
    start, run, calls = computed(host := random(250, 260)), Launch.run, itertools.count()
    u = program(np, start)
    start = start if keeps_input else None

    def interrupted(launch):
        if (call := next(calls)) or moment == "after":
            run(launch)
        if not call:
            raise KeyboardInterrupt

    monkeypatch.setattr(BatchLaunch, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        np.flush(u)
    assert_same(u, program(numpy, host))


def test_a_failed_allocation_loses_nothing(monkeypatch):
    batch_at_once(monkeypatch)
    host, allocate = random(250, 260), host_memory.allocate
    for failing in itertools.count():
        u, calls = with_boundaries(np, computed(host)), itertools.count()

        def faulty(*args, failing=failing, calls=calls):
            if next(calls) == failing:
                raise MemoryError
            return allocate(*args)

        with monkeypatch.context() as patch:
            patch.setattr(host_memory, "allocate", faulty)
            try:
                np.flush(u)
                break
            except MemoryError:
                pass
        assert_same(u, with_boundaries(numpy, host))
    assert failing > 1


def test_threads_run_one_batch_at_the_same_time():
    hosts = [random(250, 260, seed=seed) for seed in range(4)]
    wanted = [heat(numpy, host) for host in hosts]

    def run(number):
        assert_same(heat(np, computed(hosts[number % 4])), wanted[number % 4])

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(60)))


def test_random_programs_between_guard_pages(request, monkeypatch):
    seeds = range(request.config.getoption("programs"))
    with as_if_large(), guard_pages() as kinds, monkeypatch.context() as patch:
        batch_at_once(patch)
        patch.setattr(drafts, "MIN_BYTES", 1 << 60)
        patch.setattr(streaming, "STREAMED_BYTES", 1 << 60)
        for seed in seeds:
            run_program(seed)
    assert kinds.count(BatchLaunch) > len(seeds) / 4

"""Programs whose resident memory is measured. Each of the commands at the end needs a fresh process."""

import gc
import itertools
import json
import os
import sys

import numpy

import fuselazy
from fuselazy.planner import choices
from fuselazy.runtime import budget, kernel_cache, plan_cache, pool, riders

MB = 1 << 20
PROGRAMS = {}


def megabytes(field="VmRSS"):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if field in line) / 1024


def program(function):
    """It takes the module and a NumPy array, and returns a number that depends on all its work."""
    PROGRAMS[function.__name__] = function
    return function


@program
def running_total(np, host):
    total = np.zeros(host.shape)
    for _ in range(1000):
        total = total + np.array(host)
    return total[5, 5]


@program
def running_total_of_fallbacks(np, host):
    total, generator = np.zeros(host.shape), np.random.default_rng(0)
    for _ in range(100):
        total += generator.random(host.shape)
    return total[5, 5]


@program
def list_of_reductions(np, host):
    return sum(each[0] for each in [np.array(host).sum(axis=0) for _ in range(100)])


@program
def list_of_selections(np, host):
    mask = np.arange(host.size).reshape(host.shape) % 100 == 0
    return sum(len(each) for each in [np.array(host)[mask] for _ in range(100)])


@program
def list_of_parts_of_bytes(np, host):
    return sum(each[0] for each in [np.frombuffer(host.tobytes())[:32_000] * 2 for _ in range(100)])


@program
def inputs_that_die_later(np, host):
    inputs = [np.array(host) for _ in range(80)]
    parts = [each.sum(axis=0) for each in inputs]
    del inputs
    others = [np.array(host) for _ in range(80)]
    return sum(each[0] for each in parts) + len(others)


@program
def steps_with_diagnostics(np, host):
    u, means = np.array(numpy.tile(host, (4, 1))), []
    for _ in range(50):
        u = u + 0.25 * (np.roll(u, 1, 0) - u)
        means.append(u.max(axis=0))
    return np.array(means).max()


def _steps_with_average(np, host, every):
    u = np.array(numpy.tile(host, (4, 1)))
    total = np.zeros(u.shape)
    for step in range(50):
        u[1:] += 0.25 * (u[:-1] - u[1:])
        if step % every == 0:
            total += u
    return u[5, 5] + total[5, 5]


@program
def steps_with_average(np, host):
    return _steps_with_average(np, host, 1)


@program
def steps_with_rare_average(np, host):
    return _steps_with_average(np, host, 2)


@program
def sum_of_scans(np, host):
    x, total = np.array(numpy.tile(host, (4, 1))), 0
    for step in range(40):
        total = np.cumsum(x * step, axis=1) + total
    return total[5, 5]


@program
def sum_of_sorts(np, host):
    x, total = np.array(numpy.tile(host, (4, 1))), 0
    for step in range(30):
        total = total + np.sort(x * step)
    return total[5, 5]


def _shrink_limits(scale):
    for module, names in [
        (budget, "BUDGET MARGIN SELECTIONS_SHARE CHECK_EVERY BYTES_PER_NODE"),
        (choices, "MAX_TEMPORARY_BYTES"),
        (riders, "MAX_KEPT_BYTES MANY_KEPT_BYTES MIN_UPDATE_BYTES"),
        (pool, "SLACK"),
    ]:
        for name in names.split():
            setattr(module, name, getattr(module, name) // scale)


def _peak(function, *args):
    fuselazy.release_memory()
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = megabytes()
    answer = function(*args)
    return answer, megabytes("VmHWM") - before


def peaks(scale):
    """NumPy's peak and ours for each program, with the arrays and every limit divided by `scale`."""
    _shrink_limits(scale)
    host = numpy.random.default_rng(0).random((1024 // scale, 1024))
    fuselazy.config(cache_mb=0)
    fuselazy.flush(fuselazy.exp(host))  # loads the compiler
    found = {}
    for name, function in PROGRAMS.items():
        if scale > 1:
            function(fuselazy, host)  # the compiler's own memory does not shrink with the rest
        (want, theirs), (got, ours) = _peak(function, numpy, host), _peak(function, fuselazy, host)
        numpy.testing.assert_allclose(got, want, rtol=1e-12)
        found[name] = round(theirs), round(ours)
    return found


def changing_sizes(warm_up, count):
    """The growth after the warm-up, and the kernels that were built in that time."""
    x = fuselazy.asarray(numpy.random.default_rng(0).random(200_000))
    for step in range(warm_up + count):
        if step == warm_up:
            before = megabytes()
            fuselazy.reset_stats()
        y = x[: 40_000 + step * 997 % 150_001] * step
        y[y > 5] = step
        fuselazy.sort(y[:100]), y.argmin(), fuselazy.flush()
    return megabytes() - before, fuselazy.stats().kernels_compiled + fuselazy.stats().kernels_loaded


def new_expressions(warm_up, count, cap):
    """The growth, the compiles, and how full each cache is. A `cap` is for plans and loaded kernels."""
    if cap:
        plan_cache.MAX_PLANS = kernel_cache.MAX_LOADED = cap
    x = fuselazy.asarray(numpy.ones(40_000))
    formulas = itertools.product([numpy.add, numpy.subtract, numpy.multiply, numpy.divide], repeat=6)
    for step, formula in enumerate(itertools.islice(formulas, warm_up + count)):
        if step == warm_up:
            before = megabytes()
            fuselazy.reset_stats()
        plan_cache.cache.new.clear()  # as if each plan had been made before, or it would soon be dropped
        y = x
        for function in formula:
            y = function(y, x)
        fuselazy.flush(y)
    on_disk = sum(entry.stat().st_size for entry in os.scandir(fuselazy.config().cache_dir))
    held = len(plan_cache.cache.plans), len(kernel_cache._loaded), on_disk / MB
    return megabytes() - before, fuselazy.stats().kernels_compiled, *held


def released():
    """What is left, before and after `release_memory`, of arrays from the pool and from `malloc`."""
    large, small = numpy.ones(MB), numpy.ones(10_000)
    fuselazy.array(large), fuselazy.array(small)
    fuselazy.release_memory()
    before = megabytes()
    arrays = [fuselazy.array(large) for _ in range(5)] + [fuselazy.array(small) for _ in range(500)]
    del arrays[:-1]  # the last one keeps the heap from shrinking by itself
    kept = megabytes() - before
    fuselazy.release_memory()
    return kept, megabytes() - before


if __name__ == "__main__":
    gc.disable()
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))

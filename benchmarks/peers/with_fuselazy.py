"""The programs as they stand, under fuselazy, with a stopwatch on its planner and its compiler."""

import time
from functools import partial

import catalogue

import fuselazy
from fuselazy.loops.ir import Kernel
from fuselazy.runtime import cpu_support, kernel_cache, plan_cache

PROGRAMS = {name: partial(program, fuselazy) for name, program in catalogue.PROGRAMS.items()}
release = fuselazy.release_memory


def load(inputs):
    arrays = [fuselazy.asarray(x) for x in inputs]
    fuselazy.flush(*arrays)
    return arrays


def start():
    fuselazy.config(device="cpu")
    fuselazy.flush(fuselazy.arange(1_000_000) ^ 5)


def _kind_of_code(device, key, build, source):
    return "code" if isinstance(source, Kernel) or build.__module__ == cpu_support.__name__ else "search_code"


def account(call):
    """Make the call. Returns its counts, and its seconds in planning and in getting machine code."""
    spent = {"planning": 0.0, "code": 0.0, "search_code": 0.0}

    def watched(function, heading):
        def timed(*arguments, **options):
            began = time.perf_counter()
            result = function(*arguments, **options)
            spent[heading(*arguments)] += time.perf_counter() - began
            return result

        return timed

    originals = plan_cache.cache.plan_for, kernel_cache.loaded
    plan_cache.cache.plan_for = watched(originals[0], lambda *_: "planning")
    kernel_cache.loaded = watched(originals[1], _kind_of_code)
    fuselazy.reset_stats()
    try:
        call()
    finally:
        plan_cache.cache.plan_for, kernel_cache.loaded = originals
    used = fuselazy.stats()
    return spent | {
        "compiled": used.kernels_compiled,
        "launched": used.kernels_launched,
        "fallbacks": used.fallbacks,
    }

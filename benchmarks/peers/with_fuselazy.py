"""The programs as they stand, under fuselazy, with a stopwatch on its planner and its compiler."""

import time
from functools import partial

import catalogue

import fuselazy
from fuselazy.runtime import kernel_cache, plan_cache

PROGRAMS = {name: partial(program, fuselazy) for name, program in catalogue.PROGRAMS.items()}
release = fuselazy.release_memory


def load(inputs):
    arrays = [fuselazy.asarray(x) for x in inputs]
    fuselazy.flush(*arrays)
    return arrays


def start():
    fuselazy.config(device="cpu")
    fuselazy.flush(fuselazy.arange(1_000_000) ^ 5)


def _kind_of_code(device, build, *_):
    return "search_code" if build.__module__ == "fuselazy.runtime.search_steps" else "code"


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

    originals = plan_cache.cache.plan_for, kernel_cache._load
    plan_cache.cache.plan_for = watched(originals[0], lambda *_: "planning")
    kernel_cache._load = watched(originals[1], _kind_of_code)
    fuselazy.reset_stats()
    try:
        call()
    finally:
        plan_cache.cache.plan_for, kernel_cache._load = originals
    used = fuselazy.stats()
    return spent | {
        "compiled": used.kernels_compiled,
        "launched": used.kernels_launched,
        "fallbacks": used.fallbacks,
    }

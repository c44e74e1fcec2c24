"""Memory as the system sees it, in a fresh process with the garbage collector off."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import resident

import fuselazy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def measure(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, resident.__file__, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(Path(fuselazy.__file__).parents[1]), **variables},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(*arguments, done.stdout)
    return json.loads(done.stdout)


@pytest.mark.soak
def test_a_loop_with_changing_sizes_and_constants_holds_flat_memory(soak):
    growth, built = measure("changing_sizes", *((5000, 100_000) if soak else (2200, 1500)))
    assert growth < (10 if soak else 2)
    assert built == 0


@pytest.mark.soak
def test_ever_new_expressions_stop_at_the_caps_of_all_caches(soak, tmp_path):
    warm_up, count, cap = (1500, 2000, 0) if soak else (20, 60, 10)
    variables = {"FUSELAZY_CACHE_DIR": str(tmp_path), "FUSELAZY_CACHE_MB": "1"}
    if not soak:  # a compile's thread may open a new arena, which a short run would take for growth
        variables["MALLOC_ARENA_MAX"] = "1"
    growth, compiled, plans, loaded, on_disk = measure("new_expressions", warm_up, count, cap, **variables)
    assert compiled == count
    assert (plans, loaded) == ((512, 1024) if soak else (cap, cap))
    assert 0 < on_disk <= 1
    assert growth < (10 if soak else 1.5)


@pytest.mark.soak
def test_programs_with_no_flush_peak_within_the_budget_of_numpy(soak):
    scale = 1 if soak else 8
    peaks = measure("peaks", scale)
    assert peaks.keys() == resident.PROGRAMS.keys()
    assert {name: pair for name, pair in peaks.items() if pair[1] > pair[0] + 256 / scale} == {}


def test_release_memory_gives_the_pool_and_the_heap_back_to_the_system():
    kept, left = measure("released")
    assert kept > 40
    assert left < 4

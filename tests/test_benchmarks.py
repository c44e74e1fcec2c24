"""The benchmarks' programs give NumPy's answers, and their harness reports what happened."""

import json
import re
import subprocess
import sys
from pathlib import Path

import gpu_check
import numpy
import pytest

import fuselazy
from benchmarks.programs import PROGRAMS, agrees

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_numpy(name, all_lazy):
    program, make = PROGRAMS[name]
    inputs = make(numpy.random.default_rng(0), 2000)
    got = program(fuselazy, *map(fuselazy.asarray, inputs))
    assert agrees(numpy.asarray(got), program(numpy, *inputs))


def test_an_image_may_differ_only_by_a_rare_rounding():
    want = numpy.full((40, 40, 3), 100, numpy.uint8)
    got = want.copy()
    got[0, 0, 0] = 99
    assert agrees(got, want)
    got[0, 0, 0] = 98
    assert not agrees(got, want)
    assert not agrees(want + 1, want)


def compare(folder, *options, program="polynomial", size=100_000):
    """The exit status, and the saved results of one small program."""
    results = folder / "results.json"
    fixed = ["--programs", program, "--size", str(size), "--results", results]
    done = subprocess.run([sys.executable, BENCHMARKS / "compare.py", *fixed, *options], capture_output=True)
    return done.returncode, results.exists() and json.loads(results.read_text())["programs"][program]


@on_linux
def test_the_harness_merges_runs_and_tells_a_cold_cache_from_a_warm_one(tmp_path):
    _, before = compare(tmp_path, "--engines", "numpy")
    status, after = compare(tmp_path, "--engines", "fuselazy")
    assert status == 0
    assert after["numpy"] == before["numpy"]
    assert after["bytes"] == 3 * 8 * 100_000
    cold, warm = after["fuselazy"]["cold"]["account"], after["fuselazy"]["account"]
    assert (cold["compiled"], warm["compiled"], warm["launched"]) == (1, 0, 1)
    # The stopwatches are on private functions, and must still be in the path.
    assert min(cold["planning"], cold["code"], warm["code"]) > 0


@on_linux
def test_the_harness_charges_the_code_of_a_sweep_to_compiling(tmp_path):
    status, row = compare(tmp_path, "--engines", "fuselazy", program="heat", size=2_000_000)
    assert status == 0
    cold = row["fuselazy"]["cold"]["account"]
    assert cold["code"] > 0 == cold["search_code"]


@on_linux
def test_the_harness_fails_if_fuselazy_passes_the_time_limit(tmp_path):
    assert compare(tmp_path, "--engines", "fuselazy", "--seconds", "0.01") == (1, False)


def test_a_gpu_peer_that_dies_without_a_word_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "run_together", lambda commands, seconds: [(-11, "")])
    assert gpu_check.timings("JAX") == {}
    assert capsys.readouterr().out == "JAX: exit status -11\n"


def test_the_suite_can_be_collected_with_only_what_the_gpu_check_asks_for():
    """Any other library must come after an `importorskip`."""
    tests = Path(__file__).parent
    own = {path.stem for folder in (tests.parent, tests, BENCHMARKS) for path in folder.iterdir()}
    allowed = own | sys.stdlib_module_names | {"numpy", "pytest"}
    for path in set(tests.glob("*.py")) - {tests / "test_keops_peer.py"}:
        head = path.read_text("utf-8").partition("importorskip(")[0]
        assert set(re.findall(r"^(?:from|import) (\w+)", head, re.MULTILINE)) <= allowed, path.name

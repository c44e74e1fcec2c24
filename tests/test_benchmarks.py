"""The benchmarks' programs give NumPy's answers, and their harness reports what happened."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gpu_timings
import numpy
import pytest
from applications import PROGRAMS, agrees
from gpu_peers import Peer

import fuselazy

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


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_gpu_harness_tells_right_from_wrong_and_reports_a_peer_that_dies(capsys):
    def peer(program):
        return lambda: Peer({"twice": program}, list, len, numpy.asarray, list), 2

    peers = {
        "right": peer(lambda x: x + x),
        "wrong": peer(lambda x: x),
        "refuses": peer(lambda x: x[5]),
        "dies": peer(lambda x: os._exit(11)),
    }
    results = gpu_timings.measure(peers, {"twice": ([numpy.ones(3)], numpy.full(3, 2.0))})
    cells = [gpu_timings.cell(rows.get("twice", {})) for rows in results.values()]
    assert results["right"]["twice"]["seconds"] > 0
    assert cells[1:] == ["wrong", "-", "-"]
    assert capsys.readouterr().out == "dies: exit status 11\n"


def test_the_suite_can_be_collected_with_only_what_the_gpu_check_asks_for():
    """Any other library must come after an `importorskip`."""
    tests = Path(__file__).parent
    own = {path.stem for folder in (tests.parent, tests, BENCHMARKS) for path in folder.iterdir()}
    allowed = own | sys.stdlib_module_names | {"numpy", "pytest"}
    for path in set(tests.glob("*.py")) - {tests / "test_keops_peer.py"}:
        head = path.read_text("utf-8").partition("importorskip(")[0]
        assert set(re.findall(r"^(?:from|import) (\w+)", head, re.MULTILINE)) <= allowed, path.name

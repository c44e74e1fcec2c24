"""On a machine with a GPU: the test suite, then the workloads beside CuPy, cupy.fuse, torch.compile and JAX.

    python benchmarks/gpu_check.py [--tests-only | --timings-only]

It runs from a checkout, and needs only fuselazy's dependencies, CuPy, cuda-bindings and pytest. Peers, and
tests of other libraries, are left out if those are not installed. Every part has a time limit, and together
they stay under eight minutes. Exits 1 if a test fails, the suite does not finish, or one of our answers is
wrong or missing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "benchmarks")]

from gpu_timings import PEERS  # noqa: E402
from workloads import STREAMING, WORKLOADS  # noqa: E402

DOCTOR_SECONDS, SUITE_SECONDS, PEER_SECONDS = 30, 210, 45


def run_together(commands, seconds):
    """Each command's exit status, or None if it ran out of time, and its output."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "FUSELAZY_DEVICE": "cuda"}
    deadline = time.monotonic() + seconds
    running = []
    for command in commands:
        log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed below)
        process = subprocess.Popen(
            [sys.executable, *command], cwd=ROOT, env=environment, stdout=log, stderr=log
        )
        running.append((process, log))
    for process, log in running:
        try:
            status = process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            status = None
        with log:
            log.seek(0)
            yield status, log.read()


def run_suite():
    shards = min(8, os.cpu_count() or 1)  # most of the time goes to NVRTC
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--device=cuda"]
    passed = True
    for status, output in run_together(
        [[*pytest, f"--shard={k}/{shards}"] for k in range(shards)], SUITE_SECONDS
    ):
        print(output.splitlines()[-1] if status == 0 else output[-6000:], flush=True)
        if status is None:
            print(f"This part of the suite did not finish in {SUITE_SECONDS} s.")
        passed &= status == 0
    return passed


def timings(peer):
    ((status, output),) = run_together([["benchmarks/gpu_timings.py", peer]], PEER_SECONDS)
    if status != 0:
        last_line = output.strip().rpartition("\n")[2]
        print(f"{peer}: {'out of time' if status is None else last_line or f'exit status {status}'}")
    return {
        row["name"]: row
        for row in (json.loads(line) for line in output.splitlines() if line.startswith('{"'))
    }


def cell(row):
    if not row or "seconds" not in row:
        return "-"
    return f"{row['seconds'] * 1e3:.3f}" if row["right"] else "WRONG"


def report(results):
    """Print the table, and return whether all our answers are right."""
    ours = results["fuselazy"]
    bandwidth = ours["copy"]["bytes"] / ours["copy"]["seconds"] if "copy" in ours else float("nan")
    print(f"\nA copy moves {bandwidth / 1e9:.0f} GB/s. Times are in ms; - is unsupported or not reached.")
    print(f"{'':15}{''.join(f'{peer:>15}' for peer in results)}{'share of copy':>15}")
    for name in WORKLOADS:
        row = ours.get(name, {})
        share = (
            f"{row['bytes'] / row['seconds'] / bandwidth:.0%}"
            if name in STREAMING and "seconds" in row
            else ""
        )
        print(f"{name:15}{''.join(f'{cell(rows.get(name)):>15}' for rows in results.values())}{share:>15}")
    print("The share counts each input and the result once.")
    for name, row in ours.items():
        if "error" in row:
            print(f"{name} failed: {row['error']}")
    return all(ours.get(name, {}).get("right") for name in WORKLOADS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--tests-only", action="store_true")
    only.add_argument("--timings-only", action="store_true")
    options = parser.parse_args()
    ((status, output),) = run_together([["-m", "fuselazy", "doctor"]], DOCTOR_SECONDS)
    print(output, flush=True)
    if status != 0:
        return 1
    passed = options.timings_only or run_suite()
    right = options.tests_only or report({peer: timings(peer) for peer in PEERS})
    return 0 if passed and right else 1


if __name__ == "__main__":
    sys.exit(main())

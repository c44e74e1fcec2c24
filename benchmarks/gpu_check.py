"""On a machine with a GPU: the test suite, and then `gpu_timings.py`.

    python benchmarks/gpu_check.py [--tests-only | --timings-only]

It runs from a checkout, and needs only fuselazy's dependencies, CuPy, cuda-bindings and pytest. Peers, and
tests of other libraries, are left out if those are not installed. Every part has a time limit, and together
they take at most about eight minutes. Exits 1 if a test fails, the suite does not finish, or one of our
answers is wrong or missing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCTOR_SECONDS, SUITE_SECONDS = 30, 210


def run_together(commands, seconds):
    """Each command's exit status, or None if it ran out of time, and its output."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "FUSELAZY_DEVICE": "cuda",
    }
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
    timings = [sys.executable, ROOT / "benchmarks" / "gpu_timings.py"]
    right = options.tests_only or subprocess.run(timings).returncode == 0
    return 0 if passed and right else 1


if __name__ == "__main__":
    sys.exit(main())

"""What is paid before and around the kernels: importing, compiling, loading, and Python's share.

python benchmarks/latency.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy
from workloads import WORKLOADS

IMPORT = """
import time, numpy
start = time.perf_counter()
import fuselazy
imported = time.perf_counter()
fuselazy.ones(3) + 1
small = time.perf_counter()
fuselazy.flush(fuselazy.ones(100_000))
print(imported - start, small - imported, time.perf_counter() - small)
"""


def in_child(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, check=True
    )
    return [float(word) for word in done.stdout.split()]


def first_calls():
    """For each workload, the extra time of its first call for each kernel that it builds."""
    import fuselazy

    fuselazy.flush(fuselazy.arange(100_000) * 2)  # imports LLVM
    for program, make in WORKLOADS.values():
        arrays = [fuselazy.asarray(host) for host in make(numpy.random.default_rng(0))]
        fuselazy.reset_stats()
        times = []
        for _ in range(2):
            fuselazy.release_memory()
            start = time.perf_counter()
            fuselazy.flush(program(fuselazy, *arrays))
            times.append(time.perf_counter() - start)
        used = fuselazy.stats()
        if not used.fallbacks:  # their time would drown the difference
            print((times[0] - times[1]) / (used.kernels_compiled + used.kernels_loaded))


def chain(x, y):
    return ((x * 2 + y) * x - y / 3 + 1) * (x - y) + y * y


def time_ratio(statement, ours, theirs, number):
    """Our time over NumPy's. Short turns alternate and the least counts, so a busy machine matters little."""
    timers = [timeit.Timer(statement, globals=names) for names in (ours, theirs)]
    turns = [[timer.timeit(number) for timer in timers] for _ in range(60)]
    mine, numpys = map(min, zip(*turns))
    return mine / numpys, numpys / number


def single_operations():
    import fuselazy

    print("one operation, time over NumPy's:    8 x 8   1000 x 1000")
    for statement in ("a + b", "a[i, j]", "a[i, j] = v", "a[1:-1]", "a[i, :4] += v"):
        ratios = []
        for side in (8,) if statement == "a + b" else (8, 1000):
            theirs = dict(zip("ab", numpy.random.default_rng(0).random((2, side, side))))
            ours = {name: fuselazy.asarray(host) for name, host in theirs.items()}
            numbers = {"i": 3, "j": 5, "v": 1.5}
            ratios.append(time_ratio(statement, ours | numbers, theirs | numbers, 2000)[0])
        print(f"    {statement:26}" + "".join(f"{ratio:12.1f}" for ratio in ratios))


def chains():
    import fuselazy

    print("ten operations and a flush, speed-up over NumPy:")
    limit = fuselazy.config().eager_below
    for size in sorted({100, 1000, 3000, 10_000, limit - 1, limit, 50_000, 100_000, 200_000, 2_000_000}):
        x, y = numpy.random.default_rng(0).random((2, size))
        theirs = {"x": x, "y": y, "chain": chain, "flush": lambda array: None}
        ours = {"x": fuselazy.asarray(x), "y": fuselazy.asarray(y), "chain": chain, "flush": fuselazy.flush}
        assert numpy.array_equal(chain(ours["x"], ours["y"]), chain(x, y)), "the answer is wrong"
        ratio, seconds = time_ratio("flush(chain(x, y))", ours, theirs, max(1, 300_000 // (size + 5000)))
        print(f"{size:12,} elements {1 / ratio:6.2f}   (NumPy takes {seconds * 1e6:,.0f} us)")


def main():
    times = [min(each) * 1e3 for each in zip(*(in_child("-c", IMPORT) for _ in range(5)))]
    print("import beyond NumPy's {:.0f} ms; first array {:.0f} ms; first kernel {:.0f} ms".format(*times))
    with tempfile.TemporaryDirectory() as cache:
        for title in ("planning and compiling", "planning and loading from disk"):
            times = [
                seconds * 1e3 for seconds in in_child(__file__, "--first-calls", FUSELAZY_CACHE_DIR=cache)
            ]
            print(f"{title}, per kernel: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")
    single_operations()
    chains()


if __name__ == "__main__":
    first_calls() if "--first-calls" in sys.argv else main()

"""Every program from 100 to 100 million elements or pairs, under NumPy and fuselazy.

    python benchmarks/sweep.py [NAME ...] [--largest SIZE] [--no-docs]

Once out of cache, ten times the data may cost at most twelve times the time. Exits 1 if it costs more, or if
an answer is wrong. Only a whole sweep is written to the docs. It needs Linux.
"""

import argparse
import statistics
import sys
from typing import NamedTuple

import catalogue
import machine
import numpy
import report
import timing
from applications import agrees

import fuselazy

LARGEST = 10**8
MOST_GROWTH = 12
GIGABYTES = 7.5
NUMPY_SECONDS = 2  # it sits out a size at which it would take longer
LONG_CALL = 3  # seconds; it is timed only once. In a shorter one, fresh pages can take most of the time
FEWEST_PAIRS = 10**7  # pairwise inputs always fit in cache, so their growth counts from here
TURNS = 5
SAMPLE = 1 << 20  # elements of a large answer that are compared


class Point(NamedTuple):
    ours: float | None  # seconds, if it fitted in memory
    numpy: float | None
    growth: float | None  # of our time, from a tenth of the size, if that is out of cache
    is_wrong: bool


def _timed(call):
    """The best warm time, the answer's bytes and a sample of it; or Nones, if memory ran out."""
    try:
        answer = numpy.atleast_1d(call())
        nbytes, sample = answer.nbytes, answer[:: min(answer.size // SAMPLE + 1, len(answer) // 4 + 1)].copy()
        del answer
        once = timing.seconds(call)
        return once if once > LONG_CALL else min(once, timing.best_time(call, 0.03, 2)), nbytes, sample
    except MemoryError:
        return None, 0, None


def _growth(smaller, larger):
    """The two take turns, since a shared machine's speed can change by half within seconds."""

    def warm_seconds(call):
        call()
        return timing.seconds(call)

    try:
        return statistics.median(warm_seconds(larger) / warm_seconds(smaller) for _ in range(TURNS))
    except MemoryError:
        return numpy.inf


def measure(name, size, with_numpy, smaller):
    """Also returns our call if it is out of cache, which is the next size's `smaller`."""
    program, inputs = catalogue.PROGRAMS[name], catalogue.inputs_of(name, size)
    input_bytes = sum(x.nbytes for x in inputs)
    theirs, _, want = _timed(lambda: program(numpy, *inputs)) if with_numpy else (None, 0, None)
    for place in range(len(inputs)):  # one at a time, so that only one is held twice
        inputs[place] = fuselazy.asarray(inputs[place])
    fuselazy.flush(*inputs)

    def call():
        return numpy.asarray(program(fuselazy, *inputs))

    ours, result_bytes, got = _timed(call)
    point = Point(
        ours, theirs, smaller and _growth(smaller, call), bool(ours and theirs) and not agrees(got, want)
    )
    if name in catalogue.PAIRWISE:
        is_large = size >= FEWEST_PAIRS
    else:
        is_large = input_bytes + result_bytes >= 2 * machine.cache_bytes()
    return point, call if is_large else None


def sweep(name, sizes):
    points, smaller = [], None
    for size in sizes:
        fuselazy.release_memory()
        previous = points[-1].numpy if points else 0
        point, smaller = measure(name, size, previous is not None and 10 * previous <= NUMPY_SECONDS, smaller)
        points.append(point)
    if sizes[-1] == LARGEST and smaller and not points[-1].growth:  # arrays of bytes leave the cache late
        points.append(measure(name, 10 * LARGEST, False, smaller)[0])
    return points


def _cell(point):
    if point.is_wrong or not point.ours:
        return "wrong" if point.is_wrong else "out of memory"
    return report.figure(point.numpy / point.ours) if point.numpy else f"{report.figure(point.ours * 1e3)} ms"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--largest", type=int, default=LARGEST, metavar="SIZE")
    parser.add_argument("--no-docs", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(catalogue.NAMES):
        parser.error(f"no program is named {', '.join(unknown)}; choose from {', '.join(catalogue.NAMES)}")
    if not 100 <= options.largest <= LARGEST:
        parser.error(f"--largest must be from 100 to {LARGEST}")
    machine.limit_memory(GIGABYTES)
    fuselazy.config(device="cpu")

    sizes = [10**power for power in range(2, len(str(options.largest)))]
    header = ["Program", *(f"1e{len(str(size)) - 1}" for size in sizes), "Growth"]
    rows, faulty = [], []
    print(report.table(header, []))
    for name in options.names or catalogue.NAMES:
        points = sweep(name, sizes)
        worst = max((point.growth for point in points if point.growth), default=None)
        rows.append([f"`{name}`", *map(_cell, points[: len(sizes)]), f"{worst:.1f}" if worst else ""])
        print("| " + " | ".join(rows[-1]) + " |", flush=True)
        if (worst or 0) > MOST_GROWTH or any(point.is_wrong or not point.ours for point in points):
            faulty.append(f"`{name}`")
    verdict = f"Growth over {MOST_GROWTH}, or a failure: {', '.join(faulty) or 'none'}."
    print(verdict)
    if not options.names and options.largest == LARGEST and not options.no_docs:
        report.replace_section("sweep", f"{report.table(header, rows)}\n\n{verdict}")
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())

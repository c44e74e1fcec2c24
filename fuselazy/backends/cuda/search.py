"""The text of the hand-written search and gather, and their launches."""

import functools
from array import array
from typing import Any, get_args

import numpy

from ...graph.terms import DType
from ..cpu.search import arguments
from ..progress import progress
from ..rounding import ceil_div
from .compiler import hand_written
from .driver import Driver

THREADS = 128
SHORTEST_SLICE = 1 << 18  # tasks, which fill any GPU
SLICE_WORK = 1 << 37

_TYPES = {
    "float32": "float",
    "float64": "double",
    "int64": "i64",
    "uint8": "unsigned char",
    "uint32": "unsigned",
    None: "Element",
}


@functools.cache
def search_text(name: str, dtype: DType) -> str:
    """A file of `kernels`, after the declarations that it shares with the CPU's code."""
    numbers = {key: value for key, value in vars(arguments).items() if key.isupper()}
    numbers |= {member.name: member.value for member in (*arguments.Step, *arguments.Flag)}
    fields = (arguments.Job if name == "search" else arguments.Gather).__annotations__
    lines = [
        "typedef long long i64;",
        f"typedef {_TYPES[dtype.name]} Element;",
        *(f"constexpr auto {key} = {value!r};" for key, value in {**numbers, "THREADS": THREADS}.items()),
        "struct Arguments {",
        *(
            f"  i64 {key};" if kind is int else f"  {_TYPES[get_args(kind)[1]]}* {key};"
            for key, kind in fields.items()
        ),
        "  i64 first, stop;  // the tasks of this launch",
        "};",
        hand_written(f"{name}.cu"),
    ]
    return "\n".join(lines)


def launch(driver: Driver, function: Any, words: "array[int]", count: int, work: int) -> None:
    """Queue so many tasks. Long work goes in slices, between which Python can hear an interrupt."""
    length = max(SLICE_WORK // work, SHORTEST_SLICE)
    with progress(count) as report, driver.current():
        for first in range(0, count, length):
            stop = min(first + length, count)
            packed = numpy.frombuffer(words + array("q", [first, stop]), [("words", "i8", (len(words) + 2,))])
            function((ceil_div(stop - first, THREADS),), (THREADS,), (packed,), 0, driver.stream)
            if count > length:
                driver.wait()
                report(stop)

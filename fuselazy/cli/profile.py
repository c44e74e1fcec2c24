"""`--profile`: the engine's work and the time, by line of the program's own code.

Counts are exact, and come from watching the counters. Time is sampled. No frame is kept, since its variables
would count as live and change what the planner does.
"""

import atexit
import collections
import dataclasses
import itertools
import linecache
import os
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import system
from ..runtime import counters

INTERVAL = 0.001  # seconds between samples
MAX_LINES = 30
MAX_TEXT = 70

# Why a flush ran, by a function or a module of ours on the way to it. The first that is found wins.
_CAUSES = {
    "enforce": "the memory budget was reached in",
    "bound_depth": "the graph grew too deep in",
    "fuselazy.frontend.control": "asked for by",
    "fuselazy.frontend.fallback": "NumPy needs the values for",
    "fuselazy.frontend.fuse": "results are handed back by",
    "export": "memory is handed out by",
    "compute_now": "shared memory is used by",
    "fuselazy.frontend.reductions": "one number comes from",
}
_ANY_READ = "values are read by"
_COLUMNS = {"kernels_launched": "kernels", "kernels_compiled": "compiles", "flushes": "flushes"}

Place = tuple[str, int]
_ELSEWHERE = ("", 0)


@dataclasses.dataclass
class _Line:
    seconds: float = 0.0
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    # By what happened, and the code and instruction that it happened in.
    notes: collections.Counter[tuple[str, types.CodeType | None, int]] = dataclasses.field(
        default_factory=collections.Counter
    )


def _fallback_note(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "fallback: NumPy runs" if name.startswith("<") else f"fallback: NumPy runs {name.strip('_')} for"


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 3]}..."


def _expression(code: types.CodeType | None, instruction: int) -> str:
    """The part of its line that an instruction came from."""
    if code is None:
        return "a library"
    line, last_line, start, stop = next(itertools.islice(code.co_positions(), instruction // 2, None))
    source = linecache.getline(code.co_filename, line or 0).encode()  # the columns count bytes
    text = source[start : stop if line == last_line else None]
    return f"`{_shortened(text.decode(errors='replace').strip())}`"


class _Profile:
    def __init__(self, is_own: Callable[[dict[str, Any]], bool]) -> None:
        self._is_own = is_own
        self._folder = os.getcwd()
        self._lines: dict[Place, _Line] = collections.defaultdict(_Line)
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="fuselazy-profile", daemon=True)

    def _own_frame(self, frame: types.FrameType | None) -> types.FrameType | None:
        while frame is not None and not self._is_own(frame.f_globals):
            frame = frame.f_back
        return frame

    def _line_of(self, frame: types.FrameType | None) -> _Line:
        return self._lines[(frame.f_code.co_filename, frame.f_lineno or 0) if frame else _ELSEWHERE]

    def _sample(self) -> None:
        then = time.perf_counter()
        while not self._stopped.wait(INTERVAL):
            now = time.perf_counter()
            self._charge(now - then)
            then = now

    def _charge(self, seconds: float) -> None:
        for frame in filter(None, map(self._own_frame, sys._current_frames().values())):
            self._line_of(frame).seconds += seconds

    def _route(self) -> Iterator[str]:
        """Our functions and modules between the program's line and here."""
        frame: types.FrameType | None = sys._getframe()
        while frame is not None and not self._is_own(frame.f_globals):
            if (module := frame.f_globals.get("__name__", "")).startswith("fuselazy."):
                yield from (module, frame.f_code.co_name)
            frame = frame.f_back

    def _note(self, column: str, what: str = "") -> None:
        frame = self._own_frame(sys._getframe(1))
        line = self._line_of(frame)
        line.counts[column] += 1
        if what:
            line.notes[(what, frame.f_code, frame.f_lasti) if frame else (what, None, 0)] += 1

    def counted(self, name: str) -> None:
        if name == "flushes":
            route = set(self._route())
            cause = next((words for step, words in _CAUSES.items() if step in route), _ANY_READ)
            self._note(_COLUMNS[name], f"flush: {cause}")
        elif name in _COLUMNS:
            self._note(_COLUMNS[name])

    def fell_back(self, function: object) -> None:
        self._note("fallbacks", _fallback_note(function))

    def start(self) -> None:
        counters.watch(self)
        # The sampler needs the interpreter's lock, and would else get it mostly when a kernel begins.
        sys.setswitchinterval(INTERVAL / 4)
        self._sampler.start()
        atexit.register(self.finish)
        system.on_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        counters.stop_watching()
        atexit.unregister(self.finish)

    def finish(self) -> None:
        counters.stop_watching()
        self._stopped.set()
        self._sampler.join()
        print("\n".join(self._report()), file=sys.__stderr__)

    def _report(self) -> Iterator[str]:
        columns = [*_COLUMNS.values(), "fallbacks"]

        def row(line: _Line, label: str) -> str:
            return "".join(
                [f"{line.seconds:8.3f}", *[f"{line.counts[c] or '':>10}" for c in columns], f"  {label}"]
            )

        lines = list(self._lines.values())
        total = _Line(
            sum(line.seconds for line in lines), sum((line.counts for line in lines), collections.Counter())
        )
        ranked = [
            (place, line)
            for place, line in self._lines.items()
            if line.counts or line.seconds > total.seconds / 100
        ]
        ranked.sort(key=lambda item: -item[1].seconds)
        yield "".join([" seconds", *[f"{column:>10}" for column in columns], "  line"])
        for (path, number), line in ranked[:MAX_LINES]:
            text = _shortened(linecache.getline(path, number).strip())
            shown = path.removeprefix(os.path.join(self._folder, ""))
            yield row(line, f"{shown}:{number}  {text}" if path else "outside the program's own code")
            notes: collections.Counter[str] = collections.Counter()
            for (what, code, instruction), count in line.notes.items():
                notes[f"{what} {_expression(code, instruction)}"] += count
            yield from [f"{count:>18} x {note}" for note, count in notes.most_common()]
        hidden = len(ranked) - MAX_LINES
        yield row(total, f"in all, with {hidden} more lines" if hidden > 0 else "in all")


def start(is_own: Callable[[dict[str, Any]], bool]) -> None:
    """Profile the rest of this process, and report when it exits."""
    _Profile(is_own).start()

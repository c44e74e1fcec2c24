"""Imports and compiles, which other libraries cannot be trusted to break off.

An interrupt in LLVM's bindings, in Numba or in an import can leave a lock held or a module half made. So can
a fork, in the child. Work in here must not take the graph lock, which a waiting fork holds.
"""

import _thread
import atexit
import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ..locks import guarded
from ..settings import share_of

MAX_COMPILES = 4  # at once. A quarter of each holds the GIL or a lock, and each thread keeps a heap of 10 MB.

P = ParamSpec("P")
Item = TypeVar("Item")
Result = TypeVar("Result")

gate = guarded(threading.RLock())
_turn = threading.Lock()  # so that the work which interrupts leave behind cannot pile up
_running: list[tuple[threading.Lock, int]] = []  # each is locked until its work ends, on that thread


def unforked(call: Callable[[], Result]) -> Result:
    """Call it. A fork waits until it has ended."""
    busy = guarded(threading.Lock())
    with busy:
        with gate:
            _running[:] = [*(each for each in _running if each[0].locked()), (busy, threading.get_ident())]
        return call()


def sheltered(function: Callable[P, Result]) -> Callable[P, Result]:
    """The same, and out of the reach of signals. The caller hears them, and the work goes on to its end."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Result:
        work = functools.partial(function, *args, **kwargs)
        hears_signals = threading.get_ident() == threading.main_thread().ident
        return _on_new_thread(work) if hears_signals else unforked(work)

    return call


def _on_new_thread(work: Callable[[], Result]) -> Result:
    # The classes of `threading` and `concurrent.futures` take their locks in Python, where a signal can land.
    answers: list[Result] = []
    errors: list[BaseException] = []
    done = threading.Lock()
    is_wanted = True

    def in_turn() -> None:
        with _turn:
            if is_wanted:
                answers.append(work())

    def run() -> None:
        try:
            unforked(in_turn)
        except BaseException as error:
            errors.append(error)
        done.release()

    done.acquire()
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the system has no more threads, or Python is shutting down
        return unforked(work)
    try:
        while not done.acquire(timeout=0.1):  # Windows hears no signal during a wait
            pass
    finally:
        is_wanted = False
    if errors:
        raise errors.pop()
    return answers.pop()


def side_by_side(build: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Several threads take the items in order. After a failure or an interrupt they begin no more."""
    if (helpers := min(len(items), share_of("num_threads"), MAX_COMPILES) - 1) < 1:
        return list(map(build, items))
    waiting = list(enumerate(items))[::-1]
    built: dict[int, Result] = {}
    errors: list[BaseException] = []

    def take_items() -> None:
        while not errors:
            try:
                number, item = waiting.pop()
            except IndexError:
                return
            try:
                built[number] = build(item)
            except BaseException as error:
                errors.append(error)

    try:
        _with_helpers(take_items, helpers)
    finally:
        waiting.clear()
    if errors:
        raise errors.pop()
    return [built[number] for number in range(len(items))]


@sheltered
def _with_helpers(work: Callable[[], None], helpers: int) -> None:
    def help_out(done: threading.Lock) -> None:
        try:
            work()
        finally:
            done.release()

    with contextlib.ExitStack() as ends:
        with contextlib.suppress(RuntimeError):  # the system has no more threads
            for _ in range(helpers):
                (done := threading.Lock()).acquire()
                _thread.start_new_thread(help_out, (done,))
                ends.callback(done.acquire)
        work()


@functools.cache
def imported(name: str) -> Any:
    """A module that is imported on first use."""
    return sheltered(importlib.import_module)(name)


def close_gate() -> None:
    """Wait until no other thread is at such work, and return with `gate` held."""
    while True:
        with gate:
            others = [busy for busy, thread in _running if busy.locked() and thread != threading.get_ident()]
            if not others:
                gate.acquire()
                return
        with others[0]:  # with the gate open, since one piece of work may start another
            pass


@atexit.register
def _wait() -> None:
    """LLVM must not be torn down under a compile that an interrupt left running."""
    with contextlib.suppress(KeyboardInterrupt):
        close_gate()
        gate.release()

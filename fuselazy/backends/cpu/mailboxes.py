"""Handing a kernel to a worker that is still awake.

Waking a thread takes as long as a small kernel runs, and the thread then needs the GIL. So after a kernel
it watches a mailbox for a moment, in compiled code, and only then goes back to the queue in `threads.py`.
"""

import enum
import functools
import threading
from array import array
from collections.abc import Iterable

from ... import system
from ...graph.terms import BOOL, INT64
from ...locks import guarded
from . import threads
from .builder import Builder
from .compiler import Function
from .entry import SIGNATURE, Header
from .target import Target
from .vectors import Vector

PAUSES = 50_000  # 1 to 4 ms on x86
PAUSES_PER_YIELD = 128  # a power of two. The threads of BLAS may be waiting for this very core.


class _Word(enum.IntEnum):
    STATE = 0
    CALL = 1  # the address of a kernel, of its arguments and of its scratch
    OFFER = 4  # the same, while the worker may still be reading the last one
    YIELD = 7  # the address of the system's function for that, or 0
    USED = 8
    END = 16  # no two mailboxes share a cache line


class _State(enum.IntEnum):
    ASLEEP = 0
    WAITING = 1
    OFFERED = 2
    BUSY = 3


_WATCH, _OFFER = 0, 1  # what the compiled code is called for, in the place of a kernel's turn
_ASLEEP, _BUSY = _State.ASLEEP.value, _State.BUSY.value
_NEXT_TASK, _TASKS = Header.NEXT_TASK.value, Header.TASKS.value
_OFFERED = slice(_Word.OFFER, _Word.YIELD)


def pause_or_yield(builder: Builder, pauses: Vector, function: str) -> None:
    """One turn of a wait. `function` points to the address of the system's for yielding, which may be 0."""
    builder.pause()
    with builder.when(((pauses & (PAUSES_PER_YIELD - 1)) == 0) & (builder.load_atomic(function) != 0)):
        builder.result(f"call i32 {builder.load_pointer(function)}()")


def mailbox_text(target: Target) -> str:
    """Only whoever has turned the state to `BUSY` touches the call.

    An offer returns the state that it found. A watcher gets `threads.posts` in the place of scratch.
    """
    builder = Builder(target, {})
    words = [builder.word("%arguments", word) for word in range(_Word.USED)]
    read = builder.load_atomic

    def turns(old: Vector, new: _State) -> Vector:
        pair = builder.result(f"cmpxchg ptr {words[_Word.STATE]}, {old}, i64 {new:d} acq_rel monotonic")
        return builder.value(BOOL, 1, f"extractvalue {{ i64, i1 }} {pair}, 1")

    def release(state: _State) -> None:
        builder.emit(f"store atomic i64 {state:d}, ptr {words[_Word.STATE]} release, align 8")

    with builder.when(Vector(builder, INT64, 1, "%turn") == _OFFER):
        state, busy = read(words[_Word.STATE]), builder.literal(_State.BUSY)
        builder.leave_if(state == busy, busy)
        builder.leave_if(~turns(state, _State.BUSY), busy)
        for place in range(_Word.OFFER - _Word.CALL):
            builder.emit(f"store {read(words[_Word.OFFER + place])}, ptr {words[_Word.CALL + place]}")
        release(_State.OFFERED)
        builder.leave_if(builder.literal(True, BOOL), state)

    pauses, posts = builder.variable(builder.literal(0)), read("%scratch")
    with builder.repeat():
        state = read(words[_Word.STATE])
        with builder.when(state == _State.OFFERED), builder.when(turns(state, _State.BUSY)):
            kernel, arguments, scratch = (
                builder.load_pointer(word) for word in words[_Word.CALL : _Word.OFFER]
            )
            builder.result(f"call i64 {kernel}(ptr {arguments}, ptr {scratch}, i64 0)")
            release(_State.WAITING)
            pauses.set(builder.literal(0))
        with builder.when((pauses.get() > PAUSES) | (read("%scratch") != posts)):
            builder.leave_if(state == _State.ASLEEP, state)
            builder.leave_if(turns(builder.literal(_State.WAITING), _State.ASLEEP), state)
        pauses.set(pauses.get() + 1)
        pause_or_yield(builder, pauses.get(), words[_Word.YIELD])
    builder.emit("unreachable")
    return builder.module(SIGNATURE, "nounwind")


class _Mailbox:
    def __init__(self, code: Function) -> None:
        self._code = code
        self._words = array("Q", [0] * _Word.END)
        self._words[_Word.YIELD] = system.yield_address()
        self._address = self._words.buffer_info()[0]
        self._lock = guarded(threading.Lock())
        # What a late worker may still touch. An interrupt leaves too much here, and never too little.
        self._held: list[tuple[Function, array[int]]] = []

    def offer(self, function: Function, arguments: "array[int]", scratch: int) -> bool:
        """False if its worker is wanted for another kernel."""
        with self._lock:
            held, before = self._held, _ASLEEP
            if held and held[-1][1][_NEXT_TASK] < held[-1][1][_TASKS]:
                return False
            held.append((function, arguments))
            self._words[_OFFERED] = array("Q", (function.address, arguments.buffer_info()[0], scratch))
            try:
                before = self._code.call(self._address, 0, _OFFER)
            finally:  # a second watcher does no harm, but with none the offer would lie here for ever
                if before == _ASLEEP:
                    threads.jobs.put(self._watch)  # a built-in, which no interrupt can come before
            del held[slice(-1, None) if before == _BUSY else slice(-1)]
            return before != _BUSY

    def _watch(self) -> None:
        self._code.call(self._address, threads.posts.buffer_info()[0], _WATCH)


_boxes: list[_Mailbox] = []
system.on_fork(after_in_child=_boxes.clear)


def are_open(count: int) -> bool:
    return len(_boxes) >= count


def open_up_to(count: int, code: Function) -> None:
    """There must be a worker for each. `code` is compiled from `mailbox_text`."""
    _boxes[len(_boxes) : count] = [_Mailbox(code) for _ in range(count - len(_boxes))]


def _take_tasks(function: Function, arguments: "array[int]", scratch: int) -> None:
    # A worker that comes late touches only the counter, so it need not keep the buffers alive.
    function.call(arguments.buffer_info()[0], scratch, 0)


def hand_out(function: Function, arguments: "array[int]", scratches: Iterable[int]) -> None:
    """Have a worker join in for each piece of scratch, at once or when one is free."""
    boxes = iter(_boxes)
    for scratch in scratches:
        for box in boxes:
            if box.offer(function, arguments, scratch):
                break
        else:
            threads.post(functools.partial(_take_tasks, function, arguments, scratch))

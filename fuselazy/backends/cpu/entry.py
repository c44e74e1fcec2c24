"""How compiled code is called.

It is one function, `run(arguments, scratch, turn)`. Every thread calls it, and it takes tasks from a shared
counter. A worker passes a turn of 0, and goes on until none is left. The caller takes at most `turn`, spins
briefly if others are finishing the last ones, and is told whether all are done.
"""

import contextlib
import enum
from collections.abc import Iterator

from ...graph.terms import INT64
from .builder import Builder
from .vectors import Vector

ENTRY = "run"
SIGNATURE = f"i64 @{ENTRY}(ptr %arguments, ptr %scratch, i64 %turn)"
SPINS = 20_000


class Header(enum.IntEnum):
    """The first words of a kernel's arguments. The buffers, sizes, chunks and constants follow."""

    NEXT_TASK = 0
    DONE_TASKS = 1
    TASKS = 2
    PHASE = 3
    SPLITS = 4
    PARTIALS = 5
    CANCELLED = 6
    UNSTREAMED = 7  # a vector goes past the caches if its address has none of these bits
    FIRST = 8  # the tasks cover the first axis from here
    STOP = 9  # and no further than here. A sweep sets both, to take a plane at a time.


@contextlib.contextmanager
def taking_tasks(builder: Builder) -> Iterator[Vector]:
    """The function's whole body, around the code for one task. Yields the task's number."""
    next_task, done, count, cancelled = (
        builder.word("%arguments", word)
        for word in (Header.NEXT_TASK, Header.DONE_TASKS, Header.TASKS, Header.CANCELLED)
    )
    zero, tasks = builder.literal(0), builder.value(INT64, 1, f"load i64, ptr {count}")
    turn = Vector(builder, INT64, 1, "%turn")
    taken = builder.variable(zero)
    with builder.repeat() as go_on_if:
        task = builder.value(INT64, 1, f"atomicrmw add ptr {next_task}, i64 1 monotonic")
        go_on_if(task < tasks)
        with builder.when(builder.load_atomic(cancelled) == 0):
            yield task
        builder.result(f"atomicrmw add ptr {done}, i64 1 release")
        taken.set(taken.get() + 1)
        builder.leave_if((taken.get() == turn) & (task + 1 < tasks), zero)
    with builder.count(zero, (turn == 0).where(zero, SPINS)):
        builder.leave_if(builder.load_atomic(done, "acquire") == tasks, builder.literal(1))
        builder.pause()
    builder.emit("ret i64 0")

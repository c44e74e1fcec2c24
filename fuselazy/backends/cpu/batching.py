"""Calling several short kernels from one compiled loop, which spares Python a launch for each.

Every thread goes through all the calls. It takes tasks from each, and waits until they are done. It begins
with the same *share* of the tasks each time, which may still be in its cache, and then helps with the others.
"""

import enum
import itertools
import operator
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from ... import system
from ...graph.buffers import Buffer
from ...graph.terms import INT64
from ...loops.analysis import Phase
from . import memory
from .builder import Builder
from .compiler import Function
from .entry import SIGNATURE, Header
from .launch import PARALLEL_WORK, Launch, Template, header
from .mailboxes import pause_or_yield
from .target import Target
from .vectors import Vector

MAX_SHARES = 8  # of one call; more threads double up on them

_address = operator.attrgetter("address")


class _Word(enum.IntEnum):
    """The loop's arguments. The calls follow, then the patches, and last the values of one run."""

    YIELD = len(Header)  # the address of the system's function for that, or 0
    PATCHES = enum.auto()  # where they start. Each names a word of a call, and the word that it gets.
    VALUES = enum.auto()  # where those start
    JOINED = enum.auto()  # how many workers have
    CALLS = enum.auto()


class _Call(enum.IntEnum):
    FUNCTION = 0
    SHARES = 1  # each has a copy of the arguments, with its own range of tasks
    LENGTH = 2  # of one such copy
    ARGUMENTS = 3


class Call(NamedTuple):
    """The numbers are places among the values of a run, which are its addresses, kernels and constants."""

    template: Template
    function: int
    addresses: Sequence[int]
    constants: Sequence[int]


def batch_text(target: Target) -> str:
    builder = Builder(target, {})

    def at(index: Vector | int) -> str:
        return builder.element("%arguments", INT64, builder.literal(0) + index)

    def word(index: Vector | int) -> Vector:
        return memory.load(builder, INT64, at(index))

    def wait_for(arguments: Vector) -> None:
        pauses = builder.variable(builder.literal(0))
        with builder.repeat() as wait_if:
            done = builder.load_atomic(at(arguments + Header.DONE_TASKS), "acquire")
            wait_if(done < word(arguments + Header.TASKS))
            pauses.set(pauses.get() + 1)
            pause_or_yield(builder, pauses.get(), at(_Word.YIELD))

    # Each thread does this. They all write the same, and a late one leaves the others' cache lines alone.
    with builder.count(word(_Word.PATCHES), word(_Word.VALUES), 2) as patch:
        patched, value = at(word(patch)), word(word(patch + 1))
        with builder.when(builder.load_atomic(patched) != value):
            builder.emit(f"store atomic {value}, ptr {patched} monotonic, align 8")
    is_worker = (Vector(builder, INT64, 1, "%turn") == 0).cast(INT64)
    earlier = builder.value(INT64, 1, f"atomicrmw add ptr {at(_Word.JOINED)}, {is_worker} monotonic")
    thread = (earlier + 1) * is_worker
    place = builder.variable(builder.literal(_Word.CALLS))
    with builder.repeat() as go_on_if:
        go_on_if((call := place.get()) < word(_Word.PATCHES))
        kernel = builder.load_pointer(at(call + _Call.FUNCTION))
        first, shares, length = call + _Call.ARGUMENTS, word(call + _Call.SHARES), word(call + _Call.LENGTH)
        with builder.count(thread, thread + shares) as share:
            own = builder.value(INT64, 1, f"urem {share}, {shares.text}")
            builder.result(f"call i64 {kernel}(ptr {at(first + own * length)}, ptr %scratch, i64 0)")
        with builder.count(first, first + shares * length, length) as arguments:
            wait_for(arguments)
        place.set(first + shares * length)
    builder.emit(f"store atomic {word(Header.TASKS)}, ptr {at(Header.NEXT_TASK)} monotonic, align 8")
    builder.emit("ret i64 1")
    return builder.module(SIGNATURE, "nounwind")


def batch_template(calls: Sequence[Call], most_threads: int) -> Template:
    templates = [call.template for call in calls]
    tasks = [(each.headers[0][Header.TASKS], each.work) for each in templates]
    is_shared = sum(work for count, work in tasks if count > 1) >= PARALLEL_WORK
    threads = min(max(count for count, _ in tasks), most_threads) if is_shared else 1
    words, values, partials = array("Q", [0] * _Word.CALLS), [], []
    for template, function, addresses, constants in calls:
        for arguments in template.arguments([0] * len(addresses), [0] * len(constants)):
            shares = min(count := arguments[Header.TASKS], threads, MAX_SHARES)
            values.append((len(words) + _Call.FUNCTION, function))
            words.extend([0, shares, len(arguments)])
            for share in range(shares):
                arguments[Header.NEXT_TASK] = arguments[Header.DONE_TASKS] = count * share // shares
                arguments[Header.TASKS] = count * (share + 1) // shares
                values += enumerate(addresses, len(words) + len(Header))
                values += enumerate(constants, len(words) + len(arguments) - len(constants))
                partials += [(len(words) + Header.PARTIALS, Header.PARTIALS)] * bool(template.partial_bytes)
                words += arguments
    first = len(words) + 2 * (len(values) + len(partials))
    words[_Word.YIELD : _Word.JOINED] = array("Q", [system.yield_address(), len(words), first])
    words.extend(itertools.chain(*partials, *[(place, first + value) for place, value in values]))
    return Template(
        headers=[header(threads, Phase.WHOLE)],
        numbers=words[len(Header) :],
        useful_threads=threads,
        turn=1,
        scratch_bytes=max(each.scratch_bytes for each in templates),
        partial_bytes=max(each.partial_bytes for each in templates),
    )


class _Loop(Function):
    """A worker that comes late still enters the kernels, so they have to live as long as what it holds."""

    def __init__(self, loop: Function, kernels: Sequence[Function]) -> None:
        self.address, self.call, self._held = loop.address, loop.call, (loop, kernels)


class BatchLaunch(Launch):
    def __init__(
        self,
        loop: Function,
        template: Template,
        addresses: list[int],
        kernels: Sequence[Function],
        constants: list[int],
        buffers: Sequence[Buffer],
    ) -> None:
        values = [*addresses, *map(_address, kernels), *constants]
        super().__init__(_Loop(loop, kernels), template, [], values)
        self._kept_alive = buffers

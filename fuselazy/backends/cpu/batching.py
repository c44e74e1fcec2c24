"""Calling several short kernels from one compiled loop, which spares Python a launch for each.

Every thread goes through all the calls. It takes tasks from each, and waits until they are done.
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

_address = operator.attrgetter("address")


class _Word(enum.IntEnum):
    """The loop's arguments. The calls follow, then the patches, and last the values of one run."""

    YIELD = len(Header)  # the address of the system's function for that, or 0
    PATCHES = enum.auto()  # where they start. Each names a word of a call, and the word that it gets.
    VALUES = enum.auto()  # where those start
    CALLS = enum.auto()


class _Call(enum.IntEnum):
    FUNCTION = 0
    LENGTH = 1
    ARGUMENTS = 2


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
    place = builder.variable(builder.literal(_Word.CALLS))
    with builder.repeat() as go_on_if:
        go_on_if((call := place.get()) < word(_Word.PATCHES))
        kernel = builder.load_pointer(at(call + _Call.FUNCTION))
        builder.result(f"call i64 {kernel}(ptr {at(call + _Call.ARGUMENTS)}, ptr %scratch, i64 0)")
        wait_for(call + _Call.ARGUMENTS)
        place.set(call + word(call + _Call.LENGTH))
    builder.emit(f"store atomic {word(Header.TASKS)}, ptr {at(Header.NEXT_TASK)} monotonic, align 8")
    builder.emit("ret i64 1")
    return builder.module(SIGNATURE, "nounwind")


def batch_template(calls: Sequence[Call]) -> Template:
    words, values, partials = array("Q", [0] * _Word.CALLS), [], []
    for template, function, addresses, constants in calls:
        for arguments in template.arguments([0] * len(addresses), [0] * len(constants)):
            start, stop = len(words) + _Call.ARGUMENTS, len(words) + _Call.ARGUMENTS + len(arguments)
            values += [(len(words) + _Call.FUNCTION, function), *enumerate(addresses, start + len(Header))]
            values += enumerate(constants, stop - len(constants))
            partials += [(start + Header.PARTIALS, Header.PARTIALS)] * bool(template.partial_bytes)
            words.extend([0, stop - len(words), *arguments])
    first = len(words) + 2 * (len(values) + len(partials))
    words[_Word.YIELD : _Word.CALLS] = array("Q", [system.yield_address(), len(words), first])
    words.extend(itertools.chain(*partials, *[(place, first + value) for place, value in values]))
    templates = [call.template for call in calls]
    tasks = [(each.headers[0][Header.TASKS], each.work) for each in templates]
    is_shared = sum(work for count, work in tasks if count > 1) >= PARALLEL_WORK
    threads = max(count for count, _ in tasks) if is_shared else 1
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

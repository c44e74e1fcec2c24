"""Running the short steps of a plan as one *batch*, on the CPU, once the plan is used again.

Python takes longer to launch such a kernel than the kernel runs. A batch has its arguments packed ahead,
hands memory from step to step by itself, and commits only what outlives it.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.cpu import target
from ..backends.cpu.batching import BatchLaunch, Call, batch_template
from ..backends.cpu.copies import COPIES, copies
from ..backends.cpu.launch import Template, template_of
from ..backends.cpu.schedule import Schedule
from ..backends.cpu.tasks import cut_into_tasks
from ..backends.words import EVERY_BIT
from ..graph.buffers import Buffer
from ..graph.nodes import LARGE, Node
from ..graph.outline import Outline
from ..loops.ir import Kernel
from ..settings import share_of
from .cpu_support import open_mailboxes, support_code
from .places import Copy, Place, Places, bound
from .plan_cache import ReadyPlan, ReadyStep

if TYPE_CHECKING:
    from .device import Device

MAX_WORK = 50_000_000  # in the units of `Operation.cost`; an interrupt waits for the end of a batch

_bits = operator.attrgetter("bits")


class Batch(NamedTuple):
    length: int  # in steps
    places: tuple[Place, ...]
    outputs: tuple[tuple[int, int], ...]  # the entries that outlive it, with their places
    overwrites: bool
    kernels: dict[str, Kernel | None]  # by key; a copy has just its name
    constants: tuple[int, ...]  # entries
    template: Template

    def prepare(
        self, device: "Device", plan: ReadyPlan, slots: dict[int, Any]
    ) -> tuple[BatchLaunch, list[tuple[Node, Buffer]]]:
        """The launch, and the buffer that each output gets from it."""
        loop = support_code(device, "batch")
        functions = [
            support_code(device, key) if kernel is None else device.function_for(key, kernel)
            for key, kernel in self.kernels.items()
        ]
        buffers, addresses = bound(device, self.places, slots, plan.shifts)
        constants = list(map(_bits, map(slots.__getitem__, self.constants)))
        launch = BatchLaunch(loop, self.template, addresses, functions, constants, buffers)
        if launch.helpers:
            open_mailboxes(device, launch.helpers)
        return launch, [(slots[entry], buffers[place]) for entry, place in self.outputs]


class _Use(NamedTuple):
    """A call, before the values of its batch are numbered."""

    key: str
    kernel: Kernel | None
    template: Template
    places: tuple[int, ...]
    constants: tuple[int, ...] = ()


@functools.lru_cache(maxsize=len(COPIES))
def _copy_schedule(name: str, host: target.Target) -> Schedule:
    return Schedule(COPIES[name], host)


def _copy_uses(copy: Copy, places: Places) -> Iterator[_Use | None]:
    into = places.all[copy.places[1]]
    for name, kernel, sizes in copies(copy.source, copy.target, into.dtype, into.layout.plane):
        if kernel == COPIES[name]:
            schedule = _copy_schedule(name, target.host())
            yield _Use(name, None, template_of(schedule, sizes, cut_into_tasks(schedule, sizes)), copy.places)
        else:
            yield None


def _step_uses(outline: Outline, ready: ReadyStep, places: Places) -> list[Any]:
    """With None for what cannot be part of a batch."""
    step, key, template = ready
    needs_room = any(each.donor is None and outline[each.entry][0].size > LARGE for each in step.outputs)
    if needs_room or template.unstreamed != EVERY_BIT or (placed := places.for_step(step)) is None:
        return [None]
    return [
        *(use for copy in placed.before for use in _copy_uses(copy, places)),
        _Use(key, step.lowered.kernel, template, placed.own, step.lowered.constants),
        *(use for copy in placed.after for use in _copy_uses(copy, places)),
    ]


def _batch_of(steps: Sequence[ReadyStep], uses: Sequence[_Use], places: Places) -> Batch:
    kernels = {use.key: use.kernel for use in uses}
    constants = dict.fromkeys([entry for use in uses for entry in use.constants])
    numbers = {each: number for number, each in enumerate([*kernels, *constants], len(places.all))}
    calls = [
        Call(use.template, numbers[use.key], use.places, [numbers[entry] for entry in use.constants])
        for use in uses
    ]
    stored = {output.entry: places.of(output.entry) for ready in steps for output in ready.step.outputs}
    return Batch(
        len(steps),
        tuple(places.all),
        tuple([(entry, place) for entry, place in stored.items() if places.is_held(entry)]),
        places.overwrites,
        kernels,
        tuple(constants),
        batch_template(calls, share_of("num_threads")),
    )


def _longest_batch(outline: Outline, plan: ReadyPlan, first: int, stop: int) -> Batch | None:
    """None if it would make a lone call, which is quicker by itself."""
    places, uses, work = Places(outline, lambda entry: outline[entry][0].size), [], 0
    for number in range(first, stop):
        ready = plan.steps[number]
        work += ready.template.work
        if number in plan.sweeps or work > MAX_WORK or None in (more := _step_uses(outline, ready, places)):
            return _longest_batch(outline, plan, first, number)  # without the places that this step took
        uses += more
        places.release(ready.step, plan.retained)
    return _batch_of(plan.steps[first:stop], uses, places) if len(uses) > 1 else None


def find_batches(outline: Outline, plan: ReadyPlan) -> dict[int, Batch]:
    """By the number of their first step."""
    batches, first = {}, 0
    while first < len(plan.steps):
        if first in plan.sweeps:
            first += plan.sweeps[first].length
        elif batch := _longest_batch(outline, plan, first, len(plan.steps)):
            batches[first] = batch
            first += batch.length
        else:
            first += 1
    return batches

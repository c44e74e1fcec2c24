"""Running consecutive kernels of a plan as one *sweep* through memory, on the CPU.

Each kernel of a stencil loop would stream its arrays from memory again. In a sweep they take turns on a
band that is in cache (`backends/cpu/wavefront.py`). The kernels and their results are the same.
"""

from collections.abc import Container
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.cpu import compiler, target
from ..backends.cpu.launch import PARALLEL_WORK
from ..backends.cpu.relay import Relay, Route, relay_text
from ..backends.cpu.stages import Stage, copy_stages, stage_of
from ..backends.cpu.wavefront import Counts, Front
from ..graph.buffers import Buffer
from ..graph.nodes import Node
from ..graph.outline import Outline
from ..loops.ir import Kernel
from ..planner.plan import Plan, Step
from . import kernel_cache, room

if TYPE_CHECKING:
    from .device import Device

MIN_BYTES = 2 << 20  # smaller arrays stay in cache anyway
MIN_REUSE = 1.25  # the bytes that the kernels touch, over those of their buffers
MAX_IDLE_BYTES = 16 << 20  # in dead buffers, which one kernel after another would have freed
# A sweep that overwrites an input cannot be interrupted, so it must be short.
MAX_TRAFFIC = 16 << 30
MAX_STAGES = 128


class _Call(NamedTuple):
    key: str
    kernel: Kernel
    buffers: tuple[int, ...]
    constants: tuple[int, ...]  # entries
    is_copy: bool


class Sweep(NamedTuple):
    length: int  # in steps
    buffers: tuple[tuple[int, bool], ...]  # the first entry in each, and whether it has to be allocated
    outputs: tuple[tuple[int, int], ...]  # entries, with their buffers
    overwrites: bool
    calls: tuple[_Call, ...]
    route: Route
    key: str  # of the relay

    def prepare(self, device: "Device", slots: dict[int, Any]) -> tuple[Relay, list[tuple[Node, Buffer]]]:
        """The launch, and the buffer that each output gets from it."""
        room.check(device, [slots[entry] for entry, is_new in self.buffers if is_new])
        relay = kernel_cache.loaded(device, self.key, _compile_relay, target.host(), counted=False)
        functions = [
            kernel_cache.loaded(device, call.key, device.compile, call.kernel, counted=not call.is_copy)
            for call in self.calls
        ]
        buffers = [
            room.allocate(device, slots[e]) if is_new else slots[e].buffer for e, is_new in self.buffers
        ]
        addresses = list(map(device.address, buffers))
        calls = [
            (function, [addresses[each] for each in call.buffers], [slots[e].bits for e in call.constants])
            for function, call in zip(functions, self.calls)
        ]
        return Relay(relay, self.route, calls), [
            (slots[entry], buffers[each]) for entry, each in self.outputs
        ]


def _compile_relay(host: target.Target) -> bytes:
    return compiler.compile_object(relay_text(host), host)


class _Draft:
    """A sweep that grows step by step. Its buffers are numbered, and a dead one is used again."""

    def __init__(self, device: "Device", outline: Outline, retained: Container[int], front: Front) -> None:
        self._device = device
        self._forms = [form for form, _, _ in outline]
        self._retained = retained
        self._front = front
        self._places: dict[int, int] = {}  # the buffer of each entry
        self._holders: list[int] = []  # the latest entry in each buffer
        self._sizes: list[int] = []
        self._idle: list[int] = []
        self.steps: list[Step] = []
        self._buffers: list[tuple[int, bool]] = []
        self._calls: list[tuple[_Call, Stage, Counts]] = []
        self._traffic = 0

    def _place(self, entry: int, is_new: bool = False) -> int:
        if entry not in self._places:
            self._places[entry] = len(self._buffers)
            self._buffers.append((entry, is_new))
            self._holders.append(entry)
            self._sizes.append(self._forms[entry].nbytes)
        return self._places[entry]

    def _take(self, entry: int, donor: int | None) -> int | None:
        """A buffer for an output. None if a new one would raise the peak."""
        form = self._forms[entry]
        others = [(each, self._forms[self._holders[each]]) for each in self._idle]
        alike = [each for each, other in others if (other.dtype, other.size) == (form.dtype, form.size)]
        if donor is not None:
            place = self._place(donor)
        elif alike:
            self._idle.remove(place := alike[-1])
        elif min(form.nbytes, sum(other.nbytes for _, other in others)) > MAX_IDLE_BYTES:
            return None
        else:
            place = self._place(entry, is_new=True)
        self._places[entry], self._holders[place] = place, entry
        return place

    def _add_stage(self, call: _Call, stage: Stage | None) -> bool:
        if stage is None:
            return False
        reaches = [reach._replace(buffer=call.buffers[reach.buffer]) for reach in stage.reaches]
        marks = self._front.add(stage.slices, reaches, self._sizes)
        if marks is None or not self._front.is_even(
            marks, stage.slices, PARALLEL_WORK * stage.slices // stage.work
        ):
            return False
        self._calls.append((call, stage, marks))
        self._traffic += stage.traffic
        return len(self._calls) <= MAX_STAGES and self._traffic <= MAX_TRAFFIC

    def _add_step(self, step: Step) -> bool:
        kernel, sizes, inputs, constants = step.lowered
        if step.search is not None or any(output.staged for output in step.outputs):
            return False
        places = [self._place(entry) for entry in inputs]
        for output in step.outputs:
            if (place := self._take(output.entry, output.donor)) is None:
                return False
            places.append(place)
            old, parts = output.inherits or (0, ())
            for part in parts:
                if (copy := copy_stages(part, self._forms[old].dtype.itemsize, self._sizes[place])) is None:
                    return False
                key = kernel_cache.key_of(self._device, copy[0])
                call = _Call(key, copy[0], (self._place(old), place), (), True)
                if not all(self._add_stage(call, stage) for stage in copy[1]):
                    return False
        stage = stage_of(kernel, sizes, [self._sizes[place] for place in places])
        return self._add_stage(
            _Call(kernel_cache.key_of(self._device, kernel), kernel, tuple(places), constants, False), stage
        )

    def add(self, step: Step) -> bool:
        """False if the step cannot join. No other may be added after that."""
        if self._calls and self._calls[-1][1].is_split:  # its parts are merged after the sweep
            return False
        buffers, calls = len(self._buffers), len(self._calls)
        if not self._add_step(step):
            del self._buffers[buffers:], self._calls[calls:]
            return False
        self.steps.append(step)
        for entry in step.last_read:
            if entry not in self._retained and self._holders[self._places[entry]] == entry:
                self._idle.append(self._places[entry])
        return True

    def finish(self) -> Sweep | None:
        """None if the kernels have too little in common to gain from it."""
        traffic = sum(stage.traffic for _, stage, _ in self._calls)
        if len(self.steps) < 2 or traffic < MIN_REUSE * sum(self._sizes[: len(self._buffers)]):
            return None
        calls, stages, marks = zip(*self._calls)
        outputs = [
            (output.entry, self._places[output.entry]) for step in self.steps for output in step.outputs
        ]
        return Sweep(
            len(self.steps),
            tuple(self._buffers),
            tuple(outputs),
            not all(self._buffers[place][1] for _, place in outputs),
            calls,
            Route(stages, marks),
            kernel_cache.key_of(self._device, ("relay",)),
        )


def find_sweeps(device: "Device", outline: Outline, plan: Plan) -> dict[int, Sweep]:
    """By the number of their first step."""
    sweeps, done = {}, 0
    while done + 1 < len(plan.steps):
        nbytes, length = max(outline[entry][0].nbytes for entry in _operands(plan.steps[done])), 1
        if nbytes >= MIN_BYTES:
            draft = _Draft(device, outline, plan.retained, Front(nbytes, device.threads()))
            all(map(draft.add, plan.steps[done:]))
            if sweep := draft.finish():
                sweeps[done] = sweep
            length = max(len(draft.steps), 1)
        done += length
    return sweeps


def _operands(step: Step) -> list[int]:
    return [*step.lowered.inputs, *(output.entry for output in step.outputs)]

"""Computing pending nodes.

Each kernel's outputs are committed as soon as it has run, and whatever can fail comes before it runs. So
after any failure the graph is whole, and the next flush plans what is left.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..backends import shelter
from ..graph.buffers import Buffer
from ..graph.nodes import LARGE, Node, lock
from ..graph.outline import outline_of
from ..graph.views import contiguous
from ..locks import guarded
from . import devices, riders, room
from .counters import counters
from .forks import claims, flush_gate

if TYPE_CHECKING:
    from ..planner.nearest import Search
    from ..planner.plan import Output, Step
    from .batches import Batch
    from .device import Device, Launch
    from .plan_cache import ReadyPlan, ReadyStep
    from .sweeps import Sweep


class _Nesting(threading.local):
    # While a deferred node is computed. A flush of more than it asks for could come to that node again.
    is_deferred = False


nesting = _Nesting()
# The latest copies of memory that others can change, by its place. A flush may overwrite any of them.
latest_copies: dict[Hashable, weakref.ref[Node]] = {}


def by_device(roots: Sequence[Node]) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    for root in roots:
        if root.buffer is None:
            groups.setdefault(root.device or devices.default(), []).append(root)
    return groups


def compute(roots: Sequence[Node]) -> None:
    """Give each of these nodes a buffer. A GPU may still be filling it, in order with all later work."""
    for root in roots:
        if root.is_blank:
            _settle(root, room.allocate(devices.get(root.device or devices.default()), root))
    for name, group in by_device(roots).items():
        device = devices.get(name)
        counters.flushes += 1
        while not _attempt(device, group):
            pass


def _attempt(device: Device, roots: list[Node]) -> bool:
    """False if it has to start again: after another flush or a deferred node, or with more roots."""
    claim = guarded(threading.Lock())
    with claim:
        with flush_gate, lock:
            latest_copies.clear()
            outline, nodes = outline_of([root for root in roots if root.buffer is None])
            claims[:] = [other for other in claims if other.locked()]
            rival = next((node.claim for node in nodes if node.claim in claims), None) if claims else None
            if rival is None:
                if more := riders.before_planning(outline, nodes, device.name):
                    roots += more
                    return False
                plan = device.plan_for(outline)
                keeps_many = len(plan.kept) > 2 and not nesting.is_deferred
                if keeps_many and (more := riders.small_readers(plan.kept, nodes, roots, device.name)):
                    roots += more
                    return False
                slots = _take(plan, nodes, claim)
            del nodes
        if rival is None and not plan.deferred:
            _run_plan(device, plan, slots)
            return True
    if rival is not None:
        with rival:
            return False
    for entry in plan.deferred:  # each makes flushes of its own, so ours must have ended
        _run_deferred(device, slots.pop(entry))
    return False


def _take(plan: ReadyPlan, nodes: list[Node], claim: threading.Lock) -> dict[int, Any]:
    """Claim the outputs, and return just the nodes that the kernels need, so that the rest can die."""
    claims.append(claim)
    for entry, age, digest in plan.ages:
        nodes[entry].age, nodes[entry].digest = age, digest
    slots = {entry: nodes[entry] for entry in plan.deferred}
    for step, _, _ in plan.steps:
        for output in step.outputs:
            nodes[output.entry].claim = claim
        for entry in step.last_read + step.lowered.constants:
            slots[entry] = nodes[entry]
    return slots


def _large_outputs(step: Step, slots: dict[int, Any]) -> list[Node]:
    """Those that need new memory."""
    return [
        slots[each.entry]
        for each in step.outputs
        if slots[each.entry].form.size > LARGE and each.donor is None
    ]


def _refuse_early(device: Device, plan: ReadyPlan, slots: dict[int, Any]) -> None:
    """A result that can never fit must not wait for the kernels before its own."""
    for ready in plan.steps[1:]:
        if nodes := _large_outputs(ready.step, slots):
            room.check(device, nodes, freed=counters.bytes_in_use)


def _settle(node: Node, buffer: Buffer) -> None:
    with lock:
        if node.buffer is None:  # another thread may have been quicker
            node.settle(buffer)


def _run_deferred(device: Device, node: Node) -> None:
    operands, deferred = node.operands, node.deferred
    if deferred is not None:
        room.check(device, [node])
        before = nesting.is_deferred
        try:
            nesting.is_deferred = True
            _settle(node, deferred.whole(operands[0]))
        finally:
            nesting.is_deferred = before


def _search(device: Device, step: Step, search: Search, slots: dict[int, Any]) -> bool:
    answer = shelter.imported(f"{__package__}.planned_search").answer
    buffers = {output.entry: room.allocate(device, slots[output.entry]) for output in step.outputs}
    if not answer(device, search, slots, buffers):
        return False
    with lock:
        for entry, buffer in buffers.items():
            slots[entry].settle(buffer)
    return True


def _prepare(
    device: Device, output: Output, slots: dict[int, Any], copies: list[Callable[[], None]]
) -> tuple[Buffer, Buffer]:
    """The buffer that the kernel writes, and the one that the node gets. Later copies go into `copies`."""
    if output.donor is None:
        buffer = room.allocate(device, slots[output.entry])
        if output.inherits is not None:
            old, parts = output.inherits
            for part in parts:
                copy = device.copier(buffer, part, slots[old].buffer, part)
                if part.size < buffer.size:  # a gap waits, so that all threads share the page faults
                    copies.append(copy)
                else:
                    copy()
        return buffer, buffer
    buffer = slots[output.donor].buffer
    if output.staged is None:
        return buffer, buffer
    temporary = device.allocate(buffer.dtype, output.staged.shape)
    copies.append(device.copier(buffer, output.staged, temporary, contiguous(output.staged.shape)))
    return temporary, buffer


def _run_plan(device: Device, plan: ReadyPlan, slots: dict[int, Any]) -> None:
    if len(plan.steps) > 1:
        _refuse_early(device, plan, slots)
        device.load_together(plan.kernels)
    done, batches = 0, plan.batches or {}
    for number, ready in enumerate(plan.steps):
        step = ready.step
        if joint := plan.sweeps.get(number) or batches.get(number):
            _run_together(device, joint, plan, slots)
            done = number + joint.length
        if number < done:
            counters.kernels_launched += 1
        elif step.search is None or not _search(device, step, step.search, slots):
            _run(device, ready, slots, plan.shifts)
        for entry in step.last_read:
            del slots[entry]


def _run_together(device: Device, joint: Sweep | Batch, plan: ReadyPlan, slots: dict[int, Any]) -> None:
    launch, results = joint.prepare(device, plan, slots)
    _commit(device, launch, results, (), joint.overwrites)


def _run(device: Device, ready: ReadyStep, slots: dict[int, Any], shifts: Mapping[int, int]) -> None:
    step, key, template = ready
    kernel, _, inputs, constants = step.lowered
    if len(step.outputs) > 1 and len(large := _large_outputs(step, slots)) > 1:
        room.check(device, large)
    function = device.function_for(key, kernel, template)
    copies: list[Callable[[], None]] = []
    addresses = [device.address(slots[entry].buffer) for entry in inputs]
    results, overwrites = [], False
    for output in step.outputs:
        written, buffer = _prepare(device, output, slots, copies)
        addresses.append(device.address(written))
        results.append((slots[output.entry], buffer))
        overwrites = overwrites or output.donor is not None
    if shifts:
        entries = [*inputs, *[output.entry for output in step.outputs]]
        addresses = [address + shifts.get(entry, 0) for address, entry in zip(addresses, entries)]
    launch = device.launch(function, template, addresses, [slots[entry].bits for entry in constants])
    counters.kernels_launched += 1
    _commit(device, launch, results, copies, overwrites)


def _commit(
    device: Device,
    launch: Launch,
    results: Sequence[tuple[Node, Buffer]],
    copies: Sequence[Callable[[], None]],
    overwrites: bool,
) -> None:
    """Run the launch and the copies, and give the nodes their buffers."""

    def finish() -> None:
        launch.run()
        for copy in copies:
            copy()
        with lock:
            for node, buffer in results:
                device.drop_other_copy(buffer)
                node.settle(buffer)

    try:
        finish()
    except BaseException:
        # The workers may still be in the kernel. If it has begun to overwrite an input, the interrupt has
        # to wait for the commit as well. Each of these steps can be taken up again.
        while True:
            try:
                if launch.started:
                    (finish if overwrites else launch.cancel)()
                break
            except KeyboardInterrupt:
                pass
        raise

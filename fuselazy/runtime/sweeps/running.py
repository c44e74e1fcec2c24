"""A sweep as a plan keeps it, and how it gets its buffers and code."""

from typing import TYPE_CHECKING, Any, NamedTuple

from ...backends.cpu.relay import Relay, Route
from ...graph.buffers import Buffer
from ...graph.nodes import Node
from .. import room
from ..cpu_support import open_mailboxes, support_code
from ..places import Place, bound
from ..plan_cache import ReadyPlan

if TYPE_CHECKING:
    from ..device import Device


class Call(NamedTuple):
    step: int | str  # its number in the plan, or the name of a copy
    places: tuple[int, ...]


class Sweep(NamedTuple):
    length: int  # in steps
    places: tuple[Place, ...]
    outputs: tuple[tuple[int, int], ...]  # entries, with their places
    overwrites: bool
    calls: tuple[Call, ...]
    route: Route

    def prepare(
        self, device: "Device", plan: ReadyPlan, slots: dict[int, Any]
    ) -> tuple[Relay, list[tuple[Node, Buffer]]]:
        """The launch, and the buffer that each output gets from it."""
        room.check(
            device, [slots[each.entry] for each in self.places if each.is_new and each.entry is not None]
        )
        relay = support_code(device, "relay")
        (buffers, addresses), calls = bound(device, self.places, slots, plan.shifts), []
        for step, places in self.calls:
            if isinstance(step, str):
                function, bits = support_code(device, step), []
            else:
                kernel, _, _, constants = plan.steps[step].step.lowered
                function = device.function_for(plan.steps[step].key, kernel)
                bits = [slots[entry].bits for entry in constants]
            calls.append((function, [addresses[place] for place in places], bits))
        launch = Relay(relay, self.route, calls, buffers)
        open_mailboxes(device, launch.helpers)
        return launch, [(slots[entry], buffers[place]) for entry, place in self.outputs]

"""Plans for a loop whose sizes keep changing. The planner is traced once, and then replayed at new sizes."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..graph.outline import Outline
from ..planner import tracing
from ..planner.plan import Plan
from ..planner.skeletons import Skeleton, with_numbers
from . import kernel_cache

if TYPE_CHECKING:
    from .device import Device

MIN_MISSES = 4  # since the last replay; a trace takes about as long as so many plans
MAX_TRACES = 4  # of one skeleton, for sizes on either side of the planner's limits
MAX_WEIGHT = 30_000  # steps and entries, of all traces
MAX_COUNTED = 1024


class Code(NamedTuple):
    """What a step needs of its kernel, at any sizes."""

    key: str
    template_for: Callable[[Sequence[int]], Any]


class _Recorded(NamedTuple):
    replay: tracing.Replay
    codes: list[Code]


def _codes(device: "Device", plan: Plan) -> list[Code]:
    """For each step. Those of a loop share a kernel."""
    found: dict[str, Code] = {}
    keys = [kernel_cache.key_of(device, step.lowered.kernel) for step in plan.steps]
    for key, step in zip(keys, plan.steps):
        if key not in found:
            found[key] = Code(key, device.templates(step.lowered.kernel))
    return [found[key] for key in keys]


class Replays:
    def __init__(self) -> None:
        self._traces: dict[tuple[str, Skeleton], list[_Recorded]] = {}  # oldest first
        self._misses: dict[Hashable, int] = {}  # by a digest of the same

    def plan(
        self, device: "Device", outline: Outline, skeleton: Skeleton, numbers: list[int]
    ) -> tuple[Plan, list[Code]]:
        """The very plan that the device would make."""

        def planned_with(others: Sequence[int]) -> Plan:
            return device.make_plan(with_numbers(outline, skeleton, others))

        key = device.name, skeleton
        misses = self._misses.pop(digest := hash(key), 0) + 1
        for replay, codes in self._traces.get(key, ()):
            if (plan := replay.run(numbers)) is not None:
                return plan, codes
        self._misses[digest] = misses
        if len(self._misses) > MAX_COUNTED:
            del self._misses[next(iter(self._misses))]
        recorded = None
        if misses >= MIN_MISSES and misses.bit_count() == 1:  # ever more rarely, if traces do not help
            recorded = tracing.record(planned_with, numbers)
        plan = device.make_plan(outline) if recorded is None else recorded.traced
        codes = _codes(device, plan)
        if recorded is not None:
            self._keep(key, _Recorded(recorded, codes))
        return plan, codes

    def _keep(self, key: tuple[str, Skeleton], trace: _Recorded) -> None:
        self._traces[key] = [trace, *self._traces.pop(key, ())][:MAX_TRACES]
        room = MAX_WEIGHT
        for (name, skeleton), traces in reversed([*self._traces.items()]):
            if (weight := sum(len(skeleton.entries) + len(each.replay.steps) for each in traces)) <= room:
                room -= weight
            else:
                del self._traces[name, skeleton]

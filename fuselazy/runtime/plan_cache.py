"""Plans by outline, each with what its launches need, so that a repeated flush only binds addresses."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..graph.nodes import Kind
from ..graph.outline import Outline
from ..loops.ir import Kernel
from ..planner.plan import Step, check_bounds
from ..planner.skeletons import take_apart
from .patterns import Pattern, Placement, placement_of
from .replays import Replays

if TYPE_CHECKING:
    from .batches import Batch
    from .device import Device
    from .sweeps import Sweep

MAX_PLANS = 512
MAX_NEW_PLANS = 32
LARGE_OUTLINE = 32  # entries; such a plan is too costly to make twice
MAX_SEEN = 4096
MAX_ENTRIES = 50_000  # in all their outlines

_DEFERRED = Kind.DEFERRED  # an enum is slow to give up a member


class ReadyStep(NamedTuple):
    step: Step
    key: str
    template: Any


class ReadyPlan(NamedTuple):
    steps: tuple[ReadyStep, ...]
    kernels: dict[str, Kernel]  # by key, those that are sure to be needed
    sweeps: "dict[int, Sweep]"  # by the number of their first step
    ages: tuple[tuple[int, int, int], ...]
    kept: tuple[int, ...]
    retained: frozenset[int] = frozenset()
    batches: "dict[int, Batch] | None" = None  # as `sweeps`; they are made when the plan is used again
    deferred: tuple[int, ...] = ()  # entries to compute first; the rest is planned afterwards
    placement: Placement | None = None  # if it can also run at other places in its arrays
    shifts: Mapping[Any, int] = MappingProxyType({})  # the bytes to add to the addresses of some entries


Key = tuple[str, Outline, int]  # with the device's name and its threads


class PlanCache:
    """Use it under the graph lock."""

    def __init__(self) -> None:
        # Oldest first. A loop with ever new sizes would fill any cache, so a small plan is kept long only
        # once it has been made twice.
        self.plans: dict[Key, ReadyPlan] = {}
        self.new: dict[Key, None] = {}  # those made only once so far
        self._seen: dict[int, None] = {}  # digests of the outlines that were planned
        self._by_pattern: dict[tuple[str, Pattern, int], Key] = {}
        self._entries = 0
        self._replays = Replays()

    def plan_for(self, device: "Device", outline: Outline) -> ReadyPlan:
        key = device.name, outline, device.threads()
        if (ready := self.plans.get(key)) is not None:
            return self._with_batches(device, key) if ready.batches is None else ready
        if deferred := [entry for entry, (form, _, _) in enumerate(outline) if form.kind is _DEFERRED]:
            return ReadyPlan((), {}, {}, (), (), deferred=tuple(deferred))
        placement = placement_of(outline)
        if placement and (ready := self._moved(device, key, placement)) is not None:
            check_bounds(outline, placement.readers)
            return ready
        skeleton, numbers = take_apart(outline)
        plan, codes = self._replays.plan(device, outline, skeleton, numbers)
        steps = [
            ReadyStep(step, code.key, code.template_for(step.lowered.sizes))
            for step, code in zip(plan.steps, codes)
        ]
        placement = placement if placement and placement.allows(plan) else None
        kernels = {
            each.key: each.step.lowered.kernel
            for each in steps
            if each.step.search is None and device.has_usual_code(each.template)
        }
        sweeps = device.sweeps(outline, plan)
        ready = ReadyPlan(
            tuple(steps), kernels, sweeps, plan.ages, plan.kept, plan.retained, placement=placement
        )
        self._keep(key, ready, hash((device.name, skeleton, *numbers)))
        return ready

    def _with_batches(self, device: "Device", key: Key) -> ReadyPlan:
        ready = self.plans[key]
        if ready.batches is None:
            ready = self.plans[key] = ready._replace(batches=device.batches(key[1], ready))
        return ready

    def _moved(self, device: "Device", key: Key, placement: Placement) -> ReadyPlan | None:
        """A plan that was made for the same work at other places in the arrays."""
        first = self._by_pattern.get(_pattern_key(key, placement))
        if first is None or (ready := self.plans.get(first)) is None or ready.placement is None:
            return None
        self.new.pop(first, None)
        return self._with_batches(device, first)._replace(shifts=placement.distances_from(ready.placement))

    def _keep(self, key: Key, ready: ReadyPlan, digest: int) -> None:
        entries = len(key[1])
        if digest not in self._seen and entries < LARGE_OUTLINE:
            self._seen[digest] = self.new[key] = None
        self.plans[key] = ready
        self._entries += entries
        if ready.placement:
            self._by_pattern[_pattern_key(key, ready.placement)] = key
        if len(self._seen) > MAX_SEEN:
            del self._seen[next(iter(self._seen))]
        if len(self.new) > MAX_NEW_PLANS:
            self._drop(next(iter(self.new)))
        while self._entries > MAX_ENTRIES or len(self.plans) > MAX_PLANS:
            self._drop(next(iter(self.plans)))

    def _drop(self, key: Key) -> None:
        if (ready := self.plans.get(key)) is not None:
            if ready.placement:
                self._by_pattern.pop(_pattern_key(key, ready.placement), None)
            self._entries -= len(key[1])
            del self.plans[key]  # with no call since the count, so that no interrupt comes between
        self.new.pop(key, None)


def _pattern_key(key: Key, placement: Placement) -> tuple[str, Pattern, int]:
    return key[0], placement.pattern, key[2]


cache = PlanCache()

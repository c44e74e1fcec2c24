"""Plans by outline, each with what its launches need, so that a repeated flush only binds addresses."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..graph.nodes import Kind
from ..graph.outline import Outline
from ..planner.plan import Step, check_bounds
from . import kernel_cache
from .patterns import Pattern, Placement, placement_of

if TYPE_CHECKING:
    from .device import Device
    from .sweeps import Sweep

MAX_PLANS = 512
MAX_NEW_PLANS = 32
LARGE_OUTLINE = 32  # entries; such a plan is too costly to make twice
MAX_SEEN = 4096
MAX_ENTRIES = 50_000  # in all their outlines


class ReadyStep(NamedTuple):
    step: Step
    key: str
    template: Any


class ReadyPlan(NamedTuple):
    steps: tuple[ReadyStep, ...]
    sweeps: "dict[int, Sweep]"  # by the number of their first step
    ages: tuple[tuple[int, int], ...]
    kept: tuple[int, ...]
    deferred: tuple[int, ...] = ()  # entries to compute first; the rest is planned afterwards
    placement: Placement | None = None  # if it can also run at other places in its arrays
    shifts: Mapping[int, int] = MappingProxyType({})  # the bytes to add to the addresses of some entries


Key = tuple[str, Outline, int]  # with the device's name and its threads

# Oldest first. A loop with ever new sizes would fill any cache, so a small plan is kept long only
# once it has been made twice.
_plans: dict[Key, ReadyPlan] = {}
_new: dict[Key, None] = {}  # those made only once so far
_seen: dict[int, None] = {}  # digests of the outlines that were planned
_by_pattern: dict[tuple[str, Pattern, int], Key] = {}


def plan_for(device: "Device", outline: Outline) -> ReadyPlan:
    """Call it under the graph lock."""
    key = device.name, outline, device.threads()
    if (ready := _plans.get(key)) is not None:
        return ready
    if deferred := [entry for entry, (form, _, _) in enumerate(outline) if form.kind is Kind.DEFERRED]:
        return ReadyPlan((), {}, (), (), tuple(deferred))
    placement = placement_of(outline)
    if placement and (ready := _moved(key, placement)) is not None:
        check_bounds(outline)
        return ready
    plan = device.make_plan(outline)
    steps = [
        ReadyStep(step, kernel_cache.key_of(device, step.lowered.kernel), device.template(*step.lowered[:2]))
        for step in plan.steps
    ]
    placement = placement if placement and placement.allows(plan) else None
    ready = ReadyPlan(tuple(steps), device.sweeps(outline, plan), plan.ages, plan.kept, placement=placement)
    _keep(key, ready)
    return ready


def _pattern_key(key: Key, placement: Placement) -> tuple[str, Pattern, int]:
    return key[0], placement.pattern, key[2]


def _moved(key: Key, placement: Placement) -> ReadyPlan | None:
    """A plan that was made for the same work at other places in the arrays."""
    first = _by_pattern.get(_pattern_key(key, placement))
    if first is None or (ready := _plans.get(first)) is None or ready.placement is None:
        return None
    _new.pop(first, None)
    return ready._replace(shifts=placement.distances_from(ready.placement))


def _keep(key: Key, ready: ReadyPlan) -> None:
    digest = hash((key[0], *[(form.content, operands, flags) for form, operands, flags in key[1]]))
    if digest not in _seen and len(key[1]) < LARGE_OUTLINE:
        _seen[digest] = _new[key] = None
    _plans[key] = ready
    if ready.placement:
        _by_pattern[_pattern_key(key, ready.placement)] = key
    if len(_seen) > MAX_SEEN:
        del _seen[next(iter(_seen))]
    if len(_new) > MAX_NEW_PLANS:
        _drop(next(iter(_new)))
    excess = sum([len(outline) for _, outline, _ in _plans]) - MAX_ENTRIES
    while excess > 0 or len(_plans) > MAX_PLANS:
        oldest = next(iter(_plans))
        excess -= len(oldest[1])
        _drop(oldest)


def _drop(key: Key) -> None:
    if (ready := _plans.get(key)) and ready.placement:
        _by_pattern.pop(_pattern_key(key, ready.placement), None)
    _plans.pop(key, None)
    _new.pop(key, None)

"""Plans by outline, each with what its launches need, so that a repeated flush only binds addresses."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..graph.nodes import Kind
from ..graph.outline import Outline
from ..planner.plan import Step, check_bounds
from . import kernel_cache
from .patterns import Pattern, placement_of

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
    shifts: Mapping[int, int] = MappingProxyType({})  # the bytes to add to the addresses of some entries


Key = tuple[str, Outline | Pattern, int]  # with the device's name and its threads

# Oldest first. A loop with ever new sizes would fill any cache, so a small plan is kept long only
# once it has been made twice.
_plans: dict[Key, ReadyPlan] = {}
_new: dict[Key, None] = {}  # those made only once so far
_seen: dict[int, None] = {}  # digests of the outlines that were planned


def plan_for(device: "Device", outline: Outline) -> ReadyPlan:
    """Call it under the graph lock."""
    key = device.name, outline, device.threads()
    if (ready := _plans.get(key)) is not None:
        return ready
    if deferred := [entry for entry, (form, _, _) in enumerate(outline) if form.kind is Kind.DEFERRED]:
        return ReadyPlan((), {}, (), (), tuple(deferred))
    placement = placement_of(outline)
    if placement and (ready := _plans.get((key[0], placement.pattern, key[2]))) is not None:
        check_bounds(outline)
        return _shifted(ready, placement.origins)
    plan = device.make_plan(outline)
    steps = [
        ReadyStep(step, kernel_cache.key_of(device, step.lowered.kernel), device.template(*step.lowered[:2]))
        for step in plan.steps
    ]
    ready = ReadyPlan(tuple(steps), device.sweeps(outline, plan), plan.ages, plan.kept)
    _keep(key, ready, hash((key[0], *[(form.content, operands, flags) for form, operands, flags in outline])))
    if placement and placement.allows(plan):
        general = key[0], placement.pattern, key[2]
        at_zero = ready._replace(shifts={entry: -origin for entry, origin in placement.origins.items()})
        _keep(general, at_zero, hash(general))
    return ready


def _shifted(ready: ReadyPlan, origins: dict[int, int]) -> ReadyPlan:
    return ready._replace(shifts={entry: shift + origins[entry] for entry, shift in ready.shifts.items()})


def _keep(key: Key, ready: ReadyPlan, digest: int) -> None:
    if digest not in _seen and len(key[1]) < LARGE_OUTLINE:
        _seen[digest] = _new[key] = None
    _plans[key] = ready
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
    _plans.pop(key, None)
    _new.pop(key, None)

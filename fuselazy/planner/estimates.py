"""What follows for each entry of an outline from the entries before it. The choices rest on this."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Container, Sequence

from ..graph.maps import gather_cost
from ..graph.nodes import Form, Kind
from ..graph.operations import OPERATIONS
from ..graph.outline import EXPANSION, ROOT, Outline
from ..graph.views import SHORT_AXIS, Shape
from .ages import Ages

MAX_UNROLL = 16  # copies of a loop's body

# In the units of `Operation.cost`: to write an element to memory, and to read it back.
STORE_COST = 30
LOAD_COST = 3
OVERLAY_COST = 20  # at least, so that a stencil stores what is made from an overlay, and not the overlay
COMPLEX_COST = 4  # times that of the same operation on real numbers


def unrolled_axes(shape: Sequence[int]) -> int:
    """How many of the last axes to unroll."""
    count, copies = 0, 1
    for n in reversed(shape):
        copies *= n
        if n > SHORT_AXIS or copies > MAX_UNROLL:
            break
        count += 1
    return count


def has_loop(shape: Shape) -> bool:
    """Whether a reduction of this shape is too long to unroll."""
    return unrolled_axes(shape) < len(shape)


def reduced_shape(form: Form) -> Shape:
    return tuple([n for n in form.views[0].shape[len(form.results) :] if n > 1])


def is_long_reduction(form: Form) -> bool:
    return form.kind is Kind.REDUCE and has_loop(reduced_shape(form))


def is_dedicated(form: Form) -> bool:
    """Whether it is always stored, by a kernel whose main loop it is."""
    return bool(form.picks or form.longest)


def own_cost(form: Form) -> int:
    if form.kind is Kind.APPLY:
        return OPERATIONS[form.name].cost * (COMPLEX_COST if form.signature[0].kind == "c" else 1)
    return gather_cost(form) if form.kind is Kind.GATHER else int(form.kind is not Kind.SCALAR)


class Estimates:
    """Each list has an item for each entry."""

    def __init__(self, outline: Outline, overlays: Container[int]) -> None:
        """`overlays` are the writes that count as formulas."""
        self.outline = outline
        self.costs: list[int] = []  # of one element, with every operand that could be inlined
        self.nested_steps: list[int] = []  # `steps_within`, or 1 if it is stored anyway
        self.levels: list[int] = []  # how many reductions lie below it, one on the other
        self.depths: list[int] = []  # the same, but the stages of one reduction count once
        self.rounds: list[int] = []  # about how many of those lie between the expansions that it is built on
        self.leaves: list[int] = []  # a bit for each input
        self.has_windows: list[bool] = []  # whether it may be made from sliding windows
        self.is_stepwise: list[bool] = []  # whether it only chooses between numbers, by where an element is
        # Up to two terms of an elementwise formula that could not be inlined along one flat axis.
        self.unflattened: list[tuple[int, ...]] = []
        self._operand_costs: list[int] = []  # what it adds to the cost of a reader
        for entry, (form, operands, flags) in enumerate(outline):
            is_write = form.kind is Kind.ASSIGN and entry not in overlays
            is_stored = bool(flags & ROOT) or is_write or is_dedicated(form)
            self.is_stepwise.append(self._is_stepwise(form, operands))
            self._add_costs(form, operands, is_stored, entry in overlays)
            self._add_depths(form, operands)
            self.nested_steps.append(1 if is_stored else self.steps_within(entry))
            self.leaves.append(self._leaves(entry))
            self.has_windows.append(self._has_windows(form, operands))
            self.unflattened.append(() if is_stored else self._unflattened(entry))
        self.ages = Ages(outline, [cost > STORE_COST for cost in self.costs])

    def _add_costs(self, form: Form, operands: Sequence[int], is_stored: bool, is_overlay: bool) -> None:
        cost = own_cost(form)
        for each in set(operands[1:] if form.kind is Kind.GATHER else operands):
            # A broadcast operand that is costly will be stored or hoisted, whatever becomes of this entry.
            is_broadcast = 2 * self.outline[each][0].size <= form.size
            cost += min(self._operand_costs[each], 1) if is_broadcast else self._operand_costs[each]
        cost = min(1000, cost) * (math.prod(reduced_shape(form)) if form.kind is Kind.REDUCE else 1)
        self.costs.append(cost)
        decides_alone = is_stored or is_long_reduction(form)
        if self.is_stepwise[-1] and not is_stored:  # it is worked out only where it changes
            self._operand_costs.append(0)
        else:
            self._operand_costs.append(1 if decides_alone else max(cost, OVERLAY_COST * is_overlay))

    def _add_depths(self, form: Form, operands: Sequence[int]) -> None:
        is_reduction = form.kind is Kind.REDUCE
        is_pass = is_reduction and not self._is_a_stage(operands[0])
        self.levels.append(max((self.levels[each] for each in operands), default=0) + is_reduction)
        self.depths.append(max((self.depths[each] for each in operands), default=0) + is_pass)
        rounds = 0
        for each in [each for each in operands if self.outline[each][2] & EXPANSION]:
            since = self.depths[-1] - self.depths[each]
            # The first link counts once, however long it is: each step may add the same `eye` to new pairs.
            rounds = max(rounds, self.rounds[each] + since if self.rounds[each] else min(since, 1))
        self.rounds.append(rounds)

    def _is_a_stage(self, entry: int) -> bool:
        """Whether it is a reduction that has already left the pairs behind."""
        form, _, flags = self.outline[entry]
        return form.kind is Kind.REDUCE and not flags & EXPANSION

    def steps_within(self, entry: int) -> int:
        """Of the loops that one element may take. What is broadcast to it is computed further out."""
        form, operands, _ = self.outline[entry]
        inner = [self.nested_steps[each] for each, n in zip(operands, form.distinct) if 2 * n > form.size]
        own = math.prod(reduced_shape(form)) if is_long_reduction(form) else 1
        return own * max(inner, default=1)

    def _leaves(self, entry: int) -> int:
        form, operands, _ = self.outline[entry]
        if form.kind in (Kind.BUFFER, Kind.POSITION, Kind.ASSIGN):
            return 1 << entry % 251
        return functools.reduce(operator.or_, [self.leaves[each] for each in operands], 0)

    def _has_windows(self, form: Form, operands: Sequence[int]) -> bool:
        return form.kind is Kind.APPLY and any(
            self.has_windows[each] or n > self.outline[each][0].size
            for each, n in zip(operands, form.distinct)
        )

    def _is_stepwise(self, form: Form, operands: Sequence[int]) -> bool:
        if form.name == "greater_equal":
            return [self.outline[each][0].kind for each in operands] == [Kind.POSITION, Kind.SCALAR]
        if form.name in ("where", "bitwise_and", "bitwise_xor"):
            return all(self.is_stepwise[each] for each in operands)
        return form.kind is Kind.SCALAR

    def _unflattened(self, entry: int) -> tuple[int, ...]:
        form, operands, _ = self.outline[entry]
        if form.kind not in (Kind.APPLY, Kind.GATHER) or len(form.shape) < 2:
            return ()
        if form.wraps or any(any(view.strides) and not view.is_c_contiguous for view in form.views):
            return (entry,)
        alike = [each for each in operands if self.outline[each][0].shape == form.shape]
        return tuple({term: None for each in alike for term in self.unflattened[each]})[:2]

    @functools.cached_property
    def read_by_stencils(self) -> set[int]:
        """The entries of which most is read at several places, so that a costly one will be stored."""
        reads: Counter[int] = Counter()
        for form, operands, _ in self.outline:
            if form.kind is Kind.GATHER:
                reads[operands[0]] += 1
            for operand, distinct in zip(operands, form.distinct if form.kind is Kind.APPLY else ()):
                reads[operand] += distinct < self.outline[operand][0].size < 2 * distinct
        return {entry for entry, count in reads.items() if count > 1}

    @functools.cached_property
    def _passes(self) -> Counter[tuple[Shape, int]]:
        """How many long reductions there are over each shape, for each bit of `leaves`."""
        long = [entry for entry, (form, _, _) in enumerate(self.outline) if is_long_reduction(form)]
        return Counter(key for entry in long for key in self._pass_keys(entry))

    def _pass_keys(self, entry: int) -> list[tuple[Shape, int]]:
        shape, leaves = self.outline[entry][0].views[0].shape, self.leaves[entry]
        return [(shape, bit) for bit in range(leaves.bit_length()) if leaves >> bit & 1]

    def has_sibling(self, entry: int) -> bool:
        """Whether another long reduction could share this one's pass through an input."""
        is_pairs = self.outline[entry][2] & EXPANSION
        return not is_pairs and any(self._passes[key] > 1 for key in self._pass_keys(entry))

    def is_free(self, entry: int) -> bool:
        """Whether it is as cheap to compute as to load, from no memory at all: a fill or a range."""
        form, operands, _ = self.outline[entry]
        if form.kind is not Kind.APPLY or self.costs[entry] > LOAD_COST:
            return form.kind in (Kind.SCALAR, Kind.POSITION)
        stack = list(operands)
        while stack:
            form, operands, _ = self.outline[stack.pop()]
            if form.kind not in (Kind.APPLY, Kind.SCALAR, Kind.POSITION):
                return False
            stack += operands
        return True

"""From a group to the loop IR, with every number moved out into the arguments."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..graph.access import Access, Box, along
from ..graph.nodes import Kind, Picks
from ..graph.orders import TALLY
from ..graph.outline import Outline
from ..graph.reducers import REDUCERS
from ..graph.terms import BOOL, INT64, DType
from ..graph.views import contiguous
from ..loops import ir
from ..loops.analysis import Analysis
from ..loops.basic import in_basic_dtypes
from ..loops.counters import with_short_counters
from ..loops.joins import find_join
from ..loops.narrowing import narrowed
from . import choices
from .axes import Axes
from .groups import Group, Use, side_at
from .halos import find_run
from .repeats import find_repeats
from .short_rows import with_short_rows
from .windows import has_windows

_WITH_PLACES = Kind.SELECT, Kind.TALLY

Choice = dict[int, int]  # a position on each of some unrolled axes


class Lowered(NamedTuple):
    kernel: ir.Kernel
    sizes: tuple[int, ...]
    inputs: tuple[int, ...]  # the entries of the first buffers; the group's outputs follow
    constants: tuple[int, ...]  # entries


def lower(outline: Outline, group: Group) -> Lowered:
    lowering = _Lowering(outline, group, may_join=True)
    lowered = lowering.finish()
    if lowering.axes.expects_join:
        join = find_join(Analysis(lowered.kernel))
        if join is None or join.of_rows:  # writing those out is slower than unrolling
            return _Lowering(outline, group, may_join=False).finish()
    return lowered


class _Lowering:
    def __init__(self, outline: Outline, group: Group, may_join: bool) -> None:
        self.outline = outline
        self.group = group
        addresses = [access for reads in group.reads.values() for access in reads]
        addresses += [access for entry in group.outputs for access, _ in group.stores(entry)]
        positions = [use[1] for use in group.inlined if outline[use[0]][0].kind is Kind.POSITION]
        positions += [access for counters in group.wraps.values() for access in counters]
        positions += [self._counter(use) for use in group.scope_of if self._is_indexed(use)]
        self.run = find_run(outline, group)
        self.axes = Axes(group, addresses, positions, self.run, may_join)
        self.sizes = list(self.axes.extents)
        self.inputs: dict[int, int] = {}
        self.constants: dict[int, int] = {}
        self.values: dict[ir.Value, int] = {}
        self.dtypes: list[DType] = []
        self.stages: list[int] = []  # the level of the last reduction that each value waits for
        self.known: dict[tuple[int | None, Access, tuple[int, ...]], int] = {}
        self.addressed: dict[tuple[int | None, Access], int] = {}
        self.guards: dict[Box, int] = {}

    def finish(self) -> Lowered:
        # Nodes were inlined readers first, so in reverse every operand is ready when it is needed.
        group = self.group
        kinds = {self.outline[entry][0].kind for entry in group.outputs}
        selects = not kinds.isdisjoint(_WITH_PLACES)
        for use in reversed(group.inlined):
            if self.outline[use[0]][0].kind in _WITH_PLACES:
                continue
            for choice in self._choices(axis for axis, _ in use[1].steps):
                self.known[self._key(use, choice)] = self._compute(use, choice)
        writes = [
            (output, self._fix(access, choice), self._stored(entry, access, self._value(use, choice)))
            for output, entry in enumerate(group.outputs)
            if not selects
            for access, use in group.stores(entry)
            for choice in self._choices(axis for axis, _ in access.steps)
        ]
        ranges = None
        if group.ranges is not None:
            ranges = ir.Ranges(self._input(group.ranges[0]), self._size(group.ranges[1]))
        selection = self._selection(group.picks) if selects and group.picks else None
        order = sorted(range(len(self.values)), key=self.stages.__getitem__)
        moved = {old: new for new, old in enumerate(order)}
        listed = list(self.values)
        stores = [ir.Store(len(self.inputs) + n, self._index(at), moved[value]) for n, at, value in writes]
        if selection is not None:
            selection = selection._replace(value=moved[selection.value], position=moved[selection.position])
        kernel = ir.Kernel(
            self.axes.outer,
            tuple(self.axes.loops),
            tuple([ir.renumbered(listed[old], moved) for old in order]),
            () if Kind.SCAN in kinds else tuple(stores),
            buffers=len(self.inputs) + len(self.group.outputs),
            sizes=len(self.sizes),
            constants=len(self.constants),
            rows=self.axes.rows,
            selection=selection,
            ranges=ranges,
            running=tuple(stores) if Kind.SCAN in kinds else (),
        )
        kernel, sizes = in_basic_dtypes(kernel, self.sizes)
        kernel = with_short_counters(narrowed(kernel), sizes)
        kernel, sizes = with_short_rows(kernel, sizes, group)
        kernel = kernel._replace(windows=has_windows(kernel, sizes), repeats=find_repeats(kernel, sizes))
        return Lowered(kernel, sizes, tuple(self.inputs), tuple(self.constants))

    def _stored(self, entry: int, target: Access, value: int) -> int:
        """In the output's dtype. A run puts back what the halo held."""
        dtype, writes = self.outline[entry][0].dtype, self.group.writes
        value = self._cast(value, dtype)
        if self.run is None or writes is None or writes.old is None:
            return value
        step, *bounds = self.run.phase()
        at = ir.Index(self._size(0), ((self.axes.outer - 1, self._size(step)),))
        places = [self._add(ir.Position(INT64, at)), *(self._at(None, Access(n, ())) for n in bounds)]
        is_in_row = self._apply(BOOL, "in_row", places)
        return self._apply(dtype, "where", [is_in_row, value, self._at(writes.old, self._fix(target, {}))])

    def _selection(self, picks: Picks) -> ir.Selection:
        """Call it when all inputs are known, since the outputs' buffers follow theirs."""
        target, use = next(iter(self.group.outputs.values()))
        given = [self._value(each, {}) for each in self.group.inlined[use]]
        if picks.order == TALLY:
            position, value = map(self._cast, given, self.outline[use[0]][0].signature)
        else:
            position, value = self._at(None, self._fix(self._counter(use), {})), given[0]
        first = self._fix(target, {})  # no stride of it is a literal, since one of them is K
        forms = [self.outline[entry][0] for entry in self.group.outputs]
        buffers = {form.picks and form.picks.positions: len(self.inputs) + n for n, form in enumerate(forms)}
        return ir.Selection(
            picks.order,
            value,
            position,
            self._size(picks.k),
            0 if picks.order == TALLY else choices.capacity_for(picks.k),
            ir.Index(
                self._size(first.offset), tuple([(axis, self._size(step)) for axis, step in first.steps])
            ),
            self._size(picks.layout.strides[-1]),
            values=buffers.get(False),
            positions=buffers.get(True),
        )

    def _choices(self, axes: Iterable[int]) -> Iterator[Choice]:
        unrolled = [axis for axis in axes if axis in self.axes.unrolled]
        for positions in itertools.product(*[range(self.axes.unrolled[axis]) for axis in unrolled]):
            yield dict(zip(unrolled, positions))

    @staticmethod
    def _key(use: Use, choice: Choice) -> tuple[int, Access, tuple[int, ...]]:
        return *use, tuple([choice[axis] for axis, _ in use[1].steps if axis in choice])

    def _fix(self, access: Access, choice: Choice) -> Access:
        """The access on the kernel's own axes, at one position of the unrolled ones."""
        numbers, access = self.axes.numbers, access.unboxed() if access.box else access
        offset = access.offset + sum(stride * choice.get(axis, 0) for axis, stride in access.steps)
        steps = sorted([(numbers[axis], stride) for axis, stride in access.steps if axis in numbers])
        for axis, last in self.axes.backward.items():
            offset += dict(access.steps).get(axis, 0) * last
            steps = [(each, -stride if each == numbers[axis] else stride) for each, stride in steps]
        return Access(offset, tuple(steps))

    def _size(self, number: int) -> ir.Size:
        self.sizes.append(number)
        return ir.Size(len(self.sizes) - 1)

    def _index(self, access: Access) -> ir.Index:
        steps: list[tuple[int, int | ir.Size]] = []
        for axis, stride in access.steps:
            may_have_lanes = axis in (access.home, self.axes.outer - 1)
            literal = stride == 1 or (may_have_lanes and stride in self.axes.widths)
            steps.append((axis, int(stride) if literal else self._size(stride)))
        return ir.Index(self._size(access.offset), tuple(steps))

    def _add(self, value: ir.Value, operands: Iterable[int] = (), level: int = 0) -> int:
        if value not in self.values:
            self.values[value] = len(self.values)
            self.dtypes.append(value.dtype)
            self.stages.append(max([level, *(self.stages[operand] for operand in operands)]))
        return self.values[value]

    def _cast(self, value: int, dtype: DType) -> int:
        return value if self.dtypes[value] == dtype else self._add(ir.Cast(dtype, (value,)), [value])

    def _input(self, entry: int) -> int:
        return self.inputs.setdefault(entry, len(self.inputs))

    def _at(self, entry: int | None, access: Access) -> int:
        """A load from the entry, or with None the position itself."""
        is_number = entry is None and not access.steps  # two that happen to be equal are still two arguments
        if is_number or (entry, access) not in self.addressed:
            index = self._index(access)
            value: ir.Value = ir.Position(INT64, index)
            if entry is not None:
                value = ir.Load(self.outline[entry][0].dtype, self._input(entry), index)
            self.addressed[entry, access] = self._add(value)
        return self.addressed[entry, access]

    def _value(self, use: Use, choice: Choice) -> int:
        entry, access = use
        form = self.outline[entry][0]
        if use in self.group.inlined:
            return self.known[self._key(use, choice)]
        if form.kind is Kind.SCALAR:
            return self._add(ir.Constant(form.dtype, self.constants.setdefault(entry, len(self.constants))))
        if not access.box:
            return self._at(entry, self._fix(access, choice))
        fixed = self._fix(access, choice)
        if (key := (entry, fixed._replace(box=access.box))) not in self.addressed:
            guard = self._inside(access.box)
            gather = ir.Gather(form.dtype, self._input(entry), self._index(fixed), None, guard)
            self.addressed[key] = self._add(gather, [guard])
        return self.addressed[key]

    def _inside(self, box: Box) -> int:
        """Whether an iteration is in the box. The CPU cuts its loop at these bounds."""
        if box not in self.guards and len(box) > 1:
            self.guards[box] = self._apply(
                BOOL, "bitwise_and", [self._inside(box[:-1]), self._inside(box[-1:])]
            )
        elif box not in self.guards:
            axis, scale = self.axes.merged_into(box[0].axis)
            index = self._at(None, self._fix(Access(0, ((axis, 1),)), {}))
            bounds = [self._at(None, Access(bound * scale, ())) for bound in (box[0].start, box[0].stop)]
            passed = [self._apply(BOOL, "greater_equal", [index, bound]) for bound in bounds]
            self.guards[box] = self._apply(BOOL, "bitwise_xor", passed)
        return self.guards[box]

    def _compute(self, use: Use, choice: Choice) -> int:
        form = self.outline[use[0]][0]
        if form.kind is Kind.POSITION:
            return self._at(None, self._fix(use[1], choice))
        if form.kind in (Kind.REDUCE, Kind.SCAN):
            return self._reduce(use, choice)
        if form.kind is Kind.GATHER:
            return self._gather(use, choice)
        if form.kind is Kind.ASSIGN:
            sides = [self._cast(self._value(each, choice), form.dtype) for each in self.group.inlined[use]]
            box = self.group.boxes.get(use)
            return self._apply(form.dtype, "where", [self._inside(box), *sides]) if box else sides[0]
        if form.name == "where" and (side := self._known_side(use, choice)):
            return self._cast(self._value(side, choice), form.dtype)
        casts = zip(self.group.inlined[use], form.signature)
        return self._apply(form.dtype, form.name, [self._cast(self._value(u, choice), d) for u, d in casts])

    def _known_side(self, use: Use, choice: Choice) -> Use | None:
        """Of a `where` that stacks, if it is read in one part or the stack's axis is unrolled."""
        operands, index = self.group.inlined[use], self.group.stack_indices.get(use)
        if len(operands) == 1:  # the other side was never inlined
            return operands[0]
        if index is None or not all(axis in choice for axis, _ in index.steps):
            return None
        return operands[side_at(self._fix(index, choice))]

    def _apply(self, dtype: DType, name: str, operands: list[int]) -> int:
        return self._add(ir.Apply(dtype, name, tuple(operands)), operands)

    def _gather(self, use: Use, choice: Choice) -> int:
        form = self.outline[use[0]][0]
        (source, access), *controls = self.group.inlined[use]
        found = {dtype.kind: self._value(each, choice) for each, dtype in zip(controls, form.signature[1:])}
        shift = found.get("i")
        for wrap, counter in zip(form.wraps, self.group.wraps[use]):
            places = [self._fix(counter, choice), *(Access(n, ()) for n in wrap.bounds + wrap.shifts)]
            more = self._apply(INT64, wrap.operation, [self._at(None, place) for place in places])
            shift = more if shift is None else self._apply(INT64, "add", [shift, more])
        at, guard = self._index(self._fix(access, choice)), found.get("b")
        if box := use[1].box:
            guard = (
                self._inside(box)
                if guard is None
                else self._apply(BOOL, "bitwise_and", [self._inside(box), guard])
            )
        gather = ir.Gather(form.dtype, self._input(source), at, shift, guard)
        return self._add(gather, gather.operands)

    def _is_indexed(self, use: Use) -> bool:
        form = self.outline[use[0]][0]
        return form.kind is Kind.SELECT or (form.kind is not Kind.TALLY and REDUCERS[form.name].indexed)

    def _counter(self, use: Use) -> Access:
        """The position of each element within its reduction."""
        scope = self.group.scope_of[use]
        return along(self.group.scopes[scope], contiguous(scope.shape))

    def _reduce(self, use: Use, choice: Choice) -> int:
        form = self.outline[use[0]][0]
        scope = self.group.scope_of[use]
        terms = []
        for inner in self._choices(self.group.scopes[scope]):
            term = [self._cast(self._value(self.group.inlined[use][0], choice | inner), form.signature[0])]
            if self._is_indexed(use):
                term.append(self._at(None, self._fix(self._counter(use), inner)))
            terms.append(tuple(term))
        value = ir.Reduce(form.dtype, form.name, self.axes.loop_of.get(scope), tuple(terms))
        return self._add(value, value.operands, scope.level)

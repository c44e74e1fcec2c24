"""A kernel: a tree of loops, a list of values, and stores.

Axes are numbered so that a parent comes before its children. Axes `0 .. outer - 1` nest in that order and
their iterations are independent. Every other axis belongs to a `Loop`, which reduces. A value is not
placed: its *home* is the innermost axis on which it depends, and a back end computes it there, once.

A kernel has three lists of arguments: buffers, sizes and constants. The first sizes are the extents of the
axes. It holds no size and no constant itself, so it is the key of its own machine code.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..graph.access import TOP as TOP
from ..graph.terms import DType


class Size(NamedTuple):
    """One of the kernel's integer arguments."""

    slot: int


_Number = TypeVar("_Number")


def number_of(step: int | Size, sizes: Sequence[_Number]) -> int | _Number:
    """The sizes are numbers, or a printer's terms for them."""
    return sizes[step.slot] if isinstance(step, Size) else step


class Index(NamedTuple):
    """`offset + sum(axis * stride)`. A stride is a literal only if it is 1 or an unrolled width."""

    offset: Size
    steps: tuple[tuple[int, int | Size], ...]

    @property
    def home(self) -> int:
        return self.steps[-1][0] if self.steps else TOP

    @property
    def last_step(self) -> int | Size:
        """The stride on its home."""
        return self.steps[-1][1]

    def moves_on(self, axis: int | None) -> bool:
        return axis in dict(self.steps)

    def runs_along(self, axis: int) -> bool:
        """Whether that is its home, and the elements there lie side by side."""
        return self.steps[-1:] == ((axis, 1),)


def strides_of(at: Index, sizes: Sequence[int]) -> dict[int, int]:
    return {axis: number_of(step, sizes) for axis, step in at.steps}


class Load(NamedTuple):
    dtype: DType
    buffer: int
    at: Index


class Gather(NamedTuple):
    """A load whose index is moved by an int64 value. Where `guard` is false, it reads nothing and is 0."""

    dtype: DType
    buffer: int
    at: Index
    shift: int | None
    guard: int | None

    @property
    def operands(self) -> tuple[int, ...]:
        return tuple([value for value in (self.shift, self.guard) if value is not None])


class Position(NamedTuple):
    """The value of an index."""

    dtype: DType
    at: Index


class Constant(NamedTuple):
    dtype: DType
    slot: int


class Literal(NamedTuple):
    """A number that belongs to a formula, and so to the kernel's text. Only rewrites of kernels make them."""

    dtype: DType
    value: float


class Cast(NamedTuple):
    dtype: DType
    operands: tuple[int]


class Apply(NamedTuple):
    dtype: DType
    operation: str
    operands: tuple[int, ...]


class Reduce(NamedTuple):
    """Each iteration of the loop steps the reducer once for each term, in order. No loop means once.

    A term lists the values that one step takes. All the reductions of one loop run in a single pass, and
    all that they need from outside the loop comes before the first of them in `Kernel.values`.
    """

    dtype: DType
    reducer: str
    loop: int | None
    terms: tuple[tuple[int, ...], ...]

    @property
    def operands(self) -> tuple[int, ...]:
        return tuple([value for term in self.terms for value in term])


Leaf = Load | Gather | Position | Constant  # each back end has its own way to get these
Value = Leaf | Literal | Cast | Apply | Reduce


def operands_of(value: Value) -> tuple[int, ...]:
    return value.operands if isinstance(value, Gather | Cast | Apply | Reduce) else ()


Numbering = Mapping[int, int] | Sequence[int]


def renumbered(value: Value, moved: Numbering) -> Value:
    if isinstance(value, Reduce):
        return value._replace(terms=tuple([tuple([moved[each] for each in term]) for term in value.terms]))
    if isinstance(value, Gather):
        shift, guard = (None if each is None else moved[each] for each in (value.shift, value.guard))
        return value._replace(shift=shift, guard=guard)
    if isinstance(value, Cast):
        return value._replace(operands=(moved[value.operands[0]],))
    if isinstance(value, Apply):
        return value._replace(operands=tuple([moved[each] for each in value.operands]))
    return value


class Loop(NamedTuple):
    parent: int
    axes: tuple[int, ...]
    across: bool  # lanes share the last axis; if not, each result takes its elements one by one
    splittable: bool  # parts of it may be reduced apart and merged


class Store(NamedTuple):
    """In each iteration of its home, stores follow all loads. Their buffer may be one that is loaded."""

    buffer: int
    at: Index
    value: int


class Selection(NamedTuple):
    """The main loop keeps its first `k` elements, by a row of the table of orders, and stores them.

    Or it is a tally: it adds each value to the place that its position names, if that is below `k`.
    """

    order: str
    value: int
    position: int
    k: Size
    capacity: int  # a size class, which `k` does not exceed; 0 if it has no bound
    at: Index  # of the first place
    step: Size  # from one place to the next
    values: int | None  # buffers
    positions: int | None


class Ranges(NamedTuple):
    """The main loop visits only the spans that a table (`graph/ranges.py`) gives for the index of axis 0."""

    buffer: int
    longest: Size  # the most elements that this is, to estimate the work


class Block(NamedTuple):
    """A run of a buffer that has all the elements which one index of `at.home` loads from it, or stores."""

    dtype: DType
    buffer: int
    at: Index  # of its first element
    length: Size
    is_stored: bool


class Lie(enum.Enum):
    """How short rows lie in memory."""

    FLAT = "flat"  # one after another, so that they have to be turned for the lanes
    UPRIGHT = "upright"  # as columns side by side
    BLOCKS = "blocks"  # each is a whole block, which may have several short axes


class ShortRows(NamedTuple):
    """Each lane of a CPU takes a whole row, with any loops along it, since it has only a few elements."""

    axis: int
    lie: Lie
    blocks: tuple[Block, ...] = ()


class Kernel(NamedTuple):
    outer: int
    loops: tuple[Loop, ...]
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    buffers: int
    sizes: int
    constants: int
    # In a pairwise kernel, the axis whose iterations go side by side and share the loads of the other side.
    rows: int | None = None
    selection: Selection | None = None
    ranges: Ranges | None = None
    running: tuple[Store, ...] = ()  # of reductions of the main loop, whose results so far follow each step
    short_rows: ShortRows | None = None
    windows: bool = False  # whether its outermost loops go through windows that overlap
    # Costly values, each with its equal in an earlier pass over a row.
    repeats: tuple[tuple[int, int], ...] = ()
    # The offsets of real parts, each with that of the imaginary parts, which is greater by one.
    parts: tuple[tuple[Size, Size], ...] = ()

    @property
    def stored_values(self) -> list[int]:
        return [store.value for store in self.stores]

    @property
    def upright(self) -> int | None:
        """The axis of its short rows, if they lie so."""
        return self.short_rows.axis if self.short_rows and self.short_rows.lie is Lie.UPRIGHT else None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.short_rows.blocks if self.short_rows else ()


def with_values(kernel: Kernel, values: Sequence[Value], moved: Numbering) -> Kernel:
    """`moved` says where the kernel's results are among these."""
    stores, running = (
        tuple([store._replace(value=moved[store.value]) for store in each])
        for each in (kernel.stores, kernel.running)
    )
    if (selection := kernel.selection) is not None:
        selection = selection._replace(value=moved[selection.value], position=moved[selection.position])
    return kernel._replace(values=tuple(values), stores=stores, running=running, selection=selection)


def accesses(kernel: Kernel) -> list[Load | Gather | Store]:
    loads = [value for value in kernel.values if isinstance(value, Load | Gather)]
    return [*loads, *kernel.stores, *kernel.running]


def has_only_passes(kernel: Kernel, rows: int, across: bool = True) -> bool:
    """Whether every loop hangs on this axis and goes along one row, with the lanes or else within each."""
    return all(loop.parent == rows and loop.across == across and len(loop.axes) == 1 for loop in kernel.loops)


def results_of(kernel: Kernel) -> set[int]:
    """The values that it stores or selects from."""
    results = {store.value for store in (*kernel.stores, *kernel.running)}
    return results | {kernel.selection.value, kernel.selection.position} if kernel.selection else results


def pruned(kernel: Kernel) -> Kernel:
    """Without the values that no result needs."""
    needed = results_of(kernel)
    for number in reversed(range(len(kernel.values))):
        if number in needed:
            needed.update(operands_of(kernel.values[number]))
    moved = {old: new for new, old in enumerate(sorted(needed))}
    return with_values(kernel, [renumbered(kernel.values[old], moved) for old in moved], moved)

"""Nodes: immutable values, each a flat run of elements in the C order of its own shape."""

import enum
import functools
import itertools
import math
import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple, Protocol

import numpy

from ..locks import guarded
from .buffers import Buffer
from .terms import BOOL, INT64, DType
from .views import Shape, View

# Guards every change to a storage or a node. It is never held while a kernel runs.
lock = guarded(threading.RLock())

serials = itertools.count()

CPU = "cpu"
MAX_STORED_EXPANSION = 256 << 20  # bytes; a larger one is stored only if it is asked for
# Only a larger or a deeper node notes the line that built it.
LARGE = 1 << 20  # elements
DEEP = 128
SHARED_ASSIGN = "shared assign"  # the name of a write beside which others may be writing

_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(numpy.__file__) + os.sep)


class Kind(enum.Enum):
    BUFFER = "computed"
    SCALAR = "scalar"  # one element, passed to kernels as an argument
    POSITION = "position"  # element i is i
    APPLY = "apply"  # a row of the table of operations
    REDUCE = "reduce"  # a row of the table of reducers, over the axes that the view has beyond `shape`
    ASSIGN = "assign"  # the first operand, with the second written into the first view
    SELECT = "select"  # the first K along those axes, by a row of the table of orders
    TALLY = "tally"  # for each of K places, the sum of the second operand wherever the first names that place
    # The first operand, at its view's index plus its wraps and an int64 operand, where a bool one is true.
    GATHER = "gather"
    SCAN = "scan"  # a reducer's state after each element along the last axis of the view
    DEFERRED = "deferred"  # a fallback that has been put off, since all of its result may never be needed

    __hash__ = object.__hash__  # an enum's own is written in Python, and these are in many keys


class Picks(NamedTuple):
    """What a selection, a tally or a scan keeps, and where it puts them."""

    order: str  # or the reducer
    positions: bool  # and not values
    layout: View  # of the results, with the K places of each on the last axis

    @property
    def k(self) -> int:
        return self.layout.shape[-1]


class Wrap(NamedTuple):
    """How much further on a gather reads where its index on an axis is past some bounds."""

    axis: int
    operation: str  # `wrap` for a roll, or `fold` for a pad. It takes the index, the bounds and the shifts.
    bounds: tuple[int, ...]
    shifts: tuple[int, ...]


class Form:
    """All that a node is, but for its operands and its data.

    Equal forms are one object (see `interned`), which makes the key of a plan cheap to build.
    """

    __slots__ = (
        "__weakref__",
        "distinct",
        "dtype",
        "kind",
        "longest",
        "name",
        "nbytes",
        "picks",
        "shape",
        "signature",
        "size",
        "views",
        "wraps",
    )

    def __init__(
        self,
        kind: Kind,
        dtype: DType,
        shape: Shape,
        name: str = "",
        views: tuple[View, ...] = (),
        signature: tuple[DType, ...] = (),
        picks: Picks | None = None,
        longest: int = 0,
        wraps: tuple[Wrap, ...] = (),
    ) -> None:
        self.kind = kind
        self.name = name or kind.value
        self.dtype: DType = numpy.dtype(dtype.char)  # without metadata, since unrelated arrays share a form
        self.shape = shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.views = views  # of each operand
        self.signature = signature  # the dtype to which each operand is cast first
        self.distinct = tuple([view.distinct for view in views])
        self.picks = picks
        self.longest = longest  # as in `Ranges`, if the second operand is a table of ranges; else 0
        self.wraps = wraps

    @property
    def content(self) -> tuple[Any, ...]:
        return self.content_with(self.views)

    def content_with(self, views: tuple[Any, ...]) -> tuple[Any, ...]:
        return (
            self.kind,
            self.name,
            self.dtype.char,
            self.shape,
            views,
            self.signature,
            self.picks,
            self.longest,
            self.wraps,
        )

    @property
    def results(self) -> Shape:
        """The shape without a selection's places."""
        return self.shape if self.picks is None else self.picks.layout.shape[:-1]


FORMS_KEPT = 256  # by each function that makes them; nodes and plans keep the others alive

_forms: dict[tuple[Any, ...], weakref.ref[Form]] = {}


def interned(form: Form) -> Form:
    # A `WeakValueDictionary` has a callback in Python, in which a Ctrl-C could land and be lost.
    content = form.content
    return _forms.setdefault(content, weakref.ref(form, functools.partial(_forms.pop, content)))() or form


def moved(form: Form, offsets: Sequence[int]) -> Form:
    """An operation, a reduction or a write at other offsets, as each step of a loop over rows needs it."""
    views = tuple([View(offset, shape, strides) for offset, (_, shape, strides) in zip(offsets, form.views)])
    return interned(Form(form.kind, form.dtype, form.shape, form.name, views, form.signature))


class Deferred(ABC):
    """How to compute a deferred node from its one operand."""

    content: tuple[Any, ...]  # what decides its value, beside the node's form and operand

    def __init__(self) -> None:
        self.device: str | None = None
        self.viewers: list[weakref.ref[Any]] = []  # the arrays that were made as views of it

    @abstractmethod
    def whole(self, source: "Node") -> Buffer: ...

    @abstractmethod
    def part(self, source: "Node", views: Sequence[View]) -> "tuple[Node, list[View]] | None":
        """A cheaper node that has all which these views show, and the views of it. None if there is none."""


class Traced(Protocol):
    """How a value came from inputs that need gradients. It outlives a flush."""

    @property
    def is_open(self) -> bool: ...

    def follow(self, form: Form, operands: tuple["Node", ...]) -> "Traced | None":
        """The history of a new node, one of whose operands has this one."""


class Node:
    """A value. It is pending until a flush gives it a buffer, and then it lets go of its operands.

    `frontend/quick.py` fills in these fields too.
    """

    __slots__ = (
        "__weakref__",
        "age",
        "bits",
        "buffer",
        "claim",
        "deferred",
        "depth",
        "device",
        "digest",
        "fed_reduction",
        "form",
        "history",
        "implied",
        "move_cost",
        "operands",
        "origin",
        "seal",
        "serial",
        "small_parts",
        "source",
        "spans",
    )

    bits: int  # of a scalar
    depth: int  # the longest chain of pending nodes that ends here
    device: str | None  # where it is computed: `cpu`, `cuda:N`, or None to follow its readers
    implied: tuple[int, int] | None  # the bounds that its formula gave, if an index was built on it
    origin: tuple[CodeType, int]  # if it is large or deep: the user's code that built it, and where
    seal: weakref.ref[Any]  # if it was checked as indices; see `graph/storage.py`
    serial: int  # it grows with each new node, and so gives the order of the program
    small_parts: int  # how many were taken of it while it was pending, if any
    source: int  # the elements in the largest input; a fill counts as its own input
    # The least and the greatest value of each part that was checked as indices.
    spans: dict[View | None, tuple[int, int]]

    def __init__(self, form: Form, operands: tuple["Node", ...] = (), buffer: Buffer | None = None) -> None:
        self.form = form
        self.operands = operands
        self.buffer = buffer
        self.serial = next(serials)
        self.claim: Any = None  # the flush that is computing it
        self.deferred: Deferred | None = None
        self.age = 0  # how many flushes, one on top of the other, have computed it without storing it
        self.digest = 0  # of its formula, if it was live in such a flush; see `planner/ages.py`
        self.fed_reduction = False
        self.move_cost: float | None = None  # of moving an index map through it, once one has asked
        depth = source = place = 0
        device = history = None
        for distinct in form.distinct:  # every operation comes through here, and `zip` would add a fifth
            operand = operands[place]
            place += 1  # noqa: SIM113
            if operand.depth >= depth:
                depth = operand.depth + 1
            if distinct > source and operand.source > source:
                source = distinct if distinct < operand.source else operand.source
            if operand.device is not device and operand.device is not None:
                device = operand.device if device is None else _common_device(device, operand.device)
            if operand.history is not None:
                history = operand.history
        self.history: Traced | None = None if history is None else history.follow(form, operands)
        self.device = device
        self.depth = depth
        self.source = source if source > 1 else form.size
        if depth > DEEP or (form.size > LARGE and buffer is None):
            self.origin = users_place(4)

    @property
    def is_expansion(self) -> bool:
        """Whether it is much larger than all that it is made from, as N x M is from N and M."""
        return self.form.size > 2 * self.source

    @property
    def is_blank(self) -> bool:
        operands = self.operands
        return bool(operands) and is_blank(self.form, operands[0].form)

    @property
    def is_claimed(self) -> bool:
        """Whether a flush is computing it, and so may be overwriting what lies beneath."""
        return self.claim is not None and self.claim.locked()

    @property
    def is_of_scalars(self) -> bool:
        """Whether it reads no array, as a fill does."""
        return all(each.form.kind is Kind.SCALAR for each in self.operands)

    @property
    def is_recorded(self) -> bool:
        """Whether a gradient may be asked for through it, so that its values must stay inside the graph."""
        return self.history is not None and self.history.is_open

    def settle(self, buffer: Buffer) -> None:
        """Become computed. Doing it twice is harmless, so an interrupted commit can be repeated."""
        form = self.form
        # The call comes first: Python takes no interrupt and changes no thread between plain stores.
        self.form = _buffer_form(form.dtype, form.size)
        self.buffer, self.deferred = buffer, None
        self.depth, self.age, self.source = 0, 0, form.size
        self.operands = ()


def opened(node: Node) -> tuple[Form, list[Node]]:
    """Its form and its operands, for whoever builds on those or reads them.

    A claimed node shows none. A later flush sees the list's references to them, and so leaves them alone.
    """
    with lock:
        return node.form, [] if node.is_claimed else [*node.operands]


def pending_beneath(roots: Iterable[Node], known: Container[Node], most: float = math.inf) -> set[Node]:
    """With the roots, and not through what is known. The search stops once it has more than `most`."""
    found, reached = set[Node](), list(roots)
    for node in reached:
        if node.operands and node not in found and node not in known:
            found.add(node)
            if len(found) > most:
                break
            reached += node.operands
    return found


def users_place(ours: int) -> tuple[CodeType, int]:
    """So many of the nearest frames are always ours, and a look at a frame has to build it."""
    try:
        frame = sys._getframe(ours)
    except ValueError:  # it was called from C, with no Python above
        frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


@functools.lru_cache(maxsize=FORMS_KEPT)
def leaf_form(kind: Kind, dtype: DType, size: int) -> Form:
    return interned(Form(kind, dtype, (size,)))


BLANK = Form(Kind.SCALAR, BOOL, (1,), "blank")  # what `empty` is filled with: any value will do
ZERO = Form(Kind.SCALAR, INT64, (1,), "zero")  # the one scalar whose value the planner knows


def is_stack_test(node: Node) -> bool:
    """Whether it tells which part of a stack an element is in."""
    return any(operand.form is ZERO for operand in node.operands)


def is_blank(form: Form, first_operand: Form) -> bool:
    """Whether any memory will do for such a node."""
    return first_operand is BLANK and form.name == "copy"


_buffer_form = functools.partial(leaf_form, Kind.BUFFER)  # an enum is slow to give up a member


def _common_device(first: str, second: str) -> str:
    """Host arrays are sent to a GPU when it needs them. Nothing moves between GPUs by itself."""
    if first in (CPU, second):
        return second
    if second != CPU:
        raise ValueError(f"operands are on different GPUs, {first} and {second}; move one with `to_device`")
    return first


def computed(buffer: Buffer, device: str | None = None) -> Node:
    node = Node(_buffer_form(buffer.dtype, buffer.size), (), buffer)
    node.device = device
    return node

"""Recording how values come from the inputs that need gradients.

A history is a recipe: a form, and for each operand its history, or its node if it is a constant. It holds no
node that has a history, so the forward pass is planned as if nothing were recorded.
"""

import itertools
import math
from collections.abc import Callable

import numpy

from ..graph import build, maps
from ..graph.buffers import Buffer
from ..graph.build import Operand
from ..graph.nodes import MAX_STORED_EXPANSION, Form, Kind, Node, interned
from ..graph.operations import OPERATIONS
from ..graph.outline import MAX_AGE
from ..graph.ranges import Ranges
from ..graph.reducers import REDUCERS
from ..graph.terms import INT64
from ..graph.views import View, contiguous
from .symbols import symbol

_numbers = itertools.count()


def no_derivative(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"fuselazy has no derivative for {name}, and its input requires a gradient. "
        "Do that step in PyTorch, or pass a detached tensor, or run under torch.no_grad()"
    )


class Recording:
    def __init__(self, is_enabled: Callable[[], bool]) -> None:
        self.is_open = True
        self.is_enabled = is_enabled  # whether the caller's library wants gradients at this moment


class History:
    __slots__ = ("form", "kept", "number", "operands", "passes", "recording", "source", "turns")

    def __init__(self, recording: Recording, form: Form, operands: tuple["History | Node", ...] = ()) -> None:
        self.recording = recording
        self.form = form
        self.operands = operands
        self.number = next(_numbers)  # higher than that of each operand
        self.source = form.size  # as the node's
        self.kept: Buffer | None = None  # its values, if they would be costly to compute again
        # Passes over pairs, one built on the other, and how many of them one chain of expansions takes in.
        self.passes = self.turns = 0
        for each in (sources := self.sources):
            self.passes = max(self.passes, each.passes + is_pass(each))
        for each in sources:
            if each.is_expansion:
                self.turns = max(self.turns, each.turns + (each.passes < self.passes))

    @property
    def is_open(self) -> bool:
        return self.recording.is_open

    @property
    def is_expansion(self) -> bool:
        return self.form.size > 2 * self.source

    @property
    def sources(self) -> list["History"]:
        return [each for each in self.operands if isinstance(each, History)]

    @property
    def is_checkpoint(self) -> bool:
        """Whether to store it, as a step of a loop that keeps rescaling a matrix. Else each redoes all."""
        if not (self.turns and self.turns % MAX_AGE == 0 and self.is_expansion):
            return False
        begins_turn = all(each.turns != self.turns for each in self.sources if each.is_expansion)
        return begins_turn and self.form.nbytes <= MAX_STORED_EXPANSION

    def follow(self, form: Form, operands: tuple[Node, ...]) -> "History | None":
        if form.dtype.kind not in "fc":
            return None
        known = tuple([history_of(node) or node for node in operands])
        recordings = {each.recording for each in known if isinstance(each, History)}
        if not recordings:
            return None
        if len(recordings) > 1:
            raise RuntimeError("arrays that require gradients cannot pass from one fused call into another")
        (recording,) = recordings
        if not recording.is_enabled():
            raise NotImplementedError(
                "gradients cannot be switched off inside a fused function. "
                "Put torch.no_grad() around a call, or pass a detached tensor too"
            )
        _check(form, known)
        if form.kind is Kind.SELECT or _is_nearest(form, operands[0]):
            return history_of(_as_gather(form, operands))
        return History(recording, form, known)


def zeros_like(form: Form) -> Node:
    return build.copy(build.scalar(form.dtype.type(0)), form.dtype, contiguous(form.shape))[0]


def is_pass(value: History | Node) -> bool:
    """Whether it goes over pairs, and gives little."""
    return value.form.kind is Kind.REDUCE and value.operands[0].is_expansion and not value.is_expansion


def history_of(node: Node) -> History | None:
    history = node.history
    if not isinstance(history, History) or not history.is_open:
        node.history = None  # or a value that is carried from call to call would hold all their histories
        return None
    if node.operands and node.form is history.form:
        history.source = node.source  # which may have been set since the node was made
    return history


def _check(form: Form, operands: tuple[History | Node, ...]) -> None:
    if form.dtype.kind == "c":
        raise no_derivative(f"{form.name} of complex numbers")
    if form.kind is Kind.APPLY and not OPERATIONS[form.name].slopes:
        raise no_derivative(form.name)
    if form.kind is Kind.REDUCE and REDUCERS[form.name].slope is None:
        raise no_derivative(form.name)
    if form.kind is Kind.SCAN and form.name != "running_sum":
        raise no_derivative(f"a cumulative {form.name.removeprefix('float_')}")
    for each in operands:
        if isinstance(each, History) and each.form.kind is Kind.DEFERRED:
            raise no_derivative(f"a write into the result of {each.form.name}")


def _is_nearest(form: Form, source: Node) -> bool:
    """Whether it is the extreme of each row of pairs. Only one pair a row has a gradient, so find that."""
    return (
        form.name in ("min", "max")
        and len(form.views[0].shape) == len(form.shape) + 1
        and (source.is_expansion or bool(form.longest))
        and form.size <= 2 * source.source
    )


def _positions(form: Form, operands: tuple[Node, ...]) -> Operand:
    """Where the results come from, with the K places on the last axis."""
    picks = form.picks and form.picks._replace(positions=True)
    twin = Form(
        form.kind, INT64, form.shape, f"arg{form.name}", form.views, form.signature, picks, form.longest
    )
    return Node(interned(twin), operands), picks.layout if picks else contiguous((*form.shape, 1))


def _candidates(form: Form, operands: tuple[Node, ...], length: int) -> Operand:
    """How many elements each result chooses from."""
    if not form.longest:
        return maps.integer(length)
    rows = form.results[0]
    ones = maps.integer(1)[0], View(0, (rows, length, 1), (0, 0, 0))
    counts = build.reduce_ranges("sum", INT64, ones, Ranges(operands[1], rows, form.longest))
    return counts[0], contiguous((rows, 1, 1))


def _as_gather(form: Form, operands: tuple[Node, ...]) -> Node:
    """A node with the same values as a selection, which reads them at their positions.

    The gather moves down to the points, so the backward pass visits K pairs a row and not all of them.
    """
    positions, rank = _positions(form, operands), len(form.results)
    places, view = positions[1], form.views[0]
    source = view.reshape((*form.results, length := math.prod(view.shape[rank:])))
    assert source is not None
    layout = contiguous(places.shape)
    index_map = maps.IndexMap(layout, [*range(rank), None], [0] * (rank + 1), {rank: positions})
    values = symbol(maps.mapped((operands[0], source), index_map)).cast(form.dtype)
    if form.longest or places.shape[-1] > length:
        is_real = symbol(maps.index_on(rank, layout)) < symbol(_candidates(form, operands, length))
        values = is_real.where(values, numpy.inf if "min" in form.name else -numpy.inf)
    return build.assign(zeros_like(form), places, values.operand)

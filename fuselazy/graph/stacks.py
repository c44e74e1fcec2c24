"""A reduction across the layers of a pending stack, as one elementwise operation after another.

So `stack([f(x, k) for k in range(9)]).max(0)` never stores the stack.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy

from . import build
from .build import Operand
from .maps import all_seen, chosen, combined
from .nodes import Kind, Node, is_stack_test, lock, opened, pending_beneath
from .operations import OPERATIONS
from .reducers import BLOCK
from .terms import BASIC_DTYPES, BOOL, INT64, DType
from .views import SHORT_AXIS, Shape, View

MAX_LAYERS = 2 * BLOCK
MAX_FORMULA = 16  # nodes between a reduction and its stack
# For each layer. It is computed again if the stack is needed after all.
MAX_LAYER_NODES = 12
MAX_LAYER_COST = 32
MAX_INPUTS = 4  # more may be a history, which would need a kernel for each length

# The operation that takes each reducer's step.
_STEPS = {
    **dict.fromkeys(("sum", "float_sum"), "add"),
    **dict.fromkeys(("prod", "float_prod"), "multiply"),
    **dict.fromkeys(("min", "fmin"), "minimum"),
    **dict.fromkeys(("max", "fmax"), "maximum"),
    **{f"float_{name}": name for name in ("fmin", "fmax")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
}
_NO_BETTER = {"argmin": "greater_equal", "argmax": "less_equal"}


def _is_stack(node: Node) -> bool:
    """Of a few layers, which one formula chooses between. The planner computes only those in view."""
    return node.form.name == "where" and is_stack_test(node.operands[0])


def _formula_on_stacks(root: Node) -> set[Node]:
    """The nodes of its size from it down to what may be stacks. Empty if there are none."""
    reached, size, has_stack = [root], root.form.size, False
    for node in itertools.islice(reached, MAX_FORMULA):
        if node.form.kind is Kind.ASSIGN or _is_stack(node):
            has_stack = True
        elif node.form.kind is Kind.APPLY:
            for each in node.operands:
                if each.operands and each.form.size == size and each not in reached:
                    reached.append(each)
    return set(reached[:MAX_FORMULA]) if has_stack else set()


def _slices(view: View, axis: int) -> list[View]:
    shape = (*view.shape[:axis], 1, *view.shape[axis + 1 :])
    offsets = [view.offset + index * view.strides[axis] for index in range(view.shape[axis])]
    return [View(offset, shape, view.strides).broadcast(shape) for offset in offsets]


def sliced(node: Node, view: View, axis: int) -> list[Operand]:
    return [(node, part.squeezed()) for part in _slices(view, axis)]


def _value_of(write: Node, part: View) -> Operand | None:
    """As it appears through a view that shows just the target."""
    target, value = write.form.views
    steps = {(n, own): step for n, own, step in zip(target.shape, target.strides, value.strides) if n > 1}
    asked = list(zip(part.shape, part.strides))
    if write.form.name != Kind.ASSIGN.value or steps.keys() != {each for each in asked if each[0] > 1}:
        return None
    view = View(value.offset, part.shape, tuple([steps.get(each, 0) for each in asked]))
    return write.operands[1], view.squeezed()


def _are_light(values: Sequence[Node], writes: Sequence[Node]) -> bool:
    """And not read from the stack itself, of which each version would then have to be kept."""
    work = pending_beneath(values, (), most := MAX_LAYER_NODES * len(values))
    size = writes[0].form.views[0].size
    if len(work) > most or not work.isdisjoint(writes):
        return False
    if any(node.form.kind is Kind.REDUCE and node.form.size == size for node in work):
        return False
    cost = sum(OPERATIONS[node.form.name].cost for node in work if node.form.kind is Kind.APPLY)
    read = {*values, *(each for node in work for each in node.operands)}
    # Layers that are rows of one array count as so many inputs.
    inputs = sum(
        node.form.size // size if node in values else node.form.size >= size for node in read if node.buffer
    )
    return cost <= MAX_LAYER_COST * len(values) and inputs <= MAX_INPUTS


def _written_layers(node: Node, view: View, axis: int) -> list[Operand] | None:
    """If the last writes to an array each gave it one of them."""
    parts, writes, dtype = _slices(view, axis), dict[int, Node](), node.form.dtype
    for _ in parts:
        if node.form.kind is not Kind.ASSIGN or not opened(node)[1]:
            return None
        writes[node.form.views[0].offset], node = node, node.operands[0]
    if not view.is_nested or writes.keys() != {part.offset for part in parts}:
        return None
    if not _are_light([write.operands[1] for write in writes.values()], [*writes.values()]):
        return None
    values = [value for part in parts if (value := _value_of(writes[part.offset], part))]
    if len(values) < len(parts):
        return None
    return [combined("copy", (dtype, dtype), [x], view) if x[0].form.dtype != dtype else x for x in values]


class _Splitter:
    def __init__(self, x: Operand, axis: int) -> None:
        self._layout, self._axis, self._formula = x[1], axis, _formula_on_stacks(x[0])
        self._done: dict[Operand, list[Operand] | None] = {}

    def layers(self, node: Node, view: View) -> list[Operand] | None:
        if node not in self._formula or not view.strides[self._axis]:
            return None
        if (node, view) not in self._done:
            self._done[node, view] = self._split(node, view)
        return self._done[node, view]

    def _split(self, node: Node, view: View) -> list[Operand] | None:
        (form, operands), axis = opened(node), self._axis
        if form.kind is Kind.ASSIGN:
            return _written_layers(node, view, axis)
        if form.kind is not Kind.APPLY or not (inputs := all_seen(view, [*zip(operands, form.views)])):
            return None
        if _is_stack(node):
            return sliced(node, view, axis) if inputs[0][1].strides[axis] else None
        if not any(self.layers(*each) for each in inputs):
            return None
        columns = [self.layers(*each) or sliced(*each, axis) for each in inputs]
        return [
            combined(form.name, (*form.signature, form.dtype), row, self._layout) for row in zip(*columns)
        ]


def layers_of(x: Operand, axis: int) -> list[Operand] | None:
    """What it has at each index of an axis, if that is the axis of a stack or of a formula on stacks."""
    if not SHORT_AXIS < x[1].shape[axis] <= MAX_LAYERS or not x[0].operands or x[0].is_recorded:
        return None
    with lock:  # or another thread might settle a node halfway
        return _Splitter(x, axis).layers(*x)


def _folded(name: str, dtype: DType, layers: Sequence[Operand], like: View) -> Operand:
    """A sum goes by the blocks that its reducer has."""

    def step(a: Operand, b: Operand) -> Operand:
        return combined(_STEPS[name], (dtype,) * 3, [a, b], like)

    if name != "float_sum":
        return functools.reduce(step, layers)
    blocks = [layers[start : start + BLOCK] for start in range(0, len(layers), BLOCK)]
    zero = build.scalar(dtype.type(0))
    return functools.reduce(step, [functools.reduce(step, block, zero) for block in blocks])


def _place_of_best(name: str, dtype: DType, layers: Sequence[Operand], like: View) -> Operand:
    """The places are as wide as the values, so that one mask serves both."""
    places, compared = numpy.dtype(f"i{dtype.itemsize}"), (dtype, dtype, BOOL)
    best, place = layers[0], build.scalar(places.type(0))
    for index, layer in enumerate(layers[1:], 1):
        stays = combined(_NO_BETTER[name], compared, [layer, best], like)
        if dtype.kind == "f":  # nothing beats NaN
            is_nan = combined("not_equal", compared, [best, best], like)
            stays = combined("bitwise_or", (BOOL,) * 3, [stays, is_nan], like)
        best = chosen(stays, best, layer, dtype, like)
        place = chosen(stays, place, build.scalar(places.type(index)), places, like)
    return place


def reduce(name: str, dtype: DType, x: Operand, axes: Shape, keepdims: bool) -> Operand:
    """As `build.reduce`."""
    node, view = build.reduce(name, dtype, x, axes, keepdims)
    has_steps = (name in _STEPS or name in _NO_BETTER) and dtype in BASIC_DTYPES and node.form.size > 1
    if not has_steps or len(axes) != 1 or (layers := layers_of(x, axis := axes[0])) is None:
        return node, view
    like = view if keepdims else view.deepened((1,)).transpose(_inserted(axis, len(view.shape)))
    total = (_folded if name in _STEPS else _place_of_best)(name, dtype, layers, like)
    folded, _ = build.apply("copy", (INT64 if name in _NO_BETTER else dtype,) * 2, [total], like)
    if folded.device not in (None, node.device):
        return node, view
    folded.device = node.device
    return folded, view


def _inserted(axis: int, last: int) -> Shape:
    """The order of axes that moves the last one to this place."""
    return (*range(axis), last, *range(axis, last))

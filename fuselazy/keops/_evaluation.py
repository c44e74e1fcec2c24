"""Computing formulas at once, from the values that their variables have now."""

import functools
import math
from collections.abc import Sequence

from ..frontend import building
from ..frontend.array import is_recorded, ndarray
from ..frontend.building import as_array
from ..frontend.reading import materialise
from ..graph import build
from ..graph.nodes import Node, computed
from ..graph.terms import FLOAT64, DType
from ..graph.views import Shape, contiguous
from ..runtime import devices
from ..runtime.flush import compute
from . import _formulas, _segments
from ._formulas import Formula, Variable
from ._options import Options, choose_device
from ._segments import Segments


def dtype_of(formula: Formula) -> DType:
    return FLOAT64 if formula.dtype is None else formula.dtype


def _borrowed(variable: Variable, dtype: DType, at_once: bool) -> Segments:
    shape = variable.shape
    if 0 in shape or type(variable.data) is float:
        # A node cannot be empty. This stands in for it, and no reduction reads it.
        node, view = building.operand(0.0 if 0 in shape else variable.data, dtype)
        return [(node, view.broadcast((1, 1, variable.width)))]
    array = as_array(variable.data)
    if array.size != math.prod(shape):
        raise ValueError("an array was resized after a LazyTensor was made from it")
    materialise([array])  # else the work that makes it would be part of the kernel
    return [_segments.reshaped(building.operand(array, dtype, at_once), shape)]


def _outputs(roots: Sequence[Formula], leading: Shape, at_once: bool) -> list[Segments]:
    """Only these outlive the call, so the planner sees that nothing else is worth keeping."""
    dtype = dtype_of(roots[0])
    values = _formulas.fold(
        roots,
        functools.partial(_borrowed, dtype=dtype, at_once=at_once),
        lambda each, operands: each.make(dtype, *operands),
    )
    return [
        [
            build.copy(each, each[0].form.dtype, contiguous((*leading, _segments.width_of(each))))
            for each in value
        ]
        for value in values
    ]


def _assembled(value: Segments, name: str) -> Node:
    """Segments, side by side in one buffer."""
    if len(value) == 1:
        return value[0][0]
    device = devices.get(name)
    whole = contiguous((*value[0][1].shape[:-1], sum(map(_segments.width_of, value))))
    buffer = device.allocate(value[0][0].form.dtype, whole.shape)
    joined, start = computed(buffer, name), 0
    for node, view in value:
        part = whole._replace(offset=start, shape=view.shape)
        if node.buffer is None or node.is_recorded:
            joined = build.assign_part(joined, part, (node, view))
        else:
            device.copier(buffer, part, node.buffer, view)()
        start += view.shape[-1]
    return joined


def evaluate(roots: Sequence[Formula], leading: Shape, shape: Shape, options: Options) -> list[ndarray]:
    """Each root has the axes `leading` before its features. Its result has `shape`, which is not empty."""
    # A recording computes the results at its end, together with what their gradients will need.
    at_once = not any(map(is_recorded, _formulas.inputs_of(roots)))
    values = _outputs(roots, leading, at_once)
    nodes = [node for value in values for node, _ in value]
    device = choose_device(options, devices.chosen_by(node.device for node in nodes))
    for node in nodes:
        node.device = device
    if at_once:
        compute(nodes)
    results = [building.result((_assembled(value, device), contiguous(shape))) for value in values]
    devices.get(device).wait()  # the caller may change the borrowed arrays next
    return results

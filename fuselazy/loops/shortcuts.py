"""Cheaper ways to the same bits, on any device. Each rule replaces one value, so all keep their numbers."""

from collections.abc import Callable, Sequence

from ..graph.operations import COMPARED_ROOTS, PRIMITIVE_PREFIX
from .ir import Apply, Kernel, Reduce, Value

Rule = Callable[[Value, Sequence[Value]], Value]

_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {mirrored: name for name, mirrored in _MIRRORED.items()}


def _compare_squares(value: Value, values: Sequence[Value]) -> Value:
    """`sqrt(x) < limit` seldom needs the root."""
    if not isinstance(value, Apply) or value.operation not in _MIRRORED:
        return value
    left, right = value.operands
    for comparison, number, limit in (
        (value.operation, left, right),
        (_MIRRORED[value.operation], right, left),
    ):
        if isinstance(root := values[number], Apply):
            name = f"{root.operation.removeprefix(PRIMITIVE_PREFIX)} {comparison}"
            if name in COMPARED_ROOTS:
                return Apply(value.dtype, name, (*root.operands, limit))
    return value


def is_square(value: Value) -> bool:
    return (
        isinstance(value, Apply) and value.operation in ("square", "multiply") and len({*value.operands}) == 1
    )


def _sum_from_first_term(value: Value, values: Sequence[Value]) -> Value:
    """A sum starts from 0.0, which only matters if every term is -0.0. No square is."""
    if not isinstance(value, Reduce) or value.loop is not None or value.reducer != "float_sum":
        return value
    return value._replace(reducer="running_sum") if is_square(values[value.terms[0][0]]) else value


SHARED_RULES = _compare_squares, _sum_from_first_term


def rewritten(kernel: Kernel, rules: Sequence[Rule]) -> Kernel:
    values = kernel.values
    for rule in rules:
        values = tuple([rule(value, values) for value in values])
    return kernel._replace(values=values)

"""Cheaper ways to the same bits. Each rule replaces one value of a kernel, so all keep their numbers."""

import itertools
from collections import Counter
from collections.abc import Sequence

from ...graph.operations import FLOORED, PAIRED, PRIMITIVE_PREFIX
from ...graph.reducers import BLOCK, SHORT_BLOCK
from ...graph.terms import FLOAT64, INT16
from ...loops.analysis import Analysis
from ...loops.counters import lane_bytes
from ...loops.ir import Apply, Cast, Kernel, Load, Reduce, Value, operands_of, results_of
from ...loops.shortcuts import SHARED_RULES, is_square, rewritten
from .sharing import with_shared_work
from .target import Target
from .vectors import WORD


def _pair_with_other(value: Value, values: Sequence[Value]) -> Value:
    """A sine with the cosine of the same angle. LLVM then finds the work that they have in common."""
    if not isinstance(value, Apply) or (name := value.operation.removeprefix(PRIMITIVE_PREFIX)) not in PAIRED:
        return value
    (other,) = PAIRED.keys() - {name}
    is_paired = any(value._replace(operation=prefix + other) in values for prefix in ("", PRIMITIVE_PREFIX))
    return value._replace(operation=PAIRED[name].name) if is_paired else value


def _from_floor(value: Value, values: Sequence[Value]) -> Value:
    if not isinstance(value, Apply):
        return value
    row = FLOORED.get("floor_divide" if value.operation == "divmod" else value.operation)
    return value if row is None else value._replace(operation=row.name)


def _subtract_rows_last(kernel: Kernel) -> Kernel:
    """Only its second operand can come straight from memory. A distance is the same either way round."""
    values = list(kernel.values)
    signed = set(results_of(kernel))
    for value in values:
        if not is_square(value) and not (isinstance(value, Apply) and value.operation == "absolute"):
            signed.update(operands_of(value))
    for number, value in enumerate(values):
        if isinstance(value, Apply) and value.operation == "subtract" and number not in signed:
            first = values[value.operands[0]]
            if value.dtype.kind == "f" and isinstance(first, Load) and first.at.moves_on(kernel.rows):
                values[number] = value._replace(operands=value.operands[::-1])
    return kernel._replace(values=tuple(values))


def _has_even_blocks(kernel: Kernel, value: Reduce) -> bool:
    """Whether it is a wide sum, in which no lane would take more than `SHORT_BLOCK` terms at a time."""
    is_wide = value.reducer == "sum" and value.dtype.itemsize >= WORD
    is_mean = value.reducer == "float_sum" and value.dtype == FLOAT64
    if not (is_wide or is_mean) or value.loop is None or len(value.terms) * BLOCK > SHORT_BLOCK:
        return False
    _, axes, across, _ = kernel.loops[value.loop]
    return not (across and Analysis(kernel).cuts(axes[-1]))  # after each cut the first lane starts anew


def _sum_bytes_in_blocks(kernel: Kernel) -> Kernel:
    """NumPy sums them as int64, or as doubles for a mean. A block's sum fits in int16, and both are exact."""
    values = list(kernel.values)
    readers = Counter(operand for value in values for operand in operands_of(value))
    readers.update(itertools.chain(results_of(kernel), *kernel.repeats))

    def is_byte(number: int) -> bool:
        term = values[number]
        return isinstance(term, Cast) and readers[number] == 1 and lane_bytes(kernel, term.operands[0]) == 1

    for number, value in enumerate(kernel.values):
        if (
            isinstance(value, Reduce)
            and all(map(is_byte, value.operands))
            and _has_even_blocks(kernel, value)
        ):
            values[number] = value._replace(reducer="short_sum")
            for term in value.operands:
                values[term] = values[term]._replace(dtype=INT16)
    return kernel._replace(values=tuple(values))


def with_shortcuts(kernel: Kernel, target: Target) -> Kernel:
    kernel = rewritten(kernel, [*SHARED_RULES, _pair_with_other, _from_floor])
    if kernel.rows is not None:
        kernel = _subtract_rows_last(kernel)
    if not kernel.running:
        kernel = _sum_bytes_in_blocks(kernel)
    return with_shared_work(kernel, target)

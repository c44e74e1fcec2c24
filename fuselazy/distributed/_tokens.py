"""Tokens, which are the same in every process, and never store a pending giant."""

from typing import Any

from dask.tokenize import normalize_token

from ..frontend.intake import without_repeats
from ..frontend.reading import read, source_of
from ..frontend.unsettled import settled
from ..graph.buffers import HostArray
from ..graph.nodes import Kind, Node, lock
from ..graph.outline import outline_of
from ..graph.views import contiguous
from ..runtime import transfers

MAX_GROWTH = 2  # a pending value that is larger than so many times its inputs goes by its formula
SMALL_BYTES = 1 << 20


def _of_values(host: HostArray) -> Any:
    """NumPy's token takes the bytes in memory order, so it cannot tell a matrix from its transpose."""
    distinct = without_repeats(host)
    is_fortran = distinct.flags.f_contiguous and not distinct.flags.c_contiguous
    in_order = distinct.T if is_fortran else distinct if distinct.flags.c_contiguous else distinct.copy()
    return host.shape, is_fortran, normalize_token(in_order)


def _of_formula(root: Node) -> Any:
    """None if the value is no giant."""
    with lock:
        outline, nodes = outline_of([root])
        steps = [
            (
                form.content,
                operands,
                node.bits if form.kind is Kind.SCALAR else node.deferred and node.deferred.content,
            )
            for (form, operands, _), node in zip(outline, nodes)
        ]
        inputs = [node.buffer for node in nodes if node.buffer is not None]
    if root.form.nbytes <= max(SMALL_BYTES, MAX_GROWTH * sum(buffer.nbytes for buffer in inputs)):
        return None
    return repr(steps), [_of_values(transfers.fetch(buffer, contiguous((buffer.size,)))) for buffer in inputs]


def token(array: Any) -> Any:
    if settled(array)._host is None and array.size:
        node, view = source_of(array)
        if node.buffer is None and (formula := _of_formula(node)) is not None:
            return "fuselazy", view, formula
        del node  # or it would count as live
    return "fuselazy", _of_values(read(array))

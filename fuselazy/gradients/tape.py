"""What the forward pass leaves for the backward one."""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ..graph.build import Operand
from ..graph.nodes import Form, Kind, Node, lock
from ..graph.outline import outline_of
from ..graph.views import View
from ..runtime.flush import compute
from .history import History, Recording, history_of, is_pass

LISTED = next(map(sys.getrefcount, [object()]))  # the count of what only a list refers to


def _is_costly(node: Node) -> bool:
    """Whether it takes a search or a pass over pairs, and little memory."""
    return node.history is None if node.form.kind is Kind.SELECT else is_pass(node)


def _keep(nodes: Sequence[Node]) -> None:
    """Share the first one's values, which nothing may overwrite from now on."""
    buffer = nodes[0].buffer
    assert buffer is not None
    with lock:
        for node in nodes:
            if node.buffer is None:
                node.settle(buffer)
            if (history := history_of(node)) is not None:
                history.kept = buffer
        if len(nodes) > 1 or nodes[0].is_recorded:
            buffer.lender = buffer.lender or Tape


class Tape:
    def __init__(self, inputs: Sequence[Node | None], is_enabled: Callable[[], bool] = lambda: True) -> None:
        """Begin to record what is made from these computed nodes. None stands for a constant."""
        self.recording = Recording(is_enabled)
        self.inputs = [None if node is None else History(self.recording, node.form) for node in inputs]
        self.outputs: list[tuple[History, View] | None] = []
        for node, history in zip(inputs, self.inputs):
            if node is not None:
                node.history = history

    def finish(self, outputs: Sequence[Operand | None]) -> None:
        """Compute the outputs, and with them what the backward pass should not have to compute again."""
        for each in outputs:
            history = None if each is None else history_of(each[0])
            self.outputs.append(None if each is None or history is None else (history, each[1]))
        roots = [each[0] for each in outputs if each is not None]
        twins: dict[tuple[Form, tuple[Node, ...]], list[Node]] = {}  # the program may have the positions too
        with lock:
            for node in filter(_is_costly, outline_of([*roots, *self._constants()])[1]):
                twins.setdefault((node.form, node.operands), []).append(node)
        groups = list(twins.values())
        del twins  # or the operands would count as live
        compute([*roots, *[nodes[0] for nodes in groups]])
        for nodes in groups:
            _keep(nodes)
        self.close()

    def _constants(self) -> Iterator[Node]:
        """Those that the outputs come from, once for each time that they are an operand."""
        stack = list(dict.fromkeys(each[0] for each in self.outputs if each is not None))
        seen = set(stack)
        while stack:
            for each in stack.pop().operands:
                if isinstance(each, Node):
                    yield each
                elif each not in seen:
                    seen.add(each)
                    stack.append(each)

    def read_by_others(self, leaves: Sequence[Node], holders: int) -> list[bool]:
        """Whether more refers to each than the tape and so many holders, of which the sequence is one."""
        with lock:
            edges = Counter(self._constants())
            nodes = outline_of([*leaves, *edges])[1]
            edges.update(operand for node in nodes for operand in node.operands)
            edges.update(dict.fromkeys(leaves, holders))
            ours = [edges[node] + (node in edges) for node in nodes]
            others = list(map(operator.sub, map(sys.getrefcount, nodes), ours))
        reached = {node for node, count in zip(nodes, others) if count > LISTED}
        for node in reversed(nodes):
            if node in reached:
                reached.update(node.operands)
        return [leaf in reached for leaf in leaves]

    def close(self) -> None:
        self.recording.is_open = False

"""Building the forward values again from their histories."""

from collections.abc import Mapping, Sequence

from ..graph import build
from ..graph.build import Operand
from ..graph.nodes import Kind, Node
from ..graph.views import View
from ..runtime.flush import compute
from .history import History, is_pass

MAX_DEPTH = 96
SMALL_SHARE = 4  # a write or a read of at most one part in so many of an array is small


def has_pending_pass(roots: Sequence[Node]) -> bool:
    stack, seen = list(roots), set(roots)
    while stack and not is_pass(stack[-1]):
        fresh = set(stack.pop().operands) - seen
        stack += fresh
        seen |= fresh
    return bool(stack)


class Replay:
    """The forward values as new nodes, which nothing else holds, so that they fuse into the backward pass.

    An array that a loop fills row by row has a value for each step. Only the latest is held, with what each
    write overwrote, and the writes are undone as the backward pass goes.
    """

    def __init__(self, inputs: Mapping[History, Node]) -> None:
        self._inputs = inputs
        self._nodes: dict[History, Node] = {}
        self._expansions: dict[History, Node] = {}
        self._undoing: dict[History, tuple[History, Operand]] = {}  # the next write, and what it overwrote
        self._readers: list[Node] = []  # of small parts of written arrays, which they hold while pending

    def _known(self, each: History | Node) -> Node | None:
        if isinstance(each, Node):
            return each
        return self._inputs.get(each) or self._nodes.get(each) or self._expansions.get(each)

    def node(self, wanted: History | Node) -> Node:
        stack = [wanted]
        while (found := self._known(wanted)) is None:
            history = stack[-1]
            assert isinstance(history, History)
            if self._undo(history):
                stack.pop()
            elif missing := [each for each in history.sources if self._known(each) is None]:
                stack.append(min(missing, key=lambda each: each.number))  # as the program made them
            else:
                self.keep_bounded(self._rebuilt(history))
                stack.pop()
        return found

    def operand(self, wanted: History | Node, view: View) -> Operand:
        node = self.node(wanted)
        if isinstance(wanted, History) and _is_written(wanted, view.squeezed().size):
            node, part = self._part(node, view.squeezed())
            return node, part.broadcast(view.shape)
        return node, view

    def _part(self, node: Node, view: View) -> Operand:
        part = build.apply("copy", (node.form.dtype,) * 2, [(node, view)])
        self._readers.append(part[0])
        return part

    def _rebuilt(self, history: History) -> Node:
        form = history.form
        node = Node(form, tuple(map(self.node, history.operands)))
        node.source = history.source
        if history.kept is not None:
            node.settle(history.kept)
        elif is_pass(history) or history.is_checkpoint:
            self.compute([node])  # passes that are piled up in one flush would store all their pairs
        (self._expansions if node.is_expansion else self._nodes)[history] = node
        if form.kind is Kind.ASSIGN:
            self._drop_old_value(history)
        elif any(_is_written(each, form.size) for each in history.sources) and not node.is_expansion:
            self._readers.append(node)
        return node

    def _drop_old_value(self, write: History) -> None:
        old, target = write.operands[0], write.form.views[0]
        if isinstance(old, History) and _is_written(old, target.size) and old in self._nodes:
            self._undoing[old] = write, self._part(self._nodes.pop(old), target)

    def _undo(self, old: History) -> bool:
        """Get a value back from the one after the next write, if that is at hand."""
        if old not in self._undoing or self._undoing[old][0] not in self._nodes:
            return False
        write, part = self._undoing.pop(old)
        self._nodes[old] = build.assign_part(self._nodes[write], write.form.views[0], part)
        return True

    def compute(self, nodes: Sequence[Node]) -> None:
        self._expansions.clear()  # held through several flushes, they would be stored
        compute([*nodes, *self._readers])
        self._readers.clear()

    def keep_bounded(self, node: Node) -> None:
        if node.depth > MAX_DEPTH and not node.is_expansion:
            self.compute([node])

    def forget(self, history: History) -> None:
        """The backward pass has gone through it."""
        undone = [each for each in history.sources if self._undo(each)]
        self._expansions.pop(history, None)
        self._nodes.pop(history, None)
        for each in undone:
            self.keep_bounded(self._nodes[each])


def _is_written(history: History, part: int) -> bool:
    """Whether it is an array after a write, and so many elements are a small part of it."""
    return history.form.kind is Kind.ASSIGN and part * SMALL_SHARE <= history.form.size

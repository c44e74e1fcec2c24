"""A function of our arrays as one step of PyTorch's autograd. Only a need for gradients imports this."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch

from .. import settings
from ..gradients.backward import gradients
from ..gradients.history import no_derivative
from ..gradients.tape import Tape
from ..graph.nodes import CPU, Node
from ..graph.storage import Storage
from ..runtime import devices, transfers
from . import foreign, intake
from .array import is_stored, layout_of, ndarray, plain, stored
from .building import as_array, result
from .containers import Conversion, arrays_in, is_exchanged
from .placement import as_cupy
from .reading import drop_unreachable, export, source_of
from .tensors import array_of, is_tensor, needs_gradient, tensor_of


class _Argument:
    """A tensor, borrowed as one of our arrays."""

    def __init__(self, tensor: Any) -> None:
        self.given = tensor
        self.is_wanted = needs_gradient(tensor) and tensor.numel() > 0
        if self.is_wanted and tensor.is_complex():
            raise no_derivative("complex tensors")
        memory = array_of(tensor)
        # An element that shows twice would get the gradient of both places, in each of them.
        if not intake.can_borrow([memory]) or (self.is_wanted and not layout_of(memory).is_nested):
            tensor = tensor.clone(memory_format=torch.contiguous_format)
            memory = array_of(tensor)
        self.tensor, self.memory = tensor, memory
        self.strides = tensor.stride() if self.is_wanted else None
        self.node: Node | None = None
        if not memory.size:
            self.array = plain(numpy.empty(memory.shape, memory.dtype))
            return
        device = foreign.await_producer(memory) if foreign.is_cupy(memory) else CPU
        self.node, view = intake.borrowed_operand(
            memory if memory.ndim else memory.reshape(1), memory, device
        )
        self.array = stored(Storage(self.node), view if memory.ndim else layout_of(memory))
        self.whole = stored(self.array._storage, self.array._view)  # the function may reshape the other

    @property
    def is_changed(self) -> bool:
        return self.node is not None and self.whole._storage.node is not self.node

    def keep_old_values(self) -> None:
        """Before the tensor is written to, since the backward pass needs them."""
        self.tensor = self.tensor.clone()
        self.part_from_tensor()

    def part_from_tensor(self) -> None:
        assert self.node is not None and self.node.buffer is not None
        gpu = None if self.node.device == CPU else self.node.device
        self.node.settle(transfers.duplicate(self.node.buffer, gpu))


class _Step(torch.autograd.Function):  # type: ignore[misc]
    """The forward pass has run by now, so this only ties its results to its inputs."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, layouts: Any, results: Sequence[Any], *inputs: Any) -> tuple[Any, ...]:
        ctx.tape, ctx.layouts, ctx.device = tape, layouts, results[0].device
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        inputs = list(map(_laid_out, ctx.saved_tensors, ctx.layouts))
        # It is recorded in its turn if PyTorch asks for a derivative of the gradients.
        found = call(functools.partial(_gradients, ctx.tape), (inputs, cotangents), {}, ctx.device)
        if not getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)():
            ctx.tape = None  # PyTorch frees only the tensors
        for place, tensor in enumerate(inputs):
            if tensor.requires_grad and not tensor.numel():
                found[place] = torch.zeros_like(tensor)
        return None, None, None, *found


def _laid_out(tensor: Any, strides: tuple[int, ...] | None) -> Any:
    """With the strides that were recorded, which a hook for saved tensors need not keep."""
    if strides is None or tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _gradients(tape: Tape, inputs: Sequence[ndarray], cotangents: Sequence[ndarray | None]) -> list[Any]:
    nodes = [array._storage.node if is_stored(array) else None for array in inputs]
    found = gradients(tape, nodes, [source_of(each) if is_stored(each) else None for each in cotangents])  # type: ignore[arg-type]
    return [node and result((node, array._view)) for node, array in zip(found, inputs)]


def _apart(values: Sequence[Any], arguments: Sequence[_Argument]) -> list[ndarray]:
    """Results as arrays that share no memory, since autograd would miss a write through the other one."""
    arrays, taken = [], {each.whole._storage for each in arguments if each.node is not None}
    for array in map(as_array, values):
        if is_stored(array) and array.size:
            drop_unreachable(array)
            if array._storage in taken or array._storage.node.deferred is not None:
                array = array.copy("K")  # type: ignore[attr-defined]
            taken.add(array._storage)
        arrays.append(array)
    return arrays


def _overlap(a: Any, b: Any) -> bool:
    (a_low, a_high), (b_low, b_high) = intake.byte_bounds(a), intake.byte_bounds(b)
    if a_high <= b_low or b_high <= a_low:
        return False
    return foreign.is_cupy(a) or foreign.is_cupy(b) or numpy.shares_memory(a, b)


def _check_written(written: Sequence[_Argument], arguments: Sequence[_Argument]) -> None:
    for one in written:
        if any(other is not one and other.node and _overlap(one.memory, other.memory) for other in arguments):
            raise ValueError(
                "where gradients are needed, a tensor that is written to must not overlap another"
            )


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], device: Any) -> Any:
    """Call it with our arrays in the place of the tensors, and record it for those that need gradients."""
    arguments = {id(each): _Argument(each) for each in arrays_in([args, kwargs], is_tensor)}
    listed, conversion = list(arguments.values()), Conversion(is_exchanged)
    gpu = None if device.type == "cpu" else devices.resolve(str(device))
    tape = Tape([each.node if each.is_wanted else None for each in listed], torch.is_grad_enabled)
    try:
        with settings.all_lazy(), devices.placing(gpu or CPU):
            args, kwargs = conversion.map(
                (args, kwargs), lambda v: arguments[id(v)].array if is_tensor(v) else v
            )
            answer = function(*args, **kwargs)
            written = [each for each in listed if each.is_changed]
            _check_written(written, listed)
            returned = arrays_in([answer, conversion.mutable_copies()], is_exchanged)
            outputs = [each for each in returned if not is_tensor(each) and not conversion.is_stand_in(each)]
            outputs += [each.whole for each in written]
            arrays = _apart(outputs, listed)
            tape.finish([source_of(each) if is_stored(each) and each.size else None for each in arrays])
    finally:
        tape.close()
    results = [tensor_of(export(each) if gpu is None else as_cupy(each, gpu), device) for each in arrays]
    changes = []
    for argument, new, output in zip(written[::-1], results[::-1], tape.outputs[::-1]):
        if output is not None or argument.is_wanted or not torch.equal(new, argument.given.to(device)):
            argument.keep_old_values()  # and not if a fallback has merely moved it
            changes.append(argument)
    _protect_leftovers(tape, [each for each in listed if each.node is not None and not each.is_changed])
    if any(needs_gradient(each.given) for each in listed):
        results = _attached(tape, results, listed)
    tensors = dict(zip(map(id, outputs), results))
    for argument in changes:
        argument.given.copy_(tensors[id(argument.whole)])

    def outside(value: Any) -> Any:
        return conversion.original(value, lambda each: tensors.get(id(each), each))

    conversion.write_back(outside)
    return conversion.original(answer, outside)


def _protect_leftovers(tape: Tape, arguments: Sequence[_Argument]) -> None:
    """Lazy arrays that the function has stored somewhere must not change with the tensors."""
    nodes = [each.node for each in arguments if each.node is not None]
    for argument, is_read in zip(arguments, tape.read_by_others(nodes, holders=3)):  # and its storage, and it
        if is_read:
            argument.part_from_tensor()


def _attached(tape: Tape, results: list[Any], arguments: Sequence[_Argument]) -> list[Any]:
    places = [place for place, tensor in enumerate(results) if tensor.is_floating_point()]
    if places:
        tape.outputs = [tape.outputs[place] for place in places]
        layouts = [each.strides for each in arguments]
        tied = _Step.apply(
            tape, layouts, [results[place] for place in places], *[a.tensor for a in arguments]
        )
        for place, tensor in zip(places, tied):
            results[place] = tensor
    return results


class _Implicit(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, residual: Any, answer: list[Any], solve: Callable[[Any], Any], *inputs: Any) -> Any:
        ctx.solve = solve
        ctx.save_for_backward(*inputs)
        return answer[0].clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise no_derivative("the gradient of solve")
        return ctx.solve(cotangent), None, None, *[None] * len(ctx.saved_tensors)


def implicit(answer: Any, residual: Any, solve: Callable[[Any], Any], inputs: Sequence[Any]) -> Any:
    """The answer of a symmetric linear system, with gradients that take one more solve and no iterations.

    `residual` is `b - A @ answer`, with gradients for A and b. `inputs` are the tensors that `solve` reads.
    """
    return _Implicit.apply(residual, [answer], solve, *inputs)

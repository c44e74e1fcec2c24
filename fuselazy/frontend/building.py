"""Adding to the graph: when to, and with which operands."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy

from ..gradients.history import no_derivative
from ..graph import build
from ..graph.buffers import Buffer, HostArray, Remote
from ..graph.build import Operand
from ..graph.nodes import CPU, MAX_STORED_EXPANSION, SHARED_ASSIGN, Kind, Node, computed, lock
from ..graph.patches import patched
from ..graph.storage import Storage
from ..graph.terms import FUSED_DTYPES, DType
from ..graph.views import SINGLE, View
from ..runtime import budget, devices
from ..runtime.flush import compute
from ..runtime.pool import traffic
from ..runtime.transfers import on_host
from ..settings import is_all_lazy, settings
from . import foreign, intake, tensors
from .array import ndarray, plain, stored
from .loops import SHALLOW, bound_depth, may_be_too_deep
from .reading import check_unrecorded, evaluate, export, is_exported_on_gpu, read, shrink_deferred, source_of
from .small import joint_size
from .snapshots import snapshot
from .unsettled import is_ours, settled

TINY = 1024  # elements
PYTHON_NUMBERS = (int, float, complex)
RAW_ARRAYS = (numpy.ndarray, numpy.memmap)
_QUIET = {"ignore", "warn"}

# `geterr` takes half as long as making a node, and this variable changes whenever its answer does. Its name
# is private to NumPy. Without it, each call makes a new object and so asks again.
_error_state = getattr(getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", 0), "get", object)


@functools.lru_cache(maxsize=1)
def _traps(state: object) -> bool:
    return not _QUIET.issuperset(numpy.geterr().values())


def errors_are_trapped() -> bool:
    """Whether `errstate` asks to hear of floating-point errors, which only NumPy can report."""
    return _traps(_error_state())


def keep_bounded(value: Any) -> None:
    """Before a value is used: flush if the graph has grown too deep, or holds too much memory.

    By now the temporaries of the statement that made it are dead, so they cannot keep old values alive.
    """
    is_deep = type(value) is ndarray and value._host is None and value._storage.node.depth > SHALLOW
    if is_deep and may_be_too_deep(value):
        bound_depth(value)
    if traffic.fresh_bytes > budget.CHECK_EVERY:
        budget.check()


def as_input(value: Any) -> Any:
    """The value as one of our arrays, a NumPy scalar or a Python number. None if no kernel can take it."""
    kind = type(value)
    if kind in PYTHON_NUMBERS:
        return value
    keep_bounded(value)
    if kind is ndarray:
        return value if value._host is None or value._host.dtype in FUSED_DTYPES else None
    if kind in RAW_ARRAYS or kind in (list, tuple, range):
        host = numpy.asarray(value)
        return plain(host) if host.dtype in FUSED_DTYPES else None
    if kind is bool:
        return numpy.bool(value)
    if isinstance(value, numpy.generic):
        return value if value.dtype in FUSED_DTYPES else None
    if is_ours(value):
        return as_input(settled(value))
    if tensors.is_tensor(value):
        return as_input(as_array(value))
    return as_input(foreign.share(value)) if foreign.is_foreign(value) else None


def as_array(value: Any) -> ndarray:
    """Any array-like as one of our arrays, with no copy."""
    if type(value := settled(value)) is ndarray:
        return value
    if tensors.is_tensor(value):
        if tensors.needs_gradient(value):
            raise no_derivative("a tensor that is not an argument of the fused function")
        value = tensors.array_of(value)
    return foreign.share(value) if foreign.is_foreign(value) else plain(numpy.asarray(value))


def host_values(value: Any) -> HostArray:
    """The values of any array-like, to be used at once and not written to."""
    return read(as_array(value))


def is_small(*values: Any) -> bool:
    """Whether one glance shows that these are our plain arrays, with few elements between them."""
    total = 0
    for value in values:
        if type(value) is not ndarray or value._host is None:
            return False
        total += value._host.size
    return total < settings.eager_below


def wants_kernel(values: Sequence[Any]) -> bool:
    """Whether an elementwise operation on these is worth a node, or should run at once."""
    shapes = []
    large = False
    for value in values:
        if type(value) is not ndarray:
            continue
        node = value._storage.node if value._host is None else None
        shape = value._view.shape if value._host is None else value._host.shape
        if 0 in shape:
            return False
        if shape:
            shapes.append(shape)
            large = large or (node is not None and (node.buffer is None or node.device != CPU))
            large = large or math.prod(shape) >= settings.eager_below
        elif node is not None and node.is_recorded:
            large = True
    return large or (len(shapes) > 1 and joint_size(*shapes) >= settings.eager_below)


def moving_memory(array: ndarray) -> HostArray | None:
    """The array's host memory, if others can change it behind the graph's back."""
    if array._host is not None:
        return array._host
    buffer = array._storage.node.buffer
    if buffer is not None and buffer.exposed:
        with lock:
            if buffer.is_exported() and buffer.flat is not None:
                return buffer.show(array._view)
    return None


def can_change(array: ndarray) -> bool:
    """If so, a reduction is computed at once: its result is much smaller than a snapshot of the array.

    Not while gradients are recorded, since the backward pass reads the array again and needs the snapshot.
    """
    if array._host is None and ((buffer := array._storage.node.buffer) is None or not buffer.exposed):
        return False
    return (moving_memory(array) is not None or is_exported_on_gpu(array)) and not is_all_lazy()


def as_scalar(value: Any, dtype: DType) -> Any:
    """A number as a ufunc converts it: a Python integer that does not fit is an `OverflowError`."""
    if type(value) is int and dtype.kind == "b":
        value = numpy.int64(value)
    return dtype.type(value) if type(value) in PYTHON_NUMBERS else value.astype(dtype)


def in_cell(number: Any, dtype: DType) -> HostArray:
    """A number as assignment converts it."""
    cell = numpy.empty((), dtype)
    cell[...] = number
    return cell


def ready_operand(value: Any) -> Operand | None:
    """As `operand`, for a stored array whose own node will do. None for anything else."""
    if type(value) is not ndarray or value._host is not None:
        return None
    if value._storage.node.depth > SHALLOW and may_be_too_deep(value):
        bound_depth(value)
    if traffic.fresh_bytes > budget.CHECK_EVERY:
        budget.check()
    node = value._storage.node  # held first, so that another thread's export sees this reader
    if node.buffer is None:
        return (node, value._view) if node.deferred is None else None
    return None if node.buffer.exposed else _computed_operand(node, value._view)


def _computed_operand(node: Node, view: View) -> Operand:
    """A tiny part is copied, so that `x - x[i]` has the same outline for every `i`, and needs one plan."""
    size = math.prod(view.shape)
    is_tiny = size <= TINY and 0 < size < settings.eager_below <= node.form.size
    if not is_tiny or node.buffer is None or node.device != CPU or node.history is not None:
        return node, view
    host = on_host(node.buffer).show(view)
    if size == 1:
        return _lone_element(host, host.dtype)
    return snapshot(host, CPU)


def _lone_element(host: HostArray, dtype: DType) -> Operand:
    return build.scalar(host.reshape(()).astype(dtype))[0], View(0, host.shape, (0,) * host.ndim)


def operand(value: Any, dtype: DType, at_once: bool = False) -> Operand:
    """An input, to be cast to `dtype`. With `at_once` the caller computes before anything can change."""
    if type(value) is not ndarray:
        return build.scalar(as_scalar(value, dtype))
    if value._host is None:
        node = value._storage.node  # held first, so that another thread's export sees this reader
        if node.deferred is not None:
            return source_of(value)
        if node.buffer is None:
            return node, value._view
        if not node.buffer.exposed:
            return _computed_operand(node, value._view)
    if is_exported_on_gpu(value):
        alias = _alias(value, value)
        return (alias, value._view) if at_once else _gpu_snapshot((alias, value._view))
    host = moving_memory(value)
    if host is None:
        return value._storage.node, value._view
    if host.size == 1:
        return _lone_element(host, dtype)
    device = value.device if value._host is None else None
    if at_once and intake.can_borrow([host]):
        return intake.borrowed_operand(host, host, device)
    return snapshot(host, device)


def _alias(array: ndarray, lender: object) -> Node:
    """A node of its own on the GPU memory of an exported array. With no lender, a kernel may write to it."""
    buffer = array._storage.node.buffer
    assert buffer is not None and buffer.remote is not None
    remote = Remote(buffer.remote.device, buffer.remote.address, buffer.remote)
    return computed(Buffer(buffer.dtype, buffer.size, remote, lender), array.device)


def compute_now(node: Node) -> None:
    """For work on memory that others can reach, perhaps from another stream."""
    compute([node])
    if node.device != CPU:
        devices.wait()


def _gpu_snapshot(source: Operand) -> Operand:
    copy = build.apply("copy", (source[0].form.dtype,) * 2, [source])
    compute_now(copy[0])
    return copy


def result(value: Operand) -> ndarray:
    node, view = value
    if node.device is None:
        if node.form.kind is Kind.SCALAR:  # it is only ever an argument, so no flush would store it
            node = build.copy((node, SINGLE), node.form.dtype, SINGLE)[0]
        node.device = devices.default()
    return stored(Storage(node), view)


def blank_array(dtype: DType, like: View, device: str) -> ndarray:
    """A giant gets its memory at once, or else writes to it would stay pending as `where`s."""
    if like.size * dtype.itemsize > MAX_STORED_EXPANSION:
        return result((computed(devices.get(device).allocate(dtype, like.shape), device), like))
    node, view = build.blank(dtype, like)
    node.device = device
    return result((node, view))


def result_or_number(value: Operand) -> Any:
    """With no axes it is a NumPy scalar, unless a gradient may have to pass through it."""
    return result(value) if value[1].shape or value[0].is_recorded else evaluate(value)[()]


def check_writeable(target: ndarray, what: str) -> None:
    if not (target._writeable if target._host is None else target._host.flags.writeable):
        raise ValueError(f"{what} is read-only")


def takes_lazy_writes(target: ndarray) -> bool:
    """False if others can see its host memory, or if it may show one element twice."""
    return moving_memory(target) is None and (target._view.is_c_contiguous or target._view.is_nested)


def _replaces(target: ndarray, value: Operand) -> bool:
    """Whether the value can simply be the stored array's new node, as after `a += b`."""
    old, (node, view) = target._storage.node, value
    return (
        view == target._view
        and 1 < node.form.size == old.form.size == math.prod(view.shape)
        and node.form.dtype == old.form.dtype
        and (node.device is None or node.device == old.device)
        and (old.deferred is None if old.buffer is None else not old.buffer.exposed)
        and view.is_dense
    )


def write(target: ndarray, value: Operand) -> None:
    """Cast and broadcast a value into the target."""
    if value[0].device not in (None, CPU) and target.device == CPU:
        compute([value[0]])  # on its own device
    with lock:
        if target._host is None and _replaces(target, value):
            value[0].device = target._storage.node.device
            target._storage.put(value[0])
            return
        if target._host is None and target._storage.node.deferred is not None:
            shrink_deferred(target)
        lazy = takes_lazy_writes(target)
        if lazy and not is_exported_on_gpu(target):
            storage = target._storage
            old, view = storage.node, target._view
            storage.put(patched(old, view, value) or build.assign(old, view, value))
            return
    if lazy:
        check_unrecorded(value[0])
        # The alias is dead, and the value reads only snapshots of it, so the planner writes in place.
        compute_now(build.assign_part(_alias(target, None), target._view, value, SHARED_ASSIGN))
        return
    values = evaluate(build.copy(value, target.dtype, value[1]))
    export(target)[...] = values

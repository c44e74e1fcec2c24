"""`@fuse`: lazy inside a function, and the caller's kind of array outside it."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

from ..backends import shelter
from ..graph.nodes import CPU
from ..graph.terms import FUSED_DTYPES
from ..runtime import devices
from . import foreign, intake, tensors, versions
from .array import is_on_gpu, is_recorded, ndarray, plain, stored
from .building import as_array
from .containers import Conversion, arrays_in, is_array, is_exchanged
from .placement import as_cupy
from .reading import export, export_on_gpu, materialise
from .versions import WatchedLoan

P = ParamSpec("P")

_hidden: dict[Callable[..., Any], Any] = {}


def fuse(function: Callable[P, Any]) -> Callable[P, Any]:
    """Fuse a function of NumPy, CuPy or PyTorch arrays, whether its body calls `numpy.*` or `fuselazy.*`.

    The arguments are borrowed with no copy, so nothing else may change them during the call. Writes to them
    are in place when it returns. The results are of the arguments' kind; fuselazy arrays stay lazy.
    PyTorch's gradients pass through it.
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, not a {type(function).__name__}")

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> Any:
        arrays = arrays_in([args, kwargs], _is_array_or_tensor if "torch" in sys.modules else is_array)
        if given := list(filter(tensors.is_tensor, arrays)):
            return _hidden_from_compiler(_call_on_tensors)(fused, args, kwargs, given)
        if any(type(array) is ndarray for array in arrays):
            return function(*args, **kwargs)
        by_device: dict[str, list[Any]] = {}
        for array in arrays:
            place = foreign.await_producer(array) if foreign.is_cupy(array) else CPU
            by_device.setdefault(place, []).append(array)
        gpu = next((device for device in by_device if device != CPU), None)
        with devices.placing(gpu):
            return _call(function, args, kwargs, by_device, gpu)

    return fused


def _is_array_or_tensor(value: Any) -> bool:
    return is_array(value) or tensors.is_tensor(value)


def accepting_tensors(function: Callable[P, Any]) -> Callable[P, Any]:
    """Let a function of NumPy's, CuPy's and our arrays take PyTorch's tensors too, and then give tensors."""

    @functools.wraps(function)
    def either(*args: P.args, **kwargs: P.kwargs) -> Any:
        given = arrays_in([args, kwargs], tensors.is_tensor) if "torch" in sys.modules else []
        if not given:
            return function(*args, **kwargs)
        return _hidden_from_compiler(_call_on_tensors)(function, args, kwargs, given)

    return either


def _hidden_from_compiler(function: Callable[..., Any]) -> Any:
    """`torch.compile` would translate our own calls of NumPy. It warns of `functools.cache`."""
    if function not in _hidden and "torch._dynamo" in sys.modules:
        _hidden[function] = sys.modules["torch"].compiler.disable(function)
    return _hidden.get(function, function)


def _call_on_tensors(function: Callable[..., Any], args: Any, kwargs: Any, given: list[Any]) -> Any:
    device = tensors.common_device(given)
    if any(map(is_recorded, arrays_in([args, kwargs]))):  # a fused function has called it
        args, kwargs = Conversion(tensors.is_tensor).map((args, kwargs), as_array)
        return function(*args, **kwargs)
    if any(map(tensors.needs_gradient, given)):
        autograd = shelter.imported(f"{__package__}.autograd")
        return autograd.call(function, args, kwargs, device)
    arrays = {id(tensor): tensors.array_of(tensor) for tensor in given}
    conversion = Conversion(is_exchanged)
    args, kwargs = conversion.map((args, kwargs), lambda value: arrays.get(id(value), value))

    def outside(value: Any) -> Any:
        return conversion.original(value, as_tensor)

    def as_tensor(value: Any) -> Any:
        if type(value) is ndarray:
            value = export_on_gpu(value) if is_on_gpu(value) else export(value)
        return value if tensors.is_tensor(value) else tensors.tensor_of(value, device)

    with devices.placing(CPU if device.type == "cpu" else None), versions.watching(arrays.values(), given):
        answer = function(*args, **kwargs)
    conversion.write_back(outside)
    return conversion.original(answer, outside)


def _overlapping(arrays: list[Any]) -> list[list[Any]]:
    """Sets of arrays whose ranges of addresses run into each other."""
    sets: list[list[Any]] = []
    end = 0
    for array in sorted(arrays, key=intake.byte_bounds):
        low, high = intake.byte_bounds(array)
        if not sets or low >= end:
            sets.append([])
        sets[-1].append(array)
        end = max(end, high)
    return sets


def _borrow(arrays: list[Any], device: str, lent: dict[WatchedLoan, ndarray]) -> dict[int, ndarray]:
    """Our array for each of these, by id. Those that cannot be lent are shared, which is slower."""
    inside: dict[int, ndarray] = {}
    for together in _overlapping([array for array in arrays if array.size]):
        worth_it = all(
            intake.deserves_storage(a) if device == CPU else a.dtype in FUSED_DTYPES for a in together
        )
        if worth_it and intake.can_borrow(together):
            loan = WatchedLoan(together, device)
            ours = loan.open()
            inside |= dict(zip(map(id, together), ours))
            lent[loan] = stored(ours[0]._storage, ours[0]._view)
    share = plain if device == CPU else foreign.share
    return inside | {id(array): share(array) for array in arrays if id(array) not in inside}


def _call(
    function: Callable[..., Any], args: Any, kwargs: Any, by_device: dict[str, list[Any]], gpu: str | None
) -> Any:
    lent: dict[WatchedLoan, ndarray] = {}
    inside = {
        key: ours
        for device, arrays in by_device.items()
        for key, ours in _borrow(arrays, device, lent).items()
    }
    conversion = Conversion()
    args, kwargs = conversion.map((args, kwargs), lambda array: inside[id(array)])
    hand_out = export if gpu is None else functools.partial(as_cupy, gpu=gpu)

    def outside(array: Any) -> Any:
        return conversion.original(array, hand_out) if type(array) is ndarray else array

    answer, report_writes = None, versions.watch_shared(by_device.get(CPU, []), inside)
    try:
        answer = function(*args, **kwargs)
    finally:
        results = arrays_in([answer, conversion.mutable_copies()])
        materialise([*(array for array in results if type(array) is ndarray), *lent.values()])
        for loan, array in lent.items():
            loan.close(array)
        report_writes()
        conversion.write_back(outside)
    return conversion.original(answer, outside)

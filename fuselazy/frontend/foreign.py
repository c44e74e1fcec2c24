"""Other libraries' GPU arrays, coming in. CuPy reads their protocols for us."""

from typing import Any

from ..graph.storage import Storage
from ..graph.terms import FUSED_DTYPES
from ..runtime import devices
from . import intake
from .array import ndarray, plain, stored

_DLPACK_GPU_TYPES = (2, 13)  # kDLCUDA, kDLCUDAManaged


def is_cupy(value: Any) -> bool:
    return type(value).__module__ == "cupy" and type(value).__name__ == "ndarray"


def is_foreign(value: Any) -> bool:
    return type(value) is not ndarray and hasattr(value, "__cuda_array_interface__")


def await_producer(array: Any) -> str:
    """Wait for the work that a CuPy array's stream has queued on it, and return its device."""
    name = devices.resolve(f"cuda:{array.device.id}")
    with devices.gpu(name).driver.current():
        stream = array.__cuda_array_interface__.get("stream")
    if stream is not None:
        devices.gpu(name).driver.wait(stream)
    return name


def _share(array: Any, writeable: bool) -> ndarray:
    device = await_producer(array)
    if not array.size or array.dtype not in FUSED_DTYPES or not intake.can_borrow([array]):
        host = array.get()  # no kernel could read it. It is a copy, so a write must not pass unnoticed
        host.flags.writeable = False
        return plain(host)
    node, view = intake.borrowed_operand(array, array, device)
    assert node.buffer is not None
    node.buffer.export_for_ever()
    return stored(Storage(node), view, writeable)


def share(value: Any) -> ndarray:
    """An array on the memory of an object that has `__cuda_array_interface__`."""
    if is_cupy(value):
        return _share(value, True)
    cupy = devices.gpu(devices.resolve("cuda")).driver.cupy
    return _share(cupy.asarray(value), not value.__cuda_array_interface__["data"][1])


def from_gpu_dlpack(producer: Any) -> ndarray | None:
    """None if the producer's memory is not on a GPU."""
    kind, index = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (1, 0)
    if kind not in _DLPACK_GPU_TYPES:
        return None
    driver = devices.gpu(devices.resolve(f"cuda:{index}")).driver
    with driver.current(), driver.stream:  # CuPy tells the producer to order its work before this stream
        return _share(driver.cupy.from_dlpack(producer), True)

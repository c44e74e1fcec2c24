"""Chunks on their way into and out of the engine."""

from typing import Any

import numpy

from ..frontend import foreign, intake
from ..frontend.array import ndarray, plain
from ..frontend.building import result
from ..frontend.unsettled import settled
from ..graph.buffers import HostArray
from ..graph.nodes import CPU
from ..graph.terms import FUSED_DTYPES, DType
from ..runtime import devices


def is_ours(chunk: Any) -> bool:
    return type(settled(chunk)) is ndarray


def is_numpy(chunk: Any) -> bool:
    return type(chunk) in (numpy.ndarray, numpy.memmap)


def is_chunk(value: Any) -> bool:
    return is_numpy(value) or is_ours(value) or foreign.is_cupy(value)


def borrowed(host: HostArray) -> ndarray:
    """Our array for memory that will not change. A large one reads it in place, and copies it to write."""
    if not intake.deserves_storage(host):
        return plain(host)
    if devices.default() != CPU or not intake.can_borrow([host]):
        return intake.copy_in(host)
    return result(intake.borrowed_operand(host, host, CPU))


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def check_dtype(dtype: DType, what: str) -> None:
    if native(dtype) not in FUSED_DTYPES:
        raise TypeError(
            f"{what} has the dtype {dtype}, which no kernel takes; "
            "use bool, an integer, or a float or complex number of up to double precision"
        )


def check_chunks(array: Any, what: str) -> None:
    """Of a Dask array."""
    check_dtype(array.dtype, what)
    meta = array._meta
    if not is_chunk(meta):
        raise TypeError(
            f"{what} has chunks of the type {type(meta).__name__}, and not NumPy, CuPy or fuselazy arrays"
        )

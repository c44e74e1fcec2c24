"""Arrays through which a gradient may be asked for. Their values must not leave the graph unnoticed."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from ..gradients.history import no_derivative
from ..graph import build
from .array import is_recorded, ndarray, plain
from .building import as_array, errors_are_trapped, operand, result
from .containers import Conversion, arrays_in
from .reading import read
from .row_writes import put_rows


def detached(array: Any) -> Any:
    """The same values, as a constant."""
    if not is_recorded(array) or not array.size:
        return array
    node, view = build.apply("copy", (array.dtype,) * 2, [operand(array, array.dtype)])
    node.history = None
    return result((node, view))


def share_history(values: Any, formula: Any) -> None:
    """Let a new C-ordered array have the derivative of a formula for it, which is never computed."""
    values._storage.node.history = formula.astype(values.dtype, "C")._storage.node.history


def _is_exact(answer: Any, copies: Sequence[Any]) -> bool:
    """Whether no gradient could pass through it. None means a write, and so may a view of the copies."""
    if isinstance(answer, tuple | list):
        return all(_is_exact(each, copies) for each in answer)
    if any(getattr(answer, "base", None) is each for each in copies):
        return False
    if hasattr(answer, "dtype"):
        return answer.dtype.kind in "biu" or not answer.size
    return isinstance(answer, int | str)


def _name_of(function: Any) -> str:
    name, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if name == "__call__":
        return getattr(function, "__qualname__", name).partition(".")[0]
    return f"{owner.__name__}.{name}" if isinstance(owner, numpy.ufunc) else name


def _positions(array: ndarray) -> Any:
    return numpy.arange(array.size).reshape(array.shape)


def _as_key(key: Any) -> Any:
    return Conversion().map(key, lambda each: read(as_array(each)))


def _get(array: Any, key: Any) -> Any:
    """Any index, as a gather."""
    places = numpy.asarray(_positions(array)[_as_key(key)])
    if not places.size:
        return plain(numpy.empty(places.shape, array.dtype))
    return array.reshape(-1)[places.reshape(-1)].reshape(places.shape)


def _set(key: Any, value: Any, array: Any) -> None:
    """The same for a write. Where an index is repeated the last value stays, and gets the gradient."""
    value = as_array(value)
    places = numpy.full(array.shape, -1)
    places[_as_key(key)] = _positions(value)
    if value.size:
        values = value.reshape(-1).astype(array.dtype)[places.reshape(-1)].reshape(array.shape)
        array[...] = numpy.where(places >= 0, values, array)


def write_through(key: Any, value: Any, array: Any) -> None:
    """`array[key] = value`, with what is written to in the last place, as the fallback wants it."""
    if not put_rows(array, key, value):
        array[key] = value


_AS_GATHERS: dict[Any, Callable[..., Any]] = {operator.getitem: _get, write_through: _set}


def involves_recorded(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(is_recorded(array) and array.size for array in arrays_in([args, kwargs]))


def call(
    fallback: Callable[..., Any], function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """What has no kernel has no derivative. So it may only give positions, counts or truth values."""
    if function in _AS_GATHERS and type(args[0 if function is operator.getitem else 2]) is ndarray:
        return _AS_GATHERS[function](*args)
    constants = Conversion().map((args, kwargs), detached)
    answer = fallback(function, *constants)
    if not _is_exact(answer, arrays_in(constants)):
        trapped = " under an errstate that traps errors" if errors_are_trapped() else ""
        raise no_derivative(_name_of(function) + trapped)
    return answer

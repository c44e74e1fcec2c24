"""`vectorize`, compiled by Numba where that is sure to give what NumPy's gives."""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...backends import shelter
from ...backends.cpu import threads
from ...graph.layout import copy_order, iteration_order
from ...graph.views import dense
from ...runtime.counters import counters
from ...settings import share_of
from .. import fallback, intake
from ..array import is_stored, layout_of, ndarray
from ..building import errors_are_trapped
from ..operands import array_or_none, common_shape, is_large, is_real_number, size_of
from ..reading import materialise, read
from . import _python_numbers as numbers
from ._python_numbers import Unsure, require
from ._translation import Program
from .table import routine

CHUNK = 8192  # elements in one call of the compiled loop
_KINDS = {"b": numbers.BOOL, "i": numbers.INT, "u": numbers.INT, "f": numbers.FLOAT}


@functools.cache
def _rules() -> dict[str, Any]:
    """The names that translated code uses."""
    from numba.extending import register_jitable

    for rule in vars(numbers).values():
        if isinstance(rule, types.FunctionType):
            register_jitable(error_model="numpy")(rule)
    return vars(numbers)


@shelter.sheltered
def _compile(source: str, constants: int, columns: int) -> Any:
    """The function `loop` of this text, or None if Numba cannot build it."""
    import numba

    names = dict(_rules())
    column = numba.types.Array(numba.float64, 1, "A", readonly=True)
    signature = numba.void(
        numba.types.UniTuple(numba.float64, constants), numba.float64[::1], *[column] * columns
    )
    try:
        exec(source, names)
        for name in [name for name in names if name.startswith("function")]:
            names[name] = numba.njit(names[name], error_model="numpy", no_cpython_wrapper=True)
        return numba.njit(signature, nogil=True, error_model="numpy")(names["loop"])
    except (numba.core.errors.NumbaError, SyntaxError, RecursionError):
        return None


@functools.lru_cache(maxsize=256)
def _compiled(source: str, constants: int, columns: int) -> Any:
    loop = _compile(source, constants, columns)
    counters.kernels_compiled += loop is not None
    return loop


def _loop_for(function: Any, values: dict[int | str, Any]) -> Callable[..., None]:
    """A compiled loop over the arrays among these arguments. It takes its output first."""
    program = Program()
    columns: list[str] = []

    def text(value: Any) -> str:
        if type(value) is not ndarray:
            return program.constant(numpy.asarray(value, object).item())
        columns.append(f"column{len(columns)}")
        element, kind = f"{columns[-1]}[i]", _KINDS[value.dtype.kind]
        return f"whole({element})" if kind == numbers.INT else f"({kind}, {element})"

    texts = {key: text(value) for key, value in values.items()}
    named = {key: each for key, each in texts.items() if isinstance(key, str)}
    call = program.call(function, [each for key, each in texts.items() if key not in named], named)
    head = f"def loop(constants, out, {', '.join(columns)}):"
    source = "\n".join([*program.lines, head, "    for i in range(len(out)):", f"        out[i] = {call}[1]"])
    loop = _compiled(source, len(program.constants), len(columns))
    require(loop is not None)
    return functools.partial(loop, tuple(program.constants))


def _store(values: Any, out: Any) -> None:
    """Convert as NumPy converts Python's numbers, where it does not raise or warn."""
    if out.dtype.kind in "iu":
        limits = numpy.iinfo(out.dtype)
        require(
            max(limits.min, -numbers.EXACT) <= values.min() and values.max() <= min(limits.max, numbers.EXACT)
        )
    elif out.dtype.kind == "f" and out.dtype.itemsize < 8:  # an interrupt could leave an `errstate` on
        require(abs(values).max(where=numpy.isfinite(values), initial=0) <= numpy.finfo(out.dtype).max)
    out[...] = values


def _run(loop: Callable[..., None], hosts: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    # NumPy first copies each argument into an array of objects, and the copies settle the memory order.
    copies = [dense(host.shape, copy_order(layout_of(host), "K")).broadcast(shape) for host in hosts]
    order = iteration_order(copies)
    columns = [numpy.broadcast_to(host, shape).transpose(order) for host in hosts]
    answer = numpy.empty(columns[0].shape, dtype)
    flat = answer.reshape(-1)
    failures: list[type] = []
    flags: Any = ["external_loop", "buffered", "ranged"]

    def fill(start: int, stop: int) -> int:
        if failures:
            return stop
        try:
            walk: Any = numpy.nditer(
                columns, flags, op_dtypes=[float] * len(columns), order="C", buffersize=CHUNK
            )
            walk.iterrange = start, stop
            for pieces in walk:
                parts: Any = pieces if len(columns) > 1 else [pieces]
                values = numpy.empty(len(parts[0]))
                loop(values, *parts)
                _store(values, flat[start : start + len(values)])
                start += len(values)
        except Exception as error:  # perhaps on a worker, which must live on
            failures.append(type(error))
        return stop

    counters.kernels_launched += 1
    threads.share(fill, flat.size, 4 * CHUNK, share_of("num_threads"))
    require(not failures)
    return answer if list(order) == sorted(order) else answer.transpose(numpy.argsort(order))


@routine("vectorize")
class vectorize(numpy.vectorize):
    __doc__ = numpy.vectorize.__doc__
    __module__ = "fuselazy"  # type: ignore[assignment]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_large(math.prod(map(size_of, (*args, *kwargs.values())))):
            try:
                return self._call_compiled({**dict(enumerate(args)), **kwargs})
            except (Unsure, RecursionError):
                pass
        return fallback.call(super().__call__, args, kwargs)

    def _call_compiled(self, given: dict[Any, Any]) -> ndarray:
        require(self.signature is None and not errors_are_trapped())
        require(all(type(given[key]) in (bool, int, float) for key in given.keys() & self.excluded))
        # A list can mix kinds of number, which NumPy keeps apart.
        require(all(type(each) not in (list, tuple) for each in given.values()))
        values = {key: each if is_real_number(each) else array_or_none(each) for key, each in given.items()}
        require(all(each is not None for each in values.values()))
        arrays = {key: each for key, each in values.items() if type(each) is ndarray}
        shape = common_shape(*[array.shape for array in arrays.values()])
        if not shape or not is_large(math.prod(shape)) or any(a.dtype.kind == "c" for a in arrays.values()):
            raise Unsure
        loop = _loop_for(self.pyfunc, values)
        materialise(arrays.values())
        hosts: dict[Any, Any] = {key: read(array) for key, array in arrays.items()}
        # The function has no side effects, so NumPy can be asked for the dtype on the first element alone.
        first = given | {key: host[(*[slice(1)] * host.ndim, ...)] for key, host in hosts.items()}
        named = {key: each for key, each in first.items() if isinstance(key, str)}
        dtype = super().__call__(*[each for key, each in first.items() if key not in named], **named).dtype
        require(dtype.kind in _KINDS and dtype.itemsize <= 8)
        device = next((array.device for array in arrays.values() if is_stored(array)), None)
        return intake.adopt(_run(loop, list(hosts.values()), shape, dtype), device)

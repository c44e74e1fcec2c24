"""The one way into NumPy for whatever has no kernel: same memory in, our arrays out."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy

from ..graph.buffers import HostArray
from ..graph.nodes import CPU, lock
from ..runtime import devices
from ..runtime.counters import counters
from ..settings import settings
from . import foreign, gpu_fallback, intake, recorded
from .array import is_pending, is_stored, ndarray, plain, plain_view, view_of
from .building import operand, write
from .containers import Conversion, arrays_in, with_array_likes
from .reading import export, materialise, read
from .small import NUMBERS, computed_part
from .threaded.table import THREADED

_NO_ARRAYS = NUMBERS | {str, slice, type, type(None), type(...)}
_FLAT = _NO_ARRAYS | {ndarray, numpy.ndarray}


class _Call:
    """The arrays that go into one call, so that what comes out can be matched with them."""

    __slots__ = ("copies", "device", "largest", "passed")

    def __init__(self) -> None:
        self.passed: list[tuple[HostArray, Any]] = []  # what NumPy got, and what the caller gave
        self.largest = 0
        self.device: str | None = None  # of the results
        self.copies: list[tuple[HostArray, ndarray]] = []  # of arrays that have to stay on their GPU

    def writable(self, array: ndarray) -> HostArray:
        host = export(array)
        if array._host is None and array._writeable and not host.flags.writeable:
            host = host.copy("K")
            self.copies.append((host, array))
        return host

    def lend(self, get: Callable[[ndarray], HostArray]) -> Callable[[Any], HostArray]:
        def convert(array: Any) -> HostArray:
            ours = foreign.share(array) if foreign.is_cupy(array) else array
            host = get(ours) if type(ours) is ndarray else array
            if is_stored(ours):
                self.device = devices.chosen_by((self.device, ours.device))
            self.passed.append((host, array))
            self.largest = max(self.largest, host.size)
            return host

        return convert

    def wrap(self, host: Any, first_argument: Any = None) -> Any:
        if type(host) is not numpy.ndarray:
            return host
        if host.size > self.largest:
            self.largest = host.size
        for given, original in self.passed:
            if host is given:  # a NumPy array in any later place is an `out`, and comes back as it is
                return plain(host) if host is first_argument else original
        if host.base is not None:
            root = intake.root_of(host)
            for given, original in self.passed:
                if intake.root_of(given) is root:
                    return _join(host, original)
        return plain(host) if host.size < settings.eager_below else intake.adopt(host, self.device)


def _join(host: HostArray, parent: Any) -> ndarray:
    """A view that NumPy made of an argument. If it is no `View`, it stays plain, as a live export."""
    if type(parent) is not ndarray:
        return plain(host)
    buffer = parent._storage.node.buffer if parent._host is None else None
    if (
        buffer is not None
        and buffer.flat is not None
        and host.size
        and (view := buffer.view_of(host)) is not None
    ):
        array = view_of(parent, view)
        array._writeable = intake.is_writeable(host)
        return array
    return plain_view(parent, host)


def _at_hand(array: ndarray, is_only_read: bool) -> HostArray | None:
    """The memory of a stored array, if it is on the host and would stay in place for an export."""
    if is_only_read and (host := computed_part(array)) is not None:
        return host
    buffer = array._storage.node.buffer
    if buffer is None or buffer.flat is None or array._storage.node.device != CPU:
        return None
    if is_only_read:
        return read(array)
    with lock:
        return None if array._storage.writable_buffer() is None else export(array)


def _hosts(values: Iterable[Any], state: _Call, writes_from: int, depth: int = 2) -> list[Any] | None:
    """The values as NumPy takes them, if no array must be computed or moved, and no list written back."""
    hosts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is ndarray or kind is numpy.ndarray:
            host = value._host if kind is ndarray else value
            if host is None:
                if (host := _at_hand(value, len(hosts) < writes_from)) is None:
                    return None
                state.device = CPU
            state.passed.append((host, value))
            if host.size > state.largest:
                state.largest = host.size
            value = host
        elif kind is list and _NO_ARRAYS.issuperset(map(type, value)):
            pass
        elif depth and (kind is tuple or (kind is list and len(hosts) < writes_from)):
            items = _hosts(value, state, len(value) if len(hosts) < writes_from else 0, depth - 1)
            if items is None:
                return None
            # A list that needs no change stays itself, since an array of objects may keep it.
            if kind is tuple or any(map(operator.is_not, items, value)):
                value = kind(items)
        elif kind not in _NO_ARRAYS and not isinstance(value, numpy.dtype):
            return None
        hosts.append(value)
    return hosts


def _computes_all(values: Sequence[Any]) -> bool:
    """Do what the long way would do first, for several arrays with nothing but plain values beside them."""
    ours = [value for value in values if type(value) is ndarray and value.size]
    if len(ours) < 2 or not any(map(is_pending, ours)) or not _FLAT.issuperset(map(type, values)):
        return False
    materialise(ours)
    return True


def _call_on_exports(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    writes_from: int,
    state: _Call,
) -> Any:
    conversion = Conversion()
    reader, writer = state.lend(read), state.lend(state.writable)
    ours = [array for array in arrays_in([*args, *kwargs.values()]) if type(array) is ndarray and array.size]
    if len(ours) > 1:
        materialise(ours)
    # Exports come first: one may move an array that is also read.
    named = {"out": conversion.map(kwargs["out"], writer)} if "out" in kwargs else {}
    written = [conversion.map(value, writer) for value in args[writes_from:]]
    for name in kwargs.keys() - named.keys():
        named[name] = conversion.map(kwargs[name], reader if writes_from else writer)
    inputs = [conversion.map(value, reader) for value in args[:writes_from]]
    answer = with_array_likes(function, [*inputs, *written], {name: named[name] for name in kwargs})
    for host, array in state.copies:
        if host.size:
            write(array, operand(plain(host), host.dtype, at_once=True))
            materialise([array])
    conversion.write_back(state.wrap)
    return answer


def call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], writes_from: int = 0
) -> Any:
    """Call a function of NumPy's, and count it if any array is large.

    It may write to, keep or return a view of `out` and of the arguments from position `writes_from` on.
    Those are exported. The others are only read, which needs no copy when pending work shares them.
    """
    if not settings.eager_below and recorded.involves_recorded(args, kwargs):
        return recorded.call(functools.partial(call, writes_from=writes_from), function, args, kwargs)
    if devices.has_gpu() and (answer := gpu_fallback.attempt(function, args, kwargs)) is not None:
        counters.count_fallback(function)
        return answer
    state, run = _Call(), THREADED.get(function, function)
    values = [*args, *kwargs.values()] if kwargs else args
    hosts = _hosts(values, state, min(writes_from, len(args)))
    if hosts is None and _computes_all(values):
        hosts = _hosts(values, state := _Call(), min(writes_from, len(args)))
    if hosts is None:
        state = _Call()
        answer = _call_on_exports(run, args, kwargs, writes_from, state)
    elif kwargs:
        answer = run(*hosts[: len(args)], **dict(zip(kwargs, hosts[len(args) :])))
    else:
        answer = run(*hosts)
    first = args[0] if args and "out" not in kwargs else None
    if type(answer) is numpy.ndarray:
        answer = state.wrap(answer, first)
    elif type(answer) not in _NO_ARRAYS:
        answer = Conversion().map(answer, lambda host: state.wrap(host, first))
    if state.largest and state.largest >= settings.eager_below:
        counters.count_fallback(function)
    return answer

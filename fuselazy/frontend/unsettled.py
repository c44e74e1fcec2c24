"""An array whose shape or memory is not known yet. Any look at its slots settles it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..graph.nodes import lock
from .array import ndarray

_KINDS: set[type] = set()  # a look into it is quicker than `isinstance`
_ALL_KINDS: set[type] = {ndarray}

STATE = vars(ndarray)["_base"]  # the slot that meanwhile holds what it stands for
_set_state = STATE.__set__
_OTHER_SLOTS = {
    name: vars(ndarray)[name] for name in ndarray.__slots__ if name not in ("__weakref__", "_base")
}

_Kind = TypeVar("_Kind", bound="Unsettled")


class Unsettled(ndarray):
    """Another thread may settle it at any moment, so its methods are called through the class."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        _KINDS.add(cls)
        _ALL_KINDS.add(cls)

    def settle(self) -> ndarray:
        """Become an ordinary array."""
        raise NotImplementedError

    def current(self) -> ndarray:
        """An ordinary array with its present values, only to be read."""
        return settled(self)

    @staticmethod
    def through(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """An elementwise function of inputs that include such an array, or None if it must settle."""
        raise NotImplementedError


def standing_for(kind: type[_Kind], state: Any) -> _Kind:
    """Not a class method, since a look into our classes goes through Python."""
    array = object.__new__(kind)
    _set_state(array, state)
    return array


def become(unsettled: Unsettled, array: ndarray) -> ndarray:
    """Take over the fields of an ordinary array, unless another thread has been quicker."""
    with lock:
        if type(unsettled) in _KINDS:
            for name, slot in _OTHER_SLOTS.items():  # hidden until the class changes
                if hasattr(array, name):
                    slot.__set__(unsettled, getattr(array, name))
            unsettled.__class__, unsettled._base = ndarray, array._base  # type: ignore[assignment]
    return unsettled


def _settling(field: str) -> property:
    return property(
        lambda self: getattr(settled(self), field), lambda self, value: setattr(settled(self), field, value)
    )


for _field in ndarray.__slots__:
    if not _field.startswith("__"):
        setattr(Unsettled, _field, _settling(_field))


def is_unsettled(value: Any) -> bool:
    return type(value) in _KINDS


def has_unsettled(values: Sequence[Any]) -> bool:
    return not _KINDS.isdisjoint(map(type, values))


def is_ours(value: Any) -> bool:
    """Whether it is one of our arrays, settled or not."""
    return type(value) in _ALL_KINDS


def settled(value: Any) -> Any:
    kind: Any = type(value)
    return kind.settle(value) if kind in _KINDS else value


def current(value: Any) -> Any:
    kind: Any = type(value)
    return kind.current(value) if kind in _KINDS else value


def through_unsettled(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """The result of an elementwise function, if its unsettled inputs can stay so, and else None."""
    kind: Any = next((kind for kind in map(type, inputs) if kind in _KINDS), None)
    return None if kind is None else kind.through(function, inputs)

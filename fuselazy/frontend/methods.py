"""The array's methods, operators and protocols. `install` puts them on the class."""

import contextlib
import copy as copying
import functools
import importlib
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy

from ..gradients.history import no_derivative
from ..settings import settings
from . import (
    assigning,
    elementwise,
    fallback,
    functions,
    manipulation,
    placement,
    subscripts,
    ufuncs,
)
from .array import is_recorded, ndarray, plain, plain_view, stand_in, view_of
from .converting import as_buffer, as_numpy
from .creation import CREATORS
from .flags import flags_of
from .flat import Flat
from .operators import OPERATORS
from .pandas_masks import pandas_type
from .parts import part_getter
from .reading import export, is_last_view, read
from .recorded import detached
from .reductions import REDUCTIONS, reduction
from .routines.table import ROUTINES, or_else
from .subclasses import CLASS_ATTRIBUTES
from .unsettled import is_ours

# These methods neither write to the array nor return a view of it.
_READING_METHODS = """
    argpartition argsort choose compress cumprod cumsum dot dump dumps nonzero repeat searchsorted take trace
""".split()


def _eager_method(name: str) -> Callable[..., Any]:
    method, reads = getattr(numpy.ndarray, name), name in _READING_METHODS
    return lambda *args, **kwargs: fallback.call(method, args, kwargs, int(reads))


def _if_stored(name: str, lazy: Callable[..., Any]) -> Callable[..., Any]:
    """A method that makes views, and that NumPy can do on a plain array."""
    eager = getattr(numpy.ndarray, name)

    def method(self: ndarray, /, *args: Any, **kwargs: Any) -> Any:
        if self._host is None:
            return lazy(self, *args, **kwargs)
        host = eager(self._host, *args, **kwargs)
        return self if host is self._host else plain(host) if host.base is None else plain_view(self, host)

    return method


def _if_large(name: str, lazy: Callable[..., Any]) -> Callable[..., Any]:
    """A method that copies."""
    eager = getattr(numpy.ndarray, name)

    def method(self: ndarray, /, *args: Any, **kwargs: Any) -> Any:
        if self._host is None or self._host.size >= settings.eager_below:
            return lazy(self, *args, **kwargs)
        host = eager(self._host, *args, **kwargs)
        return self if host is self._host else plain(host)

    return method


def _statistic(name: str) -> Callable[..., Any]:
    """NumPy writes these in Python, with tests for its own class, so no option may stay one of our arrays."""
    usual, eager = reduction(name), getattr(numpy.ndarray, name)

    def method(self: ndarray, /, *args: Any, **kwargs: Any) -> Any:
        if self._host is not None and ndarray in (type(kwargs.get("where")), type(kwargs.get("mean"))):
            return fallback.call(eager, (self, *args), kwargs, 3)
        return usual(self, *args, **kwargs)

    return method


def _values(array: ndarray, function: Callable[..., Any]) -> Any:
    if array._host is not None:
        return array._host
    if is_recorded(array) and function not in (repr, str, format, operator.contains, bool, int):
        raise no_derivative(f"{function.__name__}()")
    return read(detached(array))


def _of_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that only looks at the values, and returns no array."""
    return lambda self, /, *args, **kwargs: function(_values(self, function), *args, **kwargs)


def _of_one_value(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A conversion to a Python scalar. With any other size it fails, and needs no values."""
    return lambda self: function(
        _values(self, function) if self._host is not None or self.size == 1 else stand_in(self)
    )


def _round(self: Any, ndigits: Any = None) -> Any:
    """NumPy's arrays have none. But a recorded 0-d array stands for a NumPy scalar, which has."""
    if not is_recorded(self) or self.ndim:
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    return round(read(detached(self)).item()) if ndigits is None else self.round(ndigits)


def _exported(name: str) -> property:
    return property(
        lambda self: getattr(export(self), name), lambda self, value: setattr(export(self), name, value)
    )


def _part(name: str) -> property:
    return property(part_getter(name), _exported(name).fset)


def _become(array: ndarray, other: ndarray) -> None:
    for field in ("_base", "_storage", "_view", "_window", "_writeable", "_host"):
        if hasattr(other, field):
            setattr(array, field, getattr(other, field))
        elif hasattr(array, field):
            delattr(array, field)


def _set_shape(self: ndarray, shape: Any) -> None:
    if self._host is not None:
        self._host = self._host.view()  # the NumPy array may be someone else's too
        self._host.shape = shape
        return
    shape = stand_in(self).reshape(shape).shape
    try:
        self._view = manipulation.reshape(self, shape, copy=False)._view
    except ValueError:
        raise AttributeError(
            "Incompatible shape for in-place modification. "
            "Use `.reshape()` to make a copy with the desired shape."
        ) from None


def _set_dtype(self: ndarray, dtype: Any) -> None:
    _become(self, plain(export(self).view(dtype)))


def _resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
    if self._host is not None and not hasattr(self, "_storage") and self._host.flags.owndata:
        return self._host.resize(*shape, refcheck=refcheck)
    if not self.flags.forc:
        raise ValueError("resize only works on single-segment arrays")
    resized = read(self).copy("A")
    resized.resize(*shape, refcheck=False)
    if resized.size == self.size:
        return _become(self, self.reshape(resized.shape, order="A"))
    if self.base is not None:
        raise ValueError("cannot resize this array: it does not own its data")
    if refcheck and hasattr(self, "_storage") and not is_last_view(self):
        raise ValueError(
            "cannot resize an array that references or is referenced by another array in this way"
        )
    return _become(self, CREATORS["asarray"](resized))


def _setflags(self: ndarray, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        flags_of(self).writeable = write
    if align is not None or uic is not None:
        export(self).setflags(align=align, uic=uic)


def _fill(self: ndarray, value: Any) -> None:
    if self._host is not None:
        return self._host.fill(value)
    if is_recorded(value) and not value.ndim:
        return assigning.setitem(self, ..., value)
    cell = numpy.empty((), self.dtype)
    cell.fill(value)
    return assigning.setitem(self, ..., cell)


def _view(self: ndarray, *args: Any, **kwargs: Any) -> Any:
    args = tuple([each for each in args if each is not ndarray])  # asks for the class that it has anyway
    kwargs = {name: each for name, each in kwargs.items() if each is not ndarray}
    if self._host is None and not args and not kwargs:
        return view_of(self, self._view)
    return fallback.call(numpy.ndarray.view, (self, *args), kwargs)


def _matrix_transpose(self: Any) -> Any:
    if self.ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return self.swapaxes(-1, -2)


def _array_ufunc(self: ndarray, ufunc: numpy.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    return ufuncs.call_method(ufunc, method, args, kwargs)


def _array_wrap(self: ndarray, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
    wrapped = array if type(array) is ndarray else plain(numpy.asarray(array))
    return read(wrapped)[()] if return_scalar and not wrapped.shape else wrapped


def _array_namespace(self: ndarray, /, *, api_version: str | None = None) -> types.ModuleType:
    if api_version is not None:
        numpy.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
    return importlib.import_module("fuselazy.array_api")


def _new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """A subclass's own `__new__` may name ours."""
    create = numpy.ndarray if cls is ndarray else functools.partial(numpy.ndarray.__new__, cls)
    return fallback.call(create, args, kwargs)


def _set_state(self: ndarray, state: Any, /) -> None:
    host = numpy.empty(0)
    host.__setstate__(state)
    _become(self, plain(host))


def _deepcopy(self: Any, memo: dict[int, Any]) -> ndarray:
    return self.copy("K") if self._host is None else plain(copying.deepcopy(self._host, memo))


def _reduce(self: ndarray) -> tuple[Any, ...]:
    values = read(self).view()
    values.flags.writeable = False  # it is our memory, and a write would go behind the graph's back
    return importlib.import_module("fuselazy").asarray, (values,)


def _delete_item(self: ndarray, key: Any) -> None:
    raise ValueError("cannot delete array elements")


def _members() -> dict[str, Any]:
    views = ("reshape", "transpose", "swapaxes", "squeeze", "ravel", "flatten")
    return {
        **{
            name: _eager_method(name)
            for name, member in vars(numpy.ndarray).items()
            if callable(member) and name[0] != "_"
        },
        **OPERATORS,
        **{
            name: or_else(ROUTINES[f"ndarray.{name}"], _eager_method(name))
            for name in vars(numpy.ndarray)
            if f"ndarray.{name}" in ROUTINES
        },
        **{name: reduction(name) for name in REDUCTIONS if hasattr(numpy.ndarray, name)},
        **{name: _statistic(name) for name in ("mean", "var", "std")},
        **{name: _if_stored(name, getattr(manipulation, name)) for name in views},
        **{name: _if_large(name, getattr(manipulation, name)) for name in ("astype", "copy")},
        **{
            name: _of_values(getattr(numpy.ndarray, name)) for name in ("item", "tolist", "tobytes", "tofile")
        },
        **{f"__{f.__name__}__": _of_values(f) for f in (repr, str, format, operator.contains)},
        **{f"__{f.__name__}__": _of_one_value(f) for f in (bool, int, float, complex, operator.index)},
        **{name: _exported(name) for name in ("data", "ctypes")},
        "flat": property(Flat, _exported("flat").fset),
        **{name: _part(name) for name in ("real", "imag")},
        "shape": vars(ndarray)["shape"].setter(_set_shape),
        "dtype": vars(ndarray)["dtype"].setter(_set_dtype),
        "_set_shape": _set_shape,  # by which NumPy's own code avoids a deprecation, from 2.5 on
        "_set_dtype": _set_dtype,
        "flags": property(flags_of),
        "T": property(lambda self: self.transpose()),
        "mT": property(_matrix_transpose),
        "_typ": property(pandas_type),
        "clip": elementwise.clip,
        "fill": _fill,
        "resize": _resize,
        "setflags": _setflags,
        "to_device": placement.to_device,
        "view": _view,
        "__cuda_array_interface__": property(placement.cuda_array_interface),
        "__dlpack__": placement.dlpack,
        "__dlpack_device__": placement.dlpack_device,
        "__new__": staticmethod(_new),
        "__class_getitem__": classmethod(types.GenericAlias),
        "__hash__": None,
        "__round__": _round,
        "__bytes__": _of_values(numpy.ndarray.tobytes),
        "__buffer__": as_buffer,  # Python calls it from 3.12 on
        "__getitem__": subscripts.getitem,
        "__setitem__": subscripts.setitem,
        "__delitem__": _delete_item,
        "__iter__": subscripts.iterate,
        "__copy__": lambda self: self.copy("K"),
        "__deepcopy__": _deepcopy,
        "__reduce__": _reduce,
        "__array__": as_numpy,
        "__setstate__": _set_state,
        "__sizeof__": lambda self: object.__sizeof__(self) + self.nbytes * (self.base is None),
        "__array_priority__": 0.0,
        "__array_finalize__": lambda self, obj, /: None,
        "__array_wrap__": _array_wrap,
        "__array_namespace__": _array_namespace,
        "__array_ufunc__": _array_ufunc,
        "__array_function__": functions.array_function,
    }


def _for_either_class(ours: Callable[..., Any], numpys: Callable[..., Any]) -> Callable[..., Any]:
    """`ndarray.sum` and its kind, which must take all that `isinstance` calls an `ndarray`."""

    @functools.wraps(numpys, updated=())
    def unbound(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (ours if is_ours(self) else numpys)(self, *args, **kwargs)

    unbound.__module__ = "fuselazy"
    return unbound


def install() -> None:
    """Set the members, with NumPy's names, signatures and docstrings."""
    for name, member in (vars(ndarray) | _members()).items():
        numpys = vars(numpy.ndarray).get(name)
        if isinstance(member, property):
            member = property(member.fget, member.fset, doc=numpys and numpys.__doc__)
        elif isinstance(member, types.FunctionType) and callable(numpys):
            if not name.startswith("_"):
                functools.update_wrapper(member, numpys, ("__name__", "__qualname__", "__doc__"), ())
            CLASS_ATTRIBUTES[name] = _for_either_class(member, numpys)
        setattr(ndarray, name, member)
    ndarray.__doc__ = numpy.ndarray.__doc__
    with contextlib.suppress(ValueError):  # it has none before NumPy 2.4
        CLASS_ATTRIBUTES["__signature__"] = inspect.signature(numpy.ndarray)

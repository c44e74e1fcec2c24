"""The reductions, composed from the table of reducers as NumPy composes them from its ufuncs."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from ..graph import build, stacks
from ..graph.build import Operand
from ..graph.maps import integer
from ..graph.reducers import reducer_for
from ..graph.regrouping import along_pairs
from ..graph.terms import BOOL, FLOAT16, FLOAT32, FLOAT64, FUSED_DTYPES, INT64, DType, part_dtype
from ..graph.views import Shape, contiguous
from ..runtime.flush import compute
from . import fallback
from .array import ndarray, plain
from .building import (
    as_array,
    as_input,
    can_change,
    check_writeable,
    compute_now,
    errors_are_trapped,
    keep_bounded,
    operand,
    result_or_number,
    wants_kernel,
    write,
)
from .operands import as_tuple, broadcasts_to, checked_axes, named_arguments
from .small import small_host

MAX_LINES = 1 << 20  # of pairs, for each of which a search may store its best


class Request(NamedTuple):
    axes: Shape
    keepdims: bool
    dtype: DType  # of the result
    asked: DType | None  # the `dtype` argument
    length: int  # the elements in each result
    ddof: float
    mask: Operand | None = None  # in the shape of the array
    initial: Any = None  # a NumPy scalar


def _masked(x: Operand, ask: Request, neutral: Any) -> Operand:
    """With a value that changes nothing in the places that the mask leaves out."""
    if ask.mask is None:
        return x
    filler = build.scalar(numpy.asarray(neutral).astype(ask.dtype))
    return build.apply("where", (BOOL, *[ask.dtype] * 3), [ask.mask, x, filler])


def _reduced(name: str, x: Operand, ask: Request) -> Operand:
    return stacks.reduce(reducer_for(name, ask.dtype).name, ask.dtype, x, ask.axes, ask.keepdims)


def _direct(name: str, operation: str, identity: float | None) -> Callable[[Operand, Request], Operand]:
    """With no identity, a mask comes with an initial value, which may be taken in any number of times."""

    def compose(x: Operand, ask: Request) -> Operand:
        total = _reduced(name, _masked(x, ask, ask.initial if identity is None else identity), ask)
        if ask.initial is None:
            return total
        return build.apply(operation, (ask.dtype,) * 3, [build.scalar(ask.initial), total])

    return compose


def _position_among_pairs(extreme: str, x: Operand, axis: int, keepdims: bool) -> Operand | None:
    """Each line along the axis has its own best, and the first of those that tie for the lead wins."""
    dtype, whole = x[0].form.dtype, contiguous(x[1].shape)
    axes = tuple(range(len(whole.shape)))
    bests, places = (build.reduce(name, dtype, x, (axis,), True) for name in (extreme, f"arg{extreme}"))
    if bests[0].is_expansion or bests[1].size > MAX_LINES:
        return None
    compute([bests[0], places[0]])  # in one pass; left to the planner, the places would take a second
    starts = build.positions(whole.size)[0], whole._replace(shape=bests[1].shape)
    steps = build.apply("multiply", (INT64,) * 3, [places, integer(whole.strides[axis])])
    flat = build.apply("add", (INT64,) * 3, [starts, steps])
    ties = build.apply(
        "equal", (dtype, dtype, BOOL), [bests, build.reduce(extreme, dtype, bests, axes, True)]
    )
    is_nan = build.apply("not_equal", (dtype, dtype, BOOL), [bests, bests])
    sides = [build.apply("bitwise_or", (BOOL,) * 3, [ties, is_nan]), flat, integer(whole.size)]
    return build.reduce("min", INT64, build.apply("where", (BOOL, *[INT64] * 3), sides), axes, keepdims)


def _position(extreme: str) -> Callable[[Operand, Request], Operand]:
    def compose(x: Operand, ask: Request) -> Operand:
        node = x[0]
        is_plain = node.is_expansion and not node.is_recorded and node.form.dtype.kind != "c"
        first = along_pairs(*x, ask.axes) if is_plain else ()
        staged = _position_among_pairs(extreme, x, first[0], ask.keepdims) if first else None
        return staged or stacks.reduce(f"arg{extreme}", node.form.dtype, x, ask.axes, ask.keepdims)

    return compose


_sum = _direct("sum", "add", 0)


def _prod(x: Operand, ask: Request) -> Operand:
    """An initial value joins the first element. Last, it could not keep the product from overflowing."""
    if ask.initial is None or ask.dtype.kind not in "fc":
        return _direct("prod", "multiply", 1)(x, ask)
    x, wide = _masked(x, ask, 1), numpy.promote_types(ask.dtype, FLOAT32)
    x, shape = build.copy(x, ask.dtype, x[1]), x[1].shape
    lengths = tuple([n if axis in ask.axes else 1 for axis, n in enumerate(shape)])
    places = build.positions(ask.length)[0], contiguous(lengths)
    started = build.apply("multiply", (wide,) * 3, [build.scalar(ask.initial), x])
    factors = build.apply("where", (BOOL, wide, wide, wide), [places, x, started], x[1])
    total = _reduced("prod", factors, ask._replace(dtype=wide))
    return build.copy(total, ask.dtype, total[1])


def _divided(total: Operand, ask: Request, ddof: float = 0) -> Operand:
    """By the number of elements. That is an int64 in NumPy, which therefore divides in doubles."""
    count = build.scalar(numpy.float64(ask.length - ddof))
    if ask.mask is not None:
        count = _reduced("sum", ask.mask, ask._replace(dtype=INT64))
        if ddof:
            count = build.apply("subtract", (FLOAT64,) * 3, [count, build.scalar(numpy.float64(ddof))])
            count = build.apply("maximum", (FLOAT64,) * 3, [count, build.scalar(numpy.float64(0))])
    wide = numpy.promote_types(total[0].form.dtype, FLOAT64)
    quotient = build.apply("divide", (wide,) * 3, [total, count], total[1])
    return build.copy(quotient, total[0].form.dtype, quotient[1])


def _mean(x: Operand, ask: Request) -> Operand:
    is_widened = ask.dtype == FLOAT16 and ask.asked is None
    mean = _divided(_sum(x, ask._replace(dtype=FLOAT32) if is_widened else ask), ask)
    return build.copy(mean, ask.dtype, mean[1]) if is_widened else mean


def _var(x: Operand, ask: Request) -> Operand:
    dtype = x[0].form.dtype
    of_mean = ask._replace(
        keepdims=True, dtype=dtype if dtype.kind == "c" and ask.asked is None else ask.dtype
    )
    wide = numpy.promote_types(dtype, ask.dtype)
    deviation = build.apply("subtract", (wide,) * 3, [x, _divided(_sum(x, of_mean), of_mean)])
    real = part_dtype(wide)
    if wide == real:
        square = build.apply("square", (real, real), [deviation])
    else:
        parts = [build.apply(name, (wide, real), [deviation]) for name in ("real", "imag")]
        square = build.apply("add", (real,) * 3, [build.apply("square", (real, real), [p]) for p in parts])
    return _divided(_sum(square, ask), ask, ask.ddof)


def _std(x: Operand, ask: Request) -> Operand:
    return build.apply("sqrt", (ask.dtype, ask.dtype), [_var(x, ask)])


def _count_nonzero(x: Operand, ask: Request) -> Operand:
    return _sum(build.copy(x, BOOL, x[1]), ask)


class Reduction(NamedTuple):
    compose: Callable[[Operand, Request], Operand]
    parameters: tuple[str, ...]  # the positional ones that a kernel can honour
    kinds: str = "biufc"  # of the result
    keywords: tuple[str, ...] = ("keepdims", "where")


_WITH_DTYPE = ("axis", "dtype", "out", "keepdims")
_WITH_INITIAL = (*_WITH_DTYPE, "initial", "where")
_WITHOUT_DTYPE = ("axis", "out", "keepdims", "initial", "where")
_WITH_DDOF = ("axis", "dtype", "out", "ddof", "keepdims")

# The `reduce` methods, by the names of their ufuncs.
UFUNC_REDUCTIONS = {
    "add": Reduction(_sum, _WITH_INITIAL),
    "multiply": Reduction(_prod, _WITH_INITIAL),
    **{
        operation: Reduction(_direct(name, operation, identity), _WITH_INITIAL, kinds)
        for operation, name, identity, kinds in [
            ("minimum", "min", None, "biufc"),
            ("maximum", "max", None, "biufc"),
            ("fmin", "fmin", None, "biuf"),
            ("fmax", "fmax", None, "biuf"),
            ("logaddexp", "logsumexp", -math.inf, "f"),
            ("logical_and", "min", 1, "b"),
            ("logical_or", "max", 0, "b"),
            ("logical_xor", "xor", 0, "b"),
            ("bitwise_and", "and", -1, "biu"),
            ("bitwise_or", "or", 0, "biu"),
            ("bitwise_xor", "xor", 0, "biu"),
        ]
    },
}

REDUCTIONS = {
    "sum": UFUNC_REDUCTIONS["add"],
    "prod": UFUNC_REDUCTIONS["multiply"],
    "mean": Reduction(_mean, _WITH_DTYPE, "fc"),
    "var": Reduction(_var, _WITH_DDOF, "f"),
    "std": Reduction(_std, _WITH_DDOF, "f"),
    "min": UFUNC_REDUCTIONS["minimum"]._replace(parameters=_WITHOUT_DTYPE),
    "max": UFUNC_REDUCTIONS["maximum"]._replace(parameters=_WITHOUT_DTYPE),
    "all": UFUNC_REDUCTIONS["logical_and"]._replace(parameters=_WITH_DTYPE),
    "any": UFUNC_REDUCTIONS["logical_or"]._replace(parameters=_WITH_DTYPE),
    "argmin": Reduction(_position("min"), ("axis", "out"), keywords=("keepdims",)),
    "argmax": Reduction(_position("max"), ("axis", "out"), keywords=("keepdims",)),
    "count_nonzero": Reduction(_count_nonzero, ("axis",), keywords=("keepdims",)),
}
_ROWS = REDUCTIONS | UFUNC_REDUCTIONS


def _numpy_version(name: str) -> Callable[..., Any]:
    if name in UFUNC_REDUCTIONS:
        return getattr(numpy, name).reduce
    return getattr(numpy.ndarray, name, None) or getattr(numpy, name)


@functools.lru_cache(maxsize=1024, typed=True)
def _resolve(name: str, dtype: DType, ndim: int, axis: Any, asked: str | None) -> tuple[Shape, DType]:
    """The axes and the result's dtype, from a trial on one element, which also raises NumPy's errors."""
    options = {} if asked is None else {"dtype": asked}
    trial = _numpy_version(name)(numpy.ones((1,) * ndim, dtype), axis=axis, keepdims=True, **options)
    return tuple(sorted(checked_axes(axis, ndim))), trial.dtype


def _request(name: str, given: DType, shape: Shape, /, **options: Any) -> Request | None:
    """What is asked for, but for the mask, if a kernel can do it."""
    row = _ROWS[name]
    axis, ddof, initial = options.get("axis"), options.get("ddof", 0), options.get("initial")
    if (
        not options.keys() <= {*row.parameters, *row.keywords}
        or not isinstance(options.get("keepdims", False), bool | int | numpy.bool)
        or not isinstance(ddof, int | float | numpy.integer)
        or not isinstance(options.get("initial", 0), int | float | complex | numpy.number | numpy.bool)
        or not all(isinstance(each, int | numpy.integer | None) for each in as_tuple(axis))
    ):
        return None
    asked = None if options.get("dtype") is None else numpy.dtype(options["dtype"])
    if given.kind == "c" and asked is not None and asked.kind != "c":
        return None  # NumPy warns of it
    axes, dtype = _resolve(name, given, len(shape), axis, None if asked is None else asked.str)
    count = math.prod([shape[each] for each in axes])
    if dtype not in FUSED_DTYPES or dtype.kind not in row.kinds or not count > ddof:
        return None
    if initial is not None:  # as NumPy converts it, or refuses to
        initial = numpy.maximum.reduce(numpy.empty(0, dtype), initial=initial)
    return Request(axes, bool(options.get("keepdims")), dtype, asked, count, float(ddof), None, initial)


_usual_request = functools.lru_cache(maxsize=256, typed=True)(_request)
_USUAL_OPTIONS = frozenset([int, bool, type(None)])


def _mask_operand(name: str, array: ndarray, where: Any, ask: Request, at_once: bool) -> Operand | None:
    """None if NumPy has to do the reduction, or has an error to raise."""
    mask = as_input(where)
    if getattr(mask, "dtype", "") != BOOL or not broadcasts_to(mask.shape, array.shape):
        return None
    if ask.initial is None and name in ("min", "max", "minimum", "maximum", "fmin", "fmax"):
        return None
    if ask.dtype.kind == "c" and name in ("prod", "multiply"):
        return None  # a factor of 1 would turn an infinity's other part into NaN
    node, view = operand(mask, BOOL, at_once)
    return node, view.broadcast(array.shape)


def answer_with(value: Operand, at_once: bool) -> Any:
    if at_once:
        compute_now(value[0])
    return result_or_number(value)


def _lazy(name: str, array: ndarray, options: dict[str, Any]) -> Any:
    if as_input(array) is None or not wants_kernel([array]) or errors_are_trapped():
        return None
    request = _usual_request if _USUAL_OPTIONS.issuperset(map(type, options.values())) else _request
    ask, out = request(name, array.dtype, array.shape, **options), options.get("out")
    if ask is None:
        return None
    at_once = can_change(array)
    if options.get("where", True) is not True:
        ask = ask._replace(mask=_mask_operand(name, array, options["where"], ask, at_once))
        if ask.mask is None:
            return None
    value = _ROWS[name].compose(operand(array, array.dtype, at_once), ask)
    dtype = ask.dtype
    del ask  # or its mask would count as live
    if out is None:
        return answer_with(value, at_once)
    if type(out) is not ndarray or (out.shape, out.dtype) != (value[1].shape, dtype):
        return None
    if at_once:
        compute_now(value[0])
    check_writeable(out, "output array")
    keep_bounded(out)
    write(out, value)
    return out


def lazy_reduce(ufunc: numpy.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    """`ufunc.reduce(array, ...)`, or None."""
    name = ufunc.__name__
    options = named_arguments(("array", *_WITH_INITIAL), args, kwargs)
    if name not in UFUNC_REDUCTIONS or ufunc is not getattr(numpy, name):
        return None
    if options is None or type(options.get("array")) not in (ndarray, numpy.ndarray):
        return None
    if type(options.get("out")) is tuple and len(options["out"]) == 1:
        (options["out"],) = options["out"]
    return _lazy(name, as_array(options.pop("array")), {"axis": 0, **options})


def reduction(name: str) -> Callable[..., Any]:
    """The method of that name."""
    parameters, eager = REDUCTIONS[name].parameters, _numpy_version(name)
    first_written = 1 + parameters.index("out") if "out" in parameters else 2

    def method(self: ndarray, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 and kwargs.get("out") is None and (host := small_host(self)) is not None:
            answer = eager(host, *args, **kwargs)
            return plain(answer) if type(answer) is numpy.ndarray else answer
        options = named_arguments(parameters, args, kwargs)
        answer = None if options is None else _lazy(name, self, options)
        return fallback.call(eager, (self, *args), kwargs, first_written) if answer is None else answer

    return method

"""`LazyTensor`: KeOps' names and checks, over formulas."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy

from ..frontend.building import host_values
from ..graph.operations import SPECIAL_POWERS
from ..graph.terms import DType
from ..graph.views import Shape
from . import _arrays, _formulas, _reductions, _segments, _solver
from ._formulas import NUMBERS, ON_I, ON_J, PARAMETER, Formula, Variable
from ._options import check_names, check_six
from ._routines import Routine
from ._segments import Segments
from .cluster import swap_axes


def _lazy(value: Any) -> "LazyTensor":
    return value if isinstance(value, LazyTensor) else LazyTensor(value)


def _same_ranges(first: Any, second: Any) -> bool:
    check_six(first)
    check_six(second)
    return all(numpy.array_equal(host_values(a), host_values(b)) for a, b in zip(first, second))


def _inherited(sources: Sequence["LazyTensor"]) -> dict[str, Any]:
    """The ranges and the backend, where one of the sources has them."""
    found = {}
    for name, same in (("ranges", _same_ranges), ("backend", operator.eq)):
        given = [value for source in sources if (value := getattr(source, name)) is not None]
        if given:
            if not all(value is given[0] or same(value, given[0]) for value in given):
                raise ValueError(f"the operands disagree on their {name}")
            found[name] = given[0]
    return found


def _derived(formula: Formula, sources: Sequence["LazyTensor"] = ()) -> "LazyTensor":
    tensor = object.__new__(LazyTensor)
    vars(tensor).update(_inherited(sources), _formula=formula)
    return tensor


def _made(make: Callable[..., Segments], operands: Sequence["LazyTensor"], width: int) -> "LazyTensor":
    return _derived(Formula(make, [operand._formula for operand in operands], width), operands)


def _apply(name: str, *values: Any) -> "LazyTensor":
    operands = list(map(_lazy, values))
    return _derived(_formulas.elementwise(name, *[operand._formula for operand in operands]), operands)


def _positions(count: int) -> "LazyTensor":
    return _made(functools.partial(_segments.positions, count), [], count)


def _unary(name: str) -> Callable[["LazyTensor"], "LazyTensor"]:
    return lambda self: _apply(name, self)


def _binary(name: str) -> Callable[["LazyTensor", Any], "LazyTensor"]:
    return lambda self, other: _apply(name, self, other)


def _reflected(name: str) -> Callable[["LazyTensor", Any], "LazyTensor"]:
    return lambda self, other: _apply(name, other, self)


def _outer(name: str) -> Callable[["LazyTensor", Any], "LazyTensor"]:
    def method(self: "LazyTensor", other: Any) -> "LazyTensor":
        other = _lazy(other)
        return _made(functools.partial(_segments.outer, name), [self, other], self.ndim * other.ndim)

    return method


def _over_features(tensor: "LazyTensor", name: str) -> "LazyTensor":
    if not name.startswith("arg"):
        return _made(functools.partial(_segments.over_features, name), [tensor], 1)
    # Comparing with the extreme works across the segments of a concatenation too.
    is_best = (tensor == _over_features(tensor, name.removeprefix("arg"))) + (tensor != tensor)
    return _over_features(_apply("where", is_best, _positions(tensor.ndim), tensor.ndim), "min")


def _over_points(*names: str) -> Callable[..., Any]:
    def method(self: "LazyTensor", axis: int | None = None, dim: int | None = None, **options: Any) -> Any:
        return _reduce(names, [self], dim if axis is None else axis, options)

    return method


def _over_any_axis(name: str) -> Callable[..., Any]:
    def method(self: "LazyTensor", axis: int = -1, dim: int | None = None, **options: Any) -> Any:
        axis = axis if dim is None else dim
        if not self._is_last(axis):
            return _reduce([name], [self], axis, options)
        check_names(options, ["call"])
        return _over_features(self, name)

    return method


def _smallest(*names: str) -> Callable[..., Any]:
    def method(
        self: "LazyTensor", K: int, axis: int | None = None, dim: int | None = None, **options: Any
    ) -> Any:
        return _reduce(names, [self], dim if axis is None else axis, options, _reductions.checked_k(K))

    return method


def _reduce(
    names: Sequence[str],
    operands: Sequence["LazyTensor"],
    axis: int | None,
    options: dict[str, Any],
    k: int = 1,
    flat: bool = False,
) -> Any:
    formulas = [operand._formula for operand in operands]
    first = max(len(formula.batch) for formula in formulas)
    if axis is None or axis not in (first, first + 1):
        raise ValueError(f"axis (or dim) must be {first} to reduce over i, or {first + 1} over j, not {axis}")
    call = options.pop("call", True)
    run = functools.partial(_reductions.reduce, names, axis - first, k, flat)
    return Routine(run, formulas, _inherited(operands) | options, _reductions.KEYWORDS).start(call)


def _unsupported(what: str) -> Callable[..., NoReturn]:
    def method(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"fuselazy.keops does not support {what}")

    return method


class LazyTensor:
    """A symbolic array of shape (..., M, N, D), which is computed only by a reduction over M or N.

    `x` is an array of shape (..., M, 1, D) or (..., 1, N, D); an (M, D) array with `axis` 0 or 1; a vector,
    a list or a number, which is a parameter; or (position, D, axis), which stands for a later argument.
    Arrays are held by reference, so a reduction sees the values that they have when it runs.
    """

    __array_ufunc__ = None  # so that `array * tensor` comes to us

    _formula: Formula
    ranges: Any = None
    backend: str | None = None

    def __init__(self, x: Any, axis: int | None = None) -> None:
        self._formula = _formulas.variable(x, axis)

    # Attributes

    @property
    def shape(self) -> Shape:
        """Without the last axis if that has length 1."""
        shape = self._formula.shape
        return shape[:-1] if shape[-1] == 1 else shape

    @property
    def ndim(self) -> int:
        """The length of the last axis, as in KeOps."""
        return self._formula.width

    def dim(self) -> int:
        """The number of axes, with the last one whatever its length."""
        return self.nbatchdims + 3

    @property
    def dtype(self) -> DType | None:
        return self._formula.dtype

    @property
    def ni(self) -> int | None:
        return self._formula.ni

    @property
    def nj(self) -> int | None:
        return self._formula.nj

    @property
    def batchdims(self) -> Shape | None:
        return self._formula.batch or None

    @property
    def nbatchdims(self) -> int:
        return len(self._formula.batch)

    def _is_last(self, axis: Any) -> bool:
        return axis in (-1, self.dim() - 1)

    def __repr__(self) -> str:
        return f"LazyTensor(shape={self.shape}, dtype={self.dtype})"

    def __bool__(self) -> bool:
        raise TypeError("a LazyTensor has no truth value: reduce it first")

    def t(self) -> "LazyTensor":
        tensor = _derived(_formulas.transposed([self._formula])[0], [self])
        tensor.ranges = swap_axes(self.ranges)
        return tensor

    T = property(t)

    # Elementwise

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __rpow__ = _reflected("power")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__: Any = _binary("equal")
    __ne__: Any = _binary("not_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__ = abs = _unary("absolute")
    exp, log = _unary("exp"), _unary("log")
    sin, cos = _unary("sin"), _unary("cos")
    asin, acos, atan, atan2 = _unary("arcsin"), _unary("arccos"), _unary("arctan"), _binary("arctan2")
    sqrt, square, sign = _unary("sqrt"), _unary("square"), _unary("sign")

    def power(self, other: Any) -> "LazyTensor":
        if not isinstance(other, NUMBERS):
            return _apply("power", self, other)
        if other == -0.5:
            return self.rsqrt()
        special = SPECIAL_POWERS.get(float(other))
        return _apply("scalar_power", self, other) if special is None else _apply(special, self)

    __pow__ = power

    def rsqrt(self) -> "LazyTensor":
        """0 at 0."""
        return _apply("where", self == 0, 0, _apply("reciprocal", self.sqrt()))

    def xlogx(self) -> "LazyTensor":
        """0 at 0."""
        return _apply("where", self == 0, 0, self * self.log())

    def sinxdivx(self) -> "LazyTensor":
        """1 at 0."""
        return _apply("where", self == 0, 1, self.sin() / self)

    def sinc(self) -> "LazyTensor":
        return (math.pi * self).sinxdivx()

    def step(self) -> "LazyTensor":
        """1 at 0."""
        return _apply("where", self < 0, 0, 1)

    def relu(self) -> "LazyTensor":
        return _apply("where", self < 0, 0, self)

    def clamp(self, other1: Any, other2: Any) -> "LazyTensor":
        low, high = _lazy(other1), _lazy(other2)
        return _apply("where", self < low, low, _apply("where", self > high, high, self))

    def ifelse(self, other1: Any, other2: Any) -> "LazyTensor":
        """`other1` where this is 0 or more, and else `other2`."""
        return _apply("where", self >= 0, other1, other2)

    def mod(self, modulus: Any, offset: Any = 0) -> "LazyTensor":
        """The remainder that lies from `offset` to `offset + modulus`."""
        modulus = _lazy(modulus)
        return self - modulus * _apply("floor", (self - offset) / modulus)

    def round(self, other: int = 0) -> "LazyTensor":
        """To `other` decimals, with halves away from zero."""
        scale = 10.0 ** operator.index(other)
        scaled = self * scale
        whole = _apply("trunc", scaled)
        return (whole + _apply("copysign", (scaled - whole).abs() >= 0.5, scaled)) / scale

    # Along the last axis

    def __or__(self, other: Any) -> "LazyTensor":
        other = _lazy(other)
        if other.ndim != self.ndim:
            raise ValueError(f"a dot product needs equal widths, not {self.ndim} and {other.ndim}")
        return (self * other).sum()

    __ror__ = __or__

    def sqnorm2(self) -> "LazyTensor":
        return self.square().sum()

    def norm2(self) -> "LazyTensor":
        return self.sqnorm2().sqrt()

    def norm(self, dim: int) -> "LazyTensor":
        if not self._is_last(dim):
            raise ValueError(f"a norm runs over the last axis only, not over {dim}")
        return self.norm2()

    def normalize(self) -> "LazyTensor":
        """A zero vector stays zero."""
        return self * self.sqnorm2().rsqrt()

    def sqdist(self, other: Any) -> "LazyTensor":
        return (self - other).sqnorm2()

    def weightedsqnorm(self, other: Any) -> "LazyTensor":
        """The weights are a number, a diagonal, or a flattened symmetric matrix."""
        weights = _lazy(other)
        if weights.ndim == 1:
            return weights * self.sqnorm2()
        if weights.ndim == self.ndim:
            return weights | self.square()
        if weights.ndim == self.ndim**2:
            return weights.matvecmult(self) | self
        raise ValueError(
            f"the weights must have a width of 1, {self.ndim} or {self.ndim**2}, not {weights.ndim}"
        )

    def weightedsqdist(self, g: Any, s: Any) -> "LazyTensor":
        return (self - g).weightedsqnorm(s)

    def _other_side(self, vector: "LazyTensor") -> int:
        if self.ndim % vector.ndim:
            raise ValueError(
                f"a flattened matrix of width {self.ndim} does not fit a vector of {vector.ndim}"
            )
        return self.ndim // vector.ndim

    def matvecmult(self, other: Any) -> "LazyTensor":
        """This is the matrix, flattened row by row."""
        vector = _lazy(other)
        return _made(_segments.matrix_vector, [self, vector], self._other_side(vector))

    def vecmatmult(self, other: Any) -> "LazyTensor":
        """`other` is the matrix, flattened row by row."""
        matrix = _lazy(other)
        return _made(_segments.vector_matrix, [self, matrix], matrix._other_side(self))

    tensorprod, difference_matrix = _outer("multiply"), _outer("subtract")

    def one_hot(self, D: int) -> "LazyTensor":
        """A 1 at the nearest whole number, if that is one of the D positions."""
        if self.ndim != 1 or operator.index(D) < 1:
            raise ValueError(f"one_hot needs a width of 1 and D of at least 1, not {self.ndim} and {D}")
        return _apply("floor", self + 0.5) == _positions(operator.index(D))

    def extract(self, i: int, d: int) -> "LazyTensor":
        """The `d` features from `i` on."""
        i, d = operator.index(i), operator.index(d)
        if not 0 <= i < i + d <= self.ndim:
            raise ValueError(f"features {i} to {i + d} are empty or out of bounds for a width of {self.ndim}")
        return _made(functools.partial(_segments.part, i, i + d), [self], d)

    def elem(self, i: int) -> "LazyTensor":
        return self.extract(i, 1)

    def __getitem__(self, key: Any) -> "LazyTensor":
        if isinstance(key, tuple):
            whole = len(key) == self.dim() and all(type(k) is slice and k == slice(None) for k in key[:-1])
            if not whole and not (len(key) == 2 and key[0] is ...):
                raise ValueError("a LazyTensor can be indexed on its last axis only")
            key = key[-1]
        if isinstance(key, int | numpy.integer):
            return self.elem(int(key))
        if not isinstance(key, slice) or key.step not in (None, 1):
            raise ValueError(f"the index must be an integer, or a slice with a step of 1, not {key!r}")
        start = key.start or 0
        return self.extract(start, (self.ndim if key.stop is None else key.stop) - start)

    __iter__ = None  # else Python would iterate by indexing

    def concat(self, other: Any) -> "LazyTensor":
        return self.concatenate((self, other))

    @staticmethod
    def concatenate(tuple_of_lt: Sequence[Any], axis: int = -1) -> "LazyTensor":
        if not isinstance(tuple_of_lt, tuple | list) or not tuple_of_lt:
            raise ValueError("concatenate needs a tuple of at least one LazyTensor")
        parts = list(map(_lazy, tuple_of_lt))
        if not parts[0]._is_last(axis):
            raise ValueError(f"LazyTensors are joined on the last axis only, not on {axis}")
        return _derived(_formulas.joined([part._formula for part in parts]), parts)

    @staticmethod
    def cat(tuple_of_lt: Sequence[Any], dim: int) -> "LazyTensor":
        return LazyTensor.concatenate(tuple_of_lt, dim)

    # Reductions. The first five give a LazyTensor over the last axis, and an array over i or j.

    sum, sum_reduction = _over_any_axis("float_sum"), _over_points("float_sum")
    min, min_reduction = _over_any_axis("min"), _over_points("min")
    max, max_reduction = _over_any_axis("max"), _over_points("max")
    argmin, argmin_reduction = _over_any_axis("argmin"), _over_points("argmin")
    argmax, argmax_reduction = _over_any_axis("argmax"), _over_points("argmax")
    min_argmin = min_argmin_reduction = _over_points("min", "argmin")
    max_argmax = max_argmax_reduction = _over_points("max", "argmax")
    Kmin = Kmin_reduction = _smallest("values")
    argKmin = argKmin_reduction = _smallest("positions")
    Kmin_argKmin = Kmin_argKmin_reduction = _smallest("values", "positions")

    def logsumexp(
        self, axis: int | None = None, dim: int | None = None, weight: Any = None, **options: Any
    ) -> Any:
        """`log(sum(exp(self) * weight))`, with no overflow."""
        name, weights = ("logsumexp", []) if weight is None else ("weighted_logsumexp", [_lazy(weight)])
        return _reduce([name], [self, *weights], dim if axis is None else axis, options)

    def sumsoftmaxweight(
        self, weight: Any, axis: int | None = None, dim: int | None = None, **options: Any
    ) -> Any:
        """`sum(exp(self) * weight) / sum(exp(self))`, with no overflow."""
        return _reduce(["softmax_average"], [self, _lazy(weight)], dim if axis is None else axis, options)

    logsumexp_reduction, sumsoftmaxweight_reduction = logsumexp, sumsoftmaxweight

    # As a matrix

    def __matmul__(self, v: Any, **options: Any) -> Any:
        if self.ndim != 1:
            raise ValueError(f"K @ v needs a K with a last axis of length 1, not the shape {self.shape}")
        columns, flat = _columns(v, ON_J)
        terms = self * columns
        return _reduce(["float_sum"], [terms], terms.dim() - 2, options, flat=flat)

    def matvec(self, v: Any) -> Any:
        return self @ v

    def rmatvec(self, v: Any) -> Any:
        return self.t() @ v

    def solve(self, other: Any, var: "LazyTensor | None" = None, call: bool = True, **options: Any) -> Any:
        """The `a` for which `self @ a + alpha * a` is `other`, by conjugate gradient.

        With `var`, this formula is linear in that symbolic variable, and its sum stands for `self @ a`.
        It stops when the residual's root mean square is `eps`, and raises `LinAlgError` past `maxiter` steps.
        """
        target, flat = (other, False) if isinstance(other, LazyTensor) else _columns(other, ON_I)
        kept = {each.axis for each in _formulas.variables_of([target._formula])} - {PARAMETER}
        if len(kept) > 1:
            raise ValueError("the right-hand side of solve may depend on i or on j, but not on both")
        axis = ON_I if ON_J in kept else ON_J
        unknown = Variable(None, axis, (1, target.ndim), None, _solver.UNKNOWN)
        if var is None:
            linear = _formulas.elementwise("multiply", self._formula, unknown)
        else:
            linear = _formulas.with_unknown(self._formula, _lazy(var)._formula, unknown)
        run = functools.partial(_solver.solve, axis, flat)
        options = _inherited([self]) | options
        return Routine(run, [linear, target._formula], options, _solver.KEYWORDS).start(call)

    # What KeOps has and we do not

    grad = diff = grad_matrix = trace_operator = divergence = laplacian = _unsupported("symbolic derivatives")
    real2complex = imag2complex = exp1j = _unsupported("complex numbers")
    keops_tensordot = keops_kron = _unsupported(
        "keops_tensordot and keops_kron: use matvecmult or tensorprod"
    )
    bspline, softdtw_sqdist = _unsupported("bspline"), _unsupported("softdtw_sqdist")
    factorize = auto_factorize = _unsupported("factorize: common subformulas are shared anyway")


def _columns(v: Any, axis: int) -> tuple[LazyTensor, bool]:
    """A vector or a stack of matrices as a variable, and whether it was a vector."""
    if not _arrays.is_array(v):
        raise TypeError(f"expected an array or a tensor, not a {type(v).__name__}")
    return _derived(_formulas.stacked(v[:, None] if v.ndim == 1 else v, axis)), v.ndim == 1


def _shorthand(name: str, axis: int) -> Callable[..., LazyTensor]:
    def variable(x_or_ind: Any, dim: int | None = None) -> LazyTensor:
        """A variable from an array, or a symbolic one from its position among the arguments and its width."""
        return LazyTensor(x_or_ind, axis) if dim is None else LazyTensor((x_or_ind, dim, axis))

    variable.__name__ = variable.__qualname__ = name
    return variable


Vi, Vj, Pm = _shorthand("Vi", ON_I), _shorthand("Vj", ON_J), _shorthand("Pm", PARAMETER)

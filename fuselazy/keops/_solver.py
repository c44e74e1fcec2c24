"""Conjugate gradient. The products are reductions, and the vectors between them are NumPy's."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ..backends import shelter
from ..frontend import tensors
from ..frontend.building import host_values
from ..graph.buffers import HostArray
from ..graph.terms import FLOAT64
from . import _arrays, _formulas
from ._evaluation import dtype_of
from ._formulas import Formula, inputs_of
from ._options import Options
from ._reductions import oriented, reduce, reduced

KEYWORDS = ("alpha", "eps", "maxiter")
UNKNOWN = -1  # the position of the variable that is solved for, which no argument has

STEPS_PER_UNKNOWN = 10
FEWEST_STEPS_ALLOWED = 1000
# The recurrence's residual keeps falling after rounding has stopped the true one. An answer that really
# leaves more than this share of the right-hand side is refused.
MAX_DRIFT = 0.1


def _dot(a: HostArray, b: HostArray) -> float:
    return float(numpy.vdot(a, b))


def _failure(cause: str) -> numpy.linalg.LinAlgError:
    return numpy.linalg.LinAlgError(
        f"solve did not converge: {cause}. The matrix must be finite, symmetric and positive definite; "
        "a larger alpha or eps, or float64, may help"
    )


def _conjugate_gradient(
    product: Callable[[HostArray], HostArray], b: HostArray, eps: float, steps: int
) -> HostArray:
    """Until the root mean square of the residual is at most `eps`."""
    goal = b.size * eps * eps
    answer, residual, direction = numpy.zeros_like(b), b, b
    first = error = _dot(b, b)
    if not math.isfinite(first):
        raise ValueError("the right-hand side of solve is not finite")
    if first <= goal:
        return answer
    for step in range(1, steps + 1):
        image = product(direction)
        curvature = _dot(direction, image)
        if not curvature or not math.isfinite(curvature):
            raise _failure(f"it broke down at step {step}")
        answer += error / curvature * direction
        residual = residual - error / curvature * image
        before, error = error, _dot(residual, residual)
        if error <= goal:
            residual = b - product(answer)
            if not _dot(residual, residual) <= max(goal, MAX_DRIFT**2 * first):
                raise _failure("rounding errors have swamped the answer")
            return answer
        direction = residual + error / before * direction
    raise _failure(f"the residual is {math.sqrt(error / b.size):.3g} after {steps} steps")


def _right_hand_side(formula: Formula, axis: int, options: Options) -> HostArray:
    """A formula of the index that is kept. Its sum over the other one has a single term."""
    (values,) = reduced(["float_sum"], *oriented([formula], axis, {}), options)
    return host_values(values)


def solve(axis: int, flat: bool, formulas: Sequence[Formula], options: Options) -> Any:
    """Of the two formulas, the first has the unknown and is summed over `axis`. The second is the target."""
    given = [each for each in (*inputs_of(formulas), options.get("alpha")) if tensors.is_tensor(each)]
    if any(map(tensors.needs_gradient, given)):
        answer = _with_gradients(axis, formulas, options, given)
    else:
        answer = _formulas.on_arrays(lambda formulas: _solve(axis, formulas, options), formulas)
    return answer[..., 0] if flat else answer


def _with_gradients(axis: int, formulas: Sequence[Formula], options: Options, given: Sequence[Any]) -> Any:
    torch, implicit = sys.modules["torch"], shelter.imported("fuselazy.frontend.autograd").implicit
    linear, target = formulas
    device = tensors.common_device(given)

    def solved(target: Formula) -> Any:
        with torch.no_grad():
            return torch.as_tensor(solve(axis, False, [linear, target], options), device=device)

    def summed(formula: Formula, options: Options) -> Any:
        return torch.as_tensor(reduce(["float_sum"], axis, 1, False, [formula], options), device=device)

    def for_cotangent(cotangent: Any) -> Any:
        if not cotangent.numel():
            return cotangent
        size = cotangent.abs().amax().clamp(min=torch.finfo(cotangent.dtype).tiny)  # `eps` is absolute
        return solved(_formulas.stacked(cotangent / size, 1 - axis)) * size

    answer = solved(target)
    image = summed(_formulas.bound([linear], {UNKNOWN: answer})[0], options) + _alpha(options) * answer
    return implicit(answer, summed(target, {**options, "ranges": None}) - image, for_cotangent, given)


def _alpha(options: Options) -> Any:
    return 0 if (alpha := options.get("alpha", 1e-10)) is None else alpha


def _solve(axis: int, formulas: Sequence[Formula], options: Options) -> Any:
    linear, target = formulas
    alpha, eps = float(_alpha(options)), float(options.get("eps", 1e-6))
    if not (math.isfinite(alpha) and eps > 0):
        raise ValueError(f"alpha must be finite and eps positive, not {alpha} and {eps}")
    both = _formulas.joined(formulas)
    rows, length = (both.ni, both.nj) if axis == 1 else (both.nj, both.ni)
    if length not in (None, rows) and (length, rows) != (1, None):
        raise ValueError(f"solve needs a square matrix, not {both.shape[-3]} x {both.shape[-2]}")
    if linear.width != target.width:
        raise ValueError(
            f"the product has a width of {linear.width}, but the right-hand side of {target.width}"
        )
    dtype = dtype_of(both)
    shape = (*both.batch, both.shape[-2 - axis], target.width)
    b = numpy.broadcast_to(_right_hand_side(target, axis, options), shape).astype(FLOAT64)
    if (steps := options.get("maxiter")) is None:
        steps = max(FEWEST_STEPS_ALLOWED, STEPS_PER_UNKNOWN * shape[-2])

    unknown = numpy.empty(shape, dtype)
    terms, pairs = oriented(_formulas.bound([linear], {UNKNOWN: unknown}), axis, options)

    def product(vector: HostArray) -> HostArray:
        unknown[...] = vector
        return host_values(reduced(["float_sum"], terms, pairs, options)[0]) + alpha * vector

    with numpy.errstate(all="ignore"):  # what overflows is reported as a breakdown
        answer = _conjugate_gradient(product, b, eps, operator.index(steps)).astype(dtype)
    return _arrays.give(answer, inputs_of(formulas))

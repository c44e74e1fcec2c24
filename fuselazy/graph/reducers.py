"""The table of reducers. One row defines one, over a state of one or several values."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from . import complexes, derivatives, encodings, formulas
from .complexes import Complex
from .terms import BOOL, FLOAT64, INT32, INT64, DType, Term

State = tuple[Any, ...]  # of terms
_Binary = Callable[[Term, Term], Term]
_Join = Callable[[Any, Any], Any]  # combines all the lanes of a term

BLOCK = 16  # elements that one lane or thread adds up before its sum joins the compensated total
SHORT_BLOCK = 128  # bytes whose sum fits in int16


class Reducer(NamedTuple):
    name: str
    # The first state, as values with their dtypes, for elements of the given dtype.
    init: Callable[[DType], tuple[tuple[float, DType], ...]]
    # Take in one element, and its position if `indexed`. A state sees its elements in order.
    step: Callable[..., State]
    # Join the states of two parts, which may interleave.
    merge: Callable[[State, State], State]
    finalise: Callable[[State], Any] = operator.itemgetter(0)
    indexed: bool = False
    # Whether grouping the elements differently changes the bits of the result.
    rounds: bool = False
    # Whether the elements must go through one state, one after another.
    serial: bool = False
    # If set, this reducer only sees short blocks, and `total(dtype)` reduces their results.
    total: "Callable[[DType], Reducer] | None" = None
    # A quicker way to merge the lanes of a vector than by halves.
    fold: Callable[[State, _Join], State] | None = None
    slope: derivatives.Slope | None = None  # its derivative, if it has one


def _plain(name: str, combine: _Binary, start: Callable[[DType], float]) -> Reducer:
    return Reducer(
        name,
        init=lambda dtype: ((start(dtype), dtype),),
        step=lambda state, x: (combine(state[0], x),),
        merge=lambda a, b: (combine(a[0], b[0]),),
    )


def highest(dtype: DType) -> float:
    return numpy.inf if dtype.kind == "f" else True if dtype.kind == "b" else int(numpy.iinfo(dtype).max)


def lowest(dtype: DType) -> float:
    return -numpy.inf if dtype.kind == "f" else False if dtype.kind == "b" else int(numpy.iinfo(dtype).min)


def _keeping(better: _Binary, of_bools: _Binary) -> _Binary:
    """The better one, or NaN. Neither test waits for the other, which suits the joining of lanes."""

    def keep(best: Term, x: Term) -> Term:
        if x.dtype == BOOL:
            return of_bools(best, x)
        return (x != x).where(x, better(x, best).where(x, best))

    return keep


def _keeping_numbers(better: _Binary) -> _Binary:
    """The better one, and NaN only if both are. Steps follow each other sooner than those of `fmin` would."""
    return lambda best, x: (best != best).where(x, better(x, best).where(x, best))


_LEAST, _MOST = _keeping(operator.lt, operator.and_), _keeping(operator.gt, operator.or_)


def _extreme(name: str, formula: _Binary, keep: _Binary, start: Callable[[DType], float]) -> Reducer:
    def step(state: State, x: Term) -> State:
        """The formula tests only its first operand for NaN, so that test does not wait for the last step."""
        (best,) = state
        return (formula(x, best) if x.is_float else keep(best, x),)

    return _plain(name, keep, start)._replace(step=step, slope=derivatives.of_extreme(name))


def _first_of_the_best(keep: _Binary, state: State, join: _Join) -> State:
    values, positions = state
    best = join(keep, values)
    ties = (values == best) | (values != values)
    return best, join(formulas.minimum, ties.where(positions, highest(positions.dtype)))


def _extreme_index(
    name: str, better: _Binary, no_better: _Binary, keep: _Binary, start: Callable[[DType], float]
) -> list[Reducer]:
    """The usual row, and one that swaps the value by its position's test: less work, but a longer wait."""

    def beats(x: Term, best: Term) -> Term:
        return ~no_better(x, best) & (best == best)  # NaN beats any number, and nothing beats NaN

    def step(state: State, x: Term, position: Term) -> State:
        """A float wins if it changes the bits of the best, so the next step waits for no test."""
        best, place = state
        if not x.is_float:
            return keep(best, x), better(x, best).where(position, place)
        new = (x == x).where(better(x, best).where(x, best), numpy.nan)  # one NaN stands for all
        return new, (new.bits() != best.bits()).where(position, place)

    def swap(state: State, *element: Term) -> State:
        return tuple(map(beats(element[0], state[0]).where, element, state))

    def merge(a: State, b: State) -> State:
        take = beats(b[0], a[0]) | (~beats(a[0], b[0]) & (b[1] < a[1]))
        return take.where(b[0], a[0]), take.where(b[1], a[1])

    # If nothing beats the start value then every element equals it, and position 0 is right.
    row = Reducer(
        name, lambda dtype: ((start(dtype), dtype), (0, INT64)), step, merge, operator.itemgetter(1), True
    )
    return [
        row._replace(fold=functools.partial(_first_of_the_best, keep)),
        row._replace(name=f"swapping_{name}", step=swap),
    ]


def _compensated_step(state: State, x: Term) -> State:
    """Add to a running total, and keep what the addition rounded away."""
    total, error = state
    new = total + x
    taken = new - total
    return new, error + ((total - (new - taken)) + (x - taken))


_COMPENSATED_SUM = Reducer(
    "compensated_sum",
    init=lambda dtype: ((0.0, FLOAT64), (0.0, FLOAT64)),
    step=_compensated_step,
    merge=lambda a, b: _compensated_step((a[0], a[1] + b[1]), b[0]),
    # Past an infinity the error term is NaN, and the total alone is right.
    finalise=lambda state: formulas.isfinite(state[0]).where(state[0] + state[1], state[0]),
)


@functools.cache
def _wide_sum(wide: DType) -> Reducer:
    return Reducer(
        "wide_sum",
        init=lambda dtype: ((0, wide),),
        step=lambda state, x: (state[0] + x.cast(wide),),
        merge=lambda a, b: (a[0] + b[0],),
    )


def _rescaled(a: State, b: State) -> State:
    """Join two sums of exponentials, each kept as its largest exponent and the other terms relative to that.

    Beside the largest one's own 1, tiny terms would be lost.
    """
    a_leads = a[0] > b[0]
    gap = (a[0] == b[0]).where(0, -abs(a[0] - b[0]))  # equal infinities have no difference
    shrunk = (a_leads.where(b[1], a[1]) + 1) * gap.primitive("exp")
    return a_leads.where(a[0], b[0]), a_leads.where(a[1], b[1]) + shrunk


def _logsumexp(name: str, widen: Callable[[DType], DType]) -> Reducer:
    return Reducer(
        name,
        init=lambda dtype: ((-numpy.inf, widen(dtype)), (-1.0, widen(dtype))),
        step=lambda state, x: _rescaled(state, (x.cast(state[0].dtype), state[0].constant(0))),
        merge=_rescaled,
        finalise=lambda state: state[0] + state[1].primitive("log1p"),
    )


def _of_complex(
    name: str, combine: Callable[[Complex, Complex], Complex], start: tuple[float, float]
) -> list[Reducer]:
    """A row for each part of the result. Its steps take both parts of an element."""
    return [
        Reducer(
            f"{part}_of_{name}",
            init=lambda dtype: ((start[0], dtype), (start[1], dtype)),
            step=lambda state, *x: combine(Complex(*state), Complex(*x)),
            merge=lambda a, b: combine(Complex(*a), Complex(*b)),
            finalise=operator.itemgetter(place),
        )
        for place, part in enumerate(Complex._fields)
    ]


def _complex_index(name: str, no_better: Callable[[Complex, Complex], Term], start: float) -> Reducer:
    def beats(a: State, b: State) -> Term:
        best = Complex(*b[:2])
        return ~no_better(Complex(*a[:2]), best) & ~complexes.isnan(best)

    def merge(a: State, b: State) -> State:
        return tuple(map((beats(b, a) | (~beats(a, b) & (b[2] < a[2]))).where, b, a))

    return Reducer(
        name,
        init=lambda dtype: ((start, dtype), (start, dtype), (0, INT64)),
        step=lambda state, *x: tuple(map(beats(x, state).where, x, state)),
        merge=merge,
        finalise=operator.itemgetter(2),
        indexed=True,
    )


_ROWS = [
    _plain("sum", formulas.add, lambda dtype: 0),
    _plain("float_sum", operator.add, lambda dtype: 0)._replace(
        rounds=True,
        total=lambda dtype: _COMPENSATED_SUM if dtype == FLOAT64 else _wide_sum(FLOAT64),
        slope=derivatives.same,
    ),
    # Of bytes, which come as int16.
    _plain("short_sum", operator.add, lambda dtype: 0)._replace(
        finalise=lambda state: state[0].cast(INT32), total=lambda dtype: _wide_sum(INT64)
    ),
    # Adding to -0.0 changes nothing, not even the sign of a zero.
    _plain("running_sum", operator.add, lambda dtype: -0.0)._replace(rounds=True, serial=True),
    _plain("prod", formulas.multiply, lambda dtype: 1),
    # Regrouped, a product can overflow or underflow where NumPy's does not.
    _plain("float_prod", operator.mul, lambda dtype: 1)._replace(
        rounds=True, serial=True, slope=derivatives.of_product
    ),
    _extreme("min", formulas.minimum, _LEAST, highest),
    _extreme("max", formulas.maximum, _MOST, lowest),
    _logsumexp("logsumexp", lambda dtype: dtype)._replace(
        rounds=True,
        total=lambda dtype: _logsumexp("wide_logsumexp", lambda dtype: FLOAT64),
        slope=lambda g, y, x, over: g * (x - y).call("exp"),
    ),
    *_extreme_index("argmin", operator.lt, operator.ge, _LEAST, highest),
    *_extreme_index("argmax", operator.gt, operator.le, _MOST, lowest),
    _plain("fmin", _LEAST, highest),
    _plain("fmax", _MOST, lowest),
    _plain("float_fmin", _keeping_numbers(operator.lt), lambda dtype: numpy.nan)._replace(
        slope=derivatives.of_extreme("float_fmin")
    ),
    _plain("float_fmax", _keeping_numbers(operator.gt), lambda dtype: numpy.nan)._replace(
        slope=derivatives.of_extreme("float_fmax")
    ),
    _plain("and", operator.and_, lambda dtype: -1),
    _plain("or", operator.or_, lambda dtype: 0),
    _plain("xor", operator.xor, lambda dtype: 0),
    # What `loops/basic.py` puts in the place of those above, for complex numbers.
    *_of_complex("float_prod", complexes.multiply, (1, 0)),
    *_of_complex("min", complexes.FORMULAS["minimum"], (numpy.inf, numpy.inf)),
    *_of_complex("max", complexes.FORMULAS["maximum"], (-numpy.inf, -numpy.inf)),
    _complex_index("complex_argmin", complexes.greater_equal, numpy.inf),
    _complex_index("complex_argmax", complexes.less_equal, -numpy.inf),
]


def _in_halves(row: Reducer) -> Reducer:
    """For a scan of float16, which rounds at every step and gives the bits to store."""
    return row._replace(
        name=f"half_{row.name}",
        step=lambda state, x: (encodings.from_half(encodings.to_half(row.step(state, x)[0])),),
        finalise=lambda state: encodings.to_half(state[0]),
    )


REDUCERS = {row.name: row for row in _ROWS}
REDUCERS |= {f"half_{n}": _in_halves(REDUCERS[n]) for n in ("running_sum", "float_prod", "min", "max")}


def reducer_for(name: str, dtype: DType) -> Reducer:
    """The row that does `name` on elements of this dtype."""
    return REDUCERS.get(f"float_{name}", REDUCERS[name]) if dtype.kind in "fc" else REDUCERS[name]

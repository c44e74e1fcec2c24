"""`pairwise`: a formula over all pairs of rows, reduced tile by tile."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize

from ..frontend import foreign
from ..frontend.array import plain
from ..graph.terms import DType
from ..graph.views import Shape
from ._chunks import check_chunks, check_dtype, is_chunk, is_ours
from ._states import REDUCTIONS, Reduction, Selection, State, Total
from ._tiles import pairs_of

CHAINS = 64
FAN_IN = 4  # the states that one task merges

Key = tuple[Any, ...]


@dataclass(frozen=True)
class _Job:
    """What every task needs to know."""

    f: Callable[[Any, Any], Any]
    reduction: Reduction
    trailing: Shape

    def tile(self, offset: int, x: Any, y: Any, *earlier: State) -> State:
        pairs = pairs_of(self.f, x, y)
        if (pairs.dtype, pairs.shape[2:]) != (self.reduction.dtype, self.trailing):
            raise ValueError(
                f"f gave {pairs.dtype} with the trailing axes {pairs.shape[2:]} for one tile, and "
                f"{self.reduction.dtype} with {self.trailing} for the dtypes and widths that x and y declare"
            )
        return _merged(self.reduction, *earlier, self.reduction.of_tile(pairs, offset))


def _merged(reduction: Reduction, *states: State) -> State:
    return functools.reduce(reduction.merge, states)


def _result(reduction: Reduction, place: int, meta: Any, state: State) -> Any:
    return numpy.asarray(reduction.results(state)[place], like=meta)


def _filled(row: Any, rows: int, meta: Any) -> Any:
    return numpy.asarray(numpy.repeat(row, rows, 0), like=meta)


def _checked_rows(array: Any, name: str) -> Any:
    if is_chunk(array):
        array = dask.array.from_array(array, chunks=-1)
    if not isinstance(array, dask.array.Array):
        raise TypeError(f"{name} must be a Dask array, not a {type(array).__name__}")
    check_chunks(array, name)
    if not array.ndim:
        raise ValueError(f"{name} has no rows, since it is 0-d")
    if 0 in array.shape[1:]:
        raise ValueError(f"the rows of {name} are empty, since it has the shape {array.shape}")
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown sizes; call {name}.compute_chunk_sizes() first")
    for axis, chunks in enumerate(array.chunks[1:], 1):
        if len(chunks) > 1:
            raise ValueError(
                f"mismatched chunks: f needs whole rows, but axis {axis} of {name} is cut in {len(chunks)}; "
                f"use {name}.rechunk({{{axis}: -1}})"
            )
    return array


def _whole_number(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < 1:
        raise ValueError(f"{name} must be at least 1, not {number}")
    return number


def _checked_reduction(name: str, dtype: DType, k: Any, length: int) -> Reduction:
    kind = REDUCTIONS[name]
    check_dtype(dtype, "the result of f")
    if dtype.kind == "c" and name != "sum":
        raise TypeError(f"{name} takes real numbers, but f gives {dtype}")
    if (kind is Selection) == (k is None):
        raise TypeError(f"{name} needs k" if k is None else f"{name} takes no k")
    if kind is Selection:
        if (k := _whole_number("k", k)) > length:
            raise ValueError(f"k is {k}, which is above the {length} rows of y")
        return Selection(name, dtype, k)
    if not length and kind is not Total:
        raise ValueError(f"y has no rows, and {name} of nothing has no value")
    return kind(name, dtype)


def _trial(f: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """The pairs of a few made-up rows. They stay pending, and tell the dtype and the trailing axes."""
    try:
        with numpy.errstate(all="ignore"):
            return pairs_of(f, numpy.ones((2, *x.shape[1:]), x.dtype), numpy.ones((3, *y.shape[1:]), y.dtype))
    except Exception as error:
        error.add_note(f"pairwise tried f on rows of x, {x.dtype}{x.shape}, and of y, {y.dtype}{y.shape}")
        raise


def _add_row(
    graph: dict[Key, Any], job: _Job, name: str, x: Key, columns: list[tuple[int, Key]], chains: int
) -> Key:
    """Add the tasks for one chunk of x, and return the key of its last state.

    Each chain takes a run of the chunks of y in turn, and keeps one state. A tree merges the chains.
    """
    row, states = x[1], []
    ends = [len(columns) * chain // chains for chain in range(chains + 1)]
    for start, stop in itertools.pairwise(ends):
        earlier: list[Key] = []
        for offset, y in columns[start:stop]:
            key: Key = (f"tile-{name}", row, y[1])
            graph[key] = (functools.partial(job.tile, offset), x, y, *earlier)
            earlier = [key]
        states += earlier
    for level in itertools.count():
        if len(states) == 1:
            break
        groups, states = [states[start : start + FAN_IN] for start in range(0, len(states), FAN_IN)], []
        for number, group in enumerate(groups):
            key = (f"merge-{name}", row, level, number) if len(group) > 1 else group[0]
            graph.setdefault(key, (functools.partial(_merged, job.reduction), *group))
            states.append(key)
    return states[0]


def _row_keys(array: Any) -> list[Key]:
    return [(array.name, row, *[0] * (array.ndim - 1)) for row in range(array.numblocks[0])]


def pairwise(
    f: Callable[[Any, Any], Any],
    x: Any,
    y: Any,
    reduction: str,
    *,
    k: int | None = None,
    chains: int = CHAINS,
) -> Any:
    """Reduce `f(x[:, None], y[None])` over the rows of `y`, one pair of chunks at a time.

    `f` gets the shapes (m, 1, D) and (1, n, D), and returns (m, n, ...). `reduction` is `sum`, `logsumexp`,
    `min`, `max`, `argmin` or `argmax`, or with `k`, one of `kmin`, `argkmin`, `kmin_argkmin` and their `max`
    forms. The result is a Dask array with the row chunks of `x`, or two of them for `kmin_argkmin` and
    `kmax_argkmax`. Indices count in the whole of `y`. At least `chains` tiles can run at once, if there are
    so many.
    """
    if not callable(f):
        raise TypeError(f"pairwise takes a function first, not a {type(f).__name__}")
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise ValueError(f"unknown reduction {reduction!r}; the reductions are {', '.join(REDUCTIONS)}")
    x, y, chains = _checked_rows(x, "x"), _checked_rows(y, "y"), _whole_number("chains", chains)
    trial = _trial(f, x, y)
    job = _Job(f, _checked_reduction(reduction, trial.dtype, k, len(y)), trial.shape[2:])
    name = f"{reduction}-{tokenize(job, x, y, chains)}"

    offsets = itertools.accumulate(y.chunks[0], initial=0)
    columns = [(offset, key) for offset, key, n in zip(offsets, _row_keys(y), y.chunks[0]) if n]
    rows = [key for key, m in zip(_row_keys(x), x.chunks[0]) if m and columns]
    per_row = min(math.ceil(chains / max(len(rows), 1)), len(columns))
    graph: dict[Key, Any] = {}
    last = {key[1]: _add_row(graph, job, name, key, columns, per_row) for key in rows}
    return _collections(job, name, x, y, graph, last)


def _collections(job: _Job, name: str, x: Any, y: Any, states: dict[Key, Any], last: dict[int, Key]) -> Any:
    reduction = job.reduction
    # The results of one made-up row. Where y is empty, they are those of every row.
    length = reduction.k if isinstance(reduction, Selection) else min(len(y), 1)
    samples = reduction.results(
        reduction.of_tile(plain(numpy.zeros((1, length, *job.trailing), reduction.dtype)), 0)
    )
    metas = [x._meta, y._meta]
    like = next(filter(is_ours, metas), next(filter(foreign.is_cupy, metas), None))
    shared = HighLevelGraph.from_collections(f"states-{name}", states, [x, y])
    arrays = []
    for place, sample in enumerate(samples):
        meta = numpy.asarray(sample[:0], like=like)
        layer, zeros = f"pairwise-{place}-{name}", [0] * (sample.ndim - 1)
        tasks = {
            (layer, row, *zeros): (functools.partial(_result, reduction, place, meta), last[row])
            if row in last
            else (functools.partial(_filled, sample, m, meta),)
            for row, m in enumerate(x.chunks[0])
        }
        graph = HighLevelGraph(
            {**shared.layers, layer: tasks}, {**shared.dependencies, layer: {f"states-{name}"}}
        )
        arrays.append(
            dask.array.Array(graph, layer, (x.chunks[0], *[(n,) for n in sample.shape[1:]]), meta=meta)
        )
    return arrays[0] if len(arrays) == 1 else tuple(arrays)

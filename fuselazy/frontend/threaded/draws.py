"""Long runs of random floats, with NumPy's very numbers, and its generator's very state afterwards.

PCG64 can jump ahead by any number of words, but a normal number now and then takes more than one. So each
piece starts at a word of its own, and soon falls into step with the true sequence. It runs on a little into
the next piece, whose numbers then show where the two join.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from ...graph.buffers import HostArray
from ...locks import guarded
from ...settings import share_of
from ..operands import integers_or_none, is_real_number
from .pieces import MIN_SIZE, PIECE, PieceFailed, for_each

# The methods that take about one word for each number, with how many parameters come before `size`.
PARAMETERS = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential"), 0),
    **dict.fromkeys(("exponential", "rayleigh"), 1),
    **dict.fromkeys(("uniform", "normal", "lognormal", "laplace", "logistic", "gumbel"), 2),
}
_ALWAYS_ONE_WORD = ("random", "uniform")
OUT_OF_STEP = 32  # numbers at the start of a piece that are not used
COMPARED = 8
SEARCHED = PIECE // 8  # at the end of a piece; no method takes a 20th more words than it gives numbers


def _place_in(earlier: HostArray, later: HostArray) -> int:
    """Where the earlier piece has the first numbers that are used of the later one."""
    wanted, start = later[OUT_OF_STEP : OUT_OF_STEP + COMPARED], PIECE - SEARCHED
    places = start + numpy.flatnonzero(earlier[start:-COMPARED] == wanted[0])
    if len(places) != 1 or (earlier[places[0] :][:COMPARED] != wanted).any():
        raise PieceFailed  # as when a tiny scale leaves few distinct numbers
    return int(places[0])


def _close_up(pieces: HostArray) -> int:
    """Move the numbers that are used to the front, and return how many they are."""
    stops = [*map(_place_in, pieces, pieces[1:]), PIECE]
    line, count = pieces.reshape(-1), stops[0]
    for piece, stop in zip(pieces[1:], stops[1:]):
        line[count : count + stop - OUT_OF_STEP] = piece[OUT_OF_STEP:stop]
        count += stop - OUT_OF_STEP
    return count


def _fill(out: HostArray, draw: Callable[..., HostArray], bits: Any, overlap: int) -> None:
    """`bits` changes only at the very end, so a failure or an interrupt loses no numbers."""
    state, pieces = bits.state, out[: len(out) // PIECE * PIECE].reshape(-1, PIECE)
    generators: dict[int, Any] = {}

    def draw_piece(number: int) -> None:
        own = type(bits)(0)
        own.state = state
        generators[number] = numpy.random.Generator(own.advance(number * (PIECE - overlap)))
        pieces[number] = draw(generators[number], size=PIECE)

    for_each(draw_piece, range(len(pieces)))
    count, last = _close_up(pieces) if overlap else pieces.size, generators[len(pieces) - 1]
    out[count:] = draw(last, size=len(out) - count)
    bits.state = state | {"state": last.bit_generator.state["state"]}  # half a word may be waiting in it


def _attempt(whole: Callable[..., Any], generator: Any, size: Any, args: Any, kwargs: Any) -> Any:
    shape, bits = integers_or_none(size), generator.bit_generator
    if not shape or min(shape) < 1 or math.prod(shape) < MIN_SIZE or share_of("num_threads") < 2:
        return None
    if type(bits) not in (numpy.random.PCG64, numpy.random.PCG64DXSM):
        return None
    if "dtype" in kwargs or not all(map(is_real_number, (*args, *kwargs.values()))):
        return None
    out, overlap = numpy.empty(shape), 0 if whole.__name__ in _ALWAYS_ONE_WORD else 2 * OUT_OF_STEP
    with contextlib.suppress(PieceFailed), guarded(bits.lock):
        _fill(out.reshape(-1), lambda own, size: whole(own, *args, size=size, **kwargs), bits, overlap)
        return out
    return None


def threaded(whole: Callable[..., Any]) -> Callable[..., Any]:
    """A method of NumPy's `Generator`, which the threads share if they can."""
    if (count := PARAMETERS.get(whole.__name__)) is None:
        return whole

    @functools.wraps(whole)
    def draw(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        size = args[count] if len(args) > count else kwargs.get("size")
        is_small = size is None or (type(size) is int and size < MIN_SIZE)  # most are, and must stay quick
        if not is_small and len(args) + ("size" in kwargs) <= count + 1:
            named = {name: each for name, each in kwargs.items() if name != "size"}
            if (answer := _attempt(whole, generator, size, args[:count], named)) is not None:
                return answer
        return whole(generator, *args, **kwargs)

    return draw

"""Finding the rounds of a user's loop among pending operations, in the order in which the program made them.

A graph that is cut only between rounds falls into equal parts, which can share their plan and their kernels.
Any cut is right, so it does no harm that operations are told apart only by their names and shapes.
"""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from .nodes import Form, Node

Step = TypeVar("Step")

MAX_TRIES = 8
MAX_LASTING = 8  # values that are made in the first third of a loop, and read in the last

_serial, _operands = operator.attrgetter("serial"), operator.attrgetter("operands")


def _matches(first: Iterable[str], second: Iterable[str]) -> int:
    return len(list(itertools.takewhile(bool, map(operator.eq, first, second))))


def _as_text(forms: Sequence[Form]) -> str:
    kinds: dict[Hashable, int] = {}
    letters = {
        each: chr(kinds.setdefault((each.name, each.shape), len(kinds))) for each in dict.fromkeys(forms)
    }
    return "".join(map(letters.__getitem__, forms))


def _repeating_part(forms: Sequence[Form]) -> range | None:
    """With its period as the step, if it has two rounds or more, and most of the operations."""
    text = _as_text(forms)
    # What leads up to a loop is not like its rounds, nor is a last round of which only a part is needed.
    first = again = len(text) // 4
    sample = text[first : 2 * first]
    for _ in range(MAX_TRIES):
        if (again := text.find(sample, again + 1)) < 0:
            break
        start = first - _matches(reversed(text[:first]), reversed(text[:again]))
        stop = again + _matches(text[first:], text[again:])
        if stop - start >= max(2 * (again - first), len(text) // 2):
            return range(start, stop, again - first)
    return None


def passed_on(earlier: Iterable[Node], later: Iterable[Node]) -> list[Node]:
    """Those of the earlier nodes that later ones read."""
    return list(filter(set(itertools.chain.from_iterable(map(_operands, later))).__contains__, earlier))


def in_program_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=_serial)


def is_loop(steps: Sequence[Node]) -> bool:
    """A list of terms that is summed afterwards is none. In that order, all its terms are alive at once."""
    third = len(steps) // 3
    is_narrow = len(passed_on(steps[:third], steps[-third:])) <= MAX_LASTING
    return is_narrow and _repeating_part([step.form for step in steps]) is not None


def round_starts(
    steps: Sequence[Step], forms: Sequence[Form], operands_of: Callable[[Step], Iterable[Step]]
) -> range:
    """The places before and after each whole round, if any. A round ends where the least is passed on."""
    if (part := _repeating_part(forms)) is None:
        return range(0)
    period, low = part.step, max(part.start, part.stop - 3 * part.step)
    places = dict(zip(steps[low : part.stop], itertools.count(low)))
    last_reader = {
        places[operand]: reader
        for reader in range(part.stop - period, part.stop)
        for operand in operands_of(steps[reader])
        if operand in places
    }
    # A value that is read in its own round and in the next shows here twice. The earlier one counts.
    lasting = {(made - part.start) % period: made for made in sorted(last_reader, reverse=True)}
    # Each is alive from the place after its own until its last reader, on a circle of one round's places.
    changes = [0] * period
    for phase, made in lasting.items():
        changes[(phase + 1) % period] += forms[made].size
        changes[(last_reader[made] + 1 - part.start) % period] -= forms[made].size
    alive = list(itertools.accumulate(changes))  # but for a number that is the same everywhere
    return range(part.start + alive.index(min(alive)), part.stop + 1, period)

"""Subroutines as object files of their own. Those of a power take longer to compile than most kernels."""

import itertools
import re
from array import array

_SUBROUTINE = re.compile(r"^define internal (.*) #0 \{\n(?:.*\n)*?\}\n", re.MULTILINE)
_DECLARATION = re.compile(r"^declare .*?(@[\w.]+\().*\n", re.MULTILINE)


def modules_of(text: str) -> list[str]:
    """The kernel, and then each subroutine with only what it needs. A caller comes before what it calls.

    The loader then links them through stubs, which reach any address.
    """
    kernel = _SUBROUTINE.sub(r"declare \1\n", text)
    declarations = sorted((found[1], found[0]) for found in _DECLARATION.finditer(kernel))
    attributes, modules = text[text.rindex("\nattributes") :], []
    for found in _SUBROUTINE.finditer(text):
        header, body = found[0].replace("internal ", "", 1).split("\n", 1)
        needed = [line for name, line in declarations if name in body]
        modules.append("\n".join([header, body, *needed, attributes]))
    return [kernel, *reversed(modules)]


def joined(objects: list[bytes]) -> bytes:
    """Followed by the length of each, and their number."""
    return b"".join([*objects, array("Q", [*map(len, objects), len(objects)]).tobytes()])


def objects_in(code: bytes) -> list[bytes]:
    (count,) = array("Q", code[-8:])
    ends = itertools.accumulate(array("Q", code[-8 * (count + 1) : -8]), initial=0)
    return [code[start:stop] for start, stop in itertools.pairwise(ends)]

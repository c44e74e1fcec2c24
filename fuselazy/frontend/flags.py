"""`flags` of a stored array. A plain array has NumPy's own."""

from typing import Any

import numpy

from .array import NO_WINDOW, layout_of, ndarray

_NumpyFlags: Any = type(numpy.empty(0).flags)
_BITS = {"c_contiguous": 0x1, "f_contiguous": 0x2, "owndata": 0x4, "aligned": 0x100, "writeable": 0x400}
_FLAG_LETTERS = {
    "C": "c_contiguous",
    "F": "f_contiguous",
    "O": "owndata",
    "W": "writeable",
    "A": "aligned",
    "X": "writebackifcopy",
    "B": "behaved",
    "CA": "carray",
    "FA": "farray",
}
_PRINTED = [_FLAG_LETTERS[letter] for letter in "CFOWAX"]


class Flags:
    __slots__ = ("_array",)
    aligned = True
    writebackifcopy = False

    def __init__(self, array: ndarray) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        array = self._array
        return array._writeable if array._host is None else array._host.flags.writeable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        array = self._array
        loan, base = array._storage.loan, array.base
        lent = None if loan is None else loan.buffer.flat
        if value and (
            (base is not None and not base.flags.writeable) or (lent is not None and not lent.flags.writeable)
        ):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        array._writeable, array._window = bool(value), NO_WINDOW
        if array._host is not None:
            array._host.flags.writeable = bool(value)

    c_contiguous = contiguous = property(lambda self: layout_of(self._array).is_c_contiguous)
    f_contiguous = fortran = property(lambda self: layout_of(self._array).is_f_contiguous)
    owndata = property(lambda self: self._array.base is None)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    behaved = property(lambda self: self.writeable)
    carray = property(lambda self: self.writeable and self.c_contiguous)
    farray = property(lambda self: self.writeable and self.fnc)

    @property
    def num(self) -> int:
        return sum(bit for name, bit in _BITS.items() if getattr(self, name))

    def __eq__(self, other: object) -> bool:
        theirs: Any = other
        return self.num == theirs.num if type(other) in (Flags, _NumpyFlags) else NotImplemented

    def _attribute(self, key: str) -> str:
        name = _FLAG_LETTERS.get(key, key.lower())
        if not key.isupper() or name.startswith("_") or not hasattr(self, name):
            raise KeyError("Unknown flag")
        return name

    def __getitem__(self, key: str) -> bool:
        return getattr(self, self._attribute(key))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, self._attribute(key), value)

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {getattr(self, name)}\n" for name in _PRINTED)


def flags_of(array: ndarray) -> Any:
    host = array._host
    if host is not None and (host.base is None or not hasattr(array, "_storage")):
        return host.flags
    return Flags(array)

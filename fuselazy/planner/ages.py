"""What earlier flushes have shown about live values, so that a loop does not compute them all twice.

A live value is inlined at first, since most are never read again. That gives it an *age*, for which the next
flush stores it. It also gets a *digest* of its formula. A flush that has to read such a value takes the live
one with the same digest for the next round of a loop, and stores it at once.
"""

import zlib
from collections.abc import Sequence

from ..graph.outline import AGE_SHIFT, DIGEST_SHIFT, EXPANSION, HELD, MAX_AGE, MAX_DIGEST, ROOT, Outline


class Ages:
    """Each list has an item for each entry."""

    def __init__(self, outline: Outline, is_costly: Sequence[bool]) -> None:
        self._outline = outline
        self.highest: list[int] = []  # age, of the entry and of what it would compute again
        self.recurs: list[bool] = []  # whether it is live, and its like had to be read again
        self._digests: list[int] = []
        passed_on: list[int] = []  # the age that it gives its readers
        self._read_again = self._names_read_again(is_costly)
        for entry, (_, operands, flags) in enumerate(outline):
            self._digests.append(self._digest(entry))
            recurs = flags & (HELD | EXPANSION) == HELD and self._digests[entry] in self._read_again
            age = max([flags >> AGE_SHIFT, *(passed_on[each] for each in operands)])
            is_kept = (
                recurs or flags & ROOT or (flags & HELD and age >= (MAX_AGE if flags & EXPANSION else 1))
            )
            self.highest.append(age)
            self.recurs.append(recurs)
            passed_on.append(0 if is_kept else age)

    def _names_read_again(self, is_costly: Sequence[bool]) -> dict[int, str]:
        """By digest, of what new work reads. A cheap value that has died is better computed twice."""
        outline = self._outline
        read = {each for _, operands, flags in outline if not flags >> AGE_SHIFT for each in operands}
        return {
            digest: form.name
            for entry, (form, operands, flags) in enumerate(outline)
            if (digest := flags >> DIGEST_SHIFT & MAX_DIGEST)
            if entry in read and (not operands or flags & HELD or is_costly[entry])
        }

    def _digest(self, entry: int) -> int:
        """Of the operations since the last live or older values, which differ from round to round."""
        form, operands, _ = self._outline[entry]
        parts = [form.name]
        for each in operands:
            _, is_pending, flags = self._outline[each]
            parts.append(str(self._digests[each]) if is_pending and not flags & ~EXPANSION else "")
        return zlib.crc32(",".join(parts).encode()) % MAX_DIGEST + 1

    def after(self, entry: int, is_stored: bool) -> tuple[int, int] | None:
        """The new age and digest of a pending entry that outlives the flush, if they change."""
        (form, _, flags), age, digest = self._outline[entry], self.highest[entry], self._digests[entry]
        if flags >> AGE_SHIFT or flags & ROOT or (is_stored and not (age or self.recurs[entry])):
            return None
        if is_stored and not self.recurs[entry]:
            # Index maps are built otherwise on pending values, so the next round will be more like the last.
            digest = next((each for each, name in self._read_again.items() if name == form.name), digest)
        return min(age + 1, MAX_AGE), digest if flags & (HELD | EXPANSION) == HELD else 0

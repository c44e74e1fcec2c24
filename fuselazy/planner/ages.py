"""What earlier flushes have shown about live values, so that a loop does not compute them all twice.

A live value is inlined at first, since most are never read again. That gives it an *age*, for which the next
flush stores it, and a *digest* of its formula. If a later live value is built on it by the same formula,
that is the next round of a loop. It *recurs*: it is stored at once, and takes over the digest.
"""

import zlib
from collections.abc import Sequence

from ..graph.outline import AGE_SHIFT, DIGEST_SHIFT, EXPANSION, HELD, MAX_AGE, MAX_DIGEST, ROOT, Outline


def _old_digests(outline: Outline, is_costly: Sequence[bool]) -> dict[int, int]:
    """By entry, of what new work reads. A cheap value that has died is better computed twice."""
    read = {each for _, operands, flags in outline if not flags >> AGE_SHIFT for each in operands}
    return {
        entry: digest
        for entry, (_, operands, flags) in enumerate(outline)
        if (digest := flags >> DIGEST_SHIFT & MAX_DIGEST)
        if entry in read and (not operands or flags & HELD or is_costly[entry])
    }


def _may_recur(flags: int) -> bool:
    return flags & (HELD | EXPANSION) == HELD


class Ages:
    """Each list has an item for each entry."""

    def __init__(self, outline: Outline, is_costly: Sequence[bool]) -> None:
        self._outline = outline
        self._old = _old_digests(outline, is_costly)
        self._followed: set[int] = set()  # the old entries whose next round has been found
        self._digests: list[int] = []
        self._beneath: list[int] = []  # a bit for each old entry that it is built on
        self.highest: list[int] = []  # age, of the entry and of what it would compute again
        self.recurs: list[bool] = []
        passed_on: list[int] = []  # the age that it gives its readers
        for entry, (_, operands, flags) in enumerate(outline):
            self._add_formula(entry)
            self.recurs.append(self._follows_one(entry))
            self.highest.append(age := max([flags >> AGE_SHIFT, *(passed_on[each] for each in operands)]))
            is_too_old = flags & HELD and age >= (MAX_AGE if flags & EXPANSION else 1)
            passed_on.append(0 if flags & ROOT or is_too_old or self.recurs[entry] else age)

    def _add_formula(self, entry: int) -> None:
        """The digest ends at live and at older values, which are stored in some rounds and not in others."""
        form, operands, _ = self._outline[entry]
        parts, beneath = [form.name], 0
        for each in operands:
            _, its_operands, flags = self._outline[each]
            parts.append(str(self._digests[each]) if its_operands and not flags & ~EXPANSION else "")
            beneath |= self._beneath[each] | (each in self._old) << each
        self._digests.append(zlib.crc32(",".join(parts).encode()) % MAX_DIGEST + 1)
        self._beneath.append(beneath)

    def _forerunners(self, entry: int) -> list[int]:
        """The old values of which a live one may be the next round."""
        form, _, flags = self._outline[entry]
        if not _may_recur(flags):
            return []
        return [
            each
            for each in self._old
            if self._beneath[entry] >> each & 1 and each not in self._followed
            if (self._outline[each][0].dtype, self._outline[each][0].size) == (form.dtype, form.size)
        ]

    def _follows_one(self, entry: int) -> bool:
        same = [each for each in self._forerunners(entry) if self._old[each] == self._digests[entry]]
        self._followed.update(same[:1])
        return bool(same)

    def _digest_for_next_round(self, entry: int) -> int:
        """An index map of a pending value gives another formula than one of a stored value.

        So a loop's second round may match neither its first nor its third, and hands on the first's digest.
        """
        if self.recurs[entry]:
            return self._digests[entry]
        name = self._outline[entry][0].name
        alike = [each for each in self._forerunners(entry) if self._outline[each][0].name == name]
        return self._old[alike[0]] if alike else self._digests[entry]

    def after(self, entry: int, is_stored: bool) -> tuple[int, int] | None:
        """The new age and digest of an entry that outlives the flush, if they change."""
        (_, operands, flags), age = self._outline[entry], self.highest[entry]
        if not operands:
            return (0, 0) if entry in self._followed else None
        if flags >> AGE_SHIFT or flags & ROOT or (is_stored and not (age or self.recurs[entry])):
            return None
        digest = self._digest_for_next_round(entry) if is_stored else self._digests[entry]
        return min(age + 1, MAX_AGE), digest if _may_recur(flags) else 0

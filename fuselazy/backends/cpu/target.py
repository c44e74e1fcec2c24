"""The machine for which kernels are built."""

import functools
from typing import NamedTuple

from ..shelter import sheltered


class Tuning(NamedTuple):
    """The choices on which CPUs disagree. The defaults were measured on Zen 4.

    None changes a result, except that wider tasks and strands may group a long sum in another way.
    """

    prefetches_streams: bool = False  # others gain a tenth or more by it, where Zen 4 loses up to a third
    prefetch_tries: int = 3  # for each line in a block of rows; Zen 4 seems to drop some of so many
    column_cache: int = 2  # the level that such rows, and turned ones, go into; long ones overfill the first
    next_columns: int = 768  # the bytes ahead, where several rows are read side by side
    next_rows: int = 0  # the least bytes ahead, where short rows are turned or have several passes
    # Where the hardware follows a stream by itself, a prefetch here and there may throw it off.
    prefetches_row_ends: bool = True  # also of rows that have whole vectors
    prefetches_long_blocks: bool = True  # the next block of rows, however long they are
    crowding_pitch: int = 1 << 16  # rows that lie a multiple of these bytes apart go eight at a time
    reads_strands: bool = False  # several parts of a long column or line side by side
    reads_few_rows: bool = False  # side by side, if they are long and come from memory
    has_wide_units: bool = False  # two that multiply and two that add, each 64 bytes at a time
    divides_slowly: bool = False
    stores_masked_slowly: bool = False  # a few plain stores are then quicker
    interleaves_chains: bool = False  # in heavy formulas, whose chains it does not overlap by itself
    turns_tall_tiles: bool = False  # of a transposed operand; others are quicker with low bands
    # For a kernel with several passes over each row.
    streams_after_passes: bool = True  # not where a store past the caches holds up the loads
    prefetching_pass: int = 1  # the one that asks for the next row


_SKYLAKE = Tuning(
    prefetches_streams=True,
    prefetch_tries=1,
    divides_slowly=True,
    interleaves_chains=True,
    turns_tall_tiles=True,
    streams_after_passes=False,
    prefetching_pass=0,
)
_TUNINGS = dict.fromkeys(["skylake-avx512", "cascadelake", "cooperlake"], _SKYLAKE)
_TUNINGS["znver2"] = _TUNINGS["znver3"] = Tuning(
    prefetch_tries=1,
    next_columns=256,
    crowding_pitch=1 << 12,
    prefetches_row_ends=False,
    prefetches_long_blocks=False,
    reads_strands=True,
    stores_masked_slowly=True,
    interleaves_chains=True,
    turns_tall_tiles=True,
)
_TUNINGS["znver5"] = Tuning(
    prefetches_streams=True,
    prefetch_tries=1,
    column_cache=1,
    next_columns=512,
    next_rows=8192,
    prefetches_row_ends=False,
    reads_few_rows=True,
    has_wide_units=True,
)


@functools.cache
def _enabled(features: str) -> frozenset[str]:
    return frozenset(each[1:] for each in features.split(",") if each.startswith("+"))


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # as LLVM lists them: "+avx2,+fma,-avx512f"

    def has(self, *names: str) -> bool:
        return _enabled(self.features).issuperset(names)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of any dtype is one instruction."""
        return self.has("avx512f", "avx512bw", "avx512dq", "avx512vl")

    @property
    def masks_words(self) -> bool:
        """Whether that holds at least for elements of 4 bytes or more."""
        return self.has("avx2")

    @property
    def is_avx2(self) -> bool:
        """And no more."""
        return self.masks_words and not self.has_masks

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.is_arm

    @property
    def tuning(self) -> Tuning:
        return _TUNINGS.get(self.cpu) or Tuning()

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if self.has("avx2") else 16


@functools.cache
@sheltered
def host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

"""The machine for which kernels are built."""

import functools
from typing import NamedTuple

from ..shelter import sheltered


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # as LLVM lists them: "+avx2,+fma,-avx512f"

    def has(self, *names: str) -> bool:
        listed = self.features.split(",")
        return all(f"+{name}" in listed for name in names)

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of any dtype is one instruction."""
        return self.has("avx512f", "avx512bw", "avx512dq", "avx512vl")

    @property
    def masks_words(self) -> bool:
        """Whether that holds at least for elements of 4 bytes or more."""
        return self.has("avx2")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_skylake(self) -> bool:
        """The server core. It divides slowly, and a store past the caches holds up its loads."""
        return self.cpu in ("skylake-avx512", "cascadelake", "cooperlake")

    @property
    def likes_prefetches(self) -> bool:
        """Whether plain streams gain by them. These gain a tenth or more, where Zen 4 lost up to a third."""
        return self.is_skylake or self.cpu == "znver5"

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

"""Running consecutive kernels of a plan as one *sweep* through memory, on the CPU.

Each kernel of a stencil loop would stream its arrays from memory again. In a sweep they take turns on a
band that is in cache (`backends/cpu/wavefront.py`). The kernels and their results are the same.
"""

from .drafts import find_sweeps
from .running import Sweep

__all__ = ["Sweep", "find_sweeps"]

# For type checkers our arrays are NumPy's, as they are for `isinstance`.

from numpy import *

from .frontend.control import explain as explain
from .frontend.control import flush as flush
from .frontend.control import to_networkx as to_networkx
from .frontend.fuse import fuse as fuse
from .frontend.log_sums import logsumexp as logsumexp
from .frontend.memory_report import memory_report as memory_report
from .frontend.selection import argkmax as argkmax
from .frontend.selection import argkmin as argkmin
from .frontend.selection import kmax as kmax
from .frontend.selection import kmax_argkmax as kmax_argkmax
from .frontend.selection import kmin as kmin
from .frontend.selection import kmin_argkmin as kmin_argkmin
from .runtime.pool import release_memory as release_memory
from .runtime.stats import reset_stats as reset_stats
from .runtime.stats import stats as stats
from .settings import config as config

__version__: str  # type: ignore[no-redef]

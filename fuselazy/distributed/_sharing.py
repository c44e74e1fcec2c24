"""A task's share of the threads and of the pool. It is worked out on each use, and no setting changes."""

import atexit
import sys
import types
import weakref
from typing import Any

from .. import settings

THREADS_KEY = "fuselazy.threads-per-task"
# Dask begins to spill at 70% of a worker's limit and pauses it at 80%. It cannot free what our pool holds.
POOL_SHARE = 10

_workers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def on_worker() -> bool:
    """Whether this thread runs a task of a `distributed` worker."""
    if (get_worker := getattr(sys.modules.get("distributed.worker"), "get_worker", None)) is None:
        return False
    try:
        _workers["latest"] = get_worker()
    except ValueError:
        return False
    return True


def _in_local_pool() -> bool:
    """Whether this thread runs a task of the threaded or the multiprocessing scheduler.

    They leave no mark but the stack. The synchronous scheduler's own loop lies beneath its tasks.
    """
    frame: types.FrameType | None = sys._getframe()
    outermost = ""
    while frame is not None:
        if frame.f_globals.get("__name__") == "dask.local":
            outermost = frame.f_code.co_name
        frame = frame.f_back
    return outermost in ("batch_execute_tasks", "execute_task")


def _in_parallel_task() -> bool:
    return on_worker() or _in_local_pool()


def _threads(threads: int) -> int:
    """Dask sizes its pools to fill the cores, so a task has one core unless the user says otherwise."""
    if not _in_parallel_task():
        return threads
    asked = sys.modules["dask"].config.get(THREADS_KEY, 1)
    return min(threads, settings.parse("num_threads", asked, f" (from Dask's {THREADS_KEY})"))


def _pool_mb(pool_mb: int) -> int:
    """Blocks are freed on any of a worker's threads, so this goes by the last worker that ran a task."""
    worker = _workers.get("latest")
    limit = worker is not None and worker.status.name != "closed" and worker.memory_manager.memory_limit
    return min(pool_mb, (limit >> 20) // POOL_SHARE) if limit else pool_mb


def _progress(progress: int) -> int:
    return progress and not _in_parallel_task()


def register() -> None:
    settings.shares.update(num_threads=_threads, pool_mb=_pool_mb, progress=_progress)
    atexit.register(settings.shares.clear)  # arrays may be freed after this module is emptied

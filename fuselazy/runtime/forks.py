"""A fork waits for the other threads, so that the child inherits no half-written array and no held lock."""

import contextlib

# Hooks run in the reverse of the order in which they were registered. That of `logging` takes a lock which
# Numba needs to finish a compile, so it must be registered before ours.
import logging  # noqa: F401
import threading

from .. import system
from ..backends import shelter
from ..graph.nodes import lock
from ..locks import guarded
from . import devices

# A flush claims the nodes that it will store, with a lock that it holds until it ends. Another flush that
# meets one of them waits: the first may be overwriting their inputs.
claims: list[threading.Lock] = []
flush_gate = guarded(threading.RLock())


def _release() -> None:
    for each in (shelter.gate, lock, flush_gate, devices.opening):
        with contextlib.suppress(RuntimeError):  # this thread does not hold it
            each.release()


def _take_all() -> None:
    devices.opening.acquire()
    flush_gate.acquire()
    for claim in claims.copy():
        with claim:
            pass
    lock.acquire()
    shelter.close_gate()


def _before_fork() -> None:
    """Python forks whatever a hook raises, so an interrupt cannot end the wait."""
    while True:
        try:
            return _take_all()
        except KeyboardInterrupt:
            _release()


system.on_fork(before=_before_fork, after_in_parent=_release, after_in_child=_release)

"""Worker threads. The caller works too, and never waits for a worker to wake."""

import contextlib
import functools
import queue
import threading
from array import array
from collections.abc import Callable

from ... import system
from ...locks import guarded
from ..progress import progress
from ..rounding import ceil_div

Job = Callable[[], object]

jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
_workers: list[threading.Thread] = []
posts = array("Q", [0])


def _work(own: queue.SimpleQueue[Job]) -> None:
    while True:
        own.get()()


def available(wanted: int) -> int:
    """Start workers until there are so many, and return how many of them there are."""
    while len(_workers) < wanted:
        worker = threading.Thread(target=_work, args=(jobs,), name="fuselazy", daemon=True)
        try:
            worker.start()
        except RuntimeError:  # the system has no more threads, or Python is shutting down
            break
        _workers.append(worker)
    return min(wanted, len(_workers))


def post(job: Job) -> None:
    """Workers that watch a mailbox see the count change, and come back for it."""
    jobs.put(job)
    posts[0] += 1


def share(call: Callable[[int, int], int], count: int, chunk: int, threads: int) -> None:
    """Run tasks in chunks. `call` takes a range of them and returns how far it got.

    When this returns or raises, no thread is in `call`, and none will enter it again.
    """
    starts = list(reversed(range(0, count, chunk)))
    total, stopped, held = len(starts), False, [call]

    def take_chunks(report: Callable[[int], None]) -> None:
        with contextlib.suppress(IndexError):
            while not stopped:
                task = starts.pop()
                stop = min(task + chunk, count)
                while task < stop and not stopped:
                    task = held[0](task, stop)
                    report(total - len(starts) - 1)

    def help_out(busy: threading.Lock) -> None:
        with busy:
            take_chunks(lambda done: None)

    def wait() -> None:
        for busy in helpers:
            with busy:
                pass

    helpers = [guarded(threading.Lock()) for _ in range(available(max(min(threads, total) - 1, 0)))]
    try:
        for busy in helpers:
            post(functools.partial(help_out, busy))
        with progress(total) as report:
            take_chunks(report)
            wait()
    except BaseException:
        stopped = True
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                wait()
                break
        raise
    finally:
        held.clear()  # through it, a worker that has yet to wake would make its arrays count as exported


def share_evenly(call: Callable[[int, int], int], count: int, threads: int) -> None:
    """In a few chunks for each thread, so that one which starts late holds up no other."""
    share(call, count, ceil_div(count, 4 * threads), threads)


def share_calls(call: Callable[[int], None], count: int, threads: int) -> None:
    """Call it with each number below `count`. It may run out of memory, and must be safe to repeat."""
    left = set(range(count))

    def attempt(number: int, stop: int) -> int:
        with contextlib.suppress(MemoryError):  # a worker has no one to raise it to
            call(number)
            left.remove(number)
        return stop

    share(attempt, count, 1, threads)
    for number in left:
        call(number)


def _forget_workers() -> None:
    """Threads do not survive a fork."""
    global jobs
    jobs = queue.SimpleQueue()
    _workers.clear()


system.on_fork(after_in_child=_forget_workers)

"""Doing something at each moment at which CPython could run a signal handler or change threads.

Those are the start of a function, the end of a call, and a jump back. Between other bytecodes nothing can
happen, which is what makes `with lock:` safe.
"""

import collections
import contextlib
import dis
import functools
import itertools
import sys
import threading
import traceback

from fuselazy.backends import shelter
from fuselazy.graph import nodes
from fuselazy.runtime import devices, forks, kernel_cache

_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}


@functools.cache
def _offsets(code):
    entries = dis.Bytecode(code).exception_entries

    def handler(instruction):
        return next((each.target for each in entries if each.start <= instruction.offset < each.end), None)

    def skips_handlers(jump):
        """Python 3.12 leaves some jumps out of their `with` block, but raises at their targets."""
        is_covered = any(each.start <= jump.argval < each.end for each in entries)
        return sys.version_info[:2] == (3, 12) and is_covered and handler(jump) is None

    return {
        after.offset
        for before, after in itertools.pairwise(dis.get_instructions(code))
        if (after.opname == "JUMP_BACKWARD" and not skips_handlers(after))
        or (before.opname == "RESUME" and before.arg < 2)
        # The real moment is within the call, so it has the call's handler.
        or (before.opname in _CALLS and handler(before) == handler(after))
    }


def _is_in_emulator(frame):
    return any(each.f_globals.get("__package__") == "emulator" for each, _ in traceback.walk_stack(frame))


def trace(call, visit):
    """Run `call`, and tell `visit` of each moment: some code, a place in it, and the visits before."""
    seen = collections.Counter()

    def enter(frame, event, argument):
        # The emulator stands in for CuPy's compiled code, in which Python has no such moments.
        if "emulator" in sys.modules and _is_in_emulator(frame):
            return None
        offsets = _offsets(frame.f_code)

        def step(frame, event, argument):
            if event == "opcode" and frame.f_lasti in offsets:
                place = frame.f_code, frame.f_lasti
                seen[place] += 1
                visit((*place, seen[place] - 1))
            return step

        frame.f_trace = step  # or Python 3.14 ignores the next line
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return step

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs to hear of it first
    sys.settrace(enter)
    try:
        call()
    finally:
        sys.settrace(previous)


def moments_of(call):
    """The first, the second and the last time at each place."""
    found = []
    trace(call, found.append)
    last = {moment[:2]: moment[2] for moment in found}
    return [moment for moment in found if moment[2] in (0, 1, last[moment[:2]])]


def run_with(call, moment, action):
    """Run `call`, and `action` at that moment. Returns whether it came."""
    came = []

    def visit(now):
        if now == moment:
            came.append(now)
            sys.settrace(None)
            action()

    trace(call, visit)
    return bool(came)


def interrupt():
    raise KeyboardInterrupt


def held_locks():
    """The names of those that another thread cannot take."""
    locks = {
        "graph": nodes.lock,
        "flush gate": forks.flush_gate,
        "opening": devices.opening,
        "kernels": kernel_cache._lock,
        "shelter": shelter.gate,
        **{f"claim {number}": claim for number, claim in enumerate(forks.claims)},
    }
    held = set(locks)

    def try_each():
        for name, lock in locks.items():
            with contextlib.ExitStack() as stack:
                if lock.acquire(blocking=False):
                    stack.callback(lock.release)
                    held.remove(name)

    thread = threading.Thread(target=try_each)
    thread.start()
    thread.join()
    return held

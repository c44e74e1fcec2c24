"""One engine's measurements, which `compare.py` asks for in lines of JSON.

Each request runs in a process of its own. That is forked from this one, which has made the slowest imports
and has run nothing, since making them for every request would take most of the run.
"""

import atexit
import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback

import catalogue
import machine
import numpy
import timing
from applications import agrees, peer_agrees
from peers import ENGINES

WARM_SECONDS = 0.5
FEWEST_CALLS = 3
MEMORY_WORDS = ("memoryerror", "out of memory", "allocate memory", "bad_alloc")


def _is_right(got, answer_file, engine_name):
    return (agrees if engine_name == "fuselazy" else peer_agrees)(got, numpy.load(answer_file))


def measure(engine_name, name=None, size=None, answer_file=None, first_call_only=False):
    """With no program's name, it only starts the engine."""
    began = time.perf_counter()
    engine = importlib.import_module(f"peers.with_{engine_name}")
    engine.start()
    found = {"start": time.perf_counter() - began}
    if name is None:
        return found | {"programs": list(engine.PROGRAMS)}

    arrays, answers = engine.load(catalogue.inputs_of(name, size)), []

    def call():
        return numpy.asarray(engine.PROGRAMS[name](*arrays))

    def first_call():
        found["first"] = timing.seconds(lambda: answers.append(call()))

    if hasattr(engine, "account"):
        found["account"] = engine.account(first_call)
    else:
        first_call()
    if not first_call_only:
        found["warm"] = timing.best_time(call, WARM_SECONDS, FEWEST_CALLS)
        gc.collect()
        if hasattr(engine, "release"):
            engine.release()  # or its pool would hide what the call needs
        found["peak"] = machine.peak_growth(call)
        answers.append(call())
    if not all(_is_right(got, answer_file, engine_name) for got in answers):
        return {"failure": "wrong", "details": "its answer is not NumPy's"}
    return found


def _reply(pipe, gigabytes, request):
    os.setpgid(0, 0)
    machine.limit_memory(gigabytes)
    try:
        found = measure(**request)
    except Exception:
        details = traceback.format_exc()[-1500:]
        is_memory = any(word in details.lower() for word in MEMORY_WORDS)
        found = {"failure": "out of memory" if is_memory else "failed", "details": details}
    atexit._run_exitfuncs()  # a forked process skips them, and KeOps saves its cache in one
    pipe.send(found)


def in_process(seconds, gigabytes, **request):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_reply, args=(sender, gigabytes, request))
    child.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            return {"failure": "timed out", "details": f"over {seconds} s"}
        return receiver.recv()
    except EOFError:
        child.join()
        return {"failure": "failed", "details": f"exit status {child.exitcode}"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # with any compiler that it started
        child.kill()
        child.join()


def serve(engine_name):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # libraries print their progress
    imports = timing.seconds(lambda: [*map(importlib.import_module, ENGINES[engine_name].slow_imports)])
    gc.freeze()  # or a collection in the child would copy every page of them
    for line in sys.stdin:
        found = in_process(engine_name=engine_name, **json.loads(line))
        if "start" in found:
            found["start"] += imports
        print(json.dumps(found), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])

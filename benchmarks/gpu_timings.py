"""Time the workloads under one library on the GPU, by CUDA events. It prints a line of JSON for each.

    python benchmarks/gpu_timings.py PEER

Each time is the best of several warm calls, from before the first operation until the result is complete.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy
from workloads import STREAMING, WORKLOADS, agrees

ROUNDS = 10
COPIES = 8  # of a streaming workload's inputs, since at their own size a GPU is done before Python is


class Peer(NamedTuple):
    put: Callable  # a NumPy array onto the GPU
    prepare: Callable  # from a workload to a function of its inputs
    finish: Callable  # wait for a result
    get: Callable


def fuselazy_peer():
    import fuselazy

    fuselazy.config(device="cuda", pool_mb=16_384)
    return Peer(
        lambda host: fuselazy.asarray(host, device="cuda"),
        lambda program: lambda *inputs: program(fuselazy, *inputs),
        fuselazy.flush,
        numpy.array,
    )


def cupy_peer(wrap=lambda function: function):
    import cupy

    return Peer(
        cupy.asarray,
        lambda program: wrap(lambda *inputs: program(cupy, *inputs)),
        lambda result: cupy.cuda.Stream.null.synchronize(),
        cupy.asnumpy,
    )


def cupy_fuse_peer():
    import cupy

    return cupy_peer(cupy.fuse())


def torch_peer():
    import torch

    def prepare(program):
        torch.compiler.reset()
        return torch.compile(
            torch.compiler.wrap_numpy(lambda *inputs: program(numpy, *inputs)), fullgraph=True
        )

    return Peer(
        lambda host: torch.from_numpy(host).cuda(),
        prepare,
        lambda result: torch.cuda.synchronize(),
        lambda result: result.cpu().numpy(),
    )


def jax_peer():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    device = jax.devices("gpu")[0]
    return Peer(
        lambda host: jax.device_put(host, device),
        lambda program: jax.jit(lambda *inputs: program(jax.numpy, *inputs)),
        jax.block_until_ready,
        numpy.asarray,
    )


PEERS = {
    "fuselazy": fuselazy_peer,
    "CuPy": cupy_peer,
    "cupy.fuse": cupy_fuse_peer,
    "torch.compile": torch_peer,
    "JAX": jax_peer,
}


def best_seconds(call):
    import cupy

    times = []
    for _ in range(ROUNDS):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return min(times)


def copy_row(nbytes=1 << 30):
    import cupy

    source, target = cupy.empty(nbytes, "u1"), cupy.empty(nbytes, "u1")
    seconds = best_seconds(lambda: target.data.copy_from_device_async(source.data, nbytes))
    return {"name": "copy", "seconds": seconds, "bytes": 2 * nbytes}


def workload_row(peer, name, inputs):
    """Repeating the inputs repeats a streaming workload's result, so NumPy need only do one copy."""
    program = WORKLOADS[name][0]
    want = numpy.asarray(program(numpy, *inputs))
    copies = COPIES if name in STREAMING else 1
    arrays = [peer.put(numpy.concatenate([host] * copies)) for host in inputs]
    run = peer.prepare(program)
    got = numpy.asarray(peer.get(run(*arrays)))
    moved = copies * sum(host.nbytes for host in inputs) + got.nbytes
    right = agrees(got[-len(want) :] if want.ndim else got, want)
    return {
        "name": name,
        "seconds": best_seconds(lambda: peer.finish(run(*arrays))),
        "bytes": moved,
        "right": right,
    }


def main(peer_name):
    peer = PEERS[peer_name]()
    print(json.dumps(copy_row()), flush=True)
    for name, (_, make) in WORKLOADS.items():
        try:
            row = workload_row(peer, name, make(numpy.random.default_rng(0)))
        except Exception as error:  # not every peer can express every workload
            row = {"name": name, "error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

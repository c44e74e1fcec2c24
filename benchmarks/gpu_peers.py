"""The libraries that are compared on a GPU. JAX and PyTorch run the programs of `peers/`."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import catalogue
import numpy


class Peer(NamedTuple):
    programs: dict[str, Callable]
    load: Callable  # NumPy's arrays onto the GPU
    finish: Callable  # wait for a result
    get: Callable
    release: Callable  # its cached memory, which the others need


def _as_they_stand(module):
    return {name: partial(program, module) for name, program in catalogue.PROGRAMS.items()}


def _fuselazy():
    import fuselazy

    fuselazy.config(device="cuda", pool_mb=16_384)
    return Peer(
        _as_they_stand(fuselazy),
        lambda inputs: [fuselazy.asarray(x, device="cuda") for x in inputs],
        fuselazy.flush,
        numpy.array,
        fuselazy.release_memory,
    )


def _cupy():
    import cupy

    return Peer(
        _as_they_stand(cupy),
        lambda inputs: [cupy.asarray(x) for x in inputs],
        lambda result: cupy.cuda.Stream.null.synchronize(),
        cupy.asnumpy,
        cupy.get_default_memory_pool().free_all_blocks,
    )


def _cupy_fuse():
    import cupy

    def fused(program):
        return cupy.fuse(lambda *inputs: program(*inputs), kernel_name="fused")

    plain = _cupy()
    return plain._replace(programs={name: fused(program) for name, program in plain.programs.items()})


def _torch():
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # our own processes fill the cores
    import torch
    from peers import with_torch

    torch.set_default_device("cuda")
    # The programs that run unchanged share one function, and each counts as a recompilation of it.
    torch._dynamo.config.recompile_limit = len(catalogue.NAMES)
    return Peer(
        with_torch.PROGRAMS,
        with_torch.load,
        lambda result: torch.cuda.synchronize(),
        lambda result: result.cpu().numpy(),
        torch.cuda.empty_cache,
    )


def _jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from peers import with_jax

    jax.config.update("jax_platforms", "cuda")
    jax.config.update("jax_default_matmul_precision", "highest")  # or float32 keeps only 10 bits
    return Peer(with_jax.PROGRAMS, with_jax.load, jax.block_until_ready, numpy.asarray, lambda: None)


# With each, the number of processes that share its programs, since compiling takes most of the run.
PEERS = {
    "fuselazy": (_fuselazy, 2),
    "CuPy": (_cupy, 2),
    "cupy.fuse": (_cupy_fuse, 1),
    "torch.compile": (_torch, 6),
    "JAX": (_jax, 3),
}

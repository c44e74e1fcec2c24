"""Kernels build for the machines on which the tests cannot run them."""

from functools import partial

import numpy
import pytest
from support import computed, random
from workloads import option_price

import fuselazy as np
from fuselazy.backends.cpu.batching import batch_text
from fuselazy.backends.cpu.compiler import compile_object
from fuselazy.backends.cpu.mailboxes import mailbox_text
from fuselazy.backends.cpu.picking import picking_text
from fuselazy.backends.cpu.printer import llvm_text
from fuselazy.backends.cpu.relay import relay_text
from fuselazy.backends.cpu.target import Target

AVX512 = "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"
TARGETS = {
    "Linux arm64": (Target("aarch64-unknown-linux-gnu", "generic", "+neon"), b"\x7fELF"),
    "macOS arm64": (Target("arm64-apple-darwin", "apple-m1", "+neon"), b"\xcf\xfa\xed\xfe"),
    "Windows x86-64": (Target("x86_64-pc-windows-msvc", "haswell", "+avx2,+fma"), b"\x64\x86"),
    "Linux AVX-512": (Target("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512), b"\x7fELF"),
}


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_build(name):
    target, magic = TARGETS[name]
    x, image = computed(random(400, 300)), computed(numpy.zeros((200, 200, 3), "u1"))
    rises = np.zeros((399, 300), bool)
    rises[:, 1:] = x[1:, 1:] > np.roll(x[1:, :-1], 1, 0)
    results = [
        rises,
        np.arctan2(np.sin(x) ** x, np.log(x) % np.exp(x.astype("f4"))),
        x.T[::2] // 3,
        (x - x.max(1, keepdims=True)).sum(0),
        x.argmin(axis=1),
        np.exp(-((x[:350, :1] - x[0]) ** 2) / 3).sum(1),
        image // numpy.array([1, 2, 3], "u1"),
        np.gcd(image[:150], 12) * x[:150, :200, None].astype("f2"),
    ]
    kernels = np.explain(*results)._kernels
    assert len(kernels) >= len(results)
    for kernel in kernels:
        assert compile_object(llvm_text(kernel, target), target).startswith(magic)
    picking = [partial(picking_text, part) for part in (None, numpy.dtype("u4"))]
    for text in relay_text, batch_text, mailbox_text, *picking:
        assert compile_object(text(target), target).startswith(magic)


@pytest.mark.parametrize("name", TARGETS)
def test_a_loop_with_a_table_of_slots_builds(name):
    (target, magic), rows = TARGETS[name], computed(random(30, 40_000))
    x = computed(random(40_000))
    for t in range(1, 30):
        x = x / (rows[t] + 1) / (rows[0] + 2)  # the first round alone has slots for the second load
    (kernel,) = np.explain(x)._kernels
    assert "@table" in (text := llvm_text(kernel, target))
    assert compile_object(text, target).startswith(magic)


@pytest.mark.parametrize("name", ["Windows x86-64", "Linux AVX-512"])
def test_a_kernel_that_spills_vectors_aligns_its_stack(name):
    """A spill across two pages would slow it for a whole process."""
    target, x = TARGETS[name][0], computed(random(100_000))
    (kernel,) = np.explain(option_price(np, x, x + 1, x * 2))._kernels
    and_rsp = b"\x48\x83\xe4" + bytes([256 - target.vector_bytes])
    assert and_rsp in compile_object(llvm_text(kernel, target), target)

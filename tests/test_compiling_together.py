"""The new kernels of a flush compile side by side, to the same code."""

import _thread
import functools
import itertools
import signal
import threading
import time
from collections import OrderedDict

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.backends import shelter
from fuselazy.backends.cpu import compiler, linking, target
from fuselazy.backends.cpu.printer import llvm_text
from fuselazy.runtime import devices, kernel_cache

llvm = pytest.importorskip("llvmlite.binding")


def four_kernels(x):
    return x * 2, x[:100] - x[100:200], x.max(axis=0), x[1:].argmin(axis=1)


@pytest.fixture
def nothing_cached(monkeypatch, all_lazy):
    monkeypatch.setattr(kernel_cache, "_loaded", OrderedDict())
    with np.config(cache_mb=0):
        yield


@pytest.mark.any_device
@pytest.mark.parametrize("threads", [1, 2, 4])
def test_as_many_compile_at_once_as_there_are_threads(threads, nothing_cached, monkeypatch):
    device, host = devices.get(devices.default()), random(300, 200)
    results, compile_kernel = four_kernels(computed(host)), device.compile
    all_are_in, compiling = threading.Barrier(threads, timeout=60), set()

    def meeting(kernel):
        compiling.add(threading.get_ident())
        all_are_in.wait()
        return compile_kernel(kernel)

    monkeypatch.setattr(device, "compile", meeting)
    with np.config(num_threads=threads), counting() as used:
        np.flush(*results)
    assert (used.kernels_compiled, len(compiling)) == (4, threads)
    assert_same(results, four_kernels(host))


@pytest.mark.any_device
def test_only_what_is_neither_in_memory_nor_on_disk_is_compiled(nothing_cached, tmp_path):
    x = computed(random(300, 200))
    with np.config(cache_mb=8, cache_dir=tmp_path):
        np.flush(four_kernels(x)[0])
        kernel_cache._loaded.clear()
        np.flush(four_kernels(x)[1])
        with counting() as used:
            np.flush(*four_kernels(x))
    assert (used.kernels_compiled, used.kernels_loaded, used.kernels_launched) == (2, 1, 4)


def test_what_was_compiled_before_a_failure_is_kept(nothing_cached, monkeypatch, tmp_path):
    device, results = devices.get("cpu"), four_kernels(computed(random(300, 200)))
    compile_kernel, calls = device.compile, itertools.count()
    monkeypatch.setattr(device, "compile", lambda kernel: 1 / (next(calls) - 3) and compile_kernel(kernel))
    with np.config(cache_mb=8, cache_dir=tmp_path), counting() as used:
        with pytest.raises(ZeroDivisionError):
            np.flush(*results)
        np.flush(*results)
    assert (used.kernels_compiled, used.kernels_loaded) == (4, 3)


def test_threads_in_llvm_make_the_code_that_llvmlite_makes_alone(all_lazy, monkeypatch):
    x = computed(random(300, 200))
    kernels = np.explain(*four_kernels(x), np.sin(x[:50]))._kernels
    texts = [text for kernel in kernels for text in linking.modules_of(llvm_text(kernel, target.host()))]
    build = functools.partial(compiler._compile_module, target=target.host())
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "_emit", llvm.TargetMachine.emit_object)
        alone = list(map(build, texts))
    monkeypatch.delattr(llvm.TargetMachine, "emit_object")  # it would take turns
    with np.config(num_threads=4):
        assert shelter.side_by_side(build, texts * 3) == alone * 3


def test_an_llvmlite_with_other_insides_is_used_through_its_interface(monkeypatch):
    library, text = llvm.ffi.lib, "define i64 @same(i64 %x) {\n  ret i64 %x\n}\n"
    usual, name = compiler._compile_module(text, target.host()), "LLVMPY_TargetMachineEmitToMemory"
    monkeypatch.setitem(library._fntab, name, functools.partial(getattr(library, name)))
    assert compiler._compile_module(text, target.host()) == usual


def test_a_failure_is_raised_once_the_others_have_ended_and_no_more_begin():
    begun, ended, both_are_in = [], [], threading.Barrier(2, timeout=60)

    def build(number):
        begun.append(number)
        both_are_in.wait()
        if number == 1:
            raise MemoryError
        time.sleep(0.2)
        ended.append(number)

    with np.config(num_threads=2), pytest.raises(MemoryError):
        shelter.side_by_side(build, range(9))
    assert (sorted(begun), ended) == ([0, 1], [0])


def test_no_more_begin_after_an_interrupt():
    begun, is_heard = [], threading.Event()

    def build(number):
        begun.append(number)
        if number == 1:
            _thread.interrupt_main(signal.SIGINT)
        assert is_heard.wait(60)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread hears signals")
    with np.config(num_threads=2), pytest.raises(KeyboardInterrupt):
        shelter.side_by_side(build, range(9))
    is_heard.set()
    shelter._wait()
    assert sorted(begun) == [0, 1]


def test_the_caller_does_it_all_if_the_system_has_no_more_threads(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    with np.config(num_threads=4):
        assert shelter.side_by_side(numpy.base_repr, [1, 2, 3]) == ["1", "10", "11"]

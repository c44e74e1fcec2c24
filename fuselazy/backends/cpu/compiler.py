"""From LLVM IR to an object file, and from an object file to a function that can be called."""

import contextlib
import ctypes
import functools
import operator
from collections.abc import Iterator
from typing import Any

from ... import system
from ..shelter import imported, sheltered, side_by_side
from . import linking
from .entry import ENTRY
from .target import Target
from .vector_math.steps import LIBRARY_CALLS

MAX_SUBROUTINES = 128

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

# The loader reserves all of a kernel's memory up front, but forgets the table through which it calls the C
# library, and then aborts. This makes it reserve a page of data, and the table fits in the rest.
_RESERVE = "@reserve = internal global i64 1\n"


@functools.cache
@sheltered
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for name in [*LIBRARY_CALLS, *(f"{name}f" for name in LIBRARY_CALLS), "__chkstk"]:
        if (address := system.symbol_address(name)) is not None:
            llvm.add_symbol(name, address)
    return llvm


def compiler_version() -> str:
    return f"llvmlite {imported('llvmlite').__version__}, LLVM {_llvm().llvm_version_info}"


def _new_machine(target: Target) -> Any:
    # The JIT's default model spends an instruction on the address of every constant. The small one needs
    # code and data close together, which `load` ensures, and stubs for calls, which x86-64 ELF has.
    near = target.is_x86 and "linux" in target.triple
    model = {"reloc": "pic", "codemodel": "small"} if near else {}
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True, **model)
    )


_idle_machines: dict[Target, list[Any]] = {}


@contextlib.contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One for this thread alone. It builds its tables for its first kernel, and so is kept."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


def _emit(machine: Any, module: Any) -> bytes:
    """`machine.emit_object`, but outside llvmlite's one lock, which is there for its shared context.

    LLVM lets threads work at once if they share no context and no machine, and this is most of a compile.
    """
    ffi = _llvm().ffi
    emit = getattr(getattr(ffi.lib, "LLVMPY_TargetMachineEmitToMemory", None), "_cfn", None)
    if emit is None or len(emit.argtypes) != 4:  # it is private, so a later llvmlite may differ
        return machine.emit_object(module)
    with ffi.OutputString() as message:
        if not (buffer := emit(machine, module, True, message)):
            raise RuntimeError(str(message))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@functools.cache  # llvmlite never frees a pass manager
def _tidying() -> Any:
    passes = _llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_aggressive_dce_pass()
    return passes


def _compile_module(text: str, target: Target, is_raw: bool = False) -> bytes:
    """Our own text is already vectorised and hoisted, so it needs only a little tidying. Numba's is raw."""
    llvm = _llvm()
    with (
        _machine(target) as machine,
        llvm.create_context() as context,  # a shared one would keep every constant and type for ever
        llvm.parse_assembly(text + _RESERVE, context) as module,
    ):
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options()
        if is_raw:  # its loops are too short to gain from being widened
            tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        (builder.getModulePassManager() if is_raw else _tidying()).run(module, builder)
        return _emit(machine, module)


_compile_subroutine = functools.lru_cache(maxsize=MAX_SUBROUTINES)(_compile_module)


@sheltered
def compile_object(text: str, target: Target, is_raw: bool = False) -> bytes:
    """The code that `Function` loads."""
    main, *subroutines = [text] if is_raw else linking.modules_of(text)
    builds = [functools.partial(_compile_module, main, target, is_raw)]
    builds += [functools.partial(_compile_subroutine, each, target) for each in subroutines]
    return linking.joined(side_by_side(operator.call, builds))


class Function:
    """Loaded machine code. Each has its own engine, so dropping it frees the code."""

    @sheltered
    def __init__(self, code: bytes, target: Target) -> None:
        llvm = _llvm()
        self._objects = linking.objects_in(code)  # LLVM reads them in place
        # An engine must be given a module and a machine of its own, but we want it to compile nothing.
        with llvm.parse_assembly("") as empty:
            self._engine = llvm.create_mcjit_compiler(
                empty, _new_machine(Target(target.triple, "", "")), use_lmm=True
            )
            self._engine.remove_module(empty)
        for each in self._objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(each))
        self._engine.finalize_object()
        self.address = self._engine.get_function_address(ENTRY)
        self.call = _SIGNATURE(self.address)

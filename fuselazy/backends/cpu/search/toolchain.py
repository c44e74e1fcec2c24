"""From Python to LLVM IR through Numba, for code that uses only pointers and numbers.

Such code needs nothing of Numba's at run time, so it is cached and loaded like any other kernel.
"""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

from numba import extending, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AttributeTemplate

from ....graph.terms import DType
from ..entry import ENTRY

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",  # no test for division by zero, which would need Python to raise
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "forceinline": True,
}

# Numba's functions return a status, and take places for the result and for an exception.
_WRAPPER = """
define i64 @{entry}(ptr noalias %arguments, i64 %first, i64 %stop) {{
  %result = alloca i64
  %exception = alloca ptr
  call i32 @"{name}"(ptr %result, ptr %exception, ptr %arguments, i64 %first, i64 %stop)
  %reached = load i64, ptr %result
  ret i64 %reached
}}
"""


class _TextOnly(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise and build a function again in each of its callers. We do it once, at the end."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        target = self.state.targetctx
        self.state.library, self.state.flags.no_compile = _TextOnly(target.codegen(), function.__name__), True
        done = super().compile_extra(function)
        done.library.finalize()  # links in what it calls
        # Callers find a function by its entry point. This one has none, and any unique built-in will do.
        stand_in = object().__dir__
        target.insert_user_function(stand_in, done.fndesc, [done.library])
        return done._replace(entry_point=stand_in)


def native(function: F) -> F:
    """As `numba.njit`, but `NUMBA_DISABLE_JIT` does not turn it off: Python could not run this code."""
    return CPUDispatcher(function, locals={}, targetoptions=dict(_OPTIONS), pipeline_class=_Pipeline)


class _Words(types.Type):  # type: ignore[misc]
    """A pointer to the fields of a named tuple, a word each. Numba would pass a real tuple field by field."""

    def __init__(self, arguments: Any, dtype: DType) -> None:
        super().__init__(f"{arguments.__name__}_{dtype.name}")
        self.fields = {
            name: types.int64
            if kind is int
            else types.CPointer(getattr(types, get_args(kind)[1] or dtype.name))
            for name, kind in arguments.__annotations__.items()
        }


class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = _Words

    def generic_resolve(self, words: _Words, name: str) -> Any:
        return words.fields.get(name)


def _load_field(context: Any, builder: Any, words: _Words, pointer: Any, name: str) -> Any:
    address = builder.gep(pointer, [context.get_constant(types.int64, 8 * list(words.fields).index(name))])
    return builder.load(builder.bitcast(address, context.get_value_type(words.fields[name]).as_pointer()))


extending.register_model(_Words)(extending.models.OpaqueModel)
extending.infer_getattr(_FieldTypes)
extending.lower_getattr_generic(_Words)(_load_field)


def llvm_text(entry: Any, arguments: Any, dtype: DType) -> str:
    """`entry` takes the named tuple `arguments`, and a range of tasks."""
    signature = (_Words(arguments, dtype), types.int64, types.int64)
    entry.compile(signature)
    done = entry.overloads[signature]
    name = done.fndesc.mangled_name
    text = done.library.get_llvm_str().replace(f"define i32 @{name}", f"define internal i32 @{name}")
    return text + _WRAPPER.format(entry=ENTRY, name=name)

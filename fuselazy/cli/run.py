"""`fuselazy run`: an unchanged script or module, as Python would run it, with NumPy replaced."""

import builtins
import importlib.machinery
import io
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Sequence
from typing import Any

from .. import system
from . import redirect

_OUR_FOLDER = os.path.dirname(__file__)


def _set_first_path(path: str, always: bool = False) -> None:
    """Python has put a folder there for our own command, unless it was told not to."""
    if not sys.flags.safe_path:
        sys.path[0] = path
    elif always:
        sys.path.insert(0, path)


def _without_our_frames(trace: types.TracebackType | None) -> types.TracebackType | None:
    kept: list[types.TracebackType] = []
    while trace is not None:
        code = trace.tb_frame.f_code
        if code is run.__code__:
            kept.clear()
        elif os.path.dirname(code.co_filename) != _OUR_FOLDER:
            kept.append(trace)
        trace = trace.tb_next
    for entry in reversed(kept):
        trace = types.TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def _report_as_python_would() -> None:
    """The exception goes on to the interpreter, which settles the exit status. Only its traceback changes."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
        sys.excepthook = report
        trace = _without_our_frames(trace)
        report(kind, error.with_traceback(trace), trace)

    sys.excepthook = hook


def _run_file(path: str, main: types.ModuleType) -> int:
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        print(f"fuselazy: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        return 2
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    is_compiled = path.endswith(".pyc")
    machinery = importlib.machinery
    loader = (machinery.SourcelessFileLoader if is_compiled else machinery.SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    code: Any = (
        loader.get_code("__main__") if is_compiled else compile(source, path, "exec", dont_inherit=True)
    )
    exec(code, vars(main))
    return 0


def run(
    target: str, arguments: Sequence[str], is_module: bool, packages: Sequence[str], profile: bool
) -> int:
    redirection = redirect.install([*packages, target.partition(".")[0]] if is_module else packages)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    if profile:
        from .profile import start

        start(redirection.covers)
    path = system.script_path(target)
    # What the interpreter itself calls. `run_module` would take `__main__` away before exit handlers run.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    try:
        if is_module:
            _set_first_path(os.getcwd())
            run_as_main(target)
        elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
            _set_first_path(path, always=True)
            run_as_main("__main__", alter_argv=False)
        else:
            return _run_file(path, main)
    except SystemExit:
        raise
    except BaseException:
        _report_as_python_would()
        raise
    return 0

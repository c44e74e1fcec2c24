"""`fuselazy run` runs a program as Python does, with NumPy replaced in the program's own modules."""

import os
import py_compile
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fuselazy

RUN = ("-m", "fuselazy", "run")


@pytest.fixture
def python(tmp_path):
    def call(files, *words):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip())
        path = os.pathsep.join([str(Path(fuselazy.__file__).parents[1]), str(tmp_path / "site-packages")])
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.returncode, done.stdout, done.stderr

    return call


SHOW = """
    import atexit, sys
    atexit.register(lambda: print(sys.modules["__main__"].__dict__ is globals()))
    print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals()))
    import broken
"""


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        (["app/__main__.py"], "1 / 0"),
        (["app/__main__.py"], "raise KeyboardInterrupt"),
        (["-m", "app"], "def ("),
        (["app"], "raise SystemExit(7)"),
    ],
)
def test_arguments_paths_tracebacks_and_status_are_pythons(python, target, ending):
    files = {"app/__main__.py": SHOW, "app/broken.py": ending, "broken.py": ending}
    words = [*target, "--profile", "--", "-m", "x"]
    assert python(files, *RUN, *words) == python(files, *words)


MAKES = "import numpy\ndef kind(): return type(numpy.ones(2)).__module__\n"


def test_only_own_and_included_modules_get_fuselazy_also_when_spawned(python):
    script = """
        import multiprocessing, pickle
        stats = "mine"
        import numpy as np, numpy.linalg, numpy.random as random
        assert vars(np)["tri"] is np.tri and "flush" not in vars(np)
        from numpy import *
        from numpy.fft import fft
        from numpy.lib import stride_tricks
        import own, installed, included, real

        def kinds(_=None):
            from numpy import zeros
            made = [np.ones(2), numpy.linalg.inv(eye(2)), random.rand(2), fft([1, 2]), zeros(2)]
            made += [stride_tricks.sliding_window_view(arange(4), 2), pickle.loads(pickle.dumps(ones(2)))]
            return {type(each).__module__ for each in made}, own.kind(), included.kind(), installed.kind()

        if __name__ == "__main__":
            assert (stats, np.__version__) == ("mine", real.__version__)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(kinds, [0]) == [kinds()]
            print(kinds())
    """
    files = {
        "script.py": script,
        "own.py": MAKES,
        "site-packages/installed.py": MAKES,
        "site-packages/real.py": "from numpy import __version__",
        "site-packages/included/__init__.py": "from .part import kind",
        "site-packages/included/part.py": MAKES,
    }
    printed = "({'fuselazy'}, 'fuselazy', 'fuselazy', 'numpy')\n"
    assert python(files, *RUN, "--include", "included", "script.py") == (0, printed, "")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["absent.py"], "can't open file"), (["--include", "numpy", "x.py"], "import name")],
)
def test_bad_arguments(python, words, message):
    status, _, errors = python({}, *RUN, *words)
    assert status == 2
    assert message in errors


def test_profile_says_what_forced_each_flush_and_fallback(python):
    script = """
        import numpy as np
        x = np.arange(100_000.0)
        for _ in range(3):
            total = 1 + (x * 2).sum()
        np.unique(x + 1)
        for _ in range(200):
            x = -x
        print(x[5])
        raise SystemExit(3)
    """
    status, printed, report = python({"script.py": script}, *RUN, "--profile", "script.py")
    assert (status, printed) == (3, "5.0\n")
    assert re.search(r"\d\.\d{3} +3 +\d* +3 +script.py:4  total = ", report)
    for note in [
        "3 x flush: one number comes from `(x * 2).sum()`",
        "1 x flush: NumPy needs the values for `np.unique(x + 1)`",
        "1 x fallback: NumPy runs unique for `np.unique(x + 1)`",
        "1 x flush: the graph grew too deep in `-x`",
        "1 x flush: values are read by `x[5]`",
    ]:
        assert note in report


def test_a_compiled_script_runs(python, tmp_path):
    (tmp_path / "source.py").write_text(MAKES + "print(kind(), __name__)")
    py_compile.compile(tmp_path / "source.py", tmp_path / "built.pyc")
    assert python({}, *RUN, "built.pyc") == (0, "fuselazy __main__\n", "")

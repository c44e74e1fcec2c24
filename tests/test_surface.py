"""All of NumPy's names are here, look like NumPy's, and keep its rules for views and writes."""

import abc
import ast
import copy
import inspect
import io
import pickle
import re
import subprocess
import sys
import types
import warnings
from pathlib import Path

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy as np
from fuselazy.runtime import flush

ROOT = Path(np.__file__).parents[1]


def signature(value):
    try:
        return inspect.signature(value)
    except (TypeError, ValueError):
        return None


def assert_looks_like(ours, theirs, path):
    if ours is not theirs:
        assert ours.__doc__ == theirs.__doc__, path
        assert getattr(ours, "__name__", None) == getattr(theirs, "__name__", None), path
        assert signature(theirs) is None or str(signature(ours)) == str(signature(theirs)), path


def test_every_public_name_has_numpys_signature_and_docstring():
    modules, seen = [(np, numpy)], set()
    with warnings.catch_warnings(action="ignore"):  # some names are deprecated
        for ours, theirs in modules:
            assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
            for name in [name for name in dir(theirs) if name[0] != "_" and name not in ("core", "f2py")]:
                mine, numpys = getattr(ours, name), getattr(theirs, name)
                if not isinstance(numpys, types.ModuleType):
                    assert_looks_like(mine, numpys, f"{theirs.__name__}.{name}")
                elif numpys.__name__.startswith("numpy.") and numpys not in seen:
                    seen.add(numpys)
                    modules.append((mine, numpys))
    assert len(modules) > 25
    assert vars(np)["hypot"] is np.hypot and vars(np.linalg).keys() >= set(numpy.linalg.__all__)


@pytest.mark.parametrize(
    "dtype",
    [
        "V4",
        "i4, O",
        "i4, S1",
        numpy.dtype("i4, S1", align=True),
        "i4, f8",
        ">f8",
        IN_METRES := numpy.dtype("f8", metadata={"unit": "m"}),
        [("a", IN_METRES)],
        [("a", [("b", IN_METRES, 2)])],
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [1, 3])
def test_numpy_gets_the_very_dtype_of_our_array(dtype, length):
    x = np.zeros(length, dtype)
    for got in numpy.asarray(x), numpy.array(x):
        assert (repr(got.dtype), got.dtype.metadata) == (repr(x.dtype), x.dtype.metadata)
        assert got.dtype.descr == x.dtype.descr


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the buffer protocol")
def test_the_bytes_of_a_dtype_that_has_no_format():
    assert numpy.frombuffer(np.ones(3, "M8[s]"), "i8").tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="cannot include dtype 'M' in a buffer"):
        memoryview(np.ones(3, "M8[s]"))


def test_numpy_copies_a_part_of_what_could_never_be_stored():
    line = np.arange(3e6)
    giant = line[:, None] - line
    assert numpy.array(giant[5, :3]).tolist() == [5, 4, 3]
    with pytest.raises(MemoryError):
        numpy.asarray(giant[5, :3])


@pytest.mark.parametrize("convert", [numpy.asarray, numpy.array, lambda x: numpy.array([x])[0]])
def test_an_interrupt_gets_through_numpys_conversion(convert, monkeypatch):
    def interrupt(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    x = np.arange(60_000) + 1
    monkeypatch.setattr(flush, "_run_plan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(x)
    assert convert(x)[-1] == 60_000


def test_a_name_that_a_library_adds_to_numpy_is_listed(monkeypatch):
    assert "added_later" not in dir(np)
    monkeypatch.setattr(numpy, "added_later", numpy.expm1, raising=False)  # as numexpr does
    assert "added_later" in dir(np)
    assert np.added_later is np.expm1
    del np.added_later


@pytest.mark.parametrize("size", [3, 60_000])
def test_every_attribute_of_an_array(size):
    ours, theirs = np.ones((size, 1)), numpy.ones((size, 1))
    assert set(dir(theirs)) - set(dir(ours)) == {"__array_interface__", "__array_struct__"}
    for name in [name for name in dir(theirs) if name[0] != "_"]:
        assert getattr(np.ndarray, name).__doc__ == getattr(numpy.ndarray, name).__doc__, name
        if callable(getattr(theirs, name)):
            assert_looks_like(getattr(np.ndarray, name), getattr(numpy.ndarray, name), name)
            mine, numpys = getattr(ours, name), getattr(theirs, name)
            assert (mine.__doc__, mine.__name__) == (numpys.__doc__, name)
            assert signature(numpys) in (None, signature(mine)), name
        else:
            getattr(ours, name)


def test_the_methods_of_ufuncs_and_generators():
    for name in ("reduce", "accumulate", "reduceat", "outer", "at"):
        assert_looks_like(getattr(np.add, name), getattr(numpy.add, name), name)
    for name in [name for name in dir(numpy.random.Generator) if name[0] != "_" and name != "bit_generator"]:
        assert_looks_like(getattr(np.random.Generator, name), getattr(numpy.random.Generator, name), name)


def test_beside_numpys_names_only_the_documented_ones_show():
    public = (ROOT / "docs/reference.md").read_text("utf-8").partition("## What fuses")[0]
    own = {name for name in {*dir(np), *dir(np.array_api)} - set(dir(numpy)) if not name.startswith("__")}
    assert {"flush", "keops"} <= own
    assert [name for name in own if not re.search(rf"\| `(\w+`, `)*(@|fuselazy\.)?{name}\b", public)] == []


@pytest.mark.parametrize("module", ["fuselazy", "fuselazy.array_api"])
def test_all_names_can_be_imported_at_once(module):
    names = {}
    exec(f"from {module} import *", names)
    assert names["hypot"](3, 4) == 5


def test_submodules_can_be_imported():
    from fuselazy.polynomial.chebyshev import chebval

    from fuselazy.lib.stride_tricks import sliding_window_view
    from fuselazy.linalg import solve

    assert (solve, chebval) == (np.linalg.solve, np.polynomial.chebyshev.chebval)
    assert type(sliding_window_view(np.arange(4), 2)) is np.ndarray
    with pytest.raises(ModuleNotFoundError):
        import fuselazy.lib.nothing  # noqa: F401


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_star_import_of_a_submodule_that_lists_special_names():
    names = {}
    exec("from fuselazy.matlib import *", names)
    assert names["repmat"](1, 2, 3).shape == (2, 3) and names["sin"] is np.sin


PROGRAMS = """
    r = np.add.reduce(x, axis=1), np.multiply.outer(x[0], x[1]), np.maximum.accumulate(x)
    np.add.at(x, ([0, 0, 1], [1, 1, 2]), 2.0); r = x, np.add.reduceat(x, [0, 2])
    r = np.add(x, 1, where=x > 4, out=np.zeros_like(x)), x.sum(where=x > 4), x.mean(0, where=x != 4)
    r = x.var(axis=1, where=x != 4), x.std(axis=1, mean=x.mean(axis=1, keepdims=True))
    r = x[1:].base is x.base, x.T.flags.f_contiguous, x[:, 1].flags["C_CONTIGUOUS"], x.copy().flags.owndata
    r = x.flags == (x + 1).flags, (x + 1).flags == numpy.ones((2, 2)).flags, x.T.flags.num
    y = x + 1; r = y[:, [1, 2]].base is y, y[np.arange(2), ::2], y[y[:, 0] > 1, np.array([1, 2])]
    y = x + 1; y.shape = (2, -1); r = y
    x.view("int64")[0, 0] = 1; r = x
    x.flat[[1, 5]] = -1; x.flat[(x > 9).ravel()] = 0; r = x, x.flat[2:7], x.flat[3], x.flat == 2
    x.flat = [1, 2]; r = x, x.flat.base is x, isinstance(x.flat, np.flatiter), np.asarray(x.T.flat)
    r = list(x), list(reversed(x)), repr(x), str(x.T), f"{x[1, 1]:.2f}", 5 in x, list(x.T.flat), len(x.flat)
    r = pickle.loads(pickle.dumps(x + 1)), copy.deepcopy([x])[0], copy.copy(x.T).strides
    np.save(f := io.BytesIO(), x * 2); f.seek(0); r = np.load(f)
    np.savez(f := io.BytesIO(), a=x * 2); f.seek(0); r = np.load(f)["a"]
    r = np.mgrid[0:3, 0:1:4j], np.ogrid[0:3, 1:4], np.r_[x[0], 5, 0:3], np.c_[x, x], x[np.ix_([0, 2], [1])]
    np.copyto(x, 7, where=x > 8); np.put(x, [0], 5); np.fill_diagonal(x, -1); np.putmask(x, x == 1, 3); r = x
    np.split(x, 2, axis=1)[1][...] = 0; d = np.diagonal(x); x += 1; r = x, d
    np.random.default_rng(1).shuffle(x); np.random.seed(2); np.random.shuffle(x); r = x, np.random.rand(3)
    r = [g.normal(size=3) for g in np.random.default_rng(1).spawn(2)], np.random.RandomState(3).rand(4)
    [v.__imul__(2) for v in np.nditer(x, op_flags=["readwrite"])]; r = x, isinstance(np.nditer(x), np.nditer)
    s = np.array(["a", "bc"]); r = np.strings.upper(s + "d"), s == "a", x.astype(str), np.char.count(s, "b")
    r = np.datetime64("2020-01-30") + x.astype("m8[D]"), np.array([{}, None, 1])[::-1], x.astype(object) * 2
    t = np.zeros(3, [("a", "i4"), ("b", "f8")]); t["b"] = x[:, 0]; t[1]["a"] = 4; r = t, np.sort(t, order="a")
    r = np.pad(x, 1), np.pad(x, ((0, 1), (2, 0)), mode="edge"), np.pad(x, (1, 2)), np.arange(2, 5)
    i = np.array(1); y = x[:, i]; y[0] = 50; x[i, ...] = 9; r = x, y, x[i, i], x[i]
    r = np.ndarray.sum(numpy.ones(3)), np.ndarray.copy(x), np.ndarray((2, 2), "f8", numpy.arange(4.0))
"""


@pytest.mark.usefixtures("both_modes")
@pytest.mark.parametrize("source", [line.strip() for line in PROGRAMS.strip().splitlines()])
def test_programs(source):
    def program(module):
        names = {"np": module, "numpy": numpy, "pickle": pickle, "copy": copy, "io": io}
        exec(source, names := names | {"x": module.arange(12.0).reshape(3, 4)})
        return names["r"]

    agrees(program, rtol=1e-15)


def test_numpys_arrays_count_as_ours():
    assert all(isinstance(each, np.ndarray) for each in (numpy.ones(2), numpy.ma.ones(2), np.ones(2)))
    assert not any(isinstance(each, np.ndarray) for each in ([1], numpy.float64(1), np.ndarray))
    assert issubclass(type("Made", (np.ndarray,), {}), numpy.ndarray)
    assert issubclass(numpy.matrix, np.ndarray) and not issubclass(list, np.ndarray)


def test_the_engine_never_asks_isinstance_for_our_class():
    for path in (ROOT / "fuselazy").rglob("*.py"):
        text = path.read_text("utf8")
        for call in ast.walk(ast.parse(text)) if "ndarray" in text else ():
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("isinstance", "issubclass"):
                assert "ndarray" not in {getattr(node, "id", "") for node in ast.walk(call.args[1])}, path


def test_asarray_gives_a_small_array_the_metadata_of_its_dtype():
    with np.config(eager_below=100):
        array = np.ones(3)
        tagged = np.asarray(array, numpy.dtype(float, metadata={"unit": "m"}))
    tagged[0] = 2
    assert (tagged.dtype.metadata, array.dtype.metadata, array[0]) == ({"unit": "m"}, None, 2)


def test_subclasses():
    def program(module):
        class Tagged(module.ndarray, abc.ABC):
            def __new__(cls, values, tag):
                array = module.asarray(values).view(cls)
                array.tag = tag
                return array

            def __array_finalize__(self, source):
                self.tag = getattr(source, "tag", None)

            def __getitem__(self, key):
                return module.ndarray.__getitem__(self, key)

        x = module.arange(6.0) * 2
        tagged = Tagged(x, "m")
        tagged[0] = 7
        module.asarray(tagged)[1] = 8
        tagged.view(module.ndarray)[2] = 9
        made = [tagged[1:], x + tagged, module.sin(tagged), module.zeros_like(tagged)]
        made.append(module.ndarray.__new__(Tagged, (6,), buffer=x))
        assert all(type(each) is Tagged and isinstance(each, module.ndarray) for each in made)
        assert not isinstance(x, Tagged)
        return x, [module.asarray(each) for each in made], [each.tag for each in made]

    agrees(program)


def test_mypy_sees_the_names(tmp_path):
    (tmp_path / "user.py").write_text(
        "import fuselazy as np\n"
        "from fuselazy.lib.stride_tricks import sliding_window_view\n"
        "from fuselazy.linalg import norm\n"
        "from fuselazy.typing import NDArray\n"
        "x: NDArray[np.float64] = np.sin(np.random.default_rng(0).random(3))\n"
        "np.flush(x, sliding_window_view(x, 2), norm(x))\n"
        "count: int = np.stats().kernels_launched\n"
        "np.zeroes(3)\n"
        "name: str = np.ones(3).ndim\n"
    )
    assert (ROOT / "fuselazy/py.typed").exists()
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path / 'cache'}"]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "user.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    errors = [line.partition("user.py:")[2] for line in lines if ": error:" in line]
    assert [error[0] for error in errors] == ["8", "9"], lines


# The short ways


@pytest.mark.any_device
def test_single_elements_follow_the_array_when_it_moves():
    def program(module):
        x, seen = module.asarray(random(300, 300)), []
        part = x[5:, ::-2]
        for step in range(12):
            kept = (x.copy(), x * 2, None)[step % 3]
            for _ in range(3):
                x[7, -1] = part[2, 0] + 1
                part[step, numpy.int64(3)] = step
            if step % 4 == 0:
                x += 1
            if step == 6:
                x.shape = 150, 600
            seen += [x[7, -1], part[step, 3], kept if kept is None else kept[7, -1]]
        return x, seen

    agrees(program)


@pytest.mark.any_device
@pytest.mark.parametrize("length", [40, 90_000])
def test_an_iterator_sees_each_write(length):
    def program(module):
        x, seen, kept = module.asarray(random(length)) + 1, [], []
        part = x[: length - 31 : -1]
        for step, element in enumerate(part):
            seen.append(element)
            if step % 3 == 0:
                part[min(step + 1, 29)] = step
            if step % 7 == 2:
                kept.append(x * 2)
                x += 1
            if step == 25:
                part.dtype = "int64"
        return x, seen, kept

    agrees(program)


def test_an_iterator_exports_nothing():
    x = computed(random(90_000))
    elements = iter(x)
    with counting() as used:
        doubled = x * (next(elements) + next(elements))
    assert (used.peak_bytes, doubled.shape) == (0, x.shape)


def test_single_elements_raise_numpys_errors_and_leave_the_memory_reusable():
    x = computed(random(300, 300))
    for _ in range(3):
        x[1, 2] = x[2, 1]
    for key, error in ((300, 0), IndexError), ((1, 2.0), IndexError), (slice(1.0, 2), TypeError):
        x[1:2]
        with pytest.raises(error):
            x[key]
        with pytest.raises(error):
            x[key] = 1.0
    assert x[True, 0].shape == (1, 300)
    with counting() as used:
        x += 1
        np.flush(x)
    assert used.peak_bytes == 0
    x[1, 2], x[1, 2]
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[1, 2] = 0.0


def test_slices_are_the_same_each_time():
    ends = [None, -70_000, -3, 0, 2, 70_000]

    def program(module):
        x = module.arange(60_000.0)
        parts = [
            base[a:b] for base in (x, x[::-2]) for a in ends for b in ends for _ in range(2) if x[0] == 0
        ]
        x[2] = -1
        return [(part.shape, part.base is x, part[:4]) for part in parts]

    agrees(program)


def test_small_parts_of_a_large_array_need_no_kernel():
    def program(module):
        x, last = module.asarray(random(100, 200, 3)), module.array(2)
        y = x.copy()
        y[..., last] = module.maximum(0.0, -x[:, :, 0]) * x[:1, :, last]
        y[1:, :, 0] = module.where(y[1:, :, 2] > 0, numpy.ones(200), 0)
        y[2:5, 0] = y[1:4, 0]
        return x, y

    with counting() as used:
        agrees(program)
    assert used.kernels_launched == used.fallbacks == 0


def test_small_operands_with_a_large_result_stay_lazy():
    column, row = np.ones((300, 1)), np.ones(300)
    with counting() as used:
        results = [
            column + row,
            np.maximum(row, column),
            np.where(row > 0, column, 0),
            numpy.ones(300) * column,
        ]
    assert used.peak_bytes < 100_000 and used.fallbacks == 0
    assert_same([each.shape for each in results], [(300, 300)] * 4)


def test_a_function_binds_as_an_attribute_of_a_class_only_if_numpys_does():
    def program(np):
        class Table:
            __getitem__, zeros, draw, rank = np.array, np.zeros, np.random.rand, np.ndim

        table = Table()
        assert table.zeros is np.zeros is pickle.loads(pickle.dumps(table.zeros))
        assert inspect.getfullargspec(np.random.default_rng).args == ["seed"]
        return table[1, 2, 3], table.zeros(4), table.draw(2).shape, table.rank()

    agrees(program)

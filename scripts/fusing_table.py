"""Write docs/fusing.md from the engine's tables: `python scripts/fusing_table.py`.

Each name in them has an example, which `tests/test_fusing_table.py` runs. Most get the first of `USUAL_CALLS`
that NumPy accepts. A function that needs other arguments gets a line in `EXAMPLES`.
"""

# A row of a Markdown table cannot be wrapped.
# ruff: noqa: E501

import functools
import operator
import sys
import textwrap
import warnings
from pathlib import Path

import numpy

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import fuselazy  # noqa: E402
from fuselazy.frontend.creation import CREATORS  # noqa: E402
from fuselazy.frontend.functions import LAZY  # noqa: E402
from fuselazy.frontend.products import PRODUCTS  # noqa: E402
from fuselazy.frontend.reductions import REDUCTIONS  # noqa: E402
from fuselazy.frontend.routines.table import ROUTINES  # noqa: E402
from fuselazy.frontend.threaded import draws  # noqa: E402
from fuselazy.graph.operations import FUSED_UFUNCS  # noqa: E402
from fuselazy.graph.terms import FUSED_DTYPES  # noqa: E402

PAGE = ROOT / "docs" / "fusing.md"
FALLBACKS = "## What falls back"

USUAL_CALLS = ("x", "x, y", "i", "i, i", "[x, y]", "x, 1")
# The arguments of a function, or a whole expression, in the names of `inputs`.
EXAMPLES = {
    **dict.fromkeys(("empty", "zeros", "ones", "indices"), "(200, 200)"),
    **dict.fromkeys(("concatenate", "concat", "stack", "hstack", "vstack", "dstack"), "[x, y]"),
    **dict.fromkeys(("meshgrid", "outer", "linalg.outer", "kron"), "x[0], y[0]"),
    **dict.fromkeys(("split", "array_split", "hsplit", "vsplit", "tile", "repeat", "roll", "pad"), "x, 2"),
    **{name: f"np.{name}(x)[:, :2]" for name in ("sort", "argsort")},
    **{name: f"np.{name}(x, 2)[:, :2]" for name in ("partition", "argpartition")},
    **dict.fromkeys(("moveaxis", "swapaxes"), "x, 0, 1"),
    **dict.fromkeys(("cross", "linalg.cross"), "x.reshape(-1, 4)[:, :3], y.reshape(-1, 4)[:, 1:]"),
    **dict.fromkeys(("cumulative_sum", "cumulative_prod"), "x, axis=1"),
    **dict.fromkeys(("eye", "identity", "tri"), "200"),
    **dict.fromkeys(("dot", "matmul", "matvec", "vecdot"), "x.reshape(-1, 1) - y[0], y[1]"),
    **dict.fromkeys(("inner", "linalg.matmul", "linalg.vecdot"), "x.reshape(-1, 1) - y[0], y[1]"),
    **dict.fromkeys(("tensordot", "linalg.tensordot"), "x.reshape(-1, 1) - y[0], y[1], axes=1"),
    "delete": "x.reshape(-1, 1) - y[0], 3, 1",
    "insert": "x.reshape(-1, 1) - y[0], 3, 0.5, 1",
    "ravel_multi_index": "(i, i), (9, 9)",
    "unravel_index": "i, (3, 3)",
    "unique": "np.tile(i.ravel(), 7)",
    "linalg.matrix_power": "i, 3",
    "vander": "x.ravel(), 3",
    "extract": "np.extract(x > 1, y).mean()",
    "bincount": "np.tile(i.ravel(), 7)",
    "histogram": "x.reshape(-1, 1) - y[0]",
    "histogram2d": "*np.tile(x.ravel(), (2, 7))",
    "histogramdd": "np.tile(x.reshape(-1, 2), (14, 1))",
    "ufunc.at": "np.add.at(x, i.ravel(), y[0])",
    "isin": "i, [2, 3]",
    "piecewise": "x, [x > 1], [np.sqrt, 0]",
    "vdot": "*[np.tile(x, 4)] * 2",
    "vecmat": "y[1], y[0, :, None] - x.ravel()",
    "arange": "40_000",
    "astype": "x, np.float32",
    "broadcast_to": "x, (2, 200, 200)",
    "can_cast": "x, np.float32",
    "clip": "x, 0, 1",
    "choose": "x > 1, [x, y]",
    **dict.fromkeys(("cov", "corrcoef"), "*np.tile(x.ravel(), (2, 4))"),
    "column_stack": "[x, y]",
    "copyto": "x, y, where=y > 1",
    "einsum": "'ij,j->i', x.reshape(-1, 1) - y[0], y[1]",
    "dsplit": "x[None], 2",
    "fill_diagonal": "x, 0",
    "fromfunction": "lambda i, j: i * j, (200, 200)",
    "full": "(200, 200), 7",
    "full_like": "x, 7",
    "imag": "x * 1j",
    "lib.stride_tricks.sliding_window_view": "x, (3, 3)",
    **dict.fromkeys(("convolve", "correlate"), "x.ravel(), y[0, :60]"),
    "flatnonzero": "np.flatnonzero(x > 1).mean()",
    "nonzero": "np.nonzero(x > 1)[0].mean()",
    "digitize": "x * 2, [0, 0.5, 1]",
    "interp": "x * 2, [0, 1], [3, 5]",
    "median": "x.reshape(5, -1), 0",
    "searchsorted": "[0, 0.5, 1], x * 2",
    "linspace": "0, 1, 40_000",
    "mgrid": "np.mgrid[0:1:200j, 0:200]",
    "r_": "np.r_[0, x.ravel(), 1]",
    "c_": "np.c_[x, y[0]]",
    "polyval": "[1, 2, 3], x",
    "putmask": "x, y > 1, 0",
    "reshape": "x, -1",
    "select": "[x > y, x > 1], [x, y]",
    "take": "x, i",
    "take_along_axis": "x, i, 1",
    "ufunc.accumulate": "np.maximum.accumulate(x)",
    "ufunc.outer": "np.subtract.outer(x[0], y[0])",
    "ufunc.reduce": "np.maximum.reduce(x)",
    "vectorize": "np.vectorize(ramp)(x)",
    "where": "x > y, x, y",
}
ONLY_PLACED = {"from_dlpack"}  # in `LAZY` only to take `device=`
# These end in NumPy.
NARROWED = {"quantile", "percentile", "nanquantile", "nanpercentile", "nanmedian", "lexsort"}
SYNTAX = {
    "Operators, but for `@`": "x * y > 1",
    "Basic indexing, as a view": "x[1:, ::-2, None]",
    "Integer-array indexing": "x[i, i.T]",
    "Slice assignment": "x[1:] = y[:-1]",
    "Operators in place": "x[1:] += y[:-1]",
    "Writes through a mask": "x[y > 1] = 0",
    "Updates through a mask": "mask = y > 1; x[mask] = np.sqrt(x[mask])",
    "Updates through a mask on one axis": "x[:, y[0] > 0.1] *= 2",
    "Updates through a mask's positions": "places = np.where(y > 1); x[places] += y[places]",
    "A list of arrays as one array": "np.array([x, y + 1])",
    "A series of `numpy.polynomial`, by its `val` or `val2d` function": "np.polynomial.chebyshev.chebval(x, [1, 2, 3])",
    "A reduction of a list of arrays": "np.max([x, y, x * y], axis=0)",
    "A product with a pending broadcast expansion": "np.exp(x.reshape(-1, 1) - y[0]) @ y[1]",
}

INTRODUCTION = """# What fuses

`python scripts/fusing_table.py` writes this page from the engine's tables, and a test runs each call on it.

A call that *fuses* joins the pending graph, on the CPU and on a GPU. A *fallback* computes its arguments and runs
NumPy on their memory; its results fuse again. Both give NumPy's answer. A function that fuses can still fall back
for unusual arguments, and `fuselazy run --profile` [shows where](running.md#the-profile). Arrays with fewer than
`eager_below` elements go straight to NumPy.

In the examples, `x` and `y` are 200 x 200 floats, and `i` holds indices. Kernels take {dtypes}.
"""
VECTORIZE = """## vectorize

On large arrays of real numbers, `vectorize` compiles the function with Numba, once for each mix of bool, integer
and float arguments, and runs it at once on the CPU's threads. The first call takes a second or more.

| The function may use | |
|---|---|
| Statements | Assignments, `if`, `while`, `for` over a `range`, `break`, `continue`, `return` of one number, `raise`, `assert` |
| Expressions | Arithmetic, bit operations, comparisons, `and`, `or`, `not`, `a if c else b` |
| Calls | `abs`, `min`, `max`, `int`, `float`, `bool`, `round`, `pow`; the elementary functions of `math` and NumPy; other such functions, without recursion |
| Globals, closures and defaults | Numbers. They are read again at each call, and new values compile nothing. |

NumPy's own `vectorize` runs instead for anything else, for a `signature`, and where the function's source cannot
be found or is one of two lambdas on a line. It also takes over, from the start, if any element would raise, leave
a math function's finite range, or make an integer of 2^53 or more. So results, dtypes and exceptions are NumPy's.
Only the last bits of NumPy's math functions can differ, since compiled code calls the C library for them.
"""
FORMS_THAT_FALL_BACK = """## Forms that fall back

| Of | These go to NumPy |
|---|---|
| Indexing | A write through arrays of integers, as in `x[i] = y`, unless it is to a small part of an array on the CPU, or the index is one list of up to 4 places with slices around it, and the part is large, or the array is pending and gets one number or is over 256 MiB. A write through a short mask that picks under an eighth of a computed array. A read through a large mask that follows a slice, if the index has an integer, or outside the limits for rows below. |
| `x[mask]` | Any use but these: `len`, `size`, elementwise work and polynomials, a write through a mask, and `min` or `max` of single values. With rows of up to 4 values, also `sum`, `mean`, `var`, `std`, `all`, `any` and `linalg.norm`, with no `keepdims` along the masked axis. All but the norm also take longer rows of a computed array on the CPU, if an eighth or more are picked. For the rest NumPy picks out the elements, and the work on them fuses again. |
| The rows of `x[mask]` | A view such as `x[mask][:, None]`, or one of those reductions along a row, if a row has over 4 values, or the mask is short, or is computed and picks under an eighth |
| `nonzero`, `flatnonzero`, `where(mask)` | A mask that is already computed, and whatever is not of bools. Else as `x[mask]`. |
| A reduction of a list | More than four separate, computed arrays, as in a history that grows |
| `append`, `concatenate` and the stacks | On the CPU, from the fifth time in a row that small pieces are added to an array of up to 32 MiB along one axis, as when it grows in a loop |
| `pad` | The modes `linear_ramp` and `median`, a `stat_length`, a function as the mode, a dict of widths |
| `convolve`, `correlate` | Fewer than 64 times `eager_below` products. A filter of over 128 taps that gives fewer results than that. Complex numbers. |
| `searchsorted`, `digitize`, `interp` | Fewer than 4 times `eager_below` computed values, unless they seem shuffled. Fewer than 12 times, if the table has over 64 entries and over a 16th of their number, or is as uneven as a long geometric series. A table of over 8 entries for each value. |
| `bincount`, the histograms, `ufunc.at` | Fewer than 262,144 values. A mask that leaves under an eighth, unless it is on pairs. Fewer than 32 values for each place of `bincount` or of `at` on one axis, or else than a quarter. Over 4 million bins, or over 4 dimensions. A rule's name for `bins`. Weights of `histogram` that are not floats. Any `at` but that of `add` or `subtract` with arrays of positions, into floats or of one number into `int64`. Kernels still flatten the positions for a sum, a minimum or a maximum of 16,384 values or more into several axes, since NumPy is quicker on one. |
| `unique` | Anything but integers or bools, within the limits of `bincount` for their range. `return_index`, `sorted=False`. |
| `unique` of rows, `lexsort` | Always, unless `unique` can count the keys: but 16,384 rows or more of 2 to 8 integers are first packed into one key each, if they fit in 63 bits. For `lexsort`, one must have 4 bytes or more. |
| `delete`, `insert` | Fewer than 16 times `eager_below` elements on the CPU, unless they are a pending broadcast expansion. A mask or a slice with a step. Several places, unless they are deleted along a short axis. |
| `a.sort()` | An axis of more than 4, or fewer than `eager_below` rows |
| `vander` | More than 16 columns |
| `linalg.norm`, `matrix_norm`, `vector_norm` | Norms that need singular values. `float16`. A `vector_norm` over some of the axes, if they are several. |
| `choose` | More than 32 choices |
| `cov`, `corrcoef` | Fewer than 131,072 values. Weights, a `dtype`, complex numbers. With more than 4 variables, kernels centre them and BLAS multiplies them. |
| `unwrap` | Integers |
| `isin` | More than 16 values to look for, unless all are integers in a range that is under 65,536 or the size of the array, and that is pending or has 4 times `eager_below` elements |
| `median`, `quantile`, `percentile` and their `nan` forms, along axes | All but the `median` of runs under 64, and `nanmedian` and up to 7 quantiles of `eager_below` runs or more, of up to about 20 and 16 elements (fewer for over 4 quantiles). With no option but `keepdims`, all threads then sort a few runs at a time, and the array is not copied. |
| `median`, `quantile`, `percentile` and their `nan` forms, of a whole array | Fewer than 262,144 values, or more than 7 quantiles. Any option. Quantiles of `float32` under NumPy 2.3. Otherwise kernels narrow the search to a few percent of the values, which NumPy picks out and partitions; that counts as one fallback. |
| `real`, `imag` | A write to a part of a complex array, or any other use of its memory, since it is a view with another dtype |
| `r_`, `c_` | Slices and strings in the key |
| `out=` of a routine or a reduction | An array with another dtype than the result's |
"""


def ramp(value):
    return value if value > 1 else 0.0


@functools.cache
def _hosts():
    rng = numpy.random.default_rng(0)
    return {
        "x": rng.random((200, 200)) * 2,
        "y": rng.random((200, 200)) * 2,
        "i": rng.integers(1, 9, (200, 200)),
    }


def inputs(np):
    """Fresh ones, since an example may write to them."""
    return {"np": np, "ramp": ramp, **{name: np.array(host) for name, host in _hosts().items()}}


def run(code, names):
    with warnings.catch_warnings(action="ignore"):
        try:
            return eval(compile(code, "<example>", "eval"), names)
        except SyntaxError:
            return exec(code, names)


def _numpy_accepts(code):
    try:
        run(code, inputs(numpy))
    except Exception:
        return False
    return True


@functools.cache
def example(name):
    """A call of the function that has this name under `numpy`."""
    if name in EXAMPLES:
        return EXAMPLES[name] if EXAMPLES[name].startswith("np.") else f"np.{name}({EXAMPLES[name]})"
    for arguments in USUAL_CALLS:
        if _numpy_accepts(code := f"np.{name}({arguments})"):
            return code
    raise SystemExit(f"add a line for {name!r} to EXAMPLES in {__file__}")


def _original(name):
    return operator.attrgetter(name)(numpy)


def _public_names():
    modules = ("linalg", "fft")
    return sorted(
        [*numpy.__all__, *[f"{module}.{name}" for module in modules for name in _original(module).__all__]]
    )


def fused_names():
    """Every function in the tables. A method is listed under its function."""
    known = {id(each) for each in (*LAZY, *FUSED_UFUNCS, *PRODUCTS)}
    names = {name for name in _public_names() if id(_original(name)) in known} | ROUTINES.keys()
    return sorted(name for name in names - ONLY_PLACED - NARROWED if not name.startswith("ndarray."))


def _is_ufunc(name):
    return not name.startswith("ufunc.") and isinstance(_original(name), numpy.ufunc)


def _is_view(name):
    names = inputs(numpy)
    answer = run(example(name), names)
    first = answer[0] if isinstance(answer, tuple | list) else answer
    return isinstance(first, numpy.ndarray) and numpy.may_share_memory(first, names["x"])


def _group(name):
    if name in ("dot", "einsum", "vdot") or (_is_ufunc(name) and _original(name) in PRODUCTS):
        return "Some products"
    if _is_ufunc(name):
        return "Ufuncs"
    if name in CREATORS:
        return "Creation"
    if name in REDUCTIONS or name in ("amin", "amax"):
        return "Reductions"
    return "Views" if _is_view(name) else "Routines"


def _dtypes():
    return sorted(FUSED_DTYPES, key=lambda dtype: ("biufc".index(dtype.kind), dtype.itemsize))


def _falls_back_for(name):
    """The dtypes of operands for which a ufunc has a loop in NumPy and no kernel. Nothing is computed."""
    missing = []
    for dtype in _dtypes():
        before = fuselazy.stats().fallbacks
        try:
            run(f"np.{name}(*[x] * np.{name}.nin)", {"np": fuselazy, "x": fuselazy.ones((200, 200), dtype)})
        except TypeError:
            continue
        if fuselazy.stats().fallbacks > before:
            missing.append(dtype.name)
    return tuple(missing)


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(head, rows):
    lines = [" | ".join(row) for row in (head, *rows)]
    return "\n".join(
        [f"| {lines[0]} |", "|---" * len(head) + "|", *[f"| {line} |" for line in lines[1:]], ""]
    )


def _grouped(names, key):
    groups = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups


def _form(name):
    """The example with the function's name left out, so that functions that are called alike share a row."""
    return example(name).replace(f"np.{name}(", "f(", 1)


def page():
    fused = fused_names()
    groups = _grouped(fused, _group)
    parts = [INTRODUCTION.format(dtypes=_listed(dtype.name for dtype in _dtypes())), "## Syntax\n"]
    parts.append(_table(("Kind", "Example"), [(kind, f"`{code}`") for kind, code in SYNTAX.items()]))
    by_gap = sorted(_grouped(groups["Ufuncs"], _falls_back_for).items())
    rows = [(_listed(names), _listed(gap) or "No dtype above") for gap, names in by_gap]
    parts += ["## Ufuncs\n", _table(("Ufuncs", "Fall back for"), rows)]
    for title in (
        "Creation",
        "Reductions",
        "Views",
        "Some products",
        "Routines",
    ):
        rows = [(_listed(names), f"`{form}`") for form, names in _grouped(groups[title], _form).items()]
        parts += [f"## {title}\n", _table(("Functions", "Example"), rows)]
    methods = {name.removeprefix("ndarray.") for name in ROUTINES if name.startswith("ndarray.")}
    parts += [
        textwrap.fill(f"These routines fuse as methods too: {_listed(sorted(methods))}.", 110) + "\n",
        VECTORIZE,
    ]
    parts.append(FORMS_THAT_FALL_BACK)
    others = [
        name
        for name in _public_names()
        if name not in fused and (_is_ufunc(name) or hasattr(_original(name), "_implementation"))
    ]
    kinds = _grouped(
        others, lambda name: "Ufuncs" if _is_ufunc(name) else f"`{f'numpy.{name}'.rpartition('.')[0]}`"
    )
    parts += [
        f"{FALLBACKS}\n",
        f"Everything else, with products of stored matrices of floats, which go to BLAS. From 262,144 elements on, all threads share the transforms of `fft` and the sorts and partitions, if there are several lines, and the segments of a `reduceat` along the first axis. They also copy out what a mask picks, and find the positions for `argwhere`, `nonzero` and `flatnonzero`. So that the bits stay NumPy's, one long `argsort` is quicker only if it is shuffled, has no NaN, and is either stable or of `float64` with no ties.\n\nThe threads also share a draw of as many `float64` numbers from `default_rng`, if its parameters are single numbers: {_listed(sorted(draws.PARAMETERS))}. The numbers, and the generator's state afterwards, are NumPy's.\n\nThese are the functions of arrays in NumPy {numpy_version()} that do:\n",
    ]
    parts.append(_table(("Where", "Functions"), [(kind, _listed(names)) for kind, names in kinds.items()]))
    return "\n".join(parts)


def numpy_version():
    return ".".join(numpy.__version__.split(".")[:2])


if __name__ == "__main__":
    with fuselazy.config(device="cpu"):
        PAGE.write_text(page(), "utf-8")

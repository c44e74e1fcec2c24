"""Forms of everyday calls, as programs write them: they fuse, and give NumPy's answer."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, skip_if_slow_to_emulate

import fuselazy
from fuselazy.keops import Vi

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_leftovers")]

X = lattice(210, 170, dtype="f8", side=100)


def test_a_small_table_under_large_indices_is_one_kernel():
    table, i, j = lattice(6, 6), lattice(210, 170, dtype="i8"), lattice(210, 170, dtype="i4", seed=1)
    ours = computed(table), computed(i), computed(j)
    with counting() as used:
        got = ours[0][ours[1], ours[2]] + 1
        fuselazy.flush(got)
    bounds_checks = 0 if ours[1].device == "cpu" else 2
    assert (used.kernels_launched, used.fallbacks) == (1 + bounds_checks, 0)
    assert_same(got, table[i, j] + 1)


@pytest.mark.parametrize("columns", [range(3), (0, 2), [1, 0], numpy.zeros(40_000, int)], ids=type)
def test_what_an_index_copies_from_a_small_array_is_no_view_of_it(columns):
    table = computed(lattice(6, 6))
    assert table[:, columns].base is not table


def inputs(np):
    holes = numpy.where(X % 11 == 0, numpy.nan, X)
    names = {"x": X, "y": X[::-1] - 50, "holes": holes, "k": X.astype("u1"), "z": X + 1j * X[::-1]}
    names |= {"mask": X > 5, "row": X[0], "column": X[:, 0], "cube": lattice(210, 170, 3), "table": X[:4, :5]}
    return {"np": np, "raw": X, **{name: np.array(host) for name, host in names.items()}}


def run(program, names):
    """The last statement's value."""
    *statements, last = program.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)


FUSED = """
    x[:, range(170)]
    x[:, row > 2]
    x[:, row > 2] *= 2; x
    k[..., row > 2] = x[::-1, row > 2]; k
    cube[mask, 1] += 1; cube
    cube[None][0, mask, 1:] = cube[mask, :2] * 2; cube
    x[mask] = np.round(x[mask] / 7, 1) + np.nan_to_num(holes[mask], nan=2.0); x
    z[mask] = z[mask].conj().round(-1); z
    x[mask].max(), np.min(k[mask])
    np.take(x, range(170), 1, out=y) is y, y
    np.cumsum(x, 0, out=x[::-1]); x
    np.cumulative_sum(x.T, axis=1, include_initial=True)
    np.roll(x, np.array(2), 0)
    np.pad(x.T, [(300, 2), (0, 500)], "reflect")
    np.pad(cube, 4, "wrap")
    np.pad(table, 100, "symmetric")
    np.pad(k, [(0, 3), (4, 1)], "reflect", reflect_type="odd")
    np.pad(x.T, 2, "symmetric", reflect_type="odd")
    np.pad(k, (2, 1), "mean")
    np.pad(holes, 2, "maximum"), np.pad(x, 1, "empty")[1:-1, 1:-1]
    np.concatenate([x, raw], axis=None), np.stack([x, raw], np.int64(-1))
    np.concatenate([x[3:], x[:3]], out=y) is y, y
    np.hstack(cube.T)
    np.array([[x.T, y.T], [k.T, raw.T]]), np.asarray((x, y), "f4", order="F")
    np.r_[1, k.ravel(), [2, 3]], np.r_[k.ravel(), 1], np.c_[x, column]
    np.tile([1, 2], np.array([200, 100])), np.repeat(3, 40_000), np.repeat(x, [2], 1)
    np.meshgrid(range(200), range(200)), np.indices(np.array([200, 200]))
    np.outer(list(range(200)), column)
    np.isclose(row, column[:, None], atol=1), np.isclose(x, y, atol=abs(y)), np.isclose(z, 1j, atol=30)
    np.nan_to_num(holes, nan=np.nanmax(holes, 0)), np.nan_to_num(z + holes, nan=-1)
    np.nansum(holes, 0, where=mask, initial=2), np.nanmean(holes, 1, where=row > 2)
    np.nanmin(holes, 0, initial=7, where=mask), np.nanvar(holes, 0, correction=1)
    np.nansum(holes, 0, out=row) is row, row
    np.nanmean(z + holes, 0), np.nanmax(holes.astype("f2"), 1)
"""


@pytest.mark.parametrize("program", [line.strip() for line in FUSED.strip().splitlines()])
def test_no_fallback(program, pytestconfig):
    skip_if_slow_to_emulate(pytestconfig)
    names, want = inputs(fuselazy), run(program, inputs(numpy))
    with counting() as used:
        got = run(program, names)
    assert not used.fallbacks
    assert_same(got, want, rtol=1e-13)
    for ours, theirs in zip(*[each if type(each) is tuple else [each] for each in (got, want)]):
        if isinstance(theirs, numpy.ndarray):
            assert ours.flags.c_contiguous == theirs.flags.c_contiguous
            assert ours.flags.f_contiguous == theirs.flags.f_contiguous


@pytest.mark.parametrize(
    "program",
    [
        "np.concatenate([x[3:], x[:3]], out=x)",
        "np.concatenate([k, 1], axis=None)",
        "picked = holes[mask]; np.nan_to_num(picked, 0); picked",
        "(x * 0 - np.inf)[mask].max()",
        "np.array([table[0], table[1]], '2f8')",
        "np.array([np.array('string', object)], 'S')",
        "np.array([np.array('ab'), np.array('c')])",
        "np.array([np.array('2020-01', 'M8[M]')] * 2)",
        "np.array([np.array(-1)], 'u1')",
        "both = np.array([x]); both += 1; x[0] = 3; both, x",
    ],
)
def test_what_a_shortcut_would_get_wrong(program):
    agrees(lambda np: run(program, inputs(np)))


@pytest.mark.parametrize(
    ("program", "error"),
    [
        ("x[np.timedelta64(1)]", IndexError),
        ("x[:, column > 2]", IndexError),
        ("cube[mask, 3]", IndexError),
        ("x[:, row > 2] = y[:, row > 5] * 2; x", ValueError),
        ("x[x > 100].max()", ValueError),
        ("np.array([x, y.T])", ValueError),
        ("loop = []; loop.append(loop); np.array(loop)", ValueError),
        ("np.r_[k.ravel(), 300]", OverflowError),
        pytest.param(
            "np.repeat(x, np.array([2], 'u8'))",
            TypeError,
            marks=pytest.mark.skipif(
                numpy.lib.NumpyVersion(numpy.__version__) >= "2.6.0", reason="NumPy 2.6 accepts it"
            ),
        ),
        ("np.nanmax(holes, 0, where=mask)", ValueError),
        ("y.flags.writeable = False; np.cumsum(x, 0, out=y)", ValueError),
    ],
)
@pytest.mark.parametrize("np", [numpy, fuselazy])
def test_errors(np, program, error):
    with pytest.raises(error):
        run(program, inputs(np))


def test_a_lazy_tensor_takes_rows_that_a_mask_selected():
    rows = fuselazy.asarray(X)[X[:, 0] > 90]
    got = (Vi(rows) * 2).sum(-1).sum(1)
    assert type(got) is fuselazy.ndarray
    assert_same(got, 2 * X[X[:, 0] > 90].sum(1, keepdims=True))


@pytest.mark.parametrize("program", ["x[few] *= 2; x", "x[few, 1:] = 0; x", "x.T[:, few] += y.T[:, few]; x"])
def test_a_write_to_a_few_rows_makes_no_pass_over_the_array(program):
    few = {"few": numpy.arange(len(X)) % 50 == 0}
    with fuselazy.config(device="cpu"):
        names = inputs(fuselazy) | few
        with counting() as used:
            got = run(program, names)
            fuselazy.flush(got)
    assert used.kernels_launched == 0
    assert_same(got, run(program, inputs(numpy) | few))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "any", "argmin", "var"])
@pytest.mark.parametrize("host", [X, X[:3]], ids=["large", "small"])
def test_a_wrapper_may_pass_on_numpys_own_default_for_keepdims(name, host):
    agrees(lambda np: getattr(np, name)(np.asarray(host), axis=0, keepdims=numpy._NoValue), rtol=1e-12)

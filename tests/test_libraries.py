"""Other libraries take our arrays, through NumPy's protocols and through the array API standard."""

import inspect
import io

import numpy
import pytest
from support import assert_same, computed, counting, random, run_python

import fuselazy as np
from fuselazy import array_api as xp

array_api_strict = pytest.importorskip("array_api_strict")


def pending(*shape, seed=0):
    """Ours, not yet computed where it is large enough, and NumPy's equal."""
    host = random(*shape, seed=seed)
    return np.asarray(host) + 1, host + 1


def test_numpys_functions_and_ufuncs_stay_lazy():
    x = computed(random(60_000))
    with counting() as used:
        y = numpy.where(numpy.exp(x) > 1, numpy.ones(60_000) + x, numpy.clip(x, 0, 1)).reshape(-1, 3)
    assert type(y) is np.ndarray
    assert used.kernels_launched == used.fallbacks == 0


@pytest.mark.usefixtures("both_modes")
def test_dlpack_shares_memory_both_ways():
    x, host = np.arange(6.0), numpy.arange(6.0)
    numpy.from_dlpack(x)[1] = 9
    np.from_dlpack(host)[1] = 9
    assert_same(x, host)


@pytest.mark.usefixtures("both_modes")
def test_an_array_method_may_return_our_array():
    class Holder:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3.0) * 2

    class Wrapper(Holder):
        def __array_wrap__(self, array, context, return_scalar):
            return "wrapped"

    assert np.sin(Wrapper()) == "wrapped"
    want = numpy.arange(3.0) * 2
    assert_same(
        [np.asarray(Holder()), np.sin(Holder()), np.ones(3) * Holder(), np.array([Holder()])],
        [want, numpy.sin(want), want, want[None]],
    )


def test_an_override_finds_numpys_ufunc_among_ours():
    class Tagged:
        def __array_ufunc__(self, ufunc, method, *inputs):
            return {np.add: "sum"}[ufunc]

    assert np.ones(3) + Tagged() == np.add(Tagged(), np.ones(60_000)) == "sum"


@pytest.mark.usefixtures("both_modes")
def test_another_librarys_ufunc_is_not_taken_for_numpys_function_of_that_name():
    from scipy import special

    host = random(60_000).astype("float16")  # SciPy rounds it to float32
    assert_same(special.round(np.asarray(host)), special.round(host))


def test_matplotlib_draws_the_same_picture():
    from matplotlib.figure import Figure

    def picture(x):
        figure = Figure(figsize=(1, 1), dpi=40)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.imshow(x)
        axes.contour(x)
        axes.plot(x[0], x[1])
        axes.scatter(x[2], x[3], c=x[4])
        axes.hist(x[5])
        figure.savefig(out := io.BytesIO(), format="raw")
        return out.getvalue()

    ours, theirs = pending(8, 8)
    assert picture(ours) == picture(theirs)


@pytest.mark.usefixtures("both_modes")
@pytest.mark.filterwarnings("ignore:Treating an array-like")  # as it will then be a list of booleans
def test_pandas():
    import pandas

    def table(x):
        frame = pandas.DataFrame(x, columns=list("abc"))
        frame["d"] = x[:, 0] * 2
        frame["e"] = pandas.Series(x[:, 1]) + x[:, 2]
        frame["f"] = x[:, 2] - pandas.Series(x[:, 1])
        mask = x[:, 0] > 1
        frame.loc[mask, "d"] = (
            frame["a"][mask].sum() + frame.iloc[mask].to_numpy().sum() + frame.index[mask][0]
        )
        frame["mask"] = mask
        return frame[mask].assign(g=pandas.DataFrame({"g": x[:, 1]})["g"])

    pandas.testing.assert_frame_equal(*map(table, pending(20, 3)))


@pytest.mark.usefixtures("both_modes")
def test_xarray():
    import xarray

    def results(x):
        field = xarray.DataArray(x, dims=("y", "x"), coords={"x": x[0]})
        found = [(field * 2 + field.mean("y")).T, field.where(field > 1).sum("x"), field.isel(y=[0, 2]).max()]
        return [each.values for each in (*found, xarray.concat([field, field], "y"), field.cumsum("x"))]

    assert_same(*map(results, pending(4, 5)), rtol=1e-13)


@pytest.mark.usefixtures("both_modes")
def test_scipy_and_scikit_learn():
    from scipy import linalg, ndimage, optimize, sparse, special
    from sklearn.linear_model import Ridge

    def results(x):
        square = x[:4]
        return [
            linalg.solve(square, x[4]),
            ndimage.gaussian_filter(x, 1),
            special.erf(x),
            sparse.csr_array(square) @ x[5],
            optimize.least_squares(lambda v: square @ v - x[4], x[5]).x.round(6),
            Ridge().fit(x[:, :3], x[:, 3]).predict(x[:, 1:]),
        ]

    assert_same(*map(results, pending(12, 4)), rtol=1e-9)


def test_scipy_and_scikit_learn_compute_with_our_namespace():
    script = """
        import numpy, scipy.special, sklearn, fuselazy
        from sklearn.decomposition import PCA
        from sklearn.metrics.pairwise import rbf_kernel

        def results(x):
            solvers = "full", "covariance_eigh"
            found = [PCA(3, svd_solver=solver).fit_transform(x) for solver in solvers]
            return [*found, rbf_kernel(x, x[:50]), scipy.special.softmax(x, axis=1), scipy.special.softmax(x)]

        for rows in (60, 5000):
            host = numpy.random.default_rng(0).normal(size=(rows, 8)) * numpy.arange(1, 9)
            with sklearn.config_context(array_api_dispatch=True):
                ours = results(fuselazy.asarray(host))
            for got, want in zip(ours, results(host)):
                assert type(got) is fuselazy.ndarray
                numpy.testing.assert_allclose(numpy.asarray(got), want, rtol=1e-9, atol=1e-11)
        assert fuselazy.stats().kernels_launched
    """
    run_python(script, SCIPY_ARRAY_API=1)


def test_the_namespace_has_the_standards_names_and_keywords():
    assert np.ones(3).__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match="not supported"):
        np.ones(3).__array_namespace__(api_version="1999.01")
    strict = array_api_strict
    for ours, theirs in (xp, strict), (xp.linalg, strict.linalg), (xp.fft, strict.fft):
        for name in [
            name
            for name in theirs.__all__
            if "strict" not in name.lower() and name not in ("Device", "__version__")
        ]:
            mine, standard = getattr(ours, name), getattr(theirs, name)
            if inspect.isfunction(standard) and not isinstance(mine, np.ufunc):
                have = inspect.signature(mine).parameters
                wanted = inspect.signature(standard).parameters.values()
                is_open = any(each.kind is each.VAR_KEYWORD for each in have.values()) or name.endswith(
                    "freq"
                )
                assert is_open or all(p.name in have or p.kind is not p.KEYWORD_ONLY for p in wanted), name


STANDARD_CALLS = """
    xp.sum(x); xp.max(x); xp.std(x, correction=1); xp.argmin(x); xp.any(x > 0); xp.count_nonzero(x)
    xp.sqrt(xp.sum(x)); xp.vecdot(x[0, :], x[1, :]); xp.linalg.vector_norm(x); xp.linalg.slogdet(x[:, :4])[1]
    xp.sort(x, descending=True); xp.argsort(x); xp.argsort(x, axis=0, descending=True); xp.unique_counts(x)[1]
    xp.cumulative_sum(x, axis=1, include_initial=True); xp.expand_dims(x, axis=0); xp.astype(x, xp.int8)
    xp.permute_dims(x, (1, 0)); xp.concat([x, x], axis=None); xp.clip(x, min=1.0)
    xp.fft.rfftfreq(6, d=0.5, dtype=xp.float32); xp.asarray(float(xp.finfo(x).eps))
    xp.reshape(x, (-1,), copy=True); xp.zeros(2, device=x.device)
"""


@pytest.mark.usefixtures("both_modes")
def test_the_namespace_agrees_with_the_strict_one():
    host = numpy.random.default_rng(0).integers(0, 3, (4, 20)).astype(float) + numpy.eye(4, 20)
    for call in STANDARD_CALLS.strip().replace("\n", ";").split(";"):
        got, want = [eval(call, {"xp": each, "x": each.asarray(host)}) for each in (xp, array_api_strict)]
        assert type(got) is np.ndarray, call
        assert_same(got, numpy.from_dlpack(want), rtol=1e-13)


@pytest.mark.any_device
def test_the_namespace_describes_itself():
    info = xp.__array_namespace_info__()
    assert info.default_device() in info.devices()
    assert info.default_dtypes(device="cpu")["real floating"] == xp.float64
    assert set(info.dtypes(kind="real floating")) == {"float32", "float64"}
    assert info.capabilities()["boolean indexing"]
    with pytest.raises(ValueError, match="device"):
        info.dtypes(device="gpu")

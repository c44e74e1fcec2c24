"""The CUDA text, and what NVRTC makes of it. None of this needs a GPU."""

import itertools
import random as pyrandom
import re

import numpy
import pytest
from support import DTYPES, HALF_AND_COMPLEX, assert_no_spills, computed, random, squared_distances

import fuselazy as np
from fuselazy.backends.cuda import arguments, compiler
from fuselazy.graph.operations import FUSED_UFUNCS

pytest.importorskip("cuda.bindings.nvrtc")


def source(*arrays):
    return np.explain(*arrays, device="cuda").source


def test_cast_then_subtract_is_one_function_with_128_bit_loads_and_stores():
    texts = {
        source(computed(random(*shape)).astype("float32") - constant)
        for shape in [(1 << 20,), (50_001,), (16, 64, 64)]
        for constant in (1, 0.0, -0.0, 2.5, numpy.nan)
    }
    assert len(texts) == 1
    (text,) = texts
    assert text.count("__global__") == 1
    assert "#include" not in text
    ptx = compiler.build(text, "sm_90").ptx
    assert "ld.global.nc.v4.u32" in ptx
    assert re.search(r"st\.global(\.wb)?\.v4\.u32", ptx)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x[numpy.arange(300)[::-1]],
        lambda x: np.roll(x, 1, 0),
        lambda x: np.concatenate([x, x[1:]]),
        lambda x: np.roll(x, 1, 0).max(1),
        lambda x: np.roll(x, 4, 1),
        lambda x: np.pad(x, 4, "edge") * 2,
        lambda x: np.cumsum(x, 1),
        lambda x: squared_distances(x, x).argmin(1),
    ],
    ids=["take", "roll", "concatenate", "reduced", "within rows", "pad", "scan", "features"],
)
def test_what_runs_along_rows_loads_128_bits_at_a_time(move):
    ptx = compiler.build(source(move(computed(random(300, 400, dtype="f4")))), "sm_90").ptx
    assert re.search(r"ld\.global(\.nc)?\.v4", ptx)


def test_a_long_formula_is_printed_once():
    x = computed(random(60_000))
    y = x
    for _ in range(10):
        y = sum(y * k + x for k in range(2, 10))
    assert "load_pack<" in source(x * x + 1).partition("__global__")[2]
    assert "load_pack<" not in source(y).partition("__global__")[2]


def test_nothing_is_contracted_flushed_or_approximated():
    x, y = computed(random(60_000, dtype="f4")), computed(random(60_000))
    ptx = compiler.build(source(np.sqrt(x * x + x) / x, y * y - y), "sm_90").ptx
    assert {"mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32", "mul.rn.f64"} <= set(ptx.split())
    assert not re.search(r"fma\.|\.ftz|\.approx", ptx)


def test_reductions_use_no_atomics():
    x = computed(random(3000, 300))
    ptx = compiler.build(source(x.sum(0), x.sum(1), x.sum(keepdims=True)), "sm_90").ptx
    assert "shfl.sync" in ptx
    assert not re.search(r"\b(atom|red)\.", ptx)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", [*DTYPES, *HALF_AND_COMPLEX[:2]], ids=str)
def test_every_operation_reduction_and_cast_builds(dtype):
    x = computed(numpy.ones((200, 200), dtype))
    results = [x.astype(other)[1:] + x[1:] for other in DTYPES] + [np.where(x, x, x.T)]
    for ufunc, row in FUSED_UFUNCS.items():
        if dtype.kind in row.kinds and f"{dtype.char * ufunc.nin}->" in " ".join(ufunc.types):
            answer = ufunc(*[x] * ufunc.nin)
            results += answer if ufunc.nout > 1 else [answer]
    results += [
        getattr(x, name)(axis) for name, axis in itertools.product(["sum", "prod", "max", "argmin"], (0, 1))
    ]
    results += [np.logsumexp(x if dtype.kind != "c" else abs(x), axis) for axis in (0, 1)]
    assert_no_spills(source(*results), "sm_90")


def test_a_long_expression_of_many_inputs_does_not_spill():
    for dtype in ("u1", "f4", "f8"):
        inputs = [computed(numpy.ones(40_000, dtype)) for _ in range(60)]
        assert_no_spills(source(sum(x * x for x in inputs)), "sm_75")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_pairwise_kernels_keep_their_places_and_bundles_in_registers(dtype):
    x, wide = (computed(random(500, width, dtype=dtype)) for width in (3, 20))
    near, far = squared_distances(x, x), squared_distances(wide, wide)
    text = source(*[np.argkmin(near, k) for k in (8, 32, 100)], np.kmax(wide @ wide.T, 16))
    assert set(
        re.findall(r"(\d+) bytes stack", compiler.build(text, "sm_90", ["--ptxas-options=-v"]).log)
    ) == {"0"}
    bundled = (
        np.argkmin(far, 32),
        np.exp(-far).sum(1),
        squared_distances(wide, wide[1:]),
        np.exp(-near) @ wide[:, :9],
    )
    assert_no_spills(source(*bundled), "sm_75")


def test_a_compile_error_shows_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)could not compile for sm_90.*nonsense"):
        compiler.build("nonsense", "sm_90")


def test_the_kernel_asserts_the_layout_of_its_arguments():
    text = source(computed(random(60_000)) + 1).replace(" int phase;", " int phase, stray;")
    with pytest.raises(RuntimeError, match="static assertion failed"):
        compiler.build(text, "sm_90")


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplication_is_exact(bits):
    rng, top = pyrandom.Random(0), 2 ** (bits - 1) - 1
    edges = [1, 2, 3, 7, 2 ** (bits // 2 - 1), 2 ** (bits // 2) + 1, top // 2]
    for value in [*edges, *(rng.getrandbits(k) + 1 for k in range(1, bits - 2))]:
        _, factor, shift = arguments.divisor(value, bits)
        assert factor < 2**bits
        for number in (0, value - 1, value, top, top // value * value - 1, rng.getrandbits(bits - 1)):
            assert (2 * number * factor) >> bits >> shift == number // value

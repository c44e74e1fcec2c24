"""Quotients of integers, and shared roots and differences. The CPU gets them exactly by multiplying."""

import math

import numpy
import pytest
from support import assert_same, special_values

import fuselazy

pytestmark = [pytest.mark.usefixtures("all_lazy"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def of_any_length(rng, count, dtype):
    bits = rng.integers(0, 256, count * dtype.itemsize, dtype="u1").view(dtype)
    return bits >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "i4", "u4", "i8", "u8"])
def test_quotients_at_and_beside_multiples(dtype, each_cpu):
    rng, dtype = numpy.random.default_rng(0), numpy.dtype(dtype)
    divisors = numpy.concatenate([of_any_length(rng, 300, dtype), special_values(dtype)])[:, None]
    tops = numpy.concatenate([of_any_length(rng, 300, dtype), special_values(dtype)])
    multiples = tops // divisors * divisors
    x = numpy.concatenate([multiples - 1, multiples, multiples + 1, tops + 0 * divisors], axis=1)
    for y in divisors, divisors.repeat(x.shape[1], axis=1):  # one for all lanes, and one for each
        assert_same(divmod(fuselazy.asarray(x), fuselazy.asarray(y)), divmod(x, y))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_quotients_of_neighbours_that_are_all_of_one_size(dtype, each_cpu):
    """AVX2 has a short cut for a vector of modest numbers."""
    rng = numpy.random.default_rng(0)
    lengths = numpy.repeat([5, 20, 31, 33, 46, 47, 48, 49, 52, 53, 62], 8)[:, None]
    tops = (1 << lengths) - 2 - rng.integers(0, 1 << lengths - 3, (len(lengths), 64))
    divisors = 1 + (rng.integers(0, 1 << lengths) >> rng.integers(0, lengths))
    x = numpy.concatenate([tops // divisors * divisors + step for step in (-1, 0, 1)], axis=1).astype(dtype)
    for signs in [(1, 1), (-1, 1), (1, -1)] if dtype == "i8" else [(1, 1)]:
        a, b = x * signs[0], divisors.astype(dtype) * signs[1]
        for y in b, b.repeat(x.shape[1], axis=1):
            assert_same(divmod(fuselazy.asarray(a), fuselazy.asarray(y)), divmod(a, y))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_small_divisors_with_zero_and_the_powers_of_two(dtype, each_cpu):
    divisors = numpy.arange(-17, 18).astype(dtype)[:, None]
    x = (numpy.arange(-300, 300) + 0 * divisors.astype(int)).astype(dtype)
    for y in divisors, divisors.repeat(x.shape[1], axis=1):
        assert_same(divmod(fuselazy.asarray(x), fuselazy.asarray(y)), divmod(x, y))


def near_midpoints(digits):
    """Whole numbers whose roots come as close to halfway between two floats as any can."""
    found = []
    for rest in range(-1999, 2000, 8):
        odd = 1
        for bit in range(3, digits + 2):  # solve `odd**2 = rest`, modulo ever higher powers of two
            odd += (odd * odd - rest) % (2 << bit) >> 1
        for root in {odd % (2 << digits), -odd % (2 << digits)}:
            found.append(root * root - rest)
    return [each for each in found if math.isqrt(each).bit_length() == digits + 1]


def hard_roots():
    rng, dtype = numpy.random.default_rng(1), numpy.dtype("float64")
    info = numpy.finfo(dtype)
    hard = numpy.array([float(each) for each in near_midpoints(info.nmant + 1)], dtype)
    assert len(hard) > 200
    x = numpy.concatenate([hard, hard[::-1], rng.uniform(1, 4, 20_000), special_values(dtype)], dtype=dtype)
    x = numpy.concatenate([x, abs(rng.integers(0, 256, 160_000, dtype="u1").view(dtype)), x[::-1]])
    return x, (1, 2, info.tiny, info.tiny / info.eps**4, info.max / 2.0**120)


def check_roots_of_pairs():
    x, scales = hard_roots()
    for scale in scales:
        factors = numpy.full(9, scale, x.dtype)
        roots = fuselazy.sqrt(fuselazy.asarray(x)[:, None] * fuselazy.asarray(factors)).max(axis=1)
        assert_same(roots, numpy.sqrt(x * factors[0]), zero_signs=False)


def test_roots_in_a_pairwise_loop_are_correctly_rounded():
    check_roots_of_pairs()


def test_roots_are_correctly_rounded_however_they_are_shared(each_tuning):
    check_roots_of_pairs()


def test_a_root_in_a_heavy_formula_is_correctly_rounded(each_tuning):
    def program(np, x):
        root = np.sqrt(x)
        for _ in range(40):
            root = root * 1.0
        return root

    x, scales = hard_roots()
    for scale in scales:
        for part in x * scale, numpy.resize([0.0, -0.0, -1, numpy.inf, -numpy.inf, numpy.nan, 2], 40_000):
            got = program(fuselazy, fuselazy.asarray(part))
            assert ("rsqrt14" in fuselazy.explain(got).source) == (each_tuning == "skylake-avx512")
            assert_same(got, program(numpy, part))


def test_only_a_loop_that_waits_for_its_roots_shares_them(each_tuning):
    x = fuselazy.asarray(numpy.ones(500))
    gaps = abs(x[:, None] - x)
    waves = fuselazy.sin(fuselazy.sqrt(gaps))
    assert "rsqrt14" in fuselazy.explain(fuselazy.sqrt(gaps).max(axis=1)).source
    assert ("rsqrt14" in fuselazy.explain(waves.max(axis=1)).source) == (each_tuning == "skylake-avx512")
    assert "rsqrt14" not in fuselazy.explain(fuselazy.sin(waves).max(axis=1)).source
    assert "rsqrt14" not in fuselazy.explain(fuselazy.sqrt(x)).source


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("each_tuning", ["znver5"], indirect=True)
def test_shared_differences_keep_their_bits(dtype, each_tuning):
    values = special_values(dtype)
    x = numpy.repeat(values, 64)  # so that each is in every lane
    for value in values:
        got = (fuselazy.asarray(x)[:, None] - fuselazy.asarray(numpy.full(40, value))).max(axis=1)
        assert "llvm.fma" in fuselazy.explain(got).source
        assert_same(got, x - value)

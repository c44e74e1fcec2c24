"""Conditions on numbers of any widths combine, though AVX2 keeps each as wide as its numbers."""

import operator
import random
import re

import numpy
import pytest
from support import assert_same, computed

import fuselazy
from fuselazy.backends.cpu.printer import llvm_text
from fuselazy.backends.cpu.target import Target

pytestmark = pytest.mark.usefixtures("all_lazy")

DTYPES = ["f8", "f4", "i8", "u4", "i2", "u1"]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
JOINS = [operator.and_, operator.or_, operator.xor, operator.add, operator.mul, *COMPARISONS]


def columns():
    rng = numpy.random.default_rng(0)
    numbers = [rng.integers(0, 4, 1003).astype(dtype) for dtype in DTYPES]
    numbers[0][::7] = numbers[1][::5] = numpy.nan
    return [*numbers, rng.random(1003) < 0.5]


def condition(np, rng, arrays, depth):
    *numbers, stored = arrays
    if not depth:
        return stored if rng.random() < 0.15 else rng.choice(COMPARISONS)(rng.choice(numbers), 2)
    a, b, c = (condition(np, rng, arrays, rng.randrange(depth)) for _ in range(3))
    join, scalar = rng.choice(JOINS), rng.random() < 0.5
    return rng.choice(
        [join(a, b), a & b, a | ~b, join(a, scalar), np.where(a, b, c), np.where(a, scalar, b), ~a]
    )


def uses(np, seed, arrays):
    rng = random.Random(seed)
    flags = condition(np, rng, arrays, 4)
    chosen = rng.choice(arrays)
    return flags, flags.astype(rng.choice(DTYPES)), np.where(flags, chosen, arrays[-2]), flags.sum()


@pytest.mark.parametrize("seed", range(10))
def test_random_conditions(seed, each_cpu):
    hosts = columns()
    results = uses(fuselazy, seed, [fuselazy.asarray(host) for host in hosts])
    fuselazy.flush(*results)
    for got, want in zip(results, uses(numpy, seed, hosts)):
        assert_same(got, want)


def until_large(np, x, limits, counted_in):
    steps, active = np.zeros(x.shape, counted_in), np.ones(x.shape, bool)
    for _ in range(25):
        x = np.where(active, x * x / 3 + 0.8, x)
        active &= (x < 4) | (limits > 2)
        active &= ~(x > 1000)
        steps += active
    return x, active, steps


@pytest.mark.parametrize("dtypes", ["ddd", "ffi", "dfl", "fdB"])
def test_a_condition_is_carried_through_rounds(dtypes, each_cpu):
    hosts = [numpy.linspace(0, 5, 1003).astype(dtypes[0]), (numpy.arange(1003) % 4).astype(dtypes[1])]
    results = until_large(fuselazy, *map(fuselazy.asarray, hosts), dtypes[2])
    fuselazy.flush(*results)
    for got, want in zip(results, until_large(numpy, *hosts, dtypes[2])):
        assert_same(got, want)


@pytest.mark.parametrize("join", [operator.eq, operator.ne])
def test_avx2_never_compares_packed_bools(join):
    x = computed(numpy.linspace(0, 5, 100_000))
    (kernel,) = fuselazy.explain(fuselazy.where(join(x > 1, x < 3), x, 0), device="cpu")._kernels
    text = llvm_text(kernel, Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"))
    assert re.search(r"xor <\d+ x i64>", text) and not re.search(r"icmp \w+ <\d+ x i1>", text)


def test_avx2_never_combines_or_carries_packed_bools():
    x = computed(numpy.linspace(0, 5, 100_000))
    (kernel,) = fuselazy.explain(*until_large(fuselazy, x, x + 1, "d"), device="cpu")._kernels
    text = llvm_text(kernel, Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"))
    assert re.search(r"and <\d+ x i64>", text)
    assert not re.search(r"(and|or|alloca) <\d+ x i1>", text.replace("xor", ""))

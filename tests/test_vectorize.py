"""`vectorize` gives NumPy's result, compiled or not."""

import math
import warnings

import numpy
import pytest
from support import assert_same, computed, counting, lattice, random, special_values

import fuselazy
from fuselazy.frontend.routines import _python_numbers, _translation

SIZE = 40_000
scale = 2.0


def outcome(np, function, *args, **options):
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.vectorize(function, **options)(*args)
        except Exception as error:
            return type(error)


def agrees(function, *args, compiled, **options):
    with counting() as used:
        got = outcome(fuselazy, function, *args, **options)
    want = outcome(numpy, function, *args, **options)
    assert_same(got, want)
    assert getattr(got, "strides", None) == getattr(want, "strides", None)
    assert isinstance(want, type) or used.fallbacks == (not compiled)
    return used


def clamp(x, low=0.25, *, high):
    return min(max(x, low), high)


def mixed(x, n):
    """Branches, loops, helpers and both kinds of number."""
    total, count = 0, 0
    for i in range(1, n):
        if i % 3 == 0 and not -1 < x < 0:
            continue
        total += x**i / i
    while n > 1:
        n, count = n // 2 if n & 1 == 0 else 3 * n + 1, count + 1
    return clamp(math.sin(total) * scale, high=count or 0.5)


def test_it_compiles_once_and_follows_globals(monkeypatch):
    x, n = random(200, 200).T, lattice(200, dtype="int16", side=9)
    agrees(mixed, x, n, compiled=True, otypes=[float])
    monkeypatch.setitem(globals(), "scale", -3.5)
    assert agrees(mixed, x[:, ::-1] / 2, n, compiled=True, otypes=["float32"]).kernels_compiled == 0


def relu(x):
    return x if x > 0 else 0


@pytest.mark.any_device
@pytest.mark.parametrize("first", [-1.0, 1.0])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_element_settles_the_dtype(first, dtype):
    x = 10 * random(SIZE, dtype=dtype)
    x[0] = first
    agrees(relu, x, compiled=True)
    assert_same(fuselazy.vectorize(relu)(x=computed(x) * 2) + 1, numpy.vectorize(relu)(x * 2) + 1)


def test_a_result_that_does_not_fit_raises():
    agrees(relu, numpy.append(random(SIZE), numpy.inf), compiled=False, otypes=[int])
    agrees(relu, 1000 * random(SIZE), compiled=False, otypes=["int8"])


@pytest.mark.parametrize(("largest", "compiled"), [(1e300, False), (numpy.inf, True)])
def test_numpy_gets_to_warn_of_an_overflow_in_the_cast(largest, compiled):
    agrees(relu, numpy.append(random(SIZE), largest), compiled=compiled, otypes=["float32"])


def ratio(a, b):
    return a * a // b


@pytest.mark.parametrize(("a", "b"), [(7, 0), (1 << 40, 1 << 30), ((1 << 60) + 1, 1 << 59)])
def test_errors_and_huge_integers_are_pythons(a, b):
    agrees(
        ratio, numpy.append(numpy.arange(SIZE), a), numpy.append(numpy.arange(SIZE) + 1, b), compiled=False
    )


def test_side_effects_happen_as_in_numpy():
    seen = []

    def record(x):
        seen.append(x)
        return x

    fuselazy.vectorize(record)(fuselazy.arange(SIZE))
    assert seen == [0, *range(SIZE)]


def unbound(x):
    if x < 3:
        y = x
    return y


@pytest.mark.parametrize("function", [unbound, str, math.erf, eval("lambda x: x")])
def test_other_functions_are_left_to_numpy(function):
    assert agrees(function, random(SIZE), compiled=False).kernels_compiled == 0


def test_an_edited_source_file_is_not_trusted(tmp_path):
    path, names = tmp_path / "edited.py", {}
    exec(compile("def f(x):\n    return x + 1\n", str(path), "exec"), names)
    path.write_text("def f(x):\n    return x - 1\n")
    agrees(names["f"], random(SIZE), compiled=False)


def test_decorator_signature_and_small_arrays():
    @fuselazy.vectorize(excluded={"table"})
    def look_up(i, table):
        """Doc."""
        return table[i]

    with counting() as used:
        assert_same(look_up([1, 0], table=[5, 7]), numpy.array([7, 5]))
        rows = fuselazy.vectorize(numpy.sum, signature="(n)->()")(fuselazy.ones((2, 3)))
    assert type(rows) is fuselazy.ndarray
    assert (used.kernels_compiled, used.fallbacks, look_up.__doc__) == (0, 0, "Doc.")


NUMBERS = [True, False, 0, 1, -1, 2, 3, -7, 63, 1 << 30, (1 << 53) - 1, *special_values("f8").tolist()]
BINARY = (
    "add + subtract - multiply * divide / floor_divide // remainder % power ** bitwise_and & bitwise_or |"
)
BINARY = f"{BINARY} bitwise_xor ^ left_shift << right_shift >>".split()
RULES = {name: f"a {symbol} b" for name, symbol in zip(BINARY[::2], BINARY[1::2])}
RULES |= {
    "smaller": "min(a, b)",
    "larger": "max(a, b)",
    "negative": "-a",
    "absolute": "abs(a)",
    "invert": "~a",
}
RULES |= {"floor": "math.floor(a)", "ceil": "math.ceil(a)", "nearest": "round(a)", "to_int": "int(a)"}


@pytest.mark.parametrize("name", RULES)
def test_each_compiled_rule_is_pythons_or_gives_up(name):
    import numba

    from fuselazy.frontend.routines.vectorize import _rules

    rule = numba.njit(_rules()[name], error_model="numpy")
    python = eval(f"lambda a, b: {RULES[name]}")
    answered = 0
    for a in NUMBERS:
        for b in NUMBERS:
            pairs = [(_translation._KINDS[type(each)], float(each)) for each in (a, b)]
            try:
                kind, value = rule(*pairs[: rule.py_func.__code__.co_argcount])
            except _python_numbers.Unsure:
                continue
            want, answered = python(a, b), answered + 1
            assert (kind, repr(value)) == (_translation._KINDS[type(want)], repr(float(want))), (a, b)
            assert value == want or want != want
    assert answered > 30

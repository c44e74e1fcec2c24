"""Derive the constants of the CPU's vector math, and print them as a module.

python scripts/derive_coefficients.py > fuselazy/backends/cpu/vector_math/coefficients.py
"""

import textwrap

import mpmath as mp

mp.mp.dps = 120

HALF_LN2 = mp.log(2) / 2 * 1.001  # a little wider than the reduced range, for rounding
LOG_LIMIT = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) * 1.001) ** 2
QUARTER_TURN = (mp.pi / 4 * 1.001) ** 2


def series(coefficient):
    """The power series with these coefficients, which unlike a quotient is defined at 0."""
    terms = [coefficient(k) for k in range(70)]
    return lambda x: mp.fsum(term * x**k for k, term in enumerate(terms))


# Name: what the polynomial stands for, its series, its interval, and the most by which an error in it is
# scaled in the relative error of the function.
POLYNOMIALS = {
    "EXP": ("(exp(r) - 1 - r) / r**2", lambda k: 1 / mp.factorial(k + 2), (-HALF_LN2, HALF_LN2), 0.45),
    "LOG": ("(2 atanh(s) - 2 s) / s**3, in s**2", lambda k: mp.mpf(2) / (2 * k + 3), (0, LOG_LIMIT), 0.015),
    "LOG_TAIL": (
        "the same less its first term, over s**2",
        lambda k: mp.mpf(2) / (2 * k + 5),
        (0, LOG_LIMIT),
        0.4,
    ),
    "SIN": (
        "(sin(r) - r) / r**3, in r**2",
        lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 3),
        (0, QUARTER_TURN),
        0.7,
    ),
    "COS": (
        "(cos(r) - 1) / r**2, in r**2",
        lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 2),
        (0, QUARTER_TURN),
        0.9,
    ),
    "ATAN": (
        "(atan(t) - t) / t**3, in t**2",
        lambda k: mp.mpf((-1) ** (k + 1)) / (2 * k + 3),
        (0, 0.25),
        0.27,
    ),
    "ASIN": (
        "(asin(s) - s) / s**3, in s**2",
        lambda k: mp.binomial(2 * k + 2, k + 1) / 4 ** (k + 1) / (2 * k + 3),
        (0, 0.25),
        0.5,
    ),
    "COTH": (
        "(r coth(r) - 1) / r**2, in r**2",
        lambda k: 4 ** (k + 1) * mp.bernoulli(2 * k + 2) / mp.factorial(2 * k + 2),
        (0, (HALF_LN2 / 2) ** 2),
        0.03,
    ),
}

# The same for powers, whose first term must be more exact than a float is.
SPLIT_POLYNOMIALS = {
    "SPLIT_LOG2": (
        "2 atanh(s) / (s log(2)), in s**2",
        lambda k: 2 / mp.log(2) / (2 * k + 1),
        (0, LOG_LIMIT),
        0.5,
    ),
    "SPLIT_EXP2": (
        "(2**r - 1) / r",
        lambda k: mp.log(2) ** (k + 1) / mp.factorial(k + 1),
        (-0.501, 0.501),
        1.5,
    ),
}


def fit(coefficient, interval, tolerance):
    """The shortest Chebyshev fit within the tolerance, lowest power first."""
    function = series(coefficient)
    for count in range(2, 30):
        polynomial, error = mp.chebyfit(function, interval, count, error=True)
        if error < tolerance:
            return polynomial[::-1]
    raise ValueError("no polynomial is close enough")


def fit_split(coefficient, interval, bits, scale):
    rest = fit(lambda k: coefficient(k + 1), interval, mp.mpf(2) ** -(bits + 1) / scale)
    return [*pieces(coefficient(0), [bits, bits]), *rest]


def fit_near_zero(coefficient, reach, count):
    return mp.chebyfit(series(coefficient), (-reach, reach), count)[::-1]


def pieces(value, widths, rounding="n"):
    """Numbers of so many bits each that add up to the value. Short ones multiply exactly."""
    result = []
    for bits in widths:
        result.append(piece := mp.fadd(value, 0, prec=bits, rounding=rounding))
        value -= piece
    return result


def listed(numbers, indent=""):
    text = " ".join(f"{float(number)!r}," for number in numbers)
    return "(\n" + textwrap.indent(textwrap.fill(text, 100), f"{indent}    ") + f"\n{indent})"


def by_itemsize(name, comment, single, double):
    rows = f"    4: {listed(single, '    ')},\n    8: {listed(double, '    ')},\n"
    return f"# {comment}\n{name} = {{\n{rows}}}\n"


def inverses(entries):
    """Of the mantissas from 0.75 to 1.5, by `round(1.25 entries mantissa) % entries`.

    Those for float32 are so short that `mantissa * inverse - 1` is exact. Also returns the most that this is.
    """
    steps = entries * 5 // 4
    table, reach = [mp.mpf(1)] * entries, 0
    for step in range(steps * 3 // 4, steps * 3 // 2 + 1):
        inverse = table[step % entries] = pieces(mp.mpf(steps) / step, [6 if entries == 32 else 53])[0]
        ends = max(0.75, (step - 0.5) / steps), min(1.5, (step + 0.5) / steps)
        reach = max(reach, *(abs(end * inverse - 1) for end in ends))
    assert entries != 32 or reach < 2**-5
    return table, reach


def table_parts():
    """For `tables.py`. A table has 32 floats or 16 doubles."""
    ln2 = mp.log(2)
    roots = [[mp.root(2**step, entries) for step in range(entries)] for entries in (32, 16)]
    (singles, single_reach), (doubles, double_reach) = inverses(32), inverses(16)
    log2s = [-mp.log(inverse, 2) for inverse in singles]
    coarse = [mp.nint(log * 2**16) / 2**16 for log in log2s]  # any exponent can be added exactly

    logs = [-mp.log(inverse) for inverse in doubles]
    # Any multiple of LN2's first piece can be added to these exactly.
    coarse_logs = [mp.nint(log * 2**40) / 2**40 for log in logs]

    def of_exp(k):
        return 1 / mp.factorial(k)

    def of_log(k):
        return mp.mpf((-1) ** (k + 1)) / (k + 2)

    yield by_itemsize("ROOTS_OF_TWO", "2**(index / entries)", *roots)
    errors = ([x / pieces(x, [bits])[0] - 1 for x in table] for table, bits in zip(roots, (24, 53)))
    yield by_itemsize("ROOT_ERRORS", "of ROOTS_OF_TWO, relative", *errors)
    yield by_itemsize(
        "SHORT_EXP",
        "(exp(r) - 1) / r",
        fit_near_zero(of_exp, HALF_LN2 / 32, 3)[1:],  # at an even degree, the first rounds to 1
        fit_near_zero(of_exp, HALF_LN2 / 16, 7)[1:],
    )
    yield by_itemsize(
        "POSITIVE_LN2", "log(2), in pieces of one sign", pieces(ln2, [15, 24]), pieces(ln2, [53, 53])
    )
    yield by_itemsize("INVERSES", "of mantissas", singles, doubles)
    yield by_itemsize("LOGS", "-log(INVERSES)", *([-mp.log(x) for x in each] for each in (singles, doubles)))
    yield by_itemsize(
        "SHORT_LOG",
        "(log(1 + r) - r) / r**2",
        fit_near_zero(of_log, single_reach, 4),
        fit_near_zero(of_log, double_reach, 8),
    )
    for name, comment, numbers in [
        ("LOG2S_HIGH", "-log2(INVERSES[4]), in pieces", coarse),
        ("LOG2S_LOW", "", [log - high for log, high in zip(log2s, coarse)]),
        ("LOG2_E", "in pieces for float32", pieces(1 / ln2, [24, 24])),
        ("LOGS_HIGH", "LOGS[8], in pieces", coarse_logs),
        ("LOGS_LOW", "", [log - high for log, high in zip(logs, coarse_logs)]),
        ("PRECISE_LOG", "(SHORT_LOG + 1/2) / r", fit_near_zero(lambda k: of_log(k + 1), double_reach, 9)),
        ("POWER_LOG", "SHORT_LOG / log(2)", fit_near_zero(lambda k: of_log(k) / ln2, single_reach, 4)),
        ("POWER_EXP", "(2**r - 1) / r", fit_near_zero(lambda k: of_exp(k + 1) * ln2 ** (k + 1), 1 / 63, 3)),
    ]:
        yield f"# {comment}\n" * bool(comment) + f"{name} = {listed(numbers)}\n"


def module_text():
    parts = [
        '"""Written by scripts/derive_coefficients.py. Tables are by item size, lowest power first."""\n',
        "# fmt: off",
    ]
    for name, (meaning, coefficient, interval, scale) in POLYNOMIALS.items():
        single, double = (fit(coefficient, interval, mp.mpf(2) ** -(bits + 1) / scale) for bits in (24, 53))
        parts.append(by_itemsize(name, meaning, single, double))
    ln2 = mp.log(2)
    # The logarithms round down, so that infinite multiples of their pieces do not cancel.
    for name, meaning, value, single, double, rounding in [
        ("LN2", "log(2)", ln2, [15, 24], [40, 53], "d"),
        ("LOG10_2", "log10(2)", mp.log10(2), [15, 24], [40, 53], "d"),
        ("FULL_HALF_PI", "pi / 2", mp.pi / 2, [24] * 3, [53] * 3, "n"),
    ]:
        both = [pieces(value, widths, rounding) for widths in (single, double)]
        parts.append(by_itemsize(name, f"{meaning}, in pieces", *both))
    for name, value, widths in [
        ("HALF_PI", mp.pi / 2, [33, 33, 33, 53]),
        ("TWO_THIRDS", mp.mpf(2) / 3, [53, 53]),
    ]:
        parts.append(f"{name} = {listed(pieces(value, widths))}\n")
    for name, (meaning, coefficient, interval, scale) in SPLIT_POLYNOMIALS.items():
        single, double = (fit_split(coefficient, interval, bits, scale) for bits in (24, 53))
        parts.append(by_itemsize(name, f"{meaning}, with the first term in two pieces", single, double))
    rough_log2 = fit(lambda k: 2 / ln2 / (2 * k + 1), (0, LOG_LIMIT), mp.mpf(2) ** -33)
    parts.append(
        f"# 2 atanh(s) / (s log(2)), in s**2, for powers of float32\nROUGH_LOG2 = {listed(rough_log2)}\n"
    )
    rough_exp2 = fit(lambda k: ln2**k / mp.factorial(k), (-0.5, 0.5), mp.mpf(2) ** -28)
    parts.append(f"# 2**r, for the same\nROUGH_EXP2 = {listed(rough_exp2)}\n")
    return "\n".join([*parts, *table_parts()])


if __name__ == "__main__":
    print(module_text(), end="")

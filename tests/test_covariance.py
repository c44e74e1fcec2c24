import warnings

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy

LONG = 140_000

# `u` and `v` are vectors, `a` has 3 long rows, and `t` has 6 long columns.
FEW_VARIABLES = [
    "np.cov(u)",
    "np.cov(u, v, bias=True)",
    "np.cov(t[::-1, 1:4].T)",
    "np.cov(u > 1000, (v * 9).astype('u1'))",
    "np.corrcoef(u)",
    "np.corrcoef(u[1:], u[:-1])",
    "np.corrcoef(a.astype('f4') * 2)",
    "np.corrcoef(u, v * 0)",
]
JOINED = [
    "np.cov(a, u, ddof=5)",
    "np.cov(t[:, :2], u, False)",
    "np.corrcoef([u, v, u * v])",
    "np.corrcoef(np.where(a > 3, np.nan, a), u)",
]
OTHERS = [
    "np.corrcoef(t, rowvar=False)",
    "np.cov(t.T, a)",
    "np.cov(a[:, :, None])",
    "np.cov(u, v[1:])",
    "np.cov(u, ddof=LONG)",
    "np.cov(u, ddof=0.5)",
    "np.cov(u, ddof=np.int8(1))",
    "np.cov(a * 1j)",
    "np.cov(u, a[:1], False)",
    "np.cov(u, aweights=abs(v))",
    "np.cov(u, None, True, False, None, np.ones(LONG, int))",
    "np.corrcoef(u, dtype='f4')",
    "np.corrcoef(u, 'a')",
]


def outcome(np, case):
    u, noise = random(LONG, seed=1), random(7, LONG, seed=2)
    hosts = {"u": u + 1000, "v": u + noise[0], "a": u + noise[1:4], "t": (u + noise[1:]).T.copy()}
    hosts["u"][1:] += u[:-1]  # so that no correlation is near 0
    arrays = {name: host if np is numpy else computed(host) for name, host in hosts.items()}
    with warnings.catch_warnings(action="ignore"), counting() as used:
        try:
            answer = eval(case, {"np": np, "LONG": LONG, **arrays})
            fuselazy.flush(answer)
        except Exception as error:
            answer = type(error)
    return answer, used


@pytest.mark.parametrize("case", FEW_VARIABLES)
def test_a_few_variables_need_no_copy_and_no_fallback(case, no_leftovers):
    got, used = outcome(fuselazy, case)
    assert_same(got, outcome(numpy, case)[0], rtol=1e-11)
    assert used.fallbacks == 0
    assert used.peak_bytes < LONG


@pytest.mark.parametrize("case", JOINED)
def test_joined_tables_are_stored_once(case, no_leftovers):
    got, used = outcome(fuselazy, case)
    assert_same(got, outcome(numpy, case)[0], rtol=1e-11)
    assert used.fallbacks == 0
    assert used.peak_bytes < 1.01 * len(got) * LONG * got.itemsize


@pytest.mark.parametrize("case", OTHERS)
def test_other_arguments_get_numpys_answer_or_error(case):
    assert_same(outcome(fuselazy, case)[0], outcome(numpy, case)[0], rtol=1e-11)


@pytest.mark.any_device
@pytest.mark.parametrize("variables", [3, 7])
def test_the_matrix_is_exactly_symmetric(variables):
    host = random(LONG, variables)
    matrix = numpy.array(fuselazy.cov(computed(host), rowvar=False))
    assert_same(matrix, matrix.T)
    numpy.testing.assert_allclose(matrix, numpy.cov(host.T), rtol=0, atol=1e-13)

"""Writes of many whole rows through an array of positions."""

import numpy
import pytest
from support import agrees, assert_same, random

import fuselazy
from fuselazy.frontend.row_writes import put_rows

POSITIONS = numpy.random.default_rng(0).integers(-3000, 3000, 12_000)


@pytest.mark.parametrize("dtype", ["f8", "u1", "c8", "?", ">i4"])
@pytest.mark.parametrize("row", [(3,), (2, 5)])
def test_the_last_of_equal_positions_wins(dtype, row):
    rows = (abs(random(len(POSITIONS), *row)) * 9).astype(dtype)
    want, got = numpy.zeros((2, 3000, *row), dtype)
    want[POSITIONS[::-1]] = rows
    assert put_rows(got, (POSITIONS[::-1], slice(None)), rows)
    assert_same(got, want)


WRITES = [
    "a[i] = rows",
    "a[i, :] += rows",
    "a[i] = rows.astype('f4')",
    "a[i] = rows[0]",
    "a[i, ::-1] = rows",
    "a[::-1][i] = rows",
    "a[i[:3000]] = a[:3000]",
    "a[i.astype('i2')] = rows[::-1]",
]


@pytest.mark.parametrize("write", WRITES)
def test_each_form_has_numpys_result(write):
    def program(np):
        a, rows = np.asarray(random(20_000, 3)), np.asarray(random(len(POSITIONS), 3, seed=1))
        before = a * 2
        exec(write, {"a": a, "i": np.asarray(POSITIONS), "rows": rows})
        return a, before

    agrees(program)


def test_a_position_out_of_bounds_writes_nothing():
    a = fuselazy.zeros((2999, 16))
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 2999"):
        a[POSITIONS] = fuselazy.ones((len(POSITIONS), 16))
    assert not a.any()

"""Lookups in tables around the size that AVX-512 keeps in registers. No load may pass a table's ends."""

import numpy
import pytest
from guards import check_guarded
from support import computed, counting, lattice

import fuselazy
from fuselazy.backends.cpu import target
from fuselazy.backends.cpu.small_tables import TABLE_BYTES

pytestmark = pytest.mark.usefixtures("all_lazy")


def places(length, *shape, seed=0):
    return numpy.random.default_rng(seed).integers(-length, length, shape)


def permutes(array):
    return "vpermi2var" in fuselazy.explain(array, device="cpu").source


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", "c8"])
def test_every_entry_at_lengths_around_each_register(dtype):
    def program(np, table, i):
        return table[i], table[::-1][i], table[1:][i // 2], table[::2][i // 2]

    quarter = TABLE_BYTES // numpy.dtype(dtype).itemsize // 4
    for length in 3, *(n * quarter + more for n in (1, 2, 4, 8) for more in (-1, 0, 1)):
        check_guarded(program, lattice(length, dtype=dtype), numpy.arange(-length + 2, length - 2).repeat(9))
        check_guarded(
            lambda np, table, i: table[i],
            lattice(length, dtype=dtype),
            numpy.arange(-length, length).repeat(3),
        )


def stepped(np, table, i, j):
    for k in range(14):
        i = (table[i, (j + k) % table.shape[1]] * 7).astype(int) % len(table)
    return i


PROGRAMS = {
    "two indices": lambda np, table, i, j: (table[i, j], table.T[j, i], table[::-1][i, j]),
    "rows": lambda np, table, i, j: table[i] * 2,
    "each row": lambda np, table, i, j: table[:, j] + 1,
    "one row": lambda np, table, i, j: table[-1][j] - table[:, -1][i],
    "pairs": lambda np, table, i, j: (table[i[:, None], j] * i[:, None]).max(1),
    "total": lambda np, table, i, j: (table[i, j].argmax(), table[i].min(0)),
    "padded": lambda np, table, i, j: np.pad(table[0], 2)[j] + np.roll(table[0], 1)[j],
    "rounds": stepped,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_tables_of_two_axes(name):
    for rows, columns in (2, 3), (10, 3), (11, 3), (4, 8), (5, 32), (5, 33):
        indices = places(rows, 301), places(columns, 301, seed=1)
        check_guarded(PROGRAMS[name], lattice(rows, columns, dtype="f8"), *indices)


def test_rounds_with_tables_of_their_own_sizes():
    def program(np, x, *tables):
        for table in tables:
            x = table[(x * 5).astype(int) % len(table)] + x
        return x

    check_guarded(
        program, lattice(301, dtype="f8"), *[lattice(26 + k, dtype="f8", seed=k) for k in range(14)]
    )


@pytest.mark.parametrize(("rows", "others"), [(3, 99), (16, 2)])
def test_a_shift_that_two_rolled_loops_share_says_nothing_of_other_tables(rows, others):
    def program(np, x, z, table, other, *indices):
        for j in indices:
            z = np.sqrt(abs(z + other.take(j, mode="clip")) + 1) * 2
        for _ in range(6):
            y = table[x.astype(int) % rows]
            x = np.sqrt(x) + y[:, 0]
        return np.sqrt(abs(z + y[:, 1]) + 1) * 2 + x

    rng = numpy.random.default_rng(0)
    check_guarded(
        program, *rng.random((2, 301)) * 9, rng.random((rows, 2)), rng.random(others), *places(99, 6, 301)
    )


def test_small_and_large_tables_share_a_kernel():
    i = computed(places(5, 301))
    fuselazy.flush(computed(lattice(5, dtype="f4"))[i])
    large = computed(lattice(5000, dtype="f4"))
    with counting() as used:
        fuselazy.flush(large[i])
    assert (used.kernels_compiled, used.kernels_loaded) == (0, 0)


def test_which_lookups_may_use_registers(each_cpu):
    table, i, x = (
        computed(lattice(9, dtype="f8")),
        computed(places(9, 301)),
        computed(lattice(301, dtype="f8")),
    )
    assert permutes(table[i]) == target.host().has_masks
    assert permutes(fuselazy.interp(x, numpy.arange(9), table)) == target.host().has_masks
    assert not permutes(fuselazy.pad(table, 1)[i])

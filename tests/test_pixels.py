"""Pixels whose bytes the CPU loads as one word, and loads that only look like those of a pixel."""

import numpy
import pytest
from guards import check_guarded
from support import computed, counting, lattice

import fuselazy

pytestmark = pytest.mark.usefixtures("all_lazy")


def image(*shape, dtype="u1"):
    return lattice(*shape, dtype="u1", side=2 if dtype == "?" else 256).view(dtype)


def loads_words(array):
    return "inttoptr" in fuselazy.explain(array, device="cpu").source


VIEWS = [
    lambda x: x[:, ::-1],
    lambda x: x[::-1, ::-1, ::-1],
    lambda x: x[::2, 1::2],
    lambda x: x.transpose(1, 0, 2)[::-1],
    lambda x: x[:, ::-1, :3],
]


@pytest.mark.parametrize(("channels", "dtype"), [(3, "u1"), (4, "i1"), (3, "?")])
def test_views_of_an_image(each_cpu, channels, dtype):
    # Some end in a whole vector, which then reaches the last byte of the array, at an odd or an even address.
    for shape in (65, 129), (64, 128), (129, 64):
        host = image(*shape, channels, dtype=dtype)
        for view in VIEWS:
            check_guarded(lambda np, x, view=view: np.invert(view(x), order="C"), host)
    assert loads_words(computed(host)[:, ::-1].copy())


LOOKALIKES = {
    "a gap between the channels": lambda x: (x[:, ::-1, 0], x[:, ::-1, 1], x[:, ::-1, 3]),
    "other rows": lambda x: (x[:32, ::-1, 0], x[::2, ::-1, 1], x[:32, ::-1, 2]),
    "another stride along the rows": lambda x: (x[:, ::2, 0], x[:, :128, 1], x[:, ::2, 2]),
    "channels in another order": lambda x: (x[:, ::-1, 2], x[:, ::-1, 0], x[:, ::-1, 1]),
    "transposed neighbours": lambda x: (x[..., 0].T[:-2], x[..., 0].T[1:-1], x[..., 0].T[2:]),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_three_loads_of_one_array(name):
    def program(np, x):
        a, b, c = LOOKALIKES[name](x)
        return np.add(a * 3 + b * 5, c * 7, order="C"), np.maximum(a ^ b, c).max(1)

    check_guarded(program, image(64, 256, 5))


def test_neighbours_in_a_transposed_operand_of_a_reduction():
    check_guarded(
        lambda np, x, y: (y ^ x.T[:-2] ^ x.T[1:-1] ^ x.T[2:]).max(1), image(600, 42), image(40, 600)
    )


def test_the_four_channels_of_pixels_that_adjoin(each_cpu):
    for shape in (64, 4), (129, 4), (3, 70, 4):
        check_guarded(lambda np, x: (x[..., 2] * 3 + x[..., 0] ^ x[..., 3]) - x[..., 1], image(*shape))
        check_guarded(lambda np, x: x[..., 1:] * (x[..., :1] / 2), image(*shape))


@pytest.mark.parametrize("channels", [3, 4])
def test_lookups(channels):
    def program(np, table, i):
        return table[i], table[::-1, ::-1][i], table.reshape(channels, -1).T[i]

    for length in 1, 20, 256, 301:
        check_guarded(program, image(length, channels), numpy.arange(-length, length).repeat(32))


def test_mirrors_and_turns_of_any_size_share_one_kernel():
    fuselazy.flush(computed(image(9, 8, 3))[:, ::-1].copy())
    large = computed(image(70, 130, 3))
    with counting() as used:
        fuselazy.flush(large[:, ::-1].copy())
        fuselazy.flush(fuselazy.rot90(large).copy())
    assert (used.kernels_built, used.kernels_launched) == (0, 2)

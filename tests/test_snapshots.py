"""Pending operations share one copy of memory that others can change, for as long as it stays the same."""

import numpy
import pytest
from support import assert_same, computed, counting, random

import fuselazy as np
from fuselazy.runtime import flush

pytestmark = pytest.mark.usefixtures("no_leftovers")

SHAPE = 300, 400


def test_an_operand_that_is_used_again_is_copied_once():
    raw, want = random(*SHAPE), random(*SHAPE, seed=1)
    got = computed(want)
    with counting() as used:
        for _ in range(10):
            got, want = got * raw + raw, want * raw + raw
    assert used.peak_bytes == raw.nbytes
    assert_same(got, want)


@pytest.mark.parametrize("order", "CF")
def test_the_points_of_a_stencil_share_a_copy(order):
    def program(np):
        return np.subtract(raw[2:, 1:-1], raw[:-2, 1:-1]) * raw[1:-1, :1:-1] + raw[1:-1, :-2]

    raw = numpy.array(random(*SHAPE), order=order)
    with counting() as used:
        got = program(np)
    assert used.peak_bytes == raw.nbytes + got.nbytes  # the first point has its own
    assert got.strides == program(numpy).strides
    assert_same(got, program(numpy))


@pytest.mark.parametrize("size", [100_000, 1_000_003])
@pytest.mark.parametrize("place", [0, 77_777, -1])
def test_a_change_of_one_bit_between_two_uses_is_seen(size, place):
    raw = numpy.zeros(size)
    with np.config(num_threads=3):
        before = np.signbit(raw)
        raw[place] = -0.0
        after = np.signbit(raw)
    assert (before.sum(), after.sum()) == (0, 1)


@pytest.mark.parametrize("part", [numpy.s_[1:], numpy.s_[::-1], numpy.s_[:, 1:]])
def test_the_result_of_a_single_use_takes_over_its_copy(part):
    raw = random(*SHAPE)
    with counting() as used:
        got = np.multiply(raw[part], 2)
        np.flush(got)
    assert used.peak_bytes == got.nbytes
    assert_same(got, raw[part] * 2)


def test_a_copy_that_a_flush_is_about_to_overwrite_is_not_used_again(monkeypatch):
    raw, meanwhile, run = numpy.ones(SHAPE), [], flush._run
    with monkeypatch.context() as patch:  # as another thread might
        patch.setattr(flush, "_run", lambda *args: (meanwhile.append(np.multiply(raw, 3)), run(*args)))
        np.flush(np.multiply(raw, 2))
    assert_same(meanwhile, [raw * 3])


def test_a_copy_that_has_become_an_array_keeps_its_device():
    raw, x = numpy.ones(SHAPE), np.zeros(SHAPE)
    x[...] = raw
    later = np.multiply(raw, 2)
    assert x._storage.node.device == "cpu"
    assert_same(later, raw * 2)


def test_a_copy_that_has_become_an_array_and_is_exported_is_not_used_again():
    source, x = computed(numpy.ones(SHAPE)), np.zeros(SHAPE)
    raw = numpy.asarray(source)
    x[...] = source
    export = numpy.asarray(x)
    later = source * 2
    export[:] = 7
    assert_same(later, raw * 2)


def test_a_small_part_does_not_copy_the_whole():
    raw = random(4, *SHAPE)
    with counting() as used:
        got = np.add(raw[1], raw[1]) + raw[2, :, ::2].repeat(2, 1)
    assert used.peak_bytes == 2 * raw[1].nbytes
    assert_same(got, 2 * raw[1] + raw[2, :, ::2].repeat(2, 1))

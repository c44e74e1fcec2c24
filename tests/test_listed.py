"""Indices with one short list, which stand for slices."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, lattice, random

import fuselazy as np

LISTS = [[0, 2], [3, 0], [-1], [2, 1, 0], [2, 0, 1], [1, 1], [0, -4, numpy.int8(3), 2], [3, 2, 1, 0]]


def keys(listed):
    return [(listed,), (slice(None, None, -2), listed), (..., listed), (slice(1, 3), ..., listed, slice(2))]


@pytest.mark.any_device
def test_columns_are_updated_in_place_by_one_kernel(no_leftovers):
    def program(boxes):
        boxes[:, [0, 2]] *= 2
        boxes[:, [1, 3]] = boxes[:, [1, 3]].clip(0, 1)
        return boxes

    host = random(20_000, 4)
    boxes = computed(host)
    with counting() as used:
        np.flush(program(boxes))
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, 0)
    assert_same(boxes, program(host))


@pytest.mark.parametrize("listed", LISTS, ids=str)
def test_reads_and_writes_are_numpys(listed, all_lazy):
    host = numpy.arange(120.0).reshape(4, 6, 5)
    for key in keys(listed):
        assert agrees(lambda np, key=key: np.asarray(host)[key]).strides == host[key].strides
        shape = host[key].shape
        for value in (
            7,
            lattice(*shape, dtype="f8"),
            lattice(shape[-1]).tolist(),
            lattice(*shape[:-1], 1, dtype="f8"),
        ):
            got, want = computed(host), host.copy()
            with counting() as used:
                got[key] = want[key] = value
            assert used.fallbacks == 0
            assert_same(got, want)


def test_a_value_that_overlaps_its_target_is_read_first(all_lazy):
    def program(np):
        x = np.asarray(random(50, 3))
        x[:, [2, 0, 1]] = x
        x[:, [0, 1]] = x[:, [1, 0]]
        x[[1, 0, 3]] = x[:3]
        return x

    agrees(program)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ((slice(None), [0, 4]), 1),
        ((slice(None), [0, 1], slice(None)), 1),
        ((slice(0.5), [0, 1]), 1),
        ((..., [0, 1], ...), 1),
        ((slice(None), [0, 2, 1]), [1, 2]),
        ((slice(None), [0, 2, 1]), 300),
        ([0, 2**70], 1),
    ],
)
def test_a_refused_write_changes_nothing(key, value, all_lazy):
    host = lattice(9, 4, dtype="u1")
    with pytest.raises(Exception) as refusal:
        host[key] = value
    x = np.asarray(host) + 0
    with pytest.raises(refusal.type):
        x[key] = value
    assert_same(x, host)

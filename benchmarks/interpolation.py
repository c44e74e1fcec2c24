"""Interpolation along an axis, written with a broadcast cube, as ocean scientists write it.

python benchmarks/interpolation.py
"""

import numpy
from timing import best_times

import fuselazy

SIDE = 150


def interpolate(np, levels, values, targets):
    gap = levels[None, :, :] - targets[:, None, :]
    below, above = np.where(gap <= 0, -gap, np.inf), np.where(gap > 0, gap, np.inf)
    i, j = np.argmin(below, axis=1), np.argmin(above, axis=1)
    none_below, none_above = np.all(np.isinf(below), axis=1), np.all(np.isinf(above), axis=1)
    i[none_below] = j[none_below]
    j[none_above] = i[none_above]
    _, column = np.indices(i.shape)
    span = levels[j, column] - levels[i, column]
    weight = np.where(span == 0, 0, (targets - levels[i, column]) / np.where(span == 0, 1, span))
    return values[i, column] * (1 - weight) + values[j, column] * weight


def main():
    fuselazy.config(device="cpu")
    hosts = numpy.random.default_rng(0).random((3, SIDE, SIDE))
    arrays = [fuselazy.asarray(host) for host in hosts]
    fuselazy.reset_stats()
    assert numpy.array_equal(interpolate(fuselazy, *arrays), interpolate(numpy, *hosts))
    used = fuselazy.stats()
    ours, theirs = best_times(
        lambda: numpy.asarray(interpolate(fuselazy, *arrays)), lambda: interpolate(numpy, *hosts)
    )
    print(
        f"{theirs / ours:.1f} times NumPy, in {used.kernels_launched} kernels and {used.peak_bytes:,} bytes"
    )


if __name__ == "__main__":
    main()

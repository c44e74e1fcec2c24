"""One program under fuselazy and under NumPy, checked and timed in the same run."""

from functools import partial

import numpy
from timing import best_times

import fuselazy


def answer(program, np, inputs):
    return numpy.asarray(program(np, *inputs))


def print_speed_up(name, program, hosts, rtol):
    arrays = [fuselazy.asarray(host) for host in hosts]
    calls = partial(answer, program, fuselazy, arrays), partial(answer, program, numpy, hosts)
    assert numpy.allclose(*(call() for call in calls), rtol=rtol, atol=0), f"{name} is wrong"
    ours, theirs = best_times(*calls)
    print(f"{name:38}{ours * 1e3:6.1f} ms{theirs / ours:6.1f} times NumPy")

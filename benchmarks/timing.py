"""Stopwatches for the benchmarks."""

import time


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def best_time(call, budget, fewest):
    """Of at least so many calls, and of as many more as fit in the budget of seconds."""
    times = []
    while len(times) < fewest or sum(times) < budget:
        times.append(seconds(call))
    return min(times)


def best_times(*calls, rounds=7):
    """The best time of each call. They take turns, so that noise hits all alike."""
    return [min(times) for times in zip(*([seconds(call) for call in calls] for _ in range(rounds)))]

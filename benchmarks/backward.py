"""Forward and backward passes over pairs, under fuselazy and under KeOps, on PyTorch's CPU tensors.

    python benchmarks/backward.py [POINTS]

KeOps is timed if `pykeops` is installed. It needs a C++ compiler.
"""

import importlib.util
import os
import sys

os.environ["FUSELAZY_DEVICE"] = "cpu"
os.environ["OMP_WAIT_POLICY"] = "passive"

import torch
from timing import best_times

import fuselazy
import fuselazy.keops


def squares(LazyTensor, x, y):
    return ((LazyTensor(x[:, None, :]) - LazyTensor(y[None, :, :])) ** 2).sum(-1)


def gaussian_sum(LazyTensor, x, y, weights):
    return (-squares(LazyTensor, x, y) / 0.1).exp() @ weights


def logsumexp(LazyTensor, x, y, weights):
    return (LazyTensor(weights[None]) - squares(LazyTensor, x, y) / 0.1).logsumexp(1)


def nearest(LazyTensor, x, y, weights):
    """KeOps cannot differentiate `Kmin`, so its users compute the distances again."""
    if LazyTensor is fuselazy.keops.LazyTensor:
        return squares(LazyTensor, x, y).Kmin(8, dim=1) * weights
    return ((x[:, None] - y[squares(LazyTensor, x, y).argKmin(8, dim=1)]) ** 2).sum(-1) * weights


def report(formula, inputs, classes):
    def step(LazyTensor):
        return torch.autograd.grad(formula(LazyTensor, *inputs).square().sum(), inputs)

    fuselazy.reset_stats()
    ours, *others = map(step, classes)
    peak = fuselazy.stats().peak_bytes
    for theirs in others:
        for got, want in zip(ours, theirs):
            assert (got - want).abs().max() <= 1e-2 * want.abs().max(), "the gradients differ"
    seconds, *others = best_times(*[lambda each=each: step(each) for each in classes], rounds=2)
    lead = "".join(f"{theirs:10.2f}{theirs / seconds:8.1f}" for theirs in others)
    print(f"{formula.__name__:14}{peak / 1e6:8.1f}{seconds:10.2f}{lead}")


def main():
    points = int(sys.argv[1]) if sys.argv[1:] else 30_000
    classes = [fuselazy.keops.LazyTensor]
    if importlib.util.find_spec("pykeops"):
        classes.append(importlib.import_module("pykeops.torch").LazyTensor)
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(points, width, generator=generator, requires_grad=True) for width in (3, 3, 1)]
    print(f"{f'{points:,} points':14}{'MB':>8}{'ours, s':>10}{'KeOps, s':>10}{'ratio':>8}")
    for formula in (gaussian_sum, logsumexp, nearest):
        report(formula, inputs, classes)


if __name__ == "__main__":
    main()

"""The backward passes of loops and of wide formulas, which must take linear memory."""

import numpy as np
import pytest
from support import counting
from torch_support import gradients_of, leaves, torch

import fuselazy
from fuselazy import fuse
from fuselazy.keops import Pm, Vi, Vj, diagonal_ranges

N, M = 400, 410


def peak_bytes(ours, theirs, inputs):
    """Of both passes, which must agree with PyTorch's."""
    with counting() as used:
        got = gradients_of(ours(*inputs), inputs)
    torch.testing.assert_close(got, gradients_of(theirs(*inputs), inputs))
    return used.peak_bytes


def squares(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def sinkhorn(t, x, y):
    cost, g = squares(x, y), y[:, 0] * 0
    for _ in range(6):
        f = -t.logsumexp(g - cost, 1)
        g = -t.logsumexp(f[:, None] - cost, 0)
    return g


PAIRWISE = {
    "sinkhorn": sinkhorn,
    "products": lambda t, x, y: t.exp(2 * x @ y.T - (x * x).sum(1)[:, None] - (y * y).sum(1)).sum(1),
    "constant weights": lambda t, x, y: (
        ((x[:, None] - y) * t.arange(3) + x[:, None] * y).sum(-1) * y[:, 0]
    ).sum(1),
    "permuted": lambda t, x, y: t.exp(-squares(x, y))[list(range(N))[::-1]].sum(1),
}


@pytest.mark.parametrize("name", PAIRWISE)
def test_no_pairs_are_stored(name):
    body = PAIRWISE[name]
    ours = fuse(lambda x, y: body(fuselazy, x, y))
    assert peak_bytes(ours, lambda x, y: body(torch, x, y), leaves((N, 3), (M, 3))) < 2 * N * M


def test_a_matrix_for_each_point_under_ranges():
    batches = torch.arange(N) // 150, torch.arange(M) // 170

    def ours(x, y, frames, weights):
        local = Pm(weights).matvecmult(Vi(frames).matvecmult(Vj(y) - Vi(x))).relu()
        return local.sum(1, ranges=diagonal_ranges(*batches))

    def theirs(x, y, frames, weights):
        local = ((y - x[:, None]) @ frames.view(-1, 3, 3).mT @ weights.view(-1, 3).T).relu()
        return (local * (batches[0][:, None] == batches[1])[..., None]).sum(1)

    assert peak_bytes(ours, theirs, leaves((N, 3), (M, 3), (N, 9), (15,))) < 4 * N * M


def test_the_backward_pass_of_a_gather_makes_no_sorted_copy_of_the_cotangent():
    (x,), indices = leaves((N, 64)), torch.arange(N * 16).view(N, 16) * 7 % N
    out, cotangent = fuse(lambda x, at: x[at])(x, indices), leaves((N, 16, 64))[0].detach()
    with counting() as used:
        got = torch.autograd.grad(out, x, cotangent)
    assert used.peak_bytes < 3 * x.nbytes
    torch.testing.assert_close(got, torch.autograd.grad(x[indices], x, cotangent))


def test_a_median_of_many_frames_goes_back_through_its_middle_alone():
    x = torch.rand(
        25, 40_000, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    peak = peak_bytes(fuse(lambda x: np.median(x, 0)), lambda x: x.median(0).values, [x])
    assert peak < 3 * x.nbytes


def test_a_matrix_that_a_loop_rescales():
    def body(t, x, y):
        plan = t.exp(-squares(x, y))
        for _ in range(5):
            plan = plan / plan.sum(1)[:, None]
            plan = plan / plan.sum(0)
        return (plan * plan).sum(0)

    ours = fuse(lambda x, y: body(np, x, y))
    assert peak_bytes(ours, lambda x, y: body(torch, x, y), leaves((N, 1), (M, 1))) < 10 * 8 * N * M


def test_an_array_that_is_filled_row_by_row_is_not_kept_for_each_step():
    @fuse
    def ours(x):
        out = np.zeros_like(x)
        for i in range(1, len(x)):
            out[i] = np.tanh(out[i - 1] * x[i] + 1)
        return out

    def theirs(x):
        rows = [x[0] * 0]
        for row in x[1:]:
            rows.append(torch.tanh(rows[-1] * row + 1))
        return torch.stack(rows)

    (x,) = leaves((80, 500))
    assert peak_bytes(ours, theirs, [x]) < 20 * x.nbytes

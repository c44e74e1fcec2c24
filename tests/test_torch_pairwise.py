"""`LazyTensor` and FRNN on PyTorch's tensors, against dense formulas in PyTorch."""

import numpy
import pytest
from support import counting
from torch_support import assert_like_torch, gradients_of, leaves, torch

import fuselazy
from fuselazy import keops
from fuselazy.keops import LazyTensor, Pm, Vi, Vj, diagonal_ranges
from fuselazy.neighbors import frnn_gather, frnn_grid_points

N, M = 37, 45
INF = float("inf")


def lazy(x, y):
    return ((LazyTensor(x[..., :, None, :]) - LazyTensor(y[..., None, :, :])) ** 2).sum(-1)


def dense(x, y):
    return ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1, keepdim=True)


def smallest(d, k, dim=1):
    return d[..., 0].topk(k, dim, largest=False).values


FORMULAS = {
    "gaussian": (
        lambda x, y, v, s: (-lazy(x, y) / Pm(s)).exp() @ v,
        lambda x, y, v, s: (-dense(x, y)[..., 0] / s).exp() @ v,
    ),
    "over i": (
        lambda x, y, v, s: (lazy(x, y) * Vi(x)).sum(0),
        lambda x, y, v, s: (dense(x, y) * x[:, None]).sum(0),
    ),
    "logsumexp": (
        lambda x, y, v, s: (-lazy(x, y) * 9).logsumexp(1),
        lambda x, y, v, s: (-dense(x, y) * 9).logsumexp(1),
    ),
    "weighted": (
        lambda x, y, v, s: (-lazy(x, y)).logsumexp(1, weight=Vj(v).exp()),
        lambda x, y, v, s: (v - dense(x, y)).logsumexp(1),
    ),
    "softmax": (
        lambda x, y, v, s: (-lazy(x, y)).sumsoftmaxweight(Vj(v), 1),
        lambda x, y, v, s: (-dense(x, y)[..., 0]).softmax(1) @ v,
    ),
    "min": (
        lambda x, y, v, s: (lazy(x, y).min(1), (lazy(x, y) * Vj(v)).max(0), lazy(x, y).min_argmin(0)[0]),
        lambda x, y, v, s: (dense(x, y).amin(1), (dense(x, y) * v).amax(0), dense(x, y).amin(0)),
    ),
    "Kmin": (
        lambda x, y, v, s: (lazy(x, y).sqrt().Kmin(4, dim=1), lazy(x, y).Kmin_argKmin(2, dim=0)[0]),
        lambda x, y, v, s: (smallest(dense(x, y).sqrt(), 4), smallest(dense(x, y), 2, 0).T),
    ),
    "features": (
        lambda x, y, v, s: ((gap := Vi(x) - Vj(y))[0] * gap[1:]).concat(gap.norm2()).sum(1),
        lambda x, y, v, s: torch.cat(
            [(gap := x[:, None] - y)[..., :1] * gap[..., 1:], dense(x, y).sqrt()], 2
        ).sum(1),
    ),
    "distances to itself": (
        lambda x, y, v, s: (-lazy(x, x).sqrt()).exp().sum(1),
        lambda x, y, v, s: (-(x[:, None] - x).norm(dim=2, keepdim=True)).exp().sum(1),
    ),
    "batches": (
        lambda x, y, v, s: lazy(x[1:].reshape(4, 9, 3), y[None]).cos().sum(2),
        lambda x, y, v, s: dense(x[1:].reshape(4, 9, 3), y[None]).cos().sum(2),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name):
    inputs = leaves((N, 3), (M, 3), (M, 2), (1,), low=0.2)
    assert_like_torch(*FORMULAS[name], inputs)
    assert torch.autograd.gradcheck(FORMULAS[name][0], inputs, fast_mode=True)
    with torch.no_grad():
        torch.testing.assert_close(*(formula(*inputs) for formula in FORMULAS[name]))


def test_the_gradient_of_a_hamiltonian_has_a_gradient():
    def energy(q, p):
        return ((-lazy(q, q)).exp() @ p * p).sum()

    assert torch.autograd.gradgradcheck(energy, leaves((N, 3), (N, 3)), fast_mode=True)


def random_ranges(seed):
    """Some rows have no candidates, and some fewer than K. The mask is the same, dense."""
    rng = numpy.random.default_rng(seed)
    blocks = [numpy.stack([cuts[:-1], cuts[1:]], 1) for cuts in ([0, 9, 10, 20, 33], [2, 4, 19, 20, 31, M])]
    keep = rng.random((4, 5)) < 0.5
    keep[0], keep[1] = [1, 0, 0, 0, 0], [0, 1, 0, 1, 1]
    mask = torch.zeros(N, M, 1, dtype=bool)
    for (a, b), (c, d) in zip(*(each[places] for each, places in zip(blocks, keep.nonzero()))):
        mask[a:b, c:d] = True
    return keops.from_matrix(*map(torch.as_tensor, (*blocks, keep))), mask


@pytest.mark.parametrize("seed", range(2))
def test_ranges(seed):
    ranges, mask = random_ranges(seed)
    finite = torch.Tensor.nan_to_num

    def ours(x, y, v, s):
        d = lazy(x, y) * Pm(s)
        d.ranges = ranges
        sums = (-d).exp() @ v, (d * Vj(v)).sum(0), (d * 0 + Vj(v)).sum(1)
        return *sums, *(finite(each, 0, 0, 0) for each in (d.logsumexp(1), d.min(1), d.Kmin(3, dim=1)))

    def theirs(x, y, v, s):
        d = dense(x, y) * s
        far = d.masked_fill(~mask, INF)
        sums = ((-d).exp() * mask)[..., 0] @ v, (d * v * mask).sum(0), (v * mask).sum(1)
        soft = d.masked_fill(~mask, -1e300).logsumexp(1) * mask.any(1)
        return *sums, soft, *(finite(each, 0, 0, 0) for each in (far.amin(1), smallest(far, 3)))

    assert all(isinstance(each, torch.Tensor) for each in ranges)
    assert_like_torch(ours, theirs, leaves((N, 3), (M, 3), (M, 2), (1,), low=0.2))


def test_padded_places_have_no_gradient():
    x, y = leaves((N, 3), (3, 3))
    padded = lazy(x, y).Kmin(5, dim=1)
    assert (padded[:, 3:] == INF).all()
    got = torch.autograd.grad(padded, (x, y), torch.ones_like(padded))
    torch.testing.assert_close(got, torch.autograd.grad(dense(x, y).sum(), (x, y)))


def test_solve():
    def ours(x, b, alpha):
        return (-lazy(x, x)).exp().solve(b, alpha=alpha, eps=1e-12)

    def theirs(x, b, alpha):
        return torch.linalg.solve((-dense(x, x)[..., 0]).exp() + alpha * torch.eye(N), b)

    assert_like_torch(ours, theirs, leaves((N, 3), (N, 2), (), low=0.3))


def test_a_solve_with_no_points_has_empty_gradients():
    x, b = leaves((0, 3), (0, 2))
    (-lazy(x, x)).exp().solve(b).sum().backward()
    assert (x.grad.shape, b.grad.shape) == ((0, 3), (0, 2))


@pytest.mark.soak
def test_the_gradient_of_a_gaussian_sum_takes_linear_memory(soak):
    size = 30_000 if soak else 6000
    x, y, v = leaves((size, 3), (size, 3), (size, 1), dtype=torch.float32)
    with counting() as used:
        out = (-lazy(x, y)).exp() @ v
        out.square().sum().backward()
    assert used.peak_bytes < 6 * x.nbytes
    assert used.kernels_launched <= 4 and not used.fallbacks
    rows = x[:50].detach().requires_grad_()
    ((-dense(rows, y.detach())[..., 0]).exp() @ v.detach()).square().sum().backward()
    torch.testing.assert_close(x.grad[:50], rows.grad, rtol=1e-3, atol=1e-3 * rows.grad.abs().max())


@pytest.mark.parametrize(
    "formula",
    [
        lambda d: numpy.exp(-d).sum(1),
        lambda d: fuselazy.logsumexp(-d, 0) * 2,
        lambda d: d.min(1).mean() + d.min(0).mean(),
        lambda d: d.max(),
        lambda d: fuselazy.sort(d, 1)[:, :4],
        lambda d: fuselazy.where(d < 0.5, d, 0)[:, 1::2].mean(0),
        lambda d: fuselazy.logsumexp(-d),
    ],
)
@pytest.mark.parametrize("width", [3, 6])
def test_plain_formulas_of_pairs_take_linear_memory_too(formula, width):
    x, y = leaves((1500, width), (1400, width))
    with counting() as used:
        fuselazy.fuse(lambda x, y: formula(((x[:, None] - y) ** 2).sum(-1)))(x, y).sum().backward()
    assert used.peak_bytes < 40 * 1500 * 3 * x.itemsize < 1500 * 1400
    assert x.grad.any() and y.grad.any() and not used.fallbacks


def test_kmin_searches_once_and_its_backward_pass_visits_only_the_neighbours(monkeypatch):
    from fuselazy.runtime.cpu import Cpu

    x, y = leaves((3000, 5), (4000, 5))
    work, templates = [], Cpu.templates

    def measured(cpu, kernel):
        def template_for(sizes):
            work.append(3000 in sizes and 4000 in sizes and kernel.selection is not None)
            return templates(cpu, kernel)(sizes)

        return template_for

    monkeypatch.setattr(Cpu, "templates", measured)
    values, indices = lazy(x, y).Kmin_argKmin(6, dim=1)
    assert work == [True] and not indices.requires_grad
    got = gradients_of(values, (x, y))
    assert sum(work) == 1
    torch.testing.assert_close(got, gradients_of(((x[:, None] - y[indices]) ** 2).sum(-1), (x, y)))


def neighbour_layer(x, y, batch_x, batch_y, k):
    """As it is written for `pykeops.torch`."""
    x_i, y_j = LazyTensor(x[:, None, :]), LazyTensor(y[None, :, :])
    distances = ((x_i - y_j) ** 2).sum(-1)
    distances.ranges = diagonal_ranges(batch_x, batch_y)
    indices = distances.argKmin(K=k, axis=1)
    neighbours = y[indices.view(-1)].view(len(x), k, -1)
    return ((x[:, None, :] - neighbours) ** 2).sum(-1), distances.Kmin(K=k, axis=1)


@pytest.mark.soak
def test_a_nearest_neighbour_layer_trains_in_flat_memory(soak, no_leftovers):
    rng, scale = numpy.random.default_rng(0), torch.ones(3, requires_grad=True)
    optimiser, used = torch.optim.SGD([scale], 0.5), []
    for step in range(1000 if soak else 60):
        if step == 20:
            fuselazy.reset_stats()
        batches = [torch.arange(3).repeat_interleave(torch.as_tensor(rng.integers(60, 99, 3))) for _ in "xy"]
        if not step:  # when the two sets happen to be of one size, their gradients share a kernel
            batches[1] = batches[0]
        x, y = (torch.as_tensor(rng.random((len(each), 3), "float32")) * scale for each in batches)
        gathered, direct = neighbour_layer(x, y, *batches, 4)
        torch.testing.assert_close(
            *(torch.autograd.grad(d.mean(), scale, retain_graph=True) for d in (gathered, direct))
        )
        optimiser.zero_grad()
        (gathered.mean() + direct.mean()).backward()
        optimiser.step()
        del gathered, direct
        used.append(fuselazy.stats().bytes_in_use)
    assert scale.norm() < 1
    assert len(set(used)) == 1
    assert fuselazy.stats().kernels_compiled + fuselazy.stats().kernels_loaded == 0


def test_cluster_helpers_take_tensors():
    (x,) = leaves((N, 2))
    labels = keops.grid_cluster(x, 0.5)
    ordered, _ = keops.sort_clusters(x, labels)
    torch.testing.assert_close(
        *(gradients_of(each, [x]) for each in (ordered, x[labels.argsort(stable=True)]))
    )
    with pytest.raises(NotImplementedError, match="cluster_centroids"):
        keops.cluster_ranges_centroids(x, labels)
    assert all(isinstance(each, torch.Tensor) for each in keops.cluster_ranges_centroids(x.detach(), labels))


@pytest.mark.parametrize("size", [30, 2000])
def test_frnn(size):
    lengths = torch.tensor([size, size - 7])
    inside = (torch.arange(size) < lengths[:, None])[..., None]

    def ours(a, b, features):
        b = b.masked_fill(~inside, torch.nan)  # what lies beyond a length must not matter
        dists, idxs, nn, _ = frnn_grid_points(
            a, b, lengths, lengths, K=4, r=2.5 / size ** (1 / 3), return_nn=True
        )
        assert idxs.dtype == torch.int64 and (idxs < 0).any() and (idxs >= 0).any()
        ours.idxs = idxs
        return dists, nn, frnn_gather(features, idxs, lengths)

    def theirs(a, b, features):
        found, at = (ours.idxs >= 0)[..., None], (torch.arange(2)[:, None, None], ours.idxs)
        return (
            torch.where(found[..., 0], ((a[:, :, None] - b[at]) ** 2).sum(-1), -1),
            b[at] * found,
            features[at] * found,
        )

    inputs = leaves((2, size, 3), (2, size, 3), (2, size, 5))
    assert_like_torch(ours, theirs, inputs)
    assert torch.autograd.gradcheck(ours, inputs, fast_mode=True)
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), theirs(*inputs))


def test_a_fused_function_can_use_lazy_tensors_and_constant_tensors_and_arrays():
    x, y, v = leaves((N, 3), (M, 3), (M, 1))
    y, v = y.detach(), v.detach().numpy().copy()

    @fuselazy.fuse
    def ours(x):
        return numpy.log((-lazy(x * 2, y)).exp() @ (v * v)) * (lazy(x, y) * Vj(v)).sum(1)

    weights = torch.tensor(v)
    want = ((-dense(x * 2, y)[..., 0]).exp() @ weights**2).log() * (dense(x, y) * weights).sum(1)
    got = ours(x)
    v[:] = 0  # a NumPy array has no version for autograd to check, so its values must have been kept
    torch.testing.assert_close((got, gradients_of(got, [x])), (want, gradients_of(want, [x])))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_on_a_gpu(name):
    inputs = [each.detach().cuda().requires_grad_() for each in leaves((N, 3), (M, 3), (M, 2), (1,), low=0.2)]
    assert_like_torch(*FORMULAS[name], inputs)

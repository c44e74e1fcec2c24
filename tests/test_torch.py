"""PyTorch's tensors in and out of `@fuse`: memory, writes, errors and sizes."""

import gc
import threading
import weakref

import numpy as np
import pytest
from support import counting, run_python
from torch_support import assert_like_torch, gradients_of, leaves, torch

import fuselazy
from fuselazy import fuse

LARGE = 300, 400
both_ways = pytest.mark.parametrize("needs_gradient", [False, True])


def test_pytorch_is_imported_by_nobody_but_the_user():
    run_python("""
        import sys, numpy, fuselazy, fuselazy.keops, fuselazy.neighbors
        fuselazy.fuse(lambda x: x * 2)(numpy.ones(50_000))
        assert "torch" not in sys.modules
    """)


@both_ways
def test_a_call_is_one_kernel_and_allocates_only_its_result(needs_gradient):
    x, y = (each.requires_grad_(needs_gradient) for each in leaves(LARGE, LARGE[::-1]))
    with counting() as used:
        out = fuse(lambda x, y: np.exp(x * y) - 1)(x, y.T)
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, out.nbytes)
    assert out.requires_grad == needs_gradient
    torch.testing.assert_close(out, torch.exp(x * y.T) - 1)
    before = fuselazy.stats().bytes_in_use
    del out  # it was our memory, and no copy of it
    assert fuselazy.stats().bytes_in_use == before - x.nbytes


def test_the_backward_pass_is_one_kernel_and_allocates_only_the_gradients():
    x, y = leaves(LARGE, LARGE)
    out = fuse(lambda x, y: (np.tanh(x * y) * np.sin(x) + y**2).sum())(x, y)
    with counting() as used:
        out.backward()
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (1, 0, 2 * x.nbytes)
    torch.testing.assert_close(
        (x.grad, y.grad), torch.autograd.grad((torch.tanh(x * y) * x.sin() + y**2).sum(), (x, y))
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(3, 4), LARGE])
def test_dtypes_and_sizes(dtype, shape):
    def body(x, w):
        return ((x * w).sum(1), (x * x).mean(0))

    x, w = leaves(shape, shape[1:], dtype=dtype, low=0.1)
    got, want = fuse(body)(x, w), body(x.double(), w.double())
    got_and_want = gradients_of(got, (x, w)), gradients_of(want, (x, w))
    for ours, theirs in (*zip(got, want), *zip(*got_and_want)):
        assert ours.dtype == dtype
        assert (ours - theirs).abs().max() <= 4 * torch.finfo(dtype).eps * theirs.abs().max()


def test_gradcheck_on_large_inputs():
    function = fuse(lambda x, y: fuselazy.logsumexp(x[1:] * y - x[:-1], 1))
    assert torch.autograd.gradcheck(function, leaves(LARGE, LARGE[1:]), fast_mode=True)


@both_ways
def test_containers_numbers_and_other_arrays_pass_through(needs_gradient):
    x = leaves((5,))[0].requires_grad_(needs_gradient)

    @fuse
    def body(named, scale, raw, counts):
        return {
            "same": named["x"],
            "total": (named["x"] * raw).sum() * scale,
            "rest": [counts + 1, "text", raw * 2],
        }

    out = body({"x": x}, 2.0, np.arange(5.0), counts=torch.arange(3))
    assert out["same"] is x
    torch.testing.assert_close(out["total"], (x * torch.arange(5)).sum() * 2)
    assert out["total"].requires_grad == needs_gradient
    assert (out["rest"][0].tolist(), out["rest"][1]) == ([1, 2, 3], "text")
    torch.testing.assert_close(out["rest"][2].detach(), torch.arange(5.0).double() * 2)


def test_expanded_strided_0d_empty_and_repeated_tensors():
    def body(wide, gaps, number, nothing, again):
        return wide * gaps * number + nothing.sum() + again, number * number, nothing * 2

    def calling(function):
        return lambda a, b, c, d: function(a.expand(4, 3), (view := b[1::2, ::3]), c, d, view)

    assert_like_torch(calling(fuse(body)), calling(body), leaves((3,), (8, 9), (), (0, 2)))


@both_ways
@pytest.mark.parametrize("size", [5, 50_000])
def test_writes_land_in_the_tensor(needs_gradient, size):
    def body(x, target):
        target[1:] *= x[:-1] * (target[1:] > 0)
        return target * x

    x, start = (each.requires_grad_(needs_gradient) for each in leaves((size,), (size,)))
    ours = start * 1
    out = fuse(body)(x, ours)
    theirs = torch.cat([start[:1], start[1:] * (x[:-1] * (start[1:] > 0))])
    torch.testing.assert_close((out, ours), (theirs * x, theirs))
    if needs_gradient:
        torch.testing.assert_close(
            *(gradients_of(each, (x, start)) for each in [(out, ours), (theirs * x, theirs)])
        )


def test_writes_that_autograd_forbids_are_refused():
    (x,) = leaves((5,))
    before, fill = x.detach().clone(), fuse(lambda a, b=None: a.fill(1))
    with pytest.raises(RuntimeError, match="leaf"):
        fill(x)
    with pytest.raises(ValueError, match="overlap"):
        fill((y := x * 1)[1:], y[:-1])
    assert torch.equal(x, before) and torch.equal(y, before)


def test_changing_an_input_before_backward_is_an_error_and_changing_an_output_is_not():
    x, y = leaves((40, 1), (50,))
    function, scale = fuse(lambda x, y: fuselazy.logsumexp(x * y, 1)), y.detach().clone()
    out = function(x, scale)
    out += 100
    for _ in range(2):
        (got,) = gradients_of(out, [x], retain_graph=True)
        torch.testing.assert_close(got, gradients_of((x * scale).logsumexp(1), [x])[0])
    scale += 1
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_checkpoints_and_hooks_that_change_the_layout():
    from torch.utils.checkpoint import checkpoint

    def body(x):
        return (x * x)[1:].sum(0)

    def hooked(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda saved: saved):
            return checkpoint(fuse(body), x.T, use_reentrant=False) + fuse(body)(x.T)

    assert_like_torch(hooked, lambda x: 2 * body(x.T), leaves((4, 6)))


def into_numpy(x):
    out = np.zeros(x.shape)
    out[...] = x
    return out


def into_ours(x):
    out = fuselazy.zeros(x.shape)
    np.add.at(out, [0, 0], x[:2])
    return out


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (lambda x: np.linalg.det(x), "det"),
        (lambda x: np.median(x), "median"),
        (lambda x: np.nextafter(x, 1), "nextafter"),
        (lambda x: np.cumprod(x, 0), "cumulative prod"),
        (lambda x: abs(x * 1j), "complex"),
        (lambda x: x * float(x[0, 0]), "float"),
        (lambda x: x * x.sum().item(), "item"),
        (lambda x: x.view("i8"), "view"),
        (lambda x: fuselazy.vectorize(lambda v: v * 2)(x), "vectorize"),
        (lambda x: x * leaves((4,))[0], "not an argument"),
        (np.asarray, "conversion to NumPy"),
        (into_numpy, "conversion to NumPy"),
        (into_ours, "add.at"),
        (lambda x: np.linalg.norm(x, 3, 1), "norm"),
    ],
)
def test_what_has_no_derivative_is_an_error_that_names_it(body, name):
    (x,) = leaves((4, 4))
    with pytest.raises(NotImplementedError, match=f"no derivative for .*{name}"):
        fuse(body)(x)
    assert fuselazy.ones(3)._host is not None, "small arrays must be eager again"
    with torch.no_grad():
        assert isinstance(fuse(body)(x), torch.Tensor)


def test_values_can_be_printed_compared_and_searched():
    (x,) = leaves((4,))
    seen = []

    def body(x):
        seen.extend([repr(x * 1), f"{x.sum():.3f}", np.allclose(x, x), np.searchsorted(np.sort(x), 0.0)])
        return x * 2

    fuse(body)(x).sum().backward()
    fuse(body)(x.detach())
    assert seen[:4] == seen[4:]
    assert x.grad.tolist() == [2] * 4


def test_a_number_that_needs_a_gradient_can_be_rounded():
    (x,) = leaves((4,), low=1.0, high=2.0)
    total = x.detach().numpy().sum()
    whole, near, scaled = fuse(lambda x: (round(x.sum()), round(x.sum(), 2), x * round(x.sum(), 2)))(x)
    assert (type(whole), whole, near.item()) == (int, round(total), round(total, 2))
    scaled.sum().backward()
    assert x.grad.tolist() == [round(total, 2)] * 4
    for array in (x, fuselazy.asarray(1.5)):
        with pytest.raises(TypeError, match="__round__"):
            fuse(round)(array)


def test_flat_functions_and_unused_inputs_have_zero_gradients():
    x, y = leaves((4,), (3,))
    fuse(lambda x, y: np.floor(x))(x, y).sum().backward()
    assert not x.grad.any() and not y.grad.any()


def test_ties_zeros_and_nan_have_pytorchs_gradients():
    x = torch.tensor([[0, 2, 0], [1, 1, 1], [0, 3, 3], [2, 5, -1.0]], requires_grad=True)
    ours = fuse(lambda x: (x.min(1), x.max(), x.prod(1), np.maximum(x, 1), np.clip(x, 0, 2), abs(x), x**0))
    theirs = lambda x: (x.amin(1), x.max(), x.prod(1), x.maximum(torch.ones(1)), x.clamp(0, 2), abs(x), x**0)  # noqa: E731
    assert_like_torch(lambda x: ours(x)[:-1], lambda x: theirs(x)[:-1], [x])
    assert not torch.autograd.grad(ours(x)[-1].sum(), x)[0].any()


@pytest.mark.parametrize(
    ("tensors", "error", "words"),
    [
        (lambda: [torch.ones(3, dtype=torch.bfloat16)], TypeError, "bfloat16"),
        (lambda: [torch.ones(3), torch.ones(3, device="meta")], ValueError, "device meta"),
        (lambda: [torch.ones(3).to_sparse()], TypeError, "dense"),
        (lambda: [torch.ones(3, dtype=torch.cfloat, requires_grad=True)], NotImplementedError, "complex"),
    ],
)
def test_unsupported_tensors_are_named(tensors, error, words):
    with pytest.raises(error, match=words):
        fuse(lambda *arrays: arrays[0] * 2)(*tensors())


def test_tensors_on_two_devices_are_named():
    class OnGpu(torch.Tensor):
        device = torch.device("cuda:1")

    with pytest.raises(ValueError, match="different devices, cpu and cuda:1"):
        fuse(np.add)(torch.ones(3), torch.ones(3).as_subclass(OnGpu))


def test_a_finished_step_is_freed_by_reference_counts_even_if_its_loss_is_kept(no_leftovers):
    gc.disable()
    try:
        before = fuselazy.stats().bytes_in_use
        (x,) = leaves(LARGE)
        loss = fuse(lambda x: (fuselazy.kmin(x, 3) * fuselazy.random.rand(300, 3)).sum())(x)
        loss.backward()
        tensor, x.grad = weakref.ref(x), None
        assert fuselazy.stats().bytes_in_use - before <= 8
        del x, loss
        assert tensor() is None
    finally:
        gc.enable()


def test_threads_record_apart():
    wrong = []

    def work(power):
        for (x,) in [leaves((50,)) for _ in range(20)]:
            fuse(lambda x: (x * x * power).sum())(x).backward()
            wrong.extend([power] * (not torch.allclose(x.grad, 2 * power * x)))

    threads = [threading.Thread(target=work, args=(power,)) for power in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
    assert fuselazy.ones(3)._host is not None

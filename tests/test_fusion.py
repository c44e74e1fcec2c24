"""How many kernels a program takes, what it allocates, and why."""

import numpy
import pytest
from support import agrees, assert_same, computed, counting, planned, random, softmax
from support import squared_distances as distances

import fuselazy as np
from fuselazy.backends.cpu import schedule, target, tasks

pytestmark = pytest.mark.usefixtures("no_leftovers")


def reasons(*arrays):
    return " | ".join(reason for kernel in np.explain(*arrays).kernels for reason in kernel.reasons)


def test_cast_then_subtract_is_one_kernel_with_no_temporary():
    x = computed(numpy.ones(1 << 20))
    with counting() as used:
        y = x.astype("float32") - 1
        np.flush(y)
    assert used.kernels_launched == 1
    assert used.peak_bytes == y.nbytes


# A program of two 300 x 400 arrays, and its kernels. None of them may allocate much beyond its results.
PROGRAMS = {
    "into a reduction": (lambda np, x, y: np.where(x > y, x * y, 0).sum(), 1),
    "after a reduction": (lambda np, x, y: np.sqrt(x.max(axis=0) + 9) * y[0], 1),
    "softmax along rows": (lambda np, x, y: softmax(np, x, 1), 1),
    "softmax along columns": (lambda np, x, y: softmax(np, x, 0), 3),
    "layer norm": (lambda np, x, y: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 1),
    "nested reductions": (lambda np, x, y: (x * y).sum(axis=1).argmax(), 1),
    "sibling row reductions": (lambda np, x, y: (x.min(1), x.argmax(1), (x * y).sum(1)), 1),
    "sibling column reductions": (lambda np, x, y: (x.min(0), x.mean(0)), 1),
    "several outputs": (lambda np, x, y: (x + y, x - y, x > y), 1),
    "an output and its reduction": (lambda np, x, y: (z := x * y, z.max(axis=1)), 1),
    "views of an expression": (lambda np, x, y: (x * y).T[::-2, 5:].reshape(200, 59, 5) + 1, 1),
    "a stencil": (lambda np, x, y: (x * 2)[1:] - (x * 2)[:-1], 1),
    "fills and ranges": (lambda np, x, y: np.ones(x.shape) * np.arange(x.size).reshape(x.shape) + x, 1),
    "variance": (lambda np, x, y: x.var(), 2),
    "count and test": (
        lambda np, x, y: (np.count_nonzero(x > y, axis=1), (x > 3).any(1), (x > -3).all(1)),
        1,
    ),
    "a flattened expansion": (lambda np, x, y: (x[:, 0, None, None] * y).ravel().max(), 1),
}


@pytest.mark.any_device
@pytest.mark.parametrize("name", PROGRAMS)
def test_kernel_count(name):
    program, kernels = PROGRAMS[name]
    hosts = random(300, 400), random(300, 400, seed=1)
    arrays = [computed(host) for host in hosts]
    with counting() as used:
        got = program(np, *arrays)
        np.flush(got)
    assert (used.kernels_launched, used.fallbacks) == (kernels, 0)
    spare = 20_000 if arrays[0].device == "cpu" else 120_000  # a GPU's pool also holds the partial states
    assert used.peak_bytes <= sum(each.nbytes for each in (got if type(got) is tuple else [got])) + spare
    assert_same(got, program(numpy, *hosts), rtol=1e-10)


def test_nothing_runs_before_a_flush_and_dead_work_never_runs():
    a, b = computed(random(150, 150)), computed(random(150, 150, seed=1))
    with counting() as used:
        d = a[None] - b[:, None]
        d[d > 0] = numpy.inf
        assert (d.shape, np.ndim(d), np.result_type(d), len(d), d.flags.c_contiguous) == (
            (150,) * 3,
            3,
            "f8",
            150,
            True,
        )
        del d
        np.flush()
    assert used.kernels_launched == used.peak_bytes == 0


def test_small_operations_run_at_once_and_are_not_fallbacks():
    with counting() as used:
        x = np.arange(100.0)
        y = np.sort(np.exp(x) + x[::-1]).sum()
    assert (used.kernels_launched, used.fallbacks) == (0, 0)
    assert y > 0


@pytest.mark.parametrize("features", [1, 3, 8, 100])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_expansion_that_feeds_reductions_is_never_stored(features, axis):
    hosts = random(500, features), random(700, features, seed=1)
    want = distances(*hosts)
    x, y = map(computed, hosts)
    with counting() as used:
        d = distances(x, y)
        for _ in range(6):
            assert_same(d.argmin(axis), want.argmin(axis))
            assert_same(np.exp(-d).sum(axis), numpy.exp(-want).sum(axis), rtol=1e-12)
        np.flush()
    assert used.kernels_launched == 12
    assert used.peak_bytes < 20_000
    assert_same(d, want, rtol=1e-13)


def test_a_live_intermediate_is_computed_at_most_twice():
    y = np.exp(computed(random(100_000)))
    y.sum()
    assert "exp" in np.explain(y + 1).kernels[0].operations
    assert "computed once before" in reasons(y + 1)
    with counting() as used:
        (y * 2).sum()
    assert used.peak_bytes < y.nbytes + 100  # and not the temporary as well
    assert "exp" not in np.explain(y + 1).kernels[0].operations


@pytest.mark.parametrize("start", ["computed", "fill", "expansion"])
def test_a_convergence_loop_does_constant_work(start):
    b = computed(random(300))
    x = {
        "computed": computed(random(300, 300)),
        "fill": np.zeros((300, 300)),
        "expansion": b[:, None] * b,
    }.pop(start)
    for iteration in range(60):
        if iteration == 20:
            np.reset_stats()
        new = 0.5 * x + b
        error = abs(new - x).max()
        x = new
        assert len(np.to_networkx(x)) < 30
    assert error < 1e-12
    assert (np.stats().kernels_compiled, np.stats().kernels_launched) == (0, 40)


def test_a_loop_that_renormalises_an_expansion_needs_few_kernels():
    def program(np, steps=100):
        x = np.asarray(random(300))
        kernel = np.exp(-((x[:, None] - x) ** 2))
        for _ in range(steps):
            kernel = kernel / kernel.sum(0)
            kernel = kernel / kernel.sum(1, keepdims=True)
        return kernel.sum(0)

    with counting() as used:
        agrees(program, rtol=1e-12)
        np.flush(program(np, steps=500))
    assert used.kernels_built < 25  # and not some for each step


def test_a_chain_of_stencils_is_not_inlined_without_limit():
    def program(np):
        u = np.asarray(random(50_000))
        for _ in range(30):
            u = (u[2:] + u[:-2]) * 0.25 + u[1:-1] * 0.5
        return u

    assert max(len(kernel.operations) for kernel in np.explain(program(np)).kernels) <= 12
    assert "would be computed 3 times" in reasons(program(np))
    agrees(program)


MIXED = np.sin, np.cos, np.tanh  # in no order that a kernel could roll up


def test_each_boundary_has_a_reason():
    x, v = computed(random(300, 400)), computed(random(40_000))
    programs = {
        "would be computed 300 times": x[:, :1] * np.exp(v),
        "tiled or split": x.sum(keepdims=True) * x,
        "a reshape joins axes": (x + x[0]).ravel()[7:] * 2,
        "kernel is full": sum(MIXED[k * k % 41 % 3](v + k) * (k if k % 5 else v) for k in range(40)),
        "a later round": sum(MIXED[k * k % 7 % 3](v + k) * (k if k % 5 else v) for k in range(40)),
    }
    for reason, result in programs.items():
        assert reason in reasons(result)


FLATTENED = {
    "rolls": lambda np, x: 4 * x - np.roll(x, 1, 0) - np.roll(x, -1, 1) - np.roll(x, 1, 1),
    "broadcasts": lambda np, x: x * x[0] + x * x[:, :1] + (x - x[1]) ** 2,
}


@pytest.mark.any_device
@pytest.mark.parametrize("name", FLATTENED)
def test_a_flattened_formula_is_stored_whole_and_not_term_by_term(name):
    host = random(300, 400)
    x = computed(host)
    with counting() as used:
        got = numpy.asarray(FLATTENED[name](np, x).ravel() * 2)
    assert used.kernels_launched == 2
    assert used.peak_bytes <= 2 * host.nbytes
    assert_same(got, FLATTENED[name](numpy, host).ravel() * 2)


def test_a_reshape_that_keeps_the_terms_apart_stores_none():
    x = computed(random(20, 30, 400))
    formula = x * x[0, 0] + (x - x[1, 1]) ** 2
    assert len(np.explain(formula.reshape(600, 400) * 2)._kernels) == 1


@pytest.mark.any_device
def test_rolls_read_a_loops_stored_state_and_not_its_terms():
    r, p, q = (computed(random(300, 400)) for _ in range(3))
    r = r - 0.5 * q
    p = r + (r * r).sum() * p
    assert np.roll(p, 1, 0)._storage.node.operands == (p._storage.node,)
    fresh = q + 0.5 * computed(random(300, 400))
    assert len(np.explain(np.roll(fresh, 1, 0))._kernels) == 1


@pytest.mark.any_device
class TestInPlace:
    def extra_bytes(self, write):
        """Run a write on a large array, check it against NumPy, and return what it allocated."""
        host = random(400, 500)
        x = computed(host)
        with counting() as used:
            write(x)
            np.flush()
        write(host)
        assert_same(x, host)
        return used.peak_bytes

    @pytest.mark.parametrize(
        "statement",
        [
            "x += 1",
            "x[:] = x * x - 1",
            "x[x > 0] = 0",
            "x[1:-1, 1:-1] *= 2",
            "x[:200] += x[200:]",
            "x[:, :250] -= x[:, 250:]",
            "x[:, ::2] = x[:, 1::2]",
            "x[::-1] *= 3",
            "x[3] = 7",
        ],
    )
    def test_a_write_with_no_overlap_allocates_nothing(self, statement):
        assert self.extra_bytes(lambda x: exec(statement, {"x": x})) == 0

    def test_a_wide_overlap_takes_a_second_buffer(self):
        assert self.extra_bytes(lambda x: exec("x[1:] += x[:-1]", {"x": x})) == 400 * 500 * 8

    def test_a_narrow_overlap_takes_only_a_temporary(self):
        assert self.extra_bytes(lambda x: exec("x[1:101] += x[:100]", {"x": x})) == 100 * 500 * 8

    def test_a_copy_is_free_until_someone_writes(self):
        host = random(400, 500)
        x = computed(host)
        with counting() as used:
            y = x.copy()
            np.flush()
        assert used.kernels_launched == used.peak_bytes == 0
        y[0, 0] = x[1, 1] = 5
        assert (x[0, 0], y[1, 1]) == (host[0, 0], host[1, 1])

    def test_a_dead_input_becomes_the_output(self):
        y = np.sqrt(abs(computed(random(400, 500))))
        with counting() as used:
            np.flush(y)
        assert used.peak_bytes == 0


def test_fills_and_ranges_need_no_memory_however_often_they_are_read():
    with counting() as used:
        index, ones = np.arange(10**7), np.ones(10**7, "int8")
        totals = {int((index * ones).sum()) for _ in range(3)}
    assert totals == {10**7 * (10**7 - 1) // 2}
    assert used.peak_bytes < 1000


def test_a_small_part_of_a_dead_giant_does_not_compute_the_giant():
    host = random(100_000)
    v = computed(host)
    with counting() as used:
        assert (v[:, None] * v)[5, 7] == host[5] * host[7]
        block, column = (v[:, None] * v)[:50, 60:10:-1], (v[:, None] + v)[:, 3]
        np.flush()
        assert_same(block, host[:50, None] * host[60:10:-1])
        assert_same(column, host + host[3])
    assert used.peak_bytes < 4 * v.nbytes
    assert not block.flags.c_contiguous and not column.flags.c_contiguous  # as in NumPy


def test_a_loop_over_rows_never_copies_the_array():
    x = computed(random(40_000))
    rows = computed(numpy.zeros((150, 40_000)))
    with counting() as used:
        for i in range(1, 150):
            rows[i] = rows[i - 1] * 0.5 + x
        np.flush()
    assert used.peak_bytes == 0
    numpy.testing.assert_allclose(rows[-1], 2 * numpy.array(x))


def test_a_long_chain_takes_time_in_proportion():
    x = computed(numpy.zeros(40_000))
    with counting() as used:
        for _ in range(20_000):
            x = x + 1
        assert x.min() == x.max() == 20_000
    assert used.kernels_built <= 4
    assert used.peak_bytes < 2 * x.nbytes


def test_stacked_reductions_share_their_pass():
    def summary(np, x):
        return np.stack([x.sum(0), x.min(0), x.max(0)])

    x = computed(numpy.rint(random(16, 40_000)))
    reading = [kernel for kernel in np.explain(summary(np, x)).kernels if "640000" in "".join(kernel.reads)]
    assert len(reading) == 1
    assert_same(summary(np, x), summary(numpy, numpy.asarray(x)), zero_signs=False)


def test_a_costly_vector_does_not_make_the_matrix_that_it_is_added_to_worth_storing(all_lazy):
    x, v = computed(random(400, 500)), computed(random(400, 1))
    with counting() as used:
        shifted = x - np.log(np.exp(v) + np.tanh(v * 3) + 1)
        y = np.exp(shifted.min(0) - shifted).sum(0)
        del shifted
        np.flush(y)
    assert used.peak_bytes < x.nbytes / 2


@pytest.mark.parametrize("shape", [(4 << 20,), (4096, 768), (3001, 1101)])
def test_results_that_go_past_the_caches(shape, each_cpu):
    host = random(shape[-1])
    x = np.broadcast_to(computed(host), shape)
    assert_same(x * 2 + 1, numpy.broadcast_to(host * 2 + 1, shape))


def test_glimpses_of_a_live_giant_never_store_it():
    giant = np.sin(np.arange(1 << 26) * 0.5)
    with counting() as used:
        for start in (0, 7, 1 << 25):
            assert_same(
                giant[start : start + 4] * 2, numpy.sin(numpy.arange(start, start + 4) * 0.5) * 2, 1e-14
            )
    assert used.peak_bytes < 1 << 20


def test_a_few_writes_into_a_giant_do_not_store_it():
    def program(np, n):
        d = abs(np.arange(n)[:, None] - np.arange(n) * 0.5)
        d[:, 0] = numpy.inf
        d[2] += 7
        d[3:6, 1:4] = np.arange(3)
        d[1, 1] = -1
        return d[:8].argmin(1), d[:8, :6] * 1

    with counting() as used:
        got = [numpy.asarray(each) for each in program(np, 50_000)]
    assert used.peak_bytes < 4 << 20
    assert_same(got, program(numpy, 20))


@pytest.mark.any_device
def test_a_stencil_goes_back_and_forth_between_two_buffers():
    def diffuse(np, start):
        u = start.copy()
        for _ in range(5):
            u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:]
        return u

    host = random(200, 300)
    start = computed(host)
    u = diffuse(np, start)
    assert ["in place of" in kernel.writes[0] for kernel in np.explain(u).kernels] == [False] * 2 + [True] * 3
    assert_same((u, start), (diffuse(numpy, host), host))


@pytest.mark.parametrize("shape", [(130, 178, 46), (3000, 1000), (200_000, 20)])
def test_a_task_takes_many_short_rows(shape):
    x = np.broadcast_to(computed(random(*shape[1:])), shape)[..., 1:]
    (lowered,) = planned(x * 2)
    cut = tasks.cut_into_tasks(schedule.Schedule(lowered.kernel, target.host()), lowered.sizes)
    assert 32 <= cut.outer_count <= 2 * tasks.MAX_TASKS


@pytest.mark.parametrize("program", [lambda x: x * 2, lambda x: (x * 2).sum(keepdims=True)])
def test_threads_stay_close_together_on_a_long_line(program):
    (lowered,) = planned(program(np.arange(10**8, dtype="f8")))
    cut = tasks.cut_into_tasks(schedule.Schedule(lowered.kernel, target.host()), lowered.sizes)
    assert 1 << 15 < cut.chunks[0] < 1 << 17


@pytest.mark.parametrize("size", [33_000, 65_536, 120_000])
def test_a_short_sum_is_shared_and_has_the_same_bits_whatever_it_is_fused_with(size):
    x = computed(random(size))
    (lowered,) = planned(np.exp(x).sum(keepdims=True))
    assert tasks.cut_into_tasks(schedule.Schedule(lowered.kernel, target.host()), lowered.sizes).splits > 1
    assert np.exp(x).sum() == computed(np.exp(x)).sum()


SHORT_FIRST_AXIS = {
    "unit vectors": lambda np, d, w: d / np.sqrt((d * d).sum(0)),
    "a shared factor": lambda np, d, w: d * (w // 0.125 / 7),
    "a stack": lambda np, d, w: np.stack([d.max(0), w // 0.125, d[1] % w]),
    "two results": lambda np, d, w: (moved := d - w // 0.125, moved * moved),
}


@pytest.mark.any_device
@pytest.mark.parametrize("program", SHORT_FIRST_AXIS.values(), ids=SHORT_FIRST_AXIS)
def test_work_that_a_short_first_axis_shares_is_not_stored(program, no_leftovers):
    hosts = random(3, 40_001), random(40_001, seed=1)
    inputs = list(map(computed, hosts))
    got = program(np, *inputs)
    results = got if isinstance(got, tuple) else (got,)
    with counting() as used:
        np.flush(*results)
    assert (used.kernels_launched, used.peak_bytes) == (1, len(results) * hosts[0].nbytes)
    assert_same(got, program(numpy, *hosts))


@pytest.mark.any_device
@pytest.mark.parametrize("source", [slice(1, None), slice(-1), slice(1, 12_000)], ids=str)
def test_a_write_across_a_short_first_axis(source):
    def program(np):
        d, w = np.asarray(random(3, 40_001)), np.asarray(random(40_001, seed=1))
        part = d[::-1, source]
        d[:, : part.shape[1]] += part * (w[source] // 0.125)
        return d

    agrees(program)


@pytest.mark.parametrize(
    ("terms", "kernels"),
    [
        (lambda np, x: np.exp(x[:, 0]), 1),
        (lambda np, x: np.sin(x[:, 0]) * np.tanh(x[:, 1]) + np.cos(x[:, 2]), 2),
        (lambda np, x: x.argmax(1), 2),
        (lambda np, x: np.sin(x) * np.tanh(x) + np.cos(x), 1),
    ],
)
def test_all_threads_compute_the_costly_terms_of_a_lone_scan(terms, kernels):
    host = abs(random(40_000, 8)) / 9
    got = terms(np, computed(host)).cumsum(0)
    assert len(planned(got)) == kernels
    assert_same(got, terms(numpy, host).cumsum(0), rtol=1e-13)

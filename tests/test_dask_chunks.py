"""Our arrays as Dask's chunks, and `map_blocks`, on the schedulers that need no cluster."""

import pickle

import pytest

pytest.importorskip("distributed")

import cloudpickle
import dask
import dask.array as da
import numpy
from dask.sizeof import sizeof
from dask.tokenize import tokenize
from distributed.protocol import deserialize, deserialize_bytes, serialize, serialize_bytelist
from support import assert_same, computed, counting, lattice, random, run_python, squared_distances
from workloads import option_price

import fuselazy
from fuselazy.backends.cpu import threads
from fuselazy.distributed import map_blocks, pairwise

HOST = lattice(400, 300, dtype="float64")
CHUNKS = ((150, 150, 100), 300)  # two are above `eager_below`


def assigned(x):
    x = x.copy()
    x[x > 3] = -1
    x[140:160, 5] = 7
    return x


PROGRAMS = {
    "elementwise": lambda x: da.where(x > 2, x * 2 + 1, -x),
    "map_blocks": lambda x: x.map_blocks(numpy.square),
    "sum": lambda x: x.sum(0),
    "mean": lambda x: x.mean(1),
    "var": lambda x: x.var(0),
    "nanmax": lambda x: da.nanmax(x, 0),
    "cumsum": lambda x: x.cumsum(0),
    "topk": lambda x: x.topk(3, 0),
    "concatenate": lambda x: da.concatenate([x, x[:7]]),
    "stack": lambda x: da.stack([x, x]).T,
    "rechunk": lambda x: x.rechunk((170, 200)),
    "reshape": lambda x: x.reshape(-1),
    "take": lambda x: x[[399, 3, 200]],
    "assign": assigned,
    "tensordot": lambda x: da.tensordot(x, x, (0, 0)),
    "matmul": lambda x: x @ x.T,
    "einsum": lambda x: da.einsum("ij,ij->j", x, x),
    "overlap": lambda x: x.map_overlap(lambda c: c - numpy.roll(c, 1, 0), depth=1, boundary="reflect"),
    "beside_numpy": lambda x: x + da.from_array(HOST, CHUNKS),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_keep_our_chunks(name):
    lazy = PROGRAMS[name](da.from_array(fuselazy.asarray(HOST), CHUNKS))
    got = lazy.compute()
    assert type(got) is type(lazy._meta) is fuselazy.ndarray
    assert_same(got, PROGRAMS[name](da.from_array(HOST, CHUNKS)).compute(), rtol=1e-12)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, row: x.sum(),
        lambda x, row: x.argmin(0),
        lambda x, row: x[x > 4],
        lambda x, row: da.percentile(x[:, 0], [30]),
        lambda x, row: da.histogram(x, 3, (0, 6))[0],
        lambda x, row: da.unique(x),
        lambda x, row: x - row,
        lambda x, row: row - x,
        lambda x, row: row @ x.T,
        lambda x, row: numpy.maximum(row, x),
        lambda x, row: numpy.concatenate([row[None], x]),
    ],
)
def test_results_stay_dask_arrays(program):
    lazy = program(da.from_array(fuselazy.asarray(HOST), CHUNKS), fuselazy.asarray(HOST[0]))
    assert isinstance(lazy, da.Array)
    assert_same(lazy.compute(), program(da.from_array(HOST, CHUNKS), HOST[0]).compute())


def giant(seed=0, scale=2.0):
    return scale * squared_distances(computed(random(3000, 3)), computed(random(4000, 3, seed=seed)))


def test_tokens_follow_the_values():
    square = random(200, 200)
    x = computed(square)
    same = [x, x + 0, computed(square.copy()), pickle.loads(pickle.dumps(x))]
    assert len({tokenize(each, ensure_deterministic=True) for each in same}) == 1
    others = [x, x.T, x[::-1], x + 1, x.reshape(-1), x.view("i8"), x[x > 0], x[:0], x[0, 0, ...], square]
    assert len(set(map(tokenize, others))) == len(others)
    before = tokenize(x)
    x[3, 4] = 0
    assert tokenize(x) != before


def test_a_pending_giant_is_never_stored(no_leftovers):
    with counting() as used:
        d = giant()
        assert tokenize(d, ensure_deterministic=True) == tokenize(giant())
        others = [d, d.T, d[1:], giant(seed=1), giant(scale=3.0), fuselazy.sort(d, 0), fuselazy.sort(d, 1)]
        assert len(set(map(tokenize, others))) == len(others)
        assert tokenize(fuselazy.zeros(1 << 36)) != tokenize(fuselazy.ones(1 << 36))
        assert sizeof(d) == d.nbytes
        lazy = da.from_array(d, (1000, 4000))
        lazy = da.concatenate([lazy, lazy + 1]).astype("f4").min(1)
        got = numpy.asarray(lazy.compute(scheduler="synchronous"))
        blocks = da.from_array(giant(), (1000, 4000))
        by_blocks = map_blocks(lambda c: c.min(1, keepdims=True), blocks, chunks=(1000, 1)).compute()[:, 0]
        corner = numpy.array(da.from_array(giant(), 1000)[:5, :5].compute())
    assert used.peak_bytes < 1 << 20
    assert_same((by_blocks, corner), (numpy.asarray(d.min(1)), numpy.array(d[:5, :5])))
    assert_same(got[:3000], numpy.asarray(d.astype("f4").min(1)))


def test_functions_that_name_our_modules_can_be_sent():
    np, linalg, exp = fuselazy, fuselazy.linalg, fuselazy.exp

    def f(x):
        return np.sqrt(x) + linalg.norm(x) + exp(x)

    assert_same(cloudpickle.loads(cloudpickle.dumps(f))(HOST[0]), numpy.asarray(f(HOST[0])))
    assert tokenize(f, ensure_deterministic=True) == tokenize(f)


def test_sizes_are_those_of_numpy():
    x = computed(HOST)
    for view in (lambda a: a, lambda a: a[:150], lambda a: numpy.broadcast_to(a, (9, 400, 300))):
        assert sizeof(view(x)) == sizeof(view(HOST))


@pytest.mark.parametrize("order", ["C", "F"])
def test_sending_copies_nothing(order, no_leftovers):
    x = computed(numpy.asarray(HOST, order=order))
    with counting() as used:
        header, frames = serialize(x)
        received = deserialize(header, frames)
    assert (header["serializer"], used.peak_bytes) == ("dask", 0)
    assert numpy.shares_memory(numpy.asarray(frames[-1]), numpy.asarray(x))
    assert (type(received), received.strides) == (fuselazy.ndarray, x.strides)
    with counting() as used:
        fuselazy.flush(doubled := received * 2)
    assert used.peak_bytes == doubled.nbytes
    received += 1
    assert_same((received, doubled, x), (HOST + 1, HOST * 2, HOST))


@pytest.mark.any_device
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a + 1,
        lambda a: a[::-1, 1:],
        lambda a: a[a > 2],
        lambda a: a[:0],
        lambda a: a[0, 0, ...],
        lambda a: a[:2].astype(object),
        lambda a: numpy.broadcast_to(a[0], (500, 300)),
    ],
)
def test_spilled_chunks_come_back(view):
    back = deserialize_bytes(b"".join(serialize_bytelist(view(computed(HOST)))))
    assert type(back) is fuselazy.ndarray
    assert_same(back, view(HOST))


def test_dask_is_imported_on_first_use_and_may_come_second():
    done = run_python("""
        import sys
        import fuselazy, fuselazy.distributed
        x = fuselazy.arange(6.0)
        assert "dask" not in sys.modules
        sys.modules["dask"] = None
        try:
            fuselazy.distributed.pairwise
        except ImportError as error:
            assert "fuselazy[dask]" in str(error)
        else:
            raise AssertionError
        del sys.modules["dask"]

        import dask.array as da
        from dask.sizeof import sizeof
        from distributed.protocol import serialize
        assert isinstance(da.ones(6) + x, da.Array)
        assert sizeof(x) == 48 and serialize(x)[0]["serializer"] == "dask"
        assert type(da.__loader__) is type(da.__spec__.loader) is type(fuselazy.__loader__)

        from dask.tokenize import tokenize
        print(tokenize(x, fuselazy.ones(1 << 30) * 2))
    """)
    assert done.stdout.strip() == tokenize(fuselazy.arange(6.0), fuselazy.ones(1 << 30) * 2)


@pytest.mark.parametrize("kinds", ["nnn", "fff", "nfn"])
def test_map_blocks_is_one_kernel_for_each_chunk_with_no_copy(kinds, no_leftovers):
    hosts = [abs(random(150_000, seed=seed)) + 1 for seed in range(3)]
    arrays = [
        da.from_array(host if kind == "n" else computed(host), 50_000) for kind, host in zip(kinds, hosts)
    ]
    lazy = map_blocks(lambda *chunks: option_price(numpy, *chunks), *arrays)
    with counting() as used:
        kept = lazy.persist(scheduler="synchronous")
    assert (used.kernels_launched, used.fallbacks, used.peak_bytes) == (3, 0, lazy.nbytes)
    got = kept.compute()
    assert type(got) is type(lazy._meta) is (fuselazy.ndarray if "f" in kinds else numpy.ndarray)
    numpy.testing.assert_allclose(got, option_price(numpy, *hosts), atol=1e-13)


@pytest.mark.any_device
@pytest.mark.parametrize("convert", [numpy.array, fuselazy.array, lambda host: host.astype(">f8")])
def test_map_blocks_leaves_the_chunks_alone(convert):
    def bump(chunk):
        chunk += 1
        return chunk

    x = da.from_array(convert(HOST), CHUNKS).persist()
    assert_same(numpy.asarray(map_blocks(bump, x).compute()), HOST + 1)
    assert (x.compute() == HOST).all()


def test_map_blocks_takes_the_options_of_dask():
    def f(chunk, row, scale, shift, block_id):
        return (chunk * row * scale + shift).sum(1) + block_id[0]

    x, row = da.from_array(HOST, CHUNKS), da.from_array(HOST[:1])
    got = map_blocks(f, x, row, 2, shift=1, drop_axis=1, dtype=float).compute()
    assert_same(got, (HOST * HOST[:1] * 2 + 1).sum(1) + numpy.repeat([0, 1, 2], CHUNKS[0]))


@pytest.mark.parametrize(
    ("arrays", "error", "words"),
    [
        (
            [da.ones(6, chunks=3), da.ones(6, chunks=(4,))],
            ValueError,
            r"mismatched chunks.*\(3, 3\).*\(4, 2\)",
        ),
        (
            [da.ones((2, 6), chunks=3), da.ones(6)],
            ValueError,
            r"axis -1: argument 1 .* argument 2 has \(6,\)",
        ),
        ([da.ones(60, chunks=2), da.ones(90, chunks=2)], ValueError, "30 in all.*45 in all"),
        ([da.ones(6), da.ones(6).astype(object)], TypeError, "argument 2 has the dtype object"),
        ([da.ma.masked_less(da.ones(6), 0), 1], TypeError, "MaskedArray"),
        ([numpy.ones(6), 1], TypeError, "needs a Dask array"),
    ],
)
def test_map_blocks_names_what_is_wrong(arrays, error, words):
    with pytest.raises(error, match=words):
        map_blocks(numpy.add, *arrays)


@pytest.mark.parametrize(
    ("scheduler", "per_task", "helpers"), [("threads", None, 0), ("threads", 2, 1), ("synchronous", None, 3)]
)
def test_tasks_share_the_cores(scheduler, per_task, helpers, monkeypatch):
    asked, available = [0], threads.available
    monkeypatch.setattr(threads, "available", lambda wanted: asked.append(wanted) or available(wanted))

    def f(chunk):
        assert fuselazy.config().num_threads == 4
        return numpy.exp(chunk)

    chosen = {"fuselazy.threads-per-task": per_task} if per_task else {}
    with fuselazy.config(num_threads=4), dask.config.set(chosen):
        map_blocks(f, da.from_array(numpy.ones(1 << 21), 1 << 20)).persist(scheduler=scheduler)
        assert max(asked) == helpers
        fuselazy.flush(f(computed(numpy.ones(1 << 20))))
        assert max(asked) == 3


@pytest.mark.gpu
def test_cupy_chunks_give_cupy_chunks():
    import cupy

    x = da.from_array(HOST[:40, :3], -1).map_blocks(cupy.asarray)
    doubled = map_blocks(lambda chunk: chunk * 2, x, dtype=float)  # the emulator has no `zeros_like`
    total = pairwise(lambda a, b: (a * b).sum(-1), doubled, x, "sum")
    for lazy, want in [(doubled, HOST[:40, :3] * 2), (total, (HOST[:40, :3] * 2 @ HOST[:40, :3].T).sum(1))]:
        got = dask.get(dict(lazy.dask), (lazy.name, *[0] * lazy.ndim))
        assert type(got) is type(lazy._meta) is cupy.ndarray
        assert_same(got.get(), want)


@pytest.mark.gpu
def test_map_blocks_leaves_cupy_chunks_alone_beside_ours():
    import cupy

    def bump(first, second):
        assert type(first) is type(second) is fuselazy.ndarray
        first += second
        return first

    chunk = cupy.asarray(HOST[:40, :3])
    theirs = da.Array({("cupy", 0, 0): chunk}, "cupy", ((40,), (3,)), meta=chunk)
    lazy = map_blocks(bump, theirs, da.from_array(fuselazy.ones((40, 3)), -1), meta=fuselazy.ones((0, 0)))
    assert_same(dask.get(dict(lazy.dask), (lazy.name, 0, 0)), HOST[:40, :3] + 1)
    assert_same(chunk.get(), HOST[:40, :3])


def test_an_array_may_outlive_our_hooks_when_python_exits():
    """Modules that are still referred to are emptied in turn, the latest first."""
    done = run_python(
        """
        import sys, types, fuselazy
        array = fuselazy.array([1.0] * 100_000)
        holder = sys.modules["holder"] = types.ModuleType("holder")
        import dask.array
        holder.array, sys.everything = array, list(sys.modules.values())
        del array
        """
    )
    assert done.stderr == ""

"""A `LocalCluster` of two worker processes. The tests share it."""

import functools
import os
import signal
import sys
import threading

import pytest

pytest.importorskip("distributed")

import cloudpickle
import dask
import dask.array as da
import numpy
from distributed import Client, LocalCluster, get_worker, wait
from support import assert_same, lattice, random

import fuselazy
from fuselazy.distributed import map_blocks, pairwise

MEMORY_LIMIT = 4000 << 20


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # Workers get this file's functions by value, and so never import it, or anything that it imports.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=MEMORY_LIMIT,
        local_directory=tmp_path_factory.mktemp("workers"),
        env={"FUSELAZY_CACHE_DIR": str(tmp_path_factory.mktemp("kernels")), "FUSELAZY_NUM_THREADS": "4"},
    )
    with cluster, Client(cluster) as client:
        yield client
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def workers(client):
    client.wait_for_workers(2, timeout=60)
    return sorted(client.nthreads())


def on(client, worker, function, *args):
    return client.submit(function, *args, workers=[worker], pure=False)


def distance(x, y):
    return ((x - y) ** 2).sum(-1)


def in_one_process(x, y, reduction, **options):
    pairs = distance(fuselazy.asarray(x)[:, None], fuselazy.asarray(y)[None])
    return numpy.asarray(getattr(fuselazy, reduction)(pairs, axis=1, **options))


def test_a_task_computes_its_result_on_a_worker_that_was_told_nothing(client):
    if any(client.run(lambda: "fuselazy" in sys.modules).values()):  # the tests ran in another order
        client.restart()
    client.wait_for_workers(2, timeout=60)
    workers = sorted(client.nthreads())
    host = random(200_000)
    made = on(client, workers[0], lambda x: x * 2 + 1, client.scatter(fuselazy.asarray(host), workers[:1]))
    wait(made)

    def pending_kernels(key, dask_worker):
        return len(fuselazy.explain(dask_worker.data[key]).kernels)

    assert client.run(pending_kernels, made.key, workers=workers[:1]) == {workers[0]: 0}
    assert client.nbytes(summary=False)[made.key] == host.nbytes
    sent_on = on(client, workers[1], lambda x: (type(x), fuselazy.stats().peak_bytes, x - 1), made)
    kind, copied, got = sent_on.result()
    assert (kind, copied, type(got)) == (fuselazy.ndarray, 0, fuselazy.ndarray)
    assert_same(got, host * 2 + 1 - 1)


def test_workers_share_the_disk_cache(client, workers):
    def work():
        fuselazy.reset_stats()
        fuselazy.flush(fuselazy.arange(100_000) % 7 ^ 5)
        return fuselazy.stats().kernels_compiled, fuselazy.stats().kernels_loaded

    assert [on(client, worker, work).result() for worker in workers] == [(1, 0), (0, 1)]


def test_programs_on_our_chunks_and_spilling(client, workers):
    host = lattice(400, 300, dtype="float64")
    x = (da.from_array(host, (150, 300)).map_blocks(fuselazy.asarray) * 2).persist()
    wait(x)

    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        return dask_worker.data.spilled_total.disk, fuselazy.stats().bytes_in_use

    spilled, held = map(sum, zip(*client.run(spill).values()))
    assert spilled >= host.nbytes
    assert held < host.nbytes / 4
    got = (da.concatenate([x, x]).rechunk((320, 200)).T @ x[:, 0].repeat(2, 0) + x.mean()).compute()
    assert type(got) is fuselazy.ndarray
    assert_same(
        got, numpy.concatenate([host, host]).T * 2 @ (host[:, 0].repeat(2) * 2) + host.mean() * 2, 1e-14
    )


def test_kernels_start_no_threads_beside_those_of_dask(client, workers):
    def large():
        fuselazy.flush(fuselazy.exp(fuselazy.ones(1 << 21)))
        return fuselazy.config().num_threads, [each.name for each in threading.enumerate()].count("fuselazy")

    total = map_blocks(numpy.exp, da.zeros(1 << 22, chunks=1 << 20)).sum()
    assert total.compute() == 1 << 22
    assert [on(client, worker, large).result() for worker in workers] == [(4, 0)] * 2


def test_the_pool_keeps_to_a_tenth_of_the_memory_limit(client, workers):
    def free_a_lot():
        assert get_worker().memory_manager.memory_limit == MEMORY_LIMIT
        untouched = [fuselazy.empty(100 << 20, "uint8") for _ in range(8)]
        fuselazy.flush(fuselazy.ones(100_000) + 1)
        del untouched
        return fuselazy.stats().bytes_cached

    assert 0 < on(client, workers[0], free_a_lot).result() <= MEMORY_LIMIT / 10


@pytest.mark.parametrize(
    ("reduction", "options"), [("sum", {}), ("logsumexp", {}), ("argmin", {}), ("argkmin", {"k": 6})]
)
def test_pairwise_in_uneven_chunks(reduction, options, workers):
    x, y = lattice(700, 3), lattice(900, 3, seed=1)
    lazy = pairwise(
        distance, da.from_array(x, (300, 3)), da.from_array(y, ((500, 0, 5, 395), 3)), reduction, **options
    )
    assert_same(lazy.compute(), in_one_process(x, y, reduction, **options), 1e-6 * (reduction == "logsumexp"))


def test_memory_follows_the_chunks(client, workers):
    def peak(chunks):
        x, y = (da.from_array(random(2000 * n, 3, dtype="f4", seed=n), (2000, 3)) for n in (2, chunks))
        client.run(lambda: fuselazy.reset_stats())
        pairwise(distance, x, y, "sum", chains=4).compute()
        return max(client.run(lambda: fuselazy.stats().peak_bytes - fuselazy.stats().bytes_in_use).values())

    assert 0 < peak(3) < 200_000  # a tile has 16 MB
    assert 0 < peak(30) < 200_000


def dies_once(counter, x, y):
    """The worker that begins the twentieth tile is killed in the middle of it."""
    if x.shape[0] > 2:
        with open(counter, "ab") as file:
            file.write(b".")
            file.flush()
            if file.tell() == 20:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return distance(x, y)


def test_a_worker_is_killed_mid_run(client, workers, tmp_path):
    x, y = lattice(600, 3), lattice(1000, 3, seed=1)
    rows, columns = da.from_array(x, (350, 3)), da.from_array(y, (210, 3))
    f = functools.partial(dies_once, tmp_path / "tiles")
    asked = {"sum": {}, "logsumexp": {}, "argmin": {}, "argkmin": {"k": 6}}
    lazy = [pairwise(f, rows, columns, name, chains=4, **options) for name, options in asked.items()]
    got = dask.compute(*lazy)
    assert not set(workers) <= set(client.nthreads())
    assert (tmp_path / "tiles").stat().st_size > 40
    for each, (name, options) in zip(got, asked.items()):
        assert_same(each, in_one_process(x, y, name, **options), 1e-6 * (name == "logsumexp"))

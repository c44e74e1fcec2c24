"""Time the programs on a GPU, beside CuPy, cupy.fuse, torch.compile and JAX.

    python benchmarks/gpu_timings.py [--peers NAME ...] [--programs NAME ...]

Each time is the best of several warm calls, from before the first operation until the result is complete.
All libraries first compile and check their programs at once, and then each has the GPU to itself. NumPy would
need too much time and memory at these sizes, so the answers are checked against our CPU back end's.
It needs `fork`. Exits 1 if one of our answers is wrong or missing.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import catalogue
import numpy
import timing
from applications import agrees, peer_agrees
from gpu_peers import PEERS

import fuselazy

CHECK_SECONDS, TURN_SECONDS, ALL_TURNS_SECONDS = 120, 20, 90
WARM_SECONDS, FEWEST_CALLS = 0.05, 3

# Far beyond the cache of a GPU, in elements or pairs. CuPy's temporaries set the limit.
SIZES = dict.fromkeys(catalogue.NAMES, 1 << 26) | {
    "life": 1 << 28,
    "photo_filter": 3 << 26,
    "mandelbrot": 1 << 24,
    "nearest_below": 750**3,
    "knn": 20_000**2,
    "gaussian_sum": 30_000**2,
    "kmeans_assign": 1 << 27,
    "gravity": 16_000**2,
    "sinkhorn": 10_000**2,
}


def problem(name):
    """The inputs and the answer."""
    inputs = catalogue.inputs_of(name, SIZES[name])
    return inputs, numpy.array(catalogue.PROGRAMS[name](fuselazy, *map(fuselazy.asarray, inputs)))


def checked(peer, name, inputs, want):
    got = numpy.asarray(peer.get(peer.programs[name](*peer.load(inputs))))
    return {} if (peer_agrees if "jax" in sys.modules else agrees)(got, want) else {"failure": "wrong"}


def timed(peer, name, inputs, want):
    arrays = peer.load(inputs)
    best = timing.best_time(lambda: peer.finish(peer.programs[name](*arrays)), WARM_SECONDS, FEWEST_CALLS)
    return {"seconds": best}


def serve(pipe, make_peer, problems):
    """For each step, wait for a word, send a row for each program, and then send None."""
    try:
        peer = make_peer()
    except ImportError as error:
        sys.exit(str(error))
    for step in checked, timed:
        pipe.recv()
        for name in list(problems):
            try:
                row = step(peer, name, *problems[name])
            except Exception as error:  # not every peer can express every program
                row = {"failure": "-", "details": f"{type(error).__name__}: {error}"[:300]}
            if "failure" in row:
                del problems[name]
            peer.release()
            pipe.send((name, row))
        pipe.send(None)


def send_bandwidth(pipe, nbytes=1 << 30):
    import cupy

    source, target = cupy.empty(nbytes, "u1"), cupy.empty(nbytes, "u1")

    def copy():
        for _ in range(10):
            target.data.copy_from_device_async(source.data, nbytes)
        cupy.cuda.Stream.null.synchronize()

    pipe.send(20 * nbytes / timing.best_time(copy, WARM_SECONDS, FEWEST_CALLS))


class Worker:
    def __init__(self, title, target, *arguments):
        self.title = title
        self.pipe, other_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=target, args=(other_end, *arguments)
        )
        self.process.start()
        other_end.close()

    def go(self):
        if self.process.is_alive():
            self.pipe.send(True)

    def rows(self, deadline):
        """Those of one step. A worker that fails is reported and stopped."""
        try:
            while self.pipe.poll(max(deadline - time.monotonic(), 0)):
                if (row := self.pipe.recv()) is None:
                    return
                yield row
            print(f"{self.title}: out of time")
        except (EOFError, ConnectionError):
            self.process.join()
            print(f"{self.title}: exit status {self.process.exitcode}")
        self.process.kill()
        self.process.join()


def measure(peers, problems):
    """For each peer, a row for each program."""
    results, workers, names = {title: {} for title in peers}, [], list(problems)
    for title, (make_peer, count) in peers.items():
        shares = [{name: problems[name] for name in names[k::count]} for k in range(min(count, len(names)))]
        workers += [Worker(title, serve, make_peer, share) for share in shares]
    deadline = time.monotonic() + CHECK_SECONDS
    for worker in workers:
        worker.go()
    for worker in workers:
        results[worker.title].update(worker.rows(deadline))
    deadline = time.monotonic() + ALL_TURNS_SECONDS
    for worker in workers:
        if worker.process.is_alive():
            worker.go()
            results[worker.title].update(worker.rows(min(time.monotonic() + TURN_SECONDS, deadline)))
    for worker in workers:
        worker.process.kill()
    return results


def cell(row):
    return f"{row['seconds'] * 1e3:.3f}" if "seconds" in row else row.get("failure", "-")


def report(results, problems, bandwidth):
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s. Times are in ms; - is unsupported or not reached.")
    print(f"{'':19}{''.join(f'{title:>14}' for title in results)}{'share of copy':>14}")
    ours = {name: row["seconds"] for name, row in results["fuselazy"].items() if "seconds" in row}
    for name, (inputs, want) in problems.items():
        moved = sum(each.nbytes for each in (*inputs, want))
        has_share = name in ours and name not in catalogue.PAIRWISE
        share = f"{moved / ours[name] / bandwidth:.0%}" if has_share else ""
        print(
            f"{name:19}{''.join(f'{cell(rows.get(name, {})):>14}' for rows in results.values())}{share:>14}"
        )
    print("The share counts each input and the result once.")
    for title, rows in results.items():
        leads = [rows[name]["seconds"] / ours[name] for name in ours if "seconds" in rows.get(name, {})]
        if leads and title != "fuselazy":
            mean = statistics.geometric_mean(leads)
            print(f"Our speed is {mean:.2f} times that of {title}, as a geometric mean over {len(leads)}.")
        for name, row in rows.items():
            if "details" in row and title != "cupy.fuse":  # which refuses most programs
                print(f"{title} failed on {name}: {row['details']}")
    return len(ours) == len(problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, metavar="NAME")
    parser.add_argument("--programs", nargs="+", choices=SIZES, default=catalogue.NAMES, metavar="NAME")
    options = parser.parse_args()
    fuselazy.config(device="cpu")  # CUDA does not survive a fork
    with ThreadPoolExecutor(8) as pool:
        problems = dict(zip(options.programs, pool.map(problem, options.programs)))
    fuselazy.release_memory()
    bandwidth = Worker("copy", send_bandwidth).pipe.recv()
    results = measure({title: PEERS[title] for title in ("fuselazy", *options.peers)}, problems)
    return 0 if report(results, problems, bandwidth) else 1


if __name__ == "__main__":
    sys.exit(main())

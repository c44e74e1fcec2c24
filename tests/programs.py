"""Random programs, run step by step under NumPy and under fuselazy.

They use only operations that are exact and that fix the sign of zero, so no difference can ever be excused.
"""

import contextlib
import math
import random
import tempfile
import warnings

import numpy
import pytest
from support import DTYPES, HALF_AND_COMPLEX, assert_same, forget_plans, special_values

import fuselazy
from fuselazy.backends.cpu import (
    bands,
    batching,
    courses,
    crossings,
    launch,
    schedule,
    stages,
    streaming,
    tasks,
    wavefront,
)
from fuselazy.backends.cuda import tasks as gpu_tasks
from fuselazy.frontend import building, reading
from fuselazy.graph import patches
from fuselazy.loops import counters
from fuselazy.planner import choices
from fuselazy.runtime.sweeps import drafts

UNARY = "negative absolute square sqrt sign floor rint isnan logical_not invert signbit".split()
BINARY = """
    add subtract multiply divide floor_divide remainder less equal greater_equal bitwise_and bitwise_xor
    left_shift logical_or
""".split()
INEXACT_IF_COMPLEX = {"multiply": "subtract"} | dict.fromkeys(("absolute", "square", "sqrt", "sign"), "conj")
REDUCTIONS = "sum prod min max argmin argmax all any count_nonzero".split()
SCALARS = [0, 1, -1, 2, 3, 300, 0.5, -0.0, math.inf, math.nan, True, numpy.float32(1.5), numpy.int16(-2)]
ANY_DTYPE = [*DTYPES, *HALF_AND_COMPLEX, *[numpy.dtype("f8")] * 4]
LENGTHS = [5, 3, 5, 1, 2, 7, 18, 18, 37, 70]
MAX_INPUT_SIZE = 6000
MAX_SIZE = 30_000

# Tiny tasks, split reductions, threads and full kernels, on arrays that are small enough to be quick.
LIMITS_OF_LARGE_ARRAYS = [
    (choices, "MIN_COPIED_BYTES", 0),
    (tasks, "MIN_TASK", 4),
    (launch, "PARALLEL_WORK", 0),
    (batching, "PARALLEL_WORK", 0),
    (launch, "TURN_WORK", 500),
    (crossings, "TASK", (4, 2)),
    (crossings, "WIDE_TASK", (2, 8)),
    (tasks, "LARGE_PLANE", 1000),
    (tasks, "MAX_REPEATED", 100),
    (tasks, "STRIP_PLANES", 3),
    (tasks, "STRAIGHTENED_ROW", 64),
    (streaming, "STREAMED_BYTES", 1),
    (streaming, "LONG_ROW", 1),
    (bands, "LONG_ROW", 16),
    (schedule, "FEW_ROWS_PITCH", 64),
    (schedule, "FEW_ROWS_BYTES", 0),
    (drafts, "MIN_BYTES", 0),
    (drafts, "COLUMN_ROWS", 1),
    (stages, "SLICE_BYTES", 32),
    (courses, "BAND_BYTES", 16),
    (courses, "STRIP_BYTES", 300),
    (wavefront, "PAGE", 64),
    (wavefront, "MIN_LAPS", 1),
    (wavefront, "WINDOWS_PER_LAP", 1),
    (courses, "SLABS_PER_THREAD", 1),
    (gpu_tasks, "MIN_ELEMENTS", 2),
    (gpu_tasks, "MIN_LED_PACKS", 1),
    (gpu_tasks, "MAX_NARROW", 200),
    (counters, "MAX_COUNT", 100),
    (choices, "LONG_ROW", 20),
    (choices, "LONG_COLUMN", 12),
    (choices, "MAX_WEIGHT", 60),
    (choices, "MANY_COLUMNS", 1),
    (choices, "MIN_TURNED_COST", 4),
    (choices, "MANY_ROWS", 5),
    (choices, "MIN_SIDE_BY_SIDE", 2),
    (choices, "SHORT_ROW", 4),
    (patches, "MAX_STORED_EXPANSION", 100),
    (reading, "LARGE_BYTES", 0),
    (reading, "SMALL_SHARE", 2),
]

STEPS = []


def step(method):
    STEPS.append(method.__name__)
    return method


@contextlib.contextmanager
def quietly(eager_below):
    with fuselazy.config(eager_below=eager_below), numpy.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a `ComplexWarning` is one too
        yield


@contextlib.contextmanager
def as_if_large():
    with pytest.MonkeyPatch.context() as patch, fuselazy.config(num_threads=3):
        forget_plans(patch)
        for module, name, value in LIMITS_OF_LARGE_ARRAYS:
            patch.setattr(module, name, value)
        yield


def castable(x, dtype):
    """NumPy leaves a float that does not fit an integer dtype open."""
    return x.dtype.kind not in "fc" or dtype.kind not in "iu"


def exactly(np, name, *operands, **options):
    """A ufunc, or a stand-in where NumPy's own bits for complex numbers depend on the machine."""
    is_complex = any(numpy.iscomplexobj(each) for each in operands)
    return getattr(np, INEXACT_IF_COMPLEX.get(name, name) if is_complex else name)(*operands, **options)


def summable(np, a):
    """Values whose sums are exact in any order."""
    if a.dtype.kind == "c":
        return np.where(a > 0, 1j, -1).astype(a.dtype)
    if a.dtype.kind == "f":
        a = np.rint(np.clip(a, -9, 9))
    return a.astype("f4") if a.dtype.char == "e" else a


def unaligned(host):
    copy = numpy.ndarray(host.shape, host.dtype, bytearray(host.nbytes + 1), 1)
    copy[...] = host
    return copy


def byte_swapped(host):
    return host.astype(host.dtype.newbyteorder())


def backwards(host):
    return numpy.flip(numpy.flip(host).copy())


def mapped(host, offset=0):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(offset) + host.tobytes() + b"\0")
        file.flush()
        return numpy.asarray(numpy.memmap(file, host.dtype, "r", offset, host.shape))


ODD_INPUTS = [
    unaligned,
    byte_swapped,
    backwards,
    mapped,
    lambda host: mapped(host, 3),
    lambda host: mapped(host)[::-1],
    lambda host: unaligned(byte_swapped(host))[..., ::-2],
    lambda host: host[..., :0].copy(),
    lambda host: host[:0].copy(),
]


class Program:
    """Each variable is a pair: NumPy's array and ours."""

    def __init__(self):
        self.variables = []
        self.exports = []

    def take_step(self, name, seed):
        self.rng = numpy.random.default_rng(seed)
        getattr(self, name)()

    def finish(self):
        if len(self.variables) % 2:
            fuselazy.flush()
        while self.variables or self.exports:
            want, got = (self.variables or self.exports).pop()
            assert_same(got, want)

    def run(self, action, *pairs):
        """`action` takes the module, then an array for each pair. Errors must match too."""
        try:
            want = action(numpy, *[pair[0] for pair in pairs])
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            with pytest.raises(type(error)):
                action(fuselazy, *[pair[1] for pair in pairs])
            return
        got = action(fuselazy, *[pair[1] for pair in pairs])
        if not isinstance(want, numpy.ndarray):
            assert_same(got, want)
            return
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        for flag in ("writeable", "c_contiguous", "f_contiguous"):
            assert getattr(got.flags, flag) == getattr(want.flags, flag), flag
        if want.size <= MAX_SIZE and (want.size or not self.variables or self.chance(0.3)):
            self.variables.append((want, got))
        else:
            assert_same(got, want)

    # Random choices

    def below(self, limit):
        return int(self.rng.integers(max(limit, 1)))

    def chance(self, share):
        return self.rng.random() < share

    def one_of(self, options):
        return options[self.below(len(options))]

    def pick(self):
        """The newest is the likeliest, so that chains form."""
        return self.variables[-1] if self.chance(0.4) else self.one_of(self.variables)

    def axis_of(self, array):
        return self.below(array.ndim) - array.ndim * self.chance(0.3)

    def element_of(self, array):
        return tuple(map(self.below, array.shape))

    def key_for(self, shape):
        key = []
        for n in shape:
            start, stop = sorted([self.below(n + 1), self.below(n + 1)])
            items = [slice(None), slice(None), slice(1, None), slice(None, -1), slice(None, None, -1)]
            items += [slice(None, None, 2), slice(start, stop + 1), slice(stop, start, -2)]
            key += [None] * self.chance(0.15) + [self.one_of(items + [start - 1] * bool(n))]
        return (*key[: 1 + self.below(len(key) + 1)], ...)

    def fitted(self, shape, target):
        """An index that makes `shape` broadcast into `target`, by cutting, shifting and adding axes."""
        extra = max(len(shape) - len(target), 0)
        key = [0] * extra
        lengths = list(shape[extra:])
        for position, wanted in enumerate(target):
            if len(lengths) < len(target) - position and (not lengths or self.chance(0.5)):
                key.append(None)
                continue
            n = lengths.pop(0)
            length = wanted if n >= wanted and self.chance(0.9) else 1
            start = self.below(n - length + 1)
            key.append(slice(start, start + length))
        return (*key, ...)

    def host(self):
        shape = [MAX_INPUT_SIZE]
        while math.prod(shape) >= MAX_INPUT_SIZE:
            shape = [self.one_of([*LENGTHS, 1 + self.below(140)]) for _ in range(1 + self.below(4))]
        dtype = self.one_of(ANY_DTYPE)
        host = self.rng.integers(-9, 10, shape).astype(dtype)
        special = self.rng.random(shape) < self.one_of([0, 0.02, 0.5])
        host[special] = self.rng.choice(special_values(dtype), special.sum())
        return host

    def positions(self, length, shape):
        """Now and then one is out of bounds."""
        indices = self.rng.integers(-length, max(length, 1), shape)
        if self.chance(0.1):
            indices.flat[self.below(indices.size)] = self.one_of([length, -length - 1, length + 100])
        return indices.astype(self.one_of(["i8", "i8", "i4", "i2"]))

    # Inputs

    @step
    def create(self):
        host = self.host()
        makers = [
            lambda np: np.array(host),
            lambda np: np.array(host, order="F"),
            lambda np: np.array(host),
            lambda np: np.full(host.shape, 3, host.dtype),
            lambda np: np.arange(host.size).reshape(host.shape),
        ]
        self.run(self.one_of(makers))

    @step
    def create_odd(self):
        """Copied, shared, or left as NumPy's own array."""
        host, odd = self.host(), self.one_of(ODD_INPUTS)
        makers = [
            lambda np: np.array(odd(host)),
            lambda np: np.asarray(odd(host), copy=False),
            lambda np: odd(host),
        ]
        self.run(self.one_of(makers))

    @step
    def borrow(self):
        host, odd, name = self.host(), self.one_of(ODD_INPUTS), self.one_of(BINARY)
        key = self.fitted(odd(host).shape, odd(host).shape)

        def action(np):
            def body(x):
                return exactly(np, name, x, x[key])

            return (body if np is numpy else np.fuse(body))(odd(host))

        self.run(action)

    # Elementwise operations

    @step
    def unary(self):
        name = self.one_of(UNARY)
        # The sign of a NaN is open.
        self.run(
            lambda np, a: np.signbit(a) & (a == a) if name == "signbit" else exactly(np, name, a), self.pick()
        )

    @step
    def with_scalar(self):
        name, scalar, order = self.one_of(BINARY), self.one_of(SCALARS), self.one_of([1, -1])
        self.run(lambda np, a: exactly(np, name, *(a, scalar)[::order]), self.pick())

    @step
    def binary(self):
        name, a, b = self.one_of(BINARY), self.pick(), self.pick()
        key = ... if self.chance(0.12) else self.fitted(b[0].shape, a[0].shape)
        self.run(lambda np, a, b: exactly(np, name, a, b[key]), a, b)

    @step
    def expand(self):
        a, b = self.pick(), self.pick()
        if a[0].ndim and b[0].ndim and a[0].size * b[0].shape[0] <= MAX_SIZE:
            key = (slice(None), *self.fitted(b[0].shape[1:], a[0].shape[1:]))
            self.run(lambda np, a, b: exactly(np, "multiply", a[:, None], b[key][None]), a, b)

    @step
    def where(self):
        a, b = self.pick(), self.pick()
        key = self.fitted(b[0].shape, a[0].shape)
        self.run(lambda np, a, b: np.where(a > 1, b[key], a), a, b)

    @step
    def convert(self):
        a, dtype, order = self.pick(), self.one_of(ANY_DTYPE), self.one_of("KCFA")
        if castable(a[0], dtype):
            self.run(lambda np, a: a.astype(dtype, order=order), a)
        else:
            self.run(lambda np, a: a.copy(order), a)

    # Views and index maps

    @step
    def index(self):
        a = self.pick()
        key = self.key_for(a[0].shape)
        self.run(lambda np, a: a[key], a)

    @step
    def rearrange(self):
        a, order, any_order = self.pick(), self.one_of("CCFA"), self.one_of("CFAKK")
        shape, axes = a[0].shape, self.rng.permutation(a[0].ndim).tolist()
        actions = [
            lambda np, a: a.transpose(axes),
            lambda np, a: a.T,
            lambda np, a: a.reshape([shape[axis] for axis in axes], order=order),
            lambda np, a: a.reshape(*shape[:-2], -1),
            lambda np, a: a.reshape(*shape[:-1], 2, -1),
            lambda np, a: a.ravel(any_order),
            lambda np, a: np.broadcast_to(a, (3, *shape)),
            lambda np, a: np.diagonal(a),
            lambda np, a: np.squeeze(a),
            lambda np, a: a.copy("K"),
        ]
        self.run(self.one_of(actions), a)

    @step
    def gather(self):
        a, mode = self.pick(), self.one_of(["raise", "wrap", "clip"])
        if not a[0].ndim or a[0].size > MAX_INPUT_SIZE:
            return
        shape, axis, count = a[0].shape, self.axis_of(a[0]), self.one_of(LENGTHS)
        flat, first = self.positions(shape[axis], count), self.positions(shape[0], (self.below(3) + 1, 1))
        along = self.positions(shape[axis], [n or 1 for n in shape])
        actions = [
            lambda np, a: np.take(a, np.asarray(flat), axis, mode=mode),
            lambda np, a: a[(slice(None),) * (axis % a.ndim) + (np.asarray(flat) + 0,)],
            lambda np, a: a[np.asarray(first), ..., np.asarray(flat)],
            lambda np, a: np.take_along_axis(a, np.asarray(along), axis),
        ]
        self.run(self.one_of(actions), a)

    @step
    def shift(self):
        a, mode = self.pick(), self.one_of(["constant", "edge", "wrap", "reflect", "symmetric"])
        axis, distance = self.axis_of(a[0]), self.below(200) - 100
        widths = [(self.below(4), self.below(self.one_of([1, 3, 9]))) for _ in a[0].shape]
        actions = [
            lambda np, a: np.roll(a, distance, axis),
            lambda np, a: np.roll(a, distance),
            lambda np, a: np.pad(a, widths, mode),
            lambda np, a: np.tile(a, (2, 1)),
            lambda np, a: np.repeat(a, 3, axis),
        ]
        self.run(self.one_of(actions), a)

    @step
    def join(self):
        a, b = self.pick(), self.pick()
        axis, key = self.axis_of(a[0]), self.fitted(b[0].shape, a[0].shape)
        name = self.one_of(["concatenate", "stack"])
        self.run(lambda np, a, b: getattr(np, name)([a, np.broadcast_to(b[key], a.shape), a], axis), a, b)

    # Reductions

    @step
    def reduce(self):
        a, name, keepdims, back = self.pick(), self.one_of(REDUCTIONS), self.chance(0.5), self.chance(0.5)
        axes = tuple(self.rng.permutation(a[0].ndim)[: 1 + self.below(2)].tolist())
        axis = None if self.chance(0.2) or not axes else axes[0] if name.startswith("arg") else axes

        def action(np, a):
            if name == "sum" or (name == "prod" and a.dtype.kind == "c"):
                a = summable(np, a)
            if name == "prod" and a.dtype.kind == "f":
                a = np.sign(a)
            if a.dtype.kind == "c" and name in ("min", "max"):  # which NaN wins is open
                a = np.where(a == a, a, 2)
            reduced = getattr(np, name)(a, axis=axis, keepdims=keepdims or back)
            if (name in ("min", "max") and a.dtype.kind == "f") or reduced.dtype.kind == "c":
                reduced = np.add(reduced, 0)  # which zero wins is open
            return exactly(np, "multiply", a, reduced) if back else reduced

        self.run(action, a)

    @step
    def scan(self):
        a = self.pick()
        axis = None if self.chance(0.2) else self.axis_of(a[0])
        self.run(lambda np, a: np.cumsum(summable(np, a), axis), a)

    @step
    def select(self):
        a = self.pick()
        axis, k = self.axis_of(a[0]), self.one_of([1, 2, 3, 8, 40])
        end = (slice(None),) * (axis % max(a[0].ndim, 1)) + (self.one_of([slice(k), slice(-k, None)]),)
        name = self.one_of(["sort", "argsort"])
        self.run(lambda np, a: getattr(np, name)(a, axis, stable=True)[end].copy(), a)

    @step
    def pairs(self):
        a, b, name, axis = self.pick(), self.pick(), self.one_of(["sum", "min", "argmin"]), self.below(2)
        if a[0].ndim < 2 or b[0].ndim < 2 or "c" in (a[0].dtype.kind, b[0].dtype.kind):
            return
        width = min(a[0].shape[-1], b[0].shape[-1])

        def action(np, a, b):
            x, y = (np.sign(each.astype("f4"))[(0,) * (each.ndim - 2)][:140, :width] for each in (a, b))
            return getattr(np, name)(((x[:, None] - y[None]) ** 2).sum(-1), axis)

        self.run(action, a, b)

    # Writes

    @step
    def write(self):
        a, name = self.pick(), self.one_of(["=", "=", "add", "multiply", "subtract"])
        b = a if self.chance(0.33) else self.pick()
        key = ... if self.chance(0.25) else self.key_for(a[0].shape)
        source = self.fitted(b[0].shape, a[0][key].shape)

        def action(np, a, b):
            if name != "=":
                exactly(np, name, a[key], b[source], out=a[key])
            else:  # NumPy's own assignment misses some overlaps in one dimension
                by_numpy = isinstance(a, numpy.ndarray) or building.moving_memory(a) is not None
                by_numpy = by_numpy or (a[key].ndim == 1 and a[key].size < fuselazy.config().eager_below)
                a[key] = b[source].copy() if by_numpy else b[source]

        if castable(b[0], a[0].dtype):
            self.run(action, a, b)

    @step
    def stencil(self):
        a, steps, kept = self.pick(), 1 + self.below(4), self.below(8)
        if not a[0].ndim or not a[0].flags.writeable:
            return

        def action(np, a):
            copies = []
            for number in range(steps):
                a[..., 1:-1] = np.where(a[..., 1:-1] > 1, a[..., 2:], a[..., :-2])
                copies += [a.copy() for _ in range(number == kept)]
            return copies[0] if copies else None

        self.run(action, a)

    @step
    def write_scalar(self):
        a, scalar = self.pick(), self.one_of([0, 1, 7, 2.5, True])
        key = self.element_of(a[0]) if self.chance(0.5) else self.key_for(a[0].shape)
        self.run(lambda np, a: a.__setitem__(key, scalar), a)

    @step
    def write_masked(self):
        a, scalar, form = self.pick(), self.one_of([0, 5, 2.5]), self.below(5)

        def action(np, a):
            if form == 0:
                a[a > 1] = scalar
            elif form == 1:
                a[a[..., 0] < 2] = a[(0,) * (a.ndim - 1)] * 1
            elif form == 2:
                a[..., a[(0,) * (a.ndim - 1)] != 0] = scalar
            elif form == 3:
                mask = a > 1
                a[mask] = a[mask] > 3
            else:
                return a[a < 2] + 1

        if a[0].ndim > (form == 1):
            self.run(action, a)

    @step
    def scatter(self):
        a = self.pick()
        if a[0].ndim:
            indices = self.positions(len(a[0]), self.one_of(LENGTHS))
            self.run(lambda np, a: a.__setitem__(np.asarray(indices), 1), a)

    # Reads and lifetimes

    @step
    def read_element(self):
        a = self.pick()
        element = self.element_of(a[0])
        self.run(lambda np, a: a[element], a)

    @step
    def share(self):
        action, value = self.one_of(["export", "write", "drop"]), self.below(2)
        if action == "export":
            want, got = self.pick()
            self.exports.append((want, numpy.asarray(got)))
        elif self.exports and action == "drop":
            assert_same(*self.exports.pop()[::-1])
        elif self.exports:
            self.run(lambda np, a: a.fill(value), self.exports[-1])

    @step
    def delete(self):
        if len(self.variables) > 1:
            del self.variables[self.below(len(self.variables))]

    @step
    def delete_most(self):
        del self.variables[: -1 - self.below(3)]

    @step
    def explain(self):
        explanation = fuselazy.explain(*[self.pick()[1] for _ in range(self.below(3))])
        assert ("<svg" in explanation._repr_html_()) == bool(explanation.kernels)

    @step
    def flush(self):
        fuselazy.flush(*[self.pick()[1] for _ in range(self.below(3))])


def run_program(seed):
    rng, program = random.Random(seed), Program()
    steps = rng.sample(STEPS, rng.randint(4, len(STEPS)))  # a few kinds at a time meet each other more often
    with quietly(rng.choice([0, 0, 0, 60])):
        program.take_step(rng.choice(["create", "create_odd"]), rng.getrandbits(32))
        for _ in range(rng.randint(2, 12)):
            program.take_step(rng.choice(steps), rng.getrandbits(32))
        program.finish()

"""Matrix products as reductions, where that keeps N x M values out of memory or BLAS gains nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ..graph import build, stacks
from ..graph.buffers import HostArray
from ..graph.build import Operand
from ..graph.nodes import MAX_STORED_EXPANSION
from ..graph.reducers import reducer_for
from ..graph.terms import BOOL, FLOAT16, FLOAT32, DType
from ..graph.views import SHORT_AXIS, Shape, contiguous
from ..runtime.flush import compute
from .array import is_expansion, is_on_gpu, is_pending, is_recorded, is_stored, layout_of, ndarray, stand_in
from .building import as_input, can_change, errors_are_trapped, operand, result, result_or_number
from .reading import read
from .small import joint_size

# With more columns than this BLAS is quicker, even counting the expansion, as long as that fits in memory.
MAX_COLUMNS = 16
MIN_STREAMED = 1 << 17  # elements; BLAS is done with fewer before a kernel has started
MIN_EXPANDED = 1 << 15  # results of a product of stacks that broadcast to each other
MAX_NARROW = 32  # columns
MIN_NARROW_TABLE = 1 << 20  # elements
MAX_FEATURES = 8  # of a product of all pairs; twice as many if it is too large to store
MAX_SMALL_MATRIX = 64  # elements, of each in a stack
MAX_SMALL_TERMS = 512  # of the product of two such
MIN_SIDE = 64
MIN_PAIRS = 1 << 20
MIN_PLAIN_TERMS = 1 << 18  # of a product that NumPy has no BLAS for
MIN_WIDE_SIDE = 8  # of a product of 64-bit integers, which vectors multiply slowly
BOOLS_AT_ONCE = 32  # terms that a kernel takes in the time of one of NumPy's
SAMPLED_ROWS = 12
SAMPLED_TERMS = 1024

_PLAIN = "?e" + numpy.typecodes["AllInteger"]


def must_stay_lazy(value: Any) -> bool:
    """Whether BLAS would store an expansion, or lose a gradient."""
    return (type(value) is ndarray and is_expansion(value)) or is_recorded(value)


def is_long(value: Any) -> bool:
    return is_stored(value) and value.size >= MIN_STREAMED


def are_streamed(arrays: Sequence[ndarray], results: Sequence[Shape] = ()) -> bool:
    """Whether a product with short sums, or one pass over its operands, is quicker as a kernel.

    `results` are the shapes that the operands give to the result. Small stacks may make many pairs.
    """
    is_large = any(map(is_long, arrays)) or joint_size(*results) > max(
        MIN_EXPANDED, *[2 * each.size for each in arrays]
    )
    return is_large and not any(
        array.dtype == FLOAT16 or (array.size >= MIN_STREAMED and can_change(array)) for array in arrays
    )


def _has_c_batches(array: ndarray, core: int) -> bool:
    """NumPy lays out the batches of a product as those of its operands lie, and ours are in C order."""
    steps = [abs(step) for n, step in zip(array.shape[:-core], array.strides) if n > 1 and step]
    return steps == sorted(steps, reverse=True)


def _stream_in_c_order(
    arrays: Sequence[ndarray], cores: Sequence[int], results: Sequence[Shape] = ()
) -> bool:
    return are_streamed(arrays, results) and all(map(_has_c_batches, arrays, cores))


def _are_small_matrices(a: ndarray, b: ndarray) -> bool:
    """Whether it is of stacks, for each member of which NumPy's call to BLAS takes longer than the work."""
    if max(a.ndim, b.ndim) <= 2:
        return False
    first, second = math.prod(a.shape[-2:]), math.prod(b.shape[-2:])
    terms = first * second // a.shape[-1] * (2 if "c" in (a.dtype.kind, b.dtype.kind) else 1)
    return max(first, second) <= MAX_SMALL_MATRIX and terms <= MAX_SMALL_TERMS


def _is_thin(a: ndarray, b: ndarray) -> bool:
    """Whether it is of two vectors, or one side has tiny matrices, as a rotation of points does."""
    is_tiny = min(max(a.shape[-2:]), max(b.shape[-2:])) <= SHORT_AXIS
    is_tiny |= a.ndim == b.ndim == 2 and max(a.shape[0], b.shape[1]) <= SHORT_AXIS
    is_tiny |= _are_small_matrices(a, b)
    results = (*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1] if b.ndim > 1 else 1)
    return (is_tiny or a.ndim == b.ndim == 1) and _stream_in_c_order([a, b], [2, 2], results)


def is_all_pairs(a: Any, b: Any) -> bool:
    """Whether it is of many short rows with many others, as `x @ y.T` is. That need never be stored."""
    if not all(type(each) in (ndarray, numpy.ndarray) and each.ndim == 2 for each in (a, b)):
        return False
    (rows, shared), columns = a.shape, b.shape[1]
    is_wide = min(rows, columns) >= MIN_SIDE and rows * columns >= MIN_PAIRS
    is_giant = rows * columns * max(a.itemsize, b.itemsize) > MAX_STORED_EXPANSION
    most = 2 * MAX_FEATURES if is_giant else MAX_FEATURES
    return is_wide and shared <= most and FLOAT16 not in (a.dtype, b.dtype)


def has_no_blas(a: Any, b: Any) -> bool:
    """Whether it is a large product of integers, bools or float16, which NumPy takes one term at a time."""
    if not all(type(each) in (ndarray, numpy.ndarray) and each.dtype.char in _PLAIN for each in (a, b)):
        return False
    if numpy.promote_types(a.dtype, b.dtype).char not in _PLAIN or not (a.ndim and b.ndim):
        return False
    rows, columns = math.prod(a.shape[-2:-1]), b.shape[-1] if b.ndim > 1 else 1
    if max(rows, columns) < MIN_WIDE_SIDE and max(a.itemsize, b.itemsize) == 8:
        return False
    if max(a.size * columns, b.size * rows) < MIN_PLAIN_TERMS:
        return False
    return all(_has_c_batches(each, 2) and not (type(each) is ndarray and is_on_gpu(each)) for each in (a, b))


def _some_rows(matrices: HostArray) -> HostArray:
    """The starts of a few, from the first matrix."""
    matrix = numpy.atleast_2d(matrices[(0,) * (matrices.ndim - 2)])
    return matrix[:: -(-len(matrix) // SAMPLED_ROWS), :SAMPLED_TERMS]


def _ends_early(a: ndarray, b: ndarray) -> bool:
    """Whether it is of bools, and NumPy would soon stop most sums, at their first true term."""
    if not a.dtype == b.dtype == BOOL or (length := a.shape[-1]) <= BOOLS_AT_ONCE:
        return False
    terms = _some_rows(read(a))[:, None] & _some_rows(read(b).mT if b.ndim > 1 else read(b))
    return bool(numpy.where(terms.any(-1), terms.argmax(-1), length).mean() * BOOLS_AT_ONCE < length)


def _is_narrow_table(matrix: ndarray) -> bool:
    """Of many short rows, or its transpose."""
    if matrix.ndim != 2 or matrix.size < MIN_NARROW_TABLE:
        return False
    return matrix.shape[layout_of(matrix).memory_order()[-1]] <= MAX_NARROW


def _is_not_for_blas(matrix: ndarray) -> bool:
    """Whether it would have to be stored first, or its rows are short or are sliding windows."""
    if not is_long(matrix) or matrix.ndim < 2 or min(matrix.shape[-2:]) < 2:
        return False
    slides = matrix.strides[-1] == matrix.strides[-2] != 0
    return (slides or is_pending(matrix) or _is_narrow_table(matrix)) and _stream_in_c_order([matrix], [2])


def _is_worth_fusing(matrix: ndarray, other: ndarray, other_axis: int) -> bool:
    is_vector = other.ndim == 1 or (other.ndim == 2 and other.shape[other_axis] == 1)
    if is_recorded(matrix) or (is_vector and _is_not_for_blas(matrix)):
        return True
    if matrix.ndim < 2 or not must_stay_lazy(matrix):
        return False
    return other.ndim == 1 or other.shape[other_axis] <= MAX_COLUMNS or matrix.nbytes > MAX_STORED_EXPANSION


def _with_axes(x: Operand, *places: int) -> Operand:
    """With axes of length 1 at these places, which count from the end."""
    node, view = x
    lengths, steps = list(view.shape), list(view.strides)
    for place in places:
        steps.insert(len(lengths) + 1 + place, 0)
        lengths.insert(len(lengths) + 1 + place, 1)
    return node, view._replace(shape=tuple(lengths), strides=tuple(steps))


def _arrays(left: Any, right: Any) -> tuple[ndarray, ndarray] | None:
    a, b = as_input(left), as_input(right)
    if type(a) is not ndarray or type(b) is not ndarray or not (a.ndim and b.ndim and a.size and b.size):
        return None
    return None if errors_are_trapped() else (a, b)


def _summed(x: Operand, y: Operand, dtype: DType, axis: int, conjugate: bool = False) -> Operand:
    """The sum of products along an axis, which counts from the end."""
    wide = FLOAT32 if dtype == FLOAT16 else dtype
    if conjugate and dtype.kind == "c":
        x = build.apply("conjugate", (dtype, dtype), [x])
    terms = build.apply("multiply", (wide,) * 3, [x, y])
    return stacks.reduce(reducer_for("sum", wide).name, wide, terms, (len(terms[1].shape) + axis,), False)


def _matmul(left: Any, right: Any, **options: Any) -> Any:
    if options or (arrays := _arrays(left, right)) is None:
        return None
    a, b = arrays
    if 1 in (a.ndim, b.ndim) and max(a.size, b.size) < MIN_STREAMED and not any(map(must_stay_lazy, arrays)):
        return None  # as all that follows would find, but later than BLAS is done
    fuses = _is_worth_fusing(a, b, -1) or _is_worth_fusing(b, a, -2) or _is_thin(a, b) or is_all_pairs(a, b)
    if not (fuses or has_no_blas(a, b)):
        return None
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        numpy.matmul(stand_in(a), stand_in(b))  # raises NumPy's error
    if not fuses:
        if _ends_early(a, b):
            return None
        compute([each._storage.node for each in arrays if must_stay_lazy(each)])  # each term would redo them
    dtype = numpy.promote_types(a.dtype, b.dtype)
    # Both become (..., rows, shared, columns).
    x = _with_axes(operand(a, dtype), *([-1] if a.ndim > 1 else [-1, -3]))
    y = _with_axes(operand(b, dtype), *([-3] if b.ndim > 1 else [-1, -3]))
    total = _summed(x, y, dtype, -2)
    *batch, rows, columns = total[1].shape
    node, _ = build.copy(total, dtype, contiguous(total[1].shape))
    return result_or_number((node, contiguous((*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))))


def _vecdot(left: Any, right: Any, axis: Any = -1, **options: Any) -> Any:
    arrays: Any = None if options else _arrays(left, right)
    if arrays is None or type(axis) is not int:
        return None
    if not all(-x.ndim <= axis < x.ndim for x in arrays) or len({x.shape[axis] for x in arrays}) > 1:
        return None
    results = [x.shape[:axis] + x.shape[axis:][1:] for x in arrays]
    is_laid_out_alike = arrays[0].shape == arrays[1].shape or all(x.flags.c_contiguous for x in arrays)
    if not (any(map(must_stay_lazy, arrays)) or (are_streamed(arrays, results) and is_laid_out_alike)):
        return None
    dtype = numpy.promote_types(arrays[0].dtype, arrays[1].dtype)
    x, y = [
        (node, view.transpose(build.last_of(axis % len(view.shape), len(view.shape))))
        for node, view in [operand(array, dtype) for array in arrays]
    ]
    total = _summed(x, y, dtype, -1, conjugate=True)
    total = build.copy(total, dtype, total[1])
    return result_or_number(total)


def _with_vector(matrix_first: bool) -> Callable[..., Any]:
    """`matvec` or `vecmat`."""

    def product(left: Any, right: Any, **options: Any) -> Any:
        if options or (arrays := _arrays(left, right)) is None:
            return None
        matrix, vector = arrays if matrix_first else arrays[::-1]
        kept, shared = (-2, -1) if matrix_first else (-1, -2)  # the axes of the matrix
        if matrix.ndim < 2 or matrix.shape[shared] != vector.shape[-1]:
            return None
        is_small = math.prod(matrix.shape[-2:]) <= MAX_SMALL_MATRIX
        results = (*matrix.shape[:-2], matrix.shape[kept]), (*vector.shape[:-1], 1)
        is_thin = is_small and _stream_in_c_order([matrix, vector], [2, 1], results)
        if not (is_thin or any(map(must_stay_lazy, arrays))):
            return None
        dtype = numpy.promote_types(matrix.dtype, vector.dtype)
        stretched = _with_axes(operand(vector, dtype), kept)
        total = _summed(stretched, operand(matrix, dtype), dtype, shared, conjugate=not matrix_first)
        return result(build.copy(total, dtype, contiguous(total[1].shape)))

    return product


# Where one gives None, NumPy hands computed arrays to BLAS.
PRODUCTS: dict[numpy.ufunc, Callable[..., Any]] = {
    numpy.matmul: _matmul,
    numpy.vecdot: _vecdot,
    numpy.matvec: _with_vector(matrix_first=True),
    numpy.vecmat: _with_vector(matrix_first=False),
}

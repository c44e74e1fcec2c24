"""A kernel's one parameter: a struct of 64-bit words. This file has both its C++ text and its bytes.

CuPy checks nothing about arguments, so the kernel asserts the layout that is packed here.
"""

from collections.abc import Sequence

from ...graph.terms import INT64, DType
from ...loops.analysis import Phase
from ...loops.ir import Gather, Kernel, Load
from ..rounding import ceil_div
from ..words import as_words
from .builder import memory_type
from .schedule import Schedule, Segment
from .tasks import Tasks, lead_of, lengths_of, patch_shift

# A narrow field is the low half of its word.
_INDEX, _SMALL = "alignas(8) idx", "alignas(8) int"


def _output_dtypes(kernel: Kernel) -> dict[int, DType]:
    written = {store.buffer: kernel.values[store.value].dtype for store in kernel.stores + kernel.running}
    if (selection := kernel.selection) is not None:
        parts = (selection.values, kernel.values[selection.value].dtype), (selection.positions, INT64)
        written |= {buffer: dtype for buffer, dtype in parts if buffer is not None}
    return written


def _buffer_dtypes(kernel: Kernel) -> list[DType]:
    dtypes = {value.buffer: value.dtype for value in kernel.values if isinstance(value, Load | Gather)}
    dtypes |= _output_dtypes(kernel) | ({kernel.ranges.buffer: INT64} if kernel.ranges else {})
    return [dtypes[number] for number in range(kernel.buffers)]


def read_only_buffers(kernel: Kernel) -> set[int]:
    """An output may take over an input of its own dtype. Any other input is never written."""
    dtypes = _buffer_dtypes(kernel)
    written = set(_output_dtypes(kernel).values())
    return {number for number, dtype in enumerate(dtypes) if dtype not in written}


def count_name(schedule: Schedule, segment: Segment) -> str:
    return f"count{schedule.segments.index(segment)}"


def _fields(schedule: Schedule) -> list[tuple[str, str, int]]:
    """Each field's type, name and words. Those that change from run to run come first."""
    kernel, read_only = schedule.kernel, read_only_buffers(schedule.kernel)
    fields = []
    for number, dtype in enumerate(_buffer_dtypes(kernel)):
        pointer = (
            f"const {memory_type(dtype)}* __restrict__" if number in read_only else f"{memory_type(dtype)}*"
        )
        fields.append((pointer, f"buffer{number}", 1))
    fields += [("u64", f"constant{number}", 1) for number in range(kernel.constants)]
    fields += [("u64*", "partials", 1), (_INDEX, "first_task", 1), (_INDEX, "tasks", 1)]
    fields += [(_SMALL, "phase", 1), (_SMALL, "team_shift", 1), (_INDEX, "parts", 1)]
    fields += [("Divisor<idx>", "per_part", 3), (_SMALL, "patch_shift", 1), (_SMALL, "lead", 1)]
    fields += [(_INDEX, f"size{number}", 1) for number in range(kernel.sizes)]
    for segment in schedule.segments:
        fields.append((_INDEX, count_name(schedule, segment), 1))
        fields += [("Divisor<idx>", f"length{axis}", 3) for axis in segment.axes[1:]]
    return fields


def struct_text(schedule: Schedule) -> str:
    fields = _fields(schedule)
    members = "".join(f"  {type_text} {name};\n" for type_text, name, _ in fields)
    size = 8 * sum(words for _, _, words in fields)
    # Every field is aligned to 8 bytes, so with this total each lies at its own word.
    return f'struct Arguments {{\n{members}}};\nstatic_assert(sizeof(Arguments) == {size}, "layout");\n'


def divisor(value: int, index_bits: int) -> list[int]:
    """The preamble's `Divisor`, exact for every index that is not negative."""
    shift = (value - 1).bit_length()
    return [value, ceil_div(1 << index_bits - 1 + shift, value), shift]


def fixed_words(
    schedule: Schedule, sizes: Sequence[int], tasks: Tasks, phase: Phase, taken: range, team: int
) -> list[int]:
    """The words after `partials`, for a launch that takes this range of tasks."""
    words = [taken.start, taken.stop, phase.value, team.bit_length() - 1, tasks.parts]
    words += [*divisor(tasks.counts[schedule.outer[0]], tasks.index_bits), patch_shift(schedule, sizes)]
    words += [lead_of(schedule.outer[0], sizes), *sizes]
    for segment in schedule.segments:
        words.append(tasks.counts[segment])
        for length in lengths_of(schedule, segment, sizes)[1:]:
            words += divisor(length, tasks.index_bits)
    return as_words(words)

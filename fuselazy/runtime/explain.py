"""What a flush would do, without doing it."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backends.cpu import target
from ..backends.cpu.printer import llvm_text
from ..backends.cuda.printer import kernel_text, preamble
from ..backends.cuda.schedule import Schedule
from ..backends.cuda.tasks import cut_into_tasks
from ..backends.shelter import imported
from ..graph.nodes import CPU, Form, Kind, Node, lock
from ..graph.outline import ROOT, Outline, outline_of
from ..loops.ir import Kernel
from ..planner.plan import Output, Step, make_plan
from . import devices
from .flush import by_device
from .picture import Box, Group, svg

# Beyond these a picture shows nothing at a glance, and the table has it all.
MAX_DRAWN_KERNELS = 12
MAX_DRAWN_OPERATIONS = 40


class KernelReport(NamedTuple):
    operations: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    reasons: tuple[str, ...]  # why each of the writes goes to memory
    bytes_saved: int
    device: str
    methods: tuple[str, ...]  # how each search for the smallest is done, and why


class Explanation:
    """The kernels of a flush. Print it, or show it in a notebook."""

    def __init__(self, roots: Sequence[Node], device: str | None) -> None:
        self._kernels: list[Kernel] = []
        self._sizes: list[Sequence[int]] = []
        self._groups: list[Group] = []
        self.kernels: tuple[KernelReport, ...] = ()
        self.bytes_saved = 0
        self.sweeps: tuple[range, ...] = ()  # of kernels that take turns on data in cache
        self.fallbacks: tuple[str, ...] = ()  # sorts that were put off, and that NumPy will do
        for place, group in by_device(roots).items():
            with lock:
                # What they sort has to be stored.
                group += [node.operands[0] for node in outline_of(group)[1] if node.deferred is not None]
                outline = outline_of(group)[0]
            self.fallbacks += tuple([form.name for form, _, _ in outline if form.kind is Kind.DEFERRED])
            plan = devices.get(CPU).make_plan(outline) if (device or place) == CPU else make_plan(outline)
            steps = plan.steps
            if (device or place) == CPU:
                for number, sweep in devices.get(CPU).sweeps(outline, plan).items():
                    first = len(self.kernels) + number
                    self.sweeps += (range(first, first + sweep.length),)
            self._groups += _groups(outline, steps[:MAX_DRAWN_KERNELS], place, len(self.kernels))
            self._kernels += [step.lowered.kernel for step in steps]
            self._sizes += [step.lowered.sizes for step in steps]
            self.kernels += tuple([_report(outline, step, device or place) for step in steps])
            self.bytes_saved += _temporary_bytes(outline, {entry for step in steps for entry in step.inlined})

    @property
    def source(self) -> str:
        """The text of every kernel: LLVM IR for the CPU, and one CUDA C++ file for a GPU."""
        on_cpu, on_gpu = [], []
        for number, (kernel, sizes, report) in enumerate(zip(self._kernels, self._sizes, self.kernels), 1):
            if report.device == CPU:
                on_cpu.append(f"; kernel {number}\n{llvm_text(kernel, target.host())}")
            else:
                text = kernel_text(
                    kernel, f"fused{number}", cut_into_tasks(Schedule(kernel), sizes).index_bits
                )
                on_gpu.append(f"namespace kernel{number} {{\n\n{text}\n}}\n")
        return "\n".join(on_cpu + [preamble()] * bool(on_gpu) + on_gpu)

    def _summary(self) -> str:
        count = len(self.kernels)
        left = f"; left to NumPy: {', '.join(self.fallbacks)}" if self.fallbacks else ""
        if not count:
            return f"0 kernels{left or ': nothing is pending'}"
        places = " and ".join(dict.fromkeys(kernel.device for kernel in self.kernels))
        saved = f"{_bytes(self.bytes_saved)} of temporaries saved"
        shared = "".join(f"; kernels {each.start + 1} to {each.stop} share a sweep" for each in self.sweeps)
        return f"{count} kernel{'s' * (count > 1)} on {places}; {saved}{shared}{left}"

    def __repr__(self) -> str:
        lines = [self._summary()]
        for number, kernel in enumerate(self.kernels, 1):
            lines.append(f"kernel {number}: {', '.join(kernel.operations)}")
            lines += [f"  uses   {method}" for method in kernel.methods]
            lines += [f"  reads  {value}" for value in kernel.reads]
            lines += [f"  writes {value}, since {why}" for value, why in zip(kernel.writes, kernel.reasons)]
            lines.append(f"  saves  {_bytes(kernel.bytes_saved)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def cell(lines: Sequence[str]) -> str:
            return f"<td style='text-align:left'>{'<br>'.join(map(html.escape, lines))}</td>"

        def row(number: int, k: KernelReport) -> str:
            cells = (
                [str(number)],
                k.reads,
                [", ".join(k.operations), *k.methods],
                k.writes,
                k.reasons,
                [_bytes(k.bytes_saved)],
            )
            return f"<tr>{''.join(map(cell, cells))}</tr>"

        summary = f"<p>{html.escape(self._summary())}</p>"
        if not self.kernels:
            return summary
        groups = self._groups[:MAX_DRAWN_KERNELS]
        picture = f"<div style='overflow:auto;max-height:50em'>{svg(groups)}</div>"
        if len(groups) < len(self.kernels):
            picture += f"<p>The picture shows the first {len(groups)} kernels.</p>"
        names = "Kernel", "Reads", "Operations", "Writes", "Why", "Saves"
        titles = "".join(f"<th style='text-align:left'>{name}</th>" for name in names)
        rows = "".join(row(number, kernel) for number, kernel in enumerate(self.kernels, 1))
        return f"{summary}{picture}<table><tr>{titles}</tr>{rows}</table>"


def _bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def _temporary_bytes(outline: Outline, entries: Sequence[int] | set[int]) -> int:
    forms = [outline[entry][0] for entry in entries]
    return sum(form.nbytes for form in forms if form.kind not in (Kind.POSITION, Kind.ASSIGN))


def _type(form: Form) -> str:
    return f"{form.dtype}[{', '.join(map(str, form.shape))}]"


def _value(outline: Outline, entry: int) -> str:
    form = outline[entry][0]
    return f"#{entry} {_type(form)} ({_bytes(form.nbytes)})"


def _groups(outline: Outline, steps: Sequence[Step], place: str, before: int) -> list[Group]:
    """What is in memory has one box. An inlined operation has one in each kernel that computes it."""
    groups: list[Group] = []
    drawn: set[int] = set()

    def is_in_memory(entry: int) -> bool:
        return entry in drawn or outline[entry][0].kind in (Kind.BUFFER, Kind.DEFERRED)

    def in_memory(entry: int, role: str, sources: Sequence[Any] = ()) -> Box:
        drawn.add(entry)
        form = outline[entry][0]
        title = f"#{entry}" if form.kind is Kind.BUFFER else f"#{entry} {form.name}"
        return Box((place, entry), (title, _type(form)), role, tuple(sources))

    for number, step in enumerate(steps, before + 1):
        stored = {output.entry for output in step.outputs}
        keys: dict[int, Any] = {entry: (place, entry) for entry in stored}
        keys |= {entry: (number, entry) for entry in step.inlined}
        operands = {
            entry: [each for each in outline[entry][1] if each in keys or is_in_memory(each)]
            for entry in sorted(keys)
        }
        read = {each: (place, each) for used in operands.values() for each in used if each not in keys}
        inputs = [in_memory(entry, "input") for entry in read if entry not in drawn]
        if len(keys) > MAX_DRAWN_OPERATIONS:
            boxes = [Box(number, (f"{len(keys)} operations",), "inlined", tuple(read.values()))]
            boxes += [in_memory(entry, "stored", [number]) for entry in sorted(stored)]
        else:
            boxes = []
            for entry, used in operands.items():
                sources = tuple({(keys | read)[each]: None for each in used})
                inlined = Box(keys[entry], (outline[entry][0].name,), "inlined", sources)
                boxes.append(in_memory(entry, "stored", sources) if entry in stored else inlined)
        groups.append(Group(f"kernel {number}", inputs, boxes))
    return groups


def _report(outline: Outline, step: Step, device: str) -> KernelReport:
    def written(output: Output) -> str:
        return _value(outline, output.entry) + (
            "" if output.donor is None else f" in place of #{output.donor}"
        )

    entries = sorted([*step.inlined, *(output.entry for output in step.outputs)])
    return KernelReport(
        operations=tuple([outline[entry][0].name for entry in entries]),
        reads=tuple([_value(outline, entry) for entry in step.lowered.inputs]),
        writes=tuple(map(written, step.outputs)),
        reasons=tuple([output.reason for output in step.outputs]),
        bytes_saved=_temporary_bytes(outline, step.inlined),
        device=device,
        methods=step.methods,
    )


def graph_of(roots: Sequence[Node]) -> Any:
    networkx = imported("networkx")
    with lock:
        outline = outline_of(roots)[0]
    graph = networkx.DiGraph()
    for entry, (form, operands, flags) in enumerate(outline):
        graph.add_node(
            entry,
            op=form.name,
            dtype=str(form.dtype),
            shape=form.shape,
            pending=form.kind not in (Kind.BUFFER, Kind.SCALAR),
            requested=bool(flags & ROOT),
        )
        graph.add_edges_from((operand, entry) for operand in operands)
    return graph

"""The text of one LLVM function: instructions, variables and control flow."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy

from ...graph.terms import BOOL, BYTE, INT64, DType
from .target import Target
from .vectors import WORD, Mask, Vector, literal_text, type_name, type_suffix

_NAMES = re.compile(r"%\w+")
# Instructions that cannot fault and have no effect, so that they may run before the code that guards them.
_HARMLESS = re.compile(
    r"(f\w+|icmp|add|sub|and|or|xor|select|bitcast|[sz]ext|[su]itofp) |call \w+ @llvm\.(fabs|rint|fma|cttz)\."
)
_BROADCAST = "insertelement", "shufflevector"
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 4000}'


class Variable:
    """A value that changes. On the stack LLVM turns it into registers."""

    def __init__(self, builder: "Builder", dtype: DType, lanes: int, pointer: str | None = None) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = lanes
        self.pointer = pointer or builder.stack(type_name(dtype, lanes))

    def get(self) -> Vector:
        text = f"load {type_name(self.dtype, self.lanes)}, ptr {self.pointer}, align 1"
        return self.builder.value(self.dtype, self.lanes, text)

    def set(self, value: Vector) -> None:
        self.builder.emit(f"store {value.splat(self.lanes)}, ptr {self.pointer}, align 1")


class Flags:
    """A variable of bools that choose between values of a dtype.

    Without mask registers, LLVM would pack them at each branch and widen them again after it.
    """

    def __init__(self, first: Vector, lanes: int, beside: DType) -> None:
        is_plain = first.builder.has_masks or lanes == 1
        self._held = Variable(first.builder, BOOL if is_plain else numpy.dtype(f"i{beside.itemsize}"), lanes)
        self.set(first)

    def get(self) -> Vector:
        held = self._held.get()
        if held.dtype == BOOL:
            return held
        return Mask(held) if held.builder.is_avx2 and held.dtype.itemsize >= WORD else held < 0

    def set(self, value: Vector) -> None:
        self._held.set(value if self._held.dtype == BOOL else value.spread(self._held.dtype.itemsize))


class Builder:
    def __init__(self, target: Target, functions: Mapping[str, Callable[..., Vector]]) -> None:
        self._target = target
        self.vector_bytes = target.vector_bytes
        self.has_fma = target.has_fma
        self.has_masks = target.has_masks
        self.masks_words = target.masks_words
        self.is_avx2 = target.is_avx2
        # Without the instructions LLVM would call a run-time library that we do not have.
        self.converts_halves = target.has("f16c") or target.is_arm
        self.functions = functions  # the primitives that take more than an instruction
        self.doubts: Flags | None = None
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._opening: dict[str, str] = {}  # the instructions that run once at the start, with their names
        self._fixed: set[str] = set()  # those names
        self._declarations: dict[str, None] = {}
        self._subroutines: dict[str, str] = {}
        self._count = 0

    def _definition(self, header: str) -> str:
        opening = [f"  {name} = {text}" for text, name in self._opening.items()]
        return "\n".join([f"define {header} #0 {{", *self._stack, *opening, *self._lines, "}\n"])

    def module(self, header: str, attributes: str) -> str:
        parts = [self._definition(header), *self._subroutines.values(), *self._declarations]
        return "\n".join([*parts, f"\nattributes #0 = {{ {attributes} }}\n"])

    def subroutine(self, function: Callable[..., Vector], *operands: Vector) -> Vector:
        """Call one copy of the code, so that it is compiled once. The result is like the first operand."""
        dtype, lanes = operands[0].dtype, max(each.lanes for each in operands)
        name = ".".join([function.__name__, *(type_suffix(each.dtype, each.lanes) for each in operands)])
        if name not in self._subroutines:
            inner = Builder(self._target, self.functions)
            inner._declarations, inner._subroutines = self._declarations, self._subroutines
            parameters = [Vector(inner, x.dtype, x.lanes, f"%p{n}") for n, x in enumerate(operands)]
            result = function(*parameters).splat(lanes)
            inner.emit(f"ret {result}")
            listed = ", ".join(map(str, parameters))
            self._subroutines[name] = inner._definition(f"internal {result.type} @{name}({listed})")
        listed = ", ".join(map(str, operands))
        return self.value(dtype, lanes, f"call {type_name(dtype, lanes)} @{name}({listed})")

    def rare_call(self, function: Callable[..., Vector], *operands: Vector) -> Vector:
        """The same, in narrow pieces. Bodies of all widths then share one copy, which compiles sooner."""
        lanes = max(each.lanes for each in operands)
        if lanes <= self.vector_bytes // WORD:
            return self.subroutine(function, *operands)
        halves = zip(*[each.halves() for each in operands])
        low, high = [self.rare_call(function, *half) for half in halves]
        return low.shuffle(range(lanes), high)

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, line: str) -> None:
        self._lines.append(f"  {line}")

    def result(self, text: str) -> str:
        name = self._name("%v")
        self._lines.append(f"  {name} = {text}")
        return name

    def value(self, dtype: DType, lanes: int, text: str) -> Vector:
        """What follows from constants alone, such as the kind of an exponent, is moved out of the loops."""
        # LLVM may leave a broadcast in a deep loop, and one of narrow lanes takes more than a load.
        moves = (
            _HARMLESS.match(text)
            if lanes == 1
            else dtype.kind in "iu" and dtype.itemsize < WORD and text.startswith(_BROADCAST)
        )
        is_fixed = moves and self._fixed.issuperset(_NAMES.findall(text))
        return Vector(self, dtype, lanes, self.once(text) if is_fixed else self.result(text))

    def once(self, text: str) -> str:
        self._fixed.add(name := self._opening.setdefault(text, self._name("%c")))
        return name

    def literal(self, value: float, dtype: DType = INT64) -> Vector:
        return Vector(self, dtype, 1, literal_text(value, dtype))

    def literals(self, values: Sequence[float], dtype: DType) -> Vector:
        lanes = ", ".join(str(self.literal(value, dtype)) for value in values)
        return Vector(self, dtype, len(values), f"<{lanes}>")

    def looked_up(self, numbers: Sequence[int], index: Vector) -> Vector:
        """One of some fixed numbers, by an index that is in range."""
        name, listed = self._name("@table"), ", ".join(f"i64 {number}" for number in numbers)
        self._declarations[f"{name} = private constant [{len(numbers)} x i64] [{listed}]"] = None
        return self.value(INT64, 1, f"load i64, ptr {self.element(name, INT64, index)}")

    def stack(self, type_text: str) -> str:
        name = self._name("%s")
        self._stack.append(f"  {name} = alloca {type_text}")
        return name

    def variable(self, first: Vector, lanes: int | None = None) -> Variable:
        variable = Variable(self, first.dtype, lanes or first.lanes)
        variable.set(first)
        return variable

    def element(self, pointer: str, dtype: DType, index: Vector) -> str:
        """The address of an element. A bool takes a byte."""
        return self.result(
            f"getelementptr {type_name(BYTE if dtype == BOOL else dtype)}, ptr {pointer}, {index}"
        )

    def word(self, pointer: str, number: int) -> str:
        """The address of one in a list of 64-bit words, such as the arguments."""
        return self.element(pointer, INT64, self.literal(number))

    def load_pointer(self, address: str) -> str:
        return self.result(f"load ptr, ptr {address}")

    def load_atomic(self, address: str, ordering: str = "monotonic") -> Vector:
        return self.value(INT64, 1, f"load atomic i64, ptr {address} {ordering}, align 8")

    def _call_text(self, name: str, returns: str, arguments: Sequence[object]) -> str:
        listed = [str(argument) for argument in arguments]
        types = [text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in listed]
        self._declarations[f"declare {returns} @{name}({', '.join(types)})"] = None
        return f"call {returns} @{name}({', '.join(listed)})"

    def call(self, name: str, dtype: DType, lanes: int, *arguments: object) -> Vector:
        return self.value(dtype, lanes, self._call_text(name, type_name(dtype, lanes), arguments))

    def call_void(self, name: str, *arguments: object) -> None:
        self.emit(self._call_text(name, "void", arguments))

    def pause(self) -> None:
        """In a loop that waits, so that a thread which shares the core has it to itself."""
        if self._target.is_x86:
            self.call_void("llvm.x86.sse2.pause")

    def _enter(self, label: str, branch: str | None = None) -> None:
        self.emit(branch or f"br label %{label}")
        self._lines.append(f"{label}:")

    @contextlib.contextmanager
    def when(self, condition: Vector, rarely: bool = False) -> Iterator[None]:
        """Code that runs rarely is moved out of the way, and takes the spills of registers with it."""
        then, end = self._name("then"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{end}{_UNLIKELY * rarely}")
        yield
        self._enter(end)

    @contextlib.contextmanager
    def hastily(self, lanes: int, beside: DType) -> Iterator[Flags]:
        """Leave out the rare cases, and only note the lanes that have met one."""
        self.doubts = Flags(self.literal(False, BOOL), lanes, beside)
        yield self.doubts
        self.doubts = None

    def either(self, condition: Vector, line: str, other_line: str) -> None:
        then, otherwise, end = self._name("then"), self._name("else"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{otherwise}")
        self.emit(line)
        self._enter(otherwise, f"br label %{end}")
        self.emit(other_line)
        self._enter(end)

    def choose(self, condition: Vector, first: Callable[[], Vector], second: Callable[[], Vector]) -> Vector:
        """Only the one that the condition picks is computed."""
        then, otherwise, end = self._name("then"), self._name("else"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{otherwise}")
        result = self.variable(first())
        self._enter(otherwise, f"br label %{end}")
        result.set(second())
        self._enter(end)
        return result.get()

    def leave_if(self, condition: Vector, result: Vector) -> None:
        then, end = self._name("then"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{end}")
        self._enter(end, f"ret {result}")

    @contextlib.contextmanager
    def repeat(self, is_tiny: bool = False) -> Iterator[Callable[[Vector], None]]:
        """An endless loop. It yields a function that leaves the loop unless its condition holds.

        A tiny one is kept within a line of the cache, since across two it can be a third slower.
        """
        head, end, note = self._name("loop"), self._name("end"), ""
        if is_tiny:
            name = self._name("!")
            self._declarations[f'{name} = distinct !{{{name}, !{{!"llvm.loop.align", i32 64}}}}'] = None
            note = f", !llvm.loop {name}"

        def go_on_if(condition: Vector) -> None:
            body = self._name("body")
            self._enter(body, f"br {condition}, label %{body}, label %{end}")

        self._enter(head)
        yield go_on_if
        self._enter(end, f"br label %{head}{note}")

    @contextlib.contextmanager
    def true_lanes(self, mask: Vector) -> Iterator[Vector]:
        """A loop over the numbers of the lanes that are true."""
        bits = self.result(f"bitcast {mask} to i{mask.lanes}")
        wide = bits if mask.lanes == 64 else self.result(f"zext i{mask.lanes} {bits} to i64")
        left = self.variable(Vector(self, INT64, 1, wide))
        with self.repeat() as go_on_if:
            now = left.get()
            go_on_if(now != 0)
            yield self.call("llvm.cttz.i64", INT64, 1, now, "i1 true")
            left.set(now & (now - 1))

    @contextlib.contextmanager
    def count(
        self, start: Vector, stop: Vector, step: int | Vector = 1, is_tiny: bool = False
    ) -> Iterator[Vector]:
        counter = self.variable(start)
        with self.repeat(is_tiny) as go_on_if:
            index = counter.get()
            go_on_if(index < stop)
            yield index
            counter.set(self.value(INT64, 1, f"add nsw {index}, {index.coerce(step).text}"))

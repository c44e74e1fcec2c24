"""The text of one LLVM function: instructions, variables and control flow."""

import contextlib
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy

from ...graph.terms import BOOL, BYTE, FLOAT16, FLOAT32, HALF_BITS, INT32, INT64, UINT64, DType, Term
from .target import Target

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTEGER_OPCODES = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "shl": "shl",
}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"fabs", "copysign", "sqrt", "floor", "ceil", "trunc", "rint", "fma"}
_NAMES = re.compile(r"%\w+")
# Instructions that cannot fault and have no effect, so that they may run before the code that guards them.
_HARMLESS = re.compile(r"(f\w+|icmp|and|or|xor|select|bitcast) |call \w+ @llvm\.(fabs|rint|fma)\.")
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 4000}'


def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal_text(value: float, dtype: DType) -> str:
    if dtype.kind == "f":  # LLVM spells both widths as the bits of a double
        return "0x" + struct.pack(">d", dtype.type(value)).hex().upper()
    if dtype.kind == "b":
        return "true" if value else "false"
    half = 1 << 8 * dtype.itemsize - 1
    return str((int(value) + half) % (2 * half) - half)


class Vector(Term):
    """An LLVM value of one or more lanes. One lane is a plain scalar, and stretches to any width."""

    __slots__ = ("builder", "lanes", "text")

    def __init__(self, builder: "Builder", dtype: DType, lanes: int, text: str) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = lanes
        self.text = text

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def constant(self, value: float, dtype: DType | None = None) -> "Vector":
        return self.builder.literal(value, self.dtype if dtype is None else dtype)

    def splat(self, lanes: int) -> "Vector":
        if self.lanes == lanes:
            return self
        if not self.text.startswith("%"):
            return Vector(self.builder, self.dtype, lanes, f"splat ({self})")
        wide = type_name(self.dtype, lanes)
        first = self.builder.value(self.dtype, lanes, f"insertelement {wide} poison, {self}, i64 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """The lanes of `other` are numbered after our own."""
        listed = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {self if other is None else other}, <{len(picks)} x i32> <{listed}>"
        return self.builder.value(self.dtype, len(picks), text)

    def lane(self, number: "Vector") -> "Vector":
        return (
            self if self.lanes == 1 else self.builder.value(self.dtype, 1, f"extractelement {self}, {number}")
        )

    def with_lane(self, number: int, element: "Vector") -> "Vector":
        return self.builder.value(self.dtype, self.lanes, f"insertelement {self}, {element}, i64 {number}")

    def halves(self) -> tuple["Vector", "Vector"]:
        half = self.lanes // 2
        if half == 1:
            return self.lane(self.builder.literal(0)), self.lane(self.builder.literal(1))
        return self.shuffle(range(half)), self.shuffle(range(half, self.lanes))

    def any(self) -> "Vector":
        if self.lanes == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, 1, self)

    def convert(self, opcode: str, dtype: DType) -> "Vector":
        return self.builder.value(dtype, self.lanes, f"{opcode} {self} to {type_name(dtype, self.lanes)}")

    def viewed(self, dtype: DType) -> "Vector":
        """The same bytes, as lanes of another size."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.builder.value(dtype, lanes, f"bitcast {self} to {type_name(dtype, lanes)}")

    def bits(self) -> "Vector":
        return self.convert("bitcast", numpy.dtype(f"i{self.dtype.itemsize}"))

    def as_float(self) -> "Vector":
        return self.convert("bitcast", numpy.dtype(f"f{self.dtype.itemsize}"))

    @property
    def converts_halves(self) -> bool:
        return self.builder.converts_halves

    def fma(self, factor: "Vector | float", addend: "Vector | float") -> "Vector":
        """`self * factor + addend`, rounded once if the machine can. Only math functions may use it."""
        if self.builder.has_fma:
            return self.primitive("fma", self.coerce(factor), self.coerce(addend))
        return self * factor + addend

    def polynomial(self, coefficients: Sequence[float]) -> "Vector":
        """Lowest power first."""
        lowest, *rest = coefficients
        return self.polynomial(rest).fma(self, lowest) if rest else self.constant(lowest)

    def except_where(self, rare: "Vector", compute: Callable[[], "Vector"]) -> "Vector":
        """Another value in some lanes, which is computed only if there are any."""
        if (doubts := self.builder.doubts) is not None:
            doubts.set(doubts.get() | rare)
            return self
        result = self.builder.variable(self)
        with self.builder.when(rare.any(), rarely=True):
            result.set(rare.where(compute(), self))
        return result.get()

    def primitive(self, name: str, *others: "Vector") -> "Vector":
        builder, dtype = self.builder, self.dtype
        if name in builder.functions:
            return builder.functions[name](self, *others)
        lanes = max(each.lanes for each in (self, *others))
        if name == "div" and lanes > 1 and not self.is_float:
            return builder.functions["quotient"](self, *others)
        a, *rest = (each.splat(lanes) for each in (self, *others))
        if name == "select":
            return builder.value(rest[0].dtype, lanes, f"select {a}, {rest[0]}, {rest[1]}")
        if name in _INTRINSICS:
            return builder.call(f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, a, *rest)
        if name == "signbit":
            return a.bits() < 0
        if name == "from_half":
            return a.as_float().convert("fpext", FLOAT32)
        if name == "to_half":
            return a.convert("fptrunc", FLOAT16).convert("bitcast", HALF_BITS)
        if name == "count_ones":
            return builder.call(f"llvm.ctpop.{type_suffix(dtype, lanes)}", dtype, lanes, a)
        if name == "neg":
            return builder.value(dtype, lanes, f"fneg {a}") if a.is_float else 0 - a
        if name == "not":
            return a ^ -1
        result = BOOL if name in _FLOAT_PREDICATES else dtype
        return builder.value(result, lanes, f"{_opcode(name, dtype)} {a}, {rest[0].text}")

    def cast(self, dtype: DType) -> "Vector":
        source = self.dtype
        signed = source.kind == "i"
        if dtype == source:
            return self
        if dtype == BOOL:
            return self != 0
        if self.is_float:
            if dtype.kind != "f":
                return self._to_integer(dtype)
            return self.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
        if dtype.kind == "f":
            return self.convert("sitofp" if signed else "uitofp", dtype)
        if source == BOOL or dtype.itemsize > source.itemsize:
            return self.convert("sext" if signed else "zext", dtype)
        if dtype.itemsize < source.itemsize:
            return self.convert("trunc", dtype)
        return Vector(self.builder, dtype, self.lanes, self.text)

    def _to_integer(self, dtype: DType) -> "Vector":
        """Out of range LLVM gives poison. Give what x86 does: the lowest int32 or int64, cut to the dtype."""
        wide = INT32 if numpy.can_cast(dtype, INT32) else INT64
        limit = 2.0 ** (8 * wide.itemsize - 1)
        whole = self.convert("fptosi", wide)
        if self.builder.has_masks:  # which only x86 has
            whole = self.builder.value(wide, self.lanes, f"freeze {whole}").cast(dtype)
        else:
            whole = (abs(self) < limit).where(whole, -limit).cast(dtype)
        if dtype == UINT64:
            return ((self >= limit) & (self < 2 * limit)).where(self.convert("fptoui", dtype), whole)
        return whole


def _opcode(name: str, dtype: DType) -> str:
    if dtype.kind == "f":
        return _FLOAT_OPCODES.get(name) or f"fcmp {_FLOAT_PREDICATES[name]}"
    sign = "s" if dtype.kind == "i" else "u"
    by_sign = {
        "div": f"{sign}div",
        "divide_each_lane": f"{sign}div",
        "shr": "ashr" if sign == "s" else "lshr",
        "eq": "icmp eq",
        "ne": "icmp ne",
    }
    return _INTEGER_OPCODES.get(name) or by_sign.get(name) or f"icmp {sign}{name}"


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
        return self._held.get() if self._held.dtype == BOOL else self._held.get() < 0

    def set(self, value: Vector) -> None:
        self._held.set(value if self._held.dtype == BOOL else value.convert("sext", self._held.dtype))


class Builder:
    def __init__(self, target: Target, functions: Mapping[str, Callable[..., Vector]]) -> None:
        self._target = target
        self.has_fma = target.has_fma
        self.has_masks = target.has_masks
        self.masks_words = target.masks_words
        # Without the instructions LLVM would call a run-time library that we do not have.
        self.converts_halves = target.has("f16c") or target.triple.startswith(("aarch64", "arm64"))
        self._is_x86 = target.triple.startswith("x86_64")
        self.functions = functions  # the primitives that take more than an instruction
        self.doubts: Variable | None = None
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._opening: dict[
            str, str
        ] = {}  # the instructions that are run once, at the start, with their names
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
        """Call one copy of rare code, so that it is compiled once. The result is like the first operand."""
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
        is_fixed = lanes == 1 and _HARMLESS.match(text) and self._fixed.issuperset(_NAMES.findall(text))
        return Vector(self, dtype, lanes, self.once(text) if is_fixed else self.result(text))

    def once(self, text: str) -> str:
        self._fixed.add(name := self._opening.setdefault(text, self._name("%c")))
        return name

    def literal(self, value: float, dtype: DType = INT64) -> Vector:
        return Vector(self, dtype, 1, _literal_text(value, dtype))

    def literals(self, values: Sequence[float], dtype: DType) -> Vector:
        lanes = ", ".join(str(self.literal(value, dtype)) for value in values)
        return Vector(self, dtype, len(values), f"<{lanes}>")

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
        if self._is_x86:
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
    def hastily(self, lanes: int) -> Iterator[Variable]:
        """Leave out the rare cases, and only note the lanes that have met one."""
        self.doubts = self.variable(self.literal(False, BOOL), lanes)
        yield self.doubts
        self.doubts = None

    def either(self, condition: Vector, line: str, other_line: str) -> None:
        then, otherwise, end = self._name("then"), self._name("else"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{otherwise}")
        self.emit(line)
        self._enter(otherwise, f"br label %{end}")
        self.emit(other_line)
        self._enter(end)

    def leave_if(self, condition: Vector, result: Vector) -> None:
        then, end = self._name("then"), self._name("end")
        self._enter(then, f"br {condition}, label %{then}, label %{end}")
        self._enter(end, f"ret {result}")

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Vector], None]]:
        """An endless loop. It yields a function that leaves the loop unless its condition holds."""
        head, end = self._name("loop"), self._name("end")

        def go_on_if(condition: Vector) -> None:
            body = self._name("body")
            self._enter(body, f"br {condition}, label %{body}, label %{end}")

        self._enter(head)
        yield go_on_if
        self._enter(end, f"br label %{head}")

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
    def count(self, start: Vector, stop: Vector, step: int = 1) -> Iterator[Vector]:
        counter = self.variable(start)
        with self.repeat() as go_on_if:
            index = counter.get()
            go_on_if(index < stop)
            yield index
            counter.set(self.value(INT64, 1, f"add nsw {index}, {step}"))

"""From a function of numbers to the text of one that follows `_python_numbers`.

Only what is listed here is translated, and none of it has a side effect. Globals, closures and defaults are
looked up again for each call. Every number becomes an argument, so new values need no new code.
"""

import ast
import builtins
import functools
import inspect
import linecache
import math
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from ._python_numbers import BOOL, EXACT, FLOAT, INT, Unsure, require

MAX_FUNCTIONS = 32
# Compiled code cannot be interrupted, so a loop that may never end is left to Python.
MAX_TURNS = 1 << 26

_KINDS = {bool: BOOL, int: INT, float: FLOAT, numpy.float64: FLOAT}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.UAdd: "positive",
    ast.USub: "negative",
    ast.Invert: "invert",
}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_REAL = "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh fabs"

# By function: the number of arguments, and the text of a call.
_CALLS: dict[Any, tuple[int, str]] = {
    **{
        getattr(module, name): (1, f"unary(math.{name}, {{0}})")
        for module, names in ((math, f"{_REAL} erf erfc"), (numpy, _REAL))
        for name in names.split()
    },
    **{
        getattr(module, name): (2, f"binary(math.{name}, {{0}}, {{1}})")
        for module, names in ((math, "atan2 copysign pow"), (numpy, "atan2 copysign"))
        for name in names.split()
    },
    **{
        getattr(module, name): (1, f"truth(math.{name}({{0}}[1]))")
        for module in (math, numpy)
        for name in ("isnan", "isinf", "isfinite")
    },
    **dict.fromkeys((abs, numpy.absolute), (1, "absolute({0})")),
    **dict.fromkeys((int, math.trunc), (1, "to_int({0})")),
    math.floor: (1, "floor({0})"),
    math.ceil: (1, "ceil({0})"),
    round: (1, "nearest({0})"),
    float: (1, "(FLOAT, {0}[1])"),
    bool: (1, "truth({0}[1] != 0)"),
    pow: (2, "power({0}, {1})"),
    min: (2, "smaller({0}, {1})"),
    max: (2, "larger({0}, {1})"),
}


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield inner
            yield from _code_objects(inner)


def _first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@functools.lru_cache(maxsize=256)
def _definition(code: types.CodeType, filename: str) -> ast.FunctionDef | ast.Lambda | None:
    """The function's syntax tree, if its source can be found and still compiles to this code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse("".join(linecache.getlines(filename)))
            top = [each for each in module.body if _first_line(each) <= code.co_firstlineno][-1:]
            # A notebook compiles each statement by itself, which can give other code.
            trees = (module, ast.Module(top, []))
            if not any(code in _code_objects(compile(t, filename, "exec", dont_inherit=True)) for t in trees):
                return None
    except (SyntaxError, ValueError):
        return None
    found = [
        node
        for node in ast.walk(top[0])
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _first_line(node) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 else None


class Program:
    """The translated functions, and the numbers that they take as `constants`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants = [0.0]  # Numba cannot index an empty tuple
        self.names: dict[Any, str | None] = {}  # None while a function is being translated

    def constant(self, value: Any) -> str:
        kind = _KINDS.get(type(value))
        require(kind == FLOAT or (kind is not None and abs(value) < EXACT))
        self.constants.append(float(value))
        return f"({kind}, constants[{len(self.constants) - 1}])"

    def call(self, function: Any, args: Sequence[str], kwargs: dict[str, str]) -> str:
        """The text of a call of a Python function, given the text of its arguments."""
        require(type(function) is types.FunctionType and not hasattr(function, "__signature__"))
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError:
            raise Unsure from None
        if function not in self.names:
            require(len(self.names) < MAX_FUNCTIONS)
            self.names[function] = None
            self.names[function] = _Function(self, function).define(list(signature.parameters))
        require(self.names[function] is not None)  # recursion
        texts = [
            given.get(name) or self.constant(each.default) for name, each in signature.parameters.items()
        ]
        return f"{self.names[function]}({', '.join(['constants', *texts])})"


class _Function:
    def __init__(self, program: Program, function: types.FunctionType) -> None:
        self._program, self._function, self._code = program, function, function.__code__
        self._bound: set[str] = set()  # the variables that are sure to have a value here

    def define(self, parameters: list[str]) -> str:
        node = _definition(self._code, self._code.co_filename)
        unusual = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
        if node is None or self._code.co_flags & unusual:
            raise Unsure
        self._bound = set(parameters)
        body = self._block([ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body)
        name = f"function{len(self._program.lines)}"
        head = f"def {name}({', '.join(['constants', *[f'v_{each}' for each in parameters]])}):"
        self._program.lines += [head, "    turns = 0", *body, "    raise Unsure"]
        return name

    def _block(self, statements: list[ast.stmt]) -> list[str]:
        lines = [line for statement in statements for line in self._statement(statement)]
        return [f"    {line}" for line in lines or ["pass"]]

    def _branch(self, statements: list[ast.stmt]) -> tuple[list[str], set[str]]:
        """The lines of a block that may not run, and the variables that have a value after it."""
        before = set(self._bound)
        lines = self._block(statements)
        after, self._bound = self._bound, before
        return lines, after

    def _leave(self, line: str) -> list[str]:
        self._bound = set(self._code.co_varnames)  # nothing after this runs
        return [line]

    def _target(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or node.id not in self._code.co_varnames:
            raise Unsure
        self._bound.add(node.id)
        return f"v_{node.id}"

    def _loop(self, head: list[str], body: list[ast.stmt]) -> list[str]:
        return [*head, "    turns += 1", f"    require(turns < {MAX_TURNS})", *self._branch(body)[0]]

    def _statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Return(value=ast.expr() as value):
                return self._leave(f"return {self._number(value)}")
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                require(len(targets) == len(values) > 1)
                text = ", ".join(map(self._number, values))
                return [f"{', '.join(map(self._target, targets))} = {text}"]
            case ast.Assign(targets=targets, value=value):
                text = self._number(value)
                return [" = ".join([*map(self._target, targets), text])]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self._statement(ast.Assign([target], value))
            case ast.AugAssign(target=target, op=op, value=value):
                return self._statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.If(test=test, body=body, orelse=orelse):
                head = f"if {self._test(test)}:"
                (yes, bound_if_so), (no, bound_if_not) = self._branch(body), self._branch(orelse)
                self._bound = bound_if_so & bound_if_not
                return [head, *yes, "else:", *no]
            case ast.While(test=test, body=body, orelse=[]):
                return self._loop([f"while {self._test(test)}:"], body)
            case ast.For(target=target, iter=ast.Call(func=callee, args=args, keywords=[]), orelse=[]):
                require(self._lookup(callee) is range and 0 < len(args) < 4)
                limits = ", ".join([f"integer({self._number(each)})" for each in args])
                before, turn = set(self._bound), f"turn{node.lineno}"
                head_lines = [
                    f"for {turn} in range({limits}):",
                    f"    {self._target(target)} = INT, float({turn})",
                ]
                lines, self._bound = self._loop(head_lines, node.body), before
                return lines
            case ast.Break() | ast.Continue():
                return self._leave(ast.unparse(node))
            case ast.Raise():
                return self._leave("require(False)")
            case ast.Assert(test=test):
                return [f"require({self._test(test)})"]
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                return []
        raise Unsure

    def _lookup(self, node: ast.expr) -> Any:
        """What a global, a variable of an enclosing function or an attribute of a module is now."""
        try:
            if isinstance(node, ast.Attribute):
                module = self._lookup(node.value)
                require(isinstance(module, types.ModuleType))
                return getattr(module, node.attr)
            if not isinstance(node, ast.Name) or node.id in self._code.co_varnames + self._code.co_cellvars:
                raise Unsure
            if cell := dict(zip(self._code.co_freevars, self._function.__closure__ or ())).get(node.id):
                return cell.cell_contents
            names = self._function.__globals__
            return names[node.id] if node.id in names else getattr(builtins, node.id)
        except (AttributeError, ValueError):
            raise Unsure from None

    def _test(self, node: ast.expr) -> str:
        return f"{self._number(node)}[1] != 0"

    def _number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=constant):
                return self._program.constant(constant)
            case ast.Name(id=name) if name in self._bound:
                return f"v_{name}"
            case ast.Name() | ast.Attribute():
                return self._program.constant(self._lookup(node))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return f"{_OPERATORS[type(op)]}({self._number(left)}, {self._number(right)})"
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return f"truth({self._number(operand)}[1] == 0)"
            case ast.UnaryOp(op=sign, operand=operand):
                return f"{_OPERATORS[type(sign)]}({self._number(operand)})"
            case ast.Compare(left=left, ops=ops, comparators=others) if _COMPARISONS.keys() >= {
                *map(type, ops)
            }:
                links = [
                    f"{_COMPARISONS[type(op)]} {self._number(other)}[1]" for op, other in zip(ops, others)
                ]
                return f"truth({self._number(left)}[1] {' '.join(links)})"
            case ast.BoolOp(op=join, values=[first, *others]):
                kept, decides = self._number(first), "!=" if isinstance(join, ast.Or) else "=="
                rest = self._number(ast.BoolOp(join, others) if len(others) > 1 else others[0])
                return f"({kept} if {kept}[1] {decides} 0 else {rest})"
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return f"({self._number(body)} if {self._test(test)} else {self._number(orelse)})"
            case ast.Call(func=callee, args=args, keywords=keywords):
                named = {each.arg or "": self._number(each.value) for each in keywords}
                return self._call(self._lookup(callee), list(map(self._number, args)), named)
        raise Unsure

    def _call(self, callee: Any, args: list[str], kwargs: dict[str, str]) -> str:
        if isinstance(callee, numpy.ufunc):
            callee = getattr(callee, "_ufunc", callee)
        known = next((row for function, row in _CALLS.items() if function is callee), None)
        if known is None:
            return self._program.call(callee, args, kwargs)
        count, text = known
        if callee in (min, max) and len(args) > count:
            args = [self._call(callee, args[:-1], {}), args[-1]]
        require(len(args) == count and not kwargs)
        return text.format(*args)

"""
Scalars and vectors in WGSL.

An f16 computes as f32, which is wide enough to round it correctly. A 64-bit value is two words
that can be moved but not computed with.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from vyreir.dialect.literals import Number, float_to_bits, format_number
from vyreir.dialect.types import F16, F32, I1, SI32, UI32, ValueType
from vyreir.formats.source_text.arithmetic import (
    Arithmetic,
    Lacking,
    division_is_plain,
    is_subnormal,
)
from vyreir.formats.source_text.expressions import (
    LOGIC_SYMBOLS,
    SYMBOLS,
    Expr,
    Operand,
    binary,
    call,
    literal,
    member,
    name,
    unary,
)
from vyreir.formats.source_text.names import HELPER_PREFIX
from vyreir.formats.wgsl.library import LIBRARY

ZERO = name(f"{HELPER_PREFIX}zero")
"""A `u32` that is 0 whenever the shader runs. An entry point that uses it declares it."""

_SCALARS = {I1: "bool", UI32: "u32", SI32: "i32", F16: "f16", F32: "f32"}
_BUILT_IN = {
    "popcount": "countOneBits",
    "clz": "countLeadingZeros",
    "ctz": "countTrailingZeros",
    "reverse_bits": "reverseBits",
    "round_even": "round",
    **{kind: kind for kind in ("min", "max", "abs")},
}


class WgslArithmetic(Arithmetic):
    def __init__(self) -> None:
        super().__init__()
        self.extensions: set[str] = set()
        self._from_library: set[str] = set()
        self._floats: dict[str, float] = {}
        """The number that each float literal stands for."""

    def type_name(self, type: ValueType) -> str:
        if type.scalar not in _SCALARS and type.bits != 64:
            raise Lacking(f"WGSL has no {type.scalar} type")
        if type.scalar is F16:
            self.extensions.add("f16")
        scalar = _SCALARS.get(type.scalar, "vec2<u32>")
        if type.width == 1:
            return scalar
        return f"vec{type.width}<{scalar}>" if is_vec(type) else f"array<{scalar}, {type.width}>"

    def function(self, stem: str, result: ValueType, parameters: str, *body: str) -> str:
        head = f"fn @@({parameters}) -> {self.type_name(result)} {{"
        return self.define(stem, "\n".join([head, *(f"  {line}" for line in body), "}"]))

    def library(self, stem: str, *args: Expr) -> Expr:
        if stem not in self._from_library:
            self._from_library.add(stem)
            for used in re.findall(rf"{HELPER_PREFIX}(\w+)", LIBRARY[stem]):
                if used in LIBRARY:
                    self.library(used)
            self.define(stem, LIBRARY[stem])
        return call(HELPER_PREFIX + stem, *args)

    def at_run_time(self, value: Expr, type: ValueType) -> Expr:
        """WGSL folds literals, and there refuses an overflow or an index that is out of range."""
        parameter = f"x: {self.type_name(type)}"
        return call(self.function(_stem(type), type, parameter, "return x;"), value)

    def _computable(self, what: str, args: Sequence[Operand]) -> list[Operand]:
        first, *others = args
        self.type_name(first.type)
        if first.type.bits == 64:
            raise Lacking(
                f"WGSL has no {first.type} type, so there is no '{what}' on it",
                "64-bit values can only be loaded, stored and selected",
            )
        if all(arg.expr.is_literal for arg in args):
            first = first._replace(expr=self.at_run_time(first.expr, first.type))
        return [first, *others]

    def literal(self, number: Number, type: ValueType) -> Expr:
        own = self.type_name(type)
        if type is I1:
            return literal("true" if number else "false")
        if type.bits == 64:
            bits = float_to_bits(number, type) if type.is_float else int(number) % (1 << 64)
            return literal(f"{own}(0x{bits & UI32.maximum:X}u, 0x{bits >> 32:X}u)")
        if type is UI32:
            return literal(f"0x{number:X}u" if number >= 1 << 24 else f"{number}u")
        if type is SI32:
            return literal(f"i32({number})" if number == type.minimum else f"{number}i")
        written = self._float_literal(number, type)
        self._floats[self._widen(written, type).text] = number
        return written

    def _float_literal(self, number: float, type: ValueType) -> Expr:
        is_minus_zero = number == 0 and math.copysign(1, number) < 0
        if not math.isfinite(number) or is_subnormal(number, type) or is_minus_zero:
            wide = self.library("from_bits", literal(f"0x{float_to_bits(number, F32):X}u"))
            return self._narrow(wide, type)._replace(is_simple=True)
        # The shortest digits of the largest float lie above it, where WGSL does not round.
        text = repr(float(number)) if abs(number) > 3e38 else format_number(number, type)
        return literal(text + ("h" if type is F16 else "f"))

    def _widen(self, value: Expr, type: ValueType) -> Expr:
        return call("f32", value) if type is F16 else value

    def _narrow(self, value: Expr, type: ValueType) -> Expr:
        return call(self.type_name(F16), value) if type is F16 else value

    def exact(self, value: Expr, type: ValueType) -> Expr:
        """The same float, hidden from a compiler that would fuse or reorder what uses it."""
        return self._narrow(self.library("exact", self._widen(value, type), ZERO), type)

    def apply(self, kind: str, args: Sequence[Operand]) -> Expr:
        args = self._computable(f"vyre.{kind}", args)
        type, first = args[0].type, args[0].expr
        if type is I1:
            if kind == "not":
                return unary("!", first)
            return binary(first, LOGIC_SYMBOLS[kind], args[1].expr)
        if not type.is_float:
            return self._integer(kind, args)
        result = self._float(kind, [self._widen(arg.expr, type) for arg in args], type)
        return result if kind.startswith("is_") else self._narrow(result, type)

    def _float(self, kind: str, args: list[Expr], type: ValueType) -> Expr:
        if kind == "erf":
            raise Lacking("WGSL has no function for 'vyre.erf'")
        if kind in ("add", "sub", "mul", "div"):
            a, b = (self.exact(x, F32) if self._tempts(kind, x) else x for x in args)
            if kind in ("sub", "div") and a == b:
                a = self.exact(a, F32)  # `x - x` is not 0 for every float.
            return binary(a, SYMBOLS[kind], b)
        if kind == "rsqrt":
            root = self._widen(self._narrow(call("sqrt", *args), type), type)
            return binary(self.literal(1, F32), "/", self.exact(root, F32))
        if kind == "fma" and type is F16:
            return self.library("fma_f16", *args, ZERO)
        if kind in LIBRARY:
            return self.library(kind, *args)
        return call(_BUILT_IN.get(kind, kind), *args)

    def _tempts(self, kind: str, arg: Expr) -> bool:
        """Whether it is a constant that a compiler would drop, as in `x + 0`, or invert."""
        number = self._floats.get(arg.text)
        return number is not None and (kind == "div" or number == 0 or not math.isfinite(number))

    def _integer(self, kind: str, args: Sequence[Operand]) -> Expr:
        type, values = args[0].type, [arg.expr for arg in args]
        if kind in _BUILT_IN:
            return call(_BUILT_IN[kind], *values)
        if kind == "not":
            return unary("~", values[0])
        if kind == "neg":
            return binary(self.zero(type), "-", values[0])
        if kind in ("shl", "shr"):
            count = self.shift_count(args[1])
            return binary(values[0], SYMBOLS[kind], count if type is UI32 else call("u32", count))
        if kind in ("rotl", "rotr") and type is SI32:
            return call("i32", self.library(f"{kind}_u32", *(call("u32", each) for each in values)))
        if kind == "rem" and type is UI32:
            # WGSL gives 0 for a remainder by zero, unless it sees that the divisor is zero.
            is_zero = values[1].is_literal and args[1].may_be(0)
            return binary(
                values[0], "%", self.at_run_time(values[1], type) if is_zero else values[1]
            )
        is_plain = {
            "div": division_is_plain(*args),
            "rem": args[0].low >= 0 and args[1].low > 0,
        }.get(kind, kind in SYMBOLS)
        if is_plain:
            return binary(values[0], SYMBOLS[kind], values[1])
        return self.library(f"{kind}_{self.type_name(type)}", *values)

    def compare(self, predicate: str, lhs: Operand, rhs: Operand) -> Expr:
        left, right = (arg.expr for arg in self._computable("vyre.cmp", [lhs, rhs]))
        if lhs.type is I1 and predicate not in ("eq", "ne"):
            left, right = call("u32", left), call("u32", right)
        if lhs.type.is_float and predicate == "ne":
            return unary("!", binary(left, "==", right))  # `!=` may be false for a NaN.
        return binary(left, SYMBOLS[predicate], right)

    def select(self, condition: Expr, if_true: Expr, if_false: Expr, type: ValueType) -> Expr:
        if condition.is_literal:
            condition = self.at_run_time(condition, I1)
        if type.width == 1 or is_vec(type):
            return call("select", if_false, if_true, condition)
        own = self.type_name(type)
        body = ("if (condition) { return if_true; }", "return if_false;")
        parameters = f"if_false: {own}, if_true: {own}, condition: bool"
        helper = self.function(f"select_{_stem(type)}", type, parameters, *body)
        return call(helper, if_false, if_true, condition)

    def cast(self, value: Operand, type: ValueType) -> Expr:
        source = value.type
        if source is type:
            return value.expr
        self._computable("vyre.cast", [Operand.of(value.expr._replace(is_literal=False), type)])
        expr = self._computable("vyre.cast", [value])[0].expr
        if type is I1:
            return self.compare(
                "ne", Operand.of(expr, source), Operand.of(self.zero(source), source)
            )
        if source.is_float and type.is_integer:
            return self.library(f"to_{self.type_name(type)}", self._widen(expr, source))
        if type is F16 and source is not F32:
            expr = call("f32", expr)
        return call(self.type_name(type), expr)

    def bitcast(self, value: Expr, source: ValueType, type: ValueType) -> Expr:
        own, other = self.type_name(type), self.type_name(source)
        if own == other:
            return value
        if value.is_literal:
            value = self.at_run_time(value, source)
        if source.bits == type.bits:
            return call(f"bitcast<{own}>", value)
        whole = self._from_words(self._words(name("x"), source), type)
        stem = f"{_stem(source)}_as_{_stem(type)}"
        return call(self.function(stem, type, f"x: {other}", f"return {whole};"), value)

    def _words(self, value: Expr, type: ValueType) -> list[Expr]:
        parts = [value]
        if type.width > 1:
            parts = [self.element(value, type, at) for at in range(type.width)]
        if type.bits == 64:
            return [member(part, half) for part in parts for half in (".x", ".y")]
        if type.bits == 32:
            return [self.bitcast(part, type.scalar, UI32) for part in parts]
        wide = [self._widen(part, F16) for part in parts]
        pairs = zip(wide[::2], wide[1::2], strict=True)
        return [call("pack2x16float", call("vec2<f32>", *pair)) for pair in pairs]

    def _from_words(self, words: list[Expr], type: ValueType) -> Expr:
        if type.bits == 64:
            parts = [call("vec2<u32>", *pair) for pair in zip(words[::2], words[1::2], strict=True)]
        elif type.bits == 32:
            parts = [self.bitcast(word, UI32, type.scalar) for word in words]
        else:
            pairs = [call("unpack2x16float", word) for word in words]
            parts = [
                self._narrow(member(pair, half), F16) for pair in pairs for half in (".x", ".y")
            ]
        return parts[0] if type.width == 1 else self.pack(parts, type)

    def element(self, vector: Expr, type: ValueType, position: int) -> Expr:
        part = member(vector, f".{'xyzw'[position]}" if is_vec(type) else f"[{position}]")
        return part._replace(is_literal=vector.is_literal)

    def pack(self, elements: Sequence[Expr], type: ValueType) -> Expr:
        is_literal = all(element.is_literal for element in elements)
        return call(self.type_name(type), *elements)._replace(is_literal=is_literal)

    def zero(self, type: ValueType) -> Expr:
        return self.literal(0, type) if type.width == 1 else literal(f"{self.type_name(type)}()")

    def flush(self, value: Expr, type: ValueType) -> Expr:
        self._computable("flush_subnormals", [Operand.of(value._replace(is_literal=False), type)])
        return self.library("flush_f16" if type is F16 else "flush", value)

    def advance(self, counter: Expr, step: Expr, upper: Expr, type: ValueType) -> Expr:
        return self.library(f"next_{self.type_name(type)}", counter, step, upper)


def is_vec(vector: ValueType) -> bool:
    """Whether a vector is one of WGSL's. The others are arrays."""
    return vector.width <= 4 and vector.bits <= 32


def _stem(type: ValueType) -> str:
    return type.name if type.width == 1 else f"{type.scalar.name}x{type.width}"

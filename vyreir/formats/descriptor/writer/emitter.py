"""Builds a descriptor's bodies, and the scalar ops that it lacks out of those that it has."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from vyreir.dialect.literals import Number, format_number
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import F32, I1, SI32, UI32, ValueType
from vyreir.formats.descriptor.vocabulary import BINARY, PREDICATES, UNARY, VALUE_TYPES

Json = dict[str, Any]

TYPE_NAMES = {type: name for name, type in VALUE_TYPES.items()}
_BINARY = {ours: theirs for theirs, ours in BINARY.items()}
_UNARY = {ours: theirs for theirs, ours in UNARY.items()}
_PREDICATES = {ours: theirs for theirs, ours in PREDICATES.items()}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Ne"}
_UNSIGNED_ONLY = ("rotl", "rotr", "popcount", "clz", "ctz", "reverse_bits")


@dataclass
class Body:
    ops: list[Json] = field(default_factory=list)
    children: list[Body] = field(default_factory=list)
    literals: list[Json] = field(default_factory=list)


class Emitter:
    """Values are ids, which ascend in the order of execution."""

    def __init__(self) -> None:
        self.body = Body()
        self._ids = 0

    def effect(self, kind: str | Json, *operands: int) -> None:
        self.body.ops.append({"kind": kind, "operands": list(operands), "result": None})

    def value(self, kind: str | Json, *operands: int) -> int:
        self.body.ops.append({"kind": kind, "operands": list(operands), "result": self._ids})
        self._ids += 1
        return self._ids - 1

    @contextmanager
    def child(self) -> Iterator[int]:
        """Fill a new child body; its index comes back."""
        outer, self.body = self.body, Body()
        outer.children.append(self.body)
        yield len(outer.children) - 1
        self.body = outer

    def literal(self, number: Number, type: ValueType = UI32) -> int:
        entry: Number | None = bool(number) if type is I1 else number
        if type is F32:
            # The pool's only value that is not finite is null, for negative infinity.
            if math.isnan(number):
                return self.binary("Div", self.literal(0.0, F32), self.literal(0.0, F32))
            if number == math.inf:
                return self.unary("Negate", self.literal(-math.inf, F32))
            entry = None if number == -math.inf else float(format_number(number, F32))
        self.body.literals.append({TYPE_NAMES[type]: entry})
        return self.value("Literal", len(self.body.literals) - 1)

    def binary(self, name: str, lhs: int, rhs: int) -> int:
        return self.value({"BinOpKind": name}, lhs, rhs)

    def unary(self, name: str, value: int) -> int:
        return self.value({"UnOpKind": name}, value)

    def select(self, condition: int, if_true: int, if_false: int) -> int:
        return self.value("Select", condition, if_true, if_false)

    def cast(self, value: int, source: ValueType, target: ValueType) -> int:
        if source is target:
            return value
        return self.value({"Cast": {"target": TYPE_NAMES[target]}}, value)

    def compare(self, predicate: str, type: ValueType, lhs: int, rhs: int) -> int:
        if type is I1 and predicate not in ("eq", "ne"):
            lhs, rhs = self.cast(lhs, I1, UI32), self.cast(rhs, I1, UI32)
        return self.binary(_PREDICATES[predicate], lhs, rhs)

    def apply(self, kind: str, type: ValueType, args: Sequence[int], last: Number | None) -> int:
        """An elementwise op on scalars. `last` is the last operand's value, if that is known."""
        if type is I1:
            if kind == "not":
                return self.unary("LogicalNot", *args)
            return self.binary(_LOGICAL[kind], *args)
        if type is SI32 and kind in _UNSIGNED_ONLY:
            words = [self.cast(arg, SI32, UI32) for arg in args]
            return self.cast(self.apply(kind, UI32, words, last), UI32, SI32)
        if type is SI32 and kind in ("div", "rem") and last in (None, 0, -1):
            return self._signed_division(kind, *args)
        if type.is_integer and kind == "abs":
            negated = self.unary("Negate", args[0]) if type is SI32 else args[0]
            return self.binary("Max", args[0], negated)
        if kind == "mul_high":
            return self.binary("MulHigh", *args) if type is UI32 else self._signed_high(*args)
        if kind == "fma":
            return self.value("Fma", *args)
        if kind in _UNARY:
            return self.unary(_UNARY[kind], *args)
        if kind in _BINARY and not (kind == "rem" and type is F32):
            return self.binary(_BINARY[kind], *args)
        raise Invalid(f"it has no such op on {type}")

    def _signed_division(self, kind: str, lhs: int, rhs: int) -> int:
        """vyre-lower fails on a zero divisor, and on the minimum divided by -1."""
        minus_one = self.literal(-1, SI32)
        by_zero = self.binary("Eq", rhs, self.literal(0, SI32))
        by_minus_one = self.binary("Eq", rhs, minus_one)
        divisor = self.select(self.binary("Or", by_zero, by_minus_one), self.literal(1, SI32), rhs)
        result = self.binary(_BINARY[kind], lhs, divisor)
        if kind == "rem":
            return result
        signed = self.select(by_minus_one, self.unary("Negate", lhs), result)
        return self.select(by_zero, minus_one, signed)

    def _signed_high(self, lhs: int, rhs: int) -> int:
        """A negative factor, read as unsigned, adds the other factor to the upper half."""
        unsigned = self.binary("MulHigh", self.cast(lhs, SI32, UI32), self.cast(rhs, SI32, UI32))
        high, top_bit = self.cast(unsigned, UI32, SI32), self.literal(31, SI32)
        for factor, other in ((lhs, rhs), (rhs, lhs)):
            excess = self.binary("BitAnd", self.binary("Shr", factor, top_bit), other)
            high = self.binary("Sub", high, excess)
        return high

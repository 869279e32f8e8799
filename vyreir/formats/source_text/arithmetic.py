"""What a language must say about scalars, and the proofs that let it say so plainly."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from textwrap import dedent

from vyreir.dialect.literals import Number, float_to_bits
from vyreir.dialect.types import BF16, F16, F32, F64, ValueType
from vyreir.formats.source_text.expressions import Expr, Operand, binary
from vyreir.formats.source_text.names import HELPER_PREFIX

FRACTION_BITS = {F16: 10, BF16: 7, F32: 23, F64: 52}


class Lacking(Exception):
    """The language cannot say this. The walk adds the op's location."""

    def __init__(self, message: str, help: str | None = None) -> None:
        self.message, self.help = message, help


class Arithmetic(ABC):
    """Writes the expressions of one file, and collects the helper functions that they call."""

    def __init__(self) -> None:
        self.helpers: dict[str, None] = {}
        """Definitions, each after those that it uses."""

    def define(self, stem: str, definition: str) -> str:
        """The name of a helper. `@@` stands for that name in its definition."""
        name = HELPER_PREFIX + stem
        self.helpers[dedent(definition).strip().replace("@@", name)] = None
        return name

    @abstractmethod
    def type_name(self, type: ValueType) -> str: ...

    @abstractmethod
    def literal(self, number: Number, type: ValueType) -> Expr: ...

    @abstractmethod
    def apply(self, kind: str, args: Sequence[Operand]) -> Expr:
        """An elementwise op on scalars."""

    @abstractmethod
    def compare(self, predicate: str, lhs: Operand, rhs: Operand) -> Expr: ...

    @abstractmethod
    def select(self, condition: Expr, if_true: Expr, if_false: Expr, type: ValueType) -> Expr: ...

    @abstractmethod
    def cast(self, value: Operand, type: ValueType) -> Expr:
        """Of a scalar."""

    @abstractmethod
    def bitcast(self, value: Expr, source: ValueType, type: ValueType) -> Expr: ...

    @abstractmethod
    def element(self, vector: Expr, type: ValueType, position: int) -> Expr: ...

    @abstractmethod
    def pack(self, elements: Sequence[Expr], type: ValueType) -> Expr: ...

    @abstractmethod
    def flush(self, value: Expr, type: ValueType) -> Expr:
        """A scalar float with a subnormal made zero and a NaN made canonical."""

    @abstractmethod
    def advance(self, counter: Expr, step: Expr, upper: Expr, type: ValueType) -> Expr:
        """The counter's next value, or `upper` if that is less."""

    def zero(self, type: ValueType) -> Expr:
        zero = self.literal(0, type.scalar)
        return zero if type.width == 1 else self.pack([zero] * type.width, type)

    def shift_count(self, count: Operand) -> Expr:
        """Modulo the width of its type."""
        most = count.type.bits - 1
        if count.lies_in(0, most):
            return count.expr
        if count.expr.is_literal and count.low == count.high:
            return self.literal(count.low & most, count.type)
        return binary(count.expr, "&", self.literal(most, count.type))


def division_is_plain(dividend: Operand, divisor: Operand) -> bool:
    """Whether it is proved to be neither by zero nor of the least integer by -1."""
    return not divisor.may_be(0) and not (
        divisor.may_be(-1) and dividend.may_be(dividend.type.minimum)
    )


def float_masks(type: ValueType) -> tuple[int, int, int]:
    """
    The bits of the sign, of infinity and of the canonical NaN.

    >>> [hex(mask) for mask in float_masks(F32)]
    ['0x80000000', '0x7f800000', '0x7fc00000']
    """
    infinity = float_to_bits(math.inf, type)
    return 1 << type.bits - 1, infinity, infinity | 1 << FRACTION_BITS[type] - 1


def is_subnormal(number: float, type: ValueType) -> bool:
    return number != 0 and not float_to_bits(number, type) & float_masks(type)[1]


def flushed(number: float, type: ValueType) -> float:
    if math.isnan(number):
        return math.nan
    return math.copysign(0.0, number) if is_subnormal(number, type) else number

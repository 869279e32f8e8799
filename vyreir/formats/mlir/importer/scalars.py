"""
MLIR's scalars as ours. A signless integer takes whichever signedness its last op needed.

An `index` has 64 bits, which few kernels use. Each is kept with the interval that it lies in, and
is computed in 32 bits where that gives the same answer. An address needs only the low word, since
MLIR's accesses are in range; the 64-bit twin that nothing reads is erased afterwards.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from vyreir.dialect.builder import Builder
from vyreir.dialect.literals import Number, float_to_bits
from vyreir.dialect.navigation import set_name
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops import ExtractOp, constant_of
from vyreir.dialect.types import I1, SI32, SI64, UI8, UI32, UI64, ValueType, integer_type, type_of

Interval = tuple[int, int]
ANY: Interval = SI64.minimum, SI64.maximum

_MODULAR = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


@dataclass(frozen=True, eq=False)
class Index:
    """A value of MLIR's type `index`, which lies from `least` to `most`."""

    low: SSAValue
    """The low word, as ui32."""
    least: int
    most: int
    wide: SSAValue | None = None
    """The whole value as si64, unless the low word says it all."""

    @property
    def known(self) -> int | None:
        return self.least if self.least == self.most else None

    def fits(self, type: ValueType) -> bool:
        return type.minimum <= self.least and self.most <= type.maximum


Scalar = SSAValue | Index


def as_index(value: object) -> Index:
    if not isinstance(value, Index):
        raise Invalid("expected an index")
    return value


def as_plain(value: object) -> SSAValue:
    if not isinstance(value, SSAValue):
        raise Invalid("expected an integer or a float")
    return value


def narrowest(*indices: Index, signed: bool = True) -> ValueType:
    """The type in which these compare and divide as they do in 64 bits."""
    if all(index.fits(UI32) for index in indices):
        return UI32
    if signed and all(index.fits(SI32) and index.least > SI32.minimum for index in indices):
        return SI32
    return SI64 if signed else UI64


class Scalars:
    """Arithmetic on scalars. Constants are made once, by `pool`, ahead of the kernel's body."""

    def __init__(self, builder: Builder, pool: Builder) -> None:
        self.builder = builder
        self._pool = pool
        self._constants: dict[tuple[int, ValueType], SSAValue] = {}
        self._zeros: dict[SSAValue, int] = {}
        self._as_index: dict[SSAValue, Index] = {}
        """Integers that hold an index whole, so that a cast back keeps its interval."""

    def const(self, number: Number, type: ValueType = UI32) -> SSAValue:
        key = float_to_bits(number, type) if type.is_float else type.wrap(int(number)), type
        if key not in self._constants:
            self._pool.location = self.builder.location
            value = self._constants[key] = self._pool.const(number, type)
            if type.is_integer:
                set_name(value, f"c{key[0]}" + ("" if type is UI32 else f".{type}"))
                self._zeros[value] = (key[0] & -key[0]).bit_length() - 1 if key[0] else 64
        return self._constants[key]

    def like(self, model: Scalar, number: int) -> Scalar:
        """A constant of the model's type."""
        return (
            self.index(number) if isinstance(model, Index) else self.const(number, type_of(model))
        )

    def zeros(self, value: SSAValue) -> int:
        """How many low bits are known to be zero."""
        return self._zeros.get(value, 0)

    def inherit_zeros(self, value: SSAValue, *sources: SSAValue) -> None:
        self._zeros[value] = min(map(self.zeros, sources))

    def apply(self, kind: str, *args: SSAValue) -> SSAValue:
        result, zeros = self.builder.apply(kind, *args), [self.zeros(arg) for arg in args]
        if kind in ("add", "sub", "or", "xor", "min", "max"):
            self._zeros[result] = min(zeros)
        elif kind in ("mul", "and"):
            self._zeros[result] = min(sum(zeros), 64) if kind == "mul" else max(zeros)
        elif kind == "shl":
            self._zeros[result] = zeros[0] + int(constant_of(args[1]) or 0) % type_of(result).bits
        return result

    def cast(self, value: SSAValue, type: ValueType) -> SSAValue:
        """Our own cast, which extends by the source's signedness."""
        source = type_of(value)
        if source is type or source.is_float or not type.is_integer:
            return self.builder.cast(value, type)
        if (known := constant_of(value)) is not None:
            return self.const(known, type)
        result = self.builder.cast(value, type)
        self.inherit_zeros(result, value)
        return result

    def read_as(self, value: SSAValue, signed: bool) -> SSAValue:
        """The same bits with this signedness. An i1 widens, and true is -1 when signed."""
        source = type_of(value)
        if source.is_float:
            raise Invalid(f"expected an integer, found {source}")
        if source is not I1:
            return self.cast(value, integer_type(source.bits, signed))
        widened = self.cast(value, integer_type(UI8.bits, signed))
        return self.apply("neg", widened) if signed else widened

    def truncate(self, value: SSAValue, type: ValueType) -> SSAValue:
        if type is I1 and type_of(value) is not I1:
            value = self.apply("and", value, self.const(1, type_of(value)))
        return self.cast(value, type)

    def agreeing(self, *values: SSAValue) -> list[SSAValue]:
        """With the signedness of the first that is no constant."""
        type = type_of(next((each for each in values if constant_of(each) is None), values[0]))
        return [self.retyped(value, type) for value in values]

    def retyped(self, value: Scalar, type: ValueType) -> SSAValue:
        """A value as `type`, which for an index must hold it and otherwise has the same bits."""
        if isinstance(value, Index):
            if value.known is not None:
                return self.const(value.known, type)
            if type.bits <= 32 or value.fits(UI32):
                return self.cast(value.low, type)
            return self.cast(value.wide or self.cast(value.low, SI32), type)
        source = type_of(value)
        if source is not type and not (
            source.is_integer and type.is_integer and source.bits == type.bits
        ):
            raise Invalid(f"expected {type}, found {source}")
        return self.cast(value, type)

    def packed(self, elements: Sequence[SSAValue]) -> SSAValue:
        """One value for these scalars, which may be a vector that was only taken apart."""
        parts = [each.owner for each in elements if isinstance(each.owner, ExtractOp)]
        if parts and len(parts) == len(elements) == type_of(whole := parts[0].vector).width:
            found = [(part.vector, part.position.value.data) for part in parts]
            if found == [(whole, n) for n in range(len(parts))]:
                return whole
        return self.builder.pack(elements) if len(elements) > 1 else elements[0]

    def index(self, number: int) -> Index:
        number = SI64.wrap(number)
        return Index(self.const(number), number, number)

    def index_of(self, value: SSAValue, interval: Interval | None = None) -> Index:
        """An integer, extended by its own signedness."""
        type = type_of(value)
        if (known := constant_of(value)) is not None:
            return self.index(int(known))
        least, most = interval or (ANY if type is UI64 else (type.minimum, type.maximum))
        wide = self.cast(value, SI64) if type.bits == 64 else None
        if wide is None:
            least, most = max(least, type.minimum), min(most, type.maximum)
        return Index(self.cast(value, UI32), least, max(least, most), wide)

    def to_index(self, value: SSAValue, signed: bool) -> Index:
        return self._as_index.get(value) or self.index_of(self.read_as(value, signed))

    def from_index(self, index: Index, type: ValueType) -> SSAValue:
        value = self.truncate(self.retyped(index, type if type.bits > 32 else UI32), type)
        if type is UI32 and index.least >= 0 and index.fits(SI32) and value is index.low:
            self._as_index[value] = index
        return value

    def binary(self, kind: str, lhs: Scalar, rhs: Scalar, signed: bool | None = None) -> Scalar:
        """`signed` is None where the signedness makes no difference."""
        if isinstance(lhs, Index):
            return self.on_indices(kind, lhs, as_index(rhs), bool(signed))
        type, args = type_of(lhs), self.agreeing(lhs, as_plain(rhs))
        if signed is not None or (type is I1 and kind not in ("and", "or", "xor")):
            args = [self.read_as(arg, bool(signed)) for arg in args]
        result = self.apply(kind, *args)
        return self.truncate(result, I1) if type is I1 else result

    def on_indices(self, kind: str, lhs: Index, rhs: Index, signed: bool = True) -> Index:
        if kind in _MODULAR and lhs.known is not None and rhs.known is not None:
            return self.index(_MODULAR[kind](lhs.known, rhs.known))
        if (kind, lhs.known) in (("add", 0), ("mul", 1)):
            return rhs
        if (kind, rhs.known) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1)):
            return lhs
        least, most = _interval(kind, lhs, rhs, signed)
        if least == most:
            return self.index(least)
        shifts_far = kind in ("shl", "shr") and not 0 <= rhs.least <= rhs.most < 32
        if kind in _MODULAR or (kind == "shl" and not shifts_far):
            result = Index(self.apply(kind, lhs.low, rhs.low), least, most)
            if result.fits(UI32) or result.fits(SI32):
                return result
            wide = self.apply(kind, self.retyped(lhs, SI64), self.retyped(rhs, SI64))
            return Index(result.low, least, most, wide)
        type = integer_type(64, signed) if shifts_far else narrowest(lhs, rhs, signed=signed)
        value = self.apply(kind, self.retyped(lhs, type), self.retyped(rhs, type))
        return self.index_of(value, (least, most))

    def compare(self, predicate: str, lhs: Scalar, rhs: Scalar, signed: bool | None) -> SSAValue:
        if isinstance(lhs, Index):
            rhs = as_index(rhs)
            if predicate == "lt" and signed and (lhs.most < rhs.least or lhs.least >= rhs.most):
                return self.const(lhs.most < rhs.least, I1)
            type = narrowest(lhs, rhs, signed=signed is not False)
            return self.builder.cmp(predicate, self.retyped(lhs, type), self.retyped(rhs, type))
        args = self.agreeing(lhs, as_plain(rhs))
        if signed is not None:
            args = [self.read_as(arg, signed) for arg in args]
        return self.builder.cmp(predicate, *args)

    def both(self, first: SSAValue, second: SSAValue) -> SSAValue:
        """Logical and, which a known operand removes."""
        for one, other in ((first, second), (second, first)):
            if (known := constant_of(one)) is not None:
                return other if known else one
        return self.apply("and", first, second)

    def select(self, condition: SSAValue, if_true: Scalar, if_false: Scalar) -> Scalar:
        if (known := constant_of(condition)) is not None:
            return if_true if known else if_false
        type, rebuild = self.meeting(if_true, if_false)
        arms = self.retyped(if_true, type), self.retyped(if_false, type)
        return rebuild(self.builder.select(condition, *arms))

    def meeting(self, one: Scalar, other: Scalar) -> tuple[ValueType, Callable[[SSAValue], Scalar]]:
        """A type for a value that is one or the other, and the way back from it."""
        if not isinstance(one, Index):
            return type_of(as_plain(other) if constant_of(one) is not None else one), lambda v: v
        other = as_index(other)
        interval = min(one.least, other.least), max(one.most, other.most)
        lows = one.low, other.low

        def rebuild(value: SSAValue) -> Index:
            self.inherit_zeros(value, *lows)
            return self.index_of(value, interval)

        return narrowest(one, other), rebuild

    def rounded_division(self, lhs: Scalar, rhs: Scalar, up: bool, signed: bool = True) -> Scalar:
        """Toward positive or negative infinity."""
        natural = not signed or all(isinstance(v, Index) and v.least >= 0 for v in (lhs, rhs))
        quotient = self.binary("div", lhs, rhs, signed)
        if natural and not up:
            return quotient
        rest, zero = self.binary("rem", lhs, rhs, signed), self.like(lhs, 0)
        moves = self.compare("ne", rest, zero, None)
        if not natural:
            signs = self.binary("xor", rest, rhs)
            moves = self.both(moves, self.compare("ge" if up else "lt", signs, zero, True))
        moved = self.binary("add" if up else "sub", quotient, self.like(lhs, 1))
        return self.select(moves, moved, quotient)

    def modulo(self, lhs: Index, rhs: Index) -> Index:
        """Never negative, for a positive divisor."""
        divisor = rhs.known or 0
        if divisor > 0 and divisor.bit_count() == 1 and not lhs.fits(UI32):
            return self.on_indices("and", lhs, self.index(divisor - 1))
        rest = self.on_indices("rem", lhs, rhs)
        negative = self.compare("lt", rest, self.index(0), True)
        return as_index(self.select(negative, self.on_indices("add", rest, rhs), rest))


def _interval(kind: str, lhs: Index, rhs: Index, signed: bool) -> Interval:
    """Holds every result that MLIR defines: a zero divisor or a shift too far gives none."""
    natural = lhs.least >= 0 and rhs.least >= 0
    ends = [(a, b) for a in (lhs.least, lhs.most) for b in (rhs.least, rhs.most)]
    found = list(ANY)
    if kind in ("add", "sub", "mul"):
        found = [_MODULAR[kind](a, b) for a, b in ends]
    elif kind in ("min", "max") and (signed or natural):
        found = [(min if kind == "min" else max)(pair) for pair in ends]
    elif kind in ("and", "min") and max(lhs.least, rhs.least) >= 0:
        found = [0, min(each.most for each in (lhs, rhs) if each.least >= 0)]
    elif kind in ("or", "xor") and natural:
        found = [0, (1 << max(lhs.most, rhs.most).bit_length()) - 1]
    elif kind in ("shl", "shr") and rhs.least >= 0 and (signed or lhs.least >= 0 or kind == "shl"):
        found = [a << min(b, 63) if kind == "shl" else a >> min(b, 63) for a, b in ends]
    elif kind == "div" and natural:
        found = [a // max(b, 1) for a, b in ends]
    elif kind == "rem" and rhs.least >= 0 and rhs.most > 0:
        if natural and lhs.known is not None and rhs.known:
            found = [lhs.known % rhs.known]
        elif natural:
            found = [0, min(lhs.most, rhs.most - 1)]
        else:
            found = [1 - rhs.most if signed else 0, rhs.most - 1]
    elif kind == "div" and signed:
        size = max(-lhs.least, lhs.most)
        found = [-size, size]
    least, most = min(found), max(found)
    return (least, most) if ANY[0] <= least and most <= ANY[1] else ANY

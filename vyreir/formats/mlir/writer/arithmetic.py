"""Constants, comparisons and conversions as arith ops, and the flushing of subnormals."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vyreir.dialect.literals import Number, float_from_bits
from vyreir.dialect.types import BF16, F16, F32, F64, I1, UI32, ValueType, integer_type, vector_type
from vyreir.formats.mlir.writer.emitter import Emitter, Named, spell

_SMALLEST_NORMAL = {F16: 2.0**-14, BF16: 2.0**-126, F32: 2.0**-126, F64: 2.0**-1022}
_LARGEST_F16 = float_from_bits(0x7BFF, F16)


def _flush_name(type: ValueType) -> str:
    return f"@vyre_flush_{type}"


def flush_function(type: ValueType) -> list[str]:
    """MLIR has no portable mode that flushes subnormals, so each float result goes through this."""
    emit = Emitter()
    value = emit.fresh(type, "x")
    emit.line(f"return {flushed_inline(emit, value)} : {type}")
    head = f"func.func private {_flush_name(type)}({value}: {type}) -> {type} {{"
    return [head, *(f"  {line}" for line in emit.lines()), "}"]


def flushed_inline(emit: Emitter, value: Named) -> Named:
    """A subnormal becomes a zero of its sign, and any NaN the canonical one."""
    type = value.type
    tiny = emit.compare(
        "olt", emit.op("math.absf", value), emit.const(_SMALLEST_NORMAL[type], type)
    )
    flushed = emit.select(tiny, emit.op("math.copysign", emit.const(0, type), value), value)
    return emit.select(emit.compare("uno", value, value), emit.const(math.nan, type), flushed)


class Arithmetic:
    def __init__(self, emit: Emitter, flushes: bool) -> None:
        self.emit = emit
        self.flushes = flushes
        self.flushed_types: dict[ValueType, None] = {}

    def const(self, number: Number, type: ValueType) -> Named:
        if self.flushes and type.is_float and not abs(number) >= _SMALLEST_NORMAL[type]:
            number = math.nan if math.isnan(number) else math.copysign(0.0, number)
        return self.emit.const(number, type)

    def flush(self, value: Named) -> Named:
        if not (self.flushes and value.type.is_float):
            return value
        emit, scalar = self.emit, value.type.scalar
        self.flushed_types[scalar] = None
        call = f"func.call {_flush_name(scalar)}({{}}) : ({scalar}) -> {scalar}"
        return emit.pack(
            [emit.value(scalar, call.format(x)) for x in emit.elements(value)], value.type
        )

    def compare(self, predicate: str, lhs: Named, rhs: Named) -> Named:
        if lhs.type.is_float:
            predicate = "une" if predicate == "ne" else f"o{predicate}"
        elif predicate not in ("eq", "ne"):
            predicate = f"{'s' if lhs.type.is_signed else 'u'}{predicate}"
        return self.emit.compare(predicate, lhs, rhs)

    def cast(self, value: Named, target: ValueType) -> Named:
        emit, source = self.emit, value.type
        if source.width > 1:
            return emit.pack([self.cast(x, target.scalar) for x in emit.elements(value)], target)
        if spell(source) == spell(target):
            return value._replace(held=target)
        if target is I1:
            return self.compare("ne", value, emit.const(0, source))
        if source.is_float and not target.is_float:
            return self._saturate(value, target)
        if source.is_float:
            if source.bits == target.bits:
                value = emit.convert("arith.extf", value, F32)
            name = "extf" if value.type.bits < target.bits else "truncf"
            return self.flush(emit.convert(f"arith.{name}", value, target))
        sign = "s" if source.is_signed else "u"
        if target.is_float:
            return emit.convert(f"arith.{sign}itofp", value, target)
        name = f"arith.ext{sign}i" if source.bits < target.bits else "arith.trunci"
        return emit.convert(name, value, target)

    def _saturate(self, value: Named, target: ValueType) -> Named:
        """A conversion out of range is poison, which a select that does not choose it drops."""
        emit = self.emit
        if value.type is F16 and target.maximum > _LARGEST_F16 / 2:
            value = emit.convert("arith.extf", value, F32)
        result = emit.convert("arith.fptosi" if target.is_signed else "arith.fptoui", value, target)
        for predicate, bound, answer in (
            ("oge", emit.const(target.maximum + 1, value.type), target.maximum),
            ("ole", emit.const(target.minimum, value.type), target.minimum),
            ("uno", value, 0),
        ):
            result = emit.select(
                emit.compare(predicate, value, bound), emit.const(answer, target), result
            )
        return result

    def bitcast(self, value: Named, target: ValueType) -> Named:
        """Never flushes."""
        emit, source = self.emit, value.type
        if spell(source) == spell(target):
            return value._replace(held=target)
        if source.width == target.width:
            return emit.convert("arith.bitcast", value, target)
        before, after = (f"vector<{each.width}x{spell(each.scalar)}>" for each in (source, target))
        if source.width == 1:
            value = emit.value(source, f"vector.broadcast {value} : {spell(source)} to {before}")
        result = emit.value(target, f"vector.bitcast {value} : {before} to {after}")
        if target.width == 1:
            return emit.value(target, f"vector.extract {result}[0] : {spell(target)} from {after}")
        return result

    def words(self, value: Named) -> list[Named]:
        """A scalar as the 32-bit words that a shuffle moves."""
        if value.type.bits == 64:
            return self.emit.elements(self.bitcast(value, vector_type(UI32, 2)))
        bits = value if value.type is I1 else self.bitcast(value, integer_type(value.type.bits))
        return [self.cast(bits, UI32)]

    def from_words(self, words: Sequence[Named], type: ValueType) -> Named:
        if type.bits == 64:
            return self.bitcast(self.emit.pack(words, vector_type(UI32, 2)), type)
        if type is I1:
            return self.cast(words[0], I1)
        return self.bitcast(self.cast(words[0], integer_type(type.bits)), type)

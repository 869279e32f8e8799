"""Our total scalar ops as arith and math, guarded wherever those leave the result undefined."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vyreir.dialect.literals import Number, float_from_bits
from vyreir.dialect.types import BF16, F16, F32, F64, I1, UI32, ValueType, integer_type, vector_type
from vyreir.formats.mlir.writer.emitter import Emitter, Named, spell

_FLOAT_OPS = {
    **{kind: f"arith.{kind}f" for kind in ("add", "sub", "mul", "div", "neg")},
    "abs": "math.absf",
    "pow": "math.powf",
    "round_even": "math.roundeven",
}
_INTEGER_OPS = {
    **{kind: f"arith.{kind}i" for kind in ("add", "sub", "mul", "and", "or", "xor")},
    "popcount": "math.ctpop",
    "clz": "math.ctlz",
    "ctz": "math.cttz",
}
_SMALLEST_NORMAL = {F16: 2.0**-14, BF16: 2.0**-126, F32: 2.0**-126, F64: 2.0**-1022}
_LARGEST_F16 = float_from_bits(0x7BFF, F16)


def flush_name(type: ValueType) -> str:
    return f"@vyre_flush_{type}"


def flush_function(type: ValueType) -> list[str]:
    """MLIR has no portable mode that flushes subnormals, so each float result goes through this."""
    emit = Emitter()
    value = emit.fresh(type, "x")
    emit.line(f"return {_flushed(emit, value)} : {type}")
    head = f"func.func private {flush_name(type)}({value}: {type}) -> {type} {{"
    return [head, *(f"  {line}" for line in emit.lines()), "}"]


def _flushed(emit: Emitter, value: Named) -> Named:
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
        call = f"func.call {flush_name(scalar)}({{}}) : ({scalar}) -> {scalar}"
        return emit.pack(
            [emit.value(scalar, call.format(x)) for x in emit.elements(value)], value.type
        )

    def compare(self, predicate: str, lhs: Named, rhs: Named) -> Named:
        if lhs.type.is_float:
            predicate = "une" if predicate == "ne" else f"o{predicate}"
        elif predicate not in ("eq", "ne"):
            predicate = f"{'s' if lhs.type.is_signed else 'u'}{predicate}"
        return self.emit.compare(predicate, lhs, rhs)

    def apply(self, kind: str, args: Sequence[Named], last: Number | None = None) -> Named:
        """`last` is the last operand's value, if that is known."""
        emit, type = self.emit, args[0].type
        if type.width > 1 and kind not in ("add", "sub", "mul", "and", "or", "xor"):
            rows = zip(*map(emit.elements, args), strict=True)
            return emit.pack([self.apply(kind, row) for row in rows], type)
        if type.is_float:
            return self._on_floats(kind, args)
        if kind in _INTEGER_OPS:
            return emit.op(_INTEGER_OPS[kind], *args)
        if len(args) == 1:
            return self._on_one_integer(kind, args[0])
        lhs, rhs = args
        sign = "s" if type.is_signed else "u"
        if kind in ("div", "rem"):
            return self._divide(f"arith.{kind}{sign}i", lhs, rhs, last)
        if kind in ("min", "max"):
            return emit.op(f"arith.{kind}{sign}i", lhs, rhs)
        if kind == "mul_high":
            halves = emit.fresh(type), emit.fresh(type)
            emit.line(f"arith.mul{sign}i_extended {lhs}, {rhs} : {spell(type)}", halves)
            return halves[1]
        count = self._count(rhs, last)
        if kind in ("shl", "shr"):
            return emit.op("arith.shli" if kind == "shl" else f"arith.shr{sign}i", lhs, count)
        if last is None:
            rest = self._count(self._on_one_integer("neg", rhs), None)
        else:
            rest = self._count(rhs, -last)
        left, right = (count, rest) if kind == "rotl" else (rest, count)
        return emit.op(
            "arith.ori", emit.op("arith.shli", lhs, left), emit.op("arith.shrui", lhs, right)
        )

    def apply_inline(self, kind: str, loaded: Named, value: Named) -> Named:
        """For the body of an atomic, which may hold no call."""
        plain = Arithmetic(self.emit, flushes=False)
        if not (self.flushes and value.type.is_float):
            return plain.apply(kind, [loaded, value])
        return _flushed(self.emit, plain.apply(kind, [_flushed(self.emit, loaded), value]))

    def _count(self, count: Named, known: Number | None) -> Named:
        if known is not None:
            return self.emit.const(known % count.type.bits, count.type)
        return self.emit.op("arith.andi", count, self.emit.const(count.type.bits - 1, count.type))

    def _divide(self, name: str, lhs: Named, rhs: Named, known: Number | None) -> Named:
        emit, type = self.emit, lhs.type
        if known not in (None, 0, -1):
            return emit.op(name, lhs, rhs)
        by_zero = unsafe = emit.compare("eq", rhs, emit.const(0, type))
        if type.is_signed:
            is_minimum = emit.compare("eq", lhs, emit.const(type.minimum, type))
            overflows = emit.op(
                "arith.andi", is_minimum, emit.compare("eq", rhs, emit.const(-1, type))
            )
            unsafe = emit.op("arith.ori", by_zero, overflows)
        result = emit.op(name, lhs, emit.select(unsafe, emit.const(1, type), rhs))
        return result if "rem" in name else emit.select(by_zero, emit.const(-1, type), result)

    def _on_one_integer(self, kind: str, value: Named) -> Named:
        emit, type = self.emit, value.type
        if kind == "not":
            return emit.op("arith.xori", value, emit.const(-1, type))
        if kind == "neg":
            return emit.op("arith.subi", emit.const(0, type), value)
        if kind == "abs":
            return emit.op("math.absi", value) if type.is_signed else value
        assert kind == "reverse_bits"
        for size in (1 << n for n in range(type.bits.bit_length() - 1)):
            mask, count = (
                emit.const((2**type.bits - 1) // (2**size + 1), type),
                emit.const(size, type),
            )
            up = emit.op("arith.shli", emit.op("arith.andi", value, mask), count)
            value = emit.op(
                "arith.ori", up, emit.op("arith.andi", emit.op("arith.shrui", value, count), mask)
            )
        return value

    def _on_floats(self, kind: str, args: Sequence[Named]) -> Named:
        emit, first = self.emit, args[0]
        if kind == "is_nan":
            return emit.compare("uno", first, first)
        if kind in ("is_inf", "is_finite"):
            size, infinity = emit.op("math.absf", first), emit.const(math.inf, first.type)
            return emit.compare("oeq" if kind == "is_inf" else "olt", size, infinity)
        if kind in ("min", "max"):
            return self._extreme(kind, *args)
        if kind == "rem":
            return self.flush(self._remainder(*args))
        if kind == "rsqrt":
            return self.apply("div", [emit.const(1, first.type), self.apply("sqrt", args)])
        result = emit.op(_FLOAT_OPS.get(kind, f"math.{kind}"), *args)
        return result if kind == "abs" else self.flush(result)

    def _extreme(self, kind: str, lhs: Named, rhs: Named) -> Named:
        """minnumf may give either zero, and so may minimumf once arith-expand has rewritten it."""
        emit, word = self.emit, integer_type(lhs.type.bits)
        bits = self.bitcast(lhs, word), self.bitcast(rhs, word)
        tie = self.bitcast(emit.op("arith.ori" if kind == "min" else "arith.andi", *bits), lhs.type)
        result = emit.select(emit.compare("olt" if kind == "min" else "ogt", lhs, rhs), lhs, rhs)
        result = emit.select(emit.compare("oeq", lhs, rhs), tie, result)
        return emit.select(emit.compare("uno", rhs, rhs), lhs, result)

    def _remainder(self, lhs: Named, rhs: Named) -> Named:
        """
        Long division, in which every step is exact.

        The NVVM pipeline of MLIR 22 cannot lower arith.remf.
        """
        emit, type = self.emit, lhs.type
        size, unit = emit.op("math.absf", lhs), emit.op("math.absf", rhs)
        finite = emit.compare("olt", size, emit.const(math.inf, type))
        defined = emit.op("arith.andi", finite, emit.compare("ogt", unit, emit.const(0, type)))
        part, largest, rest, piece, left, result = (emit.fresh(type) for _ in range(6))

        def double() -> list[Named]:
            twice = emit.op("arith.addf", part, part)
            fits = emit.compare("ole", twice, size)
            return [fits, emit.select(fits, twice, part)]

        def subtract() -> list[Named]:
            less = emit.op("arith.subf", rest, piece)
            remains = emit.select(emit.compare("oge", rest, piece), less, rest)
            half = emit.op("arith.mulf", piece, emit.const(0.5, type))
            return [emit.compare("ogt", piece, unit), remains, half]

        def divide() -> list[Named]:
            emit.while_([unit], [part], [largest], double)
            emit.while_([size, largest], [rest, piece], [left, emit.fresh(type)], subtract)
            return [emit.op("math.copysign", left, lhs)]

        emit.if_(defined, [result], divide, lambda: [emit.const(math.nan, type)])
        return result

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
        name = (
            f"{sign}itofp"
            if target.is_float
            else f"ext{sign}i"
            if source.bits < target.bits
            else "trunci"
        )
        return emit.convert(f"arith.{name}", value, target)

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

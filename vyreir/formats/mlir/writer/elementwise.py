"""Our total elementwise ops as arith and math, guarded wherever those leave a result undefined."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from vyreir.dialect.keywords import AtomicKind
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import integer_type
from vyreir.formats.mlir.writer.arithmetic import Arithmetic, flushed_inline
from vyreir.formats.mlir.writer.emitter import Emitter, Named, spell

Lowering = str | Callable[..., Named]
"""
The name of one op, in which `{sign}` stands for `s` or `u`. Or a function that takes the
`Arithmetic` and the scalar operands, and flushes its own result.
"""


class Spelling(NamedTuple):
    integers: Lowering | None = None
    """It serves i1 too."""
    floats: Lowering | None = None
    takes_vectors: bool = False
    """If not, a vector is taken apart."""


def apply(arithmetic: Arithmetic, kind: str, args: Sequence[Named]) -> Named:
    emit, type, spelling = arithmetic.emit, args[0].type, SPELLINGS.get(kind, Spelling())
    if type.width > 1 and not spelling.takes_vectors:
        rows = zip(*map(emit.elements, args), strict=True)
        return emit.pack([apply(arithmetic, kind, row) for row in rows], type)
    lowering = spelling.floats if type.is_float else spelling.integers
    if lowering is None:
        raise Invalid(f"it has no such op on {type}")
    if isinstance(lowering, str):
        return arithmetic.flush(emit.op(lowering.format(sign=_sign(args[0])), *args))
    return lowering(arithmetic, *args)


def apply_inline(arithmetic: Arithmetic, kind: str, loaded: Named, value: Named) -> Named:
    """For the body of an atomic, which may hold no call."""
    emit = arithmetic.emit
    if kind in (AtomicKind.INC, AtomicKind.DEC):
        return _counted(emit, kind, loaded, value)
    plain = Arithmetic(emit, flushes=False)
    if not (arithmetic.flushes and value.type.is_float):
        return apply(plain, kind, [loaded, value])
    return flushed_inline(emit, apply(plain, kind, [flushed_inline(emit, loaded), value]))


def _counted(emit: Emitter, kind: str, old: Named, last: Named) -> Named:
    """One up or down, round the numbers from 0 to `last`."""
    zero, one = emit.const(0, old.type), emit.const(1, old.type)
    if kind == AtomicKind.INC:
        return emit.select(emit.compare("uge", old, last), zero, emit.op("arith.addi", old, one))
    less = emit.op("arith.subi", old, one)
    return emit.select(emit.compare("uge", less, last), last, less)


def _sign(value: Named) -> str:
    return "s" if value.type.is_signed else "u"


def _divide(kind: str, arithmetic: Arithmetic, lhs: Named, rhs: Named) -> Named:
    """Where MLIR's result is undefined, dividing by 1 gives ours, except for x / 0."""
    emit, type, name = arithmetic.emit, lhs.type, f"arith.{kind}{_sign(lhs)}i"
    if rhs.known is not None and type.wrap(rhs.known) not in (0, -1):
        return emit.op(name, lhs, rhs)
    by_zero = unsafe = emit.compare("eq", rhs, emit.const(0, type))
    if type.is_signed:
        is_minimum = emit.compare("eq", lhs, emit.const(type.minimum, type))
        by_minus_one = emit.compare("eq", rhs, emit.const(-1, type))
        unsafe = emit.op("arith.ori", by_zero, emit.op("arith.andi", is_minimum, by_minus_one))
    result = emit.op(name, lhs, emit.select(unsafe, emit.const(1, type), rhs))
    return result if kind == "rem" else emit.select(by_zero, emit.const(-1, type), result)


def _multiply_high(arithmetic: Arithmetic, lhs: Named, rhs: Named) -> Named:
    emit, type = arithmetic.emit, lhs.type
    low, high = emit.fresh(type), emit.fresh(type)
    emit.line(f"arith.mul{_sign(lhs)}i_extended {lhs}, {rhs} : {spell(type)}", [low, high])
    return high


def _modulo_width(emit: Emitter, count: Named) -> Named:
    if count.known is not None:
        return emit.const(count.known % count.type.bits, count.type)
    return emit.op("arith.andi", count, emit.const(count.type.bits - 1, count.type))


def _shift(name: str, arithmetic: Arithmetic, value: Named, count: Named) -> Named:
    emit = arithmetic.emit
    return emit.op(name.format(sign=_sign(value)), value, _modulo_width(emit, count))


def _rotate(arithmetic: Arithmetic, value: Named, count: Named, *, leftward: bool) -> Named:
    emit = arithmetic.emit
    forth, back = _modulo_width(emit, count), _modulo_width(emit, _negate(arithmetic, count))
    left, right = (forth, back) if leftward else (back, forth)
    halves = emit.op("arith.shli", value, left), emit.op("arith.shrui", value, right)
    return emit.op("arith.ori", *halves)


def _negate(arithmetic: Arithmetic, value: Named) -> Named:
    emit = arithmetic.emit
    if value.known is not None:
        return emit.const(-value.known, value.type)
    return emit.op("arith.subi", emit.const(0, value.type), value)


def _invert(arithmetic: Arithmetic, value: Named) -> Named:
    return arithmetic.emit.op("arith.xori", value, arithmetic.emit.const(-1, value.type))


def _abs(arithmetic: Arithmetic, value: Named) -> Named:
    if value.type.is_float:
        return arithmetic.emit.op("math.absf", value)
    return arithmetic.emit.op("math.absi", value) if value.type.is_signed else value


def _reverse_bits(arithmetic: Arithmetic, value: Named) -> Named:
    """Swaps neighbouring bits, then pairs, then nibbles, and so on."""
    emit, type = arithmetic.emit, value.type
    for size in (1 << n for n in range(type.bits.bit_length() - 1)):
        low_halves = emit.const((2**type.bits - 1) // (2**size + 1), type)
        count = emit.const(size, type)
        up = emit.op("arith.shli", emit.op("arith.andi", value, low_halves), count)
        down = emit.op("arith.andi", emit.op("arith.shrui", value, count), low_halves)
        value = emit.op("arith.ori", up, down)
    return value


def _is_nan(arithmetic: Arithmetic, value: Named) -> Named:
    return arithmetic.emit.compare("uno", value, value)


def _against_infinity(predicate: str, arithmetic: Arithmetic, value: Named) -> Named:
    emit = arithmetic.emit
    return emit.compare(predicate, _abs(arithmetic, value), emit.const(math.inf, value.type))


def _rsqrt(arithmetic: Arithmetic, value: Named) -> Named:
    """math.rsqrt may be approximate, and ours divides by the rounded root."""
    one = arithmetic.emit.const(1, value.type)
    return apply(arithmetic, "div", [one, apply(arithmetic, "sqrt", [value])])


def _extreme(wins: str, tie_break: str, arithmetic: Arithmetic, lhs: Named, rhs: Named) -> Named:
    """minnumf may give either zero, and so may minimumf once arith-expand has rewritten it."""
    emit, word = arithmetic.emit, integer_type(lhs.type.bits)
    bits = arithmetic.bitcast(lhs, word), arithmetic.bitcast(rhs, word)
    tie = arithmetic.bitcast(emit.op(tie_break, *bits), lhs.type)
    result = emit.select(emit.compare(wins, lhs, rhs), lhs, rhs)
    result = emit.select(emit.compare("oeq", lhs, rhs), tie, result)
    return emit.select(_is_nan(arithmetic, rhs), lhs, result)


def _float_remainder(arithmetic: Arithmetic, lhs: Named, rhs: Named) -> Named:
    """
    Long division, in which every step is exact.

    The NVVM pipeline of MLIR 22 cannot lower arith.remf.
    """
    emit, type = arithmetic.emit, lhs.type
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
    return arithmetic.flush(result)


def _in_math(names: str) -> dict[str, Spelling]:
    return {name: Spelling(floats=f"math.{name}") for name in names.split()}


# One row for each of `signatures.ELEMENTWISE`.
SPELLINGS: dict[str, Spelling] = {
    "add": Spelling("arith.addi", "arith.addf", takes_vectors=True),
    "sub": Spelling("arith.subi", "arith.subf", takes_vectors=True),
    "mul": Spelling("arith.muli", "arith.mulf", takes_vectors=True),
    "div": Spelling(partial(_divide, "div"), "arith.divf"),
    "rem": Spelling(partial(_divide, "rem"), _float_remainder),
    "min": Spelling("arith.min{sign}i", partial(_extreme, "olt", "arith.ori")),
    "max": Spelling("arith.max{sign}i", partial(_extreme, "ogt", "arith.andi")),
    "neg": Spelling(_negate, "arith.negf"),
    "abs": Spelling(_abs, _abs),
    "and": Spelling("arith.andi", takes_vectors=True),
    "or": Spelling("arith.ori", takes_vectors=True),
    "xor": Spelling("arith.xori", takes_vectors=True),
    "not": Spelling(_invert),
    "shl": Spelling(partial(_shift, "arith.shli")),
    "shr": Spelling(partial(_shift, "arith.shr{sign}i")),
    "rotl": Spelling(partial(_rotate, leftward=True)),
    "rotr": Spelling(partial(_rotate, leftward=False)),
    "mul_high": Spelling(_multiply_high),
    "popcount": Spelling("math.ctpop"),
    "clz": Spelling("math.ctlz"),
    "ctz": Spelling("math.cttz"),
    "reverse_bits": Spelling(_reverse_bits),
    "pow": Spelling(floats="math.powf"),
    "rsqrt": Spelling(floats=_rsqrt),
    "round_even": Spelling(floats="math.roundeven"),
    "is_nan": Spelling(floats=_is_nan),
    "is_inf": Spelling(floats=partial(_against_infinity, "oeq")),
    "is_finite": Spelling(floats=partial(_against_infinity, "olt")),
    **_in_math("sqrt exp exp2 log log2 erf fma copysign floor ceil trunc round"),
    **_in_math("sin cos tan asin acos atan atan2 sinh cosh tanh"),
}

"""
Where CUDA's shifts and conversions differ from `vyre.shl`, `vyre.shr` and `vyre.cast`.

C++ leaves these cases undefined, and nvcc compiles each to a PTX instruction that defines them.
"""

from __future__ import annotations

from vyreir.dialect.types import BF16, F16, F32, F64, UI32, ValueType, integer_type
from vyreir.formats.drafting.draft import Draft, Value

SHIFTS = {"shl": "shift_left", "shr": "shift_right"}
"""The names of their intrinsics."""

_FLOAT_WORDS = {F16: "half", BF16: "bfloat16", F32: "float", F64: "double"}
_INTEGER_WORDS = {"si32": "int", "ui32": "uint", "si64": "ll", "ui64": "ull"}


def shifted(draft: Draft, kind: str, value: Value, count: Value) -> Value:
    """PTX reads a count as 32 unsigned bits, and one of the width or more shifts every bit out."""
    type = value.type
    plain = draft.apply(kind, value, draft.cast(count, type))
    count = draft.cast(count, UI32)
    fits = draft.cmp("lt", count, draft.const(type.bits, UI32))
    if fits.number:
        return plain
    rest = draft.const(0, type)
    if kind == "shr" and type.is_signed:
        rest = draft.apply(kind, value, draft.const(type.bits - 1, type))
    if fits.number is not None or plain is rest:
        return rest
    return draft.intrinsic(SHIFTS[kind], [value, count], draft.select(fits, plain, rest))


def converted(draft: Draft, value: Value, type: ValueType) -> Value:
    """A conversion between two of C++'s scalars."""
    source = value.type
    if not (source.is_float and type.is_integer):
        return draft.cast(value, type)
    if type.bits < 32 <= source.bits:  # it saturates to 32 bits, and then wraps
        return draft.cast(converted(draft, value, integer_type(32, type.is_signed)), type)
    saturated = draft.cast(value, type)
    if max(source.bits, type.bits) < 64:
        return saturated
    top_bit = draft.const(1 << type.bits - 1, type)
    result = draft.select(draft.apply("is_nan", value), top_bit, saturated)
    name = f"__{_FLOAT_WORDS[source]}2{_INTEGER_WORDS[type.name]}_rz"
    return draft.intrinsic(name, [value], result)

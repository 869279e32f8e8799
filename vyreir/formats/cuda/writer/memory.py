"""CUDA helpers for the accesses that no one instruction makes."""

from __future__ import annotations

from vyreir.dialect.types import F32, F64, SI64, UI64, ValueType, integer_type
from vyreir.formats.cuda.writer.arithmetic import CudaArithmetic
from vyreir.formats.cuda.writer.elementwise import apply
from vyreir.formats.source_text.arithmetic import type_word, wrapping_type
from vyreir.formats.source_text.expressions import Expr, Operand, binary, call, name


def partial_load(arithmetic: CudaArithmetic, type: ValueType, element: ValueType) -> str:
    """A wide load from a buffer that may end within it, given how many scalars are `left`."""
    whole, scalar = arithmetic.type_name(type), arithmetic.type_name(element)
    span = type.bytes // element.bytes
    return arithmetic.function(
        f"load_{type_word(type)}",
        type,
        f"const {scalar}* at, unsigned left",
        f"if (left >= {span}u) return *reinterpret_cast<const {whole}*>(at);",
        f"{whole} value = {arithmetic.zero(type)};",
        *(
            f"if (left > {k}u) reinterpret_cast<{scalar}*>(&value)[{k}] = at[{k}];"
            for k in range(span - 1)
        ),
        "return value;",
    )


def partial_store(arithmetic: CudaArithmetic, type: ValueType, element: ValueType) -> str:
    whole, scalar = arithmetic.type_name(type), arithmetic.type_name(element)
    span = type.bytes // element.bytes
    return arithmetic.function(
        "store",
        None,
        f"{scalar}* at, unsigned left, {whole} value",
        f"if (left >= {span}u) {{",
        f"  *reinterpret_cast<{whole}*>(at) = value;",
        "  return;",
        "}",
        *(
            f"if (left > {k}u) at[{k}] = reinterpret_cast<const {scalar}*>(&value)[{k}];"
            for k in range(span - 1)
        ),
    )


def atomic_call(
    arithmetic: CudaArithmetic, kind: str, type: ValueType, at: Expr, args: list[Expr], flush: bool
) -> Expr:
    """`kind` is an atomic's, or `cas`; `at` points to a `type`."""
    flush = flush and type.is_float
    function = {"exchange": "atomicExch", "cas": "atomicCAS"}.get(kind, f"atomic{kind.title()}")
    if type.is_float:
        is_native = not flush and (type, kind) in ((F32, "add"), (F64, "add"), (F32, "exchange"))
    else:
        is_native = type.bits >= 32
    if not is_native:
        return call(_by_retrying(arithmetic, kind, type, flush), at, *args)
    if type is SI64 and kind not in ("min", "max"):
        word = call(f"reinterpret_cast<{arithmetic.type_name(UI64)}*>", at)
        values = [arithmetic.convert(arg, UI64) for arg in args]
        return arithmetic.convert(call(function, word, *values), type)
    return call(function, at, *args)


def _by_retrying(arithmetic: CudaArithmetic, kind: str, type: ValueType, flush: bool) -> str:
    """Compare and swap the word that holds the value, until no other thread came between."""
    bits, word = integer_type(type.bits), wrapping_type(type)
    own, whole = arithmetic.type_name(type), arithmetic.type_name(word)
    old, value = name("old"), name("value")
    if kind == "cas":
        new = arithmetic.select(binary(old, "==", name("expected")), value, old, type)
    elif kind == "exchange":
        new = value
    else:
        new = apply(arithmetic, kind, [Operand.of(old, type), Operand.of(value, type)])
    found = name("seen")
    if type.bits < 32:
        found = arithmetic.convert(binary(found, ">>", name("shift")), bits)
    found = arithmetic.bitcast(found, bits, type)
    if flush:
        found, new = arithmetic.flush(found, type), arithmetic.flush(new, type)
    new = arithmetic.bitcast(new, type, bits)
    if type.bits < 32:
        place = [
            "const unsigned offset = reinterpret_cast<unsigned long long>(at) & 3u;",
            "const unsigned shift = offset * 8u;",
            "unsigned* const word = reinterpret_cast<unsigned*>((char*)at - offset);",
        ]
        merged = f"(seen & ~({bits.maximum}u << shift)) | {arithmetic.convert(new, word)} << shift"
    else:
        place = [f"{whole}* const word = reinterpret_cast<{whole}*>(at);"]
        merged = new.text
    expected = f"{own} expected, " if kind == "cas" else ""
    return arithmetic.function(
        f"atomic_{kind}{'_flushed' if flush else ''}",
        type,
        f"{own}* at, {expected}{own} value",
        *place,
        f"{whole} seen = *word;",
        "while (true) {",
        f"  const {own} old = {found};",
        f"  const {whole} now = atomicCAS(word, seen, {merged});",
        "  if (now == seen) return old;",
        "  seen = now;",
        "}",
    )

"""NVVM's tensor-core ops, which take the address of a memref and give a struct of registers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xdsl.ir import SSAValue

from vyreir.dialect.fragments import ELEMENTS, Fragment, register_of
from vyreir.dialect.keywords import Major, Role, Space
from vyreir.dialect.types import UI32, type_of
from vyreir.formats.mlir.dialects.llvm import as_address
from vyreir.formats.mlir.dialects.matrices import element_in
from vyreir.formats.mlir.importer.scalars import as_plain
from vyreir.formats.mlir.importer.scope import Handler, Scope, required, segments
from vyreir.formats.mlir.importer.values import Foreign, Value, as_scalar, leaves, shaped
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op

_ROLES = {"a": Role.A, "b": Role.B, "c": Role.ACCUMULATOR}
_ELEMENTS = {"s8": "si8", "u8": "ui8", "s32": "si32"}


def _word(op: Op, key: str, default: str = "") -> str:
    word = text.keyword(op.attributes.get(key, default))
    return _ELEMENTS.get(word, word)


def _at(pointer: Value, widest: int, *spaces: str) -> tuple[SSAValue, list[SSAValue]]:
    view, offset = as_address(pointer)
    return element_in(view, view.flat(offset), widest, *spaces)


def _registers(scope: Scope, values: Sequence[Value]) -> list[SSAValue]:
    return [scope.builder.pack([*map(as_plain, leaves([each]))]) for each in values]


def _as_result(scope: Scope, op: Op, registers: Sequence[SSAValue]) -> Value:
    """Halves of A and B are listed more than once."""
    spelled, parts = op.results[0].type, list[Value]()
    inner = re.fullmatch(r"!llvm\.struct<(\(.*\))>", spelled)
    for n, type in enumerate(map(text.value_type, text.items(inner[1]) if inner else [spelled])):
        register = registers[n % len(registers)]
        wanted = register_of(type.scalar)
        whole = register if type_of(register) is wanted else scope.builder.bitcast(register, wanted)
        scalars = [scope.builder.extract(whole, n) for n in range(wanted.width)]
        parts.append(shaped(scalars, type.shape))
    return Foreign(registers[0], (), tuple(parts)) if inner else parts[0]


def _extract_value(scope: Scope, op: Op, args: list[Value]) -> Value:
    position, *inner = text.integers(required(op, "position"))
    if inner or not isinstance(args[0], Foreign) or not args[0].members:
        raise text.Unsupported("its struct is not known")
    return args[0].members[position]


def _matrices(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    if _word(op, "eltType", "b16") != "b16":
        raise text.Unsupported("its elements are not of 16 bits")
    at, transposed = _at(args[0], 16, Space.SHARED), _word(op, "layout") == "col"
    if not op.results:
        scope.builder.stmatrix(_registers(scope, args[1:]), *at, transposed=transposed)
        return None
    count = text.integer(required(op, "num"))
    return _as_result(scope, op, scope.builder.ldmatrix(*at, count, transposed=transposed))


def _fragment(op: Op, role: Role, key: str) -> Fragment:
    shape = "".join(f"{axis}{text.integer(required(op, axis))}" for axis in "mnk")
    if (element := _word(op, key)) not in ELEMENTS or shape not in ELEMENTS[element].wmma_shapes:
        raise text.Unsupported("its shape is not known")
    return Fragment(role, shape, element)


def _move_fragment(scope: Scope, op: Op, args: list[Value]) -> Value | None:
    builder, (pointer, *stored, ldm) = scope.builder, args
    fragment = _fragment(op, _ROLES.get(_word(op, "frag"), Role.ACCUMULATOR), "eltype")
    at = _at(pointer, fragment.type.bytes, Space.GLOBAL, Space.SHARED)
    span = fragment.type.bytes // as_address(pointer).view.binding.buffer.element.bytes
    stride = scope.scalars.apply(
        "mul", scope.scalars.retyped(as_scalar(ldm), UI32), scope.scalars.const(span)
    )
    major = Major.COLUMN if _word(op, "layout") == "col" else Major.ROW
    if op.results:
        return _as_result(scope, op, builder.fragment_load(fragment, major, *at, stride))
    builder.fragment_store(fragment, major, _registers(scope, stored), *at, stride)
    return None


def _wmma(scope: Scope, op: Op, args: list[Value]) -> Value:
    a, b = (_fragment(op, role, "eltypeA") for role in (Role.A, Role.B))
    c, given = _fragment(op, Role.ACCUMULATOR, "eltypeB"), _registers(scope, args)
    start = 8 if a.element == "f16" else a.registers
    groups = given[: a.registers], given[start : start + b.registers], given[-c.registers :]
    elements = a.element, b.element, c.element
    return _as_result(scope, op, scope.builder.mma(a.shape, elements, *groups))


def _mma_sync(scope: Scope, op: Op, args: list[Value]) -> Value:
    shape = "".join(map("".join, re.findall(r"\b([mnk])\s*=\s*(\d+)", required(op, "shape"))))
    (a, b, c), (x, y) = (
        segments(op, args),
        (_word(op, f"multiplicand{n}PtxType", "f16") for n in "AB"),
    )
    total = text.value_type(op.operands[-1].type).scalar
    name = "si32" if total.is_integer else total.name
    is_known = x in ELEMENTS and y in ELEMENTS and shape in ELEMENTS[x].mma_shapes
    if not is_known or op.operands[-1].type not in op.results[0].type:
        raise text.Unsupported("its shape or its types are not known")
    saturates = _word(op, "intOverflowBehavior") == "satfinite"
    groups = (_registers(scope, each) for each in (a, b, c))
    return _as_result(
        scope, op, scope.builder.mma(shape, (x, y, name), *groups, saturates=saturates)
    )


def _async_copy(scope: Scope, op: Op, args: list[Value]) -> None:
    size, (to, source, *limit) = text.integer(required(op, "size")), args
    ends = *_at(source, size, Space.GLOBAL), *_at(to, size, Space.SHARED)
    source_size = as_plain(limit[0]) if limit else None
    scope.builder.async_copy(*ends, size, source_size, cache_hint=_word(op, "modifier"))


HANDLERS: dict[str, Handler] = {
    "llvm.extractvalue": _extract_value,
    **dict.fromkeys(("nvvm.ldmatrix", "nvvm.stmatrix"), _matrices),
    **dict.fromkeys(("nvvm.wmma.load", "nvvm.wmma.store"), _move_fragment),
    "nvvm.wmma.mma": _wmma,
    "nvvm.mma.sync": _mma_sync,
    "nvvm.cp.async.shared.global": _async_copy,
}

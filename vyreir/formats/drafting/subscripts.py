"""
The shape that an array was declared with, and a pointer's offset as its subscripts.

    float tile[32][32]     memref<32x32xf32>      tile[y][x]              %tile[%y, %x]
                                                  ((float *)tile)[i]      %tile[%c0, %i]
                                                  tile[1][40]             %tile[%c1, %c40]
    float4 quad[256]       memref<256x4xf32>      quad[i].z               %quad[%i, %c2]

However the offset is shared out, the subscripts mean the same address.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from vyreir.analysis.ranges import Ranges
from vyreir.dialect import ops
from vyreir.dialect.builder import builder_before
from vyreir.dialect.types import MAX_RANK, SI32, SI64, UI32, UI64, BufferType
from vyreir.formats.drafting.draft import Draft, Value
from vyreir.formats.drafting.pointers import Buffer, Offset, Pointer, is_visible

if TYPE_CHECKING:
    from vyreir.formats.cuda.importer.cursors import Node
    from vyreir.formats.cuda.importer.cxx_types import CxxType


def strides_of(buffer: Buffer) -> list[int]:
    """Of its binding's subscripts, in bytes. Rows that are not whole leave it flat."""
    unit, declared = buffer.element.bytes, [each.size for each in buffer.parts]
    strides = declared if declared[-1:] == [unit] else [*declared, unit]
    is_whole = all(each and each % unit == 0 for each in strides)
    is_whole = is_whole and (buffer.bytes or 0) % strides[0] == 0
    return strides if is_whole and len(strides) <= MAX_RANK and sum(strides) < 1 << 32 else [unit]


def binding_type(buffer: Buffer) -> BufferType:
    length = None if buffer.bytes is None else buffer.bytes // buffer.element.bytes
    row_shape = tuple(outer // inner for outer, inner in pairwise(strides_of(buffer)))
    return BufferType(buffer.element, length, row_shape)


def source_element(buffer: Buffer) -> str | None:
    """The name of the array's element, if its binding has an extent for that one's scalars."""
    if not 0 < len(buffer.parts) < len(strides_of(buffer)):
        return None
    name = str(buffer.parts[-1])
    return "struct" if "(unnamed" in name else name


def note_array(pointer: Pointer, base: Node, type: CxxType, row: CxxType) -> None:
    """`base[…]` is a `row` of a member, or of what a cast has carved from a flat array."""
    is_member = type.kind == "array" and base.kind == "MemberRefExpr"
    if base.kind == "ArraySubscriptExpr" or not (is_member or row.kind == "array"):
        return
    start = "?" if pointer.offset.terms else pointer.offset.constant
    extents = "".join(f"[{each.count}]" for each in (row, *row.subscripted)[:-1])
    array = f"{base.name or 'tile'}[{type.count if is_member else ''}]{extents}"
    array += f" of {row.innermost.size}-byte {row.innermost} at {start}"
    for each in pointer.targets:
        if isinstance(each, Buffer) and len(each.parts) <= bool(extents):
            each.arrays.setdefault((start, row.size), array)


def subscripts(draft: Draft, buffer: Buffer, pointer: Pointer) -> list[Value]:
    """A step as wide as a row moves that subscript, and any other step the last."""
    (*outer, unit), offset = strides_of(buffer), pointer.offset
    if not outer:
        return [offset.in_units(draft, unit, offset.index_type(unit, buffer.is_small))]
    steps = {size: step for size, step in pointer.steps.items() if is_visible(Pointer(None, step))}
    found, rest = [], offset
    for step in steps.values():
        rest = rest.plus(step, -1)
    for stride in outer:
        rows = _whole_rows(rest, stride)
        rest, rows = rest.plus(rows, -1), rows.plus(steps.pop(stride, Offset()))
        offset = offset.plus(rows, -1)
        found.append(_subscript(draft, rows, stride, buffer.is_small))
    return [*found, _subscript(draft, offset, unit, buffer.is_small)]


def _whole_rows(offset: Offset, stride: int) -> Offset:
    """For what no step accounts for, as where branches or loops have merged pointers."""

    def whole(bytes: int) -> int:
        return bytes // stride * stride if bytes >= 0 else -whole(-bytes)

    terms = tuple((value, whole(factor)) for value, factor in offset.terms if whole(factor))
    return Offset(whole(offset.constant), terms)


def _subscript(draft: Draft, part: Offset, stride: int, is_small: bool) -> Value:
    """Unlike a whole offset, a part of one may be negative."""
    type = part.index_type(stride, is_small)
    if is_small and (type.bits > 32 or part.granule % stride):
        type = SI32
    return part.in_units(draft, stride, SI64 if type is UI64 else type)


def sign_wrapping_subscripts(kernel: ops.KernelOp, small: Iterable[SSAValue]) -> None:
    """
    A small object is addressed in 32 bits, where `tile[y][x - 1u]` at x = 0 is the end of the row
    before. Subscripts do not wrap, so an unsigned one that may have done so is made signed.
    """
    bindings = [each.owner for each in small if isinstance(each.owner, ops.BindingOp)]
    accesses = [access for each in bindings if each.buffer.row_shape for access in each.touches]
    if not accesses:
        return
    ranges = Ranges(kernel)
    wrapping = [
        (access.op, at)
        for access in accesses
        for at, index in zip(access.indices_at, access.indices, strict=True)
        if index.type == UI32.attr and ranges.of(index, access.op).high > SI32.maximum
    ]
    for op, at in wrapping:
        op.operands[at] = builder_before(op).cast(op.operands[at], SI32)

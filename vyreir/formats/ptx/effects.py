"""The meanings of the instructions that touch memory, or wait."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute

from vyreir.dialect.builder import Builder, scope_attributes, word
from vyreir.dialect.fragments import ELEMENTS, Fragment
from vyreir.dialect.keywords import AtomicKind, CacheHint, Major, MemoryScope, Reach, Role, Space
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, UI32, ValueType, vector_type
from vyreir.formats.ptx.machine import Step, Unmodelled, V
from vyreir.formats.ptx.syntax import Name
from vyreir.formats.ptx.values import MMA_ELEMENTS

SPACES = {
    **dict.fromkeys(("shared", "shared::cta"), Space.SHARED),
    "global": Space.GLOBAL,
    "const": Space.CONSTANT,
    "local": Space.PRIVATE,
}
SCOPES = {
    **dict.fromkeys(("gpu", "gl"), MemoryScope.DEVICE),
    "cta": MemoryScope.BLOCK,
    "sys": MemoryScope.SYSTEM,
}
ATOMICS = {**{kind.value: kind for kind in AtomicKind}, "exch": AtomicKind.EXCHANGE}


def _space(step: Step[V]) -> str | None:
    return SPACES.get(step.has(*SPACES) or "")


def _scope(step: Step[V]) -> str:
    return SCOPES[step.has(*SCOPES) or "gpu"]


def fence(step: Step[V]) -> None:
    step.machine.build(Builder.fence, _scope(step))


def _ordered(
    step: Step[V],
    op: str,
    address: V,
    type: ValueType,
    operands: list[V],
    marks: dict[str, Attribute],
    kind: str = "",
) -> V:
    """A release is a fence and then the access, and an acquire the reverse."""
    if step.has("release", "acq_rel"):
        fence(step)
    result = step.machine.access(op, address, _space(step), type, operands, marks, kind)
    if step.has("acquire", "acq_rel"):
        fence(step)
    return result


def _moved(step: Step[V]) -> tuple[ValueType, dict[str, Attribute]]:
    """The type of a load or store, and its marks."""
    count = int((step.has("v2", "v4") or "v1")[1:])
    if step.type.bytes * count > MAX_VECTOR_BYTES:
        raise Unmodelled
    marks: dict[str, Attribute] = {}
    if step.has("volatile", "relaxed", "acquire", "release"):
        marks["volatile"] = UnitAttr()
    elif (hint := step.has("nc") or step.has(*CacheHint)) and _space(step) == Space.GLOBAL:
        marks["cache_hint"] = word(hint)
    return vector_type(step.type, count), marks


def load(step: Step[V]) -> None:
    type, marks = _moved(step)
    whole = _ordered(step, "load", step.address(1), type, [], marks)
    step.write(*(step.folder.extract(whole, at) for at in range(type.width)))


def store(step: Step[V]) -> None:
    type, marks = _moved(step)
    parts = [step.value(each, type.scalar) for each in step.items(1, type.width)]
    _ordered(step, "store", step.address(0), type, [step.folder.pack(parts)], marks)


def atomic(step: Step[V]) -> None:
    """`red` is `atom` with no result."""
    kind, first = step.needs("cas", *ATOMICS), int(step.opcode == "atom")
    count = 2 if kind == "cas" else 1
    if len(step.operands) != first + 1 + count:
        raise Unmodelled
    operands = [step.read(first + 1 + at) for at in range(count)]
    op, marks = "atomic_cas" if kind == "cas" else "atomic", scope_attributes(_scope(step))
    old = _ordered(step, op, step.address(first), step.type, operands, marks, ATOMICS.get(kind, ""))
    if first:
        step.write(old)


def _matrices(step: Step[V]) -> int:
    return int(step.needs("x1", "x2", "x4")[1:])


def load_matrices(step: Step[V]) -> None:
    step.write(*step.machine.ldmatrix(step.address(1), _matrices(step), bool(step.has("trans"))))


def store_matrices(step: Step[V]) -> None:
    registers = [step.value(each, UI32) for each in step.items(1, _matrices(step))]
    step.machine.stmatrix(step.address(0), registers, bool(step.has("trans")))


def move_fragment(step: Step[V]) -> None:
    """PTX gives a factor of f16 twice the registers that it needs, or more, as copies."""
    role = {"a": Role.A, "b": Role.B}.get(step.needs("a", "b", "c", "d"), Role.ACCUMULATOR)
    element, is_store = MMA_ELEMENTS[step.needs(*MMA_ELEMENTS)], step.has("store")
    fragment = Fragment(role, step.needs(*ELEMENTS[element].wmma_shapes), element)
    by_rows = step.needs("row", "col") == "row"
    stride = step.value((*step.operands, fragment.extents[by_rows])[2], UI32)
    stored = [step.value(e, UI32) for e in step.items(1, fragment.registers)] if is_store else []
    place = Major.ROW if by_rows else Major.COLUMN, step.address(int(not is_store)), _space(step)
    loaded = step.machine.move_fragment(fragment, *place, stride, stored)
    if loaded:
        step.write(*[*loaded] * max(len(step.items(0)) // len(loaded), 1))


def copy(step: Step[V]) -> None:
    """A fourth operand is how many bytes are read, or a predicate that says to read none."""
    folder, hint, size = step.folder, step.needs("ca", "cg"), step.constant(2)
    sizes = (16,) if hint == "cg" else (4, 8, 16)
    if size not in sizes:
        raise step.error(f"cannot copy {size} bytes")
    read = None
    if len(step.operands) - bool(step.has("L2::cache_hint")) > 3:
        given = step.operands[3]
        if isinstance(given, Name) and step.machine.type_of(given.text) is I1:
            read = folder.select(step.read(3, I1), folder.const(0), folder.const(size))
        else:
            read = step.read(3, UI32)
    if read is folder.const(size):
        read = None
    step.machine.async_copy(step.address(0), step.address(1), size, read, hint)


def commit(step: Step[V]) -> None:
    step.machine.build(Builder.async_commit)


def wait(step: Step[V]) -> None:
    """`wait_all` has no operand."""
    if not step.operands:
        commit(step)
    newest = step.constant(0) if step.operands else 0
    step.machine.build(Builder.async_wait, step.folder.const(newest))


def barrier(step: Step[V]) -> None:
    """One that counts only some of the block's threads is not modelled."""
    step.needs("sync")
    if step.operands[1:]:
        folder, size = step.folder, step.folder.const(1)
        for axis in "xyz":
            size = folder.apply("mul", size, step.machine.read(f"%ntid.{axis}"))
        if folder.view(step.read(1, UI32)) != folder.view(size):
            raise Unmodelled
    step.machine.build(Builder.barrier)


def warp_barrier(step: Step[V]) -> None:
    step.machine.build(Builder.barrier, Reach.SUBGROUP, step.read(0, UI32))

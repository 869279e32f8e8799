"""The meanings of the instructions that touch memory, or wait."""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute

from vyreir.dialect.builder import Builder, scope_attributes, word
from vyreir.dialect.fragments import ELEMENTS, Fragment
from vyreir.dialect.keywords import AtomicKind, CacheHint, Major, MemoryScope, Reach, Role, Space
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, UI32, ValueType, vector_type
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import made
from vyreir.formats.ptx.step import Step, Unmodelled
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


def _space(step: Step) -> str | None:
    return SPACES.get(step.has(*SPACES) or "")


def _scope(step: Step) -> str:
    return SCOPES[step.has(*SCOPES) or "gpu"]


def fence(step: Step) -> None:
    made(step.draft, Builder.fence, _scope(step))


def _ordered(
    step: Step,
    op: str,
    address: Value,
    type: ValueType,
    operands: list[Value],
    marks: dict[str, Attribute],
    kind: str = "",
) -> Value:
    """A release is a fence and then the access, and an acquire the reverse."""
    if step.has("release", "acq_rel"):
        fence(step)
    result = step.machine.access(op, address, _space(step), type, operands, marks, kind)
    if step.has("acquire", "acq_rel"):
        fence(step)
    return result


def _moved(step: Step) -> tuple[ValueType, dict[str, Attribute]]:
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


def load(step: Step) -> None:
    type, marks = _moved(step)
    whole = _ordered(step, "load", step.address(1), type, [], marks)
    step.write(*(step.draft.extract(whole, at) for at in range(type.width)))


def store(step: Step) -> None:
    type, marks = _moved(step)
    parts = [step.value(each, type.scalar) for each in step.items(1, type.width)]
    _ordered(step, "store", step.address(0), type, [step.draft.pack(parts)], marks)


def atomic(step: Step) -> None:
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


def _matrices(step: Step) -> int:
    return int(step.needs("x1", "x2", "x4")[1:])


def load_matrices(step: Step) -> None:
    step.write(*step.machine.ldmatrix(step.address(1), _matrices(step), bool(step.has("trans"))))


def store_matrices(step: Step) -> None:
    registers = [step.value(each, UI32) for each in step.items(1, _matrices(step))]
    step.machine.stmatrix(step.address(0), registers, bool(step.has("trans")))


def move_fragment(step: Step) -> None:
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


def copy(step: Step) -> None:
    """A fourth operand is how many bytes are read, or a predicate that says to read none."""
    draft, hint, size = step.draft, step.needs("ca", "cg"), step.constant(2)
    sizes = (16,) if hint == "cg" else (4, 8, 16)
    if size not in sizes:
        raise step.error(f"cannot copy {size} bytes")
    read = None
    if len(step.operands) - bool(step.has("L2::cache_hint")) > 3:
        given = step.operands[3]
        if isinstance(given, Name) and step.machine.type_of(given.text) is I1:
            read = draft.select(step.read(3, I1), draft.const(0), draft.const(size))
        else:
            read = step.read(3, UI32)
    if read is draft.const(size):
        read = None
    step.machine.async_copy(step.address(0), step.address(1), size, read, hint)


def commit(step: Step) -> None:
    made(step.draft, Builder.async_commit)


def wait(step: Step) -> None:
    """`wait_all` has no operand."""
    if not step.operands:
        commit(step)
    newest = step.constant(0) if step.operands else 0
    made(step.draft, Builder.async_wait, step.draft.const(newest))


def barrier(step: Step) -> None:
    """One that counts only some of the block's threads is not modelled."""
    step.needs("sync")
    if step.operands[1:]:
        draft, size = step.draft, step.draft.const(1)
        for axis in "xyz":
            size = draft.apply("mul", size, step.machine.read(f"%ntid.{axis}"))
        if draft.view(step.read(1, UI32)) != draft.view(size):
            raise Unmodelled
    made(step.draft, Builder.barrier)


def warp_barrier(step: Step) -> None:
    made(step.draft, Builder.barrier, Reach.SUBGROUP, step.read(0, UI32))

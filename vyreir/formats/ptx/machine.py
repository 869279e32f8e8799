"""What an instruction acts on, and how it reads and writes its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from xdsl.ir import Attribute

from vyreir.diagnostics import plural
from vyreir.dialect.fragments import Fragment
from vyreir.dialect.identities import Folder
from vyreir.dialect.keywords import Major
from vyreir.dialect.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    UI32,
    UI64,
    ValueType,
    integer_type,
    vector_type,
)
from vyreir.formats.ptx.syntax import Group, Instruction, Name, Operand, PtxError, Variable

V = TypeVar("V")
Marks = Mapping[str, Attribute]

TYPES = {
    **{f"{kind}{n}": integer_type(n, kind == "s") for kind in "bus" for n in (8, 16, 32, 64)},
    "pred": I1,
    "f16": F16,
    "bf16": BF16,
    "f32": F32,
    "f64": F64,
}
REGISTER_TYPES = {**TYPES, "f16x2": UI32, "bf16x2": UI32, "b128": vector_type(UI32, 4)}
SINK = "_"


def register_type(variable: Variable) -> ValueType | None:
    types = [REGISTER_TYPES.get(word) for word in variable.qualifiers if word != "reg"]
    return types[0] if len(types) == 1 else None


class Machine(Protocol[V]):
    """
    One thread of a kernel under construction, whose values are `V`. An address is an integer, and
    the machine finds the buffer that it leads into. A space is None where an address is generic.
    """

    @property
    def folder(self) -> Folder[V]: ...

    def type_of(self, register: str) -> ValueType: ...

    def read(self, name: str) -> V:
        """A register, a special register such as `%tid.x`, or the address of a variable."""

    def write(self, register: str, value: V) -> None: ...

    def access(
        self,
        op: str,
        address: V,
        space: str | None,
        type: ValueType,
        operands: Sequence[V],
        marks: Marks,
        kind: str = "",
    ) -> V:
        """A `load`, `store`, `atomic` of some `kind`, or `atomic_cas`."""

    def ldmatrix(self, row: V, count: int, transposed: bool) -> Sequence[V]: ...

    def stmatrix(self, row: V, registers: list[V], transposed: bool) -> None: ...

    def async_copy(self, to: V, source: V, size: int, read: V | None, hint: str) -> None: ...

    def move_fragment(
        self,
        fragment: Fragment,
        major: Major,
        address: V,
        space: str | None,
        stride: V,
        stored: list[V],
    ) -> Sequence[V]:
        """A wmma store, or with nothing to store a load."""

    def build(
        self, method: Callable[..., Any], *args: Any, results: Sequence[ValueType] = (), **more: Any
    ) -> Sequence[V]:
        """The op that this method of `Builder` makes, which takes no binding."""

    def across_warp(self, op: str, args: Sequence[V], type: ValueType, kind: str = "") -> V:
        """A `shuffle`, `ballot` or `subgroup_reduce`."""

    def end(self, op: str) -> None:
        """The thread's `return`, or a `trap`."""

    def opaque(
        self,
        name: str,
        args: Sequence[V],
        results: Sequence[ValueType],
        addresses: Sequence[V] | None,
    ) -> Sequence[V]:
        """
        With `addresses`, even none, it has effects, and may touch each buffer that an argument
        leads into. One of `addresses` that leads to none may be anywhere in shared memory.
        """


class Unmodelled(Exception):
    """This form of an instruction has no meaning here. Raised before it has done anything."""


class Step(Generic[V]):
    """One instruction, as it runs."""

    def __init__(self, machine: Machine[V], instruction: Instruction) -> None:
        self.machine, self.folder = machine, machine.folder
        self.instruction, self.operands = instruction, instruction.operands
        self.opcode, *self.words = instruction.words

    def error(self, message: str) -> PtxError:
        return PtxError(f"'{self.instruction}' {message}", self.instruction.offset)

    def has(self, *words: str) -> str | None:
        """The first of its modifiers that is one of these."""
        return next((each for each in self.words if each in words), None)

    def needs(self, *words: str) -> str:
        if (found := self.has(*words)) is None:
            raise Unmodelled
        return found

    @property
    def types(self) -> list[ValueType]:
        return [TYPES[each] for each in self.words if each in TYPES]

    @property
    def type(self) -> ValueType:
        if len(self.types) != 1:
            raise Unmodelled
        return self.types[0]

    def items(self, position: int, count: int | None = None) -> Sequence[Operand]:
        """The parts of a vector or of `a|b`, or else the operand itself."""
        operand = self.operands[position]
        found = operand.items if isinstance(operand, Group) and operand.mark in "{|" else [operand]
        if count not in (None, len(found)):
            wanted = plural(count or 0, "register")
            raise self.error(f"takes {wanted} as operand {position + 1}, found {len(found)}")
        return found

    def raw(self, operand: Operand) -> V:
        """In the type of its register."""
        if isinstance(operand, Group):
            raise self.error("takes a register or a number here")
        if not isinstance(operand, Name):
            is_short = isinstance(operand, int) and -(1 << 31) <= operand <= UI32.maximum
            type = F64 if isinstance(operand, float) else UI32 if is_short else UI64
            return self.folder.const(operand, type)
        value = self.machine.read(operand.text)
        type = self.folder.view(value).type
        if operand.is_negated:
            value = self.folder.apply("not" if type is I1 else "neg", value)
        if operand.offset:
            value = self.folder.apply("add", value, self.folder.const(operand.offset, type))
        return value

    def value(self, operand: Operand, type: ValueType) -> V:
        if isinstance(operand, int):
            return self.folder.const(bool(operand) if type is I1 else operand, type)
        if isinstance(operand, float):
            own = type if type.is_float else F64 if type.bits == 64 else F32
            return self._as(self.folder.const(operand, own), type)
        return self._as(self.raw(operand), type)

    def read(self, position: int, type: ValueType | None = None) -> V:
        return self.value(self.operands[position], type or self.type)

    def constant(self, position: int) -> int:
        view = self.folder.view(self.read(position, UI32))
        if view.op != "const":
            raise self.error(f"takes a constant as operand {position + 1}")
        return int(view.detail)

    def address(self, position: int) -> V:
        operand = self.operands[position]
        if not isinstance(operand, Group) or operand.mark != "[" or len(operand.items) > 1:
            raise self.error(f"takes an address in brackets as operand {position + 1}")
        value = self.raw(operand.items[0])
        type = self.folder.view(value).type
        if not type.is_integer or type.bits < 32:
            raise self.error("takes an address of 32 or 64 bits")
        return value

    def assign(self, operand: Operand, value: V) -> None:
        if not isinstance(operand, Name) or operand != Name(operand.text):
            raise self.error("must write to a register")
        if operand.text != SINK:
            self.machine.write(operand.text, self._as(value, self.machine.type_of(operand.text)))

    def write(self, *values: V) -> None:
        """To the first operand."""
        for operand, value in zip(self.items(0, len(values)), values, strict=True):
            self.assign(operand, value)

    def _as(self, value: V, type: ValueType) -> V:
        """Only bits move. A load widens them to its register, and a store cuts them short."""
        folder, own = self.folder, self.folder.view(value).type
        if (own is I1) != (type is I1):
            raise self.error("mixes a predicate with a number")
        if own.bytes == type.bytes:
            return folder.bitcast(value, type)
        bits = folder.bitcast(value, integer_type(own.bytes * 8, own.is_signed))
        return folder.bitcast(folder.cast(bits, integer_type(type.bits)), type)

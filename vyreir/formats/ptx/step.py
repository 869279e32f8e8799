"""How an instruction reads and writes its operands, and PTX's names for types."""

from __future__ import annotations

from collections.abc import Sequence

from vyreir.diagnostics import plural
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
from vyreir.formats.drafting.draft import Value
from vyreir.formats.ptx.machine import Machine
from vyreir.formats.ptx.syntax import Group, Instruction, Name, Operand, PtxError, Variable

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


class Unmodelled(Exception):
    """This form of an instruction has no meaning here. Raised before it has done anything."""


class Step:
    """One instruction, as it runs."""

    def __init__(self, machine: Machine, instruction: Instruction) -> None:
        self.machine, self.draft = machine, machine.draft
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

    def raw(self, operand: Operand) -> Value:
        """In the type of its register."""
        if isinstance(operand, Group):
            raise self.error("takes a register or a number here")
        if not isinstance(operand, Name):
            is_short = isinstance(operand, int) and -(1 << 31) <= operand <= UI32.maximum
            type = F64 if isinstance(operand, float) else UI32 if is_short else UI64
            return self.draft.const(operand, type)
        value = self.machine.read(operand.text)
        type = value.type
        if operand.is_negated:
            value = self.draft.apply("not" if type is I1 else "neg", value)
        if operand.offset:
            value = self.draft.apply("add", value, self.draft.const(operand.offset, type))
        return value

    def value(self, operand: Operand, type: ValueType) -> Value:
        if isinstance(operand, int):
            return self.draft.const(bool(operand) if type is I1 else operand, type)
        if isinstance(operand, float):
            own = type if type.is_float else F64 if type.bits == 64 else F32
            return self._as(self.draft.const(operand, own), type)
        return self._as(self.raw(operand), type)

    def read(self, position: int, type: ValueType | None = None) -> Value:
        return self.value(self.operands[position], type or self.type)

    def constant(self, position: int) -> int:
        if (number := self.read(position, UI32).number) is None:
            raise self.error(f"takes a constant as operand {position + 1}")
        return int(number)

    def address(self, position: int) -> Value:
        operand = self.operands[position]
        if not isinstance(operand, Group) or operand.mark != "[" or len(operand.items) > 1:
            raise self.error(f"takes an address in brackets as operand {position + 1}")
        value = self.raw(operand.items[0])
        type = value.type
        if not type.is_integer or type.bits < 32:
            raise self.error("takes an address of 32 or 64 bits")
        return value

    def assign(self, operand: Operand, value: Value) -> None:
        if not isinstance(operand, Name) or operand != Name(operand.text):
            raise self.error("must write to a register")
        if operand.text != SINK:
            self.machine.write(operand.text, self._as(value, self.machine.type_of(operand.text)))

    def write(self, *values: Value) -> None:
        """To the first operand."""
        for operand, value in zip(self.items(0, len(values)), values, strict=True):
            self.assign(operand, value)

    def _as(self, value: Value, type: ValueType) -> Value:
        """Only bits move. A load widens them to its register, and a store cuts them short."""
        draft, own = self.draft, value.type
        if (own is I1) != (type is I1):
            raise self.error("mixes a predicate with a number")
        if own.bytes == type.bytes:
            return draft.bitcast(value, type)
        bits = draft.bitcast(value, integer_type(own.bytes * 8, own.is_signed))
        return draft.bitcast(draft.cast(bits, integer_type(type.bits)), type)

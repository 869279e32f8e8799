"""What an instruction acts on, in inline assembly and in a whole kernel alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vyreir.dialect.fragments import Fragment
from vyreir.dialect.keywords import Major, Space
from vyreir.dialect.types import UI16, UI32, ValueType
from vyreir.formats.drafting import tensor
from vyreir.formats.drafting.draft import Attributes, Value
from vyreir.formats.drafting.memory import Memory
from vyreir.formats.drafting.pointers import Pointer

Action = Callable[..., Sequence[Value] | None]
"""Takes a pointer for each use."""


class Use(NamedTuple):
    address: Value
    space: str | None
    scalar: ValueType | None
    """The narrowest piece that moves, if any does."""


class Machine(ABC):
    """
    One thread of a kernel that is being drafted. An address is an integer, and the machine finds
    the buffer that it leads into. A space is None where an address is generic.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory, self.draft = memory, memory.draft

    @abstractmethod
    def type_of(self, register: str) -> ValueType: ...

    @abstractmethod
    def read(self, name: str) -> Value:
        """A register, a special register such as `%tid.x`, or the address of a variable."""

    @abstractmethod
    def write(self, register: str, value: Value) -> None: ...

    @abstractmethod
    def opaque(
        self,
        name: str,
        args: Sequence[Value],
        results: Sequence[ValueType],
        addresses: Sequence[Value] | None,
    ) -> Sequence[Value]:
        """
        With `addresses`, even none, it has effects, and may touch each buffer that an argument
        leads into. One of `addresses` that leads to none may be anywhere in shared memory.
        """

    @abstractmethod
    def through(
        self,
        uses: Sequence[Use],
        stored: Sequence[Value],
        results: Sequence[ValueType],
        action: Action,
    ) -> Sequence[Value]:
        """Run the action on the pointers that the addresses are, and give its results."""

    def access(
        self,
        op: str,
        address: Value,
        space: str | None,
        type: ValueType,
        operands: Sequence[Value],
        marks: Attributes,
        kind: str = "",
    ) -> Value:
        """A `load`, `store`, `atomic` of some `kind`, or `atomic_cas`."""

        def action(at: Pointer) -> list[Value]:
            return [self.memory.access(op, at, type, *operands, kind=kind, attributes=marks)]

        results = [] if op == "store" else [type]
        found = self.through([Use(address, space, type.scalar)], operands, results, action)
        return found[0] if results else operands[0]

    def ldmatrix(self, row: Value, count: int, transposed: bool) -> Sequence[Value]:
        uses, types, memory = [Use(row, Space.SHARED, UI16)], [UI32] * count, self.memory
        return self.through(
            uses, [], types, lambda p: tensor.ldmatrix(memory, p, count, transposed)
        )

    def stmatrix(self, row: Value, registers: list[Value], transposed: bool) -> None:
        uses, memory = [Use(row, Space.SHARED, UI16)], self.memory
        self.through(
            uses, registers, [], lambda p: tensor.stmatrix(memory, p, registers, transposed)
        )

    def async_copy(
        self, to: Value, source: Value, size: int, read: Value | None, hint: str
    ) -> None:
        uses = Use(to, Space.SHARED, UI32), Use(source, Space.GLOBAL, UI32)
        self.through(
            uses, [], [], lambda a, b: tensor.async_copy(self.memory, a, b, size, read, hint)
        )

    def move_fragment(
        self,
        fragment: Fragment,
        major: Major,
        address: Value,
        space: str | None,
        stride: Value,
        stored: list[Value],
    ) -> Sequence[Value]:
        """A wmma store, or with nothing to store a load."""
        types = [] if stored else [UI32] * fragment.registers

        def action(at: Pointer) -> list[Value]:
            moved = fragment, major, at, stride, stored, types
            return tensor.move_fragment(self.memory, "wmma", *moved)

        return self.through([Use(address, space, fragment.type)], stored, types, action)

"""The part of a `Machine` that acts on a draft, for inline assembly and for whole kernels alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vyreir.dialect.fragments import Fragment
from vyreir.dialect.keywords import Major, Space
from vyreir.dialect.types import UI16, UI32, ValueType
from vyreir.formats.drafting import tensor
from vyreir.formats.drafting.draft import Value
from vyreir.formats.drafting.made import made
from vyreir.formats.drafting.memory import Memory
from vyreir.formats.drafting.pointers import Pointer
from vyreir.formats.ptx.machine import Marks

Action = Callable[..., Sequence[Value] | None]
"""Takes a pointer for each use."""


class Use(NamedTuple):
    address: Value
    space: str | None
    scalar: ValueType | None
    """The narrowest piece that moves, if any does."""


class DraftMachine(ABC):
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.folder = self.draft = memory.draft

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
        marks: Marks,
        kind: str = "",
    ) -> Value:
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
        types = [] if stored else [UI32] * fragment.registers

        def action(at: Pointer) -> list[Value]:
            moved = fragment, major, at, stride, stored, types
            return tensor.move_fragment(self.memory, "wmma", *moved)

        return self.through([Use(address, space, fragment.type)], stored, types, action)

    def build(
        self, method: Callable[..., Any], *args: Any, results: Sequence[ValueType] = (), **more: Any
    ) -> Sequence[Value]:
        return made(self.draft, method, *args, results=results, **more)

    def across_warp(self, op: str, args: Sequence[Value], type: ValueType, kind: str = "") -> Value:
        return self.draft.effect(op, args, kind, type)

    def end(self, op: str) -> None:
        self.draft.effect(op, detail="")

"""Matrix loads and stores and asynchronous copies, through pointers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vyreir.dialect.builder import Builder
from vyreir.dialect.fragments import Fragment
from vyreir.dialect.keywords import Major, Space
from vyreir.dialect.types import UI16, UI32, ValueType, vector_type
from vyreir.formats.drafting.draft import Draft, Refusal, Value
from vyreir.formats.drafting.made import Element, made, opaque
from vyreir.formats.drafting.memory import Memory
from vyreir.formats.drafting.pointers import Buffer, Pointer, Scalar, Variable, targets_of

_MATRIX_ROW = vector_type(UI16, 8)


def at_element(
    memory: Memory,
    pointer: Pointer,
    type: ValueType,
    spaces: Sequence[str],
    what: str,
    action: Callable[[Element], Sequence[Value]],
    results: Sequence[ValueType] = (),
) -> list[Value]:
    """
    Run `action` on the element that `pointer` leads to, in each buffer that it may lead into.
    `type` is the narrowest piece that the op moves, and `what` its name for a refusal.
    """

    def one(pointer: Pointer) -> Sequence[Value]:
        buffer = pointer.target
        if buffer and not (isinstance(buffer, Buffer) and buffer.space in spaces):
            wanted = " or ".join(spaces)
            raise Refusal(f"{what} needs {wanted} memory here, and '{name_of(pointer)}' is not")
        outer, memory.draft.at = memory.draft.at, pointer.at or memory.draft.at
        found = action(Element(*memory.element(pointer, type)))
        memory.draft.at = outer
        return found

    return memory.in_each_target(pointer, results, one)


def name_of(pointer: Pointer) -> str:
    return next(each.name for each in pointer.targets if each) or "a temporary"


def ldmatrix(memory: Memory, row: Pointer, count: int, transposed: bool) -> list[Value]:
    types = [UI32] * count

    def load(at: Element) -> list[Value]:
        return made(memory.draft, Builder.ldmatrix, at, count, results=types, transposed=transposed)

    return at_element(memory, row, _MATRIX_ROW, [Space.SHARED], "ldmatrix", load, types)


def stmatrix(memory: Memory, row: Pointer, registers: list[Value], transposed: bool) -> None:
    def store(at: Element) -> list[Value]:
        return made(memory.draft, Builder.stmatrix, registers, at, transposed=transposed)

    at_element(memory, row, _MATRIX_ROW, [Space.SHARED], "stmatrix", store)


def async_copy(
    memory: Memory,
    destination: Pointer,
    source: Pointer,
    size: int,
    source_size: Value | None,
    cache_hint: str | None,
) -> None:
    """Both sizes are in bytes."""
    type, what = vector_type(UI32, size // 4), "an asynchronous copy"

    def copy_from(read: Element) -> list[Value]:
        def copy(written: Element) -> list[Value]:
            arguments = read, written, size, source_size
            return made(memory.draft, Builder.async_copy, *arguments, cache_hint=cache_hint)

        return at_element(memory, destination, type, [Space.SHARED], what, copy)

    at_element(memory, source.located(None), type, [Space.GLOBAL], what, copy_from)


def move_fragment(
    memory: Memory,
    name: str,
    fragment: Fragment,
    major: Major,
    pointer: Pointer,
    stride: Value,
    stored: list[Value],
    types: Sequence[ValueType],
) -> list[Value]:
    """A wmma load of registers of `types`, or else a store."""
    draft = memory.draft

    def move(at: Element) -> list[Value]:
        span = draft.const(max(fragment.type.bytes // at.buffer.element.bytes, 1), stride.type)
        place = at, draft.apply("mul", stride, span)
        if types:
            load = Builder.fragment_load
            return made(draft, load, fragment, major, *place, types[0], results=types)
        return made(draft, Builder.fragment_store, fragment, major, stored, *place)

    spaces = Space.GLOBAL, Space.SHARED
    return at_element(memory, pointer, fragment.type, spaces, name, move, types)


def uncounted(
    draft: Draft,
    name: str,
    operands: Sequence[Scalar],
    results: Sequence[ValueType],
    has_effects: bool = False,
) -> list[Value]:
    """A library call that no op stands for. It pins the buffers that its pointers lead into."""
    targets = targets_of(*(each for each in operands if isinstance(each, Pointer)))
    if any(isinstance(each, Variable) for each in targets):
        raise Refusal(f"{name} needs global or shared memory")
    buffers = [each for each in targets if isinstance(each, Buffer)]
    values = [each for each in operands if isinstance(each, Value)]
    return opaque(draft, name, buffers, values, results, has_effects)

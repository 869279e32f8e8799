"""
Objects, and reading and writing them.

A local object lives in SSA values for as long as every access names one of its scalars by a
constant offset. One that is indexed at run time, or read at another width, must be a private buffer
instead. That shows only part of the way through, as does the narrowest access to a buffer, so both
are kept as `Lessons` and the kernel is lowered again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING

from vyreir.dialect.keywords import Space
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, SI32, UI8, UI32, UI64, ValueType, vector_type
from vyreir.formats.drafting.draft import NO_ATTRIBUTES, Attributes, Draft, Refusal, Value
from vyreir.formats.drafting.hints import NO_HINTS, Hints, Need, element_for
from vyreir.formats.drafting.pointers import (
    VOLATILE,
    Aggregate,
    Among,
    Buffer,
    Function,
    Leaf,
    Offset,
    Place,
    Pointer,
    Scalar,
    Target,
    Variable,
    is_visible,
)
from vyreir.formats.drafting.subscripts import subscripts

if TYPE_CHECKING:
    from vyreir.formats.cuda.importer.cursors import Node
    from vyreir.formats.cuda.importer.cxx_types import CxxType
    from vyreir.formats.drafting.addresses import Addresses

Cell = tuple[Variable, int]
Changes = dict[Cell, Scalar | None]
Branch = Callable[[Value, Callable[[], None], Callable[[], None]], None]

_MOST_CELLS = 256
_MOST_CHOSEN_NUMBERS = 32
MOST_CHOSEN_POINTERS = 8
"""An access through one of several pointers is a branch on each of them."""


@dataclass
class Lessons:
    """What earlier drafts of a kernel found out too late. A rise in `count` means another draft."""

    in_memory: set[Hashable] = field(default_factory=set)
    elements: dict[Hashable, ValueType] = field(default_factory=dict)
    flat: set[Hashable] = field(default_factory=set)
    """Buffers that are declared with several shapes."""
    unread: dict[Hashable, str] = field(default_factory=dict)
    """Each function or condition of an `assert` that was given up, and why."""
    images: dict[Hashable, bytes | None] = field(default_factory=dict)
    """The initial bytes of each variable, or None where they cannot be worked out."""
    roots: dict[Hashable, set[Hashable]] = field(default_factory=dict)
    """The buffers that each address may lead into, and None if it may be null."""
    apart: dict[Hashable, int] = field(default_factory=dict)
    """Buffers that meet in one address, numbered from 1."""
    carried: dict[Hashable, list[tuple[Hashable, int]]] = field(default_factory=dict)
    """The cells of each loop, by their variables' keys. They only save time."""
    paths: dict[Hashable, int] = field(default_factory=dict)
    """Numbers for chains of calls, which keys hold, and so must outlast a draft."""
    count: int = 0


class Memory:
    def __init__(self, draft: Draft, lessons: Lessons, branch: Branch) -> None:
        """`branch` drafts an `if` and merges what its two sides wrote."""
        self.draft, self.lessons, self._branch = draft, lessons, branch
        self.has_addresses = False
        self.buffers: dict[Hashable, Buffer] = {}
        self.hints = NO_HINTS
        self.in_the_text: Callable[[Hashable], Hashable] = lambda key: key
        self._by_text: dict[Hashable, Variable] = {}
        self._needs: dict[Buffer, Need] = {}
        """Of each local object in memory that cells might have held."""
        self._variables: dict[Hashable, Variable] = {}
        self._numbers: dict[Target, int] = {None: 0}
        self._nulls: dict[Buffer, Value] = {}
        self._clock = 0
        self._journals: list[tuple[int, Changes]] = []

    @cached_property
    def addresses(self) -> Addresses:
        from vyreir.formats.drafting.addresses import Addresses

        self.has_addresses = True
        return Addresses(self)

    def buffer(
        self, key: Hashable, name: str, space: str, type: CxxType | None, size: int | None
    ) -> Buffer:
        if key not in self.buffers:
            narrowest, parts = (type.narrowest, type.subscripted) if type else (None, ())
            declared = narrowest or UI8
            element = self.lessons.elements.get(key, declared)
            buffer = self.buffers[key] = Buffer(key, name, space, element, size, self.draft.at)
            is_bytes = declared.is_integer and declared.bytes == 1
            has_rows = len(parts) > 1
            is_storage = is_bytes and space == Space.SHARED and not has_rows
            buffer.is_raw = narrowest is None or is_storage
            # Advice on shared memory has to count in the user's elements, so these are rows too.
            if (has_rows or space == Space.SHARED) and key not in self.lessons.flat:
                buffer.parts = parts
        return self.buffers[key]

    def needs_buffer(self, key: Hashable, type: CxxType) -> bool:
        return key in self.lessons.in_memory or type.leaf_count > _MOST_CELLS

    def allocate(self, key: Hashable, name: str, type: CxxType) -> Place:
        """A local object that holds nothing yet. `key` is the same each time it is lowered."""
        is_small = type.leaf_count <= _MOST_CELLS
        hint = (
            self.hints.needs.get(self.in_the_text(key)) if is_small and self.hints.needs else None
        )
        if not (hint and _holds_only_numbers(type)) and not self.needs_buffer(key, type):
            return Place(Pointer(self.variable(key, name, type.leaves)), type)
        buffer = self.buffer(key, name or "temporary", Space.PRIVATE, type, type.size)
        if buffer not in self._needs and is_small and _holds_only_numbers(type):
            declared = type.narrowest or UI8
            self._needs[buffer] = Need({e.offset: e for e in type.leaves}, declared, declared)
            if hint and hint.declared is declared and key not in self.lessons.elements:
                buffer.element = hint.element
        return Place(Pointer(buffer), type)

    def wrongly_hinted(self) -> set[Hashable]:
        """The objects that would have been kept otherwise without their hints."""
        return self.hints.needs.keys() & {
            self.in_the_text(buffer.key)
            for buffer, need in self._needs.items()
            if not (need.is_in_memory and need.element is buffer.element)
        }

    def hinted_cells(self, loop: Hashable) -> list[Cell]:
        names = self.hints.carried.get(self.in_the_text(loop), ())
        cells = ((self._by_text[at], offset) for at, offset in names if at in self._by_text)
        return [cell for cell in cells if (value := self.get(cell)) and is_visible(value)]

    def next_hints(self) -> Hints:
        text = self.in_the_text
        return Hints(
            {text(each.key): need for each, need in self._needs.items() if need.is_in_memory},
            {
                text(loop): [(text(key), offset) for key, offset in cells]
                for loop, cells in self.lessons.carried.items()
            },
        )

    def variable(self, key: Hashable, name: str, leaves: list[Leaf]) -> Variable:
        if key not in self._variables:
            self._variables[key] = Variable(key, name, {leaf.offset: leaf for leaf in leaves})
            if self.hints.carried:
                self._by_text[self.in_the_text(key)] = self._variables[key]
        variable = self._variables[key]
        self._clock += 1
        variable.born = self._clock
        variable.cells.clear()
        return variable

    def cell(self, key: Hashable, first: Value) -> Cell:
        """A variable of our own that holds one number, such as a flag or a counter."""
        cell = self.variable(key, "", [Leaf(0, first.type, "")]), 0
        self.set(cell, first)
        return cell

    def cells_named(self, names: Iterable[tuple[Hashable, int]]) -> list[Cell]:
        return [(self._variables[key], offset) for key, offset in names if key in self._variables]

    def number(self, cell: Cell) -> Value:
        value = self.get(cell)
        assert isinstance(value, Value)
        return value

    def get(self, cell: Cell) -> Scalar | None:
        return cell[0].cells.get(cell[1])

    def set(self, cell: Cell, value: Scalar | None) -> None:
        variable, offset = cell
        if self._journals and variable.born <= self._journals[-1][0]:
            self._journals[-1][1].setdefault(cell, variable.cells.get(offset))
        variable.cells[offset] = value

    @contextmanager
    def tentatively(self) -> Iterator[Changes]:
        """Undo the writes to older variables at the end, and give what they were instead."""
        old: Changes = {}
        new: Changes = {}
        self._journals.append((self._clock, old))
        try:
            yield new
        finally:
            self._journals.pop()
            for cell, value in old.items():
                if self.get(cell) != value:
                    new[cell] = self.get(cell)
                cell[0].cells[cell[1]] = value

    @contextmanager
    def for_good(self) -> Iterator[None]:
        """Writes that no branch or loop undoes."""
        journals, self._journals = self._journals, []
        try:
            yield
        finally:
            self._journals = journals

    def load(self, place: Place) -> Scalar | Aggregate:
        if bits := place.bits:
            word = self._word(place)
            spare = word.type.bits - bits.width
            top = self.draft.apply("shl", word, self.draft.const(spare - bits.first, word.type))
            return self.draft.apply("shr", top, self.draft.const(spare, word.type))
        if _may_be_in_cells(place):
            depth = len(place.pointer.offset.terms), len(place.pointer.targets)
            chosen = self.variable(("chosen", place.type, depth), "", place.type.leaves)
            copy = Place(Pointer(chosen), place.type)
            self._in_each_object(place, lambda one: self.store(copy, self.load(one)))
            return self.load(copy)
        values: Aggregate = []
        for run in self._runs(place):
            pointer = place.pointer.moved(run[0].offset)
            if isinstance(pointer.target, Variable):
                values.append(self._read_cell(pointer.target, pointer.offset, run[0]))
                continue
            loaded = self.access("load", pointer, _access_type(run), attributes=_marks(place, run))
            for position, leaf in enumerate(run):
                number = self._as(self.draft.extract(loaded, position), leaf)
                values.append(number if leaf.scalar else self._kept_pointer(number, pointer, leaf))
        if place.type.kind in ("record", "array"):
            return values
        return values[0] or self.zero(place.type.leaves[0])

    def _word(self, bit_field: Place) -> Value:
        word = self.load(bit_field._replace(bits=None))
        assert isinstance(word, Value)
        return word

    def _kept_pointer(self, address: Value, source: Pointer, leaf: Leaf) -> Pointer:
        holder = next(each for each in source.targets if each)
        key, name = (self.draft.at, holder.key, leaf.offset), holder.name + leaf.path
        pointee = leaf.type and leaf.type.inner
        return self.addresses.pointer(address, key, None, f"*{name.lstrip('*')}", pointee)

    def store(self, place: Place, value: Scalar | Aggregate) -> None:
        if bits := place.bits:
            assert isinstance(value, Value)
            draft, type, mask = self.draft, value.type, (1 << bits.width) - 1 << bits.first
            moved = draft.apply("shl", value, draft.const(bits.first, type))
            new = draft.apply("and", moved, draft.const(type.wrap(mask), type))
            old = draft.bitcast(self._word(place), type)
            value = draft.apply(
                "or", new, draft.apply("and", old, draft.const(type.wrap(~mask), type))
            )
            place = place._replace(bits=None)
        if _may_be_in_cells(place):
            self._in_each_object(place, lambda one: self.store(one, value))
            return
        values = iter(value if isinstance(value, list) else [value])
        for run in self._runs(place):
            pointer = place.pointer.moved(run[0].offset)
            if isinstance(pointer.target, Variable):
                self._write_cell(pointer.target, pointer.offset, run[0], next(values))
                continue
            type = _access_type(run)
            parts = [next(values) or self.zero(leaf) for leaf in run]
            numbers = (p if isinstance(p, Value) else self.addresses.of(p) for p in parts)
            whole = self.draft.pack([self.draft.bitcast(each, type.scalar) for each in numbers])
            self.access("store", pointer, type, whole, attributes=_marks(place, run))

    def at_each_target(self, pointer: Pointer, action: Callable[[Pointer], None]) -> None:
        """Branch on which object it leads into."""
        which = self.which(pointer)
        *others, last = (target for target in pointer.targets if target)
        one, rest = pointer.into(last), pointer.into(Among(tuple(others), which))
        is_last = self.draft.cmp("eq", which, self.which(one)) if others else self.draft.truth(True)
        self._branch(is_last, lambda: action(one), lambda: self.at_each_target(rest, action))

    def in_each_target(
        self,
        pointer: Pointer,
        results: Sequence[ValueType],
        action: Callable[[Pointer], Sequence[Value]],
    ) -> list[Value]:
        """What `action` gives in the one object that the pointer leads into."""
        if not isinstance(pointer.target, Among):
            return list(action(pointer))
        leaves = [Leaf(position, type, "") for position, type in enumerate(results)]
        held = self.variable(("accessed", *results), "", leaves)

        def keep(one: Pointer) -> None:
            for position, value in enumerate(action(one)):
                self.set((held, position), value)

        self.at_each_target(pointer, keep)
        return [self.number((held, leaf.offset)) for leaf in leaves]

    def _in_each_object(self, place: Place, action: Callable[[Place], None]) -> None:
        """Branches on which object or element the place is, so that variables stay in cells."""

        def at(one: Pointer) -> None:
            if isinstance(target := one.target, Variable):
                if not all(is_visible(each) for each in target.cells.values() if each):
                    self.move_to_memory(target)  # it was made in a branch that has ended
                if list(target.leaves) == [leaf.offset for leaf in place.type.leaves]:
                    one = Pointer(target)  # the whole of it, whatever the offset is in the others
            action(place._replace(pointer=one))

        if isinstance(place.pointer.target, Among):
            self.at_each_target(place.pointer, at)
            return
        index, elements = _elements(place)
        for number, one in elements.items():
            is_it = self.draft.cmp("eq", index, self.draft.const(number, index.type))
            self._branch(is_it, partial(action, place._replace(pointer=one)), lambda: None)

    def bounded(self, array: Pointer, index: Value, type: CxxType) -> Value:
        """
        A subscript, with its array's length if it is to choose among cells. That keeps an object
        with pointers out of memory, where the audit would lose them.
        """
        variable, count = array.target, type.count or 0
        if not isinstance(variable, Variable) or all(e.scalar for e in variable.leaves.values()):
            return index
        most = _MOST_CHOSEN_NUMBERS if type.narrowest else MOST_CHOSEN_POINTERS
        if index.number is not None or count > most:
            return index
        return self.draft.pure("copy", SI32, self.draft.cast(index, SI32), detail=count)

    def zero(self, leaf: Leaf) -> Scalar:
        return self.draft.const(0, leaf.scalar) if leaf.scalar else Pointer(None)

    def _runs(self, place: Place) -> Iterator[list[Leaf]]:
        """The leaves that one access moves: as many as the type's alignment allows."""
        if len(place.type.leaves) == 1 or isinstance(place.pointer.target, Variable):
            yield from ([leaf] for leaf in place.type.leaves)
            return
        width = min(place.type.alignment, MAX_VECTOR_BYTES)
        for _, group in groupby(place.type.leaves, lambda leaf: leaf.offset // width):
            run = list(group)
            if all(leaf.scalar is not I1 and leaf.bytes * len(run) == width for leaf in run):
                yield run
            else:
                yield from ([leaf] for leaf in run)

    def _as(self, value: Value, leaf: Leaf) -> Value:
        return self.draft.bitcast(value, leaf.scalar or UI64)

    def _cell_leaf(self, variable: Variable, offset: Offset, wanted: Leaf) -> Leaf | None:
        if variable.is_image and not offset.terms:
            variable.leaves.setdefault(offset.constant, wanted)
        held = None if offset.terms else variable.leaves.get(offset.constant)
        if _is_alike(held, wanted):
            return held
        self.move_to_memory(variable)
        return None

    def function(self, declaration: Node) -> Pointer:
        function = Function(declaration, declaration.name, {})
        return Pointer(self._variables.setdefault(declaration, function))

    def move_to_memory(self, variable: Variable) -> None:
        if isinstance(variable, Function):
            raise Refusal("a function pointer that is kept in memory is not supported")
        if variable.key not in self.lessons.in_memory:
            self.lessons.in_memory.add(variable.key)
            self.lessons.count += 1

    def _read_cell(self, variable: Variable, offset: Offset, leaf: Leaf) -> Scalar | None:
        if self._cell_leaf(variable, offset, leaf) is None:
            # This draft will be thrown away: go on only to learn the other lessons.
            return self.draft.effect("unknown", type=leaf.scalar) if leaf.scalar else None
        value = variable.cells.get(offset.constant)
        return self._as(value, leaf) if isinstance(value, Value) else value

    def _write_cell(
        self, variable: Variable, offset: Offset, leaf: Leaf, value: Scalar | None
    ) -> None:
        if held := self._cell_leaf(variable, offset, leaf):
            if isinstance(value, Value):
                value = self._as(value, held)
                if variable.name and not value.name and value.op != "const":
                    value.name = variable.name + held.path
            elif value and variable.name:
                value = value.located(None)
            self.set((variable, offset.constant), value)

    def access(
        self,
        op: str,
        pointer: Pointer,
        type: ValueType,
        *operands: Value,
        kind: str = "",
        attributes: Attributes = NO_ATTRIBUTES,
    ) -> Value:
        """One load, store or atomic."""
        draft, buffer = self.draft, pointer.target
        again = partial(self.access, op, kind=kind, attributes=attributes)
        if isinstance(buffer, Variable):
            self.move_to_memory(buffer)
            return draft.effect("unknown", type=type)
        if isinstance(buffer, Among):
            # A store gives nothing, so nothing will ask for its result.
            return self.in_each_target(pointer, [type], lambda p: [again(p, type, *operands)])[0]
        if op != "load" and buffer and buffer.space == Space.CONSTANT:
            raise Refusal(f"'{buffer.name}' is in constant memory, which a kernel cannot write")
        if type is I1 and buffer and buffer.element is not I1:
            as_bytes = [draft.cast(operand, UI8) for operand in operands]
            return draft.cast(again(pointer, UI8, *as_bytes), I1)
        outer, draft.at = draft.at, pointer.at or draft.at
        buffer, indices = self.element(pointer, type)
        if buffer.space != Space.GLOBAL:
            buffer.stored += operands
        result = draft.effect(op, [*indices, *operands], (buffer, kind), type, attributes)
        draft.at = outer
        return result

    def element(self, pointer: Pointer, type: ValueType) -> tuple[Buffer, list[Value]]:
        """The one buffer and the subscripts of an access of this type."""
        buffer = pointer.target
        if not isinstance(buffer, Buffer):
            raise Refusal("this goes through a pointer that is null or was never set")
        if buffer.narrowest_access is None or type.scalar.bytes < buffer.narrowest_access.bytes:
            buffer.narrowest_access = type.scalar
        if need := self._needs.get(buffer):
            need.note(pointer.offset, type)
        if (element := element_for(type, buffer.element)) is not buffer.element:
            self._learn_element(buffer, element)
        return buffer, subscripts(self.draft, buffer, pointer)

    def which(self, pointer: Pointer) -> Value:
        """The number of the pointer's target, which is 0 if it is null."""
        if isinstance(pointer.target, Among):
            return pointer.target.which
        return self.draft.const(self._numbers.setdefault(pointer.target, len(self._numbers)), UI32)

    def is_null(self, pointer: Pointer) -> Value:
        """It is if it has no target, or if the launch passes none for its target."""
        draft, which = self.draft, self.which(pointer)
        result = draft.truth(False)
        for target in pointer.targets:
            if target is None or (isinstance(target, Buffer) and target.may_be_null):
                is_chosen = draft.cmp("eq", which, self.which(Pointer(target)))
                if target:
                    absent = self._nulls.setdefault(target, Value("is_null", I1, (), target))
                    is_chosen = draft.apply("and", is_chosen, absent)
                result = draft.apply("or", result, is_chosen)
        return result

    def _learn_element(self, buffer: Buffer, element: ValueType) -> None:
        buffer.element = self.lessons.elements[buffer.key] = element
        self.lessons.count += 1

    def learn_flat(self, buffer: Buffer) -> None:
        buffer.parts = ()
        self.lessons.flat.add(buffer.key)
        self.lessons.count += 1

    def settle(self) -> None:
        """Give raw buffers the type that they turned out to hold, and check the sizes."""
        for buffer in self.buffers.values():
            used = buffer.narrowest_access
            is_open = buffer.is_raw and buffer.key not in self.lessons.elements
            if is_open and used and used.bytes > 1 and (buffer.bytes or 0) % used.bytes == 0:
                self._learn_element(buffer, used)
            if (buffer.bytes or 0) // buffer.element.bytes > UI32.maximum:
                raise Refusal(f"'{buffer.name}' has over {UI32.maximum:,} elements", at=buffer.at)


def _holds_only_numbers(type: CxxType) -> bool:
    return type.narrowest is not None and all(leaf.scalar for leaf in type.leaves)


def _may_be_in_cells(place: Place) -> bool:
    """Whether it is in one of several objects or elements, of which some are in cells."""
    target = place.pointer.target
    if isinstance(target, Variable):
        terms = place.pointer.offset.terms
        is_bounded = bool(terms) and all(index.op == "copy" and index.detail for index, _ in terms)
        return is_bounded and len(_elements(place)[1]) > 1
    return isinstance(target, Among) and any(isinstance(each, Variable) for each in target.targets)


def _elements(place: Place) -> tuple[Value, dict[int, Pointer]]:
    """Its first subscript, and where each value of that leads. `&a[n]` is valid too."""
    variable, offset = place.pointer.target, place.pointer.offset
    assert isinstance(variable, Variable)
    index, stride = offset.terms[0]
    rest = Pointer(variable, offset._replace(terms=offset.terms[1:]))
    found = {number: rest.moved(number * stride) for number in range(index.detail + 1)}

    def fits(start: int, wanted: Leaf) -> bool:
        return _is_alike(variable.leaves.get(start + wanted.offset), wanted)

    leaves = place.type.leaves
    return index, {
        number: one
        for number, one in found.items()
        if all(fits(one.offset.constant, leaf) for leaf in leaves)
    }


def _is_alike(held: Leaf | None, wanted: Leaf) -> bool:
    return bool(held and held.bytes == wanted.bytes and bool(held.scalar) == bool(wanted.scalar))


def _marks(place: Place, run: list[Leaf]) -> Attributes:
    is_volatile = any(leaf.is_volatile for leaf in run)
    return {**place.attributes, **VOLATILE} if is_volatile else place.attributes


def _access_type(run: list[Leaf]) -> ValueType:
    return vector_type(run[0].scalar or UI64, len(run))

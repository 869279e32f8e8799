"""
Addresses as integers: `(size_t)p`, `__cvta_generic_to_shared(p)`, and the operands of assembly.

An address is the offset of its byte, as if its buffer began at 0. It may go through any arithmetic,
variable or local array, and the buffer is found again by following the values back to their
*roots*. That is certain only once the whole kernel is drafted, so a root that shows late is a
lesson. Buffers that meet in one address are set apart in a made-up address space, so that the
number tells them apart.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from vyreir.dialect.collecting import reachable
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES, SI32, SI64, UI8, UI32, UI64, ValueType
from vyreir.formats.drafting.draft import Refusal, Value
from vyreir.formats.drafting.made import is_opaque, opaque
from vyreir.formats.drafting.memory import Memory
from vyreir.formats.drafting.pointers import Among, Buffer, Offset, Pointer, Variable

if TYPE_CHECKING:
    from vyreir.formats.cuda.importer.cxx_types import CxxType

_MOST_TERMS = 64
_MOST_APART = 255
_PASS_ON = ("select", "result", "carried", "copy", "cast", "load")


class _Use(NamedTuple):
    """The detail of a `use` op, which marks where an address became a pointer again."""

    key: Hashable
    space: str | None
    assumed: list[Buffer]
    may_be_null: bool
    may_lead_elsewhere: bool


class _Pin(NamedTuple):
    """The detail of a `pin` op, whose arguments are those of an opaque op."""

    buffers: list[Buffer]
    addresses: Sequence[Value]


class Addresses:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.draft, self.lessons = memory, memory.draft, memory.lessons

    def of(self, pointer: Pointer) -> Value:
        """As 64 bits."""
        draft, target = self.draft, pointer.target
        if isinstance(target, Among):
            address = draft.const(0, UI64)
            for each in filter(None, target.targets):
                is_it = draft.cmp("eq", target.which, self.memory.which(Pointer(each)))
                address = draft.select(is_it, self.of(pointer.into(each)), address)
            return address
        if isinstance(target, Variable):
            self.memory.move_to_memory(target)
            return draft.effect("unknown", type=UI64)
        if target is None:
            return pointer.offset.in_units(draft, 1, UI64)
        offset = pointer.moved(self.base(target)).offset
        number = offset.in_units(draft, 1, UI64 if _is_far(target) else UI32)
        address = draft.effect("address", [draft.cast(number, UI64)], pointer, UI64)
        address.is_pure = True
        return address

    def base(self, buffer: Buffer) -> int:
        return self.lessons.apart.get(buffer.key, 0) * _span(buffer)

    def elsewhere(self, address: Value, name: str, pointee: CxxType | None) -> Pointer:
        """Into a global buffer of its own, since nothing shows which object it leads to."""
        draft = self.draft
        draft.guess(f"'{name}' is taken to be aligned global memory, apart from the other buffers")
        buffer = self.memory.buffer(("elsewhere", name), name, Space.GLOBAL, pointee, None)
        buffer.may_alias, buffer.alignment = True, pointee.alignment if pointee else 1
        which = draft.select(
            draft.cast(address, I1), self.memory.which(Pointer(buffer)), draft.const(0)
        )
        vectors = draft.apply("div", address, draft.const(MAX_VECTOR_BYTES, address.type))
        return Pointer(Among((buffer, None), which), Offset.scaled(vectors, MAX_VECTOR_BYTES))

    def pointer(
        self,
        address: Value,
        key: Hashable,
        space: str | None = None,
        name: str = "",
        pointee: CxxType | None = None,
    ) -> Pointer:
        """
        `key` names this use, alike each time that it is lowered. With a `name`, an address that
        comes from no pointer leads `elsewhere`.
        """
        draft = self.draft
        if (found := as_pointer(address)) and space in (None, _buffer_of(found).space):
            return found
        known = self.lessons.roots.get(key, ())
        learned = [each for each in self.memory.buffers.values() if each.key in known]
        buffers = _within(space, [*roots([address]), *learned])
        may_be_null = None in known or _may_be_null(address, space)
        use = _Use(key, space, buffers, may_be_null, bool(name))
        draft.effect("use", [address], use).is_pure = True
        if name and not buffers:
            return self.elsewhere(address, name, pointee)
        if not buffers:  # `settle` refuses this draft, or learns better
            return Pointer(Buffer(key, "", space or Space.SHARED, UI8, None, None))
        if len(buffers) > 1 or may_be_null:
            self.set_apart(buffers)
        return self.among(address, buffers, may_be_null)

    def among(self, address: Value, buffers: list[Buffer], may_be_null: bool) -> Pointer:
        """Into one of some buffers that are set apart."""
        draft = self.draft
        number = draft.pure("offset", address.type, address)
        number = draft.cast(number, UI64 if any(map(_is_far, buffers)) else UI32)
        *others, last = buffers
        base, which = draft.const(self.base(last), number.type), self.memory.which(Pointer(last))
        for each in others:
            start = draft.const(self.base(each) - _span(each) // 2, number.type)
            span = draft.const(_span(each), number.type)
            is_it = draft.cmp("lt", draft.apply("sub", number, start), span)
            base = draft.select(is_it, draft.const(self.base(each), number.type), base)
            which = draft.select(is_it, self.memory.which(Pointer(each)), which)
        offset = Offset.scaled(draft.apply("sub", number, base), 1)
        if may_be_null:
            which = draft.select(
                draft.cmp("eq", number, draft.const(0, number.type)), draft.const(0), which
            )
            return Pointer(Among((*buffers, None), which), offset)
        return Pointer(Among(tuple(buffers), which) if others else last, offset)

    def set_apart(self, buffers: list[Buffer]) -> None:
        for each in buffers:
            if each.key not in self.lessons.apart:
                if len(self.lessons.apart) >= _MOST_APART:
                    raise Refusal(f"addresses choose among over {_MOST_APART} arrays")
                self.lessons.apart[each.key] = len(self.lessons.apart) + 1
                self.lessons.count += 1

    def opaque(
        self,
        name: str,
        args: Sequence[Value],
        results: Sequence[ValueType] = (),
        addresses: Sequence[Value] | None = None,
    ) -> list[Value]:
        """
        With `addresses`, even none, it has effects, and takes each buffer that an argument leads
        into. If one of `addresses` leads to none, it takes all of shared memory.
        """
        buffers: list[Buffer] = []
        if addresses is not None:
            self.draft.effect("pin", args, _Pin(buffers, addresses))
        return opaque(self.draft, name, buffers, args, results, addresses is not None)

    def settle(self) -> None:
        """Now that loops are closed and every store is known, so is every root."""
        buffers = self.memory.buffers.values()
        for op in self.draft.root.walk():
            if op.op == "use":
                self._check(op, op.detail)
            elif op.op == "pin":
                pinned = roots(op.args)
                if not all(roots([each]) for each in op.detail.addresses):
                    pinned += _within(Space.SHARED, buffers)
                op.detail.buffers[:] = [each for each in buffers if each in pinned]

    def _check(self, op: Value, use: _Use) -> None:
        found, known = roots(op.args), self.lessons.roots.setdefault(use.key, set())
        late = [each for each in _within(use.space, found) if each not in use.assumed]
        keys = {each.key for each in late}
        if found and not use.may_be_null and _may_be_null(op.args[0], use.space):
            keys.add(None)
        if keys - known:
            known |= keys
            self.lessons.count += 1
        elif late:
            raise Refusal(
                f"'{late[0].name}' is declared after an address into it is used", at=op.at
            )
        elif found and not use.assumed:
            where = f"'{found[0].name}', which is not in {use.space} memory"
            raise Refusal(f"this address leads into {where}", at=op.at)
        elif not found and not use.may_lead_elsewhere:
            raise Refusal("an address that comes from no pointer is not supported", at=op.at)


def _is_far(buffer: Buffer) -> bool:
    """Whether its addresses need 64 bits."""
    return buffer.space == Space.GLOBAL


def address_bits(buffer: Buffer) -> int:
    return 64 if _is_far(buffer) else 32


def _span(buffer: Buffer) -> int:
    return 1 << address_bits(buffer) - 8


def _buffer_of(pointer: Pointer) -> Buffer:
    assert isinstance(pointer.target, Buffer)
    return pointer.target


def _within(space: str | None, buffers: Iterable[Buffer]) -> list[Buffer]:
    return [each for each in dict.fromkeys(buffers) if space in (None, each.space)]


def _terms(total: Value, bits: int) -> Iterator[tuple[Value, int, bool]]:
    """
    Values with their factors, whose sum has the same low `bits`; and whether a variable held each.
    What a constant multiplies stays whole, as its author wrote it.
    """
    pending, budget = [(total, 1, False)], _MOST_TERMS
    while pending:
        value, factor, is_held = pending.pop()
        is_held, budget = is_held or bool(value.name), budget - 1
        parts = summands(value, bits) if budget >= 0 else []
        if parts and (len(parts) == 1 or abs(factor) == 1):
            pending += ((part, factor * own, is_held) for part, own in reversed(parts))
        else:
            yield value, factor, is_held


def summands(value: Value, bits: int) -> list[tuple[Value, int]]:
    """Its operands with their factors, if their sum has the same low `bits`."""
    args, numbers = value.args, [each.number for each in value.args]
    if not all(each.type.is_integer and each.type.bits >= bits for each in (value, *args)):
        return []
    if value.op in ("cast", "copy"):
        return [(args[0], 1)]
    if value.op in ("add", "sub"):
        return [(args[0], 1), (args[1], 1 if value.op == "add" else -1)]
    if value.op == "mul" and numbers.count(None) == 1:
        at = numbers.index(None)
        return [(args[at], int(numbers[1 - at] or 0))]
    if value.op == "shl" and numbers[1] is not None:
        return [(args[0], 1 << int(numbers[1]) % value.type.bits)]
    return []


def as_pointer(address: Value) -> Pointer | None:
    """If it is plainly one pointer plus some numbers. That keeps the pointer's subscripts."""
    for bits, type in ((32, SI32), (64, SI64)):
        terms = list(_terms(address, bits)) if address.type.bits >= bits else []
        bases = [term for term in terms if term[0].op == "address"]
        if len(bases) != 1 or bases[0][1] != 1:
            continue
        base, _, is_held = bases[0]
        if address_bits(_buffer_of(base.detail)) == bits:
            pointer: Pointer = base.detail.located(None) if is_held else base.detail
            for value, factor, _ in terms:
                if value.number is not None:
                    pointer = pointer.moved(type.wrap(int(value.number) * factor))
                elif value is not base:
                    pointer = pointer.moved(Offset.scaled(value, type.wrap(factor)))
            return pointer
    return None


def is_distance(value: Value) -> bool:
    """Whether it is one address less another in the same buffer, which is a plain number."""
    left, right = map(as_pointer, value.args) if value.op == "sub" else (None, None)
    return left is not None and right is not None and left.target is right.target


def sources(value: Value) -> Sequence[Value]:
    """The values from which an address may have come into this one."""
    if value.op in ("address", "offset") or is_distance(value):
        return ()
    if value.op == "part":
        return value.args[0].args if is_opaque(value.args[0]) else ()
    if not value.type.is_integer:
        return ()
    if value.op in ("load", "atomic", "atomic_cas"):
        return list(value.detail[0].stored)
    if value.op == "shuffle":
        return value.args[:1]
    found = [*value.args, *filter(None, [value.initial])]
    if value.op in ("result", "carried") and value.detail:
        owner, index = value.detail
        from_end = index - len(owner.results)
        found += [each.yields[from_end] for each in owner.regions if each.yields]
        found += [] if owner.op == "if" else [owner.args[from_end]]
    return found


def _may_be_null(address: Value, space: str | None) -> bool:
    """Whether a plain 0 may arrive in place of a generic address."""
    passed = reachable([address], lambda each: sources(each) if each.op in _PASS_ON else ())
    return space is None and any(each.number == 0 for each in passed)


def roots(values: Iterable[Value]) -> list[Buffer]:
    found = (each for each in reachable(values, sources) if each.op == "address")
    return list(dict.fromkeys(_buffer_of(each.detail) for each in found))

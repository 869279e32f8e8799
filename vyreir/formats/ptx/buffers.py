"""
The buffers of a kernel, and which of them each address leads into.

PTX does not say which parameters are pointers, and a loop may bring an address from an array that
is named further down. So each access is first a place holder. Once the whole kernel is drafted,
`settle` follows each *root* (a variable or a parameter) to the addresses that it reaches, and
drafts the accesses. Buffers are set apart in a made-up address space, where none is null and no two
are equal, so a kernel's own tests of that become parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import cache, partial
from math import prod
from typing import NamedTuple

from pycxxfilt import demangle

from vyreir.dialect.collecting import grouped, reachable
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import I1, SI32, SI64, UI8, UI64, ValueType, integer_type
from vyreir.formats.drafting.addresses import Addresses, address_bits, sources
from vyreir.formats.drafting.draft import Region, Value
from vyreir.formats.drafting.made import opaque
from vyreir.formats.drafting.memory import Memory
from vyreir.formats.drafting.pointers import Buffer, Offset, Pointer
from vyreir.formats.ptx.effects import SPACES
from vyreir.formats.ptx.machine import Action, Use
from vyreir.formats.ptx.step import REGISTER_TYPES
from vyreir.formats.ptx.sums import Sums
from vyreir.formats.ptx.syntax import PtxError, Variable

DYNAMIC = "dynamic shared memory"
_MERGES = ("select", "result", "carried")
_KEEP_ROOTS = (*_MERGES, "add", "sub", "and", "or", "xor", "min", "max", "cast", "copy", "shuffle")
_MAY_BE_POINTERS = ("param", "awaited", "extract")
_LOADED = Value("loaded", UI64)
"""The one root of all pointers that come from memory."""
_SMALL = 1 << 24


class _Waiting(NamedTuple):
    """The detail of a place holder. With no action it is an opaque op, which may be anywhere."""

    name: str
    uses: Sequence[Use]
    action: Action | None


class Buffers:
    def __init__(
        self, memory: Memory, parameters: Sequence[Variable], shared_bytes: int | None
    ) -> None:
        self._memory, self._draft, self._addresses = memory, memory.draft, Addresses(memory)
        self._shared_bytes, self._start = shared_bytes, memory.draft.at
        self._positions = {each.offset: n for n, each in enumerate(parameters)}
        self._symbols: dict[Hashable, Value] = {}
        self._fields: dict[tuple[int, int, int], Value] = {}
        self._sums = Sums()
        self.pointers: list[Value] = []
        """Values that are known to be addresses, beside those of accesses."""
        for n, each in enumerate(parameters):
            if not each.extents:
                whole = self._field(n, 0, _scalar(each))
                self.pointers += [whole] if "ptr" in each.qualifiers else []

    def _buffer(self, key: Hashable, name: str, space: str, size: int | None) -> Buffer:
        buffer = Buffer(key, name, space, UI8, size, self._start, may_alias=space == Space.GLOBAL)
        return self._memory.buffers.setdefault(key, buffer)

    def _address(self, buffer: Buffer) -> Value:
        self._addresses.set_apart([buffer])
        return self._addresses.of(Pointer(buffer))

    def address_of(self, variable: Variable) -> Value:
        """A parameter or a table of libdevice's is private memory, which has no cost."""
        marks, name = variable.qualifiers, variable.name
        space = next((SPACES[each] for each in marks if each in SPACES), Space.PRIVATE)
        is_unsized = None in variable.extents
        key = DYNAMIC if is_unsized and space == Space.SHARED else variable.offset
        if key not in self._symbols:
            count = prod(each or 1 for each in variable.extents)
            count *= next((n for n in (2, 4) if f"v{n}" in marks), 1)
            size = self._shared_bytes if key == DYNAMIC else count * _scalar(variable).bytes
            if name.startswith("__cudart_"):
                space = Space.PRIVATE
            elif is_unsized and key != DYNAMIC:
                size = None
            name = "local_memory" if name.startswith("__local_depot") else demangled(name)
            buffer = self._buffer(key, name.rpartition("::")[2], space, size)
            alignment = (marks.get("align") or [_scalar(variable).bytes])[0]
            if alignment.bit_count() != 1:
                raise PtxError("an alignment must be a power of two", variable.offset)
            buffer.declared_alignment = alignment if space == Space.SHARED else 16
            with self._draft.at_start():
                self._symbols[key] = self._address(buffer)
        return self._symbols[key]

    def _field(self, position: int, offset: int, type: ValueType) -> Value:
        """A scalar of the kernel's parameters, named as `3` or `0+24`. Integers are signed."""
        if (key := (position, offset, type.bytes)) not in self._fields:
            own = integer_type(type.bits, True) if type.is_integer else type
            name = f"{position}+{offset}" if offset else str(position)
            if any((position, offset, size) in self._fields for size in (1, 2, 4, 8)):
                name += f":{type.bytes}"
            with self._draft.at_start():
                self._fields[key] = self._draft.effect("param", detail=name, type=own)
            self._fields[key].at = self._start
        return self._draft.bitcast(self._fields[key], type)

    def parameter_at(self, address: Value, type: ValueType) -> Value | None:
        """What a load gives, if it is at a fixed place in a parameter."""
        constant, terms, _ = self._sums.of(address, 32)
        if len(terms) != 1 or terms[0][0].op != "address":
            return None
        if (position := self._positions.get(terms[0][0].detail.target.key)) is None:
            return None
        offsets = range(constant, constant + type.bytes, type.scalar.bytes)
        return self._draft.pack([self._field(position, each, type.scalar) for each in offsets])

    def later(
        self,
        name: str,
        uses: Sequence[Use],
        values: Sequence[Value],
        results: Sequence[ValueType],
        action: Action | None,
    ) -> list[Value]:
        op = self._draft.effect("waiting", values, _Waiting(name, uses, action))
        op.results = [self._draft.effect("awaited", type=each) for each in results]
        return list(op.results)

    def settle(self) -> None:
        everything, self._sums = list(self._draft.root.walk()), Sums()
        waiting = [op for op in everything if op.op == "waiting"]
        uses = [use for op in waiting for use in op.detail.uses]
        stored = [each for op in waiting for each in op.args]
        met = [op for op in everything if op.op in ("cmp", "sub") and op.args[0].type.bits == 64]
        compared = (each for op in met for each in op.args)
        self._find_roots([*(use.address for use in uses), *self.pointers, *stored, *compared])
        accessed = (use for use in uses if use.scalar and use.space in (None, Space.GLOBAL))
        pointers = self._find_pointers([*self.pointers, *(use.address for use in accessed)])
        divided = (op.args[0] for op in everything if op.op in ("div", "shr"))
        ends = self._find_ends(met, reachable(divided, _minuend), pointers, uses)
        arrays = {each for each in pointers if each not in ends}
        tests = [(op, *map(_unconverted, op.args)) for op in met if op.detail in ("eq", "ne")]
        for field in filter(arrays.__contains__, pointers):
            buffer = self._buffer(field, f"param_{field.detail}", Space.GLOBAL, None)
            self._symbols[field] = self._redefine(field, partial(self._address, buffer))
        self._ask_the_host(tests, arrays)
        self._symbols.update({end: self._symbols[start] for end, start in ends.items()})
        kept = (each for op in waiting if op.detail.action for each in op.args)
        self._shared_escapes = any(each.space == Space.SHARED for each in self._rooted(kept))
        for use in uses:
            for buffer in self._targets(use) if use.scalar else ():
                known = buffer.narrowest_access
                if use.scalar and (known is None or use.scalar.bytes < known.bytes):
                    buffer.narrowest_access = buffer.element = use.scalar
                    buffer.alignment = use.scalar.bytes if buffer.space == Space.GLOBAL else 16
        for end, start in ends.items():
            self._redefine(end, partial(self._past, self._symbols[start], end.detail))
        self._draft.forget()
        self._fill(self._draft.root)

    def _find_roots(self, wanted: list[Value]) -> None:
        needed = reachable(wanted, _carriers)
        users = grouped((source, value) for value in needed for source in _carriers(value))
        starts = grouped(
            (each if each.op in ("address", "param") else _LOADED, each)
            for each in needed
            if each.op == "address" or (each.op in _MAY_BE_POINTERS and each.type.bits == 64)
        )
        self._roots = grouped(
            (value, root)
            for root, first in starts.items()
            for value in reachable(first, lambda each: users.get(each, ()))
        )

    def _find_pointers(self, addresses: list[Value]) -> list[Value]:
        """A parameter is one if it is an address's only root, or failing that its first."""

        def bases(value: Value) -> list[Value]:
            rooted = [each for each in _carriers(value) if each in self._roots]
            return rooted if value.op in _MERGES or len(rooted) == 1 else []

        found = reachable(filter(self._roots.__contains__, addresses), bases)
        fields = [self._fields[key] for key in sorted(self._fields)]
        for address in addresses:
            roots = self._roots.get(address, [])
            if roots and all(each.op == "param" and each not in found for each in roots):
                found[min(roots, key=fields.index)] = None
        return list(filter(found.__contains__, fields))

    def _find_ends(
        self, met: list[Value], counts: Container[Value], pointers: list[Value], uses: list[Use]
    ) -> dict[Value, Value]:
        """
        The `end` of each range, with its `begin`: a parameter that is compared with a pointer or
        has one taken from it. Set apart, it would be terabytes away. One that leads to an access is
        an end only if the difference `counts` elements, since compilers subtract any two pointers.
        """
        accessed = {root for use in uses for root in self._roots.get(use.address, ())}
        ends, sums = dict[Value, Value](), Sums()
        for op in met:
            for one, other in (op.args, op.args[::-1]) if op.op == "cmp" else (op.args,):
                own = self._roots.get(one, [])
                if not own or any(each.op != "param" or each in ends.values() for each in own):
                    continue
                if op not in counts and not accessed.isdisjoint(own):
                    continue
                end = next((each for each in own if each in pointers), own[0])
                for start in filter(accessed.__contains__, self._roots.get(other, ())):
                    # `p - begin` has a root too, and is compared with a size.
                    is_address = end in pointers or (start, 1) in sums.of(other, 64).terms
                    if is_address and start in pointers and ends.get(start, start) not in own:
                        ends.setdefault(end, ends.get(start, start))
        return ends

    def _ask_the_host(self, tests: list[tuple[Value, ...]], arrays: Container[Value]) -> None:
        """`p == 0` and `p == q` would always fail, and the code under them would go unnoticed."""
        draft = self._draft

        @cache
        def difference(names: tuple[str, ...], first: Buffer) -> Value:
            if names[1:]:
                return draft.effect("param", detail="-".join(reversed(names)), type=SI64)
            return draft.cast(draft.apply("not", Value("is_null", I1, (), first)), SI64)

        for op, *sides in tests:
            fields = [each for each in self._fields.values() if each in sides and each in arrays]
            if fields and all(each in fields or each.number == 0 for each in sides):
                buffers = [self._symbols[each].detail.target for each in fields]
                names = tuple(each.name.removeprefix("param_") for each in buffers)
                op.args = [
                    self._first(partial(difference, names, buffers[0])),
                    draft.const(0, SI64),
                ]

    def _past(self, start: Value, name: str) -> Value:
        """The distance is a parameter, named as `1-0`, and counts the narrowest accesses."""
        draft, buffer = self._draft, start.detail.target
        count = draft.effect(
            "param", detail=f"{name}-{buffer.name.removeprefix('param_')}", type=SI64
        )
        distance = Offset.scaled(count, buffer.element.bytes).in_units(draft, 1, UI64)
        return draft.apply("add", self._address(buffer), distance)

    def _redefine(self, field: Value, make: Callable[[], Value]) -> Value:
        """As an address, whose ops must come first, as the field's place is among the first."""
        address = self._first(make)
        field.op, field.args, field.detail = "cast", [address], None
        return address

    def _first(self, make: Callable[[], Value]) -> Value:
        ops, self._draft.at = self._draft.root.ops, self._start
        self._draft.forget()
        count, made = len(ops), make()
        ops[:] = [*ops[count:], *ops[:count]]
        return made

    def _rooted(self, values: Iterable[Value]) -> list[Buffer]:
        roots = (self._symbols.get(r, r) for each in values for r in self._roots.get(each, ()))
        return list(dict.fromkeys(each.detail.target for each in roots if each.op == "address"))

    def _elsewhere(self) -> Buffer:
        return self._buffer(_LOADED, "global_memory", Space.GLOBAL, None)

    def _targets(self, use: Use) -> list[Buffer]:
        found = [each for each in self._rooted([use.address]) if use.space in (None, each.space)]
        is_global = use.space == Space.GLOBAL or not (use.space or self._shared_escapes)
        return found or ([self._elsewhere()] if is_global else [])

    def _pointer(self, use: Use, buffers: list[Buffer]) -> Pointer:
        if buffers[1:]:
            return self._addresses.among(use.address, buffers, may_be_null=False)
        [buffer], draft = buffers, self._draft
        bits, unit = address_bits(buffer), buffer.element.bytes
        constant, terms, _ = self._sums.of(use.address, min(bits, use.address.type.bits))
        own = [
            each for each in terms if each[0].op == "address" and each[0].detail.target is buffer
        ]
        if [factor for _, factor in own] == [1]:
            terms = tuple(each for each in terms if each not in own)
        else:
            constant = integer_type(bits, True).wrap(constant - self._addresses.base(buffer))
        # Only what is not plainly whole elements is divided, so that neighbours are seen as such.
        odd = Offset(constant % unit, tuple(each for each in terms if each[1] % unit))
        if not odd.granule:
            return Pointer(buffer, Offset(constant, terms))
        rest = odd.in_units(draft, unit, SI64 if bits == 64 else SI32)
        return Pointer(
            buffer, Offset(constant, terms).plus(odd, -1).plus(Offset.scaled(rest, unit))
        )

    def _fill(self, region: Region) -> None:
        ops, region.ops = region.ops, []
        for op in ops:
            if op.op == "waiting":
                self._draft.at = op.at
                for result, value in zip(op.results, self._run(op), strict=False):
                    result.op, result.args = "copy", [value]
                continue
            for inner in op.regions:
                with self._draft.inside(inner):
                    self._fill(inner)
            region.ops.append(op)

    def _run(self, op: Value) -> Sequence[Value]:
        name, uses, action = op.detail
        targets, types = list(map(self._targets, uses)), [each.type for each in op.results]
        if action and all(targets):
            return action(*map(self._pointer, uses, targets)) or ()
        touched = [*self._rooted(op.args if not action else ()), *(e for t in targets for e in t)]
        for use in (use for use, found in zip(uses, targets, strict=True) if not found):
            space = use.space or Space.SHARED
            near = [each for each in self._memory.buffers.values() if each.space == space]
            touched += near or ([] if space == Space.PRIVATE else [self._elsewhere()])
        touched = [each for each in dict.fromkeys(touched) if each.space != Space.PRIVATE]
        args = [*op.args, *(use.address for use in uses if action)]
        return opaque(self._draft, name, touched, args, types, True)


def demangled(symbol: str) -> str:
    try:
        return (symbol.startswith(("_Z", "?")) and demangle(symbol)) or symbol
    except ValueError:
        return symbol


def _scalar(variable: Variable) -> ValueType:
    """The handle of a texture has no type."""
    return next((REGISTER_TYPES[e] for e in variable.qualifiers if e in REGISTER_TYPES), UI64)


def _minuend(value: Value) -> Sequence[Value]:
    return value.args[:1] if value.op in ("add", "sub", "cast") else ()


def _carriers(value: Value) -> Sequence[Value]:
    """The values whose roots it has. A product has none, nor do the low bits of an address."""
    if value.op not in _KEEP_ROOTS or not value.type.is_integer:
        return ()
    if value.op == "and" and any(0 < (each.number or 0) < _SMALL for each in value.args):
        return ()
    return value.args[:1] if value.op == "sub" else sources(value)


def _unconverted(value: Value) -> Value:
    while value.op in ("cast", "bitcast") and value.args[0].type.bits == 64:
        value = value.args[0]
    return value

"""A pointer is an object known at import, and a byte offset that is a sum of scaled values."""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from math import gcd
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import UnitAttr

from vyreir.dialect.keywords import Space
from vyreir.dialect.literals import array_literal
from vyreir.dialect.types import SI32, SI64, UI32, ValueType
from vyreir.formats.drafting.draft import NO_ATTRIBUTES, Attributes, Draft, Position, Refusal, Value

if TYPE_CHECKING:
    from vyreir.formats.cuda.importer.cursors import Node
    from vyreir.formats.cuda.importer.cxx_types import CxxType

VOLATILE: Attributes = {"volatile": UnitAttr()}


class Leaf(NamedTuple):
    """One scalar in an object. A pointer or reference has no `scalar`."""

    offset: int
    scalar: ValueType | None
    path: str
    type: CxxType | None = None
    is_volatile: bool = False
    """It lies in a member that is declared so."""

    @property
    def bytes(self) -> int:
        return self.scalar.bytes if self.scalar else 8


@dataclass(eq=False)
class Buffer:
    """Memory that becomes a binding."""

    key: Hashable
    name: str
    space: str
    element: ValueType
    bytes: int | None
    at: Position | None
    declaration: Node | None = None
    may_alias: bool = False
    alignment: int = 16
    declared_alignment: int = 16
    """Of a variable. What we write aligns it to 16 bytes, but nvcc knew only this."""
    address_alignment: int = 1
    """Of a shared array, in full: what arithmetic on its address may rely on."""
    stored: list[Value] = field(default_factory=list)
    """What is put into a private or shared one, which may be addresses."""
    is_raw: bool = False
    """Declared as bytes, so that only its accesses say what it holds."""
    narrowest_access: ValueType | None = None
    may_be_null: bool = False
    """It is what a pointer among the kernel's arguments leads to."""
    variable: str | None = None
    """The symbol by which the kernels of a file share a `__device__` or `__constant__` variable."""
    initial: builtins.bytes | None = None
    """What a variable starts with. Zeros follow them."""
    is_literal: bool = False
    """A string, which never changes."""
    parts: tuple[CxxType, ...] = ()
    """What each of its subscripts picks: `float[32]`, then `float`. Empty if it is kept flat."""
    arrays: dict[tuple[int | str, int], str] = field(default_factory=dict)
    """Its `source_arrays`, by where each starts and how long its rows are."""

    @property
    def is_small(self) -> bool:
        """Whether every offset into it, in bytes, fits in an `int`."""
        return self.space != Space.GLOBAL or (self.bytes is not None and self.bytes <= SI32.maximum)


@dataclass(eq=False)
class Variable:
    """An object whose scalars are SSA values, each in a cell named by its offset."""

    key: Hashable
    name: str
    leaves: dict[int, Leaf]
    born: int = 0
    cells: dict[int, Scalar | None] = field(default_factory=dict)
    is_image: bool = False
    """Only its initial bytes are wanted, so it has a leaf wherever something is written."""


class Function(Variable):
    """What a function pointer leads to. It has no cells, and its key is its declaration."""

    key: Node


class Offset(NamedTuple):
    """Terms stay apart until an access, so that `a[row][col]` still shows its row and column."""

    constant: int = 0
    terms: tuple[tuple[Value, int], ...] = ()
    modulus: int = 0
    """As that of a value, for the constant."""

    @classmethod
    def scaled(cls, value: Value, factor: int) -> Offset:
        if value.number is None:
            return cls(0, ((value, factor),))
        constant = SI64.wrap(int(value.number) * factor)
        return cls(constant, (), abs(value.modulus * factor) if constant else 0)

    def plus(self, other: Offset, sign: int = 1) -> Offset:
        kept = self.terms
        if other.terms:
            terms = dict(kept)
            for value, factor in other.terms:
                terms[value] = terms.get(value, 0) + sign * factor
            kept = tuple((value, factor) for value, factor in terms.items() if factor)
        constant = self.constant + sign * other.constant
        return Offset(constant, kept, gcd(self.modulus, other.modulus) if constant else 0)

    @property
    def granule(self) -> int:
        """What it is always a multiple of; 0 if it is 0."""
        return gcd(self.constant, *(factor for _, factor in self.terms))

    def in_units(self, draft: Draft, unit: int, type: ValueType) -> Value:
        """The offset divided by `unit`, which the program must have kept it a multiple of."""
        exact = gcd(unit, self.granule)
        total = draft.const(0, type)
        for value, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            scale = draft.const(abs(factor) // exact, type)
            term = draft.apply("mul", draft.cast(value, type), scale)
            total = draft.apply("add" if factor > 0 else "sub", total, term)
        rest = draft.launch_const(abs(self.constant) // exact, type, -(-self.modulus // exact))
        total = draft.apply("add" if self.constant > 0 else "sub", total, rest)
        return draft.apply("div", total, draft.const(unit // exact, type))

    def index_type(self, unit: int, is_small: bool) -> ValueType:
        """
        A type in which `in_units` is exact. C++ moves a pointer in 64 bits, and an argument may
        point into the middle of a vast array, so only a small object can be indexed in 32.
        """
        types = [value.type for value, _ in self.terms]
        if len(types) == 1 and self == Offset(0, ((self.terms[0][0], unit),)):
            return types[0] if types[0].is_integer else UI32
        if not types:
            return UI32 if 0 <= self.constant // unit <= UI32.maximum else SI64
        if not is_small:
            return SI64
        return SI32 if all(type.is_signed for type in types) else UI32


Target = Buffer | Variable | None
"""A pointer to None is null."""


@dataclass(frozen=True)
class Among:
    """One of several targets, as when two buffers swap roles. `which` is its number."""

    targets: tuple[Target, ...]
    which: Value


@dataclass(frozen=True)
class Pointer:
    target: Target | Among
    offset: Offset = field(default=Offset())
    at: Position | None = field(default=None, compare=False)
    """The subscript that made it, where an access through it is reported."""
    steps: Mapping[int, Offset] = field(default_factory=dict, compare=False)
    """How far it has moved in elements of each size, which tells `t[1][40]` from `t[2][8]`."""

    def moved(self, offset: Offset | int) -> Pointer:
        if offset == 0:
            return self
        step = Offset(offset) if isinstance(offset, int) else offset
        return Pointer(self.target, self.offset.plus(step), self.at, self.steps)

    def stepped(self, count: Value, size: int) -> Pointer:
        step, steps = Offset.scaled(count, size), self.steps
        if any(isinstance(each, Buffer) and each.parts for each in self.targets):
            steps = {**steps, size: steps.get(size, Offset()).plus(step)}
        return Pointer(self.target, self.offset.plus(step), self.at, steps)

    def into(self, target: Target | Among) -> Pointer:
        return Pointer(target, self.offset, self.at, self.steps)

    def located(self, at: Position | None) -> Pointer:
        return Pointer(self.target, self.offset, at, self.steps)

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.target.targets if isinstance(self.target, Among) else (self.target,)


def targets_of(*pointers: Pointer) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(target for each in pointers for target in each.targets))


def is_global(target: Target) -> bool:
    return isinstance(target, Buffer) and target.space == Space.GLOBAL


def distance_type(targets: tuple[Target, ...]) -> ValueType:
    """Holds the distance between any two pointers into one of them."""
    return SI64 if any(map(is_global, targets)) else SI32


class Bits(NamedTuple):
    """Of a bit field, within its word."""

    first: int
    width: int


class Place(NamedTuple):
    """An lvalue. It is read only when its value is asked for."""

    pointer: Pointer
    type: CxxType
    held: Scalar | Aggregate | None = None
    """What was just assigned to it, so that `a[i] = b[j] = 0` reads nothing back."""
    attributes: Attributes = NO_ATTRIBUTES
    """Of each load from it and each store to it."""
    bits: Bits | None = None


Scalar = Value | Pointer
Aggregate = list[Scalar | None]
"""A struct or an array as a value: one entry for each leaf of its type, None if never set."""


def bytes_of(value: Scalar | None) -> bytes:
    """Of a constant, as memory holds it. What was never set has none."""
    if value is None or value == Pointer(None):
        return b""
    if isinstance(value, Pointer) or value.number is None:
        raise Refusal("it is not made of constant numbers")
    return array_literal([value.number], value.type).data.data


def is_visible(value: Scalar) -> bool:
    """Whether it can be used here, and was not made inside a region that has ended."""
    if isinstance(value, Value):
        return value.home is None or value.home.is_open
    choice = [value.target.which] if isinstance(value.target, Among) else []
    return all(map(is_visible, (*choice, *(term for term, _ in value.offset.terms))))

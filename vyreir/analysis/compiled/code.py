"""A kernel as its compiler's later passes see it: accesses at symbolic addresses, and control."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from vyreir.analysis.compiled.symbols import Traits
from vyreir.analysis.polynomials import Form
from vyreir.dialect.keywords import Space
from vyreir.dialect.ops import Access, BindingOp
from vyreir.dialect.types import ValueType

WHOLE = 0
"""The period of a loop that is unrolled whole."""
ONCE = -1
"""The period of a loop that an access was moved out of. Its first trip stands for that."""


class Trips(NamedTuple):
    """The trips of one loop that a copy of its body runs."""

    period: int
    """How many copies the unrolled body has. 1 if the loop stays rolled."""
    copy: int
    """The trip's number modulo the period, or the period itself for the trips left over."""


@dataclass(eq=False, slots=True)
class Touch:
    """One copy of an access."""

    access: Access
    binding: BindingOp
    writes: bool
    is_plain: bool
    """A load or a store that the compiler is free to move, merge or drop."""
    span: int
    storage: Hashable
    """Touches with the same storage may overlap. None if nothing can change what it reads."""
    place: int
    """A number for its binding and its base."""
    base: Form
    offset: int
    traits: Traits
    """Of the base."""
    trips: tuple[Trips, ...]
    """For each loop around the access, outermost first."""
    dropped_for: Touch | None = None
    """The one that makes it needless."""

    @property
    def field(self) -> tuple[int, ValueType, int] | None:
        """For `p[i].y` in global memory: the struct's bytes, the field's type and its place."""
        binding, type = self.binding, self.access.value_type
        if binding.may_alias is None or binding.memory_space != Space.GLOBAL:
            return None
        # Only a kernel that was C++ has struct types.
        if getattr(binding.parent_op(), "in_bounds", None) is None:
            return None
        size = binding.source_align.value.data if binding.source_align else binding.alignment
        count = size // type.bytes
        is_field = self.is_plain and self.span == 1 and 1 < count <= self.traits.multiple
        return (size, type, self.offset % count) if is_field else None

    def is_another_field_than(self, other: Touch) -> bool:
        """Two fields of one struct type never overlap, whatever the pointers."""
        ours, theirs = self.field, other.field
        return bool(ours and theirs and ours[:2] == theirs[:2] and ours != theirs)


class Stop(Enum):
    BARRIER = auto()
    """Anything that orders memory, or may change any of it."""
    EXIT = auto()
    CALL = auto()
    """The slow path of a division or a root, which ptxas does not move accesses across."""


class Branch(NamedTuple):
    arms: list[list[Item]]
    depth: int
    """Of its condition."""
    condition: Form | None = None
    """If the next branch may be joined to it, should that have the same."""
    is_short: bool = False
    """Short enough to become predicated instructions."""


class Loop(NamedTuple):
    """One that is not unrolled whole."""

    body: list[Item]
    """One trip."""
    unrolled: list[Item]
    """Several trips, if it is unrolled in part. `body` then runs those left over."""
    depth: int
    """Of what changes in it."""
    bounds_depth: int
    level: int
    """Its place in a touch's `trips`."""
    is_counted: bool = False
    """The compiler knows how many trips it makes."""


Item = Touch | Stop | Branch | Loop


def bodies(item: Branch | Loop) -> list[list[Item]]:
    return item.arms if isinstance(item, Branch) else [item.unrolled, item.body]


def leaves(items: list[Item]) -> Iterator[Touch | Stop]:
    """In order, but for the touches that were dropped."""
    for item in items:
        if isinstance(item, (Branch, Loop)):
            for body in bodies(item):
                yield from leaves(body)
        elif isinstance(item, Stop) or item.dropped_for is None:
            yield item

"""
Which neighbouring accesses become one.

LLVM merges where the declared alignment allows, and knows that two arrays do not overlap. ptxas
then merges in shared memory whatever was declared, since it knows where each array lies. But it
keeps all shared accesses in order.

On NVIDIA, a global pointer has the alignment that its type, `__align__` or
`__builtin_assume_aligned` promises. A kernel that is not `in_bounds` has none, since the CUDA that
we write promises none. Constant memory merges up to 8 bytes. Shared arrays lie as declared, so one
that follows `float[6]` has 8 bytes. ptxas does not merge across an exact division or root, and
never merges single bytes. AMD needs no promise, but its `extern` shared arrays do not merge.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vyreir.analysis.compiled.code import Branch, Item, Loop, Stop, Touch, bodies, leaves
from vyreir.analysis.intervals import lowest_bit
from vyreir.analysis.polynomials import Form
from vyreir.dialect import ops
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import I1, MAX_VECTOR_BYTES
from vyreir.hardware.targets import Habit

_MOST_OPEN = 256
_WIDEST_CONSTANT = 8
_Key = tuple[Hashable, Hashable]
"""What the members of a group share: their place, and their size and cache hint."""


class Placement(NamedTuple):
    """What a compiler knows of where a binding starts."""

    alignment: int
    is_late: bool = False
    """Only ptxas knows it."""


def placements(kernel: ops.KernelOp, habits: frozenset[Habit]) -> dict[ops.BindingOp, Placement]:
    found, used = {}, 0
    for binding in kernel.bindings:
        buffer, space = binding.buffer, binding.memory_space
        declared = binding.source_align
        alignment = binding.alignment if declared is None else declared.value.data
        if Habit.MERGE not in habits:
            found[binding] = Placement(1)
        elif space == Space.CONSTANT and Habit.MERGE_UNDECLARED not in habits:
            found[binding] = Placement(_WIDEST_CONSTANT)
        elif space == Space.GLOBAL and Habit.MERGE_UNDECLARED not in habits:
            # The pointers of the code that we write promise nothing.
            found[binding] = Placement(alignment if kernel.in_bounds is not None else 1)
        elif Habit.MERGE_UNDECLARED in habits:
            is_dynamic = space == Space.SHARED and buffer.length is None
            found[binding] = Placement(1 if is_dynamic else MAX_VECTOR_BYTES)
        elif space == Space.SHARED and buffer.bytes and binding.touches:
            # The arrays that are used lie one after another, as they were declared.
            used += -used % max(alignment, 1)
            known = min(lowest_bit(used), MAX_VECTOR_BYTES)
            found[binding] = Placement(known, is_late=alignment < known)
            used += buffer.bytes
        else:
            found[binding] = Placement(MAX_VECTOR_BYTES)
    return found


class Run(NamedTuple):
    """One instruction."""

    members: list[Touch]
    """The first stands for it."""
    shift: int
    """From the first member's index to the instruction's, in elements."""
    width: int
    """In accesses of the members' type. A gap counts."""


@dataclass(eq=False)
class Group:
    """Loads, or stores, of one size at one base, with nothing between that forbids merging."""

    base: Form
    multiple: int
    """A power of two that divides the base."""
    widest: int
    """The most members that one instruction can take."""
    fills_gaps: bool
    """Three loads of an aligned four are one."""
    members: dict[int, Touch] = field(default_factory=dict)
    """In order, by their elements' distance from the base."""
    written_since: list[Touch] = field(default_factory=list)
    """The stores that a later load would have to move up past."""

    def runs(self) -> Iterator[Run]:
        span = next(iter(self.members.values())).span
        left = dict(self.members)
        width = min(self.widest, self.multiple // span)
        while left:
            blocks: dict[int, list[int]] = {}
            for offset in left:
                start = offset - offset % (width * span) if width > 1 else offset
                if (offset - start) % span == 0:
                    blocks.setdefault(start, []).append(offset)
            for start, offsets in blocks.items():
                if len(offsets) >= width - (width == 4 and self.fills_gaps):
                    members = [left.pop(offset) for offset in offsets]
                    yield Run(members, start - offsets[0], max(width, 1))
            width //= 2


class _Kind(NamedTuple):
    """What holds for every copy of an access."""

    widest: int
    size_and_hint: Hashable
    is_shared: bool
    is_late: bool
    fills_gaps: bool


class Grouping:
    def __init__(
        self,
        placed: dict[ops.BindingOp, Placement],
        habits: frozenset[Habit],
        is_guarded: Callable[[ops.Access], bool],
    ) -> None:
        self._placed, self._is_guarded = placed, is_guarded
        self._is_ptxas = Habit.MERGE_UNDECLARED not in habits
        self._pairs_up = Habit.PAIR_UP in habits
        self.groups: dict[ops.BindingOp, list[Group]] = {each: [] for each in placed}
        self._kinds: dict[ops.Access, _Kind] = {}

    def scan(self, items: list[Item], in_pairs: bool = False) -> None:
        early, late = _Open(), _Open()
        for item in items:
            if isinstance(item, Touch):
                if item.dropped_for is None:
                    self._add(item, early, late, in_pairs)
                continue
            if isinstance(item, (Branch, Loop)):
                for body in bodies(item):
                    self.scan(
                        body, self._pairs_up and isinstance(item, Loop) and not item.is_counted
                    )
            if item is not Stop.CALL:
                early.clear()
            is_predicated = isinstance(item, Branch) and item.is_short
            if not is_predicated or not all(
                isinstance(leaf, Touch) and leaf.binding.memory_space != Space.SHARED
                for leaf in leaves([item])
            ):
                late.clear()
            late.pop((Space.SHARED, True), None)

    def _add(self, touch: Touch, early: _Open, late: _Open, in_pairs: bool) -> None:
        kind = self._kinds.get(touch.access) or self._kind(touch)
        widest, size_and_hint, is_shared, is_late, fills_gaps = kind
        key = touch.place, size_and_hint
        early.pass_by(touch, touch.storage, key, is_exact=True)
        if is_shared:
            late.pass_by(touch, Space.SHARED, key, is_exact=False)
        if not touch.is_plain:
            return
        groups = late.of(Space.SHARED, touch) if is_late else early.of(touch.storage, touch)
        group = groups.get(key)
        if group and not all(touch.is_another_field_than(each) for each in group.written_since):
            group = None
        if group is None or touch.offset in group.members or widest == 1:
            group = Group(touch.base, touch.traits.multiple, widest, fills_gaps)
            self.groups[touch.binding].append(group)
            if widest > 1 and len(groups) < _MOST_OPEN:
                groups[key] = group
        elif in_pairs and is_late and len(touch.base) > 1 and touch.trips[-1].period > 1:
            # The loop's pointer starts two trips in, which hides the rest of its alignment.
            offset, first = next(iter(group.members.items()))
            if first.access is touch.access:
                two_trips = 2 * abs(touch.offset - offset) // touch.span
                group.widest = min(group.widest, lowest_bit(two_trips))
        group.members[touch.offset] = touch

    def _kind(self, touch: Touch) -> _Kind:
        access, placement = touch.access, self._placed[touch.binding]
        size = access.value_type.bytes
        found = self._kinds[access] = _Kind(
            self._widest(touch, placement),
            (size, getattr(access.op, "hint", None)),
            touch.binding.memory_space == Space.SHARED,
            placement.is_late,
            fills_gaps=self._is_ptxas and not touch.writes and size == 4,
        )
        return found

    def _widest(self, touch: Touch, placement: Placement) -> int:
        type = touch.access.value_type
        if not touch.is_plain or type is I1 or self._is_guarded(touch.access):
            return 1
        if placement.is_late and type.bytes == 1:
            return 1
        if self._is_ptxas and getattr(touch.access.op, "hint", None):
            return 1
        fitting = max(min(placement.alignment, MAX_VECTOR_BYTES) // type.bytes, 1)
        return min(fitting, 4) if self._is_ptxas else fitting


class _Open(dict[tuple[Hashable, bool], dict[_Key, Group]]):
    """The groups that may still grow, by storage and by whether they write."""

    def of(self, storage: Hashable, touch: Touch) -> dict[_Key, Group]:
        return self.setdefault((storage, touch.writes), {})

    def pass_by(self, touch: Touch, storage: Hashable, key: _Key, is_exact: bool) -> None:
        """End those whose members cannot move past the touch. `is_exact` tells offsets apart."""
        for writes in (True, False) if touch.writes or not touch.is_plain else (True,):
            groups = self.get((storage, writes), {})
            for other, group in list(groups.items()):
                is_member = other == key and writes == touch.writes and touch.is_plain
                is_near = is_exact and touch.is_plain and other[0] == touch.place
                if is_member or (is_near and not (writes and touch.offset in group.members)):
                    continue
                if is_exact and not writes and touch.field:
                    group.written_since.append(touch)
                elif not is_exact or not all(
                    map(touch.is_another_field_than, group.members.values())
                ):
                    del groups[other]

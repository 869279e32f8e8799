"""
Finds data races, whatever order the engine happened to run the threads in.

Two accesses to one element race if one writes, nothing orders them, and they are not both atomics
whose scope holds both threads. Between accesses that are volatile or atomic a race is only a
warning: each one happens whole, in an order that the device chooses.

That is checked at each level of the machine by itself: between workgroups, which only a grid
barrier orders; between the threads of a workgroup; and between the lanes of a subgroup. At each
level an access has an *actor*, and a *period* that ends at the next barrier of that level.

For each element and kind of access, a level remembers two accesses of the current period by
different actors. Two are enough: whoever comes next differs from at least one of them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.keywords import Direction, MemoryScope, Reach
from vyreir.execution.outcomes import FindingKind


class Kind(NamedTuple):
    """Of an access, at one level."""

    direction: Direction
    is_strong: bool
    """Volatile, or an atomic whose scope takes in the level."""

    def conflicts_with(self, other: Kind) -> bool:
        if self.direction == other.direction == Direction.ATOMIC:
            return not (self.is_strong and other.is_strong)
        return not self.direction == other.direction == Direction.LOAD


def kind_of(access: ops.Access, reach: Reach) -> Kind:
    if isinstance(op := access.op, (ops.AtomicOp, ops.AtomicCasOp)):
        return Kind(
            Direction.ATOMIC, reach != Reach.GRID or ops.memory_scope_of(op) != MemoryScope.BLOCK
        )
    return Kind(access.direction, access.is_volatile)


class Touches(NamedTuple):
    """One run of an access, as flat arrays with an entry for each thread that takes part."""

    site: int
    cells: Array
    threads: Array
    values: Array | None
    """The bits that a store writes."""


class Race(NamedTuple):
    position: int
    """Among the current accesses."""
    other_site: int
    other_thread: int
    finding: FindingKind


class _Witnesses:
    """One remembered access for each element. Period 0 means none."""

    def __init__(self, size: int) -> None:
        self.period, self.actor, self.thread = np.zeros((3, size), np.int64)
        self.site = np.zeros(size, np.int32)

    def remember(self, chosen: Array, touches: Touches, actors: Array, periods: Array) -> None:
        if not (count := np.count_nonzero(chosen)):
            return
        which = slice(None) if count == chosen.size else np.flatnonzero(chosen)
        cells = touches.cells[which]
        self.period[cells] = periods[which]
        self.actor[cells] = actors[which]
        self.thread[cells] = touches.threads[which]
        self.site[cells] = touches.site


class Level:
    def __init__(self, size: int, itemsize: int, kinds: Collection[Kind]) -> None:
        self._witnesses = {kind: (_Witnesses(size), _Witnesses(size)) for kind in sorted(kinds)}
        self._stored = np.zeros(size, f"u{itemsize}")
        self._varied = np.zeros(size, np.int64)
        """The last period in which an element was given two different values."""
        self._latest = dict.fromkeys(kinds, 0)
        """The latest period with an access of each kind, which rules most checks out at once."""

    @staticmethod
    def bytes_per_element(kinds: Collection[Kind]) -> int:
        """Second witnesses of stores are left out: pages that are never touched cost nothing."""
        return sum(28 if kind.direction == Direction.STORE else 56 for kind in kinds) + 8

    def check(self, kind: Kind, touches: Touches, actors: Array, periods: Array) -> Iterator[Race]:
        """Remember the accesses, and give a race for each other op that they race with."""
        cells, (first, second) = touches.cells, self._witnesses[kind]
        fresh = first.period[cells] != periods
        first.remember(fresh, touches, actors, periods)
        by_other = first.actor[cells] != actors
        second.remember(by_other, touches, actors, periods)
        self._latest[kind] = max(self._latest[kind], int(periods.max()))
        if touches.values is not None:
            unstored = fresh
            if other_stores := self._witnesses.get(Kind(Direction.STORE, not kind.is_strong)):
                unstored = fresh & (other_stores[0].period[cells] != periods)
            self._stored[cells[unstored]] = touches.values[unstored]
            differs = self._stored[cells] != touches.values
            if differs.any():
                self._varied[cells[differs]] = periods[differs]
        earliest = int(periods.min())
        for other in sorted(self._witnesses, key=lambda other: other != kind):
            if not kind.conflicts_with(other) or self._latest[other] < earliest:
                continue
            if other == kind and fresh.all() and not by_other.any():
                continue
            for witnesses in self._witnesses[other]:
                clash = _clashes(witnesses, cells, actors, periods)
                if kind.is_strong and other.is_strong:
                    yield from _races(witnesses, cells, clash, "volatile-race")
                elif kind.direction == other.direction == Direction.STORE:
                    varied = self._varied[cells] == periods
                    yield from _races(witnesses, cells, clash & varied, "race")
                    yield from _races(witnesses, cells, clash & ~varied, "same-value-race")
                else:
                    yield from _races(witnesses, cells, clash, "race")


def _clashes(witnesses: _Witnesses, cells: Array, actors: Array, periods: Array) -> Array:
    current: Array = witnesses.period[cells] == periods
    return current & (witnesses.actor[cells] != actors) if current.any() else current


def _races(
    witnesses: _Witnesses, cells: Array, clash: Array, finding: FindingKind
) -> Iterator[Race]:
    if clash.any():
        positions = np.flatnonzero(clash)
        sites, firsts = np.unique(witnesses.site[cells[positions]], return_index=True)
        for site, position in zip(sites, positions[firsts], strict=True):
            yield Race(int(position), int(site), int(witnesses.thread[cells[position]]), finding)

"""
Finds data races, whatever order the engine happened to run the threads in.

Two accesses to one element race if one writes, they are not both atomic, and nothing orders them.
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

from vyreir.dialect.arithmetic import Array

_CONFLICTS = {
    "load": ("store", "atomic"),
    "store": ("load", "atomic"),
    "atomic": ("load", "store"),
}


class Accesses(NamedTuple):
    """One op's accesses, as flat arrays with an entry for each thread that takes part."""

    site: int
    direction: str
    cells: Array
    threads: Array
    values: Array | None
    """The bits that a store writes."""


class Race(NamedTuple):
    position: int
    """Among the current accesses."""
    other_site: int
    other_thread: int
    is_same_value: bool


class _Witnesses:
    """One remembered access for each element. Period 0 means none."""

    def __init__(self, size: int) -> None:
        self.period, self.actor, self.thread = np.zeros((3, size), np.int64)
        self.site = np.zeros(size, np.int32)

    def remember(self, chosen: Array, accesses: Accesses, actors: Array, periods: Array) -> None:
        if not chosen.any():
            return
        which = slice(None) if chosen.all() else np.flatnonzero(chosen)
        cells = accesses.cells[which]
        self.period[cells] = periods[which]
        self.actor[cells] = actors[which]
        self.thread[cells] = accesses.threads[which]
        self.site[cells] = accesses.site


class Level:
    def __init__(self, size: int, itemsize: int, directions: Collection[str]) -> None:
        self._first = {direction: _Witnesses(size) for direction in directions}
        self._second = {direction: _Witnesses(size) for direction in directions}
        self._stored = np.zeros(size, f"u{itemsize}")
        self._varied = np.zeros(size, np.int64)
        """The last period in which an element was given two different values."""
        self._latest = dict.fromkeys(directions, 0)
        """The latest period with an access of each kind, which rules most checks out at once."""

    @staticmethod
    def bytes_per_element(directions: Collection[str]) -> int:
        """Second witnesses of stores are left out: pages that are never touched cost nothing."""
        return sum(28 if direction == "store" else 56 for direction in directions) + 8

    def check(self, accesses: Accesses, actors: Array, periods: Array) -> Iterator[Race]:
        """Remember the accesses, and give a race for each other op that they race with."""
        cells, direction = accesses.cells, accesses.direction
        first, second = self._first[direction], self._second[direction]
        fresh = first.period[cells] != periods
        first.remember(fresh, accesses, actors, periods)
        by_other = first.actor[cells] != actors
        second.remember(by_other, accesses, actors, periods)
        self._latest[direction] = max(self._latest[direction], int(periods.max()))
        if accesses.values is not None:
            self._stored[cells[fresh]] = accesses.values[fresh]
            differs = self._stored[cells] != accesses.values
            if differs.any():
                self._varied[cells[differs]] = periods[differs]
            if by_other.any() or not fresh.all():
                varied = self._varied[cells] == periods
                for witnesses in (first, second):
                    clash = _clashes(witnesses, cells, actors, periods)
                    yield from _races(witnesses, cells, clash & varied, False)
                    yield from _races(witnesses, cells, clash & ~varied, True)
        earliest = int(periods.min())
        for other in _CONFLICTS[direction]:
            if self._latest.get(other, 0) >= earliest:
                for witnesses in (self._first[other], self._second[other]):
                    yield from _races(
                        witnesses, cells, _clashes(witnesses, cells, actors, periods), False
                    )


def _clashes(witnesses: _Witnesses, cells: Array, actors: Array, periods: Array) -> Array:
    current: Array = witnesses.period[cells] == periods
    return current & (witnesses.actor[cells] != actors) if current.any() else current


def _races(
    witnesses: _Witnesses, cells: Array, clash: Array, is_same_value: bool
) -> Iterator[Race]:
    if clash.any():
        positions = np.flatnonzero(clash)
        sites, firsts = np.unique(witnesses.site[cells[positions]], return_index=True)
        for site, position in zip(sites, positions[firsts], strict=True):
            yield Race(
                int(position), int(site), int(witnesses.thread[cells[position]]), is_same_value
            )

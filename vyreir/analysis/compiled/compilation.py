"""
Does to a kernel what its compiler would, and finds in the trace what each instruction costs.

The loops are unrolled, which makes a `Touch` of each copy of an access. Some of those are hoisted,
dropped or merged. Each visit of the trace then belongs to one copy, by its trips.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vyreir.analysis.compiled.atomics import Lowering, halves, lowering_of
from vyreir.analysis.compiled.code import ONCE, WHOLE, Touch, Trips
from vyreir.analysis.compiled.merging import Group, Grouping, Run, placements
from vyreir.analysis.compiled.reuse import hoist, reuse
from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.compiled.unrolling import Unroller
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Direction, Instruction
from vyreir.dialect.ops import Access, BindingOp, ExtractOp, LoadOp
from vyreir.execution.sites import Requests, Site, Visit
from vyreir.hardware.requests import COPY_BYTES, IDLE, WORD_BYTES
from vyreir.hardware.targets import Habit

if TYPE_CHECKING:
    from vyreir.analysis.facts import KernelFacts


class _Piece(NamedTuple):
    start: int
    """In elements of the buffer."""
    bytes: int


class Unrolled(NamedTuple):
    """The compiled code, which is the same for every launch."""

    habits: frozenset[Habit]
    groups: dict[BindingOp, list[Group]]
    touches: dict[Access, list[Touch]]
    runs: dict[Touch, Run]


def unroll(facts: KernelFacts) -> Unrolled:
    habits = facts.target.habits
    if facts.kernel.ptx_target:
        # LLVM has had its turn, and ptxas keeps no loaded value across a store to any place.
        habits -= {Habit.HOIST, Habit.REUSE}

    def is_guarded(access: Access) -> bool:
        """What is not proved in range is written under a test of its own."""
        return not facts.ranges.stays_inside(access)

    grouping = Grouping(placements(facts.kernel, habits), habits, is_guarded)
    if not habits:
        return Unrolled(habits, grouping.groups, {}, {})
    unroller = Unroller(facts)
    if Habit.HOIST in habits:
        hoist(unroller.code)
    if Habit.REUSE in habits:
        reuse(unroller.code)
    grouping.scan(unroller.code)
    touches = grouped((touch.access, touch) for touch in unroller.touches)
    runs = _runs(group for each in grouping.groups.values() for group in each)
    return Unrolled(habits, grouping.groups, touches, runs)


def _runs(groups: Iterable[Group]) -> dict[Touch, Run]:
    return {touch: run for group in groups for run in group.runs() for touch in run.members}


class Compilation:
    def __init__(self, facts: KernelFacts) -> None:
        self._facts, code = facts, facts.unrolled
        self._habits, self._touches = code.habits, code.touches
        self.groups = code.groups
        """Of each binding. Every plain load and store that is left is in one of them."""
        self._visits: dict[Access, dict[Touch, list[Visit]]] = {}
        self._copies: dict[Access, CompiledSite] = {}

    @cached_property
    def sites(self) -> dict[Access, CompiledSite]:
        return {access: self.site_of(access) for access in self._facts.trace.sites}

    def site_of(self, access: Access) -> CompiledSite:
        return self._site(self._facts.trace.sites[access], self._facts.unrolled.runs)

    def sites_of(
        self, binding: BindingOp, regroup: Callable[[Group], Group]
    ) -> dict[Access, CompiledSite]:
        """As they would be if a layout changed each group's alignment, offsets or widest run."""
        sites = (
            site for site in self._facts.trace.sites.values() if site.access.binding is binding
        )
        runs = _runs(map(regroup, self.groups[binding]))
        return {site.access: self._site(site, runs) for site in sites}

    def _site(self, site: Site, runs: dict[Touch, Run]) -> CompiledSite:
        access, touches = site.access, self._touches.get(site.access, [])
        if access.direction == Direction.ATOMIC and touches:
            if access in self._halves:
                return CompiledSite(site, (), self._halves[access])
            varies = any(touch.traits.varies for touch in touches)
            parts = _atomic_parts(site, lowering_of(access, varies, self._habits))
            if access in self._halves.values():
                parts = parts or CompiledSite(site).parts
                parts = tuple(each._replace(bytes=2 * each.bytes, merged=2) for each in parts)
            return CompiledSite(site, parts)
        if access.special == Instruction.ASYNC_COPY:
            return self._copy(site)
        if not all(touch.is_plain for touch in touches):
            return CompiledSite(site)
        pieces = self._pieces(access) if touches else None
        if not pieces and all(
            touch in runs and runs[touch].width == 1 and not _is_hoisted(touch) for touch in touches
        ):
            return CompiledSite(site)
        if access not in self._visits:
            self._visits[access] = _visits_of(touches, site.visits)
        by_width: dict[int, list[Visit]] = {}
        for touch, visits in self._visits[access].items():
            if (run := runs.get(touch)) and run.members[0] is touch:
                by_width.setdefault(run.width, []).extend(_widened(site, run, visits))
        parts = tuple(
            Part(access.direction, access.value_type.bytes * width, site.requests_in(visits), width)
            for width, visits in sorted(by_width.items(), reverse=True)
        )
        if parts:
            return CompiledSite(site, _narrowed(parts, pieces) if pieces else parts)
        into = touches[0]
        while into.dropped_for:
            into = into.dropped_for
        into = runs[into].members[0] if into in runs else into
        return CompiledSite(site, (), None if into.access == access else into.access)

    @cached_property
    def _halves(self) -> dict[Access, Access]:
        return halves(self._facts.trace.sites.values())

    def _copy(self, site: Site) -> CompiledSite:
        from vyreir.analysis.compiled.copies import with_sources  # Few kernels need it.

        read, write = site.access.op.memory_accesses()
        is_measured = site.access == write and write.value_type.bytes == COPY_BYTES
        if Habit.COPY_BY_LINES not in self._habits or not is_measured:
            return CompiledSite(site)
        if write not in self._copies:
            requests, sources = with_sources(self._facts.trace.sites[read], site)
            part = Part(write.direction, COPY_BYTES, requests, sources=sources)
            self._copies[write] = CompiledSite(site, (part,))
        return self._copies[write]

    def _pieces(self, access: Access) -> list[_Piece] | None:
        """What is loaded of a vector that is used only in part, unless that is all of it."""
        op, type = access.op, access.value_type
        if not isinstance(op, LoadOp) or type.width == 1 or type.scalar.bytes < WORD_BYTES:
            return None
        users = [use.operation for use in op.results[0].uses]
        extracts = [each for each in users if isinstance(each, ExtractOp)]
        used = {each.position.value.data for each in extracts}
        if len(extracts) < len(users) or len(used) >= min(type.width, 3) or access in self._reused:
            return None
        width = 2 if len({at // 2 for at in used}) < len(used) else 1
        starts = sorted(at for at in used if at % width == 0)
        return [_Piece(at * access.span // type.width, width * type.scalar.bytes) for at in starts]

    @cached_property
    def _reused(self) -> set[Access]:
        """Those that do the work of another access too."""
        return {
            touch.dropped_for.access
            for access, touches in self._touches.items()
            for touch in touches
            if touch.dropped_for and touch.dropped_for.access != access
        }


def _narrowed(parts: Sequence[Part], pieces: Sequence[_Piece]) -> tuple[Part, ...]:
    def moved(part: Part, piece: _Piece) -> Part:
        indices, weights = part.requests
        requests = Requests(np.where(indices == IDLE, IDLE, indices + piece.start), weights)
        return Part(part.direction, piece.bytes, requests)

    narrow = (moved(part, piece) for part in parts if part.merged == 1 for piece in pieces)
    return (*(part for part in parts if part.merged > 1), *narrow)


def _is_hoisted(touch: Touch) -> bool:
    return any(each.period == ONCE for each in touch.trips)


def _visits_of(touches: Sequence[Touch], visits: Sequence[Visit]) -> dict[Touch, list[Visit]]:
    """Of those that were not dropped."""
    found: dict[Touch, list[Visit]] = {}
    kept = (touch for touch in touches if touch.dropped_for is None)
    for periods, same in grouped(
        (tuple(t.period for t in each.trips), each) for each in kept
    ).items():
        by_trips = {touch.trips: touch for touch in same}
        for visit in visits:
            trips = tuple(map(_copy, periods, visit.trips, visit.totals, visit.spans))
            if touch := by_trips.get(trips):
                hoisted = prod(n for n, p in zip(visit.spans, periods, strict=True) if p == ONCE)
                once = visit if hoisted == 1 else visit._replace(weights=visit.weights / hoisted)
                found.setdefault(touch, []).append(once)
    return found


def _copy(period: int, trip: int, total: int | None, span: float) -> Trips:
    if period in (WHOLE, ONCE):
        return Trips(period, trip)
    # A sampled trip stands for others, most of which are not left over.
    is_left_over = span == 1 and total is not None and trip >= total - total % period
    return Trips(period, period if is_left_over else trip % period)


def _widened(site: Site, run: Run, visits: list[Visit]) -> list[Visit]:
    """With the index of the run's first element. Stand-ins for unknown ones stay consecutive."""
    factor, shift = (run.width, 0) if site.addresses == "unknown" else (1, run.shift)
    if (factor, shift) == (1, 0):
        return visits
    return [
        v._replace(
            indices=np.where(v.indices == IDLE, IDLE, np.maximum(v.indices * factor + shift, 0))
        )
        for v in visits
    ]


def _atomic_parts(site: Site, lowering: Lowering) -> tuple[Part, ...] | None:
    size = site.access.value_type.bytes
    match lowering:
        case Lowering.ONE_LANE:
            indices, weights = site.requests
            is_first = np.cumsum(indices != IDLE, axis=1) == 1
            firsts = Requests(np.where(is_first, indices, IDLE), weights)
            return (Part(Direction.ATOMIC, size, firsts),)
        case Lowering.COUNTED:
            return (Part(Direction.STORE, size, site.requests),)
        case Lowering.SPIN:
            steps = Direction.ATOMIC, Direction.LOAD
            return tuple(Part(each, size, site.requests) for each in steps)
    return None

"""
Watches a run for races, divergent barriers, and bad or unwritten addresses.

A run that races always gets a report, but not every pair of racing lines does. A subgroup barrier
orders accesses only if all its lanes reach it, and then it orders them all, whatever their masks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation

from vyreir.diagnostics import Diagnostic, Severity
from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, unsigned
from vyreir.dialect.keywords import AtomicKind, Direction, Instruction, Reach, Space
from vyreir.dialect.navigation import accesses_in, has_barrier, location_of
from vyreir.execution.batch import Batch, describe_thread
from vyreir.execution.memory import Memory, is_all
from vyreir.execution.outcomes import ERROR_KINDS, FindingKind, SanitizerFinding
from vyreir.execution.races import Kind, Level, Race, Touches, kind_of

_VERBS = {
    Direction.LOAD: "reads",
    Direction.STORE: "writes",
    Direction.ATOMIC: "atomically updates",
}
_RACES = {
    "race": "data race on",
    "same-value-race": "racing stores of one value to",
    "volatile-race": "unordered volatile access to",
}
_MOST_FINDINGS_OF_A_KIND = 20
_BYTES_FOR_COPIES = 28


class Sanitizer:
    def __init__(self, kernel: ops.KernelOp, grid: ops.Dims) -> None:
        self._size, self._grid = kernel.workgroup_size, grid
        self._sites = accesses_in(kernel)
        self.site_numbers = {access: number for number, access in enumerate(self._sites)}
        self.moves_matrices = any(access.spread for access in self._sites)
        self._syncs_subgroups = self.moves_matrices or has_barrier(kernel, Reach.SUBGROUP)
        self.on_touch: Callable[[ops.Access, Memory, Touches], None] | None = None
        """It looks for races with pending copies, until the batch ends."""
        self.completed_by: dict[Operation, Operation] = {}
        """The last wait that completed each copy."""
        self._levels: dict[Memory, dict[Reach, Level]] = {}
        self._written: dict[Memory, Array] = {}
        self._periods: dict[Reach, Array] = {Reach.GRID: np.ones((1, 1), np.int64)}
        self._next_period = 2
        self._findings: dict[tuple[FindingKind, str | None], dict[Hashable, SanitizerFinding]] = {}

    @property
    def findings(self) -> list[SanitizerFinding]:
        return [finding for group in self._findings.values() for finding in group.values()]

    def _reaches(self, memory: Memory) -> dict[Reach, set[Kind]]:
        """The levels at which the memory can race, with the kinds of access at each."""
        levels = {
            Reach.GRID: memory.space != Space.SHARED and prod(self._grid) > 1,
            Reach.WORKGROUP: prod(self._size) > 1,
            Reach.SUBGROUP: self._syncs_subgroups,
        }
        found = {}
        for reach, applies in levels.items():
            kinds = {kind_of(access, reach) for access in memory.accesses}
            can_race = any(a.conflicts_with(b) for a in kinds for b in kinds)
            if applies and can_race and memory.space != Space.PRIVATE:
                found[reach] = kinds
        return found

    def bytes_per_element(self, memory: Memory) -> int:
        copied = any(access.special == Instruction.ASYNC_COPY for access in memory.accesses)
        of_copies = _BYTES_FOR_COPIES if copied and memory.space == Space.SHARED else 0
        return of_copies + sum(map(Level.bytes_per_element, self._reaches(memory).values()))

    def start_batch(self, batch: Batch, memories: Iterable[Memory]) -> None:
        self._batch, self.on_touch = batch, None
        first = batch.workgroups[0] * batch.threads
        self._threads = np.arange(first, first + prod(batch.shape)).reshape(batch.shape)
        workgroups = self._threads[:, :1] // batch.threads
        warps = workgroups * batch.warps + np.arange(batch.threads) // batch.lanes
        self._actors = {
            Reach.GRID: workgroups,
            Reach.WORKGROUP: warps if self._syncs_subgroups else self._threads,
            Reach.SUBGROUP: self._threads,
        }
        for reach in (Reach.WORKGROUP, Reach.SUBGROUP):
            self._periods[reach] = self._fresh_periods(reach)
        self.lane_periods = self._periods[Reach.SUBGROUP]
        """Each subgroup's period by its barriers alone, which a matrix access does not end."""
        for memory in memories:
            if memory.space == Space.SHARED and memory.binding.starts_zero is None:
                self._written[memory] = np.zeros(len(memory.data), np.bool_)
            if memory not in self._levels:
                self._levels[memory] = {
                    reach: Level(len(memory.data), memory.data.itemsize, kinds)
                    for reach, kinds in self._reaches(memory).items()
                }

    def _fresh_periods(self, reach: Reach) -> Array:
        """An unused number for each group of threads of this reach."""
        groups = 1 if reach == Reach.GRID else self._batch.shape[0]
        warps = self._batch.warps if reach == Reach.SUBGROUP else 1
        fresh = self._next_period + np.arange(groups * warps).reshape(groups, warps)
        self._next_period += fresh.size
        return self._batch.spread(fresh) if reach == Reach.SUBGROUP else fresh

    def barrier(self, op: ops.BarrierOp, mask: Array, alive: Array) -> None:
        if op.reach == Reach.SUBGROUP:
            self._pass_barrier(self._whole_subgroups(mask, alive))
            return
        reached = np.asarray(mask.any(axis=None if op.reach == Reach.GRID else 1, keepdims=True))
        if (missing := alive & ~mask & reached).any():
            who = self._batch.first(missing)
            message = f"divergent barrier: {who} does not reach it with the rest of its {op.reach}"
            self.report("divergent-barrier", op, None, message)
        if self._syncs_subgroups:
            self._pass_barrier(reached)
        for reach in tuple(Reach)[1 : 2 + (op.reach == Reach.GRID)]:
            self._renew(reach, reached)

    def _pass_barrier(self, where: Array) -> None:
        self._renew(Reach.SUBGROUP, where)
        self.lane_periods = np.where(where, self._periods[Reach.SUBGROUP], self.lane_periods)

    def join_lanes(self, mask: Array, alive: Array) -> None:
        self._renew(Reach.SUBGROUP, self._whole_subgroups(mask, alive))

    def _whole_subgroups(self, mask: Array, alive: Array) -> Array:
        batch = self._batch
        # Taking a barrier of some lanes for one of all could hide a race.
        whole = batch.by_warp(mask).any(axis=2) & ~batch.by_warp(alive & ~mask).any(axis=2)
        return batch.spread(np.asarray(whole))

    def _renew(self, reach: Reach, where: Array) -> None:
        self._periods[reach] = np.where(where, self._fresh_periods(reach), self._periods[reach])

    def shuffle(self, op: ops.ShuffleOp, lane: Array, mask: Array, lanes: Array) -> None:
        """With a mask, a lane outside those that meet has no value to give."""
        is_there = lanes >> (lane.astype(np.uint64) % 64) & 1 != 0
        if (unheard := mask & ~(is_there & (lane >= 0) & (lane < 64))).any():
            what = f"{self._batch.first(unheard)} reads lane {self._batch.pick(lane, unheard)[0]}"
            message = f"shuffle from an absent lane: {what}, which gives no defined value"
            self.report("absent-lane", op, None, message)

    def missed(self, op: Operation, threads: Array) -> None:
        """They have gone to a barrier, though the op's mask names them."""
        message = f"absent lane: the mask names {self._batch.first(threads)}, which does not come"
        self.report("absent-lane", op, None, message)

    def addresses(
        self,
        access: ops.Access,
        subscripts: Sequence[Array],
        wide: Array,
        mask: Array,
        length: int,
        scalars: Array | None,
    ) -> None:
        """`wide` is the offset that the subscripts mean. `scalars` are touched, if not all are."""
        name, span = access.binding.label.data, access.span
        last = length - (span if scalars is None else scalars)
        if (outside := mask & ((wide < 0) | (wide > last))).any():
            who, element = self._batch.first(outside), self._spelled(outside, subscripts)
            what = f"{who} {_verb(access)} {name}[{element}]"
            message = f"out-of-range access: {what}, and '{name}' has {length} elements"
            self.report("out-of-range", access.op, name, message)
        if (
            span > 1
            and (askew := mask & (wide % span != 0) & (wide > -span) & (wide < length)).any()
        ):
            who, element = self._batch.first(askew), self._spelled(askew, subscripts)
            what = f"{_verb(access)} {access.value_type} at {name}[{element}]"
            message = f"{who} {what}, which is not a multiple of {span}"
            self.report("misaligned", access.op, name, f"misaligned access: {message}")

    def touch(
        self, access: ops.Access, memory: Memory, cells: Array, live: Array, values: Array | None
    ) -> None:
        """The threads of `live` access one scalar each."""
        levels, written = self._levels[memory], self._written.get(memory)
        if not levels and written is None and not self.on_touch:
            return
        shape = self._batch.shape
        everyone = is_all(live)
        taking_part = slice(None) if everyone else np.flatnonzero(np.broadcast_to(live, shape))

        def flat(array: Array) -> Array:
            if array.shape != shape:
                # Quicker than `broadcast_to`, whose result `ravel` would copy anyway.
                array = np.full(shape, array)
            return array.ravel()[taking_part]

        stored = None if values is None else flat(unsigned(values))
        touches = Touches(self.site_numbers[access], flat(cells), flat(self._threads), stored)
        if not len(touches.cells):
            return
        if self.on_touch:
            self.on_touch(access, memory, touches)
        if written is not None:
            self._check_written(access, memory, touches, written)
        for reach, level in levels.items():
            actors, periods = flat(self._actors[reach]), flat(self._periods[reach])
            for race in level.check(kind_of(access, reach), touches, actors, periods):
                self.report_race(access, memory, touches, race)

    def _check_written(
        self, access: ops.Access, memory: Memory, touches: Touches, written: Array
    ) -> None:
        if _reads(access) and not (known := written[touches.cells]).all():
            position, name = int(known.argmin()), access.binding.label.data
            element = _element(access, touches.cells[position] % memory.length)
            what = f"{self._thread(int(touches.threads[position]))} reads {element}"
            message = f"read of unwritten shared memory: {what}, and gets zero"
            self.report("unwritten-read", access.op, name, message)
        if access.direction != Direction.LOAD:
            written[touches.cells] = True

    def report_race(self, access: ops.Access, memory: Memory, touches: Touches, race: Race) -> None:
        other, name = self._sites[race.other_site], access.binding.label.data
        element = _element(access, touches.cells[race.position] % memory.length)
        ours = f"{self._thread(int(touches.threads[race.position]))} {_verb(access)} it"
        theirs = f"{self._thread(race.other_thread)} {_verb(other)} it"
        if access.spread and race.other_thread == touches.threads[race.position]:
            ours = f"a whole warp {_verb(access)} it"
        message = f"{_RACES[race.finding]} {element}: {ours} and {theirs}, with no barrier "
        notes = [_other_access(other)]
        if other.op is not access.op and (wait := self.completed_by.get(other.op)):
            message += "after its wait"
            why = "this wait completes the copy only for the thread that made it"
            notes.append(Diagnostic("note", why, location_of(wait)))
        else:
            message += "between"
        if race.finding == "race" and access.direction == other.direction == Direction.ATOMIC:
            message += " and a scope of one block"
        self.report(race.finding, access.op, name, message, other.op, notes)

    def has_race(self, access: ops.Access, other: ops.Access) -> bool:
        found = self._findings.get(("race", access.binding.label.data), {})
        return frozenset((access.op, other.op)) in found or len(found) >= _MOST_FINDINGS_OF_A_KIND

    def pending(
        self,
        access: ops.Access,
        element: int,
        threads: tuple[int, int],
        copy: ops.Access,
        is_same: bool,
        why: Diagnostic,
    ) -> None:
        """One thread touches an element while the `copy` of another, or its own, is pending."""
        kind: FindingKind = "same-value-race" if is_same else "race"
        ours, theirs = map(self._thread, threads)
        way = "from" if copy.direction == Direction.LOAD else "to"
        whose = f"its own copy {way} it" if ours == theirs else f"a copy {way} it by {theirs}"
        what = f"{ours} {_verb(access)} it while {whose} is pending"
        message = f"{_RACES[kind]} {_element(access, element)}: {what}"
        notes = [why] if why.location == location_of(copy.op) else [_other_access(copy), why]
        self.report(kind, access.op, access.binding.label.data, message, copy.op, notes)

    def report(
        self,
        kind: FindingKind,
        op: Operation,
        binding: str | None,
        message: str,
        other: Operation | None = None,
        notes: Sequence[Diagnostic] = (),
    ) -> None:
        """Once for each op or pair of ops."""
        group = self._findings.setdefault((kind, binding), {})
        key = frozenset((op, other))
        if key not in group and len(group) < _MOST_FINDINGS_OF_A_KIND:
            severity: Severity = "error" if kind in ERROR_KINDS else "warning"
            diagnostic = Diagnostic(severity, message, location_of(op), None, tuple(notes))
            group[key] = SanitizerFinding(kind, binding, diagnostic)

    def _spelled(self, where: Array, subscripts: Sequence[Array]) -> str:
        return ", ".join(str(self._batch.pick(each, where)[0]) for each in subscripts)

    def _thread(self, number: int) -> str:
        return describe_thread(number, self._size, self._grid)


def _verb(access: ops.Access) -> str:
    if access.special == Instruction.ASYNC_COPY:
        return "copies from" if access.direction == Direction.LOAD else "copies to"
    return _VERBS[access.direction]


def _other_access(access: ops.Access) -> Diagnostic:
    what = "copy" if access.special == Instruction.ASYNC_COPY else "other access"
    return Diagnostic("note", f"the {what} is here", location_of(access.op))


def _element(access: ops.Access, offset: int) -> str:
    binding, subscripts = access.binding, []
    for stride in binding.buffer.strides:
        subscript, offset = divmod(int(offset), stride)
        subscripts.append(subscript)
    return f"{binding.label.data}{subscripts}"


def _reads(access: ops.Access) -> bool:
    """An exchange whose result is dropped only writes."""
    if isinstance(op := access.op, ops.AtomicOp) and op.kind.data == AtomicKind.EXCHANGE:
        return op.result.first_use is not None
    return access.direction != Direction.STORE

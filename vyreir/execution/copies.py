"""
Asynchronous copies between their start and the wait that completes them, and what races with those.

A thread numbers its groups by its commits. A copy's bytes arrive at the wait, the latest time
allowed, so a read that comes too early also gives a wrong result.

A barrier completes no copy. A matrix load or store orders its warp's other accesses, but needs a
real barrier after the wait for a copy. Two pending writes of the same bits are only a warning.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from vyreir.diagnostics import Diagnostic, plural
from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, unsigned
from vyreir.dialect.keywords import Direction
from vyreir.dialect.navigation import location_of
from vyreir.execution.batch import Batch
from vyreir.execution.memory import Memory, Parts
from vyreir.execution.races import Race, Touches
from vyreir.execution.sanitizer import Sanitizer


class Side(NamedTuple):
    """The source or the destination of a copy."""

    access: ops.Access
    memory: Memory
    parts: Parts

    def among(self, threads: Array) -> Parts:
        return [(cells, live & threads) for cells, live in self.parts]


class _Wait(NamedTuple):
    op: ops.AsyncWaitOp
    threads: Array
    newest: Array
    commits: Array


@dataclass
class Copy:
    source: Side
    destination: Side
    scalars: Sequence[Array]
    """What the destination's parts are given."""
    threads: Array
    """Those for which it is still pending."""
    group: Array = field(init=False)
    waits: dict[ops.AsyncWaitOp, _Wait] = field(default_factory=dict)
    """The last run of each wait that has left it pending, the latest last."""

    @property
    def bytes(self) -> int:
        """Of the interpreter's memory."""
        cells = (cells for side in (self.source, self.destination) for cells, _ in side.parts)
        return sum(each.nbytes + 128 for each in (*cells, *self.scalars))


class Copies:
    """Of one batch."""

    def __init__(self, batch: Batch, sanitizer: Sanitizer | None) -> None:
        self._batch, self._sanitizer = batch, sanitizer
        self._commits: Array = np.zeros((1, 1), np.int64)
        self._holders: dict[Memory, Array] = {}
        """How many pending copies read or write each cell."""
        self._arrivals: dict[Memory, Array] = {}
        """Of the last copy to complete in each cell: its lanes' period, its thread and its site."""
        self._first_thread = batch.workgroups[0] * batch.threads
        self.pending: list[Copy] = []
        self.bytes = 0
        if sanitizer:
            sanitizer.on_touch = self._check

    def start(self, copy: Copy) -> None:
        copy.group = self._commits
        self.pending.append(copy)
        self.bytes += copy.bytes
        self._hold(copy, copy.threads, 1)

    def commit(self, threads: Array) -> None:
        self._commits = self._commits + threads

    def wait(self, op: ops.AsyncWaitOp, newest: Array, threads: Array) -> list[tuple[Copy, Array]]:
        """The copies that it completes, oldest first, and for which threads."""
        done, wait = [], _Wait(op, threads, newest, self._commits)
        for copy in self.pending:
            covered = copy.threads & threads & (copy.group < self._commits - newest)
            if covered.any():
                self._hold(copy, covered, -1)
                copy.threads = copy.threads & ~covered
                done.append((copy, covered))
            copy.waits.pop(op, None)
            copy.waits[op] = wait
        self.bytes -= sum(copy.bytes for copy, _ in done if not copy.threads.any())
        self.pending = [copy for copy in self.pending if copy.threads.any()]
        return done

    def arrived(self, destination: Side, threads: Array) -> None:
        if (sanitizer := self._sanitizer) and sanitizer.moves_matrices:
            memory, batch = destination.memory, self._batch
            if memory not in self._arrivals:
                self._arrivals[memory] = np.zeros((3, len(memory.data)), np.int64)
            numbers = self._first_thread + np.arange(prod(batch.shape)).reshape(batch.shape)
            facts = sanitizer.lane_periods, numbers, sanitizer.site_numbers[destination.access]
            for cells, live in destination.among(threads):
                known = [batch.pick(np.asarray(each), live) for each in facts]
                self._arrivals[memory][:, batch.pick(cells, live)] = known

    def _check_arrivals(self, access: ops.Access, memory: Memory, touches: Touches) -> None:
        """A matrix access orders its lanes, but only a barrier shows them a copy."""
        assert self._sanitizer is not None
        periods, threads, sites = self._arrivals[memory]
        now = np.broadcast_to(self._sanitizer.lane_periods, self._batch.shape).ravel()
        unseen = periods[touches.cells] == now[touches.threads - self._first_thread]
        if access.spread is None:
            unseen &= threads[touches.cells] != touches.threads
        if unseen.any():
            cell = touches.cells[position := int(unseen.argmax())]
            race = Race(position, int(sites[cell]), int(threads[cell]), "race")
            self._sanitizer.report_race(access, memory, touches, race)

    def _hold(self, copy: Copy, threads: Array, change: int) -> None:
        for side in (copy.source, copy.destination) if self._sanitizer else ():
            memory = side.memory
            if memory not in self._holders:
                if all(each.direction == Direction.LOAD for each in memory.accesses):
                    continue
                self._holders[memory] = np.zeros(len(memory.data), np.int32)
            for cells, live in side.among(threads):
                np.add.at(self._holders[memory], self._batch.pick(cells, live), np.int32(change))

    def _check(self, access: ops.Access, memory: Memory, touches: Touches) -> None:
        if access.direction == Direction.LOAD and memory in self._arrivals:
            self._check_arrivals(access, memory, touches)
        holders, sanitizer = self._holders.get(memory), self._sanitizer
        if sanitizer is None or holders is None or not holders[touches.cells].any():
            return
        for copy in self.pending:
            side = copy.source if copy.source.memory is memory else copy.destination
            if side.memory is not memory or sanitizer.has_race(access, side.access):
                continue
            if not access.direction == side.access.direction == Direction.LOAD:
                for position, thread, is_same in self._clashes(copy, side, touches):
                    why = self._why_pending(copy, thread)
                    number = self._first_thread + thread
                    element = touches.cells[position] % memory.length
                    threads = int(touches.threads[position]), number
                    sanitizer.pending(access, element, threads, side.access, is_same, why)

    def _clashes(self, copy: Copy, side: Side, touches: Touches) -> Iterator[tuple[int, int, bool]]:
        """A place among the touches, the thread that copies, and whether both write one value."""
        pick, shape = self._batch.pick, self._batch.shape
        for number, (cells, live) in enumerate(side.among(copy.threads)):
            _, ours, theirs = np.intersect1d(touches.cells, pick(cells, live), return_indices=True)
            if len(ours):
                is_same = np.zeros(len(ours), np.bool_)
                if side is copy.destination and touches.values is not None:
                    copied = pick(unsigned(copy.scalars[number]), live)
                    is_same = touches.values[ours] == copied[theirs]
                worst = int(is_same.argmin())
                thread = np.flatnonzero(np.broadcast_to(live, shape))[theirs[worst]]
                yield int(ours[worst]), int(thread), bool(is_same[worst])

    def _why_pending(self, copy: Copy, thread: int) -> Diagnostic:
        """A note at the wait that lets the copy through, or at the copy if there is none."""

        def own(array: Array) -> int:
            return int(np.broadcast_to(array, self._batch.shape).flat[thread])

        wait = next((each for each in reversed(copy.waits.values()) if own(each.threads)), None)
        if wait is None:
            message = (
                "the thread has not waited since this copy, and a barrier does not complete it"
            )
            return Diagnostic("note", message, location_of(copy.source.access.op))
        newer = own(wait.commits) - own(copy.group) - 1
        if newer < 0:
            message = "this wait does not cover the copy, as no commit came between them"
        else:
            left = plural(own(wait.newest), "group")
            message = f"this wait leaves {left} pending; to cover the copy it may leave {newer}"
        return Diagnostic("note", message, location_of(wait.op))

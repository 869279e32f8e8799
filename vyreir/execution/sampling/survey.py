"""
A quick look at thousands of workgroups, or of trips, through a few threads of each.

It runs the kernel once, with a row for each candidate and a column for each of those threads. What
it sees sorts the candidates into classes. No figure comes from it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.keywords import Space
from vyreir.execution.batch import EVERYONE, Batch
from vyreir.execution.costs import row_major
from vyreir.execution.engine import Running, Values, narrow
from vyreir.execution.program import Body, Step, StepOf
from vyreir.execution.sampling.skipping import Course, Loops, Skipping
from vyreir.execution.sampling.strata import (
    MIXER,
    Candidates,
    Sample,
    are_alike,
    candidates,
    choose,
)
from vyreir.execution.unknown import Unknown, known_parts
from vyreir.hardware.targets import Target

_GLANCE, _MOST_CANDIDATES = 1 << 11, 1 << 15
_MOST_STEPS = 20_000
_PROBED_WORKGROUPS = 16
_KEYS = _BRANCHES, _BRANCHES_IN_LOOPS, _SHARED_STRIDES, _STRIDES, _ALIGNED, _SHIFTS = range(6)


class _Probes(Batch):
    """Some threads of a batch, side by side."""

    def __init__(self, whole: Batch, threads: Array, rows: Array | None = None) -> None:
        """They are those `threads` of every workgroup, or one in each of those `rows`."""
        super().__init__(whole.size, whole.grid, whole.workgroups, whole.lanes)
        self._whole, self._threads, self._rows = whole, threads, rows
        self.threads = len(threads)
        warps = threads // self.lanes + (0 if rows is None else rows * whole.warps)
        self.leaders = np.searchsorted(warps, warps)
        """For each, the first that is in the same warp."""

    def of(self, value: Any) -> Any:
        """What they have of a value of the whole batch."""
        if isinstance(value, Unknown):
            return value._replace(offsets=self.of(value.offsets), possible=self.of(value.possible))
        if value is None or value.shape[-2:] == (1, 1):
            return value
        columns = self._threads % value.shape[-1]
        if self._rows is None:
            return value if value.shape[-1] == 1 else value[..., columns]
        return value[..., self._rows % value.shape[-2], columns][..., None, :]

    def id(self, op: ops.IdOp, threads: Array | None = None) -> Array:
        if self._rows is None:
            return self._whole.id(op, self._threads)
        return np.asarray(self.of(self._whole.id(op)))

    def lane_id(self) -> Array:
        return np.asarray(self.of(self._whole.lane_id()))

    def is_warp_uniform(self, value: Array) -> bool:
        return value.shape[-1] == 1 or bool((value == value[..., self.leaders]).all())


class Survey(Skipping):
    batch: _Probes

    def __init__(self, loops: Loops, target: Target, body: Body, probes: int, effort: int) -> None:
        super().__init__(loops.addressing)
        self.loops, self.most_work, self._target = loops, _MOST_STEPS, target
        once = _steps(body, 1)
        # Loops are seen in as many trips as leave room for a fair number of candidates.
        self._trips = next(
            (n for n in (17, 9, 5) if _steps(body, n) <= min(16 * once, effort // probes // 1024)),
            3,
        )
        fitting = effort // (probes * min(_steps(body, self._trips), _MOST_STEPS))
        self._wanted = min(fitting, _MOST_CANDIDATES)
        self._keys = [np.zeros((1, 1), np.uint64) for _ in _KEYS]
        self._runs: Array = np.zeros((1, 1))
        """How many accesses each probe makes."""
        self._trips_made: Array = np.zeros((1, 1))
        self._loop_bodies = {id(each.bodies[0]) for each in loops.steps.values()}
        self._weight: Any = 1.0
        self._depth = 0
        self._is_in_step = True
        """Whether all candidates are at the same trips, so that what they do can be compared."""
        self._among: Candidates
        self.longest: dict[Operation, int] = {}
        """The most trips that were seen of each loop whose end is known."""

    @classmethod
    def of_grid(cls, loops: Loops, target: Target, effort: int) -> Survey:
        kernel = loops.addressing.kernel
        row, last = kernel.workgroup_size[0], kernel.threads - 1
        corners = {0, row - 1, last + 1 - row, last}
        threads = np.array(sorted({*corners, min(1, last), min(target.lanes - 1, last)}))

        def look(most: int) -> Survey:
            survey = cls(loops, target, loops.addressing.program.body, len(threads), effort)
            survey._among = candidates(loops.addressing.grid, min(max(survey._wanted, 256), most))
            numbers = survey._among.numbers.tolist()
            whole = Batch(kernel.workgroup_size, kernel.grid_size, numbers, target.lanes)
            survey.run_batch(_Probes(whole, threads))
            return survey

        if prod(loops.addressing.grid) > _MOST_CANDIDATES // 2:
            # Most grids are the same throughout but for their edges, which a glance shows.
            survey = look(_GLANCE)
            keys = survey._hashes(survey._keys[:_ALIGNED])
            if survey._wanted <= _GLANCE or are_alike(
                survey._among.places, [*keys, survey._work()]
            ):
                return survey
        return look(_MOST_CANDIDATES)

    @classmethod
    def of_trips(
        cls,
        outer: Skipping,
        target: Target,
        step: Step,
        course: Course,
        mask: Array,
        weights: Array,
        period: int,
        effort: int,
    ) -> Survey:
        """Of a loop that `outer` has come to. `weights` are those of its workgroups."""
        entered = mask & (course.counts > 0)
        probes, shares = _probes_among(outer.batch, entered, weights)
        survey = cls(outer.loops, target, step.bodies[0], probes.threads, effort)
        total = int(course.counts.max())
        survey._among = candidates([total], max(survey._wanted, 128), last=2, period=period)
        own = Course(probes.of(course.counts), *([*map(probes.of, each)] for each in course[1:]))
        trips = survey._among.numbers.astype(np.uint64)[:, None]
        survey._weight = shares
        survey.batch = probes
        if (active := narrow(EVERYONE, own.counts > trips)) is not None:
            registers = [each if each is cls.blank else probes.of(each) for each in outer.registers]
            survey.run_body(probes, registers, step.bodies[0], own.at(trips), active)
        return survey

    def sample(self, wanted: int, is_all_seen: bool = True) -> Sample:
        return choose(self._among, self._hashes(self._keys), self._work(), wanted, is_all_seen)

    def _hashes(self, keys: list[Array]) -> list[Array]:
        factors = np.cumprod(np.full(self.batch.threads, MIXER))
        return [(key * factors).sum(axis=1) for key in keys if len(key) > 1]

    def _work(self) -> Array:
        """Trips are counted, but the branches in them only glimpsed. So those just break ties."""
        trips, runs = (each.sum(axis=1) for each in (self._trips_made, self._runs))
        work = trips / (trips.max() or 1) + runs / (runs.max() or 1) / (64 if np.ptp(trips) else 1)
        return np.broadcast_to(work, len(self._among.numbers))

    # What is seen

    def execute(self, body: Body, arguments: Values, mask: Array) -> Running[Values | None]:
        if id(body) in self._loop_bodies and not self.is_quiet:
            self._trips_made = self._trips_made + mask * self._weight
        return super().execute(body, arguments, mask)

    def touch(self, access: ops.Access, subscripts: Values, mask: Array) -> None:
        self._runs = self._runs + mask * self._weight
        self._note(_BRANCHES_IN_LOOPS if self._depth else _BRANCHES, mask)
        parts = known_parts(subscripts)
        if any(part is None for part in parts) or all(len(part) == 1 for part in parts):
            return
        index, space = row_major(parts, access), access.binding.memory_space
        if index.shape[1] > 1:
            leaders = self.batch.leaders
            both = mask & mask[:, leaders] if mask.shape[1] > 1 else mask
            apart = (index - index[:, leaders]) * both
            self._note(_SHARED_STRIDES if space == Space.SHARED else _STRIDES, apart)
        if space == Space.GLOBAL:
            size = access.binding.buffer.element.bytes
            shifts = (index[:, :1] * size & self._target.sector_bytes - 1) * mask[:, :1]
            self._note(_ALIGNED, shifts == 0)
            self._note(_SHIFTS, shifts)

    def _note(self, key: int, seen: Array) -> None:
        if len(seen) > 1 and self._is_in_step:
            self._keys[key] = self._keys[key] * (MIXER + np.uint64(2)) + seen.astype(np.uint64)

    def barrier(self, step: StepOf[ops.BarrierOp], args: Values, mask: Array) -> Values:
        if not self.is_quiet:
            self._note(_BRANCHES_IN_LOOPS if self._depth else _BRANCHES, mask)
        return ()

    def subgroup(self, step: StepOf[ops.SubgroupOp], args: Values, mask: Array) -> Values:
        """The other lanes are not here. A shuffle of an index mostly gives a lane what it has."""
        return [args[0] if isinstance(step.op, ops.ShuffleOp) else Unknown(step.op)]

    # Loops

    def room(self, step: Step) -> int:
        return self._trips

    def patience(self, step: Step) -> int:
        return super().patience(step) if self.is_quiet else 2 * self._trips

    def doubt(self, step: Step, cause: Operation | None) -> None:
        if not isinstance(cause, ops.SubgroupOp):
            self._saw(step, 1)

    def skipped(self, step: Step, is_rough: bool) -> None:
        if isinstance(step.op, ops.LoopOp) and not self.loops[step.op].has_plain_exit:
            self._saw(step, 2 * self.patience(step))

    def _saw(self, step: Step, trips: int) -> None:
        self.longest[step.op] = max(self.longest.get(step.op, 0), trips)

    def trips(self, step: Step, total: int | None) -> Iterator[int]:
        for trip in self._inside(super().trips(step, total)):
            self._saw(step, trip + 1)
            yield trip

    def picks(self, step: Step, course: Course, mask: Array) -> Iterator[Array]:
        """From each thread's first trip to its last, weighted by Simpson's rule."""
        self._saw(step, int(course.counts.max()))
        number = 1 if self.is_spent else self._trips
        last, outer = np.maximum(course.counts, 1) - 1, self._weight
        gaps, was_in_step = max(number - 1, 1), self._is_in_step
        for nth in self._inside(range(number)):
            share = (1 if nth in (0, gaps) else 4 if nth % 2 else 2) / (3 * gaps)
            self._weight = np.minimum(outer * (course.counts * share), 1e200)
            self._is_in_step = was_in_step and (nth == 0 or len(last) == 1)
            yield last // gaps * nth + last % gaps * nth // gaps
        self._weight, self._is_in_step = outer, was_in_step

    def _inside(self, trips: Iterable[int]) -> Iterator[int]:
        self._depth += 1
        try:
            yield from trips
        finally:
            self._depth -= 1


def _steps(body: Body, trips: int) -> int:
    """Of one run, if every loop makes so many trips."""
    return body.cost + sum(
        _steps(inner, trips) * (1 if isinstance(step.op, ops.IfOp) else trips)
        for step in body.steps
        for inner in step.bodies
    )


def _probes_among(batch: Batch, present: Array, weights: Array) -> tuple[_Probes, Array]:
    """A few of the threads present in some workgroups, and what each stands for."""
    present = np.broadcast_to(present, batch.shape)
    rows = np.flatnonzero(present.any(axis=1))
    below = np.cumsum(weights[rows])
    marks = (np.arange(_PROBED_WORKGROUPS) + 0.5) * (below[-1] / _PROBED_WORKGROUPS)
    taken, times = np.unique([0, *np.searchsorted(below, marks), len(rows) - 1], return_counts=True)
    pairs: list[Sequence[int]] = []
    for row, share in zip(rows[taken], times, strict=True):
        threads = np.flatnonzero(present[row])
        in_warp = threads[threads // batch.lanes == threads[0] // batch.lanes]
        pairs += [(row, each, share) for each in sorted({*threads[:2], in_warp[-1], threads[-1]})]
    rows, threads, shares = np.array(pairs).T
    return _Probes(batch, threads, rows), shares[None].astype(np.float64)

"""Traces the workgroups and the trips that surveys pick, each at its weight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.execution.dataless import Addressing
from vyreir.execution.program import Step
from vyreir.execution.recorder import Recorder
from vyreir.execution.sampling.budget import QUICK, THOROUGH, Budget, budget
from vyreir.execution.sampling.skipping import Course, Loops, Skipping
from vyreir.execution.sampling.strata import Sample, blindly
from vyreir.execution.sampling.survey import Survey
from vyreir.execution.sites import Trace
from vyreir.hardware.targets import Target

# Compilers unroll an innermost loop by this, so its trips differ by their numbers modulo this.
_UNROLLED = 4
_FEW_SURVEYS, _MOST_SURVEYS = 16, 256
_SURVEY_STEPS = 500


class Choices(NamedTuple):
    """All that settles a sample. It names no op, so it fits any kernel with the same loops."""

    budget: Budget
    workgroups: Sample
    trips: list[Sample]
    """In the order in which the loops were run."""


def sampled_trace(
    addressing: Addressing, target: Target, choices: Choices | None, is_quick: bool = False
) -> Trace:
    loops = Loops(addressing)
    if choices is None or len(choices.budget.whole) != len(loops.steps):
        means = QUICK if is_quick else THOROUGH
        survey = Survey.of_grid(loops, target, means.effort)
        plan = budget(loops, survey.longest, means)
        choices = Choices(plan, survey.sample(plan.workgroups), [])
    return _Sampler(loops, target, choices).run()


class _Sampler(Skipping, Recorder):
    def __init__(self, loops: Loops, target: Target, given: Choices) -> None:
        addressing, (numbers, weights), plan = loops.addressing, given.workgroups, given.budget
        alike = prod(addressing.kernel.grid_size) / weights.sum()
        super().__init__(addressing, target, numbers.tolist(), weights * alike)
        self.loops, self.most_work = loops, plan.most_work
        self._given, self._choices = iter(given.trips), given._replace(trips=[])
        self._whole = dict(zip(loops.steps, plan.whole, strict=True))
        self._is_rolled = dict(zip(loops.steps, plan.is_rolled, strict=True))
        self._entries = 1
        """How often the innermost loop's body will be run, at a guess."""
        self._turns: dict[Operation, Iterator[int]] = defaultdict(count)
        self._sampled: dict[Operation, bool] = {}
        """The loops that were not run whole, and whether even their number of trips is unsure."""

    def run(self) -> Trace:
        trace = super().run()
        if len(self.batch.workgroups) < prod(self.addressing.grid):
            for access, site in self.sites.items():
                site.sampled = access in self.addressing.per_workgroup
        for loop in (loop for loop, is_rough in self._sampled.items() if is_rough):
            for site in self.sites_in(loop):
                site.sampled = True
        # An access that no skipped trip can change is exact.
        dependence = self.addressing.dependence
        varying = dependence.decided_by(a for op in self._sampled for a in op.regions[0].block.args)
        for access, site in self.sites.items():
            site.sampled |= dependence.is_among(varying, access.inputs, access.op)
        return trace._replace(choices=self._choices)

    def room(self, step: Step) -> int:
        return self._whole[step.op]

    def skipped(self, step: Step, is_rough: bool) -> None:
        self._sampled[step.op] = is_rough or self._sampled.get(step.op, False)

    def trips(self, step: Step, total: int | None) -> Iterable[int]:
        trips = ((trip, 1.0) for trip in super().trips(step, total))
        return self._counted(trips, total, total or 1)

    def picks(self, step: Step, course: Course, mask: Array) -> Iterator[Array]:
        total = int(course.counts.max())
        sample = next(self._given, None) or self._choose(step, course, mask, total)
        self._choices.trips.append(sample)
        trips = zip(sample.numbers.tolist(), sample.weights.tolist(), strict=True)
        known = total if isinstance(step.op, ops.ForOp) else None
        for trip in self._counted(trips, known, len(sample.numbers)):
            yield np.full((1, 1), trip, np.uint64)

    def _choose(self, step: Step, course: Course, mask: Array, total: int) -> Sample:
        wanted = 1 if self.is_spent else self._choices.budget.trips
        period = 1 if self._is_rolled[step.op] else _UNROLLED
        surveys = _MOST_SURVEYS if self.loops[step.op].branches_by_trip else _FEW_SURVEYS
        if self._entries > surveys or wanted < _UNROLLED:
            return blindly(total, wanted, period, next(self._turns[step.op]))
        effort = self._choices.budget.effort // self._entries
        survey = Survey.of_trips(
            self, self.target, step, course, mask, self.weights, period, effort
        )
        self.work += survey.work + _SURVEY_STEPS
        return survey.sample(wanted, self.loops[step.op].is_all_stepping)

    def _counted(
        self, trips: Iterable[tuple[int, float]], total: int | None, number: int
    ) -> Iterator[int]:
        outer, self._entries = self._entries, self._entries * number
        try:
            yield from self.numbered(trips, total)
        finally:
            self._entries = outer

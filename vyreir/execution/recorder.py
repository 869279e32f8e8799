"""Runs some workgroups with no data, and keeps the index of every lane at every access."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, signed
from vyreir.dialect.navigation import accesses_in
from vyreir.execution.batch import Batch
from vyreir.execution.costs import in_range_or_idle, row_major, widened
from vyreir.execution.dataless import Addressing, Dataless
from vyreir.execution.engine import Running, Values
from vyreir.execution.program import Step, StepOf, steps_in
from vyreir.execution.sites import Site, Trace, Visit
from vyreir.execution.unknown import FIRST_WRAPPED, Unknown, cause_among, known_parts
from vyreir.hardware.requests import IDLE
from vyreir.hardware.targets import Target

# Work is counted in steps, and recording this many indices is one more.
INDICES_PER_STEP = 64
_FIRST_WRAPPED_WIDE = 1 << 47
_MOST_CHANGES = 3


class _Run(NamedTuple):
    """What a loop inside another did when it was last run."""

    inputs: Values
    results: Values
    visits: slice
    """Of the log."""
    weight: float
    barriers: float
    work: int


class Recorder(Dataless):
    def __init__(
        self, addressing: Addressing, target: Target, workgroups: Sequence[int], weights: Array
    ) -> None:
        """`weights` says how many workgroups each stands for."""
        super().__init__(addressing)
        kernel = addressing.kernel
        self.target, self.weights = target, weights
        self.batch = Batch(kernel.workgroup_size, kernel.grid_size, workgroups, target.lanes)
        site = partial(Site, target=target, batch=self.batch, figures={})
        self.sites = {access: site(access) for access in addressing.accesses}
        self.sites_in = cache(
            lambda op: [self.sites[each] for each in accesses_in(op) if each in self.sites]
        )
        self._all = weights.sum(keepdims=True)
        self._barriers = 0.0
        self._weight = 1.0
        self._loops: tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]] = (), (), ()
        """The last three fields of a visit."""
        self._log: list[tuple[Site, Visit]] = []
        self._last_runs: dict[Operation, _Run] = {}
        self._inputs: dict[Operation, list[int]] = {}
        self._changes: Counter[Operation] = Counter()

    def run(self) -> Trace:
        self.run_batch(self.batch)
        for site, visit in self._log:
            site.visits.append(visit)
        return Trace(self.sites, self._barriers, self.batch, work=self.work)

    def touch(self, access: ops.Access, subscripts: Values, mask: Array) -> None:
        site = self.sites[access]
        indices = self._indices(site, subscripts, mask)
        self._log.append((site, Visit(indices, self._weights_of(indices), *self._loops)))
        site.cause = cause_among(subscripts) or site.cause or self._unknown_return
        self.work += len(indices) * self.batch.threads // INDICES_PER_STEP

    def _weights_of(self, rows: Array) -> Array:
        weights = self._all if len(rows) == 1 else self.weights
        return weights if self._weight == 1 else weights * self._weight

    def _indices(self, site: Site, subscripts: Values, mask: Array) -> Array:
        if not any(isinstance(each, Unknown) for each in subscripts):
            length = self.addressing.length_of(site.access)
            offsets = row_major(subscripts, site.access)
            if length is None:
                # The rows of a pointer may reach further than its narrow subscripts do.
                is_wide = len(subscripts) > 1 and self.kernel.in_bounds is not None
                is_wide |= any(each.itemsize == 8 for each in subscripts)
                end = _FIRST_WRAPPED_WIDE if is_wide else FIRST_WRAPPED
            else:
                end = length
            if offsets.view(np.uint64).max() < end:
                return offsets if mask.size == 1 and mask.item() else np.where(mask, offsets, IDLE)
            if length is not None and not site.strays:
                site.strays = bool((mask & (offsets.view(np.uint64) >= end)).any())
            return in_range_or_idle(offsets, mask, end)
        parts = known_parts(subscripts)
        if any(part is None for part in parts):
            site.addresses = "unknown"
            stand_in = np.arange(self.batch.threads)[None] * site.access.span
        else:
            site.addresses = "shifted" if site.addresses == "known" else site.addresses
            stand_in = row_major(list(map(signed, parts)), site.access)
            stand_in = stand_in - (stand_in.min() >> 10 << 10)
        return in_range_or_idle(widened(stand_in), mask, None)

    def barrier(self, step: StepOf[ops.BarrierOp], args: Values, mask: Array) -> Values:
        batch = self.batch
        warps = batch.warps if mask.size == 1 else batch.by_warp(mask).any(axis=2).sum(axis=1)
        self._barriers += float((warps * self._weights_of(mask)).sum())
        return ()

    def for_(self, step: StepOf[ops.ForOp], args: Values, mask: Array) -> Running[Values]:
        """A loop over a tile mostly does the same in each trip of the loop around it."""
        op, depth = step.op, len(self._loops[0])
        if not depth or step.may_return or self._changes[op] > _MOST_CHANGES or self.is_quiet:
            return (yield from super().for_(step, args, mask))
        if op not in self._inputs:
            self._inputs[op] = _read_from_outside(step)
        inputs = [mask, self.alive, self._guessing, self._unknown_return, *args]
        inputs += (self.registers[each] for each in self._inputs[op])
        last = self._last_runs.get(op)
        if last and all(map(_is_same, inputs, last.inputs)):
            self._changes[op] = 0
            self._repeat(last, depth)
            return last.results
        self._changes[op] += 1
        first, barriers, work = len(self._log), self._barriers, self.work
        results = yield from super().for_(step, args, mask)
        visits, passed = slice(first, len(self._log)), self._barriers - barriers
        self._last_runs[op] = _Run(inputs, results, visits, self._weight, passed, self.work - work)
        return results

    def _repeat(self, run: _Run, depth: int) -> None:
        scale, (trips, totals, spans) = self._weight / run.weight, self._loops
        for site, old in self._log[run.visits]:
            weights = old.weights if scale == 1 else old.weights / run.weight * self._weight
            inner = (
                trips + old.trips[depth:],
                totals + old.totals[depth:],
                spans + old.spans[depth:],
            )
            self._log.append((site, Visit(old.indices, weights, *inner)))
        self._barriers += run.barriers * scale
        self.work += run.work

    def doubt(self, step: Step, cause: Operation | None) -> None:
        for site in self.sites_in(step.op):
            site.cause = site.cause or cause

    def doubt_branch(self, step: Step) -> None:
        for site in self.sites_in(step.op):
            site.may_diverge = True

    def doubt_lanes(self, access: ops.Access, cause: Operation | None) -> None:
        self.sites[access].cause = self.sites[access].cause or cause

    def one_trip(self) -> Iterable[int]:
        return self.numbered([(0, 1.0)], None)

    def numbered(self, trips: Iterable[tuple[int, float]], total: int | None) -> Iterator[int]:
        """Until the next is asked for, visits belong to the trip, which stands for so many."""
        outer, weight = self._loops, self._weight
        numbers, totals, spans = outer[0], (*outer[1], total), outer[2]
        try:
            for trip, span in trips:
                self._loops = (*numbers, trip), totals, (*spans, span)
                self._weight = min(weight * span, 1e200)
                yield trip
        finally:
            self._loops, self._weight = outer, weight


def _read_from_outside(loop: Step) -> list[int]:
    """The registers."""
    steps = steps_in(loop.bodies)
    bodies = [body for step in (loop, *steps) for body in step.bodies]
    read = chain(*(step.operands for step in steps), *(body.yields for body in bodies))
    written = chain(*(step.results for step in steps), *(body.arguments for body in bodies))
    return sorted(set(read).difference(written))


def _is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return are_arrays and one.shape == other.shape and one.tobytes() == other.tobytes()

"""
Learns which lane touches which element in a kernel's typical launch.

Where the launch is too long to follow, some workgroups and some loop trips stand for the rest, and
the sites concerned say so. A launch whose sizes are only assumed gets a mere glance.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import count, product
from math import prod

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.navigation import walk, yielded
from vyreir.execution.dataless import Addressing
from vyreir.execution.dependence import Dependence
from vyreir.execution.engine import Values
from vyreir.execution.program import ACCESS_STEPS, Step, StepOf
from vyreir.execution.recorder import INDICES_PER_STEP, Recorder
from vyreir.execution.sites import Trace
from vyreir.execution.support import require_instructions
from vyreir.hardware.targets import Target

_EXACT_WORK = 400_000
_EXACT_THREADS = 1 << 16
_QUICK_LIMITS = 25_000, 1 << 13
_GLANCE_WORK = 20_000
_FEW_TRIPS, _SHORT_LOOP, _SHORT_STRIDING = 8, 64, 32

ASSUMED = "assumed"
"""The attribute of a kernel that names the parameters whose values are guesses."""


def trace(
    kernel: ops.KernelOp,
    target: Target,
    dependence: Dependence | None = None,
    like: Trace | None = None,
    is_quick: bool = False,
    prepared: dict[bool, Addressing] | None = None,
) -> Trace:
    """
    `like` is of a kernel with the same launch and loops. If it is a sample, this is the same.
    A quick trace turns to a sample sooner, and takes a smaller one.
    `prepared` keeps what the traces of one kernel on one target share, with traps and without.
    """
    guesses, prepared = kernel.attributes.get(ASSUMED), {} if prepared is None else prepared
    if (traps := guesses is not None) not in prepared:
        require_instructions(kernel, target)
        prepared[traps] = Addressing(kernel, dependence or Dependence(kernel), traps)
    addressing = prepared[traps]
    if isinstance(guesses, DictionaryAttr):
        return _Glance(addressing, target, guesses.data, is_quick).run()
    choices = like.choices if like else None
    if choices is None:
        with suppress(_TooLong):
            return _Exact(addressing, target, is_quick).run()
    # Few runs need it.
    from vyreir.execution.sampling.sampler import sampled_trace

    return sampled_trace(addressing, target, choices, is_quick)


class _TooLong(Exception):
    pass


class _Exact(Recorder):
    """Follows every trip of every workgroup, or of one if they are all alike."""

    def __init__(self, addressing: Addressing, target: Target, is_quick: bool) -> None:
        most_work, most_threads = _QUICK_LIMITS if is_quick else (_EXACT_WORK, _EXACT_THREADS)
        kernel, accesses = addressing.kernel, len(addressing.accesses)
        workgroups = prod(addressing.grid)
        threads = workgroups * kernel.threads
        recording = accesses * threads // INDICES_PER_STEP
        if workgroups > 1 and (threads > most_threads or recording > most_work):
            raise _TooLong
        weights = np.full(workgroups, prod(kernel.grid_size) / workgroups)
        super().__init__(addressing, target, range(workgroups), weights)
        self._limit = most_work + 2 * (addressing.size + accesses * ACCESS_STEPS + recording)

    def trips(self, step: Step, total: int | None) -> Iterable[int]:
        return self.numbered(self._all_trips(step, total), total)

    def _all_trips(self, step: Step, total: int | None) -> Iterator[tuple[int, float]]:
        start = self.work
        for trip in count() if total is None else range(total):
            # Give up as soon as the trips so far show that the rest will not fit.
            foreseen = 0 if total is None or step.may_return or not trip else total / trip - 1
            if self.work + (self.work - start) * foreseen > self._limit:
                raise _TooLong
            yield trip, 1.0


def first_workgroups(grid: ops.Dims) -> ops.Dims:
    """
    A corner of the grid that is enough to show what changes along each axis.

    >>> first_workgroups((100, 1, 1)), first_workgroups((100, 1, 9))
    ((4, 1, 1), (2, 1, 2))
    """
    most = 2 if sum(size > 1 for size in grid) > 1 else 4
    return min(grid[0], most), min(grid[1], most), min(grid[2], most)


class _Glance(Recorder):
    """Follows the first workgroups, and the first trips of the loops that are long or guessed."""

    def __init__(
        self, addressing: Addressing, target: Target, guessed: Container[str], is_quick: bool
    ) -> None:
        kernel, (width, height, _) = addressing.kernel, addressing.grid
        corner = product(*map(range, first_workgroups(addressing.grid)))
        numbers = sorted((z * height + y) * width + x for x, y, z in corner)
        weights = np.full(len(numbers), prod(kernel.grid_size) / len(numbers))
        super().__init__(addressing, target, numbers, weights)
        values = (each.result for each in kernel.params if each.label.data in guessed)
        self._guessed = addressing.dependence.decided_by(values)
        sizes = (op.result for op in walk(kernel) if isinstance(op, ops.NumWorkgroupsOp))
        self._by_grid = addressing.dependence.decided_by(sizes) if is_quick else set()
        self._traps: set[Operation] = set()
        if len(numbers) < prod(addressing.grid):
            for access, site in self.sites.items():
                site.sampled = access in addressing.per_workgroup

    def run(self) -> Trace:
        return super().run()._replace(traps=frozenset(self._traps))

    def trap(self, step: StepOf[ops.TrapOp], args: Values, mask: Array) -> Values:
        if not self._guessing and not self._unknown_return:
            self._traps.add(step.op)
        return ()

    def trips(self, step: Step, total: int | None) -> Iterable[int]:
        return self.numbered(self._first_trips(step, total), total)

    def _first_trips(self, step: Step, total: int | None) -> Iterator[tuple[int, float]]:
        op = step.op
        bounds = op.operands[:3] if total is not None else yielded(op.regions[0].block)[:1]
        # The trips of a loop that strides by the grid are as alike as workgroups are.
        short = _SHORT_STRIDING if any(each in self._by_grid for each in bounds) else _SHORT_LOOP
        is_open = any(each in self._guessed for each in bounds) or (total or 0) > short
        # Halving or doubling a size takes more trips than that to show all that it does.
        most = _FEW_TRIPS * (1 + (total is None)) if is_open else _SHORT_LOOP
        limit = _GLANCE_WORK if is_open else _EXACT_WORK
        for trip in count() if total is None else range(total):
            is_last = trip + 1 == most or self.work > limit
            if trip >= most or (is_last and total is not None and trip + 1 < total):
                for site in self.sites_in(op):
                    site.sampled = True
            if trip >= most:
                return
            most = trip + 1 if is_last else most
            share = 1.0 if total is None else max(total / _FEW_TRIPS, 1.0) if is_open else 1.0
            yield trip, (total - trip * share) if is_last and total is not None else share

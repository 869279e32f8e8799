"""How many workgroups and trips a trace can afford."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from functools import cache
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation

from vyreir.dialect.navigation import with_ancestors
from vyreir.execution.program import Body, steps_in
from vyreir.execution.recorder import INDICES_PER_STEP
from vyreir.execution.sampling.skipping import Loops

_MOST_WORK = 400_000
_LONG = 64
_FEW_TRIPS = 8


class Means(NamedTuple):
    work: int
    trips: int
    threads: int
    workgroups: int
    """So many are traced even if they have more threads than that."""
    effort: int
    """Of a survey: in steps, times the threads of all candidates that take them."""


THOROUGH = Means(120_000, 512, 1 << 14, 96, 1 << 23)
QUICK = Means(8_000, 32, 1 << 11, 40, 1 << 19)


class Budget(NamedTuple):
    workgroups: int
    trips: int
    """Of a loop that is sampled."""
    whole: list[int]
    """For each loop, the most trips with which it is run whole."""
    is_rolled: list[bool]
    """For each loop, whether it holds a long one, so that no compiler unrolls it."""
    most_work: int
    """Where to give up on the plan, if loops turn out longer than they were seen to be."""
    effort: int


def budget(loops: Loops, longest: Mapping[Operation, int], means: Means) -> Budget:
    """
    The grid and every long loop get about as many samples as each other. `longest` has the trips
    of the loops that were seen.
    """
    addressing = loops.addressing
    threads, per_workgroup = addressing.kernel.threads, addressing.per_workgroup
    grid = addressing.grid
    places = prod(min(each, 3) for each in grid)
    most = min(prod(grid), max(means.threads // threads, means.workgroups))

    @cache
    def slack(op: Operation) -> int:
        """A loop is whole if that costs little more, or if that can make its figures exact."""
        accesses = (each for step in steps_in(loops.steps[op].bodies) for each in step.accesses)
        return 32 if per_workgroup.isdisjoint(accesses) and per_workgroup else 2

    def whole(op: Operation, trips: int) -> int:
        seen = longest.get(op, 0)
        return max(trips, seen + seen // 4) if trips > 1 and seen <= trips * slack(op) else trips

    def work(body: Body, trips: int, workgroups: int) -> int:
        total = body.cost
        for step in body.steps:
            rows = sum(
                a.requests * (workgroups if a in per_workgroup else 1) for a in step.accesses
            )
            runs = longest.get(step.op, trips) if step.op in loops.steps else 1
            runs = trips if runs > trips and runs > whole(step.op, trips) else runs
            total += rows * threads // INDICES_PER_STEP
            total += runs * sum(work(inner, trips, workgroups) for inner in step.bodies)
        return total

    def total_work(trips: int) -> int:
        return work(addressing.program.body, trips, min(trips + places, most))

    def affordable(most_trips: int, most_work: int) -> int:
        return bisect_right(range(1, most_trips + 1), most_work, key=total_work)

    # Merging shows only in a run of trips, so a quick trace does not save on those.
    trips = max(affordable(means.trips, means.work), affordable(_FEW_TRIPS, THOROUGH.work), 1)
    workgroups, planned = min(trips + places, most), total_work(trips)
    workgroups = max(min(workgroups, workgroups * _MOST_WORK // planned), 1)
    long = (op.parent_op() for op, seen in longest.items() if seen > _LONG)
    rolled = with_ancestors(filter(None, long))
    return Budget(
        workgroups,
        trips,
        [whole(op, trips) for op in loops.steps],
        [op in rolled for op in loops.steps],
        _MOST_WORK + 2 * work(addressing.program.body, trips, workgroups),
        means.effort,
    )

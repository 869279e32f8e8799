"""How much of a buffer a workgroup touches, with the trips that a sample skipped filled in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.navigation import ancestors
from vyreir.execution.sites import Site, Visit
from vyreir.hardware.requests import IDLE, Ints, distinct_addresses


class Footprint(NamedTuple):
    """In aligned runs of some number of scalars."""

    most: int
    """Of one workgroup."""
    total: float
    """The sum over the workgroups of the launch."""


def footprint(sites: Sequence[Site], span: int) -> Footprint:
    """Of accesses to one buffer, in runs of `span` scalars."""
    distinct = _traced(sites, span)
    visits = [visit for site in sites for visit in site.visits]
    weights = next((each.weights for each in visits if len(each.weights) > 1), None)
    mean = float(np.average(distinct, weights=weights))
    growth = 1.0
    if any(site.sampled for site in sites) and distinct.any():
        runs = grouped(pair for site in sites for pair in _runs_of_sampled_loops(site))
        row = int(distinct.argmax())
        growth = prod(_growth(each, row, span) for each in runs.values())
    return Footprint(round(int(distinct.max()) * growth), mean * growth * prod(sites[0].batch.grid))


def _traced(sites: Sequence[Site], span: int) -> Ints:
    """The runs that each traced workgroup touches, or that all do."""
    by_all: list[Ints] = [np.full((1, 1), IDLE)]
    by_each: list[Ints] = []
    for site in sites:
        parts = max(site.access.span // span, 1)
        # The visits of a loop that was only repeated share their indices.
        for indices in {id(each.indices): each.indices for each in site.visits}.values():
            first = indices // span if span > 1 else indices
            (by_all if len(first) == 1 else by_each).extend(
                np.where(first == IDLE, IDLE, first + part) if part else first
                for part in range(parts)
            )
    common = np.sort(np.concatenate(by_all, axis=1)[0])
    common = common[np.diff(common, prepend=IDLE - 1) > 0]
    if not by_each:
        return np.array([len(common) - 1])
    own = np.concatenate(by_each, axis=1)
    if len(common) > 1:
        own[common[np.searchsorted(common, own, "right") - 1] == own] = IDLE
    return len(common) - 1 + distinct_addresses(own)


class _Run(NamedTuple):
    """The visits of one access that differ only in the trip of one loop."""

    visits: list[Visit]
    depth: int


def _runs_of_sampled_loops(site: Site) -> Iterator[tuple[Operation, _Run]]:
    around = ancestors(site.access.op)
    loops = [each for each in around if isinstance(each, ops.ForOp | ops.LoopOp)][::-1]
    # An access to a matrix makes several visits in each trip.
    by_trip = grouped((visit.trips, visit) for visit in site.visits).values()
    visits = [pair for own in by_trip for pair in enumerate(own)]
    for depth, loop in enumerate(loops):
        if any(visit.spans[depth] > 1 for visit in site.visits):
            runs = grouped(((nth, v.trips[:depth], v.trips[depth + 1 :]), v) for nth, v in visits)
            # Of a loop inside that is sampled too, only the first trip is always the same.
            for run in runs.values():
                if len(run) > 1 and max(run[0].spans[depth + 1 :], default=1) == 1:
                    yield loop, _Run(run, depth)


def _growth(runs: list[_Run], row: int, span: int) -> float:
    """
    The factor by which a loop's skipped trips add to what one workgroup touches. Between two traced
    trips, a lane's index is taken to move steadily.
    """
    pieces, seen, made = [], 0, 0.0
    for visits, depth in runs:
        lanes = np.stack(np.broadcast_arrays(*(v.indices[row % len(v.indices)] for v in visits)))
        active = np.count_nonzero(lanes != IDLE, axis=1)
        seen += int(active.sum())
        made += float(active @ [each.spans[depth] for each in visits])
        gaps = [b.trips[depth] - a.trips[depth] for a, b in pairwise(visits)]
        pieces.append(_progressions(lanes // span, [*gaps, 1]))
    if not seen:
        return 1.0
    starts, ends, steps = map(np.concatenate, zip(*pieces, strict=True))
    filled = _covered(np.minimum(starts, ends), np.maximum(starts, ends), steps)
    return min(max(filled / int(distinct_addresses(starts[None])[0]), 1.0), made / seen)


def _progressions(lanes: Ints, gaps: list[int]) -> tuple[Ints, Ints, Ints]:
    """From each active lane's index in one trip to that in the next, with the step between."""
    # A lane that always goes with its neighbour adds nothing.
    lanes = lanes[:, np.append(True, (lanes[:, 1:] != lanes[:, :-1]).any(axis=0))]
    later = np.concatenate([lanes[1:], lanes[-1:]])
    ends, is_active = np.where(later == IDLE, lanes, later), lanes != IDLE
    steps = np.maximum(np.rint(np.abs(ends - lanes) / np.array(gaps, float)[:, None]), 1)
    return lanes[is_active], ends[is_active], steps[is_active].astype(np.int64)


def _covered(lows: Ints, highs: Ints, steps: Ints) -> int:
    """
    The numbers in a union of progressions. Those with different steps are taken not to meet.

    >>> _covered(np.array([0, 20, 1]), np.array([30, 50, 11]), np.array([10, 10, 10]))
    8
    """
    kinds = np.unique(steps)
    firsts, phases = np.divmod(lows, steps)
    # Each family of progressions is moved past the one before, so that one sweep does for all.
    room = float(highs.max() + 2 * kinds[-1])
    shifts = np.searchsorted(kinds, steps) * room + phases * (highs.max() // steps + 2)
    # A union of intervals stays the same however their starts and ends are paired.
    starts, ends = np.sort(firsts + shifts), np.sort(highs // steps + shifts + 1)
    return int((np.minimum(ends, np.append(starts[1:], np.inf)) - starts).sum())

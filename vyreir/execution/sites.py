"""What the tracer finds: the index of every lane at every access."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import Operation

from vyreir.dialect.arithmetic import Array
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Space
from vyreir.dialect.ops import Access, VyreOp
from vyreir.execution.batch import Batch
from vyreir.execution.costs import Counts, count, served_as
from vyreir.hardware.requests import IDLE, Ints, distinct_rows
from vyreir.hardware.targets import Target

if TYPE_CHECKING:
    from vyreir.execution.sampling.sampler import Choices

Certainty = Literal["exact", "sampled", "data_dependent"]
CERTAINTIES: tuple[Certainty, ...] = ("exact", "sampled", "data_dependent")
T = TypeVar("T")
_FEW_REQUESTS = 32


class Visit(NamedTuple):
    """One run of an access by the traced workgroups."""

    indices: Ints
    """A column for each thread, and a row for each workgroup or one for all. IDLE if not taken."""
    weights: Array
    """For each row, how many runs by a workgroup it stands for."""
    trips: tuple[int, ...]
    """The number of the trip, from 0, of each loop around the access, outermost first."""
    totals: tuple[int | None, ...]
    """The most trips that a traced thread makes of each of those loops, if that is known."""
    spans: tuple[float, ...]
    """How many trips of each of those loops this one stands for. The weights include them."""


class Requests(NamedTuple):
    """The distinct requests of an access, and how often a launch makes each."""

    indices: Ints
    weights: Array


@dataclass(eq=False)
class Site:
    access: Access
    target: Target
    batch: Batch
    visits: list[Visit] = field(default_factory=list)
    sampled: bool = False
    strays: bool = False
    """Some lane that runs it falls outside a buffer of fixed length, and so counts as idle."""
    cause: Operation | None = None
    """The load or parameter whose unknown value reaches the index or the mask."""
    may_diverge: bool = False
    """Data decides for each lane whether it takes part. All that might are counted."""
    addresses: Literal["known", "shifted", "unknown"] = "known"
    """
    `shifted` indices are right but for an unknown amount that a whole warp adds, taken as aligned.
    `unknown` ones are stood in for by consecutive indices, so only their requests are a fact.
    """
    figures: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """Shared by the sites of a trace, for `once`."""

    @property
    def op(self) -> VyreOp:
        return self.access.op

    @property
    def certainty(self) -> Certainty:
        return "data_dependent" if self.cause else "sampled" if self.sampled else "exact"

    @cached_property
    def requests(self) -> Requests:
        return self.requests_in(self.visits)

    def requests_in(self, visits: Sequence[Visit]) -> Requests:
        """For global memory, each is moved down by whole sectors so that more of them are equal."""
        batch, lanes = self.batch, self.target.lanes
        # The visits of a loop that was only repeated share their indices.
        copies = grouped((id(visit.indices), visit) for visit in visits).values()
        rows = [
            indices if indices.shape[1] == batch.threads else indices.repeat(batch.threads, axis=1)
            for indices in (each[0].indices for each in copies)
        ]
        indices = np.concatenate(rows or [np.empty((0, batch.threads), np.int64)])
        if batch.threads % lanes:
            indices = batch.by_warp(indices, IDLE)
        indices = indices.reshape(-1, lanes)
        sums = (reduce(np.add, [visit.weights for visit in each]) for each in copies)
        weights = np.concatenate([np.empty(0), *sums]).repeat(batch.warps)
        # As an unsigned number, IDLE is the largest.
        lowest = indices.view(np.uint64).min(axis=1).view(np.int64)
        if not (made := lowest != IDLE).all():
            indices, weights, lowest = indices[made], weights[made], lowest[made]
        if self.access.binding.memory_space == Space.GLOBAL:
            sector = self.target.sector_bytes // self.access.binding.buffer.element.bytes
            indices -= (lowest // sector * sector)[:, None]
            np.maximum(indices, IDLE, out=indices)
        return Requests(*distinct_rows(indices, weights))

    @cached_property
    def counts(self) -> Counts:
        access = self.access
        kind = access.binding.memory_space, served_as(access), access.value_type
        return self.once(kind, self.requests, partial(count, self.target, access))

    def once(self, kind: Hashable, requests: Requests, figure: Callable[[Ints, Array], T]) -> T:
        """
        The unrolled copies of a line mostly make the same requests. `kind` is all else that the
        figure depends on, besides the target and the size of the buffer's elements.
        """
        indices, weights = requests
        if len(indices) > _FEW_REQUESTS:
            return figure(indices, weights)
        key = kind, self.access.binding.buffer.element, indices.tobytes(), weights.tobytes()
        if key not in self.figures:
            self.figures[key] = figure(indices, weights)
        found: T = self.figures[key]
        return found


def least_certain(sites: Iterable[Site]) -> Certainty:
    """Of a figure that is made from them all."""
    return max((site.certainty for site in sites), key=CERTAINTIES.index, default="exact")


class Trace(NamedTuple):
    sites: dict[Access, Site]
    """In reading order. Private memory has none."""
    barriers: float
    """How often a warp reaches a barrier."""
    batch: Batch
    """The workgroups that were traced."""
    choices: Choices | None = None
    """How the launch was sampled, if it was."""
    traps: frozenset[Operation] = frozenset()
    """Those that are sure to be reached. They are looked for only under assumed values."""
    work: int = 0
    """In steps."""

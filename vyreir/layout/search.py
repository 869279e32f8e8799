"""
Finds the best layout for one buffer. Families and algebra propose; counting lanes judges.

The search stops at a layout that reaches the lower bound. Otherwise only the most promising
candidates are counted in full, so a better layout may exist, and the remark then gives the bound.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from vyreir.dialect.collecting import grouped
from vyreir.dialect.types import MAX_VECTOR_BYTES
from vyreir.hardware.requests import IDLE, Ints
from vyreir.layout import candidates, gf2
from vyreir.layout.layouts import Layout, Part, Parts, Repadded, Xor, round_up
from vyreir.layout.scores import Score, cost_of, is_affordable, is_less, scored
from vyreir.layout.traffic import Traffic

Strategy = Literal["auto", "pad", "swizzle"]

# How many lanes one search counts in full. Candidates come in order of promise, so past this the
# best so far is taken.
_MOST_LANES_COUNTED = 20_000_000
_LEAST_COUNTED = 48
# Flattening costs its user something, so a layout that does it is ranked as if it took these.
_SHAPE_OPS = 4


class Buffer(NamedTuple):
    traffic: Traffic
    under: Callable[[Layout], Traffic]
    """
    The instructions that the compiler would make under a layout, at their old indices. Layouts
    that leave it the same merges give the same object.
    """
    length: int
    spans: set[int]
    """Of all its accesses as written, traced or not."""
    pitches: list[int]
    """Those that its index arithmetic mentions."""
    arithmetic: Callable[[Layout], float]
    """The ops that a layout would add to an index, on average."""
    is_part: bool = False
    widest: Ints | None = None
    """For each element, the widest span that can cover it, unless that is the same for all."""
    keeps_shape: Callable[[Layout], bool] = lambda layout: True
    permits: Callable[[Layout], bool] = lambda layout: True
    """Whether it can be said in the user's text. That may be slow to tell, so it is asked late."""
    pad: Callable[[], Repadded | None] = lambda: None
    """What takes away a pad that no access can reach, if it has one."""
    allows: Callable[[Layout], bool] = lambda layout: True
    """Whether its instructions can follow a layout. Unlike `permits`, it binds each part too."""

    @property
    def bytes(self) -> int:
        return self.length * self.traffic.element_bytes

    def part(self, start: int, length: int) -> Buffer:
        """A stretch of it, as a buffer by itself."""
        within = cache(partial(Traffic.within, start=start, length=length))

        def whole(layout: Layout) -> Layout:
            rest = Part(start + length, self.length - start - length, None)
            parts = [Part(0, start, None), Part(start, length, layout), rest]
            return Parts(parts, _alignment(self.traffic))

        widest = self.widest
        spans = self.spans if widest is None else {int(widest[start : start + length].max())}
        return Buffer(
            within(self.traffic),
            lambda layout: within(self.under(whole(layout))),
            length,
            spans,
            self.pitches,
            Layout.op_count,
            is_part=True,
            allows=lambda layout: self.allows(whole(layout)),
        )

    def without(self, pad: Repadded) -> Buffer:
        """As it would be with no pad. Its layouts are the `inner` ones."""
        whole = cache(partial(Repadded, pad.pitch, pad.used))
        moved = cache(partial(Traffic.moved, layout=pad))
        return Buffer(
            moved(self.under(pad)),
            lambda inner: moved(self.under(whole(inner))),
            pad.size(self.length),
            self.spans,
            [pad.used],
            lambda inner: self.arithmetic(whole(inner)),
            is_part=True,
            keeps_shape=lambda inner: self.keeps_shape(whole(inner)),
            permits=lambda inner: self.permits(whole(inner)),
            allows=lambda inner: self.allows(whole(inner)),
        )


class Choice(NamedTuple):
    score: Score
    layout: Layout
    wavefronts: float


class Search:
    def __init__(
        self, buffer: Buffer, strategy: Strategy, lost_occupancy: Callable[[int], int]
    ) -> None:
        """`lost_occupancy` gives the resident workgroups that some extra bytes would cost."""
        self.buffer, self.strategy, self._lost_occupancy = buffer, strategy, cache(lost_occupancy)
        self.traffic, self.span = buffer.traffic, max(buffer.spans)
        self.before = self.traffic.wavefronts(None)
        self.unchanged = scored(self.traffic.target, cost_of(self.traffic, self.before))
        self._grains = dict(self._affordable_grains())
        self.floor = min(map(self._floor, self._grains.values()))
        """Of the layouts that add few instructions."""
        self.unpaid: Choice | None = None
        """A layout that was dropped since it costs more than it saves."""
        self._rounds = self._proposals()
        self._proposed: list[list[Choice]] = []
        self._counted: dict[Layout, Choice | None] = {}
        self._least_rank = cache(_least_rank)

    def _affordable_grains(self) -> Iterator[tuple[int, Traffic]]:
        """How short the runs may be that a layout keeps whole, each with the traffic then."""
        grain = max(self.span, self.traffic.span)
        yield grain, self.traffic
        while (grain := grain // 2) >= self.span:
            # Any layout of that grain would do.
            traffic = self.buffer.under(Xor.swizzle(1, grain.bit_length() - 1, 1))
            if not is_affordable(traffic.requests, self.traffic.requests):
                return
            yield grain, traffic

    def _floor(self, traffic: Traffic) -> float:
        length, widest = self.buffer.length, self.buffer.widest
        if widest is None and traffic.span <= self.span:
            return traffic.floor(self.span)
        pinned = np.full(length, self.span) if widest is None else widest.copy()
        touched = [a.indices[(a.indices != IDLE) & (a.indices < length)] for a in traffic.accesses]
        for access, indices in zip(traffic.accesses, touched, strict=True):
            span = access.bytes_per_lane // traffic.element_bytes
            reach = pinned[indices.min(initial=length) : indices.max(initial=0) + span]
            reach[:] = np.maximum(reach, span)
        spans = (int(pinned[each].min(initial=pinned.max())) for each in touched)
        by_span = grouped(zip(spans, traffic.accesses, strict=True))
        return sum(traffic.of(accesses).floor(span) for span, accesses in by_span.items())

    def best(self, spare_bytes: int) -> Choice | None:
        """The best layout that fits, or None if none saves a wavefront and pays for itself."""
        if not is_less(self.floor, self.before):
            return None
        best = None
        for position, proposed in enumerate(self._each_round()):
            best = self._best_of(proposed, spare_bytes, best)
            # Later rounds are there to save wavefronts; only the second can be cheaper to run.
            if best and self._is_final(best) and (position or not best.score.arithmetic):
                break
        if best is None or is_less(self.floor, best.wavefronts):
            best = self._best_of(self._estimated(self._in_parts(spare_bytes)), spare_bytes, best)
        if best is None or not self._is_final(best) or best.score.arithmetic:
            best = self._best_of(self._estimated(self._repadded(spare_bytes)), spare_bytes, best)
        return best

    def _is_final(self, choice: Choice) -> bool:
        loses = choice.score.lost_occupancy or choice.score.loses_shape
        return not loses and not is_less(self.floor, choice.wavefronts)

    def _each_round(self) -> Iterator[list[Choice]]:
        yield from list(self._proposed)
        for layouts in self._rounds:
            if self.unpaid and self._is_final(self.unpaid):
                # None can save more than it does, so arithmetic alone will rule out most.
                layouts = filter(self._has_hope, layouts)
            self._proposed.append(self._estimated(layouts))
            yield self._proposed[-1]

    def _proposals(self) -> Iterator[Iterable[Layout]]:
        traffic, length, span = self.traffic, self.buffer.length, min(self._grains)
        pitches = candidates.likely_pitches(traffic, length, span, self.buffer.pitches)
        pads, moves = self.strategy != "swizzle", self.strategy != "pad"
        # Another pitch may let the compiler merge what it did not, and so make up for a split.
        written = [p for p in self.buffer.pitches if p % span and p % self.span == 0 and p < length]
        paddings = [
            *candidates.paddings(traffic, pitches, span),
            *candidates.paddings(traffic, written, self.span),
        ]
        yield paddings if pads else ()
        yield candidates.swizzles(traffic, length, span) if moves else ()
        if moves:
            grains = self._grains.items()
            linear = [layout for n, each in grains for layout in gf2.proposals(each, length, n)]
            yield [*linear, *candidates.rotations(traffic, pitches, span)]
        if pads:
            yield candidates.unlikely_paddings(traffic, length, span, pitches)

    def _estimated(self, proposed: Iterable[Layout]) -> list[Choice]:
        """Each layout that might gain, with a score that its true one cannot beat."""
        layouts, bounds = list(proposed), dict[Layout, tuple[Traffic, float]]()
        for traffic, alike in grouped((self.buffer.under(each), each) for each in layouts).items():
            if is_affordable(traffic.requests, self.traffic.requests):
                for at in range(0, len(alike), 128):
                    some = alike[at : at + 128]
                    found = ((traffic, float(each)) for each in traffic.at_least(some))
                    bounds.update(zip(some, found, strict=True))
        return [
            self._choice(layout, bounds[layout][0], max(bounds[layout][1], self.floor), 0)
            for layout in layouts
            if layout in bounds and is_less(bounds[layout][1], self.before)
        ]

    def _choice(self, layout: Layout, traffic: Traffic, wavefronts: float, ops: float) -> Choice:
        length, loses_shape = self.buffer.length, not self.buffer.keeps_shape(layout)
        extra = max(layout.size(length) - length, 0) * traffic.element_bytes
        cost = cost_of(
            traffic, wavefronts, ops + _SHAPE_OPS * loses_shape, extra / self.buffer.bytes
        )
        score = scored(traffic.target, cost, self._lost_occupancy(extra), loses_shape, ops, extra)
        return Choice(score, layout, wavefronts)

    def _best_of(
        self, estimates: list[Choice], spare_bytes: int, best: Choice | None
    ) -> Choice | None:
        """Counts in full the most promising, until no estimate can beat what has been found."""
        queue = [
            (each.score, position)
            for position, each in enumerate(estimates)
            if each.score.extra_bytes <= spare_bytes
        ]
        heapq.heapify(queue)
        allowance = max(_MOST_LANES_COUNTED // self.traffic.lane_count, _LEAST_COUNTED)
        while queue and allowance and (best is None or queue[0][0] < best.score):
            _, layout, least = estimates[heapq.heappop(queue)[1]]
            if layout not in self._counted:
                traffic, ops = self.buffer.under(layout), self.buffer.arithmetic(layout)
                if self._is_hopeless(traffic, least, ops):
                    self._counted[layout] = None
                    continue
                if best and self._choice(layout, traffic, least, ops).score >= best.score:
                    continue
                self._counted[layout] = None
                if self.buffer.allows(layout) and self.buffer.permits(layout):
                    allowance -= 1
                    self._counted[layout] = self._counted_in_full(layout, traffic, ops)
            choice = self._counted[layout]
            if choice and (best is None or choice.score < best.score) and self._is_safe(layout):
                best = choice
        return best

    def _has_hope(self, layout: Layout) -> bool:
        ops = self.buffer.arithmetic(layout)
        return not self._is_hopeless(self.buffer.under(layout), self.floor, ops)

    def _is_hopeless(self, traffic: Traffic, least: float, ops: float) -> bool:
        """Whether with `least` wavefronts it would neither pay, nor come as near as `unpaid`."""
        if self.unpaid is None:
            return False
        rank = self._least_rank(traffic, least, ops)
        return rank >= self.unchanged.rank and rank > self.unpaid.score.rank

    def _counted_in_full(self, layout: Layout, traffic: Traffic, ops: float) -> Choice | None:
        wavefronts = traffic.wavefronts(layout)
        if not is_less(wavefronts, self.before):
            return None
        choice = self._choice(layout, traffic, wavefronts, ops)
        cost = cost_of(traffic, wavefronts, ops, choice.score.extra_bytes / self.buffer.bytes)
        own = scored(traffic.target, cost, choice.score.lost_occupancy)
        if is_less(own.rank, self.unchanged.rank):
            return choice
        if (self.unpaid is None or choice.score < self.unpaid.score) and self._is_safe(layout):
            self.unpaid = choice
        return None

    def _is_safe(self, layout: Layout) -> bool:
        return layout.is_sound(self.buffer.length, self.buffer.spans, self.buffer.widest)

    def _in_parts(self, spare_bytes: int) -> list[Layout]:
        """A layout for each part of a buffer that is carved up."""
        parts = []
        for start, length, search in self._part_searches:
            choice = search.best(max(spare_bytes, 0)) if search else None
            parts.append(Part(start, length, choice.layout if choice else None))
            spare_bytes -= round_up(choice.score.extra_bytes, MAX_VECTOR_BYTES) if choice else 0
        changes = any(part.layout for part in parts)
        return [Parts(parts, _alignment(self.traffic))] if changes else []

    @cached_property
    def _part_searches(self) -> list[tuple[int, int, Search | None]]:
        whole, span = self.buffer, max(self._grains)
        starts = [0] if whole.is_part else candidates.part_starts(self.traffic, whole.length, span)
        found = []
        for start, end in pairwise([*starts, whole.length]) if len(starts) > 1 else ():
            part = whole.part(start, end - start)
            is_used = part.traffic.accesses
            search = Search(part, self.strategy, self._lost_occupancy) if is_used else None
            found.append((start, end - start, search))
        return found

    def _repadded(self, spare_bytes: int) -> list[Layout]:
        """No pad where there is one, and the best layout of the rows that are left."""
        if self._without_pad is None:
            return []
        pad, freed, search = self._without_pad
        choice = search.best(spare_bytes + freed)
        return [pad, Repadded(pad.pitch, pad.used, choice.layout)] if choice else [pad]

    @cached_property
    def _without_pad(self) -> tuple[Repadded, int, Search] | None:
        if (pad := self.buffer.pad()) is None:
            return None
        bare = self.buffer.without(pad)
        freed = self.buffer.bytes - bare.bytes
        search = Search(bare, self.strategy, lambda n: self._lost_occupancy(max(n - freed, 0)))
        return pad, freed, search


def _least_rank(traffic: Traffic, wavefronts: float, ops: float) -> float:
    """Memory, occupancy and a lost shape can only add to it."""
    return scored(traffic.target, cost_of(traffic, wavefronts, ops)).rank


def _alignment(traffic: Traffic) -> int:
    return MAX_VECTOR_BYTES // traffic.element_bytes

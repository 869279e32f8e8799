"""
Which layout each shared binding should have, within one budget for them all.

Shared memory has 32 banks, word n lies in bank n % 32, and a bank serves one word a turn, which is
called a wavefront. In the transpose, lane x loads `tile[x * 32 + y]`. All 32 words lie in bank y,
so a request takes 32 wavefronts. With a pitch of p, lane x finds its word in bank (x * p + y) % 32:

    pitch   banks in use   wavefronts a request   extra bytes
    32      1              32                     0
    33      32             1                      128
    34      16             2                      256
    35      32             1                      384

The planner gives `layout.search` the traced indices of every instruction that the compiler makes,
and the pitches that their arithmetic mentions. That counts paddings, swizzles and rotations on the
real lanes, each with the merges that it would keep (`recompiling.py`), and takes the cheapest.
Every odd pitch ties on wavefronts, and so does the swizzle `i ^ (i >> 5 & 31)`, which takes no
bytes. But that adds three ops to each access, while `rows.py` proves that a padding only changes a
constant. 33 is the smallest odd pitch.

If each lane read along its row, the compiler would merge those loads
by fours. Pitch 33 would split them, and 36 would be taken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
from xdsl.ir import Operation

from vyreir.analysis.aliasing import NOT_UNDERSTOOD
from vyreir.analysis.alignment import misalignment
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.ranges import Ranges
from vyreir.diagnostics import plural
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.fragments import FRAGMENT_ALIGNMENT
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.types import MAX_VECTOR_BYTES
from vyreir.execution.costs import Cost
from vyreir.execution.sites import Site, least_certain
from vyreir.hardware.requests import Ints
from vyreir.layout.budget import Budget
from vyreir.layout.layouts import Layout, Padding, Parts, Repadded
from vyreir.layout.search import Buffer, Choice, Search, Strategy
from vyreir.transforms.bank_pad.advice import advice_for, name_for, strides_advice
from vyreir.transforms.bank_pad.declared_shape import (
    RowChange,
    element_span,
    keeps_shape,
    row_change,
    source_rank,
)
from vyreir.transforms.bank_pad.recompiling import Recompiler
from vyreir.transforms.bank_pad.rows import (
    offset_sum,
    shown_rows,
    start_and_step,
    unused_pad,
    written_pitches,
)
from vyreir.transforms.bank_pad.strides import Strides, alignment_needed, piece_of
from vyreir.transforms.plan import Plan, Trade

UNSIZED = "its length is set at launch, so a new layout could not be checked"
# Proving a layout sound means trying every index. No GPU has this much shared memory.
_LONGEST = 1 << 22
_MOST_PITCHES = 6
_ARITHMETIC_SAMPLE = 32


@dataclass(frozen=True, kw_only=True)
class LayoutPlan(Plan):
    layout: Layout | None = None
    before: int = 0
    """Wavefronts, like `after`, of the accesses whose indices are known. 0 without a search."""
    after: int = 0
    caveats: tuple[str, ...] = ()
    """What remains after the layout, and what the figures leave out."""
    merged: Mapping[ops.Access, int] = field(default_factory=dict)
    """The accesses that the compiler merges under the layout, each with the elements in a run."""
    span: int = 1
    """The elements in the widest access."""
    row_change: RowChange | None = None
    """How a shaped buffer takes the layout. Without one it is flattened."""
    stray: ops.Access | None = None
    """An access that may leave its row, where the layout would otherwise keep the shape."""
    is_pitch_alone: bool = False
    """Whether it changes nothing in an index but constants."""
    strides: Mapping[Operation, int] = field(default_factory=dict)
    """The new `ldm` of each fragment, in the binding's scalars."""
    by_array: Callable[[], str] | None = None
    """Gives the advice where the source sees other arrays in the binding. It searches again."""

    @property
    def touches(self) -> Sequence[ops.Access]:
        return self.binding.touches

    @property
    def run_span(self) -> int:
        """The longest run of elements that the compiler merges, and the layout moves whole."""
        return self.layout.grain(max(self.merged.values(), default=1)) if self.layout else 1

    @property
    def change(self) -> str:
        element, length = self.binding.buffer
        extra = (self.layout.size(length) - length) * element.bytes if self.layout and length else 0
        name = self.layout and name_for(self.layout, self.binding)
        change = f"{name}, {self.before} to {self.after} wavefronts, {extra:+} bytes"
        return "; ".join((change, *self.caveats))

    @cached_property
    def advice(self) -> str | None:
        if self.by_array:
            return self.by_array() + "; each ldm changes with its rows" * bool(self.strides)
        if self.layout is None:
            return None
        advice = advice_for(self.layout, self.binding, self.stray)
        advice += strides_advice(self.strides)
        run = max(self.merged.values(), default=1) // element_span(self.binding)
        keeps_subscripts = self.row_change and isinstance(self.row_change.layout, Padding)
        if run > 1 and not (self.is_pitch_alone or keeps_subscripts):
            advice += f"; to keep each {run} neighbours in one instruction, work out the place of"
            advice += " the first, and add the others' offsets to that"
        return advice


Permits = Callable[[ops.BindingOp, Layout], bool]


def plan_layouts(
    facts: KernelFacts,
    strategy: Strategy = "auto",
    budget: int | None = None,
    permits: Permits = lambda binding, layout: True,
) -> list[LayoutPlan]:
    """A plan for each shared binding. `budget` is for all the kernel's shared memory together."""
    limit = facts.target.static_shared_bytes if budget is None else budget
    return _Planner(facts, strategy, limit, permits).plans()


def pitches_of(binding: ops.BindingOp, accesses: Sequence[ops.Access], ranges: Ranges) -> list[int]:
    """The declared ones, and the commonest that the indices multiply by."""
    written = Counter(p for each in accesses for p in written_pitches(each, ranges) if p > 1)
    declared = [stride for stride in reversed(binding.buffer.strides) if stride > 1]
    return list(dict.fromkeys([*declared, *(p for p, _ in written.most_common(_MOST_PITCHES))]))


class _Planner:
    def __init__(
        self, facts: KernelFacts, strategy: Strategy, budget: int, permits: Permits
    ) -> None:
        self._facts, self._strategy, self._permits = facts, strategy, permits
        self._budget = Budget(facts.target, facts.kernel.threads, facts.shared_bytes, budget)
        self._strides = cache(lambda binding: Strides(facts, binding.touches))
        self._recompilers: dict[ops.BindingOp, Recompiler] = {}

    @cached_property
    def _sites(self) -> dict[ops.BindingOp, list[Site]]:
        return grouped((site.access.binding, site) for site in self._facts.trace.sites.values())

    def plans(self) -> list[LayoutPlan]:
        bindings = [
            each for each in self._facts.kernel.bindings if each.memory_space == Space.SHARED
        ]
        found = {binding: self._declined(binding) or self._search(binding) for binding in bindings}
        searches = {binding: each for binding, each in found.items() if isinstance(each, Search)}
        choices = dict(zip(searches, self._budget.share(list(searches.values())), strict=True))
        grown = sum(each.score.extra_bytes for each in choices.values() if each)
        share = (self._budget.spare - grown) // max(len(choices), 1)
        return [
            self._plan(binding, each, choices[binding], share) if isinstance(each, Search) else each
            for binding, each in found.items()
        ]

    def _declined(self, binding: ops.BindingOp) -> LayoutPlan | None:
        length, users = binding.buffer.length, (use.operation for use in binding.result.uses)
        if not all(isinstance(op, (ops.AccessOp, ops.TensorOp, ops.LengthOp)) for op in users):
            reason = NOT_UNDERSTOOD
        elif not binding.touches:
            reason = "nothing accesses it"
        elif binding.layout is not None:
            reason = "it has a layout already"
        elif not any(self._facts.compiled[s.access].conflicts for s in self._sites[binding]):
            reason = "no bank conflict"
            if any(site.addresses == "unknown" for site in self._sites[binding]):
                reason = "no conflict is known, as its indices depend on data"
        elif length is None:
            reason = UNSIZED
        elif length > _LONGEST:
            reason = f"it has more than {_LONGEST} elements, too many to check a layout on"
        elif any(misalignment(site) for site in self._sites[binding] if site.access.special):
            reason = "an access to it is misaligned, which has to be mended first"
        elif self._strategy == "swizzle" and self._strides(binding).fragments:
            reason = "wmma takes one pointer and one stride, so it cannot be swizzled"
        elif why_fixed := self._strides(binding).why_fixed:
            reason = why_fixed
        else:
            return None
        return LayoutPlan(binding, binding.accesses, reason)

    def _search(self, binding: ops.BindingOp) -> Search:
        sites, length = self._sites[binding], binding.buffer.length or 0
        ranges, accesses = self._facts.ranges, [site.access for site in sites]
        pitches = pitches_of(binding, accesses, ranges)

        rows_of = cache(partial(shown_rows, ranges=ranges))

        def shows_rows(access: ops.Access, pitch: int) -> bool:
            return rows_of(access)(pitch)

        def shows_runs(access: ops.Access, span: int, rows: Padding | None) -> bool:
            offset = offset_sum(access, rows, ranges)
            return start_and_step(offset, span, self._facts.forms) is not None

        recompiler = self._recompilers[binding] = Recompiler(
            self._facts,
            binding,
            lambda access, pitch: (
                any(p % pitch == 0 for p in pitches) and shows_rows(access, pitch)
            ),
            shows_runs,
        )
        buffer = Buffer(
            recompiler.traffic,
            recompiler.under,
            length,
            set(map(piece_of, accesses)),
            pitches,
            _arithmetic(accesses, shows_rows, ranges),
            widest=self._widest(accesses, length),
            keeps_shape=cache(partial(keeps_shape, binding)),
            permits=lambda layout: (
                not self._misaligns(binding, layout) and self._permits(binding, layout)
            ),
            pad=lambda: self._pad(binding, pitches),
        )
        if (strides := self._strides(binding)).fragments:
            return Search(buffer._replace(allows=strides.allow), "pad", self._budget.lost_occupancy)
        return Search(buffer, self._strategy, self._budget.lost_occupancy)

    def _pad(self, binding: ops.BindingOp, pitches: Sequence[int]) -> Repadded | None:
        """At the end of the declared rows, or of any that a flat buffer's indices suggest."""
        buffer, rank = binding.buffer, source_rank(binding)
        if binding.source_arrays:
            return None
        for pitch in pitches if rank == 1 else [buffer.strides[rank - 2]]:
            if (buffer.length or 0) % pitch == 0 and pitch.bit_count() > 1:
                pad = unused_pad(binding.touches, pitch, self._facts.ranges)
                if pad and pad.in_units(element_span(binding)):
                    return pad
        return None

    def _misaligns(self, binding: ops.BindingOp, layout: Layout) -> bool:
        """nvcc puts an array that declares no alignment right after the one before it."""
        element, length = binding.buffer
        growth = (layout.size(length or 0) - (length or 0)) * element.bytes
        if growth % FRAGMENT_ALIGNMENT == 0:
            return False
        bindings = self._facts.kernel.bindings
        return any(
            growth % (MAX_VECTOR_BYTES if part.merged > 1 else alignment_needed(site.access))
            for later in bindings[bindings.index(binding) + 1 :]
            if later.memory_space == Space.SHARED and later.source_align is not None
            for site in self._sites.get(later, ())
            for part in self._facts.compiled[site.access].parts
        )

    def _widest(self, accesses: Sequence[ops.Access], length: int) -> Ints | None:
        """In a carved-up buffer, the vectors of one part need not tie down the others."""
        reaches = set()
        for access in accesses:
            if (span := piece_of(access)) > 1:
                bounds = self._facts.ranges.reach(access)
                reaches.add((span, *(bounds if bounds.within(0, length - 1) else (0, length))))
        widest = np.ones(length, np.int64)
        for span, low, high in sorted(reaches):
            widest[low : high + 1] = span
        return widest if reaches and widest.min() < widest.max() else None

    def _plan(
        self, binding: ops.BindingOp, search: Search, choice: Choice | None, share: int
    ) -> LayoutPlan:
        """`share` is its part of the bytes that all the layouts leave over."""
        traffic = search.buffer.under(choice.layout) if choice else search.traffic
        before, ideal = round(search.before), round(traffic.ideal)
        after = round(choice.wavefronts) if choice else before
        sites = self._sites[binding]
        caveats = [self._what_remains(binding, search, after)] if after > ideal else []
        if unknown := sum(site.addresses == "unknown" for site in sites):
            caveats.append(f"not counting {plural(unknown, 'access')} whose index depends on data")
        counted = (site for site in sites if site.addresses != "unknown")
        if (certainty := least_certain(counted)) != "exact":
            caveats.append(f"figures are {certainty.replace('_', '-')}")
        if choice is None:
            reason = "; ".join([f"{before} wavefronts against an ideal of {ideal}", *caveats])
            return LayoutPlan(binding, binding.accesses, reason, before=before, after=after)
        layout, requests = choice.layout, (round(search.traffic.requests), round(traffic.requests))
        if requests[0] != requests[1]:
            caveats.insert(0, "{} to {} instructions".format(*requests))
        if lost := choice.score.lost_occupancy:
            resident = self._facts.target.resident_workgroups(
                self._budget.threads, self._budget.used
            )
            caveats.insert(0, f"{resident} to {resident - lost} resident workgroups")
        change, ranges = row_change(layout, binding), self._facts.ranges
        stray = next(
            (s.access for s in sites if change and not change.suits(s.access, ranges)), None
        )
        trade = Trade(Cost(wavefronts=before), Cost(wavefronts=after), self._facts.target, sites)
        budget = self._budget._replace(limit=self._budget.used + choice.score.extra_bytes + share)
        by_array = partial(_advice_by_array, binding, search, budget)
        return LayoutPlan(
            binding,
            binding.accesses,
            trade=trade,
            layout=layout,
            before=before,
            after=after,
            caveats=tuple(caveats),
            merged=self._recompilers[binding].merged(layout),
            is_pitch_alone=not choice.score.arithmetic,
            span=search.span,
            row_change=None if stray else change,
            stray=stray,
            strides={a.op: n for a, n in (self._strides(binding).under(layout) or {}).items()},
            by_array=by_array if binding.source_arrays else None,
        )

    def _what_remains(self, binding: ops.BindingOp, search: Search, after: int) -> str:
        floor = round(search.floor)
        if after <= floor:
            if search.traffic.floor(1) < search.floor:
                return "no layout that keeps its vectors whole can do better"
            if any(access.direction == Direction.ATOMIC for access in search.traffic.accesses):
                return "no layout can do better, since atomics on one element take turns"
            return "no layout can do better with so few banks"
        roomy = search.best(max(self._budget.room(search), search.buffer.bytes))
        if roomy and round(roomy.wavefronts) < after:
            extra = roomy.score.extra_bytes
            is_over = extra > self._budget.room(search) or not roomy.score.lost_occupancy
            harm = f"are over the budget of {self._budget.limit}" if is_over else "cost occupancy"
            return f"{_would_give(roomy, binding)}, but its {extra} more bytes {harm}"
        if search.unpaid and round(search.unpaid.wavefronts) < after:
            score = search.unpaid.score
            harm = "arithmetic" if score.arithmetic else "memory"
            harm = "lost occupancy" if score.lost_occupancy else harm
            return (
                f"{_would_give(search.unpaid, binding)}, but its {harm} costs more than that saves"
            )
        which = {"auto": "layout", "pad": "padding", "swizzle": "swizzle"}[search.strategy]
        kept = (
            " that keeps the compiler's merges" if search.traffic.span > search.span else " at all"
        )
        if self._strides(binding).fragments:
            return "no pad tried that suits every wmma call does better, and wmma takes no swizzle"
        return f"no {which} tried does better, and no layout{kept} can go below {floor}"


def _advice_by_array(binding: ops.BindingOp, search: Search, budget: Budget) -> str:
    from vyreir.transforms.bank_pad.source_arrays import advice_by_array

    return advice_by_array(binding, search, budget)


def _would_give(choice: Choice, binding: ops.BindingOp) -> str:
    return f"{name_for(choice.layout, binding)} would give {round(choice.wavefronts)} wavefronts"


def _arithmetic(
    accesses: Sequence[ops.Access], shows_rows: Callable[[ops.Access, int], bool], ranges: Ranges
) -> Callable[[Layout], float]:
    sample = accesses[:: -(-len(accesses) // _ARITHMETIC_SAMPLE)]

    def added(layout: Layout) -> float:
        if isinstance(layout, Repadded):
            return 0 if layout.is_padding else layout.inner.op_count()
        if isinstance(layout, Parts):
            places = Counter(layout.position_of(*ranges.offset(each)) for each in sample)
            return sum(layout.formula(at).op_count() * n for at, n in places.items()) / len(sample)
        if not isinstance(layout, Padding):
            return layout.op_count()
        unproved = sum(not shows_rows(each, layout.pitch) for each in sample)
        return unproved and layout.op_count() * unproved / len(sample)

    return added

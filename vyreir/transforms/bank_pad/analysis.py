"""
Bank conflicts: what each access to shared memory costs, and what `bank-pad` would make of it.

    vyre.load %tile[%at]
    -> vyre.load %tile[%at] {vyre.bank_conflict = #vyre.bank_conflict<ways = 32, …>}
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from xdsl.ir import Operation

from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.sites import (
    Compiled,
    Emitted,
    Severity,
    SiteReport,
    is_broadcast,
    lane_addresses,
    severity_of,
    site_fields,
    slot_of,
    worst_part,
    worst_request,
    written_part,
)
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Space
from vyreir.execution.costs import Counts, byte_addresses, count, served_as, shared_cost
from vyreir.execution.sites import Site
from vyreir.hardware.requests import IDLE, Ints
from vyreir.hardware.targets import Served
from vyreir.hardware.turns import Addresses, Group, bank_groups
from vyreir.layout.layouts import Layout
from vyreir.layout.traffic import placed
from vyreir.transforms.base import AnalysisPattern, KernelPass, PassContext, Record, apply_once
from vyreir.transforms.plan import Candidate, candidate_fields

if TYPE_CHECKING:
    from vyreir.transforms.bank_pad.plan import LayoutPlan


@dataclass(frozen=True)
class Conflict:
    way_count: int


Verdict = Literal["NoConflict", "BroadcastSafe", "Unknown"] | Conflict


@dataclass(frozen=True, kw_only=True)
class CompiledBanks(Compiled):
    """What an access to shared memory costs as compiled. With no instruction it has 1 way."""

    way_count: int
    wavefronts: int
    ideal_wavefronts: int


@dataclass(frozen=True, kw_only=True)
class EmittedBanks(Emitted):
    """The worst kind of instruction that an access to shared memory becomes."""

    conflict: Verdict
    severity: Severity | None
    served_as: Served | None
    colliding_lanes: tuple[int, ...]
    rule_confirmed: bool
    fixed_example: Addresses
    source_lines: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BankSite(SiteReport):
    """An access to shared memory. Unknown addresses are given the ideal cost, and 1 way."""

    conflict: Verdict
    way_count: int
    severity: Severity | None
    wavefronts: int
    ideal_wavefronts: int
    colliding_lanes: tuple[int, ...]
    """In the busiest bank of `example`."""
    rule_confirmed: bool
    """Whether a source confirms how the target groups lanes for this kind of access."""
    fixed_wavefronts: int | None
    """Under the layout that `bank-pad` would choose, if it would choose one."""
    fixed_example: Addresses
    served_as: Served | None = None
    """Whose bank rule it follows, where that is not its `kind`'s."""
    source_lines: tuple[int, ...] = ()
    """
    Only in `emitted`, for a copy that is counted by line pairs, and so has a lower bound. For each
    lane of `example`, the first of its 8 lanes that reads the same line of global memory.
    """
    compiled: CompiledBanks | None = None
    emitted: EmittedBanks | None = None

    @property
    def direction(self) -> Served:
        return self.served_as or super().direction


@dataclass(frozen=True, kw_only=True)
class LayoutCandidate(Candidate):
    """A shared binding that conflicts as compiled, with its wavefronts before and after a fix."""

    binding_slot: int
    wavefronts: int
    fixed_wavefronts: int
    advice: str | None


@dataclass(frozen=True, kw_only=True)
class BankConflictReport:
    """Every access to shared memory, in reading order."""

    kernel_id: str
    bank_count: int
    sites: tuple[BankSite, ...]
    layouts: tuple[LayoutCandidate, ...]


class RecordBankConflicts(AnalysisPattern):
    kind = "bank_conflict"

    def match(self, op: Operation) -> Record | None:
        site = next(filter(_is_shared, self.facts.sites_of(op)), None)
        if site is None:
            return None
        counts, known = site.counts, site.addresses != "unknown"
        return {
            "ways": max(counts.ways, 1) if known else 0,
            "wavefronts": counts.wavefronts if known else 0,
            "ideal": counts.ideal_wavefronts,
            "requests": counts.requests,
            "certainty": site.certainty,
        }


class AnalyzeBankConflict(KernelPass):
    """Attach ways and wavefronts to each shared access; 0 stands for unknown."""

    name = "analyze-bank-conflict"
    only_adds = "records"

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        return apply_once(RecordBankConflicts(context.facts(kernel)), kernel)


def analyze_bank_conflict(
    facts: KernelFacts, plans: Iterable[LayoutPlan] = ()
) -> BankConflictReport:
    """With bank-pad's `plans`, it also holds each conflicting binding under its layout."""
    shared = [each for each in facts.compiled.values() if _is_shared(each.written)]
    known = grouped(
        (each.written.access.binding, each.counts)
        for each in shared
        if each.written.addresses != "unknown"
    )
    conflicting = {each.written.access.binding for each in shared if each.conflicts}
    plan_of = {plan.binding: plan for plan in plans if plan.binding in conflicting}
    layouts = {binding: plan.layout for binding, plan in plan_of.items()}
    return BankConflictReport(
        kernel_id=facts.kernel.sym_name.data,
        bank_count=facts.target.banks,
        sites=tuple(
            bank_site(each, facts, layouts.get(each.written.access.binding)) for each in shared
        ),
        layouts=tuple(_candidate(plan, known[plan.binding]) for plan in plan_of.values()),
    )


def _is_shared(site: Site) -> bool:
    return site.access.binding.memory_space == Space.SHARED


def bank_site(compiled: CompiledSite, facts: KernelFacts, layout: Layout | None = None) -> BankSite:
    site, emitted, fixed_wavefronts = compiled.written, None, None
    written, counts = _figures(site, site.counts), _figures(site, compiled.counts)
    fields = _described(site, written_part(site), written.way_count, layout)
    if layout is not None and fields["example"]:
        rows, weights = site.requests
        fixed_wavefronts = count(site.target, site.access, placed(rows, layout), weights).wavefronts
    if compiled.changed is not None:
        described = _described(site, worst_part(compiled), counts.way_count, layout)
        if counts.way_count > 1:
            ways = compiled.avoidable_ways
            described["severity"] = severity_of(ways) if ways > 1 else "note"
        emitted = EmittedBanks(**described)
    return BankSite(
        **site_fields(compiled, facts) | vars(written) | fields,
        fixed_wavefronts=fixed_wavefronts,
        compiled=counts,
        emitted=emitted,
    )


def _figures(site: Site, counts: Counts) -> CompiledBanks:
    return CompiledBanks(
        requests=counts.requests,
        way_count=1 if site.addresses == "unknown" else max(counts.ways, 1),
        wavefronts=counts.wavefronts,
        ideal_wavefronts=counts.ideal_wavefronts,
    )


def _described(site: Site, part: Part, ways: int, layout: Layout | None) -> dict[str, Any]:
    """The fields of an `EmittedBanks`, which a site has for itself too."""
    access, target, rows = site.access, site.target, part.requests.indices
    verdict: Verdict = "Unknown"
    served, waste = served_as(access, part.direction), None
    if ways > 1:
        verdict = Conflict(ways)
        waste = shared_cost(
            target, served, part.bytes, byte_addresses(access, rows), part.sources
        ).ways
    elif site.addresses != "unknown":
        verdict = "BroadcastSafe" if is_broadcast(rows) else "NoConflict"
    worst = worst_request(site, part, waste)
    example, sources = lane_addresses(access, worst), ()
    if part.sources is not None and worst is not None:
        alike = (rows == worst).all(axis=1)
        sources = tuple(part.sources[np.argmax(alike if waste is None else alike * waste)].tolist())
    groups = bank_groups(target, served, part.bytes, example, sources)
    return {
        "bytes_per_lane": part.bytes,
        "example": example,
        "conflict": verdict,
        "severity": severity_of(ways) if ways > 1 else None,
        "served_as": None if served == access.direction else served,
        "colliding_lanes": _colliding_lanes(groups) if ways > 1 else (),
        "rule_confirmed": target.bank_rule(served, part.bytes).confirmed,
        "source_lines": sources,
        "fixed_example": lane_addresses(access, _moved(worst, access.span * part.merged, layout)),
    }


def _moved(request: Ints | None, span: int, layout: Layout | None) -> Ints | None:
    """None too if the layout breaks up the `span` elements of a lane, so it is no one request."""
    if request is None or layout is None:
        return None
    steps = np.arange(span)[:, None] * (request != IDLE)
    moved = placed(request + steps, layout)
    is_whole = (moved - steps == moved[0]).all() and (moved[0] % span == request % span).all()
    return moved[0] if is_whole else None


def _candidate(plan: LayoutPlan, costs: list[Counts]) -> LayoutCandidate:
    before = plan.before or sum(each.wavefronts for each in costs)
    return LayoutCandidate(
        **candidate_fields(plan.binding, plan.binding, [plan]),
        binding_slot=slot_of(plan.binding),
        wavefronts=before,
        fixed_wavefronts=plan.after or before,
        advice=plan.advice,
    )


def _colliding_lanes(groups: Iterable[Group]) -> tuple[int, ...]:
    busiest = max((queue for group in groups for queue in group.queues.values()), key=len)
    return tuple(sorted(lane for turn in busiest for lane in turn))

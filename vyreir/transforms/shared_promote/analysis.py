"""
Shared promotion: global buffers that a workgroup loads repeatedly, and the tile each needs.

    vyre.binding "src" …
    -> vyre.binding "src" … {vyre.shared_promote = #vyre.shared_promote<distinct = 258, …>}
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.sites import repeated_loads, slot_of
from vyreir.dialect.collecting import grouped
from vyreir.dialect.ops import BindingOp, KernelOp
from vyreir.execution.footprint import footprint
from vyreir.execution.sites import Certainty, Site, least_certain
from vyreir.transforms.base import AnalysisPattern, PassContext, Record, apply_once
from vyreir.transforms.plan import Candidate, Plan, WithinBudget, candidate_fields
from vyreir.transforms.shared_promote.plan import plan_tiles

_NO_PLAN = "shared-promote does not consider this binding"


@dataclass(frozen=True, kw_only=True)
class SharedCandidate(Candidate):
    """A global binding that two or more ops load."""

    binding_slot: int
    access_count: int
    bytes_per_element: int
    """Of the narrowest load."""
    distinct_indices_per_workgroup: int
    """In the workgroup that loads most. Unless `certainty` is exact, only those that were seen."""
    tile_bytes: int
    certainty: Certainty
    estimated_speedup_factor: float
    """vyre-lower's rule of thumb. Nothing measures it, and no decision uses it."""


@dataclass(frozen=True, kw_only=True)
class SharedPromoteReport:
    """The candidates for a shared tile, by falling estimate and then by slot."""

    kernel_id: str
    candidates: tuple[SharedCandidate, ...]
    total_tile_bytes: int
    budget_bytes: int
    fits_in_budget: bool

    @property
    def sorted_by_speedup(self) -> tuple[SharedCandidate, ...]:
        """The highest estimate first, whatever the order in a stored report."""
        return _by_speedup(self.candidates)


def _by_speedup(candidates: Iterable[SharedCandidate]) -> tuple[SharedCandidate, ...]:
    return tuple(sorted(candidates, key=lambda each: -each.estimated_speedup_factor))


class RecordSharedCandidates(AnalysisPattern):
    kind = "shared_promote"

    def __init__(
        self, facts: KernelFacts, budget: int | None, plans: Sequence[Plan] | None
    ) -> None:
        super().__init__(facts)
        loads_of = repeated_loads(facts.kernel)
        if plans is None and loads_of:
            plans = plan_tiles(facts, budget)
        plans_of = grouped((plan.binding, plan) for plan in plans or ())
        self.candidates = {
            each: _candidate(
                each, [facts.trace.sites[op.access] for op in loads], plans_of.get(each, ())
            )
            for each, loads in loads_of.items()
        }

    def match(self, op: Operation) -> Record | None:
        if not isinstance(op, BindingOp) or (found := self.candidates.get(op)) is None:
            return None
        return {
            "distinct": found.distinct_indices_per_workgroup,
            "bytes": found.tile_bytes,
            "loads": found.access_count,
            "estimate": found.estimated_speedup_factor,
            "applies": found.applies,
        }


class AnalyzeSharedPromote(WithinBudget):
    """Mark each binding that is a candidate for a shared tile."""

    name = "analyze-shared-promote"
    only_adds = "records"

    def run(self, kernel: KernelOp, context: PassContext) -> bool:
        return apply_once(RecordSharedCandidates(context.facts(kernel), self.budget, None), kernel)


def analyze_shared_promote(
    facts: KernelFacts, budget: int | None = None, plans: Sequence[Plan] | None = None
) -> SharedPromoteReport:
    """`plans` are those of `plan_tiles` for this budget, for a caller that has them already."""
    limit = facts.target.static_shared_bytes if budget is None else budget
    candidates = _by_speedup(RecordSharedCandidates(facts, budget, plans).candidates.values())
    total = sum(candidate.tile_bytes for candidate in candidates)
    return SharedPromoteReport(
        kernel_id=facts.kernel.sym_name.data,
        candidates=candidates,
        total_tile_bytes=total,
        budget_bytes=limit,
        fits_in_budget=total <= limit,
    )


def _candidate(binding: BindingOp, sites: list[Site], plans: Iterable[Plan]) -> SharedCandidate:
    span = min(site.access.span for site in sites)
    element_bytes = span * binding.buffer.element.bytes
    distinct = footprint(sites, span).most
    if binding.buffer.length is not None:
        distinct = min(distinct, -(-binding.buffer.length // span))
    return SharedCandidate(
        **candidate_fields(binding, binding, plans, _NO_PLAN),
        binding_slot=slot_of(binding),
        access_count=len(sites),
        bytes_per_element=element_bytes,
        distinct_indices_per_workgroup=distinct,
        tile_bytes=distinct * element_bytes,
        certainty=least_certain(sites),
        estimated_speedup_factor=5.0 + 2 * (len(sites) - 1),
    )

"""Constant promotion: read-only tables that are small enough for constant memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.sites import (
    Candidate,
    Plan,
    candidate_fields,
    plans_by_binding,
    repeated_loads,
    slot_of,
)

_NO_PLAN = "const-promote does not consider this binding"


@dataclass(frozen=True, kw_only=True)
class ConstCandidate(Candidate):
    """A read-only global binding of known size, within the budget, that two or more ops load."""

    binding_slot: int
    bytes: int
    load_count: int
    estimated_speedup_factor: float
    """vyre-lower's rule of thumb. Nothing measures it, and no decision uses it."""


@dataclass(frozen=True, kw_only=True)
class ConstPromoteReport:
    """The candidates for constant memory, by slot."""

    kernel_id: str
    candidates: tuple[ConstCandidate, ...]
    total_bytes: int
    budget_bytes: int
    fits_in_budget: bool


def analyze_const_promote(
    facts: KernelFacts, budget: int | None = None, plans: Sequence[Plan] | None = None
) -> ConstPromoteReport:
    """`plans` are those of `plan_constants` for this budget, for a caller that has them already."""
    limit = facts.target.constant_bytes if budget is None else budget
    eligible = [
        (binding, size, len(loads))
        for binding, loads in repeated_loads(facts.kernel).items()
        if binding.access.data == "read_only" and 0 < (size := binding.buffer.bytes or 0) <= limit
    ]
    if plans is None and eligible:
        from vyreir.analysis.plans.constants import plan_constants

        plans = plan_constants(facts, budget)
    plans_of = plans_by_binding(plans or ())
    candidates = tuple(
        ConstCandidate(
            **candidate_fields(binding, binding, plans_of.get(binding, ()), _NO_PLAN),
            binding_slot=slot_of(binding),
            bytes=size,
            load_count=loads,
            estimated_speedup_factor=min(8.0, (10 + 4 * loads) / 10),
        )
        for binding, size, loads in eligible
    )
    total = sum(candidate.bytes for candidate in candidates)
    return ConstPromoteReport(
        kernel_id=facts.kernel.sym_name.data,
        candidates=candidates,
        total_bytes=total,
        budget_bytes=limit,
        fits_in_budget=total <= limit,
    )

"""
Moves small read-only buffers to constant memory.

    vyre.binding "taps" slot 1 global read_only  ->  vyre.binding "taps" slot 1 constant read_only

Only the binding's space changes, so no result can. Constant memory serves one address at a time,
and is quick only from its small cache. So a buffer moves only if every load of it has one index
across a warp, and the cache can hold it beside the kernel's other constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from vyreir.analysis.aliasing import why_written
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.sites import repeated_loads, slot_of
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import CacheHint, Rights, Space
from vyreir.execution.costs import total
from vyreir.hardware.requests import distinct_addresses
from vyreir.transforms.base import AnalysisPattern, PassContext, Record, apply_once
from vyreir.transforms.plan import (
    Candidate,
    Plan,
    PlannedPass,
    PlanPattern,
    Trade,
    WithinBudget,
    candidate_fields,
    no_gain,
    no_room,
)
from vyreir.transforms.prices import loads_cost, part_cost

_DIVERGES = "the lanes of a warp can read different elements, which constant memory serves in turn"
_NO_PLAN = "const-promote does not consider this binding"


class ConstantPlan(Plan):
    @property
    def change(self) -> str:
        return f"{self.binding.buffer.bytes} bytes to constant memory; {self.trade}"


class MoveToConstant(PlanPattern[ConstantPlan]):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.BindingOp, rewriter: PatternRewriter) -> None:
        if self.pending.pop(op, None) is None:
            return
        op.space = StringAttr(Space.CONSTANT.value)
        # It could alias only other read-only buffers, which makes no difference.
        op.may_alias = op.typical_array = None
        rewriter.notify_op_modified(op)
        # Only `nc` gets here, and all of constant memory is read that way.
        for load in op.accesses:
            if load.attributes.pop("cache_hint", None):
                rewriter.notify_op_modified(load)


class ConstPromote(PlannedPass[ConstantPlan], WithinBudget):
    """Move small buffers that a warp reads as one to constant memory."""

    name = "const-promote"
    pattern = MoveToConstant

    def plan(self, facts: KernelFacts) -> list[ConstantPlan]:
        return plan_constants(facts, self.budget)


def read_only_loads(facts: KernelFacts) -> dict[ops.BindingOp, list[ops.AccessOp]]:
    """The loads of each read-only global binding that has any, in reading order."""
    return {
        each: sorted(loads, key=facts.op_indices.__getitem__)
        for each in facts.kernel.bindings
        if (each.memory_space, each.rights) == (Space.GLOBAL, Rights.READ_ONLY)
        and (loads := each.accesses)
    }


def why_pinned(kernel: ops.KernelOp) -> dict[ops.BindingOp, str]:
    """For each read-only binding whose loads must stay where they are, why."""
    nullable = {param.null_of.data for param in kernel.params if param.null_of}
    reasons = {}
    for binding in kernel.bindings:
        if binding.label.data in nullable:
            reasons[binding] = "it may be a null pointer"
        elif any(access.special for access in binding.touches):
            reasons[binding] = "a fragment load or a copy reads it, which needs global memory"
        # `nc` only says that the data does not change, which every copy relies on.
        elif any(op.hint not in (None, CacheHint.NC) for op in binding.accesses):
            reasons[binding] = "a load of it says how to cache it"
    return reasons | why_written(kernel)


def plan_constants(facts: KernelFacts, budget: int | None = None) -> list[ConstantPlan]:
    """`budget` is for all the kernel's constant memory, and goes to the costliest loads first."""
    target, what = facts.target, "a budget"
    budget = target.constant_bytes if budget is None else budget
    if target.cache and target.cache.constant_bytes < budget:
        budget, what = target.cache.constant_bytes, "a constant cache"
    pinned = why_pinned(facts.kernel)
    plans = {
        binding: _plan(binding, loads, pinned.get(binding), facts)
        for binding, loads in read_only_loads(facts).items()
    }
    used = sum(
        b.buffer.bytes or 0 for b in facts.kernel.bindings if b.memory_space == Space.CONSTANT
    )
    costs = {b: p.trade.weighted[0] for b, p in plans.items() if p.trade and not p.reason}
    for plan in (plans[each] for each in sorted(costs, key=lambda each: -costs[each])):
        size = plan.binding.buffer.bytes or 0
        if reason := no_room(size, used, budget, what):
            plans[plan.binding] = replace(plan, reason=reason)
        else:
            used += size
    return list(plans.values())


def _plan(
    binding: ops.BindingOp, loads: list[ops.AccessOp], pinned: str | None, facts: KernelFacts
) -> ConstantPlan:
    if binding.buffer.length is None:
        return ConstantPlan(binding, loads, "its length is set at launch")
    if pinned:
        return ConstantPlan(binding, loads, pinned)
    if "variable" in binding.attributes:
        return ConstantPlan(binding, loads, "it is a variable that other kernels may write")
    sites = [facts.trace.sites[op.access] for op in loads]
    if any(distinct_addresses(site.requests.indices).max(initial=0) > 1 for site in sites):
        return ConstantPlan(binding, loads, _DIVERGES)
    compiled = [facts.compiled[op.access] for op in loads]
    after = total(part_cost(s.written, part, Space.CONSTANT) for s in compiled for part in s.parts)
    trade = Trade(loads_cost(compiled), after, facts.target, sites)
    return ConstantPlan(binding, loads, None if trade.gain > 0 else no_gain(trade), trade)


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


class RecordConstCandidates(AnalysisPattern):
    kind = "const_promote"

    def __init__(
        self, facts: KernelFacts, budget: int | None, plans: Sequence[Plan] | None
    ) -> None:
        super().__init__(facts)
        self.limit = limit = facts.target.constant_bytes if budget is None else budget
        eligible = [
            (binding, size, len(loads))
            for binding, loads in repeated_loads(facts.kernel).items()
            if binding.rights == Rights.READ_ONLY
            and 0 < (size := binding.buffer.bytes or 0) <= limit
        ]
        if plans is None and eligible:
            plans = plan_constants(facts, budget)
        plans_of = grouped((plan.binding, plan) for plan in plans or ())
        self.candidates = {
            binding: ConstCandidate(
                **candidate_fields(binding, binding, plans_of.get(binding, ()), _NO_PLAN),
                binding_slot=slot_of(binding),
                bytes=size,
                load_count=loads,
                estimated_speedup_factor=min(8.0, (10 + 4 * loads) / 10),
            )
            for binding, size, loads in eligible
        }

    def match(self, op: Operation) -> Record | None:
        if not isinstance(op, ops.BindingOp) or (found := self.candidates.get(op)) is None:
            return None
        return {
            "bytes": found.bytes,
            "loads": found.load_count,
            "estimate": found.estimated_speedup_factor,
            "applies": found.applies,
        }


class AnalyzeConstPromote(WithinBudget):
    """Mark each binding that is a candidate for constant memory."""

    name = "analyze-const-promote"
    only_adds = "records"

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        return apply_once(RecordConstCandidates(context.facts(kernel), self.budget, None), kernel)


def analyze_const_promote(
    facts: KernelFacts, budget: int | None = None, plans: Sequence[Plan] | None = None
) -> ConstPromoteReport:
    """`plans` are those of `plan_constants` for this budget, for a caller that has them already."""
    found = RecordConstCandidates(facts, budget, plans)
    candidates, limit = tuple(found.candidates.values()), found.limit
    size = sum(candidate.bytes for candidate in candidates)
    return ConstPromoteReport(
        kernel_id=facts.kernel.sym_name.data,
        candidates=candidates,
        total_bytes=size,
        budget_bytes=limit,
        fits_in_budget=size <= limit,
    )

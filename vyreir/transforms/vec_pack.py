"""
Merges neighbouring loads, and neighbouring stores, into vectors of up to 16 bytes.

    %a = vyre.load %src[%i] : f32            %v = vyre.load %src[%i] : vector<2xf32>
    %j = vyre.add %i, %c1              ->    %a = vyre.extract %v[0]
    %b = vyre.load %src[%j] : f32            %b = vyre.extract %v[1]

Loads move up to the first of them and stores down to the last, where nothing between forbids it
(`analysis.adjacency`). The first index is proved to be a multiple of the width, so the
vector is aligned and cannot wrap; and it is range-checked element by element, as its scalars were.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from vyreir.analysis.adjacency import Neighbours
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.polynomials import base_and_offset
from vyreir.analysis.sites import repeated_loads, slot_of
from vyreir.diagnostics import plural
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.folding import FoldingBuilder
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import MAX_VECTOR_BYTES, type_of, vector_type
from vyreir.execution.costs import total
from vyreir.transforms.base import AnalysisPattern, KernelPass, PassContext, Record, apply_once
from vyreir.transforms.plan import (
    Candidate,
    Plan,
    PlannedPass,
    PlanPattern,
    Trade,
    candidate_fields,
    no_gain,
)
from vyreir.transforms.prices import site_cost

BYTE_ALIGNED = "-byte aligned"
"""How the reason ends when a buffer is not promised to be aligned enough."""
_OBSTACLES = "an access that is volatile or may alias, an atomic, a barrier or a return"


@dataclass(frozen=True, kw_only=True)
class PackPlan(Plan):
    elements: Sequence[list[ops.AccessOp]] = ()
    """The accesses to each element of the vector."""

    @property
    def subject(self) -> Operation:
        return self.accesses[0]

    @property
    def change(self) -> str:
        first = self.accesses[0]
        old = plural(len(self.accesses), first.direction)
        return f"{old} to one of {vector_type(first.value_type, len(self.elements))}; {self.trade}"


class PackAccesses(PlanPattern[PackPlan]):
    """Matches the first load of a vector, or its last store, and puts the vector there."""

    def anchor(self, plan: PackPlan) -> Operation:
        first, *_, last = sorted(plan.accesses, key=self.facts.op_indices.__getitem__)
        return first if isinstance(first, ops.LoadOp) else last

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.LoadOp | ops.StoreOp, rewriter: PatternRewriter) -> None:
        if plan := self.pending.pop(op, None):
            # The proof used the range of the thread ids, which `--block` would change.
            self.facts.kernel.fixed_workgroup = UnitAttr()
            indices = [index for access in plan.accesses for index in access.indices]
            self._pack(op, plan, rewriter)
            self.release(indices, rewriter)

    def _pack(self, op: ops.AccessOp, plan: PackPlan, rewriter: PatternRewriter) -> None:
        emit = self.builder(op, rewriter)
        if isinstance(op, ops.StoreOp):
            values = [store.operands[-1] for store in plan.accesses]
            emit.store(emit.pack(values), op.buffer, plan.accesses[0].indices, cache_hint=op.hint)
            for store in plan.accesses:
                rewriter.erase(store)
            return
        # The lowest element's own index may not exist yet at the first load.
        position = next(k for k, loads in enumerate(plan.elements) if op in loads)
        index = self._earlier(op, position * op.span, len(plan.elements) * op.span, emit)
        vector = emit.load(
            op.buffer, index, vector_type(op.value_type, len(plan.elements)), cache_hint=op.hint
        )
        elements = [emit.extract(vector, k) for k in range(len(plan.elements))]
        for loads, element in zip(plan.elements, elements, strict=True):
            for load in loads:
                rewriter.replace(load, [], [element])

    def _earlier(
        self, op: ops.AccessOp, by: int, span: int, emit: FoldingBuilder
    ) -> list[SSAValue]:
        """The subscripts of the vector of `span` scalars that starts `by` before the access."""
        forms, (*rows, column) = self.facts.forms, op.indices
        base, offset = base_and_offset(forms.of(column))
        if not (rows and by) or (forms.multiple_of(base) >= span and offset % span == by):
            return [*rows, emit.sum([(column, 1)], -by, type_of(column))]
        # The vector may start in the row before, and the last subscript must not wrap.
        type = self.facts.ranges.offset_type(op.access)
        assert type is not None, "it has neighbours"
        return emit.at_offset(op.buffer, emit.sum(op.access.terms, -by, type))


class VecPack(PlannedPass[PackPlan]):
    """Merge adjacent loads, and adjacent stores, into vector accesses."""

    name = "vec-pack"
    only_adds = "vectors"
    pattern = PackAccesses

    def plan(self, facts: KernelFacts) -> list[PackPlan]:
        return plan_packs(facts)

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        """Moving some accesses can clear the way for others, so go on until none is left."""
        facts, changed = context.facts(kernel), False
        plans = self.plan(facts)
        while chosen := [plan for plan in plans if not plan.reason]:
            for plan in chosen:
                plan.tell(context)
            if not apply_once(self.pattern(facts, chosen), kernel):
                return changed
            facts, changed = KernelFacts(kernel, facts.target), True
            plans = self.plan(facts)
        for plan in plans:
            plan.tell(context)
        return changed


def plan_packs(facts: KernelFacts) -> list[PackPlan]:
    """A plan for each vector, and for each pair of neighbours that cannot be in one."""
    untouchable = {each for each in facts.kernel.bindings if each.opaque_users}
    groups = [
        group
        for group in facts.neighbours
        if group.binding.memory_space in (Space.GLOBAL, Space.SHARED)
        and group.type.bytes < MAX_VECTOR_BYTES
        and group.binding not in untouchable
    ]
    plans = [plan for group in groups if len(group.members) > 1 for plan in _plans(group, facts)]
    planned = {op for plan in plans for op in plan.accesses}
    return [*plans, *_separated(groups, planned)]


def _plans(group: Neighbours, facts: KernelFacts) -> Iterator[PackPlan]:
    members, span = group.members, group.span
    left_over: list[list[int]] = []
    for run in group.vectors(members, facts.forms.multiple_of(group.base)):
        if len(run) > 1:
            yield _costed(group, [members[offset] for offset in run], facts)
        elif left_over and left_over[-1][-1] + span == run[0]:
            left_over[-1] += run
        else:
            left_over.append(run)
    for run in left_over:
        if len(run) > 1:
            reason = f"the first index is not proved to be a multiple of {2 * span}"
            if group.binding.alignment < 2 * group.type.bytes:
                reason = f"the buffer is only {group.binding.alignment}{BYTE_ALIGNED}"
            yield PackPlan(group.binding, [op for offset in run for op in members[offset]], reason)


def _costed(group: Neighbours, elements: list[list[ops.AccessOp]], facts: KernelFacts) -> PackPlan:
    accesses = [op for element in elements for op in element]
    sites = [facts.trace.sites[op.access] for op in accesses]
    trade = Trade(
        total(map(site_cost, sites)), site_cost(sites[0], width=len(elements)), facts.target, sites
    )
    reason = None if trade.gain > 0 else no_gain(trade)
    return PackPlan(group.binding, accesses, reason, trade, elements=elements)


def _separated(groups: list[Neighbours], planned: set[ops.AccessOp]) -> Iterator[PackPlan]:
    """Neighbours of one block that ended up in different groups."""
    seen: dict[object, ops.AccessOp] = {}
    for group in groups:
        for offset, (op, *_) in group.members.items():
            if op in planned:
                continue
            kind = op.parent, group.kind
            before, after = (kind, offset - group.span), (kind, offset + group.span)
            if other := seen.pop(before, None) or seen.pop(after, None):
                reason = f"{_OBSTACLES} lies between neighbouring {group.direction}s"
                yield PackPlan(group.binding, [other, op], reason)
            else:
                seen[kind, offset] = op


_WIDEST_PACK = 4
_NO_PLAN = "no two of these loads form an aligned vector"


@dataclass(frozen=True, kw_only=True)
class Chain(Candidate):
    """Loads in one block, from one base at offsets that rise by one element."""

    slot: int
    op_indices: tuple[int, ...]
    start_index: int
    """The first offset."""
    pack_width: int


@dataclass(frozen=True, kw_only=True)
class VecPackReport:
    """Every chain, by slot and first offset, whether or not `vec-pack` would merge it."""

    chains: tuple[Chain, ...]
    total_ops_eliminated: int
    """If each chain became one load."""

    @property
    def has_chains(self) -> bool:
        return bool(self.chains)


class RecordChains(AnalysisPattern):
    kind = "vec_pack"

    def __init__(self, facts: KernelFacts) -> None:
        super().__init__(facts)
        self._records: dict[Operation, Record] = {
            load: {
                "position": position,
                "chain": number,
                "pack_width": chain.pack_width,
                "applies": chain.applies,
            }
            for number, (chain, loads) in enumerate(_chains(facts))
            for position, load in enumerate(loads)
        }

    def match(self, op: Operation) -> Record | None:
        return self._records.get(op)


class AnalyzeVecPack(KernelPass):
    """Mark each load that is part of a chain of neighbouring loads."""

    name = "analyze-vec-pack"
    only_adds = "records"

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        return apply_once(RecordChains(context.facts(kernel)), kernel)


def analyze_vec_pack(facts: KernelFacts, plans: Sequence[Plan] | None = None) -> VecPackReport:
    """`plans` are those of `plan_packs`, for a caller that has them already."""
    chains = tuple(chain for chain, _ in _chains(facts, plans))
    saved = sum(len(chain.op_indices) - 1 for chain in chains)
    return VecPackReport(chains=chains, total_ops_eliminated=saved)


def _chains(
    facts: KernelFacts, plans: Sequence[Plan] | None = None
) -> list[tuple[Chain, list[ops.LoadOp]]]:
    runs = list(_runs(facts))
    if plans is None and runs:
        plans = plan_packs(facts)
    plans_of = grouped((op, plan) for plan in plans or () for op in plan.accesses)
    chains = []
    for start, loads in runs:
        first = loads[0]
        concerned = (plan for load in loads for plan in plans_of.get(load, ()))
        chain = Chain(
            **candidate_fields(first.binding, first, concerned, _NO_PLAN),
            slot=slot_of(first.binding),
            op_indices=tuple(facts.op_indices[load] for load in loads),
            start_index=start,
            pack_width=min(len(loads), _WIDEST_PACK),
        )
        chains.append((chain, loads))
    return sorted(chains, key=lambda each: (each[0].slot, each[0].start_index, each[0].op_indices))


def _runs(facts: KernelFacts) -> Iterator[tuple[int, list[ops.LoadOp]]]:
    """Each longest run of two or more loads, with its first offset."""
    repeated = (op for loads in repeated_loads(facts.kernel).values() for op in loads)
    groups: dict[Hashable, list[tuple[int, ops.LoadOp]]] = {}
    for op in repeated:
        if op.value_type.bytes < MAX_VECTOR_BYTES and (place := facts.forms.offset(op.access)):
            base, offset = base_and_offset(place[0])
            groups.setdefault((op.parent, op.binding, op.value_type, base), []).append((offset, op))
    for group in groups.values():
        runs: list[tuple[int, list[ops.LoadOp]]] = []
        following = None
        for offset, load in sorted(group, key=lambda entry: entry[0]):
            if offset != following:
                runs.append((offset, []))
            runs[-1][1].append(load)
            following = offset + load.span
        yield from (run for run in runs if len(run[1]) > 1)

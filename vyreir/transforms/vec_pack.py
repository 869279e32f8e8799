"""
Merges neighbouring loads, and neighbouring stores, into vectors of up to 16 bytes.

Loads move up to the first of them and stores down to the last, where `analysis.adjacency` shows
that nothing between forbids it. The first index is proved to be a multiple of the width, so the
vector is aligned and cannot wrap; and it is range-checked element by element, as its scalars were.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyreir.analysis.emitter import Constants, Emitter
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.pack_plan import PackPlan, plan_packs
from vyreir.dialect import ops
from vyreir.dialect.navigation import walk
from vyreir.dialect.types import type_of, vector_type
from vyreir.transforms.base import KernelPass, PassContext, apply_once
from vyreir.transforms.tidying import erase_unused


@dataclass(frozen=True)
class VecPack(KernelPass):
    """Merge adjacent loads, and adjacent stores, into vector accesses."""

    name = "vec-pack"

    def run(self, kernel: ops.KernelOp, context: PassContext) -> None:
        # Moving some accesses can clear the way for others, so go on until none is left.
        while True:
            plans = plan_packs(KernelFacts(kernel, context.target))
            chosen = [plan for plan in plans if not plan.reason]
            for plan in chosen or plans:
                context.remark(plan.accesses[0], plan.summary)
            if not chosen:
                return
            order = {op: position for position, op in enumerate(walk(kernel))}
            anchors = {
                (min if isinstance(plan.accesses[0], ops.LoadOp) else max)(
                    plan.accesses, key=order.__getitem__
                ): plan
                for plan in chosen
            }
            pattern = PackAtAnchor(anchors, Constants(kernel))
            apply_once(pattern, kernel)
            erase_unused(pattern.released)


@dataclass
class PackAtAnchor(RewritePattern):
    """Puts each vector access where its first load, or its last store, stands."""

    anchors: dict[ops.AccessOp, PackPlan]
    constants: Constants
    released: list[SSAValue] = field(default_factory=list)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.LoadOp | ops.StoreOp, rewriter: PatternRewriter) -> None:
        if (plan := self.anchors.get(op)) is None:
            return
        emit = Emitter(self.constants, rewriter.insert, op)
        self.released += [access.index for access in plan.accesses]
        if isinstance(op, ops.StoreOp):
            values = [store.operands[2] for store in plan.accesses]
            emit.store(emit.pack(values), op.buffer, plan.accesses[0].index)
            for store in plan.accesses:
                rewriter.erase(store)
            return
        # The lowest element's own index may not exist yet at the first load.
        position = next(k for k, loads in enumerate(plan.elements) if op in loads)
        index = emit.sum([(op.index, 1)], -position * op.span, type_of(op.index))
        vector = emit.load(op.buffer, index, vector_type(op.value_type, len(plan.elements)))
        elements = [emit.extract(vector, k) for k in range(len(plan.elements))]
        for loads, element in zip(plan.elements, elements, strict=True):
            for load in loads:
                rewriter.replace(load, [], [element])

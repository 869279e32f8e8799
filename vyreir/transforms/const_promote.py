"""
Moves small read-only buffers to constant memory.

Only the binding's space changes, so no result can. Constant memory serves one address at a time,
so a buffer moves only if every load of it has one index across a warp (`analysis.const_plan`).
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyreir.analysis.const_plan import plan_constants
from vyreir.analysis.facts import KernelFacts
from vyreir.dialect import ops
from vyreir.transforms.base import KernelPass, PassContext, apply_once, check_budget


@dataclass(frozen=True)
class ConstPromote(KernelPass):
    """Move small buffers that a warp reads as one to constant memory."""

    name = "const-promote"

    budget: int | None = None

    def __post_init__(self) -> None:
        check_budget(self.budget)

    def run(self, kernel: ops.KernelOp, context: PassContext) -> None:
        plans = plan_constants(KernelFacts(kernel, context.target), self.budget)
        for plan in plans:
            context.remark(plan.binding, plan.summary)
        if chosen := {plan.binding for plan in plans if not plan.reason}:
            apply_once(MoveToConstant(chosen), kernel)


@dataclass
class MoveToConstant(RewritePattern):
    chosen: set[ops.BindingOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.BindingOp, rewriter: PatternRewriter) -> None:
        if op in self.chosen:
            op.space = StringAttr("constant")
            # It could alias only other read-only buffers, which makes no difference.
            op.may_alias = None
            rewriter.notify_op_modified(op)

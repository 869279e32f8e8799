"""
Replaces each computation by an equal one that dominates it.

xDSL's own pass does not fit: it copies its table at every region and rescans the block for every
load, which is quadratic, and it takes two regions for equal without comparing their types.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from vyreir.analysis.numbering import earlier_twins
from vyreir.diagnostics import plural
from vyreir.dialect.ops import KernelOp
from vyreir.transforms.base import KernelPass, PassContext, apply_once


@dataclass(frozen=True)
class Cse(KernelPass):
    """Remove repeated arithmetic, and repeated loads of read-only buffers."""

    name = "cse"

    def run(self, kernel: KernelOp, context: PassContext) -> None:
        if twins := earlier_twins(kernel):
            apply_once(UseEarlierTwin(twins), kernel)
            context.remark(kernel, f"removed {plural(len(twins), 'repeated op')}")


@dataclass
class UseEarlierTwin(RewritePattern):
    twins: dict[SSAValue, SSAValue]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op.results and (twin := self.twins.get(op.results[0])):
            rewriter.replace(op, [], [twin])

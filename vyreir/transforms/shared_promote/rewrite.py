"""
Stages read-only global data through a shared tile that the workgroup loads together.

                                        tile[t] = src[origin + t], for every t of the tile
                                        barrier
    a = src[origin + tx]          ->    a = tile[tx]
    b = src[origin + tx + 1]            b = tile[tx + 1]

It serves data that is read several times, and data that is read with a stride. `shapes.py` says why
the tile holds what each load would have found, `plan.py` when it pays, and `staging.py` makes ops.
"""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from vyreir.analysis.facts import KernelFacts
from vyreir.dialect import ops
from vyreir.dialect.signatures import STAGED
from vyreir.dialect.types import SI64, UI32
from vyreir.transforms.plan import PlannedPass, PlanPattern, WithinBudget
from vyreir.transforms.shared_promote.plan import TilePlan, plan_tiles
from vyreir.transforms.shared_promote.staging import Stager


class StageTiles(PlanPattern[TilePlan]):
    """Matches a binding, fills its tiles, and sends its loads to them."""

    _stager: Stager | None = None
    """Made at the first match, since it adds the barrier that all tiles share."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.BindingOp, rewriter: PatternRewriter) -> None:
        if (plan := self.pending.pop(op, None)) is None:
            return
        kernel = self.facts.kernel
        # The proof used the range of the thread ids, which `--block` would change.
        kernel.fixed_workgroup = UnitAttr()
        stager = self._stager = self._stager or Stager(
            kernel, self.facts.forms, rewriter.insert, {}
        )
        indices = [index for load in plan.accesses for index in load.indices]
        for tile, pad, _ in plan.tiles:
            target, _ = stager.fill(tile, pad)
            values = [stager.read(tile, k, target, pad) for k in range(len(tile.loads))]
            for load, value in zip(tile.loads, values, strict=True):
                # One load's result can be a coordinate of another.
                stager.stand_ins[load.results[0]] = value
                rewriter.replace(load, [], [self._traceable(value, load, rewriter)])
        self.release(indices, rewriter)

    def _traceable(self, copy: SSAValue, load: ops.AccessOp, rewriter: PatternRewriter) -> SSAValue:
        """
        A load without a guard follows a pointer to below where it points, or past any length, and
        a tile holds neither. So a back end is told where the value came from.
        """
        ranges = self.facts.ranges
        if not ranges.is_promised or load.binding.buffer.length is not None:
            return copy
        if ranges.offset(load.access).within(0, UI32.maximum - 1):
            return copy
        emit = self.builder(load, rewriter)
        index = emit.sum(load.access.terms, 0, ranges.offset_type(load.access) or SI64)
        return emit.intrinsic(STAGED, [index, emit.length(load.buffer)], copy)


class SharedPromote(PlannedPass[TilePlan], WithinBudget):
    """Stage reused or strided read-only data through shared memory."""

    name = "shared-promote"
    pattern = StageTiles

    def plan(self, facts: KernelFacts) -> list[TilePlan]:
        return plan_tiles(facts, self.budget)

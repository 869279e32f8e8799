"""
Stages read-only global data through a shared tile that the workgroup loads together.

It serves data that is read several times, and data that is read with a stride. `analysis.tiles`
says why the tile holds what each load would have found, and `analysis.tile_plan` when it pays.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.forms import Forms
from vyreir.analysis.tile_plan import StagedTile, plan_tiles
from vyreir.analysis.tile_staging import Stager
from vyreir.dialect import ops
from vyreir.transforms.base import KernelPass, PassContext, check_budget
from vyreir.transforms.tidying import erase_unused


@dataclass(frozen=True)
class SharedPromote(KernelPass):
    """Stage reused or strided read-only data through shared memory."""

    name = "shared-promote"

    budget: int | None = None

    def __post_init__(self) -> None:
        check_budget(self.budget)

    def run(self, kernel: ops.KernelOp, context: PassContext) -> None:
        facts = KernelFacts(kernel, context.target)
        plans = plan_tiles(facts, self.budget)
        for plan in plans:
            context.remark(plan.binding, plan.summary)
        if tiles := [tile for plan in plans if not plan.reason for tile in plan.tiles]:
            StageTiles(tiles, facts.forms).match_and_rewrite(kernel, PatternRewriter(kernel))


@dataclass
class StageTiles(RewritePattern):
    """Matches the kernel as a whole, since its start and its loads change together."""

    tiles: list[StagedTile]
    forms: Forms

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.KernelOp, rewriter: PatternRewriter) -> None:
        stager = Stager(op, self.forms, rewriter.insert)
        replacements: list[tuple[ops.AccessOp, SSAValue]] = []
        for tile, pad, _ in self.tiles:
            target, _ = stager.fill(tile, pad)
            replacements += [
                (load, stager.read(tile, k, target, pad)) for k, load in enumerate(tile.loads)
            ]
        # Only now, because one load's result can be a coordinate of another.
        released = [load.index for load, _ in replacements]
        for load, value in replacements:
            rewriter.replace(load, [], [value])
        erase_unused(released)

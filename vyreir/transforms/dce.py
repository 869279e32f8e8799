"""Removes ops whose results are unused and that write nothing, by xDSL's own pattern."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriteWalker
from xdsl.transforms.dead_code_elimination import RemoveUnusedOperations

from vyreir.diagnostics import plural
from vyreir.dialect.navigation import walk
from vyreir.dialect.ops import KernelOp
from vyreir.transforms.base import KernelPass, PassContext


@dataclass(frozen=True)
class Dce(KernelPass):
    """Remove unused ops. Bindings and parameters stay: they are the kernel's interface."""

    name = "dce"

    def run(self, kernel: KernelOp, context: PassContext) -> None:
        before = len(walk(kernel))
        if PatternRewriteWalker(RemoveUnusedOperations(), walk_reverse=True).rewrite_region(
            kernel.body
        ):
            context.remark(kernel, f"removed {plural(before - len(walk(kernel)), 'unused op')}")

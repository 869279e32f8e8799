"""Removes ops whose results are unused and that write nothing, by xDSL's own pattern."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.transforms.dead_code_elimination import RemoveUnusedOperations

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import plural
from vyreir.dialect.navigation import walk
from vyreir.transforms.rewrite import Remark, Rewrite, apply_to


@dataclass(frozen=True)
class Dce(Rewrite):
    """Remove unused ops. Bindings and parameters stay: they are the kernel's interface."""

    name = "dce"

    def rewrite(self, facts: KernelFacts) -> list[Remark]:
        before = walk(facts.kernel)
        # Backwards, an op comes after all its users, so one sweep is enough.
        unused = (op for op in reversed(before) if all(r.first_use is None for r in op.results))
        apply_to(RemoveUnusedOperations(), unused)
        removed = len(before) - len(walk(facts.kernel))
        return [Remark(facts.kernel, f"removed {plural(removed, 'unused op')}")] if removed else []

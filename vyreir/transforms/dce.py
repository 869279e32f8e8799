"""Removes ops whose results are unused and that write nothing, by xDSL's own pattern."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.transforms.dead_code_elimination import RemoveUnusedOperations

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import plural
from vyreir.dialect.navigation import walk
from vyreir.dialect.ops import YieldOp
from vyreir.transforms.rewrite import Remark, Rewrite, apply_to


@dataclass(frozen=True)
class Dce(Rewrite):
    """Remove unused ops. Bindings and parameters stay: they are the kernel's interface."""

    name = "dce"

    def rewrite(self, facts: KernelFacts) -> list[Remark]:
        before = walk(facts.kernel)
        apply_to(RemoveUnusedOperations(), _unused(before))
        removed = len(before) - len(walk(facts.kernel))
        return [Remark(facts.kernel, f"removed {plural(removed, 'unused op')}")] if removed else []


def _unused(everything: list[Operation]) -> Iterator[Operation]:
    """
    Backwards, so that an op comes after all its users and one sweep is enough. An op that stays
    for its effects keeps those around it, which spares xDSL a search through each level of a nest.
    """
    needed: set[Operation | None] = set()
    for op in reversed(everything):
        if op not in needed:
            if isinstance(op, YieldOp) or any(result.first_use for result in op.results):
                continue
            yield op
        # An op that was erased has no parent.
        needed.add(op.parent_op())

"""
`goto`, to a label in a block that holds it.

A jump ahead leaves the statements before its label, as `break` would. A jump back goes round the
statements from its label to the end of the block, as `continue` would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vyreir.formats.cuda.importer.cursors import Node


class Span(NamedTuple):
    """Statements that a `goto` to the label ends."""

    label: Node
    steps: Sequence[Step]
    is_loop: bool


Step = Node | Span


def steps_of(statements: Sequence[Node]) -> Sequence[Step]:
    """A jump into a block or a loop lies in no span of its label, and is refused."""
    if all(each.kind != "LabelStmt" for each in statements):
        return statements
    steps: list[Step] = []
    for index, statement in enumerate(statements):
        while statement.kind == "LabelStmt":
            label, statement = statement, statement.children[-1]
            jumping = [at for at, each in enumerate(steps) if _jumps_to(label, each)]
            if jumping:
                skipped = steps[jumping[0] :]
                # What a jump passes has no initialiser, and may be used after the label.
                declared = [e for e in skipped if isinstance(e, Node) and e.kind == "DeclStmt"]
                others = [each for each in skipped if each not in declared]
                steps[jumping[0] :] = [*declared, Span(label, others, is_loop=False)]
            rest = [statement, *statements[index + 1 :]]
            if any(_jumps_to(label, each) for each in rest):
                return [*steps, Span(label, steps_of(rest), is_loop=True)]
        steps.append(statement)
    return steps


def _jumps_to(label: Node, step: Step) -> bool:
    if isinstance(step, Span):
        return any(_jumps_to(label, each) for each in step.steps)
    return any(each.kind == "LabelRef" and each.name == label.name for each in step.walk())

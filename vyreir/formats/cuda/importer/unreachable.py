"""Takes out of a finished kernel the edge cases that its ranges show it cannot reach."""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from vyreir.analysis.ranges import Ranges
from vyreir.dialect import ops
from vyreir.dialect.builder import erase_unused
from vyreir.dialect.navigation import walk
from vyreir.dialect.types import type_of
from vyreir.formats.cuda.importer.edge_cases import SHIFTS
from vyreir.formats.drafting.counting import ENDLESS


def drop_unreachable_edges(kernel: ops.KernelOp) -> None:
    """A shift whose count fits becomes a plain one, and a loop that must end loses its guard."""
    shifts, guards = [], []
    for op in walk(kernel):
        if isinstance(op, ops.IntrinsicOp) and op.callee.data in SHIFTS.values():
            shifts.append(op)
        elif isinstance(op, ops.TrapOp) and op.message.data == ENDLESS:
            guards.append(op.parent_op())
    if not shifts and not guards:
        return
    ranges = Ranges(kernel)
    needless: list[Operation] = []
    for guard in guards:
        test = guard.condition.owner if isinstance(guard, ops.IfOp) else None
        if guard and isinstance(test, ops.CmpOp):
            bound, most = (ranges.of(each, guard) for each in (test.lhs, test.rhs))
            needless += [guard] if bound.high <= most.low else []
    fitting = [op for op in shifts if ranges.of(op.args[1], op).high < type_of(op.result).bits]
    for shift in fitting:
        choice = shift.value.owner
        assert isinstance(choice, ops.SelectOp)
        plain = choice.if_true
        plain.name_hint = plain.name_hint or shift.result.name_hint
        shift.result.replace_all_uses_with(plain)
    tests = [guard.operands[0].owner for guard in needless]
    for guard in needless:
        Rewriter.erase_op(guard)
    erase_unused([*tests, *fitting])

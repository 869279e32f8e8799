"""Finds accesses that the kernel itself tests against `vyre.length`, which no range can show."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from vyreir.dialect import ops
from vyreir.dialect.navigation import ancestors

_MOST_CONJUNCTIONS = 3


def is_under_own_guard(access: ops.AccessOp) -> bool:
    if access.span > 1:
        return False
    inner: Operation = access
    for outer in ancestors(access):
        if isinstance(outer, ops.ForOp) and _bounds(outer.counter, outer.upper, access):
            return True
        is_taken = isinstance(outer, ops.IfOp) and inner.parent is outer.then_region.block
        if is_taken and _implies(outer.operands[0], access, _MOST_CONJUNCTIONS):
            return True
        inner = outer
    return False


def _implies(condition: SSAValue, access: ops.AccessOp, depth: int) -> bool:
    test = condition.owner
    if isinstance(test, ops.ElementwiseOp) and test.kind == "and" and depth:
        return any(_implies(part, access, depth - 1) for part in test.args)
    return (
        isinstance(test, ops.CmpOp)
        and test.predicate.data == "lt"
        and _bounds(test.lhs, test.rhs, access)
    )


def _bounds(index: SSAValue, limit: SSAValue, access: ops.AccessOp) -> bool:
    length = limit.owner
    is_own_length = isinstance(length, ops.LengthOp) and length.buffer is access.buffer
    return is_own_length and index is access.index

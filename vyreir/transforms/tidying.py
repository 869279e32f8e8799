"""Removing what a rewrite has made dead, and nothing that was dead before it."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from vyreir.dialect.ops import PureOp


def erase_unused(released: Iterable[SSAValue]) -> None:
    """
    `released` are the values that lost a use. Call it once a pass is done, since a plan that is
    still to be carried out may name a value that has no use for the moment.
    """
    pending = list(released)
    while pending:
        op = pending.pop().owner
        if isinstance(op, PureOp) and op.parent is not None and op.result.first_use is None:
            pending += op.operands
            Rewriter.erase_op(op)

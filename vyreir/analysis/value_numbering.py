"""Which values are the same computation."""

from __future__ import annotations

from collections.abc import Container, Hashable

from xdsl.ir import Block, Operation, SSAValue

from vyreir.analysis.aliasing import unchanging_bindings
from vyreir.dialect import ops


def find_leaders(
    kernel: ops.KernelOp, wanted: Container[Hashable] | None = None
) -> dict[SSAValue, SSAValue]:
    """For each value, or each `wanted` one, that repeats one that dominates it, the first."""
    leaders: dict[SSAValue, SSAValue] = {}
    visible: dict[Hashable, SSAValue] = {}
    unchanging = unchanging_bindings(kernel)

    def visit(block: Block) -> None:
        added = []
        for op in block.ops:
            for region in op.regions:
                visit(region.block)
            is_repeatable = isinstance(op, ops.PureOp) or (
                isinstance(op, ops.LoadOp) and op.binding in unchanging
            )
            if is_repeatable and (wanted is None or op.results[0] in wanted):
                key, result = _key(op, leaders), op.results[0]
                if key in visible:
                    leaders[result] = visible[key]
                else:
                    visible[key] = result
                    added.append(key)
        for key in added:
            del visible[key]

    visit(kernel.block)
    return leaders


def _key(op: Operation, leaders: dict[SSAValue, SSAValue]) -> Hashable:
    operands = tuple([leaders.get(operand, operand) for operand in op.operands])
    # The operands of an elementwise op decide its type, and hashing a type is slow.
    type = None if isinstance(op, ops.ElementwiseOp) else op.results[0].type
    return op.name, operands, type, frozenset(op.attributes.items())

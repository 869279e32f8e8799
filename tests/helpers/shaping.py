"""Gives the buffers of a flat kernel shapes, and its accesses subscripts, in several styles."""

from collections import Counter

from xdsl.rewriter import Rewriter

from vyreir.dialect import ops
from vyreir.dialect.folding import Constants, FoldingBuilder
from vyreir.dialect.navigation import accesses_in
from vyreir.dialect.types import BufferType, type_of


def give_shapes(kernel, random):
    """The meaning stays, but that a `row * pitch + column` which wrapped is now out of range."""
    constants = Constants(kernel.block)
    for binding in kernel.bindings:
        element, length = binding.buffer
        # Asked afresh, since shaping a copy's other buffer moves its operands.
        own = [access for access in accesses_in(kernel) if access.binding is binding]
        written = Counter(parts[1] for access in own if (parts := _as_written(access.index)))
        pitches = [*(pitch for pitch, _ in written.most_common()), 32, 8, 4, 3, 1]
        pitch = next(pitch for pitch in pitches if (length or 0) % pitch == 0)
        divides = random.randrange(3) == 0
        for access in own:
            emit, index = FoldingBuilder(constants, before=access.op), access.index
            parts, type = _as_written(index), type_of(index)
            if parts and parts[1] == pitch:
                subscripts = parts[::2]
            elif divides and type.bits >= 32:
                subscripts = [
                    emit.apply(op, index, emit.const(pitch, type)) for op in ("div", "rem")
                ]
            else:
                subscripts = [emit.const(0, type), index]
            at, operands = access.indices_at, access.op.operands
            access.op.operands = [*operands[: at.start], *subscripts, *operands[at.stop :]]
        Rewriter.replace_value_with_new_type(
            binding.result, BufferType(element, length, (pitch,)).attr
        )
    return kernel


def _as_written(index):
    """The row, the pitch and the column."""
    total = index.owner
    if isinstance(total, ops.ElementwiseOp) and total.kind == "add":
        product, column = total.args[0].owner, total.args[1]
        if isinstance(product, ops.ElementwiseOp) and product.kind == "mul":
            pitch = ops.constant_of(product.args[1])
            # On a `?` buffer, costs tell that a column has wrapped only while it has 32 bits.
            if pitch is not None and 1 < pitch <= 4096 and (ops.constant_of(column) or 0) < 1 << 31:
                return product.args[0], pitch, column
    return None

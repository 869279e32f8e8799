"""How much shared memory a kernel takes."""

from __future__ import annotations

from vyreir.dialect.ops import KernelOp

SHARED_ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // SHARED_ALIGNMENT) * SHARED_ALIGNMENT


def shared_bytes(kernel: KernelOp) -> int:
    """Each buffer starts on a 16-byte boundary. One that is sized at launch counts as nothing."""
    return sum(
        aligned(each.buffer.bytes or 0) for each in kernel.bindings if each.space.data == "shared"
    )

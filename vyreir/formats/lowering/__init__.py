"""
What several writers need before they write: a copy of the kernel in plainer ops.

`addresses` fits indices to the language's buffers, `masks` spells out member masks, and `shared`
clears shared memory.
"""

from collections.abc import Callable

from vyreir.diagnostics import VyreError
from vyreir.dialect.navigation import location_of, walk
from vyreir.dialect.ops import KernelOp, TensorOp
from vyreir.dialect.understood import understood


def writable(
    kernel: KernelOp, *, has_64_bits: bool = True, keep: Callable[..., bool] | None = None
) -> KernelOp:
    """`understood` and `flattened`. A flat kernel does not pay for loading xDSL's passes."""
    if not kernel.has_shapes:
        return understood(kernel)
    from vyreir.transforms.flatten_buffers import flattened

    return flattened(understood(kernel), has_64_bits=has_64_bits, keep=keep)


def refuse_tensor_ops(kernel: KernelOp, language: str) -> None:
    """Before any other refusal, since no change to the rest of the kernel would help."""
    if op := next((op for op in walk(kernel) if isinstance(op, TensorOp)), None):
        message = f"{language} cannot hold '{op.name}': it has no such op"
        raise VyreError.at(location_of(op), message, "write it as CUDA or MLIR")

"""Which bindings may overlap, and which of the read-only ones may change all the same."""

from __future__ import annotations

from collections.abc import Hashable

from vyreir.dialect import ops
from vyreir.dialect.keywords import MemoryScope, Rights, Space

MAY_BE_WRITTEN = "it may alias a buffer that the kernel writes"
NOT_UNDERSTOOD = "an op that is not understood uses it"


def storage_of(binding: ops.BindingOp) -> Hashable:
    """Bindings with the same storage may overlap."""
    return "aliased" if binding.may_alias is not None else binding


def unchanging_bindings(kernel: ops.KernelOp) -> set[ops.BindingOp]:
    read_only = {each for each in kernel.bindings if each.rights == Rights.READ_ONLY}
    return read_only.difference(why_written(kernel))


def why_written(kernel: ops.KernelOp) -> dict[ops.BindingOp, str]:
    """For each read-only binding that may change all the same, how."""
    bindings = kernel.bindings
    aliased = (b for b in bindings if b.may_alias is not None)
    aliased_store = any(b.rights != Rights.READ_ONLY or b.opaque_users for b in aliased)
    listens = any(
        any(map(_listens, b.accesses)) or (b.opaque_users and b.rights != Rights.READ_ONLY)
        for b in bindings
        if b.is_external
    )
    reasons = {}
    for binding in bindings:
        if binding.rights != Rights.READ_ONLY:
            continue
        if binding.opaque_users:
            reasons[binding] = NOT_UNDERSTOOD
        elif any(op.is_volatile for op in binding.accesses):
            reasons[binding] = "a load of it is volatile"
        elif aliased_store and binding.may_alias is not None:
            reasons[binding] = MAY_BE_WRITTEN
        elif listens and binding.memory_space == Space.GLOBAL:
            reasons[binding] = "the kernel may wait for a signal that it has been written"
    return reasons


def _listens(op: ops.AccessOp) -> bool:
    """Whether the host or another kernel can use the access to hand over data."""
    if isinstance(op, (ops.AtomicOp, ops.AtomicCasOp)):
        return ops.memory_scope_of(op) == MemoryScope.SYSTEM
    return op.is_volatile and isinstance(op, ops.LoadOp)

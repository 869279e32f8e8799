"""
A kernel as a descriptor. What the format lacks is lowered to what it has, or refused by name.

`kernel` walks the ops, with `elementwise` for arithmetic and `slots` for memory. `refusals` finds
what would come out with another meaning.

Ids ascend in the order of execution. An infinity or a NaN is written as a division by zero, since
the releases share no spelling of them, and signed division is guarded, since vyre-lower fails on
it.
"""

from __future__ import annotations

import json

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic, all_of
from vyreir.dialect.keywords import Rights
from vyreir.dialect.navigation import location_of, only_kernel
from vyreir.dialect.types import F32
from vyreir.formats.descriptor.writer.emitter import list_text
from vyreir.formats.descriptor.writer.kernel import KernelWriter
from vyreir.formats.lowering import refuse_tensor_ops, writable
from vyreir.formats.lowering.addresses import with_narrow_indices, with_words_for_bytes
from vyreir.formats.lowering.masks import without_masks
from vyreir.hardware.targets import Target


def write(module: ModuleOp, target: Target) -> str:
    refuse_tensor_ops(only_kernel(module), "a descriptor")
    kernel = writable(only_kernel(module), has_64_bits=False)
    kernel = without_masks(with_words_for_bytes(with_narrow_indices(kernel)), target.lanes)
    writer = KernelWriter(kernel, target)
    writer.block(kernel.block)
    slots = [json.dumps(slot._asdict()) for slot in writer.slots.finished()]
    pieces = [
        f'{{\n  "id": {json.dumps(kernel.sym_name.data)},\n',
        f'  "bindings": {{"slots": {list_text(slots, "  ")}}},\n',
        f'  "dispatch": {{"workgroup_size": {list(kernel.workgroup_size)}}},\n',
        '  "body": ',
    ]
    writer.emit.body.write(pieces, "  ")
    return "".join([*pieces, "\n}\n"])


def caveats(module: ModuleOp) -> list[Diagnostic]:
    """How a launch of the descriptor differs from one of the kernel. Its results do not."""
    kernel, found = only_kernel(module), []
    for each in kernel.bindings:
        is_bound = each.is_external and each.initial_values is None
        if kernel.flush_subnormals is None and is_bound and each.buffer.element is F32:
            message = f"'{each.label.data}' becomes a buffer of U32 with the same bytes"
            advice = "F32 would flush subnormals, which only a kernel with flush_subnormals does"
            found.append(Diagnostic("warning", message, location_of(each), advice))
    aliased = [each for each in kernel.bindings if each.may_alias and each.touches]
    written = [each for each in aliased if each.rights != Rights.READ_ONLY]
    if written and len(aliased) > 1:
        names = all_of(f"'{each.label.data}'" for each in aliased)
        message = f"{names} may be the same memory, but a descriptor's buffers are distinct"
        advice = "give a buffer that the kernel writes to one binding only"
        found.append(Diagnostic("warning", message, location_of(written[0]), advice))
    for param in kernel.params:
        message = f"the parameter '{param.label.data}' becomes a Uniform buffer of one element"
        found.append(Diagnostic("warning", message, location_of(param)))
    return found

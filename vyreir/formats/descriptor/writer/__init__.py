"""
A kernel as a descriptor. What the format lacks is lowered to what it has, or refused by name.

`kernel` walks the ops, with `elementwise` for arithmetic and `slots` for memory.
"""

from __future__ import annotations

import json

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic
from vyreir.dialect.navigation import location_of, only_kernel, walk
from vyreir.dialect.types import describe
from vyreir.formats.descriptor.writer.emitter import list_text
from vyreir.formats.descriptor.writer.kernel import KernelWriter
from vyreir.hardware.targets import Target


def write(module: ModuleOp, target: Target) -> str:
    kernel = only_kernel(module)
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
    """How the descriptor will differ from the kernel, in ways that no lowering can hide."""
    kernel, found = only_kernel(module), []
    types = (describe(result.type) for op in walk(kernel) for result in op.results)
    if kernel.flush_subnormals is None and any(type and type.is_float for type in types):
        message = "a descriptor flushes subnormal floats to zero, and this kernel does not"
        found.append(Diagnostic("warning", message, location_of(kernel)))
    for param in kernel.params:
        message = f"the parameter '{param.label.data}' becomes a Uniform buffer of one element"
        found.append(Diagnostic("warning", message, location_of(param)))
    return found

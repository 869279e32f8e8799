"""
Kernels as `gpu.func`s that keep our meaning where MLIR's own ops leave it undefined.

`function` writes one kernel, and hands its ops to `elementwise`, `arithmetic`, `memory`,
`subgroup` and `control`. `symbols` has the module's globals, and `emitter` holds the text.

Where MLIR 22 has no direct form:

- Float `rem` is a loop, since the NVVM pipeline cannot lower `arith.remf`.
- A barrier that returned threads cannot reach is NVVM's or ROCDL's, and is refused for `webgpu`.
- A step that is no constant is asserted not to be 0, and a counter that wraps needs `scf.while`.
- Only shared memory of a fixed size keeps its shape, and only if its subscripts stay within it.
- A float buffer whose atomics need a compare-and-swap is a memref of integers.
- The cache hint `cs` is `nontemporal`, and the others only travel as attributes.
- A parameter with `null_of` is an i1 argument, true where the memref stands for a null pointer.
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from vyreir.dialect.navigation import kernels
from vyreir.dialect.types import ValueType
from vyreir.formats.lowering import writable
from vyreir.formats.lowering.addresses import with_reads_beyond_tiles
from vyreir.formats.lowering.masks import without_masks
from vyreir.formats.lowering.shared import with_shared_cleared
from vyreir.formats.mlir.writer.arithmetic import flush_function
from vyreir.formats.mlir.writer.function import FunctionWriter
from vyreir.formats.mlir.writer.memory import keeps_shape
from vyreir.formats.mlir.writer.subgroup import is_nvidia
from vyreir.formats.mlir.writer.symbols import Symbols
from vyreir.hardware.targets import Target


def write(module: ModuleOp, target: Target) -> str:
    functions: list[str] = []
    flushed: dict[ValueType, None] = {}
    symbols = Symbols()
    named = [
        (writable(each, keep=keeps_shape), symbols.claim(each.sym_name.data))
        for each in kernels(module)
    ]
    for kernel, symbol in named:
        plain = kernel if is_nvidia(target) else without_masks(kernel, target.lanes)
        writer = FunctionWriter(
            with_shared_cleared(with_reads_beyond_tiles(plain)), target, symbols
        )
        functions += writer.lines(symbol)
        flushed |= writer.arithmetic.flushed_types
    helpers = [line for type in flushed for line in flush_function(type)]
    body = "".join(f"    {line}\n" for line in (*symbols.global_lines(), *helpers, *functions))
    return (
        f"module attributes {{gpu.container_module}} {{\n  gpu.module @kernels {{\n{body}  }}\n}}\n"
    )

"""
Kernels as `gpu.func`s that keep our meaning where MLIR's own ops leave it undefined.

`function` writes one kernel, and hands its ops to `elementwise`, `arithmetic`, `memory`,
`subgroup` and `control`. `convergence` finds which threads run together. `emitter` holds the text.
"""

from __future__ import annotations

import re

from xdsl.dialects.builtin import ModuleOp

from vyreir.dialect.navigation import kernels
from vyreir.dialect.types import ValueType
from vyreir.formats.mlir.writer.arithmetic import flush_function
from vyreir.formats.mlir.writer.function import FunctionWriter
from vyreir.hardware.targets import Target


def write(module: ModuleOp, target: Target) -> str:
    functions: list[str] = []
    flushed: dict[ValueType, None] = {}
    symbols: set[str] = set()
    for kernel in kernels(module):
        writer = FunctionWriter(kernel, target)
        functions += writer.lines(_symbol(kernel.sym_name.data, symbols))
        flushed |= writer.arithmetic.flushed_types
    helpers = [line for type in flushed for line in flush_function(type)]
    body = "".join(f"    {line}\n" for line in (*helpers, *functions))
    return (
        f"module attributes {{gpu.container_module}} {{\n  gpu.module @kernels {{\n{body}  }}\n}}\n"
    )


def _symbol(name: str, taken: set[str]) -> str:
    """One that PTX accepts, and that is not a helper's."""
    symbol = re.sub(r"^(?![A-Za-z])|^(?=vyre_flush)", "k_", re.sub(r"[^A-Za-z0-9_]", "_", name))
    while symbol in taken:
        symbol = f"{symbol}_{len(taken)}"
    taken.add(symbol)
    return symbol

"""
Kernels as one self-contained CUDA file, and what a launch must know about each.

`function` writes a kernel's signature and memory, and `kernel` its statements. Those call on
`elementwise`, `arithmetic` and `memory` for expressions.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
from vyreir.formats.cuda.writer.arithmetic import CudaArithmetic
from vyreir.formats.cuda.writer.function import Entry, Function
from vyreir.formats.cuda.writer.names import is_reserved_globally
from vyreir.formats.source_text.names import Names
from vyreir.hardware.targets import KIB, Target, padded_size

__all__ = ["CudaFile", "Entry", "write", "write_file"]

_CONSTANT_BYTES = 64 * KIB


class CudaFile(NamedTuple):
    text: str
    entries: list[Entry]


def write(module: ModuleOp, target: Target) -> str:
    return write_file(kernels(module), target).text


def write_file(all_kernels: Iterable[ops.KernelOp], target: Target) -> CudaFile:
    arithmetic, file_names = CudaArithmetic(), Names(is_reserved_globally)
    named = [(kernel, file_names.claim(kernel.sym_name.data)) for kernel in all_kernels]
    functions = [Function(*each, target, arithmetic, file_names) for each in named]
    _check_constants([binding for each in functions for binding in each.entry.constants])
    preamble = [
        *(f"#include <{header}>" for header in sorted(arithmetic.headers)),
        *(f"#pragma nv_diag_suppress {number}" for number in sorted(arithmetic.silenced)),
    ]
    parts = ["\n".join(["// Written by vyreir.", *preamble]), *arithmetic.helpers]
    text = "\n\n".join([*parts, *(each.text for each in functions)])
    return CudaFile(text + "\n", [each.entry for each in functions])


def _check_constants(constants: list[ops.BindingOp]) -> None:
    total = 0
    for binding in constants:
        total += padded_size(binding.buffer.bytes or 1)
        if total > _CONSTANT_BYTES:
            raise VyreError.at(
                location_of(binding),
                f"'{binding.label.data}' brings the file's constant memory to {total} bytes, "
                f"over CUDA's limit of {_CONSTANT_BYTES}",
                "make it global, or write one kernel to a file with --kernel NAME",
            )

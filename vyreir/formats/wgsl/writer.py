"""
Kernels as one WGSL module, and what a dispatch must know about each.

Cache hints and memory scopes are left out: a hint changes no result, and nothing but the dispatch
can see a buffer while it runs. In a kernel with barriers, a thread that traps runs on, but leaves
any loop that might never end.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Diagnostic, VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
from vyreir.formats.lowering import refuse_tensor_ops, writable
from vyreir.formats.lowering.addresses import with_narrow_indices, with_words_for_bytes
from vyreir.formats.lowering.masks import without_masks
from vyreir.formats.source_text.names import Names
from vyreir.formats.wgsl.arithmetic import WgslArithmetic
from vyreir.formats.wgsl.entry_point import DEFAULT_LIMITS, Allowances, Entry, EntryPoint
from vyreir.formats.wgsl.kernel import BUILT_INS
from vyreir.formats.wgsl.names import is_reserved
from vyreir.hardware.targets import Target

SUBGROUP_DIRECTIVES = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"


class Shader(NamedTuple):
    text: str
    entries: list[Entry]
    extensions: list[str]


def write(module: ModuleOp, target: Target) -> str:
    """For the target `webgpu`, a kernel has to keep to WebGPU's default limits."""
    shader = write_shader(kernels(module), target)
    if target.name == "webgpu":
        pairs = zip(kernels(module), shader.entries, strict=True)
        if errors := [error for pair in pairs for error in _over_limits(*pair)]:
            raise VyreError(*errors)
    return shader.text


def _over_limits(kernel: ops.KernelOp, entry: Entry) -> Iterator[Diagnostic]:
    name, where = kernel.sym_name.data, location_of(kernel)
    for limit, needed in entry.limits.items():
        if needed > (default := DEFAULT_LIMITS[limit]):
            message = f"'{name}' needs a {limit} of {needed}, but WebGPU's default is {default}"
            advice = "with another --target, the shader names the limits to ask the adapter for"
            yield Diagnostic("error", message, where, advice)
    for binding, excess in entry.beyond_wgsl:
        advice = "with another --target it is written, for a compiler that takes more"
        yield Diagnostic("error", f"'{name}' {excess}", location_of(binding), advice)


def write_shader(
    all_kernels: Iterable[ops.KernelOp], target: Target, allowances: Allowances | None = None
) -> Shader:
    arithmetic, file_names = WgslArithmetic(), Names(is_reserved)
    file_names.exclude(*BUILT_INS)
    named = []
    for each in all_kernels:
        refuse_tensor_ops(each, "WGSL")
        kernel = with_narrow_indices(writable(each, has_64_bits=False))
        kernel = with_words_for_bytes(kernel)
        named.append((without_masks(kernel, target.lanes), file_names.claim(kernel.sym_name.data)))
    allowed = allowances or Allowances()
    points = [EntryPoint(*each, target, arithmetic, file_names, allowed) for each in named]
    head = "// Written by vyreir.\n"
    head += "enable f16;\n" * ("f16" in arithmetic.extensions)
    head += SUBGROUP_DIRECTIVES * ("subgroups" in arithmetic.extensions)
    text = "\n\n".join([*(each.text for each in points), *arithmetic.helpers])
    return Shader(
        f"{head}\n{text}\n", [each.entry for each in points], sorted(arithmetic.extensions)
    )

"""Kernels as one WGSL module, and what a dispatch must know about each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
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
    for kernel, entry in zip(kernels(module), shader.entries, strict=True):
        for limit, needed in entry.limits.items():
            if target.name == "webgpu" and needed > DEFAULT_LIMITS[limit]:
                raise VyreError.at(
                    location_of(kernel),
                    f"'{kernel.sym_name.data}' needs a {limit} of {needed}, "
                    f"but WebGPU's default is {DEFAULT_LIMITS[limit]}",
                    "with another --target, the shader names the limits to ask the adapter for",
                )
    return shader.text


def write_shader(
    all_kernels: Iterable[ops.KernelOp], target: Target, allowances: Allowances | None = None
) -> Shader:
    arithmetic, file_names = WgslArithmetic(), Names(is_reserved)
    file_names.exclude(*BUILT_INS)
    named = [(kernel, file_names.claim(kernel.sym_name.data)) for kernel in all_kernels]
    allowed = allowances or Allowances()
    points = [EntryPoint(*each, target, arithmetic, file_names, allowed) for each in named]
    head = "// Written by vyreir.\n"
    head += "enable f16;\n" * ("f16" in arithmetic.extensions)
    head += SUBGROUP_DIRECTIVES * ("subgroups" in arithmetic.extensions)
    text = "\n\n".join([*(each.text for each in points), *arithmetic.helpers])
    return Shader(
        f"{head}\n{text}\n", [each.entry for each in points], sorted(arithmetic.extensions)
    )

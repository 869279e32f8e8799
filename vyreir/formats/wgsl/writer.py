"""Kernels as one WGSL module, and what a dispatch must know about each."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.types import F16, F32, I1, UI32, ValueType, type_of
from vyreir.formats.source_text.expressions import Expr, Operand, binary, name
from vyreir.formats.source_text.kernel_writer import located
from vyreir.formats.source_text.names import Names, comment_text
from vyreir.formats.wgsl.arithmetic import ZERO, WgslArithmetic
from vyreir.formats.wgsl.buffers import Buffer
from vyreir.formats.wgsl.kernel import BUILT_INS, WgslKernelWriter
from vyreir.formats.wgsl.names import is_reserved
from vyreir.formats.wgsl.uniformity import check_barriers
from vyreir.hardware.targets import KIB, Target

WORKGROUP_STORAGE = "maxComputeWorkgroupStorageSize"
DEFAULT_LIMITS = {
    "maxComputeInvocationsPerWorkgroup": 256,
    "maxComputeWorkgroupSizeX": 256,
    "maxComputeWorkgroupSizeY": 256,
    "maxComputeWorkgroupSizeZ": 64,
    WORKGROUP_STORAGE: 16 * KIB,
    "maxStorageBuffersPerShaderStage": 8,
    "maxUniformBuffersPerShaderStage": 12,
}
SUBGROUP_DIRECTIVES = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"


class Allowances(NamedTuple):
    """What a shader may do to make up for the device that will run it."""

    spill_shared: bool = False
    """Keep shared memory in storage buffers, with a part for each workgroup."""
    clear_shared: bool = False
    """Make shared memory zero, as WebGPU promises but not every device does."""
    watch_loops: bool = False
    """Report in the status word if the device cut a loop short."""


class Entry(NamedTuple):
    """How to dispatch one entry point. Group 0 binds `buffers`, then `fields`, then the status."""

    name: str
    buffers: list[Buffer]
    fields: list[tuple[ops.ParamOp | ops.BindingOp, ValueType]]
    """One uniform holds these, if there are any: parameters, and the lengths of bindings."""
    has_status: bool
    traps: list[ops.TrapOp]
    overrides: dict[ops.BindingOp, str]
    """The pipeline constants that size shared memory."""
    limits: dict[str, int]
    """What it needs of each of `DEFAULT_LIMITS`, leaving out memory that is sized at launch."""
    has_subgroup_ops: bool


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
    points = [_EntryPoint(*each, target, arithmetic, file_names, allowed) for each in named]
    head = "// Written by vyreir.\n"
    head += "enable f16;\n" * ("f16" in arithmetic.extensions)
    head += SUBGROUP_DIRECTIVES * ("subgroups" in arithmetic.extensions)
    text = "\n\n".join([*(each.text for each in points), *arithmetic.helpers])
    return Shader(
        f"{head}\n{text}\n", [each.entry for each in points], sorted(arithmetic.extensions)
    )


def _passed_as(op: ops.ParamOp | ops.BindingOp) -> ValueType:
    """Every member of the uniform is one word or two."""
    type = type_of(op.result) if isinstance(op, ops.ParamOp) else UI32
    return {I1: UI32, F16: F32}.get(type, type)


class _EntryPoint:
    def __init__(
        self,
        kernel: ops.KernelOp,
        symbol: str,
        target: Target,
        arithmetic: WgslArithmetic,
        file_names: Names,
        allowed: Allowances,
    ) -> None:
        self._kernel, self._target, self._arithmetic = kernel, target, arithmetic
        body = WgslKernelWriter(kernel, target, arithmetic, file_names, allowed.watch_loops)
        self._body = body
        self._overrides: dict[ops.BindingOp, str] = {}
        for binding in sorted(kernel.bindings, key=lambda each: each.slot.value.data):
            if body.accesses[binding]:
                with located(binding):
                    self._add_buffer(binding, allowed.spill_shared)
        body.args, body.status = body.claim_in_file("args"), body.claim_in_file("status")
        self._args_type = body.claim_in_file("Args")
        self._open()
        if allowed.clear_shared:
            self._clear_shared()
        body.block(kernel.block)
        check_barriers(kernel, body.schedule.ops)
        if body.schedule.falls_through(kernel.block):
            body.watch_loops()

        bound = [each for each in body.buffers.values() if each.space in ("storage", "uniform")]
        fields = sorted(((op, _passed_as(op)) for op in body.fields), key=lambda f: -f[1].bytes)
        has_status = bool(body.traps) or allowed.watch_loops
        uniforms = sum(each.space == "uniform" for each in bound)
        needs = (
            kernel.threads,
            *kernel.workgroup_size,
            sum(each.bytes for each in body.buffers.values() if each.space == "workgroup"),
            len(bound) - uniforms + has_status,
            uniforms + bool(fields),
        )
        limits = dict(zip(DEFAULT_LIMITS, needs, strict=True))
        traps, subgroups = list(body.traps), body.has_subgroup_ops
        self.entry = Entry(
            symbol, bound, fields, has_status, traps, self._overrides, limits, subgroups
        )
        variables = "\n".join(self._variables())
        self.text = "\n\n".join(filter(None, [variables, "\n".join(self._function())]))

    def _add_buffer(self, binding: ops.BindingOp, spill: bool) -> None:
        body, accesses, label = self._body, self._body.accesses[binding], binding.label.data
        is_partial = any(map(body.may_straddle, accesses))
        variable = body.claim_in_file(label)
        buffer = Buffer(binding, variable, accesses, is_partial, self._arithmetic, spill)
        body.buffers[binding] = buffer
        if buffer.space == "workgroup" and buffer.length is None:
            self._overrides[binding] = body.claim_in_file(f"{label}_length")
            body.lengths[binding] = name(self._overrides[binding])

    def _open(self) -> None:
        """Declare what the statements take for granted."""
        body, arithmetic = self._body, self._arithmetic
        for param in self._kernel.params:
            if body.schedule.is_used(param.result):
                with located(param):
                    type, given = type_of(param.result), body.field(param, param.label.data)
                    value = arithmetic.cast(Operand.of(given, _passed_as(param)), type)
                    body.values[param.result] = body.variable(
                        param.label.data, type, body.flush(value, type)
                    )
        for binding, buffer in body.buffers.items():
            if buffer.space == "function":
                body.line(f"var {buffer.variable}: {buffer.array_type()};")
            elif buffer.space == "storage" and not binding.is_external:
                plane = "workgroup_id.y + num_workgroups.y * workgroup_id.z"
                workgroup = Expr(f"(workgroup_id.x + num_workgroups.x * ({plane}))")
                size = Expr(f"(({body.length(binding)} + 3u) / 4u * 4u)")
                start = binary(workgroup, "*", size)
                buffer.start = body.variable(f"{buffer.variable}_start", UI32, start)

    def _clear_shared(self) -> None:
        body, threads = self._body, self._kernel.threads
        shared = [each for each in body.buffers.values() if each.space == "workgroup"]
        for buffer in shared:
            start, step = f"local_index * {buffer.group}u", f"{threads * buffer.group}u"
            at, zero = name("vyre_at"), self._arithmetic.zero(buffer.element)
            test = f"{at} < {body.length(buffer.binding)}"
            with body.braces(f"for (var {at} = {start}; {test}; {at} += {step})"):
                body.line(buffer.write(at, [zero] * buffer.group))
        if shared:
            body.line("workgroupBarrier();")

    def _variables(self) -> list[str]:
        body, entry, lines = self._body, self.entry, []
        resources = []
        for buffer in entry.buffers:
            access = "read" if buffer.binding.access.data == "read_only" else "read_write"
            space = f"storage, {access}" if buffer.space == "storage" else buffer.space
            resources.append(f"var<{space}> {buffer.variable}: {buffer.array_type()};")
        if entry.fields:
            members = (
                f"{body.fields[op]}: {self._arithmetic.type_name(t)}" for op, t in entry.fields
            )
            lines += [f"struct {self._args_type} {{ {', '.join(members)} }}", ""]
            resources.append(f"var<uniform> {body.args}: {self._args_type};")
        if entry.has_status:
            resources.append(f"var<storage, read_write> {body.status}: atomic<u32>;")
        lines += [f"@group(0) @binding({number}) {text}" for number, text in enumerate(resources)]
        lines += [f"override {constant}: u32;" for constant in self._overrides.values()]
        return lines + [
            f"var<workgroup> {each.variable}: {each.array_type(body.lengths.get(each.binding))};"
            for each in body.buffers.values()
            if each.space == "workgroup"
        ]

    def _function(self) -> list[str]:
        statements = self._body.lines
        if any(ZERO.text in line for line in statements):
            statements = [f"  let {ZERO} = u32(num_workgroups.x == 0u);", *statements]
        words = set(re.findall(r"\w+", "\n".join(statements)))
        inputs = [text for word, text in BUILT_INS.items() if word in words]
        listed = (
            ",".join(f"\n    {text}" for text in inputs) if len(inputs) > 1 else "".join(inputs)
        )
        return [
            *(f"// {note}" for note in self._notes()),
            f"@compute @workgroup_size({', '.join(map(str, self._kernel.workgroup_size))})",
            f"fn {self.entry.name}({listed}) {{",
            *statements,
            "}",
        ]

    def _notes(self) -> list[str]:
        kernel, entry, notes = self._kernel, self.entry, []
        if entry.name != kernel.sym_name.data:
            notes.append(f"The kernel '{comment_text(kernel.sym_name.data)}'.")
        if kernel.grid is not None:
            notes.append(f"A typical dispatch is {' x '.join(map(str, kernel.grid_size))}.")
        notes += [
            f"Ask the adapter for a {limit} of {needed}."
            for limit, needed in entry.limits.items()
            if needed > DEFAULT_LIMITS[limit]
        ]
        if entry.has_subgroup_ops:
            notes.append(
                f"It is right only where a subgroup is {self._target.lanes} consecutive threads."
            )
        if entry.traps:
            notes.append(f"Clear {self._body.status} first. If it is then not 0, a thread trapped.")
        for buffer in entry.buffers:
            if buffer.element is I1:
                notes.append(f"Each element of {buffer.variable} is a whole word, 0 or 1.")
            if buffer.space == "uniform" and buffer.bytes != buffer.binding.buffer.bytes:
                notes.append(f"Pad {buffer.variable} to {buffer.bytes} bytes.")
        if any(each.binding.may_alias for each in entry.buffers):
            notes.append("WebGPU does not let a written buffer overlap another.")
        return notes

"""Kernels as `gpu.func`s that keep our meaning where MLIR's own ops leave it undefined."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from vyreir.diagnostics import VyreError
from vyreir.diagnostics.limits import MAX_NESTING
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import I1, UI32, ValueType, type_of
from vyreir.formats.mlir.writer.arithmetic import Arithmetic, flush_function
from vyreir.formats.mlir.writer.control import ControlFlow
from vyreir.formats.mlir.writer.convergence import Convergence
from vyreir.formats.mlir.writer.emitter import Emitter, Named, listed
from vyreir.formats.mlir.writer.memory import Memory
from vyreir.formats.mlir.writer.subgroup import Lanes
from vyreir.hardware.targets import Target
from vyreir.syntax.spelling import quote

_FRAMES_PER_LEVEL = 16
_IDS = {
    ops.LocalIdOp: "thread_id",
    ops.WorkgroupIdOp: "block_id",
    ops.GlobalIdOp: "global_id",
    ops.NumWorkgroupsOp: "grid_dim",
}


def write(module: ModuleOp, target: Target) -> str:
    functions: list[str] = []
    flushed: dict[ValueType, None] = {}
    symbols: set[str] = set()
    for kernel in kernels(module):
        writer = _Writer(kernel, target)
        functions += writer.function(_symbol(kernel.sym_name.data, symbols))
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


def _clause(opening: str, items: Sequence[str]) -> list[str]:
    lines = [f"    {item}{',' if n < len(items) else ')'}" for n, item in enumerate(items, 1)]
    return [f"{opening}(", *lines] if items else []


class _Writer:
    def __init__(self, kernel: ops.KernelOp, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.emit = Emitter()
        self.arithmetic = Arithmetic(self.emit, kernel.flush_subnormals is not None)
        self.memory = Memory(kernel, self.arithmetic)
        self.flow = Convergence(kernel, target.lanes)
        self.control = ControlFlow(self.arithmetic, self.flow, self.op)
        self.values = self.control.values

    def function(self, symbol: str) -> list[str]:
        kernel, memory = self.kernel, self.memory
        for op in kernel.block.ops:
            if isinstance(op, ops.BindingOp):
                memory.declare(op)
            elif isinstance(op, ops.ParamOp):
                self.values[op.result] = memory.parameter(op)
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + MAX_NESTING * _FRAMES_PER_LEVEL)
        try:
            self.control.block(kernel.block)
        finally:
            sys.setrecursionlimit(limit)
        self.emit.line("gpu.return")
        marks = [f"known_block_size = array<i32: {listed(kernel.workgroup_size)}>"]
        if kernel.grid is not None:
            # known_grid_size would be a promise, and this is only a typical launch.
            marks.append(f"vyre.grid = array<i64: {listed(kernel.grid_size)}>")
        if symbol != kernel.sym_name.data:
            marks.append(f"vyre.name = {quote(kernel.sym_name.data)}")
        return [
            *(_clause(f"gpu.func @{symbol}", memory.arguments) or [f"gpu.func @{symbol}()"]),
            *_clause("  workgroup", memory.attributions["shared"]),
            *_clause("  private", memory.attributions["private"]),
            f"  kernel attributes {{{listed(marks)}}} {{",
            *(f"  {line}" for line in self.emit.lines()),
            "}",
        ]

    def op(self, op: Operation) -> None:
        try:
            made = self.effect(op) if not op.results else [self.value(op)]
        except Invalid as fault:
            message = f"MLIR's gpu dialect cannot hold this '{op.name}': {fault.message}"
            raise VyreError.at(location_of(op), message, fault.help) from None
        for result, value in zip(op.results, made, strict=True):
            self.values[result] = self.emit.renamed(value, result.name_hint)

    def effect(self, op: Operation) -> Sequence[Named]:
        emit = self.emit
        match op:
            case ops.StoreOp():
                self.memory.access(op, self.values)
            case ops.BarrierOp() if op.reach == "grid":
                raise Invalid("it has no barrier across the grid")
            case ops.BarrierOp() if op.reach == "subgroup":
                if not self.target.name.startswith("sm_"):
                    raise Invalid(f"it has no barrier for one subgroup on {self.target.name}")
                Lanes(self.arithmetic, self.kernel, self.target, together=False).barrier()
            case ops.BarrierOp():
                emit.line("gpu.barrier")
            case ops.FenceOp():
                scope = "device" if self.target.name.startswith("sm_") else "agent"
                emit.line(f'llvm.fence syncscope("{scope}") seq_cst')
            case ops.TrapOp():
                emit.line(f"cf.assert {emit.const(0, I1)}, {quote(op.message.data)}")
            case _:
                raise Invalid("it has no such op")
        return []

    def value(self, op: Operation) -> Named:
        emit, arithmetic, type = self.emit, self.arithmetic, type_of(op.results[0])
        if isinstance(op, ops.AccessOp):
            return self.memory.access(op, self.values)[0]
        if isinstance(op, ops.LengthOp):
            return emit.from_index(self.memory.length(op.binding), UI32)
        args = [self.values[operand] for operand in op.operands]
        match op:
            case ops.ElementwiseOp():
                return arithmetic.apply(op.kind, args, ops.constant_of(op.operands[-1]))
            case ops.ConstOp():
                return arithmetic.const(op.number, type)
            case ops.CmpOp():
                return arithmetic.compare(op.predicate.data, *args)
            case ops.SelectOp():
                return emit.select(*args)
            case ops.CastOp():
                return arithmetic.cast(args[0], type)
            case ops.BitcastOp():
                return arithmetic.flush(arithmetic.bitcast(args[0], type))
            case ops.ExtractOp():
                return emit.extract(args[0], op.position.value.data)
            case ops.PackOp():
                return emit.pack(args, type)
            case ops.IdOp():
                return emit.from_index(
                    emit.value(None, f"gpu.{_IDS[op.__class__]} {op.axis.data}"), UI32
                )
            case ops.LaneIdOp():
                return emit.from_index(emit.value(None, "gpu.lane_id"), UI32)
            case ops.SubgroupSizeOp():
                return emit.const(self.target.lanes, UI32)
            case ops.SubgroupOp():
                return Lanes(arithmetic, self.kernel, self.target, op in self.flow.together).run(
                    op, args
                )
        raise Invalid("it has no such op")

"""One kernel as a `gpu.func`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial

from xdsl.ir import Operation

from vyreir.diagnostics import VyreError
from vyreir.diagnostics.limits import MAX_NESTING
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import I1, UI32, type_of
from vyreir.formats.mlir.writer import elementwise
from vyreir.formats.mlir.writer.arithmetic import Arithmetic
from vyreir.formats.mlir.writer.control import ControlFlow
from vyreir.formats.mlir.writer.convergence import Convergence
from vyreir.formats.mlir.writer.emitter import Emitter, Named, listed
from vyreir.formats.mlir.writer.memory import Memory
from vyreir.formats.mlir.writer.subgroup import Lanes, is_nvidia
from vyreir.hardware.targets import Target
from vyreir.syntax.spelling import quote

# A loop that holds a return takes this many Python frames, so the deepest nest needs more room.
_FRAMES_PER_LEVEL = 16
_IDS = {
    ops.LocalIdOp: "thread_id",
    ops.WorkgroupIdOp: "block_id",
    ops.GlobalIdOp: "global_id",
    ops.NumWorkgroupsOp: "grid_dim",
}


def _clause(opening: str, items: Sequence[str]) -> list[str]:
    lines = [f"    {item}{',' if n < len(items) else ')'}" for n, item in enumerate(items, 1)]
    return [f"{opening}(", *lines] if items else []


class FunctionWriter:
    def __init__(self, kernel: ops.KernelOp, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.emit = Emitter()
        self.arithmetic = Arithmetic(self.emit, kernel.flush_subnormals is not None)
        self.memory = Memory(kernel, self.arithmetic)
        self.flow = Convergence(kernel, target.lanes)
        self.control = ControlFlow(self.arithmetic, self.flow, self.op)
        self.values = self.control.values

    def lines(self, symbol: str) -> list[str]:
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
            if op.results:
                (result,) = op.results
                self.values[result] = self.emit.named(result.name_hint, partial(self.value, op))
            else:
                self.effect(op)
        except Invalid as fault:
            message = f"MLIR's gpu dialect cannot hold this '{op.name}': {fault.message}"
            raise VyreError.at(location_of(op), message, fault.help) from None

    def effect(self, op: Operation) -> None:
        emit = self.emit
        match op:
            case ops.StoreOp():
                self.memory.access(op, self.values)
            case ops.BarrierOp() if op.reach == "grid":
                raise Invalid("it has no barrier across the grid")
            case ops.BarrierOp() if op.reach == "subgroup":
                if not is_nvidia(self.target):
                    raise Invalid(f"it has no barrier for one subgroup on {self.target.name}")
                Lanes(self.arithmetic, self.kernel, self.target, together=False).barrier()
            case ops.BarrierOp():
                emit.line("gpu.barrier")
            case ops.FenceOp():
                scope = "device" if is_nvidia(self.target) else "agent"
                emit.line(f'llvm.fence syncscope("{scope}") seq_cst')
            case ops.TrapOp():
                emit.line(f"cf.assert {emit.const(0, I1)}, {quote(op.message.data)}")
            case _:
                raise Invalid("it has no such op")

    def value(self, op: Operation) -> Named:
        emit, arithmetic, type = self.emit, self.arithmetic, type_of(op.results[0])
        if isinstance(op, ops.AccessOp):
            return self.memory.access(op, self.values)[0]
        if isinstance(op, ops.LengthOp):
            return emit.from_index(self.memory.length(op.binding), UI32)
        args = [self.values[operand] for operand in op.operands]
        match op:
            case ops.ElementwiseOp():
                return elementwise.apply(arithmetic, op.kind, args)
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
                index = emit.value(None, f"gpu.{_IDS[op.__class__]} {op.axis.data}")
                return emit.from_index(index, UI32)
            case ops.LaneIdOp():
                return emit.from_index(emit.value(None, "gpu.lane_id"), UI32)
            case ops.SubgroupSizeOp():
                return emit.const(self.target.lanes, UI32)
            case ops.SubgroupOp():
                lanes = Lanes(arithmetic, self.kernel, self.target, op in self.flow.together)
                return lanes.run(op, args)
        raise Invalid("it has no such op")

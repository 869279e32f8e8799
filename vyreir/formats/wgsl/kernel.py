"""One kernel's statements in WGSL."""

from __future__ import annotations

from vyreir.dialect import ops
from vyreir.dialect.types import F32, I1, UI32, ValueType, type_of, vector_type
from vyreir.formats.source_text.arithmetic import Lacking
from vyreir.formats.source_text.expressions import Expr, Operand, binary, call, member, name
from vyreir.formats.source_text.kernel_writer import KernelWriter
from vyreir.formats.source_text.names import Names, comment_text
from vyreir.formats.wgsl.arithmetic import ZERO, WgslArithmetic
from vyreir.formats.wgsl.buffers import Buffer
from vyreir.formats.wgsl.names import is_reserved
from vyreir.hardware.targets import Target

BUILT_INS = {
    "local_id": "@builtin(local_invocation_id) local_id: vec3<u32>",
    "local_index": "@builtin(local_invocation_index) local_index: u32",
    "global_id": "@builtin(global_invocation_id) global_id: vec3<u32>",
    "workgroup_id": "@builtin(workgroup_id) workgroup_id: vec3<u32>",
    "num_workgroups": "@builtin(num_workgroups) num_workgroups: vec3<u32>",
}
LOOP_CUT_SHORT = UI32.maximum
"""The status that `watch_loops` leaves. Any other but 0 numbers a trap, from 1."""


class WgslKernelWriter(KernelWriter):
    ENDLESS_LOOP = "loop"
    arithmetic: WgslArithmetic

    def __init__(
        self,
        kernel: ops.KernelOp,
        target: Target,
        arithmetic: WgslArithmetic,
        file_names: Names,
        watch_loops: bool,
    ) -> None:
        super().__init__(kernel, target, arithmetic, Names(is_reserved))
        self.names.exclude(*BUILT_INS)
        self._file_names = file_names
        self.buffers: dict[ops.BindingOp, Buffer] = {}
        self.fields: dict[ops.ParamOp | ops.BindingOp, str] = {}
        """The members of the `args` uniform: parameters, and the lengths of bindings."""
        self._field_names = Names(is_reserved)
        written = self.schedule.ops
        self.traps = {
            op: number
            for number, op in enumerate((op for op in written if isinstance(op, ops.TrapOp)), 1)
        }
        # A thread that left early would put every later barrier in doubt.
        self.traps_end_threads = not any(isinstance(op, ops.BarrierOp) for op in written)
        self._watches = watch_loops
        self._ordered = self.schedule.written_across_barriers()
        self.has_subgroup_ops = False
        self.args, self.status = "", ""

    def claim_in_file(self, wanted: str) -> str:
        """A name at module scope that nothing in this entry point hides. Claim these first."""
        claimed = self._file_names.claim(wanted)
        self.names.exclude(claimed)
        return claimed

    def declaration(self, variable: str, type: ValueType, value: Expr | None, fixed: bool) -> str:
        own = self.arithmetic.type_name(type)
        if value is None:
            return f"var {variable}: {own}"
        return f"{'let' if fixed else 'var'} {variable} = {value}"

    def field(self, op: ops.ParamOp | ops.BindingOp, wanted: str) -> Expr:
        self.fields[op] = self._field_names.claim(wanted)
        return name(f"{self.args}.{self.fields[op]}")

    def launch_length(self, binding: ops.BindingOp) -> Expr:
        return self.field(binding, f"{binding.label.data}_length")

    def position(self, op: ops.IdOp | ops.LaneIdOp) -> Expr:
        if isinstance(op, ops.LaneIdOp):
            return binary(
                name("local_index"), "%", self.arithmetic.literal(self.target.lanes, UI32)
            )
        built_in = op.name.removeprefix("vyre.")
        # WGSL takes these to differ between threads even along an axis of one thread.
        if self.kernel.workgroup_size[op.dimension] == 1:
            if built_in == "local_id":
                return self.arithmetic.zero(UI32)
            built_in = built_in.replace("global_id", "workgroup_id")
        return name(f"{built_in}.{op.axis.data}")

    def finish(self, op: ops.ElementwiseOp | ops.CastOp, result: Expr) -> Expr:
        type = type_of(op.result).scalar
        only_stored = all(isinstance(use.operation, ops.StoreOp) for use in op.result.uses)
        rounds = isinstance(op, ops.CastOp) or op.kind in (
            "add",
            "sub",
            "mul",
            "div",
            "sqrt",
            "rsqrt",
        )
        if type.is_float and not self.flushes and not only_stored and (rounds or type is not F32):
            return self.arithmetic.exact(result, type)
        return super().finish(op, result)

    # Memory.

    def _first(self, op: ops.AccessOp, repeated: bool) -> Expr:
        """The index, as a `u32`."""
        self.index(op)
        if repeated:
            self.simple(op.index, f"{op.binding.label.data}_index")
        index = self.operand(op.index, op)
        first = self.arithmetic.cast(index, UI32)
        is_outside = index.high + op.span > (op.binding.buffer.length or 1 << 28)
        return (
            self.arithmetic.at_run_time(first, UI32) if first.is_literal and is_outside else first
        )

    def _indices(self, op: ops.AccessOp) -> list[Expr]:
        first = self._first(op, op.span > 1 or self.buffers[op.binding].group > 1)
        offsets = (self.arithmetic.literal(offset, UI32) for offset in range(1, op.span))
        return [first, *(binary(first, "+", offset) for offset in offsets)]

    def _covered(self, op: ops.AccessOp) -> ValueType:
        """The binding's scalars that the access covers."""
        return vector_type(op.binding.buffer.element, op.span)

    def _has_room(self, op: ops.AccessOp, offset: int) -> Expr:
        return binary(self.scalars_left(op), ">", self.arithmetic.literal(offset, UI32))

    def load(self, op: ops.LoadOp) -> Expr:
        arithmetic, buffer, covered = self.arithmetic, self.buffers[op.binding], self._covered(op)
        if buffer.is_entry(op) and not self.may_straddle(op):
            scalars, value = [], buffer.entry(self._first(op, repeated=False))
        else:
            scalars = [buffer.read(index) for index in self._indices(op)]
            value = arithmetic.pack(scalars, covered) if op.span > 1 else scalars[0]
        if self.is_guarded(op):
            guard, loaded = self.guard(op), value
            is_result = covered is op.value_type and not (self.flushes and covered.is_float)
            wanted = (
                op.result.name_hint if is_result else None
            ) or f"{op.binding.label.data}_value"
            value = self.variable(wanted, covered, arithmetic.zero(covered), fixed=False)
            if is_result:
                self.values[op.result] = value
            if self.may_straddle(op):
                with self.braces(f"if ({guard})"):
                    for offset, scalar in enumerate(scalars):
                        assignment = f"{arithmetic.element(value, covered, offset)} = {scalar};"
                        self._when(self._has_room(op, offset) if offset else None, assignment)
            else:
                self._when(guard, f"{value} = {loaded};")
        return arithmetic.bitcast(value, covered, op.value_type)

    def _when(self, condition: Expr | None, statement: str) -> None:
        self.line(statement if condition is None else f"if ({condition}) {{ {statement} }}")

    def store(self, op: ops.StoreOp) -> None:
        arithmetic, buffer, covered = self.arithmetic, self.buffers[op.binding], self._covered(op)
        value = arithmetic.bitcast(self.values[op.value], op.value_type, covered)
        if buffer.is_entry(op):
            statements = [f"{buffer.entry(self._first(op, repeated=False))} = {value};"]
        else:
            scalars = [value]
            if op.span > 1:
                whole = value if value.is_simple else self.variable(None, covered, value)
                scalars = [arithmetic.element(whole, covered, at) for at in range(op.span)]
            statements = [
                buffer.write(index, scalars[at : at + buffer.group])
                for at, index in enumerate(self._indices(op))
                if at % buffer.group == 0
            ]
        if not self.is_guarded(op):
            for statement in statements:
                self.line(statement)
            return
        with self.braces(f"if ({self.guard(op)})"):
            for offset, statement in enumerate(statements):
                is_doubtful = offset and self.may_straddle(op)
                self._when(self._has_room(op, offset) if is_doubtful else None, statement)

    def atomic(self, op: ops.AtomicOp | ops.AtomicCasOp) -> Expr:
        kind = op.kind.data if isinstance(op, ops.AtomicOp) else "cas"
        args = [self.values[value] for value in op.operands[2:]]
        index = self._first(op, repeated=False)
        return self.buffers[op.binding].atomic(kind, op.value_type, index, args, self.flushes)

    def discard(self, call: Expr) -> str:
        return f"_ = {call};" if call.text.startswith("bitcast") else f"{call};"

    # Control.

    def control(self, op: ops.BarrierOp | ops.FenceOp | ops.TrapOp | ops.ReturnOp) -> None:
        if isinstance(op, ops.ReturnOp):
            self.watch_loops()
            self.line("return;")
        elif isinstance(op, ops.FenceOp):
            raise Lacking("WGSL has no 'vyre.fence': it orders nothing between workgroups")
        elif isinstance(op, ops.TrapOp):
            note = f"  // {comment_text(op.message.data)}".removesuffix("  // ")
            self.line(f"atomicMax(&{self.status}, {self.traps[op]}u);{note}")
            if self.traps_end_threads:
                self.line("return;")
        elif op.reach != "workgroup":
            advice = "split the kernel in two at the barrier" if op.reach == "grid" else None
            raise Lacking(f"WGSL has no {op.reach} barrier", advice)
        else:
            if any(self.buffers[each].space == "storage" for each in self._ordered):
                self.line("storageBarrier();")
            self.line("workgroupBarrier();")

    def watch_loops(self) -> None:
        """
        Mesa's software device silently cuts every loop short once a thread has made 65,535 trips
        in all. A loop of two trips, run as the thread ends, shows whether that has happened.
        """
        if self._watches:
            helper = self.arithmetic.function(
                "loops_still_run",
                I1,
                "zero: u32",
                "var bits = zero;",
                "while (bits < 3u + zero) { bits = bits * 2u + 1u; }",
                "return bits == 3u;",
            )
            report = f"atomicMax(&{self.status}, {self.arithmetic.literal(LOOP_CUT_SHORT, UI32)});"
            self._when(Expr(f"!{call(helper, ZERO)}"), report)

    # Subgroups.

    def subgroup(self, op: ops.SubgroupOp) -> Expr:
        arithmetic, type, value = self.arithmetic, type_of(op.result), self.values[op.value]
        arithmetic.extensions.add("subgroups")
        self.has_subgroup_ops = True
        if isinstance(op, ops.BallotOp):
            return member(call("subgroupBallot", value), ".x" if type is UI32 else ".xy")
        own = arithmetic.type_name(type)
        theirs = "subgroupShuffle(value, lane)"
        if type is I1:
            theirs = "(subgroupShuffle(u32(value), lane) != 0u)"
        if isinstance(op, ops.ShuffleOp):
            is_there = arithmetic.library("is_active", Expr("subgroupBallot(true)"), name("wanted"))
            helper = arithmetic.function(
                f"shuffle_{type.name}",
                type,
                f"value: {own}, wanted: u32",
                f"let lane = wanted % {self.target.lanes}u;",
                f"let is_there = {is_there};",
                f"return select({arithmetic.zero(type)}, {theirs}, is_there);",
            )
            return call(helper, value, arithmetic.cast(self.operand(op.lane, op), UI32))
        assert isinstance(op, ops.SubgroupReduceOp)
        both = [Operand.of(name(each), type) for each in ("total", "theirs")]
        combined = self.flush(arithmetic.apply(op.kind.data, both), type)
        if type.is_float:
            combined = arithmetic.exact(combined, type)
        helper = arithmetic.function(
            f"reduce_{op.kind.data}_{type.name}{'_flushed' if self.flushes else ''}",
            type,
            f"value: {own}, {ZERO}: u32",
            "let lanes = subgroupBallot(true);",
            "var total = value;",
            "var is_first = true;",
            f"for (var lane = 0u; lane < {self.target.lanes}u; lane++) {{",
            f"  let theirs = {theirs};",
            f"  if ({arithmetic.library('is_active', name('lanes'), name('lane'))}) {{",
            f"    total = select({combined}, theirs, is_first);",
            "    is_first = false;",
            "  }",
            "}",
            "return total;",
        )
        return call(helper, value, ZERO)

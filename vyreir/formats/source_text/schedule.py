"""
Which ops reach the source text, and which values need no variable.

Compilers warn of unused variables and unreachable statements, so neither is written. A value with
one use in its own block is written at that use. So is a load, unless that would move it past an
effect or under a condition.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from vyreir.dialect import ops
from vyreir.dialect.navigation import ancestors, yielded
from vyreir.dialect.types import I1, type_of

_EFFECTS = (
    *(ops.StoreOp, ops.AtomicOp, ops.AtomicCasOp, ops.BarrierOp, ops.FenceOp),
    *(ops.ReturnOp, ops.TrapOp, ops.LoopOp),
)


class Schedule:
    def __init__(self, kernel: ops.KernelOp, is_guarded: Callable[[ops.AccessOp], bool]) -> None:
        self._is_guarded = is_guarded
        self._reached: dict[Block, list[Operation]] = {}
        self._dead_ends: set[Block] = set()
        self._in_order: list[Operation] = []
        self._find_reached(kernel.block)

        self._live_ops: set[Operation] = {kernel}
        self._live_values: set[SSAValue] = set()
        self._users: dict[SSAValue, Operation] = {}
        self._use_counts: Counter[SSAValue] = Counter()
        self._pending: list[SSAValue] = []
        self._find_live()
        self.ops = [op for op in self._in_order if op in self._live_ops]
        """Every op that is written, in reading order."""

        self._inlined: set[SSAValue] = set()
        for block in self._reached:
            self._find_inlined(block)

    def ops_in(self, block: Block) -> list[Operation]:
        return [op for op in self._reached[block] if op in self._live_ops]

    def is_used(self, value: SSAValue) -> bool:
        return value in self._live_values

    def is_inlined(self, value: SSAValue) -> bool:
        return value in self._inlined

    def falls_through(self, block: Block) -> bool:
        return block not in self._dead_ends

    def written_across_barriers(self) -> set[ops.BindingOp]:
        """The writable bindings that are accessed on both sides of a barrier or a fence."""
        orderings = (ops.BarrierOp, ops.FenceOp)
        loops: set[Operation] = {
            outer
            for op in self.ops
            if isinstance(op, orderings)
            for outer in ancestors(op)
            if isinstance(outer, (ops.ForOp, ops.LoopOp))
        }
        phase, first_phase, found = 0, dict[ops.BindingOp, int](), set[ops.BindingOp]()
        for op in self.ops:
            phase += isinstance(op, orderings)
            if not isinstance(op, ops.AccessOp) or op.binding.access.data == "read_only":
                continue
            if first_phase.setdefault(op.binding, phase) != phase or loops & {*ancestors(op)}:
                found.add(op.binding)
        return found

    def _find_reached(self, block: Block) -> None:
        reached = self._reached[block] = []
        for op in block.ops:
            reached.append(op)
            self._in_order.append(op)
            for region in op.regions:
                self._find_reached(region.block)
            if isinstance(op, (ops.ReturnOp, ops.TrapOp)) or (
                isinstance(op, (ops.IfOp, ops.LoopOp))
                and all(region.block in self._dead_ends for region in op.regions)
            ):
                self._dead_ends.add(block)
                return

    def _find_live(self) -> None:
        for op in self._in_order:
            if isinstance(op, _EFFECTS):
                self._keep(op)
        while self._pending:
            value = self._pending.pop()
            owner = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
            assert isinstance(owner, Operation)
            self._keep(owner)
            if isinstance(owner, ops.IfOp):
                for region in owner.regions:
                    self._use_yielded(region.block, owner.results.index(value))
            elif isinstance(owner, (ops.ForOp, ops.LoopOp)):
                self._keep_carried(owner, value)

    def _keep(self, first: Operation) -> None:
        op: Operation | None = first
        while op is not None and op not in self._live_ops:
            self._live_ops.add(op)
            carried = len(op.initial) if isinstance(op, (ops.ForOp, ops.LoopOp)) else 0
            for operand in tuple(op.operands)[: len(op.operands) - carried]:
                self._use(operand, op)
            if isinstance(op, ops.LoopOp):
                self._use_yielded(op.body.block, 0)
            op = op.parent_op()

    def _keep_carried(self, loop: ops.ForOp | ops.LoopOp, value: SSAValue) -> None:
        """A carried value and its result are one variable."""
        has_counter = isinstance(loop, ops.ForOp)
        if not isinstance(value, BlockArgument):
            self._mark(loop.carried[loop.results.index(value)])
        elif (position := value.index - has_counter) >= 0:
            self._use(loop.initial[position], loop)
            self._use_yielded(loop.body.block, position + (not has_counter))

    def _use_yielded(self, block: Block, position: int) -> None:
        if self.falls_through(block) and block.last_op is not None:
            self._use(yielded(block)[position], block.last_op)

    def _use(self, value: SSAValue, user: Operation) -> None:
        self._use_counts[value] += 1
        self._users[value] = user
        self._mark(value)

    def _mark(self, value: SSAValue) -> None:
        if value not in self._live_values:
            self._live_values.add(value)
            self._pending.append(value)

    def _find_inlined(self, block: Block) -> None:
        # A place is the count of effects from a statement to the block's end; None is conditional.
        effects_after = 0
        evaluated_at: dict[Operation, int | None] = {}
        for op in reversed(self._reached[block]):
            if op not in self._live_ops and not isinstance(op, ops.YieldOp):
                continue
            effects_after += isinstance(op, _EFFECTS) or bool(op.regions)
            place: int | None = effects_after
            if isinstance(op, (ops.PureOp, ops.LoadOp)):
                value = op.result
                user = self._users[value]
                inlined = self._use_counts[value] == 1 and user in evaluated_at
                if inlined and isinstance(op, ops.LoadOp):
                    inlined = evaluated_at[user] == effects_after and not self._is_guarded(op)
                if inlined and not value.name_hint:
                    self._inlined.add(value)
                    place = evaluated_at[user]
            evaluated_at[op] = None if self._may_skip_operands(op) else place

    def _may_skip_operands(self, op: Operation) -> bool:
        if isinstance(op, ops.ElementwiseOp):
            return op.kind in ("and", "or") and type_of(op.result).scalar is I1
        if isinstance(op, ops.AccessOp):
            return self._is_guarded(op)
        return isinstance(op, ops.SelectOp)

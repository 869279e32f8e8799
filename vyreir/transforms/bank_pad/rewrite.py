"""
Gives each shared buffer the layout with the fewest bank conflicts.

    %tile = vyre.binding … : memref<1024xf32>       %tile = vyre.binding … : memref<1056xf32>
    %row = vyre.mul %x, %c32                   ->   %row = vyre.mul %x, %c33
    %at = vyre.add %row, %y                         %at = vyre.add %row, %y
    %v = vyre.load %tile[%at]                       %v = vyre.load %tile[%at]

A `memref<32x32xf32>` becomes a `memref<32x33xf32>`, and `%tile[%x, %y]` stays as it is.
`declared_shape.py` says when a buffer keeps its shape; otherwise it is flattened first.

Safety and gain are separate. A layout is a one-to-one function of the logical index, proved by
trying every index, and it is applied to every access of the binding, so no result can change.
`plan.py` says which layout, and why the pitch above is 33.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Literal

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.intervals import Interval, weighted_sum
from vyreir.dialect import ops
from vyreir.dialect.folding import FoldingBuilder
from vyreir.dialect.navigation import set_name
from vyreir.dialect.types import UI32, BufferType, ValueType, integer_type, type_of
from vyreir.layout.formula import Formula, choose
from vyreir.layout.layouts import Layout, Padding, Parts, Repadded, as_rows, round_up
from vyreir.transforms.bank_pad.advice import name_for
from vyreir.transforms.bank_pad.declared_shape import RowChange
from vyreir.transforms.bank_pad.plan import LayoutPlan, Permits, plan_layouts
from vyreir.transforms.bank_pad.rows import Sum, padded_sum, plain_index, start_and_step
from vyreir.transforms.base import PassContext
from vyreir.transforms.flatten_buffers import FlattenBinding
from vyreir.transforms.plan import PlannedPass, PlanPattern, WithinBudget

_MOST_BANKS = 1024
# Below this no layout's arithmetic overflows 32 bits: none multiplies an index by 256.
_SAFE_INDEX = 1 << 23


class ApplyLayout(PlanPattern[LayoutPlan]):
    """Matches a binding, since its length and all its uses have to change together."""

    def __init__(self, facts: KernelFacts, plans: Sequence[LayoutPlan]) -> None:
        super().__init__(facts, plans)
        self._current, self._ranges, self._order = facts, facts.ranges, facts.op_indices
        self._remapped: dict[tuple[Block | None, SSAValue, Hashable], SSAValue] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.BindingOp, rewriter: PatternRewriter) -> None:
        plan = self.pending.pop(op, None)
        if plan is None or plan.layout is None:
            return
        # Recorded, so that a later run leaves the binding alone.
        op.layout = StringAttr(name_for(plan.layout, op))
        if op.buffer.row_shape and plan.row_change is None:
            self._flatten([plan, *self.pending.values()], rewriter)
        users = sorted((use.operation for use in op.result.uses), key=self._order.__getitem__)
        released = [value for user in users for value in self._remap(user, plan, rewriter)]
        element, length = op.buffer
        flat = BufferType(element, plan.layout.size(length or 0))
        resized = plan.row_change.buffer if plan.row_change else flat
        rewriter.replace_value_with_new_type(op.result, resized.attr)
        for (_, old, _), new in () if self.pending else self._remapped.items():
            if old.first_use is None and new.name_hint is None and ops.constant_of(old) is None:
                set_name(new, old.name_hint)
        self.release(released, rewriter)

    def _flatten(self, plans: Sequence[LayoutPlan], rewriter: PatternRewriter) -> None:
        """All that will need it at once, since the ranges have to be worked out again."""
        pattern = FlattenBinding(self.facts.kernel)
        for plan in plans:
            if plan.row_change is None:
                pattern.match_and_rewrite(plan.binding, rewriter)
        self._current = KernelFacts(self.facts.kernel, self.facts.target)
        self._ranges = self._current.ranges

    def _remap(self, op: Operation, plan: LayoutPlan, rewriter: PatternRewriter) -> list[SSAValue]:
        """Sends an access through the layout, or keeps a length. Gives what may now be unused."""
        emit = self.builder(op, rewriter)
        if isinstance(op, ops.LengthOp):
            length = emit.const(op.binding.buffer.length or 0)
            rewriter.replace(op, [], [length])
            return [length]
        # The plan declines a binding with any other use. A copy writes it last.
        access = ops.memory_accesses(op)[-1]
        layout, change = plan.layout, plan.row_change
        assert layout is not None
        released = []
        if access.stride_at is not None:
            released.append(stride := op.operands[access.stride_at])
            type = integer_type(max(type_of(stride).bits, UI32.bits), type_of(stride).is_signed)
            op.operands[access.stride_at] = emit.const(plan.strides[op], type)
            rewriter.notify_op_modified(op)
        if change and isinstance(change.layout, Padding):
            return released
        axis, run = change.axis if change else 0, plan.merged.get(access, 1)
        old = access.indices[axis]
        if (key := (op.parent, old, (layout, run, *access.indices[:axis]))) not in self._remapped:
            self._remapped[key] = (
                self._new_subscript(access, change, run, emit)
                if change
                else self._new_index(access, layout, run, plan.span, emit)
            )
        op.operands[access.indices_at[axis]] = self._remapped[key]
        rewriter.notify_op_modified(op)
        return [*released, old]

    def _new_subscript(
        self, access: ops.Access, change: RowChange, run: int, emit: FoldingBuilder
    ) -> SSAValue:
        old, buffer = access.indices[change.axis], change.buffer
        run = change.layout.grain(max(run // buffer.strides[change.axis], 1))
        run = gcd(run, buffer.row_shape[change.axis - 1])
        first, step = self._first_of_run(Sum([(old, 1)], 0), type_of(old), run, emit)
        return _stepped(change.new_subscript(access, first, emit), step, emit)

    def _new_index(
        self, access: ops.Access, layout: Layout, run: int, span: int, emit: FoldingBuilder
    ) -> SSAValue:
        index, length = plain_index(access, self._ranges), access.binding.buffer.length or 0
        whole, bounds = Sum([(index, 1)], 0), self._ranges.of(index, access.op)
        rows, rest = as_rows(layout)
        if rows and (padded := padded_sum(access, rows, self._ranges)):
            if rest is None:
                # row * 33 + column
                return emit.sum(*padded, type_of(index))
            # The pad is gone, which was proposed only for accesses that are in range.
            whole, layout, length = padded, rest, rows.size(length)
            bounds = Interval(0, length - 1)
        elif rows and isinstance(layout, Repadded):
            run = 1
        if self._ranges.is_promised:
            bounds = bounds.meet(Interval(0, length - 1))
        formula, grain = _formula(layout, bounds, run)
        is_inside = bounds.within(0, length - 1)
        run = grain if is_inside else gcd(grain, length)
        index, step = self._first_of_run(whole, type_of(index), run, emit)
        # As an unsigned number a negative index is past the end too.
        index = emit.cast(index, integer_type(max(type_of(index).bits, UI32.bits)))
        # An index that was out of range has to stay so, and a vector's has to stay aligned.
        if not is_inside and not layout.keeps_outside(length):
            # i < 1000 ? i ^ (i >> 5 & 31) : 1024
            formula = choose(Formula(), length, formula, round_up(layout.size(length), span))
        elif not is_inside and not bounds.within(0, _SAFE_INDEX):
            # j + (j >> 5), where j is min(i, 1024)
            index = emit.apply("min", index, emit.const(round_up(length, span), type_of(index)))
        return _stepped(formula.build(emit, index), step, emit)

    def _first_of_run(
        self, index: Sum, type: ValueType, run: int, emit: FoldingBuilder
    ) -> tuple[SSAValue, SSAValue | None]:
        """
        The index rounded down to a whole `run`, and the step from there. nvcc merges accesses only
        where the layout has one operand for them all, once their counters are constants. So
        `i + k` gives `i + k / 4 * 4` and `k % 4`, where a mask on the whole sum would not do.
        """
        found = start_and_step(index, run, self._current.forms) if run > 1 else None
        if found is None:
            return emit.sum(*index, type), None
        (terms, constant), unsigned = found[0], integer_type(type.bits)
        step = emit.sum(*found[1], unsigned) if any(found[1]) else None
        if step and not self._is_below(found[1], run):
            size = emit.const(run, unsigned)
            terms = [*terms, (emit.apply("div", step, size), run)]
            step = emit.apply("rem", step, size)
        return emit.cast(emit.sum(terms, constant, unsigned), type), step

    def _is_below(self, step: Sum, limit: int) -> bool:
        terms = ((self._ranges.of(value), factor) for value, factor in step.terms)
        return weighted_sum(terms, step.constant).within(0, limit - 1)


@dataclass(frozen=True)
class BankPad(PlannedPass[LayoutPlan], WithinBudget):
    """Pad or swizzle shared buffers to remove bank conflicts."""

    name = "bank-pad"
    pattern = ApplyLayout

    strategy: Literal["auto", "pad", "swizzle"] = "auto"
    banks: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.banks is not None and self.banks > _MOST_BANKS:
            raise ValueError(f"banks must be at most {_MOST_BANKS}")

    def plan(
        self, facts: KernelFacts, permits: Permits = lambda binding, layout: True
    ) -> list[LayoutPlan]:
        if self.banks is not None:
            facts = KernelFacts(facts.kernel, facts.target.with_banks(self.banks))
        return plan_layouts(facts, self.strategy, self.budget, permits)

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        if self.banks is not None and self.banks <= 1:
            context.decline(kernel, "left alone: with one bank, every layout costs the same")
            return False
        return super().run(kernel, context)


def _formula(layout: Layout, bounds: Interval, run: int) -> tuple[Formula, int]:
    """For an index within the bounds, and the longest runs that it moves whole, up to `run`."""
    if isinstance(layout, Parts) and (position := layout.position_of(*bounds)) is not None:
        return layout.formula(position), layout.grain_of(position, run)
    return layout.spelled(run > 1), layout.grain(run)


def _stepped(first: SSAValue, step: SSAValue | None, emit: FoldingBuilder) -> SSAValue:
    """They share no bit, and ranges bound an `or` more tightly than a sum."""
    return emit.apply("or", first, emit.cast(step, type_of(first))) if step else first

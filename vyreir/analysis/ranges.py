"""
The values that each integer can take, in every launch.

Nothing here looks at `grid` or at a parameter's default, so rewrites may rely on it.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator
from functools import partial
from math import prod

from xdsl.ir import Block, Operation, SSAValue

from vyreir.analysis import intervals
from vyreir.analysis.intervals import Interval, everything, exactly, nearest_zero, wrapped
from vyreir.analysis.value_numbering import find_leaders
from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.dialect import ops
from vyreir.dialect.navigation import yielded
from vyreir.dialect.signatures import MIRRORED, NEGATED
from vyreir.dialect.types import SI64, ValueType, describe, integer_type, type_of
from vyreir.hardware.targets import MOST_LANES

# These two keep the work for each op constant.
_MOST_FACTS = 48
_REFINING_DEPTH = 6


class _Facts:
    """What the conditions around some ops tell about values."""

    def __init__(self, bounds: dict[SSAValue, Interval]) -> None:
        self.bounds = dict(list(bounds.items())[-_MOST_FACTS:])
        self.refined: dict[SSAValue, Interval] = {}


class Ranges:
    def __init__(
        self,
        kernel: ops.KernelOp,
        wanted: Container[Hashable] | None = None,
        *,
        in_any_workgroup: bool = False,
    ) -> None:
        """A value that is not among the `wanted` costs no time, and may have any number."""
        self._workgroup = (MAX_THREADS,) * 3 if in_any_workgroup else kernel.workgroup_size
        self._wanted = wanted
        self.is_promised = kernel.in_bounds is not None
        """The kernel says that its accesses are in range."""
        self.leaders = find_leaders(kernel, wanted)
        self._at_definition: dict[SSAValue, Interval] = {}
        self._facts: dict[Operation | None, _Facts] = {}
        self._block(kernel.block, _Facts({}))

    def follows(self, value: SSAValue) -> bool:
        return (self._wanted is None or value in self._wanted) and is_integer(value)

    def of(self, value: SSAValue, at: Operation | None = None) -> Interval:
        """For a scalar integer; narrower if the conditions around `at` say so."""
        return wrapped(self.unwrapped(value, at), type_of(value))

    def unwrapped(self, value: SSAValue, at: Operation | None = None) -> Interval:
        """The value is some member of this interval, wrapped to its type."""
        return self._under(self._facts.get(at) or _Facts({}), value)

    def offset(self, access: ops.Access, axis: int = 0) -> Interval:
        """Of the first scalar that it touches, as the subscripts from `axis` on give it."""
        return intervals.weighted_sum((self.of(i, access.op), n) for i, n in access.terms[axis:])

    def offset_type(self, access: ops.Access) -> ValueType | None:
        """A type that holds the offset, if any is proved to: its subscripts' own, if it can be."""
        types = [type_of(index) for index in access.indices]
        if len(types) == 1:
            return types[0]
        bits, signed = max(32, *(t.bits for t in types)), any(t.is_signed for t in types)
        bounds, length = self.offset(access), access.binding.buffer.length
        if self.is_promised:
            # A `?` buffer may be a pointer, which reaches below itself and past any length.
            bounds = bounds.meet(everything(SI64) if length is None else Interval(0, length))
        choices = integer_type(bits, signed), integer_type(bits, not signed), SI64
        return next((t for t in choices if bounds.within(t.minimum, t.maximum)), None)

    def stays_inside(self, access: ops.Access) -> bool:
        """Whether the access is proved to stay inside its buffer, or the kernel promises so."""
        if self.is_promised:
            return True
        length = access.binding.buffer.length
        return length is not None and self.reach(access).within(0, length - 1)

    def reach(self, access: ops.Access) -> Interval:
        """Of every scalar that it touches."""
        rows, columns = access.extents
        pitch = exactly(0) if access.stride is None else self.of(access.stride, access.op)
        ends = exactly(0).hull(intervals.weighted_sum([(pitch, rows - 1)]))
        return self.offset(access).plus(ends).plus(Interval(0, columns - 1))

    def _under(self, facts: _Facts, value: SSAValue, depth: int = _REFINING_DEPTH) -> Interval:
        known = self._at_definition.get(value) or everything(type_of(value))
        if not facts.bounds:
            return known
        if value in facts.refined:
            return facts.refined[value]
        op, type = value.owner, type_of(value)
        if depth and isinstance(op, ops.PureOp) and op.operands:
            again = self._result(op, value, partial(self._under, facts, depth=depth - 1))
            known = min(known, again, key=lambda interval: interval.size)
        if bound := facts.bounds.get(self.leaders.get(value, value)):
            narrowed = wrapped(known, type).meet(bound)
            known = min(narrowed, known, key=lambda interval: interval.size)
        if depth == _REFINING_DEPTH:
            facts.refined[value] = known
        return known

    def _block(self, block: Block, facts: _Facts) -> None:
        for op in block.ops:
            self._facts[op] = facts
            if isinstance(op, ops.IfOp):
                facts = self._if(op, facts)
                continue
            if isinstance(op, ops.ForOp):
                self._at_definition[op.counter] = self._counter(op)
            for region in op.regions:
                self._block(region.block, facts)
            for result in filter(self.follows, op.results):
                self._at_definition[result] = self._result(op, result, partial(self._under, facts))

    def _if(self, op: ops.IfOp, facts: _Facts) -> _Facts:
        """Gives the facts after it: if one branch returns, the threads left took the other."""
        blocks = [region.block for region in op.regions]
        inside = [self._assuming(op, holds) for holds in (True, False)]
        for block, assumed in zip(blocks, inside, strict=True):
            self._block(block, assumed)
        for result, *values in zip(op.results, *map(yielded, blocks), strict=True):
            if self.follows(result):
                a, b = map(self.of, values, (block.last_op for block in blocks))
                self._at_definition[result] = a.hull(b)
        for block, otherwise in zip(blocks, reversed(inside), strict=True):
            if any(isinstance(each, ops.ReturnOp) for each in block.ops):
                return otherwise
        return facts

    def _assuming(self, op: ops.IfOp, holds: bool) -> _Facts:
        bounds = dict(self._facts[op].bounds)
        for predicate, value, other in _comparisons(op.condition, holds):
            ours, theirs = self.of(value, op), self.of(other, op)
            key = self.leaders.get(value, value)
            bounds[key] = bounds.pop(key, ours).meet(_satisfying(predicate, ours, theirs))
        return _Facts(bounds)

    def _counter(self, op: ops.ForOp) -> Interval:
        lower, upper, step = (self.of(bound, op) for bound in op.operands[:3])
        last, type = max(upper.high - 1, lower.low), type_of(op.counter)
        if op.wraps and not step.within(0, type.maximum - last):
            return Interval(type.minimum, last)
        if lower.size == step.size == 1 and step.low > 0:
            last -= (last - lower.low) % step.low
        return Interval(lower.low, last)

    def _result(
        self, op: Operation, result: SSAValue, unwrapped: Callable[[SSAValue], Interval]
    ) -> Interval:
        type = type_of(result)
        found = everything(type)
        if isinstance(op, ops.ElementwiseOp):
            found = intervals.apply(op.kind, [unwrapped(arg) for arg in op.operands], type)
        elif isinstance(op, ops.ConstOp):
            found = exactly(int(op.number))
        elif isinstance(op, ops.IntrinsicOp):
            found = unwrapped(op.value)
        elif isinstance(op, ops.LocalIdOp):
            found = Interval(0, self._workgroup[op.dimension] - 1)
        elif isinstance(op, ops.LaneIdOp):
            found = Interval(0, min(prod(self._workgroup), MOST_LANES) - 1)
        elif isinstance(op, ops.SubgroupSizeOp):
            found = Interval(1, MOST_LANES)
        elif isinstance(op, ops.LengthOp) and op.binding.buffer.length is not None:
            found = exactly(op.binding.buffer.length)
        elif isinstance(op, ops.SelectOp):
            found = wrapped(unwrapped(op.if_true), type).hull(wrapped(unwrapped(op.if_false), type))
        elif isinstance(op, (ops.CastOp, ops.BitcastOp)):
            source = type_of(op.input)
            if source.kind == "bool":
                found = Interval(0, 1)
            elif is_integer(op.input):
                found = unwrapped(op.input)
                found = wrapped(found, source) if source.bits < type.bits else found
        if found.size > 1 << type.bits:
            return everything(type)
        # Keep the ends near zero, so that 0xFFFFFFFF counts as -1 and products stay small.
        start = nearest_zero(found.low, type)
        return Interval(start, start + found.size - 1)


def is_integer(value: SSAValue) -> bool:
    type = describe(value.type)
    return type is not None and type.is_integer and type.width == 1


def _comparisons(
    condition: SSAValue, holds: bool, depth: int = _REFINING_DEPTH
) -> Iterator[tuple[str, SSAValue, SSAValue]]:
    """The comparisons of integers that follow, each from the side of both its operands."""
    op = condition.owner
    if isinstance(op, ops.CmpOp) and is_integer(op.lhs):
        predicate = op.predicate.data if holds else NEGATED[op.predicate.data]
        yield predicate, op.lhs, op.rhs
        yield MIRRORED[predicate], op.rhs, op.lhs
    elif (
        depth and isinstance(op, ops.ElementwiseOp) and op.kind in ("not", "and" if holds else "or")
    ):
        for operand in op.operands:
            yield from _comparisons(operand, holds != (op.kind == "not"), depth - 1)


def _satisfying(predicate: str, ours: Interval, theirs: Interval) -> Interval:
    low, high = ours
    if predicate in ("lt", "le", "eq"):
        high = theirs.high - (predicate == "lt")
    if predicate in ("gt", "ge", "eq"):
        low = theirs.low + (predicate == "gt")
    if predicate == "ne" and theirs.size == 1:
        low, high = low + (theirs.low == low), high - (theirs.low == high)
    return ours.meet(Interval(low, high))

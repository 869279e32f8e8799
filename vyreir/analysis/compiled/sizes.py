"""How large each block looks to a compiler, and so how far it unrolls each loop."""

from __future__ import annotations

from collections.abc import Container, Hashable
from math import frexp
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, Operation

from vyreir.analysis.compiled.symbols import added, known, scaled
from vyreir.analysis.polynomials import Form, Forms
from vyreir.dialect import ops
from vyreir.dialect.arithmetic import TRANSCENDENTAL
from vyreir.dialect.keywords import Space
from vyreir.dialect.types import type_of
from vyreir.hardware.targets import Habit

if TYPE_CHECKING:
    from vyreir.analysis.facts import KernelFacts

# Sizes are in instructions that move or compute data. nvcc 13.0 changes its mind near these.
_WHOLE = 340
_WHOLE_IF_FAR = 3600
_FOUR_COPIES_IF_COUNTED = 50
_FOUR_COPIES = 75
_PREDICATED = 6
_LIBRARY_CALL = 12
_LIBRARY_CALLS = {"div", "rem", "sqrt", *TRANSCENDENTAL} - {"exp2"}  # That is one instruction.
_MOST_TRIPS = 128
_FREE = (ops.BindingOp, ops.ParamOp, ops.GuessOp, ops.YieldOp)

MOST_WORK = 20_000
"""Loops are unrolled only until a kernel has this many steps, which bounds the time taken."""


class Size(NamedTuple):
    """Of a block, with the loops in it unrolled."""

    instructions: int
    work: int
    """The accesses and the ops that addresses need."""
    has_loop: bool
    """One that stays a loop."""
    subscripts: frozenset[int]
    """The atoms that index private arrays. Unrolling their loops turns those into registers."""


class Sizes:
    def __init__(self, facts: KernelFacts, forms: Forms, wanted: Container[Hashable]) -> None:
        """`wanted` has the values that decide an access that is counted."""
        self._facts, self._forms = facts, forms
        self._unrolls = Habit.UNROLL in facts.target.habits
        self._whole = _WHOLE_IF_FAR if Habit.UNROLL_FAR in facts.target.habits else _WHOLE
        self._sizes: dict[Block, Size] = {}
        self._wanted = wanted
        self.most_work = round(MOST_WORK * facts.work_factor)

    def of(self, block: Block) -> Size:
        if block in self._sizes:
            return self._sizes[block]
        size, work, has_loop, subscripts = 0, 0, False, set[int]()
        addressing = self._facts.dependence.addressing
        for op in block.ops:
            if op.regions:
                copies = self._usual_copies(op)
                for inner in (self.of(region.block) for region in op.regions):
                    size += inner.instructions * (copies or 1) + (not copies)
                    work += (inner.work + 1) * (copies or 1) if inner.work else 0
                    has_loop |= copies is None or inner.has_loop
                    subscripts |= inner.subscripts
            elif isinstance(op, ops.PureOp):
                if op.result in self._wanted:
                    work += 1
                elif isinstance(op, ops.ElementwiseOp) and op.result not in addressing:
                    size += _LIBRARY_CALL if _is_library_call(op) else not _is_fused(op)
                    work += has_slow_path(op)
            elif isinstance(op, ops.AccessOp) and op.binding.memory_space == Space.PRIVATE:
                forms = map(self._forms.of, op.indices)
                subscripts.update(atom for form in forms for each, _ in form for atom in each)
            elif not isinstance(op, _FREE):
                size, work = size + 1, work + 1
        found = self._sizes[block] = Size(size, work, has_loop, frozenset(subscripts))
        return found

    def _usual_copies(self, op: Operation) -> int | None:
        """None if it looks as if it will stay a loop."""
        if not isinstance(op, ops.ForOp):
            return 1 if isinstance(op, ops.IfOp) else None
        lower, upper, step = (self._forms.of(each) for each in op.operands[:3])
        trips = trip_count(lower, upper, step)
        if trips is None and (by := known(step)) and by > 0:
            trips = -(-self._facts.ranges.of(op.counter).size // by)
        return trips if trips is not None and trips <= self.most_trips(op, self.most_work) else None

    def is_only_arithmetic(self, op: Operation) -> bool:
        """Whether its regions hold nothing to follow, and it leaves no loop behind."""
        sizes = [self.of(region.block) for region in op.regions]
        return self._usual_copies(op) is not None and not any(s.work or s.has_loop for s in sizes)

    def is_predicated(self, op: ops.IfOp) -> bool:
        return sum(self.of(region.block).instructions for region in op.regions) <= _PREDICATED

    def most_trips(self, loop: Operation, work_left: int) -> int:
        """With which it is unrolled whole."""
        pragma, body = loop.attributes.get("unroll"), self.of(loop.regions[0].block)
        most = work_left // (body.work + 1) if self._unrolls else 1
        if isinstance(pragma, IntegerAttr):
            most = min(most, int(pragma.value.data))
        elif pragma is None:
            allowed = _WHOLE_IF_FAR if self._indexes_arrays(loop, body) else self._whole
            most = min(most, allowed // max(body.instructions, 1), _MOST_TRIPS)
        return max(most, 1)

    def _indexes_arrays(self, loop: Operation, body: Size) -> bool:
        if not isinstance(loop, ops.ForOp):
            return False
        [((counter,), _)] = self._forms.of(loop.counter)
        return counter in body.subscripts

    def period(
        self, loop: ops.ForOp, trips: int | None, has_known_step: bool, work_left: int
    ) -> int:
        """The copies of a body that is not unrolled whole. More than 4 would merge no further."""
        pragma, body = loop.attributes.get("unroll"), self.of(loop.body.block)
        if not self._unrolls or 4 * body.work > work_left:
            return 1
        if isinstance(pragma, IntegerAttr):
            return max(min(int(pragma.value.data), 4), 1)
        if pragma is not None and trips is not None:
            return 4
        if body.has_loop or not has_known_step:
            return 1
        allowed = _FOUR_COPIES if trips is None else _FOUR_COPIES_IF_COUNTED
        return 4 if body.instructions <= allowed else 1


def trip_count(lower: Form, upper: Form, step: Form) -> int | None:
    distance, by = known(added((*upper, *scaled(lower, -1)))), known(step)
    return None if distance is None or not by or by < 0 else max(-(-distance // by), 0)


def _is_library_call(op: ops.ElementwiseOp) -> bool:
    uses = (use.operation for use in op.result.uses)
    return op.kind in _LIBRARY_CALLS and not any(isinstance(each, ops.IntrinsicOp) for each in uses)


def _is_fused(op: ops.ElementwiseOp) -> bool:
    """A product that only a sum uses is part of that instruction."""
    user = op.result.get_user_of_unique_use() if op.kind == "mul" else None
    return isinstance(user, ops.ElementwiseOp) and user.kind in ("add", "sub")


def has_slow_path(op: Operation) -> bool:
    """An exact root or quotient calls a subroutine, unless it divides by a power of two."""
    if not isinstance(op, ops.ElementwiseOp) or op.kind not in ("div", "sqrt"):
        return False
    divisor = ops.constant_of(op.operands[-1])
    is_product = divisor is not None and abs(frexp(divisor)[0]) == 0.5
    return type_of(op.result).is_float and not is_product and _is_library_call(op)

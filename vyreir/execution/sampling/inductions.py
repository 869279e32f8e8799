"""What lets a loop be entered at any trip: the values that each trip changes by the same amount."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import Block, BlockArgument, OpResult, SSAValue

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, Function
from vyreir.dialect.collecting import reachable
from vyreir.dialect.navigation import yielded
from vyreir.dialect.types import I1, type_of
from vyreir.execution.dataless import Addressing
from vyreir.execution.program import Body, Step, steps_in


class Inductions:
    """Of one loop. They only choose a sample, so nothing that is called exact rests on them."""

    def __init__(self, step: Step, addressing: Addressing) -> None:
        assert isinstance(step.op, ops.ForOp | ops.LoopOp)
        self._loop, self._body, self._addressing = step.op, step.bodies[0], addressing
        self._block = step.op.body.block
        self._again = yielded(self._block)[:1] if isinstance(step.op, ops.LoopOp) else ()
        self.leaves_early = step.may_return or bool(self._again)
        self.varying = addressing.dependence.decided_by(self._block.args)
        """All that can differ from trip to trip, or depends on what does."""
        self._going = _implied(self._again)
        self.stepping = {
            carried: result
            for carried, result in zip(
                step.op.carried, yielded(self._block)[len(self._again) :], strict=True
            )
            if carried in addressing.needed and self._steps(carried, result)
        }
        """Each carried value that is an induction, with what the body yields for it."""

    @cached_property
    def exit(self) -> set[Hashable]:
        """All that decides who leaves before the bounds say so."""
        returns = [each.op for each in steps_in([self._body]) if type(each.op) is ops.ReturnOp]
        return self._addressing.dependence.needed_for(self._again, returns)

    @cached_property
    def has_plain_exit(self) -> bool:
        """Whether that can be worked out from the number of a trip."""
        return all(each in self.stepping or each not in self.exit for each in self._loop.carried)

    @property
    def is_all_stepping(self) -> bool:
        """Whether every carried value that decides an address is an induction."""
        return len(self.stepping) == len(self._addressing.needed.intersection(self._loop.carried))

    @cached_property
    def branches_by_trip(self) -> bool:
        """Whether the trip decides a branch or a select, other than one that ends the loop."""
        steps = steps_in([self._body])
        conditions = (s.op.condition for s in steps if isinstance(s.op, ops.IfOp | ops.SelectOp))
        return any(each in self.varying and each not in self._going for each in conditions)

    @cached_property
    def skeleton(self) -> Body:
        """The body, with only what decides the inductions and the exit."""
        kept = self._addressing.dependence.needed_for(self.stepping.values(), ())
        return _pruned(self._body, kept | self.exit)

    def _steps(self, carried: SSAValue, result: SSAValue) -> bool:
        if type_of(carried) is I1:
            return False
        found = reachable([result], lambda each: () if each is carried else self._bases(each))
        return None not in found

    def _bases(self, value: SSAValue | None) -> Any:
        """The values to which this one adds a fixed amount, with None for anything else."""
        if value is None:
            return ()
        if choice := _choice(value):
            condition, *arms = choice
            if condition in self._going:
                return [arms[not self._going[condition]]]
            return arms if self._is_fixed(condition) else [None]
        owner = value.owner
        op = owner.parent_op() if isinstance(owner, Block) else owner
        if isinstance(op, ops.ElementwiseOp) and op.kind in ("add", "sub"):
            orders = [op.operands[:], op.operands[::-1]][: 1 + (op.kind == "add")]
            return [next((base for base, by in orders if self._is_fixed(by)), None)]
        if isinstance(op, ops.CastOp) and type_of(value).is_integer:
            return op.operands
        if not isinstance(op, ops.ForOp) or not self._block.is_ancestor(op):
            return [None]
        if all(map(self._is_fixed, op.operands[:3])):
            if isinstance(value, OpResult):
                return op.initial[value.index], yielded(op.body.block)[value.index]
            if isinstance(value, BlockArgument) and value.index:
                return [op.initial[value.index - 1]]
        return [None]

    def _is_fixed(self, value: SSAValue) -> bool:
        while (choice := _choice(value)) and choice[0] in self._going:
            value = choice[1 if self._going[choice[0]] else 2]
        return value not in self.varying


def _choice(value: SSAValue) -> tuple[SSAValue, ...]:
    """If a select or a branch gives the value: the condition, then what it is if so and if not."""
    op = value.owner
    if isinstance(op, ops.IfOp) and isinstance(value, OpResult):
        return op.condition, *(yielded(region.block)[value.index] for region in op.regions)
    return tuple(op.operands) if isinstance(op, ops.SelectOp) else ()


def _implied(truths: tuple[SSAValue, ...]) -> dict[SSAValue, bool]:
    """The conditions that are settled where these hold. A `break` is such a condition."""
    known = dict.fromkeys(truths, True)

    def following(value: SSAValue, truth: bool) -> Iterator[tuple[SSAValue, bool]]:
        op = value.owner
        if choice := _choice(value):
            for side, arm in zip((True, False), choice[1:], strict=True):
                if known.get(choice[0]) is side:
                    yield arm, truth
                elif isinstance(arm.owner, ops.ConstOp) and bool(arm.owner.number) != truth:
                    yield choice[0], not side
        elif isinstance(op, ops.ElementwiseOp) and op.kind in ("not", "and" if truth else "or"):
            yield from ((each, truth != (op.kind == "not")) for each in op.operands)

    while found := {v: t for item in known.items() for v, t in following(*item) if v not in known}:
        known |= found
    return known


def _pruned(body: Body, kept: Container[Hashable]) -> Body:
    steps = []
    for step in body.steps:
        bodies = [_pruned(each, kept) for each in step.bodies]
        if step.may_return or any(result in kept for result in step.op.results):
            steps.append(step._replace(bodies=bodies))
    return body._replace(steps=steps, cost=1 + len(steps))


def with_crossings(body: Body) -> Body:
    """
    The body for one search for an exit. `i == n` holds at one trip only, which a search would step
    over, so here it holds from when the operands first meet or pass each other.
    """

    def changed(step: Step) -> Step:
        if isinstance(step.op, ops.IfOp):
            return step._replace(bodies=[with_crossings(each) for each in step.bodies])
        if isinstance(step.op, ops.CmpOp) and step.op.predicate.data in ("eq", "ne"):
            return step._replace(function=_crossing(step.op.predicate.data == "eq"))
        return step

    return body._replace(steps=[changed(step) for step in body.steps])


def _crossing(is_equal: bool) -> Function:
    at_first: list[Array] = []

    def compare(lhs: Array, rhs: Array) -> Array:
        if not at_first:
            at_first.extend((lhs < rhs, lhs > rhs))
        below, above = at_first
        return np.asarray(((lhs == rhs) | below & (lhs > rhs) | above & (lhs < rhs)) == is_equal)

    return compare

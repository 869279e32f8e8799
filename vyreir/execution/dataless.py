"""
The engine with no data: it computes only what decides an index or a mask.

A `?` buffer is taken to be longer than any known index, also where the kernel compares the two. A
comparison of its length with loaded data is unknown, and so is what a shuffle or a vote gets from
another branch. The launch is taken not to trap, so an `assert` on loaded data leaves counts exact.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from xdsl.ir import Operation

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array, signed
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.navigation import walk
from vyreir.dialect.semantics import uniform
from vyreir.dialect.types import UI32, type_of
from vyreir.execution import unknown
from vyreir.execution.costs import lane_shifts, widened
from vyreir.execution.dependence import Dependence
from vyreir.execution.engine import Engine, Running, Values, narrow
from vyreir.execution.program import Body, Program, Step, StepOf
from vyreir.execution.unknown import Endless, Unknown, cause_among, is_uniform, warp_uniform


class Addressing:
    """The part of a kernel that decides its addresses, which runs of any launch share."""

    def __init__(self, kernel: ops.KernelOp, dependence: Dependence, traps: bool = False) -> None:
        self.kernel, self.dependence = kernel, dependence
        everything = walk(kernel)
        self.size = len(everything)
        self.accesses = dict.fromkeys(
            each for each in dependence.accesses if each.binding.memory_space != Space.PRIVATE
        )
        """Those that have a cost."""
        counted = [*(access.op for access in self.accesses), *dependence.barriers]
        counted += (op for op in everything if traps and type(op) is ops.TrapOp)
        indices = (index for access in self.accesses for index in access.inputs)
        self.needed = dependence.needed_for(indices, counted)
        always = {*counted, *(op for op in everything if type(op) is ops.ReturnOp)}
        self.program = Program(
            kernel, lambda op: op in always or not self.needed.isdisjoint(op.results)
        )
        self.per_workgroup = {
            *(a for a in self.accesses if dependence.varies_by_workgroup(a.inputs, a.op)),
            *(op for op in dependence.barriers if dependence.varies_by_workgroup((), op)),
        }
        self.length_of = cache(lambda user: user.binding.buffer.length)

    @property
    def grid(self) -> ops.Dims:
        """One workgroup stands for all if they are alike."""
        return self.kernel.grid_size if self.per_workgroup else (1, 1, 1)


def _moved(index: Any, shift: Array) -> Any:
    if not isinstance(index, Unknown):
        return widened(index) + shift
    known = index.offsets
    return Unknown(index.cause, False, None if known is None else signed(known) + shift)


class Dataless(Engine):
    blank = Unknown(None)
    is_quiet = False
    """Whether a trip is being run only for its values, so that its accesses do not count."""

    def __init__(self, addressing: Addressing) -> None:
        super().__init__(addressing.kernel, addressing.program)
        self.addressing = addressing
        self.work = 0
        """In steps."""
        self._guessing: Operation | None = None
        """Why it is not known which threads are here."""
        self._unknown_return: Operation | None = None

    @abstractmethod
    def touch(self, access: ops.Access, subscripts: Values, mask: Array) -> None:
        """Called for each run of an access that has a cost."""

    def doubt(self, step: Step, cause: Operation | None) -> None:
        """Called for a branch or a loop when it is not known who runs it, or how often."""

    def doubt_branch(self, step: Step) -> None:
        """Called as well where the lanes of a warp may go different ways."""

    def doubt_lanes(self, access: ops.Access, cause: Operation | None) -> None:
        """Called when it is not known which of the threads at an access make it."""

    def one_trip(self) -> Iterable[int]:
        """Of a loop whose bounds are unknown."""
        return [0]

    def spend(self, body: Body) -> None:
        self.work += body.cost

    # Values

    def compute(self, step: Step, args: Values) -> Any:
        for arg in args:
            if isinstance(arg, Unknown):
                return unknown.compute(step, args, self.batch)
        return super().compute(step, args)

    def blend(self, mask: Array, chosen: Any, other: Any) -> Any:
        if isinstance(chosen, Unknown) or isinstance(other, Unknown):
            return chosen if chosen is other else Unknown(cause_among((chosen, other)))
        return super().blend(mask, chosen, other)

    def param(self, step: StepOf[ops.ParamOp], args: Values, mask: Array) -> Values:
        number, type = step.op.typical, type_of(step.op.result)
        if number is None:
            return [warp_uniform(step.op, type)]
        return [self.loaded(uniform(number, type), type)]

    def length(self, step: StepOf[ops.LengthOp], args: Values, mask: Array) -> Values:
        length = self.addressing.length_of(step.op)
        return [Endless(*warp_uniform(step.op, UI32)) if length is None else uniform(length, UI32)]

    def opaque(self, step: StepOf[ops.OpaqueOp], args: Values, mask: Array) -> Values:
        return [Unknown(step.op)] * len(step.results)

    def subgroup(self, step: StepOf[ops.SubgroupOp], args: Values, mask: Array) -> Values:
        op, batch = step.op, self.batch
        if cause := cause_among(args) or self._guessing or self._unknown_return:
            # All but the value tell which lanes each one hears from.
            agreed = all(is_uniform(arg, batch) for arg in args[1:])
            return [warp_uniform(cause, type_of(op.result)) if agreed else Unknown(cause)]
        if op.mask is None:
            return [self.among_lanes(op, args, mask, batch.lanes_of(mask))]
        members = batch.named_by(args[-1])
        peers = batch.peers(members, mask)
        if (mask & (members & batch.lanes_of(self.alive) & ~peers != 0)).any():
            return [Unknown(op)]
        return [self.among_lanes(op, args, mask, members & peers)]

    # Effects

    def access(self, step: Step, args: Values, mask: Array) -> Values:
        is_shared_by_warp = True
        for access in step.accesses:
            if (has_cost := access in self.addressing.accesses) and not self.is_quiet:
                for subscripts, lanes in self._requests(access, args, mask):
                    self.touch(access, subscripts, lanes)
            is_shared_by_warp &= has_cost and access.direction == Direction.LOAD
        op = step.op
        if self.addressing.needed.isdisjoint(op.results):
            return [self.blank] * len(step.results)
        agreed = is_shared_by_warp and all(is_uniform(arg, self.batch) for arg in args[1:])
        return [warp_uniform(op, type_of(each)) if agreed else Unknown(op) for each in op.results]

    def tensor(self, step: StepOf[ops.TensorOp], args: Values, mask: Array) -> Values:
        self.access(step, args, mask)
        return [Unknown(step.op)] * len(step.results)

    def _requests(
        self, access: ops.Access, args: Values, mask: Array
    ) -> Iterator[tuple[Values, Array]]:
        """The subscripts and the threads of each request that one run of an access makes."""
        subscripts = [args[position] for position in access.indices_at]
        if access.size_at is not None:
            if isinstance(size := args[access.size_at], Unknown):
                self.doubt_lanes(access, size.cause)
            elif (reading := narrow(mask, size != 0)) is None:
                return
            else:
                mask = reading
        if access.spread is None:
            yield subscripts, mask
            return
        *outer, last = subscripts
        stride = 0 if access.stride_at is None else args[access.stride_at]
        is_lost = isinstance(stride, Unknown)
        for shift, lanes in lane_shifts(access, self.batch.lane_id(), 0 if is_lost else stride):
            moved = Unknown(cause_among([last, stride])) if is_lost else _moved(last, shift)
            if (taking_part := narrow(mask, lanes)) is not None:
                yield [*outer, moved], taking_part

    def trap(self, step: StepOf[ops.TrapOp], args: Values, mask: Array) -> Values:
        """Costs are those of a launch that does not trap."""
        return ()

    def return_(self, step: Step, args: Values, mask: Array) -> Values:
        """Threads that only may return are followed further."""
        return () if self._guessing else super().return_(step, args, mask)

    # Control flow that depends on the unknown: both branches, or one trip.

    def if_(self, step: Step, args: Values, mask: Array) -> Running[Values]:
        condition = args[0]
        if not isinstance(condition, Unknown):
            return (yield from super().if_(step, args, mask))
        masks = (mask if condition.possible is None else narrow(mask, condition.possible), mask)
        branches = []
        if not condition.is_uniform:
            self.doubt_branch(step)
        for body, taken in zip(step.bodies, masks, strict=True):
            if taken is not None:
                branches.append((yield from self._guess(step, body, (), taken, condition.cause)))
        return self._unknown_results(step, condition.cause, [condition], branches)

    def for_(self, step: StepOf[ops.ForOp], args: Values, mask: Array) -> Running[Values]:
        if not any(isinstance(bound, Unknown) for bound in args[:3]):
            return (yield from super().for_(step, args, mask))
        cause = cause_among(args[:3])
        for _ in self.one_trip():
            values = yield from self._guess(step, step.bodies[0], [args[0], *args[3:]], mask, cause)
        return self._unknown_results(step, cause, args[:3], [args[3:], values])

    def undecided_loop(self, step: Step, condition: Any) -> Values:
        self.doubt(step, condition.cause)
        if step.may_return:
            self._unknown_return = condition.cause or step.op
        return [Unknown(condition.cause)] * len(step.results)

    def _guess(
        self, step: Step, body: Body, arguments: Values, mask: Array, cause: Operation | None
    ) -> Running[Values | None]:
        self.doubt(step, cause)
        outer, self._guessing = self._guessing, cause or step.op
        values = yield from self.execute(body, arguments, mask)
        self._guessing = outer
        # Even if this trip did not reach its return, another might.
        if body.may_return:
            self._unknown_return = cause or step.op
        return values

    def _unknown_results(
        self, step: Step, cause: Operation | None, deciders: Values, sources: list[Values | None]
    ) -> Values:
        results = []
        for position, result in enumerate(step.op.results):
            inputs = [*deciders, *(source[position] for source in sources if source)]
            agreed = all(is_uniform(each, self.batch) for each in inputs)
            results.append(warp_uniform(cause, type_of(result)) if agreed else Unknown(cause))
        return results

"""A kernel laid out for the engine: values as register numbers, and each op's function at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from xdsl.ir import Block, Operation, SSAValue

from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Function
from vyreir.dialect.collecting import preorder
from vyreir.dialect.keywords import Direction
from vyreir.dialect.navigation import yielded
from vyreir.dialect.semantics import function_of

# An access takes about this many times as long to run as an arithmetic op.
ACCESS_STEPS = 10

Op = TypeVar("Op", bound=Operation, covariant=True)


class StepOf(NamedTuple, Generic[Op]):
    op: Op
    operands: list[int]
    results: list[int]
    function: Function | None
    """None for an op that needs more than its operands."""
    accesses: tuple[ops.Access, ...]
    bodies: list[Body]
    may_return: bool
    polls: bool
    """Whether it is, or holds, an access that can see what another thread writes meanwhile."""
    expired: list[int]
    """The registers that nothing reads after this step. Clearing them bounds the memory."""


Step = StepOf[Operation]


class Body(NamedTuple):
    arguments: list[int]
    steps: list[Step]
    yields: list[int]
    may_return: bool
    cost: int
    """In steps, without the regions of its ops."""


def steps_in(bodies: Iterable[Body]) -> list[Step]:
    """At any depth."""

    def inner(step: Step) -> list[Step]:
        return [each for body in step.bodies for each in body.steps]

    return [each for body in bodies for step in body.steps for each in preorder(step, inner)]


def _cost(step: Step) -> int:
    if type(step.op) is ops.MmaOp:
        return ACCESS_STEPS
    return ACCESS_STEPS * sum(access.requests for access in step.accesses) if step.accesses else 1


class Program:
    def __init__(self, kernel: ops.KernelOp, keep: Callable[[Operation], bool] | None = None):
        """Ops without regions that `keep` rejects are left out, and so are regions left empty."""
        self._flush = kernel.flush_subnormals is not None
        self._keep = keep
        self._homes: dict[SSAValue, tuple[int, list[Step]]] = {}
        """Each value's register, and the steps so far of the block that defines it."""
        self._last_use: dict[SSAValue, int] = {}
        self.body = self._body(kernel.block)
        self.register_count = len(self._homes)
        for value, position in self._last_use.items():
            register, steps = self._homes[value]
            if position < len(steps):
                steps[position].expired.append(register)

    def _use(self, value: SSAValue) -> int:
        """Its register, which stays live through the step that its own block has come to."""
        register, steps = self._homes[value]
        self._last_use[value] = len(steps)
        return register

    def _body(self, block: Block) -> Body:
        steps: list[Step] = []
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            self._homes[value] = len(self._homes), steps
        for op in block.ops:
            if type(op) is not ops.YieldOp and (step := self._step(op)):
                steps.append(step)
        arguments = [self._homes[argument][0] for argument in block.args]
        yields = [self._use(value) for value in yielded(block)]
        cost = 1 + sum(map(_cost, steps))
        return Body(arguments, steps, yields, any(step.may_return for step in steps), cost)

    def _step(self, op: Operation) -> Step | None:
        bodies = [self._body(region.block) for region in op.regions]
        kept = self._keep is None or self._keep(op) or any(body.steps for body in bodies)
        if not kept or type(op) in (ops.BindingOp, ops.GuessOp):
            return None
        results = [self._use(result) for result in op.results]
        operands = [self._use(operand) for operand in op.operands]
        may_return = type(op) is ops.ReturnOp or any(body.may_return for body in bodies)
        accesses = ops.memory_accesses(op)
        polls = any(step.polls for body in bodies for step in body.steps) or any(
            access.is_volatile or access.direction == Direction.ATOMIC for access in accesses
        )
        function = function_of(op, self._flush)
        return StepOf(op, operands, results, function, accesses, bodies, may_return, polls, [])

"""Follows a kernel symbolically, and unrolls the loops that its compiler would."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from xdsl.ir import Block, Operation, OpResult, SSAValue

from vyreir.analysis.aliasing import storage_of, unchanging_bindings
from vyreir.analysis.compiled.code import WHOLE, Branch, Item, Loop, Stop, Touch, Trips
from vyreir.analysis.compiled.sizes import MOST_WORK, Sizes, has_slow_path, trip_count
from vyreir.analysis.compiled.symbols import Symbols, Traits, added, known, scaled
from vyreir.analysis.polynomials import Form, Forms, base_and_offset
from vyreir.dialect import ops
from vyreir.dialect.keywords import CacheHint, Direction, Space
from vyreir.dialect.navigation import yielded
from vyreir.hardware.targets import Habit

if TYPE_CHECKING:
    from vyreir.analysis.facts import KernelFacts

_Step = Callable[[list[Item]], None]
"""Follows one op, and adds what it leaves to the code."""


class _Carried(NamedTuple):
    """The values of a loop that an address needs."""

    block: Block
    inside: list[SSAValue]
    initial: list[SSAValue]
    handed: list[SSAValue]
    """What each of those inside is in the next trip."""


class Unroller:
    def __init__(self, facts: KernelFacts) -> None:
        dependence = facts.dependence
        counted = [a for a in dependence.accesses if a.binding.memory_space != Space.PRIVATE]
        indices = (index for access in counted for index in access.indices)
        self._wanted = dependence.needed_for(indices, (access.op for access in counted))
        kernel = facts.kernel
        self._forms = Forms(kernel, facts.ranges, knows_block=False)
        self._sizes = Sizes(facts, self._forms, self._wanted)
        self._symbols = Symbols(self._forms, Habit.SEE_THROUGH_MASKS in facts.target.habits)
        # Through a plain pointer, even a barrier may bring new data.
        self._unchanging = {each for each in unchanging_bindings(kernel) if each.may_alias is None}
        self._steps: dict[Block, list[_Step]] = {}
        self._trips: tuple[Trips, ...] = ()
        self._depth, self._work_left = 0, self._sizes.most_work
        self._is_dry = False
        """Only values are followed, to count the trips of a loop."""
        self.touches: list[Touch] = []
        self.code = self._block(kernel.block, [])
        # They refer back to this object, and the commands seldom collect cycles.
        self._steps.clear()

    def _block(self, block: Block, out: list[Item]) -> list[Item]:
        if (steps := self._steps.get(block)) is None:
            steps = self._steps[block] = [step for op in block.ops for step in self._steps_of(op)]
        self._work_left -= len(steps) + 1
        for step in steps:
            step(out)
        return out

    def _steps_of(self, op: Operation) -> Iterator[_Step]:
        symbols = self._symbols
        needed = [each for each in op.results if each in self._wanted and symbols.is_atom(each)]
        if isinstance(op, ops.PureOp):
            if needed:
                yield lambda out: symbols.evaluate(needed[0])
            if has_slow_path(op):
                yield lambda out: out.append(Stop.CALL)
        elif op.regions and not needed and self._sizes.is_only_arithmetic(op):
            return
        elif isinstance(op, ops.IfOp):
            yield partial(self._if, op, needed)
        elif isinstance(op, ops.ForOp):
            yield partial(self._for, op, self._carried(op), needed)
        elif isinstance(op, ops.LoopOp):
            yield partial(self._loop, op, self._carried(op), needed)
        elif not isinstance(op, (ops.BindingOp, ops.ParamOp)):
            if needed:
                yield lambda out: self._forget(needed)
            for access in ops.memory_accesses(op):
                if access.binding.memory_space != Space.PRIVATE:
                    yield self._access(access, needed)
            if stop := _stop_of(op):
                yield lambda out: out.append(stop)

    def _forget(self, values: Sequence[SSAValue]) -> None:
        for value in values:
            self._symbols.bind(value, self._symbols.fresh(Traits(depth=self._depth)))

    def _access(self, access: ops.Access, needed: list[OpResult]) -> _Step:
        symbols, op, binding, span = self._symbols, access.op, access.binding, access.span
        terms = (scaled(self._forms.of(index), stride) for index, stride in access.terms)
        form = added(term for each in terms for term in each)
        writes = access.direction != Direction.LOAD
        is_plain = isinstance(op, (ops.LoadOp, ops.StoreOp)) and not access.is_volatile
        storage = storage_of(binding)
        if binding in self._unchanging or getattr(op, "hint", None) == CacheHint.NC:
            storage = None
        fixed = access, binding, writes, is_plain, span, storage

        def step(out: list[Item]) -> None:
            base, offset = base_and_offset(symbols.substituted(form))
            place, traits = symbols.numbered((binding, base)), symbols.traits(base)
            if not self._is_dry:
                touch = Touch(*fixed, place, base, offset, traits, self._trips)
                self.touches.append(touch)
                out.append(touch)
            if needed and is_plain and storage is None:
                key = place, offset, access.value_type
                symbols.bind(needed[0], symbols.named(key, traits._replace(multiple=1)))
            elif needed and is_plain:
                symbols.bind(needed[0], symbols.fresh(Traits(1, self._depth, traits.varies)))

        return step

    def _given(self, results: Sequence[OpResult], values: Sequence[SSAValue]) -> list[Form]:
        """For the results of an op, those of the last of `values` that stand in their places."""
        return [self._symbols.of(values[r.index - len(r.op.results)]) for r in results]

    def _bind(self, targets: Sequence[SSAValue], forms: Sequence[Form]) -> None:
        for target, form in zip(targets, forms, strict=True):
            self._symbols.bind(target, form)

    def _if(self, op: ops.IfOp, needed: list[OpResult], out: list[Item]) -> None:
        symbols, blocks, value = self._symbols, [each.block for each in op.regions], op.condition
        condition = symbols.of(value) if value in self._wanted else symbols.fresh(Traits())
        if (taken := known(condition)) is not None:
            self._block(block := blocks[not taken], out)
            self._bind(needed, self._given(needed, yielded(block)))
            return
        arms, results = [], []
        for block in blocks:
            arms.append(self._block(block, []))
            results.append(self._given(needed, yielded(block)))
        for result, a, b in zip(needed, *results, strict=True):
            multiple = min(symbols.traits(a).multiple, symbols.traits(b).multiple)
            traits = symbols.joined((condition, a, b), multiple)
            symbols.bind(result, a if a == b else symbols.named((condition, a, b), traits))
        if _is_loop_test(op):
            # A compiler turns the loop round, so that its body starts after the test.
            out += (*arms[0], Branch([arms[1]], self._depth))
        elif any(arms):
            joinable, last = None if op.results else condition, out[-1] if out else None
            if joinable and isinstance(last, Branch) and last.condition == joinable:
                for earlier, arm in zip(last.arms, arms, strict=True):
                    earlier += arm
                out[-1] = last._replace(is_short=False)
            else:
                depth = symbols.traits(condition).depth
                out.append(Branch(arms, depth, joinable, self._sizes.is_predicated(op)))

    def _carried(self, loop: ops.ForOp | ops.LoopOp) -> _Carried:
        block, count = loop.body.block, len(loop.carried)
        places = [at - count for at, each in enumerate(loop.carried) if each in self._wanted]
        lists = loop.carried, loop.initial, yielded(block)
        return _Carried(block, *([each[at] for at in places] for each in lists))

    def _trip(self, loop: _Carried, trips: Trips, state: list[Form], out: list[Item]) -> list[Form]:
        """Gives what the trip hands to the next."""
        outer = self._trips
        self._bind(loop.inside, state)
        self._trips = (*outer, trips)
        self._block(loop.block, out)
        self._trips = outer
        return [self._symbols.of(each) for each in loop.handed]

    def _changing(self, loop: _Carried, period: int) -> list[Form]:
        """The carried values at the start of any `period` trips. What only adds keeps low zeros."""
        forms, symbols, found = self._forms, self._symbols, []
        for before, start, after in zip(loop.inside, loop.initial, loop.handed, strict=True):
            change = added((*forms.of(after), *scaled(forms.of(before), -1)))
            step = forms.multiple_of(change) * (1 if known(change) is None else period & -period)
            multiple = min(symbols.traits(symbols.of(start)).multiple, step)
            found.append(symbols.fresh(Traits(multiple, self._depth)))
        return found

    def _for(
        self, op: ops.ForOp, carried: _Carried, needed: list[OpResult], out: list[Item]
    ) -> None:
        if self._is_dry:
            return self._forget(needed)
        symbols, counter = self._symbols, op.counter
        bounds = lower, _, step = [symbols.of(each) for each in op.operands[:3]]

        def run(start: Form, period: int, copies: range, state: list[Form], to: list[Item]) -> None:
            for copy in copies:
                symbols.bind(counter, added((*start, *scaled(step, copy - copies.start))))
                state = self._trip(carried, Trips(period, copy), state, to)

        trips = trip_count(*bounds)
        if trips is not None and trips <= self._sizes.most_trips(op, self._work_left):
            run(lower, WHOLE, range(trips), [symbols.of(each) for each in carried.initial], out)
            last = yielded(carried.block) if trips else op.initial
            return self._bind(needed, self._given(needed, last))
        period = self._sizes.period(op, trips, known(step) is not None, self._work_left)
        self._depth += 1
        outside = symbols.joined(bounds).depth
        loop = Loop([], [], self._depth, outside, len(self._trips), trips is not None)
        passed = symbols.times(step, symbols.fresh(Traits(1, self._depth, varies=False)))
        if period > 1:
            start = added((*lower, *scaled(passed, period)))
            run(start, period, range(period), self._changing(carried, period), loop.unrolled)
        rest = range(period, period + 1) if period > 1 else range(1)
        run(added((*lower, *passed)), period, rest, self._changing(carried, 1), loop.body)
        self._depth -= 1
        out.append(loop)
        return self._forget(needed)

    def _loop(
        self, op: ops.LoopOp, carried: _Carried, needed: list[OpResult], out: list[Item]
    ) -> None:
        if self._is_dry:
            return self._forget(needed)
        state = [self._symbols.of(each) for each in carried.initial]
        if trips := self._counted_trips(op, carried, state):
            for trip in range(trips):
                state = self._trip(carried, Trips(WHOLE, trip), state, out)
            return self._bind(needed, self._given(needed, yielded(carried.block)))
        self._depth += 1
        loop = Loop([], [], self._depth, self._depth - 1, len(self._trips))
        self._trip(carried, Trips(1, 0), self._changing(carried, 1), loop.body)
        self._depth -= 1
        out.append(loop)
        return self._forget(needed)

    def _counted_trips(self, op: ops.LoopOp, carried: _Carried, state: list[Form]) -> int | None:
        """If constants decide them, and they are few enough. The last may be only a test."""
        again = yielded(carried.block)[0]
        if again not in self._wanted:
            return None
        self._is_dry, found = True, None
        for trip in range(self._sizes.most_trips(op, min(self._work_left, MOST_WORK // 8)) + 1):
            state = self._trip(carried, Trips(WHOLE, trip), state, [])
            if not (goes_on := known(self._symbols.of(again))):
                found = None if goes_on is None else trip + 1
                break
        self._is_dry = False
        return found


def _stop_of(op: Operation) -> Stop | None:
    if isinstance(op, (ops.ReturnOp, ops.TrapOp)):
        return Stop.EXIT
    orders = isinstance(op, (ops.BarrierOp, ops.FenceOp, ops.PrintOp, ops.AsyncWaitOp))
    return (
        Stop.BARRIER if orders or (isinstance(op, ops.OpaqueOp) and not op.only_computes) else None
    )


def _is_loop_test(op: ops.IfOp) -> bool:
    """Whether it is the `if` round the body of a `while`."""
    if not isinstance(loop := op.parent_op(), ops.LoopOp):
        return False
    again = yielded(loop.body.block)[0]
    both = again.owner
    if isinstance(both, ops.ElementwiseOp) and both.kind == "and":
        return op.condition in (again, both.operands[0])
    return op.condition is again

"""Turns a descriptor's variables into SSA values, through `if` results and `iter_args`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, Block, BlockArgument, SSAValue

from vyreir.dialect.builder import Builder
from vyreir.dialect.navigation import set_name
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.types import UI32, ValueType, type_of
from vyreir.formats.descriptor.importer.arithmetic import same_type
from vyreir.formats.descriptor.importer.steps import Body, Step, Variable


def _argument(block: Block, type: Attribute) -> BlockArgument:
    return block.insert_arg(type, len(block.args))


class _Untyped:
    """A loop's argument for a variable that is first written in that loop, with a type to come."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.argument: BlockArgument | None = None

    def typed(self, type: ValueType) -> BlockArgument:
        if self.argument is None:
            self.argument = _argument(self.block, type.attr)
        return self.argument


_State = SSAValue | _Untyped | None


def _called(variable: Variable) -> str:
    return f"the id {variable}" if isinstance(variable, int) else f"the carrier '{variable}'"


class Variables:
    """What each variable holds here. On a path that never wrote it, that is zero."""

    def __init__(self, builder: Builder, translate: Callable[[Body], None]) -> None:
        self._builder = builder
        self._translate = translate
        self._state: dict[Variable, _State] = {}
        self._overwritten: dict[Variable, _State] = {}
        """What the region being translated has changed, as it stood before that region."""
        self._counters: dict[str, SSAValue] = {}

    def read(self, variable: Variable) -> SSAValue:
        value = self._state.get(variable)
        if value is None or isinstance(value, _Untyped):
            raise Invalid(f"{_called(variable)} is read before anything defines it")
        return value

    def write(self, variable: Variable, value: _State) -> None:
        self._overwritten.setdefault(variable, self._state.get(variable))
        self._state[variable] = value

    def counter(self, name: str) -> SSAValue:
        if name not in self._counters:
            raise Invalid(f"no enclosing loop is named '{name}'")
        return self._counters[name]

    def branch(self, step: Step, condition: SSAValue) -> None:
        builder, blocks = self._builder, (Block(), Block())
        arms = [self._run(body, blocks[n], step) for n, body in enumerate(step.children)]
        if len(arms) == 1:
            arms.append([self._state.get(variable) for variable in step.carried])
        changed: list[Variable] = []
        yields: tuple[list[SSAValue], ...] = ([], [])
        for variable, *states in zip(step.carried, *arms, strict=True):
            if states[0] is states[1]:
                self.write(variable, states[0])
                continue
            type = type_of(next(state for state in states if isinstance(state, SSAValue)))
            for state, block, values in zip(states, blocks, yields, strict=True):
                with builder.inside(block):
                    values.append(self._settle(state, type))
            same_type(f"the values of {_called(variable)}", yields[0][-1], yields[1][-1])
            changed.append(variable)
        for block, values in zip(blocks, yields, strict=True):
            with builder.inside(block):
                builder.yield_(values)
        self._define(changed, builder.if_(condition, *blocks).results)

    def loop(self, step: Step, lower: SSAValue, upper: SSAValue) -> None:
        builder, block = self._builder, Block(arg_types=[UI32.attr])
        before = {variable: self._state.get(variable) for variable in step.carried}
        entering: list[_State] = [
            _argument(block, state.type) if isinstance(state, SSAValue) else _Untyped(block)
            for state in before.values()
        ]
        self._state.update(zip(before, entering, strict=True))

        name, outer = step.data.text("loop_var"), self._counters
        set_name(block.args[0], name)
        self._counters = {**outer, name: block.args[0]}
        leaving = self._run(step.children[0], block, step)
        self._counters = outer
        self._state.update(before)

        carried: dict[SSAValue, tuple[Variable, SSAValue]] = {}
        unchanged: list[tuple[BlockArgument, Variable]] = []
        for variable, first, last in zip(before, entering, leaving, strict=True):
            if isinstance(last, SSAValue) and last is not first:
                argument = self._settle(first, type_of(last))
                same_type(f"the values of {_called(variable)}", argument, last)
                carried[argument] = variable, last
            elif isinstance(first, BlockArgument):
                unchanged.append((first, variable))
        kept = [argument for argument in block.args if argument in carried]
        with builder.inside(block):
            builder.yield_([carried[argument][1] for argument in kept])
        # A carrier that is only ever written back needs no argument after all.
        for argument, variable in reversed(unchanged):
            argument.replace_all_uses_with(self.read(variable))
            block.erase_arg(argument)
        variables = [carried[argument][0] for argument in kept]
        initial = [self._settle(before[carried[each][0]], type_of(each)) for each in kept]
        loop = builder.for_(lower, upper, builder.const(1), block, initial)
        self._define(variables, kept)  # For their names.
        self._define(variables, loop.results)

    def _run(self, body: Body, block: Block, step: Step) -> list[_State]:
        """Translate a child, and undo its writes; those that `step` carries come back."""
        outer, self._overwritten = self._overwritten, {}
        location = self._builder.location
        with self._builder.inside(block):
            self._translate(body)
        self._builder.location = location
        final = [self._state.get(variable) for variable in step.carried]
        self._state.update(self._overwritten)
        self._overwritten = outer
        return final

    def _settle(self, state: _State, type: ValueType) -> SSAValue:
        if state is None:
            zero = self._builder.const(0, type.scalar)
            return zero if type.width == 1 else self._builder.pack([zero] * type.width)
        return state.typed(type) if isinstance(state, _Untyped) else state

    def _define(self, variables: list[Variable], values: Sequence[SSAValue]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.write(variable, value)
            if isinstance(variable, str):
                set_name(value, variable)

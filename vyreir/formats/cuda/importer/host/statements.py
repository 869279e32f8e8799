"""Host statements, and calls of the functions that matter. Both arms of an unknown test are run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Hashable, Sequence
from functools import cache, partial, reduce
from itertools import pairwise

from vyreir.formats.cuda.importer.cursors import Extent, Node
from vyreir.formats.cuda.importer.cxx_types import CxxType, can_write_through
from vyreir.formats.cuda.importer.host.expressions import Expressions
from vyreir.formats.cuda.importer.host.state import (
    Function,
    Place,
    Record,
    State,
    Substitution,
    Value,
    apply,
    is_number,
    joined,
    leaves_of,
    mapped,
    part_of,
    scalars_of,
    under,
    unknowns_in,
)
from vyreir.formats.cuda.importer.instances import (
    MOST_INSTANCES,
    arguments_in,
    instance_name,
    parameters_of,
)
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.printed import header_parts
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.host import Term

MOST_STEPS = 200_000
_MOST_REPEATS = 2
_DEEPEST_CALL = 24
_MOST_TRIPS, _MOST_LAUNCHING_TRIPS, _MOST_LOOP_STEPS = 33, 16, 2000
# In bytes of text. What is longer and launches nothing is unlikely to work out a launch's sizes.
_SHORT_FUNCTION, _SHORT_LOOP = 800, 160
_PART_CHANGE = re.compile(
    rb"(?<![\w.])(\w++)(?:\s*+(?:\[[^;=\n]{0,80}?\]|\.\w++)){1,4}\s*+(?:[-+*/%|&^]?=(?!=)|\+\+|--)"
)
_RESULT = Place(object())
_LEAVES = {"ReturnStmt": "return", "BreakStmt": "break", "ContinueStmt": "continue"}


class OutOfSteps(Exception):
    pass


class Statements(Expressions):
    def __init__(self, mentions: Mentions, soundness: Soundness, launching: set[str]) -> None:
        """`launching` are the names that may lead to a launch."""
        super().__init__(mentions)
        self._soundness, self._launching = soundness, launching
        self.entered: set[Node | Extent] = set()
        """Functions, and the bodies of lambdas."""
        self.is_thinned = False
        """Some instances were passed over, for their number."""
        self._seen: dict[Node | None, set[Hashable]] = {}
        self._costly: set[Extent] = set()
        """The loops that take too many steps to run trip by trip."""
        self._calls: list[Hashable] = []
        self.steps = 0
        self.may_launch = cache(self._may_launch)
        self._results: dict[tuple[Value, ...], Value] = {}
        self._stack: list[Node] = []
        self._is_dry = False
        """A trip is run only to see what it changes, so the functions that launch are not."""
        self._exits: dict[str, list[State | None]] = {}
        self._lambdas: list[tuple[Node, State | None]] = []
        self._closures: dict[CxxType, Extent] = {}

    def start(self, function: Node) -> None:
        """With unknown arguments, and then the lambdas that it hands to code that is not seen."""
        self._stack, self._exits, self._lambdas, self._calls = [], {}, [], []
        self._is_dry = False
        self.resume(State())
        self.enter(function, [self.unknown(each.name) for each in parameters_of(function)], "this")
        for node, state in self._lambdas:
            if node.body and node.body.extent not in self.entered:
                self.entered.add(node.body.extent)
                self._stack = [function]
                self.resume(state)
                self._until("return", partial(self.run, node.body))

    def _may_launch(self, extent: Extent) -> bool:
        file, start, end = extent
        names = self.mentions.names_in(extent)
        return bool(names & self._launching) or self.unit.code(file).find(b"<<<", start, end) >= 0

    def made_lambda(self, node: Node) -> None:
        if self.may_launch(node.extent):
            self._lambdas.append((node, self.given()))
        self._closures[self.types.of(node)] = node.extent

    def hands_over(self, given: Sequence[Node]) -> None:
        for type in map(self.types.of, given):
            if type in self._closures:
                self._forget_changed(self._closures[type])

    def passes_over(self, function: Node, arguments: Sequence[Value], this: Value) -> bool:
        """Whether a function that launches is unlikely to show anything new."""
        if self._is_dry or this or not self.may_launch(function.extent):
            return False
        if not _hold_a_function(arguments) and self.is_spare(function):
            return True
        if self.types.result_of(function).kind != "void":
            return False
        values = (self.state.load(e) if isinstance(e, Place) else e for e in arguments)
        key = function, *(mapped(partial(under, self.state.guards), each) for each in values)
        # A function without arguments goes by variables that are not in the key.
        if arguments and self._calls.count(key) >= _MOST_REPEATS:
            return True
        self._calls.append(key)
        return False

    def is_spare(self, function: Node) -> bool:
        """Of a template with too many instances, one whose every argument an earlier one had."""
        options, template = self.unit.options, function.template
        named = (*options.kernels, *(each.name or "" for each in options.per_kernel))
        if not template or len(self.instances.get(template, ())) <= MOST_INSTANCES:
            return False
        seen, own = self._seen.setdefault(template, set()), arguments_in(instance_name(function))
        if own <= seen and function not in seen and not any("<" in each for each in named):
            self.is_thinned = True
            return True
        seen |= {function, *own}
        return False

    def follows(self, function: Node, arguments: Sequence[Value]) -> bool:
        if not function.body or function in self._stack or len(self._stack) > _DEEPEST_CALL:
            return False
        if function.ask("CXXMethod_isVirtual") and not self.may_launch(function.extent):
            return False
        _, start, end = function.body.extent
        if function.in_prelude:
            return function.kind != "FunctionDecl" or function.name.startswith("make_")
        if function.kind == "FunctionTemplate":
            is_fixed = len(parameters_of(function)) == len(arguments)
            return is_fixed and not self._is_dry and self.may_launch(function.extent)
        if self._is_dry and function.kind == "FunctionDecl" and self.may_launch(function.extent):
            return False
        # A template may launch what its arguments name.
        is_general = function.template or function.name == "operator()"
        is_handed = _hold_a_function(arguments)
        is_short = end - start <= _SHORT_FUNCTION
        return bool(is_short or is_general or is_handed or self.may_launch(function.extent))

    def enter(self, function: Node, arguments: Sequence[Value], this: Value) -> Value:
        """A function of numbers alone is run once, with its parameters for the unknown ones."""
        are_numbers = all(self.types.of(each).scalar for each in function.parameters)
        is_plain = are_numbers and this is None and self.types.result_of(function).kind != "void"
        if not is_plain or function.template or self.may_launch(function.extent):
            return self._run_call(function, arguments, this)
        general = [e if is_number(e) else f"parameter {n}" for n, e in enumerate(arguments)]
        if (key := (function, *general)) not in self._results:
            caller = self.given()
            self.resume(State())
            self._results[key] = self._run_call(function, general, this)
            self.resume(caller)
        if (call := (function, *arguments)) not in self._results:
            # What it could not work out may differ from call to call.
            own = unknowns_in(*scalars_of(self._results[key])).difference(self.globals.values())
            known = {each: self.unknown(each.partition("#")[0]) for each in sorted(own)}
            known |= zip(general, arguments, strict=True)
            self._results[call] = mapped(Substitution(known), self._results[key])
        return self._results[call]

    def _run_call(self, function: Node, arguments: Sequence[Value], this: Value) -> Value:
        assert function.body is not None
        self.entered |= {function, function.body.extent}
        outer, self.this, before = self.this, this, set(self.state.memory)
        self._stack.append(function)
        self.state.memory.update(zip(parameters_of(function), arguments, strict=False))
        for field, node in pairwise(function.children):
            if field.kind == "MemberRef" and field.referenced and isinstance(this, Place):
                self.store(this.part(f".{field.name}"), self.bound(field.referenced, node))
            elif field.kind == "TypeRef" and node.is_expression and function.is_constructor:
                base = self.value(node)  # or what it delegates to
                for step, part in base.parts.items() if isinstance(base, Record) else ():
                    self.store(this.part(step), part)
        self._until("return", partial(self.run, function.body))
        self._stack.pop()
        self.this, memory = outer, self.state.memory
        result = memory.pop(_RESULT.root, None)
        for root in memory.keys() - before - self.globals.keys():
            if not isinstance(root, str):
                del memory[root]
        return result

    def _until(self, exit: str, action: Callable[[], None]) -> None:
        """Those that leave by this exit join those that come to the end."""
        outer, self._exits[exit] = self._exits.get(exit, []), []
        action()
        self.resume(joined([*self._exits[exit], self.given()]))
        self._exits[exit] = outer

    def run(self, node: Node) -> None:
        if node.kind == "LabelStmt":
            self.resume(joined([*self._exits.pop(f"goto {node.name}", []), self.given()]))
            rest = self._stack[-1].extent._replace(start=node.extent.end)
            if node.name in self.mentions.names_in(rest):  # a `goto` may come back
                self._forget_changed(rest._replace(start=node.extent.start))
        if not self.is_live:
            return
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise OutOfSteps
        if node.is_expression:
            self.lower(node)
        elif node.kind == "GotoStmt":
            for label in node.children:
                self._exits.setdefault(f"goto {label.name}", []).append(self.given())
            self.is_live = False
        elif exit := _LEAVES.get(node.kind):
            for operand in node.operands:
                is_place = self.types.result_of(self._stack[-1]).kind == "reference"
                result = self.place(self.lower(operand)) if is_place else self.value(operand)
                self.store(_RESULT, result)
            self._exits.setdefault(exit, []).append(self.given())
            self.is_live = False
        elif rule := getattr(self, f"_on_{node.kind}", None):
            rule(node)
        elif node.kind in ("DeclStmt", "LabelStmt", "UnexposedStmt", "CXXTryStmt"):
            for child in node.children:
                self.run(child)

    def _on_CompoundStmt(self, node: Node) -> None:
        file, end, _ = node.extent
        has_errors = self._soundness.error_in(node.extent)
        for child in node.children:
            if has_errors:  # clang drops some statements that it cannot understand
                self._forget_changed(Extent(file, end, child.extent.start))
                end = child.extent.end
            self.run(child)

    def _forget_changed(self, extent: Extent) -> None:
        memory, (file, start, end) = self.state.memory, extent
        written = set(map(os.fsdecode, _PART_CHANGE.findall(self.unit.code(file), start, end)))
        tables = (e for e in memory if isinstance(e, Node) and isinstance(memory[e], Record))
        written &= {each.name for each in tables} if written else written
        named = self.mentions.names_in(extent) if self._closures else ()
        for each in (e for e in memory if isinstance(e, Node) and e.name in named):
            if closure := self._closures.get(self.types.of(each)):
                written |= self.callees.changed_in(closure)
        if names := self.callees.changed_in(extent) | written:
            for each in [each for each in memory if isinstance(each, Node) and each.name in names]:
                is_reference = self.types.of(each).kind == "reference"
                place = memory[each] if is_reference else Place(each)
                if isinstance(place, Place):
                    self._forget(place)

    def _on_VarDecl(self, node: Node) -> None:
        value = self.bound(node, node.initializer) if node.initializer else None
        is_kept = node.is_static and self.callees.may_change_global(node)
        value = self.unknown(node.name) if value is None or is_kept else value
        self.state.memory[node] = self.of_the_device(node.name, value)

    def _on_UnexposedDecl(self, node: Node) -> None:
        """As in `auto [grid, block] = plan(n)`. Each name holds the address of its part."""
        if node.bindings and node.operands:
            whole, type = self.place(self.value(node.operands[-1])), self.types.of(node)
            fields = self.unit.tree.fields(type.raw) if type.kind == "record" else []
            steps: list[Term] = [f".{each.name}" for each in fields]
            for number, name in enumerate(node.bindings):
                step = steps[number] if len(steps) == len(node.bindings) else number
                self.state.memory[name] = whole.part(step)

    def _header(self, node: Node) -> tuple[Node, list[Node]]:
        """Runs what stands before the test of an `if` or a `switch`. Gives it, and what follows."""
        parts = node.children
        while not parts[0].is_expression or self._has_semicolon(*parts[:2]):
            self.run(parts[0])
            parts = parts[1:]
        return parts[0], parts[1:]

    def _has_semicolon(self, first: Node, second: Node | None = None) -> bool:
        file, _, end = first.extent
        between = self.unit.code(file)[end : second.extent.start] if second else b""
        return between.strip() == b";"

    def _on_IfStmt(self, node: Node) -> None:
        test, arms = self._header(node)
        self.branch(self.test(test), *(partial(self.run, each) for each in arms))

    def _on_SwitchStmt(self, node: Node) -> None:
        test, (*_, body) = self._header(node)
        subject, entry = self.value(test), self.given()
        steps: list[Node] = []
        for each in body.children if body.kind == "CompoundStmt" else [body]:
            steps.append(each)
            while each.kind in ("CaseStmt", "DefaultStmt"):
                steps.append(each := each.children[-1])
        cases = (each for each in steps if each.kind == "CaseStmt")
        tests = {each: apply("==", subject, self.value(each.children[0])) for each in cases}
        otherwise = apply("!", reduce(partial(apply, "||"), tests.values(), 0))

        def run_cases() -> None:
            self.is_live = False
            for each in steps:
                if each.kind in ("CaseStmt", "DefaultStmt"):
                    taken = entry and entry.given(tests.get(each, otherwise))
                    self.resume(joined([self.given(), taken]))
                self.run(each)
            if not any(each.kind == "DefaultStmt" for each in steps):
                self._exits["break"].append(entry and entry.given(otherwise))

        self._until("break", run_cases)

    def _on_ForStmt(self, node: Node) -> None:
        *parts, body = (each for each in node.children if each.kind != "VarDecl")
        present = [bool(parts)] * 3 if len(parts) % 3 == 0 else header_parts(self._stack[-1], node)
        start, test, step = (parts.pop(0) if each and parts else None for each in present)
        if start:
            self.run(start)
        self._loop(node, test, body, step)

    def _on_WhileStmt(self, node: Node) -> None:
        self._loop(node, node.children[-2], node.children[-1], None)

    def _on_DoStmt(self, node: Node) -> None:
        body, test = node.children
        self._until("break", partial(self._until, "continue", partial(self.run, body)))
        self._loop(node, test, body, None)

    def _on_CXXForRangeStmt(self, node: Node) -> None:
        """Trip by trip over a short table, and otherwise one trip with any of the elements."""
        variable, sequence, body = node.children[-3:]
        table, is_reference = self.value(sequence), self.types.of(variable).kind == "reference"
        rows = list(table.parts.values()) if isinstance(table, Record) and table.rest == 0 else []

        def take(element: Value) -> None:
            self.state.memory[variable] = self.place(element) if is_reference else element

        def run_trips() -> None:
            for each in rows:
                take(each)
                self._trip(1, body, None)

        if 0 < len(rows) <= _MOST_LAUNCHING_TRIPS:
            self._until("break", run_trips)
        else:
            take(part_of(table, self.unknown()) if rows else None)
            self._any_trip(None, body, None)
        if can_write_through(variable.raw_type) and self.is_live:
            self._forget(self.place(self.lower(sequence)))

    def _loop(self, node: Node, test: Node | None, body: Node, step: Node | None) -> None:
        """Trip by trip if it ends soon."""
        if not self.is_live or (test and test.constant == 0 and not test.may_have_effects):
            return
        _, start, end = node.extent
        launches = self.may_launch(node.extent)
        if node.extent in self._costly:
            return self._any_trip(test, body, step)
        if launches or end - start <= _SHORT_LOOP:
            undo = self._checkpoint()
            most = _MOST_LAUNCHING_TRIPS if launches else _MOST_TRIPS
            # The header alone tells of most loops that they are too long.
            last_step = self.steps + _MOST_LOOP_STEPS
            for each in (None, body) if step else (body,):
                undo()
                if not (has_ended := self._trips(test, each, step, most, last_step)):
                    break
            if has_ended:
                return
            undo()
            self._costly.update([node.extent] if self.steps > last_step else ())
        elif self.unit.code(node.extent.file)[start:end].startswith((b"for", b"while", b"do")):
            return self._forget_changed(node.extent)
        self._any_trip(test, body, step)

    def _checkpoint(self) -> Callable[[], None]:
        state, met, returns = self.given(), len(self.met), len(self._exits["return"])
        calls = len(self._calls)

        def undo() -> None:
            del self.met[met:], self._exits["return"][returns:], self._calls[calls:]
            self.resume(state and state.given(1))

        return undo

    def _trips(
        self, test: Node | None, body: Node | None, step: Node | None, most: int, last_step: int
    ) -> bool:
        # As in `n < wanted && n < 1024`, part of a test may be enough to end the loop.
        is_bounded = test and test.bare().kind == "BinaryOperator" and test.bare().operator == "&&"
        has_ended = False

        def run_trips() -> None:
            nonlocal has_ended
            for _ in range(most + 1):
                holds = self.test(test) if test else 1
                has_ended = holds == 0 or not self.is_live
                if has_ended or self.steps > last_step or not (is_number(holds) or is_bounded):
                    return
                self._exits["break"].append(self.given(apply("!", holds)))
                self._trip(holds, body, step)

        guards = self.state.guards
        self._until("break", run_trips)
        self.state.guards = guards
        return has_ended

    def _trip(self, holds: Term, body: Node | None, step: Node | None) -> None:
        self.resume(self.given(holds))
        if body:
            self._until("continue", partial(self.run, body))
        if step:
            self.run(step)

    def _any_trip(self, test: Node | None, body: Node, step: Node | None) -> None:
        """What a trip changes is made unknown, until that leaves nothing more to change."""
        changing: set[Place] = set()

        def trip() -> None:
            self._until("break", lambda: self._trip(self.test(test) if test else 1, body, step))

        while before := self.given():
            undo, was_dry, self._is_dry = self._checkpoint(), self._is_dry, True
            trip()
            changed = [
                place
                for root, value in before.memory.items()
                for place in _changes(Place(root), value, self.state.memory.get(root), changing)
            ]
            undo()
            self._is_dry = was_dry
            if not changed:
                if not was_dry:
                    trip()
                return self.resume(before)
            changing.update(changed)
            for place in changed:
                self.store(place, self.unknown())


def _hold_a_function(arguments: Sequence[Value]) -> bool:
    return any(isinstance(each, Function) for value in arguments for each in leaves_of(value))


def _changes(place: Place, old: Value, new: Value, known: Container[Place]) -> list[Place]:
    if place in known or old is None or old == new:
        return []
    if not (isinstance(old, Record) and isinstance(new, Record)):
        return [place]
    pairs = ((place.part(step), part_of(old, step), part) for step, part in new.parts.items())
    return [each for pair in pairs for each in _changes(*pair, known)]

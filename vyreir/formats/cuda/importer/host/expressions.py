"""Host expressions. What is not understood gives a new unknown, and spoils what it may write."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import count, zip_longest
from types import NoneType
from typing import NamedTuple

from vyreir.dialect.collecting import grouped
from vyreir.dialect.kernel_names import comparable
from vyreir.dialect.types import I1
from vyreir.formats.cuda.importer.cursors import (
    BASE,
    FUNCTIONS,
    VARIABLES,
    Node,
    Position,
    call,
)
from vyreir.formats.cuda.importer.cxx_types import CxxType, can_write_through, is_const
from vyreir.formats.cuda.importer.host.state import (
    Function,
    Place,
    Record,
    State,
    Value,
    apply,
    choice,
    is_number,
    joined,
    leaves_of,
    part_of,
    subterms,
    truth,
    under,
)
from vyreir.formats.cuda.importer.host_changes import Callees
from vyreir.formats.cuda.importer.instances import (
    NUMBER_PARAMETER,
    instance_name,
    number_parameters,
    numbers_of,
    parameters_of,
)
from vyreir.formats.cuda.importer.launches import CONFIGURE
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.host import OPERATORS, Term
from vyreir.hardware.targets import get_target

LAUNCHERS = re.compile(r"(?:cuda|hip)Launch(?:Cooperative)?Kernel(?P<configured>ExC?)?")
_ENDS = re.compile(r"_?exit|abort|terminate|__builtin_(?:unreachable|trap)")
_ASSERTS = re.compile(r"__vyre_assert|\w*(?:ASSERT|ENFORCE)\w*|TORCH_CHECK")
_MATHS = re.compile(r"(?:u|f|l|ll|ull)?(min|max|abs|ceil|floor|sqrt|log2|pow)f?")
_WARP_SIZE = re.compile(r"\w*warp_?size\w*", re.IGNORECASE)
_AXES = (".x", ".y", ".z")
_CONTAINERS = ("vector", "array", "initializer_list")
_COPIES = ("CXXConstructor_isCopyConstructor", "CXXConstructor_isMoveConstructor")
_LONGEST_TABLE = 64


class Met(NamedTuple):
    """A launch, in terms of the host's unknowns."""

    at: Position
    kernel: Value
    grid: tuple[Term, ...]
    block: tuple[Term, ...]
    shared_bytes: Term
    arguments: tuple[Value, ...]
    guards: tuple[Term, ...]


class Named(NamedTuple):
    """An lvalue."""

    place: Place


class Expressions(ABC):
    def __init__(self, mentions: Mentions) -> None:
        self.mentions, self.unit, self.types = mentions, mentions.unit, mentions.unit.types
        self.callees = Callees(mentions)
        self.instances = grouped((each.template, each) for each in self.unit.tree.instances)
        self.state = State()
        self.is_live = True
        self.this: Value = None
        self.met: list[Met] = []
        self._numbers = count()
        self.globals: dict[Node, Value] = {}

    @abstractmethod
    def follows(self, function: Node, arguments: Sequence[Value]) -> bool: ...

    @abstractmethod
    def passes_over(self, function: Node, arguments: Sequence[Value], this: Value) -> bool: ...

    @abstractmethod
    def enter(self, function: Node, arguments: Sequence[Value], this: Value) -> Value: ...

    @abstractmethod
    def made_lambda(self, node: Node) -> None: ...

    @abstractmethod
    def hands_over(self, given: Sequence[Node]) -> None:
        """To code that is not seen, which may call the lambdas among them."""

    def unknown(self, name: str = "") -> str:
        return f"{name}#{next(self._numbers)}"

    def store(self, place: Place, value: Value) -> None:
        """In the state as it is once the value has been worked out."""
        self.state.store(place, value)

    def of_the_device(self, name: str, value: Value) -> Value:
        """What the host asks of its GPU is the target's."""
        is_lanes = isinstance(value, (str, NoneType)) and _WARP_SIZE.fullmatch(name)
        return get_target(self.unit.options.target).lanes if is_lanes else value

    def resume(self, state: State | None) -> None:
        self.state, self.is_live = state or self.state, state is not None

    def given(self, test: Term = 1) -> State | None:
        return self.state.given(test) if self.is_live else None

    def test(self, node: Node) -> Term:
        test = truth(self.value(node))
        if not is_number(test):
            test = under(self.state.guards, test)
        return truth(self.unknown()) if test is None else test

    def branch(self, test: Term, *arms: Callable[[], Value]) -> Value:
        ends: list[State | None] = []
        values: list[Value] = []
        starts = self.given(test), self.given(apply("!", test))
        for start, arm in zip_longest(starts, arms):
            self.resume(start)
            values.append(arm() if start and arm else None)
            ends.append(self.given())
        self.resume(joined(ends))
        return choice(test, *values) if all(ends) else values[ends[0] is None]

    def read(self, result: Value) -> Value:
        if not isinstance(result, Named):
            return result
        value = self.state.load(result.place)
        if value is None and not result.place.path:
            self.store(result.place, value := self.unknown())
        return value

    def value(self, node: Node) -> Value:
        value = self.read(self.lower(node))
        return self.unknown() if value is None else value

    def place(self, result: Value) -> Place:
        """Of an lvalue, or of a temporary that holds the value."""
        if isinstance(result, Named):
            return result.place
        self.store(place := Place(object()), result)
        return place

    def lower(self, node: Node) -> Value:
        kind, operands = node.kind, node.operands
        if kind.endswith("Literal") or kind in ("UnaryExpr", "CXXBoolLiteralExpr"):
            return 1 if kind == "StringLiteral" else node.constant
        if kind in ("CXXNullPtrLiteralExpr", "GNUNullExpr"):
            return 0
        if kind == "UnexposedExpr" and self.types.of(node).kind == "other" and operands:
            return self._broken(node)
        if kind.endswith("CastExpr") or kind in ("ParenExpr", "UnexposedExpr"):
            return self._cast(node, operands[-1]) if operands else node.constant
        if rule := getattr(self, f"_on_{kind}", None):
            return rule(node, *operands)
        for each in operands:
            self.lower(each)
        self.is_live &= kind != "CXXThrowExpr"
        return None

    def _cast(self, node: Node, source: Node) -> Value:
        result, type, before = self.lower(source), self.types.of(node), self.types.of(source)
        if before.kind == "array" and type.kind == "pointer" and isinstance(result, Named):
            # An array parameter has the type that it was written with, and holds an address.
            is_array = source.named is None or source.named.kind != "ParmDecl"
            return result.place.part(0) if is_array else self.read(result)
        if type.scalar is None or type is before:
            return result
        return self.converted(self.read(result), type, before)

    def converted(self, value: Value, type: CxxType, before: CxxType | None = None) -> Value:
        """An unknown integer is taken not to wrap."""
        if type.scalar is None:
            return value
        if type.scalar is I1:
            return truth(value)
        was_float = bool(before and before.scalar and before.scalar.is_float)
        if type.scalar.is_float != was_float or is_number(value):
            value = apply("float" if type.scalar.is_float else "int", value)
        return type.scalar.wrap(value) if isinstance(value, int) else value

    def _on_DeclRefExpr(self, node: Node, *_: Node) -> Value:
        named = node.referenced
        if named and named.kind in FUNCTIONS:
            return Function(named.definition or named, node.position)
        if named and named.kind == "OverloadedDeclRef":
            return self._instance_spelled(node, named)
        if named and named.kind == "UnexposedDecl" and named in self.state.memory:
            return self.pointee(self.state.memory[named])  # a structured binding
        if named is None or named.kind not in (*VARIABLES, NUMBER_PARAMETER):
            return node.constant
        if named not in self.state.memory:
            self.state.memory[named] = self._global(named, node)
        if self.types.of(named).kind == "reference":
            return self.pointee(self.state.memory[named])
        return Named(Place(named))

    def _instance_spelled(self, node: Node, named: Node) -> Function | None:
        """Within braces or in a template, libclang shows `k<1>` as it was written."""
        file, start, end = node.extent
        written = comparable(self.unit.code(file)[start:end].decode("utf-8", "replace"))
        count = call("getNumOverloadedDecls", named.cursor)
        templates = [call("getOverloadedDecl", named.cursor, number) for number in range(count)]
        own = {each.definition or each for each in self.unit.tree.nodes(templates)}
        for each in (each for template in own for each in self.instances.get(template, ())):
            if f"::{comparable(instance_name(each))}".endswith(f"::{written}"):
                return Function(each, node.position)
        if len(own) != 1:
            return None
        return Function(own.pop(), node.position, tuple(map(self.value, node.operands)))

    def _global(self, variable: Node, use: Node) -> Value:
        if variable not in self.globals:
            self.globals[variable] = self.unknown(variable.name)
            own = variable.definition or variable
            if use.constant is not None:
                self.globals[variable] = use.constant
            elif own.initializer and not self.callees.may_change_global(own):
                self.globals[variable] = self.value(own.initializer)
        return self.globals[variable]

    def pointee(self, pointer: Value, index: Term = 0) -> Value:
        if isinstance(pointer, str):
            pointer = Place(pointer, (0,))
        if not isinstance(pointer, Place):
            is_function = any(isinstance(each, Function) for each in leaves_of(pointer))
            return pointer if is_function else None
        if index == 0:
            return Named(pointer)
        if not pointer.path or not isinstance(pointer.path[-1], int):
            return None
        step = apply("+", pointer.path[-1], index) if pointer.path[-1] else index
        return Named(Place(pointer.root, (*pointer.path[:-1], step)))

    def _on_CXXThisExpr(self, node: Node) -> Value:
        return self.this

    def _object(self, base: Node | None) -> Value:
        """What stands before the `.` or `->`."""
        if base and self.types.of(base).kind != "pointer":
            return self.lower(base)
        return self.pointee(self.value(base) if base else self.this)

    def _on_MemberRefExpr(self, node: Node, base: Node | None = None, *_: Node) -> Value:
        member = node.referenced
        if member is None or member.kind != "FieldDecl":
            return self._on_DeclRefExpr(node)
        whole, step = self._object(base), f".{member.name}"
        part = Named(whole.place.part(step)) if isinstance(whole, Named) else part_of(whole, step)
        if self.types.of(member).kind == "reference":
            return self.pointee(self.read(part))
        if _WARP_SIZE.fullmatch(member.name) and isinstance(self.read(part), (str, NoneType)):
            self.store(self.place(part), lanes := self.of_the_device(member.name, None))
            return part if isinstance(part, Named) else lanes
        return part

    def _on_ArraySubscriptExpr(self, node: Node, base: Node, index: Node) -> Value:
        return self.pointee(self.value(base), self.value(index))

    def _on_InitListExpr(self, node: Node, *items: Node) -> Value:
        type = self.types.of(node)
        if type.kind not in ("array", "record"):
            return self.value(items[0]) if items else 0
        if len(items) > _LONGEST_TABLE:
            return None
        is_table = type.kind == "array" or _is_container(type.declaration)
        if type.kind == "record" and is_table and [e.kind for e in items] == ["InitListExpr"]:
            return self.value(items[0])
        fields = [] if is_table else self.unit.tree.fields(type.raw)
        steps: list[Term] = [f".{each.name}" for each in fields] or list(range(len(items)))
        parts = {} if is_table else self._defaults(type)
        for step, item in zip(steps, items, strict=False):
            if designator := item.child("MemberRef"):
                step, item = f".{designator.name}", item.operands[-1]
            parts[step] = self.value(item)
        return Record(parts, 0)

    def _defaults(self, type: CxxType) -> dict[Term, Value]:
        """Of the fields that are declared with a value, its bases' too."""
        parts: dict[Term, Value] = {}
        if type.kind == "record" and not type.declaration.in_prelude:
            for base in (e for e in type.declaration.children if e.kind == BASE):
                parts |= self._defaults(self.types.of(base))
            fields = filter(_has_default, self.unit.tree.fields(type.raw))
            parts |= {f".{each.name}": self.value(each.operands[-1]) for each in fields}
        return parts

    def _on_LambdaExpr(self, node: Node, *_: Node) -> Value:
        self.made_lambda(node)

    def _on_ConditionalOperator(self, node: Node, test: Node, a: Node, b: Node) -> Value:
        return self.branch(self.test(test), lambda: self.value(a), lambda: self.value(b))

    def _on_UnaryOperator(self, node: Node, operand: Node) -> Value:
        op, result = node.operator, self.lower(operand)
        if op == "&":
            return result.place if isinstance(result, Named) else result
        value = self.read(result)
        if op == "*":
            return self.pointee(value)
        if op[-2:] in ("++", "--"):
            self.store(self.place(result), apply(op[-1], value, 1))
            return value if op.startswith("post") else result
        if op in ("-", "~", "!"):
            value = apply(op, 0, value) if op == "-" else apply(op, value)
        return self.converted(value, self.types.of(node), self.types.of(node))

    def _on_BinaryOperator(self, node: Node, left: Node, right: Node) -> Value:
        op, type = node.operator, self.types.of(node)
        if op in ("&&", "||"):
            first = self.test(left)
            return first if first == int(op == "||") else apply(op, first, self.test(right))
        target, value = self.lower(left), self.value(right)
        if op == ",":
            return value
        is_assignment = op not in OPERATORS
        if op != "=":
            op = op[:-1] if is_assignment else op
            value = apply(op, self.read(target), value) if op in OPERATORS else None
            value = self.converted(value, type, self.types.of(right) if is_assignment else type)
        if is_assignment:
            self.store(self.place(target), value)
        return target if is_assignment else value

    _on_CompoundAssignOperator = _on_BinaryOperator

    def _broken(self, node: Node) -> Value:
        """Clang keeps the parts of what it cannot resolve, such as a call of an unknown name."""
        first, *rest = node.operands
        if first.kind != "DeclRefExpr" or self.types.of(first).kind != "other":
            return self._cast(node, first) if not rest else self._library("", node, node.operands)
        if not rest:
            return self.lower(first)
        file, _, _, start = first.spelled
        name = re.match(rb"\w*", self.unit.code(file)[start : start + 80] if file else b"")
        if name and b"launch" in name[0].lower() and not LAUNCHERS.fullmatch(name[0].decode()):
            return self._launch_by_shape(node, rest)
        return self._library(name[0].decode() if name else "", node, rest)

    def _on_CallExpr(self, node: Node, *operands: Node) -> Value:
        before = len(self.met)
        result = self._call(node, operands)
        named = operands[0].referenced if operands and not node.name else node
        if len(self.met) == before and self.is_live and named and "launch" in named.name.lower():
            self._launch_by_shape(node, node.parameters)
        return result

    def _launch_by_shape(self, node: Node, given: Sequence[Node]) -> None:
        """An unreadable launcher takes a kernel, a grid, a block, and last the arguments."""
        kernel, *values = [self.value(each) for each in given] or [None]
        function = next((each for each in subterms(kernel) if isinstance(each, Function)), None)
        if function and (extra := len(values) - len(parameters_of(function.definition))) > 0:
            sizes = values[:extra]
            if isinstance(sizes[0], Record) and ".x" not in sizes[0].parts:
                sizes = list(sizes[0].parts.values())
            grid, block, shared, *_ = [*sizes, None, None]
            self._launch(node, kernel, grid, block, shared, values[extra:])

    def _call(self, node: Node, operands: Sequence[Node]) -> Value:
        callee, given = node.referenced, node.parameters
        sizes = operands[1].bare() if len(operands) > 1 else None
        if sizes and sizes.kind == "CallExpr" and sizes.name in CONFIGURE:
            kernel, named = self.value(operands[0]), operands[0].bare().referenced
            given_sizes = self._arguments(sizes.referenced, sizes.parameters, False)
            grid, block, shared, *_ = *given_sizes, 0, 0, 0
            arguments = self._arguments(named, operands[2:], False)
            return self._launch(node, kernel, grid, block, shared, arguments)
        this, type = None, self.types.of(node)
        numbers: Sequence[Term] = ()
        if callee is None and type.kind == "record" and len(operands) == 1:
            return self.value(operands[0])  # an elided copy
        if callee is None or callee.kind not in FUNCTIONS:
            target = self.value(operands[0]) if operands else None
            if not isinstance(target, Function):
                return self._library(node.name, node, given)
            callee, numbers = target.definition, target.numbers
        elif callee.kind == "CXXConstructor":
            if any(map(callee.ask, _COPIES)):
                return self.value(given[0])
            if _is_container(callee.parent):
                table = self.value(given[0]) if given else None
                return table if isinstance(table, Record) else None
            this = self.place(Record(self._defaults(type), self.unknown()))
            if not (callee.definition or callee).body:
                self._spoil(callee, self._arguments(callee, given, True))
                return None if given else self.state.load(this)
        elif callee.kind != "FunctionDecl" and not callee.ask("CXXMethod_isStatic"):
            if len(given) > len(callee.parameters):  # an operator
                this, given = self.place(self.lower(given[0])), given[1:]
            else:
                this = self.place(self._object(next(iter(operands[0].bare().operands), None)))
            if callee.name == "operator=" and self.types.of(given[0]) is type:
                self.store(this, self.value(given[0]))
                return Named(this)
            if callee.name in ("operator[]", "at", "size") and _is_container(callee.parent):
                if given:
                    return Named(this.part(self.value(given[0])))
                table = self.state.load(this)
                is_known = isinstance(table, Record) and table.rest == 0
                return len(table.parts) if is_known else part_of(table, ".size")
        if this is None and (callee.in_prelude or not (callee.definition or callee.template)):
            if callee.name in ("forward", "move") and len(given) == 1:
                return self.lower(given[0])
            if not callee.name.startswith("make_"):
                return self._library(callee.name, node, given, callee)
        arguments, function = self._arguments(callee, given, True), callee.definition or callee
        if self.passes_over(function, arguments, this):
            return None
        if not function.body and function.template:  # one error costs an instance its whole body
            function, numbers = function.template, numbers_of(function)
        if function.kind == "FunctionTemplate":
            self.state.memory.update(zip_longest(number_parameters(function), numbers))
        if not self.follows(function, arguments):
            self._spoil(callee, arguments)
            if this and not callee.ask("CXXMethod_isConst"):
                self.store(this, self.unknown())
            return self.of_the_device(callee.name, self.unknown(callee.name))
        result = self.enter(function, arguments, this)
        if this and callee.kind == "CXXConstructor":
            return self.state.load(this)
        return self.pointee(result) if self.types.result_of(callee).kind == "reference" else result

    def bound(self, declared: Node, node: Node) -> Value:
        """A reference holds an address."""
        if self.types.of(declared).kind == "reference":
            return self.place(self.lower(node))
        return self.value(node)

    def _arguments(self, callee: Node | None, given: Sequence[Node], binds: bool) -> list[Value]:
        declared, values = parameters_of(callee) if callee else [], []
        for index, node in enumerate(given):
            parameter = declared[index] if index < len(declared) else None
            # libclang does not show a default argument in the call.
            if parameter and not node.children and not node.position.file:
                node = parameter.initializer or node
            values.append(self.bound(parameter, node) if parameter and binds else self.value(node))
        return values

    def _spoil(self, callee: Node, arguments: Sequence[Value]) -> None:
        types = [self.types.of(each) for each in callee.parameters]
        for index, value in enumerate(arguments):
            raw = callee.parameters[index].raw_type if index < len(types) else None
            is_written = raw is None or types[index].kind != "reference" or can_write_through(raw)
            if isinstance(value, Place) and is_written:
                self._forget(value)
        self.is_live &= "noreturn" not in callee.printed.partition("{")[0]

    def _forget(self, place: Place) -> None:
        if not (isinstance(place.root, Node) and is_const(place.root.raw_type)):
            whole = Place(place.root, place.path[:-1]) if place.path[-1:] == (0,) else place
            if whole.path or not isinstance(whole.root, str):
                self.store(whole, self.unknown())

    def _library(
        self, name: str, node: Node, given: Sequence[Node], callee: Node | None = None
    ) -> Value:
        """A function that has no body, or no declaration."""
        if _ASSERTS.fullmatch(name) and given:
            return self.resume(self.given(self.test(given[0])))
        is_known = LAUNCHERS.fullmatch(name) or _MATHS.fullmatch(name)
        if callee and not is_known:
            self._spoil(callee, self._arguments(callee, given, True))
        else:
            results = [self.lower(each) for each in given]
            values = [self.read(each) for each in results]
            if maths := _MATHS.fullmatch(name):
                return apply(maths[1], *values) if values else None
            if launcher := LAUNCHERS.fullmatch(name):
                return self._launch_by(launcher, node, values)
            writes = bool(name) and self.callees.may_write(name)
            for result, value in zip(results, values, strict=True):
                if isinstance(value, Place) or (writes and isinstance(result, Named)):
                    self._forget(value if isinstance(value, Place) else result.place)
        self.hands_over(given)
        self.is_live &= not _ENDS.fullmatch(name)
        return self.of_the_device(name, self.unknown(name))

    def _launch_by(self, launcher: re.Match[str], node: Node, values: list[Value]) -> None:
        if launcher["configured"]:
            config, kernel, *arguments = values + [None] * (3 - len(values))
            whole = self.read(self.pointee(config))
            fields = (".gridDim", ".blockDim", ".dynamicSmemBytes")
            grid, block, shared = (part_of(whole, each) for each in fields)
        else:
            kernel, grid, block, table, shared, *_ = values + [0] * 5
            arguments = [table]
        if launcher["configured"] != "Ex":
            rows = (self.pointee(arguments[0], index) for index in range(_LONGEST_TABLE))
            arguments = [self.read(self.pointee(self.read(each))) for each in rows]
        self._launch(node, kernel, grid, block, shared, arguments)

    def _launch(
        self, node: Node, kernel: Value, grid: Value, block: Value, shared: Value, rest: list[Value]
    ) -> None:
        def dims(value: Value) -> tuple[Term, ...]:
            # Where clang gave up on a call, it put in no conversion to `dim3`.
            is_one = isinstance(value, (int, tuple))
            return (value, 1, 1) if is_one else tuple(part_of(value, each) for each in _AXES)

        sizes = dims(grid), dims(block), shared
        self.met.append(Met(node.position, kernel, *sizes, tuple(rest), self.state.guards))


def _is_container(declared: Node | None) -> bool:
    """Its value is a table, as an array's is."""
    return bool(declared and declared.in_prelude and declared.name in _CONTAINERS)


def _has_default(field: Node) -> bool:
    return bool(field.operands) and "=" in field.printed

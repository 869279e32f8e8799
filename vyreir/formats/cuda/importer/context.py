"""What lowering a kernel has in hand, and the ways to ask an expression for its result."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from vyreir.dialect.types import I1, SI32, ValueType
from vyreir.formats.cuda.importer.cursors import Node, Position, Refusal
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.edge_cases import converted
from vyreir.formats.cuda.importer.soundness import Soundness
from vyreir.formats.drafting.draft import NO_ATTRIBUTES, Draft, PastALimit, Value
from vyreir.formats.drafting.flow import Flow
from vyreir.formats.drafting.memory import Cell, Lessons, Memory
from vyreir.formats.drafting.pointers import VOLATILE, Aggregate, Buffer, Place, Pointer, Scalar

if TYPE_CHECKING:
    from vyreir.formats.drafting.addresses import Addresses

Result = Place | Scalar | Aggregate | None
"""libclang does not say whether an expression is an lvalue, so what it gives has to."""

_NAMES_OF_KINDS = {
    "IndirectGotoStmt": "a computed goto",
    **dict.fromkeys(("CaseStmt", "DefaultStmt"), "a case label inside another statement"),
    "CXXNewExpr": "new",
    "CXXDeleteExpr": "delete",
}


def _unsupported(context: Context, node: Node) -> Result:
    raise Refusal(f"{_NAMES_OF_KINDS.get(node.kind, node.kind)} is not supported")


@dataclass
class Frame:
    """One inlined call. `path` numbers the chain of calls that led to it."""

    function: Node
    path: int = 0
    caller: Frame | None = None
    this: Pointer | None = None
    result: Place | None = None
    variables: dict[Node, Place] = field(default_factory=dict)
    unread: dict[Node, Refusal] = field(default_factory=dict)
    """Variables whose declarations were passed over."""
    closures: dict[CxxType, dict[Node, Place]] = field(default_factory=dict)

    def and_callers(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Context:
    def __init__(
        self,
        soundness: Soundness,
        kernel: Node,
        lessons: Lessons,
        rules: Mapping[str, Callable[[Context, Node], Result]],
    ) -> None:
        """`rules` says how to lower each kind of node."""
        self.soundness, self.unit, self.types = soundness, soundness.unit, soundness.unit.types
        self.draft = Draft()
        self.memory = Memory(self.draft, lessons, lambda *parts: self.flow.branch(*parts))
        self.memory.in_the_text = self._in_the_text
        self.flow: Flow = Flow(self.memory)
        self.frame = Frame(kernel)
        self.globals: dict[Node, Place] = {}
        self.launch_vectors: dict[str, list[Value]] = {}
        self.shared_bytes: int | None = None
        self.clock: Value | None = None
        self.distances: dict[tuple[Buffer, Buffer], Value] = {}
        """How many of its elements one global buffer starts after another."""
        self.registers: dict[str, Cell] = {}
        """Those that assembly declares outside braces."""
        self.reads_block_size = False
        self.called = {kernel: None}
        self.recursive_calls = 0
        self.passes_over = False
        """Whether code that is refused becomes an opaque op."""
        self._rules = rules
        self._users_files = (self.unit.main_file, kernel.position.file)
        self._paths = lessons.paths
        self._chains: dict[Hashable, int] = {}
        """For each path, a number that goes by the text alone."""
        self._only_read: Hashable = None

    @property
    def addresses(self) -> Addresses:
        return self.memory.addresses

    def key(self, node: Node) -> tuple[Node, int]:
        """Names a node within one inlined call, alike every time that the call is lowered."""
        return node, self.frame.path

    def path_through(self, call: Hashable) -> int:
        path = self._paths.setdefault((call, self.frame.path), len(self._paths) + 1)
        if path not in self._chains:
            self._chains[path] = hash(self._in_the_text((call, self.frame.path)))
        return path

    def _in_the_text(self, key: Hashable) -> Hashable:
        """Alike in all instances of a template. Two keys may share it, so it serves only hints."""
        if isinstance(key, tuple):
            return tuple(map(self._in_the_text, key))
        return key.spot if isinstance(key, Node) else self._chains.get(key, key)

    def position_of(self, node: Node) -> Position | None:
        """None in a header, whose ops are located where the user's file led to them."""
        return node.position if node.position.file in self._users_files else None

    def aside(self) -> Context:
        """For work that must leave no trace in the kernel."""
        lessons = Lessons(images=self.memory.lessons.images)
        return Context(self.soundness, self.frame.function, lessons, self._rules)

    def lower(self, node: Node, is_used: bool = True) -> Result:
        """Run a statement or an expression. After a refusal, `draft.at` is where it happened."""
        outer, frame = self.draft.at, self.frame
        self.draft.at = self.position_of(node) or outer
        try:
            result = self._rules.get(node.kind, _unsupported)(self, node)
        except Refusal as refusal:
            if not self.may_pass_over(refusal, frame):
                raise
            from vyreir.formats.cuda.importer.unread import pass_over

            self.frame = frame
            result = pass_over(self, node, refusal, is_used)
        if isinstance(result, Place):
            result = self._qualified(result, node)
        self.draft.at = outer
        return result

    def may_pass_over(self, refusal: Refusal, frame: Frame) -> bool:
        """In the prelude it is left to the user's call, which has a name that they know."""
        is_fatal = isinstance(refusal, PastALimit)
        return self.passes_over and not is_fatal and not frame.function.in_prelude

    def _qualified(self, place: Place, node: Node) -> Result:
        """An access is volatile if the expression that names the object has such a type."""
        if node.is_volatile:
            return place._replace(attributes=VOLATILE)
        if place.attributes is not VOLATILE:
            return place
        # An implicit conversion drops the qualifier only by reading, which is an effect.
        if node.kind == "UnexposedExpr" and place.type.kind in ("scalar", "pointer"):
            return self.read(place)
        return place._replace(attributes=NO_ATTRIBUTES)

    def read(self, result: Result) -> Scalar | Aggregate:
        """An array or a function gives a pointer to it, as in C."""
        if isinstance(result, Place):
            if result.type.kind in ("array", "function"):
                return result.pointer
            return self.memory.load(result) if result.held is None else result.held
        if result is None:
            raise Refusal("this expression has no value")
        return result

    def value(self, node: Node) -> Scalar | Aggregate:
        return self.read(self.lower_to_read(node))

    def lower_to_read(self, node: Node) -> Result:
        """For a caller that reads the result at once, so that a copy is as good as the object."""
        whole = node.bare()
        while whole.kind == "MemberRefExpr" and whole.operands:
            if self.types.of(whole).kind == "array":  # reading it gives its address
                break
            whole = whole.operands[0].bare()
        self._only_read = self.key(whole)
        return self.lower(node)

    def is_only_read(self, node: Node) -> bool:
        """Whether `lower_to_read` led here. A rule asks once, before it lowers anything."""
        marked, self._only_read = self._only_read, None
        return marked == self.key(node)

    def number(self, node: Node) -> Value:
        value = self.value(node)
        if not isinstance(value, Value):
            raise Refusal(f"a '{self.types.of(node)}' cannot be used as a number")
        return value

    def pointer(self, node: Node) -> Pointer:
        return self.as_pointer(self.value(node))

    def as_pointer(self, value: Scalar | Aggregate, pointee: CxxType | None = None) -> Pointer:
        """An address that leads into no known buffer gets one of this `pointee`."""
        if isinstance(value, Pointer):
            return value
        if isinstance(value, Value) and value.number == 0:
            return Pointer(None)
        if not isinstance(value, Value):
            raise Refusal("a struct cannot be used as a pointer")
        key, name = (self.draft.at, self.frame.path), f"*{value.name or 'address'}"
        return self.addresses.pointer(value, key, None, name, pointee)

    def condition(self, node: Node) -> Value:
        return self.as_number(self.value(node), I1)

    def as_number(self, value: Scalar | Aggregate, type: ValueType) -> Value:
        if isinstance(value, Value):
            return converted(self.draft, value, type)
        if isinstance(value, list):
            raise Refusal("the numeric value of a struct is not supported")
        if type is not I1:
            return self.draft.cast(self.addresses.of(value), type)
        return self.draft.apply("not", self.memory.is_null(value))

    def convert(self, value: Scalar | Aggregate, type: CxxType) -> Scalar | Aggregate:
        if type.scalar:
            return self.as_number(value, type.scalar)
        if type.kind in ("pointer", "array"):
            return self.as_pointer(value, type.inner)
        if type.kind != "record" or not isinstance(value, list) or len(value) != len(type.leaves):
            raise type.unsupported()
        return value

    def lvalue(self, node: Node) -> Place:
        """An object of the program's own, never a copy of one."""
        result = self.lower(node)
        if not isinstance(result, Place):
            raise Refusal("assigning to this expression, or taking its address, is not supported")
        return result._replace(held=None)

    def materialise(self, result: Result, node: Node) -> Place:
        """The object that `node` gave, or a temporary that holds its value."""
        if isinstance(result, Place) and not result.bits:
            return result._replace(held=None)
        place = self.temporary(node, self.types.of(node))
        self.memory.store(place, self.read(result))
        return place

    def temporary(self, node: Node, type: CxxType) -> Place:
        return self.memory.allocate(("temporary", self.key(node)), "", type.decayed)

    def repeat(self, key: Hashable, start: int, end: int, action: Callable[[Value], None]) -> None:
        """A counted loop that the program does not spell out."""
        draft, memory = self.draft, self.memory
        cell = memory.cell(("counter", key), draft.const(start, SI32))
        counter = partial(memory.number, cell)
        self.flow.loop(
            key,
            lambda: draft.cmp("lt", counter(), draft.const(end, SI32)),
            lambda: action(counter()),
            lambda: memory.set(cell, draft.apply("add", counter(), draft.const(1, SI32))),
            test_first=True,
            counters=lambda: [cell] * (start < end),
        )

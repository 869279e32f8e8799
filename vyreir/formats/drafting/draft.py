"""
A kernel under construction, in a form that is cheap to throw away.

Loops are lowered more than once, and most of what C++ says is dead by the end, so ops are not made
until `emit`. Constants are folded and repeated expressions shared as they arrive.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import gcd
from types import MappingProxyType
from typing import Any, NamedTuple

from xdsl.ir import Attribute

from vyreir.diagnostics.limits import MAX_NESTING, MAX_OPS, TOO_DEEP, TOO_MANY_OPS
from vyreir.dialect.collecting import preorder
from vyreir.dialect.identities import Folder, Term
from vyreir.dialect.literals import Number
from vyreir.dialect.types import I1, ValueType

Attributes = Mapping[str, Attribute]
NO_ATTRIBUTES: Attributes = MappingProxyType({})
_MOST_KNOWN = 256


class Position(NamedTuple):
    """`file` is the reader's handle, 0 for none. Columns and offsets count bytes."""

    file: int
    line: int
    column: int
    offset: int


class Refusal(Exception):
    """Code that cannot be imported faithfully. Whoever catches it knows where the work stood."""

    def __init__(self, message: str, help: str | None = None, at: Position | None = None) -> None:
        super().__init__(message)
        self.message, self.help, self.at = message, help, at


class PastALimit(Refusal):
    """It costs the whole kernel, where another refusal may cost only one expression."""


class Region:
    def __init__(self) -> None:
        self.parameters: list[Value] = []
        self.ops: list[Value] = []
        self.yields: list[Value] = []
        self.is_open = False

    def walk(self) -> Iterator[Value]:
        """Its ops and all those within them, in reading order."""
        for op in self.ops:
            yield from preorder(op, lambda op: [each for inner in op.regions for each in inner.ops])


class Value:
    """An op and its result. `detail` is its number, axis, predicate, buffer or the like."""

    def __init__(
        self, op: str, type: ValueType, args: Sequence[Value] = (), detail: Any = None
    ) -> None:
        self.op, self.type, self.args, self.detail = op, type, list(args), detail
        self.home: Region | None = None
        self.at: Position | None = None
        self.name: str | None = None
        self.is_pure = False
        self.may_wrap = False
        """A signed sum that C++ works out in another type, so that its overflow is defined."""
        self.modulus = 0
        """Of a constant that is made from `blockDim`: nvcc knows it only modulo this."""
        self.attributes = NO_ATTRIBUTES
        self.initial: Value | None = None
        """What a value that a loop carries starts as."""
        self.regions: Sequence[Region] = ()
        self.results: Sequence[Value] = ()

    @property
    def number(self) -> Number | None:
        return self.detail if self.op == "const" else None


class Draft(Folder[Value]):
    def __init__(self) -> None:
        self.region = self.root = Region()
        self.root.is_open = True
        self.at: Position | None = None
        """Where in the user's file the work stands."""
        self.has_branched = False
        """Whether an `if` or a loop has been drafted, so that some threads may have left."""
        self._depth = 0
        self._work = 0
        self._known: dict[Hashable, Value] = {}
        self.pool = {}
        self._launch_consts: dict[Hashable, Value] = {}
        self._guesses: set[Hashable] = set()

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        if self._depth >= MAX_NESTING:
            raise PastALimit(TOO_DEEP)
        outer, was_open = self.region, region.is_open
        self.region, region.is_open = region, True
        self._depth += 1
        try:
            yield region
        finally:
            self.region, region.is_open = outer, was_open
            self._depth -= 1

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Add to the kernel's top level, ahead of whatever is being drafted."""
        region, known = self.region, self._known
        self.region = self.root
        self._known = {}
        try:
            yield
        finally:
            self.region, self._known = region, known

    def forget(self) -> None:
        """Stops sharing earlier values. Call it before ops are put ahead of them."""
        self._known = {}

    def count_work(self) -> None:
        self._work += 1
        if self._work > MAX_OPS:
            raise PastALimit(TOO_MANY_OPS)

    def place(self, value: Value) -> Value:
        value.home = self.region
        self.region.ops.append(value)
        return value

    def effect(
        self,
        op: str,
        args: Sequence[Value] = (),
        detail: Any = None,
        type: ValueType = I1,
        attributes: Attributes = NO_ATTRIBUTES,
    ) -> Value:
        """An op that keeps its place. Without a result, its type means nothing."""
        self.count_work()
        value = Value(op, type, args, detail)
        value.at, value.attributes = self.at, attributes
        return self.place(value)

    def structure(
        self,
        kind: str,
        args: list[Value],
        regions: list[Region],
        like: list[Value],
        attributes: Attributes = NO_ATTRIBUTES,
    ) -> list[Value]:
        """An `if`, `for` or `loop` around filled regions, with results of the types in `like`."""
        op = self.effect(kind, args, attributes=attributes)
        op.regions = regions
        self.has_branched = True
        op.results = [Value("result", each.type, (), (op, i)) for i, each in enumerate(like)]
        for result in op.results:
            result.home = op.home
        for index, parameter in enumerate(regions[0].parameters[kind == "for" :]):
            parameter.detail = (op, index)
        return list(op.results)

    def pure(self, op: str, type: ValueType, *args: Value, detail: Any = None) -> Value:
        key = (op, type, args, detail)
        known = self._known.get(key)
        if known is None or not (known.home and known.home.is_open):
            known = self._known[key] = self.effect(op, args, detail, type)
            known.is_pure = True
        return known

    def intrinsic(self, name: str, args: Sequence[Value], value: Value) -> Value:
        """`value`, which CUDA writes as the call `name(args)`."""
        if value.number is not None:
            return value
        return self.pure("intrinsic", value.type, *args, value, detail=name)

    def guess(self, why: str, help: str | None = None) -> None:
        """The kernel may be audited, but not run or written."""
        if (why, help) not in self._guesses:
            self._guesses.add((why, help))
            with self.at_start():
                self.effect("guess", detail=(why, help))

    def view(self, value: Value) -> Term:
        return Term(value.op, value.type, value.args, value.detail)

    def make(self, term: Term) -> Value:
        op, type, args, detail = term
        if op == "const":
            value = Value(*term)
            value.at = self.at
            return value
        # These two are spelled as C++ would spell them.
        source = args[0].type
        if op == "cast" and type is I1 and source.is_integer:
            return self.cmp("ne", args[0], self.const(0, source))
        has_float = source.is_float or type.is_float
        if op == "bitcast" and source.width == type.width and not has_float:
            return self.cast(args[0], type)
        return self.pure(op, type, *args, detail=detail)

    def launch_const(self, number: int, type: ValueType, modulus: int = 1) -> Value:
        """A constant to us, of which nvcc knows only the low bits. With no modulus it knows all."""
        if not modulus:
            return self.const(number, type)
        key = type.wrap(number), type, gcd(modulus, _MOST_KNOWN)
        if key not in self._launch_consts:
            value = self._launch_consts[key] = self.make(Term("const", type, (), key[0]))
            value.modulus = key[2]
        return self._launch_consts[key]

    def _fold(self, op: str, type: ValueType, args: Sequence[Value], detail: Any = None) -> Value:
        key = detail, op, type, *args
        value = self._known.get(key)
        if value is None or (value.home and not value.home.is_open):
            value = self._known[key] = super()._fold(op, type, args, detail)
        if value.op != "const" or op == "select" or not any(arg.modulus for arg in args):
            return value
        if not type.is_integer or any(arg.number is None for arg in args):
            return value
        return self.launch_const(value.detail, type, _modulus(op, args[0], args[-1]))

    def truth(self, value: bool) -> Value:
        return self.const(value, I1)


def _modulus(op: str, a: Value, b: Value) -> int:
    """What nvcc knows of the result of an op on two constants."""
    if op in ("add", "sub", "neg", "cast", "bitcast"):
        return gcd(a.modulus, b.modulus)
    if op == "mul":
        return gcd(a.modulus * b.detail, b.modulus * a.detail, a.modulus * b.modulus)
    return a.modulus << int(b.detail) % a.type.bits if op == "shl" and not b.modulus else 1

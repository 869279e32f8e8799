"""
The values of host code, and what is known at one point of it.

A number or a pointer is a term of `formats/host.py`. The name of an unknown extends to its parts,
so that `t->ne[0]` is the same unknown each time that it is read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, takewhile
from operator import is_
from typing import Any

from vyreir.formats.cuda.importer.cursors import Node, Position
from vyreir.formats.host import Term, evaluate

Value = Any
"""A term, which may hold a Place or a Function, or else a Record."""

_LARGEST_TERM = 600
_TERMS = (int, float, str, tuple)
_TESTS = ("<", "<=", ">", ">=", "==", "!=", "!", "&&", "||")


@dataclass(frozen=True)
class Place:
    """An object, or as a value its address. The root is a variable, or an unknown pointer."""

    root: Hashable
    path: tuple[Term, ...] = ()

    def part(self, step: Term) -> Place:
        return Place(self.root, (*self.path, step))


@dataclass(frozen=True)
class Function:
    definition: Node
    named_at: Position
    numbers: tuple[Term, ...] = ()
    """Of a template that another template names: the arguments that are not types."""


@dataclass(frozen=True)
class Record:
    """A struct or an array. A step to a part is `.field` or an index."""

    parts: Mapping[Term, Value] = field(hash=False)
    rest: Value = None
    """What has the other parts."""


class _Applied(tuple[Any, ...]):
    """Terms share their parts, so none is measured or hashed twice."""

    size: int
    digest: int
    leaves: frozenset[Value]
    """Those that are not numbers."""

    def __hash__(self) -> int:
        return self.digest


def size_of(term: Term) -> int:
    return term.size if isinstance(term, _Applied) else 1


def leaves_of(term: Value) -> frozenset[Value]:
    """Its unknowns, and the functions and addresses among which it chooses."""
    if isinstance(term, _Applied):
        return term.leaves
    return frozenset(() if is_number(term) else (term,))


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float))


def subterms(term: Term) -> Iterator[Term]:
    pending = [term]
    while pending:
        yield (each := pending.pop())
        pending += each[:0:-1] if isinstance(each, tuple) else ()


def unknowns_in(*terms: Term) -> set[str]:
    return {each for term in terms for each in leaves_of(term) if isinstance(each, str)}


def apply(op: str, *operands: Value) -> Term:
    """Folded where it can be. None if it is too large, or makes no sense."""
    first, last = operands[0], operands[-1]
    if op == "?" and (is_number(first) or operands[1] == last):
        return operands[1] if first else last
    if op in ("&&", "||") and (is_number(first) or is_number(last)):
        known, other = (first, last) if is_number(first) else (last, first)
        return int(op == "||") if bool(known) == (op == "||") else truth(other)
    if op == "!" and isinstance(first, tuple) and first[0] == "!":
        return truth(first[1])
    if all(map(is_number, operands)):
        return evaluate((op, *operands), {})
    if op in ("==", "!=") and last == 0 and isinstance(first, (Place, Function)):
        return int(op == "!=")
    # A choice may be among any values.
    if not all(isinstance(each, _TERMS) for each in (operands[:1] if op == "?" else operands)):
        return None
    term = _Applied((op, *operands))
    term.size, term.digest = 1 + sum(map(size_of, operands)), tuple.__hash__(term)
    term.leaves = frozenset().union(*map(leaves_of, operands))
    return term if term.size <= _LARGEST_TERM else None


def truth(value: Value) -> Term:
    is_test = isinstance(value, tuple) and value[0] in _TESTS
    return value if is_test else apply("!=", value, 0)


class Substitution:
    """It keeps its answers, since terms share their parts."""

    def __init__(self, known: Mapping[Term, Term]) -> None:
        self._known, self._unknowns = dict(known), unknowns_in(*known)

    def __call__(self, term: Value) -> Value:
        if not isinstance(term, _Applied):
            return self._known.get(term, term) if isinstance(term, str) else term
        if self._unknowns.isdisjoint(term.leaves):
            return term
        if (result := self._known.get(term, self)) is self:
            operands = [self(each) for each in term[1:]]
            result = term if all(map(is_, operands, term[1:])) else apply(term[0], *operands)
            self._known[term] = result
        return result


def conjuncts(test: Term) -> list[Term]:
    match test:
        case ("&&", a, b):
            return [*conjuncts(a), *conjuncts(b)]
        case ("!", ("||", a, b)):
            return [*conjuncts(apply("!", a)), *conjuncts(apply("!", b))]
    return [test]


def settled_by(guards: Iterable[Term]) -> dict[Term, Term]:
    """The tests themselves, and what they show to equal a number."""
    return dict(chain.from_iterable(map(_settled_by, guards)))


def _settled_by(test: Term) -> list[tuple[Term, Term]]:
    known: list[tuple[Term, Term]] = []
    for guard in conjuncts(test):
        match guard:
            case ("==", term, int(n)) | ("==", int(n), term) | ("!", ("!=", term, int(n))):
                known.append((term, n))
            case ("!", test):
                known.append((test, 0))
        known.append((guard, 1))
    return known


def under(guards: Iterable[Term], term: Value) -> Value:
    """The term, where the guards hold."""
    leaves = leaves_of(term)
    return Substitution(settled_by(e for e in guards if not leaves.isdisjoint(leaves_of(e))))(term)


def _is_fixed(step: Term) -> bool:
    """A field or a constant index."""
    return isinstance(step, int) or (isinstance(step, str) and step.startswith("."))


def part_of(whole: Value, step: Term) -> Value:
    is_fixed = _is_fixed(step)
    if isinstance(whole, Record):
        if is_fixed:
            return whole.parts[step] if step in whole.parts else part_of(whole.rest, step)
        # One of a table's rows. The last needs no test.
        rows = [(apply("==", step, index), each) for index, each in whole.parts.items()]
        if rows and whole.rest in (None, 0):
            return reduce(lambda rest, row: choice(row[0], row[1], rest), rows[-2::-1], rows[-1][1])
    elif isinstance(whole, str) and is_fixed:
        return whole + (step if isinstance(step, str) else f"[{step}]")
    return 0 if whole == 0 else None


def scalars_of(value: Value) -> list[Value]:
    if not isinstance(value, Record):
        return [value]
    return [each for part in (*value.parts.values(), value.rest) for each in scalars_of(part)]


def mapped(change: Callable[[Value], Value], value: Value) -> Value:
    if not isinstance(value, Record):
        return change(value)
    parts = {step: mapped(change, part) for step, part in value.parts.items()}
    return Record(parts, mapped(change, value.rest))


def part_at(whole: Value, path: str) -> Value:
    """
    >>> part_at(Record({".ne": "t"}), ".ne[2]")
    't[2]'
    """
    steps = re.findall(r"\.[^.\[]+|(?<=\[)\d+", path)
    return reduce(part_of, (int(each) if each.isdecimal() else each for each in steps), whole)


def choice(test: Term, a: Value, b: Value) -> Value:
    if a is b:
        return a
    if not (isinstance(a, Record) or isinstance(b, Record)):
        return apply("?", test, a, b)
    records = [each if isinstance(each, Record) else Record({}, each) for each in (a, b)]
    steps = {**records[0].parts, **records[1].parts}
    parts = {step: choice(test, part_of(a, step), part_of(b, step)) for step in steps}
    return Record(parts, choice(test, records[0].rest, records[1].rest))


def _with_part(whole: Value, path: tuple[Term, ...], value: Value) -> Value:
    if not path:
        return value
    step = path[0]
    if not _is_fixed(step):
        return None
    record = whole if isinstance(whole, Record) else Record({}, whole)
    changed = _with_part(part_of(whole, step), path[1:], value)
    return Record({**record.parts, step: changed}, record.rest)


@dataclass
class State:
    memory: dict[Hashable, Value] = field(default_factory=dict)
    guards: tuple[Term, ...] = ()
    """What held on the way here."""

    def given(self, test: Term) -> State | None:
        """A copy, unless the test fails."""
        if test == 0:
            return None
        return State(dict(self.memory), self.guards + (() if test in (1, None) else (test,)))

    def load(self, place: Place) -> Value:
        start = f"{place.root}*" if isinstance(place.root, str) else None
        return reduce(part_of, place.path, self.memory.get(place.root, start))

    def store(self, place: Place, value: Value) -> None:
        self.memory[place.root] = _with_part(self.load(Place(place.root)), place.path, value)


def joined(states: Iterable[State | None]) -> State | None:
    """Where paths meet, a variable holds a choice among their values."""
    live = [each for each in states if each]
    return reduce(_join, reversed(live)) if live else None


def _join(b: State, a: State) -> State:
    pairs = zip(a.guards, b.guards, strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], pairs))
    own, other = (
        reduce(lambda x, y: apply("&&", x, y), each.guards[shared:], 1) for each in (a, b)
    )
    test = None if is_number(own) else own
    memory = a.memory | b.memory
    for root, value in a.memory.items():
        if memory[root] is not value:
            memory[root] = choice(test, value, b.memory[root])
    either = 1 if apply("!", own) == other else apply("||", own, other)
    return State(memory, a.guards[:shared] + (() if either in (1, None) else (either,)))

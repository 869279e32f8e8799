"""
The identities that hold for every input, and the folding of constants, on any kind of value.

Integers wrap, so the laws of a ring hold for them. Float arithmetic has no identity: even `x + 0.0`
changes -0.0. A product by a power of two stays a product, since `row * 32` reads better than a
shift and every back end's compiler makes the same code of both.

In a row of the table, `x`, `y` and `p` stand for any value, and `c` and `d` for constants. The
operands of a commutative op may come in either order.
"""

from __future__ import annotations

import json
import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from vyreir.dialect.literals import Number, float_from_bits, float_to_bits
from vyreir.dialect.signatures import COMMUTATIVE, ELEMENTWISE, NEGATED
from vyreir.dialect.types import I1, UI32, ValueType, vector_type

V = TypeVar("V")

MODULAR: dict[str, Callable[[int, int], int]] = {
    kind: getattr(operator, f"__{kind}__") for kind in ("add", "sub", "mul", "and", "or", "xor")
}
"""The ops whose result's low bits follow from the low bits of their operands."""


class Term(NamedTuple):
    """An op on values or on other terms. `detail` is its number, predicate or position."""

    op: str
    type: ValueType
    args: Sequence[Any] = ()
    detail: Any = None


def constant(number: int, type: ValueType) -> Term:
    return Term("const", type, (), type.wrap(number))


View = Callable[[Any], Term]
"""Gives the op that made a value."""


class Case(NamedTuple):
    """What a guard is told: the types of the result, the first operand and `x`."""

    type: ValueType
    operand: ValueType
    x: ValueType
    c: int
    d: int
    flush: bool


class Identity(NamedTuple):
    name: str
    pattern: str
    result: str
    guard: Callable[[Case], bool] = lambda case: True


def _is_power_of_two(case: Case) -> bool:
    """Of an unsigned type only, since signed division rounds toward zero and a shift does not."""
    return not case.type.is_signed and case.c.bit_count() == 1


def _is_logical(case: Case) -> bool:
    return case.type is I1


def _loses_nothing(case: Case) -> bool:
    """Whether the result of two casts has nothing that the type between them cannot hold."""
    first, middle, last = case.x, case.operand, case.type
    if first.is_float or not middle.is_integer or last.is_float:
        return False
    keeps_value = middle.minimum <= first.minimum and first.maximum <= middle.maximum
    return keeps_value or (last.is_integer and last.bits <= middle.bits)


def _for(kinds: str, *row: Any) -> list[Identity]:
    """One row for each kind, which stands where the texts have `#`."""
    return [
        Identity(*(text.replace("#", kind) for text in row[:3]), *row[3:]) for kind in kinds.split()
    ]


SHORTENING = (
    *_for("add sub or xor", "#-zero", "#(x, 0)", "x"),
    *_for("mul div", "#-one", "#(x, 1)", "x"),
    *_for("mul and", "#-zero", "#(x, 0)", "0"),
    Identity("rem-one", "rem(x, 1)", "0"),
    Identity("and-ones", "and(x, -1)", "x"),
    Identity("or-ones", "or(x, -1)", "-1"),
    *_for("shl shr rotl rotr", "#-nowhere", "#(x, c)", "x", lambda at: at.c % at.type.bits == 0),
    *_for("and or min max", "#-self", "#(x, x)", "x"),
    *_for("sub xor", "#-self", "#(x, x)", "0"),
    Identity("not-not", "not(not(x))", "x"),
    *(
        Identity(
            f"not-{ours}", f"not({ours}(x, y))", f"{other}(x, y)", lambda at: not at.x.is_float
        )
        for ours, other in NEGATED.items()
    ),
    Identity("select-true", "select(1, x, y)", "x"),
    Identity("select-false", "select(0, x, y)", "y"),
    Identity("select-same", "select(p, x, x)", "x"),
    Identity("else-false", "select(p, x, 0)", "and(p, x)", _is_logical),
    Identity("else-true", "select(p, x, 1)", "or(not(p), x)", _is_logical),
    Identity("then-true", "select(p, 1, x)", "or(p, x)", _is_logical),
    Identity("then-false", "select(p, 0, x)", "and(not(p), x)", _is_logical),
    *_for("cast bitcast", "#-same", "#(x)", "x", lambda at: at.x is at.type),
    Identity("cast-cast", "cast(cast(x))", "cast(x)", _loses_nothing),
    Identity("bitcast-bitcast", "bitcast(bitcast(x))", "bitcast(x)", lambda at: not at.flush),
)
"""These apply wherever a value is made."""

RESHAPING = (
    Identity("div-power-of-two", "div(x, c)", "shr(x, ctz(c))", _is_power_of_two),
    Identity("rem-power-of-two", "rem(x, c)", "and(x, sub(c, 1))", _is_power_of_two),
    *_for("add mul and or xor", "#-twice", "#(#(x, c), d)", "#(x, #(c, d))"),
    Identity("sub-twice", "sub(sub(x, c), d)", "sub(x, add(c, d))"),
    Identity("add-more", "add(sub(x, c), d)", "add(x, sub(d, c))", lambda at: at.d >= at.c),
    Identity("add-less", "add(sub(x, c), d)", "sub(x, sub(c, d))"),
    Identity("sub-more", "sub(add(x, c), d)", "sub(x, sub(d, c))", lambda at: at.d >= at.c),
    Identity("sub-less", "sub(add(x, c), d)", "add(x, sub(c, d))"),
)
"""Importers leave these out, so that a kernel keeps the arithmetic that its author wrote."""

Pattern = int | str | list[Any]


@cache
def parsed(text: str) -> Pattern:
    """
    >>> parsed("and(x, sub(c, -1))")
    ['and', 'x', ['sub', 'c', -1]]
    """
    quoted = re.sub(r"[a-z]+", r'"\g<0>"', text)
    pattern: Pattern = json.loads(re.sub(r'("\w+")\(', r"[\1, ", quoted).replace(")", "]"))
    return pattern


@cache
def _rows(op: str, reshape: bool) -> list[Identity]:
    rows = SHORTENING + RESHAPING if reshape else SHORTENING
    return [row for row in rows if row.pattern.startswith(f"{op}(")]


def may_simplify(op: str, args: Sequence[Any], is_constant: Sequence[bool]) -> bool:
    """A quick test: every law of a binary op needs a constant, or one value on both sides."""
    return bool(args) and (len(args) != 2 or op == "pack" or any(is_constant) or args[0] is args[1])


def simplified(term: Term, view: View, reshape: bool = False, flush: bool = False) -> Any:
    """
    A value or a simpler term that equals `term`, or None.

    `flush` says that the kernel flushes subnormals.
    """
    op, type, args, _ = term
    parts = [view(arg) for arg in args]
    known = [part.op == "const" for part in parts]
    if not may_simplify(op, args, known):
        return None
    if op in ("extract", "pack"):
        return _repacked(term, parts, view)
    if not _is_well_typed(op, type, [part.type for part in parts]):
        return None
    if all(known) and (number := folded(term, parts, flush)) is not None:
        return Term("const", type, (), number)
    if op in ELEMENTWISE and (parts[0].type.is_float or type.width > 1):
        return None
    if op in COMMUTATIVE and parts[0].op == "const":
        args, parts = args[::-1], parts[::-1]
    for row in _rows(op, reshape):
        found: dict[str, Any] = {}
        if _all_match(parsed(row.pattern), args, parts, view, found):
            c, d = (found[name].detail if name in found else 0 for name in "cd")
            if row.guard(Case(type, parts[0].type, view(found["x"]).type, c, d, flush)):
                return _filled(parsed(row.result), type, found)
    return Term(op, type, args) if reshape and args is not term.args else None


def _is_well_typed(op: str, type: ValueType, types: list[ValueType]) -> bool:
    """An importer's mistakes are its input's, and must be left for the verifier to find."""
    if op == "select":
        return types == [I1, type, type]
    if signature := ELEMENTWISE.get(op):
        return types == types[:1] * signature.arity and types[0].kind in signature.domain.kinds
    if op == "bitcast":
        return types[0].bits * types[0].width == type.bits * type.width
    return types[0] is types[1] if op == "cmp" else op == "cast" and types[0].width == type.width


def _all_match(
    pattern: Any, args: Sequence[Any], parts: list[Term], view: View, found: dict[str, Any]
) -> bool:
    for wanted, arg, part in zip(pattern[1:], args, parts, strict=True):
        if isinstance(wanted, list):
            if wanted[0] != (part.detail if part.op == "cmp" else part.op):
                return False
            if not _all_match(wanted, part.args, list(map(view, part.args)), view, found):
                return False
        elif wanted in ("x", "y", "p"):
            if found.setdefault(wanted, arg) is not arg:
                return False
        elif part.op != "const" or (
            isinstance(wanted, int) and part.detail != part.type.wrap(wanted)
        ):
            return False
        elif isinstance(wanted, str):
            found[wanted] = part
    return True


def _filled(pattern: Pattern, type: ValueType, found: dict[str, Any]) -> Any:
    if isinstance(pattern, str):
        return found[pattern]
    if isinstance(pattern, int):
        return constant(pattern, type)
    op, args = pattern[0], [_filled(each, type, found) for each in pattern[1:]]
    term = Term("cmp", type, args, op) if op in NEGATED else Term(op, type, args)
    if all(isinstance(arg, Term) and arg.op == "const" for arg in args):
        return Term("const", type, (), folded(term, args))
    return term


def _repacked(term: Term, parts: list[Term], view: View) -> Any:
    """An element of a pack, or a vector that was only taken apart."""
    if term.op == "extract":
        return parts[0].args[term.detail] if parts[0].op == "pack" else None
    whole = parts[0].args[0] if parts[0].op == "extract" else None
    in_order = all(
        part.op == "extract" and part.args[0] is whole and part.detail == position
        for position, part in enumerate(parts)
    )
    return whole if in_order and view(whole).type is term.type else None


def folded(term: Term, constants: Sequence[Term], flush: bool = False) -> Number | None:
    """
    As the engine would compute it. A result that is a NaN is left to its op, since a Python float
    may not keep its bits.
    """
    op, type, source = term.op, term.type, constants[0].type
    if op == "select" or type.width > 1:
        return None
    if op == "bitcast" or (op == "cast" and source.is_integer and type.is_integer):
        if flush and (source.is_float or type.is_float):
            return None
        bits = bits_of(constants[0].detail, source)
        return float_from_bits(bits % (1 << type.bits), type) if type.is_float else type.wrap(bits)
    if op in MODULAR and not type.is_float:
        # Far quicker than on arrays, and addresses are full of these.
        return type.wrap(MODULAR[op](constants[0].detail, constants[1].detail))
    # A cache would take -0.0 for 0.0.
    compute = _computed.__wrapped__ if source.is_float else _computed
    return compute(op, type, term.detail, flush, source, *(each.detail for each in constants))


@lru_cache(4096)
def _computed(
    op: str, type: ValueType, detail: Any, flush: bool, source: ValueType, *numbers: Number
) -> Number | None:
    import numpy as np

    from vyreir.dialect import arithmetic, semantics

    def settled(array: Any, type: ValueType) -> Any:
        return semantics.flushed(array) if flush and type.is_float else array

    with np.errstate(all="ignore"):
        args = [settled(semantics.uniform(each, source), source) for each in numbers]
        if op == "cast":
            result = settled(semantics.convert(args[0], type), type)
        elif op == "cmp":
            result = arithmetic.COMPARISONS[detail](*args)
        elif semantics.folds_exactly(op):
            result = semantics.elementwise(op, source, flush)(*args)
        else:
            return None
    number: Number = result.item()
    return int(number) if not type.is_float else None if math.isnan(number) else number


def bits_of(number: Number, type: ValueType) -> int:
    """What tells a constant from the others of its type. A signed integer's may be negative."""
    return float_to_bits(float(number), type) if type.is_float else type.wrap(int(number))


class Folder(ABC, Generic[V]):
    """Makes values of some kind: each constant once, and no op where an identity spares it."""

    flush = False
    """As for `simplified`."""
    pool: dict[tuple[int, ValueType], V]

    @abstractmethod
    def view(self, value: V) -> Term: ...

    @abstractmethod
    def make(self, term: Term) -> V:
        """Exactly this op, whose operands are values."""

    def const(self, value: Number, type: ValueType = UI32) -> V:
        bits = bits_of(value, type)
        if (bits, type) not in self.pool:
            exact = float_from_bits(bits, type) if type.is_float else bits
            self.pool[bits, type] = self.make(Term("const", type, (), exact))
        return self.pool[bits, type]

    def value_of(self, term: Term | V) -> V:
        found = self._reduced(term)
        return self.const(found.detail, found.type) if isinstance(found, Term) else found

    def _reduced(self, term: Term | V) -> Term | V:
        """A constant stays a term, so that none is made only to be folded away."""
        if not isinstance(term, Term) or term.op == "const":
            return term
        op, type, args, detail = term
        args = [self._reduced(arg) for arg in args]
        simpler = simplified(Term(op, type, args, detail), self._view, flush=self.flush)
        if simpler is not None:
            return self._reduced(simpler)
        return self.make(Term(op, type, [self.value_of(arg) for arg in args], detail))

    def _view(self, value: Term | V) -> Term:
        return value if isinstance(value, Term) else self.view(value)

    def _fold(self, op: str, type: ValueType, args: Sequence[V], detail: Any = None) -> V:
        return self.value_of(Term(op, type, args, detail))

    def apply(self, kind: str, *args: V) -> V:
        return self._fold(kind, I1 if ELEMENTWISE[kind].is_test else self.view(args[0]).type, args)

    def cmp(self, predicate: str, lhs: V, rhs: V) -> V:
        return self._fold("cmp", I1, (lhs, rhs), predicate)

    def select(self, condition: V, if_true: V, if_false: V) -> V:
        return self._fold("select", self.view(if_true).type, (condition, if_true, if_false))

    def cast(self, value: V, type: ValueType) -> V:
        return value if self.view(value).type is type else self._fold("cast", type, (value,))

    def bitcast(self, value: V, type: ValueType) -> V:
        return value if self.view(value).type is type else self._fold("bitcast", type, (value,))

    def extract(self, vector: V, position: int) -> V:
        """A scalar is its own only element."""
        type = self.view(vector).type
        return self._fold("extract", type.scalar, (vector,), position) if type.width > 1 else vector

    def pack(self, elements: Sequence[V]) -> V:
        """One element stays a scalar."""
        type = vector_type(self.view(elements[0]).type, len(elements))
        return self._fold("pack", type, elements) if type.width > 1 else elements[0]

"""PTX text to a tree, by `grammar/ptx.lark`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, v_args
from lark.exceptions import UnexpectedCharacters, UnexpectedToken

from vyreir.diagnostics.limits import MAX_NESTING, TOO_DEEP
from vyreir.dialect.collecting import preorder
from vyreir.dialect.literals import float_from_bits
from vyreir.dialect.types import F32, F64, SI64, UI64
from vyreir.syntax.grammars import load_parser


class PtxError(Exception):
    """Text that ptxas would reject too. `offset` is where it is, if that is known."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.message, self.offset = message, offset


class Name(NamedTuple):
    """A register, a variable or a label: `%r1`, `!p`, `tile+16`."""

    text: str
    offset: int = 0
    is_negated: bool = False


@dataclass(frozen=True)
class Group:
    """By its `mark`: a vector `{a, b}`, an address `[a]`, two results `a|b`, or a list `(a)`."""

    mark: str
    items: tuple[Operand, ...]


Operand = int | float | Name | Group


class Instruction(NamedTuple):
    words: tuple[str, ...]
    """The opcode, then its modifiers and types."""
    operands: tuple[Operand, ...]
    guard: Name | None
    offset: int

    def __str__(self) -> str:
        return ".".join(self.words)


class Label(NamedTuple):
    name: str
    offset: int


class Directive(NamedTuple):
    """Such as `.loc 1 12 5`, as it was written."""

    text: str
    offset: int


Qualifiers = dict[str, tuple[int, ...]]
"""With their numbers: `.shared .align 16 .b8` has three, and `align` is `(16,)`."""


class Variable(NamedTuple):
    name: str
    copies: int | None
    """`%r<3>` declares `%r0` to `%r2`."""
    extents: tuple[int | None, ...]
    initial: Operand | None
    qualifiers: Qualifiers
    offset: int


class Block(NamedTuple):
    statements: tuple[Statement, ...]
    depth: int

    def walk(self) -> Iterator[Statement]:
        first: Statement = self
        return preorder(first, lambda each: each.statements if isinstance(each, Block) else ())


class Function(NamedTuple):
    name: str
    qualifiers: Qualifiers
    """Among them `entry` or `func`."""
    results: list[Variable]
    parameters: list[Variable]
    body: Block | None
    offset: int


Statement = Instruction | Label | Directive | Variable | Block | Function


def parse(text: str) -> Block:
    """
    >>> [load] = parse("@!p ld.shared.v2.f32 {a, b}, [ %r1 + 2*8 ];").statements
    >>> str(load), load.guard.is_negated, load.operands[1].items[0].offset
    ('ld.shared.v2.f32', True, 16)
    """
    try:
        block: Any = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise PtxError(f"unexpected {error.char!r}", error.pos_in_stream) from None
    except UnexpectedToken as error:
        # A `.section` is one token, so one that is cut short fails at its brace.
        is_unclosed = error.token == "{" and "}" not in text[error.token.start_pos :]
        if error.token.type == "$END" or is_unclosed:
            raise PtxError("it ends in the middle of a statement", len(text)) from None
        first_line = error.token.partition("\n")[0]
        raise PtxError(f"unexpected {first_line[:40]!r}", error.token.start_pos) from None
    assert isinstance(block, Block)
    return block


@cache
def _parser() -> Lark:
    return load_parser("ptx.lark", transformer=_Reader())


def names_in(operand: Operand) -> list[Name]:
    if not isinstance(operand, Group):
        return [operand] if isinstance(operand, Name) else []
    parts = (each for item in operand.items for each in preorder(item, _items_of))
    return [each for each in parts if isinstance(each, Name)]


def _items_of(operand: Operand) -> Sequence[Operand]:
    return operand.items if isinstance(operand, Group) else ()


def _number(token: Token) -> int | float:
    text, prefix = token.removesuffix("U"), token[:2].lower()
    if prefix in ("0f", "0d"):
        return float_from_bits(int(text[2:], 16), F32 if prefix == "0f" else F64)
    if prefix != "0x" and not text.isdigit() and prefix != "0b":
        return float(text)
    try:
        number = int(text, 8 if text.isdigit() and text[0] == "0" else 0)
    except ValueError:
        number = -1
    if not 0 <= number <= UI64.maximum:
        raise PtxError(f"{token[:40]!r} is not a number of 64 bits", token.start_pos)
    return number


_PLAIN = re.compile(r"//.*|(\.loc.*)|(?:@(!?)(\S+)\s+)?(\S+)([^;]*);")
_PLAIN_OPERAND = re.compile(r"\{.*?\}|\[.*?\]|[^\s,;]+")


@lru_cache(1 << 14)
def _plain_operand(text: str) -> Operand:
    """Of the grammar's `PLAIN`."""
    if text[0] == "{":
        return Group("{", tuple(map(_plain_operand, _PLAIN_OPERAND.findall(text[1:-1]))))
    if text[0] == "[":
        name, _, offset = text[1:-1].partition("+")
        return Group("[", (Name(name.strip(), int(offset or 0)),))
    if text[0] == "-":
        return int(text)
    return _number(Token("NUMBER", text)) if text[0].isdigit() else Name(text)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
}
_BY_PRECEDENCE = (("*", "/"), ("+", "-"), ("<<", ">>"), ("&",), ("^",), ("|",))
_PREFIXES: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda a: int(not a),
}


@v_args(inline=True)
class _Reader(Transformer[Token, Any]):
    def block(self, *statements: Statement | list[Statement]) -> Block:
        flat = [one for each in statements for one in (each if isinstance(each, list) else [each])]
        depth = 1 + max((each.depth for each in flat if isinstance(each, Block)), default=0)
        if depth > MAX_NESTING:
            raise PtxError(TOO_DEEP)
        return Block(tuple(flat), depth)

    def start(self, *statements: Statement | list[Statement]) -> Any:
        return self.block(*statements)

    def label(self, name: Token) -> Label:
        return Label(str(name), name.start_pos or 0)

    def directive(self, text: Token) -> Directive:
        return Directive(str(text), text.start_pos or 0)

    def instruction(
        self, guard: Name | None, opcode: Token, more: str, operands: tuple[Operand, ...] | None
    ) -> Instruction:
        words = tuple((opcode + more).split("."))
        return Instruction(words, operands or (), guard, opcode.start_pos or 0)

    def plain(self, text: Token) -> list[Instruction | Directive]:
        start, found = text.start_pos or 0, list[Instruction | Directive]()
        for each in _PLAIN.finditer(text):
            place, negation, name, opcode, rest = each.groups()
            if place:
                found.append(Directive(place, start + each.start()))
            elif opcode:
                words, at = tuple(opcode.split(".")), start + each.start(4)
                operands = tuple(map(_plain_operand, _PLAIN_OPERAND.findall(rest)))
                guard = Name(name, 0, bool(negation)) if name else None
                found.append(Instruction(words, operands, guard, at))
        return found

    def guard(self, predicate: Operand) -> Name:
        if not isinstance(predicate, Name):
            raise PtxError("a guard must be a predicate")
        return predicate

    def modifiers(self, *words: Token) -> str:
        return "".join(words)

    def function(
        self,
        linkage: Qualifiers,
        kind: Token,
        more: Qualifiers,
        results: list[Variable] | None,
        name: Token,
        parameters: list[Variable] | None,
        tuning: Qualifiers,
        body: Block | None = None,
    ) -> Function:
        qualifiers = {**linkage, kind[1:]: (), **more, **tuning}
        at = name.start_pos or 0
        return Function(str(name), qualifiers, results or [], parameters or [], body, at)

    def parameters(self, *variables: Variable | None) -> list[Variable]:
        return [each for each in variables if each]

    def parameter(self, qualifiers: Qualifiers, variable: Variable) -> Variable:
        return variable._replace(qualifiers=qualifiers)

    def variables(self, first: Qualifiers, rest: Qualifiers, *named: Variable) -> list[Variable]:
        return [each._replace(qualifiers=first | rest) for each in named]

    def qualifiers(self, *each: Qualifiers) -> Qualifiers:
        return {word: numbers for one in each for word, numbers in one.items()}

    def qualifier(self, word: Token, *numbers: Token) -> Qualifiers:
        return {word[1:]: tuple(map(self._count, numbers))}

    def declarator(self, name: Token, count: Token | None, *rest: Any) -> Variable:
        return Variable(str(name), self.extent(count), rest[:-1], rest[-1], {}, name.start_pos or 0)

    def extent(self, count: Token | None) -> int | None:
        return None if count is None else self._count(count)

    def _count(self, token: Token) -> int:
        if not isinstance(number := _number(token), int):
            raise PtxError(f"{token[:40]!r} is not a whole number", token.start_pos)
        return number

    def operands(self, *operands: Operand) -> tuple[Operand, ...]:
        return operands

    def vector(self, items: tuple[Operand, ...]) -> Group:
        return Group("{", items)

    def numbers(self, text: Token) -> Group:
        return Group("{", tuple(map(int, text[1:-1].split(","))))

    def address(self, items: tuple[Operand, ...]) -> Group:
        return Group("[", items)

    def group(self, items: Sequence[Operand] | None) -> Operand:
        is_number = items and len(items) == 1 and isinstance(items[0], (int, float))
        return items[0] if items and is_number else Group("(", tuple(items or ()))

    def part_of_address(self, part: Token, whole: Operand) -> Operand:
        """`generic(table)` or `0xFF(table)`, in an initialiser."""
        return Group("(", (Name(str(part)), whole))

    def name(self, name: Token) -> Name:
        return Name(str(name))

    def number(self, token: Token) -> int | float:
        return _number(token)

    def expression(self, *parts: Any) -> Any:
        """Operands, with a sign between each two."""
        for signs in _BY_PRECEDENCE:
            done = [parts[0]]
            for sign, right in zip(parts[1::2], parts[2::2], strict=True):
                done += [self._binary(done.pop(), sign, right)] if sign in signs else [sign, right]
            parts = tuple(done)
        return parts[0]

    def _binary(self, left: Operand, sign: Token, right: Operand) -> Operand:
        if isinstance(left, int) and isinstance(right, int) and (right or sign != "/"):
            return SI64.wrap(_BINARY[sign](left, right))
        if isinstance(left, Name) and isinstance(right, Name) and sign == "|":
            return Group("|", (left, right))
        if isinstance(right, int) and sign in ("+", "-"):
            if isinstance(left, Name):
                return left._replace(offset=_BINARY[sign](left.offset, right))
            if isinstance(left, Group) and left.mark == "(":
                return Group("(", (*left.items, _BINARY[sign](0, right)))
        raise PtxError(f"'{sign}' cannot be worked out here", sign.start_pos)

    def prefixed(self, sign: Token, operand: Operand) -> Operand:
        if isinstance(operand, int) or (isinstance(operand, float) and sign in ("+", "-")):
            number: int | float = _PREFIXES[sign](operand)
            return number
        if isinstance(operand, Name) and sign in ("!", "-"):
            return operand._replace(is_negated=not operand.is_negated)
        raise PtxError(f"'{sign}' cannot be worked out here", sign.start_pos)

"""
MLIR's generic form as a plain tree, with types and attributes left as text.

xDSL's parser is not used: it keeps no positions, and it stops at mlir-opt's trailing location
aliases and at attributes that no kernel needs, such as a semi-affine map in host code.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from xdsl.dialects.builtin import LocationAttr

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.diagnostics.limits import MAX_NESTING, MAX_OPS, TOO_DEEP, TOO_MANY_OPS
from vyreir.dialect.collecting import preorder
from vyreir.dialect.locations import Aliases, first_line, location_attr
from vyreir.dialect.op_rules import Invalid
from vyreir.formats.mlir.parsing.places import read_place
from vyreir.formats.mlir.parsing.text import STRING, end_of_item, entries, items, string

# A kernel's own nesting starts inside a module or two, a gpu.module and a function.
DEEPEST = MAX_NESTING + 4

_VALUE = r"%[\w$.-]+"
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_RESULTS = re.compile(rf"((?:{_VALUE}(?:\s*:\s*[0-9]{{1,6}})?\s*,?\s*)++)=")
_RESULT = re.compile(rf"({_VALUE})(?:\s*:\s*([0-9]+))?")
_HEAD = re.compile(rf"({STRING})\s*\(([^()]*)\)")
_MODULE = re.compile(rf"(?:builtin\.)?module\s*(?:@([\w$.]+|{STRING})\s*)?(?=\{{|attributes)")
_LABEL = re.compile(r"\^[\w$.-]+")
_ARGUMENT = re.compile(rf"({_VALUE})\s*:\s*(.*?)(?:\sloc\s*(\(.*\)))?", re.DOTALL)
_WORD = re.compile(r"!?[\w$.]+")
_ALIAS = re.compile(r"([#!][\w$.-]+)\s*=")
_ALIAS_USE = re.compile(rf"{STRING}|[#!][\w$.-]+")
_LINE_WITH_OP = re.compile(r'(?m)^[ \t]*+((?:%[^=\n]*+=[ \t]*+)?"?[a-z_]\w*+\.[\w.]++"?+(?!\s*=))')
_BLOB = re.compile(rf'(?<![\w$.-])({STRING}|[\w$.-]++)\s*+:\s*+"0x\w{{8}}(\w*+)"')
_RESOURCE = re.compile(rf"dense_resource\s*<\s*({STRING}|[\w$.-]+)\s*>")
_LONGEST_EXPANSION = 4096


class CustomSyntax(Exception):
    """The text is not in generic form; `location` is the first op that is not."""

    def __init__(self, location: Location) -> None:
        self.location = location


@dataclass(slots=True)
class Value:
    name: str
    type: str
    position: Location | None = None
    loc: LocationAttr | None = None
    """A block argument has these two, as an op does."""


@dataclass(slots=True)
class Block:
    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    label: str = ""


@dataclass(slots=True)
class Op:
    name: str
    position: Location
    """Of its name, in the user's text."""
    loc: LocationAttr | None = None
    """The `loc` that the user gave it, if that names a line."""
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    """Properties too, since releases of MLIR differ on which is which."""
    regions: list[list[Block]] = field(default_factory=list)
    successors: Sequence[str] = ()

    @property
    def location(self) -> LocationAttr:
        return self.loc or location_attr(self.position)

    @property
    def where(self) -> Location:
        return (self.loc and first_line(self.loc)) or self.position

    @property
    def symbol(self) -> str:
        """The name that it defines, if it is a function, a global or a module."""
        return string(self.attributes.get("sym_name", ""))

    @property
    def parameter_count(self) -> int:
        """Of a function. Any further arguments of its first block are attributions."""
        signature = self.attributes.get("function_type", "()")
        return len(items(signature[: end_of_item(signature, 1, ")") + 1]))

    def children(self) -> list[Op]:
        return [op for region in self.regions for block in region for op in block.ops]

    def walk(self) -> Iterator[Op]:
        return preorder(self, Op.children)


def parse(source: Source) -> Op:
    """A module that holds the text's ops."""
    # Parsing a million ops takes many seconds, and counting their lines one. It counts custom
    # syntax too, before mlir-opt is troubled with it.
    if source.text.count("\n") >= MAX_OPS:
        lines = _LINE_WITH_OP.finditer(source.text)
        if spare := next(islice(lines, MAX_OPS, None), None):
            raise VyreError.at(source.locate(spare.start(1)), TOO_MANY_OPS)
    return _Parser(source).file()


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source, self.text, self.at = source, source.text, 0
        self.aliases: dict[str, str] = {}
        self.located: list[tuple[Op | Value, str, int]] = []
        self.count = 0
        # Most ops repeat the types and attributes of others.
        self.items, self.entries = lru_cache(items), lru_cache(entries)

    def file(self) -> Op:
        top, places = Block(), Aliases()
        try:
            self.advance(0)
            while self.at < len(self.text) and not self.peek("{-#"):
                if not (alias := self.match(_ALIAS)):
                    top.ops.append(self.op(0))
                elif place := self.place():
                    places.define(alias[1], read_place(place, places))
                else:
                    end = end_of_item(self.text, self.at, "\n")
                    self.aliases[alias[1]] = self.expand(self.text[self.at : end].strip())
                    self.advance(end)
            trailer = self.text[self.at :]
            for holder, place, offset in self.located:
                self.at = offset
                loc = places.resolve(read_place(place, places))
                holder.loc = loc if (line := first_line(loc)) and line.line else None
        except Invalid as fault:
            raise VyreError.at(self.source.locate(self.at), fault.message) from None
        root = Op("builtin.module", self.source.locate(0), regions=[[top]])
        _inline_resources(root, trailer)
        return root

    def advance(self, offset: int) -> None:
        """To the first token from this offset on."""
        space = _SPACE.match(self.text, offset)
        assert space is not None
        self.at = space.end()

    def peek(self, wanted: str) -> bool:
        return self.text.startswith(wanted, self.at)

    def take(self, wanted: str) -> bool:
        if found := self.text.startswith(wanted, self.at):
            self.advance(self.at + len(wanted))
        return found

    def expect(self, wanted: str) -> None:
        if not self.take(wanted):
            raise Invalid(f"expected '{wanted}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.advance(found.end())
        return found

    def bracketed(self, opening: str, closing: str) -> str:
        """The next item, which starts with `opening`, with its brackets."""
        if not self.peek(opening):
            raise Invalid(f"expected '{opening}'")
        start = self.at
        self.at = end = end_of_item(self.text, start + 1, closing)
        self.expect(closing)
        return self.text[start : end + 1]

    def expand(self, text: str) -> str:
        if not self.aliases or len(text) > _LONGEST_EXPANSION:
            return text
        # What is left unexpanded is refused if a kernel needs it.
        expanded = _ALIAS_USE.sub(
            lambda use: self.aliases.get(use[0], use[0])[: _LONGEST_EXPANSION + 1], text
        )
        return expanded if len(expanded) <= _LONGEST_EXPANSION else text

    def place(self) -> str | None:
        return self.bracketed("(", ")") if self.peek("loc(") and self.take("loc") else None

    def dictionary(self) -> dict[str, str]:
        start, text = self.at, self.bracketed("{", "}")
        try:
            return dict(self.entries(self.expand(text)))
        except Invalid as fault:
            raise VyreError.at(self.source.locate(start), fault.message) from None

    def types(self) -> list[str]:
        if self.peek("("):
            return self.items(self.expand(self.bracketed("(", ")")))
        if not (word := self.match(_WORD)):
            raise Invalid("expected a type")
        parameters = self.bracketed("<", ">") if self.peek("<") else ""
        return [self.expand(word[0] + parameters)]

    def op(self, depth: int) -> Op:
        self.count += 1
        if self.count > MAX_OPS or depth > DEEPEST:
            raise Invalid(TOO_DEEP if depth > DEEPEST else TOO_MANY_OPS)
        results = self.match(_RESULTS)
        op = Op("builtin.module", self.source.locate(self.at))
        if head := self.match(_HEAD):
            op.name = string(head[1])
            self.rest_of(op, _RESULT.findall(results[1]) if results else [], head[2], depth)
        elif module := self.match(_MODULE):
            op.attributes = self.dictionary() if self.take("attributes") else {}
            if module[1]:
                op.attributes["sym_name"] = module[1]
            op.regions.append(self.region(depth + 1))
        elif self.match(_WORD):
            raise CustomSyntax(op.position)
        else:
            at_end = self.at == len(self.text)
            raise Invalid("the text ends too early" if at_end else "expected an op")
        start = self.at
        if place := self.place():
            self.located.append((op, place, start))
        return op

    def rest_of(self, op: Op, groups: list[tuple[str, str]], operands: str, depth: int) -> None:
        """From the successors to the types."""
        if self.peek("["):
            op.successors = items(self.bracketed("[", "]"))
        if self.take("<"):
            op.attributes = self.dictionary()
            self.expect(">")
        if self.take("("):
            op.regions.append(self.region(depth + 1))
            while self.take(","):
                op.regions.append(self.region(depth + 1))
            self.expect(")")
        if self.peek("{"):
            op.attributes |= self.dictionary()
        self.expect(":")
        operand_types = self.types()
        self.expect("->")
        result_types = self.types()
        names = [name.removesuffix("#0") for name in items(f"({operands})")]
        counts = [int(count or 1) for _, count in groups]
        if len(names) != len(operand_types) or (groups and sum(counts) != len(result_types)):
            raise VyreError.at(op.position, f"'{op.name}' needs one type for each of its values")
        op.operands = list(map(Value, names, operand_types))
        # `%r:2` defines `%r#0`, which is `%r`, and `%r#1`.
        names = [
            f"{name}#{n}" if n else name
            for (name, _), count in zip(groups, counts, strict=True)
            for n in range(count)
        ]
        op.results = list(map(Value, names or [""] * len(result_types), result_types))

    def region(self, depth: int) -> list[Block]:
        self.expect("{")
        blocks: list[Block] = []
        while not self.take("}"):
            if label := self.match(_LABEL):
                blocks.append(Block(self.arguments() if self.peek("(") else [], [], label[0]))
                self.expect(":")
            else:
                blocks = blocks or [Block()]
                blocks[-1].ops.append(self.op(depth))
        return blocks

    def arguments(self) -> list[Value]:
        at, values = self.at, []
        for text in items(self.bracketed("(", ")")):
            if not (parts := _ARGUMENT.fullmatch(text)):
                raise Invalid("expected a block argument, as in '%x: f32'")
            at = self.text.index(parts[1], at + 1)
            values.append(Value(parts[1], self.expand(parts[2].strip()), self.source.locate(at)))
            if parts[3]:
                self.located.append((values[-1], parts[3], at))
        return values


def _inline_resources(root: Op, trailer: str) -> None:
    """A blob at the end of the file is its alignment, in four bytes, and then the elements."""
    blobs = {string(name): data for name, data in _BLOB.findall(trailer)}
    for op in root.walk() if blobs else ():
        for key, value in op.attributes.items():
            if (use := _RESOURCE.match(value)) and string(use[1]) in blobs:
                op.attributes[key] = f'dense<"0x{blobs[string(use[1])]}">'

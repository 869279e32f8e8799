"""A file's macros and `#if` groups, read from its text, since clang keeps only one branch."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.scanning import MOST_KEPT, blank_comments_and_strings, identifiers

_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w+)((?:\\\r?\n|[^\n])*)\n?", re.MULTILINE)
_DEFINITION = re.compile(rb"\s*([\w$\x80-\xff]+)(\([^)]*\))?")
_DEFINED = re.compile(rb"defined\s*(?:\(\s*\w+\s*\)|\w+)")
_OPENING, _FURTHER = ("if", "ifdef", "ifndef"), ("elif", "elifdef", "elifndef", "else")


class Macro(NamedTuple):
    name: str
    parameters: frozenset[str]
    start: int
    body: int
    end: int


class Branch(NamedTuple):
    """The text from `start` to `end`, which follows the directive at `head`."""

    keyword: str
    condition: bytes
    head: int
    start: int
    end: int

    @property
    def tested(self) -> list[str]:
        return [name for name in names_in(self.condition) if name != "defined"]

    @property
    def needs_a_macro(self) -> bool:
        """As `#ifdef A` does, and `#ifndef A` does not."""
        return bool(self.tested) and "ndef" not in self.keyword and b"!" not in self.condition

    @property
    def compared(self) -> list[str]:
        """The names whose values count, and not only whether they are defined."""
        return names_in(_DEFINED.sub(b"", self.condition)) if self.keyword in ("if", "elif") else []


class Conditional(NamedTuple):
    branches: tuple[Branch, ...]

    @property
    def start(self) -> int:
        return self.branches[0].head

    @property
    def end(self) -> int:
        return self.branches[-1].end

    @property
    def tested(self) -> list[str]:
        return [name for branch in self.branches for name in branch.tested]


def names_in(code: bytes) -> list[str]:
    return [name for name, _ in identifiers(code, 0, len(code))]


@lru_cache(MOST_KEPT)
def directives_of(text: bytes) -> Directives:
    return Directives(text)


class Directives:
    def __init__(self, text: bytes) -> None:
        self.code = blank_comments_and_strings(text)
        """Every branch but those under `#if 0`, with comments and strings made spaces."""
        self.macros: list[Macro] = []
        self.conditionals: list[Conditional] = []
        self.undefined: list[tuple[str, int]] = []
        """The name and offset of each `#undef`."""
        self.packings: list[int] = []
        """The offset of each `#pragma pack`."""
        self._read()
        branches = (branch for each in self.conditionals for branch in each.branches)
        if dead := [each for each in branches if each.condition == b"0" and each.end > each.start]:
            code = bytearray(self.code)
            for branch in dead:
                code[branch.start : branch.end] = b" " * (branch.end - branch.start - 1) + b"\n"
            self.code = bytes(code)
            self._read()
        self.conditionals = [each for each in self.conditionals if not self._is_guard(each)]

    def _read(self) -> None:
        self.macros, self.conditionals, self.undefined, self.packings = [], [], [], []
        nested: list[list[Branch]] = []
        for match in _DIRECTIVE.finditer(self.code):
            keyword = match[1].decode()
            if keyword == "define" and (head := _DEFINITION.match(self.code, *match.span(2))):
                parameters = frozenset(names_in(head[2] or b""))
                for name in names_in(head[1]):
                    self.macros.append(
                        Macro(name, parameters, match.start(), head.end(), match.end(2))
                    )
            if keyword == "undef":
                self.undefined += [(each, match.start()) for each in names_in(match[2])]
            if keyword == "pragma" and names_in(match[2])[:1] == ["pack"]:
                self.packings.append(match.start())
            if keyword in (*_FURTHER, "endif") and nested:
                nested[-1][-1] = nested[-1][-1]._replace(end=match.start())
                if keyword == "endif":
                    self.conditionals.append(Conditional(tuple(nested.pop())))
            if keyword in _OPENING:
                nested.append([])
            if keyword in (*_OPENING, *_FURTHER) and nested:
                nested[-1].append(Branch(keyword, match[2].strip(), *match.span(), match.end()))

    def _is_guard(self, conditional: Conditional) -> bool:
        """Against a second inclusion: it defines the name that it tests, and holds the file."""
        first = conditional.branches[0]
        macro = next((each for each in self.macros if each.start >= first.start), None)
        if macro is None or conditional.tested != [macro.name]:
            return False
        outside = self.code[: conditional.start] + self.code[conditional.end :]
        holds_more = bool(self.code[macro.end : conditional.end].strip())
        return holds_more and not _DIRECTIVE.sub(b"", outside).strip()

    @cached_property
    def offsets(self) -> dict[str, list[int]]:
        """Of each name."""
        return grouped(identifiers(self.code, 0, len(self.code)))

    def around(self, start: int, end: int) -> Iterator[Conditional]:
        """Those that hold some of this text, or that it holds."""
        return (each for first, last, each in self._spans if first <= end and start <= last)

    @cached_property
    def _spans(self) -> list[tuple[int, int, Conditional]]:
        return [(each.start, each.end, each) for each in self.conditionals]

    def macro_at(self, offset: int) -> Macro | None:
        after = bisect_right(self.macros, offset, key=attrgetter("start"))
        return self.macros[after - 1] if after and offset < self.macros[after - 1].end else None

    def statements(self, branch: Branch) -> bytes:
        """What it holds besides directives."""
        return _DIRECTIVE.sub(b"", self.code[branch.start : branch.end]).strip()

"""
Finds the parts of an op in the user's text, and edits them.

The tree says where an op's name stands, and what its operands and types are. The ops that are
edited write those in an order that is known, in both syntaxes, so none needs a parser of its own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from vyreir.diagnostics import Source
from vyreir.dialect.collecting import grouped
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.parsing.text import SKIPPED, end_of_item, integers, is_memref, items
from vyreir.formats.patching import Edit, Obstacle, encoded

T = TypeVar("T")

VALUE = r"%(?:[0-9]+|[A-Za-z$._-][\w$.-]*)(?:#[0-9]+)?"
_TYPE = r"memref\s*<|![\w$.-]+"
_VALUES = re.compile(rf"{SKIPPED}|({VALUE})")
_TYPES = re.compile(rf"{SKIPPED}|(\{{|{_TYPE})")
_DECLARED = re.compile(rf"{SKIPPED}|{VALUE}\s*:\s*({_TYPE})")
_ALIASES = re.compile(rf"{SKIPPED}|(![\w$.-]+)(\s*=\s*)?")
_RESULT = re.compile(rf"({VALUE})(?:\s*:\s*1)?\s*=\s*\Z")
_EXTENTS = re.compile(r"(?<=<)\s*((?:(?:[0-9]+|\?)\s*x\s*)*)")
_LONGEST_NAME = 400


class Replacement(NamedTuple):
    """Offsets count the characters of `Source.text`."""

    start: int
    end: int
    text: str = ""


def respelled(
    type: str, shape: Sequence[int | None], layout: str | None = None, had_layout: bool = False
) -> str:
    """
    >>> respelled("memref<4x?x!float, 3>", (5, None), "strided<[9, 1]>")
    'memref<5x?x!float, strided<[9, 1]>, 3>'
    """
    extents = "".join(f"{'?' if size is None else size}x" for size in shape)
    type = _EXTENTS.sub(
        lambda old: old[0] if "".join(old[0].split()) == extents else extents, type, count=1
    )
    if layout is None:
        return type
    element, *rest = items(type[type.index("<") :])
    return f"memref<{', '.join([element, layout, *rest[had_layout:]])}>"


def unknown_spelling(op: Op) -> Obstacle:
    return Obstacle(f"this '{op.name}' is written in a way that is not known", op.where)


class Spelling:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text

    def start(self, op: Op) -> int:
        return self.source.offset(op.position)

    def is_generic(self, op: Op) -> bool:
        return self.text.startswith('"', self.start(op))

    def is_written_as(self, op: Op, name: str) -> bool:
        """An op that mlir-opt made stands where the op that it was made from does."""
        return self.text.startswith((name, f'"{name}"'), self.start(op))

    def find(self, op: Op, pattern: str, start: int | None = None) -> re.Match[str]:
        """The first match outside strings and comments, whose groups count from 2."""
        matches = re.compile(rf"{SKIPPED}|({pattern})")
        found = matches.finditer(self.text, self.start(op) if start is None else start)
        return self._nth(op, (each for each in found if each[1]), 0)

    def _nth(self, op: Op, found: Iterator[T], position: int) -> T:
        if (wanted := next(islice(found, position, None), None)) is None:
            raise unknown_spelling(op)
        return wanted

    def operand(self, op: Op, position: int) -> Replacement:
        """Where an operand is written, with its present text."""
        names = (each for each in _VALUES.finditer(self.text, self.start(op)) if each[1])
        found = self._nth(op, names, self._written_order(op).index(position))
        return Replacement(*found.span(), found[0])

    def _written_order(self, op: Op) -> list[int]:
        """Of its operands and then its results. Only a copy's custom syntax has another."""
        order = list(range(len(op.operands) + len(op.results)))
        if op.name == "nvgpu.device_async_copy" and not self.is_generic(op):
            _, to, _, source, _ = integers(op.attributes["operandSegmentSizes"])
            order[: to + source + 2] = order[to + 1 : to + source + 2] + order[: to + 1]
        return order

    def result(self, op: Op) -> re.Match[str] | None:
        """From the name of an op's one result to the op's own."""
        start = self.start(op)
        return _RESULT.search(self.text, max(start - _LONGEST_NAME, 0), start)

    def type(self, op: Op, position: int) -> Replacement:
        """Of a memref, whose `position` counts the op's operands and then its results."""
        order, values = self._written_order(op), (*op.operands, *op.results)
        earlier = sum(is_memref(values[n].type) for n in order[: order.index(position)])
        return self.listed_type(op, self.start(op), earlier)

    def listed_type(self, op: Op, start: int, earlier: int = 0) -> Replacement:
        """The next memref type outside braces, after so many others."""

        def types(at: int) -> Iterator[Replacement]:
            while found := _TYPES.search(self.text, at):
                at = found.end()
                if found[1] == "{":
                    at = end_of_item(self.text, at, "}")
                elif found[1] and (type := self._type_at(found.start(), self._aliases)):
                    at = type.end
                    yield type

        return self._nth(op, types(start), earlier)

    def declared_type(self, function: Op, earlier: int) -> Replacement:
        """Of a memref argument or attribution, after so many others."""
        found = (each for each in _DECLARED.finditer(self.text, self.start(function)) if each[1])
        types = (self._type_at(each.start(1), self._aliases) for each in found)
        return self._nth(function, filter(None, types), earlier)

    def _type_at(self, start: int, aliases: Mapping[str, Replacement]) -> Replacement | None:
        """Its text is what any alias stands for."""
        if not (word := re.compile(_TYPE).match(self.text, start)):
            return None
        if word[0].startswith("memref"):
            end = end_of_item(self.text, word.end(), ">") + 1
            return Replacement(start, end, self.text[start:end])
        meant = aliases.get(word[0])
        return meant and Replacement(start, word.end(), meant.text)

    @cached_property
    def _aliases(self) -> dict[str, Replacement]:
        """What stands after the `=` of each alias for a memref."""
        aliases: dict[str, Replacement] = {}
        for found in _ALIASES.finditer(self.text):
            if found[2] and (type := self._type_at(found.end(), aliases)):
                aliases[found[1]] = type
        return aliases

    def numbers(self, op: Op, key: str, numbers: Iterable[int]) -> Replacement:
        """For a list that is all constants, such as `sizes: [4, 8]`."""
        found = self.find(op, rf"\b(?:static_)?{key}\s*[:=]?\s*(?:\[|array<i\d+:\s*)([^]>]*)")
        return Replacement(*found.span(2), ", ".join(map(str, numbers)))

    def before(self, op: Op, new: Sequence[str]) -> Replacement:
        """The new ops get the indentation and the `loc` of this one, which has a memref."""
        start = named.start() if (named := self.result(op)) else self.start(op)
        indent = self.text[self.text.rfind("\n", 0, start) + 1 : start]
        gap = " " if indent.strip() else f"\n{indent}"
        return Replacement(start, start, "".join(each + self._loc(op) + gap for each in new))

    def removal(self, op: Op) -> Replacement | None:
        """Of an op whose text ends in its result's type, unless a comment or a mark is in it."""
        if not (named := self.result(op)):
            return None
        start, end = named.start(), self.type(op, len(op.operands)).end
        if re.search(r"//|(?<!<)\{", self.text[start:end]):
            return None
        if located := re.compile(r"\s*loc\s*\(").match(self.text, end):
            end = end_of_item(self.text, located.end(), ")") + 1
        line, rest = (
            self.text.rfind("\n", 0, start) + 1,
            re.compile(r"[ \t]*\n").match(self.text, end),
        )
        is_alone = rest and not self.text[line:start].strip()
        return Replacement(line, rest.end()) if rest and is_alone else Replacement(start, end)

    def _loc(self, op: Op) -> str:
        after = self.listed_type(op, self.start(op)).end
        found = re.compile(r"[^\n{}/=]*?\s(loc\()").match(self.text, after)
        if not found:
            return ""
        return f" {self.text[found.start(1) : end_of_item(self.text, found.end(), ')') + 1]}"

    def _changes_something(self, replacement: Replacement) -> bool:
        old = self.text[replacement.start : replacement.end]
        meant = self._aliases.get(old) if old.startswith("!") else None
        return replacement.text not in (old, meant and meant.text)

    def edits(self, replacements: Iterable[Replacement]) -> list[Edit]:
        """In bytes. An alias whose uses all change alike is changed where it is defined."""
        changes = filter(self._changes_something, dict.fromkeys(replacements))
        by_old = grouped((self.text[each.start : each.end], each) for each in changes)
        aliased = [name for name in by_old if name.startswith("!")]
        mentions = Counter(each[1] for each in _ALIASES.finditer(self.text)) if aliased else {}
        for name in aliased:
            uses = by_old[name]
            if len(uses) == mentions[name] - 1 and len({each.text for each in uses}) == 1:
                by_old[name] = [self._aliases[name]._replace(text=uses[0].text)]
        edits, done, size = [], 0, 0
        for start, end, new in sorted(chain(*by_old.values()), key=lambda each: each[:2]):
            if start < done:
                raise Obstacle("this text would need two edits", self.source.locate(start))
            first = size + len(encoded(self.text[done:start]))
            done, size = end, first + len(encoded(self.text[start:end]))
            edits.append(Edit(first, size, encoded(new)))
        return edits

"""The text of the files that are patched: where expressions stand, and how to wrap them."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vyreir.diagnostics import Source
from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.cursors import Node, Position, Tree
from vyreir.formats.cuda.importer.directives import Directives, names_in
from vyreir.formats.cuda.importer.mentions import Mentions
from vyreir.formats.cuda.importer.scanning import blank_comments, split
from vyreir.formats.patching import Edit, encoded

# Text that needs no parentheses as an operand of anything, of a product, and of a sum.
SIMPLE = re.compile(rb"[\w.]+")
PRODUCT = re.compile(rb"[\w.\s*]+")
SUM = re.compile(rb"[\w.\s*/%+\-]+")

_SPACE = re.compile(rb"(?:\s|\\\n)*")
_CALL = re.compile(rb"(?:\s|\\\n)*(?:<[^;(){}]*>\s*)?\(")
_LAST_NAME = re.compile(rb"\w*+(?!\s*\()")
_BETWEEN_FILES = b"\n\n;\n"
_ENCLOSED = re.compile(rb"\([^()]*\)|\[[^\[\]]*\]")
_real_paths: WeakKeyDictionary[Tree, dict[int, str]] = WeakKeyDictionary()


class Span(NamedTuple):
    start: int
    end: int


def real_path(tree: Tree, file: int) -> str:
    """The same in every parse, however the file was included."""
    paths = _real_paths.setdefault(tree, {0: ""})
    if file not in paths:
        paths[file] = os.path.realpath(tree.path(file))
    return paths[file]


def is_decimal(text: bytes) -> bool:
    return text.isdigit() and not text.startswith(b"0")


class Code:
    """
    The files that may be edited, end to end, so that one offset names a place in any of them. It
    has every branch of every `#if`, so it is the same in each build.
    """

    def __init__(self, sources: Mapping[str, Source], views: Sequence[Mentions]) -> None:
        """`sources` are by real path, each before those that include it."""
        self._views, self.whole = views, b""
        self.starts: dict[str, int] = {}
        for path, source in sources.items():
            self.starts[path] = len(self.whole)
            self.whole += encoded(source.text) + _BETWEEN_FILES
        self.directives = Directives(self.whole)
        self.bare = self.directives.code
        """Without comments and literals."""
        self._uncommented = blank_comments(self.whole)

    def text(self, span: Span) -> bytes:
        return b" ".join(self._uncommented[span.start : span.end].replace(b"\\\n", b" ").split())

    def trimmed(self, span: Span) -> Span:
        inside = self._uncommented[span.start : span.end]
        return Span(span.end - len(inside.lstrip()), span.start + len(inside.rstrip()))

    def next_token(self, offset: int) -> int:
        space = _SPACE.match(self.bare, offset)
        return space.end() if space else offset

    def enclosed(self, offset: int, brackets: bytes = b"[]") -> Span | None:
        """What the brackets hold that open at the next token."""
        offset = self.next_token(offset)
        is_open = self.bare.startswith(brackets[:1], offset)
        spans = split(self.bare, offset + 1, b"", brackets[1:]) if is_open else []
        return Span(*spans[0]) if spans else None

    def name(self, node: Node) -> Span | None:
        """Of a declaration or a reference, unless a macro pasted it together."""
        at, name = self.offset(node), encoded(node.name)
        if at is None or not self.bare.startswith(name, at):
            return None
        return Span(at, at + len(name))

    def holds(self, node: Node) -> bool:
        return self.offset(node) is not None

    def offset(self, node: Node, at: Position | None = None) -> int | None:
        """Of where it is spelled, or of another place in its parse."""
        at = at or node.spelled
        start = self.starts.get(real_path(node.tree, at.file))
        return None if start is None else start + at.offset

    def extent(self, node: Node) -> Span | None:
        file, start, end = node.extent
        base = self.starts.get(real_path(node.tree, file))
        return None if base is None else Span(base + start, base + end)

    def file_at(self, offset: int) -> tuple[str, int]:
        """Its path, and where it starts."""
        return [each for each in self.starts.items() if each[1] <= offset][-1]

    def by_file(self, edits: Iterable[Edit]) -> dict[str, list[Edit]]:
        """With offsets from the start of each."""
        placed = ((*self.file_at(edit.start), edit) for edit in dict.fromkeys(edits))
        return grouped((path, Edit(a - at, b - at, text)) for path, at, (a, b, text) in placed)

    def bounds(self, declaration: Node) -> list[Span]:
        """Those that follow its name, as in `tile[4][8]` and `(*rows)[8]`."""
        found: list[Span] = []
        if name := self.name(declaration):
            offset = self.next_token(name.end)
            offset += self.bare.startswith(b")", offset)
            while bound := self.enclosed(offset):
                found.append(bound)
                offset = bound.end + 1
        return found

    def subscript(self, node: Node) -> Span | None:
        """What its brackets hold, in a macro's body too. None if a macro takes them apart."""
        base = node.operands[0]
        if (outer := self.extent(node)) and (inner := self.extent(base)):
            found = self.enclosed(inner.end)
            if found and found.end + 1 == outer.end:
                return found
        whole = self.postfix(base)
        return self.enclosed(whole.end) if whole else None

    def arguments(self, callee: Node) -> list[Span]:
        """Of the call that starts with this name."""
        name = self.name(callee)
        opening = name and _CALL.match(self.bare, name.end)
        return [Span(*e) for e in split(self.bare, opening.end(), b",", b")")] if opening else []

    def postfix(self, node: Node) -> Span | None:
        """A name, a subscript or something in parentheses."""
        while node.kind == "UnexposedExpr" and node.operands:
            node = node.operands[0]
        if node.kind == "DeclRefExpr":
            return self.name(node)
        if node.kind == "ParenExpr" and (at := self.offset(node)) is not None:
            inside = self.enclosed(at, b"()")
            return inside and Span(inside.start - 1, inside.end + 1)
        if node.kind == "ArraySubscriptExpr":
            base, inside = self.postfix(node.operands[0]), self.subscript(node)
            if base and inside and self.next_token(base.end) == inside.start - 1:
                return Span(base.start, inside.end + 1)
        return None

    def expression(self, node: Node) -> Span | None:
        """Any other is found only where it starts outside macros, or lies in one argument."""
        if whole := self.postfix(node):
            return whole
        if (extent := self.extent(node)) is None:
            return None
        (start, end), own = extent, node.extent.start
        first = start - own + min((each.position.offset for each in node.walk()), default=own)
        if first == start:
            return Span(start, end)
        # Clang ends it where a macro's name starts, if that is its last token.
        last = _LAST_NAME.match(self.bare, end)
        argument = split(self.bare, first, b",", b")")
        is_inside = last and argument and first < last.end() <= argument[0][1]
        return Span(first, last.end()) if last and is_inside else None

    def key(self, node: Node) -> Hashable:
        """Equal for the nodes that are made from the same text."""
        span = self.subscript(node) if node.kind == "ArraySubscriptExpr" else self.postfix(node)
        at = node.spelled
        return node.kind, span or (real_path(node.tree, at.file), at.offset, node.extent.end)

    def binds(self, text: bytes, pattern: re.Pattern[bytes], at: int) -> bool:
        """Whether the text, standing at `at`, needs no parentheses where `pattern` needs none."""
        macro = self.directives.macro_at(at)
        return self._binds(text, pattern, macro.parameters if macro else frozenset(), frozenset())

    def _binds(
        self, text: bytes, pattern: re.Pattern[bytes], unknown: frozenset[str], open: frozenset[str]
    ) -> bool:
        while (shorter := _ENCLOSED.sub(b" ", text)) != text:
            text = shorter
        for name in set(names_in(text)) - open:
            if name in unknown:
                return False
            for macro, body in (each for view in self._views for each in view.bodies(name)):
                if not self._binds(body, pattern, macro.parameters, open | {name}):
                    return False
        return bool(pattern.fullmatch(text.strip() or b"_"))

    def operand(self, span: Span, pattern: re.Pattern[bytes]) -> bytes:
        """A copy of the text, in parentheses if it needs them."""
        text = self.text(span)
        return text if self.binds(text, pattern, span.start) else b"(%s)" % text

    def wrapped(
        self, span: Span, before: bytes, after: bytes, pattern: re.Pattern[bytes] | None = None
    ) -> list[Edit]:
        """Text on each side of it. With `pattern`, it goes in parentheses if it needs them."""
        if pattern and not self.binds(self.text(span), pattern, span.start):
            before, after = before + b"(", b")" + after
        start, end = self.trimmed(span)
        return [Edit(start, start, before), Edit(end, end, after)]

    def increased(self, span: Span, amount: int) -> list[Edit]:
        """`32` becomes `33`, `N` becomes `N + 1`, and `N + 1` becomes `N + 2`."""
        start, end = self.trimmed(span)
        text = self.bare[start:end]
        last = re.search(rb"(?:^|\+\s*)([1-9]\d*)$", text)
        if last and self.binds(text, SUM, start):
            return [Edit(start + last.start(1), end, b"%d" % (int(last[1]) + amount))]
        is_tight = re.search(rb"\w[-+*]\w", text)
        return self.wrapped(span, b"", (b"+%d" if is_tight else b" + %d") % amount, SUM)

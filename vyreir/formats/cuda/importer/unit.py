"""One file as libclang parsed it: its declarations, its text, and what went wrong."""

from __future__ import annotations

import ctypes
import re
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from clang import cindex

from vyreir.diagnostics import Location, Source, VyreError
from vyreir.diagnostics.limits import TOO_DEEP
from vyreir.diagnostics.paths import shown_header
from vyreir.dialect.collecting import grouped, preorder
from vyreir.formats.cuda.importer.cursors import (
    SCOPES,
    Extent,
    Node,
    Position,
    call,
    extent,
    message_of,
    position,
)
from vyreir.formats.cuda.importer.cxx_types import Types
from vyreir.formats.cuda.importer.parsing import parse
from vyreir.formats.cuda.importer.scanning import blank_comments_and_strings
from vyreir.formats.cuda.importer.stand_ins import is_built_in, is_stand_in, is_standard
from vyreir.formats.options import ReadOptions

MOST_ERRORS = 100_000
_ERROR = 3
# nvcc takes `%laneid` for `%%laneid`, and clang keeps such a statement whole.
_BARE_PERCENT = "invalid % escape in inline assembly string"

_REQUEST = re.compile(r"'(.*)' requested here")


class ClangError(NamedTuple):
    at: Position
    message: str
    instance: str = ""
    """The instance of a template that clang was making, if any."""


class Unit:
    def __init__(
        self, source: Source, options: ReadOptions, appended: str = "", is_host: bool = False
    ) -> None:
        """`appended` is code of ours that follows the user's, to make clang work something out."""
        self.source, self.options = source, options
        self.text = source.text.encode("utf-8", "surrogateescape")
        tail = b"\n\n" + appended.encode("utf-8", "surrogateescape")
        self.tree = parse(source, self.text + tail, options, is_host)
        self.types = Types(self.tree)
        self.main_file, self.path = self.tree.main_file, self.tree.path
        self.contents = self.tree.contents
        self.code = cache(self._code)
        self._shown = cache(lambda file: shown_header(self.path(file), source.name))
        self.errors: list[ClangError] = []
        self.missing_headers: dict[str, Position] = {}
        """The first `#include` of each that is not a standard one."""
        self.skipped_includes: list[tuple[str, Position]] = []
        for file in self.files[1:]:
            options.on_include(self.path(file))
        self._sort_diagnostics(self.tree.translation_unit)

    @cached_property
    def inclusions(self) -> dict[int, list[Position]]:
        """For each header that the user's files include, where they do."""
        nodes = (node for node in self.tree.root.children if node.kind == "inclusion directive")
        own = (node for node in nodes if node.position.file and not node.in_prelude)
        found = grouped((f, n.position) for n in own if (f := call("getIncludedFile", n.cursor)))
        if not self.options.overlay:
            return found
        # A handle stands for a name, and places in a replaced file bear the overlay's.
        return grouped((self.position_at(f, 0).file or f, at) for f in found for at in found[f])

    def order(self, file: int, offset: int) -> list[int]:
        """Sorts places as clang first read them."""
        offsets = [offset]
        while file != self.main_file and file in self.inclusions:
            file, _, _, offset = self.inclusions[file][0]
            offsets.insert(0, offset)
        return offsets

    @cached_property
    def files(self) -> list[int]:
        """The user's files that clang read, the main one first."""
        found = dict.fromkeys([self.main_file, *self.inclusions])
        return [file for file in found if not is_built_in(self.path(file))]

    def _sort_diagnostics(self, parsed: Any) -> None:
        if len(parsed.diagnostics) > MOST_ERRORS:
            first = parsed.diagnostics[0]
            message = f"clang finds more than the limit of {MOST_ERRORS:,} errors in the file"
            advice = f"the first is: {message_of(first)}"
            raise VyreError.at(self.locate(position(first.location)), message, advice)
        instance = ""
        for diagnostic in parsed.diagnostics:
            if diagnostic.severity < _ERROR:
                continue
            notes = ((message_of(n), n) for n in diagnostic.children)
            requests = [(used[1], n) for said, n in notes if (used := _REQUEST.search(said))]
            # Only the first error of an instance says which it is.
            instance = requests[0][0] if requests else instance
            at = position(diagnostic.location)
            message = message_of(diagnostic)
            if missing := re.match(r"'(.*)' file not found(?! with)", message):
                self.skipped_includes.append((missing[1], at))
                if not is_standard(missing[1]):
                    self.missing_headers.setdefault(missing[1], at)
            elif message.startswith("bracket nesting level exceeded"):
                self.errors.append(ClangError(at, TOO_DEEP))
            elif message != _BARE_PERCENT:
                self.errors.append(ClangError(at, message, instance))
                if call("Location_isInSystemHeader", diagnostic.location):
                    self.errors += [
                        ClangError(position(note.location), f"'{used}' is not supported", user)
                        for (used, note), (user, _) in pairwise([*requests, ("", diagnostic)])
                    ]

    @cached_property
    def declarations(self) -> list[Node]:
        """What the user's files declare outside functions and classes."""
        return [
            node
            for outer in self.tree.root.own_children
            for node in preorder(outer, lambda n: n.own_children if n.kind in SCOPES else [])
            if node.kind not in SCOPES
        ]

    @cached_property
    def functions(self) -> list[Node]:
        return [node for node in self.declarations if node.is_function]

    @cached_property
    def kernels(self) -> list[Node]:
        return [node for node in self.functions if node.is_kernel]

    def around(self, file: int, offset: int) -> list[Node]:
        """The declarations that hold this place."""
        return [each for each in self._by_file.get(file, ()) if each.extent.holds(file, offset)]

    @cached_property
    def _by_file(self) -> dict[int, list[Node]]:
        return grouped((each.extent.file, each) for each in self.declarations)

    def declares_at(self, file: int, offset: int) -> bool:
        return bool(self.around(file, offset))

    @cached_property
    def macros(self) -> dict[str, list[Extent]]:
        """Each definition in the user's files."""
        nodes = (node for node in self.tree.root.children if node.kind == "macro definition")
        return grouped((n.name, n.extent) for n in nodes if not n.in_prelude and n.extent.file)

    @cached_property
    def header_macros(self) -> set[str]:
        """Those that `-D`, `--target` or an included header of ours defines."""
        nodes = (node for node in self.tree.root.children if node.kind == "macro definition")
        return {
            node.name
            for node in nodes
            if not node.extent.file
            or (node.in_prelude and is_stand_in(self.path(node.extent.file)))
        }

    @cached_property
    def skipped(self) -> list[Extent]:
        """What `#if` left out."""
        listed = call("getAllSkippedRanges", self.tree.translation_unit)
        found = [extent(listed[0].ranges[index]) for index in range(listed[0].count)]
        call("disposeSourceRangeList", listed)
        return found

    def _code(self, file: int) -> bytes:
        """A file's text, with comments, strings and what `#if` left out made spaces."""
        code = bytearray(blank_comments_and_strings(self.contents(file)))
        for gap in self.skipped:
            if gap.file == file:
                code[gap.start : gap.end] = b" " * (gap.end - gap.start)
        return bytes(code)

    def position_at(self, file: int, offset: int) -> Position:
        handle = cindex.File(ctypes.cast(file, cindex.c_object_p))
        parsed = self.tree.translation_unit
        return position(cindex.SourceLocation.from_offset(parsed, handle, offset))

    def is_appended(self, at: Position) -> bool:
        return at.file == self.main_file and at.offset > len(self.text)

    def locate(self, at: Position) -> Location:
        if not at.file or self.is_appended(at):
            return Location(self.source.name)
        if at.file != self.main_file:
            return Location(self._shown(at.file), at.line, at.column)
        column = at.column
        if not self.source.text.isascii():
            before = self.text[at.offset - column + 1 : at.offset]
            column = len(before.decode("utf-8", "surrogateescape")) + 1
        return Location(self.source.name, at.line + self.source.first_line - 1, column)

"""
Which local variables a host function may change after their declarations.

The tree shows what references and macros do. The text is searched as well, because clang drops
host statements that it cannot understand.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from vyreir.formats.cuda.importer.cursors import FUNCTIONS, Node
from vyreir.formats.cuda.importer.cxx_types import can_write_through, is_const
from vyreir.formats.cuda.importer.unit import Unit

_CHANGE = re.compile(
    rb"(?<![\w\x80-\xff])([\w\x80-\xff]++)"
    rb"(?=\s*+(?:\.\s*[xyz]\s*)?(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--))"
    rb"|(?:(?<!&)&|\+\+|--|>>)\s*+(?=([\w\x80-\xff]+))"
)
_CALL_PART = re.compile(
    rb"(?<=[(,])\s*+(?P<argument>[\w\x80-\xff]++)(?=\s*+(?:\.\s*[xyz]\s*)?[,)])"
    rb"|(?P<callee>[\w\x80-\xff]++)(?:<[^<>();]*+>)?\s*+\(|[\w\x80-\xff]++|[()]"
)
_STANDARD_WRITERS = ("swap", "exchange", "ref", "tie")
_NAME_THE_SAME_OBJECT = ("ParenExpr", "MemberRefExpr", "ConditionalOperator")
_CLASSES = ("StructDecl", "ClassDecl", "ClassTemplate")


def writers_of_arguments(unit: Unit) -> set[str]:
    """The names of the functions that have a parameter of the form `T &`."""
    names, pending = set(_STANDARD_WRITERS), list(unit.declarations)
    while pending:
        node = pending.pop()
        if node.kind in _CLASSES:
            pending += node.children
        elif node.kind in (*FUNCTIONS, "FunctionTemplate") and any(
            each.kind == "ParmDecl" and can_write_through(each.raw_type) for each in node.children
        ):
            names.add(node.name)
    return names


class HostChanges:
    def __init__(self, unit: Unit, function: Node, writers: Callable[[], set[str]]) -> None:
        self._unit, self._function, self._writers = unit, function, writers

    def may_change(self, variable: Node) -> bool:
        if is_const(variable.raw_type):
            return False
        is_in_text = self._last_in_text.get(variable.name, -1) >= variable.extent.end
        return is_in_text or variable in self._exposed

    @cached_property
    def _uses(self) -> list[tuple[Node, Node]]:
        """Each use of a name, with the expression or declaration that takes the object."""
        found, pending = [], [(self._function, self._function)]
        while pending:
            node, taker = pending.pop()
            if node.kind == "DeclRefExpr":
                found.append((node, taker))
            taker = taker if node.kind in _NAME_THE_SAME_OBJECT else node
            pending += [(child, taker) for child in node.children]
        return found

    @cached_property
    def _exposed(self) -> set[Node | None]:
        """Variables that are taken as they are. Reading one, or adding `const`, is a conversion."""
        return {use.referenced for use, taker in self._uses if self._can_write(taker)}

    def _can_write(self, taker: Node) -> bool:
        kind = self._unit.types.of(taker).kind
        is_discarded = kind == "void" and taker.kind.endswith("CastExpr")
        # Where a type is unknown, as in a template, clang has put in no conversions.
        return not (is_discarded or kind == "other" or taker.kind in ("UnexposedExpr", "UnaryExpr"))

    @cached_property
    def _last_in_text(self) -> dict[str, int]:
        """For each name, the last offset at which it is assigned to or handed out."""
        file, start, end = self._function.extent
        code = self._unit.code(file)
        changes = [
            (each.start(), each[1] or each[2]) for each in _CHANGE.finditer(code, start, end)
        ]
        changes += self._handed_to_writers(code, start, end)
        return {_decoded(name): offset for offset, name in sorted(changes)}

    def _handed_to_writers(self, code: bytes, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        read = {
            use.extent.start
            for use, taker in self._uses
            if taker.kind == "UnexposedExpr" and taker.extent.start == use.extent.start
        }
        callees: list[str] = []
        for part in _CALL_PART.finditer(code, start, end):
            if part[0].endswith(b"("):
                callees.append(_decoded(part["callee"] or b""))
            elif part[0] == b")":
                del callees[-1:]
            elif part["argument"] and callees and callees[-1] in self._writers():
                offset = part.start("argument")
                if offset not in read:
                    yield offset, part["argument"]


def _decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")

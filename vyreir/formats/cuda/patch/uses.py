"""
Whether a shared array's layout is the array's own business.

It is if every use names one element by all its subscripts, and nothing reaches a neighbour from
there. Then any one-to-one rearrangement keeps the program's meaning, for every launch.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from vyreir.formats.cuda.importer.cursors import Node, Position
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.importer.objects import is_compiler_written
from vyreir.formats.cuda.importer.unit import Unit, blank_comments_and_strings, identifiers

_TRANSPARENT = ("ParenExpr", "UnexposedExpr")
_STILL_AN_LVALUE = (*_TRANSPARENT, "MemberRefExpr", "ConditionalOperator", "CompoundAssignOperator")
_OPENING = re.compile(rb"\s*\[")
_BRACKET = re.compile(rb"[\[\]]")
_ESCAPES = "a pointer into it escapes"


class Brackets(NamedTuple):
    """The offsets of a `[` and of its `]`."""

    opening: int
    closing: int


class Obstacle(Exception):
    """Why an array cannot be patched."""

    def __init__(self, reason: str, at: Position) -> None:
        self.reason, self.at = reason, at


class Uses(NamedTuple):
    bounds: list[Brackets]
    subscripts: list[list[Brackets]]
    widest: int
    """The most bytes that one use covers, through a cast."""
    not_editable: Obstacle | None
    """Why the subscripts cannot be rewritten, although the declaration can."""


def rank_of(type: CxxType) -> int:
    return 1 + rank_of(type.inner) if type.kind == "array" else 0


class UseFinder:
    def __init__(self, unit: Unit, functions: Iterable[Node]) -> None:
        self.unit, self.types = unit, unit.types
        # With what `#if` left out: another build will see the patched declaration too.
        self.code = blank_comments_and_strings(unit.text)
        self._parents: dict[Node, Node] = {}
        self._uses: dict[Node, list[Node]] = {}
        self._functions = [each for each in dict.fromkeys(functions) if not each.in_prelude]
        for function in self._functions:
            for node in function.walk():
                self._parents.update(dict.fromkeys(node.children, node))
                if node.kind == "DeclRefExpr" and node.referenced:
                    self._uses.setdefault(node.referenced, []).append(node)
        self._seen = {use.position.offset for uses in self._uses.values() for use in uses}

    def find(self, instances: list[Node]) -> Uses:
        """`instances` are one declaration, once for each instance of its template."""
        first = instances[0]
        rank, name = rank_of(self.types.of(first)), first.name
        if first.position.file != self.unit.main_file:
            raise Obstacle("it is declared in another file", first.position)
        if rank == 0:
            raise Obstacle("it is not an array", first.position)
        bounds = self._brackets(name, first.position.offset, rank)
        if bounds is None:
            raise Obstacle("a macro or a typedef is in the way of its bounds", first.position)
        subscripts: dict[int, list[Brackets]] = {}
        widest, not_editable = 1, None
        for use in (use for each in instances for use in self._uses.get(each, ())):
            widest = max(widest, self._reach(use, rank))
            in_file = use.position.file == self.unit.main_file
            if in_file and (found := self._brackets(name, use.position.offset, rank)):
                subscripts[use.position.offset] = found
            else:
                not_editable = Obstacle("a macro is in the way of its subscripts", use.position)
        unseen = self._unseen(first, rank)
        return Uses(bounds, list(subscripts.values()), widest, not_editable or unseen)

    def _brackets(self, name: str, offset: int, rank: int) -> list[Brackets] | None:
        if next(identifiers(self.code, offset, len(self.code)), None) != (name, offset):
            return None
        offset += len(name.encode("utf-8", "surrogateescape"))
        found: list[Brackets] = []
        while len(found) < rank and (opening := _OPENING.match(self.code, offset)):
            depth = 0
            for bracket in _BRACKET.finditer(self.code, opening.end() - 1):
                depth += 1 if bracket[0] == b"[" else -1
                offset = bracket.end()
                if depth == 0:
                    break
            found.append(Brackets(opening.end() - 1, offset - 1))
        return found if len(found) == rank else None

    def _unseen(self, declaration: Node, rank: int) -> Obstacle | None:
        """Uses that are in the text and not in the tree, as in a branch that `#if` left out."""
        start = declaration.position.offset
        owners = (
            each.extent for each in self._functions if each.extent.file == self.unit.main_file
        )
        end = min((each.end for each in owners if each.start <= start < each.end), default=None)
        macros = [each for definitions in self.unit.macros.values() for each in definitions]
        found = None
        for name, offset in identifiers(self.code, start + 1, end or len(self.code)):
            if name != declaration.name or offset in self._seen:
                continue
            before = self.code[max(offset - 80, 0) : offset].rstrip()
            if before.endswith((b".", b"->")):
                continue
            if any(m.file == self.unit.main_file and m.start <= offset < m.end for m in macros):
                continue
            at = self.unit.position_at(self.unit.main_file, offset)
            found = Obstacle("it is also used in code that was not imported", at)
            if before.rstrip(b"( ").endswith(b"&") or not self._brackets(name, offset, rank):
                raise found
        return found

    def _above(self, node: Node, through: Iterable[str] = _TRANSPARENT) -> tuple[Node, Node]:
        """The nearest node of another kind, and its child on the way there."""
        while self._parents[node].kind in through:
            node = self._parents[node]
        return self._parents[node], node

    def _element(self, use: Node, rank: int) -> Node:
        node = use
        for _ in range(rank):
            node, child = self._above(node)
            if node.kind == "UnaryExpr":
                raise Obstacle("its size is taken", use.position)
            if node.kind != "ArraySubscriptExpr" or node.operands[0] is not child:
                raise Obstacle(_ESCAPES, use.position)
        return node

    def _reach(self, use: Node, rank: int) -> int:
        """How many bytes the code that gets the element may touch as one; 1 if only the element."""
        escape = Obstacle(_ESCAPES, use.position)
        widest, lvalues, visited = 1, [self._element(use, rank)], set[Node]()
        while lvalues:
            parent, child = self._above(lvalues.pop(), _STILL_AN_LVALUE)
            if parent.kind == "UnaryOperator" and parent.operator == "&":
                size, pointee = self._through_pointer(parent, escape)
                widest = max(widest, size)
                lvalues += [pointee] if pointee else []
            elif parent.kind.endswith("CastExpr") and child.kind != "UnexposedExpr":
                widest = max(widest, self._size(parent, escape))
                lvalues.append(parent)
            elif self._passes_on(parent, child):
                lvalues.append(parent)
            elif self.types.of(child).kind == "pointer" or parent.kind == "CXXConstructor":
                raise escape
            else:
                for reference in self._references_bound(parent, child, escape):
                    if reference not in visited:
                        visited.add(reference)
                        lvalues += self._uses.get(reference, ())
        return widest

    def _passes_on(self, parent: Node, child: Node) -> bool:
        """Whether `parent` may name the same element as `child` does, or a part of it."""
        if parent.kind == "ArraySubscriptExpr":
            return child is parent.operands[0]
        is_operator = parent.kind.endswith(("CastExpr", "Operator"))
        return is_operator and self.types.of(parent) is self.types.of(child)

    def _references_bound(self, parent: Node, child: Node, escape: Obstacle) -> list[Node]:
        """The references that may now name the element."""
        candidates = [parent] if parent.kind == "VarDecl" else []
        if parent.kind == "CallExpr" and (callee := parent.referenced):
            if not callee.in_prelude and not is_compiler_written(callee):
                candidates = (callee.definition or callee).parameters
        elif parent.kind == "ReturnStmt":
            function = parent
            while function in self._parents:
                function = self._parents[function]
            if self.types.result_of(function).kind == "reference":
                raise escape
        elif parent.kind == "InitListExpr" and self.types.of(parent).kind == "record":
            members = self.types.of(parent).parts
            if any(each.kind == "reference" for each in members):
                raise escape
        references = [each for each in candidates if self.types.of(each).kind == "reference"]
        return [each for each in references if self.types.of(each).inner is self.types.of(child)]

    def _through_pointer(self, address: Node, escape: Obstacle) -> tuple[int, Node | None]:
        """The bytes that `&element` is used to touch, and the lvalue that it gives, if any."""
        parent, pointer = self._above(address)
        while parent.kind.endswith("CastExpr"):
            parent, pointer = self._above(parent)
        if parent.kind == "CallExpr" and (callee := parent.referenced):
            if callee.in_prelude and callee.name != "memcpy":
                return self.types.of(pointer).inner.size, None
            raise escape
        is_first = parent.kind == "ArraySubscriptExpr" and (
            parent.operands[1].bare().kind == "IntegerLiteral" and parent.operands[1].constant == 0
        )
        if is_first or (parent.kind == "UnaryOperator" and parent.operator == "*"):
            return self._size(parent, escape), parent
        raise escape

    def _size(self, node: Node, escape: Obstacle) -> int:
        """A type that is aligned to its size stays within any layout that keeps such runs whole."""
        type = self.types.of(node)
        if type.kind == "void":
            return 1
        if not type.is_complete or type.size > type.alignment:
            raise escape
        return type.size

"""What the host code says about a kernel, where it says it with constants."""

from __future__ import annotations

import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vyreir.dialect.ops import Dims
from vyreir.formats.cuda.importer.cursors import Node, Position
from vyreir.formats.cuda.importer.objects import is_construction
from vyreir.formats.cuda.importer.unit import Unit

_CONFIGURE = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}
_DEEPEST = 24


class Launch(NamedTuple):
    kernel: Node
    at: Position
    block: Dims | None
    shared_bytes: int | None


def find_launches(unit: Unit) -> list[Launch]:
    found = []
    marks: dict[int, list[int]] = {}
    for host in unit.declarations:
        file = host.extent.file
        if file and file not in marks:
            marks[file] = [mark.start() for mark in re.finditer(rb"<<<", unit.code(file))]
        for call, configuration in _launches_in(host, marks.get(file, [])):
            folder = _Folder(unit, host)
            _, block, shared, *_ = [*configuration.operands[1:], None, None, None]
            for kernel in _kernels_named(call.operands[0].bare(), host):
                sizes = folder.dims(block) if block else None
                size = folder.integer(shared) if shared else None
                found.append(Launch(kernel, call.position, sizes, size or None))
    return found


def _launches_in(root: Node, marks: list[int]) -> Iterator[tuple[Node, Node]]:
    pending = [root]
    while pending:
        node = pending.pop()
        first = bisect_left(marks, node.extent.start)
        if first == len(marks) or marks[first] >= node.extent.end:
            continue
        second = node.operands[1].bare() if len(node.operands) > 1 else None
        if second and second.kind == "CallExpr" and second.name in _CONFIGURE:
            yield node, second
        else:
            pending += reversed(node.children)


def _kernels_named(callee: Node, host: Node) -> list[Node]:
    """A launch through a function pointer may start any kernel that is assigned to it."""
    target = callee.referenced
    if target is None or target.kind != "VarDecl":
        return [target] if target and target.kind == "FunctionDecl" else []
    sources = [target.initializer] if target.initializer else []
    for node in host.walk():
        is_assignment = node.kind == "BinaryOperator" and node.operator == "="
        if is_assignment and node.operands[0].referenced is target:
            sources.append(node.operands[1])
    named = (use.referenced for each in sources for use in each.walk() if use.kind == "DeclRefExpr")
    return [each for each in named if each and each.kind == "FunctionDecl"]


class _Folder:
    """Folds host expressions through local variables that are never changed."""

    def __init__(self, unit: Unit, host: Node) -> None:
        self.unit, self.host = unit, host

    def dims(self, node: Node, depth: int = 0) -> Dims | None:
        node = node.bare()
        if depth > _DEEPEST:
            return None
        if self.unit.types.of(node).scalar:
            sizes = [self.integer(node, depth + 1)]
        elif node.kind == "DeclRefExpr":
            source = self._unchanged(node)
            return self.dims(source, depth + 1) if source else None
        elif node.kind == "CXXFunctionalCastExpr":
            return self.dims(node.operands[-1], depth + 1)
        elif not is_construction(node):
            return None
        elif len(node.operands) == 1:
            return self.dims(node.operands[0], depth + 1)
        else:
            sizes = [self.integer(operand, depth + 1) for operand in node.operands]
        x, y, z = [*(size or 0 for size in sizes), 1, 1, 1][:3]
        return (x, y, z) if x and y and z else None

    def integer(self, node: Node, depth: int = 0) -> int | None:
        """Only sizes: nothing negative, and nothing large enough to have wrapped."""
        number = self._number(node, depth + 1) if depth <= _DEEPEST else None
        return number if isinstance(number, int) and 0 <= number < 1 << 31 else None

    def _number(self, node: Node, depth: int) -> int | float | None:
        if node.constant is not None or not node.position.file:
            return node.constant
        node = node.bare()
        if node.kind == "DeclRefExpr":
            source = self._unchanged(node)
            return self.integer(source, depth) if source else None
        if node.kind == "MemberRefExpr" and node.name in ("x", "y", "z") and node.operands:
            dims = self.dims(node.operands[0], depth)
            return dims["xyz".index(node.name)] if dims else None
        if node.kind == "BinaryOperator" and node.operator in _OPERATORS:
            left, right = (self.integer(operand, depth + 1) for operand in node.operands)
            if left is not None and right:
                return _OPERATORS[node.operator](left, right)
        return None

    def _unchanged(self, use: Node) -> Node | None:
        """The text decides, because clang drops host statements that it cannot understand."""
        variable = use.referenced
        if variable is None or variable.kind != "VarDecl":
            return None
        file, start, end = self.host.extent
        if variable.extent.file != file or not start <= variable.extent.start < end:
            return variable.initializer if variable.printed.startswith("const") else None
        name = re.escape(variable.name.encode("utf-8", "surrogateescape"))
        changed = rb"\b%s\s*(\.\s*[xyz]\s*)?((?:[-+*/%%|&^]|<<|>>)?=(?!=)|\+\+|--)" % name
        exposed = rb"(?:(?<!&)&|\+\+|--|>>)\s*%s\b" % name
        code = self.unit.code(file)[variable.extent.end : end]
        return None if re.search(changed + b"|" + exposed, code) else variable.initializer

"""How far nvcc unrolls a loop of the source, so that it does the same when that is written back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute

from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.printed import by_statement
from vyreir.formats.drafting.draft import NO_ATTRIBUTES, Attributes

_LOOPS = ("ForStmt", "WhileStmt", "DoStmt")
_LAUNCH_VECTORS = {"threadIdx", "blockIdx", "blockDim", "gridDim"}
_PRAGMA = re.compile(r"(?m)^ *#pragma (no)?unroll(?: ?\((.*)\))? *$")
_PRODUCT = re.compile(r"\d{1,4}U?( \* \d{1,4}U?)?")
_ROLLED = IntegerAttr(1, i64)


def unroll_mark(function: Node, loop: Node) -> Attributes:
    """
    What its pragma asks. With none, a loop that counts by `blockDim` stays rolled: to nvcc that
    was unknown, and we make it a constant.
    """
    mark = _pragma(function, loop)
    if not isinstance(mark, IntegerAttr) and _counts_by_block_size(loop):
        mark = _ROLLED
    return NO_ATTRIBUTES if mark is None else {"unroll": mark}


@by_statement
def _pragma(function: Node, printed: bytes) -> tuple[Iterable[Node], list[Attribute | None]]:
    """libclang shows only that a loop has one."""
    wrapped = (node.children[-1:] for node in function.walk() if node.kind == "UnexposedStmt")
    marks = [_mark(*match.groups()) for match in _PRAGMA.finditer(function.printed)]
    return (node for last in wrapped for node in last if node.kind in _LOOPS), marks


def _mark(negation: str | None, count: str | None) -> Attribute | None:
    if negation:
        return _ROLLED
    if count in (None, "enable"):
        return UnitAttr()
    if count and _PRODUCT.fullmatch(count):
        return IntegerAttr(math.prod(map(int, re.findall(r"\d+", count))), i64)
    return None


def _counts_by_block_size(loop: Node) -> bool:
    """nvcc unrolls a loop that counts by one, whatever its bounds."""
    header = loop.children[1:] if loop.kind == "DoStmt" else loop.children[:-1]
    if header and header[-1].kind == "UnaryOperator":
        return False
    pending, seen = list(header), set[Node]()
    while pending:
        names = (node.named for node in pending.pop().walk())
        variables = {each for each in names if each and each.kind == "VarDecl"}
        built_in = {each.name for each in variables if each.in_prelude} & _LAUNCH_VECTORS
        if built_in == {"blockDim"}:
            return True
        if not built_in:
            pending += filter(None, (each.initializer for each in variables - seen))
            seen |= variables
    return False

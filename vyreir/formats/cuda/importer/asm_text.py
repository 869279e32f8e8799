"""The template and the constraints of an `asm` statement. libclang shows only its operands."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.printed import by_statement
from vyreir.formats.cuda.importer.scanning import blank_comments_and_strings

_START = re.compile(rb"(?<![\w$])asm (?:volatile )?\(")
_STRING = rb'"(?:\\.|[^"\\])*"'
_PART = re.compile(rb"(%b)|'(?:\\.|[^'\\])*'|[():]" % _STRING)


class AsmText(NamedTuple):
    template: str
    constraints: list[str]


def asm_text(function: Node, statement: Node) -> AsmText:
    text = _text(function, statement)
    if text is None or len(text.constraints) != len(statement.operands):
        raise Refusal("the text of this assembly cannot be made out")
    return text


@by_statement
def _text(function: Node, printed: bytes) -> tuple[Iterable[Node], list[AsmText]]:
    starts = _START.finditer(blank_comments_and_strings(printed))
    texts = [_read(printed, each.end()) for each in starts]
    return (node for node in function.walk() if node.kind == "GCCAsmStmt"), texts


def _read(printed: bytes, start: int) -> AsmText:
    """Its sections are the template, the outputs, the inputs and the clobbers."""
    strings, section, depth = [], 0, 0
    for part in _PART.finditer(printed, start):
        depth += (part[0] == b"(") - (part[0] == b")")
        if depth < 0:
            break
        section += depth == 0 and part[0] == b":"
        if depth == 0 and part[1] and section < 3:
            strings.append(ast.literal_eval(f"b{part[1].decode()}").decode("utf-8", "replace"))
    return AsmText(strings[0], strings[1:])

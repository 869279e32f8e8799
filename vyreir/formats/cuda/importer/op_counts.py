"""
How large kernels will be, told before any is lowered, since lowering a million ops takes minutes.

An op is reckoned for each statement, operator, subscript and comma, with macros expanded and calls
inlined. Code that turns out to be dead counts too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from vyreir.diagnostics import Location, Source
from vyreir.diagnostics.limits import MAX_OPS
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.scanning import blank_comments_and_strings

DEEPEST_CALL = 64
_OP = re.compile(r"[;,\[]|[-+*/%&|^<>=!~?]+")
_PRAGMA = re.compile(r"^[ \t]*+#[ \t]*pragma(?:\\\r?\n|.)*+", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*+#[ \t]*(\w*)(?:\\\r?\n|.)*+", re.MULTILINE)
_PLAIN_KERNEL = re.compile(
    r"(?:\A|[;}])\s*+(?:(?:static|extern)\s++)?__global__\s++void\s++(\w++)\s*+\([^(){};]*+\)\s*+\{"
)
_BRACKET = re.compile(r"[(){}]")


def first_past_the_limit(kernels: Sequence[Node]) -> Node | None:
    """The kernel that takes their total over the limit on ops."""
    # The first measure needs no walk of the tree, which for a huge kernel is itself slow.
    for measure in (_as_written, partial(inlined_size, known={})):
        total = 0
        for kernel in kernels:
            total += measure(kernel)
            if total > MAX_OPS:
                return kernel
    return None


def _as_written(function: Node) -> int:
    return _OP.subn("", function.printed)[1]


def inlined_size(function: Node, known: dict[Node, int], depth: int = 0) -> int:
    """A recursive call counts once: only lowering shows how far it goes."""
    if function not in known and depth <= DEEPEST_CALL:
        size = known[function] = _as_written(function)
        for node in function.walk() if size <= MAX_OPS else ():
            callee = node.referenced if node.kind == "CallExpr" else None
            if callee and callee.definition and callee.definition.body:
                size += 1 + inlined_size(callee.definition, known, depth + 1)
                if size > MAX_OPS:
                    break
        known[function] = size
    return known.get(function, 0)


def past_the_limit_as_typed(source: Source, wanted: Sequence[str]) -> Location | None:
    """
    The kernel that takes the total over the limit, told before clang spends seconds on the file.
    Only what is surely code of a chosen kernel counts, so None proves nothing.
    """
    if len(source.text) <= MAX_OPS or 'R"' in source.text:  # a raw string could hold anything
        return None
    text = source.text.encode("utf-8", "surrogateescape")
    code = blank_comments_and_strings(text).decode("latin-1")
    total = 0
    for start, piece in _unconditional(_PRAGMA.sub(lambda line: " " * len(line[0]), code)):
        end = 0
        while head := _PLAIN_KERNEL.search(piece, end):
            size, end = _body(piece, head.end())
            total += size if not wanted or head[1] in wanted else 0
            if total > MAX_OPS:
                before = text[: start + head.start(1)].decode("utf-8", "surrogateescape")
                return source.locate(len(before))
    return None


def _unconditional(code: str) -> Iterator[tuple[int, str]]:
    """The stretches between directives that no `#if` governs, with their offsets."""
    start = depth = 0
    for directive in _DIRECTIVE.finditer(code):
        if depth == 0:
            yield start, code[start : directive.start()]
        depth += directive[1].startswith("if") - (directive[1] == "endif")
        start = directive.end()
    if depth == 0:
        yield start, code[start:]


def _body(code: str, start: int) -> tuple[int, int]:
    """Its ops outside parentheses, whose contents a macro may drop, and its closing brace."""
    braces, parentheses, outside = 1, 0, []
    for bracket in _BRACKET.finditer(code, start):
        if parentheses == 0:
            outside.append(code[start : bracket.end()])
        start = bracket.end()
        parentheses += (bracket[0] == "(") - (bracket[0] == ")")
        braces += (bracket[0] == "{") - (bracket[0] == "}")
        if braces == 0:
            # Clang prints `* *` as one operator.
            return _OP.subn("", "".join(outside).replace(" ", ""), MAX_OPS + 1)[1], bracket.start()
    return 0, len(code)

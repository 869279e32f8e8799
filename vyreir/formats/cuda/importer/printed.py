"""
What libclang does not show of a statement, read from clang's own printing of its function.

The tokens mislead inside macros, while the printing has them expanded, and its statements come in
the order of the tree's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

from vyreir.formats.cuda.importer.cursors import Node, Refusal
from vyreir.formats.cuda.importer.scanning import blank_comments_and_strings, split

T = TypeVar("T")

_WITH_HEADERS = ("ForStmt", "CXXForRangeStmt", "IfStmt", "SwitchStmt")
_KEYWORD = re.compile(rb"(?<![\w$])(?:for|if|if constexpr|switch) \(")


def by_statement(
    read: Callable[[Node, bytes], tuple[Iterable[Node], list[T]]],
) -> Callable[[Node, Node], T | None]:
    """
    `read` takes a function and its printing, and gives some of its statements and what is printed
    of each. The result looks up a statement of a function, and gives None if they do not pair up.
    """
    known: WeakKeyDictionary[Node, dict[int, T]] = WeakKeyDictionary()

    def look_up(function: Node, statement: Node) -> T | None:
        if function not in known:
            statements, texts = read(function, function.printed.encode("utf-8", "surrogateescape"))
            keys = dict.fromkeys(each.statement_id for each in statements)
            known[function] = dict(zip(keys, texts, strict=True)) if len(keys) == len(texts) else {}
        return known[function].get(statement.statement_id)

    return look_up


def header_parts(function: Node, statement: Node) -> list[bool]:
    """
    For each part between the semicolons of a `for`, `if` or `switch`, whether it is there. libclang
    leaves absent parts out, so `for (a;;)`, `for (;a;)` and `for (;;a)` look alike.
    """
    if (parts := _header(function, statement)) is None:
        raise Refusal("the header of this statement cannot be made out")
    return parts


@by_statement
def _header(function: Node, printed: bytes) -> tuple[Iterable[Node], list[list[bool]]]:
    code = blank_comments_and_strings(printed)
    spans = (split(code, match.end(), b";", b")") for match in _KEYWORD.finditer(code))
    headers = [[bool(code[start:end].strip()) for start, end in each] for each in spans]
    return (node for node in function.walk() if node.kind in _WITH_HEADERS), headers

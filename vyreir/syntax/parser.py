"""Runs Lark's LALR parser over a source, and words its complaints."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, Never

from lark import Lark
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer as LarkLexer
from lark.parsers.lalr_interactive_parser import InteractiveParser
from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Source, VyreError
from vyreir.diagnostics.limits import MAX_OPS, TOO_MANY_OPS
from vyreir.dialect.ops import OP_NAMES
from vyreir.syntax.complaints import syntax_error
from vyreir.syntax.lexer import END, Lexer
from vyreir.syntax.reader import OpReader, unknown_op

# Lark binds the reader's methods when it is made, so one text is read at a time.
_one_at_a_time = threading.Lock()


def parse(source: Source) -> ModuleOp:
    """The verified module in `source`."""
    _refuse_too_many_ops(source)
    with _one_at_a_time:
        parser, lexer, reader = _machinery()
        reader.begin(source)
        state = parser.parse_interactive("")
        feed: Callable[[Any, bool], object] = state.parser_state.feed_token
        previous = None
        for token in lexer.tokens(source.text):
            kind = token.type
            # Only an attribute's name, such as `vyre.coalesce`, may look like an unknown op.
            if kind == "ELEMENTWISE" and token not in OP_NAMES and not _names_attribute(state):
                raise unknown_op(token, source.locate(token.start))
            try:
                feed(token, kind == END)
            except UnexpectedToken as error:
                raise syntax_error(source, lexer, previous, token, error.expected) from None
            previous = token
        return reader.finish()


def _refuse_too_many_ops(source: Source) -> None:
    """Building a million ops takes a minute, and counting their names a second."""
    if source.text.count("vyre.") <= MAX_OPS:
        return
    skipped = r'//.*|"(?:[^"\\\n]|\\.)*+"?|[%@#][\w$.]*+'
    names = re.finditer(rf'"(vyre\.\w++)"(?=\s*+\()|(vyre\.\w++)|{skipped}', source.text)
    found = (name for name in names if name.lastindex and name[name.lastindex] in OP_NAMES)
    if spare := next(islice(found, MAX_OPS, None), None):
        raise VyreError.at(source.locate(spare.start()), TOO_MANY_OPS)


def _names_attribute(state: InteractiveParser) -> bool:
    return "SLOT" in state.choices()


@cache
def _machinery() -> tuple[Lark, Lexer, OpReader]:
    package = os.path.dirname(os.path.dirname(__file__))
    # A wheel has the grammar inside the package, and a checkout beside it.
    places = (os.path.join(package, up, "grammar", "vyre.lark") for up in (os.pardir, os.curdir))
    with open([*filter(os.path.exists, places)][-1], encoding="utf-8") as file:
        grammar = file.read()
    reader = OpReader()
    parser = Lark(grammar, parser="lalr", lexer=_NoLexer, transformer=reader, cache=_cache_file())
    return parser, Lexer(parser), reader


class _NoLexer(LarkLexer):
    """Keeps Lark from compiling a lexer that `parse` would never use."""

    __future_interface__ = 2

    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, lexer_state: object, parser_state: object) -> Iterator[Never]:
        return iter(())


def _cache_file() -> str | bool:
    """Lark's default is a pickle in the shared temporary folder, where anyone can plant one."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(home, "vyreir")
    if os.path.isabs(folder):
        with suppress(OSError):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            return os.path.join(folder, "grammar.cache")
    return False

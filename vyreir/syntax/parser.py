"""Runs Lark's LALR parser over a source, and words its complaints."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Never

from lark import Lark
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer as LarkLexer
from lark.parsers.lalr_interactive_parser import InteractiveParser
from xdsl.dialects.builtin import ModuleOp

from vyreir.diagnostics import Source, VyreError, did_you_mean, one_of
from vyreir.dialect.ops import OP_NAMES
from vyreir.dialect.types import SCALARS
from vyreir.syntax.lexer import END, STRAY, Lexer, Token
from vyreir.syntax.reader import OpReader, unknown_op

_TERMINAL_WORDS = {
    "VALUE": "a value such as %x",
    "TYPE": "a type",
    "NUMBER": "a number",
    "BOOLEAN": "true or false",
    "STRING": "a string",
    "SYMBOL": "a name such as @main",
    "WORD": "a name",
    "LABEL": "a block label",
    "HASH_NAME": "a name such as #loc",
    END: "the end of the input",
}
_WORD_AFTER = {
    "ID": "an axis (x, y or z)",
    "CMP": "a predicate such as lt",
    "ATOMIC": "an atomic such as add",
    "SUBGROUP_REDUCE": "a reduction such as add",
    "NUMBER": "a memory space such as global",
    "WORD": "an access right such as read_only",
}

# Lark binds the reader's methods when it is made, so one text is read at a time.
_one_at_a_time = threading.Lock()


def parse(source: Source) -> ModuleOp:
    """The verified module in `source`."""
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
                raise _syntax_error(source, lexer, previous, token, error.expected) from None
            previous = token
        return reader.finish()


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


def _syntax_error(
    source: Source, lexer: Lexer, previous: Token | None, token: Token, expected: Collection[str]
) -> VyreError:
    here = source.locate(token.start)
    if token.type == STRAY:
        return VyreError.at(here, *_stray(token, previous))
    if token.type == "WORD" and "KERNEL" in expected:
        if "." in token or source.text[: token.start].rstrip(" \t").endswith(("\n", "=")):
            return unknown_op(token, here)
    elif token.type == "WORD" and "TYPE" in expected and "NUMBER" not in expected:
        return VyreError.at(here, f"unknown type '{token}'", did_you_mean(token, SCALARS))

    spelled = {name: text for text, name in lexer.literals.items()}
    if "KERNEL" in expected:
        wanted = ["'}'" if token.type == END and "RBRACE" in expected else "an op"]
    elif "ITER_ARGS" in expected and "SLOT" in expected:
        wanted = ["an attribute name"]
    else:
        words = dict(_TERMINAL_WORDS)
        if previous is not None:
            words["WORD"] = _WORD_AFTER.get(previous.type, words["WORD"])
        wanted = sorted(words.get(name) or f"'{spelled[name]}'" for name in expected)
        # Attributes may stand almost anywhere, and are seldom what is missing.
        if "':'" in wanted and "'{'" in wanted:
            wanted.remove("'{'")
    found = _TERMINAL_WORDS[END] if token.type == END else f"'{token[:40]}'"
    if previous is not None and (token.type == END or "KERNEL" not in expected):
        after_previous = source.locate(previous.start + len(previous))
        if after_previous.line < here.line:
            # What is missing belongs on the line that stopped short.
            here = after_previous
    keywords = [spelled[name] for name in expected if name in spelled]
    advice = did_you_mean(token, keywords) if token.type == "WORD" else None
    return VyreError.at(here, f"expected {one_of(wanted)}, found {found}", advice)


def _stray(token: Token, previous: Token | None) -> tuple[str, str | None]:
    if token == '"':
        return "this string has no closing quote", None
    if "\udc80" <= token <= "\udcff":
        return f"unexpected byte 0x{ord(token) - 0xDC00:02X}", "save the file as UTF-8"
    shown = f"'{token}'" if token.isascii() and token.isprintable() else f"U+{ord(token):04X}"
    in_name = previous is not None and previous.start + len(previous) == token.start
    if token in "%@" or (in_name and token.isalpha()):
        return f"unexpected character {shown}", "a name has ASCII letters, digits and _ $ . only"
    return f"unexpected character {shown}", None

"""The grammar's terminals as one regular expression, which is twice as fast as Lark's lexer."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lark import Lark

END = "$END"
STRAY = "STRAY"


class Token(str):
    """The text of a token. `type` is what Lark's parser reads."""

    __slots__ = ("start", "type")
    type: str
    start: int


class Lexer:
    def __init__(self, parser: Lark) -> None:
        terminals = sorted(parser.terminals, key=lambda terminal: -terminal.priority)
        ignored = [t.pattern.to_regexp() for t in terminals if t.name in parser.lexer_conf.ignore]
        self.literals = {t.pattern.value: t.name for t in terminals if t.pattern.type == "str"}
        # A keyword is found by the pattern that covers it, and then looked up.
        marks = sorted((text for text in self.literals if not text[0].isalpha()), key=len)[::-1]
        choices = [
            f"(?P<MARK>{'|'.join(map(re.escape, marks))})",
            *(
                f"(?P<{terminal.name}>{terminal.pattern.to_regexp()})"
                for terminal in terminals
                if terminal.pattern.type == "re" and terminal.name not in parser.lexer_conf.ignore
            ),
            f"(?P<{STRAY}>.)",
            r"\Z",
        ]
        self._pattern = re.compile(f"(?:{'|'.join(ignored)})*+(?:{'|'.join(choices)})")

    def tokens(self, text: str) -> Iterator[Token]:
        """The tokens of `text`, and then END."""
        literals = self.literals
        for match in self._pattern.finditer(text):
            kind = match.lastgroup
            if kind is None:
                break
            spelling = match[kind]
            token = Token(spelling)
            token.type = literals.get(spelling, kind)
            token.start = match.start(kind)
            yield token
        last = Token()
        last.type, last.start = END, len(text)
        yield last

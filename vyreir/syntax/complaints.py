"""Puts the parser's complaints in the user's words."""

from __future__ import annotations

from collections import deque
from itertools import takewhile

from lark.exceptions import UnexpectedToken

from vyreir.diagnostics import Source, VyreError, did_you_mean, one_of
from vyreir.dialect.keywords import Reach
from vyreir.dialect.types import SCALARS
from vyreir.syntax.lexer import END, STRAY, Lexer, Token
from vyreir.syntax.reader import unknown_op

_TERMINAL_WORDS = {
    "VALUE": "a value such as %x",
    "TYPE": "a type",
    "NUMBER": "a number",
    "BOOLEAN": "a boolean",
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
    "MMA": "a shape such as m16n8k16",
    "NUMBER": "a memory space such as global",
    "WORD": "an access right such as read_only",
}

_STRAY_ADVICE = {
    ";": "an op needs no semicolon",
    "#": "a comment starts with //",
    "/": "a comment starts with //",
    "'": "a string has double quotes",
}


def syntax_error(source: Source, lexer: Lexer, error: UnexpectedToken) -> VyreError:
    token, expected = error.token, error.expected
    if token.type == END:
        token = Token()
        token.type, token.start = END, len(source.text)
    before = deque(takewhile(lambda each: each.start < token.start, lexer.lex(source.text)), 4)
    previous = max(before, key=lambda each: each.start, default=None)
    here = source.locate(token.start)
    if token.type == STRAY:
        return VyreError.at(here, *_stray(token, previous))
    if token.type == "WORD" and "KERNEL" in expected:
        if "." in token or source.text[: token.start].rstrip(" \t")[-1:] in ("", "\n", "="):
            return unknown_op(token, here)
        if previous is not None and previous.type == "BARRIER":
            message = f"unknown barrier scope '{token}', expected {one_of(tuple(Reach))}"
            return VyreError.at(here, message, did_you_mean(token, tuple(Reach)))
    elif token.type == "WORD" and "TYPE" in expected and "NUMBER" not in expected:
        return VyreError.at(here, f"unknown type '{token}'", did_you_mean(token, SCALARS))

    spelled = {name: text for text, name in lexer.literals.items()}
    if "KERNEL" in expected:
        wanted = ["'}'" if token.type == END and "RBRACE" in expected else "an op"]
    elif "ITER_ARGS" in expected and "SLOT" in expected:
        wanted = ["an attribute name"]
    elif "SYMBOL" in expected and "TYPE" in expected:
        wanted = ["an attribute's value"]
    else:
        words = dict(_TERMINAL_WORDS)
        if previous is not None:
            words["WORD"] = _WORD_AFTER.get(previous.type, words["WORD"])
        if any(each.type.startswith("FRAGMENT_") for each in before):
            words["WORD"] = words["TYPE"] = "a fragment such as a m16n16k16 f16 row_major"
        wanted = sorted({words.get(name) or f"'{spelled[name]}'" for name in expected})
        # Attributes may stand almost anywhere, and are seldom what is missing.
        if "':'" in wanted and "'{'" in wanted:
            wanted.remove("'{'")
    found = _TERMINAL_WORDS[END] if token.type == END else f"'{token[:40]}'"
    if previous is not None and (token.type == END or "KERNEL" not in expected):
        after_previous = source.locate(previous.start + len(previous))
        if after_previous.line < here.line:
            # What is missing belongs on the line that stopped short.
            here = after_previous
    keywords = [spelled[name] for name in expected if name in spelled and name != "LOC"]
    advice = did_you_mean(token, keywords) if token.type == "WORD" else None
    if token.type == "NUMBER" and "VALUE" in expected:
        advice = "make a value of it with 'vyre.const'"
    elif token == ":" and "KERNEL" in expected:
        advice = "this op is written without a type here"
    elif token.lower() in ("inf", "nan") and "NUMBER" in expected:
        advice = "write its bits, as in 0x7F800000 : f32"
    return VyreError.at(here, f"expected {one_of(wanted)}, found {found}", advice)


def _stray(token: Token, previous: Token | None) -> tuple[str, str | None]:
    if token == '"':
        return "this string has no closing quote", None
    if "\udc80" <= token <= "\udcff":
        return f"unexpected byte 0x{ord(token) - 0xDC00:02X}", "save the file as UTF-8"
    shown = f"'{token}'" if token.isascii() and token.isprintable() else f"U+{ord(token):04X}"
    in_name = previous is not None and previous.start + len(previous) == token.start
    if token in "%@":
        return f"expected a name after {shown}", "a name has ASCII letters, digits and _ $ . only"
    if in_name and token.isalpha():
        return f"unexpected character {shown}", "a name has ASCII letters, digits and _ $ . only"
    return f"unexpected character {shown}", _STRAY_ADVICE.get(token)

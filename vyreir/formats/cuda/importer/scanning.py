"""C++ as plain text, for what clang drops or does not show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

MOST_KEPT = 128
"""Texts whose scans are kept, since each parse of each file meets the same headers."""
_NOT_CODE = re.compile(
    rb"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|\"(?:(?<=\WR\")|(?<=\W[uUL]R\")|(?<=u8R\"))([^\s()\\\"]{0,16})\(.*?(?:\)\1\"|\Z)"
    rb"|\"(?:\\.|[^\"\\\n])*\"|(?<![0-9])'(?:\\.|[^'\\\n]){1,8}'",
    re.DOTALL,
)
_PUNCTUATION = re.compile(rb"[\[\](){},;]|>>>")
# Numbers are matched too, so that `0.f` names no `f`.
_IDENTIFIER = re.compile(rb"(?<![\w$])(?:[0-9][\w.]*|([A-Za-z_$\x80-\xff][\w$\x80-\xff]*))")


@lru_cache(MOST_KEPT)
def blank_comments_and_strings(text: bytes) -> bytes:
    """Spaces in their place, so that offsets stay as they were."""
    return _NOT_CODE.sub(lambda match: b" " * len(match[0]), text)


def blank_comments(text: bytes) -> bytes:
    return _NOT_CODE.sub(lambda m: b" " * len(m[0]) if m[0].startswith(b"/") else m[0], text)


def split(code: bytes, start: int, separator: bytes, closing: bytes) -> list[tuple[int, int]]:
    """The spans from `start` to `closing`, parted outside brackets. Empty if it never comes."""
    spans, depth = [], 0
    for mark in _PUNCTUATION.finditer(code, start):
        if depth == 0 and mark[0] in (separator, closing):
            spans.append((start, mark.start()))
            start = mark.end()
            if mark[0] == closing:
                return spans
        depth += (mark[0] in b"[({") - (mark[0] in b"])}")
        if depth < 0:
            break
    return []


def identifiers(code: bytes, start: int, end: int) -> Iterator[tuple[str, int]]:
    for match in _IDENTIFIER.finditer(code, start, end):
        if match[1]:
            yield match[1].decode("utf-8", "surrogateescape"), match.start()

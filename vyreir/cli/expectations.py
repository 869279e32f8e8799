"""
`--verify-diagnostics`: matches messages against `expected-…` comments, as mlir-opt does.

Every error, warning and remark needs a comment, and every comment a message. A note may have one.
`-re`, `@+1`, `@above`, `@below` and `@unknown` all work.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.dialect.collecting import grouped

_KEYWORD = re.compile(r"\b(expected-(error|warning|remark|note))\b")
_REST = re.compile(r"(-re)? *(?:@([+-][0-9]{1,9}|above|below|unknown))? *\{\{(.*)\}\}\s*")


class _Expectation(NamedTuple):
    comment: Location
    severity: str
    line: int | None
    """None matches a message that has no line in this file."""
    text: str
    pattern: re.Pattern[str]


def mismatches(source: Source, produced: Iterable[Diagnostic]) -> list[Diagnostic]:
    """
    An error for each message that no comment in `source` expects, and for each
    comment that no message meets. A note needs no comment, but may have one.
    """
    by_line = grouped((expected.line, expected) for expected in _expectations(source))
    errors = []
    for diagnostic in (each for message in produced for each in (message, *message.notes)):
        where = diagnostic.location
        line = where.line if where and where.file == source.name and where.line else None
        waiting = by_line.get(line, [])
        alike = (each for each in waiting if each.severity == diagnostic.severity)
        if met := next((each for each in alike if each.pattern.search(diagnostic.message)), None):
            waiting.remove(met)
        elif diagnostic.severity != "note":
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            errors.append(Diagnostic("error", message, where))
    return errors + [
        Diagnostic(
            "error", f'expected {left.severity} "{left.text}" was not produced', left.comment
        )
        for waiting in by_line.values()
        for left in waiting
    ]


def _expectations(source: Source) -> Iterator[_Expectation]:
    lines = dict(enumerate(source.text.split("\n"), source.first_line))
    comments = {
        number: found
        for number, text in lines.items()
        if "//" in text and (found := _KEYWORD.search(text, text.index("//")))
    }
    # `@above` and `@below` skip over other expectations.
    nearest: dict[tuple[int, str], int] = {}
    for way, step, numbers in (("above", -1, comments), ("below", 1, reversed(comments))):
        for number in numbers:
            nearest[number, way] = nearest.get((number + step, way), number + step)
    for number, found in comments.items():
        comment = Location(source.name, number, found.start(1) + 1)
        rest = _REST.fullmatch(lines[number], found.end())
        if rest is None:
            if "{{" not in lines[number] and "@" not in lines[number]:
                continue
            raise VyreError.at(
                comment, f"malformed '{found[1]}'", f"write {found[1]} @+1 {{{{text}}}}"
            )
        is_regex, offset, text = rest.groups()
        line: int | None = number
        if offset in ("above", "below"):
            line = nearest[number, offset]
        elif offset:
            line = None if offset == "unknown" else number + int(offset)
        yield _Expectation(comment, found[2], line, text, _pattern(text, bool(is_regex), comment))


def _pattern(text: str, is_regex: bool, comment: Location) -> re.Pattern[str]:
    """With `-re`, the parts of the text between double braces are regular expressions."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    try:
        return re.compile(
            "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
        )
    except (re.error, OverflowError, RecursionError) as error:
        raise VyreError.at(comment, f"bad regular expression: {error}") from None

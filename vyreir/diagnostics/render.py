"""Messages as a terminal shows them: the claim, the source line and a caret."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TextIO

from vyreir.diagnostics.messages import Diagnostic, Location
from vyreir.diagnostics.source import Source

_COLOURS = {"error": "1;31", "warning": "1;33", "remark": "1;34", "note": "1;36", "help": "1;32"}
_COLOURS["fix"] = _COLOURS["help"]
_SHOWN_COLUMNS = 120
_LONGEST_MESSAGE = 2000


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def printable(text: str) -> str:
    """Users' text with nothing left in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else "\ufffd" for char in text)


def paint(text: str, role: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour and role in _COLOURS else text


def headline(location: Location | None, severity: str, message: str, colour: bool) -> str:
    where = f"{printable(str(location))}: " if location else ""
    return f"{where}{paint(f'{severity}:', severity, colour)} {printable(message)}"


def render(diagnostic: Diagnostic, sources: Mapping[str, Source], colour: bool = False) -> str:
    """Source lines come from `sources` only: a location in the input never opens a file."""
    severity, message, location, advice, notes, _ = diagnostic
    lines = [headline(location, severity, message[:_LONGEST_MESSAGE], colour)]
    if location and (shown := excerpt(location, sources)):
        code, marker = shown
        lines += [code, marker.replace("^", paint("^", severity, colour), 1)]
    lines += [render(note, sources, colour) for note in notes]
    if advice:
        lines.append(f"{paint('help:', 'help', colour)} {printable(advice[:_LONGEST_MESSAGE])}")
    return "\n".join(lines)


def excerpt(location: Location, sources: Mapping[str, Source]) -> tuple[str, str] | None:
    """The numbered source line, cut to fit if it is long, and the line with its caret."""
    source = sources.get(location.file)
    text = source.line(location.line) if source else None
    if text is None:
        return None
    column = min(max(location.column, 1) - 1, len(text))
    start = max(0, column - _SHOWN_COLUMNS // 2) if len(text) > _SHOWN_COLUMNS else 0
    end = start + _SHOWN_COLUMNS
    before = _spelled_out(("..." if start else "") + text[start:column])
    after = _spelled_out(text[column:end] + ("..." if end < len(text) else ""))
    marker = "^".ljust(word_length(after), "~")
    number = f"{location.line:>4}"
    return f"{number} | {before}{after}", f"{' ' * len(number)} | {' ' * _width(before)}{marker}"


def word_length(text: str) -> int:
    """Of what a location at the start of `text` points to."""
    word = re.match(r"[%@#^]?[\w.$]+", text, re.ASCII)
    return word.end() if word else 1


def _spelled_out(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)

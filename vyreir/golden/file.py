"""A test's own text: which lines are generated, and where new checks go among the rest."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence

from vyreir.diagnostics.source import SPLIT_LINE, SPLIT_MARKER
from vyreir.dialect.collecting import grouped
from vyreir.golden.definitions import definitions, leads_in
from vyreir.golden.patterns import DIRECTIVE

_NOTE = "NOTE: Checks are written by vyre-golden"
_NOTE_LINE = re.compile(rf"(?m)^[^\w\n]*{_NOTE}((?: --prefix [\w-]+)*)\.?[ \t]*$")
_LEADER = re.compile(r"(?m)^[ \t]*(//+|[#;]+|)[ \t]*RUN:")
# These speak of the line below them, or are part of it.
_ATTACHED = re.compile(r"\s*//.*(?:\bexpected-[a-z]|vyre-audit:)|.*\\$")


def noted_prefixes(text: str) -> list[str] | None:
    """The `--prefix` flags in the note of a generated test. None if it has no note."""
    note = _NOTE_LINE.search(text)
    return note[1].split()[1::2] if note else None


def is_ours(text: str) -> bool:
    """Whether it has generated checks, or has a FileCheck that waits for its first."""
    if noted_prefixes(text) is not None:
        return True
    runs = "\n".join(re.findall(r"RUN:(.*)", text))
    named = re.findall(r"-check-prefix(?:es)?[= ]+['\"]?([\w,-]+)", runs)
    prefixes = "|".join(filter(None, ",".join(["CHECK", *named]).split(",")))
    calls = re.search(r"(?i)filecheck\b[^|\n]*%s(?!\S)", runs)
    return bool(calls) and not re.search(rf"\b(?:{prefixes}){DIRECTIVE}", text)


class GoldenFile:
    def __init__(self, text: str, prefixes: Collection[str]) -> None:
        """The checks of `prefixes` are the generated ones."""
        self._ending = "\n" if text.endswith("\n") else ""
        self._lines = text.removesuffix("\n").split("\n")
        leader = found[1] if (found := _LEADER.search(text)) else "//"
        self._leader = f"{leader} " if leader else ""
        check = rf"[ \t]*(?:{'|'.join(map(re.escape, prefixes))}){DIRECTIVE}"
        self._check = re.compile(rf"[ \t]*(?://+|[#;]+)?{check}")
        self._trailing_check = re.compile(rf"(?<![ \t/])[ \t]*+//++{check}.*")
        self._comment = leader or "RUN:"
        self._comments = {e.strip() for e in self._lines if e.lstrip().startswith(self._comment)}
        self._comments -= {leader, SPLIT_MARKER}
        kept = self.without_generated(self._lines)
        self.trimmed = {self._lines[number]: line for number, line in kept.items()}
        """Each line that stays, less a check at its end."""
        self._markers = [n for n, line in enumerate(self._lines) if SPLIT_LINE.match(line)]
        self._definitions = definitions(self._lines)
        self._defined = grouped((each.name, n) for n, each in self._definitions.items())
        self._starts = list(self._definitions)
        self.end = len(self._lines)

    def is_echo(self, line: str) -> bool:
        """Whether a line of output is one of the test's comments. A filter may edit a RUN line."""
        text = line.strip()
        return text in self._comments or (text.startswith(self._comment) and " RUN: " in text)

    def _is_generated(self, line: str) -> bool:
        return bool(self._check.match(line) or _NOTE_LINE.match(line))

    def definition_of(self, name: str, part: int, after: int) -> int | None:
        """The first in that part of a split file, or later, and below the line `after`."""
        start = self._markers[part - 1] if 0 < part <= len(self._markers) else -1
        lines = self._defined.get(name, [])
        index = bisect_right(lines, max(start, after))
        return lines[index] if index < len(lines) else None

    def definition_around(self, line: int) -> int | None:
        """`line` counts from 1, as in a message."""
        index = bisect_left(self._starts, line)
        return self._starts[index - 1] if index else None

    def with_checks(self, checks: Mapping[int, Sequence[str]], only: Sequence[str]) -> str:
        """The text with its generated lines replaced. Each group goes above the given line."""
        above: dict[int, list[str]] = {}
        for number, group in sorted(checks.items()):
            indent = re.split(r"\S", self._lines[number])[0] if number < self.end else ""
            lines = [f"{indent}{self._leader}{check}" for check in group]
            above.setdefault(self._above_attached(number), []).extend(lines)
        note = "".join([self._leader, _NOTE, *(f" --prefix {prefix}" for prefix in only)])
        kept = self.without_generated(self._lines)
        result = [note]
        for number in range(self.end + 1):
            result += above.get(number, ())
            result += [kept[number]] if number in kept else ()
        return "\n".join(result) + self._ending

    def without_generated(self, lines: Sequence[str]) -> dict[int, str]:
        """The other lines, by number. Checks that stood between two blank lines leave one."""
        kept, last = {}, -1
        for number, line in enumerate(lines):
            is_spare = 0 <= last < number - 1 and not (line + lines[last]).strip()
            if not (self._is_generated(line) or is_spare):
                kept[last := number] = self._trailing_check.sub("", line)
        return kept

    def _above_attached(self, number: int) -> int:
        top = number
        while 0 < number < self.end:
            number -= 1
            if _ATTACHED.match(self._lines[number]) or leads_in(self._lines[number]):
                top = number
            elif not self._is_generated(self._lines[number]):
                break
        return top

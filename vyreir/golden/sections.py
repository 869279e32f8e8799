"""The output of one run as checks, cut into a section for each kernel and each message."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from vyreir.diagnostics.source import SPLIT_LINE
from vyreir.golden.definitions import Definition, definitions, leads_in
from vyreir.golden.file import GoldenFile
from vyreir.golden.patterns import STRING, Patterns, to_the_end
from vyreir.golden.suite import Run

_STRING_OR_COMMENT = re.compile(rf"{STRING}|((?<!\s)\s*+//.*)")
_NUMBER = re.compile(r"\s*-?\d++(?! \||\.\d+ ms )")
_OPENS_IR = re.compile(r'\s*(?:module\b|"builtin\.module"|#\w+ = |![\w.]+ = )')


class Key(NamedTuple):
    """Tells a section from the others of its run, and is the same in other runs."""

    part: int = 0
    """How many `// -----` lines were printed before it."""
    name: str | None = None
    line: int | None = None
    """The line of the test that a message is about."""
    repeat: int = 0


END = Key(part=-1)


class Check(NamedTuple):
    directive: str
    """Such as `-NEXT`, or nothing."""
    pattern: str


Sections = dict[Key, list[Check]]


def sections(run: Run, file: GoldenFile, path: str, prefixes: Collection[str]) -> Sections:
    lines = re.split(r"\r?\n", run.output.lstrip("\ufeff"))
    # With --keep-format the test's own comments come out, and its checks among them.
    echoes = any(map(file.is_echo, lines))
    if echoes:
        lines = list(file.without_generated(lines).values())
    else:
        lines = [file.trimmed.get(line, line) for line in lines]
    writer = _Writer(run.flags, echoes, Patterns(path, prefixes))
    message = re.compile(rf".*?{re.escape(os.path.basename(path))}:(\d+):\d+: (?!note)[a-z]+: ")
    defined = definitions(lines)
    for number, line in enumerate(lines):
        if SPLIT_LINE.match(line):
            writer.split()
        elif not line:
            writer.blank()
        elif line.isspace() or file.is_echo(line):
            writer.skip(line)
        elif number in defined:
            writer.open(defined[number], line)
        else:
            if about := message.match(line):
                writer.begin(line=int(about[1]))
            writer.add(line)
    # Nothing may follow, unless the output may end in lines that were skipped.
    last = next((line for line in reversed(lines) if line), "")
    is_open = echoes or last.isspace() or SPLIT_LINE.match(last)
    return writer.sections | ({} if is_open else {END: [Check("-NOT", "{{.+}}")]})


class _Writer:
    def __init__(self, flags: Collection[str], echoes: bool, patterns: Patterns) -> None:
        self.sections: Sections = {}
        self._echoes, self._patterns = echoes, patterns
        self._whole_lines = "match-full-lines" in flags
        self._keeps_indent = self._whole_lines and "strict-whitespace" in flags
        self._checks: list[Check] | None = None
        self._repeats: Counter[Key] = Counter()
        self._part = self._blanks = 0
        self._is_ir = False
        self._follows = False
        """Whether the last line that is not blank was checked."""
        self._since_label: list[str] = []

    def begin(self, name: str | None = None, line: int | None = None) -> list[Check]:
        key = Key(self._part, name, line)
        self._checks = self.sections[key._replace(repeat=self._repeats[key])] = []
        self._repeats[key] += 1
        self._is_ir = False
        self._patterns.forget_values()
        return self._checks

    def split(self) -> None:
        """A check that held the marker would split the test."""
        self._part += 1
        self._checks, self._follows = None, False

    def blank(self) -> None:
        self._blanks += 1

    def skip(self, line: str) -> None:
        self._follows = False
        self._since_label.append(line)

    def open(self, definition: Definition, line: str) -> None:
        checks = self.begin(definition.name)
        self._is_ir, self._follows = definition.is_ir, False
        code = self._without_comment(line)
        # A label can hold no variable, so it stops short of the arguments.
        has_values = definition.is_ir and "%" in code[definition.head :]
        if has_values and self._whole_lines:
            self.add(line)
            return
        cut = code.index("%", definition.head) if has_values else len(code)
        label = self._trimmed(code[:cut]).rstrip()
        is_ambiguous = any(label.strip() in each for each in self._since_label)
        start = self._line_start(line) if self._echoes or is_ambiguous else ""
        end = "" if has_values else self._line_end(code, line)
        checks.append(Check("-LABEL", start + self._patterns.text(label) + end))
        if has_values:
            rest = self._patterns.ir(code[cut:]) + self._line_end(code, line)
            checks.append(Check("-SAME", rest))
        self._follows, self._blanks, self._since_label = True, 0, []

    def add(self, line: str) -> None:
        checks = self.begin() if self._checks is None else self._checks
        self._is_ir |= _OPENS_IR.match(line) is not None
        # The next kernel's checks stand above this line, and so come out before it.
        self._follows &= not (self._echoes and leads_in(line))
        if self._follows:
            checks += [Check("-EMPTY", "")] * self._blanks
        code = self._without_comment(line)
        spell = self._patterns.ir if self._is_ir else self._patterns.text
        # A count of 3 must not pass for 13.
        start = self._line_start(line) if self._echoes or _NUMBER.match(line) else ""
        pattern = start + spell(self._trimmed(code)) + self._line_end(code, line)
        checks.append(Check("-NEXT" if self._follows else "", pattern))
        self._follows, self._blanks = True, 0
        self._since_label.append(line)

    def _without_comment(self, line: str) -> str:
        """One of the test's own, which may be an `expected-error` that must not be doubled."""
        comments = (found for found in _STRING_OR_COMMENT.finditer(line) if found[1])
        found = next(comments, None)
        is_theirs = found and found.start() and (self._echoes or re.match(r"\s*\d+ \|", line))
        return line[: found.start()] if found and is_theirs else line.rstrip()

    def _trimmed(self, code: str) -> str:
        return code if self._keeps_indent else code.lstrip()

    def _line_start(self, line: str) -> str:
        """Keeps a check from matching its own echo, or a quotation of the line."""
        return "" if self._whole_lines else "{{^[[:blank:]]*}}" if "\t" in line else "{{^ *}}"

    def _line_end(self, code: str, line: str) -> str:
        if code != line.rstrip():
            return " {{.*}}" if line[len(code)].isspace() else "{{.*}}"
        if code != line:
            return "{{.+}}"
        return "" if self._whole_lines else to_the_end(code)

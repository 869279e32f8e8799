"""Silencing findings: by `--ignore CODE[:WHERE]`, or by a `// vyre-audit: ignore CODE` comment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from vyreir.analysis.sites import SiteReport
from vyreir.diagnostics import Diagnostic, Source, VyreError, did_you_mean
from vyreir.report.codes import RULES

_MARK = "vyre-audit:"
# Strings are matched too, so that a `//` inside one starts no comment.
_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"?|\'\\?"\'|//(.*)')
_DIRECTIVE = re.compile(rf"{_MARK}\s*ignore\s+([\w-]+(?:\s*,\s*[\w-]+)*)")


class Ignore(NamedTuple):
    code: str
    where: str | None = None
    """A kernel, a template, a binding, a file, `FILE:LINE` or a folder. None is everywhere."""

    @classmethod
    def parse(cls, text: str) -> Ignore:
        """
        >>> Ignore.parse("W-BANK-CONFLICT:scan.cu:12")
        Ignore(code='W-BANK-CONFLICT', where='scan.cu:12')
        """
        code, _, where = text.partition(":")
        if code.upper() not in RULES:
            advice = did_you_mean(code.upper(), RULES) or f"the codes are {', '.join(RULES)}"
            raise VyreError.at(None, f"unknown finding code '{code}'", advice)
        return cls(code.upper(), where or None)


class Silencer:
    def __init__(self, ignores: Iterable[Ignore], kernel: str) -> None:
        self._kernel = kernel
        self._ignores = {(code, where and os.path.normpath(where)) for code, where in ignores}

    def __call__(self, code: str, site: SiteReport) -> bool:
        if not self._ignores:
            return False
        names = [self._kernel, self._kernel.partition("<")[0], site.binding]
        if at := site.location:
            for file in (at.file, os.path.basename(at.file)):
                names += [file, f"{file}:{at.line}"]
            names += map(str, PurePath(at.file).parents)
        return any((code, name) in self._ignores for name in (None, *map(os.path.normpath, names)))


def ignores_in(source: Source) -> Iterator[Ignore | Diagnostic]:
    """
    What the comments ask for, and a warning for each that cannot be followed.
    A comment covers its own line or, if it stands alone, the next line that has code.
    """
    if _MARK not in source.text:
        return
    waiting: list[str] = []
    start = 0
    for number, line in enumerate(source.text.split("\n"), source.first_line):
        comment = next((each for each in _COMMENT.finditer(line) if each[1] is not None), None)
        if comment and _MARK in comment[1]:
            at = source.locate(start + comment.start())
            if directive := _DIRECTIVE.search(comment[1]):
                for code in directive[1].split(","):
                    try:
                        waiting.append(Ignore.parse(code.strip()).code)
                    except VyreError as error:
                        yield error.diagnostics[0]._replace(severity="warning", location=at)
            else:
                advice = f"write it as '// {_MARK} ignore W-BANK-CONFLICT'"
                yield Diagnostic("warning", "this comment silences nothing", at, advice)
        if line[: comment.start() if comment else None].strip():
            yield from (Ignore(code, f"{source.name}:{number}") for code in waiting)
            waiting.clear()
        start += len(line) + 1

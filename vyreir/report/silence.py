"""Silencing findings: by `--ignore CODE[:WHERE]`, or by a `// vyre-audit: ignore CODE` comment."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import NamedTuple

from vyreir.analysis.sites import SiteReport
from vyreir.diagnostics import Diagnostic, Location, Reporter, Source, VyreError, did_you_mean
from vyreir.dialect.kernel_names import template_name
from vyreir.formats.options import KernelOptions
from vyreir.report.codes import RULES
from vyreir.report.model import KernelReport

REFUSED = "E-REFUSED"
"""Stands for a code where a kernel could not be audited."""

_MARK = "vyre-audit:"
# Strings are matched too, so that a `//` inside one starts no comment.
_COMMENT = r'"(?:[^"\\\n]|\\.)*"?|\'\\?"\'|(?P<comment>//.*|/\*.*?(?:\*/|$)|#\s*vyre-audit:.*)'
_DIRECTIVE = rf"{_MARK}\s*ignore\s+([\w-]+(?:\s*,\s*[\w-]+)*)"


class Ignore(NamedTuple):
    code: str
    where: str | None = None
    """A kernel, template, binding, file, `FILE:LINE` or folder, normalised. None is everywhere."""
    path: str | None = None
    """That, read as an absolute path. A comment has only this, and an empty `where`."""
    by: Location | None = None
    """Where a file asks for it."""

    @classmethod
    def parse_list(cls, text: str, by: Location | None = None) -> list[Ignore]:
        """Of `CODE,CODE:WHERE`, where the place is for all the codes."""
        codes, _, where = text.partition(":")
        return [cls.parse(f"{code.strip()}:{where}", by) for code in codes.split(",")]

    @classmethod
    def parse(cls, text: str, by: Location | None = None) -> Ignore:
        """
        >>> Ignore.parse("W-BANK-CONFLICT:scan.cu:12")[:2]
        ('W-BANK-CONFLICT', 'scan.cu:12')
        """
        code, _, where = text.partition(":")
        if code.upper() not in (codes := [*RULES, REFUSED]):
            advice = did_you_mean(code.upper(), codes) or f"the codes are {', '.join(codes)}"
            raise VyreError.at(None, f"unknown finding code '{code}'", advice)
        if not where:
            return cls(code.upper(), by=by)
        path = os.path.abspath(os.path.join(os.path.dirname(by.file) if by else "", where))
        return cls(code.upper(), os.path.normpath(where), path, by)

    def __str__(self) -> str:
        return f"{self.code}:{self.where}" if self.where else self.code


def matching(
    ignores: Collection[Ignore], kernel: str, code: str, at: Location | None, binding: str = ""
) -> list[Ignore]:
    """A kernel is named as for `--kernel`, and an ignore with no place covers every kernel."""
    if not ignores:
        return []
    names = [kernel, template_name(kernel), binding]
    for file in (at.file, os.path.basename(at.file), os.path.abspath(at.file)) if at else ():
        names += [file, f"{file}:{at and at.line}", *map(str, PurePath(file).parents)]
    known = set(map(os.path.normpath, filter(None, names)))
    return [
        each
        for each in ignores
        if each.code == code
        if each.where in known or each.path in known or KernelOptions(each.where).covers(kernel)
    ]


def is_silenced(ignores: Collection[Ignore], kernel: str, code: str, site: SiteReport) -> bool:
    return bool(matching(ignores, kernel, code, site.location, site.binding))


def used_in(kernel: KernelReport, ignores: Collection[Ignore]) -> Iterator[Ignore]:
    for finding in (each for each in kernel.findings if each.silenced):
        for site in map(kernel.sites.__getitem__, finding.op_indices):
            yield from matching(
                ignores, kernel.kernel_id, finding.code, site.location, site.binding
            )


def ignores_in(source: Source, report: Reporter) -> set[Ignore]:
    """
    What the comments ask for. `report` gets a warning for each that cannot be followed.
    A comment covers its own line or, if it stands alone, the next line that has code.
    """
    ignores: set[Ignore] = set()
    if _MARK not in source.text:
        return ignores
    waiting: list[tuple[str, Location]] = []
    for number, line in enumerate([*source.text.split("\n"), "end"], source.first_line):
        for each in re.finditer(_COMMENT, line):
            if _MARK in (each["comment"] or ""):
                at = Location(source.name, number, each.start() + 1)
                waiting += ((code, at) for code in _codes_in(each[0], at, report))
        if re.sub(_COMMENT, lambda each: "" if each["comment"] else each[0], line).strip():
            place = f"{os.path.abspath(source.name)}:{number}"
            ignores.update(Ignore(code, "", place, at) for code, at in waiting)
            waiting.clear()
    return ignores


def _codes_in(comment: str, at: Location, report: Reporter) -> Iterator[str]:
    directive = re.search(_DIRECTIVE, comment)
    if directive is None:
        advice = f"write it as '// {_MARK} ignore W-BANK-CONFLICT'"
        report(Diagnostic("warning", "this comment silences nothing", at, advice))
        return
    for code in directive[1].split(","):
        try:
            yield Ignore.parse(code.strip()).code
        except VyreError as error:
            report(error.diagnostics[0]._replace(severity="warning", location=at))

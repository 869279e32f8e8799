"""A baseline: the findings and refusals that a project already has, so that only new ones fail."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from typing import Literal

from vyreir.analysis.sites import SEVERITIES, Severity
from vyreir.diagnostics import Location, Source, VyreError, all_of, plural
from vyreir.dialect.collecting import grouped
from vyreir.report import codec
from vyreir.report.identity import Identity
from vyreir.report.model import Failure, Finding, KernelReport, Report
from vyreir.report.silence import REFUSED


@dataclass(frozen=True, order=True)
class Entry:
    """One access with a finding, or one refused kernel. With no kernel, a whole refused file."""

    file: str
    """From the baseline's folder."""
    kernel: str
    code: str
    binding: str
    access: str = ""
    line_hash: str = ""
    """It only tells which of several alike is the new one, so editing a line fails nothing."""
    severity: Severity = "note"


@dataclass(frozen=True)
class _Stored:
    baseline_version: Literal[1]
    entries: tuple[Entry, ...]


_Spot = tuple[Identity, str, Location | int]
"""The same for every instance of an access."""


class Baseline:
    def __init__(self, path: str, sources: Mapping[str, Source], may_be_new: bool = False) -> None:
        """`sources` are files that have been read."""
        self._folder, self._sources = os.path.dirname(os.path.abspath(path)), sources
        self._source = cache(self._read)
        is_new = may_be_new and not (os.path.isfile(path) and os.path.getsize(path))
        self.entries = [] if is_new else list(_load(Source.read(path)).entries)

    def __str__(self) -> str:
        refused = [each for each in self.entries if each.code == REFUSED]
        files = sum(not each.kernel for each in refused)
        parts = [
            f"the findings of {plural(len(self.entries) - len(refused), 'access')}",
            plural(len(refused) - files, "refused kernel") * (len(refused) > files),
            plural(files, "refused file") * bool(files),
        ]
        return all_of(list(filter(None, parts)))

    def to_json(self) -> str:
        """An entry a line, so that a diff and a merge are plain."""
        lines = ",".join(f"\n    {json.dumps(codec.encode(e))}" for e in sorted(self.entries))
        return f'{{\n  "baseline_version": 1,\n  "entries": [{lines}\n  ]\n}}\n'

    def record(self, report: Report, is_covered: Callable[[str], bool]) -> None:
        """What it knows of files that the run did not cover, or could not read, stays."""
        is_covered = _if_read(report, is_covered)
        unused = self._match(found := self._found(report), is_covered)[1]
        kept = (each for each in unused if not self._is_due(each, is_covered))
        self.entries = [*kept, *found.values()]

    def applied(self, report: Report, is_covered: Callable[[str], bool]) -> tuple[Report, int]:
        """With what it knows silenced, and how many entries no longer occur."""
        is_covered = _if_read(report, is_covered)
        new, unused = self._match(self._found(report), is_covered)
        # The instance that reports a finding may not be the one whose access is new.
        causes = {
            _cause(kernel, finding)
            for kernel in report.kernels
            for finding in kernel.findings
            if any(spot in new for spot in _spots(kernel, finding))
        }

        def marked(kernel: KernelReport, finding: Finding) -> Finding:
            return finding if _cause(kernel, finding) in causes else replace(finding, silenced=True)

        kernels = (
            replace(kernel, findings=tuple(marked(kernel, each) for each in kernel.findings))
            for kernel in report.kernels
        )
        errors = (
            replace(each, silenced=True) if _spot(each) not in new else each
            for each in report.errors
        )
        gone = sum(self._is_due(each, is_covered) for each in unused)
        return replace(report, kernels=tuple(kernels), errors=tuple(errors)), gone

    def _is_due(self, entry: Entry, is_covered: Callable[[str], bool]) -> bool:
        """Whether the run would have met it, if it were still there."""
        path = os.path.normpath(os.path.join(self._folder, entry.file))
        return is_covered(path) or not os.path.exists(path)

    def _match(
        self, new: dict[_Spot, Entry], is_covered: Callable[[str], bool]
    ) -> tuple[dict[_Spot, Entry], list[Entry]]:
        """Each entry excuses one access that is no graver. Gives what is left of both."""
        keys: list[Callable[[Entry], Hashable]] = [
            lambda each: each,
            lambda each: replace(each, severity="note"),
            lambda each: replace(each, severity="note", line_hash=""),
            moved := lambda each: replace(each, severity="note", file="") if each.kernel else each,
        ]
        new, left = dict(sorted(new.items(), key=lambda pair: -_rank(pair[1]))), self.entries
        for key in keys:
            pools = grouped(
                (key(each) if key is not moved or self._is_due(each, is_covered) else None, each)
                for each in sorted(left, key=_rank)
            )
            for spot, entry in list(new.items()):
                pool = pools.get(key(entry), [])
                if excuse := next((each for each in pool if _rank(each) >= _rank(entry)), None):
                    pool.remove(excuse)
                    del new[spot]
            left = [each for pool in pools.values() for each in pool]
        return new, left

    def _found(self, report: Report) -> dict[_Spot, Entry]:
        graded: list[tuple[_Spot, Severity]] = [
            (_spot(each), "note") for each in report.errors if not each.silenced
        ]
        for kernel in report.kernels:
            for finding in (each for each in kernel.findings if not each.silenced):
                graded += ((spot, finding.severity) for spot in _spots(kernel, finding))
        by_spot = grouped(graded).items()
        return {spot: self._entry(spot, max(all, key=SEVERITIES.index)) for spot, all in by_spot}

    def _entry(self, spot: _Spot, severity: Severity) -> Entry:
        (file, kernel, code, binding), access, at = spot
        line = ""
        if isinstance(at, Location) and (source := self._source(at.file)):
            text = "".join((source.line(at.line) or "").partition("//")[0].split())
            line = sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:8]
        file = os.path.relpath(file or os.curdir, self._folder).replace(os.sep, "/")
        return Entry(file, kernel, code, binding, access, line, severity)

    def _read(self, name: str) -> Source | None:
        with suppress(VyreError):
            return self._sources.get(name) or (Source.read(name) if os.path.isfile(name) else None)
        return None


def _if_read(report: Report, is_covered: Callable[[str], bool]) -> Callable[[str], bool]:
    whole = (each.location for each in report.errors if not each.kernel_id)
    unread = {os.path.abspath(at.file) for at in whole if at}
    return lambda path: is_covered(path) and path not in unread


def _cause(kernel: KernelReport, finding: Finding) -> Hashable:
    return Identity.of_finding(kernel, finding), finding.location or finding.op_indices


def _rank(entry: Entry) -> int:
    return SEVERITIES.index(entry.severity)


def _spot(refusal: Failure) -> _Spot:
    return Identity.of(refusal.location, refusal.kernel_id or "", REFUSED), "", 0


def _spots(kernel: KernelReport, finding: Finding) -> Iterator[_Spot]:
    for site in map(kernel.sites.__getitem__, finding.op_indices):
        at = site.location or kernel.location
        identity = Identity.of(at, kernel.kernel_id, finding.code, finding.binding)
        yield identity, site.kind.lower(), site.location or site.op_index


def _load(source: Source) -> _Stored:
    at = Location(source.name, 1, 1)
    try:
        data = json.loads(source.text)
    except (ValueError, RecursionError) as error:
        at = source.locate(getattr(error, "pos", 0))
        message = f"this is no baseline: {getattr(error, 'msg', 'it passes the limits of JSON')}"
        raise VyreError.at(at, message) from None
    version = data.get("baseline_version") if isinstance(data, dict) else None
    if version is None:
        raise VyreError.at(at, "this is no baseline: it has no 'baseline_version'")
    if version != 1:
        message = f"the baseline has version {version!r:.20}, and this release reads version 1"
        raise VyreError.at(at, message, "upgrade vyreir, or delete the file and write it again")
    try:
        stored: _Stored = codec.decode(_Stored, data, "baseline")
    except VyreError as error:
        raise VyreError.at(at, error.diagnostics[0].message) from None
    return stored

"""
The report as SARIF 2.1.0, which code-scanning services read.

A result's fingerprint survives moved lines. Paths have their links resolved, and count from the
root of the Git repository, or else from the working folder.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from vyreir import __version__
from vyreir.diagnostics import Location, Source, printable
from vyreir.diagnostics.paths import in_repository, repository_root
from vyreir.diagnostics.render import word_length
from vyreir.report.codec import dumps
from vyreir.report.codes import RULES
from vyreir.report.identity import fingerprints
from vyreir.report.model import Report
from vyreir.report.overview import Ranked, ranked
from vyreir.report.wording import access_name, caveats, claim_of, details, short_name

Json = dict[str, Any]

MOST_RESULTS = 25_000
"""GitHub rejects a file with more."""
_MOST_RELATED = 20

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def render_sarif(report: Report, sources: Mapping[str, Source] = {}) -> str:
    rules = [
        {
            "id": code,
            "shortDescription": {"text": rule.meaning},
            "fullDescription": {"text": f"{rule.meaning}."},
            "help": {"text": f"{rule.remedy[0].upper()}{rule.remedy[1:]}."},
            "defaultConfiguration": {"level": "warning" if code.startswith("W-") else "note"},
        }
        for code, rule in RULES.items()
    ]
    errors = [each for each in report.errors if not each.silenced]
    said = [("error", each.message, each.location) for each in errors]
    found, place, prints = ranked(report), _Places(sources), fingerprints(report)
    if left_out := len(found[MOST_RESULTS:]):
        said.append(("warning", f"the {left_out:,} least costly results are left out", None))
    for kernel in report.kernels:
        said += [("note", words, at) for at, words, _ in caveats(kernel)]
        if kernel.is_sampled:
            words = f"'{short_name(kernel)}' was counted only in a sample of its launch"
            said.append(("note", words, kernel.location))
    notifications = [
        {"level": level, "message": {"text": _text(words)}, "locations": place(at)}
        for level, words, at in dict.fromkeys(said)
    ]
    results = [_result(each, prints[id(each.finding)], place) for each in found[:MOST_RESULTS]]
    invocation: Json = {
        "executionSuccessful": not errors,
        "toolExecutionNotifications": notifications,
    }
    if any(path.is_absolute() for path in place.paths.values()):
        invocation["workingDirectory"] = {"uri": repository_root().as_uri().removesuffix("/") + "/"}
    run = {
        "tool": {"driver": {"name": "vyre-audit", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [invocation],
        "results": results,
    }
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _result(found: Ranked, fingerprint: str, place: _Places) -> Json:
    kernel, finding, _ = found
    others = (kernel.sites[index] for index in finding.op_indices[1:])
    by_place = {site.location: site for site in others if site.location != finding.location}
    related = [
        {"id": site.op_index, **each, "message": {"text": _text(f"also the {access_name(site)}")}}
        for site in list(by_place.values())[:_MOST_RELATED]
        for each in place(site.location)
    ]
    lines = list(map(_text, (claim_of(finding), *details(kernel, finding))))
    # GitHub shows a related location only where the message links to it.
    if links := [f"[access {n}]({each['id']})" for n, each in enumerate(related, 2)]:
        lines.append(f"also: {', '.join(links)}")
    logical = {"logicalLocations": [{"name": kernel.kernel_id, "kind": "function"}]}
    return {
        "ruleId": finding.code,
        "ruleIndex": list(RULES).index(finding.code),
        "level": finding.level,
        "message": {"text": "\n".join(lines)},
        "locations": [
            each | logical for each in place(finding.location or kernel.location) or [{}]
        ],
        "relatedLocations": related,
        # GitHub reads no other key.
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
        "properties": {
            "severity": finding.severity,
            "certainty": finding.certainty,
            "excess": finding.excess,
        },
    }


def _text(line: str) -> str:
    """In SARIF, `[text](target)` is a link; a name that looks like one must stay text."""
    return printable(line).replace("](", "] (")


class _Places:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self.paths: dict[str, Path] = {}

    def __call__(self, location: Location | None) -> list[Json]:
        if location is None:
            return []
        file, line, column = location
        path = self.paths[file] = self.paths.get(file) or in_repository(file)
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
        physical: Json = {"artifactLocation": {"uri": uri}}
        if line > 0:
            start, source = max(column, 1), self._sources.get(file)
            text = (source and source.line(line)) or ""
            physical["region"] = {
                "startLine": line,
                "startColumn": start,
                "endLine": line,
                "endColumn": start + word_length(text[start - 1 :]),
            }
        return [{"physicalLocation": physical}]

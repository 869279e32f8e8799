"""The report as SARIF 2.1.0, which code-scanning services read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from vyreir import __version__
from vyreir.diagnostics import Location, Source, printable
from vyreir.report.codec import dumps
from vyreir.report.codes import RULES
from vyreir.report.model import Finding, KernelReport, Report
from vyreir.report.wording import access_name, caveats, launch_of, remedies, short_name

Json = dict[str, Any]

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
    said = [("error", each.message, each.location) for each in report.errors]
    said += [("note", words, at) for kernel in report.kernels for at, words, _ in caveats(kernel)]
    said += [
        (
            "note",
            f"'{short_name(kernel)}' was counted only in a sample of its launch",
            kernel.location,
        )
        for kernel in report.kernels
        if kernel.is_sampled
    ]
    notifications = [
        {"level": level, "message": _message(words), "locations": _place(at)}
        for level, words, at in said
    ]
    run = {
        "tool": {"driver": {"name": "vyre-audit", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(kernel, each) for kernel in report.kernels for each in kernel.findings],
    }
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _result(kernel: KernelReport, finding: Finding) -> Json:
    others = [kernel.sites[index] for index in finding.op_indices[1:]]
    lines = [finding.message, f"cost: {finding.cost} ({launch_of(kernel)})"]
    lines += [f"{label}: {text}" for label, text in remedies(finding)]
    logical = {"logicalLocations": [{"name": kernel.kernel_id, "kind": "function"}]}
    related = [
        {"id": site.op_index, **place, "message": _message(f"also the {access_name(site)}")}
        for site in others
        for place in _place(site.location)
    ]
    return {
        "ruleId": finding.code,
        "ruleIndex": list(RULES).index(finding.code),
        "level": finding.level,
        "message": _message("\n".join(lines)),
        "locations": [place | logical for place in _place(finding.location) or [{}]],
        "relatedLocations": related,
        "suppressions": [{"kind": "external"}] if finding.silenced else [],
        "properties": {
            "severity": finding.severity,
            "certainty": finding.certainty,
            "excess": finding.excess,
        },
    }


def _message(text: str) -> Json:
    """In SARIF, `[text](target)` is a link; a name that looks like one must stay text."""
    lines = "\n".join(map(printable, text.split("\n")))
    return {"text": lines.replace("](", "] (")}


def in_repository(file: str) -> Path:
    """
    As GitHub finds a file: with links resolved, and from the root of the repository that the
    audit runs in, or else from the working folder. A file outside that keeps its whole path.
    """
    here = Path.cwd()
    root = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    path = Path(os.path.realpath(file.replace("\0", "")))
    return path.relative_to(root) if path.is_relative_to(root) else path


def _place(location: Location | None) -> list[Json]:
    if location is None:
        return []
    path = Path(location.file)
    name = os.path.normpath(path).replace(os.sep, "/").encode("utf-8", "surrogateescape")
    physical: Json = {
        "artifactLocation": {"uri": path.as_uri() if path.is_absolute() else quote(name)}
    }
    if location.line > 0:
        physical["region"] = {"startLine": location.line, "startColumn": max(location.column, 1)}
    return [{"physicalLocation": physical}]

"""What a finding is known by from one run to the next, for a baseline and for SARIF."""

from __future__ import annotations

import os
from collections import Counter
from hashlib import sha256
from typing import NamedTuple

from vyreir.diagnostics import Location
from vyreir.dialect.kernel_names import qualified_name
from vyreir.report.model import Finding, KernelReport, Report


class Identity(NamedTuple):
    """It has no line, figure or template argument, since those change under harmless edits."""

    file: str
    kernel: str
    code: str
    binding: str = ""

    @classmethod
    def of(cls, at: Location | None, kernel: str, code: str, binding: str = "") -> Identity:
        file = os.path.normpath(at.file).replace(os.sep, "/") if at else ""
        # Overloads and launches are numbered in the order of the file.
        return cls(file, qualified_name(kernel), code, binding)

    @classmethod
    def of_finding(cls, kernel: KernelReport, finding: Finding) -> Identity:
        at = finding.location or kernel.location
        return cls.of(at, kernel.kernel_id, finding.code, finding.binding)


def fingerprints(report: Report) -> dict[int, str]:
    """By each finding's `id`. Those of one identity are numbered from the top of their file."""
    pairs = [(kernel, finding) for kernel in report.kernels for finding in kernel.findings]
    found, seen = {}, Counter[Identity]()
    for kernel, finding in sorted(pairs, key=lambda pair: pair[1].location or Location("")):
        identity = Identity.of_finding(kernel, finding)
        seen[identity] += not finding.repeated
        digest = sha256("\0".join(identity).encode("utf-8", "surrogatepass")).hexdigest()
        found[id(finding)] = f"{digest[:32]}:{seen[identity]}"
    return found

"""
A report as a whole: what comes first, and the one line that sums it up.

Totals grow with the launch, so if any size was assumed, findings are ordered by their share of
their kernel's memory cost. How often a kernel is launched is not known.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from vyreir.diagnostics import plural
from vyreir.dialect.collecting import grouped
from vyreir.dialect.kernel_names import template_name
from vyreir.hardware.targets import get_target
from vyreir.report.model import Finding, KernelReport, Report
from vyreir.report.totals import Totals
from vyreir.report.wording import levels_of


class Ranked(NamedTuple):
    kernel: KernelReport
    finding: Finding
    share: float
    """Of the kernel's memory cost, the part that this finding wastes."""


def _whole_cost(kernel: KernelReport) -> float:
    """The ideal cost, and on top of it the waste as the findings price it."""
    weights = get_target(kernel.target).weights
    totals = Totals(site for site in kernel.sites.values() if not site.is_unknown)
    waste = sum(each.excess for each in kernel.findings if each.level == "warning")
    return totals.weighted(weights) - totals.excess(weights) + waste or 1.0


def waste_of(kernel: KernelReport) -> float:
    """The part of its memory cost that its warnings waste, silenced ones apart."""
    shown = (each for each in kernel.findings if each.level == "warning" and not each.silenced)
    return sum(each.excess for each in shown) / _whole_cost(kernel)


def ranked(report: Report) -> list[Ranked]:
    """
    The open findings, warnings first, by cost. A total grows with the launch, so where any size
    was assumed the totals cannot be compared, and each finding's share of its kernel decides.
    """
    found = []
    for kernel in report.kernels:
        whole = _whole_cost(kernel) if kernel.open_findings else 1.0
        found += [Ranked(kernel, each, each.excess / whole) for each in kernel.open_findings]
    by_share = any(each.kernel.grid_assumed or each.kernel.assumptions for each in found)
    return sorted(
        found, key=lambda r: (r.finding.level == "note", -r.share * by_share, -r.finding.excess)
    )


def by_definition(report: Report) -> list[list[KernelReport]]:
    """Each kernel's instances and launches. The most wasteful come first, at both levels."""

    def rank(kernel: KernelReport) -> tuple[float, float, bool]:
        excess = max((each.excess for each in kernel.findings if not each.silenced), default=-1.0)
        return -waste_of(kernel), -excess, not kernel.not_counted

    kernels = sorted(report.kernels, key=rank)
    pairs = (((template_name(each.kernel_id), each.location), each) for each in kernels)
    return list(grouped(pairs).values())


def summary(report: Report) -> str:
    """As in `2 warnings; 9 kernels audited: 1 with findings, 7 clean, 1 not counted; 1 refused`."""
    refused = {
        (template_name(each.kernel_id), each.location and each.location.file)
        for each in report.errors
        if each.kernel_id
    }
    kernels = by_definition(report)
    verdicts = Counter(_verdict(instances, refused) for instances in kernels)
    clean = verdicts["clean"] + verdicts["sampled"]
    parts = {
        "with findings": verdicts["findings"],
        "clean" + f" ({verdicts['sampled']} in a sample)" * bool(verdicts["sampled"]): clean,
        "not counted in full": verdicts["not counted"],
    }
    audited = f"{plural(len(kernels), 'kernel')} audited"
    if len(report.kernels) > len(kernels):
        audited += f" in {len(report.kernels)} instances"
    if kernels:
        audited += ": " + ", ".join(f"{count} {words}" for words, count in parts.items() if count)
    whole = [each for each in report.errors if not each.kernel_id]
    errors = sum(not each.silenced for each in whole)
    files = len({each.location.file for each in whole if each.silenced and each.location})
    findings = [each for kernel in report.kernels for each in kernel.findings if not each.repeated]
    phrases = [
        ", ".join(levels_of(findings).values()),
        audited,
        refused and f"{len(refused)} refused",
        files and f"{plural(files, 'file')} refused",
        errors and plural(errors, "error"),
    ]
    return "; ".join(str(each) for each in phrases if each)


def _verdict(instances: Sequence[KernelReport], refused: set[tuple[str, str | None]]) -> str:
    findings = [finding for each in instances for finding in each.findings]
    if any(each.level == "warning" for each in findings):
        return "findings"
    name, at = template_name(instances[0].kernel_id), instances[0].location
    # An instance may be refused for a line in another file.
    is_template = name != instances[0].kernel_id
    if any(each.not_counted for each in instances) or any(
        other == name and (is_template or file == (at and at.file)) for other, file in refused
    ):
        return "not counted"
    if findings:
        return "findings"
    return "sampled" if any(each.is_sampled for each in instances) else "clean"

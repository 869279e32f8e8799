"""What an access becomes under its fix, found by rewriting a copy of the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.analysis.bank_conflict import analyze_bank_conflict
from vyreir.analysis.coalesce import analyze_coalesce
from vyreir.analysis.facts import KernelFacts
from vyreir.dialect.ops import KernelOp
from vyreir.hardware.targets import Target
from vyreir.report.model import AnySite, KernelReport
from vyreir.transforms.base import KernelPass, PassContext
from vyreir.transforms.registry import PassRegistry


class Preview(NamedTuple):
    pipeline: str
    sites: tuple[AnySite, ...]
    """What stands at the access's place in the source afterwards."""


Previews = Mapping[int, Preview]
"""By `op_index`."""


def preview_fixes(kernel: KernelOp, report: KernelReport, target: Target) -> Previews:
    """A layout needs no preview: the report holds each shared access under it already."""
    before = report.sites
    rewritten: dict[str, dict[object, list[AnySite]]] = {}
    previews = {}
    for finding in report.findings:
        if finding.fix is None or (pipeline := finding.fix.pipeline) == "bank-pad":
            continue
        if pipeline not in rewritten:
            rewritten[pipeline] = _sites_after(pipeline, kernel, target)
        found = {n: rewritten[pipeline].get(before[n].location) for n in finding.op_indices}
        # An access that was merged away is served by the one that absorbed it.
        survivors = {before[n].kind: sites for n, sites in found.items() if sites}
        for index, sites in found.items():
            if sites := sites or survivors.get(before[index].kind):
                previews[index] = Preview(pipeline, tuple(sites))
    return previews


def _sites_after(pipeline: str, kernel: KernelOp, target: Target) -> dict[object, list[AnySite]]:
    copy = kernel.clone()
    (rewrite,) = PassRegistry().parse(pipeline)
    assert isinstance(rewrite, KernelPass)
    rewrite.run_on_module(ModuleOp([copy]), PassContext(target))
    facts = KernelFacts(copy, target)
    shared = analyze_bank_conflict(facts, find_layouts=False).sites
    sites: list[AnySite] = [*analyze_coalesce(facts).sites, *shared]
    by_place: dict[object, list[AnySite]] = {}
    for site in sites:
        if site.location:
            by_place.setdefault(site.location, []).append(site)
    return by_place

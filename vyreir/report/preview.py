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
    names = {binding.label.data for binding in kernel.bindings}
    previews = {}
    for finding in report.findings:
        if finding.fix is None or (pipeline := finding.fix.pipeline) == "bank-pad":
            continue
        if pipeline not in rewritten:
            rewritten[pipeline] = _sites_after(pipeline, kernel, target)
        for kind in ("Load", "Store"):
            # Merged loads move up to the first of them, and merged stores down to the last.
            merged_into: tuple[AnySite, ...] = ()
            for index in sorted(finding.op_indices, reverse=kind == "Store"):
                if (site := before[index]).kind != kind:
                    continue
                there = rewritten[pipeline].get(site.location, ())
                own = (s for s in there if s.binding == site.binding or s.binding not in names)
                if merged_into := tuple(own) or merged_into:
                    previews[index] = Preview(pipeline, merged_into)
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

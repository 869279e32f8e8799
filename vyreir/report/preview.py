"""What an access becomes under its fix, found by rewriting a copy of the kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Location
from vyreir.dialect.collecting import grouped
from vyreir.dialect.ops import KernelOp
from vyreir.execution.support import target_for
from vyreir.hardware.targets import Target
from vyreir.report.codes import FOR_A_SWAP, RULES
from vyreir.report.guesses import Guesses
from vyreir.report.model import AnySite, KernelReport
from vyreir.report.swapped_axes import best_swap
from vyreir.transforms.bank_pad.analysis import analyze_bank_conflict
from vyreir.transforms.base import KernelPass, PassContext
from vyreir.transforms.coalesce import analyze_coalesce

# Every call of an inlined function has one place. Showing them all beside each would be quadratic.
_MOST_AT_ONE_PLACE = 2


class Preview(NamedTuple):
    change: str
    """A pipeline, or words that follow `after`."""
    sites: tuple[AnySite, ...]
    """What stands at the access's place in the source afterwards."""


Previews = Mapping[int, Preview]
"""By `op_index`."""


def preview_fixes(
    kernel: KernelOp, report: KernelReport, target: Target, rewrites: Iterable[KernelPass]
) -> Previews:
    """`rewrites` are those that the audit offered."""
    if not report.findings:
        return {}
    target = target_for(kernel, target)
    with Guesses(KernelFacts(kernel, target)).launch():
        return _previews(kernel, report, target, rewrites)


def _previews(
    kernel: KernelOp, report: KernelReport, target: Target, rewrites: Iterable[KernelPass]
) -> Previews:
    before, offered = report.sites, {str(rewrite): rewrite for rewrite in rewrites}
    sites_after = cache(lambda pipeline: _rewritten_sites(offered[pipeline], kernel, target))
    previews = _after_a_swap(kernel, report, target)
    for finding in report.findings:
        if finding.fix is None or RULES[finding.code].by_layout:
            continue
        after = sites_after(finding.fix.pipeline)
        for kind in ("Load", "Store"):
            # Merged loads move up to the first of them, and merged stores down to the last.
            merged_into: tuple[AnySite, ...] = ()
            for index in sorted(finding.op_indices, reverse=kind == "Store"):
                if (site := before[index]).kind != kind:
                    continue
                keys = (site.location, site.binding), (site.location, None)
                successors = (s for key in keys for s in after.get(key, [])[:_MOST_AT_ONE_PLACE])
                if merged_into := tuple(successors) or merged_into:
                    previews[index] = Preview(finding.fix.pipeline, merged_into)
    return previews


def _after_a_swap(kernel: KernelOp, report: KernelReport, target: Target) -> dict[int, Preview]:
    strided = [
        each.op_indices for each in report.findings if each.code in FOR_A_SWAP and not each.fix
    ]
    swap = best_swap(KernelFacts(kernel, target)) if strided else None
    if swap is None or not swap.pays:
        return {}
    after = {site.op_index: site for site in analyze_coalesce(swap.after).sites}
    return {
        index: Preview(f"swapping {swap.axes}", (after[index],))
        for indices in filter(swap.helps, strided)
        for index in indices
    }


def _rewritten_sites(
    rewrite: KernelPass, kernel: KernelOp, target: Target
) -> dict[tuple[Location | None, str | None], list[AnySite]]:
    """By place in the source and binding, where None stands for any that the rewrite added."""
    copy = kernel.clone()
    rewrite.run(copy, PassContext(target))
    facts = KernelFacts(copy, target)
    sites: list[AnySite] = [*analyze_coalesce(facts).sites, *analyze_bank_conflict(facts).sites]
    old = {binding.label.data for binding in kernel.bindings}
    placed = (site for site in sites if site.location)
    return grouped(((s.location, s.binding if s.binding in old else None), s) for s in placed)

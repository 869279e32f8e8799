"""
Coalescing: what each access to global or constant memory costs, and the pattern behind it.

    vyre.load %src[%at]
    -> vyre.load %src[%at] {vyre.coalesce = #vyre.coalesce<pattern = "Strided", stride = 2, …>}
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from xdsl.ir import Operation

from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.lane_patterns import Pattern, Shape, Strided, Unstrided, classify
from vyreir.analysis.sites import (
    Compiled,
    Emitted,
    SiteReport,
    lane_addresses,
    site_fields,
    worst_part,
    worst_request,
    written_part,
)
from vyreir.dialect import ops
from vyreir.dialect.arithmetic import Array
from vyreir.dialect.keywords import Space
from vyreir.execution.costs import Counts, byte_addresses
from vyreir.execution.sites import Site
from vyreir.hardware.requests import Ints, distinct_addresses
from vyreir.transforms.base import AnalysisPattern, KernelPass, PassContext, Record, apply_once

WarningCode = Literal[
    "W-COALESCE-STRIDED",
    "W-COALESCE-SCATTERED",
    "W-COALESCE-BROADCAST-STORE",
    "W-COALESCE-MISALIGNED",
    "W-CONSTANT-DIVERGENT",
]

REMEDIES: dict[WarningCode, tuple[str, str]] = {
    "W-COALESCE-STRIDED": (
        "VectorPackOrTile",
        "give neighbouring lanes neighbouring elements, access a vector at a time, "
        "or go through a shared tile",
    ),
    "W-COALESCE-SCATTERED": (
        "SharedMemoryGather",
        "copy the region into shared memory in order, and gather or scatter there",
    ),
    "W-COALESCE-BROADCAST-STORE": (
        "BroadcastStoreReduction",
        "let one lane store, or combine the values with a reduction or an atomic",
    ),
    "W-COALESCE-MISALIGNED": (
        "AlignBase",
        "pad the rows or move the base so that each warp starts on a sector boundary",
    ),
    "W-CONSTANT-DIVERGENT": (
        "GlobalOrSharedTable",
        "keep a table that lanes index differently in global or shared memory",
    ),
}
"""For each warning, its family of rewrites and the fix in words."""


@dataclass(frozen=True, kw_only=True)
class CompiledSectors(Compiled):
    """What an access to global memory costs as compiled."""

    sectors: int
    ideal_sectors: int


@dataclass(frozen=True, kw_only=True)
class EmittedSectors(Emitted):
    """The worst kind of instruction that an access to global or constant memory becomes."""

    pattern: Pattern
    throughput_factor: float
    misaligned: bool
    constant_addresses: int
    """Of all its instructions."""


@dataclass(frozen=True, kw_only=True)
class CoalesceSite(SiteReport):
    """An access to global or constant memory. Unknown addresses are given the ideal cost."""

    pattern: Pattern
    throughput_factor: float
    misaligned: bool
    sectors: int
    ideal_sectors: int
    constant_addresses: int
    """Constant memory has no sectors: it serves one distinct address at a time."""
    compiled: CompiledSectors | None = None
    emitted: EmittedSectors | None = None


@dataclass(frozen=True, kw_only=True)
class CoalesceWarning:
    """A site whose pattern as written has a known remedy."""

    code: WarningCode
    site: CoalesceSite
    rewrite: str
    message: str


@dataclass(frozen=True, kw_only=True)
class CoalesceReport:
    """Every access to global or constant memory, in reading order."""

    kernel_id: str
    sites: tuple[CoalesceSite, ...]
    problematic_count: int
    """The sites that are strided or scattered."""
    waste_score: float
    """The sum of 1 - `throughput_factor`."""
    warnings: tuple[CoalesceWarning, ...]


class RecordCoalescing(AnalysisPattern):
    kind = "coalesce"

    def match(self, op: Operation) -> Record | None:
        site = next((s for s in self.facts.sites_of(op) if s.access.binding.is_external), None)
        if site is None:
            return None
        pattern, counts = _shape(site, written_part(site)).pattern, site.counts
        if isinstance(pattern, Strided):
            name, stride = "Strided", pattern.stride
        else:
            name, stride = pattern.value, int(pattern == Unstrided.COALESCED)
        return {
            "pattern": name,
            "stride": stride,
            "sectors": 0 if site.addresses == "unknown" else counts.sectors,
            "ideal": counts.ideal_sectors,
            "requests": counts.requests,
            "certainty": site.certainty,
        }


class AnalyzeCoalesce(KernelPass):
    """Attach the pattern and sectors to each global access; 0 sectors stands for unknown."""

    name = "analyze-coalesce"
    only_adds = "records"

    def run(self, kernel: ops.KernelOp, context: PassContext) -> bool:
        return apply_once(RecordCoalescing(context.facts(kernel)), kernel)


def analyze_coalesce(facts: KernelFacts) -> CoalesceReport:
    external = (site for access, site in facts.compiled.items() if access.binding.is_external)
    sites = tuple(coalesce_site(site, facts) for site in external)
    return CoalesceReport(
        kernel_id=facts.kernel.sym_name.data,
        sites=sites,
        problematic_count=sum(site.pattern.is_problematic for site in sites),
        waste_score=sum((1 - site.throughput_factor for site in sites), 0.0),
        warnings=tuple(filter(None, map(_warning, sites))),
    )


def _shape(site: Site, part: Part) -> Shape:
    if site.addresses == "unknown":
        # vyre-lower's four patterns have no word for unknown; this is the one that it uses.
        return Shape(Unstrided.SCATTERED)

    def shape(rows: Ints, weights: Array) -> Shape:
        return classify(site.target, part.bytes, byte_addresses(site.access, rows), weights)

    return site.once((Shape, part.bytes), part.requests, shape)


def coalesce_site(compiled: CompiledSite, facts: KernelFacts) -> CoalesceSite:
    site, counts, emitted = compiled.written, compiled.counts, None
    if compiled.changed is not None:
        emitted = EmittedSectors(**_described(site, worst_part(compiled), counts))
    return CoalesceSite(
        **site_fields(compiled, facts),
        **_described(site, written_part(site), site.counts),
        sectors=site.counts.sectors,
        ideal_sectors=site.counts.ideal_sectors,
        compiled=CompiledSectors(
            requests=counts.requests, sectors=counts.sectors, ideal_sectors=counts.ideal_sectors
        ),
        emitted=emitted,
    )


def _described(site: Site, part: Part, counts: Counts) -> dict[str, Any]:
    """The fields of an `EmittedSectors`, which a site has for itself too."""
    shape, is_unknown = _shape(site, part), site.addresses == "unknown"
    waste = shape.waste
    if site.access.binding.memory_space == Space.CONSTANT:
        waste = distinct_addresses(byte_addresses(site.access, part.requests.indices))
    return {
        "bytes_per_lane": part.bytes,
        "example": lane_addresses(site.access, worst_request(site, part, waste)),
        "pattern": shape.pattern,
        "throughput_factor": shape.pattern.throughput_factor,
        # Where an unknown amount is added, so is the alignment unknown.
        "misaligned": shape.misaligned and site.addresses == "known" and counts.sectors > 0,
        "constant_addresses": counts.ideal_wavefronts if is_unknown else counts.wavefronts,
    }


def _warning(site: CoalesceSite) -> CoalesceWarning | None:
    if (fault := fault_of(site)) is None:
        return None
    code, words = fault
    rewrite, remedy = REMEDIES[code]
    subject = f"binding {site.binding_slot} {site.kind} at op {site.op_index}"
    message = f"Fix: {subject} {words}; {remedy}."
    return CoalesceWarning(code=code, site=site, rewrite=rewrite, message=message)


def fault_of(site: CoalesceSite) -> tuple[WarningCode, str] | None:
    """The warning that a site earns, with the words that follow its name in a sentence."""
    if site.space == Space.CONSTANT:
        if site.is_unknown:
            return "W-CONSTANT-DIVERGENT", f"may diverge, as it depends on {site.depends_on}"
        if site.constant_addresses > site.requests:
            most = len(set(site.example) - {None})
            return "W-CONSTANT-DIVERGENT", f"asks constant memory for {most} addresses at once"
        return None
    if site.is_unknown:
        return "W-COALESCE-SCATTERED", f"may be scattered, as it depends on {site.depends_on}"
    if isinstance(site.pattern, Strided):
        return "W-COALESCE-STRIDED", f"uses stride {site.pattern.stride}"
    if site.pattern == Unstrided.SCATTERED:
        return "W-COALESCE-SCATTERED", "is scattered"
    if site.pattern == Unstrided.BROADCAST and site.kind == "Store":
        writes = "may write" if site.depends_on else "writes"
        return "W-COALESCE-BROADCAST-STORE", f"{writes} one address from several lanes"
    if site.misaligned:
        return "W-COALESCE-MISALIGNED", "starts off a sector boundary"
    return None

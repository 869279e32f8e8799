"""The phrases and sums that every rendering of a report shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from vyreir.analysis.bank_conflict import BankSite
from vyreir.analysis.const_plan import MAY_BE_WRITTEN
from vyreir.diagnostics import plural
from vyreir.hardware.targets import Weights
from vyreir.report.model import AnySite, Finding, KernelReport, Report

_UNITS = {"shared": "wavefront", "global": "sector", "constant": "constant address"}
_PREPOSITIONS = {"Load": "from", "Store": "to", "Atomic": "on"}
# How CUDA source makes the promise that a rewrite lacked.
_CUDA_PROMISES = {
    "-byte aligned": "__builtin_assume_aligned on the pointer can promise more",
    MAY_BE_WRITTEN: "__restrict__ can promise that it does not",
}


def counted(count: int, noun: str) -> str:
    """
    >>> counted(4096, "wavefront")
    '4,096 wavefronts'
    """
    return f"{count:,} {plural(count, noun).partition(' ')[2]}"


def access_name(site: AnySite) -> str:
    return f"{site.kind.lower()} {_PREPOSITIONS[site.kind]} '{site.binding}'"


def lane_list(lanes: Iterable[int]) -> str:
    """
    >>> lane_list([0, 1, 2, 3, 8, 10]), lane_list(range(0, 32, 4))
    ('0-3, 8, 10', '0, 4, ..., 28')
    """
    lanes = list(lanes)
    steps = {later - earlier for earlier, later in pairwise(lanes)}
    if len(lanes) > 4 and len(steps) == 1 and steps != {1}:
        return f"{lanes[0]}, {lanes[1]}, ..., {lanes[-1]}"
    by_run = groupby(enumerate(lanes), lambda pair: pair[1] - pair[0])
    runs = [[lane for _, lane in run] for _, run in by_run]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def cost_of(site: AnySite) -> tuple[int, int]:
    """What it costs and what it might, in the unit of its memory space."""
    if isinstance(site, BankSite):
        return site.wavefronts, site.ideal_wavefronts
    if site.space == "constant":
        return site.constant_addresses, site.requests
    return site.sectors, site.ideal_sectors


class Totals(NamedTuple):
    """The costs of some sites, by memory space."""

    costs: dict[str, tuple[int, int]]
    sites: Sequence[AnySite]

    @classmethod
    def of(cls, sites: Sequence[AnySite]) -> Totals:
        costs: dict[str, tuple[int, int]] = {}
        for site in sites:
            (cost, ideal), so_far = cost_of(site), costs.get(site.space, (0, 0))
            costs[site.space] = so_far[0] + cost, so_far[1] + ideal
        return cls({space: costs[space] for space in _UNITS if space in costs}, sites)

    @property
    def factor(self) -> float:
        return max((cost / ideal for cost, ideal in self.costs.values() if ideal), default=1.0)

    def weighted(self, weights: Weights) -> float:
        return sum((cost * _weight(weights, space) for space, (cost, _) in self.costs.items()), 0.0)

    def excess(self, weights: Weights) -> float:
        costs = self.costs.items()
        return sum(
            ((cost - ideal) * _weight(weights, space) for space, (cost, ideal) in costs), 0.0
        )

    def amounts(self, with_ideal: bool = True) -> str:
        """As in `4,096 wavefronts where 128 would do`. What is unknown is given no figure."""
        parts = []
        for space in self.costs:
            here = [site for site in self.sites if site.space == space]
            known = [site for site in here if not site.is_unknown]
            cost, ideal = Totals.of(known).costs.get(space, (0, 0))
            amount = counted(cost, _UNITS[space])
            if any(site.certainty != "exact" for site in known):
                amount = f"about {amount}"
            if with_ideal and cost > ideal:
                amount += f" where {ideal:,} would do"
            if not known:
                amount = f"an unknown number of {amount.partition(' ')[2]}"
            elif len(known) < len(here):
                amount += " plus an unknown number"
            parts.append(amount)
        return " and ".join(parts)

    def describe(self) -> str:
        requests = counted(sum(site.requests for site in self.sites), "request")
        return "; ".join([f"{self.amounts()}, in {requests}", *self._caveats()])

    def _caveats(self) -> Iterator[str]:
        if any(site.certainty == "sampled" for site in self.sites):
            yield "scaled up from a sample of the launch"
        guessed = (site for site in self.sites if site.depends_on and not site.is_unknown)
        if site := next(guessed, None):
            yield f"the true count depends on {site.depends_on}"
        unconfirmed = (s for s in self.sites if isinstance(s, BankSite) and not s.rule_confirmed)
        if site := next((each for each in unconfirmed if not each.is_unknown), None):
            kind = f"{site.bytes_per_lane}-byte {site.kind.lower()}s"
            yield f"no source confirms this target's rule for {kind}"


def _weight(weights: Weights, space: str) -> float:
    by_space = {"shared": weights.wavefronts, "global": weights.sectors}
    return by_space.get(space, weights.constant_addresses)


def launch_of(kernel: KernelReport) -> str:
    grid = ",".join(map(str, kernel.grid))
    return f"modelled for {kernel.target}, grid {grid}{' assumed' if kernel.grid_assumed else ''}"


def tally(findings: Sequence[Finding]) -> str:
    """As in `2 warnings, 1 note, 1 silenced`."""
    levels = [finding.level for finding in findings if not finding.silenced]
    parts = [plural(levels.count(level), level) for level in ("warning", "note") if level in levels]
    silenced = len(findings) - len(levels)
    return ", ".join([*(parts or ["clean"]), *([f"{silenced} silenced"] if silenced else [])])


def short_name(kernel: KernelReport) -> str:
    """A descriptor's id is a hash of 64 digits, of which a few say enough."""
    name = kernel.kernel_id
    return name[:12] if len(name) == 64 and set(name) <= set("0123456789abcdef") else name


def costliest_first(report: Report) -> list[KernelReport]:
    def rank(kernel: KernelReport) -> float:
        return -max((finding.excess for finding in kernel.open_findings), default=-1.0)

    return sorted(report.kernels, key=rank)


def remedies(finding: Finding, patching: bool = False) -> Iterator[tuple[str, str]]:
    """What can be done, as labels and sentences. With `patching`, `--diff` is being run."""
    in_cuda = finding.location and finding.location.file.lower().endswith((".cu", ".cuh"))
    if finding.fix:
        pipeline = finding.fix.pipeline
        yield "fix", finding.fix.summary
        command = f"vyre-opt -p '{pipeline}'" if "{" in pipeline else f"vyre-opt -p {pipeline}"
        if not in_cuda:
            yield "run", command
        elif pipeline != "bank-pad":
            yield "run", f"{command} FILE | vyre-translate --to cuda"
        elif not patching:
            yield "run", "vyre-audit --diff FILE, for a patch"
    if finding.declined:
        promises = (how for why, how in _CUDA_PROMISES.items() if why in finding.declined)
        yield "no fix", "; ".join([finding.declined, *(promises if in_cuda else ())])
    if finding.advice:
        yield "help", finding.advice

"""From sites and plans to findings: one for each cause, with its fix, the costliest first."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import cache, cached_property
from itertools import compress
from operator import not_
from shlex import quote
from typing import TYPE_CHECKING, NamedTuple

from vyreir.analysis.alignment import assumed_start, misalignment
from vyreir.analysis.compiled.sites import CompiledSite
from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.lane_patterns import Strided, Unstrided
from vyreir.analysis.sites import SEVERITIES, Severity, SiteReport, severity_of
from vyreir.diagnostics import all_of
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Space
from vyreir.dialect.ops import Access, ParamOp
from vyreir.dialect.understood import why_not_understood
from vyreir.execution.sites import CERTAINTIES
from vyreir.report.codes import FOR_A_SWAP, RULES
from vyreir.report.model import AnySite, Finding, Fix
from vyreir.report.totals import Totals
from vyreir.report.trials import Trials
from vyreir.report.wording import access_name, merging_of
from vyreir.transforms.bank_pad.analysis import BankSite
from vyreir.transforms.base import KernelPass
from vyreir.transforms.coalesce import CoalesceSite, fault_of
from vyreir.transforms.plan import Plan
from vyreir.transforms.prices import hits, is_global_load, loads_cost, loads_waste, walks_on

if TYPE_CHECKING:
    from vyreir.report.swapped_axes import Swap


class Offer(NamedTuple):
    """A plan, and the pass that would carry it out."""

    rewrite: KernelPass
    plan: Plan


class _Fault(NamedTuple):
    """What is wrong with one site. Faults with one code and one `cause` make one finding."""

    code: str
    cause: Hashable
    site: AnySite
    severity: Severity
    message: str
    advice: str | None = None
    offer: int | None = None
    """The number of the offer that fixes it."""
    condition: str | None = None


_COMBINE_FIRST = "combine the values with a subgroup reduction, and let one lane do the atomic"
_IF_TOGETHER = "when the data sends many lanes of a warp into its branch"
_STAGE_FRAGMENTS = "wmma decides which lane takes which element, so go through a shared tile"
_SWIZZLE_INSTEAD = (
    "a swizzle in place of the pad would avoid that, where wmma does not read the tile"
)
_BY_HAND: dict[str | None, str] = {
    "wmma": "give each tile rows of an odd multiple of 16 bytes, or of 32 for a row-major "
    "accumulator of floats, and change each ldm with them",
    **dict.fromkeys(
        ("ldmatrix", "stmatrix", "async_copy"),
        "swizzle the tile's pieces of 16 bytes, by their row",
    ),
}
_USED_IN_PART = "the compiler loads only the members that are used; give them an array of their own"
# What a fetch may hold unused: the ends of a long row, or the fourth byte of a pixel.
_SPILL_SHARE, _PADDING_SHARE = 1 / 256, 1 / 2
# The note that a pass earns where it gains, and cures no warning.
_OPPORTUNITIES = {
    "vec-pack": ("N-VEC-PACK", "neighbouring accesses to '{}' can be merged into vectors"),
    "const-promote": ("N-CONST-PROMOTE", "'{}' would cost less in constant memory"),
    "shared-promote": ("N-SHARED-PROMOTE", "'{}' would cost less through a shared tile"),
}


def find(
    trials: Trials,
    sites: Sequence[AnySite],
    offers: Sequence[Offer],
    is_silenced: Callable[[str, SiteReport], bool],
) -> tuple[Finding, ...]:
    finder = _Finder(trials, sites, offers)
    faults = list(finder.faults())
    swap = finder.swap_for(faults)
    groups = grouped(
        ((f.code, f.cause, f.condition, is_silenced(f.code, f.site)), f) for f in faults
    )
    findings = [finder.finding(group, silenced, swap) for (*_, silenced), group in groups.items()]
    findings.sort(key=lambda each: (-each.excess, -SEVERITIES.index(each.severity)))
    return tuple(findings)


class _Finder:
    def __init__(self, trials: Trials, sites: Sequence[AnySite], offers: Sequence[Offer]):
        self._trials, facts = trials, trials.facts
        self._facts, self._target, self._offers = facts, facts.target, offers
        self._sites = sorted(sites, key=lambda site: site.op_index)
        self._merged_into = grouped((site.merged_into, site) for site in self._sites)
        traced = facts.trace.sites
        unknown = (
            site for site in traced.values() if trials.is_stuck or site.addresses == "unknown"
        )
        waiting = [site.access for site in unknown if isinstance(site.cause, ParamOp)]
        self._wants_parameter = set(map(facts.index_of, waiting))
        self._misaligned = {
            facts.index_of(a): misalignment(s) for a, s in traced.items() if a.special
        }
        self._starts = {
            facts.index_of(a): assumed_start(a, facts.kernel) for a in traced if a.special
        }
        self._with_fragments = {site.binding_slot for site in sites if site.instruction == "wmma"}
        self._parameters = _missing_parameters(facts, waiting) if waiting else ("", "")
        self._offers_at = grouped(
            (facts.index_of(a), n) for n, offer in enumerate(offers) for a in offer.plan.touches
        )
        self._ranks = _ranks(offers)
        self._overfetch = cache(self._overfetch_of)

    def faults(self) -> Iterator[_Fault]:
        """The rewrites are rivals for a binding's loads, or its stores: only the best is named."""
        cured: set[tuple[str, int, str]] = set()
        for fault in (fault for site in self._sites for fault in self._faults_of(site)):
            site, cures = fault.site, RULES[fault.code].cures
            if fault.severity != "note" and (condition := self._trials.condition(site)):
                # Nearly any access is off a sector boundary at some size.
                if fault.code == "W-COALESCE-MISALIGNED":
                    continue
                fault = fault._replace(severity="note", condition=condition)
            number = self._best_offer(site, cures)
            if number is not None:
                cured.update((name, site.binding_slot, site.kind) for name in cures)
            # A rewrite that suits one value of a parameter may harm another.
            yield fault._replace(offer=None if fault.condition else number)
        for site in self._sites:
            number = self._best_offer(site, _OPPORTUNITIES)
            if number is None or self._ranks[number] > 0:
                continue
            name = self._offers[number].rewrite.name
            # A rewrite that is some warning's fix needs no finding of its own.
            if (name, site.binding_slot, site.kind) not in cured:
                code, words = _OPPORTUNITIES[name]
                message = words.format(site.binding)
                yield _Fault(code, site.binding_slot, site, "note", message, offer=number)

    def _offers_of(self, site: AnySite, passes: Container[str]) -> list[int]:
        here = self._offers_at.get(site.op_index, ())
        return [number for number in here if self._offers[number].rewrite.name in passes]

    def _best_offer(self, site: AnySite, passes: Container[str]) -> int | None:
        applying = (number for number in self._offers_of(site, passes) if number in self._ranks)
        return min(applying, key=self._ranks.__getitem__, default=None)

    @cached_property
    def _if_not_runnable(self) -> str | None:
        """The advice in place of `vyre-run`, where that would refuse the kernel."""
        refusals = why_not_understood(self._facts.kernel)
        return f"profile it on a GPU, since {refusals[0].message}" if refusals else None

    def swap_for(self, faults: list[_Fault]) -> Swap | None:
        """It takes a second count, so it is tried only if a stride would be left without it."""
        offers = {
            fault.offer for fault in faults if fault.code in FOR_A_SWAP and not fault.condition
        }
        if all(n is not None and self._offers[n].rewrite.name == "shared-promote" for n in offers):
            return None
        from vyreir.report.swapped_axes import best_swap

        return best_swap(self._facts)

    def _faults_of(self, site: AnySite) -> Iterator[_Fault]:
        slot, subject = site.binding_slot, access_name(site) + merging_of(site)
        if site.op_index in self._wants_parameter:
            yield _Fault("N-UNKNOWN-PARAMETER", None, site, "note", *self._parameters)
        elif site.is_unknown:
            message = f"the addresses of the {subject} depend on {site.depends_on}"
            yield _Fault("N-DATA-DEPENDENT", slot, site, "note", message, self._if_not_runnable)
        if site.is_unknown:
            return
        if wrong := self._misaligned.get(site.op_index):
            grade: Severity = "critical" if wrong.faults else "mild"
            outcome = "which faults on a GPU" if wrong.faults else "which CUDA leaves undefined"
            message = f"the {subject} is misaligned, {outcome}: {wrong.what}"
            yield _Fault("W-TILE-MISALIGNED", slot, site, grade, message, wrong.advice)
            if wrong.faults:
                return
        elif start := self._starts.get(site.op_index):
            message = (
                f"the {subject} may be misaligned: the array declares too little alignment, "
                f"and after those before it would start at byte {start}"
            )
            remedy = f"declare '{site.binding}' with __align__(32)"
            yield _Fault("W-TILE-MISALIGNED", slot, site, "severe", message, remedy)
        run = site.as_compiled
        advice = _USED_IN_PART if run.bytes_per_lane < site.bytes_per_lane else None
        if isinstance(run, BankSite):
            if run.severity is not None and run.source_lines and _is_clear(site):
                yield self._line_pairs(site, run)
            elif run.severity is not None:
                doubt = "possible " if site.depends_on else ""
                message = f"{doubt}{run.way_count}-way bank conflict in the {subject}"
                places = {run.example[lane] for lane in run.colliding_lanes}
                fault = _Fault("W-BANK-CONFLICT", slot, site, run.severity, message, advice)
                if len(places) == 1:
                    fault = fault._replace(advice=_COMBINE_FIRST)
                    # A flag or a queue's counter, which few lanes may ever reach together.
                    if self._compiled[site.op_index].written.may_diverge:
                        fault = fault._replace(severity="note", condition=_IF_TOGETHER)
                yield fault
        elif found := fault_of(run):
            code, words = self._at_any_size(run) or found
            if not self._is_absorbed(run):
                severity = severity_of(Totals([site]).factor)
                if code == "W-COALESCE-BROADCAST-STORE" and site.depends_on:
                    severity = "note"  # It may be that only one lane is let through.
                advice = _STAGE_FRAGMENTS if site.instruction == "wmma" else advice
                yield _Fault(code, slot, site, severity, f"the {subject} {words}", advice)

    def _at_any_size(self, site: CoalesceSite) -> tuple[str, str] | None:
        """The code and words for a stride whose number is only that of the guessed sizes."""
        if not isinstance(site.pattern, Strided) or site.space == Space.CONSTANT:
            return None
        if names := self._trials.strides_of(site):
            return "W-COALESCE-STRIDED", f"has a stride that grows with {all_of(names)}"
        if (other := self._trials.other_pattern(site)) == Unstrided.SCATTERED:
            return "W-COALESCE-SCATTERED", "is scattered"
        if other != site.pattern:
            return "W-COALESCE-STRIDED", "has a stride that depends on the sizes"
        return None

    def _line_pairs(self, site: AnySite, run: BankSite) -> _Fault:
        """Of a copy whose lanes use different banks. It is a warning only if a layout helps."""
        slot, turns = site.binding_slot, f"takes up to {run.way_count} turns for 8 lanes"
        message = f"the {access_name(site)} {turns}, as they"
        if run.severity == "note":
            return _Fault("N-COPY-LINES", slot, site, "note", f"{message} read several lines")
        message += " write across lines"
        if run.severity and self._best_offer(site, RULES["W-BANK-CONFLICT"].cures) is not None:
            return _Fault("W-BANK-CONFLICT", slot, site, run.severity, message)
        return _Fault("N-COPY-LINES", slot, site, "note", message, _SWIZZLE_INSTEAD)

    def _is_absorbed(self, site: CoalesceSite) -> bool:
        """
        Of a load whose extra sectors the workgroup needs anyway, as in a stencil or for the
        channels of a pixel. The cache has those, so they cost nothing.
        """
        if not (cache := self._target.cache) or (site.kind, site.space) != ("Load", Space.GLOBAL):
            return False
        slot, compiled = site.binding_slot, self._compiled[site.op_index]
        if site.pattern == Unstrided.COALESCED:
            return walks_on(compiled.written) or self._overfetch(slot, True) < _SPILL_SHARE
        return not hits(compiled, cache).lost and self._overfetch(slot, False) < _PADDING_SHARE

    def _overfetch_of(self, slot: int, coalesced_only: bool) -> float:
        """The share by which what a buffer's loads fetch is above their ideal."""
        runs = (s.as_compiled for s in self._sites if isinstance(s, CoalesceSite))
        loads = [
            self._compiled[run.op_index]
            for run in runs
            if (run.binding_slot, run.kind) == (slot, "Load") and not run.is_unknown
            if run.pattern == Unstrided.COALESCED or not coalesced_only
        ]
        return loads_cost(loads).misses / sum(each.counts.ideal_sectors for each in loads) - 1

    @cached_property
    def _compiled(self) -> dict[int, CompiledSite]:
        return {self._facts.index_of(a): site for a, site in self._facts.compiled.items()}

    def _excess(self, sites: Sequence[AnySite]) -> float:
        """The weighted cost above the ideal, with global loads priced as a promotion would."""
        cache, made = self._target.cache, [self._compiled[site.op_index] for site in sites]
        is_cached = [cache and is_global_load(each.written.access) for each in made]
        loads, rest = list(compress(made, is_cached)), compress(sites, map(not_, is_cached))
        waste = loads_waste(loads, cache).weighted(self._target) if cache and loads else 0.0
        return round(waste + Totals(rest).excess(self._target.weights), 6)

    def finding(self, faults: list[_Fault], silenced: bool, swap: Swap | None) -> Finding:
        weights = self._target.weights
        faults = sorted(faults, key=lambda fault: -Totals([fault.site]).excess(weights))
        first = faults[0]
        own = [fault.site for fault in faults]
        merged = [each for site in own for each in self._merged_into.get(site.op_index, ())]
        sites = list({site.op_index: site for site in (*own, *merged)}.values())
        totals = Totals(sites)
        fix, advice = self._offered_fix(faults)
        reasons = [] if fix or first.condition else self._declined(first)
        if swap and first.code in FOR_A_SWAP and swap.helps({site.op_index for site in sites}):
            if swap.pays:
                advice = "or " * bool(fix) + swap.advice
            elif not fix:
                reasons.append(swap.reason)
        excess = fix.gain if fix else 0.0
        if not fix and first.code == "W-BANK-CONFLICT":
            has_fragments = first.site.binding_slot in self._with_fragments
            advice = _BY_HAND.get("wmma" if has_fragments else first.site.instruction)
        if first.severity != "note":
            excess = max(excess, self._excess(sites))
        assumed = self._trials.assumed_for(site.op_index for site in sites)
        return Finding(
            code=first.code,
            severity=max((fault.severity for fault in faults), key=SEVERITIES.index),
            message=first.message,
            location=first.site.location,
            binding=first.site.binding,
            op_indices=tuple(site.op_index for site in sites),
            certainty=max((site.certainty for site in sites), key=CERTAINTIES.index),
            cost=totals.describe() + f"; assuming {assumed}" * bool(assumed),
            excess=excess,
            fix=fix,
            declined="; ".join(reasons) or None,
            advice=advice or first.advice or (None if fix else RULES[first.code].remedy),
            silenced=silenced,
            condition=first.condition,
        )

    def _offered_fix(self, faults: list[_Fault]) -> tuple[Fix | None, str | None]:
        """The rewrite whose plans for these sites gain most together, and its advice."""
        numbers = dict.fromkeys(fault.offer for fault in faults)
        plans_of = grouped(self._offers[number] for number in numbers if number is not None)
        if not plans_of:
            return None, None
        gains = {each: float(sum(plan.gain for plan in plans)) for each, plans in plans_of.items()}
        rewrite = max(gains, key=gains.__getitem__)
        best, *others = sorted(plans_of[rewrite], key=lambda plan: -plan.gain)
        summary, gain = best.summary, gains[rewrite]
        if others:
            summary += f"; with {len(others)} more like it, the cost falls by {gain:.0f}"
        if flags := self._trials.flags_for(a for plan in plans_of[rewrite] for a in plan.touches):
            summary += f"; given {flags}"
        by_hand = self._facts.kernel.ptx_target is not None
        return Fix(pipeline=str(rewrite), summary=summary, gain=gain, by_hand=by_hand), best.advice

    def _declined(self, fault: _Fault) -> list[str]:
        # Constant memory never suits lanes that differ, so its reason would only be noise.
        passes = set(RULES[fault.code].cures) - {"const-promote"}
        offers = (self._offers[number] for number in self._offers_of(fault.site, passes))
        reasons = {rewrite.name: plan.reason for rewrite, plan in offers}
        return [f"{name}: {reason}" for name, reason in reasons.items()]


def _is_clear(site: AnySite) -> bool:
    """Of bank conflicts, as written."""
    return isinstance(site, BankSite) and site.way_count == 1


def _ranks(offers: Sequence[Offer]) -> dict[int, int]:
    """For each offer that applies, its rewrite's place among the rivals. The best has 0."""
    rivals: dict[Hashable, dict[str, list[int]]] = {}
    for number, (rewrite, plan) in enumerate(offers):
        if plan.reason is None:
            field = next(rule.cures for rule in RULES.values() if rewrite.name in rule.cures)
            prize = field, plan.binding, plan.touches[0].direction
            rivals.setdefault(prize, {}).setdefault(rewrite.name, []).append(number)

    def merit(numbers: list[int]) -> tuple[float, int]:
        return sum(offers[number].plan.gain for number in numbers), -len(numbers)

    return {
        number: rank
        for by_pass in rivals.values()
        for rank, numbers in enumerate(sorted(by_pass.values(), key=merit, reverse=True))
        for number in numbers
    }


def _missing_parameters(facts: KernelFacts, accesses: Sequence[Access]) -> tuple[str, str]:
    """The message and the advice. They name all that is missing, so that one more run will do."""
    inputs = (value for access in accesses for value in access.inputs)
    needed = facts.dependence.needed_for(inputs, [access.op for access in accesses])
    params = (each for each in facts.kernel.params if each.result in needed)
    names = [param.label.data for param in params if param.typical is None]
    listed = ", ".join(f"'{name}'" for name in names)
    what = f"parameters {listed}, which have" if names[1:] else f"parameter {listed}, which has"
    flags = " ".join(f"--arg {quote(name)}=VALUE" for name in names)
    return f"costs depend on the {what} no value", f"add {flags}, as in a typical launch"

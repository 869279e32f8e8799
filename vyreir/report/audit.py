"""Runs the five analyses on a kernel, and gathers their findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Diagnostic, Reporter, all_of, spelled_dims
from vyreir.dialect.navigation import kernels, location_of
from vyreir.dialect.ops import GuessOp, KernelOp, OpaqueOp
from vyreir.execution.costs import Cost
from vyreir.execution.support import target_for
from vyreir.formats.host import HostCall
from vyreir.hardware.targets import Target
from vyreir.report.findings import Offer, find
from vyreir.report.model import AnySite, Assumption, KernelReport, NotCounted, Report
from vyreir.report.silence import Ignore, is_silenced
from vyreir.report.trials import Trials
from vyreir.report.wording import access_name
from vyreir.transforms.bank_pad.analysis import analyze_bank_conflict
from vyreir.transforms.bank_pad.rewrite import BankPad
from vyreir.transforms.coalesce import analyze_coalesce
from vyreir.transforms.const_promote import ConstPromote, analyze_const_promote
from vyreir.transforms.prices import issue_cost
from vyreir.transforms.shared_promote.analysis import analyze_shared_promote
from vyreir.transforms.shared_promote.rewrite import SharedPromote
from vyreir.transforms.vec_pack import PackPlan, VecPack, analyze_vec_pack


class AuditOptions(NamedTuple):
    const_budget: int | None = None
    """In bytes. The target's constant memory unless set."""
    shared_budget: int | None = None
    """In bytes, for shared promotion. The target's static shared memory unless set."""
    ignores: Set[Ignore] = frozenset()
    as_written: bool = False
    is_quick: bool = False
    """Take small samples of the launches in host code. A project has thousands of those."""
    way_out: str | None = None
    """How else to read what is not understood."""

    def machine(self, target: Target) -> Target:
        """The target as the audit sees it."""
        return target.as_written() if self.as_written else target

    @property
    def rewrites(self) -> tuple[BankPad, VecPack, ConstPromote, SharedPromote]:
        """The passes that a finding may offer as its fix."""
        return (
            BankPad(as_written=self.as_written),
            VecPack(),
            ConstPromote(self.const_budget, as_written=self.as_written),
            SharedPromote(self.shared_budget, as_written=self.as_written),
        )


def audit_module(module: ModuleOp, target: Target, options: AuditOptions) -> Report:
    return Report(tuple(audit_kernel(kernel, target, options) for kernel in kernels(module)))


def audit_kernel(
    kernel: KernelOp, target: Target, options: AuditOptions, warn: Reporter = lambda said: None
) -> KernelReport:
    """The kernel is left as it was."""
    target = target_for(kernel, target)
    is_quick = options.is_quick and HostCall.of(kernel).at is not None
    trials = Trials(KernelFacts(kernel, options.machine(target), is_quick))
    grid_assumed = kernel.grid is None
    with trials.launch():
        if strays := _strays(trials.facts):
            block = spelled_dims(kernel.workgroup_size)
            message = f"with blocks of {block}, {strays[0].reason}, so the figures are too low"
            advice = "give the real launch with --block, --arg and --shared-bytes"
            warn(Diagnostic("warning", message, strays[0].location, advice))
        return replace(_audit(trials, target, options), grid_assumed=grid_assumed)


def _audit(trials: Trials, target: Target, options: AuditOptions) -> KernelReport:
    facts, kernel = trials.facts, trials.facts.kernel
    name = kernel.sym_name.data
    planned: list[Any] = [rewrite.plan(facts) for rewrite in options.rewrites]
    layouts, packs, constants, tiles = planned
    unmerged = filter(None, (_after_the_compiler(plan, facts) for plan in packs))
    pairs = zip(options.rewrites, (layouts, unmerged, constants, tiles), strict=True)
    offers = [Offer(rewrite, plan) for rewrite, plans in pairs for plan in plans]
    banks, coalesce = analyze_bank_conflict(facts, layouts), analyze_coalesce(facts)
    sites: list[AnySite] = [*banks.sites, *coalesce.sites]
    silenced = partial(is_silenced, options.ignores, name)
    return KernelReport(
        kernel_id=name,
        target=target.name,
        location=location_of(kernel),
        workgroup=tuple(kernel.workgroup_size),
        grid=tuple(kernel.grid_size),
        grid_assumed=kernel.grid is None,
        as_written=options.as_written,
        from_ptx=kernel.ptx_target is not None,
        launch=HostCall.of(kernel).at,
        launch_arguments=tuple(HostCall.of(kernel).told_by),
        assumed_arguments=tuple(
            f"{p.label.data}={p.typical}" for p in kernel.params if p.label.data in trials.values
        ),
        sampled=any(site.sampled for site in facts.trace.sites.values()),
        assumptions=tuple(_assumptions(trials)),
        not_counted=tuple(dict.fromkeys(_not_counted(trials, sites, options.way_out))),
        findings=find(trials, sites, offers, silenced),
        bank_conflict=banks,
        coalesce=coalesce,
        vec_pack=analyze_vec_pack(facts, packs),
        const_buffer_promote=analyze_const_promote(facts, options.const_budget, constants),
        shared_mem_promote=analyze_shared_promote(facts, options.shared_budget, tiles),
    )


def _after_the_compiler(plan: PackPlan, facts: KernelFacts) -> PackPlan | None:
    """vec-pack decides as written. A finding asks only for what the compiler leaves to do."""
    sites = [facts.compiled[op.access] for op in plan.accesses]
    if plan.trade is None or not (facts.target.habits or facts.target.cache):
        return plan
    first, count = sites[0].written, len(plan.elements)
    width = first.access.value_type.bytes * count
    narrow = [site for site in sites if any(part.bytes < width for part in site.parts)]
    if len(narrow) < 2:
        return None
    # A vector would be hoisted, or used again, where all of its elements are.
    made = max(site.counts.requests / max(site.written.counts.requests, 1) for site in narrow)
    vector = CompiledSite(first, (Part(first.access.direction, width, first.requests, count),))
    after = Cost(*(amount * made for amount in issue_cost([vector])))
    trade = plan.trade._replace(before=issue_cost(sites), after=after)
    return replace(plan, trade=trade) if trade.gain > 0 or plan.reason else None


def _assumptions(trials: Trials) -> Iterator[Assumption]:
    kernel = trials.facts.kernel
    for op in kernel.block.ops:
        if isinstance(op, GuessOp):
            advice = None if op.help is None else op.help.data
            yield Assumption(message=op.why.data, location=location_of(op), advice=advice)
    if assumed := trials.assumed_for():
        advice = "give the real values with --arg NAME=VALUE"
        yield Assumption(message=assumed, location=location_of(kernel), advice=advice)


def _strays(facts: KernelFacts) -> list[NotCounted]:
    """PTX seldom gives its block, and a wrong one puts lanes where they cost nothing."""
    sites = facts.trace.sites.values() if facts.kernel.ptx_target else ()
    reason = "some lanes are out of the range of '{}'"
    return [
        NotCounted(location=location_of(e.op), reason=reason.format(e.access.binding.label.data))
        for e in sites
        if e.strays and not e.cause
    ]


def _not_counted(
    trials: Trials, sites: Sequence[AnySite], way_out: str | None
) -> Iterator[NotCounted]:
    yield from _strays(trials.facts)
    if left_out := HostCall.of(kernel := trials.facts.kernel).left_out:
        reason = f"{left_out} more of its instances and launches are past the limit on their number"
        yield NotCounted(location=location_of(kernel), reason=reason)
    for op in trials.facts.op_indices:
        if isinstance(op, OpaqueOp) and op.bindings:
            names = all_of([f"'{binding.label.data}'" for binding in op.bindings])
            reason = f"'{op.source_name.data}' is not understood, and may access {names}"
            yield NotCounted(location=location_of(op), reason=reason, advice=way_out)
    for site in sorted(sites, key=lambda site: site.op_index):
        if site.is_unknown:
            reason = f"the addresses of the {access_name(site)} depend on {site.depends_on}"
            advice = way_out if str(site.depends_on).startswith("what '") else None
            yield NotCounted(location=site.location, reason=reason, advice=advice)
        elif not site.requests and (why := trials.why_unreached(site)):
            yield NotCounted(location=site.location, reason=f"the {access_name(site)} {why}")

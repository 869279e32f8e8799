"""
An audit's results as values. They hold no IR, and go to JSON and back unchanged.

A site's own fields, and the counts and `warnings` of `coalesce`, describe the source as written.
`findings`, `layouts`, and a site's `compiled`, `emitted` and `merged_into` describe it as compiled.
A merged run's cost stands at its first access, so the sites sum to the kernel's total. In an
`example`, global addresses are moved down by whole sectors. A stored report that lacks an added
field still opens, with that field's default.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from vyreir.analysis.sites import Severity
from vyreir.diagnostics import Diagnostic, Location
from vyreir.execution.sites import Certainty
from vyreir.report import codec
from vyreir.transforms.bank_pad.analysis import BankConflictReport, BankSite
from vyreir.transforms.coalesce import CoalesceReport, CoalesceSite
from vyreir.transforms.const_promote import ConstPromoteReport
from vyreir.transforms.shared_promote.analysis import SharedPromoteReport
from vyreir.transforms.vec_pack import VecPackReport

AnySite = BankSite | CoalesceSite


@dataclass(frozen=True, kw_only=True)
class Fix:
    """A rewrite that applies, with its costs recounted."""

    pipeline: str
    """For `vyre-opt -p`."""
    summary: str
    gain: float
    """The fall in the weighted cost."""
    by_hand: bool = False
    """The kernel was read from PTX, so the pipeline shows the change, and cannot make it."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause, with every access that suffers from it."""

    code: str
    severity: Severity
    message: str
    location: Location | None
    binding: str
    op_indices: tuple[int, ...]
    """The costliest first, and then those merged into them. `location` is the first's."""
    certainty: Certainty
    cost: str
    excess: float
    """The weighted cost above the ideal, or what the fix saves. Findings are sorted by it."""
    fix: Fix | None
    declined: str | None
    """Why the nearest rewrite does not apply."""
    advice: str | None
    """What to do by hand."""
    silenced: bool
    condition: str | None = None
    """Where it holds only for some values, as in `when 'ld' is a multiple of 32`."""
    instances: tuple[str, ...] = ()
    """Where a kernel has several instances or launches, those that have this finding."""
    repeated: bool = False
    """Another instance has it too, and it is reported there."""

    @property
    def level(self) -> Literal["note", "warning"]:
        return "note" if self.severity == "note" else "warning"


@dataclass(frozen=True, kw_only=True)
class Assumption:
    """A guess about what a kernel means, on which its figures rest."""

    message: str
    location: Location | None
    advice: str | None
    """How to settle it."""


@dataclass(frozen=True, kw_only=True)
class NotCounted:
    """An op that may touch memory, and has no figure."""

    location: Location | None
    reason: str
    advice: str | None = None
    """How to have it counted."""


@dataclass(frozen=True, kw_only=True)
class KernelReport:
    """The findings and the five analyses of one kernel, for one launch on one target."""

    kernel_id: str
    target: str
    location: Location | None
    workgroup: tuple[int, ...]
    grid: tuple[int, ...]
    grid_assumed: bool
    as_written: bool = False
    """The compiler was taken to change nothing, and the GPU to have no cache."""
    launch: Location | None = None
    """The launch in the source that was counted."""
    launch_arguments: tuple[str, ...] = ()
    """The constants that tell it from the instance's other launches, each as `NAME=VALUE`."""
    assumed_arguments: tuple[str, ...] = ()
    """The typical values that were given to parameters with none, each as `NAME=VALUE`."""
    from_ptx: bool = False
    """It was read from PTX, and not from its source."""
    sampled: bool = False
    """Some workgroups or trips stand for the rest, so a fault in another may have been missed."""
    assumptions: tuple[Assumption, ...] = ()
    not_counted: tuple[NotCounted, ...] = ()
    findings: tuple[Finding, ...]
    bank_conflict: BankConflictReport
    coalesce: CoalesceReport
    vec_pack: VecPackReport
    const_buffer_promote: ConstPromoteReport
    shared_mem_promote: SharedPromoteReport

    @cached_property
    def sites(self) -> Mapping[int, AnySite]:
        """Every access by its `op_index`, in reading order."""
        sites: list[AnySite] = [*self.bank_conflict.sites, *self.coalesce.sites]
        return {site.op_index: site for site in sorted(sites, key=lambda site: site.op_index)}

    @property
    def is_sampled(self) -> bool:
        """A stored report that lacks `sampled` says it at its sites."""
        return self.sampled or any(site.certainty == "sampled" for site in self.sites.values())

    @property
    def open_findings(self) -> list[Finding]:
        """Those to report here."""
        return [each for each in self.findings if not (each.silenced or each.repeated)]


@dataclass(frozen=True, kw_only=True)
class Failure:
    """An input, or a kernel in one, that could not be audited."""

    message: str
    location: Location | None
    kernel_id: str | None = None
    """Of a refused kernel."""
    silenced: bool = False
    """The baseline holds it."""

    @classmethod
    def of(cls, error: Diagnostic) -> Failure:
        return cls(message=error.message, location=error.location, kernel_id=error.kernel)


@dataclass(frozen=True)
class Report:
    """What vyre-audit finds. Every cost is modelled: nothing in it was measured on a GPU."""

    format_version: Literal[1] = field(default=1, kw_only=True)
    kernels: tuple[KernelReport, ...]
    errors: tuple[Failure, ...] = ()

    def to_json(self) -> str:
        return codec.dumps(codec.encode(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        """Fields that a later release adds are ignored. Raises VyreError for anything else."""
        return codec.loads(cls, text)

"""The work that `vyre-audit` does on one file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.audit_inputs import Input
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.dialect.navigation import kernels
from vyreir.formats.launch import params_by_name
from vyreir.formats.options import NoKernelError, ReadOptions
from vyreir.hardware.targets import Target, get_target
from vyreir.report.audit import AuditOptions, audit_kernel
from vyreir.report.model import KernelReport
from vyreir.report.silence import ignores_in

if TYPE_CHECKING:
    from vyreir.formats.cuda.machine.compiler import Compiler
    from vyreir.report.preview import Previews


@dataclass
class Outcome:
    """All that one input gives. It holds no IR, so it can pass between processes."""

    source: Source | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    kernels: list[KernelReport] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    previews: list[Previews] = field(default_factory=list)
    diff: bytes = b""
    patch_notes: list[Diagnostic] = field(default_factory=list)


class Job(NamedTuple):
    format: str | None
    read: ReadOptions
    audit: AuditOptions
    is_one_of_many: bool
    """The command line serves other files too, so this one need not have its kernel."""
    previews: bool
    patch: bool
    compiler: Compiler | None

    @property
    def _target(self) -> Target:
        return self.audit.machine(get_target(self.read.target))

    def run(self, input: Input) -> Outcome:
        if input.problem:
            return Outcome(diagnostics=[Diagnostic("error", input.problem, Location(input.path))])
        outcome = Outcome()
        try:
            source = outcome.source = Source.read(input.path)
            if (module := self._read(input, source, outcome)) is None:
                outcome = Outcome()
            else:
                self._audit(module, source, outcome)
        except VyreError as error:
            outcome.diagnostics += error.diagnostics
        except MemoryError:
            outcome.diagnostics.append(Diagnostic("error", "out of memory", Location(input.path)))
        return outcome

    def _read(self, input: Input, source: Source, outcome: Outcome) -> ModuleOp | None:
        """None for a file that is beside the point, such as the host code in a folder."""
        format = self.format or formats.format_of(source)
        is_wanted = input.named or formats.seems_to_hold_a_kernel(source, format)
        if format == "descriptor" and not is_wanted:
            return None
        if self.patch and format != "cuda":
            advice = "for other formats, 'vyre-opt -p bank-pad --keep-format' prints the fixed file"
            raise VyreError.at(Location(source.name), "--diff patches CUDA source only", advice)
        try:
            return formats.read(source, format, self.read, outcome.diagnostics.append)
        except NoKernelError:
            if self.read.kernel is not None and self.is_one_of_many:
                return None
            # A kernel that `#if` or a parse error hides must not slip through a CI gate.
            if is_wanted:
                raise
            return None

    def _audit(self, module: ModuleOp, source: Source, outcome: Outcome) -> None:
        ignores = self.audit.ignores | ignores_in(source, outcome.diagnostics.append)
        target, options = self._target, self.audit._replace(ignores=ignores)
        for kernel in kernels(module):
            try:
                report = audit_kernel(kernel, target, options)
            except VyreError as error:
                name = kernel.sym_name.data
                outcome.diagnostics += [each._replace(kernel=name) for each in error.diagnostics]
                continue
            if self.previews:
                from vyreir.report.preview import preview_fixes

                outcome.previews.append(preview_fixes(kernel, report, target, options.rewrites))
            outcome.kernels.append(report)
            outcome.parameters += params_by_name(kernel)
        if self.patch:
            self._patch(source, outcome)

    def _patch(self, source: Source, outcome: Outcome) -> None:
        conflicts = {
            (kernel.kernel_id, finding.binding)
            for kernel in outcome.kernels
            for finding in kernel.open_findings
            if finding.code == "W-BANK-CONFLICT"
        }
        if conflicts:
            from vyreir.formats.cuda.patch import propose_patch

            patch = propose_patch(source, self.read, self._target, conflicts, self.compiler)
            outcome.diff, outcome.patch_notes = patch.diff, patch.notes

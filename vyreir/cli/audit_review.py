"""Each word of the command line, the settings and the comments must serve some kernel."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vyreir.cli.audit_job import Job, Outcome
from vyreir.diagnostics import Diagnostic, did_you_mean
from vyreir.dialect.kernel_names import template_name
from vyreir.formats import format_by_suffix
from vyreir.formats.options import KernelOptions
from vyreir.project.files import is_matched
from vyreir.report.silence import REFUSED, Ignore, matching, used_in


def _file_of(said: Diagnostic) -> str:
    return said.location.file if said.location else ""


def refusals_in(outcome: Outcome) -> Iterator[Diagnostic]:
    """
    The errors that a project may accept: those of a kernel, and of a whole file of CUDA or PTX.
    Such a file may well compile, whereas a fault in another format is the user's to mend.
    """
    for each in (each for each in outcome.diagnostics if each.severity == "error"):
        # A crash leaves no source, and a wrong flag has no line.
        is_of_its_text = outcome.source is None or bool(each.location and each.location.line)
        is_read_in_part = format_by_suffix(_file_of(each)) in ("cuda", "ptx")
        is_whole = is_of_its_text and is_read_in_part and not outcome.has_a_bad_argument
        if each.kernel or (is_whole and os.path.isfile(_file_of(each))):
            yield each


class Review:
    def __init__(self, job: Job, outcomes: Sequence[Outcome], paths: Sequence[str]) -> None:
        self._job, self._outcomes = job, outcomes
        self._named = [] if job.read.kernels else set(map(os.path.abspath, paths))
        self._audited = {os.path.abspath(each.source.name) for each in outcomes if each.source}
        self._parameters = dict.fromkeys(name for each in outcomes for name in each.parameters)
        self._kernels = dict.fromkeys(k.kernel_id for each in outcomes for k in each.kernels)
        self._used: set[Ignore] = set()
        self.refusals: dict[Diagnostic, bool] = {}
        """Whether each is silenced."""
        for outcome in outcomes:
            for kernel in outcome.kernels:
                self._used.update(used_in(kernel, outcome.ignores))
            for said in refusals_in(outcome):
                self._kernels.update(dict.fromkeys(filter(None, [said.kernel])))
                # A file that failed as a whole may not have come as far as its comments.
                ignores = outcome.ignores or job.settings_at(_file_of(said)).ignore
                by = matching(ignores, said.kernel or "", REFUSED, said.location)
                self.refusals[said] = bool(by)
                # A comment may stand in the kernel that was refused.
                self._used.update(by, (each for each in outcome.ignores if each.where == ""))

    def covers(self, path: str) -> bool:
        """Whether the run was asked for all that this file or folder holds."""
        whole = Path(os.path.abspath(path))
        if not any(str(each) in self._named for each in (whole, *whole.parents)):
            return False
        return str(whole) in self._audited or not is_matched(
            path, self._job.settings_at(path).exclude
        )

    def unmatched(self) -> Iterator[Diagnostic]:
        read = self._job.read
        for name in read.kernels:
            # An instance's full name may have default arguments that the user left out.
            if not any(map(KernelOptions(template_name(name)).covers, self._kernels)):
                yield Diagnostic("error", f"no input has a kernel '{name}'")
                return
        if not self._kernels:
            message = "the input holds no kernel" if self._outcomes else "every file is excluded"
            yield from [] if self.refusals else [Diagnostic("warning", message)]
            return
        for name in read.args if self._job.is_one_of_many else ():
            if name not in self._parameters:
                yield self._no_parameter(name)
        yield from self._idle_ignores()
        yield from self._idle_tables()

    def _no_parameter(self, name: str) -> Diagnostic:
        advice = did_you_mean(name, self._parameters)
        return Diagnostic("error", f"no input has a parameter '{name}'", None, advice)

    def _idle_ignores(self) -> Iterator[Diagnostic]:
        """A run on part of a project cannot tell that its settings serve nothing."""
        idle = {e for outcome in self._outcomes for e in outcome.ignores} - self._used
        for each in sorted(idle, key=lambda each: (each.by or (), str(each))):
            if each.by is None:
                yield Diagnostic("warning", f"--ignore {each} matches nothing")
            elif self.covers(each.by.file if each.where == "" else os.path.dirname(each.by.file)):
                yield Diagnostic("warning", f"the ignore of {each} matches nothing", each.by)

    def _idle_tables(self) -> Iterator[Diagnostic]:
        found = (self._job.settings_at(each.source.name) for each in self._outcomes if each.source)
        for name, settings in {each.source.name: each for each in found if each.source}.items():
            for launch, table in settings.launches if self.covers(os.path.dirname(name)) else ():
                keys = table.table()
                if launch.name and not any(map(launch.covers, self._kernels)):
                    message = f"no input has a kernel '{launch.name}'"
                    advice = did_you_mean(launch.name, self._kernels)
                    yield Diagnostic("warning", message, keys["name"].location, advice)
                    continue
                for arg in (each for each in launch.args if each not in self._parameters):
                    at = (keys.get("args") or keys["arg"]).table()[arg].location
                    yield self._no_parameter(arg)._replace(severity="warning", location=at)

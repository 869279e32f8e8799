"""`--diff` and `--fix`: one set of patches for all the inputs, which may share headers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from vyreir import formats
from vyreir.cli.audit_inputs import Input
from vyreir.cli.audit_job import Job, Outcome
from vyreir.cli.audit_output import with_progress
from vyreir.cli.audit_workers import run_jobs
from vyreir.cli.interrupts import ctrl_c_put_off
from vyreir.cli.output import is_read_only, write_files
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.diagnostics.paths import shown_path
from vyreir.diagnostics.source import STDIN_NAME
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target
from vyreir.project.files import is_matched, walk
from vyreir.report.model import KernelReport


class Patches:
    """Each is made and checked on the text as those before it have left it."""

    def __init__(self, job: Job, outcomes: Sequence[Outcome], processes: int, fix: bool) -> None:
        self._job, self._processes, self._fix = _PatchJob(*job), processes, fix
        self.files: dict[str, tuple[Source, Source]] = {}
        """Each that changes, before and after, by its real path."""
        self._gains: list[Diagnostic] = []
        self._advice: dict[str, list[Diagnostic]] = {}
        waiting = dict(self._tasks(outcomes))
        while waiting:
            self._run(waiting)

    @property
    def notes(self) -> list[Diagnostic]:
        advice = (note for each in self._advice.values() for note in each)
        return list(dict.fromkeys([*self._gains, *advice]))

    def write(self) -> None:
        """All of the files or none, since one may need the change in another."""
        for path, (before, _) in self.files.items():
            if Source.read(path).data != before.data:
                message = "the file changed during the audit, so nothing was fixed"
                raise VyreError.at(Location(before.name), message, "run it again")
        with ctrl_c_put_off():
            write_files({path: after.data for path, (_, after) in self.files.items()})

    def _tasks(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[Input, set[str]]]:
        """Each file with a conflict that no earlier one had, and the files of those kernels."""
        seen: set[tuple[str, str, str]] = set()
        for outcome, source in ((each, each.source) for each in outcomes if each.source):
            if not outcome.kernels or (self._job.format or formats.format_of(source)) != "cuda":
                continue
            conflicts = {
                (kernel.kernel_id, finding.binding, os.path.realpath(kernel.location.file))
                for kernel in outcome.kernels
                for finding in kernel.open_findings
                if finding.code == "W-BANK-CONFLICT" and kernel.location
            }
            if conflicts <= seen:
                continue
            seen |= conflicts
            if outcome.unsure:
                self._advice[source.name] = [outcome.unsure[0].no_patch(source.name)]
            elif self._fix and (reason := self._why_not_written(source.name)):
                message = f"no patch: {reason}"
                self._advice[source.name] = [Diagnostic("warning", message, Location(source.name))]
            else:
                arrays = frozenset(each[:2] for each in conflicts)
                path = "-" if source.name == STDIN_NAME else source.name
                from_ptx = frozenset(each.kernel_id for each in outcome.kernels if each.from_ptx)
                input = Input(path, True, source=source, conflicts=arrays, from_ptx=from_ptx)
                input = input._replace(assumed=tuple(_typical_arguments(outcome.kernels)))
                yield input, {each[2] for each in conflicts}

    def _why_not_written(self, path: str) -> str | None:
        if not Path(path).resolve().is_relative_to(os.path.realpath(self._job.project.top(path))):
            return "it is a link to a file outside the project"
        return "the file is read-only" if is_read_only(path) else None

    def _run(self, waiting: dict[Input, set[str]]) -> None:
        """
        Tries side by side those that share no kernel. It leaves waiting the rest, and any that
        read a file which another has just changed.
        """
        wave, taken, changed = {}, set[str](), set[str]()
        for input, homes in waiting.items():
            if input.source and not homes & taken:
                wave[input.source.name] = input
                taken |= homes
        overlay = {path: after for path, (_, after) in self.files.items()}
        job = self._job._replace(read=self._job.read._replace(overlay=overlay))
        outcomes = run_jobs(job, list(wave.values()), self._processes)
        for outcome in with_progress(outcomes, len(wave), "patching"):
            self._gains += outcome.diagnostics
            if outcome.source and (patch := outcome.patch):
                if outcome.patch_rests_on & changed:
                    del wave[outcome.source.name]
                    continue
                self._gains += patch.gains
                self._advice[outcome.source.name] = patch.advice
                for path, (before, after) in patch.files.items():
                    self.files[path] = self.files.get(path, (before,))[0], after
                    changed.add(path)
        for input in wave.values():
            del waiting[input]


class _PatchJob(Job):
    def run(self, input: Input) -> Outcome:
        from vyreir.formats.cuda.includers import Reach
        from vyreir.formats.cuda.patch import propose_patch

        assert input.source is not None
        name, outcome = input.source.name, Outcome(input.source)
        settings, top = self.settings_at(name), self.project.top(name)
        own_files = cache(lambda: set(walk(os.path.realpath(top))))

        def on_include(path: str) -> None:
            self.read.on_include(path)
            outcome.patch_rests_on.add(os.path.realpath(path))

        def current(source: Source) -> tuple[Source, ReadOptions]:
            source = _as_patched(source, self.read.overlay)
            outcome.patch_rests_on.add(os.path.realpath(source.name))
            build = self.build(source)
            if source.name != name and (unsure := [e for e in build.choices if e.rivals]):
                raise VyreError(unsure[0].remark(source.name))
            return source, build.options._replace(on_include=on_include)

        def may_edit(path: str) -> bool:
            is_excluded = is_matched(path, settings.exclude) and not is_matched(
                name, settings.exclude
            )
            is_ours = self.project.root(path) == self.project.root(os.path.realpath(name))
            return is_ours and path in own_files() and not (is_excluded or is_read_only(path))

        includers = Reach(
            self.project.files(top), may_edit, lambda e: current(Source.read(shown_path(e, name)))
        )
        target = settings.auditing.machine(get_target(settings.target))
        try:
            outcome.patch = propose_patch(
                *current(input.source),
                target,
                input.conflicts,
                self.compiler,
                None if input.path == "-" else includers,
                {name: dict(e.split("=") for e in arguments) for name, arguments in input.assumed},
            )
            if compiled := {each for each in input.conflicts if each[0] in input.from_ptx}:
                from vyreir.formats.cuda.patch.compiled_rows import pad_compiled

                outcome.patch = pad_compiled(
                    outcome.patch, *current(input.source), target, compiled, may_edit
                )
        except VyreError as error:
            outcome.diagnostics += error.diagnostics
        return outcome


def _typical_arguments(kernels: Sequence[KernelReport]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Not where a conflict has a condition: a layout that suits one value may harm another."""
    for kernel in kernels:
        conflicts = [each for each in kernel.findings if each.code == "W-BANK-CONFLICT"]
        if conflicts and not any(each.condition for each in conflicts):
            yield kernel.kernel_id, kernel.assumed_arguments


def _as_patched(source: Source, overlay: Mapping[str, Source]) -> Source:
    return Source(source.name, overlay.get(os.path.realpath(source.name), source).data)

"""The files that `vyre-audit` takes, the work on each, and the sharing of it among processes."""

from __future__ import annotations

import gc
import os
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vyreir import formats
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, one_of
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target
from vyreir.report.audit import AuditOptions, audit_kernel
from vyreir.report.model import KernelReport
from vyreir.report.silence import ignores_in

if TYPE_CHECKING:
    from vyreir.report.preview import Previews

_DESCRIPTOR_KEY = re.compile(r'"(?:slots|workgroup_size|child_bodies)"\s*:')
_COLLECT_AFTER_OBJECTS = 300_000


class Input(NamedTuple):
    path: str
    named: bool
    """By the user, rather than found in a folder."""
    problem: Diagnostic | None = None


def inputs_of(paths: Sequence[str], format: str | None) -> list[Input]:
    """Each file once. A folder gives its files of `format`, or of any, in sorted order."""
    wanted = [format] if format else formats.INPUT_FORMATS
    suffixes = tuple(suffix for name in wanted for suffix in formats.FORMATS[name].suffixes)
    inputs: dict[str, Input] = {}
    for path in paths:
        is_folder = path != "-" and os.path.isdir(path)
        for each in _search(path, suffixes) if is_folder else [Input(path, True)]:
            inputs.setdefault(os.path.realpath(each.path), each)
    return list(inputs.values())


def _search(root: str, suffixes: tuple[str, ...]) -> list[Input]:
    found = []

    def refuse(path: str, message: str) -> None:
        found.append(Input(path, True, Diagnostic("error", message, Location(path))))

    def unreadable(error: OSError) -> None:
        refuse(error.filename, f"cannot read the folder: {str(error.strerror).lower()}")

    for folder, inner, names in os.walk(root, onerror=unreadable):
        inner[:] = [name for name in inner if not name.startswith(".")]
        paths = [os.path.join(folder, name) for name in names if not name.startswith(".")]
        found += [
            Input(p, False) for p in paths if p.lower().endswith(suffixes) and os.path.isfile(p)
        ]
    if not found:
        refuse(root, f"the folder has no {one_of(suffixes)} file")
    return sorted(found, key=lambda each: each.path.split(os.sep))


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
    target: str
    audit: AuditOptions
    previews: bool
    patch: bool

    def run(self, input: Input) -> Outcome:
        if input.problem:
            return Outcome(diagnostics=[input.problem])
        outcome = Outcome()
        try:
            self._audit(input, outcome)
        except VyreError as error:
            if not self._is_beside_the_point(input, outcome.source, error):
                outcome.diagnostics += error.diagnostics
        except MemoryError:
            outcome.diagnostics.append(Diagnostic("error", "out of memory", Location(input.path)))
        # Commands run with the collector off, and IR is full of cycles.
        if gc.get_count()[0] > _COLLECT_AFTER_OBJECTS:
            gc.collect()
        return outcome

    def _audit(self, input: Input, outcome: Outcome) -> None:
        source = Source.read(input.path)
        format = self.format or formats.format_of(source)
        if format == "descriptor" and not input.named and not _DESCRIPTOR_KEY.search(source.text):
            return
        outcome.source = source
        if self.patch and format != "cuda":
            advice = "for other formats, 'vyre-opt -p bank-pad' prints the rewritten kernel"
            raise VyreError.at(Location(source.name), "--diff patches CUDA source only", advice)
        module = formats.read(source, format, self.read, outcome.diagnostics.append)
        ignores = list(self.audit.ignores)
        for each in ignores_in(source):
            if isinstance(each, Diagnostic):
                outcome.diagnostics.append(each)
            else:
                ignores.append(each)
        target, options = get_target(self.target), self.audit._replace(ignores=ignores)
        for kernel in kernels(module):
            report = audit_kernel(kernel, target, options)
            if self.previews:
                from vyreir.report.preview import preview_fixes

                outcome.previews.append(preview_fixes(kernel, report, target))
            outcome.kernels.append(report)
            outcome.parameters += [param.label.data for param in kernel.params]
        codes = {finding.code for each in outcome.kernels for finding in each.open_findings}
        if self.patch and "W-BANK-CONFLICT" in codes:
            from vyreir.formats.cuda.patch import propose_patch

            patch = propose_patch(source, self.read, target)
            outcome.diff = patch.diff
            outcome.patch_notes = [note for note in patch.notes if note not in outcome.diagnostics]

    def _is_beside_the_point(self, input: Input, source: Source | None, error: VyreError) -> bool:
        """Among many files most lack the kernel that was asked for, and a folder has host code."""
        message = error.diagnostics[0].message
        if message.startswith("unknown kernel "):
            return self.read.spare_args
        is_host_code = source is not None and "__global__" not in source.text
        return not input.named and is_host_code and "defines no __global__" in message


def run_jobs(job: Job, inputs: Sequence[Input], processes: int) -> Iterator[Outcome]:
    """The outcomes in the order of the inputs, however many processes share the work."""
    processes = min(processes or os.cpu_count() or 1, len(inputs), 61)
    if processes <= 1:
        return map(job.run, inputs)
    return _in_parallel(job, inputs, processes)


def _in_parallel(job: Job, inputs: Sequence[Input], processes: int) -> Iterator[Outcome]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import active_children

    others = set(active_children())
    pool = ProcessPoolExecutor(processes, initializer=_start_worker)
    try:
        # A worker must not be interrupted before it can ignore Ctrl-C, so put that off.
        interrupts: list[int] = []
        handler = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
        try:
            # Workers have no standard input.
            futures = [None if each.path == "-" else pool.submit(job.run, each) for each in inputs]
        finally:
            signal.signal(signal.SIGINT, handler)
        if interrupts:
            raise KeyboardInterrupt
        for input, future in zip(inputs, futures, strict=True):
            yield job.run(input) if future is None else future.result()
    except BaseException as error:
        for worker in set(active_children()) - others:
            worker.terminate()
        if isinstance(error, BrokenExecutor):
            message = "a worker process died, perhaps for want of memory"
            raise VyreError.at(None, message, "try again without -j") from None
        raise
    finally:
        pool.shutdown()


def _start_worker() -> None:
    """Ctrl-C is the parent's to handle. If the parent is killed, its workers follow."""
    from multiprocessing import parent_process
    from threading import Thread

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=follow_parent, daemon=True).start()

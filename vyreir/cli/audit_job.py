"""The work that `vyre-audit` does on one file."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain, compress, count, islice
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.audit_inputs import Input
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError
from vyreir.diagnostics.paths import shown_header
from vyreir.dialect.kernel_names import unqualified_name
from vyreir.dialect.navigation import kernels, location_of
from vyreir.formats.cuda.project import Build, Choice, Project
from vyreir.formats.cuda.reader import WAY_OUT, suits_nvcc
from vyreir.formats.launch import params_by_name
from vyreir.formats.options import BadArgumentError, NoKernelError, ReadOptions
from vyreir.hardware.targets import get_target
from vyreir.project.files import is_matched
from vyreir.project.settings import Resolver
from vyreir.report.audit import audit_kernel
from vyreir.report.instances import merged
from vyreir.report.model import KernelReport
from vyreir.report.readings import in_the_better_reading
from vyreir.report.silence import Ignore, ignores_in

if TYPE_CHECKING:
    from vyreir.formats.cuda.machine.compiler import Compiler
    from vyreir.formats.cuda.patch import Patch
    from vyreir.report.preview import Previews

_FIX_OF_PTX = "give the .cu file that it was compiled from, with --nvcc"
_FIX_OF_OTHERS = "for other formats, 'vyre-opt -p bank-pad --keep-format' prints the fixed file"


@dataclass
class Outcome:
    """All that one input gives. It holds no IR, so it can pass between processes."""

    source: Source | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    kernels: list[KernelReport] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    previews: list[Previews] = field(default_factory=list)
    patch: Patch | None = None
    patch_rests_on: set[str] = field(default_factory=set)
    """The real path of each file that was read for it."""
    included: list[str] = field(default_factory=list)
    """The path of each header that was read."""
    headers: list[Source] = field(default_factory=list)
    """Those of them that the kernels have code in, or that an error is about."""
    unsure: list[Choice] = field(default_factory=list)
    """Those that may be the wrong file of their name. No patch may rest on one."""
    has_a_bad_argument: bool = False
    ignores: Sequence[Ignore] = ()
    """All that held for it."""
    unlaunched: list[Diagnostic] = field(default_factory=list)
    """A note for each kernel of its headers that it leaves to the files that launch it."""


def merge(outcomes: Sequence[Outcome]) -> None:
    """Leaves each finding to be reported once."""
    kept, numbers = merged([kernel for each in outcomes for kernel in each.kernels]), count()
    for outcome in outcomes:
        own = list(islice(numbers, len(outcome.kernels)))
        outcome.kernels = [kept[number] for number in own if number in kept]
        outcome.previews = list(compress(outcome.previews, (number in kept for number in own)))


class Job(NamedTuple):
    format: str | None
    read: ReadOptions
    settings_at: Resolver
    is_one_of_many: bool
    """The command line serves other files too, so this one need not have its kernel."""
    previews: bool
    diff: bool
    compiler: Compiler | None
    project: Project

    def build(self, source: Source, format: str = "cuda") -> Build:
        options = self.settings_at(source.name).reading(self.read)
        return self.project.build(source, options) if format == "cuda" else Build(options)

    def run(self, input: Input) -> Outcome:
        if input.problem:
            return Outcome(diagnostics=[Diagnostic("error", input.problem, Location(input.path))])
        outcome = Outcome()
        try:
            source = outcome.source = Source.read(input.path)
            format = self.format or formats.format_of(source)
            if self.diff and format != "cuda":
                advice = _FIX_OF_PTX if format == "ptx" else _FIX_OF_OTHERS
                message = "--diff patches CUDA source only"
                raise VyreError.at(Location(source.name), message, advice)
            build = self.build(source, format)
            if (module := self._read(input, source, format, build, outcome)) is None:
                outcome = Outcome()
            else:
                if input.for_headers:
                    _keep_to(input.for_headers, module, outcome)
                self._audit(module, source, format, outcome)
        except VyreError as error:
            outcome.diagnostics += error.diagnostics
        except MemoryError:
            outcome.diagnostics.append(Diagnostic("error", "out of memory", Location(input.path)))
        has_any = (
            outcome.kernels or outcome.unlaunched or any(e.kernel for e in outcome.diagnostics)
        )
        # With nothing from here, a header is audited alone.
        return Outcome() if input.for_headers and not has_any else outcome

    def _read(
        self, input: Input, source: Source, format: str, build: Build, outcome: Outcome
    ) -> ModuleOp | None:
        """None for a file that is beside the point, such as the host code in a folder."""
        is_wanted = formats.seems_to_hold_a_kernel(source, format)
        is_wanted |= input.named and format != "cuda"
        if not build.may_hold_a_kernel or (format == "descriptor" and not is_wanted):
            return None

        def on_include(path: str) -> None:
            self.read.on_include(path)
            outcome.included += [path] if path not in outcome.included else []

        module = None
        try:
            options = build.options._replace(on_include=on_include, every_launch=True)
            options = options._replace(kernel=input.kernels or options.kernel)
            options = options._replace(nvcc=self.compiler is not None)
            module = formats.read(source, format, options, outcome.diagnostics.append)
        except NoKernelError:
            # A kernel that `#if` or a parse error hides must not slip through a CI gate.
            if is_wanted and (self.read.kernel is None or not self.is_one_of_many):
                raise
        except VyreError as error:
            outcome.diagnostics += error.diagnostics
            outcome.has_a_bad_argument = isinstance(error, BadArgumentError)
            module = ModuleOp([])
        finally:
            read = set(map(os.path.realpath, outcome.included))
            taken = [each for each in build.choices if os.path.realpath(each.path) in read]
            outcome.diagnostics[:0] = [*build.notes, *(e.remark(source.name) for e in taken)]
            outcome.unlaunched = [
                e for e in outcome.diagnostics if e.kernel and e.severity == "note"
            ]
            outcome.diagnostics = [e for e in outcome.diagnostics if e not in outcome.unlaunched]
            outcome.unsure = [each for each in taken if each.rivals]
        return module

    def _audit(self, module: ModuleOp, source: Source, format: str, outcome: Outcome) -> None:
        places = [location_of(op) for op in module.walk()]
        places += [each.location for each in outcome.diagnostics]
        named = {each.file for each in places if each}
        headers = (shown_header(each, source.name) for each in outcome.included)
        outcome.headers = [Source.read(e) for e in headers if e in named and os.path.isfile(e)]
        found = (ignores_in(e, outcome.diagnostics.append) for e in (source, *outcome.headers))
        settings = self.settings_at(source.name).under(ignore=list(chain(*found)))
        options = settings.auditing._replace(is_quick=self.is_one_of_many)
        if format == "cuda" and not self.compiler and suits_nvcc(source, settings.target):
            options = options._replace(way_out=WAY_OUT)
        outcome.ignores = settings.ignore
        target = options.machine(get_target(settings.target))
        # A file that is audited though it is excluded has its headers audited too.
        rules = () if is_matched(source.name, settings.exclude) else settings.exclude
        excluded = {each.name: each for each in outcome.headers if is_matched(each.name, rules)}
        outcome.diagnostics = [
            e for e in outcome.diagnostics if not _is_of_a_kernel_in(e, excluded)
        ]
        for number, kernel in enumerate(kernels(module)):
            if number:
                gc.collect(0)  # the last one's traces are large, and lie in cycles
            if (at := location_of(kernel)) and at.file in excluded:
                continue
            try:
                report = audit_kernel(kernel, target, options, outcome.diagnostics.append)
            except VyreError as error:
                name = kernel.sym_name.data
                outcome.diagnostics += [each._replace(kernel=name) for each in error.diagnostics]
                continue
            if self.previews:
                from vyreir.report.preview import preview_fixes

                outcome.previews.append(preview_fixes(kernel, report, target, options.rewrites))
            outcome.kernels.append(report)
            outcome.parameters += params_by_name(kernel)
        kept = in_the_better_reading(outcome.kernels)
        outcome.kernels = list(compress(outcome.kernels, kept))
        outcome.previews = list(compress(outcome.previews, kept))


def _is_of_a_kernel_in(said: Diagnostic, headers: Mapping[str, Source]) -> bool:
    """A refusal stands at its cause, which may be a helper in another file than the kernel."""
    if not (said.kernel and said.location and (header := headers.get(said.location.file))):
        return False
    return _defines(header, said.kernel)


def _keep_to(headers: Set[str], module: ModuleOp, outcome: Outcome) -> None:
    """Drops all that is about other files than these, by their real paths."""

    def is_inside(at: Location | None) -> bool:
        return at is not None and os.path.realpath(at.file) in headers

    for kernel in kernels(module):
        if not is_inside(location_of(kernel)):
            module.body.block.erase_op(kernel)
    texts = [Source.read(each) for each in outcome.included if is_inside(Location(each))]
    outcome.unlaunched = [each for each in outcome.unlaunched if is_inside(each.location)]
    outcome.diagnostics = [
        said
        for said in outcome.diagnostics
        if is_inside(said.location)
        or (said.kernel and any(_defines(e, said.kernel) for e in texts))
    ]


def _defines(header: Source, kernel: str) -> bool:
    name = re.escape(unqualified_name(kernel))
    return bool(re.search(rf"\b__global__\b[^;{{}}]{{0,2000}}\b{name}\s*\(", header.text))

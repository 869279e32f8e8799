"""Find where GPU kernels waste memory bandwidth, and say how to fix it."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from vyreir.analysis.sites import SEVERITIES
from vyreir.cli.audit_inputs import Input, exclusions, inputs_of, launchers_of, protect
from vyreir.cli.audit_job import Job, Outcome, merge
from vyreir.cli.audit_output import follow, render, with_progress
from vyreir.cli.audit_review import Review
from vyreir.cli.audit_workers import run_jobs
from vyreir.cli.console import Console
from vyreir.cli.destinations import Destination, Destinations
from vyreir.cli.driver import FINDINGS, SUCCESS
from vyreir.cli.flags import Parser, UsageError, repeatable, whole_number
from vyreir.cli.output import write_output
from vyreir.diagnostics import Diagnostic, Location, VyreError, all_of, one_of, plural, printable
from vyreir.dialect.collecting import grouped
from vyreir.dialect.kernel_names import template_name
from vyreir.formats.cuda.project import Project
from vyreir.project.settings import REPORT_FORMATS
from vyreir.report.model import Failure, Report
from vyreir.report.silence import REFUSED, Ignore

if TYPE_CHECKING:
    from vyreir.project.baseline import Baseline

_ACCEPT_REFUSALS = f"to accept what was refused, use --write-baseline FILE or --ignore {REFUSED}"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="input", help="files and folders, or - for standard input")
    add("--format", **parser.choice("--format", REPORT_FORMATS), help="default: text")
    add("--verbose", action="store_true", help="also show clean kernels, and what was assumed")
    add(
        "--fail-on",
        **parser.choice("--fail-on", (*SEVERITIES, "warning")),
        help="exit with 3 on a finding this grave or graver; warning means mild",
    )
    add(
        "--ignore",
        **repeatable("CODE[:WHERE]"),
        help="silence a finding everywhere, or in one kernel, binding, folder, file or FILE:LINE",
    )
    add("--exclude", **repeatable("GLOB"), help="leave these out, as a line of .gitignore would")
    add("--force-exclude", action="store_true", help="leave out excluded files that are named, too")
    add("--baseline", metavar="FILE", help="pass over the findings and refusals that it holds")
    add("--no-baseline", action="store_true", help="report what the baseline holds, too")
    add("--write-baseline", metavar="FILE", help="record today's findings and refusals here")
    add(
        "--as-written",
        action="store_true",
        help="count the source as it stands, with no merging by a compiler and no cache",
    )
    add("--diff", action="store_true", help="print a patch for CUDA source, and report on stderr")
    add("--fix", action="store_true", help="apply those patches, and report what is left")
    add(
        "--nvcc",
        action="store_true",
        help="compile the kernels that cannot be read whole and audit their PTX, and judge "
        "patches by their machine code; runs $VYRE_NVCC, or else the nvcc on PATH",
    )
    add(
        "-j",
        "--jobs",
        type=whole_number,
        metavar="N",
        help="processes to share the files among (default: one for each core)",
    )
    add(
        "--compile-commands",
        metavar="FILE",
        help="take -I and -D for each file from here (default: a compile_commands.json)",
    )
    for flag, space in (("--const-budget", "constant"), ("--shared-budget", "shared")):
        add(flag, type=whole_number, metavar="BYTES", help=f"for promotion to {space} memory")


def main(args: argparse.Namespace, console: Console) -> int:
    paths = args.inputs or ["-"]
    _settle(paths, args, console)
    inputs = inputs_of(paths, "cuda" if args.diff else args.from_format, console.settings_at)
    baseline = _baseline(args, console)
    job = _job(inputs, args, console)
    inputs += launchers_of(inputs, job.project, console.settings_at)
    protect(inputs, console.destinations)
    done = _fixed(job, inputs, args, console) if args.fix else _audited(job, inputs, args)
    outcomes = follow(done, args.verbose, console)
    review = Review(job, outcomes, paths)
    unmatched = [] if console.has_errors else list(review.unmatched())
    console.report_all(unmatched)
    said = dict.fromkeys([*(e for outcome in outcomes for e in outcome.diagnostics), *unmatched])
    errors = [each for each in said if each.severity == "error"]
    merge(outcomes)
    report = Report(
        tuple(kernel for outcome in outcomes for kernel in outcome.kernels),
        tuple(replace(Failure.of(e), silenced=review.refusals.get(e, False)) for e in errors),
    )
    if baseline:
        report = _against(baseline, report, review, args, console)
    pairs = zip(errors, report.errors, strict=True)
    refusals = [
        error for error, failure in pairs if error in review.refusals and not failure.silenced
    ]
    if args.format == "concise":
        console.sources.clear()
        refusals = [each._replace(help=None) for each in refusals]
    console.report_all(refusals if args.verbose else _by_template(refusals))
    if refusals and job.is_one_of_many and not baseline:
        console.say(f"{console.program}: {_ACCEPT_REFUSALS}")
    # Unlike other commands' output, a report is worth having when some input was bad.
    if report.kernels or not console.has_errors:
        text = render(report, outcomes, job.is_one_of_many, args, console)
        write_output(_diff(job, outcomes, text, args, console) if args.diff else text, args.output)
    return _gate(report, args, console)


def _by_template(refusals: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
    """Of the instances that are refused at one place, the first speaks for the rest."""
    keyed = (
        ((template_name(each.kernel or each.message), each.location), each) for each in refusals
    )
    for first, *others in grouped(keyed).values():
        more = f" (and {plural(len(others), 'more instance')})" if others else ""
        yield first._replace(message=first.message + more)


def _settle(paths: Sequence[str], args: argparse.Namespace, console: Console) -> None:
    if args.diff and args.format not in (None, "text"):
        raise UsageError.at(None, f"--diff and --format {args.format} both want the output")
    if args.fix and args.diff:
        raise UsageError.at(None, "--fix applies the patch and --diff only prints it: choose one")
    if args.no_baseline and args.write_baseline:
        raise UsageError.at(None, "--write-baseline needs a baseline, so leave out --no-baseline")
    if args.fix and not all(map(_is_stored, paths)):
        raise UsageError.at(None, "--fix edits files, and not a stream", "name them, or use --diff")
    try:
        args.ignore = [each for text in args.ignore for each in Ignore.parse_list(text)]
        args.exclude = exclusions(args.exclude, paths)
    except VyreError as error:
        raise UsageError(*error.diagnostics) from None
    args.format = "text" if args.diff else args.format
    console.settle(args, paths)


def _job(inputs: Sequence[Input], args: argparse.Namespace, console: Console) -> Job:
    many = len(inputs) > 1 or not all(each.named for each in inputs)
    read, compiler = console.read_options(args)._replace(spare_args=many), None
    if args.nvcc:
        from vyreir.formats.cuda.machine.compiler import Compiler

        compiler = Compiler.find(read.target, disassembles=args.diff or args.fix)
    return Job(
        args.from_format,
        read,
        console.resolver,
        is_one_of_many=many,
        previews=args.format == "html",
        diff=args.diff,
        compiler=compiler,
        project=Project(args.inputs, args.compile_commands),
    )


def _audited(job: Job, inputs: Sequence[Input], args: argparse.Namespace) -> Iterable[Outcome]:
    return with_progress(run_jobs(job, inputs, args.jobs), len(inputs), "auditing")


def _is_stored(path: str) -> bool:
    """One that is missing gets its own error."""
    return path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path))


def _diff(
    job: Job, outcomes: Sequence[Outcome], report: str, args: argparse.Namespace, console: Console
) -> str:
    from vyreir.cli.audit_patch import Patches
    from vyreir.formats.diffs import diff_of

    console.say(report.removesuffix("\n"))
    patches = Patches(job, outcomes, args.jobs, fix=False)
    diff, folder = diff_of(patches.files)
    console.report_all(patches.notes)
    if folder:
        console.report(Diagnostic("note", f"apply the patch in {folder}"))
    return diff.decode("utf-8", "surrogateescape")


def _fixed(
    job: Job, inputs: Sequence[Input], args: argparse.Namespace, console: Console
) -> Iterable[Outcome]:
    """Applies the patches. What is left is what the next run would find."""
    from vyreir.cli.audit_patch import Patches

    outcomes = list(_audited(job, inputs, args))
    patches = Patches(job, outcomes, args.jobs, fix=True)
    patches.write()
    console.report_all(patches.notes)
    if not (names := [before.name for before, _ in patches.files.values()]):
        return outcomes
    console.say(
        printable(f"{console.program}: fixed {plural(len(names), 'file')}: {all_of(names)}")
    )
    return _audited(job, inputs, args)


def _baseline(args: argparse.Namespace, console: Console) -> Baseline | None:
    """One that is to be written is read too, so that no other kind of file is replaced."""
    if args.no_baseline and args.baseline:
        console.destinations.protect(args.baseline, "the baseline")
    if (path := args.write_baseline or args.baseline) is None or args.no_baseline:
        return None
    from vyreir.project.baseline import Baseline

    if args.write_baseline:
        written = Destination.at(path, "--write-baseline ")
        console.destinations = Destinations.distinct([*console.destinations.outputs, written])
    elif not os.path.exists(path):
        advice = f"record today's findings with --write-baseline {shlex.quote(path)}"
        raise VyreError.at(Location(path), "there is no such baseline", advice)
    else:
        console.destinations.protect(path, "the baseline")
    return Baseline(path, console.sources, may_be_new=bool(args.write_baseline))


def _against(
    baseline: Baseline, report: Report, review: Review, args: argparse.Namespace, console: Console
) -> Report:
    at = Location(args.write_baseline or args.baseline)
    if args.write_baseline and console.has_errors:
        advice = "mend the errors above, or leave their files out with --exclude"
        console.report(Diagnostic("error", "the baseline was not written", at, advice))
    elif args.write_baseline:
        baseline.record(report, review.covers)
        write_output(baseline.to_json(), at.file)
        console.report(Diagnostic("note", f"wrote {baseline}", at))
    shown = sum(len(each.open_findings) for each in report.kernels)
    report, gone = baseline.applied(report, review.covers)
    held = shown - sum(len(each.open_findings) for each in report.kernels)
    if held and args.format == "text" and not args.write_baseline:
        message = f"it silences {plural(held, 'finding')}, which --no-baseline shows"
        console.report(Diagnostic("note", message, at))
    if gone and not console.has_errors:
        message = f"{gone} of its entries {'is' if gone == 1 else 'are'} no longer found"
        console.report(Diagnostic("note", message, at, "--write-baseline drops what is mended"))
    return report


def _gate(report: Report, args: argparse.Namespace, console: Console) -> int:
    failures, levels = [], set()
    for kernel in (each for each in report.kernels if each.open_findings):
        own = console.settings_at(kernel.location.file).fail_on if kernel.location else None
        if level := own or args.fail_on:
            failing = SEVERITIES[SEVERITIES.index("mild" if level == "warning" else level) :]
            failures += [each for each in kernel.open_findings if each.severity in failing]
            levels.add(level)
    # With the report in a file, a CI log would show a failure and no cause.
    if failures and args.output is not None:
        for each in failures:
            where = each.location or console.program
            console.say(printable(f"{where}: {each.level}: {each.message} [{each.code}]"))
        count = plural(len(failures), "finding")
        console.say(f"{console.program}: {count} for --fail-on {one_of(sorted(levels))}")
    return FINDINGS if failures else SUCCESS

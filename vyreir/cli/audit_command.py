"""Find where GPU kernels waste memory bandwidth, and say how to fix it."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from vyreir.analysis.sites import SEVERITIES
from vyreir.cli.audit_inputs import Input, inputs_of, protect
from vyreir.cli.audit_job import Job, Outcome
from vyreir.cli.audit_output import FORMATS, follow, render
from vyreir.cli.audit_workers import run_jobs
from vyreir.cli.console import Console
from vyreir.cli.driver import FINDINGS, SUCCESS
from vyreir.cli.flags import Parser, UsageError, repeatable, whole_number
from vyreir.cli.output import write_output
from vyreir.diagnostics import Diagnostic, VyreError, did_you_mean, plural, printable
from vyreir.formats.cuda.project import Project
from vyreir.formats.options import KernelOptions
from vyreir.report.audit import AuditOptions
from vyreir.report.model import Failure, Report
from vyreir.report.silence import Ignore


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="input", help="files and folders, or - for standard input")
    add("--format", **parser.choice("--format", FORMATS), default="text", help="default: text")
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
    add(
        "--as-written",
        action="store_true",
        help="count the source as it stands, with no merging by a compiler and no cache",
    )
    add("--diff", action="store_true", help="print a patch for CUDA source, and report on stderr")
    add(
        "--nvcc",
        action="store_true",
        help="with --diff, compile before and after, and withhold a patch that does not pay; "
        "runs $VYRE_NVCC, or else the nvcc on PATH",
    )
    add(
        "-j",
        "--jobs",
        type=whole_number,
        default=0,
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
    if args.diff and args.format != "text":
        raise UsageError.at(None, f"--diff and --format {args.format} both want the output")
    if args.nvcc and not args.diff:
        raise UsageError.at(None, "--nvcc checks patches, so it needs --diff")
    inputs = inputs_of(args.inputs or ["-"], "cuda" if args.diff else args.from_format)
    protect(inputs, console.destinations)
    job = _job(inputs, args, console)
    outcomes = follow(run_jobs(job, inputs, args.jobs), len(inputs), args, console)
    unmatched = [] if console.has_errors else _unmatched(job, outcomes)
    console.report_all(unmatched)
    said = [*(each for outcome in outcomes for each in outcome.diagnostics), *unmatched]
    errors = [each for each in said if each.severity == "error"]
    report = Report(
        tuple(kernel for outcome in outcomes for kernel in outcome.kernels),
        tuple(map(Failure.of, errors)),
    )
    # Unlike other commands' output, a report is worth having when some input was bad.
    if report.kernels or not report.errors:
        write_output(render(report, outcomes, job.is_one_of_many, args, console), args.output)
    return SUCCESS if args.fail_on is None else _gate(report, args, console)


def _job(inputs: Sequence[Input], args: argparse.Namespace, console: Console) -> Job:
    try:
        ignores = frozenset(each for text in args.ignore for each in Ignore.parse_list(text))
    except VyreError as error:
        raise UsageError(*error.diagnostics) from None
    many = len(inputs) > 1 or not all(each.named for each in inputs)
    read, compiler = console.read_options(args)._replace(spare_args=many), None
    if args.nvcc:
        from vyreir.formats.cuda.machine.compiler import Compiler

        compiler = Compiler.find(read.target)
    return Job(
        args.from_format,
        read,
        AuditOptions(args.const_budget, args.shared_budget, ignores, args.as_written),
        is_one_of_many=many,
        previews=args.format == "html",
        patch=args.diff,
        compiler=compiler,
        project=Project(args.inputs, args.compile_commands),
    )


def _gate(report: Report, args: argparse.Namespace, console: Console) -> int:
    failing = SEVERITIES[SEVERITIES.index("mild" if args.fail_on == "warning" else args.fail_on) :]
    findings = (finding for kernel in report.kernels for finding in kernel.open_findings)
    failures = [finding for finding in findings if finding.severity in failing]
    # With the report in a file, a CI log would show a failure and no cause.
    if failures and args.output is not None:
        for each in failures:
            where = each.location or console.program
            console.say(printable(f"{where}: {each.level}: {each.message} [{each.code}]"))
        count = plural(len(failures), "finding")
        console.say(f"{console.program}: {count} for --fail-on {args.fail_on}")
    return FINDINGS if failures else SUCCESS


def _unmatched(job: Job, outcomes: Sequence[Outcome]) -> list[Diagnostic]:
    """One command line may serve many files, but each of its words must serve some file."""
    audited = {kernel.kernel_id for outcome in outcomes for kernel in outcome.kernels}
    for name in job.read.kernels:
        # An instance's full name may have default arguments that the user left out.
        if not any(map(KernelOptions(name.partition("<")[0]).covers, audited)):
            return [Diagnostic("error", f"no input has a kernel '{name}'")]
    if not audited:
        return [Diagnostic("warning", "the input holds no kernel")]
    known = dict.fromkeys(name for outcome in outcomes for name in outcome.parameters)
    return [
        Diagnostic("error", f"no input has a parameter '{name}'", None, did_you_mean(name, known))
        for name in job.read.args
        if job.is_one_of_many and name not in known
    ]

"""Find where GPU kernels waste memory bandwidth, and say how to fix it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from vyreir.analysis.sites import SEVERITIES
from vyreir.cli.audit_jobs import Job, Outcome, inputs_of, run_jobs
from vyreir.cli.console import Console, write_files
from vyreir.cli.driver import FINDINGS, SUCCESS
from vyreir.cli.flags import Parser, UsageError, read_options, whole_number
from vyreir.diagnostics import Diagnostic, VyreError, did_you_mean, plural, printable, wants_colour
from vyreir.report.audit import AuditOptions
from vyreir.report.model import Failure, Finding, Report
from vyreir.report.silence import Ignore
from vyreir.report.text import render_text


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="input", help="files and folders, or - for standard input")
    add("--format", choices=("text", "json", "sarif", "html"), default="text", help="default: text")
    add(
        "--fail-on",
        choices=(*SEVERITIES, "warning"),
        help="exit with 3 on a finding this grave or graver; warning means mild",
    )
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="CODE[:WHERE]",
        help="silence a finding everywhere, or in one kernel, binding, folder, file or FILE:LINE",
    )
    add("--diff", action="store_true", help="print a patch for CUDA source, and report on stderr")
    add("-j", "--jobs", type=whole_number, default=1, metavar="N", help="0 is one for each core")
    for flag, rewrite in (("--const-budget", "constant"), ("--shared-budget", "shared")):
        add(flag, type=whole_number, metavar="BYTES", help=f"for promotion to {rewrite} memory")


def main(args: argparse.Namespace, console: Console) -> int:
    if args.diff and args.format != "text":
        raise UsageError.at(None, f"--diff and --format {args.format} both want the output")
    try:
        ignores = [Ignore.parse(text) for text in args.ignore]
    except VyreError as error:
        raise UsageError(*error.diagnostics) from None
    inputs = inputs_of(args.inputs or ["-"], "cuda" if args.diff else args.from_format)
    many = len(inputs) > 1 or not all(each.named for each in inputs)
    job = Job(
        args.from_format,
        read_options(args)._replace(spare_args=many),
        args.target,
        AuditOptions(args.const_budget, args.shared_budget, ignores),
        previews=args.format == "html",
        patch=args.diff,
    )
    outcomes, problems = [], []
    for outcome in run_jobs(job, inputs, args.jobs):
        outcomes.append(outcome)
        if outcome.source:
            console.sources[outcome.source.name] = outcome.source
        problems += outcome.diagnostics
        for diagnostic in outcome.diagnostics:
            console.report(diagnostic)
    if not console.has_errors:
        for diagnostic in _unmatched(job, outcomes):
            problems.append(diagnostic)
            console.report(diagnostic)
    report = Report(
        tuple(kernel for outcome in outcomes for kernel in outcome.kernels),
        tuple(
            Failure(message=each.message, location=each.location)
            for each in problems
            if each.severity == "error"
        ),
    )
    if report.kernels or not report.errors:
        _write(_render(report, outcomes, args, console), args.output, console)
    if args.fail_on is None:
        return SUCCESS
    failing = SEVERITIES[SEVERITIES.index("mild" if args.fail_on == "warning" else args.fail_on) :]
    findings = (finding for kernel in report.kernels for finding in kernel.open_findings)
    failures = [finding for finding in findings if finding.severity in failing]
    if args.output not in (None, "-"):
        _say_why(failures, args.fail_on, console)
    return FINDINGS if failures else SUCCESS


def _say_why(failures: Sequence[Finding], level: str, console: Console) -> None:
    """With the report in a file, a CI log would show a failure and no cause."""
    for each in failures:
        where = each.location or console.program
        console.say(printable(f"{where}: {each.level}: {each.message} [{each.code}]"))
    if failures:
        console.say(f"{console.program}: {plural(len(failures), 'finding')} for --fail-on {level}")


def _unmatched(job: Job, outcomes: Sequence[Outcome]) -> list[Diagnostic]:
    """One command line may serve many files, but each of its words must serve some file."""
    if not any(outcome.kernels for outcome in outcomes):
        if job.read.kernel is not None:
            return [Diagnostic("error", f"no input has a kernel '{job.read.kernel}'")]
        return [Diagnostic("warning", "the input holds no kernel")]
    known = list(dict.fromkeys(name for outcome in outcomes for name in outcome.parameters))
    return [
        Diagnostic("error", f"no input has a parameter '{name}'", None, did_you_mean(name, known))
        for name in job.read.args
        if job.read.spare_args and name not in known
    ]


def _render(
    report: Report, outcomes: Sequence[Outcome], args: argparse.Namespace, console: Console
) -> str:
    if args.format == "json":
        return report.to_json()
    if args.format == "sarif":
        from vyreir.report.sarif import render_sarif

        return render_sarif(report)
    if args.format == "html":
        from vyreir.report.html import render_html

        previews = [each for outcome in outcomes for each in outcome.previews]
        return render_html(report, console.sources, previews)
    if not args.diff:
        colour = args.output in (None, "-") and wants_colour(sys.stdout)
        return render_text(report, console.sources, colour)
    text = render_text(report, console.sources, wants_colour(sys.stderr), patching=True)
    console.say(text.removesuffix("\n"))
    for note in (note for outcome in outcomes for note in outcome.patch_notes):
        console.report(note)
    return b"".join(outcome.diff for outcome in outcomes).decode("utf-8", "surrogateescape")


def _write(text: str, path: str | None, console: Console) -> None:
    """Unlike other commands' output, a report is worth having when some input was bad."""
    if path in (None, "-"):
        console.write(text, path)
    else:
        write_files({str(path): text.encode("utf-8", "surrogateescape")})

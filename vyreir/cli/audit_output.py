"""What `vyre-audit` shows: its progress, each file's messages, and the report."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence

from vyreir.cli.audit_job import Outcome
from vyreir.cli.audit_review import refusals_in
from vyreir.cli.console import Console
from vyreir.diagnostics import Diagnostic, wants_colour
from vyreir.report.model import Report
from vyreir.report.text import Style, render_concise, render_text


def with_progress(outcomes: Iterable[Outcome], files: int, doing: str) -> Iterator[Outcome]:
    """On a terminal a bar shows while the next is awaited, so messages never mix with it."""
    if files < 2 or not sys.stderr.isatty():
        yield from outcomes
        return
    from tqdm import tqdm

    # The importer forks, so there must be no monitor thread.
    tqdm.monitor_interval = 0
    with tqdm(total=files, desc=doing, unit="file", leave=False, mininterval=0, miniters=1) as bar:
        for outcome in outcomes:
            bar.clear()
            yield outcome
            # A file may be read again for the kernels that nothing launches.
            bar.update(int(bar.n < files))
            bar.refresh()


def follow(outcomes: Iterable[Outcome], verbose: bool, console: Console) -> list[Outcome]:
    """Reports each file's messages as it is done. Refusals wait, since a baseline may hold them."""
    done, shown = [], set[Diagnostic]()
    for outcome in outcomes:
        done.append(outcome)
        console.sources |= {s.name: s for s in (outcome.source, *outcome.headers) if s}
        shown.update(refusals_in(outcome))
        said = (each for each in outcome.diagnostics if verbose or each.severity != "note")
        console.report_all([each for each in dict.fromkeys(said) if each not in shown])
        shown.update(outcome.diagnostics)
    return done


def render(
    report: Report,
    outcomes: Sequence[Outcome],
    many: bool,
    args: argparse.Namespace,
    console: Console,
) -> str:
    """`many` says that the input was a folder, or several files."""
    # With --diff the patch is the output, and the report goes with the messages.
    stream = sys.stderr if args.diff else None if args.output else sys.stdout
    colour = stream is not None and wants_colour(stream)
    match args.format:
        case "json":
            return report.to_json()
        case "concise":
            return render_concise(report, colour)
        case "github":
            from vyreir.report.github import render_github

            return render_github(report)
        case "sarif":
            from vyreir.report.sarif import MOST_RESULTS, render_sarif

            if sum(len(kernel.open_findings) for kernel in report.kernels) > MOST_RESULTS:
                kept = f"the SARIF holds only the {MOST_RESULTS:,} costliest findings"
                console.report(Diagnostic("warning", f"{kept}, as GitHub takes no more"))
            return render_sarif(report, console.sources)
        case "html":
            from vyreir.report.html import render_html

            previews = [each for outcome in outcomes for each in outcome.previews]
            return render_html(report, console.sources, previews)
    noted = any(each.severity == "note" for outcome in outcomes for each in outcome.diagnostics)
    style = Style(colour, args.diff or args.fix, args.verbose, many, has_hidden_notes=noted)
    return render_text(report, console.sources, style)

"""Write or refresh the CHECK lines of lit tests, from what their RUN lines print."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from importlib.util import find_spec
from shlex import quote
from typing import TYPE_CHECKING

from vyreir.cli.console import Console
from vyreir.cli.driver import SUCCESS
from vyreir.cli.flags import Parser, UsageError, assignments, repeatable
from vyreir.cli.output import write_files, write_output
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, did_you_mean

if TYPE_CHECKING:
    from vyreir.golden.suite import Suites


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="PATH", help="a test, or a folder of generated tests")
    add("--check", action="store_true", help="write nothing; show and fail on what is stale")
    add("--prefix", **repeatable("PREFIX"), help="write the checks of this prefix only")
    add("-D", "--param", **assignments("NAME=VALUE"), help="a parameter of the suite, as for lit")
    parser.set_defaults(output=None)


def main(args: argparse.Namespace, console: Console) -> int:
    if "-" in args.inputs:
        raise UsageError.at(None, "a test must be a file, since its RUN lines name it")
    if not find_spec("lit"):
        advice = "install the extra: pip install 'vyreir[golden]'"
        raise VyreError.at(None, "running a test needs lit, which is not installed", advice)
    from vyreir.golden.suite import NotRun, Suites

    suites = Suites(dict(args.param))
    tests: list[str] = []
    for path in args.inputs:
        try:
            tests += _generated_in(path, suites) if os.path.isdir(path) else [path]
        except VyreError as error:
            console.report_all(error.diagnostics)
    for path in dict.fromkeys(tests):
        try:
            _refresh(console.open(path), suites, args, console)
        except NotRun as why:
            console.report(Diagnostic("warning", f"left alone: {why}", Location(path)))
        except VyreError as error:
            console.report_all(error.diagnostics)
    return SUCCESS


def _generated_in(folder: str, suites: Suites) -> list[str]:
    """Checks that someone wrote are replaced only in a file that is named."""
    from vyreir.golden.file import is_ours

    found = [path for path in suites.files_in(folder) if is_ours(Source.read(path).text)]
    if not found:
        advice = "name a test to have its checks replaced"
        message = "no test in the folder has generated checks, or waits for its first"
        raise VyreError.at(Location(folder), message, advice)
    return found


def _refresh(source: Source, suites: Suites, args: argparse.Namespace, console: Console) -> None:
    from vyreir.formats.diffs import diff_of
    from vyreir.golden.file import noted_prefixes

    path = source.name
    text = _new_text(source, suites, args.prefix or noted_prefixes(source.text) or [])
    if text == source.text:
        return
    data = source.encode_alike(text)
    if args.check:
        diff, _ = diff_of({os.path.realpath(path): (source, Source(path, data))})
        write_output(diff.decode("utf-8", "surrogateescape"), None)
        advice = f"run 'vyre-golden {path}'" if quote(path) == path else "run it without --check"
        raise VyreError.at(Location(path), "the checks are stale", advice)
    # The test reads itself as `%s`, so it can only be tried in its place.
    write_files({path: data})
    passes = False
    try:
        suites.script(console.open(path)).run()
        passes = True
    except VyreError as error:
        advice = "the output may differ from run to run, or a check of your own may be in the way"
        message = "the test fails with its new checks, so it is left as it was"
        refusal = Diagnostic("error", message, Location(path), advice)
        raise VyreError(refusal, *error.diagnostics) from None
    finally:
        if not passes:
            write_files({path: source.data})
    console.say(f"{path}: updated")


def _new_text(source: Source, suites: Suites, only: Sequence[str]) -> str:
    from vyreir.golden.update import updated

    script = suites.script(source)
    seen: set[str] = set()

    def is_wanted(prefix: str) -> bool:
        seen.add(prefix)
        return not only or prefix in only

    runs = script.capture(is_wanted)
    start = Location(source.name, 1, 1)
    for prefix in only:
        if not any(prefix in run.prefixes for run in runs):
            message = f"no RUN line has the prefix '{prefix}'"
            raise VyreError.at(start, message, did_you_mean(prefix, sorted(seen)))
    if not runs:
        advice = "end one with '| FileCheck %s'"
        raise VyreError.at(start, "no RUN line has FileCheck read this file's checks", advice)
    return updated(source.text, script.path, runs, only)

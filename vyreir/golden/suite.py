"""Finds a test's suite and runs its RUN lines, with lit's own parser, substitutions and shell."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lit import ShUtil, Test, TestRunner, discovery
from lit.LitConfig import LitConfig
from lit.TestingConfig import TestingConfig

from vyreir.diagnostics import Diagnostic, Location, Source, VyreError

_FILECHECK = re.compile(r"(?i)%?filecheck(-\d+)?(\.exe)?")
_COPY = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, open(sys.argv[1], 'wb', 0))"
_QUOTED_LINES = 12


class Run(NamedTuple):
    """A call of FileCheck on the test itself, and the text that it would read."""

    at: Location
    prefixes: tuple[str, ...]
    flags: frozenset[str]
    """Its switches, such as `allow-empty`."""
    output: str = ""


class NotRun(Exception):
    """lit would not expect this test to pass here."""


class Suites:
    """The `lit.cfg.py` above each test, read once."""

    def __init__(self, params: Mapping[str, str]) -> None:
        self._lit = LitConfig(
            progname="vyre-golden",
            path=[],
            diagnostic_level="error",
            useValgrind=False,
            valgrindLeakCheck=False,
            valgrindArgs=[],
            noExecute=False,
            debug=False,
            isWindows=os.name == "nt",
            order=None,
            params=params,
            maxIndividualTestTime=0,
        )
        self._suites: dict[str, Any] = {}
        self._configs: dict[object, Any] = {}

    def files_in(self, folder: str) -> list[str]:
        suite, inside = self._suite(folder)
        if suite is None:
            advice = "add one, or name the tests one by one"
            raise VyreError.at(Location(folder), "no lit.cfg.py is in or above the folder", advice)
        tests = discovery.getTestsInSuite(suite, inside, self._lit, self._suites, self._configs)
        return sorted(os.path.relpath(test.getSourcePath()) for test in tests)

    def script(self, source: Source) -> Script:
        suite, inside = self._suite(source.name)
        if suite is not None:
            config = discovery.getLocalConfig(suite, inside[:-1], self._lit, self._configs)
            return Script(source, Test.Test(suite, inside, config))
        config = TestingConfig.fromdefaults(self._lit)
        path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        config.environment = {**os.environ, "PATH": path}
        if not shutil.which("FileCheck", path=path):
            config.substitutions.append((r"(?<![\w/])FileCheck\b", "filecheck"))
        folder, name = os.path.split(os.path.abspath(source.name))
        suite = Test.TestSuite(config.name, folder, folder, config)
        return Script(source, Test.Test(suite, (name,), config))

    def _suite(self, path: str) -> tuple[Any, tuple[str, ...]]:
        try:
            suite, inside = discovery.getTestSuite(path, self._lit, self._suites)
            if suite is not None:
                discovery.getLocalConfig(suite, inside[:-1], self._lit, self._configs)
        except SystemExit:
            # lit has said why.
            raise VyreError.at(Location(path), "lit cannot load the suite's settings") from None
        return suite, inside


class Script:
    """The RUN lines of one test."""

    def __init__(self, source: Source, test: Any) -> None:
        self._source, self._test = source, test
        self.path: str = test.getSourcePath()
        start = Location(source.name, 1, 1)
        if not source.encoding.startswith("utf-8"):
            message = f"lit cannot read {source.encoding.upper()}"
            raise VyreError.at(start, message, "save the test as UTF-8")
        if re.search(rb"\r[^\r\n]", source.data):
            message = "lit does not end a line at a lone carriage return"
            raise VyreError.at(start, message, "save the test with LF or CRLF")
        if test.config.unsupported:
            raise NotRun("its suite does not support it")
        self._directives = TestRunner.parseIntegratedTestScript(test)
        if isinstance(result := self._directives, Test.Result):
            why = result.output[0].lower() + result.output[1:]
            if result.code is Test.UNSUPPORTED:
                raise NotRun(why)
            raise VyreError.at(start, why)
        if test.isExpectedToFail():
            raise NotRun("it is expected to fail")

    def capture(self, is_ours: Callable[[str], bool]) -> list[Run]:
        """Run it, and keep the input of each FileCheck that has one of our prefixes."""
        runs: list[Run] = []
        with tempfile.TemporaryDirectory(prefix="vyre-golden-") as scratch:

            def divert(command: Any, at: Location, folder: str) -> None:
                if not _FILECHECK.fullmatch(os.path.basename(str(command.args[0]))):
                    return
                run, files, input_file = _read_call(list(map(str, command.args[1:])), at)
                own = os.path.realpath(self.path)
                is_own = any(os.path.realpath(os.path.join(folder, f)) == own for f in files)
                if is_own and any(map(is_ours, run.prefixes)):
                    copy = os.path.join(scratch, str(len(runs)))
                    command.args = [sys.executable, "-IS", "-c", _COPY, copy]
                    if input_file != "-":
                        command.redirects.append((("<",), input_file))
                    runs.append(run)

            self.run(divert)
            # A call behind `||` may never have run.
            return [
                run._replace(output=copy.read_bytes().decode("utf-8", "replace"))
                for number, run in enumerate(runs)
                if (copy := Path(scratch, str(number))).exists()
            ]

    def run(self, edit: Callable[[Any, Location, str], None] | None = None) -> None:
        """Raises at the first RUN line that fails. `edit` may change each command first."""
        test, config = self._test, self._test.config
        folder = os.path.dirname(test.getExecPath())
        os.makedirs(folder, exist_ok=True)
        shell = TestRunner.ShellEnvironment(folder, config.environment)
        with tempfile.TemporaryDirectory(prefix="vyre-golden-") as scratch:
            for at, line in self._lines(scratch):
                try:
                    # A crash ahead of FileCheck must never become the expected output.
                    tree = ShUtil.ShParser(line, os.name == "nt", pipefail=True).parse()
                except Exception:  # lit's lexer also fails by assertion
                    raise VyreError.at(at, "lit's shell cannot read this RUN line") from None
                if edit:
                    for command in _commands(tree):
                        edit(command, at, shell.cwd)
                results: list[Any] = []
                limit = config.maxIndividualTestTime or 0
                status, timeout = TestRunner.executeShCmd(tree, shell, results, limit)
                if status != 0 or timeout:
                    raise _failure(at, results, timeout)

    def _lines(self, scratch: str) -> Iterator[tuple[Location, str]]:
        test = self._test
        base = os.path.join(scratch, os.path.basename(self.path))
        try:
            lines = TestRunner.applySubstitutions(
                self._directives,
                [
                    *getattr(test.config.test_format, "extra_substitutions", ()),
                    *TestRunner.getDefaultSubstitutions(test, scratch, base),
                ],
                dict.fromkeys(test.config.available_features, True),
                recursion_limit=test.config.recursiveExpansionLimit,
            )
        except ValueError as error:
            raise VyreError.at(Location(self._source.name), str(error)) from None
        for line in lines:
            if (found := re.fullmatch(r"(?s)%dbg\(RUN: at line (\d+)\)(.*)", line)) is not None:
                number = int(found[1])
                column = (self._source.line(number) or "").find("RUN:") + 1
                if found[2].strip():
                    yield Location(self._source.name, number, max(column, 1)), found[2]


def _commands(tree: Any) -> list[Any]:
    if isinstance(tree, ShUtil.Seq):
        return _commands(tree.lhs) + _commands(tree.rhs)
    return list(tree.commands)


def _read_call(words: list[str], at: Location) -> tuple[Run, list[str], str]:
    """From FileCheck's arguments: the run, the words that may name its checks, and its input."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--check-prefix", "--check-prefixes", action="append", default=[])
    parser.add_argument("--input-file", default="-")
    try:
        args, rest = parser.parse_known_args([re.sub("^-(?=[a-z])", "--", w) for w in words])
    except argparse.ArgumentError as error:
        raise VyreError.at(at, f"cannot read the flags of FileCheck: {error}") from None
    prefixes = tuple(dict.fromkeys(",".join(args.check_prefix or ["CHECK"]).split(",")))
    for prefix in prefixes:
        if not re.fullmatch(r"[A-Za-z][\w-]*", prefix, re.ASCII) or prefix in ("RUN", "COM"):
            raise VyreError.at(at, f"'{prefix}' cannot be a prefix of FileCheck")
    flags = {word[2:].removesuffix("=true") for word in rest if word.startswith("--")}
    return Run(at, prefixes, frozenset(flags)), rest, args.input_file


def _failure(at: Location, results: list[Any], timeout: str | None) -> VyreError:
    failed = [result for result in results if result.exitCode != 0]
    if timeout or not failed:
        return VyreError.at(at, f"the RUN line failed: {(timeout or 'no status').lower()}")
    words = [str(word) for word in failed[0].command.args]
    name = "FileCheck" if _COPY in words else os.path.basename(words[0])
    said = (failed[0].stderr or failed[0].stdout).strip().splitlines()[:_QUOTED_LINES]
    notes = tuple(Diagnostic("note", f"it said: {line}") for line in said)
    message = f"the RUN line failed: '{name}' ended with status {failed[0].exitCode}"
    return VyreError(Diagnostic("error", message, at, None, notes))

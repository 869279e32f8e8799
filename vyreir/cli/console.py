"""A command's dealings with the outside: its inputs, its messages and its output."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.flags import read_options
from vyreir.cli.output import silence, write_output
from vyreir.diagnostics import Diagnostic, Location, Source, render, wants_colour


class Console:
    def __init__(self, program: str) -> None:
        self.program = program
        self.sources: dict[str, Source] = {}
        self.has_errors = False

    def open(self, path: str) -> Source:
        source = Source.read(path)
        self.sources[source.name] = source
        return source

    def load(self, path: str, args: argparse.Namespace) -> ModuleOp:
        return formats.read(self.open(path), args.from_format, read_options(args), self.report)

    def report(self, diagnostic: Diagnostic) -> None:
        self.has_errors |= diagnostic.severity == "error"
        if diagnostic.location is None:
            diagnostic = diagnostic._replace(location=Location(self.program))
        self.say(render(diagnostic, self.sources, wants_colour(sys.stderr)))

    def report_all(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            self.report(diagnostic)

    def say(self, text: str) -> None:
        """A line on standard error."""
        try:
            print(text, file=sys.stderr, flush=True)
        except OSError:
            silence(sys.stderr.fileno())

    def write(self, text: str, path: str | None) -> None:
        """The command's result. A file is left alone once an error has been reported."""
        if path is None or not self.has_errors:
            write_output(text, path)

"""A command's dealings with the outside: its inputs, its messages and its output."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from vyreir.cli.destinations import Destination, Destinations
from vyreir.cli.flags import UsageError, unique
from vyreir.cli.output import silence, write_files, write_output
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, render, wants_colour
from vyreir.formats.options import ReadOptions
from vyreir.project.settings import Resolver, Settings

if TYPE_CHECKING:
    from vyreir.cli.in_place import InPlace


class Console:
    def __init__(self, program: str) -> None:
        self.program = program
        self.sources: dict[str, Source] = {}
        self.destinations = Destinations(())
        self.has_errors = False
        self.settings, self.resolver = Settings(), Resolver(None, {})
        self._status = ""
        self._warned: set[Diagnostic] = set()

    def open(self, path: str) -> Source:
        """An input that no output may replace."""
        self.destinations.protect(path)
        return self._read(path)

    def open_to_rewrite(self, args: argparse.Namespace) -> tuple[Source, InPlace | None]:
        """An input that `-o` may name, once the caller has made the checks of InPlace."""
        output = Destination.at(args.output)
        if args.output is None or not output.is_input(args.input):
            return self.open(args.input), None
        from vyreir.cli.in_place import InPlace

        source = self._read(args.input)
        return source, InPlace(source, args.input, output)

    def _read(self, path: str) -> Source:
        source = Source.read(path)
        self.sources[source.name] = source
        return source

    def settle(self, args: argparse.Namespace, paths: Sequence[str]) -> None:
        """Gives each flag that was left out its setting. Those are the nearest to all inputs."""
        flags = {key: each for key, each in vars(args).items() if key in Settings._fields}
        common = os.path.commonpath(list(map(os.path.abspath, paths)))
        given = {k: v for k, v in flags.items() if v is not False or k in args.switched_off}
        self.resolver = Resolver(args.config, given)
        self.settings = self.settings_at(
            common if os.path.isabs(paths[0]) else os.path.relpath(common)
        )
        vars(args).update({key: getattr(self.settings, key) for key in flags})

    def settings_at(self, path: str) -> Settings:
        try:
            settings = self.resolver(path)
        except VyreError as error:
            if (at := error.diagnostics[0].location) and at.line:
                with suppress(VyreError):
                    self._read(at.file)
            raise UsageError(*error.diagnostics) from None
        if settings.source and settings.source.name not in self.sources:
            self.destinations.protect(settings.source.name, "the settings in")
            self.sources[settings.source.name] = settings.source
        self.report_all(new := [e for e in settings.missing_folders() if e not in self._warned])
        self._warned.update(new)
        return settings

    def read_options(self, args: argparse.Namespace) -> ReadOptions:
        options = ReadOptions(
            args.kernel,
            args.grid,
            args.block,
            unique(args.arg, "--arg"),
            shared_bytes=args.shared_bytes,
            on_include=partial(self.destinations.protect, role="the included file"),
        )
        return self.settings.reading(options)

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
            self.status("")
            print(text, file=sys.stderr, flush=True)
        except OSError:
            silence(sys.stderr.fileno())

    def status(self, text: str) -> None:
        """A line on a terminal that the next one replaces."""
        if text != self._status:
            self._status = text
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def write(self, text: str, path: str | None, in_place: InPlace | None = None) -> None:
        """The command's result. A file is left alone once an error has been reported."""
        if path is not None and self.has_errors:
            return
        if path is not None and in_place:
            write_files({path: in_place.source.encode_alike(text)})
        else:
            write_output(text, path)

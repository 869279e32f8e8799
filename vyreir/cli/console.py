"""A command's dealings with the outside: its inputs, its messages and its output."""

from __future__ import annotations

import argparse
import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp

from vyreir import formats
from vyreir.cli.flags import read_options
from vyreir.diagnostics import Diagnostic, Location, Source, VyreError, render, wants_colour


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

    def report_all(self, error: VyreError) -> None:
        for diagnostic in error.diagnostics:
            self.report(diagnostic)

    def say(self, text: str) -> None:
        """A line on standard error."""
        try:
            print(text, file=sys.stderr, flush=True)
        except OSError:
            _silence(sys.stderr.fileno())

    def write(self, text: str, path: str | None) -> None:
        """The command's result. A file is left alone once an error has been reported."""
        data = text.encode("utf-8", "surrogateescape")
        if path is None or path == "-":
            _write_standard_output(data)
        elif not self.has_errors:
            write_files({path: data})


def _write_standard_output(data: bytes) -> None:
    if sys.stdout is None:
        raise _cannot_write("<stdout>", OSError("it is closed"))
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        _silence(sys.stdout.fileno())
        # A reader that has seen enough, such as `head`, is no failure.
        if not isinstance(error, BrokenPipeError):
            raise _cannot_write("<stdout>", error) from None


def _silence(descriptor: int) -> None:
    """Python flushes once more at exit, and would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def write_files(contents: Mapping[str, bytes]) -> None:
    """Write every file in full beside its place, and only then move them all in."""
    staged: dict[str, str] = {}
    path = ""
    try:
        for path, data in contents.items():
            mode = os.stat(path).st_mode if os.path.exists(path) else None
            if mode is not None and not stat.S_ISREG(mode):
                # A device or a pipe cannot be replaced.
                with open(path, "wb") as file:
                    file.write(data)
                continue
            if mode is not None and not (mode & 0o222 and os.access(path, os.W_OK)):
                raise PermissionError(0, "the file is read-only")
            final = os.path.realpath(path)
            draft = os.path.join(os.path.dirname(final), f".vyre-{os.urandom(6).hex()}.tmp")
            with open(draft, "xb") as file:
                staged[draft] = final
                file.write(data)
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
        for draft, path in staged.items():
            os.replace(draft, path)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        for draft in staged:
            with suppress(OSError):
                os.remove(draft)


def _cannot_write(path: str, error: OSError) -> VyreError:
    reason = (error.strerror or str(error)).lower()
    return VyreError.at(Location(path), f"cannot write the output: {reason}")

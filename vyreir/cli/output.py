"""Writing results: whole, or with an error that says why not."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress

from vyreir.diagnostics import Location, VyreError


def write_output(text: str, path: str | None) -> None:
    """With no path, to standard output."""
    data = text.encode("utf-8", "surrogateescape")
    if path is None:
        _write_standard_output(data)
    else:
        write_files({path: data})


def _write_standard_output(data: bytes) -> None:
    if sys.stdout is None:
        raise _cannot_write("<stdout>", OSError("it is closed"))
    try:
        # Under PYTHONUNBUFFERED a write may take part of the data, and raise nothing.
        left = memoryview(data)
        while left:
            left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        silence(sys.stdout.fileno())
        # A reader that has seen enough, such as `head`, is no failure.
        if not isinstance(error, BrokenPipeError):
            raise _cannot_write("<stdout>", error) from None


def silence(descriptor: int) -> None:
    """For a stream that has failed: Python flushes it once more at exit, and would fail again."""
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
            if mode is not None and is_read_only(path):
                raise PermissionError(0, "the file is read-only")
            final = os.path.realpath(path)
            draft = os.path.join(os.path.dirname(final), f".vyre-{os.urandom(6).hex()}.tmp")
            with open(draft, "xb") as file:
                staged[draft] = final
                # Before it holds anything, since the file may be private.
                if mode is not None:
                    os.chmod(draft, stat.S_IMODE(mode))
                file.write(data)
        for draft, path in staged.items():
            os.replace(draft, path)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        for draft in staged:
            with suppress(OSError):
                os.remove(draft)


def is_read_only(path: str) -> bool:
    return not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222)


def _cannot_write(path: str, error: OSError) -> VyreError:
    reason = (error.strerror or str(error)).lower()
    return VyreError.at(Location(path), f"cannot write the output: {reason}")

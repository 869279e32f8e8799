"""A line on a terminal that shows how far a long run has got."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vyreir.diagnostics import printable

_FIRST_AFTER_SECONDS, _EVERY_SECONDS = 1.0, 0.2
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress_line(name: str) -> Iterator[Callable[[float], None] | None]:
    """Gives a function to call with the share that is done, or None if nobody is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()
    due, is_shown = start + _FIRST_AFTER_SECONDS, False

    def show(done: float) -> None:
        nonlocal due, is_shown
        if (now := time.monotonic()) >= due:
            due, is_shown = now + _EVERY_SECONDS, True
            line = f"running {printable(name[:40])}: {done:.0%}, {now - start:.0f} s"
            print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if is_shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

"""Ctrl-C, which must end a command with one line wherever it lands."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

INTERRUPTED = 130


@contextmanager
def ctrl_c_ends(program: str) -> Iterator[None]:
    """
    Catching KeyboardInterrupt is not enough. An import or a ctypes call may turn it into another
    exception, and in a callback from C, as libclang makes, Python prints it and carries on.
    """
    pressed = False

    def on_signal(number: int, frame: object) -> NoReturn:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def end() -> NoReturn:
        with suppress(OSError):
            print(f"{program}: interrupted", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)

    # A shell starts its background jobs with Ctrl-C ignored, and they should stay so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, on_signal)
    sys.unraisablehook = lambda lost: end() if pressed else sys.__unraisablehook__(lost)
    try:
        yield
    finally:
        if pressed:
            end()


@contextmanager
def ctrl_c_put_off() -> Iterator[None]:
    """A Ctrl-C that comes inside the block takes effect at its end."""
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if pressed:
        signal.raise_signal(signal.SIGINT)

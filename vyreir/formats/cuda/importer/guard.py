"""
Keeps a file from crashing or hanging this process while clang parses it.

Clang bounds neither its stack nor the work that macros and templates make, and it cannot be
interrupted. So each parse is first tried in a child process that has limits, unless this process
is such a child.
"""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

from vyreir.diagnostics import Location, VyreError
from vyreir.diagnostics.limits import TOO_DEEP, within
from vyreir.formats.cuda.importer.cursors import call, child_cursors

CLANG_SECONDS = 10
CLANG_MEBIBYTES = 1024
# On the clock, for a header that never arrives, such as a pipe.
WAITING_SECONDS = 60


def guarded(parse: Callable[[], Any], where: Location, may_die: bool) -> Any:
    """What `parse` gives. A limit raises a VyreError, or ends this process if it `may_die`."""
    if may_die:
        with _dying_at_a_limit():
            return parse()
    if fatal := _signal_that_ends(partial(_rehearse, parse)):
        raise _past_a_limit(where, fatal)
    return parse()


def _rehearse(run: Callable[[], Any]) -> None:
    """Printing recurses through some trees that parsing does not, so it is tried as well."""
    with _dying_at_a_limit():
        parsed = run()
        for cursor in child_cursors(parsed.cursor):
            call("getCursorPrettyPrinted", cursor, None)


@contextmanager
def _dying_at_a_limit() -> Iterator[None]:
    # A new index installs handlers for crashes, and the host may have its own. None must run.
    for fault in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP, signal.SIGABRT):
        signal.signal(fault, signal.SIG_DFL)
    errors, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        with within(CLANG_MEBIBYTES, PROF=CLANG_SECONDS, REAL=WAITING_SECONDS):
            yield
    except MemoryError:
        os.abort()
    finally:
        os.dup2(errors, 2)
        os.close(errors)
        os.close(nowhere)


def _signal_that_ends(action: Callable[[], None]) -> int:
    """Try it in a child process. Gives 0 if it stays within the limits, or cannot be tried."""
    try:
        child = os.fork()
    except (AttributeError, OSError):
        return 0
    if child == 0:
        _run_as_child(action)
    try:
        _, status = os.waitpid(child, 0)
    except ChildProcessError:  # SIGCHLD is ignored, so the status is lost
        return 0
    except BaseException:
        with suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        raise
    return os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0


def _run_as_child(action: Callable[[], None]) -> NoReturn:
    """
    A lock that another thread held at the fork is never released here. So nothing in the child may
    import, use a `cached_property`, or collect the host's garbage, whose finalisers could lock.
    """
    try:
        gc.disable()
        action()
    finally:
        os._exit(0)


def _past_a_limit(where: Location, fatal: int) -> VyreError:
    advice = "split a file that is very long; else look for a macro, a template or an #include"
    advice += " that multiplies itself"
    if fatal == signal.SIGALRM:
        message = f"clang had not read the file after {WAITING_SECONDS} seconds on the clock"
        advice = "look for an #include of a pipe or a device, or try when the machine is less busy"
    elif fatal == signal.SIGPROF:
        message = f"clang needs more than the limit of {CLANG_SECONDS} seconds to read the file"
    elif fatal in (signal.SIGABRT, signal.SIGKILL):
        message = f"clang ran out of memory on the file; its limit is {CLANG_MEBIBYTES:,} MiB"
    else:
        message = f"clang crashed on the file, as it does when {TOO_DEEP}"
        advice = "look for a chain of thousands of operators, casts or branches, in macros too"
    return VyreError.at(where, message, advice)

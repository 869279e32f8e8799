"""The sizes past which input is refused, and the words that refuse it."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import resource

MAX_INPUT_BYTES = 64 << 20
MAX_OPS = 1_000_000
MAX_NESTING = 100
MAX_THREADS = 1024

TOO_LARGE = f"the input is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB"
TOO_MANY_OPS = f"the input has more than the limit of {MAX_OPS:,} ops"
TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING} levels"


@contextmanager
def within(mebibytes: int, **seconds: float) -> Iterator[None]:
    """
    For a child process: it may map so much more memory, and it dies when a timer runs out. The
    timers are `REAL` on the clock, `VIRTUAL` for its own code, and `PROF` for all its CPU time.
    """
    if sys.platform == "win32":
        yield
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    # Only Linux says how much is in use. A lower limit that is already set stays.
    with suppress(OSError, ValueError), open("/proc/self/statm", "rb", 0) as status:
        most = int(status.read().split()[0]) * resource.getpagesize() + (mebibytes << 20)
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_AS, (most, hard))
    for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    timers = {getattr(signal, f"ITIMER_{name}"): time for name, time in seconds.items()}
    for timer, time in timers.items():
        signal.setitimer(timer, time)
    try:
        yield
    finally:
        for timer in timers:
            signal.setitimer(timer, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))

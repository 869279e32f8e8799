"""The sizes past which input is refused, and the words that refuse it."""

import os
import signal
import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

MAX_INPUT_BYTES = 64 << 20
MAX_OPS = 1_000_000
MAX_NESTING = 100
MAX_THREADS = 1024

TOO_LARGE = f"the input is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB"
TOO_MANY_OPS = f"the input has more than the limit of {MAX_OPS:,} ops"
TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING} levels"


def limit_process(seconds: float, mebibytes: int) -> None:
    """For a child: SIGPROF ends it after so much more CPU time, and it may map so much more."""
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Only Linux says how much is in use. A lower limit that is already set stays.
        with suppress(OSError, ValueError):
            status = os.open("/proc/self/statm", os.O_RDONLY)
            pages = int(os.read(status, 256).split()[0])
            os.close(status)
            most = pages * resource.getpagesize() + (mebibytes << 20)
            soft, hard = resource.getrlimit(resource.RLIMIT_AS)
            if soft == resource.RLIM_INFINITY or soft > most:
                resource.setrlimit(resource.RLIMIT_AS, (most, hard))

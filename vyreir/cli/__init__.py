"""The commands. Each is a module here with `add_arguments(parser)` and `main(args, console)`."""

import gc
import os
import sys
from functools import partial
from typing import NoReturn

from vyreir.cli.interrupts import ctrl_c_ends


def collect_rarely() -> None:
    """Never in a short run. A long one drops whole kernels and traces, which are full of cycles."""
    gc.set_threshold(500_000, 1, 1)


def _start(command: str) -> NoReturn:
    # Most commands are short, and their IR stays alive to the end. Collecting garbage, tearing the
    # interpreter down and starting BLAS threads would be a third of their time, all wasted.
    collect_rarely()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    with ctrl_c_ends(f"vyre-{command}"):
        from vyreir.cli import driver

        status = driver.run_command(command, sys.argv[1:])
    gc.freeze()
    sys.exit(status)


opt = partial(_start, "opt")
audit = partial(_start, "audit")
run = partial(_start, "run")
translate = partial(_start, "translate")
golden = partial(_start, "golden")

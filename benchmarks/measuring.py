"""Timing whole processes by their CPU time, which a busy machine disturbs least."""

import gc
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple

from vyreir.cli import collect_rarely
from vyreir.cli.driver import run_command

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
SEARCH = os.pathsep.join(
    [sysconfig.get_path("scripts"), "/usr/lib/llvm-22/bin", os.environ["PATH"]]
)
# Unbuffered output would cost xdsl-opt, which prints piece by piece, far more than it costs us.
os.environ.pop("PYTHONUNBUFFERED", None)


class Usage(NamedTuple):
    seconds: float
    mebibytes: float

    @classmethod
    def of(cls, rusage):
        return cls(rusage.ru_utime + rusage.ru_stime, rusage.ru_maxrss / 1024)


class Missing(Exception):
    """A section cannot run on this machine."""


def program(name):
    found = shutil.which(name, path=SEARCH)
    if found is None:
        raise Missing(f"needs {name}")
    return found


def attempt(command, cwd=None):
    """Its status, its usage with that of its children, and its standard error."""
    command = [program(command[0]), *map(str, command[1:])]
    process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with process.stderr:
        complaints = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, Usage.of(usage), complaints.decode(errors="replace")


def once(command, cwd=None):
    status, usage, complaints = attempt(command, cwd)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{complaints[-2000:]}")
    return usage


def in_a_fork(command):
    """One of our commands, without the imports that this process has made already."""
    name, *arguments = map(str, command)
    if not (child := os.fork()):
        gc.freeze()
        collect_rarely()
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        status = 1
        try:
            status = run_command(name.removeprefix("vyre-"), arguments)
        finally:
            os._exit(status)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{name} {' '.join(arguments)} failed")
    return Usage.of(usage)


def interleaved(commands, rounds, cwd=None):
    """The median of each command. They take turns, so that all see the same load."""
    runs = [[once(command, cwd) for command in commands.values()] for _ in range(rounds)]
    return {
        name: Usage(*map(statistics.median, zip(*usages, strict=True)))
        for name, usages in zip(commands, zip(*runs, strict=True), strict=True)
    }


def plain_xdsl_opt(scratch):
    """`xdsl-opt` in an environment that has the same packages, but not our plugin."""
    home = scratch / "plain"
    if not home.exists():
        venv.create(home, symlinks=True)
        [packages] = home.glob("lib/*/site-packages")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "vyreir" not in entry.name:
                (packages / entry.name).symlink_to(entry)
    return [home / "bin/python", program("xdsl-opt")]


def table(heading, *rows):
    """In Markdown."""
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()

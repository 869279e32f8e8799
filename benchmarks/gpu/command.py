"""
Compare a GPU's results with the interpreter's and its counters with the cost model, and time
rewrites and patches. Needs an NVIDIA GPU, the `cuda` extra and ncu. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vyreir.devices import run_on
from vyreir.devices.cuda_driver import open_gpu
from vyreir.diagnostics import VyreError, printable
from vyreir.dialect.arithmetic import Array
from vyreir.hardware.targets import DEFAULT_TARGET, TARGETS, Target, get_target

from . import counters, nsight, patched, probes, textbook, timings

_MOST_OVER_PADDED = 1.05
_MOST_SLOWDOWN = 1.02
# The model declines a tile that gains under a tenth.
_MOST_OVER_DECLINED = 1.11


class Verdict(NamedTuple):
    is_met: bool
    claim: str


def _failure(what: str, error: VyreError) -> Verdict:
    """One fault must not cost the other measurements, so it becomes a missed target."""
    _report(error)
    return Verdict(False, printable(f"{what}: {error.diagnostics[0].message}"))


def _report(error: VyreError) -> None:
    print(*map(printable, str(error).splitlines()), sep="\n", file=sys.stderr)


def _arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python benchmarks/gpu", description=__doc__)
    add = parser.add_argument
    add("--only", choices=_PARTS, help="only the counters need ncu")
    add("--list", type=Path, metavar="FILE", help="of kernels to patch and time; see listed.py")
    add("--kernel", action="append", default=[], metavar="NAME", help="default: every example")
    add("--size", type=int, default=8192, metavar="N", help="of the matrix (default: 8192)")
    add("--measured", type=Path, default=probes.MEASURED, metavar="FILE", help="figures to repeat")
    add("--target", metavar="NAME", help="default: the GPU's own")
    add("--ncu", default="ncu", metavar="PROGRAM")
    add("--launch", action="store_true", help="only make the launches that ncu is to watch")
    args = parser.parse_args(argv)
    if not 0 < args.size < 1 << 16 or args.size % timings.TILE:
        parser.error(f"--size must be a multiple of {timings.TILE}, below 65536")
    if args.only == "patches" and not args.list:
        parser.error("--only patches needs --list")
    return args


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [head, ["---"] * len(head), *rows]
    cells = (" | ".join("" if cell is None else str(cell) for cell in line) for line in lines)
    print("", *(printable(f"| {each} |") for each in cells), sep="\n", flush=True)


def _experiments(args: argparse.Namespace, target: Target) -> list[counters.Experiment]:
    published = probes.published(args.measured)
    return counters.plan(textbook.names(args.kernel), published + probes.unconfirmed(), target)


def _count(args: argparse.Namespace, target: Target) -> list[Verdict]:
    if (ncu := shutil.which(args.ncu)) is None:
        advice = "install Nsight Compute, name it with --ncu, or add --only timings"
        raise VyreError.at(None, f"the program '{args.ncu}' was not found", advice)
    experiments = _experiments(args, target)
    command = [sys.executable, str(Path(__file__).parent), "--launch", f"--target={target.name}"]
    command += [f"--kernel={name}" for name in args.kernel]
    command.append(f"--measured={args.measured}")
    open_gpu().release()
    profiles = nsight.profile(ncu, command)
    rows = list(counters.compare(experiments, profiles, target))
    head = "Experiment", "Counter", "As written", "As compiled", "Measured", "Published", ""
    _table(head, [(*row[: len(head) - 1], row.verdict) for row in rows])
    judged = [row for row in rows if row.is_judged]
    equal = sum(row.model == row.measured for row in judged)
    claim = f"{equal} of {len(judged)} counters match the model exactly"
    if others := len(rows) - len(judged):
        claim += f"; {others} more count other instructions than the model's"
    return [Verdict(0 < equal == len(judged), claim)]


def _time(args: argparse.Namespace, target: Target) -> list[Verdict]:
    results, failures = [], []
    for name in textbook.names(args.kernel):
        try:
            results.append(timings.time_example(name, args.size, target))
        except VyreError as error:
            failures.append(_failure(f"{name} was not timed", error))
    rows = []
    for name, size, seconds, is_changed in (*results, timings.time_copy(args.size)):
        for title, times in seconds.items():
            median = np.median(times)
            speed_up = None if title == "before" else _speed_up(seconds["before"], times)
            version = "after, unchanged" if title == "after" and not is_changed else title
            rate = f"{size / median / 1e9:.0f}"
            rows.append((name, version, size >> 20, f"{median * 1e3:.3f}", rate, speed_up))
    _table(("Kernel", "Version", "MiB", "ms", "GB/s", "Speed-up (quartiles)"), rows)
    return failures + judge(results)


def _speed_up(before: Array, after: Array) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(*np.percentile(before / after, (50, 25, 75)))


def _patch(args: argparse.Namespace, target: Target) -> list[Verdict]:
    if not args.list:
        return []
    results, failures, rows = [], [], []
    for pair in patched.build_all(args.list, target):
        if "after" not in pair.builds:
            rows.append((pair.name, None, None, "no patch"))
            continue
        try:
            results.append(patched.time_pair(pair))
        except VyreError as error:
            failures.append(_failure(f"{pair.name} was not timed", error))
            continue
        times = results[-1].seconds.values()
        milliseconds = (f"{np.median(each) * 1e3:.3f}" for each in times)
        rows.append((pair.name, *milliseconds, _speed_up(*times)))
    _table(("Kernel", "ms", "ms, patched", "Speed-up (quartiles)"), rows)
    return failures + judge(results)


def _check(args: argparse.Namespace, target: Target) -> list[Verdict]:
    # The cases are the tests' own, and need their packages.
    from . import results

    rows, faults = [], []
    for title, group in results.GROUPS.items():
        found = [results.fault(case, target) for case in group()]
        faults += filter(None, found)
        rows.append((title, len(found), found.count(None)))
    _table(("Kernels", "Run", "Equal to the interpreter"), rows)
    equal = Verdict(True, "every result equals the interpreter's")
    return [Verdict(False, printable(each)) for each in faults] or [equal]


def judge(results: Sequence[timings.Timing]) -> list[Verdict]:
    """A limit is passed only if three rounds in four pass it, which noise alone hardly does."""
    verdicts = []
    for other, words, limit in (
        ("before", "its time before", _MOST_SLOWDOWN),
        ("declined", "its time with the declined promotion", _MOST_OVER_DECLINED),
        ("padded", "the time of one padded in plain CUDA", _MOST_OVER_PADDED),
    ):
        ratios = {
            name: np.percentile(seconds["after"] / seconds[other], 25)
            for name, _, seconds, is_changed in results
            if other in seconds and (is_changed or other != "before")
        }
        if ratios:
            name = max(ratios, key=ratios.__getitem__)
            claim = f"at worst, {name} takes {ratios[name]:.3f} of {words} (limit {limit})"
            verdicts.append(Verdict(bool(ratios[name] <= limit), claim))
    return verdicts


# The counters go last, since only they need a permission.
_PARTS = {"results": _check, "timings": _time, "patches": _patch, "counters": _count}


def _launch(args: argparse.Namespace, target: Target) -> None:
    for experiment in _experiments(args, target):
        for launch in experiment.launches:
            run_on("cuda", experiment.kernel, launch, target)


def main(argv: Sequence[str]) -> int:
    args = _arguments(argv)
    try:
        gpu = open_gpu()
        own = gpu.architecture if gpu.architecture in TARGETS else DEFAULT_TARGET
        target = get_target(args.target or own)
        if args.launch:
            _launch(args, target)
            return 0
    except VyreError as error:
        _report(error)
        return 1
    print(f"{gpu.name} ({gpu.architecture}), modelled as {target.name}", flush=True)
    verdicts = []
    for part, measure in _PARTS.items():
        try:
            verdicts += measure(args, target) if args.only in (None, part) else []
        except VyreError as error:
            verdicts.append(_failure(f"no {part}", error))
    print("", *(f"{'met' if met else 'MISSED'}: {claim}" for met, claim in verdicts), sep="\n")
    return 0 if all(each.is_met for each in verdicts) else 1

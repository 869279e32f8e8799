"""Runs generated kernels through every pass and format, and shrinks each failure to a file."""

import argparse
import gc
import multiprocessing
import os
import secrets
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from soak.cases import Case, case_of
from soak.faults import FAULTS, first_failure, planted
from soak.legs import failures_in
from soak.shrinking import shrunk
from soak.tally import Tally
from vyreir.dialect.navigation import walk

_BATCH = 500
_REPORT_EVERY = 5000


def _arguments(words):
    parser = argparse.ArgumentParser("soak", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=2000, help="kernels (default: %(default)s)")
    add("--seed", type=int, default=secrets.randbits(40), help="of the first (default: fresh)")
    add("--jobs", type=int, default=os.cpu_count(), help="processes (default: one for each core)")
    add("--everything", action="store_true", help="give every kernel the costly checks too")
    add("--out", type=Path, default=Path("build/soak"), help="for failures (default: %(default)s)")
    add("--shrink-seconds", type=float, default=60, help="for each kind of failure in a batch")
    add("--replay", type=Path, metavar="FILE", help="run a saved failure again")
    add("--plant", action="store_true", help="break each rewrite in turn, and find the fault")
    options = parser.parse_args(words)
    if min(options.count, options.jobs) < 1 or options.seed < 0:
        parser.error("the count and the jobs must be 1 or more, and the seed 0 or more")
    return options


def _saved(failure, options, name):
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"{name}.vyre"
    path.write_text(failure.case.saved(f"{failure.leg}: {failure.kind}\n{failure.detail}"))
    return path


def _batch(options, seeds):
    tally, lines, kinds = Tally(), [], set()
    for failure in failures_in((case_of(seed, options.everything) for seed in seeds), tally):
        if failure[1:3] not in kinds:
            kinds.add(failure[1:3])
            failure = shrunk(failure, options.shrink_seconds)
        path = _saved(failure, options, f"{failure.case.seed}-{failure.leg.split()[0]}")
        lines.append(f"FAILED {path}: {failure.leg}: {failure.kind}")
    return tally, lines


def _soak(options):
    seeds = range(options.seed, options.seed + options.count)
    size = min(_BATCH, -(-options.count // options.jobs))
    batches = [seeds[at : at + size] for at in range(0, options.count, size)]
    total, reported = Tally(), 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for tally, lines in pool.map(partial(_batch, options), batches):
            total.update(tally)
            if total["kernels",] in (options.count, reported + _REPORT_EVERY):
                reported = total["kernels",]
                print(*lines, total.report(), sep="\n", flush=True)
            else:
                print(*lines, total.progress(), sep="\n", flush=True)
    return not total.of("failed")


def _plant(options):
    missed = 0
    for name, fault in FAULTS:
        failure = first_failure(name, fault, range(options.seed, options.seed + options.count))
        verdict = f"MISSED in {options.count} kernels"
        if failure:
            with planted(fault):
                failure = shrunk(failure, options.shrink_seconds)
            path = _saved(failure, options, f"planted-{fault.__name__}")
            tried, size = failure.case.seed - options.seed + 1, len(walk(failure.case.kernel()))
            verdict = f"caught by kernel {tried}, {size} ops in {path}"
        print(f"{name} {fault.__name__.replace('_', ' ')}: {verdict}", flush=True)
        missed += not failure
    return not missed


def _replay(options):
    try:
        case = Case.read(options.replay.read_text())
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"{options.replay}: error: not a failure that the soak saved: {error}")
    failures = failures_in([case], tally := Tally())
    for failure in failures:
        print(f"FAILED {failure.leg}: {failure.kind}\n{failure.detail}")
    print(tally.progress())
    return not failures


def main(words=None):
    options = _arguments(words)
    if options.replay:
        return int(not _replay(options))
    print(f"seed {options.seed}", flush=True)
    return int(not (_plant if options.plant else _soak)(options))


if __name__ == "__main__":
    gc.set_threshold(100_000)
    # The workers end without cleaning up, so what they build goes into one folder.
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        sys.exit(main())

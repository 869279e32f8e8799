"""
Has `vyre-audit --diff` patch generated CUDA files, and checks each patch in every configuration:
nvcc must compile it, and on the CPU it must give the original's results. Exits with 1 if one
does not, and keeps those files in a folder that it names.

The run under g++ also checks bounds, alignment and races, and that the patch saves wavefronts.
"""

import argparse
import difflib
import math
import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from measuring import ROOT, Missing, program, table

sys.path.insert(0, str(ROOT / "tests"))

from helpers.patch_trials.generator import generate
from helpers.patch_trials.trial import flaws, judge, propose, uncompilable
from oracles.patches.oracle import Oracle

BATCH = 25


def seeds_in(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def share(trials):
    patched = sum(bool(trial.patched) for trial in trials)
    return [len(trials), patched, f"{patched / len(trials):.0%}" if trials else "-"]


def listed(trials, most=8):
    seeds = [str(trial.file.seed) for trial in trials]
    return " ".join(seeds[:most] + ["…"] * (len(seeds) > most))


def grouped(trials, keys):
    groups = defaultdict(list)
    for trial in trials:
        for key in keys(trial):
            groups[key].append(trial)
    return groups


def fraction(part, whole):
    return f"{len(part)} of {len(whole)}" + (f" ({len(part) / len(whole):.1%})" if whole else "")


def print_shares(trials, are_checked):
    rows = []
    for name, kinds in {"One": [True], "Several": [False], "All": [True, False]}.items():
        some = [trial for trial in trials if trial.file.is_single in kinds]
        builds = sum(len(trial.file.configurations) for trial in some if trial.patched)
        checks = [builds, sum(bool(trial.faults) for trial in some)] if are_checked else [0, "?"]
        rows.append([name, *share(some), *checks])
    table(["Configurations", "Files", "Patched", "Share", "Builds checked", "Broken"], *rows)
    single = [trial for trial in trials if trial.file.is_single]
    helped = [trial for trial in single if trial.patched and not trial.faults]
    print(f"Files with a single configuration that get a patch: {fraction(helped, single)}")
    if are_checked:
        offered = [trial for trial in trials if trial.patched or trial.faults]
        right = [trial for trial in offered if not trial.faults]
        print(f"Patches that are right in every configuration: {fraction(right, offered)}")
        saving = [trial for trial in right if trial.wavefronts[1] < trial.wavefronts[0]]
        print(f"Right patches that save wavefronts on the CPU: {fraction(saving, right)}")
        if idle := [trial for trial in right if trial not in saving]:
            print(f"These save none: {listed(idle, len(idle))}")
    print()


def print_reasons(trials):
    advised = [trial for trial in trials if not (trial.patched or trial.faults)]
    reasons = grouped(advised, lambda trial: [trial.reason])
    rows = []
    for reason, some in sorted(reasons.items(), key=lambda pair: -len(pair[1])):
        single = [trial for trial in some if trial.file.is_single]
        rows.append([reason, len(some), len(single), listed(single or some)])
    table(["Reason for no patch", "Files", "With one configuration", "Seeds"], *rows)


def print_traits(trials):
    traits = sorted(grouped(trials, lambda trial: trial.file.traits).items())
    table(["Trait", "Files", "Patched", "Share"], *([key, *share(some)] for key, some in traits))


def print_times(trials):
    slowest = sorted(trials, key=lambda trial: -trial.seconds)[:5]
    named = ", ".join(f"{trial.file.seed} ({trial.seconds:.1f} s)" for trial in slowest)
    total = sum(trial.seconds for trial in trials)
    print(f"The audits took {total:.0f} s of CPU time. The slowest seeds: {named}")


def print_trial(trial):
    file = trial.file
    print(f"## vyre-audit seed{file.seed}.cu --diff", *file.options)
    print(file.text, trial.report, sep="\n")
    texts = file.text.splitlines(), (trial.patched or file.text).splitlines()
    print(*difflib.unified_diff(*texts, "original", "patched", n=0, lineterm=""), sep="\n")


def save(trial, folder):
    file = trial.file
    notes = [
        f"options: {' '.join(file.options)}",
        f"traits: {', '.join(file.traits)}",
        *(f"build: {' '.join(each.flags)}" for each in file.configurations),
        *(f"broken: {fault}" for fault in trial.faults),
        f"called as:\n{file.caller}\n\n{trial.report}",
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, text in {
        "cu": file.text,
        "patched.cu": trial.patched,
        "txt": "\n".join(notes),
    }.items():
        path = folder / f"seed{file.seed}.{suffix}"
        path.write_bytes(text.encode()) if text else path.unlink(missing_ok=True)


def try_batch(files, args):
    """The files' trials, and any faults of the generator's own."""
    with tempfile.TemporaryDirectory() as scratch:
        oracle = Oracle(Path(scratch), program)
        trials = [propose(file, oracle) for file in files]
        if args.no_oracle:
            return trials, []
        trials = judge(trials, oracle)
        suspects = [trial.file for trial in trials if trial.faults or args.originals]
        return trials, flaws(files, oracle) + uncompilable(suspects, oracle)


def run(files, args):
    size = min(BATCH, math.ceil(len(files) / args.jobs))
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    trials, own_faults, folder = [], [], args.keep
    with ProcessPoolExecutor(min(args.jobs, len(batches))) as pool:
        for done, found in pool.map(partial(try_batch, args=args), batches):
            for trial in done:
                if args.verbose:
                    print_trial(trial)
                for fault in trial.faults:
                    print(f"Broken: seed {trial.file.seed}, {fault}", flush=True)
                if trial.faults or args.keep:
                    folder = folder or Path(tempfile.mkdtemp(prefix="broken-patches-"))
                    save(trial, folder)
            for flaw in found:
                print(f"The generator is at fault: {flaw}", flush=True)
            trials += done
            own_faults += found
            print(f"{len(trials)} of {len(files)}", file=sys.stderr)
    if folder:
        print(f"The files are kept in {folder}")
    return trials, own_faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="*", type=seeds_in, default=[range(500)], help="N or N-M; default: 0-499")
    add("-j", "--jobs", type=int, default=os.cpu_count(), help="processes; default: one a core")
    add("-v", "--verbose", action="store_true", help="print each file, its report and its patch")
    add("--show", action="store_true", help="only print the files")
    add("--single", action="store_true", help="only the files with a single configuration")
    add("--keep", type=Path, metavar="DIR", help="save every trial here, and not only the broken")
    add("--traits", action="store_true", help="also give the share for each trait of the files")
    add("--originals", action="store_true", help="also compile every unpatched file with nvcc")
    add("--no-oracle", action="store_true", help="only count the patches, and check none")
    args = parser.parse_args()
    files = [generate(seed) for seeds in args.seeds for seed in seeds]
    files = [file for file in files if file.is_single or not args.single]
    if not files or args.jobs < 1:
        parser.error("needs at least one file and one job")
    if args.show:
        sys.stdout.buffer.write("\n".join(file.text for file in files).encode())
        return
    try:
        trials, own_faults = run(files, args)
    except Missing as missing:
        sys.exit(str(missing))
    print()
    print_shares(trials, not args.no_oracle)
    print_reasons(trials)
    if args.traits:
        print_traits(trials)
    print_times(trials)
    sys.exit(bool(own_faults) or any(trial.faults for trial in trials))


if __name__ == "__main__":
    main()

"""
Runs `vyre-audit .` in each checkout of a folder. Counts the kernels that are audited, those that
ask for a parameter, and the causes of refusals, and sets the CPU time beside that of `nvcc -ptx`.

A kernel is a `__global__` definition in the text, whatever `#if` makes of it, so the count owes
nothing to the importer. It is audited if some instance of it is, and asks if any instance does.
Exits with 1 if under 85% are audited, 10% of those ask, or a project takes over a quarter of nvcc's
time or 1 GiB. Give nvcc other flags, such as the folder of cuBLAS's headers, in NVCC_APPEND_FLAGS.
With --nvcc it only counts. Then 95% must be audited, not counting refusals that nvcc shares.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measuring import Missing, attempt, table

from vyreir import Report
from vyreir.diagnostics import Source
from vyreir.dialect.kernel_names import unqualified_name
from vyreir.formats.cuda.project import Project
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET

UNITS = (".cu", ".hip")
NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"', re.DOTALL)
KERNEL = re.compile(r"\b__global__\b(?:[^;{}#]|#(?:if|else|endif|#)[^\n]*)*+\{")
LENIENT = ("--extended-lambda", "--expt-relaxed-constexpr", "-rdc=true", "-w")


def definitions():
    """The file and the lines of each kernel's head."""
    for path in sorted(Path().rglob("*")):
        if path.suffix in (*UNITS, ".cuh", ".h", ".hpp", ".inl") and path.is_file():
            code = NOT_CODE.sub(lambda m: "\n" * m[0].count("\n"), path.read_text("latin-1"))
            for head in KERNEL.finditer(code):
                first = code.count("\n", 0, head.start()) + 1
                yield str(path), range(first, first + head[0].count("\n") + 1), head[0]


def audit(inputs, output):
    output.unlink(missing_ok=True)
    _, usage, said = attempt(["vyre-audit", *inputs, "--format=json", "-o", output])
    if not output.exists():
        sys.exit(f"vyre-audit wrote no report:\n{said[-2000:]}")
    rejected = re.findall(r"(?m)^(.*): warning: nvcc cannot compile this file", said)
    return Report.from_json(output.read_text()), usage, set(map(os.path.normpath, rejected))


def count(report, rejected=()):
    """The kernels, the audited ones, those that ask, and why each of the others is not audited."""
    total, audited, asking, causes = 0, 0, 0, Counter()
    for file, lines, head in definitions():

        def is_here(at, lines=None, file=file):
            return at and os.path.normpath(at.file) == file and (not lines or at.line in lines)

        own = [each for each in report.kernels if is_here(each.location, lines)]
        if not own and file in rejected:
            continue
        total, audited = total + 1, audited + bool(own)
        asking += any(f.code == "N-UNKNOWN-PARAMETER" for each in own for f in each.findings)
        if not own:
            names = set(re.findall(r"\b(\w+)\s*\(", head))
            errors = [e for e in report.errors if unqualified_name(e.kernel_id or "") in names]
            errors.sort(key=lambda error: not is_here(error.location))
            errors += [e for e in report.errors if not e.kernel_id and is_here(e.location)]
            said = errors[0].message if errors else "not compiled: under an #if, or not included"
            causes[re.sub("'[^']*'", "'…'", re.sub("^cannot import '.*?': ", "", said))] += 1
    return total, audited, asking, causes


def nvcc_seconds(files, cache):
    """Of each file that compiles. It gets the folders and macros that the audit finds."""
    known, project = json.loads(cache.read_text()) if cache.exists() else {}, Project()
    for file in (each for each in files if each not in known):
        options = project.build(Source.read(file), ReadOptions()).options
        flags = [*(f"-I{e}" for e in options.include_dirs), *(f"-D{e}" for e in options.defines)]
        flags += [*LENIENT, f"-arch={DEFAULT_TARGET}", f"-std=c++{options.standard}"]
        status, usage, _ = attempt(["nvcc", "-ptx", *flags, file, "-o", os.devnull])
        known[file] = None if status else usage.seconds
        cache.write_text(json.dumps(known))
    return {file: known[file] for file in files if known[file]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkouts", type=Path, help="a folder with one folder for each project")
    add("names", nargs="*", help="only the projects whose names hold one of these")
    add("--only", choices=("count", "time"))
    add("--nvcc", action="store_true", help="audit the PTX of kernels that are refused")
    add("-j", "--jobs", default="1", metavar="N", help="workers; the CPU time is their sum")
    add("--every", type=int, default=1, metavar="N", help="time only one file in N")
    add("--keep", type=Path, metavar="DIR", help="keep the reports here, and reuse nvcc's times")
    args = parser.parse_intermixed_args()
    jobs = f"-j{args.jobs}"
    with tempfile.TemporaryDirectory() as scratch:
        keep = (args.keep or Path(scratch)).resolve()
        keep.mkdir(parents=True, exist_ok=True)
        counts, times, causes, is_met = [], [], Counter(), True
        for folder in sorted(args.checkouts.resolve().iterdir()):
            files = sorted(str(p.relative_to(folder)) for u in UNITS for p in folder.rglob(f"*{u}"))
            if not files or not any(each in folder.name for each in args.names or [""]):
                continue
            os.chdir(folder)
            if args.only != "time":
                flags, suffix = ["--nvcc"] * args.nvcc, ".ptx" * args.nvcc
                report, usage, rejected = audit(
                    [".", jobs, *flags], keep / f"{folder.name}{suffix}.json"
                )
                *figures, own = count(report, rejected)
                counts.append([folder.name, *figures, *map(round, usage)])
                causes += own
                is_met &= args.nvcc or usage.mebibytes < 1024
            if args.only != "count" and not args.nvcc:
                theirs = nvcc_seconds(files[:: args.every], keep / f"{folder.name}.nvcc.json")
                if total := sum(theirs.values()):
                    _, usage, _ = audit([*theirs, jobs], keep / f"{folder.name}.timed.json")
                    share, shown = usage.seconds / total, f"{len(theirs)} of {len(files)}"
                    times.append([folder.name, shown, *map(round, (total, *usage)), f"{share:.0%}"])
                    is_met &= share <= 0.25 and usage.mebibytes < 1024
    if counts:
        total, audited, asking = (sum(row[column] for row in counts) for column in (1, 2, 3))
        counts.append(["All", total, audited, asking, "", ""])
        table(("Project", "Kernels", "Audited", "Asking", "CPU s", "Peak MiB"), *counts)
        table(("Not audited because", "Kernels"), *causes.most_common())
        is_met &= audited >= (0.95 if args.nvcc else 0.85) * total and asking < 0.1 * audited
    if times:
        table(("Project", "Files timed", "nvcc, s", "Audit, s", "Peak MiB", "Share"), *times)
    return 0 if is_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Missing as missing:
        sys.exit(f"this benchmark {missing}")

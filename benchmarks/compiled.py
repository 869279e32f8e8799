"""
Sets the compiled figures that vyreir works out from source beside those of the machine code, for
one workgroup of each of some public kernels.

The kernels of after_ptxas.json come with their figures. Those of each --list
are compiled here, and sass.py runs their machine code. Exits with 1 if, among the first, a worst
way differs, or fewer than nine in ten have their wavefronts within 5%.

CHECKOUTS has each project as OWNER+NAME. The recorded figures price an asynchronous copy as a
store, and for them the model does the same. Kernels whose accesses depend on data are left out.
The known misses, in wavefronts from source and from machine code:
- siboehm sgemm2DBlocktiling on sm_80, 21,504 for 23,552: ptxas loads the first column of `As` word
  by word, and then again in its vectors.
- Rodinia needle_cuda_shared_1, 538 for 610: `17 * (m - x) + x` is aligned only once multiplied out.
- Rodinia srad_cuda_2, 116 for 89: nvcc joins accesses in different branches.
- leimao gemm_v06, 147,712 for 41,984: nvcc drops loads that overrun its private arrays.
"""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import listed
from measuring import table
from sass import Unsupported, executed, parameters

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import only_kernel
from vyreir.execution.costs import Counts
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET, Habit, get_target

HERE = Path(__file__).parent
TOLERANCE = 0.05
INCLUDES = {
    "NVIDIA/cuda-samples": ["Common"],
    "ggml-org/ggml": ["include", "src"],
    "xlite-dev/LeetCUDA/kernels/flash-attn": ["kernels/flash-attn/utils"],
}


class Figures(NamedTuple):
    """Of shared memory, and then of global memory."""

    ways: int
    wavefronts: int
    requests: int
    sectors: int | None = None
    global_requests: int | None = None


class Row(NamedTuple):
    name: str
    written: Figures
    compiled: Figures
    machine: Figures


def modelled(facts):
    """As written, and as compiled."""
    for sites in (facts.trace.sites, facts.compiled):
        shared, far = (
            sum((s.counts for a, s in sites.items() if a.binding.memory_space == space), Counts())
            for space in (Space.SHARED, Space.GLOBAL)
        )
        yield Figures(shared.ways, shared.wavefronts, shared.requests, far.sectors, far.requests)


def figures_of(ran):
    keys = (
        (space, each) for space in (Space.SHARED, Space.GLOBAL) for each in ("cost", "requests")
    )
    return Figures(ran.ways, *(ran.figures[key] for key in keys))


def facts_of(path, options):
    module = formats.read(Source.read(path), "cuda", options, lambda note: None)
    return KernelFacts(only_kernel(module), get_target(options.target))


def recorded_source(entry, checkouts):
    """Its file, and the folders of its headers."""
    root, name = checkouts / entry["repo"].replace("/", "+"), entry["kernel"]
    declared = re.compile(rf"\b{name.partition('<')[0]}\s*\(".encode())
    path = root / entry["path"]
    if "*" in entry["path"]:
        path = next((p for p in root.glob(entry["path"]) if declared.search(p.read_bytes())), path)
    place = f"{entry['repo']}/{entry['path']}"
    folders = [
        str(root / f) for key, each in INCLUDES.items() if place.startswith(key) for f in each
    ]
    return path, folders


def recorded_row(entry, checkouts):
    name, (path, folders) = entry["kernel"], recorded_source(entry, checkouts)
    options = ReadOptions(name, (1, 1, 1), tuple(entry["block"]), {}, folders, target="sm_80")
    names = [op.label.data for op in parameters(facts_of(path, options).kernel)]
    args = {names[int(at)]: str(n) for at, n in entry["args"].items() if int(at) < len(names)}
    sass = entry["sass"]
    machine = Figures(sass["worst_way"], sass["wavefronts"], sass["requests"])
    facts = facts_of(path, options._replace(args=args))
    # The recorded figures price an asynchronous copy as a store.
    target = facts.target._replace(habits=facts.target.habits - {Habit.COPY_BY_LINES})
    return Row(name, *modelled(KernelFacts(facts.kernel, target)), machine)


def compiled_row(entry, target):
    with tempfile.TemporaryDirectory() as scratch:
        kernel = listed.prepared(entry, Path(scratch))
        options = listed.options_of(kernel.flags, target)._replace(grid=(1, 1, 1))
        facts = facts_of(kernel.copy, options)
        if any(site.cause for site in facts.trace.sites.values()):
            raise Unsupported("its accesses depend on data")
        source, compiler = Source.read(kernel.copy), Compiler.find(target)
        [code] = compiler.machine_code(source, options, [f"&{kernel.name}"])
    return Row(kernel.name, *modelled(facts), figures_of(executed(code, facts)))


def agrees(field, ours, machine):
    ours, theirs = getattr(ours, field), getattr(machine, field)
    return abs(ours - theirs) <= (0 if field == "ways" else TOLERANCE * theirs)


def report(title, jobs, args):
    """Prints how many agree, and then each kernel that does not. Gives the share that do."""
    rows, left_out = [], Counter()
    for name, job in jobs:
        if re.search(args.only, name):
            try:
                rows.append(job())
            except (VyreError, Unsupported) as reason:
                left_out["refused" if isinstance(reason, VyreError) else "not run"] += 1
                print(f"{name}: {reason}"[:300], file=sys.stderr)
    print(f"{title}: {len(rows)} kernels", *(f"{n} {why}" for why, n in left_out.items()), sep=", ")
    print()
    shares, lines = {}, []
    for field in Figures._fields:
        if judged := [row for row in rows if getattr(row.machine, field)]:
            right = [sum(agrees(field, row[at], row.machine) for row in judged) for at in (1, 2)]
            lines.append([field.replace("_", " "), len(judged), *right])
            shares[field] = right[1] / len(judged)
    table(["Figure", "Kernels", "Right as written", "Right as compiled"], *lines)
    shown = [
        [
            f"`{row.name}`",
            *(" / ".join(f"{n:,}" for n in each if n is not None) for each in row[1:]),
        ]
        for row in rows
        if args.verbose or not all(agrees(field, row.compiled, row.machine) for field in shares)
    ]
    table(["Kernel", "As written", "As compiled", "Machine code"], *shown)
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkouts", type=lambda text: Path(text).resolve(), help="each project as OWNER+NAME")
    add("only", nargs="?", default="", help="a pattern for lists, owners and names of kernels")
    add("--list", type=Path, action="append", default=[], help="as listed.py describes")
    add("--target", default=DEFAULT_TARGET, choices=["sm_80", "sm_86", "sm_89", "sm_90"])
    add("-v", "--verbose", action="store_true", help="list the kernels that agree too")
    args = parser.parse_args()
    if not args.checkouts.is_dir():
        parser.error(f"{args.checkouts} is not a folder")
    recorded = json.loads((HERE / "after_ptxas.json").read_text())["kernels"]
    jobs = (
        (
            f"after_ptxas {each['repo']} {each['kernel']}",
            partial(recorded_row, each, args.checkouts),
        )
        for each in recorded
    )
    shares = report("after_ptxas.json, sm_80", jobs, args)
    for name in args.list:
        jobs = (
            (f"{name} {entry['name']}", partial(compiled_row, entry, args.target))
            for entry in listed.entries(name)
        )
        report(f"{name}, {args.target}", jobs, args)
    return shares.get("ways", 1) < 1 or shares.get("wavefronts", 1) < 0.9


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as reason:
        sys.exit(str(reason))

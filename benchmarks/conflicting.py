"""
Has `vyre-audit --diff` patch each kernel of a list, and compiles it before and after, beside
`cuxray solve`. The counts are of one workgroup, whose machine code sass.py runs.
Exits with 1 if a patch adds over 10% to the shared instructions or costs occupancy, or if cuxray
clears a kernel that the patch does not.

It needs cuxray 0.6.0 on PATH. Give the kernels their authors' blocks and small problems. Every
load gives zero. cuxray follows only some addresses, so it may see no conflict, and it may give two
lines of one array different swizzles, which no layout can do. Otherwise its swizzles are tried on
every modelled access whose address is known, as if nvcc kept its merges. So one may clear a kernel
and not pay: that of NVIDIA's bitonic sorts splits their 8-byte loads.

The estimate of executed instructions that --nvcc goes by was within 5% in 64 of 71 compilations of
such kernels, and at worst 25% off.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from listed import entries, options_of, prepared
from measuring import Missing, program, table
from sass import Workgroup, executed

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Space
from vyreir.dialect.navigation import location_of, only_kernel
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.cuda.machine.executions import Profile
from vyreir.formats.cuda.patch.machine_check import Comparison, Measure
from vyreir.hardware.targets import DEFAULT_TARGET, get_target
from vyreir.layout.layouts import Xor
from vyreir.layout.scores import is_less
from vyreir.transforms.bank_pad.recompiling import Recompiler

ALLOWED_RATIO = 1.1


class Side(NamedTuple):
    measure: Measure
    ran: Workgroup
    cuxray: str

    @property
    def error(self):
        """Of the estimate that `--nvcc` goes by."""
        return self.measure.executed.instructions / self.ran.issued.total() - 1


def run(*command, cwd, stdin=b"", env=None):
    done = subprocess.run(command, cwd=cwd, input=stdin, env=env, capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode()[-2000:]}")
    return done


def solved_by_cuxray(cubin, facts, compiler):
    """It follows only some addresses, and may give two lines of one array different swizzles."""
    path = os.pathsep.join([os.path.dirname(compiler.nvdisasm), os.environ["PATH"]])
    threads = ",".join(map(str, facts.kernel.workgroup_size))
    command = program("cuxray"), "solve", cubin, "--threads", threads, "--json"
    said = run(*command, cwd=cubin.parent, env=os.environ | {"CUXRAY_NO_FETCH": "1", "PATH": path})
    for found in json.loads(said.stdout)["results"]:
        if found["unsolved_sites"]:
            return "fails"
        groups = [{int(at.rpartition(":")[2]) for at in each["sites"]} for each in found["groups"]]
        arrays = grouped(
            (each.binding, location_of(each.op).line) for each in shared_accesses(facts)
        )
        is_split = any(
            sum(not group.isdisjoint(lines) for group in groups) > 1 for lines in arrays.values()
        )
        if is_split:
            return "two for one array"
        swizzles = [each for group in found["groups"] for each in group["solutions"]]
        if not all(is_cleared(binding, swizzles, facts) for binding in arrays):
            return "leaves a conflict"
        return "clears"
    return "sees none"


def is_cleared(binding, swizzles, facts):
    """By any of cuxray's swizzles of bytes, in every modelled access, if no merge is lost."""
    traffic = Recompiler(facts, binding, lambda *_: True, lambda *_: True).traffic
    low = traffic.element_bytes.bit_length() - 1
    layouts = (Xor.swizzle(s["b"], s["m"] - low, s["s"]) for s in swizzles if s["m"] >= low)
    whole = (each for each in layouts if each.grain(traffic.span) == traffic.span)
    return any(not is_less(traffic.ideal, traffic.wavefronts(each)) for each in (None, *whole))


def shared_accesses(facts):
    return (each for each in facts.trace.sites if each.binding.memory_space == Space.SHARED)


def facts_of(kernel, options):
    module = formats.read(Source.read(kernel.copy), "cuda", options, lambda note: None)
    return KernelFacts(only_kernel(module), get_target(options.target))


def side(kernel, options, compiler, facts, profile, is_original=False):
    source, cubin = Source.read(kernel.copy), kernel.copy.with_suffix(".cubin")
    ptx = compiler.ptx(source, options, [f"&{kernel.name}"])
    [code] = compiler.assemble(ptx, source, options, cubin).values()
    return Side(
        Measure.of(code, facts, profile, options.shared_bytes or 0),
        executed(code, facts),
        solved_by_cuxray(cubin, facts, compiler) if is_original else "",
    )


def compare(kernel, compiler, target):
    """The kernel before, the kernel after if it is patched, and the audit's notes."""
    options, folder = options_of(kernel.flags, target)._replace(grid=(1, 1, 1)), kernel.copy.parent
    facts = facts_of(kernel, options)
    profile = Profile(facts)
    before = side(kernel, options, compiler, facts, profile, is_original=True)
    flags = [*kernel.flags, "--target", target, "--diff"]
    audit = run(program("vyre-audit"), kernel.copy.name, *flags, cwd=folder)
    notes = re.findall(r"note: ((?:no patch|patched) .*)", audit.stderr.decode())
    if not audit.stdout:
        return before, None, notes
    run(program("git"), "apply", cwd=folder, stdin=audit.stdout)
    if options.shared_bytes:
        grown = sum(int(each) for note in notes for each in re.findall(r"\+(\d+) bytes$", note))
        options = options._replace(shared_bytes=options.shared_bytes + grown)
    return before, side(kernel, options, compiler, facts_of(kernel, options), profile), notes


def misses(before, after):
    old, new = before, after or before
    if new.ran.issued[True] > ALLOWED_RATIO * old.ran.issued[True]:
        yield "adds over 10% to the shared instructions"
    if new.measure.resident < old.measure.resident:
        yield "costs occupancy"
    if old.cuxray == "clears" and new.ran.ways > 1:
        yield f"is not cleared, and cuxray {old.cuxray}"


def row(kernel, before, after):
    def change(figure):
        values = dict.fromkeys(figure(each) for each in (before, after or before))
        return " to ".join(f"{each:,}" for each in values)

    verdict = after and (
        "withheld" if Comparison(before.measure, after.measure).harm() else "offered"
    )
    return [
        f"`{kernel.name.partition('<')[0]}`",
        change(lambda each: each.ran.ways),
        change(lambda each: each.ran.figures[Space.SHARED, "cost"]),
        change(lambda each: each.ran.issued[True]),
        f"{after.ran.issued.total() / before.ran.issued.total() - 1:+.1%}" if after else "",
        change(lambda each: each.measure.code.registers),
        change(lambda each: each.measure.resident),
        verdict or "no patch",
        before.cuxray,
    ]


def print_accuracy(sides):
    errors = [abs(each.error) for each in sides]
    close = sum(each <= 0.05 for each in errors)
    print(
        f"The estimate of executed instructions is within 5% for {close} of {len(errors)} "
        f"compilations, and at worst {max(errors, default=0):.0%} off."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("list", type=Path, help="of kernels, in the form that listed.py gives")
    add("only", nargs="?", default="", help="a pattern for the paths and names of kernels")
    add("--target", default=DEFAULT_TARGET)
    add("-v", "--verbose", action="store_true", help="print each kernel's notes on stderr")
    args = parser.parse_args()
    compiler, rows, sides, missed = Compiler.find(args.target), [], [], []
    for entry in entries(args.list):
        if re.search(args.only, f"{entry['path']} {entry['name']}"):
            with tempfile.TemporaryDirectory() as scratch:
                kernel = prepared(entry, Path(scratch))
                before, after, notes = compare(kernel, compiler, args.target)
            rows.append(row(kernel, before, after))
            sides += filter(None, (before, after))
            missed += (f"{rows[-1][0]} {each}." for each in misses(before, after))
            if args.verbose:
                notes += (f"estimate {each.error:+.1%}" for each in (before, after) if each)
                print(" | ".join(rows[-1]), *notes, sep="\n    ", file=sys.stderr)
    heading = ["Kernel", "Worst way", "Wavefronts", "Shared instructions", "All instructions"]
    table([*heading, "Registers", "Blocks an SM", "With `--nvcc`", "`cuxray solve`"], *rows)
    print_accuracy(sides)
    print(*missed, sep="\n")
    return bool(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Missing, VyreError, FileNotFoundError) as reason:
        sys.exit(str(reason))

"""
The machine instructions of CUDA that is read and written back with no pass, beside the original's.

`python benchmarks/written_back.py FILE...` compares other files.

nvcc compiles both for sm_90. The counts are static, with subroutines and without padding. Two
things come back longer. A division by a variable gains 3 to 5 instructions, which define it for 0.
A signed sum wraps, so nvcc cannot fold the 1 of `p[i + 1][j - 1]` into the address of `p[i][j]`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measuring import EXAMPLES, ROOT, Missing, program, table

import vyreir
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import kernels
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.cuda.writer import write_file
from vyreir.formats.cuda.writer.function import BLOCK_CHECK
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET, get_target

FILES = [*sorted(ROOT.glob("tests/data/cases/meaning/*.cu")), *sorted(EXAMPLES.glob("*.cu"))]
ALLOWED_RATIO = 1.15
_CHECK = re.compile(rf"(?m)^.*{re.escape(BLOCK_CHECK)}\n")


class Counts(NamedTuple):
    kernel: str
    original: int
    written: int
    checked: int
    """With the check of the block size."""

    @property
    def ratio(self):
        return self.written / self.original


def machine_code(path, scratch, target=DEFAULT_TARGET, include_dirs=()):
    """Each kernel's instructions by its symbol, with its subroutines and without padding."""
    try:
        compiler = Compiler.find(target)
    except vyreir.VyreError:
        raise Missing("needs nvcc and nvdisasm") from None
    source, options = Source.read(path), ReadOptions(include_dirs=include_dirs, target=target)
    found = compiler.assemble(compiler.ptx(source, options), source, options, scratch / "out.cubin")
    return {symbol: code.instructions for symbol, code in found.items()}


def _plain(name):
    """A kernel's name as both c++filt and the importer would spell it."""
    name = re.sub(r"\b(\d+)[ul]+\b", r"\1", name.replace("unsigned int", "unsigned"))
    return re.sub(r"\s|\(anonymous namespace\)|\w*::", "", name)


def compare(path, scratch, target=DEFAULT_TARGET, include_dirs=(), report=None):
    """The counts of each kernel that both nvcc and the importer find in the file."""
    code = machine_code(path, scratch, target, [str(each) for each in include_dirs])
    names = subprocess.check_output([program("c++filt"), "--no-params", *code], input="", text=True)
    original = dict(zip(map(_plain, names.splitlines()), code.values(), strict=True))
    module = vyreir.load(path, include_dirs=include_dirs, report=report)
    found = [each for each in kernels(module) if _plain(each.sym_name.data) in original]

    # One compilation serves both forms: the second copy of each kernel keeps its check.
    file = write_file([*found, *(each.clone() for each in found)], get_target(target))
    (scratch / "written.cu").write_text(_CHECK.sub("", file.text, count=len(found)))
    written = machine_code(scratch / "written.cu", scratch, target)
    lengths = [len(written[entry.name]) for entry in file.entries]
    return [
        Counts(name, len(original[_plain(name)]), lengths[at], lengths[len(found) + at])
        for at, name in enumerate(each.sym_name.data for each in found)
    ]


def _print(rows):
    table(
        ["File", "Kernel", "Original", "Written back", "Ratio", "With the check"],
        *(
            [f"`{name}`", f"`{c.kernel}`", c.original, c.written, f"{c.ratio:.2f}", c.checked]
            for name, c in rows
        ),
    )
    over = sum(counts.ratio > ALLOWED_RATIO for _, counts in rows)
    total = sum(c.written for _, c in rows) / max(sum(c.original for _, c in rows), 1)
    print(f"In all {total:.2f}; {over} of {len(rows)} kernels are over {ALLOWED_RATIO}.\n")
    return over


def instructions(scratch, corpus):
    """machine instructions of CUDA that is written back with no pass"""
    _print([(path.name, counts) for path in FILES for counts in compare(path, scratch)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=FILES)
    parser.add_argument("-I", dest="include_dirs", action="append", default=[], metavar="DIR")
    args = parser.parse_args()

    def report(message):
        if message.severity == "error":
            print(f"Left out: {message.message}", file=sys.stderr)

    rows, failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        for path in args.files:
            try:
                found = compare(path, Path(scratch), include_dirs=args.include_dirs, report=report)
            except vyreir.VyreError as error:
                failed, found = True, []
                print(f"Left out: {error}", file=sys.stderr)
            except Missing as reason:
                sys.exit(f"It {reason}.")
            rows += [(path.name, counts) for counts in found]
    return int(_print(rows) > 0 or failed)


if __name__ == "__main__":
    sys.exit(main())

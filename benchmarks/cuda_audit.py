"""
Times auditing a CUDA file against compiling it with `nvcc -cubin` plus two `xdsl-opt` starts.

    python benchmarks/cuda_audit.py [--runs N] [FILE.cu ...] [-- FLAGS FOR vyre-audit]

Times are the CPU seconds of the whole process tree, medians of interleaved runs.
"""

import argparse
import resource
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SCRIPTS = Path(sysconfig.get_path("scripts"))
TINY = """func.func @f(%m: memref<4xi32>, %v: i32, %n: index) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  scf.for %i = %zero to %n step %one { memref.store %v, %m[%i] : memref<4xi32> }
  func.return
}
"""
# xdsl-opt as it starts where our plugin is not installed.
XDSL_OPT = """
import importlib.metadata
points = importlib.metadata.entry_points(group="xdsl.universe")
others = importlib.metadata.EntryPoints(each for each in points if each.name != "vyreir")
importlib.metadata.entry_points = lambda **_: others
from xdsl.tools.xdsl_opt import main
main()
"""


def cpu_seconds(command: list[str | Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in (0, 3):  # 3 is an audit with findings
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(EXAMPLES.glob("*.cu")))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("-I", dest="includes", action="append", default=[], metavar="DIR")
    args, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    nvcc = shutil.which("nvcc") or sys.exit("this needs nvcc")
    includes = [f"-I{folder}" for folder in args.includes]
    print(f"{'file':24} {'audit':>7} {'--diff':>7} {'nvcc':>7} {'xdsl-opt':>9} {'allowed':>8}")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        (tiny := Path(scratch, "tiny.mlir")).write_text(TINY)
        for file in args.files:
            audit = [SCRIPTS / "vyre-audit", file, *includes, *flags]
            commands = [
                audit,
                [*audit, "--diff"],
                [nvcc, "-cubin", *includes, "-o", Path(scratch, "out.cubin"), file],
                [sys.executable, "-c", XDSL_OPT, tiny],
            ]
            rounds = [[cpu_seconds(each) for each in commands] for _ in range(args.runs)]
            ours, diff, compiler, start = map(statistics.median, zip(*rounds, strict=True))
            allowed = compiler + 2 * start
            missed |= ours >= allowed
            figures = f"{ours:7.2f} {diff:7.2f} {compiler:7.2f} {start:9.2f} {allowed:8.2f}"
            print(f"{file.name:24} {figures}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

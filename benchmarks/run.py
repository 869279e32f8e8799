"""Measures vyreir beside its peers, for the figures of docs/performance.md."""

import argparse
import compileall
import tempfile
from pathlib import Path

import commands
import growth
import interpreter
import rewrites
import sampling
import written_back
from measuring import ROOT, Missing

SECTIONS = {
    "start-up": commands.start_up,
    "throughput": commands.throughput,
    "keep-format": commands.keep_format,
    "optimize": commands.optimize,
    "audit": commands.audit,
    "cuda": commands.cuda,
    "diff": commands.diff,
    "tensor": commands.tensor,
    "interpreter": interpreter.against_oclgrind,
    "totals": rewrites.totals,
    "mlir": rewrites.against_mlir,
    "sampling": sampling.errors,
    "written-back": written_back.instructions,
    "growth": growth.tenfold,
    "extremes": growth.extremes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument(
        "--corpus", type=Path, help="a folder of descriptors, each with its N.run.json"
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section '{min(unknown)}'")
    corpus = (
        sorted(p for p in args.corpus.glob("*.json") if "." not in p.stem) if args.corpus else []
    )
    # As pip does for an installed package, and did for xDSL.
    compileall.compile_dir(ROOT / "vyreir", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.sections or SECTIONS:
            print(f"## {name}: {SECTIONS[name].__doc__}\n", flush=True)
            try:
                SECTIONS[name](Path(scratch), corpus)
            except Missing as reason:
                print(f"Skipped: {reason}.\n")


if __name__ == "__main__":
    main()

"""
Times the audit beside that of another checkout, such as the last release's.

The target is at most 1.3 times release 0.1.0. On a busy machine a ratio moves by about 0.05.
"""

import argparse
import compileall
from pathlib import Path

from measuring import ROOT, interleaved, program, table

_COSTS = "tests/data/cases/costs"
_AUDITS = [
    "examples/transpose.vyre",
    "examples/matmul.vyre",
    "examples/transpose.cu",
    "examples/transpose_naive.vyre --grid 65536,32768",
    f"{_COSTS}/sampled.cu --grid 64,64",
    f"{_COSTS}/regtile.cu --arg depth=256",
    f"{_COSTS}/nbody.cu --grid 118 --arg count=30000",
    f"{_COSTS}/x_is_row.cu --grid 128,128 --arg m=4096 --arg n=4096 --arg k=4096",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    roots = {"theirs": args.checkout.resolve(), "ours": ROOT}
    for root in roots.values():
        compileall.compile_dir(root / "vyreir", quiet=1)
    rows = []
    for audit in _AUDITS:
        path, *flags = audit.split()
        commands = {
            name: ["env", f"PYTHONPATH={root}", program("vyre-audit"), ROOT / path, *flags]
            for name, root in roots.items()
        }
        theirs, ours = (each.seconds for each in interleaved(commands, args.rounds).values())
        name = " ".join([Path(path).name, *flags])
        rows.append([f"`{name}`", f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}"])
    table(["Audit of", "The other, CPU s", "This, CPU s", "Ratio"], *rows)


if __name__ == "__main__":
    main()

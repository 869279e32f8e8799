"""
Reads the kernels of after_ptxas.json as PTX, and sets the counts of one workgroup beside the
recorded ones. Exits with 1 unless every figure as written equals that of the PTX, and every
compiled worst way that of the machine code.

Compile the kernels yourself, with nvcc 13.0 for sm_80. `cp.async` is priced as a store.

Kernels on libraries have no recorded figures, so sass.py runs their machine code with the same
arguments. They are cub's block scan, load and exchange, four GEMMs of CUTLASS 4.2, and two matmuls,
a softmax, a transpose and a Gluon reduction of Triton 3.9. The GEMMs scale by alpha alone: with
beta, a test of a float chooses between two epilogues, and both are counted.
"""

import argparse
import json
import sys
from contextlib import suppress
from pathlib import Path

from compiled import HERE, modelled
from measuring import table

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import only_kernel
from vyreir.formats.options import NoKernelError, ReadOptions
from vyreir.hardware.targets import Habit, get_target


def kernel_of(entry, sources):
    given = {position: str(value) for position, value in entry["args"].items()}
    options = ReadOptions(entry["kernel"], (1, 1, 1), entry["block"], given, spare_args=True)
    for source in (each for each in sources if entry["kernel"].partition("<")[0] in each.text):
        with suppress(NoKernelError):
            return only_kernel(formats.read(source, "ptx", options, lambda note: None))
    sys.exit(f"no PTX file has {entry['kernel']}, of {entry['repo']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="their PTX, from nvcc 13.0 for sm_80")
    sources = [Source.read(each) for each in sorted(parser.parse_args().folder.glob("*.ptx"))]
    entries = json.loads((HERE / "after_ptxas.json").read_text())["kernels"]
    # The recorded figures price an asynchronous copy as a store.
    target, rows, wrong = get_target("sm_80"), [], 0
    target = target._replace(habits=target.habits - {Habit.COPY_BY_LINES})
    for entry in entries:
        facts = KernelFacts(kernel_of(entry, sources), target)
        written, compiled = (each[:3] for each in modelled(facts))
        ptx, sass = (tuple(entry[each].values()) for each in ("ptx", "sass"))
        wrong += written != ptx or compiled[0] != sass[0]
        if (written, compiled) != (ptx, sass):
            shown = (" / ".join(f"{n:,}" for n in each) for each in (written, ptx, compiled, sass))
            rows.append([f"`{entry['kernel']}`", *shown])
    print(f"Of {len(entries)} kernels, those that differ, as worst way / wavefronts / requests:\n")
    table(["Kernel", "As written", "PTX", "As compiled", "Machine code"], *rows)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())

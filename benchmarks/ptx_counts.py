"""
Compiles the kernels of after_ptxas.json to PTX, reads that, and sets the counts of one workgroup
beside the recorded ones. Exits with 1 unless every figure as written equals that of the PTX, and
every compiled worst way that of the machine code. ggml needs cuBLAS's headers.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from compiled import HERE, modelled, recorded_source
from measuring import table

from vyreir import formats
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import only_kernel
from vyreir.formats.cuda.machine.compiler import Compiler
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import Habit, get_target

# What these files need of PyTorch is only for their host code, which comes last.
HOST_CODE = re.compile(r"(?s)(?<=\n\n)(?:template[^\n]*\nvoid launch_flash|// build cpp binary).*")
TORCH = re.compile(r"#include <torch/.*")


ENTRIES = json.loads((HERE / "after_ptxas.json").read_text())["kernels"]


def ptx_of(entry, checkouts, kept):
    path, folders = recorded_source(entry, checkouts)
    if not (file := kept / f"{path.stem}.ptx").exists():
        names = [e["kernel"] for e in ENTRIES if recorded_source(e, checkouts)[0] == path]
        text = HOST_CODE.sub("", path.read_text(errors="replace"))
        if text.startswith('#include "utils.h"'):
            helpers = TORCH.sub("", Path(folders[0], "utils.h").read_text())
            text = helpers + text.partition("\n")[2]
        options = ReadOptions(include_dirs=folders, target="sm_80")
        compiled = Compiler.find("sm_80").ptx(Source(str(path), text), options, names)
        file.write_text(compiled.text)
    return Source.read(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, help="each project as OWNER+NAME")
    parser.add_argument("kept", type=Path, help="a folder for the PTX, which later runs use again")
    args, rows, wrong = parser.parse_args(), [], 0
    args.kept.mkdir(exist_ok=True)
    # The recorded figures price an asynchronous copy as a store.
    target = get_target("sm_80")
    target = target._replace(habits=target.habits - {Habit.COPY_BY_LINES})
    for entry in ENTRIES:
        given = {position: str(value) for position, value in entry["args"].items()}
        options = ReadOptions(entry["kernel"], (1, 1, 1), entry["block"], given, spare_args=True)
        source = ptx_of(entry, args.checkouts.resolve(), args.kept)
        kernel = only_kernel(formats.read(source, "ptx", options, lambda note: None))
        written, compiled = (each[:3] for each in modelled(KernelFacts(kernel, target)))
        ptx, sass = (tuple(entry[each].values()) for each in ("ptx", "sass"))
        wrong += written != ptx or compiled[0] != sass[0]
        if (written, compiled) != (ptx, sass):
            shown = (" / ".join(f"{n:,}" for n in each) for each in (written, ptx, compiled, sass))
            rows.append([f"`{entry['kernel']}`", *shown])
    print("The kernels that differ, as worst way / wavefronts / requests:\n")
    table(["Kernel", "As written", "PTX", "As compiled", "Machine code"], *rows)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())

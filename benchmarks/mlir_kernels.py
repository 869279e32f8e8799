"""
How many kernels in folders of MLIR files are audited, and why the others are refused.

`python benchmarks/mlir_kernels.py FOLDER...` gives a row for each folder. A file that does not say
its workgroup size is given `--block 32`. Files with matrix ops are counted apart.

The figures in docs/mlir.md come from the test files that each project's `-opt` tool accepts, and
from what IREE's GPU pipelines make of their inputs. IMEX, Buddy, TPP-MLIR and Intel's Graph
Compiler were not looked at while the reader was written.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from measuring import table

from vyreir import formats
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect.navigation import kernels
from vyreir.dialect.understood import needed_opaques
from vyreir.formats.options import NoKernelError, ReadOptions
from vyreir.hardware.targets import DEFAULT_TARGET, get_target
from vyreir.report.audit import AuditOptions, audit_kernel

MATRIX_OP = re.compile(r"\bgpu\.subgroup_mma|\b(?:nvgpu|xegpu|xevm)\.|\.\w*(?:mfma|mma|dpas)\b")
COLUMNS = ("Kernels", "Audited", "All accesses counted", "No opaque op", "Given `--block`")


def read(path, block=None):
    """The kernels of a file, and an error for each other one."""
    heard = []
    try:
        found = kernels(
            formats.read(Source.read(path), "mlir", ReadOptions(block=block), heard.append)
        )
    except NoKernelError:
        return [], []
    except VyreError as error:
        found, heard = [], error.diagnostics
    return found, [each for each in heard if each.severity == "error"]


def count(path, totals):
    """Adds to the totals, and gives what was refused or not understood."""
    found, errors = read(path)
    if unsized := sum("--block" in (error.help or "") for error in errors):
        found, errors = read(path, (32, 1, 1))
    totals.update({"Kernels": len(found) + len(errors), "Given `--block`": unsized})
    opaque = []
    for kernel in found:
        report = audit_kernel(kernel, get_target(DEFAULT_TARGET), AuditOptions())
        names = {op.source_name.data for op in needed_opaques(kernel)}
        marks = (True, not report.not_counted, not names)
        totals.update(dict(zip(COLUMNS[1:], map(int, marks), strict=False)))
        opaque += sorted(names)
    return errors, opaque


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    options = parser.parse_args()
    rows, causes, unknown = {}, Counter(), Counter()
    for folder in options.folders:
        for path in sorted(folder.rglob("*.mlir")):
            code = re.sub(r"//.*", "", Source.read(path).text)
            row = "With matrix ops" if MATRIX_OP.search(code) else folder.name
            errors, opaque = count(path, rows.setdefault(row, Counter()))
            causes.update(re.sub(r"'\w+'|<.*>", "…", error.message) for error in errors)
            unknown.update(opaque)
            for error in errors if options.verbose else ():
                print(f"{row}: {path}: {error}")
    counts = [[name, *(row[column] for column in COLUMNS)] for name, row in sorted(rows.items())]
    table(("Folder", *COLUMNS), *counts)
    table(("Refusal", "Kernels"), *causes.most_common())
    table(("Opaque op", "Kernels"), *unknown.most_common())


if __name__ == "__main__":
    main()

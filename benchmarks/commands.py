"""The commands' speed, in units of one `xdsl-opt` start and beside `mlir-opt`."""

import shutil

from measuring import EXAMPLES, ROOT, SEARCH, Missing, interleaved, once, plain_xdsl_opt, table

_PRODUCTS = ("tensor/mma_gemm.cu", "costs/regtile.cu")
_VYRE = """vyre.kernel @k{n} workgroup [32, 1, 1] {{
  %a = vyre.binding "a" slot 0 global read_write : memref<1024xf32>
  %c0 = vyre.const 0 : ui32
  %c1 = vyre.const 1 : ui32
  %c32 = vyre.const 32 : ui32
{loops}}}
"""
_VYRE_LOOP = """  vyre.for %i = %c0 to %c32 step %c1 {
    %row = vyre.mul %i, %c32 : ui32
    %at = vyre.add %row, %c1 : ui32
    %x = vyre.load %a[%at] : f32
    %y = vyre.mul %x, %x : f32
    %z = vyre.add %y, %x : f32
    vyre.store %z, %a[%row] : f32
  }
"""
_MLIR = """func.func @k{n}(%a: memref<1024xf32>) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
{loops}  func.return
}}
"""
_MLIR_LOOP = """  scf.for %i = %c0 to %c32 step %c1 {
    %row = arith.muli %i, %c32 : index
    %at = arith.addi %row, %c1 : index
    %x = memref.load %a[%at] : memref<1024xf32>
    %y = arith.mulf %x, %x : f32
    %z = arith.addf %y, %x : f32
    memref.store %z, %a[%row] : memref<1024xf32>
  }
"""


def _twins(scratch, kernels, loops):
    """The same program in both languages: 5 ops a kernel, and 7 a loop."""
    paths = scratch / f"{kernels}.vyre", scratch / f"{kernels}.mlir"
    for path, (kernel, loop) in zip(paths, ((_VYRE, _VYRE_LOOP), (_MLIR, _MLIR_LOOP)), strict=True):
        path.write_text("".join(kernel.format(n=n, loops=loop * loops) for n in range(kernels)))
    return paths


def _round_trips(scratch, kernels, loops):
    vyre, mlir = _twins(scratch, kernels, loops)
    commands = {"xdsl-opt": [*plain_xdsl_opt(scratch), mlir], "vyre-opt": ["vyre-opt", vyre]}
    if shutil.which("mlir-opt", path=SEARCH):
        commands["mlir-opt"] = ["mlir-opt", "--mlir-disable-threading", mlir]
    return commands


def _in_starts(commands, rounds, targets=None):
    times = interleaved(commands, rounds)
    unit = times["xdsl-opt"].seconds
    heading = ["Command", "CPU s", "Share of `xdsl-opt`'s time"]
    rows = [[name, f"{e.seconds:.3f}", f"{e.seconds / unit:.2f}"] for name, e in times.items()]
    if targets:
        heading.append("Target, at most")
        rows = [[*row, targets.get(row[0], "")] for row in rows]
    table(heading, *rows)


def start_up(scratch, corpus):
    """A round trip of 12 ops, and the main job"""
    commands = _round_trips(scratch, 1, 1)
    main_job = "`bank-pad` on the transpose"
    commands[main_job] = ["vyre-opt", "-p", "bank-pad", EXAMPLES / "transpose.vyre"]
    for command in commands.values():
        once(command)
    _in_starts(commands, 15, {"vyre-opt": 0.65, main_job: 1.0})


def throughput(scratch, corpus):
    """Parse, verify and print 20,100 ops in 100 kernels"""
    times = interleaved(_round_trips(scratch, 100, 28), 5)
    rows = [
        [name, f"{each.seconds:.2f}", f"{times['xdsl-opt'].seconds / each.seconds:.1f}"]
        for name, each in times.items()
    ]
    rows = [[*row, "4.5; the goal is 6" if row[0] == "vyre-opt" else ""] for row in rows]
    table(["Tool", "CPU s", "Times as fast as `xdsl-opt`", "Target, at least"], *rows)


def keep_format(scratch, corpus):
    """`bank-pad --keep-format` on 10,000 host ops and the transpose, and xdsl-opt's round trip"""
    host = "".join(_MLIR.format(n=n, loops=_MLIR_LOOP * 28) for n in range(50))
    kernel = (ROOT / "tests/data/mlir/transpose_alloc.mlir").read_text()
    custom, generic, for_xdsl = (scratch / f"{name}.mlir" for name in ("custom", "generic", "xdsl"))
    custom.write_text(kernel.replace("  gpu.module", f"{host}  gpu.module"))
    once(["mlir-opt", custom, "--mlir-print-op-generic", "-o", generic])
    # xDSL cannot read the kernel as MLIR 22 prints it, so it has the host code alone.
    for_xdsl.write_text(host)
    host_generic = scratch / "xdsl-generic.mlir"
    once(["mlir-opt", for_xdsl, "--mlir-print-op-generic", "-o", host_generic])
    rows = []
    for syntax, ours, theirs in (("Custom", custom, for_xdsl), ("Generic", generic, host_generic)):
        commands = {
            "ours": ["vyre-opt", "-p", "bank-pad", "--keep-format", ours, "-o", scratch / "out"],
            "theirs": [*plain_xdsl_opt(scratch), theirs],
        }
        seconds = [each.seconds for each in interleaved(commands, 3).values()]
        assert "32x33" in (scratch / "out").read_text()
        rows.append([syntax, *(f"{each:.2f}" for each in (*seconds, seconds[0] / seconds[1]))])
    table(["Syntax", "`vyre-opt`, CPU s", "`xdsl-opt`, CPU s", "Ratio"], *rows)


def optimize(scratch, corpus):
    """`optimize-memory` on each textbook kernel"""
    commands = {"xdsl-opt": _round_trips(scratch, 1, 1)["xdsl-opt"]}
    for path in sorted(EXAMPLES.glob("*.vyre")):
        commands[path.stem] = ["vyre-opt", "-p", "optimize-memory", path]
    _in_starts(commands, 3)


def audit(scratch, corpus):
    """`vyre-audit` on a grid and on one 1,000 times larger, and on the corpus in one command"""
    commands = {"xdsl-opt": _round_trips(scratch, 1, 1)["xdsl-opt"]}
    for grid in ("2,2", "80,50", "65536,32768"):
        path = EXAMPLES / "transpose_naive.vyre"
        commands[f"`transpose_naive`, grid {grid}"] = ["vyre-audit", path, "--grid", grid]
    if corpus:
        commands[f"{len(corpus)} descriptors"] = ["vyre-audit", "-j", "1", *corpus]
    _in_starts(commands, 3)
    if not corpus:
        raise Missing("the corpus needs --corpus")


def cuda(scratch, corpus):
    """Auditing a CUDA file, beside compiling it; allowed is nvcc plus two `xdsl-opt` starts"""
    rows = []
    for path in sorted(EXAMPLES.glob("*.cu")):
        commands = {
            "audit": ["vyre-audit", path],
            "nvcc": ["nvcc", "-cubin", "-o", scratch / "out.cubin", path],
            "xdsl-opt": _round_trips(scratch, 1, 1)["xdsl-opt"],
        }
        *times, start = (each.seconds for each in interleaved(commands, 3).values())
        rows.append(
            [f"`{path.name}`", *(f"{each:.2f}" for each in (*times, times[-1] + 2 * start))]
        )
    table(["File", "Audit, CPU s", "`nvcc -cubin`", "Allowed"], *rows)


def diff(scratch, corpus):
    """`vyre-audit --diff` beside its audit, on the examples and on two matrix products"""
    cases = ROOT / "tests/data/cases"
    rows = []
    for path in (*sorted(EXAMPLES.glob("*.cu")), *(cases / each for each in _PRODUCTS)):
        commands = {"audit": ["vyre-audit", path], "diff": ["vyre-audit", path, "--diff"]}
        rounds = 5 if path.parent == EXAMPLES else 1
        audit, patch = (each.seconds for each in interleaved(commands, rounds).values())
        rows.append([f"`{path.name}`", *(f"{e:.2f}" for e in (audit, patch, patch / audit)), 2])
    table(["File", "Audit, CPU s", "With `--diff`", "Ratio", "Target, at most"], *rows)


def tensor(scratch, corpus):
    """Auditing a tensor-core kernel, beside compiling it; allowed is twice nvcc's time"""
    rows = []
    for path in sorted((ROOT / "tests/data/cases/tensor").glob("*.cu")):
        commands = {
            "audit": ["vyre-audit", path, "--target", "sm_80"],
            "nvcc": ["nvcc", "-cubin", "-arch=sm_80", "-o", scratch / "out.cubin", path],
        }
        audit, nvcc = (each.seconds for each in interleaved(commands, 5).values())
        rows.append([f"`{path.name}`", *(f"{each:.2f}" for each in (audit, nvcc, audit / nvcc))])
    table(["File", "Audit, CPU s", "`nvcc -cubin`", "Ratio"], *rows)

"""
What the rewrites save. Every figure is modelled, for sm_90.

The counts are as written and with no cache, so the sectors that remain include those that the cache
serves. Layouts are chosen for the accesses as compiled, so conflicts as written may remain:
matmul_nt has none once its loads are merged. The histogram's wavefronts are for seeded data.
"""

import json
import subprocess

import numpy as np
from measuring import EXAMPLES, Missing, program, table

import vyreir
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.semantics import storage_dtype
from vyreir.execution.costs import Counts

_SHARED = "#gpu.address_space<workgroup>"
_TILE = """module attributes {{gpu.container_module}} {{ gpu.module @m {{
gpu.func @k(%src: memref<{rows}x{columns}x{type}>, %dst: memref<{rows}x{columns}x{type}>)
    kernel attributes {{known_block_size = array<i32: 32, 1, 1>}} {{
  %tile = memref.alloc() : {tile}
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %rows = arith.constant {rows} : index
  %columns = arith.constant {columns} : index
  %t = gpu.thread_id x
  scf.for %r = %c0 to %rows step %c1 {{
    scf.for %c = %t to %columns step %c32 {{
      %v = memref.load %src[%r, %c] : memref<{rows}x{columns}x{type}>
      memref.store %v, %tile[%r, %c] : {tile}
    }}
  }}
  gpu.barrier
  scf.for %c = %c0 to %columns step %c1 {{
    scf.for %r = %t to %rows step %c32 {{
      %v = memref.load %tile[%r, %c] : {tile}
      memref.store %v, %dst[%r, %c] : memref<{rows}x{columns}x{type}>
    }}
  }}
  gpu.return
}} }} }}
"""


def _counters(module, inputs=None):
    totals = dict.fromkeys(("global", "shared", "constant"), Counts())
    for op, counts in vyreir.run(module, inputs, counters=True, sanitize=False).counters.items():
        totals[op.binding.space.data] += counts
    return totals


def _figures(module, inputs=None):
    spaces = _counters(module, inputs)
    wavefronts, addresses = spaces["shared"].wavefronts, spaces["constant"].wavefronts
    return np.array([wavefronts, spaces["global"].requests, spaces["global"].sectors, addresses])


def _before_and_after(module, inputs=None):
    before = _figures(module, inputs)
    vyreir.run_passes(module, "optimize-memory")
    return np.array([before, _figures(module, inputs)])


def _recorded(path):
    [case] = json.loads(path.with_suffix(".run.json").read_text())["cases"]
    if case["races"] != "none":
        return None
    module = vyreir.load(path, grid=case["grid"])
    inputs = {
        each.label.data: np.frombuffer(bytes.fromhex(data), storage_dtype(each.buffer.element))
        for each in only_kernel(module).bindings
        if (data := case["inputs"].get(str(each.slot.value.data))) is not None
    }
    return _before_and_after(module, inputs)


def totals(scratch, corpus):
    """Before and after `optimize-memory`, counted by the interpreter"""
    results = {
        f"`{path.stem}`": _before_and_after(vyreir.load(path))
        for path in sorted(EXAMPLES.glob("*.vyre"))
    }
    if real := [found for path in corpus if (found := _recorded(path)) is not None]:
        results[f"{len(real)} race-free descriptors"] = sum(real)
    rows = [
        [name, *(f"{old:,} to {new:,}" if old != new else f"{old:,}" for old, new in pair.T)]
        for name, pair in results.items()
    ]
    table(["Kernel", "Wavefronts", "Global requests", "Sectors", "Constant addresses"], *rows)
    if not corpus:
        raise Missing("the corpus needs --corpus")


def _copying(module):
    """The wavefronts of a kernel that should copy its first buffer to its second."""
    source = only_kernel(module).bindings[0]
    data = (np.arange(source.buffer.length) % 2039).astype(storage_dtype(source.buffer.element))
    [copy] = [
        array
        for name, array in vyreir.run(module, {source.label.data: data}).outputs.items()
        if name != source.label.data
    ]
    verdict = "" if np.array_equal(copy, data) else " (wrong result)"
    return f"{_counters(module)['shared'].wavefronts:,}{verdict}"


def against_mlir(scratch, corpus):
    """Wavefronts of a tile that is written by rows and read by columns"""
    rows = []
    for shape in ("32x32xf32", "64x64xf16", "32x32xf64", "32x16xf32", "32x96xf32", "32x33xf32"):
        height, width, type = shape.split("x")
        text = _TILE.format(
            rows=height, columns=width, type=type, tile=f"memref<{shape}, {_SHARED}>"
        )
        command = [program("mlir-opt"), "--nvgpu-optimize-shared-memory"]
        theirs = subprocess.run(
            command, input=text, capture_output=True, text=True, check=True
        ).stdout
        original, swizzled, ours = (vyreir.parse(each) for each in (text, theirs, text))
        vyreir.run_passes(ours, "bank-pad")
        ideal = f"{_counters(original)['shared'].ideal_wavefronts:,}"
        rows.append([shape, *map(_copying, (original, swizzled, ours)), ideal])
    table(["Tile", "As written", "`--nvgpu-optimize-shared-memory`", "`bank-pad`", "Ideal"], *rows)

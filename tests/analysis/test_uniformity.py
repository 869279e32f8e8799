"""Which values all threads agree on, and which barriers they all reach."""

import re
from math import inf

import numpy as np
import pytest

import vyreir
from helpers.running import run_text, wrapped
from helpers.strategies import kernel_of
from helpers.support import ROOT
from vyreir.analysis.uniformity import find_divergence, uniform_values
from vyreir.dialect.navigation import only_kernel, walk
from vyreir.formats.launch import ACROSS_LANES
from vyreir.hardware.targets import TARGETS
from vyreir.report.swapped_axes import _knows_its_lane

KERNEL = """vyre.kernel @k workgroup [{width}, 2, 1] {{
  %table = vyre.binding "table" slot 0 global read_only : memref<8xui32>
  %flags = vyre.binding "flags" slot 1 global read_write : memref<8xui32>
  %n = vyre.param "n" : ui32
  %c32 = vyre.const 32 : ui32
  %x = vyre.local_id x
  %y = vyre.local_id y
  %z = vyre.local_id z
  %warp = vyre.div %x, %c32 : ui32
  %size = vyre.mul %n, %c32 : ui32
  %entry = vyre.load %table[%n] : ui32
  %own = vyre.load %table[%x] : ui32
  %flag = vyre.load %flags[%n] : ui32
  %old = vyre.atomic add, %n, %flags[%n] : ui32
  vyre.for %k = %n to {bound} step %c32 {{
    vyre.barrier
  }}
}}"""


def kernel_with(bound, width=64):
    return only_kernel(vyreir.parse(KERNEL.format(bound=bound, width=width)))


def named(bound, lanes=None, width=64):
    found = uniform_values(kernel_with(bound, width), lanes)
    return {value.name_hint: size for value, size in found.items() if size}


def test_a_workgroup_agrees_on_what_needs_no_thread_id_and_no_memory():
    assert named("%size") == {"c32": 1, "size": 2, "k": inf}
    assert set(named("%warp")) == {"c32", "size"}


def test_a_subgroup_agrees_on_more_only_if_rows_hold_whole_subgroups():
    assert set(named("%warp", 32)) == {"c32", "size", "y", "z", "warp", "k"}
    assert set(named("%warp", 64)) == {"c32", "size", "y", "z"}
    assert set(named("%warp", 32, width=48)) == {"c32", "size"}


@pytest.mark.parametrize(
    ("bound", "trusting", "strict"),
    [
        ("%size", None, None),
        ("%z", None, None),
        ("%entry", None, None),
        ("%own", "x", "x"),
        ("%flag", None, "flag"),
        ("%old", "old", "old"),
    ],
)
def test_the_source_of_a_divergent_barrier(bound, trusting, strict):
    kernel = kernel_with(bound)
    barriers = [op for op in walk(kernel) if isinstance(op, vyreir.ops.BarrierOp)]
    for trust_reads, source in ((True, trusting), (False, strict)):
        found = find_divergence(kernel, barriers, trust_reads)
        assert (found and found.source.results[0].name_hint) == source


EVERY_OP = (ROOT / "filecheck/syntax/ops.vyre").read_text()
QUERIES = re.findall(r"(?m)= (vyre\.\w+)( [xyz])?$", EVERY_OP)


@pytest.mark.parametrize("query", sorted({name + " x" * bool(axis) for name, axis in QUERIES}))
def test_an_op_with_no_operands_is_listed_for_what_it_varies_with(query):
    """An op that these lists leave out is taken to be the same everywhere, which is unsafe."""
    body = f"""%out = vyre.binding "out" slot 0 global write_only : memref<128xui32>
      %v = {query}
      %t = vyre.local_id x
      vyre.store %v, %out[%t] : ui32
      %p = vyre.cmp eq, %v, %v : ui32
      vyre.if %p {{ vyre.barrier }}"""
    text = wrapped(body, 128)
    narrow, wide = (run_text(text, target=TARGETS[t]).outputs["out"] for t in ("sm_90", "gfx90a"))
    by_thread, by_width = len(set(narrow)) > 1, not np.array_equal(narrow, wide)
    kernel = kernel_of(text)
    op = list(kernel.block.ops)[1]
    [barrier] = (each for each in walk(kernel) if isinstance(each, vyreir.ops.BarrierOp))
    is_source = find_divergence(kernel, [barrier], trust_reads=True) is not None
    assert (op.result not in uniform_values(kernel)) == by_thread, "see analysis/uniformity.py"
    assert is_source == by_thread, "see _as_source in analysis/uniformity.py"
    assert isinstance(op, ACROSS_LANES) == by_width, "see formats/launch.py"
    assert _knows_its_lane(op, 32) == (by_thread and by_width), "see report/swapped_axes.py"

"""Promotions are priced through the caches, and against the occupancy that they take."""

import re

import numpy as np
import pytest

from helpers.audited import facts_of, kernel_text
from helpers.rewriting import binding, rewritten
from helpers.support import EXAMPLES
from vyreir.hardware.requests import IDLE, hit_cycles
from vyreir.hardware.targets import TARGETS
from vyreir.transforms.prices import kernel_cost
from vyreir.transforms.shared_promote.plan import plan_tiles

# Cycles for each warp's load that hits, at strides from 0, as gpu-benches measured on an H200.
STRIDES = {
    4: "1.01 1.01 2.01 1.63 4.01 2.00 2.32 2.41 8.0 3.00 3.16 3.41 4.01 4.10 4.25 4.60",
    8: "2.01 2.01 4.01 2.32 8.0 3.16 4.01 4.32 16.0 5.3 5.5 6.0 8.0 7.0 7.0 8.0",
}
# The same for rows of 1, 2, 4… lanes at a pitch of 4,098.
ROWS = {4: "9.3 4.82 3.00 4.01 2.01 1.02", 8: "9.0 5.3 4.01 4.01 2.01 2.01"}
LANES = np.arange(32)


def cycles(indices, size=4):
    """As that benchmark does, the mean over eight places in a line."""
    addresses = (indices + np.arange(0, 32, 4)[:, None]) * size
    return hit_cycles(TARGETS["sm_90"].cache, size, addresses).mean()


@pytest.mark.parametrize("size", [4, 8])
def test_a_hit_takes_the_cycles_that_were_measured(size):
    patterns = [LANES * stride for stride in range(16)]
    patterns += [LANES % width + LANES // width * 4098 for width in (1, 2, 4, 8, 16, 32)]
    measured = [float(each) for each in f"{STRIDES[size]} {ROWS[size]}".split()]
    assert [cycles(each, size) for each in patterns] == pytest.approx(measured, rel=0.17)


def test_idle_lanes_take_no_cycles():
    addresses = np.array([[IDLE] * 32, [0] * 8 + [IDLE] * 24, [0] * 32])
    assert hit_cycles(TARGETS["sm_90"].cache, 16, addresses).tolist() == [0, 1, 4]


def test_bandwidth_falls_with_occupancy_as_was_measured():
    """gpu-benches ran `a[i] = c * b[i]` on an H100."""
    modelled = [TARGETS["sm_90"].throughput(warps) for warps in (8, 16, 32, 48, 64)]
    assert modelled == pytest.approx([0.36, 0.61, 0.93, 0.98, 1], abs=0.06)


@pytest.mark.parametrize(
    ("indices", "grid", "misses"),
    [
        (["g", "g + 1", "g + 2"], 1, 9),
        (["g", "g + 1", "g + 2"], 5, 5 * 9),
        (["x", "63 - x", "g"], 5, 8 + 4 * 16),
        (["g * 8", "g * 8 + 3"], 2, 128),
        (["g", "g + 1"], 100_000, 900_000),
    ],
)
def test_a_sector_misses_once_in_each_workgroup(indices, grid, misses):
    text = kernel_text(*indices, block="64, 1, 1", grid=f"{grid}, 1, 1", length="?")
    assert kernel_cost(facts_of(text)).misses == pytest.approx(misses)


def rows(length, threads=32, others=()):
    """Each thread sums a row of its own, and then makes some `others` loads."""
    more = "\n".join(
        f"%o{n} = vyre.load %dst[%{at}] {{volatile}} : f32" for n, at in enumerate(others)
    )
    return f"""vyre.kernel @rows workgroup [{threads}, 1, 1] {{
      %src = vyre.binding "src" slot 0 global read_only : memref<?x{length}xf32>
      %dst = vyre.binding "dst" slot 1 shared read_write : memref<1024xf32>
      %c0 = vyre.const 0 : ui32
      %c1 = vyre.const 1 : ui32
      %c32 = vyre.const 32 : ui32
      %length = vyre.const {length} : ui32
      %zero = vyre.const 0.0 : f32
      %t = vyre.local_id x
      %column = vyre.mul %t, %c32 : ui32
      %sum = vyre.for %k = %c0 to %length step %c1 iter_args(%s = %zero) -> (f32) {{
        %v = vyre.load %src[%t, %k] : f32
        %next = vyre.add %s, %v : f32
        vyre.yield %next : f32
      }}
      vyre.store %sum, %dst[%t] : f32
      vyre.barrier
      {more}
    }}"""


@pytest.mark.parametrize(("target", "warps"), [("sm_90", "32 to 4"), ("sm_86", "16 to 2")])
def test_a_tile_that_starves_the_sm_is_declined(target, warps):
    _, said = rewritten(rows(351), "shared-promote", target)
    assert re.match(f"src: left alone: the cost would not fall: .*resident warps {warps},", said)


def test_a_tile_that_is_worth_its_occupancy_names_it():
    _, said = rewritten(rows(33, threads=256), "shared-promote")
    assert re.match("src: staged in .*resident warps 64 to 48,", said)


def test_a_tile_that_takes_no_occupancy_names_none():
    _, said = rewritten((EXAMPLES / "transpose_naive.vyre").read_text(), "shared-promote")
    assert "staged" in said and "resident" not in said


@pytest.mark.parametrize(
    ("index", "reason"), [("x + 1", "the cache serves"), ("x * 32", "it may alias")]
)
def test_aliasing_is_blamed_only_where_a_tile_might_pay(index, reason):
    text = kernel_text(index).replace("read_only", "read_only {may_alias}", 1)
    text = text.replace("global read_only :", "global read_write {may_alias} :")
    text = text.replace("%one =", "vyre.store %x, %data[%x] : ui32\n%one =")
    assert f"m: left alone: {reason}" in rewritten(text, "shared-promote")[1]


def test_a_tile_must_matter_to_the_whole_kernel():
    assert "staged" in rewritten(rows(21, 256), "shared-promote")[1]
    _, said = rewritten(rows(21, 256, others=["column"] * 40), "shared-promote")
    assert re.match(r"src: left alone: the kernel's cost of \d+ would fall by less than 10%", said)


@pytest.mark.parametrize("target", ["sm_75", "sm_90", "gfx942", "gfx1100"])
@pytest.mark.parametrize("size", [64, 1000, 1001, 4096])
def test_the_naive_transpose_is_staged_at_any_size(size, target):
    facts = facts_of(EXAMPLES / "transpose_naive.vyre", target, args={"n": str(size)})
    assert [plan.reason for plan in plan_tiles(facts)] == [None]


@pytest.mark.parametrize("block", [(8, 8), (16, 16), (32, 8)])
@pytest.mark.parametrize("pitch", [1024, 1026])
def test_a_stencil_is_staged_only_where_there_is_no_cache(block, pitch):
    indices = [f"(y + {dy}) * {pitch} + x + {dx}" for dy in range(3) for dx in range(3)]
    text = kernel_text(*indices, block=f"{block[0]}, {block[1]}, 1", length="?")
    assert "m: left alone" in rewritten(text, "shared-promote")[1]
    assert "m: staged" in rewritten(text, "shared-promote{as_written=true}")[1]


@pytest.mark.parametrize(
    ("length", "options", "space"),
    [
        (2048, "", "constant"),
        (2049, "", "global"),
        (2049, "{budget=65536}", "global"),
        (2048, "{budget=8191}", "global"),
        (16384, "{as_written=true}", "constant"),
        (16385, "{as_written=true}", "global"),
    ],
)
def test_only_what_the_constant_cache_holds_is_moved(length, options, space):
    module, _ = rewritten(kernel_text("0", length=length), f"const-promote{options}")
    assert binding(module, "m").space.data == space


def test_constants_that_are_there_share_the_cache():
    there = '%old = vyre.binding "old" slot 2 constant read_only : memref<2000xf32>\n%n ='
    _, said = rewritten(kernel_text("0", length=64).replace("%n =", there), "const-promote")
    assert "256 bytes do not fit in the 192 left of a constant cache of 8192" in said


def test_of_very_many_buffers_only_those_that_lose_most_are_tried(monkeypatch):
    strides = {"a": 2, "b": 32, "c": 4, "d": 16}
    body = "".join(
        f"""
  %{name} = vyre.binding "{name}" slot {stride} global read_only : memref<1024xui32>
  %by_{name} = vyre.const {stride} : ui32
  %at_{name} = vyre.mul %t, %by_{name} : ui32
  vyre.for %i = %zero to %many step %one {{
    %row = vyre.and %i, %one : ui32
    %at = vyre.add %at_{name}, %row : ui32
    %x = vyre.load %{name}[%at] : ui32
    vyre.store %x, %dst[%t] : ui32
  }}"""
        for name, stride in strides.items()
    )
    text = f"""vyre.kernel @k workgroup [32, 1, 1] {{
  %dst = vyre.binding "dst" slot 0 global write_only : memref<32xui32>
  %zero = vyre.const 0 : ui32
  %one = vyre.const 1 : ui32
  %many = vyre.const 40 : ui32
  %t = vyre.local_id x{body}
}}"""
    whole = {each.binding.label.data: each for each in plan_tiles(facts_of(text))}
    monkeypatch.setattr("vyreir.transforms.shared_promote.plan._MOST_TRIED", 2)
    cut = {each.binding.label.data: each for each in plan_tiles(facts_of(text))}
    assert [name for name, plan in cut.items() if "tried only" in (plan.reason or "")] == ["a", "c"]
    for name in "bd":
        assert cut[name].tiles[0].trade.weighted == whole[name].tiles[0].trade.weighted

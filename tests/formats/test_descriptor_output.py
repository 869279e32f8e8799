"""Descriptors out: they obey the format's rules, and mean what the kernel meant."""

import json
from itertools import product

import numpy as np
import pytest
from xdsl.dialects.builtin import UnitAttr

from helpers.conversions import (
    SM_90,
    assert_same_outputs,
    outputs,
    read,
    read_case,
    recorded,
    refusal,
    write,
)
from helpers.running import wrapped
from helpers.support import (
    EXAMPLES,
    REAL_KERNELS,
)
from oracles.descriptor_reference import run_descriptor
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.signatures import ELEMENTWISE
from vyreir.execution.launch import prepare_launch
from vyreir.execution.outcomes import Trapped
from vyreir.formats.descriptor.writer import caveats
from vyreir.formats.descriptor.writer.elementwise import SPELLINGS
from vyreir.hardware.targets import TARGETS

EDGES = np.array([0, 1, 2, 7, 32, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 2, 2**32 - 1], np.uint32)


def check_scoping(body, visible, defined):
    """Ids ascend, and each use names an earlier op of the same body or of one around it."""
    visible = set(visible)
    assert list(body) == ["ops", "child_bodies", "literals"]
    for position, op in enumerate(body["ops"]):
        kind = op["kind"] if isinstance(op["kind"], str) else next(iter(op["kind"]))
        values, children = op["operands"], []
        if kind.startswith(("Load", "Store", "Atomic", "Literal", "BufferLength")) or kind.endswith(
            "Id"
        ):
            values = values[1:]
        elif kind.startswith("Structured"):
            first = 2 if kind.endswith("Loop") else 1
            values, children = values[:first], values[first:]
        assert visible.issuperset(values) and (kind != "LoopIndex" or position == 0)
        for child in children:
            check_scoping(body["child_bodies"][child], visible, defined)
        if op["result"] is not None:
            assert op["result"] > defined[-1]
            defined.append(op["result"])
            visible.add(op["result"])


def exported(module):
    text = write(module, "descriptor")
    made = json.loads(text)
    check_scoping(made["body"], (), [-1])
    for slot in made["bindings"]["slots"]:
        assert (slot["slot"] >= 1 << 24) == (slot["memory_class"] in ("Shared", "Scratch"))
    return text


@pytest.mark.corpus
@pytest.mark.parametrize("path", REAL_KERNELS)
def test_real_kernels_come_back_the_same(path):
    module, launch, _ = recorded(path)
    text = exported(module)
    original = json.loads(path.read_text())
    assert all(json.loads(text)[key] == original[key] for key in ("id", "bindings", "dispatch"))
    assert_same_outputs(module, read("back.json", text), launch)


@pytest.mark.parametrize("name", ["transpose_vec4", "particles", "matmul", "histogram", "scan"])
def test_vectors_and_loop_steps_are_lowered(name):
    module = read("k.vyre", (EXAMPLES / f"{name}.vyre").read_text())
    only_kernel(module).flush_subnormals = UnitAttr()
    assert_same_outputs(module, read("back.json", exported(module)))


def assert_upstream_agrees(type, lines):
    """`lines` make %r from %a and %b, for every pair of edge values."""
    a, b = np.array(list(product(EDGES, EDGES))).view(np.int32 if type == "si32" else np.uint32).T
    text = f"""
      %as = vyre.binding "a" slot 0 global read_write : memref<{len(a)}x{type}>
      %bs = vyre.binding "b" slot 1 global read_only : memref<{len(a)}x{type}>
      %t = vyre.local_id x
      %a = vyre.load %as[%t] : {type}
      %b = vyre.load %bs[%t] : {type}
      {lines}
      vyre.store %r, %as[%t] : {type}"""
    module = read("k.vyre", wrapped(text, threads=len(a)))
    kernel = only_kernel(module)
    expected = outputs(kernel, prepare_launch(kernel, SM_90, {"a": a, "b": b}))["a"].tolist()
    assert (
        run_descriptor(json.loads(exported(module)), {"a": a.tolist(), "b": b.tolist()})["a"]
        == expected
    )


@pytest.mark.parametrize("type", ["ui32", "si32"])
@pytest.mark.parametrize(
    "kind", [k for k, row in ELEMENTWISE.items() if "signed" in row.domain.kinds]
)
def test_integer_ops_follow_upstreams_rules(kind, type):
    operands = ", ".join(["%a", "%b"][: ELEMENTWISE[kind].arity])
    assert_upstream_agrees(type, f"%r = vyre.{kind} {operands} : {type}")


def test_the_table_has_a_spelling_of_every_op():
    assert SPELLINGS.keys() <= ELEMENTWISE.keys()
    lacking = [f"vyre.{kind}" for kind in ELEMENTWISE if kind not in SPELLINGS]
    table = "SPELLINGS in vyreir/formats/descriptor/writer/elementwise.py"
    assert not lacking, f"{table} lacks {lacking}"


@pytest.mark.parametrize("op", ["and", "or", "xor", "cmp lt,", "cmp eq,"])
def test_ops_on_i1(op):
    lines = f"""%p = vyre.cast %a : ui32 to i1
      %q = vyre.cast %b : ui32 to i1
      %n = vyre.not %q : i1
      %s = vyre.{op} %p, %n : i1
      %r = vyre.cast %s : i1 to ui32"""
    assert_upstream_agrees("ui32", lines)


@pytest.mark.parametrize("type", ["ui32", "si32"])
def test_a_stepped_loop_never_wraps_and_swaps_its_values(type):
    lines = f"""%step = vyre.const 1000000007 : {type}
      %r, %s = vyre.for %i = %a to %b step %step iter_args(%x = %a, %y = %b) -> ({type}, {type}) {{
        %z = vyre.add %x, %i : {type}
        vyre.yield %y, %z : {type}, {type}
      }}"""
    assert_upstream_agrees(type, lines)


def test_private_memory_stays_each_threads_own():
    lines = """%own = vyre.binding "own" slot 2 private read_write : memref<3xui32>
      %one = vyre.const 1 : ui32
      vyre.store %t, %own[%a] : ui32
      %r = vyre.load %own[%b] : ui32"""
    assert_upstream_agrees("ui32", lines)


@pytest.mark.parametrize(
    "value", ["0x7F800000", "0xFF800000", "0x7FC00000", "-0.0", "0.1", "3.4028235e+38"]
)
def test_float_literals(value):
    text = f"""%out = vyre.binding "out" slot 0 global write_only : memref<1xf32>
      %t = vyre.local_id x
      %v = vyre.const {value} : f32
      vyre.store %v, %out[%t] : f32"""
    module = read("k.vyre", wrapped(text, threads=1, attributes="flush_subnormals"))
    assert_same_outputs(module, read("back.json", exported(module)))
    # vyre-lower reads no null, and only its later releases read a string.
    literals = json.loads(exported(module))["body"]["literals"]
    assert literals and all(type(each["F32"]) is float for each in literals)


def test_float_arithmetic_is_written_only_if_it_may_flush():
    module = read_case("defaults/halve.vyre")
    message, advice = refusal(write, module, "descriptor").split("\n")
    assert "halve.vyre:6:8: error: a descriptor cannot hold this 'vyre.mul'" in message
    assert advice.startswith("help: ") and "flush_subnormals" in advice
    only_kernel(module).flush_subnormals = UnitAttr()
    assert_same_outputs(module, read("back.json", exported(module)))


def test_floats_that_are_only_moved_keep_every_bit():
    text = """%a = vyre.binding "a" slot 0 global read_only : memref<3xf32>
      %b = vyre.binding "b" slot 1 global write_only : memref<3xf32>
      %t = vyre.local_id x
      %v = vyre.load %a[%t] : f32
      %tiny = vyre.const 0x00000002 : f32
      %later = vyre.cast %t : ui32 to i1
      %r = vyre.select %later, %v, %tiny : f32
      vyre.store %r, %b[%t] : f32"""
    made = json.loads(exported(read("k.vyre", wrapped(text, threads=3))))
    assert [each["element_type"] for each in made["bindings"]["slots"]] == ["U32", "U32"]
    assert run_descriptor(made, {"a": [0, 1, 0xFFC01234]})["b"] == [2, 1, 0xFFC01234]


def test_a_table_is_filled_before_any_thread_returns():
    text = """%out = vyre.binding "out" slot 0 global write_only : memref<6xf32>
      %t = vyre.local_id x %later = vyre.cast %t : ui32 to i1
      vyre.if %later { } else { vyre.return }
      %w = vyre.binding "w" slot 1 constant read_only
        {initial_values = array<f32: 9.0, 1.0, 0x00000001, -0.0>} : memref<5xf32>
      %v = vyre.load %w[%t] : f32
      vyre.store %v, %out[%t] : f32"""
    made = json.loads(exported(read("k.vyre", wrapped(text, threads=6))))
    assert run_descriptor(made, {"out": [7] * 6})["out"] == [7, 0x3F800000, 1, 2**31, 0, 0]


def test_an_intrinsic_is_its_value_and_a_hint_is_dropped():
    lines = """%again = vyre.load %bs[%t] {cache_hint = "cg"} : ui32
      %sum = vyre.add %a, %again : ui32
      %r = vyre.intrinsic "sum"(%a, %b) as %sum : ui32"""
    assert_upstream_agrees("ui32", lines)


@pytest.mark.parametrize(("end", "trips"), [(2**32 - 4, 3), (2**32 - 1, None)])
def test_a_counter_that_wraps_traps(end, trips):
    text = f"""%out = vyre.binding "out" slot 0 global write_only : memref<1xui32>
      %t = vyre.local_id x %c1 = vyre.const 1 : ui32 %c4 = vyre.const 4 : ui32
      %from = vyre.const {2**32 - 16} : ui32 %to = vyre.const {end} : ui32
      %n = vyre.for %i = %from to %to step %c4 iter_args(%k = %t) -> (ui32) {{
        %more = vyre.add %k, %c1 : ui32
        vyre.yield %more : ui32
      }} {{overflow = "wraps"}}
      vyre.store %n, %out[%t] : ui32"""
    kernel = only_kernel(read("back.json", exported(read("k.vyre", wrapped(text, threads=1)))))
    if trips:
        assert outputs(kernel, prepare_launch(kernel, SM_90))["out"] == trips
    else:
        with pytest.raises(Trapped, match="counter wraps"):
            outputs(kernel, prepare_launch(kernel, SM_90))


def test_a_changed_interface_is_pointed_out():
    module = read("k.vyre", (EXAMPLES / "transpose_naive.vyre").read_text())
    assert json.loads(exported(module))["bindings"]["slots"][-1]["memory_class"] == "Uniform"
    source, _, parameter = caveats(module)
    assert "U32 with the same bytes" in source.message and "'n'" in parameter.message
    assert caveats(read("back.json", exported(module))) == []


@pytest.mark.parametrize(("rights", "warnings"), [("read_write", 1), ("read_only", 0)])
def test_bindings_that_may_share_written_memory_are_pointed_out(rights, warnings):
    text = f"""%a = vyre.binding "a" slot 0 global read_only {{may_alias}} : memref<32xui32>
      %b = vyre.binding "b" slot 1 global {rights} {{may_alias}} : memref<32xui32>
      %t = vyre.local_id x %0 = vyre.load %a[%t] : ui32 %1 = vyre.load %b[%t] : ui32"""
    found = [each.message for each in caveats(read("k.vyre", wrapped(text)))]
    said = "'a' and 'b' may be the same memory, but a descriptor's buffers are distinct"
    assert found == [said] * warnings


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%x = vyre.cast %t : ui32 to ui64", "'vyre.cast': it has no ui64 values"),
        ("%x = vyre.bitcast %t : ui32 to f32", "'vyre.bitcast': it has no bit cast"),
        ("%x = vyre.load %buf[%t] : ui32", "'vyre.load': it cannot access a buffer of f32 as ui32"),
        ("%x = vyre.atomic add, %f, %buf[%t] : f32", "'vyre.atomic': its atomics act on unsigned"),
        ("%x = vyre.rem %f, %f : f32", "'vyre.rem': it has no such op on f32"),
        ("%x = vyre.erf %f : f32", "'vyre.erf': it has no such op on f32"),
        ("%x = vyre.num_workgroups x", "'vyre.num_workgroups': it has no such op"),
        ("vyre.barrier subgroup", "'vyre.barrier': it has no barrier for one subgroup"),
        ("vyre.fence", "'vyre.fence': it has no such op"),
        ('vyre.print "here"', "'vyre.print': it has no such op"),
        ("%x = vyre.load %buf[%t] {volatile} : f32", "'vyre.load': it has no volatile accesses"),
        ('%x = vyre.load %buf[%t] {cache_hint = "cv"} : f32', "'vyre.load': it has no volatile"),
        ("%x = vyre.atomic inc, %t, %buf[%t] : ui32", "'vyre.atomic': it has no atomic inc"),
        (
            '%x = vyre.atomic or, %t, %buf[%t] {memory_scope = "system"} : ui32',
            "'vyre.atomic': its atomics have no system scope",
        ),
        (
            '%w = vyre.binding "w" slot 1 global read_write {initial_values = array<ui32: 1>}'
            " : memref<1xui32> vyre.store %t, %w[%t] : ui32",
            "'vyre.binding': it has no place for the initial values of 'w', which is written",
        ),
        (
            '%s = vyre.binding "s" slot 1 shared read_write : memref<32xf32> '
            "vyre.store %f, %s[%t] : f32 vyre.barrier grid %x = vyre.load %s[%t] : f32",
            "'vyre.barrier': its barrier across the grid may lose what 's' holds",
        ),
        (
            "vyre.loop { %p = vyre.const false : i1 vyre.yield %p : i1 }",
            "'vyre.loop': its loops all have bounds",
        ),
    ],
)
def test_the_rest_is_refused_by_name_and_line(line, message):
    text = f"""%buf = vyre.binding "buf" slot 0 global read_write : memref<4xf32>
      %t = vyre.local_id x
      %f = vyre.const 1.0 : f32
      {line}"""
    found = refusal(
        write, read("k.vyre", wrapped(text, attributes="flush_subnormals")), "descriptor"
    )
    assert found.startswith("k.vyre:5:") and f"a descriptor cannot hold this {message}" in found


def test_subgroups_of_another_size_are_refused():
    wide = next(target for target in TARGETS.values() if target.lanes == 64)
    module = read("k.vyre", wrapped("%l = vyre.lane_id"))
    assert "32 lanes, not 64" in refusal(write, module, "descriptor", wide)

"""MLIR in: finding mlir-opt, launches, locations, collective ops, and bad input."""

import random
import re

import numpy as np
import pytest

from helpers.conversions import SM_90, assert_same_outputs, outputs, read, read_case, refusal, write
from helpers.mlir_text import SHARED, function, in_generic_form, kernel_of, module_of
from helpers.support import EXAMPLES, ROOT, command, program
from vyreir.analysis.ranges import Ranges
from vyreir.diagnostics import VyreError
from vyreir.diagnostics.limits import TOO_MANY_OPS
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of, only_kernel, walk
from vyreir.execution.interpreter import run
from vyreir.execution.launch import prepare_launch
from vyreir.formats.mlir.parsing import mlir_opt
from vyreir.formats.options import NoKernelError
from vyreir.syntax.printer import print_module

ZERO_STEP = "%z = arith.constant 0 : index scf.for %i = %z to %t step %z {}"
EXAMPLE = EXAMPLES / "transpose.mlir"


@pytest.fixture
def without_mlir_opt(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(mlir_opt.SETTING, raising=False)
    monkeypatch.setattr(mlir_opt, "LLVM_FOLDERS", str(tmp_path / "llvm-*" / "bin"))


def test_without_mlir_opt_custom_syntax_says_what_to_run(without_mlir_opt):
    found = refusal(read, "my file.mlir", EXAMPLE.read_text())
    assert found.startswith("my file.mlir:6:3: error: reading MLIR's custom syntax needs mlir-opt")
    assert "mlir-opt --mlir-print-op-generic --mlir-print-debuginfo 'my file.mlir' -o" in found


@pytest.mark.parametrize(
    "flags",
    [(), ("--mlir-print-debuginfo",), ("--mlir-print-debuginfo", "--mlir-print-local-scope")],
)
@pytest.mark.parametrize("spelling", ["#gpu<dim ", "#gpu.dim<"])
def test_generic_form_needs_no_program(flags, spelling, request):
    program("mlir-opt")
    expected = read("k.mlir", EXAMPLE.read_text())
    text = in_generic_form(EXAMPLE.read_text(), *flags).replace("#gpu<dim ", spelling)
    request.getfixturevalue("without_mlir_opt")
    module = read("generic.mlir", text)
    load = next(op for op in walk(module) if isinstance(op, ops.LoadOp))
    file, line, _ = location_of(load)
    assert "memref.load" in (EXAMPLE.read_text() if flags else text).splitlines()[line - 1]
    assert file == ("<stdin>" if flags else "generic.mlir")
    assert [op.name for op in walk(module)] == [op.name for op in walk(expected)]


@pytest.mark.parametrize(
    ("present", "wanted"),
    [
        (["mlir-opt", "mlir-opt-30"], "mlir-opt"),
        (["mlir-opt-9", "mlir-opt-21", "mlir-opt-helper"], "mlir-opt-21"),
        (["mlir-opt-19", "llvm-22/bin/mlir-opt"], "llvm-22/bin/mlir-opt"),
    ],
)
def test_finding_mlir_opt(without_mlir_opt, tmp_path, monkeypatch, present, wanted):
    for name in present:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    assert mlir_opt.find() == str(tmp_path / wanted)
    monkeypatch.setenv(mlir_opt.SETTING, str(tmp_path / present[-1]))
    assert mlir_opt.find() == str(tmp_path / present[-1])
    monkeypatch.setenv(mlir_opt.SETTING, "absent")
    assert "VYRE_MLIR_OPT names 'absent'" in refusal(mlir_opt.find)


def test_an_op_whose_loc_names_no_line_is_placed_in_the_text():
    text = module_of(
        function("%v = memref.load %a[%t] : memref<32xf32> loc(unknown)", "%a: memref<32xf32>")
    )
    (load,) = (
        op for op in walk(read("k.mlir", text.replace("\n", "\r\n"))) if isinstance(op, ops.LoadOp)
    )
    assert (location_of(load), load.result.name_hint) == (("k.mlir", 3, 6), "v")


def test_an_inline_launch_gives_sizes_names_and_typical_values():
    program("mlir-opt")
    text = """func.func @main(%scale: f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %fixed = memref.alloc() : memref<48x5xf32>
      %data = memref.cast %fixed : memref<48x5xf32> to memref<?x?xf32>
      %rows = memref.dim %data, %c0 : memref<?x?xf32>
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c3, %gy = %c1, %gz = %c1)
                 threads(%tx, %ty, %tz) in (%sx = %rows, %sy = %c1, %sz = %c1) {
        memref.store %scale, %data[%tx, %bx] : memref<?x?xf32>
        gpu.terminator
      }
      return
    }"""
    kernel = only_kernel(read("k.mlir", text))
    assert (kernel.workgroup_size, kernel.grid_size) == ((48, 1, 1), (3, 1, 1))
    assert [(p.label.data, p.typical) for p in kernel.params] == [("scale", None), ("data_dim1", 5)]
    assert [binding.label.data for binding in kernel.bindings] == ["data"]


def test_the_memory_of_a_launch_keeps_its_names():
    program("mlir-opt")
    text = """func.func @main() {
      %c1 = arith.constant 1 : index
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
                 threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1)
                 workgroup(%left : memref<8xf32, 3>, // not %old
                           %7 : memref<8xf32, 3>, %right : memref<8xf32, 3>)
                 private(%own : memref<2xf32, 5>) {
        gpu.terminator
      }
      return
    }"""
    kernel = only_kernel(read("k.mlir", text))
    assert [each.label.data for each in kernel.bindings] == ["left", "shared1", "right", "own"]


@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)])
def test_a_launch_is_known_for_mlir_in_a_pipe(flags):
    text = command("mlir-opt", *flags, ROOT / "tests/data/cases/mlir/launch.mlir").stdout
    kernel = only_kernel(read("<stdin>", text))
    (found,) = outputs(kernel, prepare_launch(kernel, SM_90)).values()
    assert found.tolist() == list(range(32))


def test_the_workgroup_size_is_asked_for():
    text = module_of(function("", threads=None))
    assert (
        "k.mlir:2:1: error: the workgroup size of 'k' is not known\nhelp: give it with --block"
        in refusal(read, "k.mlir", text)
    )
    assert only_kernel(read("k.mlir", text, block=(8, 2, 1))).threads == 16


def test_memrefs_may_alias_and_be_unaligned_until_the_kernel_says_otherwise():
    arguments = "%a: memref<8xf32>, %b: memref<8xf32> {llvm.noalias}"
    a, b = kernel_of("%c = memref.assume_alignment %b, 64 : memref<8xf32>", arguments).bindings
    assert (a.may_alias is not None, a.alignment, b.may_alias, b.alignment) == (True, 4, None, 16)


@pytest.mark.parametrize(("factor", "widths"), [(8, [4, 4]), (2, [2] * 4), (3, [1] * 8)])
def test_a_vector_load_is_as_wide_as_its_index_is_aligned(factor, widths):
    body = f"""%i = affine.apply affine_map<(t) -> (t * {factor})>(%t)
      %v = vector.load %a[%i] : memref<?xf32>, vector<8xf32>"""
    assert [
        op.span for op in walk(kernel_of(body, "%a: memref<?xf32>")) if isinstance(op, ops.LoadOp)
    ] == widths


def test_workgroup_memory_in_every_form():
    body = f"""%alloc = memref.alloc() : memref<4x8xf32, {SHARED}>
      %g = memref.get_global @global : memref<16xi8, 3>
      %bytes = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
      %c16 = arith.constant 16 : index
      %view = memref.view %bytes[%c16][] : memref<?xi8, {SHARED}> to memref<32xf32, {SHARED}>
      %v = memref.load %view[%t] : memref<32xf32, {SHARED}>"""
    text = module_of("memref.global @global : memref<16xi8, 3> = uninitialized", function(body))
    kernel = only_kernel(read("k.mlir", text, shared_bytes=144))
    found = [(b.label.data, b.space.data, b.buffer.bytes) for b in kernel.bindings]
    assert found == [("alloc", "shared", 128), ("global", "shared", 16), ("bytes", "shared", 144)]
    (access,) = kernel.bindings[-1].accesses
    assert Ranges(kernel).of(access.index)[:2] == (16, 140) and access.span == 4


def test_a_global_keeps_its_initial_value():
    program("mlir-opt")
    module = read_case("defaults/global_init.mlir")
    written = write(module, "mlir")
    assert "memref.global constant @weights : memref<4xi32> = dense<[1, 2, 3, 4]>" in written
    descriptor = read("back.json", write(module, "descriptor"))
    for kernel in map(only_kernel, (module, read("back.mlir", written), descriptor)):
        assert outputs(kernel, prepare_launch(kernel, SM_90))["out"].tolist() == [1, 2, 3, 4]


RESOURCE = '{-# dialect_resources: { builtin: { blob: "0x020000000500FFFF" } } #-}'


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        ("2x2xf16", "dense<[[1.5, -2.0], [0.0, 0x7C00]]>", [1.5, -2.0, 0.0, np.inf]),
        ("3xi8", "dense<-7>", [-7] * 3),
        ("200xi16", f"dense<{list(range(1, 201))}>", list(range(1, 201))),
        ("120xi1", f"dense<{str([False, True, True] * 40).lower()}>", [0, 1, 1] * 40),
        ("2xindex", "dense<[3, 256]>", [3, 256]),
        ("2xi16", "dense_resource<blob>", [5, -1]),
        ("4xf32", "dense<0.0>", []),
    ],
    ids=range(7),
)
def test_initial_values_in_every_spelling(type, value, expected):
    table = f"memref.global @table : memref<{type}> = {value}"
    text = module_of(table, function(f"%g = memref.get_global @table : memref<{type}>"))
    module = read("k.mlir", text + RESOURCE * ("blob" in value))
    for each in (module, read("back.mlir", write(module, "mlir"))):
        assert only_kernel(each).bindings[0].initial == expected


def test_a_gather_counts_by_the_innermost_stride():
    program("mlir-opt")
    kernel = only_kernel(read_case("meaning/gather.mlir"))
    launch = prepare_launch(kernel, SM_90, {"a": np.arange(7, dtype=np.int32)})
    assert outputs(kernel, launch)["out"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (
            "%g = memref.get_global @tile : memref<2xi32, 3>",
            "shared memory can only start as zeros",
        ),
        ('gpu.printf "%s", %t : index', "this 'gpu.printf' is left out"),
        (
            """%v = arith.index_cast %t : index to i32
            %p = arith.trunci %v : i32 to i1
            scf.if %p { %r = gpu.all_reduce add %v {} : (i32) -> i32 }""",
            "every thread is taken to reach this 'gpu.all_reduce'",
        ),
    ],
    ids=range(3),
)
def test_what_must_be_assumed_is_read_as_a_guess_and_not_written(body, why):
    tile = "memref.global @tile : memref<2xi32, 3> = dense<1>"
    module = read("k.mlir", module_of(tile, function(body)))
    for format in ("mlir", "descriptor", "wgsl"):
        assert re.search(f"rests on a guess: .*{why}", refusal(write, module, format))


def test_printf_gives_each_value_the_type_that_its_conversion_reads():
    body = """%v = arith.constant -1 : i8
      gpu.printf "%d %lu", %v, %t : i8, index"""
    (op,) = (op for op in walk(kernel_of(body)) if isinstance(op, ops.PrintOp))
    assert (op.format.data, [str(each) for each in op.operand_types]) == (
        "%d %lu",
        ["si32", "ui64"],
    )


LANE = np.arange(64) % 32
VALUES = (np.arange(64, dtype=np.int32) * 37 % 23) - 9


def by_groups(size, reduce):
    return np.repeat(reduce(VALUES.reshape(-1, size), axis=1), size)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (", %ok = gpu.shuffle xor %v, %c3, %c32 : i32", VALUES[np.arange(64) ^ 3]),
        (
            ", %ok = gpu.shuffle down %v, %c3, %c32 : i32",
            np.where(LANE < 29, np.roll(VALUES, -3), VALUES),
        ),
        (
            ", %ok = gpu.shuffle up %v, %c3, %c32 : i32",
            np.where(LANE > 2, np.roll(VALUES, 3), VALUES),
        ),
        (", %ok = gpu.shuffle idx %v, %c3, %c32 : i32", np.repeat(VALUES[3::32], 32)),
        ("= gpu.subgroup_broadcast %v, first_active_lane : i32", np.repeat(VALUES[::32], 32)),
        ("= gpu.subgroup_reduce minsi %v : (i32) -> i32", by_groups(32, np.min)),
        ("= gpu.subgroup_reduce add %v cluster(size = 4) : (i32) -> i32", by_groups(4, np.sum)),
        ("= gpu.all_reduce maxsi %v uniform {} : (i32) -> i32", by_groups(64, np.max)),
        (
            """= gpu.all_reduce %v uniform { ^bb0(%x: i32, %y: i32):
              %z = arith.addi %x, %y : i32
              gpu.yield %z : i32 } : (i32) -> i32""",
            by_groups(64, np.sum),
        ),
    ],
    ids=range(9),
)
def test_collective_ops(op, expected):
    body = f"""%c3 = arith.constant 3 : i32
      %c32 = arith.constant 32 : i32
      %v = memref.load %data[%t] : memref<64xi32>
      %r {op}
      memref.store %r, %data[%t] : memref<64xi32>"""
    kernel = kernel_of(body, "%data: memref<64xi32>", threads=64)
    result = run(kernel, prepare_launch(kernel, SM_90, {"data": VALUES}), SM_90)
    assert result.outputs["data"].tolist() == expected.tolist() and not result.findings


@pytest.mark.parametrize("kind", ["add", "mul"])
def test_a_reduction_of_i1_wraps(kind):
    body = f"""%v = memref.load %data[%t] : memref<3xi1>
      %r = gpu.subgroup_reduce {kind} %v : (i1) -> i1
      memref.store %r, %data[%t] : memref<3xi1>"""
    kernel = kernel_of(body, "%data: memref<3xi1>", threads=3)
    launch = prepare_launch(kernel, SM_90, {"data": np.array([True, True, False])})
    assert not outputs(kernel, launch)["data"].any()


@pytest.mark.parametrize("threads", [7, 8])
def test_a_cluster_reduces_the_lanes_that_are_there(threads):
    body = """%c7 = arith.constant 7 : index %spare = arith.cmpi eq, %t, %c7 : index
      scf.if %spare { nvvm.exit }
      %v = memref.load %data[%t] : memref<7xi32>
      %r = gpu.subgroup_reduce mul %v cluster(size = 4) : (i32) -> i32
      memref.store %r, %data[%t] : memref<7xi32>"""
    kernel = kernel_of(body, "%data: memref<7xi32>", threads=threads)
    launch = prepare_launch(kernel, SM_90, {"data": np.arange(1, 8, dtype=np.int32)})
    assert outputs(kernel, launch)["data"].tolist() == [24] * 4 + [210] * 3


def test_irees_bindings_and_workgroup_size(without_mlir_opt):
    type = "memref<8x4xi32, strided<[4, 1], offset: 2>, #hal.descriptor_type<storage_buffer>>"
    text = f"""module {{ "func.func"() <{{function_type = () -> (), sym_name = "k"}}> ({{
      %c8 = "arith.constant"() <{{value = 8 : index}}> : () -> index
      %n = "hal.interface.constant.load"() <{{ordinal = 0 : index}}> : () -> i32
      %out = "hal.interface.binding.subspan"(%c8) <{{binding = 1 : index,
        operandSegmentSizes = array<i32: 1, 0>}}> : (index) -> {type}
      %w = "hal.interface.workgroup.id"() <{{dimension = 0 : index}}> : () -> index
      %t = "gpu.thread_id"() <{{dimension = #gpu.dim<x>}}> : () -> index
      "memref.store"(%n, %out, %w, %t) : (i32, {type}, index, index) -> ()
      "func.return"() : () -> ()
    }}) {{translation_info = #iree_codegen.translation_info<workgroup_size = [3]>}} : () -> () }}"""
    kernel = only_kernel(read("k.mlir", text, args={"constant0": "7"}, grid=(2, 1, 1)))
    found = outputs(kernel, prepare_launch(kernel, SM_90))["binding1"]
    assert found.tolist() == [0, 0, 7, 7, 7, 0, 7, 7, 7]


def test_irees_dispatch_gives_the_launch_and_its_buffer_casts_check_bounds():
    fat = "memref<8xi32, #amdgpu.address_space<fat_raw_buffer>>"
    text = f""""func.func"() <{{function_type = (memref<8xi32>, i32) -> (), sym_name = "k"}}> ({{
      ^bb0(%out: memref<8xi32>, %n: i32):
      %t = "gpu.thread_id"() <{{dimension = #gpu.dim<x>}}> : () -> index
      %fat = "amdgpu.fat_raw_buffer_cast"(%out) <{{boundsCheck = true, resetOffset,
        operandSegmentSizes = array<i32: 1, 0, 0>}}> : (memref<8xi32>) -> {fat}
      "memref.store"(%n, %fat, %t) : (i32, {fat}, index) -> ()
    }}) : () -> ()
    "iree_codegen.dispatch_config"() <{{function_ref = @k, workgroup_size = array<i64: 16, 2>}}> ({{
      %0 = "arith.constant"() <{{value = 7 : index}}> : () -> index
      %1 = "arith.constant"() <{{value = 1 : index}}> : () -> index
      "iree_codegen.yield"(%0, %1, %1) : (index, index, index) -> ()
    }}) : () -> ()"""
    kernel = only_kernel(read("k.mlir", text, args={"n": "5"}))
    assert (kernel.workgroup_size, kernel.grid_size) == ((16, 2, 1), (7, 1, 1))
    assert outputs(kernel, prepare_launch(kernel, SM_90))["out"].tolist() == [5] * 8
    assert "in_bounds" not in kernel.attributes


@pytest.mark.parametrize(("target", "is_guess"), [("gfx942", False), ("sm_90", True)])
def test_irees_subgroup_size_must_be_the_targets(target, is_guess):
    text = """"func.func"() <{function_type = (memref<64xindex>) -> (), sym_name = "k"}> ({
      ^bb0(%out: memref<64xindex>):
      %t = "gpu.thread_id"() <{dimension = #gpu.dim<x>}> : () -> index
      %lane = "gpu.lane_id"() : () -> index
      "memref.store"(%lane, %out, %t) : (index, memref<64xindex>, index) -> ()
    }) {translation_info = #iree_codegen.translation_info<workgroup_size = [64] subgroup_size = 64>}
    : () -> ()"""
    assert ("vyre.guess" in print_module(read("k.mlir", text, target=target))) == is_guess


def generic_kernel(body):
    return f"""module {{ "gpu.func"() <{{function_type = (memref<4xi1>) -> ()}}> ({{
      ^bb0(%out: memref<4xi1>):
      %p = "arith.constant"() <{{value = true}}> : () -> i1
      %v = "vector.broadcast"(%p) : (i1) -> vector<2xi1>
      {body}
    }}) {{gpu.kernel, known_block_size = array<i32: 1, 1, 1>}} : () -> () }}"""


def test_an_indented_split_marker_is_only_a_comment():
    assert len(kernels(read("k.mlir", generic_kernel("// -----")))) == 1


def test_a_cluster_wider_than_any_targets_subgroup_is_refused():
    options = "cluster_size = 128 : i32, op = #gpu<all_reduce_op or>"
    text = generic_kernel(f'%r = "gpu.subgroup_reduce"(%p) <{{{options}}}> : (i1) -> i1')
    assert "its cluster does not fit a subgroup" in refusal(read, "k.mlir", text)


def test_vector_ops_are_counted_by_element_before_any_is_imported():
    type = "vector<1024xi32>"
    square = f'%v{{}} = "arith.muli"(%v, %v) : ({type}, {type}) -> {type}\n'
    # %v has another type, so importing even the first of these would be another error.
    with pytest.raises(VyreError, match=TOO_MANY_OPS):
        read("k.mlir", generic_kernel("".join(map(square.format, range(1000)))))


def test_an_iree_constant_is_read_inside_a_region_and_again_after_it():
    use = """%n = "hal.interface.constant.load"() <{ordinal = 0 : index}> : () -> index
      "memref.store"(%p, %out, %n) : (i1, memref<4xi1>, index) -> ()"""
    text = generic_kernel(f'"scf.if"(%p) ({{ {use} }}, {{ }}) : (i1) -> ()\n{use}')
    kernel = only_kernel(read("k.mlir", text))
    assert len(kernel.params) == 1 and len(kernel.bindings[0].accesses) == 2


@pytest.mark.parametrize(
    "op",
    [
        '"arith.andi"(%p) : (i1) -> i1',
        '"memref.load"() : () -> i1',
        '"vector.multi_reduction"(%v, %p) <{reduction_dims = array<i64: 99999999999>}>'
        " : (vector<2xi1>, i1) -> i1",
    ],
)
def test_a_malformed_op_is_refused_in_our_words(op):
    found = refusal(read, "k.mlir", generic_kernel(f"%r = {op}"))
    assert found.startswith("k.mlir:5:12: error: cannot read") and found.endswith("fit together")


def test_a_constant_with_too_many_elements_is_refused():
    op = '%r = "arith.constant"() <{value = dense<[1, 2, 3]> : vector<2xi8>}> : () -> vector<2xi8>'
    assert refusal(read, "k.mlir", generic_kernel(op)).endswith("it needs 2 elements")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ZERO_STEP, "3:31: error: cannot read 'scf.for': its step must be positive"),
        ('"my.jump"()[^next] : () -> () ^next:', "3:1: error: cannot read 'my.jump': it ends a"),
        ("%v = arith.addi %t, %nope : index", "3:21: error: mlir-opt: use of undeclared SSA value"),
        ("scf.execute_region { " * 120, "error: nesting is deeper than the limit of 100 levels"),
    ],
    ids=range(4),
)
def test_refusals_name_the_op_and_the_line(line, message):
    assert message in refusal(read, "k.mlir", module_of(function(line)))


def test_the_deepest_nesting_is_read():
    body = "%p = arith.constant true " + "scf.if %p { " * 100 + "gpu.barrier" + " }" * 100
    assert sum(isinstance(op, ops.IfOp) for op in walk(kernel_of(body))) == 100


def test_calls_that_fan_out_are_refused_before_they_are_inlined():
    calls = "func.call @f{0}() : () -> () " * 2
    chain = [f"func.func @f{n}() {{ {calls.format(n + 1)} return }}" for n in range(40)]
    text = module_of(function(calls.format(0)), *chain, "func.func @f40() { return }")
    assert "k.mlir:3:1: error: cannot read 'func.call': the input has more" in refusal(
        read, "k.mlir", text
    )


def test_one_refused_kernel_leaves_the_others():
    bad, heard = function(ZERO_STEP, name="bad"), []
    text = module_of(function(""), bad) + "// -----\n" + module_of(function("", name="last"))
    assert [k.sym_name.data for k in kernels(read("k.mlir", text, heard.append))] == ["k", "last"]
    assert [(each.severity, each.location.line) for each in heard] == [("error", 6)]
    assert location_of(only_kernel(read("k.mlir", text, kernel="last"))).line == 11


def test_a_kernel_that_is_not_there_is_missed_before_the_others_are_refused():
    with pytest.raises(NoKernelError, match="unknown kernel 'other'\nhelp: the kernels are kernel"):
        read("k.mlir", generic_kernel('"gpu.printf"() : () -> ()'), kernel="other")


def test_calls_are_inlined():
    twice = (
        "func.func @twice(%x: index) -> index { %y = arith.addi %x, %x : index return %y : index }"
    )
    store = "%v = arith.index_cast %t : index to i32 memref.store %v, %a[%i] : memref<128xi32>"
    calls = (
        "%h = func.call @twice(%t) : (index) -> index %i = func.call @twice(%h) : (index) -> index"
    )
    plain = "%i = affine.apply affine_map<(t) -> (t * 4)>(%t)"
    one, other = (
        read("k.mlir", module_of(twice, function(f"{each} {store}", "%a: memref<128xi32>")))
        for each in (calls, plain)
    )
    assert_same_outputs(one, other)


def test_damaged_generic_form_gives_a_located_error_or_a_kernel(request):
    program("mlir-opt")
    text = in_generic_form((ROOT / "filecheck/formats/mlir/ops.mlir").read_text())
    request.getfixturevalue("without_mlir_opt")
    tokens, dice, refused = re.findall(r"[%#]?[\w.]+|\s+|.", text), random.Random(0), 0
    words = [n for n, token in enumerate(tokens) if not token.isspace()]
    for _ in range(80):
        damaged, at = list(tokens), dice.choice(words)
        alike = [tokens[n] for n in words if tokens[n][0] == tokens[at][0]]
        damaged[at] = dice.choice([dice.choice(alike), dice.choice(alike), "", "-1", "0", "9" * 25])
        try:
            print_module(read("k.mlir", "".join(damaged), lambda diagnostic: None))
        except VyreError as error:
            assert error.diagnostics[0].location.file == "k.mlir"
            refused += 1
    assert refused > 30

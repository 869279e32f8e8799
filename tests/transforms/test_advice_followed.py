"""Advice on members, casts and views, followed by hand, keeps results and gives its figures."""

import re

import pytest

import vyreir
from helpers.audited import audit, read
from helpers.conversions import assert_same_outputs
from helpers.support import package, program
from vyreir.diagnostics import Source

SHARED = "#gpu.address_space<workgroup>"
NOT_FOUND = "no layout was found that can be said in terms of the arrays in 's'"
TRANSPOSE = "for (int j = 0; j < 32; j++) T[j][x] = x * 32 + j; __syncthreads(); out[x] = T[x][3];"


def cuda(declarations, tile="t", body=TRANSPOSE):
    package("clang")
    head = "__global__ void __launch_bounds__(32) k(float *__restrict__ out)"
    kernel = f"{head} {{ unsigned x = threadIdx.x; {declarations} {body.replace('T', tile)} }}"
    return Source("k.cu", f"{kernel}\nvoid host(float *out) {{ k<<<1, 32, 4096>>>(out); }}")


def mlir(type, made):
    program("mlir-opt")
    text = f"""!t = memref<{type}, {SHARED}>
    gpu.module @m {{
      gpu.func @k(%out: memref<32xf32>) kernel
          attributes {{known_block_size = array<i32: 32, 1, 1>}} {{
        %x = gpu.thread_id x
        %c3 = arith.constant 3 : index
        %c64 = arith.constant 64 : index
        {made.replace("#s", SHARED)}
        %n = arith.index_cast %x : index to i32
        %f = arith.sitofp %n : i32 to f32
        memref.store %f, %t[%c3, %x] : !t
        memref.store %f, %t[%x, %c3] : !t
        gpu.barrier
        %v = memref.load %t[%x, %c3] : !t
        memref.store %v, %out[%x] : memref<32xf32>
        gpu.return
      }}
    }}"""
    return Source("k.mlir", text)


def layout_of(source):
    (kernel,) = audit(source).kernels
    (layout,) = kernel.bank_conflict.layouts
    return layout


def check(source, said, edits):
    layout, text = layout_of(source), source.text
    assert said in layout.advice
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    edited = Source(source.name, text)
    assert_same_outputs(read(source), read(edited))
    (kernel,) = audit(edited).kernels
    own = re.search(r"takes (\d+) to (\d+) wavefronts", layout.advice)
    claimed = tuple(map(int, own.groups())) if own else (layout.wavefronts, layout.fixed_wavefronts)
    assert claimed == (layout.wavefronts, sum(s.wavefronts for s in kernel.bank_conflict.sites))


@pytest.mark.parametrize(
    ("declarations", "tile", "said", "edits"),
    [
        (
            "__shared__ struct { float head[3], t[32][32]; int n; } s;",
            "s.t",
            "declare t[32][33] in place of t[32][32]; 's' then needs 128 more bytes",
            {"t[32][32]": "t[32][33]"},
        ),
        (
            "__shared__ struct { float f; double t[32][32]; } s; s.f = 0;",
            "s.t",
            "declare double t[32][33] in place of double t[32][32]",
            {"t[32][32]": "t[32][33]"},
        ),
        (
            "__shared__ struct { float t[32][32], full[11264]; } s;",
            "s.t",
            "replace every t[y][x] by t[y][x ^ (y & 31)]; that takes",
            {"t[j][x]": "t[j][x ^ (j & 31)]", "t[x][3]": "t[x][3 ^ (x & 31)]"},
        ),
        (
            "__shared__ float s[1024]; float (*t)[32] = (float (*)[32])s;",
            "t",
            "declare (*t)[33] in place of (*t)[32]; 's' then needs 128 more bytes",
            {")[32]": ")[33]", "s[1024]": "s[1056]"},
        ),
        (
            "__shared__ __align__(16) char s[4160]; auto t = (float (*)[32])(s + 64);",
            "t",
            "declare (*t)[33] in place of (*t)[32]; 's' then needs 128 more bytes",
            {")[32]": ")[33]", "s[4160]": "s[4288]"},
        ),
        (
            "extern __shared__ float s[]; float (*t)[32] = (float (*)[32])s;",
            "t",
            "declare (*t)[33] in place of (*t)[32]; 's' then needs 128 more bytes",
            {")[32]": ")[33]", "4096": "4224"},
        ),
    ],
)
def test_a_tile_inside_other_memory(declarations, tile, said, edits):
    check(cuda(declarations, tile), said, edits)


def test_each_of_two_carved_tiles_has_its_own_rows():
    carved = """__shared__ float s[1536];
        auto t = (float (*)[32])s; auto u = (float (*)[16])(s + 1024); u[x][1] = x;"""
    source = cuda(carved, body=TRANSPOSE + "out[x] += u[31 - x][1];")
    said = "in place of (*t)[32], and replace every u[y][x] by u[y][x ^ ((y >> 1) & 15)]; 's' then"
    edits = {f"u[{y}][1]": f"u[{y}][1 ^ ((({y}) >> 1) & 15)]" for y in ("x", "31 - x")}
    check(source, said, {")[32]": ")[33]", "1024": "1056", "1536": "1568", **edits})


@pytest.mark.parametrize(
    ("declared", "array"), [("P p[32]", "p"), ("struct { int n; P p[32]; } s", "s.p")]
)
def test_an_array_of_structs_gains_a_member(declared, array):
    body = "T[x].b = x; __syncthreads(); out[x] = T[31 - x].b;"
    source = cuda(f"struct P {{ float a, b, c, d; }}; __shared__ {declared};", array, body)
    said = "give p a struct of its own, with the members of P and then 4 bytes of padding, 20 bytes"
    check(source, said, {"c, d;": "c, d; char padding[4];"})


@pytest.mark.parametrize(
    ("declarations", "tile"),
    [
        ("__shared__ union { float t[32][32], u[16][64]; } s; s.u[0][x] = 0;", "s.t"),
        ("__shared__ float s[2048]; auto t = (float (*)[32])(s + x / 16 * 1024);", "t"),
    ],
)
def test_what_cannot_be_said_gets_no_formula(declarations, tile):
    assert layout_of(cuda(declarations, tile)).advice == NOT_FOUND


@pytest.mark.parametrize(
    ("type", "made", "said", "edits"),
    [
        (
            "32x32xf32, strided<[64, 1]>",
            "%t = memref.alloc() : !t",
            "give t strides [65, 1] in place of [64, 1]",
            {"[64, 1]": "[65, 1]"},
        ),
        (
            "32x32xf32, strided<[1, 32]>",
            "%t = memref.alloc() : !t",
            "give t strides [1, 33] in place of [1, 32]",
            {"[1, 32]": "[1, 33]"},
        ),
        (
            "32x32xf32",
            """%s = memref.alloc() : memref<4160xi8, #s>
            %t = memref.view %s[%c64][] : memref<4160xi8, #s> to !t""",
            "declare f32 t[32][33] in place of f32 t[32][32]; 's' then needs 128 more bytes",
            {"32x32": "32x33", "4160": "4288"},
        ),
        (
            "32x32xf32, strided<[32, 1]>",
            """%s = memref.alloc() : memref<1024xf32, #s>
            %t = memref.reinterpret_cast %s to offset: [0], sizes: [32, 32], strides: [32, 1]
              : memref<1024xf32, #s> to !t""",
            "give t strides [33, 1] in place of [32, 1]; 's' then needs 128 more bytes",
            {"[32, 1]": "[33, 1]", "1024": "1056"},
        ),
        (
            "32x32xf32",
            """%s = memref.alloc() : memref<1024xf32, #s>
            %t = memref.expand_shape %s [[0, 1]] output_shape [32, 32]
              : memref<1024xf32, #s> into !t""",
            "declare t[32][33] in place of t[32][32]; 's' then needs 128 more bytes",
            {"32x32": "32x33", "[32, 32]": "[32, 33]", "1024": "1056"},
        ),
    ],
)
def test_a_strided_or_viewed_memref(type, made, said, edits):
    check(mlir(type, made), said, edits)


def test_a_pad_that_keeps_merged_loads_asks_only_for_a_new_declaration():
    text = """vyre.kernel @k workgroup [32, 1, 1] {
      %out = vyre.binding "out" slot 0 global write_only : memref<32xf32>
      %t = vyre.binding "t" slot 1 shared read_write : memref<32x32xf32>
      %c0 = vyre.const 0 : ui32
      %c1 = vyre.const 1 : ui32
      %c32 = vyre.const 32 : ui32
      %zero = vyre.const 0.0 : f32
      %x = vyre.local_id x
      %rows = vyre.loop iter_args(%r = %c0) -> (ui32) {
        vyre.store %zero, %t[%r, %x] : f32
        %below = vyre.add %r, %c1 : ui32
        %goes_on = vyre.cmp lt, %below, %c32 : ui32
        vyre.yield %goes_on, %below : i1, ui32
      }
      vyre.barrier
      %sum = vyre.for %k = %c0 to %c32 step %c1 iter_args(%a = %zero) -> (f32) {
        %v = vyre.load %t[%x, %k] : f32
        %next = vyre.add %a, %v : f32
        vyre.yield %next : f32
      }
      vyre.store %sum, %out[%x] : f32
    }"""
    [remark] = vyreir.run_passes(vyreir.parse(text), "bank-pad{strategy=pad}")
    assert remark.help == "declare t[32][36] in place of t[32][32]"

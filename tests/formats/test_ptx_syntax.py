"""The grammar of PTX, on whole files from nvcc and on the odd corners of inline assembly."""

import re

import pytest

from helpers.support import command
from vyreir.diagnostics.limits import MAX_NESTING
from vyreir.formats.ptx.syntax import Function, Group, Instruction, Name, PtxError, Variable, parse

PROGRAM = r"""
extern "C" __device__ int printf(const char *, ...);
__constant__ float weights[3] = {1.5f, -2, 3};
__device__ int table[4] = {1, 2, 3, 4}, *into = table + 2;
__managed__ int both;
__noinline__ __device__ int twice(int x) { return 2 * x; }
__noinline__ __device__ int thrice(int x) { return 3 * x; }
__device__ int (*chosen[])(int) = {twice, thrice};
extern "C" __global__ void __launch_bounds__(128, 2) k(float *p, int n, double d) {
  extern __shared__ float4 rest[];
  __shared__ __align__(128) float tile[32][33];
#pragma unroll 1
  for (int i = 0; i < n; i++) tile[i][threadIdx.x] = p[i] * weights[i % 3] + d * 1e-3;
  __syncthreads();
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @!p bra DONE; bar.sync 1; DONE: }" ::"r"(n));
  printf("}{ %d //", chosen[n](*into) + both);
  *p = tile[n][1] + rest[n].y + __shfl_up_sync(~0u, *p, 1);
}"""


@pytest.mark.parametrize("flag", ["-lineinfo", "-G"])
def test_a_whole_file_from_nvcc(flag, tmp_path):
    (tmp_path / "k.cu").write_text(PROGRAM)
    command("nvcc", "-arch=sm_90", "-ptx", flag, "k.cu", cwd=tmp_path).check_returncode()
    text = (tmp_path / "k.ptx").read_text()
    top = parse(text).statements
    [kernel] = (each for each in top if isinstance(each, Function) and "entry" in each.qualifiers)
    assert (kernel.name, kernel.qualifiers["maxntid"]) == ("k", (128, 1, 1))
    assert [list(each.qualifiers)[1] for each in kernel.parameters] == ["u64", "u32", "f64"]
    inside = list(kernel.body.walk())
    shared = [v for v in (*top, *inside) if isinstance(v, Variable) and "shared" in v.qualifiers]
    sizes = {(each.extents, each.qualifiers["align"]) for each in shared}
    assert sizes == {((None,), (16,)), ((32 * 33 * 4,), (128,))}
    body = re.search(r"(?ms)^\.visible \.entry.*?^\}$(?=\s*(\.|\Z))", text)[0]
    loads = [
        str(each) for each in inside if isinstance(each, Instruction) and each.words[0] == "ld"
    ]
    assert loads == re.findall(r"(?m)^\s*(ld\.\S+)", body) != []


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("0x1F", 31),
        ("017", 15),
        ("0b101U", 5),
        ("-7 / 2", -3),
        ("1 + 2 * (3 << 1) | 16", 29),
        ("0f3FC00000", 1.5),
        ("-0d4000000000000000", -2.0),
        ("1e2", 100.0),
        ("!%p1", Name("%p1", is_negated=True)),
        ("[ %r65 + 0 ]", Group("[", (Name("%r65"),))),
        ("[%rd1+-24]", Group("[", (Name("%rd1", -24),))),
        ("a /* or */ | _", Group("|", (Name("a"), Name("_")))),
        ("[m, {x, 1}]", Group("[", (Name("m"), Group("{", (Name("x"), 1))))),
    ],
)
def test_operands(text, operand):
    [instruction] = parse(f"a.b\n  .c::d.2e {text}; // the end").statements
    assert (instruction.words, instruction.operands) == (("a", "b", "c::d", "2e"), (operand,))


@pytest.mark.parametrize(
    ("text", "message", "offset"),
    [
        ("add.s32 a, b", "ends in the middle", 12),
        (".section .debug_str { .b8 95", "ends in the middle", 28),
        ("add.s32 a,, b;", "unexpected ','", 10),
        ("mov.u32 a, ?;", "unexpected '?'", 11),
        ("mov.u32 a, 09;", "not a number", 11),
        ("mov.u64 a, " + "9" * 5000 + ";", "not a number", 11),
        ("mov.u32 a, 1 / 0;", "cannot be worked out", 13),
        ("ld.u32 a, [b + c];", "cannot be worked out", 13),
        (".reg .b32 r<1.5>;", "not a whole number", 12),
        ("{" * MAX_NESTING + "}" * MAX_NESTING, "nesting is deeper", None),
    ],
    ids=lambda each: str(each)[:20],
)
def test_bad_text(text, message, offset):
    with pytest.raises(PtxError, match=re.escape(message)) as raised:
        parse(text)
    assert raised.value.offset == offset


@pytest.mark.parametrize(
    "text",
    [
        "@!%p1 ld.shared::cta.v2.f32 \t{%f1, _}, [ tile + -16 ];",
        "@q st.u32 [%rd1+0],{ a,-0 };",
        "fma.rn.f32 %f1, 0f3F800000, 0fFF800000, %tid.x;",
        "lop3.b32 a, 0xFFFFFFFFFFFFFFFF, -999999999999999999, 0, 0x1e;",
        "add.u32 a, 010, 18446744073709551615;",
        "st.v2.u32 [a], {0, -7};",
        "mov.b32 a, [b+010]; // bra L;\n.loc 1 2 3 // ret\nL: bra L;// a, b;\n\tbra L;",
    ],
)
def test_a_plain_instruction_is_read_as_any_other(text):
    """A comment before its semicolon sends it through the grammar's rules."""
    assert parse(text.replace(";", "    ;")) == parse(text.replace(";", "/**/;"))


@pytest.mark.parametrize("text", ["{0, -7,255}", "{ 0, -7, 0xFF }", "{00, -7, 0377}"])
def test_the_numbers_of_a_table(text):
    [table] = parse(f".global .b8 table[3] = {text};").statements
    assert table.initial == Group("{", (0, -7, 255))

"""The MLIR, CUDA and descriptor inputs: past each limit, and as people really save them."""

import os

import pytest

from helpers.commands import vyre
from helpers.support import EXAMPLES, command, package, program
from vyreir.diagnostics.limits import MAX_INPUT_BYTES, TOO_DEEP, TOO_LARGE, TOO_MANY_OPS
from vyreir.formats.descriptor.importer import steps
from vyreir.formats.mlir.parsing import generic

SAMPLES = {".cu": "transpose.cu", ".mlir": "transpose.mlir", ".json": "column_sums.json"}
CUDA = "__global__ void k(int *p) { %s }\n"
MLIR = """gpu.module @m {
gpu.func @k() kernel attributes {known_block_size = array<i32: %d, 1, 1>} {
%s gpu.return } }"""
FAN_OUT = "__device__ void f0(int *p) { ++*p; }\n" + "".join(
    f"__device__ void f{n + 1}(int *p) {{ f{n}(p); f{n}(p); }}\n" for n in range(30)
)


def doubling(text, times):
    """Macros, of which `ALL` repeats the text 2 ** times times."""
    lines = (f"#define M{n + 1} M{n} M{n}\n" for n in range(times))
    return f"#define M0 {text}\n{''.join(lines)}#define ALL M{times}\n"


STRUCTS = "struct S0 { int a = 1; };" + "".join(
    f"struct S{n + 1} {{ S{n} a, b; }};" for n in range(17)
)
LABELS = "".join(f"case {n}:" for n in range(60_000))
ENDLESS = "template <int N> __device__ void f() { f<N + 1>(); }"
THREADS = "a workgroup of 2048 threads is over the limit of 1024"
PAST_A_LIMIT = {
    "braces.cu": (CUDA % ("if (*p) {" * 300 + "}" * 300), TOO_DEEP),
    "branches.cu": (CUDA % ("if (*p) " * 20_000 + ";"), TOO_DEEP),
    "else.cu": (CUDA % ("if (*p) { if (p[1]) {} } else " * 20_000 + ";"), TOO_DEEP),
    "prefixes.cu": (CUDA % f"*p = {'~' * 3000}*p;", TOO_DEEP),
    "casts.cu": (CUDA % f"*p = {'(int)' * 3000}*p;", TOO_DEEP),
    "sum.cu": (CUDA % f"*p = {'p[1] + ' * 50_000}1;", TOO_DEEP),
    "macro.cu": (doubling("+ *p", 16) + CUDA % "*p = 1 ALL;", TOO_DEEP),
    "labels.cu": (CUDA % f"switch (*p) {{ {LABELS}; }}", TOO_DEEP),
    "templates.cu": (ENDLESS + CUDA % "f<0>();", "limit of 64"),
    "fields.cu": (STRUCTS + CUDA % "S17 s;", "limit of 100,000 fields"),
    "arrays.cu": (CUDA % f"char a{'[16]' * 7} = {{}};", TOO_MANY_OPS),
    "calls.cu": (FAN_OUT + CUDA % "f30(p);", TOO_MANY_OPS),
    "launch.cu": (CUDA % "" + "void f() { k<<<1, dim3(64, 32)>>>(0); }", THREADS),
    "lists.mlir": (MLIR % (32, f"gpu.barrier {{a = {'[' * 20_000}{']' * 20_000}}}"), TOO_DEEP),
    "types.mlir": (MLIR % (32, f"gpu.barrier {{a = {'tuple<' * 9999}{'>' * 9999}}}"), TOO_DEEP),
    "launch.mlir": (MLIR % (2048, ""), THREADS),
}


def need_tools_for(suffix):
    if suffix == ".cu":
        package("clang")
    elif suffix == ".mlir":
        program("mlir-opt")


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_limit_is_named(name, tmp_path):
    text, limit = PAST_A_LIMIT[name]
    need_tools_for((path := tmp_path / name).suffix)
    path.write_text(text)
    status, _, err = vyre("opt", path)
    assert status == 1 and limit in err


FIBONACCI = "__device__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }"
SQUARING = f"#define M(x) {'x ' * 1000}\nM(M(M(M(;))))"
PAST_A_LOWERED_LIMIT = {
    "guard.CLANG_SECONDS": (0.2, doubling("", 40) + CUDA % "ALL", "limit of 0.2 seconds"),
    "guard.CLANG_MEBIBYTES": (1, SQUARING, "out of memory"),
    "op_counts.MAX_OPS": (300, doubling("*p = 1;", 7) + CUDA % "ALL", TOO_MANY_OPS),
    "unit.MOST_ERRORS": (9, doubling("unknown;", 4) + CUDA % "ALL", "limit of 9 errors"),
}


@pytest.mark.parametrize("name", PAST_A_LOWERED_LIMIT)
def test_cuda_that_multiplies_itself_is_stopped(name, tmp_path, monkeypatch):
    package("clang")
    limit, text, complaint = PAST_A_LOWERED_LIMIT[name]
    monkeypatch.setattr(f"vyreir.formats.cuda.importer.{name}", limit)
    (path := tmp_path / "k.cu").write_text(text)
    status, _, err = vyre("opt", path)
    assert status == 1 and complaint in err
    (tmp_path / "other.cu").write_text(CUDA % "*p = 1;")
    if name == "guard.CLANG_SECONDS":
        status, out, among_others = vyre("audit", tmp_path, "--format=json")
        assert status == 1 and complaint in among_others and '"kernel_id": "k"' in out


def test_recursion_that_multiplies_itself_is_passed_over(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.setattr("vyreir.formats.cuda.importer.objects._MOST_RECURSIVE_CALLS", 99)
    (path := tmp_path / "k.cu").write_text(FIBONACCI + CUDA % "*p = f(40);")
    status, _, err = vyre("run", path)
    assert status == 1 and "limit of 99 calls" in err


def test_a_header_that_never_arrives_is_not_blamed_on_clang(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.setattr("vyreir.formats.cuda.importer.guard.WAITING_SECONDS", 0.2)
    os.mkfifo(tmp_path / "pipe.h")
    (path := tmp_path / "k.cu").write_text('#include "pipe.h"')
    status, _, err = vyre("opt", path)
    assert status == 1 and "after 0.2 seconds on the clock" in err


MANY = "*p += 1;" * 200


def test_a_kernel_that_is_too_long_as_typed_is_refused_without_clang(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.setattr("vyreir.formats.cuda.importer.op_counts.MAX_OPS", 300)
    monkeypatch.delattr("vyreir.formats.cuda.importer.unit.parse")
    text = "#if 1\n#endif\n/*\n*/ " + CUDA % f"\n#pragma unroll\nfor (;;) {{ {MANY} }}"
    (path := tmp_path / "k.cu").write_text(text)
    status, _, err = vyre("opt", path)
    assert status == 1 and f"k.cu:4:20: error: {TOO_MANY_OPS}" in err


def test_text_that_is_no_code_of_a_chosen_kernel_is_not_counted(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.setattr("vyreir.formats.cuda.importer.op_counts.MAX_OPS", 300)
    text = "#define DROP(x)\n" + CUDA % f"/* {MANY} */ DROP({MANY})"
    text += f"void host(int *p) {{ {MANY} }} __global__ void other(int *p) {{ {MANY} }}\n"
    text += f"#if 0\n{CUDA % MANY}#endif\n#define UNUSED ; {CUDA % MANY}"
    text += "__global__ void k(char *p) {\n#ifdef NEVER\n" + MANY + "\n#endif\n}"
    (path := tmp_path / "k.cu").write_text(text)
    assert vyre("opt", path, "--kernel", "k").out.count("vyre.kernel") == 2


def test_long_cuda_that_is_not_deep_is_read(tmp_path):
    package("clang")
    text = f"/* {'*' * 9000} */\n" + "#define M 1 + 2\n" * 6000
    text += f"const int table[] = {{{'-1, ' * 6000}}};\n" + CUDA % "*p = M;"
    text += "void f(int n) { if (n) k<<<1, 2048>>>(0); else k<<<1, 64>>>(0); }"
    (path := tmp_path / "k.cu").write_text(text)
    assert vyre("opt", path).out.startswith("vyre.kernel @k workgroup [64, 1, 1]")


@pytest.mark.parametrize("suffix", SAMPLES)
def test_input_size(suffix, tmp_path):
    with open(path := tmp_path / f"big{suffix}", "wb") as file:
        file.truncate(MAX_INPUT_BYTES + 1)
    assert TOO_LARGE in vyre("opt", path).err


@pytest.mark.parametrize(
    ("reader", "suffix", "op"),
    [
        (generic, ".mlir", "%x = gpu.thread_id x"),
        (generic, ".mlir", '"gpu.barrier"() : () -> ()'),
        (steps, ".json", '{"kind": "Return", "operands": []},'),
    ],
)
def test_ops_are_counted_before_they_are_parsed(reader, suffix, op, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_OPS", 3)
    (path := tmp_path / f"k{suffix}").write_text("? not parsed\n" + f"{op}\n" * 4)
    err = vyre("opt", path).err
    assert err.startswith(f"{path}:5:") and TOO_MANY_OPS in err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "latin-1", "shift_jis"])
@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_file_as_people_save_it(suffix, encoding, tmp_path):
    need_tools_for(suffix)
    clean = EXAMPLES / SAMPLES[suffix]
    text = ("" if suffix == ".json" else "// é 漢字.\n") + clean.read_text()
    (path := tmp_path / "my kernels" / f"a kernel{suffix.upper()}").parent.mkdir()
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding, "replace"))
    assert vyre("opt", path)[:2] == (0, vyre("opt", clean).out)


def test_output_is_the_same_for_any_hash_seed_and_number_of_jobs():
    for suffix in SAMPLES:
        need_tools_for(suffix)
    inputs = [EXAMPLES / name for name in (*SAMPLES.values(), "reduce.cu")]
    first, second = (
        command(
            "vyre-audit", *inputs, "--format=json", "-j", n, env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert first.returncode == 0 and first.stdout.count('"kernel_id"') >= len(inputs)
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr)

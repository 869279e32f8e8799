"""`vyre-audit --nvcc` on kernels that the C++ importer refuses, or does not wholly understand."""

import json
import re
import signal
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.support import compiler, package
from vyreir import Report
from vyreir.diagnostics import VyreError
from vyreir.formats.cuda.importer import guard
from vyreir.formats.cuda.machine.entries import Entries
from vyreir.formats.options import ReadOptions

# A jump into a block is refused.
JUMP = "if (turns[1]) goto inner; if (turns[2]) { turns[3] = 0; inner: atomicAdd(turns, 1); }"
TRANSPOSE = f"""
struct Shape {{ int rows; unsigned pitch; bool is_late; }};
namespace {{
template <class T, int N> __global__ void __launch_bounds__(1024)
flip(T* out, const T* in, Shape shape, int* turns) {{
  __shared__ T tile[N][N];
  int x = threadIdx.x, y = threadIdx.y;
  tile[y][x] = in[x * shape.pitch + y];
  __syncthreads();
  if (!shape.is_late) out[y * N + x] = tile[x][y];
  {JUMP}
}}
}}
"""
LAUNCHES = """
void go(float* a, float* b, int* turns) {
  flip<float, 32><<<2, dim3(32, 32)>>>(a, b, {1, 1, false}, turns);
  flip<float, 16><<<2, dim3(16, 16)>>>(a, b, {1, 64, false}, turns);
}
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VYRE_NVCC", raising=False)


def audit(*flags, status=0):
    compiler()
    done = vyre("audit", *flags, "--nvcc", "--format=json")
    assert done.status == status, done.err
    return {each.kernel_id: each for each in Report.from_json(done.out).kernels}, done.err


def warnings(kernel):
    found = (each for each in kernel.findings if each.level == "warning")
    return sorted((e.code, e.binding, e.location.file, e.location.line) for e in found)


def test_a_refusal_names_the_way_out_where_there_is_one():
    Path("k.cu").write_text(TRANSPOSE + LAUNCHES)
    assert "add --nvcc to compile it" in vyre("audit", "k.cu").err
    for command in (["audit", "k.cu", "--target", "gfx942"], ["opt", "k.cu"]):
        said = vyre(*command).err
        assert "cannot import" in said
        assert "--nvcc" not in said
    assert "--nvcc" not in vyre("audit", "k.cu", "--block=2048").err


def test_what_is_not_understood_names_the_way_out_and_what_depends_on_data_does_not():
    Path("k.cu").write_text("""__device__ int far(int*);
__global__ void calls(int* a) { a[far(a)] = 0; }
__global__ void gathers(int* a) { a[a[threadIdx.x]] = 0; }""")
    assert vyre("audit", "k.cu", "--kernel=calls").out.count("help: add --nvcc to compile") == 1
    for flags in (["--kernel=gathers"], ["--target=gfx942"]):
        assert "--nvcc" not in vyre("audit", "k.cu", *flags).out


def test_a_file_on_which_clang_crashes(monkeypatch):
    monkeypatch.setattr(guard, "_signal_that_ends", lambda action: signal.SIGSEGV)
    Path("k.cu").write_text("__global__ void k(int* a) { a[threadIdx.x * 32] = 0; }")
    assert re.search("error: clang crashed.*(?s:.*)help: .*add --nvcc", vyre("audit", "k.cu").err)
    kernels, said = audit("k.cu", "--block=64")
    assert warnings(kernels["k"]) == [("W-COALESCE-STRIDED", "param_0", "k.cu", 1)]
    assert kernels["k"].workgroup == (64, 1, 1)
    assert re.search("warning: clang crashed.*; reading nvcc's PTX, with no launch", said)


def test_each_instance_has_its_launch_and_the_names_and_lines_of_the_source():
    Path("k.cuh").write_text(TRANSPOSE)
    Path("$(touch ran) k.cu").write_text('#include "k.cuh"\n' + LAUNCHES)
    kernels, _ = audit("$(touch ran) k.cu")
    wide, narrow = kernels["flip<float, 32>"], kernels["flip<float, 16>"]
    assert (wide.from_ptx, wide.workgroup, wide.grid) == (True, (32, 32, 1), (2, 1, 1))
    assert wide.location[:2] == ("k.cuh", 5)
    assert [each.way_count for each in wide.bank_conflict.sites] == [1, 32]
    assert [each.way_count for each in narrow.bank_conflict.sites] == [1, 8]
    # Only the second launch gives a pitch that strides.
    assert [each[1:] for each in warnings(wide) if each[1] != "turns"] == [("tile", "k.cuh", 10)]
    assert ("in", "k.cuh", 8) in [each[1:] for each in warnings(narrow)]
    assert not Path("ran").exists()


def test_an_instance_that_only_the_command_line_names_takes_its_arguments():
    Path("k.cu").write_text("#include <cuda_fp16.h>\n" + TRANSPOSE)
    flags = ["--block=8,8", "--arg=shape.is_late=true", "--arg=shape.pitch=1"]
    [only] = audit("k.cu", "--kernel=flip<half, 8>", *flags)[0].values()
    assert [each.requests for each in only.bank_conflict.sites] == [2, 0]


def test_the_end_of_a_range_has_the_name_that_the_source_gives_it():
    loop = "for (int* p = begin + threadIdx.x; p < end; p += 32) *p = 0;"
    Path("k.cu").write_text(
        f"__global__ void k(int* begin, int* end, int* turns) {{{loop} {JUMP}}}"
    )
    [only] = audit("k.cu", "--block=32", "--grid=1", "--arg=end-begin=640")[0].values()
    assert sum(each.sectors for each in only.coalesce.sites if each.binding == "begin") == 80


def test_a_library_call_is_counted_and_a_kernel_that_is_understood_stays_as_it_was():
    Path("k.cu").write_text("""#include <cub/block/block_exchange.cuh>
__global__ void turn(int* a) {
  using Exchange = cub::BlockExchange<int, 64, 2>;
  __shared__ Exchange::TempStorage room;
  int own[2] = {a[threadIdx.x], a[threadIdx.x + 64]};
  Exchange(room).BlockedToStriped(own);
  a[threadIdx.x] = own[0] - own[1];
}
__global__ void gather(int* a, int* b) { a[threadIdx.x] = a[b[threadIdx.x]]; }
void go(int* a) { turn<<<1, 64>>>(a); gather<<<1, 64>>>(a, a + 64); }
""")
    kernels, _ = audit("k.cu")
    turn, gather = kernels["turn"], kernels["gather"]
    assert (turn.from_ptx, turn.not_counted, gather.from_ptx) == (True, (), False)
    assert {each.location.line for each in turn.bank_conflict.sites} == {6}


def test_nothing_is_compiled_where_ptx_could_do_no_better(monkeypatch):
    monkeypatch.setenv("VYRE_NVCC", "false")
    Path("k.cu").write_text("__global__ void k(int* a, int* b) { *a = a[b[threadIdx.x]]; }")
    done = vyre("audit", "k.cu", "--nvcc")
    assert (done.status, done.err) == (0, "")


def test_a_file_that_does_not_compile_keeps_its_refusal_and_its_other_kernels():
    plain = "__global__ void plain(int* a) { a[threadIdx.x] = 0; }\n"
    Path("k.cu").write_text("#include <no_such_library.h>\n" + TRANSPOSE + LAUNCHES + plain)
    kernels, said = audit("k.cu", status=1)
    assert list(kernels) == ["plain"]
    assert re.search(r"warning: nvcc cannot compile this file: k.cu:1:\d+: fatal error", said)
    assert "error: cannot import 'flip<float, 32>'" in said


@pytest.mark.parametrize("beside", ["", "__global__ void plain() {}"])
def test_a_kernel_that_only_nvcc_sees(beside, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DONLY_NVCC")
    hidden = "__global__ void hidden(int* a) { a[threadIdx.x * 32] = 0; }"
    Path("k.cu").write_text(f"#ifdef ONLY_NVCC\n{hidden}\n#endif\n{beside}\n")
    kernels, said = audit("k.cu")
    assert warnings(kernels["hidden"]) == [("W-COALESCE-STRIDED", "param_0", "k.cu", 2)]
    assert len(kernels) == 1 + bool(beside)
    assert "reading nvcc's PTX, with no launch" in said
    assert beside or "add --nvcc" in vyre("audit", "k.cu").err


def test_the_build_gives_its_flags_but_names_no_program():
    Path("library/torch").mkdir(parents=True)
    Path("library/torch/all.h").write_text("#define STEP (SIDE * 2)\n")
    Path("k.cu").write_text(f"""#include <torch/all.h>
static __global__ void child(int* a) {{ *a = 0; }}
static __global__ void parent(int* turns) {{
  __shared__ volatile int s[256];
  s[threadIdx.x * STEP] = 1;
  child<<<1, 1>>>(turns);
  {JUMP}
}}
void go(int* a) {{ parent<<<1, 32>>>(a); }}
""")
    command = "nvcc -ccbin ./absent -DSIDE=2 -isystem library --use_fast_math -c k.cu"
    entry = {"directory": ".", "file": "k.cu", "command": command}
    Path("compile_commands.json").write_text(json.dumps([entry]))
    kernels, _ = audit("k.cu")
    assert [each.way_count for each in kernels["parent"].bank_conflict.sites] == [4]


LOOPED = "#pragma unroll 1\nfor (int i = x; i < n; i += 32) a[i] = tile[1][i];"


def kernel(name, more, column="tile[x][y]"):
    return f"""__global__ void {name}(float* a, int* turns, int n) {{
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y;
  tile[y][x] = a[y * 32 + x];
  __syncthreads();
  a[y * 32 + x] = {column};
{more}
  {JUMP}
}}
void go_{name}(float* a, int* b, int n) {{ {name}<<<1, dim3(32, 32)>>>(a, b, n); }}
"""


def test_a_pad_is_fixed_in_a_header_and_says_what_was_compared():
    compiler()
    Path("k.cuh").write_text(TRANSPOSE.replace("[N][N]", "[N][32]"))
    Path("k.cu").write_text('#include "k.cuh"\n' + LAUNCHES)
    done = vyre("audit", "k.cu", "--nvcc", "--fix")
    assert Path("k.cuh").read_text() == TRANSPOSE.replace("[N][N]", "[N][33]")
    assert "32-way to 1-way, 2112 to 128 modelled wavefronts, +128 bytes" in done.err
    assert "compared only the addresses of 'tile', and no results" in done.err
    assert "32-way" not in done.out


def test_a_pad_is_offered_only_if_every_address_moves_with_its_row():
    compiler()
    declined = {
        "flat": ("", "(&tile[0][0])[x * 32 + y]", "would not move with the rows"),
        "sized": ("a[0] = sizeof(tile[0]);", "tile[x][y]", "its size is taken"),
        "whole": ("#ifdef MORE\n*a = ((float*)tile)[40];\n#endif", "tile[x][y]", "as a whole"),
        "hidden": ("#ifdef MORE\n*a = (&tile[0][0])[40];\n#endif", "tile[x][y]", "an #if"),
        "moving": ("*a = (&tile[0][0])[n];", "tile[x][y]", "depend on a parameter"),
        "looped": (LOOPED, "tile[x][y]", "depend on a parameter"),
        "loaded": ("*a = tile[1][turns[x]];", "tile[x][y]", "are not known"),
        "late": ("if (blockIdx.x == 777) *a = tile[1][x + y];", "tile[x][y]", "does not run"),
        "walked": ("#ifdef MORE\n*a = tile[0][x + y];\n#endif", "tile[x][y]", "an #if"),
    }
    text = "".join(kernel(name, *each[:2]) for name, each in declined.items())
    Path("k.cu").write_text(
        text
        + kernel("vector", "", "((float4*)&tile[x][y & 28])->y + ((float4*)&tile[x][y & 28])->x")
    )
    done = vyre("audit", "k.cu", "--nvcc", "--diff")
    for name, (*_, reason) in declined.items():
        assert re.search(rf"no patch for 'tile' in '{name}': .*{reason}", done.err), done.err
    added = re.findall(r"(?m)^ (.*)\n-.*\n\+ (.*)", done.out)
    assert [(re.search(r"void (\w+)", a)[1], b.strip()) for a, b in added] == [
        ("vector", "__shared__ float tile[32][34];")
    ]


def test_pads_are_noted_at_the_users_lines_after_a_patch_that_adds_some():
    compiler()
    read = kernel("read", "a[y * 32 + x] += tile[0][y * 32 + x];").replace(JUMP, "")
    Path("k.cu").write_text(read + kernel("refused", "") + kernel("sized", "*a = sizeof(tile);"))
    done = vyre("audit", "k.cu", "--nvcc", "--diff")
    assert "tile_index(" in done.out
    notes = re.findall(r"k.cu:(\d+):\d+: note: (patched|no patch for) 'tile' in '(\w+)", done.err)
    expected = [("2", "patched", "read"), ("12", "patched", "refused")]
    assert notes == [*expected, ("27", "no patch for", "sized")]


def test_a_kernel_is_cut_out_with_what_it_names_and_no_more():
    def entry(name, body):
        return f".visible .entry {name}()\n{{\n{body}\nret;\n}}\n"

    inlined = "\t.loc 1 3 1, function_name $L__info_string1, inlined_at 1 9 1"
    strings = "$L__info_string0:\n.b8 102\n.b8 0\n$L__info_string1:\n.b8 103\n.b8 0\n"
    text = (
        ".version 9.0\n.target sm_90\n.address_size 64\n.global .align 4 .b8 count[4];\n"
        + entry("wanted", f"{inlined}\n.shared .b32 own;\nst.global.u32 [count], 1;")
        + entry("other", "this would not parse")
        + f'\t.file 1 "/k.cu"\n\t.section\t.debug_str\n\t{{\n{strings}\n\t}}\n'
    )
    entries = Entries(text, str)
    assert list(entries.by_symbol) == ["wanted", "other"]
    kernel = entries.kernel(entries.by_symbol["wanted"], ReadOptions(), None)
    assert [each.label.data for each in kernel.bindings] == ["count"]
    with pytest.raises(VyreError):
        entries.kernel(entries.by_symbol["other"], ReadOptions(), None)

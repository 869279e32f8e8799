"""--fix, and patches that reach into headers."""

import os
import subprocess
from pathlib import Path

import pytest

from helpers.commands import vyre
from helpers.projects import LAUNCH, conflicting, refused, write
from helpers.support import EXAMPLES, compiler, package, program
from vyreir.diagnostics import Source
from vyreir.formats.cuda.patch import propose_patch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import get_target

HEADER = conflicting(launched=False)
USER = '#include "../k.cuh"\n' + LAUNCH % "k"
ROWS = """#pragma once
__device__ inline float across(float (*rows)[32]) { return rows[threadIdx.x][threadIdx.y]; }
"""
CALLER = '#include "../rows.h"\n' + conflicting().replace(
    "t[threadIdx.x][threadIdx.y]", "across(t)"
)
FLAT = """#ifndef FLAT_H
#define FLAT_H
__device__ inline float pair(const float* s, int i) { return s[i * 32 % 1024 + i / 32]; }
#endif
"""
FLAT_USER = """#include "flat.h"
#include "flat.h"
__global__ void k(float* p) {
  extern __shared__ float s[];
  s[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = pair(s, threadIdx.x);
}
void go(float* p) { k<<<1, 1024, 4096>>>(p); }
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    package("clang")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fixed(*args):
    """What the command did, and the files that it changed."""
    before = files()
    done = vyre("audit", *args, "--fix", "--fail-on", "warning", "-j1")
    return done, {name: data for name, data in files().items() if before.get(name) != data}


@pytest.mark.parametrize("path", [".", "src/a.cu", "k.cuh"])
def test_a_header_is_fixed_once_and_keeps_its_other_bytes(path):
    saved = b"\xef\xbb\xbf// caf\xe9\r\n" + HEADER.replace("\n", "\r\n").encode().rstrip()
    write({"k.cuh": saved, "src/a.cu": USER, "src/b.cu": USER})
    os.chmod("k.cuh", 0o640)
    done, changed = fixed(path)
    assert (done.status, changed) == (0, {"k.cuh": saved.replace(b"[32];", b"[33];")})
    assert done.err.count("patched 't'") == 1 and "from src/b.cu" in done.err
    assert os.stat("k.cuh").st_mode & 0o777 == 0o640 and not fixed(path)[1]


@pytest.mark.parametrize(
    "use", ["template void go<float>(float*);", "void run(float* p) { go(p); }"]
)
def test_a_template_is_fixed_where_its_own_header_launches_it(use):
    header = "template <class T, int N>\n" + HEADER.replace("float*", "T*")
    header += "template <class T> void go(T* p) { k<T, 32><<<1, dim3(32, 32)>>>(p); }\n"
    write({"k.cuh": header, "a.cu": f'#include "k.cuh"\n{use}\n'})
    done, changed = fixed(".")
    assert (done.status, changed) == (0, {"k.cuh": header.replace("[32];", "[33];").encode()})
    assert "of 'k<float, 32>' in blocks of 32 x 32" in done.err
    assert "k<float, 32>" in vyre("opt", "a.cu").out


def test_a_conflict_in_a_kernel_that_the_patcher_cannot_read_gets_a_reason():
    source = Source("a.cu", refused("k").encode())
    patch = propose_patch(source, ReadOptions(), get_target("sm_90"), [("k", "t"), ("j", "s")])
    assert [each.message for each in patch.advice] == [
        "no patch for 's' in 'j': the array was not found in the source",
        "no patch for 't' in 'k': cannot import 'k': expected expression",
    ]


def test_the_note_names_the_calls_that_the_trial_runs_did_not_make():
    kernel = conflicting().replace("= p[threadIdx.y * 32 + threadIdx.x]", "= far(threadIdx.x)")
    write({"a.cu": "__device__ float far(int);\n" + kernel})
    assert "in blocks of 32 x 32, with made-up values for 'far'" in fixed(".")[0].err


def test_a_size_that_is_plainly_whole_blocks_is_not_rounded_up():
    kernel = """template <int B> __global__ void k(float* p) {
  __shared__ float t[B][16];
  for (int j = 0; j < 16; ++j) t[threadIdx.x][j] = p[j * B + threadIdx.x];
  __syncthreads();
  float s = 0;
  for (int j = 0; j < 16; ++j) s += t[B - 1 - threadIdx.x][j];
  p[threadIdx.x] = s;
}
void go(float* p) { k<64><<<1, 64>>>(p); }
"""
    write({"a.cu": kernel})
    assert b"float t[B * 16];" in fixed(".", "--target", "sm_80")[1]["a.cu"]


def test_a_helper_is_fixed_with_all_its_callers():
    write(
        {
            "rows.h": ROWS,
            "src/a.cu": CALLER,
            "src/b.cu": CALLER.replace("k(", "other(").replace("k<", "other<"),
        }
    )
    before = files()
    diff = vyre("audit", ".", "--diff").out
    done, changed = fixed("src/a.cu")
    assert done.status == 0
    assert changed == {
        name: data.replace(b"[32];", b"[33];").replace(b"[32])", b"[33])")
        for name, data in before.items()
    }
    subprocess.run([program("git"), "apply", "-R"], input=diff.encode(), check=True)
    assert files() == before


def test_an_index_function_stands_in_the_header_and_nvcc_sees_it():
    compiler()
    write({"flat.h": FLAT, "k.cu": FLAT_USER})
    done, changed = fixed("k.cu", "--nvcc")
    assert done.status == 0 and "compiled 'k'" in done.err
    assert b"constexpr" in changed["flat.h"] and b"s[s_index(threadIdx.x)]" in changed["k.cu"]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("__global__ void g(float (*p)[32]) { p[0][0] = across(p); }", ""),
        ("#ifdef __HIP__\n__global__ void g() { across(0); }\n#endif", ""),
        ("__device__ float unused(float (*p)[32]) { return across(p); }", "not imported"),
    ],
    ids=["global memory", "switched off", "never called"],
)
def test_an_includer_that_the_patch_would_break_stops_it(other, reason):
    write({"rows.h": ROWS, "src/a.cu": CALLER, "host/b.cpp": f'#include "rows.h"\n{other}\n'})
    done, changed = fixed("src")
    assert (done.status, changed) == (3, {})
    assert "no patch for 't'" in done.err and reason in done.err


@pytest.mark.parametrize("fence", ["exclude", "gitignore", "read-only", "link", "submodule"])
def test_only_the_projects_own_files_are_written(fence):
    write({"lib/k.cuh": HEADER, "src/a.cu": USER.replace("../", "../lib/"), ".git/HEAD": ""})
    match fence:
        case "exclude":
            write({"vyre.toml": 'exclude = ["lib"]'})
        case "gitignore":
            write({".gitignore": "lib/"})
        case "read-only":
            os.chmod("lib/k.cuh", 0o444)
        case "link":
            write({"../b.cu": conflicting()})
            os.rename("lib/k.cuh", "../k.cuh"), os.symlink("../../k.cuh", "lib/k.cuh")
            os.symlink("../../b.cu", "src/b.cu")
        case "submodule":
            write({"lib/.git": ""})
    done, changed = fixed("src")
    assert not changed and ("no patch" in done.err or fence == "exclude")


def test_a_method_of_a_shared_struct_is_no_obstacle():
    flag = "struct Flag { int n; __device__ void set() { n = 1; } };\n"
    text = flag + conflicting().replace("  __sync", "  __shared__ Flag f;\n  f.set();\n  __sync")
    write({"k.cu": text})
    assert fixed("k.cu")[1] == {"k.cu": text.replace("[32];", "[33];").encode()}


def test_a_crash_while_patching_costs_only_that_file(monkeypatch):
    from vyreir.formats.cuda import patch

    write({"a.cu": conflicting(), "clean.cu": "__global__ void g(int* p) { p[threadIdx.x] = 0; }"})
    ours = os.getpid()
    monkeypatch.setattr(patch, "propose_patch", lambda *_: os.getpid() == ours or os._exit(9))
    done, changed = fixed(".")
    assert (done.status, changed) == (1, {}) and "crashed" in done.err
    assert "2 kernels audited" in done.out


def test_nothing_is_written_over_an_edit_made_meanwhile(monkeypatch):
    from vyreir.cli.audit_patch import Patches

    write({"a.cu": conflicting(), "b.cu": conflicting()})
    real = Patches.write
    monkeypatch.setattr(Patches, "write", lambda self: (write({"b.cu": "// mine"}), real(self)))
    done, changed = fixed(".")
    assert (done.status, changed) == (1, {"b.cu": b"// mine"})


@pytest.mark.parametrize("args", [["-"], ["k.cu", "--diff"]])
def test_wrong_usage(args):
    assert vyre("audit", "--fix", *args).status == 2


SIZED = """__global__ void k(float* p, int n, int m) {
  __shared__ float s[32][32];
  s[threadIdx.y][threadIdx.x] = p[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  %s;
}
void go(float* p, int n, int m) { k<<<1, dim3(32, 32)>>>(p, n, m); }
"""
OUT = "p[threadIdx.y * 32 + threadIdx.x] = "


def test_a_conflict_that_shows_only_at_a_size_is_fixed():
    text = SIZED % (OUT + "s[threadIdx.x % n][threadIdx.y]")
    write({"k.cu": text})
    done, changed = fixed("k.cu")
    assert changed == {"k.cu": text.replace("[32][32]", "[32][33]").encode()}
    assert "1056 to 64 modelled wavefronts, +128 bytes; assuming n=1024" in done.err


def test_a_conflict_with_a_condition_is_not_fixed():
    write({"k.cu": SIZED % (OUT + "(&s[0][0])[threadIdx.x * n]")})
    done, changed = fixed("k.cu")
    assert "when 'n' is a multiple of 32" in done.out and not changed


def test_an_assumed_offset_does_not_keep_a_pointer_in_its_row():
    """At m=0 wider rows would do, and at m=32 they would read another element."""
    text = SIZED % (OUT + "(&s[threadIdx.x % n][0])[threadIdx.y + m]")
    write({"k.cu": text})
    done, changed = fixed("k.cu")
    assert "assuming n=1024, m=0" in done.out + done.err
    assert b"[33]" not in changed.get("k.cu", b"")


WRAPPER = "template <class K> void start(K kernel, int n, float* p) { kernel<<<1, n>>>(p); }\n"
WIDE = """__global__ void k(float* p) {
  __shared__ float t[32][32];
  int i = threadIdx.x;
  %s = p[i];
  __syncthreads();
  p[i] = %s;
}
"""


@pytest.mark.parametrize("first", ["", "k<<<1, 256>>>(p);"])
def test_a_patch_is_checked_in_the_block_that_a_wrapper_launches(first):
    """Only the upper half of the block leaves its row."""
    kernel = WIDE % ("t[i / 32 - i / 512][i % 32 + i / 512 * 32]", "t[i % 32][i / 32]")
    write({"k.cu": kernel + WRAPPER + f"void go(float* p) {{ {first} start(k, 1024, p); }}"})
    done, changed = fixed("k.cu")
    assert b"t[32][33]" not in changed["k.cu"] and "blocks of 1024" in done.err


@pytest.mark.parametrize("host", ["k<<<1, 256>>>(p); k<<<1, 1024>>>(p);", "start(k, 1024, p);"])
def test_a_conflict_of_one_launch_alone_is_fixed(host):
    read = "blockDim.x > 512 ? t[i % 32][i / 32] : t[i / 32][i % 32]"
    kernel = WIDE % ("t[i / 32][i % 32]", read)
    write({"k.cu": kernel + WRAPPER + f"void go(float* p) {{ {host} }}"})
    done, changed = fixed("k.cu")
    assert done.status == 0 and b"t[32][33]" in changed["k.cu"]
    assert "32-way to 1-way" in done.err and "assumed" not in done.err


def test_a_conflict_of_a_later_instance_is_fixed_and_one_of_some_sizes_gets_a_note():
    Path("k.cu").write_text("""
    template <int N> __global__ void later(float *o) {
      __shared__ float s[32][N];
      for (int i = 0; i < 32; i++) s[i][threadIdx.x] = o[threadIdx.x];
      __syncthreads();
      o[threadIdx.x] = s[threadIdx.x][0];
    }
    __global__ void some(float *o, int ld) {
      extern __shared__ float s[];
      s[threadIdx.x * ld] = o[threadIdx.x];
      __syncthreads();
      o[threadIdx.x] = s[threadIdx.x];
    }
    void go(float *o) { later<33><<<1, 32>>>(o); later<33><<<1, 32>>>(o); later<32><<<1, 32>>>(o); }
    """)
    done, changed = fixed("k.cu")
    assert b"s[32][N + 2]" in changed["k.cu"]
    assert "'later<32>' to use rows that are longer by 2: 32-way to 2-way" in done.err
    assert "no patch for 's' in 'some': it conflicts only at some sizes" in done.err


def test_a_conflict_of_an_explicit_instance_alone_is_fixed():
    kernel = "template <int N> " + WIDE % ("t[i / 32][i % 32]", "t[i % N][i / N % 32]")
    host = "template __global__ void k<32>(float*);\nvoid go(float* p) { k<1><<<1, 256>>>(p); }"
    write({"k.cu": kernel + host})
    done, changed = fixed("k.cu")
    assert done.status == 0 and b"t[32][33]" in changed["k.cu"]


def test_a_location_that_is_no_path_or_an_unread_language_does_not_stop_it():
    text = vyre("opt", "--print-debuginfo", EXAMPLES / "transpose.vyre").out
    write({"k.vyre": text.replace("transpose.vyre", "a\\00b"), "k.cl": "__kernel void k() {}"})
    done = vyre("audit", "--fix", "k.vyre", "k.cl")
    assert "W-BANK-CONFLICT" in done.out and "is not read" in done.err

"""The audit finds a project's headers: by its compile commands, or else in its repository."""

import json
import os
import shlex
from pathlib import Path

import pytest

import vyreir
from helpers.commands import vyre
from helpers.support import package
from vyreir.formats.cuda.compile_commands import Database
from vyreir.formats.cuda.importer import parsing
from vyreir.formats.cuda.importer.host import importer as host_importer
from vyreir.formats.cuda.project import repository_of
from vyreir.formats.options import ReadOptions

KERNEL = """__global__ void k(float *p) {
  __shared__ float t[32][PITCH];
  t[threadIdx.x][0] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = t[0][threadIdx.x];
}
"""
LAUNCH = "void go(float *p) { k<<<1, 32>>>(p); }\n"
USER = '#include "sizes.h"\n' + KERNEL + LAUNCH


def pitch(number):
    """A store down a column of the tile then has as many ways as this has factors of 2."""
    return f"#define PITCH {number}\n"


@pytest.fixture(autouse=True)
def in_a_repository(tmp_path, monkeypatch):
    package("clang")
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text if isinstance(text, str) else json.dumps(text))


def entry(command, file="../src/k.cu", folder="build"):
    key = "command" if isinstance(command, str) else "arguments"
    return {"directory": os.path.abspath(folder), "file": file, key: command}


def audited(*words):
    done = vyre("audit", *words, "--format=json", "--verbose")
    assert done.status == 0, done.err
    return json.loads(done.out)["kernels"], done.err


def ways(*words):
    kernels, said = audited(*words)
    return [each["bank_conflict"]["sites"][0]["way_count"] for each in kernels], said


@pytest.mark.parametrize(
    ("command", "folders", "defines"),
    [
        ("clang++ -Ia -I b -isystem c -iquote d -isystem=e", "a b c d e", []),
        ("/opt/cuda/bin/nvcc -I a,b --include-path=c --system-include d", "a b c d", []),
        ("ccache nvcc -DA=1,B -D C=2 --define-macro=D -UB", "", ["A=1", "C=2", "D"]),
        (
            r"nvcc '-DT=pair<a\,b>' -Xcompiler=-DX,-fPIC -Xcompiler -DY",
            "",
            ["T=pair<a,b>", "X", "Y"],
        ),
        (r"clang++ '-DT=pair<a,b>' -DS=\"s\" -DS2='a b'", "", ["T=pair<a,b>", 'S="s"', "S2=a b"]),
        ("nvcc --options-file flags.rsp -DR=2", "a b", ["R=2"]),
        ("clang++ @flags.rsp @gone.rsp -include-pch x.pch", "a b", ["R=1"]),
        ("nvcc -isystem toolkit -Ia -o k.o -c ../src/k.cu", "a", []),
    ],
)
@pytest.mark.parametrize("form", [str, shlex.split])
def test_the_spellings_of_a_command(command, folders, defines, form):
    write({"build/flags.rsp": '-I"a"\r\n-Ib -DR=1 @flags.rsp', "build/toolkit/cuda_runtime.h": ""})
    write({"db.json": [entry(form(command))]})
    options, _ = Database("db.json").applied("src/k.cu", ReadOptions())
    assert options.include_dirs == [os.path.abspath(f"build/{each}") for each in folders.split()]
    assert options.defines == defines and not options.pre_includes


@pytest.mark.parametrize("place", [".", "build", "build/Release", "cmake-build-debug"])
def test_the_commands_are_found_and_win_over_a_search(place):
    commands = [entry("nvcc -I../near", "../src/other.cu"), entry("nvcc -I../far/inc")]
    write({"src/k.cu": USER, "src/near/sizes.h": pitch(32), "far/inc/sizes.h": pitch(36)})
    write({f"{place}/compile_commands.json": commands})
    assert ways("src/k.cu")[0] == [4]


def test_flags_win_over_the_commands_which_a_header_borrows():
    commands = [entry("nvcc -DPITCH=32", "../a.cu"), entry("nvcc -DPITCH=34", "../src/x.cu")]
    write({"src/k.cuh": KERNEL + LAUNCH, "elsewhere/db.json": commands})
    flags = "src/k.cuh", "--compile-commands=elsewhere/db.json"
    assert ways(*flags)[0] == [2] and ways(*flags, "-DPITCH=40")[0] == [8]


def test_a_forced_header_and_the_dialect_are_taken():
    first = "consteval int wide() { return 48; }\n#define PITCH wide()\n"
    commands = [entry("nvcc -std=c++20 -I../inc --pre-include first.h")]
    write({"src/k.cu": KERNEL + LAUNCH, "inc/first.h": first, "compile_commands.json": commands})
    assert ways(".")[0] == [16]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[{"file": "k.cu",\n }]', "compile_commands.json:2:2: error: this is not JSON"),
        ("{}", "must be a list"),
        ('[{"file": "k.cu", "directory": "."}]', "entry 1 must have"),
        ('[{"file": "k.cu", "directory": ".", "arguments": ["\\u0000"]}]', "entry 1 must have"),
        ('[{"file": "k.cu", "directory": ".", "command": "cc \'"}]', "no closing quotation"),
        ("[" * 100_000, "nesting is deeper"),
    ],
    ids=range(6),
)
def test_broken_commands_are_one_error(text, said):
    write({"k.cu": USER, "other.cu": USER, "compile_commands.json": text})
    done = vyre("audit", "k.cu", "other.cu")
    assert done.status == 1 and done.err.count(said) == 1


def test_commands_that_were_asked_for_must_exist():
    write({"k.cu": USER})
    done = vyre("audit", "k.cu", "--compile-commands=gone.json")
    assert done.status == 1 and "gone.json: error: cannot read the file" in done.err


def test_the_nearest_header_wins_but_no_patch_rests_on_it():
    write({"a/src/k.cu": USER, "a/include/sizes.h": pitch(32), "b/sizes.h": pitch(33)})
    found, said = ways("a/src/k.cu")
    assert found == [32] and "note: taking 'sizes.h' from a/include/sizes.h, and not from b" in said
    done = vyre("audit", "a/src/k.cu", "--diff")
    assert done.out == "" and "several files that 'sizes.h' may be" in done.err
    assert "+++ b/a/src/k.cu" in vyre("audit", "a/src/k.cu", "--diff", "-Ia/include").out


@pytest.mark.parametrize(("other", "is_ambiguous"), [(32, False), (33, True)])
def test_a_tie_between_headers_that_differ_is_a_warning(other, is_ambiguous):
    write({"src/k.cu": USER, "a/sizes.h": pitch(32), "b/sizes.h": pitch(other)})
    done = vyre("audit", "src/k.cu", "--diff")
    assert ("warning: taking 'sizes.h' from a/sizes.h" in done.err) == is_ambiguous
    assert bool(done.out) != is_ambiguous


def test_a_search_follows_headers_and_leaves_out_what_is_not_the_projects():
    outer = "#include <stdio.h>\n#include <deep/inner.h>\n"
    write({"src/k.cu": USER, "x/sizes.h": outer, "y/z/deep/inner.h": pitch(34)})
    write(dict.fromkeys(["x/env/deep/inner.h", "x/.old/deep/inner.h", "x/e/inner.h"], pitch(32)))
    write({"x/env/pyvenv.cfg": "", "compat/stdio.h": "#error not this one"})
    found, said = ways("src/k.cu")
    assert found == [2] and "not from" not in said and "compat" not in said


def test_the_root_of_a_repository(tmp_path, monkeypatch):
    write({"lib/LICENSE": "", "lib/src/k.cu": ""})
    assert repository_of("lib/src/k.cu") == str(tmp_path)
    os.rmdir(".git")
    assert repository_of("lib/src/k.cu") == str(tmp_path / "lib")
    os.remove("lib/LICENSE")
    monkeypatch.chdir("lib/src")
    assert repository_of("k.cu") == str(tmp_path / "lib/src")
    assert repository_of("k.cu", [".."]) == str(tmp_path / "lib")


def test_a_header_is_audited_where_it_is_included_and_its_comments_count():
    text = pitch(32) + KERNEL.replace(
        "= p[threadIdx.x];", "= 1; // vyre-audit: ignore W-BANK-CONFLICT"
    )
    write({"inc/k.cuh": text, "src/a.cu": '#include "k.cuh"\n' + LAUNCH})
    write({"inc/unused.cuh": pitch(33) + KERNEL})
    (included, alone), _ = audited(".")
    assert (included["location"]["file"], included["workgroup"]) == ("inc/k.cuh", [32, 1, 1])
    assert [e["silenced"] for e in included["findings"] if e["code"] == "W-BANK-CONFLICT"] == [True]
    assert alone["location"]["file"].endswith("inc/unused.cuh")


@pytest.mark.parametrize(
    "start",
    ['#include "made.h"', '#define H "made.h"\n#include H', "#define K __attribute__((global))"],
)
def test_a_kernel_that_only_a_macro_shows_is_not_passed_over(start):
    write({"made.h": "#define K __global__", "k.cu": start + "\nK void k(int *p) { *p = 0; }"})
    assert len(audited("k.cu")[0]) == 1


def test_a_header_has_one_name_whatever_link_leads_to_it():
    users = {f"{e}.cu": f'#include "{e}/k.cuh"\n{LAUNCH}' for e in ("alias", "real")}
    write({"real/k.cuh": pitch(32) + KERNEL, **users})
    Path("alias").symlink_to("real")
    assert [each["location"]["file"] for each in audited(".")[0]] == ["real/k.cuh"]


def test_a_file_with_no_kernel_is_not_parsed(monkeypatch):
    monkeypatch.setattr(parsing, "_parse", None)
    write({"host.cu": '#include "a.h" // __global__\nint f();', "a.h": '#include "host.cu"'})
    write({"jit.cu": 'auto a = "__global__ void k() {}", b = R"(\n__global__ void k() {})";'})
    assert audited("jit.cu")[0] == []
    assert audited("host.cu")[0] == []


def test_instances_that_are_too_large_together_cost_only_some_of_them(monkeypatch):
    monkeypatch.setattr(host_importer, "MOST_OPS", 1)
    launches = "".join(f"k<{each}><<<1, 32>>>(p);" for each in (33, 35, 37))
    write({"k.cu": f"template <int PITCH> {KERNEL} void go(float *p) {{ {launches} }}"})
    [first], _ = audited("k.cu")
    assert first["not_counted"][0]["reason"].startswith("2 more of its instances")
    assert [each["not_counted"] for each in audited("k.cu", "--kernel=k")[0]] == [[], [], []]


def test_a_folder_gets_a_smaller_sample_and_the_same_verdict():
    kernel = "__global__ void k(float *p) { p[(blockIdx.x * 256 + threadIdx.x) * 8] = 0; }"
    write({"d/k.cu": kernel + "void go(float *p) { k<<<200, 256>>>(p); }"})
    [alone], [among] = audited("d/k.cu")[0], audited("d")[0]
    assert (alone["sampled"], among["sampled"]) == (False, True)
    for each in (alone, among):
        assert [finding["code"] for finding in each["findings"]] == ["W-COALESCE-STRIDED"]
        assert each["coalesce"]["sites"][0]["sectors"] == 200 * 256


def test_a_folder_gives_the_kernels_of_files_that_are_named_as_plain_cxx():
    write({"src/k.cpp": KERNEL + LAUNCH, "alone.h": pitch(8) + KERNEL.replace(" k(", " h(")})
    write({"used.hpp": pitch(2) + KERNEL, "user.cu": '#include "used.hpp"\n' + LAUNCH})
    write({"host.cpp": '#define __global__\nauto text = "__global__ void k() {}";\nint f() {}'})
    others = entry("nvcc -DPITCH=16 -c ../src/a.cu", "../src/a.cu")
    own = entry("hipcc -DPITCH=4 -c ../src/k.cpp", "../src/k.cpp")
    write({"build/compile_commands.json": [others, own]})
    assert ways(".")[0] == [4, 2, 8]


def test_a_refusal_names_the_flag_that_would_define_its_macro():
    write({"sizes.h": f"#ifdef GPU\n#ifndef PITCH\n{pitch(4)}#endif\n#endif\n", "k.cu": USER})
    assert "the #ifdef at sizes.h:1:1 leaves out its #define: try -D GPU" in vyre("audit", ".").err
    assert ways(".", "-DGPU")[0] == [4]


@pytest.mark.parametrize(("other", "status"), [("", 1), ("__global__ void on(int *p) {}", 0)])
def test_the_branch_that_leaves_out_a_kernel_is_named(other, status):
    write({"k.cu": f"{pitch(4)}#ifdef FAST\n{KERNEL}#endif\n{other}"})
    done = vyre("audit", ".", "--verbose")
    assert done.status == status
    assert "the #ifdef at k.cu:2:1 leaves out a kernel: try -D FAST" in done.err


def test_an_include_folder_that_does_not_exist_gets_one_warning():
    settings = 'include-dirs = ["inc", "gone"]\n'
    write({"a.cu": USER, "sub/b.cu": USER, "inc/sizes.h": pitch(33), "vyre.toml": settings})
    expected = [
        "vyre-audit: warning: there is no include folder 'typo'",
        "vyre.toml:1:25: warning: there is no include folder 'gone'",
    ]
    said = audited(".", "-I", "typo", "-I", "inc", "-j1")[1]
    assert [line for line in said.splitlines() if "warning" in line] == expected
    assert "no include folder 'typo'" in vyre("opt", "a.cu", "-I", "typo").err
    vyreir.load("a.cu", include_dirs=["a.cu"], report=(reported := []).append)
    assert reported[0].message == "there is no include folder 'a.cu'"


HALVES = """#include <cuda_bf16.h>
#include <cuda_fp16.h>
template <class T, int N> __global__ void k(T *p) { p[threadIdx.x * N] = p[0]; }
void go(half *p, __nv_bfloat16 *q) { k<half, 64><<<1, 32>>>(p); k<nv_bfloat16, 64><<<1, 32>>>(q); }
"""


@pytest.mark.parametrize("spelled", ["k<half, 64>", "k<__half,64>", "k<__fp16, 64>"])
def test_an_instance_has_the_toolkits_types_in_its_name_and_answers_to_any_spelling(spelled):
    write({"k.cu": HALVES, "vyre.toml": f'[[kernel]]\nname = "{spelled}"\nblock = [64]\n'})
    kernels, said = audited("k.cu", f"--ignore=W-COALESCE-STRIDED:{spelled}")
    assert [each["kernel_id"] for each in kernels] == ["k<__half, 64>", "k<__nv_bfloat16, 64>"]
    assert [each["workgroup"][0] for each in kernels] == [64, 32]
    assert "warning" not in said
    write({"k.vyre": vyre("opt", "k.cu").out})
    for file in ("k.cu", "k.vyre"):
        [only] = audited(file, "--kernel", spelled)[0]
        assert only["kernel_id"] == "k<__half, 64>"

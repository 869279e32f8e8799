"""vyre.toml, the files that a run takes, and ignores that serve nothing."""

import os
import subprocess

import pytest

import vyreir
from helpers.commands import vyre
from helpers.projects import audited, conflicting, refused, write
from helpers.support import ROOT, package, program
from vyreir.diagnostics import Source
from vyreir.project.files import walk
from vyreir.report.silence import ignores_in

TRANSPOSE = (ROOT / "examples/transpose.vyre").read_text()
SCALED = """template <int N> __global__ void scaled(float* p, int step) {
  p[threadIdx.x * step * N * SCALE] = 0;
}
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vyre.toml", 'target = "sm_80"\nfail-on = "warning"'),
        ("vyre.toml", '\ufefftarget = "sm_80"\r\nfail-on = "warning"\r\n'),
        ("pyproject.toml", '[tool.vyre]\ntarget = "sm_80"\nfail-on = "warning"'),
        ("pyproject.toml", '[tool]\nvyre = { target = "sm_80", fail-on = "warning" }'),
    ],
)
def test_the_nearest_settings_hold_and_flags_win(name, text, monkeypatch):
    write({f"p/{name}": text, "p/a/k.vyre": TRANSPOSE, "p/a/pyproject.toml": "[not ours"})
    write({"p/b/k.vyre": TRANSPOSE, "p/b/vyre.toml": 'target = "sm_75"'})
    assert [each["target"] for each in audited("p")] == ["sm_80", "sm_75"]
    assert {each["target"] for each in audited("p", "--target", "sm_90")} == {"sm_90"}
    assert {each["target"] for each in audited("p", "--config", "p/b/vyre.toml")} == {"sm_75"}
    monkeypatch.chdir("p/a")
    assert vyre("audit", "k.vyre").status == 3
    assert vyre("audit", "../b/k.vyre").status == 0


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ('# fail_on\nfail_on = "mild"', "2:1", "did you mean 'fail-on'?"),
        ('target = "sm90"', "1:1", "did you mean 'sm_90'?"),
        ('as-written = "yes"', "1:1", "expected true or false"),
        ("jobs = true", "1:1", "expected a whole number"),
        ("block = [64, 32]", "1:1", "2048 threads is over the limit"),
        (r"exclude = ['third_party\cub']", "1:13", "is no pattern"),
        ("fix = true", "1:1", "give --fix on the command line"),
        ('ignore = [\n  "N-VEC-PACK",\n  "W-BANK",\n]', "3:4", "unknown finding code 'W-BANK'"),
        ('exclude = ["a", "[z-a]"]', "1:18", "is no pattern"),
        ('[[kernel]]\nname = "a"\nblock = 1\n[[kernel]]\nname = "b"\nblock = [0]', "6:1", "1 or"),
        ('[[kernel]]\nname = "a"\n  blok = [1]', "3:3", "did you mean 'block'?"),
        ('[[kernel]]\nname = "a"\ntarget = "sm_80"', "3:1", "move it above"),
        ("[[kernel]]\nblock = [1]", "2:1", "has no 'name'"),
        ("args = { m = 1, n = [2] }", "1:17", "expected a number for 'n'"),
        ("\ntarget = sm_80", "2:10", "this is not TOML"),
        pytest.param("a = " + "[" * 5000, "1:5005", "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_located(text, place, words):
    write({"vyre.toml": text, "k.vyre": TRANSPOSE})
    for command in ("audit", "opt"):
        done = vyre(command, "k.vyre")
        assert (done.status, done.out) == (2, "")
        assert done.err.startswith(f"vyre.toml:{place}: error:") and words in done.err
    with pytest.raises(vyreir.VyreError, match=f"vyre.toml:{place}"):
        vyreir.load("k.vyre")


def test_the_api_and_the_commands_agree():
    package("clang")
    settings = """
        target = "sm_80"
        include-dirs = ["inc"]
        defines = ["SCALE=4"]
        ignore = ["W-COALESCE-STRIDED:src"]
        args = { step = 1 }
        grid = [2]
        [[kernel]]
        name = "scaled"
        block = [64]
        args = { step = 8 }
    """
    source = "#include <s.cuh>\ntemplate __global__ void scaled<1>(float*, int);\n"
    write({"p/vyre.toml": settings, "p/inc/s.cuh": "", "p/src/k.cu": SCALED + source})
    module = vyreir.load("p/src/k.cu")
    [kernel] = vyreir.audit(module).kernels
    [same] = vyreir.Report.from_json(vyre("audit", "p/src/k.cu", "--format", "json").out).kernels
    for each in (kernel, same):
        assert (each.target, each.workgroup, each.grid) == ("sm_80", (64, 1, 1), (2, 1, 1))
        assert [(f.code, f.silenced) for f in each.findings] == [("W-COALESCE-STRIDED", True)]
    assert vyre("opt", "p/src/k.cu").out == vyreir.print_module(module)
    assert vyreir.audit(module, target="sm_90").kernels[0].target == "sm_90"
    assert not audited("p/src/k.cu", "--arg", "step=1", "-DSCALE=1")[0]["findings"]


@pytest.mark.parametrize("table", ["", '[[kernel]]\nname = "k"\n'])
def test_settings_give_an_mlir_kernel_its_launch(table):
    program("mlir-opt")
    text = """gpu.module @m { gpu.func @k(%out: memref<1024xf32>) kernel {
      %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
      %c0 = arith.constant 0 : index
      %tile = memref.view %bytes[%c0][]
        : memref<?xi8, #gpu.address_space<workgroup>>
        to memref<1024xf32, #gpu.address_space<workgroup>>
      %x = gpu.thread_id x
      %n = gpu.block_dim x
      %i = arith.muli %x, %n : index
      %v = memref.load %tile[%i] : memref<1024xf32, #gpu.address_space<workgroup>>
      memref.store %v, %out[%x] : memref<1024xf32>
      gpu.return
    } }"""
    write({"k.mlir": text})
    by_flags = vyre("opt", "k.mlir", "--block", "32", "--shared-bytes", "4096")
    assert by_flags.status == 0 and "memref<4096x" in by_flags.out
    write({"vyre.toml": f"{table}block = [32]\nshared-bytes = 4096"})
    assert vyre("opt", "k.mlir").out == by_flags.out


@pytest.mark.parametrize(
    ("array", "launch", "checked"),
    [
        ("extern __shared__ float t[]", "b, bytes", "blocks of 32 x 32\n"),
        ("__shared__ float t[1024]", "dim3(16, 16)", "and 'k' in blocks of 16 x 16\n"),
    ],
)
def test_a_patch_takes_the_settings_as_it_takes_flags(array, launch, checked):
    package("clang")
    source = f"""__global__ void k(float* o, int n) {{
      {array};
      t[threadIdx.y * blockDim.x + threadIdx.x] = threadIdx.x;
      __syncthreads();
      o[threadIdx.y * n + threadIdx.x] = t[threadIdx.x * blockDim.x + threadIdx.y];
    }}
    void run(float* o, int n, dim3 b, int bytes) {{ k<<<1, {launch}>>>(o, n); }}"""
    write({"k.cu": source})
    flags = "--block", "32,32", "--shared-bytes", "4096", "--arg", "n=32"
    by_flags = vyre("audit", "k.cu", "--diff", *flags)
    assert "t_index" in by_flags.out and checked in by_flags.err
    write({"vyre.toml": "block = [32, 32]\nshared-bytes = 4096\nargs = { n = 32 }"})
    assert vyre("audit", "k.cu", "--diff") == by_flags


def test_no_output_replaces_the_settings():
    write({"vyre.toml": "jobs = 1", "k.vyre": TRANSPOSE})
    assert "would overwrite the settings" in vyre("audit", ".", "-o", "vyre.toml").err


def test_the_files_are_those_that_git_sees():
    ignored = {
        ".gitignore": "build/\n*.gen.cu\n!keep.gen.cu\n/top.cu\nout/*\n!out/in\n[z-a]\n\\#x.cu",
        "a/.gitignore": "\ufeff!b.gen.cu\r\ndeep/**/y.cu\r\n",
    }
    names = """top.cu a/top.cu build/k.cu a/build/k.cu a/b.gen.cu b.gen.cu keep.gen.cu out/k.cu
        out/in/k.cu out/in/c.gen.cu build/keep.gen.cu a/deep/e/y.cu deep/y.cu #x.cu a/mine.cu"""
    subprocess.run([program("git"), "init", "-q"], check=True)
    write(ignored | dict.fromkeys(names.split(), "") | {".git/info/exclude": "mine.cu"})
    for folder in (".", "a"):
        command = [program("git"), "ls-files", "-o", "--exclude-standard", f"{folder}/*.cu"]
        listed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert sorted(map(os.path.normpath, walk(folder))) == sorted(listed.split())
    assert "build/k.cu" in walk("build")


def test_exclusion(tmp_path):
    write(dict.fromkeys(["p/k.vyre", "p/old/k.vyre", "p/third/k.vyre"], TRANSPOSE))
    write({"p/vyre.toml": 'exclude = ["third/**"]', "p/third/vyre.toml": "exclude = ['k.*']"})

    def files(*args):
        return [each["location"]["file"] for each in audited(*args)]

    assert files("p") == ["p/k.vyre", "p/old/k.vyre"]
    for glob in ("old", "old/**", "p/old", "./p/old/", tmp_path / "p/old"):
        assert files("p", "--exclude", glob) == ["p/k.vyre"]
    assert files("p/third/k.vyre") == ["p/third/k.vyre"]
    assert files("p/third/k.vyre", "--force-exclude") == []


def test_the_kernels_of_an_excluded_header_are_left_out():
    package("clang")
    write({"third/t.cuh": conflicting("theirs") + refused(), "k.cu": '#include "third/t.cuh"\n'})
    done = vyre("audit", "k.cu", "--exclude", "third", "--fail-on", "warning")
    assert (done.status, vyre("audit", "k.cu").status) == (0, 1)


def test_what_matches_nothing_is_a_warning():
    settings = 'ignore = ["W-BANK-CONFLICT:a", "N-VEC-PACK"]\n[[kernel]]\nname = "transpos"'
    comment = "// vyre-audit: ignore W-COALESCE-STRIDED\n"
    write({"vyre.toml": settings, "a/k.vyre": comment + TRANSPOSE})
    done = vyre("audit", ".", "--ignore", "W-BANK-CONFLICT:nowhere", "--fail-on", "warning")
    assert done.status == 0
    assert [line for line in done.err.splitlines() if "warning" in line] == [
        "vyre-audit: warning: --ignore W-BANK-CONFLICT:nowhere matches nothing",
        "a/k.vyre:1:1: warning: the ignore of W-COALESCE-STRIDED matches nothing",
        "vyre.toml:1:33: warning: the ignore of N-VEC-PACK matches nothing",
        "vyre.toml:3:1: warning: no input has a kernel 'transpos'",
    ]
    assert "vyre.toml" not in vyre("audit", "a").err


def test_a_comment_in_python_silences_too():
    text = "x = n // 2\ny = tl.load(p)  # vyre-audit: ignore W-COALESCE-STRIDED\n"
    (ignore,) = ignores_in(Source("k.py", text.encode()), pytest.fail)
    assert ignore.code == "W-COALESCE-STRIDED" and ignore.path.endswith("k.py:2")


def test_a_switch_that_is_turned_off_wins_over_its_setting():
    write({"vyre.toml": "as-written = true", "k.vyre": TRANSPOSE})
    assert audited("k.vyre")[0]["as_written"]
    assert not audited("k.vyre", "--as-written=false")[0]["as_written"]
    assert not audited("k.vyre", "--as-written", "--as-written=0")[0]["as_written"]
    assert audited("k.vyre", "--as-written=0", "--as-written")[0]["as_written"]


def test_the_api_runs_passes_as_written_where_the_command_does():
    write({"k.vyre": (ROOT / "examples/matmul_nt.vyre").read_text()})
    as_compiled = vyre("opt", "-p", "optimize-memory", "k.vyre").out
    write({"vyre.toml": "as-written = true"})
    vyreir.run_passes(module := vyreir.load("k.vyre"), "optimize-memory")
    as_written = vyre("opt", "-p", "optimize-memory", "k.vyre").out
    assert vyreir.print_module(module) == as_written != as_compiled


@pytest.mark.parametrize(
    ("where", "silenced"),
    [("k", [1, 1, 0]), ("ns::k", [1, 1, 0]), ("k.2", [0, 1, 0]), ("ns", [0, 0, 0])],
)
def test_an_ignore_names_a_kernel_as_the_kernel_flag_does(where, silenced):
    names = ("ns::k", "ns::k.2", "ns::kk")
    write({"a.vyre": "".join(TRANSPOSE.replace("@transpose", f'@"{each}"') for each in names)})
    kernels = audited("a.vyre", "--ignore", f"W-BANK-CONFLICT:{where}")
    assert [each["findings"][0]["silenced"] for each in kernels] == silenced

"""The audit takes every distinct launch and says a finding once. Other commands take one."""

import json
from pathlib import Path

import pytest

import vyreir
from helpers.commands import vyre
from helpers.projects import audited, write
from helpers.support import package
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import ReadOptions

TILE = """template <class T, int W> __global__ void flip(T *p) {
  __shared__ T t[32][W];
  t[threadIdx.y][threadIdx.x] = p[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  p[threadIdx.y * 32 + threadIdx.x] = t[threadIdx.x][threadIdx.y];
}
template <class T, int W> void run(T *p) { flip<T, W><<<1, dim3(32, 32)>>>(p); }
"""
FILL = "__global__ void fill(float *p, int s, float a) { p[threadIdx.x * s] = a; }\n"
STEP = "template <class T, int N> __global__ void k(T *p) { p[threadIdx.x] = N; }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(tmp_path)


def blocks(text, *flags):
    write({"k.cu": text})
    return [(each["kernel_id"], each["workgroup"][0]) for each in audited("k.cu", *flags)]


def open_findings(report):
    return [f for kernel in report for f in kernel["findings"] if not f["repeated"]]


def test_a_finding_is_said_once_for_the_instances_of_all_files():
    calls = {"a": "run<float, 32>(0); run<float, 33>(0);", "b": "run<int, 64>(0);"}
    write({f"{n}.cu": f'#include "k.cuh"\nvoid {n}() {{ {c} }}' for n, c in calls.items()})
    write({"k.cuh": TILE})
    [finding] = open_findings(report := audited("."))
    assert len(report) == 3 and finding["instances"] == ["flip<float, 32>", "flip<int, 64>"]
    text = vyre("audit", ".", "-j1").out
    assert text.count("W-BANK-CONFLICT") == 1
    assert "found in flip<float, 32> and flip<int, 64>" in text
    assert (
        len(json.loads(vyre("audit", ".", "-j1", "--format=sarif").out)["runs"][0]["results"]) == 1
    )


def test_launches_differ_only_by_what_decides_an_address():
    host = """static void go(int s, float a) { fill<<<1, 256>>>(0, s, a); }
        void all() { go(1, 1); go(1, 2); go(2, 1); go(32, 1); }"""
    write({"k.cu": FILL + host})
    report = audited("k.cu")
    assert [each["launch_arguments"] for each in report] == [["s=1"], ["s=2"], ["s=32"]]
    [finding] = open_findings(report)
    assert finding["instances"] == ["fill with s=2", "fill with s=32"]
    assert finding in report[2]["findings"], "the worst launch gives the figures"
    [given] = audited("k.cu", "--arg", "s=1")
    assert not given["findings"]


def test_other_commands_keep_one_kernel_for_each_name():
    write({"k.cu": FILL + "void go() { fill<<<1, 32>>>(0, 1, 0); fill<<<1, 64>>>(0, 2, 0); }"})
    assert len(audited("k.cu")) == 2
    [kernel] = kernels(vyreir.load(Path("k.cu")))
    assert (kernel.sym_name.data, kernel.workgroup_size[0]) == ("fill", 32)
    assert "host_call" not in vyre("opt", "k.cu").out


def test_a_block_of_the_users_chooses_among_the_launches():
    host = "void go() { fill<<<1, 32>>>(0, 1, 0); fill<<<1, 64>>>(0, 8, 0); }"
    write({"k.cu": FILL + host})
    assert [len(open_findings(audited("k.cu", "--block", n))) for n in (32, 64)] == [0, 1]


@pytest.mark.parametrize(
    ("block", "threads"),
    [
        ("n < 512 ? n : 512", 512),
        ("min(n, 128)", 128),
        ("(n + 31) / 32 * 32", 256),
        ("4 * device->warpSize", 128),
    ],
)
def test_an_open_block_has_one_likely_size(block, threads):
    host = f"void go(int n, Device *device) {{ fill<<<1, {block}>>>(0, 1, 0); }}"
    assert blocks(FILL + "struct Device { int warpSize; };" + host) == [("fill", threads)]


def test_a_table_that_a_long_loop_fills_is_not_taken_at_its_first_value():
    host = f"""void go(int n) {{
        int steps[2] = {{32, 32}};
        for (int i = 0; i < n; i++) {{ {"n--; " * 50} steps[i] = 1; }}
        fill<<<1, 32>>>(0, steps[0], 0); }}"""
    write({"k.cu": FILL + host})
    [finding] = open_findings(audited("k.cu"))
    assert "'s'" in finding["condition"]


@pytest.mark.parametrize("sizes", ["<< <1, 96 >> >", "<< <1, 96>>>", "<<<oops(), 96>>>"])
def test_a_launch_that_clang_stumbles_on_gives_its_block(sizes):
    assert blocks(FILL + f"void go() {{ fill{sizes}(0, 1, 0); }}") == [("fill", 96)]


def test_an_open_block_keeps_within_the_bounds_of_its_instance():
    text = """constexpr __device__ int lanes() { return 32; }
        template <int N> __global__ void __launch_bounds__(N * lanes()) k(int *p) { *p = 0; }
        void go(int n) { k<2><<<1, n>>>(0); k<4><<<1, n>>>(0); }"""
    assert blocks(text) == [("k<2>", 64), ("k<4>", 128)]


def test_an_error_in_a_host_template_does_not_cost_its_launches():
    host = """template <class T, int N> void run(T *p) { p->oops(); k<T, N><<<1, 2 * N>>>(p); }
        void go(float *p) { run<float, 16>(p); run<float, 48>(p); }"""
    assert blocks(STEP + host) == [("k<float, 16>", 32), ("k<float, 48>", 96)]


def test_a_host_template_that_nothing_calls_gives_its_block_and_constants():
    fixed = "template <class T> void run(T *p) { k<T, 7><<<1, 96>>>(p); }"
    assert blocks(STEP + fixed) == [("k<float, 7>", 96)]
    general = "template <int N> void run(int *p) { k<int, N><<<1, 2 * N>>>(p); }"
    assert blocks(STEP + general, "--kernel", "k<int, 80>") == [("k<int, 80>", 160)]


def test_a_type_that_is_named_as_an_index_is_guessed_to_be_an_integer():
    text = "template <class T, class Index> __global__ void k(T *p, Index n) { p[n] = 0; }"
    assert blocks(text) == [("k<float, int>", 256)]


def test_instances_with_one_printed_name_keep_their_own_launches():
    text = """template <int N> __device__ int f() { return N; }
        template <int (*F)()> __global__ void k(int *p) { *p = F(); }
        void go() {
        #ifndef __CUDA_ARCH__
          k<f<1>><<<1, 32>>>(0);
        #endif
          k<f<1>><<<1, 32>>>(0); k<f<2>><<<1, 64>>>(0);
        }"""
    assert [threads for _, threads in blocks(text)] == [32, 64]


def test_instances_past_the_limit_are_not_counted_and_can_be_named():
    calls = "".join(f"run<{a}, {b}>();" for a in range(1, 7) for b in range(6))
    text = f"""template <int A, int B> __global__ void k(int *p) {{ p[threadIdx.x] = B; }}
        template <int A, int B> void run() {{ k<A, B><<<1, 32 * A>>>(0); }}
        void go() {{ {calls} }}"""
    write({"k.cu": text})
    report = audited("k.cu")
    assert {each["workgroup"][0] for each in report} == set(range(32, 224, 32))
    [skipped] = [each["reason"] for kernel in report for each in kernel["not_counted"]]
    assert skipped.startswith(f"{36 - len(report)} more of its instances")
    assert blocks(text, "--kernel", "k<6, 5>") == [("k<6, 5>", 192)]


def test_a_call_in_the_launch_bounds_is_no_kernel():
    text = """constexpr __host__ __device__ int most() { return 64; }
        __global__ void __launch_bounds__((most() < 128 ? most() : 128)) k(int *p) { *p = 0; }
        void host() { oops = 1; }"""
    write({"k.cu": text})
    assert vyre("audit", "k.cu").status == 0


@pytest.mark.parametrize(
    "host",
    [
        "void f(float *p) { int s = 1; again: fill<<<1, 64>>>(p, s, 0); if (s++ < 8) goto again; }",
        "void f(float *p) { int s = 1; once([&] { s = 8; }); fill<<<1, 64>>>(p, s, 0); }",
        "#include <functional>\nvoid f(float *p) { int s = 1; auto up = [&] { s = 8; };\n"
        "std::function<void()> w = up; w(); fill<<<1, 64>>>(p, s, 0); }",
        "struct A { virtual int s() { return 1; } };\n"
        "void f(float *p, A &a) { fill<<<1, 64>>>(p, a.s(), 0); }",
    ],
)
def test_a_value_that_may_have_changed_does_not_make_a_kernel_clean(host):
    write({"k.cu": FILL + host})
    [finding] = open_findings(audited("k.cu"))
    assert "grows with 's'" in finding["message"]


def test_the_instances_in_a_table_are_taken_before_a_guess():
    table = "void go(int n) { static Table all = {{1, k<int, 1>}, {8, k<int, 8>}}; }"
    assert [name for name, _ in blocks(STEP + table)] == ["k<int, 1>", "k<int, 8>"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("p[0] = nothing;", "cannot import"),
        ("if (n < 0 && n > 0) p[1] = 0; p[0] = N;", "not counted in the"),
    ],
)
def test_one_instance_speaks_for_the_rest_unless_all_are_asked_for(body, said):
    kernel = f"template <int N> __global__ void k(int *p, int n) {{ {body} }}\n"
    write({"k.cu": kernel + "void go(int n) { k<1><<<1, 32>>>(0, n); k<2><<<1, 32>>>(0, n); }"})
    runs = (vyre("audit", "k.cu", *flags) for flags in ([], ["--verbose"]))
    assert [(each.out + each.err).count(said) for each in runs] == [1, 2]


def test_an_instance_keeps_in_registers_what_the_one_before_needed_in_memory():
    """The second starts with the first one's hints, and its index must not become data."""
    text = """template <int N> __global__ void k(float *p, int i) {
      int at[2] = {(int)threadIdx.x, (int)threadIdx.x * 32};
      if (N == 1) at[i] = 0;
      p[at[1]] = 0;
    }
    void run(float *p, int i) { k<1><<<1, 32>>>(p, i); k<2><<<1, 32>>>(p, i); }
    """
    write({"k.cu": text})
    codes = {k["kernel_id"]: [f["code"] for f in k["findings"]] for k in audited("k.cu")}
    assert codes == {"k<1>": ["N-DATA-DEPENDENT"], "k<2>": ["W-COALESCE-STRIDED"]}


def test_an_instance_has_the_elements_that_it_would_have_alone():
    text = """template <int N> __global__ void k(int *p, int i) {
      int own[4];
      own[i] = p[0];
      if (N == 1) ((char *)own)[i] = 0;
      p[threadIdx.x] = own[1];
    }
    void run(int *p, int i) { k<1><<<1, 32>>>(p, i); k<2><<<1, 32>>>(p, i); k<3><<<1, 32>>>(p, i); }
    """
    options = ReadOptions(every_launch=True)
    module = formats.read(Source("k.cu", text), "cuda", options, lambda said: None)
    own = [b for k in kernels(module) for b in k.bindings if b.label.data == "own"]
    assert [each.buffer.length for each in own] == [16, 4, 4]

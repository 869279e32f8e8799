"""What the CUDA reader makes of a file: launches, assumptions, refusals and GPU built-ins."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import pytest

from helpers.support import EXAMPLES, package
from vyreir import formats
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of, only_kernel, walk
from vyreir.dialect.types import F32, F64, SI16, SI32, SI64, BufferType
from vyreir.dialect.understood import why_not_understood
from vyreir.execution.compare import first_difference
from vyreir.execution.interpreter import RunOptions, run
from vyreir.execution.launch import prepare_launch
from vyreir.formats.options import NoKernelError, ReadOptions
from vyreir.hardware.targets import TARGETS
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.pipeline import Pipeline
from vyreir.transforms.registry import PassRegistry

TARGET = TARGETS["sm_90"]


@pytest.fixture(autouse=True)
def _libclang():
    package("clang")


def read(text, name="k.cu", **options):
    messages = []
    module = formats.read(Source(str(name), text), "cuda", ReadOptions(**options), messages.append)
    return {each.sym_name.data: each for each in kernels(module)}, messages


def outputs(kernel, **given):
    result = run(kernel, prepare_launch(kernel, TARGET, given), TARGET, RunOptions())
    assert not result.findings, result.findings
    return result.outputs


def bindings(kernel):
    return {each.label.data: each for each in kernel.bindings}


def accesses(kernel):
    return [op for op in walk(kernel) if isinstance(op, ops.AccessOp)]


def test_the_example_transposes():
    text, args = (EXAMPLES / "transpose.cu").read_text(), {"width": "96", "height": "64"}
    found, _ = read(text, grid=(3, 2, 1), args=args)
    matrix = np.arange(64 * 96, dtype=np.float32).reshape(64, 96)
    assert (outputs(found["transpose"], **{"in": matrix})["out"] == matrix.T.ravel()).all()


def test_parameters_keep_their_names_and_promises():
    found, _ = read("""
        struct Options { int width; float *scale; };
        __constant__ short taps[4];
        __device__ double total;
        __global__ void k(const float4 *__restrict__ a, float *b, int unused, Options o, int *c,
                          void *raw) {
          c = (int *)__builtin_assume_aligned(c, 16);
          b[0] = a[0].x + taps[o.width] + *o.scale + c[0]++ + total + *(long *)raw;
        }""")
    kernel = found["k"]
    facts = {
        name: (b.space.data, b.access.data, b.may_alias is not None, b.alignment, *b.buffer)
        for name, b in bindings(kernel).items()
    }
    assert facts == {
        "a": ("global", "read_only", False, 16, F32, None),
        "b": ("global", "write_only", True, 4, F32, None),
        "o.scale": ("global", "read_only", True, 4, F32, None),
        "c": ("global", "read_write", True, 16, SI32, None),
        "raw": ("global", "read_only", True, 8, SI64, None),
        "taps": ("constant", "read_only", False, 16, SI16, 4),
        "total": ("global", "read_only", True, 16, F64, 1),
    }
    assert [(p.label.data, p.typical) for p in kernel.params] == [
        ("unused", None),
        ("o.width", None),
    ]
    assert kernel.in_bounds is not None


def test_a_struct_moves_in_as_few_accesses_as_its_alignment_allows():
    found, _ = read("""
        struct __align__(8) Mixed { float x; int n; };
        __global__ void k(float4 *a, float3 *b, Mixed *c, double4 *d, half2 *e) {
          a[0] = a[1]; b[0] = b[1]; c[0] = c[1]; d[0] = d[1]; e[0] = e[1]; a[2].y = a[3].z = 0;
        }""")
    stores = [op.value_type.bytes for op in accesses(found["k"]) if op.direction == "store"]
    assert stores == [16, 4, 4, 4, 8, 16, 16, 4, 4, 4]
    assert len(accesses(found["k"])) == 2 * len(stores) - 2


def test_all_extern_shared_arrays_are_one_buffer():
    text = """
        extern __shared__ float floats[];
        template <class T> __device__ T *as() { extern __shared__ char raw[]; return (T *)raw; }
        __global__ void k(unsigned *out) { floats[1] = 1; out[0] = as<unsigned>()[1]; }
        __global__ void bytes(double *out) { as<double>()[0] = 2; out[0] = *as<double>(); }"""
    found, messages = read(text, block=(1, 1, 1), shared_bytes=64)
    assert outputs(found["k"])["out"].tolist() == [0x3F800000] and not messages
    assert bindings(found["bytes"])["raw"].buffer == BufferType(F64, 8)
    found, messages = read(text, block=(1, 1, 1))
    assert bindings(found["k"])["floats"].buffer.length is None
    assert [each.help for each in messages] == ["add --shared-bytes N"]


def test_locations_are_in_the_users_file(tmp_path):
    (tmp_path / "get.h").write_text("__device__ float get(const float *p) { return p[1]; }\n")
    text = """#include "get.h"
#define WIDE(x) (*(float4 *)&(x))
__global__ void k(float *g) {
  __shared__ float s[64];
  /* é */ s[threadIdx.x] = get(g);
  atomicAdd(&s[0], WIDE(g[4]).x);
}"""
    kernel = read(text, tmp_path / "k.cu")[0]["k"]
    places = [location_of(op) for op in (kernel, *kernel.bindings, *accesses(kernel))]
    assert [place[1:] for place in places] == [
        (3, 17),
        (3, 26),
        (4, 20),
        (5, 28),
        (5, 11),
        (6, 25),
        (6, 14),
    ]
    assert {location_of(op).file for op in walk(kernel)} == {str(tmp_path / "k.cu")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_any_encoding_and_line_ending(encoding):
    text = "// é\r\n__global__ void k(int *p) {\r\n  p[0] = 1; }"
    [store] = accesses(read(text.encode(encoding))[0]["k"])
    assert location_of(store)[1:] == (3, 3)


def test_a_suffix_of_a_number_does_not_name_broken_host_code():
    text = "void f(at::Tensor e5);\n__global__ void k(float *p) { *p = 2.f + 1.e5; }"
    assert outputs(read(text, block=(1, 1, 1))[0]["k"])["p"].tolist() == [100_002]


def test_headers_and_definitions(tmp_path):
    (tmp_path / "size.h").write_text("#define SIZE 7\n")
    (tmp_path / "cuda_runtime.h").write_text("#error a real toolkit\n#define SIZE 1\n")
    text = """#include <vector>
        #include <cuda_runtime.h>
        #include <size.h>
        #include "absent.h"
        __global__ void k(int *p) { *p = SIZE * FACTOR; }
        int main() { std::vector<Unknown> v; return undeclared(v); }"""
    found, messages = read(
        text, include_dirs=[str(tmp_path)], defines=["FACTOR=3"], block=(1, 1, 1)
    )
    assert outputs(found["k"])["p"].tolist() == [21]
    assert [each.message.partition(";")[0] for each in messages] == ["going on without absent.h"]


def test_a_definition_leaves_the_built_ins_alone():
    text = "__global__ void k(T *p) { *p = __shfl_sync(~0u, N, 0); }"
    found, _ = read(text, defines=["N=3", "T=int", "x=y"], block=(1, 1, 1))
    assert outputs(found["k"])["p"].tolist() == [3]


def test_without_a_temporary_folder_the_prelude_is_read_as_text(monkeypatch, tmp_path):
    from vyreir.formats.cuda.importer import parsing

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(parsing, "_prelude_flags", parsing._prelude_flags.__wrapped__)
    assert list(read("__global__ void k(uint *p) {}")[0]) == ["k"]


def test_an_interrupt_in_a_visitor_is_not_lost(monkeypatch):
    from vyreir.formats.cuda.importer import cursors

    def interrupted(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(cursors, "_collect_child", type(cursors._collect_child)(interrupted))
    with pytest.raises(KeyboardInterrupt):
        read("__global__ void k() {}")


def test_the_child_takes_no_lock_that_another_thread_could_have_held(monkeypatch):
    def fork(fork=os.fork):
        if (child := fork()) == 0:
            monkeypatch.setattr(cached_property, "__get__", lambda *args: os.abort())
            monkeypatch.setattr("builtins.__import__", lambda *args: os.abort())
        return child

    monkeypatch.setattr(os, "fork", fork)
    assert list(read("__global__ void k() {}")[0]) == ["k"]


def test_threads_read_at_once_and_leave_the_interpreter_as_it_was():
    text = f"__global__ void k(int *p, int n) {{ *p = n{' + n' * 400}; }}"
    before = sys.getrecursionlimit(), sys.unraisablehook
    with ThreadPoolExecutor(4) as pool:
        printed = set(pool.map(lambda _: print_kernel(read(text)[0]["k"]), range(8)))
    assert len(printed) == 1 and (sys.getrecursionlimit(), sys.unraisablehook) == before


def test_only_what_every_device_computes_alike_is_folded():
    text = "__global__ void k(float *p) { *p = expf(1.5f) + rsqrtf(3.f) + sqrtf(2.f) * 3; }"
    kinds = [op.kind for op in walk(read(text)[0]["k"]) if isinstance(op, ops.ElementwiseOp)]
    assert kinds == ["exp", "rsqrt", "add", "add"]


def test_locals_that_a_reference_chooses_between_stay_out_of_memory():
    found, _ = read("""__global__ void k(int *p, int x, int y) {
        int2 u = {x, y}, v = {y, x};
        const int2 &w = *p ? u : v;
        (x < y ? x : y)++;
        *p = std::max(std::max(p[1], 0), x) + std::min(u.x, u.y) + w.y;
    }""")
    assert list(bindings(found["k"])) == ["p"]


def test_counted_loops_become_for_and_nothing_dead_is_left():
    found, _ = read("""__global__ void k(float *p, int n, size_t m) {
        int unused = n * 3 + p[9];
        for (int i = threadIdx.x; i < n; i += blockDim.x * gridDim.x) p[i] = 1;
        for (int i = 0; i <= m; ++i) { if (i & 1) continue; p[i] = 2; }
        int j = 0; while (j < 8) p[j++] = 3;
        for (int s = 8; s > 0; s /= 2) p[s] = 4;
    }""")
    loops = [op for op in walk(found["k"]) if op.name in ("vyre.for", "vyre.loop")]
    assert [(op.name, len(op.results)) for op in loops] == [("vyre.for", 0)] * 3 + [
        ("vyre.loop", 1)
    ]
    dead = [
        op for op in walk(found["k"]) if op.results and not op.regions and not op.results[0].uses
    ]
    assert not dead, print_kernel(found["k"])


LAUNCHES = """
    #define SIDE 16
    constexpr int WIDE = 4 * 32;
    __global__ void plain(int *p) { p[threadIdx.x] = 0; }
    __global__ void first(int *p) {}
    __global__ void second(int *p) {}
    __global__ void changed(int *p) {}
    __global__ void __launch_bounds__(WIDE / 2, 2) bounded(int *p) { p[threadIdx.x] = 0; }
    __global__ void tiled(int *p) { __shared__ int t[32][32]; t[threadIdx.y][threadIdx.x] = 0; }
    namespace deep { template <class T, int N> static __global__ void sum(T *p) { *p = N; } }
    template <int N> __global__ void __launch_bounds__(N) lost(int *p) { *p = N; }
    template <class T> __global__ void typed(T *p) { *p = 1; }
    template <int N> __global__ void never(int *p) {}
    void host(int *p, float *f, int n) {
      int rows = SIDE / 2;
      dim3 block(SIDE, rows), other(8, 8);
      other.y = n;
      plain<<<n, block>>>(p);
      changed<<<1, other>>>(p);
      void (*chosen)(int *) = first;
      if (n) chosen = &second;
      chosen<<<1, dim3(block.y, 2, 3)>>>(p);
      deep::sum<float, 4><<<1, 96>>>(f);
      deep::sum<int, WIDE><<<1, WIDE>>>(p);
      lost<64><<<undeclared, 64>>>(p);
    }"""


def test_blocks_and_instances_come_from_the_file():
    found, messages = read(LAUNCHES)
    assert {name: kernel.workgroup_size for name, kernel in found.items()} == {
        "plain": (16, 8, 1),
        "first": (8, 2, 3),
        "second": (8, 2, 3),
        "changed": (256, 1, 1),
        "bounded": (64, 1, 1),
        "tiled": (32, 8, 1),
        "deep::sum<float, 4>": (96, 1, 1),
        "deep::sum<int, 128>": (128, 1, 1),
        "lost<64>": (64, 1, 1),
        "typed<float>": (256, 1, 1),
    }
    said = "\n".join(map(str, messages))
    assert "assuming blocks of 256 threads for 'changed' and 1 more" in said
    assert "assuming the instance 'typed<float>'" in said
    assert "cannot import 'never'" in said and "--kernel 'never<N>'" in said


CHANGES = (
    *("tune(n)", "tune((n))", "aim(&n)", "aim(&(n))", "tune(b.x)", "shape(b)", "TUNE(n)", "SET(n)"),
    *("int &r = n; r = 8", "tune(c ? n : c)", "Tuner{}.on(n)", "Holder h{n}", "any(n)"),
    *("both(n, undeclared)", "Unknown u = both(n, 1)", "std::swap(c, n)"),
)
READS = ("show(n, b)", "show(b.x, b)", "both(c, n)", "(void)n", "Unknown u = up(c, n)", "c = n")


def test_a_block_size_that_the_host_may_change_is_not_taken():
    text = """void tune(int &); void tune(unsigned &); void aim(int *); void shape(dim3 &);
        int both(int &, int); void show(const int &, dim3); template <class T> void any(T &&);
        struct Tuner { void on(int &); }; struct Holder { int &held; };
        #define TUNE(x) tune(x)
        #define SET(x) x = 8
    """
    for index, use in enumerate(CHANGES + READS):
        text += f"""__global__ void k{index}() {{}}
            void host{index}(int c) {{
              int n = 32; dim3 b(2); {use}; k{index}<<<1, dim3(n, b.x)>>>(); }}"""
    blocks = [kernel.workgroup_size for kernel in read(text)[0].values()]
    assert dict(zip(CHANGES + READS, blocks, strict=True)) == {
        **dict.fromkeys(CHANGES, (256, 1, 1)),
        **dict.fromkeys(READS, (32, 2, 1)),
    }


def test_naming_a_kernel_or_an_instance():
    found, messages = read(LAUNCHES, kernel="sum<short,2*3>", block=(1, 1, 1))
    assert outputs(found["deep::sum<short, 6>"])["p"].tolist() == [6] and not messages
    for name, complaint in {
        "plane": "did you mean 'plain'",
        "sum<3, 3>": "names no single instance",
        "plain<int>": "names no single instance",
        "sum<int, 1>; int x": "is not a kernel's name",
    }.items():
        with pytest.raises(VyreError, match=complaint):
            read(LAUNCHES, kernel=name)


def test_overloads_and_specializations_are_told_apart():
    found, _ = read("""
        __global__ void k(int *p) {}
        __global__ void k(float *p) {}
        template <class T> __global__ void t(T *p) { *p = 1; }
        template <> __global__ void t<int>(int *p) { *p = 2; }
        void host() { t<int><<<1, 1>>>(0); }""")
    assert list(found) == ["k", "k.2", "t<int>"]
    assert outputs(found["t<int>"])["p"].tolist() == [2]


# What comes before the kernel, its body, and words of the refusal.
REFUSALS = {
    "assembly": ("", 'asm volatile("bar.sync 0");', "not valid PTX"),
    "cutlass": ("", "auto t = cute::make_tensor(p, 32);", "CUTLASS"),
    "texture": ("texture<int, 2> image;", "p[0] = tex2D(image, 1, 2);", "texture reference"),
    "launch": ("__global__ void child() {}", "child<<<1, 1>>>();", "launching a kernel"),
    "vanished": (
        "__device__ int f(Unknown x) { return 1; }",
        "p[f(threadIdx.x)] = 1;",
        "'f' rests",
    ),
    "in_macro": ("__device__ int g(Unknown x);\n#define G g(1)\n", "p[G] = 1;", "'G' rests"),
    "repaired": (
        "typedef Unknown real; typedef real r2;",
        "r2 x = 0.5; p[0] = x * 2;",
        "'r2' rests",
    ),
    "shrunk": ("struct Broken { Unknown a; int b; };", "p[sizeof(Broken)] = 1;", "Broken"),
    "nested": (
        "struct Outer { typedef Unknown Lost; using Alias = Lost; };",
        "Outer::Alias a = 0.5; *p = a;",
        "'Outer::Alias' rests",
    ),
    "behind_a_field": (
        "__device__ int h(Unknown x); struct W { int a; };\n#define BOTH(w) w.a = 1; *p = h(1)\n",
        "W w; BOTH(w);",
        "'BOTH' rests",
    ),
    "overload": (
        "__device__ int o(int) { return 1; } __device__ int o(Unknown, int = 0) { return 2; }",
        "*p = o(1.f);",
        "'o' rests",
    ),
    "enumerator": ("enum { ONE = UNKNOWN, TWO };", "p[TWO] = 1;", "'TWO' rests"),
    "undeclared": ("", "p[nowhere] = 1;", "undeclared identifier 'nowhere'"),
    "no_body": ("__device__ int far(int);", "p[0] = far(1);", "'far' has no definition"),
    "recursion": (
        "__device__ int r(int n) { return n ? r(n - 1) : 0; }",
        "*p = r(*p);",
        "recursive",
    ),
    "operator": (
        "struct Sum { int a; }; __device__ Unknown operator+(Sum a, Sum b) { return a.a; }",
        "Sum s{1}; p[s + s] = 1;",
        "'Sum' rests",
    ),
    "prelude": ("", "*__shfl_sync(~0u, p, 1) = 0;", "__shfl_sync"),
    "unrelated": ("", "__shared__ int s[2]; *p = p < s;", "different objects"),
    "pointer_table": ("", "*((int **)p)[0] = 1;", "'*p' is taken to be"),
    "forged": ("", "*(int *)64 = 1;", "aligned global memory"),
    "null": ("", "int *q = nullptr; *q = 1;", "null"),
    "goto": ("", "if (*p) goto in; if (p[1]) { in: *p = 2; }", "goto into a block"),
    "elvis": ("", "p[0] = p[1] ?: 2;", "no middle operand"),
    "destroyed": ("typedef int Int;", "p->~Int();", "of a destructor"),
    "designated": ("", "int v[2] = {[1] = 1}; p[0] = v[1];", "designator"),
    "bit_field": ("struct Bits { char c; int a : 3; };", "((Bits *)p)->a = 1;", "bit fields"),
    "destructor": ("struct D { int *q; __device__ ~D() { *q = 1; } };", "D d{p};", "destructor"),
    "two_bases": (
        "struct A { int a; }; struct B { int b; }; struct C : A, B {};",
        "((C *)p)->b = 1;",
        "multiple base",
    ),
    "pack_of_bases": (
        "template <class T> struct L { T a; }; template <class... T> struct M : L<T>... {};",
        "L<int> *l = (M<char, int> *)p; l->a = 1;",
        "multiple base",
    ),
    "hidden_bases": (
        "template <class T> struct N : A, B {}; template <class T> struct O : N<T> {};",
        "((O<int> *)p)->b = 1;",
        "multiple base",
    ),
    "virtual": (
        "struct V { __device__ virtual int v() { return 1; } };",
        "*p = ((V *)p)->v();",
        "virtual",
    ),
    "function": (
        "__device__ int one() { return 1; } __device__ auto held = one;",
        "*p = held();",
        "'held'",
    ),
    "huge_integer": ("", "__int128 x = *p; *p = x >> 70;", "__int128"),
    "nested_case": ("", "switch (*p) { case 0: if (p[1]) { case 1: *p = 2; } }", "case label"),
    "switch_init": ("", "switch (p[1]++; *p) { case 0: *p = 2; }", "header of a switch"),
    "mutable": ("", "int n = 0; auto f = [n]() mutable { return n++; }; auto g = f;", "mutable"),
    "far_destructor": ("struct F { __device__ ~F(); };", "F f;", "destructor"),
    "template_base": (
        "template <class T> struct Q { T a = 4; }; template <class T> struct H : Q<T> { int b; };",
        "H<int> h; *p = h.a;",
        "base class",
    ),
    "template_constructor": (
        "struct I { int a; template <class T> __device__ I(T t) : a(t + 1) {} };",
        "I i[1] = {8}; *p = i->a;",
        "name the type",
    ),
    "unseen_copy": (
        "struct J { int a = 0; J() = default; __device__ J(const J &j) : a(j.a + 1) {} };",
        "J j; *p = [=] { return j.a; }();",
        "copy constructor",
    ),
    "copied_this": (
        "struct K { int a; __device__ int m() { return [*this] { return a; }(); } };",
        "*p = K{1}.m();",
        "'*this'",
    ),
    "too_deep": ("", "if (*p) " * 120 + "*p = 1;", "limit of 100 levels"),
}
NOT_EVEN_AUDITED = [
    "assembly",
    "cutlass",
    "texture",
    "launch",
    "vanished",
    "in_macro",
    "repaired",
    "shrunk",
    "nested",
    "behind_a_field",
    "overload",
    "enumerator",
    "undeclared",
    "operator",
    "prelude",
    "goto",
    "too_deep",
]


@pytest.fixture(scope="module")
def refused():
    package("clang")
    text, lines = "", {}
    for name, (before, body, _) in REFUSALS.items():
        text += f"{before}\n__global__ void k_{name}(int *p) {{\n"
        lines[name] = text.count("\n") + 1
        text += f"{body}\n}}\n"
    # Its names are those of broken declarations, and its host method cannot be compiled.
    text += """struct Fine { int real; void log(Unknown to); };
        __global__ void good(Fine *f) { int g = 1; f[g].real = __shfl_sync(~0u, 2, 0); }"""
    return *read(text), lines


@pytest.mark.parametrize("name", REFUSALS)
def test_refused_by_name_and_line(refused, name):
    found, messages, lines = refused
    errors = [each for each in messages if f"import 'k_{name}'" in each.message]
    assert bool(errors) == (name in NOT_EVEN_AUDITED) == (f"k_{name}" not in found)
    error = (errors or why_not_understood(found[f"k_{name}"]))[0]
    assert error.severity == "error" and REFUSALS[name][2] in error.message
    is_in_callee = name in ("copied_this", "function")
    assert error.location.line == lines[name] - 2 * is_in_callee


def test_refusals_do_not_stop_other_kernels(refused):
    assert not why_not_understood(refused[0]["good"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "defines no __global__ function"),
        ("}} ( @", "clang's first error is at k.cu:1:1"),
        ("__global__ void k(Unknown *p) { *p = 1; }", "k.cu:1:19: error: cannot import 'k'"),
        ("API __global__ void k(int *p) { *p = 1; }", "cannot import 'k'"),
        ("__global__ void k(int *p) { *p = 1;", "cannot import 'k'"),
        ("template <class T __global__ void k(T *p) {}", "k.cu:1"),
    ],
)
def test_a_file_with_nothing_to_import(text, complaint):
    with pytest.raises(VyreError, match=complaint):
        read(text)


@pytest.mark.parametrize(("text", "name"), [("int f();", None), ("__global__ void k() {}", "j")])
def test_a_missing_kernel_has_an_error_of_its_own(text, name):
    with pytest.raises(NoKernelError):
        read(text, kernel=name)


def test_without_libclang_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("vyreir.formats.cuda.reader.find_spec", lambda name: None)
    with pytest.raises(VyreError, match=r"vyreir\[cuda-source\]"):
        read("")


T = np.arange(64)
LANE, WARP = T % 32, T // 32 * 32

# An expression of the thread `t` in a block of 16 x 4, and its value.
BUILT_INS = {
    "__shfl_sync(~0u, t, 35)": WARP + 3,
    "__shfl_sync(~0u, t, 1, 8)": T // 8 * 8 + 1,
    "__shfl_up_sync(~0u, t, 2, 16)": np.where(T % 16 < 2, T, T - 2),
    "__shfl_down_sync(~0u, (double)t, 5)": np.where(LANE + 5 > 31, T, T + 5),
    "__shfl_xor_sync(~0u, t, 3)": T ^ 3,
    "__popc(__ballot_sync(0xFF, t % 2))": 4,
    "__any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 50)": np.where(T < 32, 2, 1),
    "__reduce_max_sync(0xFFFF << (t & 16), t)": T // 16 * 16 + 15,
    "cg::tiled_partition<4>(cg::this_thread_block()).shfl_xor(int2{0, t}, 1).y": T ^ 1,
    "__syncthreads_count(t % 4 == 0)": 16,
    "cg::this_thread_block().thread_rank() + cg::this_grid().size()": T + 64,
    "cg::tiled_partition<8>(cg::this_thread_block()).meta_group_rank()": T // 8,
    "cg::tiled_partition<8>(cg::this_thread_block()).ballot(t % 8 == t / 8)": 1 << T // 8,
    "cg::reduce(cg::tiled_partition<4>(cg::this_thread_block()), t, cg::plus<int>())": T // 4 * 16
    + 6,
    "__half2float(__float2half(2049.f + t) + __float2half(1))": (
        (2049 + T).astype(np.float16) + np.float16(1)
    ).astype(int),
    "__high2float(__hfma2(half2(t, t), half2(2, 3), __float2half2_rn(1)))": 3 * T + 1,
    "(float)__float2bfloat16(t + 256.f)": np.round((T + 256) / 2) * 2,
    "__float2int_rn(t * 0.5f) + __float2int_rd(-0.5f)": np.round(T / 2) - 1,
    "__float_as_int(t) >> 23": T.astype(np.float32).view(np.int32) >> 23,
    "__ffs(t * 4) + __clz(1) + min(t - 1, 3u)": np.where(T, np.log2((T & -T) + (T == 0)) + 3, 0)
    + 31
    + np.where(T, np.minimum(T - 1, 3), 3),
    "__mul24(t + (1 << 24), -2) + __byte_perm(t, 0x100, 0x5550)": -T + 0x01010100,
    "frexpf(t + 1, &scratch) * 64 + scratch": np.frexp(T + 1)[0] * 64 + np.frexp(T + 1)[1],
    "roundf(1000 * log1pf(t)) + sqrt(t * t) + cbrtf(-8)": np.round(1000 * np.log1p(T)) + T - 2,
    'printf("%d", scratch = t) * 0 + scratch': T,
}


@pytest.fixture(scope="module")
def built_in_results():
    package("clang")
    lines = "".join(f"out[{i} * 64 + t] = {each};\n" for i, each in enumerate(BUILT_INS))
    found, _ = read(
        f"""namespace cg = cooperative_groups;
        __global__ void k(long *out) {{
          int t = threadIdx.y * 16 + threadIdx.x, scratch; {lines}
        }}""",
        block=(16, 4, 1),
    )
    return dict(zip(BUILT_INS, outputs(found["k"])["out"].reshape(-1, 64), strict=True))


@pytest.mark.parametrize("expression", BUILT_INS)
def test_built_in(built_in_results, expression):
    assert (built_in_results[expression] == BUILT_INS[expression]).all()


def test_atomics():
    found, _ = read(
        """__global__ void k(unsigned *n, float *f) {
          __shared__ alignas(16) int most;
          int t = threadIdx.x;
          if (t == 0) most = 0;
          __syncthreads();
          atomicMax(&most, t); atomicSub(n, 2); atomicInc(n + 1, 4); atomicOr(&n[2], 1 << t % 3);
          atomicAdd(f, 0.5f);
          __syncthreads();
          if (t == 0) atomicCAS(n + 3, 0, most);
        }""",
        block=(13, 1, 1),
    )
    result = outputs(found["k"], n=np.uint32([30, 0, 0, 0]), f=np.float32([0]))
    assert (result["n"].tolist(), result["f"].tolist()) == ([4, 3, 7, 12], [6.5])


def test_a_pointer_that_keeps_moving_keeps_its_place():
    text = "__global__ void k(int *p, const int *steps) { %s }"
    moves = "".join(f"p += steps[{i}]; *p = 1; p--;" for i in range(60))
    kernel = read(text % moves, block=(1, 1, 1))[0]["k"]
    result = outputs(kernel, p=np.zeros(123, np.int32), steps=np.full(60, 3, np.int32))
    assert np.flatnonzero(result["p"]).tolist() == list(range(3, 123, 2))


def test_each_loop_of_a_nest_is_lowered_twice_however_deep_it_lies(monkeypatch):
    from vyreir.formats.drafting.flow import Flow

    lowered, lower = [], Flow._lower
    monkeypatch.setattr(Flow, "_lower", lambda *args: lowered.append(args[1]) or lower(*args))
    loops = "".join(f"for (int i{k} = 0; i{k} < n; i{k}++) {{ s += a[i{k}];" for k in range(12))
    read(f"__global__ void k(float *a, int n) {{ float s = 0; {loops}{'}' * 12} a[0] = s; }}")
    assert len(lowered) == 2 * 12


def test_deep_loops_and_long_sums_take_no_exponential_time():
    loops = "".join(f"for (int i{n} = 0; i{n} < n; i{n}++) " for n in range(20))
    text = f"__global__ void k(int *p, int n) {{ int s = 0; {loops} s++; *p = s{' + n' * 1500}; }}"
    found, _ = read(text, block=(1, 1, 1), args={"n": "1"})
    assert outputs(found["k"])["p"].tolist() == [1501]


@pytest.mark.parametrize("passes", ["", "optimize-memory"])
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.vyre")), ids=lambda path: path.stem)
def test_our_own_cuda_imports_again_with_equal_results(path, passes):
    module = formats.read(Source.read(path), None, ReadOptions(), print)
    original = only_kernel(module).clone()
    pipeline = Pipeline(module, TARGET, print, remarks=False, check=False)
    for each in PassRegistry().parse(passes) if passes else ():
        pipeline.run(each)
    [kernel] = read(formats.write(module, "cuda", TARGET))[0].values()
    launch = prepare_launch(original, TARGET, fill_outputs=True)
    expected = run(original, launch, TARGET, RunOptions(sanitize=False)).outputs
    lengths = {f"{name}_length": len(array) for name, array in launch.buffers.items()}
    again = launch._replace(args={**lengths, **launch.args})
    assert kernel.workgroup_size == original.workgroup_size
    actual = run(kernel, again, TARGET, RunOptions(sanitize=False)).outputs
    assert set(actual) == set(expected) and first_difference(actual, expected) is None

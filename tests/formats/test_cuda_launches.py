"""What the CUDA reader takes from a file's launches, instances, target and missing headers."""

import numpy as np
import pytest

from helpers.support import package
from vyreir import api, formats
from vyreir.diagnostics import Source, VyreError
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import ReadOptions


def read(text, **options):
    package("clang")
    module = formats.read(Source("k.cu", text), None, ReadOptions(**options), lambda note: None)
    return {kernel.sym_name.data: kernel for kernel in kernels(module)}


def test_instances_come_through_wrappers_macros_and_explicit_instantiations():
    found = read("""
        template <class T, int N> __global__ void k(T *p) { *p = N; }
        template <class T> __global__ void elsewhere(T *p) { *p = 1; }
        #define INSTANCE(T) template __global__ void elsewhere(T *);
        INSTANCE(double)
        #define LAUNCH(T, N) k<T, N><<<1, N>>>(nullptr)
        template <class T> void wrapper() { LAUNCH(T, 64); }
        template void wrapper<int>();
        namespace { template <int N> struct Runner { static void go() { LAUNCH(char, N); } }; }
        void host() { LAUNCH(float, 32); wrapper<short>(); Runner<96>::go(); }""")
    assert {name: kernel.workgroup_size[0] for name, kernel in found.items()} == {
        "k<float, 32>": 32,
        "k<int, 64>": 64,
        "k<short, 64>": 64,
        "k<char, 96>": 96,
        "elsewhere<double>": 256,
    }


def test_a_launcher_may_return_the_error_of_asking_for_shared_memory():
    found = read("""
        template <int N> __global__ void k(int *p) { *p = N; }
        template <int N> cudaError_t go(int *p) {
          auto error = cudaFuncSetAttribute(k<N>, cudaFuncAttributeMaxDynamicSharedMemorySize, N);
          if (error != cudaSuccess) return error;
          k<N><<<3, 64, N>>>(p);
          return cudaGetLastError();
        }
        void host(int *p) { go<65536>(p); }""")
    assert found["k<65536>"].workgroup_size == (64, 1, 1)


def test_constant_arguments_become_defaults_and_no_others_do():
    [kernel] = read("""
        __global__ void k(int *p, int a, float b, int c, int d, int e, long f = -7) {
          if (p) *p = a + b + c + d + e + f;
        }
        void host(int *p, int given) {
          int n = 4 * 8, changed = 1;
          float scale = -0.5f;
          changed++;
          k<<<dim3(n / 8, 2), n>>>(p, n + 1, scale, given, changed, 2.9);
        }""").values()
    defaults = {each.label.data: each.typical for each in kernel.params if each.default is not None}
    assert kernel.grid_size == (4, 2, 1) and defaults == {"a": 33, "b": -0.5, "e": 2, "f": -7}


def defaults_of(kernel):
    return {each.label.data: each.typical for each in kernel.params if each.default is not None}


def launched(head, parameters, hosts, **options):
    """For each host function's body, the kernel that it launches as `K`."""
    for index, body in enumerate(hosts):
        head += f"""
            __global__ void k{index}({parameters}) {{ if (p) *p = n; }}
            void host{index}(int *o, int c) {{ {body.replace("K<<<", f"k{index}<<<")}; }}"""
    return dict(zip(hosts, read(head, **options).values(), strict=True))


FOLDED = {
    "ceil(n / 4.0)": 3,
    "(int)std::ceil((float)n / 3)": 4,
    "cdiv(n, 4) + CDIV(n, 5) + plain(n)": 16,
    "n % 4 + (n << 2) + (n >> 1)": 47,
    "n > 3 ? min(n, 7) : c": 7,
    "std::max(n, 12) - b.y": 10,
    "(unsigned char)(n * 30)": 44,
    "(n - 17) / 2 + 9": 6,
    "wide >> 31": 20,
    "cdiv(c, 4)": None,
    "counted(n)": None,
    "elsewhere(n)": None,
    "mutable_global": None,
    'printf("a")': None,
}


def test_host_expressions_fold_as_in_cxx():
    head = """constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }
        #define CDIV(a, b) (((a) + (b) - 1) / (b))
        int plain(int a) { if (a < 0) return 0; a += 1; return a; }
        int counted(int a) { static int calls = 0; return a + calls++; }
        int elsewhere(int), mutable_global = 3;"""
    start = "int n = 10; long wide = (long)n << 32; dim3 b(n, 2);"
    hosts = [f"{start} K<<<{each}, 1>>>(o, {each})" for each in FOLDED]
    for kernel, value in zip(
        launched(head, "int *p, int n", hosts).values(), FOLDED.values(), strict=True
    ):
        assert defaults_of(kernel).get("n") == value
        assert (kernel.grid and kernel.grid_size) == (value and (value, 1, 1))


def test_a_pointer_is_null_only_if_nothing_may_set_it():
    head = """#include "missing.h"
        void make(int *&); template <class T> void fill(T **);
        #define ALLOCATE(x) CHECK(cudaMalloc(&(x), 4))
        #define ASSIGN(x) (x) = (int *)malloc(4)
        #define HAND_ON(x) ASSIGN(x)
        #define SET_UP cudaMalloc(&d, 4)
        #define MAKE unknown
        #define RELEASE(x) cudaFree(x)"""
    setting = [
        *("cudaMalloc(&d, 4)", "cudaMalloc((void **)&(d), 4)", "d = (int *)malloc(4)", "make(d)"),
        *(
            "fill(&d)",
            "unknown(d)",
            "unknown((d), 4)",
            "pool.get(d)",
            "Unknown u(d)",
            "ALLOCATE(d)",
        ),
        *("ASSIGN(d)", "HAND_ON(d)", "SET_UP", "MAKE(d)", "[&] { d = o; }()", "if (c) d = o"),
    ]
    reading = ["", "cudaFree(d)", "if (d) free(d)", "RELEASE(d)", 'printf("%p", d)']
    hosts = [f"int *d = NULL; {each}; K<<<1, 1>>>(d)" for each in (*setting, *reading)]
    found = launched(head, "int *p = nullptr, int n = 4", [*hosts, "K<<<1, 1>>>()"])
    nulls = [host for host, kernel in found.items() if defaults_of(kernel).get("p_is_null")]
    assert nulls == [*hosts[len(setting) :], "K<<<1, 1>>>()"]


def test_an_undeclared_function_may_change_all_but_the_block():
    doubtful = ["parse(n)", "options.get(0, n)", "std::swap(n, c)"]
    harmless = ["malloc(n)", "std::vector<float> h(n); h.resize(n)", "cudaMemset(o, 0, n)"]
    hosts = [f"int n = 5; {each}; K<<<n, n>>>(o, n)" for each in doubtful + harmless]
    found = launched("", "int *p, int n", hosts).values()
    taken = [(k.grid and k.grid_size[0], k.threads, defaults_of(k).get("n")) for k in found]
    assert taken == [(None, 5, None), (None, 5, None), (None, 256, None), *[(5, 5, 5)] * 3]


def test_a_launch_that_is_ruled_out_is_passed_over():
    dead, live = "K<<<2, 2>>>(o, 4)", "K<<<1, c>>>(o, 5)"
    hosts = [
        f"if constexpr (sizeof(int) == 8) {dead}; else {live}",
        f"if (false) {{ if (c) {dead}; }} {live}",
        f"bool slow = true; if (c++; !slow) {dead}; {live}",
        f"if (int on = 1) c++; else {dead}; {live}",
        f"if (c) {live}; else if (0) {dead}",
    ]
    for kernel in launched("", "int *p, int n", hosts).values():
        assert kernel.grid is not None and kernel.grid_size == (1, 1, 1)
        assert defaults_of(kernel)["n"] == 5


def test_the_grid_follows_the_arguments_and_the_block_that_the_user_gives():
    hosts = [
        "K<<<(c + 31) / 32, 32>>>(o, c)",
        "int t = atoi(0); K<<<(c + t - 1) / t, t>>>(o, c)",
        "dim3 b(rand()); K<<<c / b.x, b>>>(o, c)",
        "K<<<c, 32>>>(o, c + 1)",
        "int g = c; c *= 2; K<<<g, 32>>>(o, c)",
    ]
    found = launched("", "int *p, int n", hosts, args={"n": "100"}, block=(32, 1, 1)).values()
    assert [each.grid and each.grid_size[0] for each in found] == [4, 4, 3, None, None]


def test_a_pointer_that_is_passed_twice_is_one_array():
    def run(arguments, second="int", **inputs):
        text = f"""__global__ void k(int *o, const {second} *p) {{ o[0] = 7; o[1] = p[0]; }}
            void host(int *a, int *b, int **all) {{ int *c = a; k<<<1, 1>>>({arguments}); }}"""
        given = {name: np.array(each, np.int32) for name, each in inputs.items()}
        return api.run(read(text)["k"].parent_op(), given).outputs["o"].tolist()

    assert run("a, a") == run("c, (const int *)a") == run("all[1], all[1]", p=[1, 2]) == [7, 7]
    assert run("a, b", p=[3]) == run("all[0], all[1]", p=[3]) == [7, 3]
    assert run("a, a", o=[0, 0], p=[3]) == [7, 3]
    with pytest.raises(VyreError, match="one array, but their types differ"):
        run("a, (float *)a", "float")


def test_launches_are_read_as_the_host_compiles_them():
    found = read("""
        #if __CUDA_ARCH__ >= 800
        #define N 8
        #else
        #define N 4
        #endif
        __global__ void k(int *p, int n) { *p = n; }
        __global__ void changed(int *p, int n) { *p = n; }
        template <int M> __global__ void only(int *p) { *p = M; }
        template <int M> void wrapper(int *p) { only<M><<<1, M * N>>>(p); }
        void host(int *p) {
          int n = 5;
          k<<<N, N>>>(p, N);
        #ifndef __CUDA_ARCH__
          n = 9;
          wrapper<3>(p);
        #endif
          changed<<<1, 1>>>(p, n);
        }""")
    k = found["k"]
    assert (k.grid_size[0], k.threads, defaults_of(k)) == (4, 4, {"n": 4})
    assert defaults_of(found["changed"]) == {} and found["only<3>"].threads == 12


@pytest.mark.parametrize(("sizes", "length"), [(("128", "512"), 128), (("128", "n"), None)])
def test_dynamic_memory_does_for_every_launch_of_the_block(sizes, length):
    launches = "".join(f"k<<<1, 32, {size}>>>(p);" for size in sizes)
    text = "__global__ void k(int *p) { extern __shared__ int s[]; *p = s[*p]; }"
    [kernel] = read(f"{text} void host(int *p, int n) {{ {launches} }}").values()
    assert kernel.bindings[-1].buffer.length == length


@pytest.mark.parametrize(
    ("target", "names"),
    [("sm_75", []), ("sm_90", ["hopper"]), ("sm_90a", ["hopper", "own"]), ("gfx942", ["hopper"])],
)
def test_the_target_sets_the_macros_that_nvcc_would(target, names):
    text = """__global__ void any() {}
        #if __CUDA_ARCH__ == 900
        __global__ void hopper() {}
        #endif
        #if defined(__CUDA_ARCH_FEAT_SM90_ALL) && __CUDA_ARCH_SPECIFIC__ == 900
        __global__ void own() {}
        #endif"""
    assert list(read(text, target=target)) == ["any", *names]


def test_only_a_kernel_that_a_missing_header_could_change_rests_on_a_guess():
    text = """#ifndef EARLY
        #define EARLY 1
        #endif
        #include "config.h"
        #define OWN
        #ifdef WIDE
        typedef long word;
        #else
        typedef int word;
        #endif
        __device__ int twice(int x) { return sizeof(word) * x; }
        __global__ void through_a_type(int *p) { *p = twice(1); }
        __global__ void settled(int *p) {
        #if defined(OWN) && CUDART_VERSION > 9000 && __CUDA_ARCH__
          *p = EARLY;
        #endif
        }"""

    def guessing(**options):
        found = read(text, **options).items()
        return [name for name, k in found if any(isinstance(op, ops.GuessOp) for op in k.block.ops)]

    assert guessing() == ["through_a_type"] and guessing(defines=["WIDE"]) == []

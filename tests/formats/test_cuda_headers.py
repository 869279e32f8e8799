"""
What a kernel owes to headers that are not read is nvcc's value or a guess, and never a silent 0.

Run this file, with tests/ on the Python path, to write `prelude/unread.txt` anew from nvcc.
"""

import re
import tempfile
import textwrap
from pathlib import Path

import pytest

from helpers.support import command, package
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, location_of, walk
from vyreir.execution.interpreter import RunOptions, run
from vyreir.execution.launch import prepare_launch
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS

TARGET = TARGETS["sm_80"]
HEADERS = """bits/stdc++.h dirent.h dlfcn.h fcntl.h libgen.h pthread.h sched.h strings.h
    glob.h arpa/inet.h netinet/in.h getopt.h malloc.h memory.h omp.h stdbool.h unistd.h sys/mman.h
    sys/resource.h sys/stat.h sys/time.h sys/types.h sys/wait.h cuda.h cuda_fp16.h cuda_bf16.h
    cuda_fp8.h math_constants.h cuComplex.h cooperative_groups/reduce.h
    device_launch_parameters.h cooperative_groups.h mma.h cuda_pipeline.h cuda/pipeline
    cuda/barrier cooperative_groups/memcpy_async.h"""
FAMILIES = """_GLIBCXX __GLIBC __glibc __cpp_lib_ __has_builtin __has_feature __has_extension
    __has_attribute _CCCL CCCL_ _LIBCUDACXX _CUDA_V _CG_ _NV_ NV_IS_ NV_PROVIDES_ NV_IF_ __NV_
    __nv_ __cuda __CUDA_FP __CUDA_BF CUFFT_ _SC_ _PC_ _CS_ _POSIX _XOPEN _XBS5 _BITS_ _SYS_
    _PSTL _IO_ __HAVE_ __DEC __BFLT __GCC_ __CLANG_ __OPENCL_ __FPCLASS_ __SIZEOF_PTHREAD
    __MEMORY_SCOPE_ __attr __pthread __INT_FAST __UINT_FAST __INT_LEAST __UINT_LEAST PTHREAD_
    PRId PRIi PRIo PRIu PRIx PRIX SCNd SCNi SCNo SCNu SCNx INT_FAST INT_LEAST UINT_FAST
    UINT_LEAST _CUDA_PTX _CUDA_PIPELINE _CUDA_AWBARRIER _CUDA___ __CUDA_BARRIER
    CUB_ THRUST_ CUBLAS CURAND CUSPARSE CUSOLVER CUDNN CUTENSOR NCCL NVML NVRTC NVTX
    TORCH_ C10_ AT_ IPV6_ IPPROTO_ IPPORT_ IN6_ MCAST_ GLOB_"""


@pytest.fixture(autouse=True)
def _libclang():
    package("clang")


def read(text, name="k.cu", **options):
    messages = []
    module = formats.read(Source(name, text), None, ReadOptions(**options), messages.append)
    return list(kernels(module)), [each.message for each in messages if each.severity == "error"]


def outcome(text, **options):
    """The first number that the kernel stores, or the subjects and lines of its guesses."""
    [kernel], _ = read(text, **options)
    guesses = [op for op in walk(kernel) if isinstance(op, ops.GuessOp)]
    if guesses:
        return [(re.search("'(.*?)'", str(op))[1], location_of(op).line) for op in guesses]
    result = run(kernel, prepare_launch(kernel, TARGET, {}), TARGET, RunOptions())
    return int(result.outputs["o"][0])


def launched(value, before="", launch="k<<<1, 1>>>(o);"):
    kernel = f"__global__ void k(int *o) {{ *o = {value}; }}"
    return f"{before}\n{kernel}\nvoid f(int *o) {{\n{launch}\n}}\n"


def choice(condition, before=""):
    return launched("R", f"{before}\n#if {condition}\n#define R 1\n#else\n#define R 2\n#endif")


def includes(headers):
    return "".join(f"#include <{each}>\n" for each in headers)


def preprocessed(text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(text)
        done = command("nvcc", "-arch=sm_80", "-E", *flags, Path(folder, "k.cu"))
    assert done.returncode == 0, done.stderr
    return done.stdout


def nvcc_macros(headers):
    return set(re.findall(r"#define (\w+)", preprocessed(includes(headers), "-Xcompiler", "-dM")))


def true_here(conditions, headers=()):
    from vyreir.formats.cuda.importer.unit import Unit

    tests = (f"#if {each}\n#define Y{i}\n#endif\n" for i, each in enumerate(conditions))
    unit = Unit(Source("k.cu", includes(headers) + "".join(tests)), ReadOptions(target="sm_80"))
    return [each for i, each in enumerate(conditions) if f"Y{i}" in unit.macros]


def our_macros(headers=()):
    from vyreir.formats.cuda.importer.parsing import built_in_macros, clang_macros

    names = [name for name in built_in_macros() | clang_macros() if "VYRE" not in name]
    return {each[8:] for each in true_here([f"defined {name}" for name in names], headers)}


def integers_that_differ(names, headers):
    """And how many were compared."""
    text = preprocessed(includes(headers) + "".join(f'@"{name}" {name} @\n' for name in names))
    values = re.findall(r'@"(\w+)"([^@]*)@', re.sub(r"\n(#.*)?", " ", text))
    integer = re.compile(r"(?=.*\d)(?:[-+*()\s]|(?:0x[\da-f]+|\d+)[UL]*+)++", re.IGNORECASE)
    tests = {f"({n}) == ({value})": n for n, value in values if integer.fullmatch(value)}
    same = true_here(list(tests), headers)
    return {name for test, name in tests.items() if test not in same}, len(tests)


def unread_names():
    ours, always, ever = our_macros(), nvcc_macros([]), nvcc_macros(HEADERS.split())
    names = ((ours | ever) - (ours & always)) | integers_that_differ(ours & always, [])[0]
    exact = (ours & always) - names
    families = [each for each in FAMILIES.split() if not any(n.startswith(each) for n in exact)]
    own = (name for name in names if not name.startswith((*families, "__CUDA_ARCH")))
    return sorted([*own, *(f"{each}*" for each in families)])


def test_each_integer_macro_has_nvccs_value_or_is_known_not_to():
    from vyreir.formats.cuda.importer.missing_headers import is_unread

    headers = ["cfloat", "cstdint", "cuda.h"]
    differing, compared = integers_that_differ(our_macros(headers), headers)
    assert compared > 150
    # The others are the host compiler's to choose.
    wrong = {name for name in differing if not (name.startswith("__") and is_unread(name))}
    assert {name for name in wrong if not name.startswith(("__GNU", "__GXX", "__cpp"))} == set()


@pytest.mark.parametrize(
    ("header", "condition"),
    [
        ("limits.h", "ULONG_MAX > 0xffffffff"),
        ("stdint.h", "UINTPTR_MAX > 0xffffffff && __WORDSIZE == 64 && defined(SIZE_MAX)"),
        ("stdlib.h", "RAND_MAX > 32767 && __BYTE_ORDER != __BIG_ENDIAN"),
        ("cfloat", "DBL_MANT_DIG == 53"),
        ("stdio.h", "__GNUC__ >= 5 && __CUDART_API_VERSION >= 11000"),
        ("cuda.h", "CUDA_VERSION >= 11000"),
        ("cuda_bf16.h", "defined(__CUDA_BF16_TYPES_EXIST__) && defined(__CUDA_FP16_TYPES_EXIST__)"),
        ("stdio.h", '__has_include(<cuda_bf16.h>) && !__has_include("own.h")'),
        ("stdio.h", "!defined(TILE) && !DEBUG && !defined(_DEBUG) && !defined(BLOCK_SIZE)"),
        ("iostream", "!defined(_WIN32) && !defined(__HIPCC__) && !defined(MIN) && !defined(N)"),
    ],
)
def test_common_macros_are_known(header, condition):
    assert outcome(choice(condition, f"#include <{header}>")) == 1


@pytest.mark.parametrize(
    ("before", "condition", "subject"),
    [
        ("#include <type_traits>", "defined(__cpp_lib_bool_constant)", "__cpp_lib_bool_constant"),
        ("#include <stdio.h>", "BUFSIZ > 512", "BUFSIZ"),
        ("#define WIDE (LONG_BIT == 64)", "WIDE", "LONG_BIT"),
        ("#include <vector>", "INT8_MAX == 127", "INT8_MAX"),
        ("", "CUDA_VERSION >= 11000", "CUDA_VERSION"),
        ("", "__has_include(<cudnn.h>)", "cudnn.h"),
        ("", "__has_builtin(__builtin_bitreverse32)", "__has_builtin"),
        ('#include "cfg.h"', "defined(__USE_DOUBLES__)", "__USE_DOUBLES__"),
        ('#include "config"', "defined(WIDE)", "WIDE"),
    ],
)
def test_any_other_macro_of_a_header_is_a_guess(before, condition, subject):
    assert outcome(choice(condition, before)) == [(subject, 2)]


def test_another_platforms_macro_is_no_missing_headers_to_define():
    assert outcome(choice("defined(_WIN32) || _MSC_VER", '#include "gone.h"')) == 2


@pytest.mark.parametrize(("mark", "is_guess"), [("", False), ("__device__", True)])
def test_a_method_for_the_host_does_not_decide_a_kernel(mark, is_guess):
    method = f"{mark} int f() {{\n#if BUFSIZ\nreturn 1;\n#endif\nreturn 0; }}"
    text = launched("sizeof(S)", f"struct S {{ int a; {method} int b; }};")
    assert outcome(text) == ([("BUFSIZ", 2)] if is_guess else 8)


def test_a_guess_can_be_settled_and_needs_a_test_that_is_reached():
    assert outcome(choice("BUFSIZ > 512"), defines=["BUFSIZ=8192"]) == 1
    assert outcome(choice("BUFSIZ > 512", "#undef BUFSIZ")) == 2
    text = "#ifdef _WIN32\n#if BUFSIZ\n#define R 1\n#endif\n#else\n#define R 2\n#endif"
    assert outcome(launched("R", text)) == 2
    assert outcome(launched("1", "#if BUFSIZ\nint host();\n#endif")) == 1


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ('__constant__ int T[4] = {\n#include "x.inc"\n};', "T[threadIdx.x]"),
        ('struct S { int a;\n#include "x.inc"\n};', "sizeof(S)"),
        ('enum { A,\n#include "x.inc"\nLAST };', "LAST"),
        ('__device__ int g() { int a = 1;\n#include "x.inc"\nreturn a; }', "g()"),
    ],
)
def test_a_missing_part_of_a_declaration_is_a_guess(before, value):
    assert outcome(launched(value, before)) == [("x.inc", 2)]
    assert outcome(launched("7", before)) == 7


def test_a_file_that_a_kernel_includes_is_part_of_it(tmp_path):
    (tmp_path / "a.inc").write_text('\n\n#include "b.inc"\n#if BUFSIZ\n*o = 2;\n#endif\n')
    found = outcome(launched('1;\n#include "a.inc"\n'), name=str(tmp_path / "k.cu"))
    assert found == [("b.inc", 3), ("BUFSIZ", 4)]


DEFAULT = "#ifndef A\n#define A 4\n#endif"
G = "template <class T> __device__ int g(T) { return 1; }"
PAIR = "struct S { char a; int b; };"
DECIDED = {
    "block": launched("blockDim.x", DEFAULT, "k<<<1, A>>>(o);"),
    "assigned block": launched("1", "", "int n = 1;\n#ifdef A\nn = 2;\n#endif\nk<<<1, n>>>(o);"),
    "argument": launched("n", DEFAULT, "k<<<1, 1>>>(o, A);").replace("*o)", "*o, int n)", 1),
    "instance": launched("V", f"{DEFAULT}\ntemplate <int V>", "k<A><<<1, 1>>>(o);"),
    "overload": launched("g(1)", f"{G}\n#ifdef A\n__device__ int g(int) {{ return 2; }}\n#endif"),
    "specialisation": launched(
        "g(1)", f"{G}\n#ifdef A\ntemplate <> __device__ int g<int>(int) {{ return 2; }}\n#endif"
    ),
    "packing": launched("sizeof(S)", f"#ifdef A\n#pragma pack(1)\n#endif\n{PAIR}"),
    "undef": choice("defined(B)", "#define B\n#ifdef A\n#undef B\n#endif"),
    "through a macro": choice("B", "#define B (A > 1)"),
}


@pytest.mark.parametrize("text", DECIDED.values(), ids=DECIDED)
def test_what_decides_a_kernel_from_outside_it_rests_on_a_missing_header(text):
    assert [name for name, _ in outcome(f'#include "cfg.h"\n{text}')] == ["A"]
    assert isinstance(outcome(f"#include <stdio.h>\n{text}"), int)


def test_host_code_that_decides_nothing_leaves_no_guess():
    launch = "int *d;\n#ifdef DEBUG\nshow(d);\n#endif\nk<<<1, 1>>>(d);"
    assert outcome(launched("3", '#include "cfg.h"', launch)) == 3


def test_the_parameters_of_a_pack_are_named_apart():
    text = """template <class... A> __global__ void k(int *o, A... a) {
          int v[] = {a...}; *o = v[0] * 10 + v[1]; }
        void f(int *o) { k<<<1, 1>>>(o, 1, 2); }"""
    assert [each.label.data for each in read(text)[0][0].params] == ["a[0]", "a[1]"]
    assert outcome(text) == 12


def test_a_kernel_whose_ir_is_invalid_is_refused_alone(monkeypatch):
    from vyreir.formats.cuda.importer import kernel

    monkeypatch.setattr(kernel, "parameter_names", lambda f: ["a"] * len(f.parameters))
    found, [error] = read("__global__ void bad(int x, int y) {}\n__global__ void good(int x) {}")
    assert [each.sym_name.data for each in found] == ["good"]
    assert re.match("cannot import 'bad': .*the name 'a' is used twice", error)


def test_each_instance_of_a_variable_template_is_a_variable():
    before = """template <int N> __device__ int T[2] = {N, N * 2};
        template <> __device__ int T<3>[2] = {7, 8};
        template <class V> constexpr V half_of_nine = V(9) / 2;"""
    value = "T<1>[threadIdx.x + 1] * 1000 + T<5>[0] * 100 + T<3>[1] * 10 + half_of_nine<int>"
    assert outcome(launched(value, before)) == 2584


if __name__ == "__main__":
    from vyreir.formats.cuda.importer.missing_headers import UNREAD

    UNREAD.write_text(
        "# Macros that nvcc, or a standard or toolkit header, may define otherwise than we do.\n"
        "# A star stands for any ending. tests/formats/test_cuda_headers.py writes this file.\n"
        + textwrap.fill(" ".join(unread_names()), 100)
        + "\n"
    )

"""
CUDA's built-ins against nvcc's PTX, and `printf`, `assert` and the clock.

Each overload, operator, cast and constant of the prelude gets a kernel, which nvcc compiles for
sm_90. A separate interpreter of PTX runs it on 64 threads, with NaNs, infinities, subnormals,
limits and random bits. Results, types, scopes and cache hints must agree with those of the imported
kernel and of the CUDA that is written back. Only every tenth written kernel is run, unless
VYRE_BUILT_IN_SEEDS=8 asks for more inputs.

Functions that CUDA does not round exactly may differ by 4 last places. The interpreter gives fast
ones, such as `__sinf`, without the hardware's error, and any bits for a NaN.
"""

import os
from collections import Counter
from functools import partial

import pytest

from helpers import built_ins
from helpers.support import ROOT, command, package
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect import ops
from vyreir.dialect.navigation import location_of, walk
from vyreir.execution.interpreter import RunOptions, run
from vyreir.execution.launch import prepare_launch
from vyreir.execution.outcomes import Trapped
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS

TARGET = TARGETS["sm_90"]
CASES = ROOT / "tests/data/cases/meaning"
SEEDS = range(int(os.environ.get("VYRE_BUILT_IN_SEEDS", "1")))
"""Each gives every entry 64 more inputs."""


@pytest.fixture(autouse=True)
def _libclang():
    package("clang")


def read(text, **options):
    return formats.read(Source("k.cu", text), None, ReadOptions(**options), lambda note: None)


def kernel_of(text, **options):
    return built_ins.by_name(read(text, **options))["k"]


def result_of(kernel):
    return run(kernel, prepare_launch(kernel, TARGET), TARGET, RunOptions())


def all_of(kind, kernel):
    return [op for op in walk(kernel) if isinstance(op, kind)]


def test_every_entry_of_the_prelude_does_what_its_ptx_does(tmp_path):
    """So does the CUDA that is written back. With one seed, that is run for every tenth entry."""
    entries = built_ins.entries()
    assert len(entries) > 900
    text = built_ins.source(entries)
    claims = "".join([*built_ins.layouts(), *built_ins.signatures()])
    original = built_ins.compiled(text + claims, tmp_path)
    module = built_ins.imported(text)
    written = built_ins.compiled(formats.write(module, "cuda", TARGET), tmp_path)
    kernels, wrong = built_ins.by_name(module), []
    for index, entry in enumerate(entries):
        name = f"k{index}"
        kernel, truth = kernels[name], partial(built_ins.from_ptx, original, name)
        ways = [(partial(built_ins.from_interpreter, kernel), built_ins.last_places(entry, kernel))]
        if len(SEEDS) > 1 or index % 10 == 0:
            ways.append((partial(built_ins.from_ptx, written, name), 0))
        for ours, places in ways:
            for seed in SEEDS:
                wrong += built_ins.differences(entry, ours, truth, places, seed)[:1]
        before, after = original.functions[name], written.functions[name]
        marks = [built_ins.marks_in_ptx(entry, each) for each in (before, after)]
        if marks != [built_ins.marks_in_ir(kernel)] * 2:
            wrong.append(f"{entry.call} has {marks[0]}, not {built_ins.marks_in_ir(kernel)}")
        # The check of the block's size is a dozen instructions, and addresses differ by a few.
        if all_of(ops.IntrinsicOp, kernel) and len(after.code) > len(before.code) + 16:
            wrong += [f"{entry.call} comes back longer"] * ("__syncthreads" not in entry.call)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("case", "args", "start", "expected"),
    [
        ("dp4a", {}, 0, [510]),
        ("split_shuffle", {}, 14, [130, 131, -100, -101]),
        ("convert", {"zero": "0", "big": "300"}, 0, [-(2**63), -(2**31), 44, 1, 1]),
        ("cuda13_types", {}, 0, [1]),
    ],
)
def test_a_case_gives_the_gpus_answer(case, args, start, expected):
    result = result_of(kernel_of((CASES / f"{case}.cu").read_text(), args=args))
    assert not result.findings
    assert result.outputs["out"][start:][: len(expected)].tolist() == expected


@pytest.mark.parametrize("case", ["scope", "slow", "opt", "split_shuffle"])
def test_a_case_comes_back_with_the_same_instructions(case, tmp_path):
    text = (CASES / f"{case}.cu").read_text()
    plumbing = ("mov", "cvt", "add.s", "mul.lo", "mul.wide", "mad", "shl", "or", "and", "ld.param")
    plumbing += ("setp.eq", "setp.ne", "setp.lt.u", "setp.gt.u", "bra", "trap", "ret")

    def work(text):
        functions = built_ins.compiled(text, tmp_path).functions.values()
        opcodes = (each for function in functions for each in function.opcodes)
        return Counter(each for each in opcodes if not each.startswith(plumbing))

    assert work(formats.write(read(text), "cuda", TARGET)) == work(text)


def test_the_code_is_read_as_nvcc_13_reads_it():
    text = """#if defined(__clang__) || defined(__CUDA__) || __CUDACC_VER_MAJOR__ != 13
        #define WRONG
        #endif
        #ifndef WRONG
        __global__ void k() {}
        #endif"""
    assert list(built_ins.by_name(read(text))) == ["k"]


def test_an_overload_that_cuda_lacks_is_the_users():
    kernel = kernel_of("""
        __device__ void atomicSub(unsigned long long *p, unsigned long long n) { atomicXor(p, n); }
        __global__ void k(unsigned long long *p) { atomicSub(p, 1ull); }""")
    assert [op.kind.data for op in all_of(ops.AtomicOp, kernel)] == ["xor"]


def test_a_lane_that_needs_no_result_still_meets_the_others():
    kernel = kernel_of("""__global__ void k(int *p) {
        if (threadIdx.x) __shfl_sync(~0u, 7, 0); else *p = __shfl_sync(~0u, 0, 1);
        __syncwarp(threadIdx.x < 16 ? 0xFFFF : 0xFFFF0000); }""")
    waits = all_of((ops.ShuffleOp, ops.BarrierOp), kernel)
    assert [op.mask is not None for op in waits] == [True] * 3


PRINTS = r"""
    printf("%s:%d é\t\"100%%\"\n", "a%b", n);
    printf("%5.2f|%-4zu|%c|%lld|%#x|%hhd|%*d|%e\n", 2.5f, sizeof(n), 'q', -1ll, n, 300, 3, n, 1e9);
    printf(n++ > 0 ? "%d [%5s]\n" : "%d\n", 1, "up");
    printf("%s %u\n", n == 8 ? "yes" : "no", 4000000000u);
    [](const char *file) { printf("%s\n", file + 2); }("./passed.cu");
"""


def test_printf_prints_what_c_prints(tmp_path):
    (tmp_path / "c.cpp").write_text(f"#include <cstdio>\nint main() {{ int n = 7; {PRINTS} }}")
    assert command("g++", "-w", "c.cpp", cwd=tmp_path).returncode == 0
    expected = command(str(tmp_path / "a.out"), encoding="utf-8").stdout
    kernel = kernel_of(f"__global__ void k(int n) {{ {PRINTS} }}", block=(1, 1, 1), args={"n": "7"})
    assert expected.count("\n") == 5 and result_of(kernel).printed == expected


ASSERTS = """#include <cassert>
template <class T> __device__ T positive(T x) { assert(x > 0 && "a count"); return x; }
#define NDEBUG
#include <assert.h>
__global__ void k(int *p, int n) { assert(n > 100); *p = positive(n); }"""


def test_an_assert_traps_unless_ndebug_is_defined():
    def stored(n, *defines):
        kernel = kernel_of(ASSERTS, defines=defines, block=(1, 1, 1), args={"n": str(n)})
        return result_of(kernel).outputs["p"].tolist()

    assert (stored(1), stored(-1, "NDEBUG")) == ([1], [-1])
    with pytest.raises(Trapped, match=r'k.cu:2:49: .* assertion failed: x > 0 && "a count"'):
        stored(-1)


GUESSES = {
    "p[1] = clock64();": "clock",
    'printf("%p", p);': "'%p'",
    'printf("%s", (char *)p);': "'%s'",
    'printf("%d");': "'%d'",
    "assert((size_t)p % 16 == 0);": "the address of 'p'",
    "assert(Missing::holds(p));": "error in an assert",
    "CHECK(p->x);": "error in an assert",
}
CONFLICT = """#define CHECK(x) assert(x)
void host(int n) { assert(undeclared(n)); }
__global__ void __launch_bounds__(32) k(int *p) {
  %s
  __shared__ int s[1024]; s[threadIdx.x * 32] = 1; *p = s[0];
}"""


@pytest.mark.parametrize("statement", GUESSES)
def test_what_cannot_be_kept_leaves_a_guess(statement):
    kernel = kernel_of(CONFLICT % statement)
    [guess] = all_of(ops.GuessOp, kernel)
    assert GUESSES[statement] in guess.why.data and location_of(guess).line == 4


def test_a_broken_assert_of_the_host_costs_a_kernel_nothing():
    kernel = kernel_of(CONFLICT % "assert(*p);")
    assert all_of(ops.TrapOp, kernel) and not all_of(ops.GuessOp, kernel)


@pytest.mark.parametrize("statement", ["p[1] = clock();", "assert(blockDim.x == 64);"])
def test_the_audit_goes_on_where_a_run_does_not(statement, tmp_path):
    (tmp_path / "k.cu").write_text(CONFLICT % statement)
    audited = command("vyre-audit", "k.cu", cwd=tmp_path)
    assert "32-way bank conflict" in audited.stdout
    ran = command("vyre-run", "k.cu", cwd=tmp_path)
    assert ran.returncode == 1 and "k.cu:4:" in ran.stderr

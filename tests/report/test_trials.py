"""Kernels are judged without their sizes."""

import json

import pytest

from helpers.audited import audit, kernel_text, read
from helpers.commands import vyre
from helpers.support import package
from vyreir.dialect.navigation import only_kernel
from vyreir.formats.host import HostCall
from vyreir.hardware.targets import TARGETS
from vyreir.report.audit import AuditOptions, audit_kernel
from vyreir.syntax.printer import print_module

STRIDED, CONFLICT = "W-COALESCE-STRIDED", "W-BANK-CONFLICT"
HEAD = """
#include <assert.h>
#include <cuda_fp16.h>
struct Shape { int w; long ld; };
__device__ unsigned fastdiv(unsigned v, uint3 d) { return (__umulhi(v, d.x) + v) >> d.y; }
#define KERNEL(name) __global__ void name(const float *a, float *b, const int *at, int n, int m, \\
    int k, long s0, long s1, bool flag, Shape p, uint3 d, float2 *z, float2 *u)
#define IDS int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, y = blockIdx.y;
"""
TILE = "__shared__ float s[1280]; s[t] = a[i]; __syncthreads();"
# Each body with its findings: the code of a warning, or the code and the condition.
CASES = {
    "rows": ("if (i < n && y < m) b[y * n + i] = a[y * n + i];", []),
    "columns": ("if (i < n && y < m) b[i * m + y] = a[y * n + i];", [STRIDED]),
    "columns_in_a_struct": ("if (i < p.w) b[i * p.ld + y] = 0;", [STRIDED]),
    "a_row_each": ("for (int j = 0; j < n; ++j) b[i] += a[i * n + j];", [STRIDED]),
    "walking_pointer": (
        "const float *q = a + i * m; float v = 0; for (int j = 0; j < n; ++j) v += *q++; b[i] = v;",
        [STRIDED],
    ),
    "grid_stride": ("for (; i < n * m * k; i += gridDim.x * blockDim.x) b[i] = a[i];", []),
    "increment": ("if (i < n) b[i] = a[i * m];", [(STRIDED, "when 'm' is more than 1")]),
    "byte_strides": ("b[i] = *(const float *)((const char *)a + i % n * s0 + i / n * s1);", []),
    "byte_increment": (
        "b[i] = *(const float *)((const char *)a + i * s0);",
        [(STRIDED, "when 's0' is more than 4")],
    ),
    "fast_division": ("unsigned q = fastdiv(i, d); b[i] = a[q * s1 + (i - q * d.z) * s0];", []),
    "fast_transpose": ("unsigned q = fastdiv(i, d); b[(i - q * d.z) * s0 + q] = 0;", [STRIDED]),
    "quotient": ("int w = n / m; if (i < k) b[i] = a[i / w * n + i % w];", []),
    "offset": ("if (i >= k && i < n - m) b[i] = a[i - k];", []),
    "convolution": (
        "for (int j = 0; j < 3; ++j) { int x = i * m + j * 32 - k;"
        "if (x >= 0 && x < n) b[i] += a[x]; }",
        [(STRIDED, "when 'm' is more than 1")],
    ),
    "pooling": (
        "int x = i % ((n - 2) / m + 1) * m, valid = x < n; if (valid) b[i] = a[y * n + x];",
        [(STRIDED, "when 'm' is more than 1")],
    ),
    "valid_convolution": (
        "int w = n - k + 1, x = i % w, r = i / w; float v = 0;"
        "for (int j = 0; j < k; ++j) v += a[r * n + x + j]; b[i] = v;",
        [],
    ),
    "vector_increment": (
        "((float4 *)b)[i] = ((const float4 *)a)[i * m];",
        [(STRIDED, "when 'm' is more than 1")],
    ),
    "increment_in_scalars": (
        "((float4 *)b)[i] = *(const float4 *)(a + i * m);",
        [(STRIDED, "when 'm' is more than 4")],
    ),
    "chunks": ("int x = blockIdx.x * m + t; if (x < n) b[x] = a[x];", []),
    "pitch": (
        TILE + "b[i] = s[t % 32 * n + t / 32];",
        [(CONFLICT, "when 'n' is a multiple of 32")],
    ),
    "lone_pitch": (TILE + "b[i] = s[t % 32 * n];", [(CONFLICT, "when 'n' is a multiple of 32")]),
    "half_rows": (
        TILE + "b[i] = s[t / 16 * n + t % 16];",
        [(CONFLICT, "when 'n' is a multiple of 32")],
    ),
    "any_pitch": (TILE + "b[i] = s[t % 8 * n * 4 + t / 8 % 4 * 32];", [CONFLICT]),
    "own_chunk": ("for (int j = 0; j < m; ++j) if (i * m + j < n) b[i * m + j] = 0;", [STRIDED]),
    "even_share": (
        "int q = n / (gridDim.x * blockDim.x); for (int j = 0; j < q; ++j) b[i * q + j] = 0;",
        [STRIDED],
    ),
    "window": (
        "if (i < k || i >= k + m) { b[i] = 0; return; } b[2 * i] = a[i - k];",
        [STRIDED],
    ),
    "clamped": ("b[i] = a[min(t, n - 1) * 8];", [STRIDED]),
    "unknown_offset": ("b[i + k + 1] = 0;", []),
    "asserted_pitch": (TILE + "assert(n % 8 == 0); b[i] = s[t % 32 * n + t / 32];", [CONFLICT]),
    "asserted_odd": (TILE + "assert(n == 33); b[i] = s[t % 32 * n + t / 32];", []),
    "small_only": ("if (n > 100) return; b[i * n + y] = 0;", [STRIDED]),
    "either_branch": ("if (flag) b[i * 2] = 0; else b[i] = 1;", [STRIDED]),
    "either_order": (
        "b[flag ? y * n + i : i * n + y] = 0;",
        [(STRIDED, "when flag=0, and not when flag=1")],
    ),
    "tail": ("if (i < n / 32 * 32) b[i] = a[i]; else if (i < n) b[i] = 0;", []),
    "one_lane": ("if (i == n) b[0] = 0;", []),
    "one_loaded_lane": ("if (i == *at) b[0] = 0;", []),
    "triangle": ("if (t <= blockIdx.x) b[blockIdx.x * 256 + t] = a[t * 256];", [STRIDED]),
    "by_the_grid": ("b[t * gridDim.x + blockIdx.x] = 0;", [STRIDED]),
    "mask_and_shift": ("if (i < k) b[(i >> (__ffs(n) - 1)) * n + (i & (n - 1))] = 0;", []),
    # Warnings that were false of real projects.
    "pair_atomic": ("atomicAdd((__half2 *)b + i, __half2());", []),
    "every_other_pair": ("atomicAdd((__half2 *)b + 2 * i, __half2());", [STRIDED]),
    "two_atomics": (
        "__half *h = (__half *)b + 2 * i; atomicAdd(h, 1); atomicAdd(h + 1, 1);",
        [STRIDED],
    ),
    "channels": ("auto *c = (const char *)a + 4 * i; b[i] = c[0] + c[1] + c[2];", []),
    "one_channel": ("auto *c = (const char *)a + 4 * i; b[i] = c[0];", [STRIDED]),
    "long_row": ("float v = 0; for (int j = t; j < 16384; j += 256) v += a[j + 1]; b[i] = v;", []),
    "sampled_row": (
        "float v = 0; for (int j = t; j < 1 << 22; j += 256) v += a[j + 1]; b[i] = v;",
        [],
    ),
    "rows_apart": (
        "float v = 0; for (int j = t; j < 1 << 22; j += 512) v += a[j + 1]; b[i] = v;",
        ["W-COALESCE-MISALIGNED"],
    ),
    "short_row": ("b[i] = a[i + 1];", ["W-COALESCE-MISALIGNED"]),
    "fields": ("z[i].x = -u[i].x; z[i].y = -u[i].y;", []),
    "field_read_twice": ("z[i].x = u[i].x * u[i].y; z[i].y = -u[i].y;", []),
    "crossed_fields": ("z[i].x = -u[i].y; z[i].y = -u[i].x;", [STRIDED, STRIDED]),
    "hashed": (
        "unsigned h = i; h ^= h << 13; h ^= h >> 17; h ^= h << 5; if (i % 2 == 0) b[h % n] = 0;",
        ["W-COALESCE-SCATTERED"],
    ),
    "rare_flag": (
        "__shared__ int f; if (a[i] > 0) atomicExch(&f, 1); __syncthreads(); b[i] = f;",
        [(CONFLICT, "when the data sends many lanes of a warp into its branch")],
    ),
    "common_flag": (
        "__shared__ int f; if (a[y] > 0) atomicExch(&f, 1); __syncthreads(); b[i] = f;",
        [CONFLICT],
    ),
    "rows_of_tiles": ("b[t / 32 * n + t % 32 * 2] = 0;", [STRIDED]),
}
UNCOUNTED = {
    "gather": ("b[i] = a[at[i]];", "depend on data loaded from 'at'"),
    "rare": ("b[i] = 0; if (n * n == 1369) b[i * 2] = 1;", "does not run at the values"),
    "far": ("b[i] = 0; if (blockIdx.x == 900) b[i * 2] = 1;", "does not run in the workgroups"),
    "special": ("if (n == 7) b[i * 2] = 1; else b[y * n + i] = 0;", "such as n=7"),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    package("clang")
    path = tmp_path_factory.mktemp("trials") / "k.cu"
    bodies = (
        f"KERNEL({name}) {{ IDS {body} }}\n" for name, (body, _) in (CASES | UNCOUNTED).items()
    )
    path.write_text(HEAD + "".join(bodies))
    return {each.kernel_id: each for each in audit(path).kernels}


@pytest.mark.parametrize("name", CASES)
def test_verdict(reports, name):
    findings = [f for f in reports[name].findings if f.code.startswith(("W-", "N-UNKNOWN"))]
    assert [(f.code, f.condition) if f.condition else f.code for f in findings] == CASES[name][1]
    assert all((f.level == "note") == bool(f.condition) for f in findings)
    assert reports[name].not_counted == ()


@pytest.mark.parametrize("name", UNCOUNTED)
def test_an_access_with_no_figure_is_not_counted(reports, name):
    (missed,) = reports[name].not_counted
    assert UNCOUNTED[name][1] in missed.reason


def test_a_stride_is_put_down_to_a_size_only_if_it_follows_it(reports):
    assert reports["columns"].findings[0].message.endswith("has a stride that grows with 'm'")
    assert reports["rows_of_tiles"].findings[0].message.endswith("uses stride 2")


def test_what_was_assumed_is_said(reports):
    assert "n=1024, m=1024" in [each.message for each in reports["columns"].assumptions]
    assert reports["columns"].findings[0].cost.endswith("; assuming n=1024, m=1024")
    assert reports["columns"].grid_assumed


def test_the_guesses_do_not_stay_in_the_kernel():
    module = read(kernel_text("x * n + y").replace(" grid [1, 1, 1]", ""))
    before = print_module(module)
    assert audit_kernel(only_kernel(module), TARGETS["sm_90"], AuditOptions()).assumptions
    assert print_module(module) == before


def test_the_hosts_guards_and_grid_are_kept():
    kernel = only_kernel(read(kernel_text("x", when="x < n").replace(" grid [1, 1, 1]", "")))
    HostCall(grid_terms=(("/", "n", 32), 1, 1), guards=[(">=", "n", 4096)]).attach_to(kernel)
    report = audit_kernel(kernel, TARGETS["sm_90"], AuditOptions())
    assert (report.assumptions[0].message, report.grid) == ("n=4096", (128, 1, 1))


def test_the_other_sizes_make_room_for_one_that_a_guard_wants_large():
    sizes = "".join(f'%{name} = vyre.param "{name}" : ui32\n  ' for name in "abc")
    text = kernel_text("x", when="x < n * a * b * c")
    kernel = only_kernel(read(text.replace("%n = vyre.param", sizes + "%n = vyre.param")))
    HostCall(guards=[(">=", "n", 4096)]).attach_to(kernel)
    report = audit_kernel(kernel, TARGETS["sm_90"], AuditOptions())
    assert "n=4096" in report.assumptions[0].message and not report.not_counted


def test_a_count_that_the_host_multiplies_out_fits_its_type():
    sizes = "".join(f'%{name} = vyre.param "{name}" : ui32\n  ' for name in "abcd")
    text = kernel_text("x + (y * a + y * b + y * c + y * d + y * n)")
    kernel = only_kernel(read(text.replace("%n = vyre.param", sizes + "%n = vyre.param")))
    HostCall(ties={"n": ("*", ("*", "a", "b"), ("*", "c", "d"))}).attach_to(kernel)
    report = audit_kernel(kernel, TARGETS["sm_90"], AuditOptions())
    assert report.assumptions[0].message == "a=64, b=64, c=64, d=64, n=16777216"


def test_a_guard_that_ties_two_sizes_is_solved():
    second = '%h = vyre.param "h" : ui32\n  %n = vyre.param'
    text = kernel_text("x * n + h", when="x < h").replace("%n = vyre.param", second)
    kernel = only_kernel(read(text))
    HostCall(guards=[("==", ("/", "n", "h"), 64)]).attach_to(kernel)
    report = audit_kernel(kernel, TARGETS["sm_90"], AuditOptions())
    values = dict(each.split("=") for each in report.assumptions[0].message.split(", "))
    assert int(values["n"]) // int(values["h"]) == 64


@pytest.mark.parametrize(
    ("body", "code", "is_between_rows"),
    [
        ("b[y * 64 + x] = table[y];", "W-CONSTANT-DIVERGENT", True),
        ("b[y * 64 + x] = table[x];", "W-CONSTANT-DIVERGENT", False),
        ("s[y * 32 + x] = 1; __syncthreads(); b[y * 64 + x] = s[0];", CONFLICT, True),
        ("s[x * 32 + y] = 1; __syncthreads(); b[y * 64 + x] = s[0];", CONFLICT, False),
        ("((char *)b)[y * 64 + x] = 0;", "W-COALESCE-SCATTERED", True),
        ("b[x * 64 + y] = 0;", STRIDED, False),
    ],
)
def test_a_fault_of_a_guessed_block_has_a_condition(tmp_path, body, code, is_between_rows):
    package("clang")
    head = "(float *b) { __shared__ float s[1024]; int x = threadIdx.x, y = threadIdx.y;"
    kernels = "".join(f"__global__ void {name}{head} {body} }}\n" for name in ("guess", "seen"))
    launch = "void go(float *b) { seen<<<1, dim3(16, 16)>>>(b); }\n"
    (path := tmp_path / "k.cu").write_text("__constant__ float table[32];\n" + kernels + launch)
    done = vyre("audit", str(path), "--format", "json", "-j1")
    conditions = [
        [each["condition"] for each in kernel["findings"] if each["code"] == code]
        for kernel in json.loads(done.out)["kernels"]
    ]
    assert conditions == [["when blocks are 16 threads wide" if is_between_rows else None], [None]]


UNRAVEL = """
__device__ unsigned fastdiv(unsigned v, uint3 d) { return (__umulhi(v, d.x) + v) >> d.y; }
__global__ void unravel(float *b, const float *a, uint3 row, uint3 plane, unsigned ld, unsigned h) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, z = fastdiv(i, plane);
  unsigned y = fastdiv(i - z * plane.z, row), x = i - z * plane.z - y * row.z;
  x -= fastdiv(x, row) * row.z;
  if (y < h) b[i] = a[(z * h + y) * ld + x];
}
unsigned log2_up(unsigned);
uint3 prepare(unsigned d) {
  unsigned shift = log2_up(d);
  return make_uint3((1ull << 32) * ((1ull << shift) - d) / d + 1, shift, d);
}
void go(float *b, float *a, unsigned w, unsigned h, unsigned ld) {
  unravel<<<w * h / 128, 128>>>(b, a, prepare(w), prepare(w * h), ld, h);
}
"""


def test_the_parts_of_a_fast_division_agree_with_its_divisor(tmp_path):
    package("clang")
    (path := tmp_path / "k.cu").write_text(UNRAVEL)
    (kernel,) = json.loads(vyre("audit", str(path), "--format", "json", "-j1").out)["kernels"]
    values = {n: int(v) for n, v in (each.split("=") for each in kernel["assumed_arguments"])}
    assert values["plane.z"] > values["row.z"] >= 32
    for name in ("row", "plane"):
        assert (values[f"{name}.x"], 1 << values[f"{name}.y"]) == (1, values[f"{name}.z"])
    assert kernel["findings"] == []


def test_code_for_a_null_pointer_is_listed_as_not_counted(tmp_path):
    package("clang")
    (path := tmp_path / "k.cu").write_text(
        "__global__ void k(float *a, float *b) { int t = threadIdx.x;"
        "if (b) a[t] = b[t]; else a[t * 32] = 0; }"
    )
    done = vyre("audit", path)
    assert "the store to 'a' does not run with 'b' taken as not null" in done.out
    assert "clean" not in done.out
    assert STRIDED in vyre("audit", path, "--arg", "b=null").out

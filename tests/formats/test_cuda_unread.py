"""Code that cannot be lowered costs only itself, and is never run, written or patched around."""

import pytest

import vyreir
from helpers.commands import vyre
from helpers.support import package
from vyreir.dialect.navigation import kernels
from vyreir.dialect.understood import why_not_understood

HEAD = """
__device__ int far(float *, int &);
__device__ float pure(float, const int &);
__shared__ float outer[32];
__device__ float jumps(int i) { if (i) goto in; if (*outer) { in: return 1; } return 2; }
__device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
template <class T> struct Rows { T *data; };
template <class T> struct Sized : Rows<T> { int size; };
struct Vast { float *data; int offsets[5000]; };
__device__ float broken(int i) { return nowhere(i); }
template <class F> __device__ void far_call(F);
struct Link { Link *next; float *data; };
struct Table { float *rows[40]; };
struct Info { float *data; int strides[4]; ~Info(); };
struct Bits { int low : 3; char beside; };
struct Host : Link {
  enum { N = 32 }; Unknown field; typedef Unknown Lost;
  template <int M> static __device__ int scaled(int field) { return field * N * M; }
  static __device__ int repaired() { Lost x = 0.5; return x * 2; }
};
struct Owner { float *data; bool rare : 1; int size; virtual void log(); __device__ ~Owner(); };
namespace other { struct float2 { Unknown x; }; }
struct Logger { Unknown log(Unknown), size(); };
Unknown rank(Unknown);
#define SCALED(rank) (rank * Pair().size())
struct Pair { __device__ int size() const { return 2; } };
template <bool rank> __device__ int ranked() { if constexpr (rank) return rank; return 0; }
constexpr int PAIR = sizeof(float2);
template <class F> __global__ void each(F f) { f(threadIdx.x); }
void host(float *o, int n) { each<<<1, 32>>>([=] __device__(int i) { o[i * 32] = n; }); }
"""
STRIDED, UNKNOWN = "W-COALESCE-STRIDED", "N-DATA-DEPENDENT"

# More parameters, a body, what its store to `o[j * 32]` is found to be, and what is not counted.
CASES = {
    "no_body": ("", "far(w + j, j);", UNKNOWN, "'w'"),
    "only_reads": ("", "w[0] = pure(w[j], j);", STRIDED, None),
    "goto_in_callee": ("", "w[0] = jumps(j);", STRIDED, "'outer'"),
    "repaired_member": ("", "w[0] = Host::repaired();", STRIDED, "'other memory'"),
    "recursion": ("", "w[0] = fib(j);", STRIDED, None),
    "own_jumps": ("", "switch (j) { case 0 ... 3: w[j] = 1; break; }", STRIDED, "'w'"),
    "in_place": ("", "if (o != w) w[j] = 1;", STRIDED, None),
    "two_ends": (", float *end", "for (auto p = w + j; p < end; p += 256) *p = 1;", STRIDED, None),
    "vast": (", Vast v", "o = v.data;", STRIDED, None),
    "error_in_callee": ("", "w[0] = broken(j);", STRIDED, "'other memory'"),
    "wide_integer": ("", "w[0] = (__int128)j >> 70;", STRIDED, None),
    "written_in_it": ("", "w[0] = (__int128)j++;", UNKNOWN, None),
    "declared": ("", "int k[1] = {[0] = j}; j = *k; Bits b{1}; j += b.low;", UNKNOWN, "'other"),
    "through_struct": ("", "Link l{0, w}; delete &l;", STRIDED, "'w'"),
    "closure": ("", "far_call([&j, w] { w[j++] = 1; });", UNKNOWN, "'w'"),
    "odd_parameter": (", Bits b", "w[b.low] = 1;", STRIDED, "'other memory'"),
    "pointer_in_memory": (", float **p", "o = p[blockIdx.x];", STRIDED, None),
    "linked": (", Link *l", "o = l->next->data;", STRIDED, None),
    "table": (", Table t", "o = t.rows[blockIdx.x];", STRIDED, None),
    "integer": (", size_t address", "o = (float *)address;", STRIDED, None),
}
EXACT = {
    "two_buffers": ("", "float *both[2] = {o, w}; o = both[blockIdx.x % 2];"),
    "strides": (", Info i", "w[0] = i.strides[blockIdx.x % 4], o = i.data;"),
    "template_base": (", Sized<float> s", "o = s.data;"),
    "beside_an_error": ("", "w[0] = Host::N + Host::scaled<2>(j);"),
    "broken_namesake": ("", "float2 v{1, 2}; w[0] = log(v.x) * SCALED(PAIR) + ranked<0>();"),
    "field_of_any_class": (", Owner *owner", "w[0] = owner->size;"),
}


@pytest.fixture(scope="module")
def found():
    package("clang")
    text = HEAD + "".join(
        f"__global__ void {name}(float *o, float *w{more}) {{ int j = threadIdx.x;\n"
        f"{body} o[j * 32] = 1; }}\n"
        for name, (more, body, *_) in (CASES | EXACT).items()
    )
    module = vyreir.parse(text, name="k.cu")
    pairs = zip(kernels(module), vyreir.audit(module).kernels, strict=True)
    return {report.kernel_id.partition("<")[0]: (kernel, report) for kernel, report in pairs}


@pytest.mark.parametrize("name", CASES)
def test_the_rest_is_audited_and_none_of_it_runs(found, name):
    (kernel, report), (*_, code, touched) = found[name], CASES[name]
    codes = {each.code for each in report.findings}
    assert code in codes and (code == STRIDED) == (STRIDED in codes)
    skipped = " ".join(each.reason for each in report.not_counted if "may access" in each.reason)
    assert touched in skipped if touched else not skipped
    assert why_not_understood(kernel)


@pytest.mark.parametrize("name", EXACT)
def test_needs_no_guess(found, name):
    kernel, report = found[name]
    assert STRIDED in {each.code for each in report.findings}
    assert not report.not_counted and not why_not_understood(kernel)


def test_a_lambda_from_the_host_brings_what_it_captured(found):
    assert [(each.code, each.binding) for each in found["each"][1].findings] == [(STRIDED, "o")]


@pytest.mark.parametrize(
    ("use", "why"),
    [
        ("o[0] = (__int128)x;", None),
        ("far(g, x);", "may access it"),
        ("if (n == 7) *(View *)o = {.p = g};", "escapes"),
        ("if (n == 7) [p = g, o] { *(float **)o = p; }();", "escapes"),
        ("if (n == 7) *(float **)o = ({ g + 0; });", "escapes"),
        ("auto f = at; o[0] = at(g, x) + (n == 7 ? f(o, x + 32) : 0);", "escapes"),
    ],
)
def test_a_tile_is_patched_only_if_every_use_is_seen(tmp_path, use, why):
    package("clang")
    (tmp_path / "k.cu").write_text(f"""__device__ int far(float *, int &);
        struct View {{ float *p; }};
        __device__ float at(float *p, int i) {{ return p[i]; }}
        __global__ void k(float *o, int n) {{
          __shared__ float g[1024];
          int x = threadIdx.x, y = threadIdx.y;
          g[x * 32 + y] = o[x]; __syncthreads(); o[x] = g[y * 32 + x];
          {use}
        }}
        void host(float *o) {{ k<<<1, dim3(32, 32)>>>(o, 1); }}""")
    done = vyre("audit", tmp_path / "k.cu", "--diff")
    assert (why in done.err and not done.out) if why else "g[1056]" in done.out

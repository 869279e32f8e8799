"""Inline assembly in CUDA, and addresses that go through integers."""

import numpy as np
import pytest

import vyreir
from helpers.support import command, package
from vyreir.dialect import ops
from vyreir.dialect.navigation import only_kernel, walk

HEAD = r"""
#include <cuda.h>
#include <stdint.h>
#define SHARED(p) ((unsigned)__cvta_generic_to_shared(p))
__device__ inline int lds(unsigned at) {
  int x;
  asm volatile("ld.shared.s32 %0, [%1];" : "=r"(x) : "r"(at));
  return x;
}
"""
# `a` holds 0 to 127, `b` 1000 to 1127, and `in` 0, 3, 6 and so on.
KERNEL = """
__global__ void NAME(const int *in, int *out) {
  __shared__ __align__(512) int a[128];
  __shared__ int b[4][32];
  const int t = threadIdx.x;
  for (int i = 0; i < 4; i++) a[i * 32 + t] = i * 32 + t, b[i][t] = 1000 + i * 32 + t;
  __syncthreads();
  int r = -1;
  BODY
  out[t] = r;
}"""
T = np.arange(32)


def imported(body):
    package("clang")
    text = HEAD + KERNEL.replace("NAME", "k").replace("BODY", body)
    text += "void go(int *in, int *out) { k<<<1, 32>>>(in, out); }"
    return vyreir.parse(text, name="k.cu")


def result(module):
    found = vyreir.run(module, {"in": np.arange(256, dtype=np.int32) * 3})
    assert not found.findings
    return found.outputs["out"][:32].tolist()


def of_class(module, kind):
    return [op for op in walk(only_kernel(module)) if isinstance(op, kind)]


RUNS = {
    "constraints": (
        """short h = -2; float f = 1.5f; long long l = 1ll << 40;
        asm("{ .reg .b32 x, y; cvt.s32.s16 x, %1; mov.b64 {_, y}, %2; add.s32 %0, %0, x;\\n\\t"
            "mad.lo.s32 %0, y, %4, %0; mov.b32 x, %3; shr.u32 x, x, 22; add.s32 %0, %0, x; }"
            : "+r"(r) : "h"(h), "l"(l), "f"(f), "n"(sizeof(short) + 1) : "memory");""",
        T * 0 - 3 + 256 * 3 + 255,
    ),
    "colons": (
        'asm("neg.s32 %0, %1;" : "=r"(r) : "r"(t > 3 ? t : \':\'));',
        -np.where(T > 3, T, 58),
    ),
    "scopes": (
        """asm("{ .reg .b32 x; mov.b32 x, 1; { .reg .b32 x; mov.b32 x, 2; } mov.b32 %0, x; }"
            : "=r"(r));""",
        T * 0 + 1,
    ),
    "across_statements": (
        """asm volatile("{ .reg .pred odd;");
        asm volatile("setp.ne.s32 odd, %0, 0;" :: "r"(t % 2));
        asm volatile("@odd mov.s32 %0, 7; }" : "+r"(r));""",
        np.where(T % 2, 7, -1),
    ),
    "empty": ('r = t; asm volatile("" : "+r"(r) :: "memory");', T),
    "in_a_lambda": (
        'auto f = [&](int x) { asm("neg.s32 %0, %1;" : "=r"(r) : "r"(x)); }; f(t);',
        -T,
    ),
    "guarded_load": (
        """asm("{ .reg .pred p; setp.lt.s32 p, %2, 5; @p ld.global.nc.L2::128B.s32 %0,"
            " [%1 + 2*4]; }"
            : "+r"(r) : "l"(in + t * 50), "r"(t));""",
        np.where(T < 5, (T * 50 + 2) * 3, -1),
    ),
    "forward_branches": (
        """asm("{ .reg .pred p; setp.lt.s32 p, %2, 5; @p bra ELSE; { ld.shared.s32 %0, [%1];"
            " bra END; }"
            "ELSE: mov.s32 %0, 9; END: add.s32 %0, %0, 1; }" : "=r"(r)
            : "r"(SHARED(b[1] + t)), "r"(t));""",
        np.where(T < 5, 10, 1033 + T),
    ),
    "vectors": (
        """int x, y;
        asm("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "r"(SHARED(a) + t * 8));
        asm volatile("st.shared::cta.v2.b32 [%0], {%2, %1};"
            :: "r"(SHARED(b) + t * 8), "r"(x), "r"(y));
        asm volatile("bar.sync 0, 32;"); r = b[0][t];""",
        T ^ 1,
    ),
    "narrow": (
        'asm("ld.s8 %0, [%1];" : "=r"(r) : "l"(&b[0][t]));',
        (1000 + T).astype(np.int8),
    ),
    "atomics": (
        """asm volatile("red.shared.add.s32 [%0], 2; barrier.sync 1;" :: "r"(SHARED(a + t)));
        asm volatile("atom.acq_rel.cta.shared.cas.b32 %0, [%1], 5, 50;" : "=r"(r)
            : "r"(SHARED(a + t)));
        r += a[t];""",
        T + 2 + np.where(T == 3, 50, T + 2),
    ),
    "exit": ('out[t] = 4; if (t % 2) asm("exit;");', np.where(T % 2, 4, -1)),
    "cvta": (
        """asm("{ .reg .u64 at; cvta.to.shared.u64 at, %1; cvt.u32.u64 %0, at; }" : "=r"(r)
            : "l"(b[2]));
        r = lds(r + t * sizeof(int));""",
        1064 + T,
    ),
    "pointer_out": (
        """const int *p; asm("mad.wide.s32 %0, %2, -4, %1;" : "=l"(p) : "l"(in + 40), "r"(t));
            r = *p;""",
        (40 - T) * 3,
    ),
    "back_to_a_pointer": ("r = *(int *)__cvta_shared_to_generic(SHARED(b) + 4 * t);", 1000 + T),
    "below_a_global": ("r = *(const int *)((uintptr_t)(in + 64) - 4 * t);", (64 - T) * 3),
    "stepped": (
        "unsigned at = SHARED(a + t); for (int i = 0; i < 4; i++, at += 128) r += lds(at);",
        4 * T + 191,
    ),
    "as_a_counter": (
        "for (unsigned at = SHARED(a + t); at < SHARED(a + 128); at += 128) r += lds(at);",
        4 * T + 191,
    ),
    "swizzled": (
        "for (int i = 0; i < 4; i++) r += (i + 1) * lds(SHARED(a + t) ^ i * 32);",
        sum((i + 1) * (T ^ i * 8) for i in range(4)) - 1,
    ),
    "distance": ("r = lds(SHARED(b) + (SHARED(a + t) - SHARED(a)) / 4 * 8);", 1000 + 2 * T),
    "low_bits": ("r = SHARED(a + t) % 16 + ((uintptr_t)in & 3);", T * 4 % 16),
    "in_an_array": (
        """unsigned at[4];
        for (int i = 0; i < 4; i++) at[i] = SHARED(i % 2 ? a + t : b[i] + t);
        r = lds(at[t % 4]);""",
        np.where(T % 2, T, 1000 + T % 4 * 32 + T),
    ),
    "swapped": (
        """unsigned now = SHARED(a + t), next = SHARED(b[1] + t);
        for (int i = 0; i < 3; i++) { r += lds(now); unsigned was = now; now = next;
            next = was + 128; }""",
        T + (1032 + T) + (32 + T) - 1,
    ),
    "set_late": (
        """unsigned at = 0; for (int i = 0; i < 3; i++) { if (i) r += lds(at);
            at = SHARED(b[i] + t); }""",
        2031 + 2 * T,
    ),
    "global_or_shared": (
        "uintptr_t at = t % 2 ? (uintptr_t)(in + 9) : (uintptr_t)b[1]; r = *(int *)(at - 4);",
        np.where(T % 2, 24, 1031),
    ),
    "null": (
        "uintptr_t at = (uintptr_t)(t % 2 ? a : nullptr); if (int *p = (int *)at) r = p[t];",
        np.where(T % 2, T, -1),
    ),
    "null_later": (
        """uintptr_t at = (uintptr_t)a;
        for (int i = 0; i < 4; i++) { r += (int *)at != nullptr; if (i == t) at = 0; }""",
        np.minimum(T, 3),
    ),
    "labels_in_scopes": (
        """asm("{ .reg .pred p; setp.lt.s32 p, %1, 5; @p bra L; { mov.s32 %0, 3; L: } L: }"
            : "+r"(r) : "r"(t));""",
        np.where(T < 5, -1, 3),
    ),
    "ldmatrix": (
        """asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];"
            : "=r"(r) : "l"(*in ? b[0] : a + t % 8 * 16));""",
        T // 4 * 16 + T % 4,
    ),
    "stmatrix": (
        """asm volatile("stmatrix.sync.aligned.x2.m8n8.shared.b16 [%0], {%1, %2};"
            :: "r"(SHARED(a + t % 16 * 4)), "r"(t), "r"(-t));
        __syncwarp(); r = a[2 * t];""",
        np.where(T < 16, 2 * T, 32 - 2 * T),
    ),
    "source_size": (
        """asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
            :: "r"(SHARED(a + 4 * t)), "l"(in + 4 * t), "r"(t % 5 * 4)); r = a[4 * t + 1];""",
        np.where(T % 5 > 1, (4 * T + 1) * 3, 0),
    ),
    "ignore_source": (
        """asm volatile("{ .reg .pred p; setp.gt.s32 p, %2, 3; cp.async.ca.shared.global [%0],"
            " [%1], 4, p; }"
            "cp.async.commit_group; cp.async.wait_group %3;"
            :: "r"(SHARED(b[0] + t)), "l"(in + t * 80), "r"(t), "n"(0)); r = b[0][t];""",
        np.where(T > 3, 0, T * 240),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_runs(name):
    body, expected = RUNS[name]
    assert result(imported(body)) == expected.tolist()


WAIT = """asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0],"
            " %1;"
    "@p bra DONE; bra AGAIN; DONE: }" :: "r"(ADDRESS), "r"(t));"""
# The name of the one opaque op, the buffers that it takes, and whether it has effects.
OPAQUE = {
    "value": (
        'float f; asm("ex2.approx.f32 %0, %1;" : "=f"(f) : "f"(1.f * t)); r = f;',
        "ex2.approx.f32",
        "",
        False,
    ),
    "modifier": ('asm("add.sat.s32 %0, %0, %0;" : "+r"(r));', "add.sat.s32", "", False),
    "special": ('asm volatile("mov.u32 %0, %smid;" : "=r"(r));', "%smid", "", False),
    "other_mma": (
        """int s = 0;
        asm("mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {%0, %1}, {%2}, {%2}, {%0, %1};"
            : "+r"(r), "+r"(s) : "r"(t));""",
        "mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32",
        "",
        False,
    ),
    "loop_on_a_kept_register": (
        """asm volatile(".reg .s32 n; mov.s32 n, 0;");
        asm volatile("{ .reg .pred p; L: add.s32 n, n, 1; setp.lt.s32 p, n, 9; @p bra L; }");
        asm volatile("mov.s32 %0, n;" : "=r"(r));""",
        "add.s32",
        "",
        False,
    ),
    "some_threads": ('asm volatile("bar.sync 1, 64;");', "bar.sync", "", True),
    "mbarrier": (
        'asm volatile("mbarrier.init.shared::cta.b64 [%0], 32;" :: "r"(SHARED(b)));',
        "mbarrier.init.shared::cta.b64",
        "b",
        True,
    ),
    "wait": (
        WAIT.replace("ADDRESS", "SHARED(b)"),
        "mbarrier.try_wait.parity.shared::cta.b64",
        "b",
        True,
    ),
    "lost_in_a_loop": (
        WAIT.replace("ADDRESS", "*in"),
        "mbarrier.try_wait.parity.shared::cta.b64",
        "a b",
        True,
    ),
    "bulk": (
        """asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16;"
            :: "l"(out + 64), "r"(SHARED(b)));""",
        "cp.async.bulk.global.shared::cta.bulk_group",
        "out b",
        True,
    ),
    "wgmma": (
        """uint64_t d = (SHARED(b) & 0x3FFFF) >> 4 | 1ull << 62; float f[4] = {};
        for (int i = 0; i < 2; i++, d += 2)
          asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4,"
            " %4, 1, 1, 1, 0, 0;"
            : "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3]) : "l"(d));
        r = f[1];""",
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16",
        "b",
        True,
    ),
    "lost": (
        'asm volatile("mbarrier.inval.shared.b64 [%0];" :: "r"(*in));',
        "mbarrier.inval.shared.b64",
        "a b",
        True,
    ),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_what_has_no_meaning_is_opaque(name):
    body, called, taken, has_effects = OPAQUE[name]
    module = imported(body + "r += a[t * 2];")
    [op] = of_class(module, ops.OpaqueOp)
    assert op.source_name.data == called
    assert [each.label.data for each in op.bindings] == taken.split()
    assert (op.has_effects is not None) == has_effects
    assert not of_class(module, ops.GuessOp)
    [report] = vyreir.audit(module).kernels
    assert len(report.not_counted) == bool(taken)
    assert [each.binding for each in report.findings if each.code == "W-BANK-CONFLICT"] == ["a"]
    with pytest.raises(vyreir.VyreError, match="whose meaning is not known"):
        result(module)


def test_nvcc_takes_these_kernels(tmp_path):
    bodies = {name: row[0] for name, row in (RUNS | OPAQUE).items()}
    text = "".join(KERNEL.replace("NAME", f"k_{n}").replace("BODY", b) for n, b in bodies.items())
    (tmp_path / "k.cu").write_text(HEAD + text)
    done = command("nvcc", "-arch=sm_90a", "-cubin", "-w", "k.cu", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "body",
    [
        "r = SHARED(b);",
        "r = lds(SHARED(b[0] + t) ^ 16);",
        "r = lds(SHARED(a + t) ^ *in);",
        "r = lds(SHARED(b) + 127 & ~127);",
        "r = (size_t)in % 16 ? in[t] : in[t + 1];",
        "r = SHARED(a) < SHARED(b);",
        "r = in[SHARED(b)];",
        "r = *(const int *)(size_t)(unsigned)(size_t)in;",
    ],
)
def test_a_result_that_depends_on_where_an_array_lies_is_a_guess(body):
    module = imported(body)
    assert vyreir.audit(module).kernels
    with pytest.raises(vyreir.VyreError, match=r"uses the address of '.*' as a number"):
        result(module)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('asm("add.s32 %0, %0;" : "+r"(r));', "'add.s32' has 2 operands, and takes 3"),
        ('asm("mov.s32 %0, x;" : "=r"(r));', "'x' is not a register"),
        ('asm("mov.s32 1, %0;" : "+r"(r));', "must write to a register"),
        ('asm("@%0 exit;" :: "r"(r));', "mixes a predicate with a number"),
        ('asm("mov %0 = 1;" : "=r"(r));', "unexpected '='"),
        ('asm("bra 1;");', "takes one label"),
        ('asm("bra NOWHERE;");', "'NOWHERE'"),
        ('asm(".shared .b32 s[4];");', "only scalar registers"),
        ('asm(".reg .b32 r<99999999>;");', "limit of 4,096 registers"),
        ('asm("ld.u32 %0, %1;" : "=r"(r) : "m"(*in));', "the constraint 'm'"),
        ('asm("cp.async.wait_group %0;" :: "r"(t));', "takes a constant"),
        (
            'asm("cp.async.cg.shared.global [%0], [%1], 8;" :: "l"(a), "l"(in));',
            "cannot copy 8 bytes",
        ),
        (
            'asm("cp.async.ca.shared.global [%0], [%1], 8;" :: "l"(a), "l"(b));',
            "'b', which is not in global",
        ),
        (
            'asm("ldmatrix.sync.aligned.m8n8.x4.b16 {%0}, [%1];" : "=r"(r) : "l"(a));',
            "takes 4 registers",
        ),
        (
            'if (t) asm(".reg .b32 x; mov.b32 x, %0;" :: "r"(*in));'
            'asm("not.b32 %0, x;" : "=r"(r));',
            "outside the block",
        ),
        ("r = lds(t * 4);", "comes from no pointer"),
        ("r = lds(*in);", "comes from no pointer"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(vyreir.VyreError, match=message) as raised:
        imported(body)
    assert raised.value.diagnostics[0].location.line in (7, 18)


def test_a_pytorch_launcher_gives_its_instances():
    package("clang")
    text = """
    #include <torch/extension.h>
    template <int N, int PAD> __global__ void k(float *p) { p[threadIdx.x * (N + PAD)] = 1; }
    template <int N> void launch(torch::Tensor x) {
      const int rows = x.size(0);
      cudaFuncSetAttribute(k<N, N / 2>, cudaFuncAttributeMaxDynamicSharedMemorySize, 98304);
      k<N, N / 2><<<rows, 2 * N>>>(x.data_ptr<float>());
    }
    void entry(torch::Tensor x) { TORCH_CHECK(x.is_cuda()); x.size(1) > 32 ? launch<64>(x)
            : launch<32>(x); }"""
    found = {
        r.kernel_id: r.workgroup[0] for r in vyreir.audit(vyreir.parse(text, name="k.cu")).kernels
    }
    assert found == {"k<64, 32>": 128, "k<32, 16>": 64}


def test_a_tensor_map_and_its_tile_are_pinned_and_the_rest_is_audited():
    package("clang")
    text = """
    __global__ void __launch_bounds__(32) k(const __grid_constant__ CUtensorMap map, float *out) {
      __shared__ alignas(128) float tile[32][32];
      __shared__ uint64_t full;
      __shared__ float own[32][32];
      if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3, %3}], [%2];"
                     :: "r"(SHARED(tile)), "l"((uint64_t)&map), "r"(SHARED(&full)), "r"(0));
      for (int i = 0; i < 32; i++) own[threadIdx.x][i] = tile[threadIdx.x][i];
      __syncthreads();
      out[threadIdx.x] = own[3][threadIdx.x];
    }"""
    [report] = vyreir.audit(vyreir.parse(HEAD + text, name="k.cu")).kernels
    [skipped] = report.not_counted
    assert (
        skipped.reason.endswith("may access 'map', 'tile' and 'full'")
        and skipped.location.line == 16
    )
    fixes = {each.binding: bool(each.fix) for each in report.findings}
    assert fixes == {"own": True, "tile": False}

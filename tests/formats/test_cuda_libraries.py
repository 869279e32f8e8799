"""What is only declared costs a kernel nothing but itself, and is laid out as by nvcc."""

import pytest

import vyreir
from helpers.commands import vyre
from helpers.support import command, package
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect.navigation import kernels
from vyreir.dialect.understood import why_not_understood
from vyreir.formats.options import ReadOptions

STRIDED, UNKNOWN = "W-COALESCE-STRIDED", "N-DATA-DEPENDENT"
HEADERS = """cub/cub.cuh cuda_fp8.h cuda/atomic cuda/std/complex thrust/complex.h thrust/sort.h
    thrust/execution_policy.h complex optional tuple cooperative_groups.h cuda/cmath
    cub/block/block_shuffle.cuh thrust/device_ptr.h thrust/iterator/counting_iterator.h"""
HEAD = "".join(f"#include <{each}>\n" for each in HEADERS.split())

# A body, what its store to `o[j * 32]` is found to be, and what is then not counted.
CALLS = {
    "reduce": (
        "using R = cub::BlockReduce<float, 256>; __shared__ R::TempStorage t; w[0] = R(t).Sum(j);",
        STRIDED,
        "'t'",
    ),
    "by_function": (
        "w[0] = cub::WarpReduce<int>(*(cub::WarpReduce<int>::TempStorage *)w).Reduce(j, add<int>);",
        STRIDED,
        "'w'",
    ),
    "scan": ("cub::BlockScan<int, 256>().ExclusiveSum(1, j);", UNKNOWN, "'cub_storage'"),
    "load": ("float v[4]; cub::BlockLoad<float, 256, 4>().Load(w, v);", STRIDED, "'w'"),
    "sort": ("thrust::sort(thrust::seq, w, w + j);", STRIDED, "'w'"),
    "draw": ("curandState s; curand_init(1, j, 0, &s); w[0] = curand_normal(&s);", STRIDED, None),
    "drawn": ("curandState s; curand_init(1, j, 0, &s); j = curand(&s);", UNKNOWN, None),
    "fetch": ("w[0] = tex2D<float>(7, j, j);", STRIDED, "'texture'"),
    "ordered": ("cuda::atomic_ref<float>(w[j]).fetch_add(1);", STRIDED, "'w'"),
    "small": ("w[0] = float(__nv_fp8_e4m3(w[j]));", STRIDED, None),
    "product": ("thrust::complex<float> c(w[j], 1); w[0] = abs(c * c);", STRIDED, None),
    "pairs": ("w[0] = ((half2 *)w)[j] == ((half2 *)w)[0];", STRIDED, None),
    "by_vector": ("atomicAdd((float4 *)w + j, float4{});", STRIDED, "'w'"),
    "limits": ("w[0] = cub::FpLimits<float>::Lowest() + cub::Traits<int>::Max();", STRIDED, None),
    "undeclared": ("w[0] = std::gcd(j + 1, 4);", STRIDED, None),
    "undeclared_writes": ("__not_known(j, w);", UNKNOWN, "'w'"),
}


@pytest.fixture(autouse=True)
def _libclang():
    package("clang")


def read(text, name="k.cu", **options):
    said, options = [], ReadOptions(every_launch=True, **options)
    module = formats.read(Source(name, text), None, options, said.append)
    errors = [each.message for each in said if each.severity == "error"]
    return {each.sym_name.data: each for each in kernels(module)}, errors


def codes(text):
    report = vyreir.audit(vyreir.parse(text, name="k.cu"))
    return {k.kernel_id: {each.code for each in k.findings} for k in report.kernels}


@pytest.fixture(scope="module")
def called():
    package("clang")
    text = f"{HEAD}#include <curand_kernel.h>\n"
    text += "template <class T> __device__ T add(const T &a, const T &b) { return a + b; }\n"
    text += "".join(
        f"__global__ void {name}(float *o, float *w) {{ int j = threadIdx.x;\n"
        f"{body} o[j * 32] = 1; }}\n"
        for name, (body, _, _) in CALLS.items()
    )
    module = vyreir.parse(text, name="k.cu")
    pairs = zip(kernels(module), vyreir.audit(module).kernels, strict=True)
    return {report.kernel_id: (kernel, report) for kernel, report in pairs}


@pytest.mark.parametrize("name", CALLS)
def test_the_rest_is_audited_and_the_kernel_is_not_run(called, name):
    (kernel, report), (_, code, touched) = called[name], CALLS[name]
    found = {each.code for each in report.findings}
    assert code in found and (code == STRIDED) == (STRIDED in found)
    skipped = " ".join(each.reason for each in report.not_counted if "may access" in each.reason)
    assert touched in skipped if touched else not skipped
    assert why_not_understood(kernel)


SAME_LAYOUT = """thrust::complex<float>; thrust::complex<double>; std::complex<float>;
    cuda::std::complex<double>; std::optional<short>; std::aligned_storage_t<24, 8>; cudaExtent;
    thrust::device_ptr<int>; char[CUDA_R_16BF * 100 + CUDA_R_32I * 10 + CUDA_R_16F + CUDA_R_8I];
    cudaPitchedPtr; __nv_fp8x4_e5m2; cub::KeyValuePair<int, double>; cub::Uninitialized<float2>;
    cuda::atomic<long>; std::tuple<char, int, char>; uint_fast16_t; char[cub::Log2<33>::VALUE];
    char[CCCL_MAJOR_VERSION * 100 + CCCL_MINOR_VERSION]; char[cuda::ceil_div(7, 2)];
    char[std::numeric_limits<float>::max_exponent - std::numeric_limits<double>::min_exponent];
    char[cudaDevAttrMaxSharedMemoryPerBlockOptin + cudaDevAttrComputeCapabilityMinor]"""
NO_SMALLER = """BlockReduce<float, 256>; BlockReduce<double, 96, cub::BLOCK_REDUCE_RAKING>;
    BlockScan<int, 1024>; BlockScan<double, 128, cub::BLOCK_SCAN_WARP_SCANS>; WarpScan<int, 12>;
    BlockLoad<float, 128, 8, cub::BLOCK_LOAD_WARP_TRANSPOSE>; BlockExchange<short, 64, 16>;
    BlockRadixSort<int, 128, 4>; BlockRadixSort<float, 256, 16, long>; BlockMergeSort<int, 64, 3>;
    BlockAdjacentDifference<int, 128>; BlockShuffle<double, 64>; WarpExchange<int, 8>;
    BlockDiscontinuity<int, 128>; BlockHistogram<unsigned char, 128, 4, 256>"""


def test_layouts_are_nvccs_and_cubs_storage_is_no_smaller(tmp_path):
    from vyreir.formats.cuda.importer.unit import Unit

    same = [each.strip() for each in SAME_LAYOUT.split(";")]
    types = [*same, *(f"cub::{each.strip()}::TempStorage" for each in NO_SMALLER.split(";"))]
    sizes = [*(f"alignof({each})" for each in same), *(f"sizeof({each})" for each in types)]
    declared = "".join(f"char n{i}[{size}];\n" for i, size in enumerate(sizes))
    unit = Unit(Source("k.cu", HEAD + declared), ReadOptions())
    assert not unit.errors
    ours = [unit.types.of(each).count for each in unit.declarations]
    claims = (
        f"static_assert({size} {'<=' if 'TempStorage' in size else '=='} {number});\n"
        for size, number in zip(sizes, ours, strict=True)
    )
    head = "".join(line for line in HEAD.splitlines(True) if "sort" not in line)
    (tmp_path / "k.cu").write_text(head + "".join(claims))
    done = command("nvcc", "-arch=sm_80", "-ptx", tmp_path / "k.cu", "-o", tmp_path / "k.ptx")
    assert done.returncode == 0, done.stderr


def test_what_is_modelled_runs(tmp_path):
    (tmp_path / "k.cu").write_text(f"""{HEAD}__global__ void k() {{
        int a = threadIdx.x + 1, b = 2, c;
        std::tie(a, b) = std::make_pair(b, a);
        c = std::exchange(*thrust::device_ptr<int>(&a), (thrust::make_counting_iterator(1) + 2)[4]);
        printf("%d %d %d %d\\n", a, b, c, std::optional<int>().value_or(5) + *std::optional(c));
    }}""")
    done = vyre("run", tmp_path / "k.cu", "--block=1")
    assert "7 1 2 7\n" in done.out + done.err


def test_a_users_own_overloads_win():
    found, errors = read("""#include <torch/extension.h>
        using namespace at;
        __device__ bool operator==(const half2 &a, const half2 &b) { return a.x == b.x; }
        __device__ void atomicAdd(float2 *at, float2 v) { *at = v; }
        __device__ void atomicAdd(Half *at, Half v) { *at = v; }
        template <class T> __device__ T ceil_div(T a, T b) { return a / b; }
        __global__ void k(half2 *h, float2 *f, Half *x) {
          if (h[0] == h[1]) atomicAdd(f, f[ceil_div(4, 2)]), atomicAdd(x, x[1]);
        }""")
    assert not errors and not why_not_understood(found["k"])


def test_a_function_is_not_made_up_where_no_header_is_missing_or_a_constant_is_needed():
    _, errors = read("""__global__ void typo(int *o) { *o = lenght(o); }
        __global__ void sized(int *o) { __shared__ int t[std::gcd(8, 12)]; *o = *t; }
        __global__ void fine() {}""")
    assert len(errors) == 2 and "'lenght'" in errors[0] and "'gcd'" in errors[1]


def test_a_friend_with_an_error_costs_its_class_nothing():
    found, errors = read("""struct H { short bits; friend Stream &operator<<(Stream &, H); };
        __global__ void k(H *o) { o[threadIdx.x].bits = 0; }""")
    assert set(found) == {"k"} and not errors


def test_an_error_in_one_instance_costs_no_other():
    found, errors = read("""namespace { struct Odd {};
        template <class T, unsigned N> __global__ void k(T *o) { o[N] = o[0] + 1; o[1] = -o[2]; }
        template <class T> __global__ void s(T *o) { *o = __shfl_sync(~0u, *o, 1); }
        template <class T> __global__ void all(T *o) { *o = o[1] + 1; *o = nothing; }
        }
        void host(float *f, Odd *o, int *i) {
          k<float, 2><<<1, 1>>>(f); k<Odd, 2><<<1, 1>>>(o); k<int, 3><<<1, 1>>>(i);
          s<<<1, 32>>>(o); s<<<1, 32>>>(f); all<<<1, 1>>>(o); all<<<1, 1>>>(f);
        }""")
    assert set(found) == {"k<float, 2>", "k<int, 3>", "s<float>"}
    assert sum("Odd" in each for each in errors) == 3


@pytest.mark.parametrize(
    "statement",
    [
        "cublasSgemm(p); int m = helper(p); other(p, m);",
        "cudaDeviceProp q; cudaGetDeviceProperties(&q, 0); int m = q.multiProcessorCount;",
        'std::vector<T> v{1}; std::string s = "n" + std::to_string(v.size()); std::cout << s;',
    ],
)
def test_a_launchers_template_gives_its_instance(statement):
    found, _ = read(f"""#include <iostream>\n#include <vector>
        template <int N> __global__ void k(float *p) {{ p[threadIdx.x * N] = 1; }}
        template <class T, int N> void launch(T *p) {{ {statement} k<N><<<1, 64>>>(p); }}
        void host(float *p) {{ launch<float, 5>(p); }}""")
    assert list(found) == ["k<5>"]


EXTENSION = """#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/DeviceUtils.cuh>
template <class T> __global__ void k(T *o, const T *in) {
  CUDA_KERNEL_LOOP(i, 64) {
    T x = in[i] * in[0] + 1;
    x += 0.5;
    o[i * 32] = x > 0 ? WARP_SHFL_XOR(x, 1) : std::numeric_limits<T>::lowest();
    gpuAtomicAdd(o + 1, exp(x));
  }
}
__global__ void rows(torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> t) {
  t[blockIdx.x][threadIdx.x] = 1;
}
void host(torch::Tensor x, const std::optional<torch::Tensor> &y) {
  TORCH_CHECK(x.is_cuda());
  AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, x.scalar_type(), "k", [&] {
    k<scalar_t><<<1, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), y->data_ptr<scalar_t>());
  });
}"""


def test_a_pytorch_extension_needs_no_headers():
    found, errors = read(EXTENSION)
    assert not errors and set(found) == {"k<float>", "k<double>", "k<c10::Half>", "rows"}
    assert not why_not_understood(found["k<float>"]) and not why_not_understood(found["rows"])
    assert all(STRIDED in each for name, each in codes(EXTENSION).items() if name != "rows")


def test_pytorchs_own_header_comes_first(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/extension.h").write_text("__global__ void theirs() {}")
    found, _ = read("#include <torch/extension.h>", include_dirs=[str(tmp_path)])
    assert list(found) == ["theirs"]


@pytest.mark.parametrize(("target", "lanes"), [("sm_90", 32), ("gfx942", 64)])
def test_hip_has_the_targets_wave(target, lanes):
    text = """template <int N> __global__ void k(float4 *o) {
          o[hipThreadIdx_x] = o[0] * __shfl_xor(o[1].x, 1);
        }
        void host(float4 *o) { hipLaunchKernelGGL(k<warpSize>, dim3(1), dim3(64), 0, 0, o); }"""
    found, errors = read(text, "k.hip", target=target)
    assert not errors and list(found) == [f"k<{lanes}>"]


def test_a_kernel_in_a_raw_string_is_text():
    found, errors = read("""#define DIR "a"
        const char *path = DIR"(", *code = R"cu(
        __global__ void later(float *o) { o[0] = 1; // )" is no end
        })cu";
        Unknown error;
        __global__ void k() {}""")
    assert list(found) == ["k"] and not errors


@pytest.mark.parametrize(
    ("use", "is_patched"),
    [
        ("o[0] = cub::BlockReduce<float, 1024>().Sum(g[x][y]);", True),
        ("o[0] = curand_uniform(s) + tex1D<float>(7, x);", True),
        ("float v[1]; cub::BlockLoad<float, 1024, 1>().Load(g[0], v); o[0] = *v;", False),
        ("using R = cub::WarpReduce<float, 5>; o[0] = R(*(R::TempStorage *)g).Sum(1);", False),
        ("thrust::sort(thrust::seq, g[y], g[y] + 40);", False),
        ("__not_known(g[y][x]);", False),
        ("__not_known(x);", False),
        ("elsewhere(x);", False),
    ],
)
def test_no_tile_is_patched_that_a_library_may_see(tmp_path, use, is_patched):
    (tmp_path / "k.cu").write_text(f"""{HEAD}#include <curand_kernel.h>
        __shared__ float g[32][32];
        __device__ void elsewhere(int);
        __global__ void k(float *o, curandState *s) {{
          int x = threadIdx.x, y = threadIdx.y;
          g[x][y] = o[x]; __syncthreads(); o[x] = g[y][x];
          {use}
        }}
        void host(float *o, curandState *s) {{ k<<<1, dim3(32, 32)>>>(o, s); }}""")
    done = vyre("audit", tmp_path / "k.cu", "--diff")
    assert ("g[32][33]" in done.out) if is_patched else (not done.out and "no patch" in done.err)


def test_a_helper_that_fails_for_one_type_says_why():
    found, _ = read("""struct Odd {};
        template <class T> __device__ int negated(T x) { return -x; }
        __global__ void k(int *o) { *o = negated(Odd()); }
        __global__ void fine(int *o) { *o = negated(*o); }""")
    assert "invalid argument type 'Odd'" in why_not_understood(found["k"])[0].message
    assert not why_not_understood(found["fine"])


def test_a_folder_of_opencl_is_told_so(tmp_path):
    (tmp_path / "k.cl").write_text("__kernel void k() {}")
    done = vyre("audit", tmp_path)
    assert done.status == 1 and done.err.endswith("file; OpenCL C is not read\n")

// Enough of PyTorch for an extension's kernels and launchers to be valid, where its headers are
// missing. Clang makes no instance of an invalid template, and so none of the kernels that it launches.
#pragma once
#pragma clang system_header
#include <complex>
#include <cuda.h>
#include <cuda_fp8.h>
#include <functional>
#include <optional>
#include <stdint.h>
#include <string>
#include <vector>

VYRE_COMPLEX(c10, 2)
namespace c10 {
struct __vyre_no_type {};
// Their arithmetic is not modelled.
#define VYRE_TORCH_OPERATOR(Name, op) \
  template <class _T> VYRE_FN Name &operator op##=(const _T &other) { return *this = (float)*this op (float)other; } \
  template <class _A, class _B, class = std::enable_if_t<(__is_same(_A, Name) || __is_integral(_A)) && \
                                                         (__is_same(_B, Name) || __is_integral(_B))>> \
  friend VYRE_FN Name operator op(_A a, _B b) { return (float)a op (float)b; }
#define VYRE_TORCH_FLOAT(Name, Bits, Native) \
  struct Name { \
    Bits x; \
    struct from_bits_t {}; \
    VYRE_FN static constexpr from_bits_t from_bits() { return {}; } \
    Name() = default; \
    VYRE_STD Name(Bits bits, from_bits_t) : x(bits) {} \
    VYRE_FN Name(float from) : x(__vyre_small_float_conversion<Bits>(from)) {} \
    template <class _T, class = std::enable_if_t<__is_same(_T, Native)>> \
    VYRE_FN Name(_T from) : x(*(Bits *)&from) {} \
    VYRE_FN operator float() const { return __vyre_small_float_conversion<float>(x); } \
    template <class _T, class = std::enable_if_t<__is_same(_T, Native)>> \
    VYRE_FN operator _T() const { return *(const _T *)&x; } \
    VYRE_FN explicit operator Native() const { return *(const Native *)&x; } \
    VYRE_FN Name operator-() const { return -(float)*this; } \
    VYRE_TORCH_OPERATOR(Name, +) VYRE_TORCH_OPERATOR(Name, -) VYRE_TORCH_OPERATOR(Name, *) VYRE_TORCH_OPERATOR(Name, /) \
  }; \
  template <class = void> VYRE(opaque) Name atomicAdd(Name *, std::type_identity_t<Name>); \
  template <class... _A> VYRE_FN Name __vyre_shuffle(Name value, unsigned lane, _A... mask) { \
    return {(Bits)::__vyre_shuffle((unsigned)value.x, lane, mask...), Name::from_bits()}; \
  }
VYRE_TORCH_FLOAT(Half, uint16_t, __half) VYRE_TORCH_FLOAT(BFloat16, uint16_t, __nv_bfloat16)
VYRE_TORCH_FLOAT(Float8_e4m3fn, uint8_t, __vyre_no_type) VYRE_TORCH_FLOAT(Float8_e4m3fnuz, uint8_t, __vyre_no_type)
VYRE_TORCH_FLOAT(Float8_e5m2, uint8_t, __vyre_no_type)

#define VYRE_KINDS(each) \
  each(Byte, uint8_t) each(Char, int8_t) each(Short, int16_t) each(Int, int) each(Long, int64_t) each(Half, Half) \
  each(Float, float) each(Double, double) each(Bool, bool) each(BFloat16, BFloat16) each(Float8_e5m2, Float8_e5m2) \
  each(Float8_e4m3fn, Float8_e4m3fn) each(Float8_e4m3fnuz, Float8_e4m3fnuz)
#define VYRE_KIND(name, type) name,
enum class ScalarType { VYRE_KINDS(VYRE_KIND) };
template <ScalarType> struct __vyre_kind;
#define VYRE_KINDS_TYPE(name, Type) \
  constexpr ScalarType k##name = ScalarType::name; \
  template <> struct __vyre_kind<k##name> { using type = Type; };
VYRE_KINDS(VYRE_KINDS_TYPE)

enum DeviceType { kCPU, kCUDA };
struct Device { template <class... _A> Device(_A...); int index() const; };
#define VYRE_GIVES(Result, name) template <class... _A> Result name(const _A &...) const;
struct TensorOptions { VYRE_GIVES(TensorOptions, dtype) VYRE_GIVES(TensorOptions, device) };
struct IntArrayRef {
  IntArrayRef(std::initializer_list<int64_t>);
  IntArrayRef(int64_t);
  IntArrayRef(const std::vector<int64_t> &);
  std::vector<int64_t> vec() const;
  const int64_t *data() const;
  int64_t back() const;
  int64_t operator[](size_t) const;
  size_t size() const;
};
using std::optional, std::nullopt;
struct Scalar { template <class _T> Scalar(_T); template <class _T> _T to() const; };
namespace cuda {
struct CUDAStream { operator cudaStream_t() const; cudaStream_t stream() const; };
CUDAStream getCurrentCUDAStream(int = -1), getDefaultCUDAStream(int = -1);
typedef struct CUDAGuard { template <class _T> CUDAGuard(const _T &); } OptionalCUDAGuard;
template <class _T> VYRE_STD _T ATenCeilDiv(_T a, _T b) { return (a + b - 1) / b; }
cudaDeviceProp *getCurrentDeviceProperties(), *getDeviceProperties(int);
int current_device(), warp_size();
namespace compat {
using ::abs, ::ceil, ::copysign, ::exp, ::floor, ::log, ::log1p, ::max, ::min, ::normcdf, ::pow;
using ::rsqrt, ::sincos, ::sqrt, ::tan, ::tanh;
}
}
}

namespace at {
using namespace c10;
struct PhiloxCudaState { uint64_t __seed, __offset, __offset_in_graph; bool captured_; };
namespace cuda {
using namespace c10::cuda;
namespace philox { VYRE_UNKNOWN std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState); }
namespace detail {
constexpr int CUDA_NUM_THREADS = 1024;
inline int GET_BLOCKS(int64_t count, int64_t threads = CUDA_NUM_THREADS) { return (count - 1) / threads + 1; }
}
}
template <class _T> struct numeric_limits : std::numeric_limits<_T> {
  VYRE_UNKNOWN static _T lower_bound();
  VYRE_UNKNOWN static _T upper_bound();
};
template <class _T> using opmath_type = std::conditional_t<__is_class(_T), float, _T>;
template <class _T, bool> using acc_type = std::conditional_t<__is_integral(_T), int64_t, opmath_type<_T>>;

template <class> struct DefaultPtrTraits {};
template <class> struct RestrictPtrTraits {};
#define VYRE_ACCESSOR \
  template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t> struct
#define VYRE_ACCESSES \
  VYRE_FN _T *data() const { return data_; } \
  VYRE_FN _Index size(_Index i) const { return sizes_[i]; } \
  VYRE_FN _Index stride(_Index i) const { return strides_[i]; } \
  VYRE_FN decltype(auto) operator[](_Index i) const { \
    if constexpr (_N == 1) return data_[strides_[0] * i]; \
    else return TensorAccessor<_T, _N - 1, _Traits, _Index>{data_ + strides_[0] * i, sizes_ + 1, strides_ + 1}; \
  }
VYRE_ACCESSOR TensorAccessor { _T *data_; const _Index *sizes_, *strides_; VYRE_ACCESSES };
VYRE_ACCESSOR GenericPackedTensorAccessor { _T *data_; _Index sizes_[_N], strides_[_N]; VYRE_ACCESSES };
#define VYRE_PACKED template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits
VYRE_PACKED, class _Index = int64_t> using PackedTensorAccessor = GenericPackedTensorAccessor<_T, _N, _Traits, _Index>;
VYRE_PACKED> using PackedTensorAccessor32 = GenericPackedTensorAccessor<_T, _N, _Traits, int>;
VYRE_PACKED> using PackedTensorAccessor64 = GenericPackedTensorAccessor<_T, _N, _Traits, int64_t>;

struct Tensor {
  template <class _T = void> _T *data_ptr() const;
  template <class _T = void> _T *mutable_data_ptr() const;
  template <class _T = void> const _T *const_data_ptr() const;
  template <class _T> _T *data() const;
  template <class _T> _T item() const;
  VYRE_PACKED> PackedTensorAccessor32<_T, _N, _Traits> packed_accessor32() const;
  VYRE_PACKED> PackedTensorAccessor64<_T, _N, _Traits> packed_accessor64() const;
  int64_t size(int64_t) const, stride(int64_t) const, dim() const, ndimension() const, numel() const;
  int64_t element_size() const, itemsize() const, nbytes() const, get_device() const;
  IntArrayRef sizes() const, strides() const;
  ScalarType dtype() const, scalar_type() const, type() const;
  TensorOptions options() const;
  Device device() const;
  bool is_cuda() const, is_contiguous() const, defined() const;
  Tensor view(IntArrayRef) const, reshape(IntArrayRef) const;
  Tensor permute(IntArrayRef) const, expand(IntArrayRef) const, resize_(IntArrayRef) const, operator[](int64_t) const;
#define VYRE_TENSORS(a, b, c, d) VYRE_GIVES(Tensor, a) VYRE_GIVES(Tensor, b) VYRE_GIVES(Tensor, c) VYRE_GIVES(Tensor, d)
  VYRE_TENSORS(contiguous, to, clone, transpose) VYRE_TENSORS(zero_, fill_, copy_, sum) VYRE_TENSORS(t, flatten, squeeze, unsqueeze)
  VYRE_TENSORS(select, slice, narrow, index_select) VYRE_TENSORS(view_as, type_as, cpu, cuda)
};
#define VYRE_FACTORY(name) \
  template <class... _A> Tensor name(IntArrayRef, const _A &...); \
  template <class... _A> Tensor name##_like(const _A &...);
VYRE_FACTORY(empty) VYRE_FACTORY(zeros) VYRE_FACTORY(ones) VYRE_FACTORY(full)
TensorOptions dtype(ScalarType), device(Device);
Device device_of(const Tensor &);
}

namespace torch {
using namespace at;
namespace cuda = at::cuda;
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr ScalarType kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
}

#define CUDA_KERNEL_LOOP_TYPE(i, n, Index) \
  for (Index i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define C10_ALWAYS_INLINE inline
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_WARP_SIZE warpSize
#define CUDA_KERNEL_ASSERT assert
#define TORCH_CHECK(...) ((void)0)
#define TORCH_INTERNAL_ASSERT(...) ((void)0)
#define AT_ASSERTM(...) ((void)0)
#define AT_ERROR(...) ((void)0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ((void)0)
#define C10_CUDA_CHECK(...) ((void)(__VA_ARGS__))
#define AT_CUDA_CHECK C10_CUDA_CHECK

// Each case may be the one that runs.
bool __vyre_is_chosen();
#define AT_DISPATCH_SWITCH(type, name, ...) [&] { __VA_ARGS__ }()
#define AT_DISPATCH_CASE(kind, ...) \
  if (__vyre_is_chosen()) { using scalar_t = typename c10::__vyre_kind<kind>::type; return __VA_ARGS__(); }
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__) AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
  AT_DISPATCH_CASE(c10::kInt, __VA_ARGS__) AT_DISPATCH_CASE(c10::kLong, __VA_ARGS__) AT_DISPATCH_CASE(c10::kShort, __VA_ARGS__) \
  AT_DISPATCH_CASE(c10::kChar, __VA_ARGS__) AT_DISPATCH_CASE(c10::kByte, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__)
#define VYRE_AND0(set, type, name, ...) [&] { AT_DISPATCH_CASE_##set##_TYPES(__VA_ARGS__)
#define VYRE_AND1(set, a, type, name, ...) VYRE_AND0(set, , , __VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__)
#define VYRE_AND2(set, a, b, type, name, ...) VYRE_AND1(set, a, , , __VA_ARGS__) AT_DISPATCH_CASE(b, __VA_ARGS__)
#define VYRE_AND3(set, a, b, c, type, name, ...) VYRE_AND2(set, a, b, , , __VA_ARGS__) AT_DISPATCH_CASE(c, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(...) VYRE_AND0(FLOATING, __VA_ARGS__) }()
#define AT_DISPATCH_FLOATING_TYPES_AND(...) VYRE_AND1(FLOATING, __VA_ARGS__) }()
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) VYRE_AND2(FLOATING, __VA_ARGS__) }()
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) VYRE_AND1(FLOATING, c10::kHalf, __VA_ARGS__) }()
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(type, name, ...) \
  [&] { AT_DISPATCH_CASE(c10::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(c10::kBFloat16, __VA_ARGS__) }()
#define VYRE_INDEX_CASE(Type, ...) if (__vyre_is_chosen()) { using index_t = Type; return __VA_ARGS__(); }
#define AT_DISPATCH_INDEX_TYPES(type, name, ...) [&] { VYRE_INDEX_CASE(int, __VA_ARGS__) VYRE_INDEX_CASE(int64_t, __VA_ARGS__) }()
#define AT_DISPATCH_INTEGRAL_TYPES(...) VYRE_AND0(INTEGRAL, __VA_ARGS__) }()
#define AT_DISPATCH_ALL_TYPES(...) VYRE_AND0(ALL, __VA_ARGS__) }()
#define AT_DISPATCH_ALL_TYPES_AND(...) VYRE_AND1(ALL, __VA_ARGS__) }()
#define AT_DISPATCH_ALL_TYPES_AND2(...) VYRE_AND2(ALL, __VA_ARGS__) }()
#define AT_DISPATCH_ALL_TYPES_AND3(...) VYRE_AND3(ALL, __VA_ARGS__) }()

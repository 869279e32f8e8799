// Stands in for the CUDA toolkit's headers and for the little of the standard library that device
// code uses. A function either is an op, which VYRE names, or has a body, which is inlined.
#pragma clang system_header

#define __CUDACC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 4
#define CUDA_VERSION 12040
#define CUDART_VERSION 12040

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __attribute__((aligned(n)))
#define __cluster_dims__(...)
#define __maxnreg__(n)
#define __launch_bounds__(n, ...) __attribute__((launch_bounds(n)))

// nvcc lets `alignas` follow `__shared__`, and clang does not.
template <class T> constexpr unsigned __vyre_alignment() { return alignof(T); }
template <unsigned N> constexpr unsigned __vyre_alignment() { return N; }
#define alignas(...) __attribute__((aligned(__vyre_alignment<__VA_ARGS__>())))

#define VYRE(op) __host__ __device__ __attribute__((annotate("vyre." #op)))
#define VYRE_FN __host__ __device__ inline

// ---- C and C++

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t, ssize_t, clock_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, size_t, uintptr_t, ulong;

#define NULL __null
#define assert(...) ((void)0)
#define CHAR_BIT 8
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define LONG_MAX __LONG_MAX__
#define LLONG_MAX __LONG_LONG_MAX__
#define ULLONG_MAX (~0ull)
#define INT64_MAX LONG_MAX
#define UINT64_MAX (~0ul)
#define SIZE_MAX (~0ul)
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define CUDART_INF_F INFINITY
#define CUDART_INF HUGE_VAL
#define CUDART_NAN_F NAN
#define CUDART_PI_F 3.141592654f
#define CUDART_PI M_PI

extern "C" VYRE(print) int printf(const char *, ...);
VYRE(clock) long clock();
VYRE(clock) long long clock64();
VYRE(memcpy) void *memcpy(void *, const void *, size_t);

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::printf, ::memcpy;
template <class T, T V> struct integral_constant {
  static constexpr T value = V;
  VYRE_FN constexpr operator T() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class A, class B> struct is_same : bool_constant<__is_same(A, B)> {};
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
#define VYRE_TRAIT(name) \
  template <class T> struct name : bool_constant<__##name(T)> {}; \
  template <class T> constexpr bool name##_v = __##name(T);
VYRE_TRAIT(is_integral) VYRE_TRAIT(is_floating_point) VYRE_TRAIT(is_signed) VYRE_TRAIT(is_unsigned)
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool V, class T = void> using enable_if_t = typename enable_if<V, T>::type;
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool V, class A, class B> using conditional_t = typename conditional<V, A, B>::type;
template <class T> VYRE_FN constexpr const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> VYRE_FN constexpr const T &max(const T &a, const T &b) { return a < b ? b : a; }
template <class T> struct numeric_limits;
#define VYRE_LIMITS(T, least, low, high, infinite, step) \
  template <> struct numeric_limits<T> { \
    VYRE_FN static constexpr T(min)() { return least; } \
    VYRE_FN static constexpr T lowest() { return low; } \
    VYRE_FN static constexpr T(max)() { return high; } \
    VYRE_FN static constexpr T infinity() { return infinite; } \
    VYRE_FN static constexpr T epsilon() { return step; } \
  };
VYRE_LIMITS(int, INT_MIN, INT_MIN, INT_MAX, 0, 0)
VYRE_LIMITS(unsigned, 0, 0, UINT_MAX, 0, 0)
VYRE_LIMITS(float, FLT_MIN, -FLT_MAX, FLT_MAX, INFINITY, FLT_EPSILON)
VYRE_LIMITS(double, DBL_MIN, -DBL_MAX, DBL_MAX, HUGE_VAL, DBL_EPSILON)
}

// ---- Vectors and the launch

#define VYRE_VECTORS(name, T) \
  struct name##1 { T x; }; \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct __align__(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  VYRE_FN name##2 make_##name##2(T x, T y) { return {x, y}; } \
  VYRE_FN name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  VYRE_FN name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VYRE_VECTORS(char, signed char) VYRE_VECTORS(uchar, unsigned char)
VYRE_VECTORS(short, short) VYRE_VECTORS(ushort, unsigned short)
VYRE_VECTORS(int, int) VYRE_VECTORS(uint, unsigned)
VYRE_VECTORS(long, long) VYRE_VECTORS(ulong, unsigned long)
VYRE_VECTORS(longlong, long long) VYRE_VECTORS(ulonglong, unsigned long long)
VYRE_VECTORS(float, float) VYRE_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  VYRE_FN constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  VYRE_FN constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  VYRE_FN constexpr operator uint3() const { return {x, y, z}; }
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
const int warpSize = 32;

typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
typedef enum cudaError { cudaSuccess } cudaError_t;
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);

// ---- Arithmetic

#define VYRE_MATHS(name, op) \
  VYRE(op) float name##f(float); VYRE(op) float name(float); VYRE(op) double name(double); \
  template <class T> VYRE_FN std::enable_if_t<__is_integral(T), double> name(T x) { \
    return name((double)x); \
  } \
  namespace std { using ::name, ::name##f; }
#define VYRE_MATHS2(name, op) \
  VYRE(op) float name##f(float, float); VYRE(op) float name(float, float); \
  VYRE(op) double name(double, double); \
  template <class A, class B, class = std::enable_if_t<__is_arithmetic(A) && __is_arithmetic(B)>> \
  VYRE_FN double name(A a, B b) { return name((double)a, (double)b); } \
  namespace std { using ::name, ::name##f; }
#define VYRE_DERIVED(name, formula) \
  VYRE_FN float name##f(float x) { using T = float; return formula; } \
  VYRE_FN float name(float x) { return name##f(x); } \
  VYRE_FN double name(double x) { using T = double; return formula; }
VYRE_MATHS(sqrt, sqrt) VYRE_MATHS(rsqrt, rsqrt) VYRE_MATHS(exp, exp) VYRE_MATHS(exp2, exp2)
VYRE_MATHS(log, log) VYRE_MATHS(log2, log2) VYRE_MATHS(erf, erf) VYRE_MATHS(fabs, abs)
VYRE_MATHS(sin, sin) VYRE_MATHS(cos, cos) VYRE_MATHS(tan, tan)
VYRE_MATHS(asin, asin) VYRE_MATHS(acos, acos) VYRE_MATHS(atan, atan)
VYRE_MATHS(sinh, sinh) VYRE_MATHS(cosh, cosh) VYRE_MATHS(tanh, tanh)
VYRE_MATHS(floor, floor) VYRE_MATHS(ceil, ceil) VYRE_MATHS(trunc, trunc) VYRE_MATHS(round, round)
VYRE_MATHS(rint, round_even) VYRE_MATHS(nearbyint, round_even)
VYRE_MATHS2(pow, pow) VYRE_MATHS2(atan2, atan2) VYRE_MATHS2(copysign, copysign)
VYRE_MATHS2(fmod, rem) VYRE_MATHS2(fmin, min) VYRE_MATHS2(fmax, max)
VYRE(pow) float pow(float, int);
// These have no op of their own, and may round otherwise than CUDA's library does.
VYRE_DERIVED(log10, (T)(log((double)x) / M_LN10))
VYRE_DERIVED(exp10, pow((T)10, x))
VYRE_DERIVED(log1p, 1 + x == 1 ? x : (T)(log((double)(1 + x)) * (x / ((1 + x) - 1.0))))
VYRE_DERIVED(expm1, fabs(x) < 1 ? (T)(2 * sinh(x * 0.5) * exp(x * 0.5)) : exp(x) - 1)
VYRE_DERIVED(cbrt, copysign((T)pow(fabs((double)x), 1.0 / 3), x))
VYRE_DERIVED(sinpi, (T)sin(M_PI * x))
VYRE_DERIVED(cospi, (T)cos(M_PI * x))
VYRE_FN float hypotf(float a, float b) { return sqrt((double)a * a + (double)b * b); }
VYRE_FN float ldexpf(float x, int n) { return x * exp2((double)n); }
VYRE_FN void sincosf(float x, float *s, float *c) { *s = sinf(x), *c = cosf(x); }
VYRE_FN void sincos(double x, double *s, double *c) { *s = sin(x), *c = cos(x); }
VYRE_FN void __sincosf(float x, float *s, float *c) { sincosf(x, s, c); }
VYRE_FN float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
VYRE_FN float __log10f(float x) { return log10f(x); }
VYRE(exp) float __expf(float); VYRE(log) float __logf(float); VYRE(log2) float __log2f(float);
VYRE(sin) float __sinf(float); VYRE(cos) float __cosf(float); VYRE(tan) float __tanf(float);
VYRE(pow) float __powf(float, float);
VYRE(div) float __fdividef(float, float); VYRE(div) float fdividef(float, float);
VYRE(fma) float fmaf(float, float, float); VYRE(fma) float __fmaf_rn(float, float, float);
VYRE(rsqrt) float __frsqrt_rn(float);

#define VYRE_FLOAT(T, letter) \
  VYRE(add) T __##letter##add_rn(T, T); VYRE(sub) T __##letter##sub_rn(T, T); \
  VYRE(mul) T __##letter##mul_rn(T, T); VYRE(div) T __##letter##div_rn(T, T); \
  VYRE(sqrt) T __##letter##sqrt_rn(T); VYRE_FN T __##letter##rcp_rn(T x) { return 1 / x; } \
  VYRE(fma) T fma(T, T, T); VYRE(abs) T abs(T); \
  VYRE(is_nan) bool isnan(T); VYRE(is_inf) bool isinf(T); VYRE(is_finite) bool isfinite(T);
VYRE_FLOAT(float, f) VYRE_FLOAT(double, d)
VYRE(fma) double __fma_rn(double, double, double);

#define VYRE_ORDER(R, A, B) VYRE(min) R min(A, B); VYRE(max) R max(A, B);
#define VYRE_ORDERS(A, B) \
  VYRE_ORDER(A, A, A) VYRE_ORDER(B, B, B) VYRE_ORDER(B, A, B) VYRE_ORDER(B, B, A)
VYRE_ORDERS(int, unsigned) VYRE_ORDERS(long, unsigned long)
VYRE_ORDERS(long long, unsigned long long) VYRE_ORDERS(float, double)
VYRE(min) unsigned umin(unsigned, unsigned); VYRE(max) unsigned umax(unsigned, unsigned);
VYRE(abs) int abs(int); VYRE(abs) long abs(long); VYRE(abs) long long abs(long long);
VYRE(abs) long labs(long); VYRE(abs) long long llabs(long long);
namespace std { using ::abs, ::fma, ::isnan, ::isinf, ::isfinite; }

VYRE(popcount) int __popc(unsigned); VYRE(popcount) int __popcll(unsigned long long);
VYRE(clz) int __clz(int); VYRE(clz) int __clzll(long long);
VYRE(ctz) int __vyre_ctz(int); VYRE(ctz) int __vyre_ctzll(long long);
VYRE_FN int __ffs(int x) { return x ? __vyre_ctz(x) + 1 : 0; }
VYRE_FN int __ffsll(long long x) { return x ? __vyre_ctzll(x) + 1 : 0; }
VYRE(reverse_bits) unsigned __brev(unsigned);
VYRE(reverse_bits) unsigned long long __brevll(unsigned long long);
VYRE(mul_high) int __mulhi(int, int); VYRE(mul_high) unsigned __umulhi(unsigned, unsigned);
VYRE(mul_high) long long __mul64hi(long long, long long);
VYRE(mul_high) unsigned long long __umul64hi(unsigned long long, unsigned long long);
VYRE_FN int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
VYRE_FN unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
VYRE_FN unsigned __sad(int a, int b, unsigned c) { return c + max(a, b) - min(a, b); }
VYRE_FN unsigned __usad(unsigned a, unsigned b, unsigned c) { return c + max(a, b) - min(a, b); }
VYRE_FN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
  return ((uint64_t)high << 32 | low) << (n & 31) >> 32;
}
VYRE_FN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) {
  return ((uint64_t)high << 32 | low) >> (n & 31);
}
VYRE_FN unsigned __byte_perm(unsigned low, unsigned high, unsigned s) {
  uint64_t all = (uint64_t)high << 32 | low;
  unsigned bytes = 0;
  for (int i = 0; i < 4; i++) bytes |= (all >> (s >> 4 * i & 7) * 8 & 255) << 8 * i;
  return bytes;
}
VYRE_FN int __dp4a(int a, int b, int c) {
  for (int i = 0; i < 32; i += 8) c += (int8_t)(a >> i) * (int8_t)(b >> i);
  return c;
}

// ---- Conversions

#define VYRE_TO_INTEGER(from, F, to, I) \
  VYRE(cast) I __##from##2##to##_rz(F); VYRE(cast.round_even) I __##from##2##to##_rn(F); \
  VYRE(cast.floor) I __##from##2##to##_rd(F); VYRE(cast.ceil) I __##from##2##to##_ru(F); \
  VYRE(cast) F __##to##2##from##_rn(I);
#define VYRE_TO_INTEGERS(from, F) \
  VYRE_TO_INTEGER(from, F, int, int) VYRE_TO_INTEGER(from, F, uint, unsigned) \
  VYRE_TO_INTEGER(from, F, ll, long long) VYRE_TO_INTEGER(from, F, ull, unsigned long long)
#define VYRE_SAME_BITS(a, A, b, B) \
  VYRE(bitcast) B __##a##_as_##b(A); VYRE(bitcast) A __##b##_as_##a(B);
VYRE_TO_INTEGERS(float, float) VYRE_TO_INTEGERS(double, double)
VYRE_SAME_BITS(float, float, int, int) VYRE_SAME_BITS(float, float, uint, unsigned)
VYRE_SAME_BITS(double, double, longlong, long long)
VYRE(cast) float __double2float_rn(double);
VYRE(cast.round_even) long lrintf(float); VYRE(cast.round) long lroundf(float);
VYRE_FN int __double2loint(double x) { return __double_as_longlong(x); }
VYRE_FN int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
VYRE_FN double __hiloint2double(int high, int low) {
  return __longlong_as_double((long long)high << 32 | (unsigned)low);
}
VYRE_FN double frexp(double x, int *exponent) {
  bool is_plain = x != 0 && isfinite(x), is_tiny = fabs(x) < DBL_MIN;
  long long bits = __double_as_longlong(is_tiny ? x * 0x1p54 : x);
  *exponent = is_plain ? (int)(bits >> 52 & 2047) - 1022 - 54 * is_tiny : 0;
  return is_plain ? __longlong_as_double(bits & ~(2047ll << 52) | 1022ll << 52) : x;
}
VYRE_FN float frexpf(float x, int *exponent) { return frexp((double)x, exponent); }
VYRE_FN float frexp(float x, int *exponent) { return frexpf(x, exponent); }

typedef float2 cuComplex, cuFloatComplex, cufftComplex;
typedef double2 cuDoubleComplex, cufftDoubleComplex;
typedef float cufftReal;
#define VYRE_COMPLEX(name, C, T, f) \
  VYRE_FN C make_##name(T x, T y) { return {x, y}; } \
  VYRE_FN T cuCreal##f(C a) { return a.x; } VYRE_FN T cuCimag##f(C a) { return a.y; } \
  VYRE_FN C cuConj##f(C a) { return {a.x, -a.y}; } \
  VYRE_FN C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; } \
  VYRE_FN C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; } \
  VYRE_FN C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
VYRE_COMPLEX(cuFloatComplex, float2, float, f) VYRE_COMPLEX(cuDoubleComplex, double2, double, )
VYRE_FN float2 make_cuComplex(float x, float y) { return {x, y}; }

// ---- Sixteen-bit floats, as arithmetic types, which accept all that CUDA's classes do

#define VYRE_PAIRWISE(H2, name, symbol) \
  VYRE_FN H2 name(H2 a, H2 b) { return {a.x symbol b.x, a.y symbol b.y}; } \
  VYRE_FN H2 operator symbol(const H2 &a, const H2 &b) { return name(a, b); } \
  VYRE_FN H2 &operator symbol##=(H2 &a, const H2 &b) { return a = name(a, b); }
#define VYRE_HALF(name, H, H2) \
  struct __align__(4) H2 { \
    H x, y; \
    H2() = default; \
    VYRE_FN constexpr H2(H x, H y) : x(x), y(y) {} \
  }; \
  VYRE_TO_INTEGERS(name, H) \
  VYRE_SAME_BITS(name, H, short, short) VYRE_SAME_BITS(name, H, ushort, unsigned short) \
  VYRE(cast) H __float2##name(float); VYRE(cast) H __float2##name##_rn(float); \
  VYRE(cast) H __double2##name(double); VYRE(cast) float __##name##2float(H); \
  VYRE(add) H __hadd(H, H); VYRE(sub) H __hsub(H, H); VYRE(mul) H __hmul(H, H); \
  VYRE(div) H __hdiv(H, H); VYRE(fma) H __hfma(H, H, H); VYRE(neg) H __hneg(H); \
  VYRE(abs) H __habs(H); VYRE(min) H __hmin(H, H); VYRE(max) H __hmax(H, H); \
  VYRE(exp) H hexp(H); VYRE(log) H hlog(H); VYRE(sqrt) H hsqrt(H); VYRE(rsqrt) H hrsqrt(H); \
  VYRE(sin) H hsin(H); VYRE(cos) H hcos(H); VYRE(is_nan) bool __hisnan(H); \
  VYRE_FN H hrcp(H a) { return (H)1 / a; } \
  VYRE_FN bool __heq(H a, H b) { return a == b; } \
  VYRE_FN bool __hlt(H a, H b) { return a < b; } VYRE_FN bool __hle(H a, H b) { return a <= b; } \
  VYRE_FN bool __hgt(H a, H b) { return a > b; } VYRE_FN bool __hge(H a, H b) { return a >= b; } \
  VYRE_PAIRWISE(H2, __hadd2, +) VYRE_PAIRWISE(H2, __hsub2, -) \
  VYRE_PAIRWISE(H2, __hmul2, *) VYRE_PAIRWISE(H2, __h2div, /) \
  VYRE_FN H2 __hfma2(H2 a, H2 b, H2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  VYRE_FN H2 __hmin2(H2 a, H2 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; } \
  VYRE_FN H2 __hmax2(H2 a, H2 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; } \
  VYRE_FN H2 h2exp(H2 a) { return {hexp(a.x), hexp(a.y)}; } \
  VYRE_FN H2 make_##name##2(H x, H y) { return {x, y}; } \
  VYRE_FN H2 __halves2##name##2(H x, H y) { return {x, y}; } \
  VYRE_FN H2 __##name##2##name##2(H x) { return {x, x}; } \
  VYRE_FN H2 __float2##name##2_rn(float x) { return {(H)x, (H)x}; } \
  VYRE_FN H2 __floats2##name##2_rn(float x, float y) { return {(H)x, (H)y}; } \
  VYRE_FN H2 __float22##name##2_rn(float2 v) { return {(H)v.x, (H)v.y}; } \
  VYRE_FN float2 __##name##22float2(H2 v) { return {(float)v.x, (float)v.y}; } \
  VYRE_FN H __low2##name(H2 v) { return v.x; } VYRE_FN H __high2##name(H2 v) { return v.y; } \
  VYRE_FN float __low2float(H2 v) { return v.x; } VYRE_FN float __high2float(H2 v) { return v.y; }
typedef __fp16 __half, half;
typedef __bf16 __nv_bfloat16, nv_bfloat16;
VYRE_HALF(half, __half, __half2) VYRE_HALF(bfloat16, __nv_bfloat16, __nv_bfloat162)
typedef __half2 half2;
typedef __nv_bfloat162 nv_bfloat162;

// ---- Memory

#define VYRE_LOAD(name) template <class T> VYRE_FN T name(const T *at) { return *at; }
#define VYRE_STORE(name) \
  template <class T> VYRE_FN void name(T *at, std::enable_if_t<true, T> value) { *at = value; }
VYRE_LOAD(__ldg) VYRE_LOAD(__ldca) VYRE_LOAD(__ldcg) VYRE_LOAD(__ldcs) VYRE_LOAD(__ldcv)
VYRE_LOAD(__ldlu) VYRE_STORE(__stcg) VYRE_STORE(__stcs) VYRE_STORE(__stwb) VYRE_STORE(__stwt)

#define VYRE_ATOMIC(name, op, T) \
  VYRE(atomic.op) T name(T *, T); VYRE(atomic.op) T name##_block(T *, T); \
  VYRE(atomic.op) T name##_system(T *, T);
#define VYRE_INTEGER_ATOMICS(T) \
  VYRE_ATOMIC(atomicAdd, add, T) VYRE_ATOMIC(atomicExch, exchange, T) \
  VYRE_ATOMIC(atomicMin, min, T) VYRE_ATOMIC(atomicMax, max, T) VYRE_ATOMIC(atomicAnd, and, T) \
  VYRE_ATOMIC(atomicOr, or, T) VYRE_ATOMIC(atomicXor, xor, T) \
  VYRE(atomic_cas) T atomicCAS(T *, T, T); \
  VYRE_FN T atomicSub(T *at, T value) { return atomicAdd(at, -value); }
VYRE_INTEGER_ATOMICS(int) VYRE_INTEGER_ATOMICS(unsigned) VYRE_INTEGER_ATOMICS(unsigned long long)
VYRE_ATOMIC(atomicMin, min, long long) VYRE_ATOMIC(atomicMax, max, long long)
VYRE_ATOMIC(atomicAdd, add, float) VYRE_ATOMIC(atomicExch, exchange, float)
VYRE_ATOMIC(atomicAdd, add, double) VYRE_ATOMIC(atomicAdd, add, __half)
VYRE_ATOMIC(atomicAdd, add, __nv_bfloat16)
VYRE(atomic_cas) unsigned short atomicCAS(unsigned short *, unsigned short, unsigned short);
#define VYRE_PAIR_ATOMIC(H2) \
  VYRE_FN H2 atomicAdd(H2 *at, H2 v) { return {atomicAdd(&at->x, v.x), atomicAdd(&at->y, v.y)}; }
VYRE_PAIR_ATOMIC(__half2) VYRE_PAIR_ATOMIC(__nv_bfloat162)
#define VYRE_WRAPPING_ATOMIC(name, next) \
  VYRE_FN unsigned name(unsigned *at, unsigned limit) { \
    unsigned old, seen = 0; \
    do old = seen, seen = atomicCAS(at, old, next); while (seen != old); \
    return old; \
  }
VYRE_WRAPPING_ATOMIC(atomicInc, old >= limit ? 0 : old + 1)
VYRE_WRAPPING_ATOMIC(atomicDec, old == 0 || old > limit ? limit : old - 1)

// ---- Barriers and warps

VYRE(barrier.subgroup) void __syncwarp(unsigned = ~0u);
VYRE(barrier.grid) void __vyre_sync_grid();
VYRE(fence) void __threadfence(); VYRE(fence) void __threadfence_block();
VYRE(fence) void __threadfence_system();
VYRE(trap) void __trap();
VYRE(nothing) void __nanosleep(unsigned);
VYRE(lane_id) unsigned __vyre_lane();
VYRE(ballot) unsigned __vyre_ballot(bool);

VYRE_FN unsigned __activemask() { return __vyre_ballot(true); }
VYRE_FN unsigned __ballot_sync(unsigned mask, int p) { return __vyre_ballot(p) & mask; }
VYRE_FN int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
VYRE_FN int __all_sync(unsigned mask, int p) { return __ballot_sync(mask, !p) == 0; }
VYRE_FN unsigned __ballot(int p) { return __vyre_ballot(p); }
VYRE_FN int __any(int p) { return __any_sync(~0u, p); }
VYRE_FN int __all(int p) { return __all_sync(~0u, p); }

__device__ inline int __syncthreads_count(int p) {
  __shared__ int syncthreads_count;
  __syncthreads();
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) syncthreads_count = 0;
  __syncthreads();
  int in_warp = __popc(__vyre_ballot(p));
  if (__vyre_lane() == 0) atomicAdd(&syncthreads_count, in_warp);
  __syncthreads();
  return syncthreads_count;
}
__device__ inline int __syncthreads_or(int p) { return __syncthreads_count(p) != 0; }
__device__ inline int __syncthreads_and(int p) { return __syncthreads_count(!p) == 0; }

#define VYRE_SHUFFLE(T) VYRE(shuffle) T __vyre_shuffle(T, unsigned);
VYRE_SHUFFLE(int) VYRE_SHUFFLE(unsigned) VYRE_SHUFFLE(long) VYRE_SHUFFLE(unsigned long)
VYRE_SHUFFLE(long long) VYRE_SHUFFLE(unsigned long long) VYRE_SHUFFLE(float) VYRE_SHUFFLE(double)
VYRE_SHUFFLE(__half) VYRE_SHUFFLE(__nv_bfloat16)
#define VYRE_PAIR_SHUFFLE(H2) \
  VYRE_FN H2 __vyre_shuffle(H2 v, unsigned lane) { \
    return {__vyre_shuffle(v.x, lane), __vyre_shuffle(v.y, lane)}; \
  }
VYRE_PAIR_SHUFFLE(__half2) VYRE_PAIR_SHUFFLE(__nv_bfloat162)
template <class T, class = std::enable_if_t<__is_class(T) && alignof(T) >= 4>>
VYRE_FN T __vyre_shuffle(T value, unsigned lane) {
  for (int i = 0; i < sizeof(T) / 4; i++) ((int *)&value)[i] = __vyre_shuffle(((int *)&value)[i], lane);
  return value;
}

// Lanes form segments of `width`. One whose source is outside its segment keeps its own value.
#define VYRE_SHUFFLES(name, source) \
  template <class T> VYRE_FN auto name##_sync(unsigned, T value, unsigned n, int width = 32) { \
    unsigned lane = __vyre_lane(), last = width - 1; \
    unsigned first = width == 32 ? 0 : lane & ~last; \
    n &= 31; \
    return __vyre_shuffle(value, source); \
  } \
  template <class T> VYRE_FN auto name(T value, unsigned n, int width = 32) { \
    return name##_sync(~0u, value, n, width); \
  }
VYRE_SHUFFLES(__shfl, first + (n & last))
VYRE_SHUFFLES(__shfl_up, lane >= first + n ? lane - n : lane)
VYRE_SHUFFLES(__shfl_down, lane + n <= first + last ? lane + n : lane)
VYRE_SHUFFLES(__shfl_xor, width == 32 || (lane ^ n) <= first + last ? lane ^ n : lane)

#define VYRE_REDUCTION(name, T) \
  VYRE(subgroup_reduce.name) T __vyre_reduce_##name(T); \
  VYRE_FN T __reduce_##name##_sync(unsigned mask, T value) { \
    if (mask == ~0u) return __vyre_reduce_##name(value); \
    /* Lanes that give different masks take turns. */ \
    for (int first = 0; first < 32; first++) \
      if (first == __vyre_ctz(mask)) value = __vyre_reduce_##name(value); \
    return value; \
  }
VYRE_REDUCTION(add, int) VYRE_REDUCTION(min, int) VYRE_REDUCTION(max, int)
VYRE_REDUCTION(add, unsigned) VYRE_REDUCTION(min, unsigned) VYRE_REDUCTION(max, unsigned)
VYRE_REDUCTION(and, unsigned) VYRE_REDUCTION(or, unsigned) VYRE_REDUCTION(xor, unsigned)

// ---- Cooperative groups

namespace cooperative_groups {
#define VYRE_GROUP_FN __device__ inline
VYRE_GROUP_FN unsigned __vyre_threads() { return blockDim.x * blockDim.y * blockDim.z; }
VYRE_GROUP_FN unsigned __vyre_rank() {
  unsigned y = blockDim.y > 1 ? threadIdx.y : 0, z = blockDim.z > 1 ? threadIdx.z : 0;
  return (z * blockDim.y + y) * blockDim.x + threadIdx.x;
}

// A block, or a tile of a warp.
struct thread_group {
  unsigned __tile;
  VYRE_GROUP_FN unsigned size() const { return __tile ? __tile : __vyre_threads(); }
  VYRE_GROUP_FN unsigned num_threads() const { return size(); }
  VYRE_GROUP_FN unsigned thread_rank() const { return __tile ? __vyre_rank() % __tile : __vyre_rank(); }
  VYRE_GROUP_FN void sync() const { __tile ? __syncwarp() : __syncthreads(); }
};

struct thread_block : thread_group {
  VYRE_GROUP_FN static dim3 group_index() { return blockIdx; }
  VYRE_GROUP_FN static dim3 thread_index() { return threadIdx; }
  VYRE_GROUP_FN static dim3 group_dim() { return blockDim; }
  VYRE_GROUP_FN static dim3 dim_threads() { return blockDim; }
};
VYRE_GROUP_FN thread_block this_thread_block() { return {{0}}; }

struct grid_group {
  VYRE_GROUP_FN void sync() const { __vyre_sync_grid(); }
  VYRE_GROUP_FN bool is_valid() const { return true; }
  VYRE_GROUP_FN unsigned long long num_blocks() const {
    return (unsigned long long)gridDim.x * gridDim.y * gridDim.z;
  }
  VYRE_GROUP_FN unsigned long long block_rank() const {
    return ((unsigned long long)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  VYRE_GROUP_FN unsigned long long size() const { return num_blocks() * __vyre_threads(); }
  VYRE_GROUP_FN unsigned long long num_threads() const { return size(); }
  VYRE_GROUP_FN unsigned long long thread_rank() const {
    return block_rank() * __vyre_threads() + __vyre_rank();
  }
};
VYRE_GROUP_FN grid_group this_grid() { return {}; }

template <unsigned N, class Parent = void> struct thread_block_tile {
  unsigned __parent_size, __parent_rank;
  VYRE_GROUP_FN operator thread_group() const { return {N}; }
  VYRE_GROUP_FN static constexpr unsigned size() { return N; }
  VYRE_GROUP_FN static constexpr unsigned num_threads() { return N; }
  VYRE_GROUP_FN unsigned thread_rank() const { return __parent_rank % N; }
  VYRE_GROUP_FN unsigned meta_group_rank() const { return __parent_rank / N; }
  VYRE_GROUP_FN unsigned meta_group_size() const { return (__parent_size + N - 1) / N; }
  VYRE_GROUP_FN void sync() const { __syncwarp(); }
  template <class T> VYRE_GROUP_FN T shfl(T v, int n) const { return __shfl(v, n, N); }
  template <class T> VYRE_GROUP_FN T shfl_up(T v, int n) const { return __shfl_up(v, n, N); }
  template <class T> VYRE_GROUP_FN T shfl_down(T v, int n) const { return __shfl_down(v, n, N); }
  template <class T> VYRE_GROUP_FN T shfl_xor(T v, int n) const { return __shfl_xor(v, n, N); }
  VYRE_GROUP_FN unsigned ballot(int p) const {
    return __ballot(p) >> (N == 32 ? 0 : __vyre_lane() & ~(N - 1)) & ~0u >> (32 - N);
  }
  VYRE_GROUP_FN int any(int p) const { return ballot(p) != 0; }
  VYRE_GROUP_FN int all(int p) const { return ballot(!p) == 0; }
  template <class Other> VYRE_GROUP_FN operator thread_block_tile<N, Other>() const {
    return {__parent_size, __parent_rank};
  }
};
__device__ __attribute__((annotate("vyre.refuse.a tile wider than a warp"))) void __vyre_wide_tile();
template <unsigned N, class Group>
VYRE_GROUP_FN thread_block_tile<N> tiled_partition(const Group &parent) {
  if (N > 32) __vyre_wide_tile();
  return {parent.size(), parent.thread_rank()};
}
VYRE_GROUP_FN thread_group tiled_partition(const thread_group &, unsigned n) { return {n}; }
template <class Group> VYRE_GROUP_FN void sync(const Group &group) { group.sync(); }
template <class Group> VYRE_GROUP_FN void synchronize(const Group &group) { group.sync(); }

#define VYRE_FUNCTOR(name, result) \
  template <class T> struct name { VYRE_GROUP_FN T operator()(T a, T b) const { return result; } };
VYRE_FUNCTOR(plus, a + b) VYRE_FUNCTOR(less, b < a ? b : a) VYRE_FUNCTOR(greater, a < b ? b : a)
VYRE_FUNCTOR(bit_and, a & b) VYRE_FUNCTOR(bit_or, a | b) VYRE_FUNCTOR(bit_xor, a ^ b)
template <unsigned N, class Parent, class T, class Combine>
VYRE_GROUP_FN T reduce(const thread_block_tile<N, Parent> &tile, T value, Combine combine) {
  for (unsigned distance = N / 2; distance > 0; distance /= 2)
    value = combine(value, tile.shfl_xor(value, distance));
  return value;
}
}

// The built-ins that are only declared. A kernel that needs one is audited, but not run or written.

// Special functions. Arguments that are not floats become doubles, as in maths.h.
#define VYRE_SPECIAL(name) \
  VYRE_UNKNOWN float name##f(float), name(float); VYRE_UNKNOWN double name(double); VYRE_OF_INTEGERS(name)
VYRE_SPECIAL(acosh) VYRE_SPECIAL(asinh) VYRE_SPECIAL(atanh) VYRE_SPECIAL(logb) VYRE_SPECIAL(rcbrt)
VYRE_SPECIAL(erfc) VYRE_SPECIAL(erfinv) VYRE_SPECIAL(erfcinv) VYRE_SPECIAL(erfcx)
VYRE_SPECIAL(normcdf) VYRE_SPECIAL(normcdfinv) VYRE_SPECIAL(lgamma) VYRE_SPECIAL(tgamma)
VYRE_SPECIAL(j0) VYRE_SPECIAL(j1) VYRE_SPECIAL(y0) VYRE_SPECIAL(y1)
VYRE_SPECIAL(cyl_bessel_i0) VYRE_SPECIAL(cyl_bessel_i1)
#define VYRE_FLOAT_MATHS(T, f) \
  VYRE_UNKNOWN T fdim##f(T, T), rhypot##f(T, T), remainder##f(T, T), nextafter##f(T, T), \
      norm3d##f(T, T, T), rnorm3d##f(T, T, T), norm4d##f(T, T, T, T), rnorm4d##f(T, T, T, T), \
      scalbn##f(T, int), scalbln##f(T, long), jn##f(int, T), yn##f(int, T); \
  VYRE_UNKNOWN int ilogb##f(T); VYRE_UNKNOWN long long llround##f(T), llrint##f(T); \
  VYRE(opaque) T modf##f(T, T *), remquo##f(T, T, int *), norm##f(int, const T *), rnorm##f(int, const T *); \
  VYRE_FN T nan##f(const char *) { return NAN; }
VYRE_FLOAT_MATHS(float, f) VYRE_FLOAT_MATHS(double, )
VYRE_UNKNOWN double hypot(double, double), ldexp(double, int);
VYRE_UNKNOWN long lround(double), lrint(double);
VYRE_UNKNOWN float __tanhf(float), cuCabsf(float2);
VYRE_UNKNOWN double cuCabs(double2);
VYRE_UNKNOWN float2 cuCfmaf(float2, float2, float2);
VYRE_UNKNOWN double2 cuCfma(double2, double2, double2);
VYRE_UNKNOWN int __isinff(float), __isinf(double), __finitef(float), __finite(double), __signbitf(float),
    __signbit(double), __rhadd(int, int);
VYRE_UNKNOWN unsigned __uhadd(unsigned, unsigned), __urhadd(unsigned, unsigned), __fns(unsigned, unsigned, int);
VYRE(opaque) float modf(float, float *);
namespace std {
using ::fdim, ::remainder, ::nextafter, ::scalbn, ::ilogb, ::llround, ::llrint, ::lround, ::lrint;
using ::modf, ::remquo, ::hypot, ::ldexp, ::frexp, ::nan, ::nanf;
}

// Roundings other than to nearest.
#define VYRE_DIRECTED(T, name, ...) VYRE_UNKNOWN T name##_rz(__VA_ARGS__), name##_ru(__VA_ARGS__), name##_rd(__VA_ARGS__);
#define VYRE_DIRECTED_OPS(T, letter) \
  VYRE_DIRECTED(T, __##letter##add, T, T) VYRE_DIRECTED(T, __##letter##sub, T, T) \
  VYRE_DIRECTED(T, __##letter##mul, T, T) VYRE_DIRECTED(T, __##letter##div, T, T) \
  VYRE_DIRECTED(T, __##letter##rcp, T) VYRE_DIRECTED(T, __##letter##sqrt, T)
#define VYRE_FROM_LONG(to, T) VYRE_DIRECTED(T, __ll2##to, long long) VYRE_DIRECTED(T, __ull2##to, unsigned long long)
#define VYRE_FROM_INTEGERS(to, T) \
  VYRE_DIRECTED(T, __int2##to, int) VYRE_DIRECTED(T, __uint2##to, unsigned) VYRE_FROM_LONG(to, T)
VYRE_DIRECTED_OPS(float, f) VYRE_DIRECTED(float, __fmaf, float, float, float) VYRE_FROM_INTEGERS(float, float)
VYRE_DIRECTED_OPS(double, d) VYRE_DIRECTED(double, __fma, double, double, double) VYRE_FROM_LONG(double, double)
VYRE_DIRECTED(float, __double2float, double) VYRE_DIRECTED(float, __fmaf_ieee, float, float, float)
VYRE_UNKNOWN float __fmaf_ieee_rn(float, float, float);

// Sixteen-bit floats.
#define VYRE_OF_EACH(H, H2, name) VYRE_UNKNOWN H h##name(H); VYRE_OF_PAIR(H2, name)
#define VYRE_OF_PAIR(H2, name) VYRE_UNKNOWN H2 h2##name(H2);
#define VYRE_VARIANT(H, H2, name, how) VYRE_UNKNOWN H __h##name##how(H, H); VYRE_UNKNOWN H2 __h##name##2##how(H2, H2);
#define VYRE_PAIR_TEST(H2, name) \
  VYRE_UNKNOWN H2 __h##name##2(H2, H2); VYRE_UNKNOWN unsigned __h##name##2_mask(H2, H2); \
  VYRE_UNKNOWN bool __hb##name##2(H2, H2);
#define VYRE_TESTS(H, H2, name) VYRE_PAIR_TEST(H2, name) VYRE_PAIR_TEST(H2, name##u) VYRE_UNKNOWN bool __h##name##u(H, H);
// A template, so that a user's own wins.
#define VYRE_PAIR_ORDER(H2, symbol, name) \
  template <class = void> VYRE_FN bool operator symbol(const H2 &a, const H2 &b) { return __hb##name##2(a, b); }
#define VYRE_SHORT(name, H, to, I) \
  VYRE_DIRECTED(I, __##name##2##to, H) VYRE_UNKNOWN I __##name##2##to##_rn(H); \
  VYRE_DIRECTED(H, __##to##2##name, I) VYRE_UNKNOWN H __##to##2##name##_rn(I);
#define VYRE_MORE_OF_HALF(name, H, H2) \
  VYRE_OF_EACH(H, H2, trunc) VYRE_OF_EACH(H, H2, ceil) VYRE_OF_EACH(H, H2, floor) VYRE_OF_EACH(H, H2, rint) \
  VYRE_OF_EACH(H, H2, log2) VYRE_OF_EACH(H, H2, log10) VYRE_OF_EACH(H, H2, exp2) VYRE_OF_EACH(H, H2, exp10) \
  VYRE_OF_EACH(H, H2, tanh) VYRE_OF_EACH(H, H2, tanh_approx) VYRE_OF_PAIR(H2, sqrt) VYRE_OF_PAIR(H2, rsqrt) \
  VYRE_OF_PAIR(H2, rcp) VYRE_OF_PAIR(H2, log) VYRE_OF_PAIR(H2, cos) VYRE_OF_PAIR(H2, sin) \
  VYRE_VARIANT(H, H2, add, _rn) VYRE_VARIANT(H, H2, sub, _rn) VYRE_VARIANT(H, H2, mul, _rn) \
  VYRE_VARIANT(H, H2, add, _sat) VYRE_VARIANT(H, H2, sub, _sat) VYRE_VARIANT(H, H2, mul, _sat) \
  VYRE_VARIANT(H, H2, max, _nan) VYRE_VARIANT(H, H2, min, _nan) \
  VYRE_TESTS(H, H2, eq) VYRE_TESTS(H, H2, ne) VYRE_TESTS(H, H2, lt) \
  VYRE_TESTS(H, H2, le) VYRE_TESTS(H, H2, gt) VYRE_TESTS(H, H2, ge) \
  VYRE_PAIR_ORDER(H2, ==, eq) VYRE_PAIR_ORDER(H2, !=, neu) VYRE_PAIR_ORDER(H2, <, lt) \
  VYRE_PAIR_ORDER(H2, <=, le) VYRE_PAIR_ORDER(H2, >, gt) VYRE_PAIR_ORDER(H2, >=, ge) \
  VYRE_UNKNOWN H __hfma_sat(H, H, H), __hfma_relu(H, H, H); VYRE_UNKNOWN int __hisinf(H); \
  VYRE_UNKNOWN H2 __hfma2_sat(H2, H2, H2), __hfma2_relu(H2, H2, H2), __hcmadd(H2, H2, H2), __hisnan2(H2); \
  VYRE_DIRECTED(H, __float2##name, float) VYRE_FROM_INTEGERS(name, H) \
  VYRE_SHORT(name, H, short, short) VYRE_SHORT(name, H, ushort, unsigned short) \
  VYRE_UNKNOWN signed char __##name##2char_rz(H); VYRE_UNKNOWN unsigned char __##name##2uchar_rz(H);
VYRE_MORE_OF_HALF(half, __half, __half2) VYRE_MORE_OF_HALF(bfloat16, __nv_bfloat16, __nv_bfloat162)

// On the halves or the bytes of a word.
#define VYRE_SIMD(name) VYRE_UNKNOWN unsigned __v##name##2(unsigned, unsigned), __v##name##4(unsigned, unsigned);
#define VYRE_SIMD_SIGNS(name) VYRE_SIMD(name##s) VYRE_SIMD(name##u)
#define VYRE_SIMD_TESTS(name) \
  VYRE_SIMD(name##eq) VYRE_SIMD(name##ne) VYRE_SIMD_SIGNS(name##lt) VYRE_SIMD_SIGNS(name##le) \
  VYRE_SIMD_SIGNS(name##gt) VYRE_SIMD_SIGNS(name##ge)
VYRE_SIMD(add) VYRE_SIMD(addss) VYRE_SIMD(addus) VYRE_SIMD(sub) VYRE_SIMD(subss) VYRE_SIMD(subus) VYRE_SIMD(haddu)
VYRE_SIMD_SIGNS(avg) VYRE_SIMD_SIGNS(absdiff) VYRE_SIMD_SIGNS(sad) VYRE_SIMD_SIGNS(max) VYRE_SIMD_SIGNS(min)
VYRE_SIMD_TESTS(cmp) VYRE_SIMD_TESTS(set)
VYRE_UNKNOWN unsigned __vabs2(unsigned), __vabs4(unsigned), __vabsss2(unsigned), __vabsss4(unsigned),
    __vneg2(unsigned), __vneg4(unsigned), __vnegss2(unsigned), __vnegss4(unsigned);
#define VYRE_OF_THREE(T, kind) \
  VYRE_UNKNOWN T __vimax3_##kind(T, T, T), __vimin3_##kind(T, T, T), __viaddmax_##kind(T, T, T), __viaddmin_##kind(T, T, T);
VYRE_OF_THREE(int, s32) VYRE_OF_THREE(int, s32_relu) VYRE_OF_THREE(unsigned, u32)
VYRE_OF_THREE(unsigned, s16x2) VYRE_OF_THREE(unsigned, s16x2_relu) VYRE_OF_THREE(unsigned, u16x2)
#define VYRE_EXTREMES(name) \
  VYRE_UNKNOWN int __vi##name##_s32_relu(int, int); VYRE_UNKNOWN unsigned __vi##name##_s16x2_relu(unsigned, unsigned); \
  VYRE(opaque) int __vib##name##_s32(int, int, bool *); \
  VYRE(opaque) unsigned __vib##name##_u32(unsigned, unsigned, bool *), \
      __vib##name##_s16x2(unsigned, unsigned, bool *, bool *), __vib##name##_u16x2(unsigned, unsigned, bool *, bool *);
VYRE_EXTREMES(max) VYRE_EXTREMES(min)

// Among threads.
template <class = void> VYRE(opaque) float2 atomicAdd(float2 *, float2);
template <class = void> VYRE(opaque) float4 atomicAdd(float4 *, float4);
VYRE_UNKNOWN dim3 __clusterDim(), __clusterIdx(), __clusterRelativeBlockIdx(), __clusterGridDimInClusters();
VYRE_UNKNOWN unsigned __clusterRelativeBlockRank(), __clusterSizeInBlocks();
VYRE(opaque) void __cluster_barrier_arrive(), __cluster_barrier_wait(), __threadfence_cluster();
template <class T> VYRE(opaque) unsigned __match_any_sync(unsigned, T);
template <class T> VYRE(opaque) unsigned __match_all_sync(unsigned, T, int *);
VYRE(opaque) int __uni_sync(unsigned, int);
VYRE(opaque) void __barrier_sync(unsigned), __barrier_sync_count(unsigned, unsigned), __brkpt(), __prof_trigger(int);
VYRE_UNKNOWN unsigned __isGlobal(const void *), __isShared(const void *), __isConstant(const void *), __isLocal(const void *);

// Textures and surfaces. Each may give its value through a first argument instead.
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
#define VYRE_FETCH(name, memory) \
  template <class T, class... A> VYRE(opaque.memory) T name(unsigned long long, A...); \
  template <class T, class... A> VYRE(opaque.memory) void name(T *, unsigned long long, A...);
#define VYRE_IMAGE(shape) \
  VYRE_FETCH(tex##shape, texture) VYRE_FETCH(tex##shape##Lod, texture) VYRE_FETCH(tex##shape##Grad, texture) \
  VYRE_FETCH(surf##shape##read, surface) \
  template <class T, class... A> VYRE(opaque.surface) void surf##shape##write(T, unsigned long long, A...);
VYRE_IMAGE(1D) VYRE_IMAGE(2D) VYRE_IMAGE(3D) VYRE_IMAGE(Cubemap)
VYRE_IMAGE(1DLayered) VYRE_IMAGE(2DLayered) VYRE_IMAGE(CubemapLayered)
VYRE_FETCH(tex1Dfetch, texture) VYRE_FETCH(tex2Dgather, texture)

VYRE_FN void *operator new(size_t, void *at) noexcept { return at; }

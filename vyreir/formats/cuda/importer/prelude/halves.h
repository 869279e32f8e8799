// Sixteen-bit floats, as arithmetic types, which accept all that CUDA's classes do.

#define VYRE_PAIRWISE(H2, name, of_one) \
  VYRE_INTRINSIC H2 name(H2 a, H2 b) { return {of_one(a.x, b.x), of_one(a.y, b.y)}; }
#define VYRE_OPERATOR(H, H2, symbol, of_one, of_two) \
  VYRE_INTRINSIC H of_one(H a, H b) { return a symbol b; } \
  VYRE_PAIRWISE(H2, of_two, of_one) \
  VYRE_FN H2 operator symbol(const H2 &a, const H2 &b) { return of_two(a, b); } \
  VYRE_FN H2 &operator symbol##=(H2 &a, const H2 &b) { return a = of_two(a, b); }
#define VYRE_UNFUSED(H, H2, symbol, op) \
  VYRE_INTRINSIC H __h##op##_rn(H a, H b) { return a symbol b; } \
  VYRE_PAIRWISE(H2, __h##op##2_rn, __h##op##_rn)
#define VYRE_OF_HALF(R, name, op, H) \
  VYRE(op) R __vyre_##name(H); VYRE_INTRINSIC R name(H a) { return __vyre_##name(a); }
#define VYRE_EXTREME(H, H2, op) \
  VYRE(op) H __vyre_##op(H, H); VYRE_INTRINSIC H __h##op(H a, H b) { return __vyre_##op(a, b); } \
  VYRE_PAIRWISE(H2, __h##op##2, __h##op)
#define VYRE_COMPARISON(H, name, test) VYRE_INTRINSIC bool name(H a, H b) { return test; }
// The bits of one, or of a pair.
#define VYRE_RAW(H, H2, Raw, Raw2) \
  struct Raw { \
    unsigned short x; \
    Raw() = default; \
    template <class T> VYRE_FN Raw(T from) { \
      if constexpr (__is_same(T, H)) x = *(const unsigned short *)&from; else x = from; \
    } \
    VYRE_FN operator H() const { return *(const H *)&x; } \
  }; \
  struct __align__(4) Raw2 { \
    unsigned short x, y; \
    Raw2() = default; \
    VYRE_FN Raw2(unsigned short x, unsigned short y) : x(x), y(y) {} \
    VYRE_FN Raw2(H2 from) : x(Raw(from.x).x), y(Raw(from.y).x) {} \
    VYRE_FN operator H2() const { return {Raw(x), Raw(y)}; } \
  };
#define VYRE_HALF(name, H, H2) \
  struct __align__(4) H2 { \
    H x, y; \
    H2() = default; \
    VYRE_FN constexpr H2(H x, H y) : x(x), y(y) {} \
  }; \
  VYRE_TO_INTEGERS(name, H, float) \
  VYRE_SAME_BITS(name, H, short, short) VYRE_SAME_BITS(name, H, ushort, unsigned short) \
  VYRE(cast) H __float2##name(float); VYRE(cast) H __float2##name##_rn(float); \
  VYRE(cast) H __double2##name(double); VYRE(cast) float __##name##2float(H); \
  VYRE_OPERATOR(H, H2, +, __hadd, __hadd2) VYRE_OPERATOR(H, H2, -, __hsub, __hsub2) \
  VYRE_OPERATOR(H, H2, *, __hmul, __hmul2) VYRE_OPERATOR(H, H2, /, __hdiv, __h2div) \
  VYRE_UNFUSED(H, H2, +, add) VYRE_UNFUSED(H, H2, -, sub) VYRE_UNFUSED(H, H2, *, mul) \
  VYRE_EXTREME(H, H2, min) VYRE_EXTREME(H, H2, max) \
  VYRE_OF_HALF(H, __hneg, neg, H) VYRE_OF_HALF(H, __habs, abs, H) \
  VYRE_OF_HALF(H, hexp, exp, H) VYRE_OF_HALF(H, hlog, log, H) VYRE_OF_HALF(H, hsqrt, sqrt, H) \
  VYRE_OF_HALF(H, hsin, sin, H) VYRE_OF_HALF(H, hcos, cos, H) \
  VYRE_OF_HALF(bool, __hisnan, is_nan, H) \
  VYRE_INTRINSIC H hrsqrt(H a) { return rsqrtf(a); } \
  VYRE_INTRINSIC H hrcp(H a) { return (H)1 / a; } \
  VYRE_INTRINSIC H2 h2exp(H2 a) { return {hexp(a.x), hexp(a.y)}; } \
  VYRE_COMPARISON(H, __heq, a == b) VYRE_COMPARISON(H, __hne, a < b || a > b) \
  VYRE_COMPARISON(H, __hlt, a < b) VYRE_COMPARISON(H, __hle, a <= b) \
  VYRE_COMPARISON(H, __hgt, a > b) VYRE_COMPARISON(H, __hge, a >= b) \
  VYRE_INTRINSIC H2 __hneg2(H2 a) { return {__hneg(a.x), __hneg(a.y)}; } \
  VYRE_INTRINSIC H2 __habs2(H2 a) { return {__habs(a.x), __habs(a.y)}; } \
  VYRE_FN H2 operator-(const H2 &a) { return __hneg2(a); } \
  VYRE_FN H2 __lows2##name##2(H2 a, H2 b) { return {a.x, b.x}; } \
  VYRE_FN H2 __highs2##name##2(H2 a, H2 b) { return {a.y, b.y}; } \
  VYRE_FN H2 __low2##name##2(H2 a) { return {a.x, a.x}; } \
  VYRE_FN H2 __high2##name##2(H2 a) { return {a.y, a.y}; } \
  VYRE_FN H2 __lowhigh2highlow(H2 a) { return {a.y, a.x}; } \
  VYRE(fma) H __hfma(H, H, H); \
  VYRE_INTRINSIC H2 __hfma2(H2 a, H2 b, H2 c) { \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; \
  } \
  VYRE_FN H2 make_##name##2(H x, H y) { return {x, y}; } \
  VYRE_FN H2 __halves2##name##2(H x, H y) { return {x, y}; } \
  VYRE_FN H2 __##name##2##name##2(H x) { return {x, x}; } \
  VYRE_INTRINSIC H2 __float2##name##2_rn(float x) { return {(H)x, (H)x}; } \
  VYRE_INTRINSIC H2 __floats2##name##2_rn(float x, float y) { return {(H)x, (H)y}; } \
  VYRE_FN H2 __float22##name##2_rn(float2 v) { return __floats2##name##2_rn(v.x, v.y); } \
  VYRE_FN float2 __##name##22float2(H2 v) { return {(float)v.x, (float)v.y}; } \
  VYRE_FN H __low2##name(H2 v) { return v.x; } VYRE_FN H __high2##name(H2 v) { return v.y; } \
  VYRE_FN float __low2float(H2 v) { return v.x; } VYRE_FN float __high2float(H2 v) { return v.y; }
typedef __fp16 __half, half;
typedef __bf16 __nv_bfloat16, nv_bfloat16;
VYRE_HALF(half, __half, __half2) VYRE_HALF(bfloat16, __nv_bfloat16, __nv_bfloat162)
typedef __half2 half2;
typedef __nv_bfloat162 nv_bfloat162;
typedef __half __nv_half, nv_half;
typedef __half2 __nv_half2, nv_half2;
VYRE_RAW(__half, __half2, __half_raw, __half2_raw)
VYRE_RAW(__nv_bfloat16, __nv_bfloat162, __nv_bfloat16_raw, __nv_bfloat162_raw)

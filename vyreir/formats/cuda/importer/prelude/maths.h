// Functions of `float` and `double`.

// As in <cmath>, arguments that are not all of one float type become doubles.
#define VYRE_ARE_NUMBERS(...) class = std::enable_if_t<__vyre_are_numbers<__VA_ARGS__>>
template <class... T> constexpr bool __vyre_are_numbers = (__is_arithmetic(T) && ...);
#define VYRE_OF_INTEGERS(name) \
  template <class T> VYRE_FN std::enable_if_t<__is_integral(T), double> name(T x) { \
    return name((double)x); \
  } \
  namespace std { using ::name, ::name##f; }
#define VYRE_MATHS(name, op) \
  VYRE(op) float name##f(float); VYRE(op) float name(float); VYRE(op) double name(double); \
  VYRE_OF_INTEGERS(name)
#define VYRE_MATHS2(name, op) \
  VYRE(op) float name##f(float, float); VYRE(op) float name(float, float); \
  VYRE(op) double name(double, double); \
  template <class A, class B, VYRE_ARE_NUMBERS(A, B)> \
  VYRE_FN double name(A a, B b) { return name((double)a, (double)b); } \
  namespace std { using ::name, ::name##f; }
VYRE_MATHS(sqrt, sqrt) VYRE_MATHS(exp, exp) VYRE_MATHS(exp2, exp2)
VYRE_MATHS(log, log) VYRE_MATHS(log2, log2) VYRE_MATHS(erf, erf) VYRE_MATHS(fabs, abs)
VYRE_MATHS(sin, sin) VYRE_MATHS(cos, cos) VYRE_MATHS(tan, tan)
VYRE_MATHS(asin, asin) VYRE_MATHS(acos, acos) VYRE_MATHS(atan, atan)
VYRE_MATHS(sinh, sinh) VYRE_MATHS(cosh, cosh) VYRE_MATHS(tanh, tanh)
VYRE_MATHS(floor, floor) VYRE_MATHS(ceil, ceil) VYRE_MATHS(trunc, trunc) VYRE_MATHS(round, round)
VYRE_MATHS(rint, round_even) VYRE_MATHS(nearbyint, round_even)
VYRE_MATHS2(pow, pow) VYRE_MATHS2(atan2, atan2) VYRE_MATHS2(copysign, copysign)
VYRE_MATHS2(fmod, rem) VYRE_MATHS2(fmin, min) VYRE_MATHS2(fmax, max)

#define VYRE_FLOAT(T, letter) \
  VYRE(fma) T fma(T, T, T); VYRE(abs) T abs(T); VYRE(rsqrt) T __vyre_rsqrt(T); \
  VYRE(is_nan) bool isnan(T); VYRE(is_inf) bool isinf(T); VYRE(is_finite) bool isfinite(T); \
  VYRE_INTRINSIC T __##letter##add_rn(T a, T b) { return a + b; } \
  VYRE_INTRINSIC T __##letter##sub_rn(T a, T b) { return a - b; } \
  VYRE_INTRINSIC T __##letter##mul_rn(T a, T b) { return a * b; } \
  VYRE_INTRINSIC T __##letter##div_rn(T a, T b) { return a / b; } \
  VYRE_INTRINSIC T __##letter##sqrt_rn(T x) { return sqrt(x); } \
  VYRE_INTRINSIC T __##letter##rcp_rn(T x) { return 1 / x; }
VYRE_FLOAT(float, f) VYRE_FLOAT(double, d)
VYRE(fma) float fmaf(float, float, float); VYRE(fma) float __fmaf_rn(float, float, float);
VYRE(fma) double __fma_rn(double, double, double);
template <class A, class B, class C, VYRE_ARE_NUMBERS(A, B, C)>
VYRE_FN double fma(A a, B b, C c) { return fma((double)a, (double)b, (double)c); }
VYRE(is_nan) int __isnanf(float); VYRE(is_nan) int __isnan(double);
VYRE_FN bool signbit(float x) { return *(const int *)&x < 0; }
VYRE_FN bool signbit(double x) { return *(const long *)&x < 0; }
namespace std { using ::fma, ::fmaf, ::isnan, ::isinf, ::isfinite, ::signbit; }

// These have no op of their own. Each is worked out as a double, to within the last places.
#define VYRE_DERIVED(name, ...) \
  VYRE_INTRINSIC double name(double x) { __VA_ARGS__; } \
  VYRE_INTRINSIC float name##f(float x) { return name((double)x); } \
  VYRE_FN float name(float x) { return name##f(x); } \
  VYRE_OF_INTEGERS(name)
VYRE_DERIVED(log10, return log(x) / M_LN10)
VYRE_DERIVED(log1p, return 1 + x == 1 || x > DBL_MAX ? x : log(1 + x) * (x / ((1 + x) - 1)))
// For a tiny x, halving it could lose a bit.
VYRE_DERIVED(expm1, double small = 1 + x == 1 ? x : 2 * sinh(x * 0.5) * exp(x * 0.5);
             return fabs(x) < 1 ? small : exp(x) - 1)
// A third is not exact, so one of Newton's steps follows.
VYRE_DERIVED(cbrt, double root = copysign(pow(fabs(x), 1.0 / 3), x);
             return x == 0 || isinf(x) ? x : root - (root - x / (root * root)) / 3)
// Whole turns go before the multiplication by pi, which would round them.
VYRE_FN double __vyre_less_turns(double x) { return x - 2 * rint(x / 2); }
VYRE_DERIVED(sinpi, double rest = __vyre_less_turns(x), size = fmin(fabs(rest), 1 - fabs(rest));
             return x == trunc(x) ? x * 0 : copysign(sin(M_PI * size), rest))
VYRE_DERIVED(cospi, return sin(M_PI * (0.5 - fabs(__vyre_less_turns(x)))))

#define VYRE_EITHER(name, formula) \
  VYRE_INTRINSIC double name(double x) { return formula; } \
  VYRE_INTRINSIC float name##f(float x) { return formula; } \
  VYRE_FN float name(float x) { return name##f(x); } \
  VYRE_OF_INTEGERS(name)
VYRE_EITHER(rsqrt, __vyre_rsqrt(x)) VYRE_EITHER(exp10, pow((decltype(x))10, x))

VYRE_INTRINSIC float hypotf(float a, float b) {
  return isinf(a) || isinf(b) ? INFINITY : sqrt((double)a * a + (double)b * b);
}
VYRE_INTRINSIC float ldexpf(float x, int n) { return x * exp2(fmin(fmax((double)n, -300.0), 300.0)); }

// An intrinsic has one result, so the writer of CUDA knows these, which give a pair.
#define VYRE_BOTH(pi, T) \
  VYRE_INTRINSIC T##2 __vyre_sincos##pi(T x) { return {sin##pi(x), cos##pi(x)}; } \
  VYRE_FN void sincos##pi(T x, T *s, T *c) { \
    T##2 both = __vyre_sincos##pi(x); \
    *s = both.x, *c = both.y; \
  }
#define VYRE_SINCOS(pi) \
  VYRE_BOTH(pi, float) VYRE_BOTH(pi, double) \
  VYRE_FN void sincos##pi##f(float x, float *s, float *c) { sincos##pi(x, s, c); }
VYRE_SINCOS() VYRE_SINCOS(pi)

// A fast function is the accurate one, except where CUDA defines another result.
#define VYRE_FAST(name) VYRE_INTRINSIC float __##name(float x) { return name(x); }
VYRE_FAST(expf) VYRE_FAST(exp10f) VYRE_FAST(logf) VYRE_FAST(log2f) VYRE_FAST(log10f)
VYRE_FAST(sinf) VYRE_FAST(cosf) VYRE_FAST(tanf)
VYRE_FN void __sincosf(float x, float *s, float *c) { *s = __sinf(x), *c = __cosf(x); }
VYRE_INTRINSIC float __powf(float x, float y) { return exp2f(y * log2f(x)); }
VYRE_INTRINSIC float __fdividef(float x, float y) {
  return x / (fabsf(y) > 0x1p126f ? y * INFINITY : y);
}
VYRE(div) float fdividef(float, float);
VYRE_INTRINSIC float __frsqrt_rn(float x) { return 1 / sqrt((double)x); }
VYRE_INTRINSIC float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

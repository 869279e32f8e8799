// Floats of 8 bits. They move as bytes, and their conversions are not modelled.
#pragma once
#pragma clang system_header
#include "cuda_bf16.h"
#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };

template <class To, class... From> VYRE_UNKNOWN To __vyre_small_float_conversion(From...);
#define VYRE_SMALL_FLOAT(name, Bits) \
  struct name { \
    Bits __x; \
    name() = default; \
    template <class... _T> VYRE_FN explicit name(_T... from) : __x(__vyre_small_float_conversion<Bits>(from...)) {} \
    template <class _T> VYRE_FN explicit operator _T() const { return __vyre_small_float_conversion<_T>(__x); } \
  };
#define VYRE_SMALL_FLOATS(size, kind) \
  VYRE_SMALL_FLOAT(__nv_##size##_##kind, __nv_##size##_storage_t) \
  VYRE_SMALL_FLOAT(__nv_##size##x2_##kind, __nv_##size##x2_storage_t) \
  VYRE_SMALL_FLOAT(__nv_##size##x4_##kind, __nv_##size##x4_storage_t)
VYRE_SMALL_FLOATS(fp8, e4m3) VYRE_SMALL_FLOATS(fp8, e5m2) VYRE_SMALL_FLOATS(fp8, e8m0)

#define VYRE_NARROWING(size, from, One, Two, ...) \
  VYRE_UNKNOWN __nv_##size##_storage_t __nv_cvt_##from##_to_##size(One, __VA_ARGS__); \
  VYRE_UNKNOWN __nv_##size##x2_storage_t __nv_cvt_##from##2_to_##size##x2(Two, __VA_ARGS__);
#define VYRE_SMALL_CONVERSIONS(size, ...) \
  VYRE_NARROWING(size, float, float, float2, __VA_ARGS__) VYRE_NARROWING(size, double, double, double2, __VA_ARGS__) \
  VYRE_NARROWING(size, halfraw, __half_raw, __half2_raw, __VA_ARGS__) \
  VYRE_NARROWING(size, bfloat16raw, __nv_bfloat16_raw, __nv_bfloat162_raw, __VA_ARGS__) \
  VYRE_UNKNOWN __half_raw __nv_cvt_##size##_to_halfraw(__nv_##size##_storage_t, __nv_##size##_interpretation_t); \
  VYRE_UNKNOWN __half2_raw __nv_cvt_##size##x2_to_halfraw2(__nv_##size##x2_storage_t, __nv_##size##_interpretation_t);
VYRE_SMALL_CONVERSIONS(fp8, __nv_saturation_t, __nv_fp8_interpretation_t)
VYRE_UNKNOWN __nv_fp8_storage_t __nv_cvt_float_to_e8m0(float, __nv_saturation_t, cudaRoundMode),
    __nv_cvt_bfloat16raw_to_e8m0(__nv_bfloat16_raw, __nv_saturation_t, cudaRoundMode);
VYRE_UNKNOWN __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(__nv_fp8_storage_t);
VYRE_UNKNOWN __nv_bfloat162_raw __nv_cvt_e8m0x2_to_bf162raw(__nv_fp8x2_storage_t);

// Floats of 6 and 4 bits, as those of 8.
#pragma once
#pragma clang system_header
#include "cuda_fp8.h"

typedef unsigned char __nv_fp6_storage_t, __nv_fp4_storage_t, __nv_fp4x2_storage_t;
typedef unsigned short __nv_fp6x2_storage_t, __nv_fp4x4_storage_t;
typedef unsigned __nv_fp6x4_storage_t;
enum __nv_fp6_interpretation_t { __NV_E2M3, __NV_E3M2 };
enum __nv_fp4_interpretation_t { __NV_E2M1 };
VYRE_SMALL_FLOATS(fp6, e2m3) VYRE_SMALL_FLOATS(fp6, e3m2) VYRE_SMALL_FLOATS(fp4, e2m1)
VYRE_SMALL_CONVERSIONS(fp6, __nv_fp6_interpretation_t, cudaRoundMode)
VYRE_SMALL_CONVERSIONS(fp4, __nv_fp4_interpretation_t, cudaRoundMode)

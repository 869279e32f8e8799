// HIP as hipcc reads it: for AMD's platform if the target is AMD's, and else as nvcc does.
#pragma once
#pragma clang system_header
#include "../cuda_bf16.h"
#include "../stdint.h"

#define __HIPCC__ 1
#define HIP_VERSION_MAJOR 6
#define HIP_VERSION_MINOR 2
#define HIP_VERSION 60200000
#ifdef __CUDA_ARCH__
#define __HIP_DEVICE_COMPILE__ 1
#endif

#ifndef __VYRE_WAVE
#define __HIP_PLATFORM_NVIDIA__ 1
#else
#define __HIP_PLATFORM_AMD__ 1
#define __HIP__ 1
#define __AMDGCN__ 1
#define __AMDGCN_WAVEFRONT_SIZE __VYRE_WAVE
#define __AMDGCN_WAVEFRONT_SIZE__ __VYRE_WAVE
#undef __CUDA_ARCH__
#undef __CUDACC__
#undef __NVCC__
#undef CUDA_VERSION
#undef CUDART_VERSION
const int __vyre_wave = __VYRE_WAVE;
#define warpSize __vyre_wave
VYRE(lane_id) unsigned __lane_id();
VYRE(barrier.workgroup) void __builtin_amdgcn_s_barrier();
VYRE(opaque) int __builtin_amdgcn_readfirstlane(int), __builtin_amdgcn_ds_bpermute(int, int);
#endif

#if __VYRE_WAVE == 64
// The prelude's own are for 32 lanes and their masks.
namespace __vyre_wave_ops {
#define VYRE_WAVE_OP(_T, name) template <class _V, class... _A> VYRE(opaque) _T name(_V, _A...);
#define VYRE_WAVE_OPS(_T, name) \
  VYRE_WAVE_OP(_T, name) template <class _V, class... _A> VYRE(opaque) _T name##_sync(uint64_t, _V, _A...);
VYRE_WAVE_OPS(_V, __shfl) VYRE_WAVE_OPS(_V, __shfl_up) VYRE_WAVE_OPS(_V, __shfl_down) VYRE_WAVE_OPS(_V, __shfl_xor)
VYRE_WAVE_OPS(uint64_t, __ballot) VYRE_WAVE_OPS(int, __any) VYRE_WAVE_OPS(int, __all)
VYRE(opaque) uint64_t __activemask();
VYRE(opaque) void __syncwarp(uint64_t = 0);
}
#define __shfl __vyre_wave_ops::__shfl
#define __shfl_up __vyre_wave_ops::__shfl_up
#define __shfl_down __vyre_wave_ops::__shfl_down
#define __shfl_xor __vyre_wave_ops::__shfl_xor
#define __shfl_sync __vyre_wave_ops::__shfl_sync
#define __shfl_up_sync __vyre_wave_ops::__shfl_up_sync
#define __shfl_down_sync __vyre_wave_ops::__shfl_down_sync
#define __shfl_xor_sync __vyre_wave_ops::__shfl_xor_sync
#define __ballot __vyre_wave_ops::__ballot
#define __ballot_sync __vyre_wave_ops::__ballot_sync
#define __any __vyre_wave_ops::__any
#define __any_sync __vyre_wave_ops::__any_sync
#define __all __vyre_wave_ops::__all
#define __all_sync __vyre_wave_ops::__all_sync
#define __activemask __vyre_wave_ops::__activemask
#define __syncwarp __vyre_wave_ops::__syncwarp
#endif

// AMD's vectors have operators. Code for either platform is read, so they are always there.
template <class _V, class _T = decltype(_V::x)> using __vyre_vector = std::enable_if_t<
    __is_same(_V, float2) || __is_same(_V, float3) || __is_same(_V, float4) || __is_same(_V, double2) ||
    __is_same(_V, double4) || __is_same(_V, int2) || __is_same(_V, int3) || __is_same(_V, int4) ||
    __is_same(_V, uint2) || __is_same(_V, uint4), _V>;
template <class _V, class _T> VYRE_FN _V __vyre_spread(_T x) {
  using _E = decltype(_V::x);
  if constexpr (__is_same(_V, _T)) return x;
  else if constexpr (sizeof(_V) == 2 * sizeof(_E)) return {(_E)x, (_E)x};
  else if constexpr (sizeof(_V) == 3 * sizeof(_E)) return {(_E)x, (_E)x, (_E)x};
  else return {(_E)x, (_E)x, (_E)x, (_E)x};
}
#define VYRE_VECTOR_OPERATOR(op) \
  template <class _V, class _T> VYRE_FN __vyre_vector<_V> &operator op##=(_V &a, _T other) { \
    _V b = __vyre_spread<_V>(other); \
    a.x op##= b.x, a.y op##= b.y; \
    if constexpr (sizeof(_V) > 2 * sizeof(a.x)) a.z op##= b.z; \
    if constexpr (sizeof(_V) > 3 * sizeof(a.x)) a.w op##= b.w; \
    return a; \
  } \
  template <class _V, class _T> VYRE_FN __vyre_vector<_V> operator op(_V a, _T b) { return a op##= b; } \
  template <class _V, class _T, VYRE_ARE_NUMBERS(_T)> \
  VYRE_FN __vyre_vector<_V> operator op(_T a, _V b) { return __vyre_spread<_V>(a) op b; }
VYRE_VECTOR_OPERATOR(+) VYRE_VECTOR_OPERATOR(-) VYRE_VECTOR_OPERATOR(*) VYRE_VECTOR_OPERATOR(/)

#define hipLaunchKernelGGL(kernel, grid, block, shared, stream, ...) kernel<<<grid, block, shared, stream>>>(__VA_ARGS__)
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define HIP_SYMBOL(name) name
#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

typedef cudaStream_t hipStream_t;
typedef cudaEvent_t hipEvent_t;
typedef cudaError_t hipError_t;
typedef cudaDeviceProp hipDeviceProp_t;
constexpr hipError_t hipSuccess = cudaSuccess;
hipError_t hipGetLastError(), hipDeviceSynchronize();
typedef cudaTextureObject_t hipTextureObject_t, hipSurfaceObject_t;
typedef __nv_bfloat16 __hip_bfloat16, hip_bfloat16;
typedef __nv_bfloat162 __hip_bfloat162;
typedef float2 hipComplex, hipFloatComplex;
typedef double2 hipDoubleComplex;
template <class _T> VYRE_FN _T unsafeAtomicAdd(_T *at, std::type_identity_t<_T> value) { return atomicAdd(at, value); }

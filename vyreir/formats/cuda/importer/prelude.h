// Stands in for the CUDA toolkit's headers and for the little of the standard library that device
// code uses.
#pragma clang system_header

// The code is read as nvcc 13.0 reads it, with GCC 12 on x86-64 Linux.
#undef __clang__
#undef __clang_major__
#undef __clang_minor__
#undef __clang_patchlevel__
#undef __llvm__
#undef __CUDA__
#undef __NVPTX__
#define __CUDACC__ 1
#define __NVCC__ 1
#define __VYREIR__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 88
#define __CUDA_API_VER_MAJOR__ 13
#define __CUDA_API_VER_MINOR__ 0
#define __CUDART_API_VERSION 13000
#define CUDART_VERSION 13000
#define __CUDA_RUNTIME_H__
#define __GNUC__ 12
#define __GNUG__ 12
#define __GNUC_MINOR__ 2
#define __GNUC_PATCHLEVEL__ 0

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

// A function is one of three kinds. VYRE names the op that it is. VYRE_FN has a body, which is
// inlined. So has VYRE_INTRINSIC, but its result also keeps the function's name, so that CUDA is
// written back with the same call. CUDA must have such a function, and it must touch no memory,
// unless it is one of the barriers that give a value.
#define VYRE(op) __host__ __device__ __attribute__((annotate("vyre." #op)))
#define VYRE_FN __host__ __device__ inline
#define VYRE_INTRINSIC VYRE(intrinsic) inline

// A function that is not modelled becomes a `vyre.opaque`. VYRE_UNKNOWN only computes a value.
// VYRE(opaque) may also wait, and touch all that its arguments lead to, but for those that it takes
// by value or as `const &`. With VYRE(opaque.NAME) it touches the memory of that name as well.
#define VYRE_UNKNOWN VYRE(opaque.value)

#include "prelude/standard.h"
#include "prelude/traits.h"
#include "prelude/utility.h"
#include "prelude/vectors.h"
#include "prelude/maths.h"
#include "prelude/integers.h"
#include "prelude/conversions.h"
#include "prelude/halves.h"
#include "prelude/memory.h"
#include "prelude/warps.h"
#include "prelude/groups.h"
#include "prelude/unmodelled.h"
#include "prelude/runtime.h"

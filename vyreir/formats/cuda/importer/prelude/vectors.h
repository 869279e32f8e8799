// Vector and complex types, and the launch.

#define VYRE_VECTORS(name, T) \
  struct name##1 { T x; }; \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct __align__(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  VYRE_FN name##1 make_##name##1(T x) { return {x}; } \
  VYRE_FN name##2 make_##name##2(T x, T y) { return {x, y}; } \
  VYRE_FN name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  VYRE_FN name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VYRE_VECTORS(char, signed char) VYRE_VECTORS(uchar, unsigned char)
VYRE_VECTORS(short, short) VYRE_VECTORS(ushort, unsigned short)
VYRE_VECTORS(int, int) VYRE_VECTORS(uint, unsigned)
VYRE_VECTORS(long, long) VYRE_VECTORS(ulong, unsigned long)
VYRE_VECTORS(longlong, long long) VYRE_VECTORS(ulonglong, unsigned long long)
VYRE_VECTORS(float, float) VYRE_VECTORS(double, double)

#define VYRE_ALIGNED_VECTOR(name, T, bytes) \
  struct __align__(bytes) name##4_##bytes##a { T x, y, z, w; }; \
  VYRE_FN name##4_##bytes##a make_##name##4_##bytes##a(T x, T y, T z, T w) { return {x, y, z, w}; }
#define VYRE_WIDE_VECTORS(name, T) VYRE_ALIGNED_VECTOR(name, T, 16) VYRE_ALIGNED_VECTOR(name, T, 32)
VYRE_WIDE_VECTORS(long, long) VYRE_WIDE_VECTORS(ulong, unsigned long)
VYRE_WIDE_VECTORS(longlong, long long) VYRE_WIDE_VECTORS(ulonglong, unsigned long long)
VYRE_WIDE_VECTORS(double, double)

typedef float2 cuComplex, cuFloatComplex, cufftComplex;
typedef double2 cuDoubleComplex, cufftDoubleComplex;
typedef float cufftReal;
#define VYRE_CU_COMPLEX(name, C, T, f) \
  VYRE_FN C make_##name(T x, T y) { return {x, y}; } \
  VYRE_FN T cuCreal##f(C a) { return a.x; } VYRE_FN T cuCimag##f(C a) { return a.y; } \
  VYRE_FN C cuConj##f(C a) { return {a.x, -a.y}; } \
  VYRE_FN C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; } \
  VYRE_FN C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; } \
  VYRE_FN C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
VYRE_CU_COMPLEX(cuFloatComplex, float2, float, f) VYRE_CU_COMPLEX(cuDoubleComplex, double2, double, )
VYRE_FN float2 make_cuComplex(float x, float y) { return {x, y}; }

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
// A launcher that asks for more than 48 KiB must stay valid, or its launch would be lost.
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout
};
template <class T> cudaError_t cudaFuncSetAttribute(T *, cudaFuncAttribute, int);
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim; size_t dynamicSmemBytes; cudaStream_t stream;
  struct cudaLaunchAttribute *attrs; unsigned numAttrs;
};
#define VYRE_LAUNCH(name) \
  template <class T> cudaError_t name(T *, dim3, dim3, void **, size_t = 0, cudaStream_t = 0);
VYRE_LAUNCH(cudaLaunchKernel) VYRE_LAUNCH(cudaLaunchCooperativeKernel)
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *, const void *, void **);
template <class... P, class... A>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *, void (*)(P...), A &&...);

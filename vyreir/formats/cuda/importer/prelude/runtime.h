// The CUDA runtime, beyond the launch.

// What a kernel may call.
typedef unsigned long long cudaGraphConditionalHandle;
typedef struct CUgraphExec_st *cudaGraphExec_t;
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum { cudaStreamDefault, cudaStreamNonBlocking };
VYRE(opaque) cudaError_t cudaMalloc(void **, size_t), cudaFree(void *), cudaGetLastError(), cudaPeekAtLastError(),
    cudaDeviceSynchronize(), cudaStreamCreateWithFlags(cudaStream_t *, unsigned), cudaStreamDestroy(cudaStream_t),
    cudaMemcpyAsync(void *, const void *, size_t, cudaMemcpyKind, cudaStream_t = 0),
    cudaMemsetAsync(void *, int, size_t, cudaStream_t = 0), cudaGraphLaunch(cudaGraphExec_t, cudaStream_t);
template <class T> cudaError_t cudaMalloc(T **, size_t);
VYRE(opaque) const char *cudaGetErrorString(cudaError_t);
VYRE(opaque) void cudaGraphSetConditional(cudaGraphConditionalHandle, unsigned), cudaGridDependencySynchronize(),
    cudaTriggerProgrammaticLaunchCompletion();

// What kernels take as arguments.
typedef struct cudaArray *cudaArray_t;
struct cudaExtent { size_t width, height, depth; };
enum cudaChannelFormatKind { cudaChannelFormatKindSigned, cudaChannelFormatKindUnsigned, cudaChannelFormatKindFloat };
struct cudaChannelFormatDesc { int x, y, z, w; cudaChannelFormatKind f; };
enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
typedef enum cudaDataType_t { CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_8I, CUDA_R_32I = 10, CUDA_R_16BF = 14 } cudaDataType;
struct cudaPos { size_t x, y, z; };
struct cudaPitchedPtr { void *ptr; size_t pitch, xsize, ysize; };

// What launchers ask of the device. Clang makes no instance of a template with an unknown type.
struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem, sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
  int major, minor, warpSize, multiProcessorCount, maxThreadsPerBlock, maxThreadsPerMultiProcessor;
  int maxThreadsDim[3], maxGridSize[3], regsPerBlock, regsPerMultiprocessor, maxBlocksPerMultiProcessor, l2CacheSize;
};
struct cudaFuncAttributes { size_t sharedSizeBytes; int maxThreadsPerBlock, numRegs, maxDynamicSharedSizeBytes; };
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrMaxSharedMemoryPerBlock = 8, cudaDevAttrWarpSize = 10,
  cudaDevAttrMultiProcessorCount = 16, cudaDevAttrMaxThreadsPerMultiProcessor = 39,
  cudaDevAttrComputeCapabilityMajor = 75, cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97
};
cudaError_t cudaGetDevice(int *), cudaGetDeviceProperties(cudaDeviceProp *, int),
    cudaDeviceGetAttribute(int *, cudaDeviceAttr, int), cudaStreamSynchronize(cudaStream_t),
    cudaMemcpy(void *, const void *, size_t, cudaMemcpyKind), cudaMemset(void *, int, size_t);
template <class T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, T *);
template <class T> cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *, T, int, size_t);

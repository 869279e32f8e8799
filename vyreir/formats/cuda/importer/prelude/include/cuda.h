#pragma clang system_header
#include "stdint.h"
#define CUDA_VERSION 13000
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef struct __align__(128) CUtensorMap_st { uint64_t opaque[16]; } CUtensorMap;

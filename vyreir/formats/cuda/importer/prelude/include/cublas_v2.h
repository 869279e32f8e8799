// What launchers and kernels share with cuBLAS.
#pragma once
#pragma clang system_header
#include "cuda_bf16.h"
#define CUBLAS_VER_MAJOR 13
#define CUBLAS_VER_MINOR 0

typedef struct cublasContext *cublasHandle_t;
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };

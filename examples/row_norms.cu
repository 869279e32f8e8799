// Each thread finds the length of one row of 32 floats, staged in dynamic shared memory.
#include <cuda_runtime.h>

constexpr int COLUMNS = 32;
constexpr int ROWS = 64;

__global__ void row_norms(const float *__restrict__ rows, float *__restrict__ norms)
{
    extern __shared__ float staged[];

    rows += blockIdx.x * ROWS * COLUMNS;
    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += blockDim.x)
        staged[i] = rows[i];
    __syncthreads();

    float sum = 0;
    for (int column = 0; column < COLUMNS; column++) {
        float value = staged[threadIdx.x * COLUMNS + column];
        sum += value * value;
    }
    norms[blockIdx.x * ROWS + threadIdx.x] = sqrtf(sum);
}

void launch(const float *rows, float *norms, int blocks)
{
    row_norms<<<blocks, ROWS, ROWS * COLUMNS * sizeof(float)>>>(rows, norms);
}

// A tiled matrix transpose. Reading a column of `tile` is a 32-way bank conflict.
#include <cstdio>
#include <cuda_runtime.h>

#define TILE 32
#define ROWS 8

__global__ void transpose(float *__restrict__ out, const float *__restrict__ in, int width, int height)
{
    __shared__ float tile[TILE][TILE];

    int x = blockIdx.x * TILE + threadIdx.x;
    int y = blockIdx.y * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        tile[threadIdx.y + row][threadIdx.x] = in[(y + row) * width + x];

    __syncthreads();

    x = blockIdx.y * TILE + threadIdx.x;
    y = blockIdx.x * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        out[(y + row) * height + x] = tile[threadIdx.x][threadIdx.y + row];
}

int main()
{
    const int size = 1024;
    float *in, *out;
    cudaMalloc(&in, size * size * sizeof(float));
    cudaMalloc(&out, size * size * sizeof(float));

    dim3 grid(size / TILE, size / TILE), block(TILE, ROWS);
    transpose<<<grid, block>>>(out, in, size, size);

    cudaError_t status = cudaDeviceSynchronize();
    std::printf("%s\n", cudaGetErrorString(status));
    return status != cudaSuccess;
}

#include <real.h>

__global__ void flip(Real* p) {
  __shared__ Real t[SIDE][SIDE];
  t[threadIdx.y][threadIdx.x] = p[threadIdx.y * SIDE + threadIdx.x];
  __syncthreads();
  p[threadIdx.y * SIDE + threadIdx.x] = t[threadIdx.x][threadIdx.y];
}

__global__ void spread(Real* p, int step) {
  extern __shared__ Real row[];
  row[threadIdx.x] = 1;
  p[threadIdx.x * step] = row[threadIdx.x];
}

__global__ void broken(Real* p) { p[0] = ; }

void go(Real* p) { flip<<<1, dim3(SIDE, SIDE)>>>(p); }

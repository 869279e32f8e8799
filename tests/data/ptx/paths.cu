// Each kernel takes a shape of control flow or of pointer that nvcc's PTX hides.
// The accesses are volatile, so that nvcc keeps each of them.
#include <mma.h>
#define TILE __shared__ volatile int tile[2048]; int t = threadIdx.x
#define ROLLED _Pragma("unroll 1")

__global__ void counted(int n) { TILE; for (int i = 0; i < n; i++) tile[t * (i % 7)] = i; }
__global__ void strided(int n) { TILE; ROLLED for (int i = t; i < n * 9; i += blockDim.x) tile[2 * i] = i; }
__global__ void falling(int n) { TILE; ROLLED for (int i = n + t; i >= 0; i -= 3) tile[i * 4] = i; }
__global__ void halving(int n) { TILE; for (int s = n; s; s >>= 1) if (t < s) tile[t * s / 4] = s; }

__global__ void leaving(int n) {
  TILE;
  for (int i = 0; i < n; i++) {
    if (i == t) continue;
    for (int j = 0; j < 9; j++) {
      if (j * t > 90) break;
      if (i + j + t == 80) return;
      tile[i + j * t] = 1;
    }
  }
}

__global__ void swapped(int n) {
  TILE;
  __shared__ volatile int other[2048];
  volatile int *a = tile, *b = other, *c;
  ROLLED for (int i = 0; i < n; i++) a[t * 2] = b[t * 8], c = a, a = b, b = c;
}

__global__ void either_space(volatile int *far, int n) {
  TILE;
  *(t < n ? tile + 4 * t : far + 3 * t) = t;
}

struct View { short flag; volatile float *data; size_t pitch; };
__global__ void bytes_apart(View view, int n) {
  volatile char *row = (volatile char *)view.data + threadIdx.x * 8;
  for (int i = 0; i < n; i++, row += view.pitch) *(volatile float *)row = view.flag;
}

__noinline__ __device__ int fetch(volatile int *from, short at) { return from[at] + at; }
__global__ void calling(int n) { TILE; tile[t] = fetch(tile, t * 2) + fetch(tile, t * n % 999); }

__global__ void fragments(float *out, int n) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half tile[32][64];
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile[0], 64);
  load_matrix_sync(b, tile[16], 32);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, n * 8, mem_col_major);
}

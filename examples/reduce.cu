// A tree sum with interleaved addressing. The stride doubles each round, and so do the conflicts.
#include <cuda_runtime.h>

template <typename T, int THREADS>
__global__ void reduce(const T *__restrict__ in, T *__restrict__ sums, unsigned n)
{
    __shared__ T partial[THREADS];

    unsigned t = threadIdx.x, i = blockIdx.x * THREADS + t;
    partial[t] = i < n ? in[i] : T(0);
    __syncthreads();

    for (unsigned stride = 1; stride < THREADS; stride *= 2) {
        unsigned at = 2 * stride * t;
        if (at < THREADS)
            partial[at] += partial[at + stride];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = partial[0];
}

void sum_blocks(const float *in, float *sums, unsigned n)
{
    reduce<float, 256><<<(n + 255) / 256, 256>>>(in, sums, n);
}

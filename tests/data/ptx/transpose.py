from numba import cuda, float32


def transpose(source, result):
    tile = cuda.shared.array((32, 32), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    tile[y, x] = source[top + y, left + x]
    cuda.syncthreads()
    result[left + y, top + x] = tile[x, y]

#include <cub/block/block_exchange.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

__global__ void scan(int *data) {
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Scan::TempStorage storage;
  int own = data[threadIdx.x];
  Scan(storage).ExclusiveSum(own, own);
  data[threadIdx.x] = own;
}

__global__ void sort(int *data) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  __shared__ Sort::TempStorage storage;
  int own[4];
  cub::LoadDirectStriped<128>(threadIdx.x, data, own);
  Sort(storage).SortBlockedToStriped(own);
  for (int i = 0; i < 4; i++) data[i * 128 + threadIdx.x] = own[i];
}

__global__ void load(const double *data, double *sums) {
  using Load = cub::BlockLoad<double, 128, 4, cub::BLOCK_LOAD_TRANSPOSE>;
  __shared__ Load::TempStorage storage;
  double own[4];
  Load(storage).Load(data, own);
  sums[threadIdx.x] = own[0] + own[1] + own[2] + own[3];
}

__global__ void exchange(float *data) {
  using Exchange = cub::BlockExchange<float, 128, 12>;
  __shared__ Exchange::TempStorage storage;
  float own[12];
  for (int i = 0; i < 12; i++) own[i] = threadIdx.x * i;
  Exchange(storage).BlockedToStriped(own, own);
  for (int i = 0; i < 12; i++) data[i * 128 + threadIdx.x] = own[i];
}

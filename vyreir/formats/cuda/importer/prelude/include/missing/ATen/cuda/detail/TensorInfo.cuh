// A tensor with its sizes and strides, as kernels take it.
#pragma once
#pragma clang system_header
#include <torch/extension.h>
#define MAX_TENSORINFO_DIMS 25

namespace at::cuda::detail {
template <class _T, class _Index> struct TensorInfo {
  _T *data;
  _Index sizes[MAX_TENSORINFO_DIMS], strides[MAX_TENSORINFO_DIMS];
  int dims;
  void reduceDim(int);
  int collapseDims(int = -1);
};
template <class _T, class _Index> TensorInfo<_T, _Index> getTensorInfo(const Tensor &);
bool canUse32BitIndexMath(const Tensor &);

// `Dims` is -1 where only the tensor knows them.
template <class _T, class _Index, int Dims> struct IndexToOffset {
  VYRE_FN static _Index get(_Index flat, const TensorInfo<_T, _Index> &of) {
    _Index offset = 0;
    for (int d = (Dims < 0 ? of.dims : Dims) - 1; d > 0; flat /= of.sizes[d--])
      offset += flat % of.sizes[d] * of.strides[d];
    return offset + flat * of.strides[0];
  }
};
}

// Apart from the rest, since an extension that does not include it may define the same names.
#pragma once
#pragma clang system_header
#include <torch/extension.h>

#define VYRE_WARP_SHUFFLE(NAME, name) \
  template <class _T> VYRE_FN _T NAME(_T value, int lane, int width = 32, unsigned mask = ~0u) { \
    return name##_sync(mask, value, lane, width); \
  }
VYRE_WARP_SHUFFLE(WARP_SHFL, __shfl) VYRE_WARP_SHUFFLE(WARP_SHFL_XOR, __shfl_xor)
VYRE_WARP_SHUFFLE(WARP_SHFL_UP, __shfl_up) VYRE_WARP_SHUFFLE(WARP_SHFL_DOWN, __shfl_down)
VYRE_FN unsigned WARP_BALLOT(int holds, unsigned mask = ~0u) { return __ballot_sync(mask, holds); }

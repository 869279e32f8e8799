// Apart from the rest, since an extension that does not include it may define the same names.
#pragma once
#pragma clang system_header
#include <torch/extension.h>

template <class _T> VYRE(opaque) _T __vyre_atomic_add(_T *, _T);
template <class _T> VYRE_FN _T gpuAtomicAdd(_T *at, std::type_identity_t<_T> value) {
  if constexpr (__is_same(_T, int) || __is_floating_point(_T)) return atomicAdd(at, value);
  else return __vyre_atomic_add(at, value);
}
#define gpuAtomicAddNoReturn gpuAtomicAdd

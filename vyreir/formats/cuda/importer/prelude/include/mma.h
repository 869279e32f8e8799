// Warp matrix functions. `wmma.py` reads a fragment's role, shape and type from its type's name.
#pragma once
#pragma clang system_header
#include "cuda_bf16.h"

namespace nvcuda::wmma {
struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision { struct tf32; }
namespace experimental {
namespace precision { struct u4; struct s4; struct b1; }
enum bmmaBitOp { bmmaBitOpXOR = 1, bmmaBitOpAND };
enum bmmaAccumulateOp { bmmaAccumulateOpPOPC = 1 };
}

template <class T> struct __vyre_held { using type = T; using in_memory = T; enum { packed = 1 }; };
template <> struct __vyre_held<precision::tf32> : __vyre_held<float> {};
#define VYRE_SUB_BYTE(name, T, count) \
  template <> struct __vyre_held<experimental::precision::name> { \
    using type = T; using in_memory = void; enum { packed = count }; \
  };
VYRE_SUB_BYTE(u4, unsigned, 8) VYRE_SUB_BYTE(s4, int, 8) VYRE_SUB_BYTE(b1, unsigned, 32)

template <class Use, int M, int N, int K, class T, class Layout = void> struct __align__(8) fragment {
  using element_type = T;
  using storage_element_type = typename __vyre_held<T>::type;
  // A factor of halves has 16 elements whatever its shape, so it holds each value more than once.
  enum {
    num_elements = __is_same(Use, accumulator) ? M * N / 32
                   : __is_same(T, __half)      ? 16
                                               : (__is_same(Use, matrix_a) ? M : N) * K / 32,
    num_storage_elements = num_elements / __vyre_held<T>::packed
  };
  storage_element_type x[num_storage_elements];
};

#define VYRE_SHAPE int M, int N, int K
#define VYRE_SUM(T) fragment<accumulator, M, N, K, T>
#define VYRE_FACTORS \
  const fragment<matrix_a, M, N, K, T, A> &, const fragment<matrix_b, M, N, K, T, B> &
template <class F> VYRE(wmma.fill) void fill_fragment(F &, typename F::storage_element_type);
template <class Use, VYRE_SHAPE, class T, class Layout, class = std::enable_if_t<!__is_same(Layout, void)>>
VYRE(wmma.load) void load_matrix_sync(
    fragment<Use, M, N, K, T, Layout> &, const typename __vyre_held<T>::in_memory *, unsigned ldm);
template <VYRE_SHAPE, class T> VYRE(wmma.load) void load_matrix_sync(
    VYRE_SUM(T) &, const typename __vyre_held<T>::in_memory *, unsigned ldm, layout_t);
template <VYRE_SHAPE, class T> VYRE(wmma.store) void store_matrix_sync(
    typename __vyre_held<T>::in_memory *, const VYRE_SUM(T) &, unsigned ldm, layout_t);
template <VYRE_SHAPE, class D, class T, class A, class B, class C>
VYRE(wmma.product) void mma_sync(VYRE_SUM(D) &, VYRE_FACTORS, const VYRE_SUM(C) &);
template <VYRE_SHAPE, class D, class T, class A, class B, class C>
VYRE(wmma.product) void mma_sync(VYRE_SUM(D) &, VYRE_FACTORS, const VYRE_SUM(C) &, bool saturates);
template <VYRE_SHAPE, class T, class A, class B, class... Operations>
VYRE(wmma.product) void bmma_sync(VYRE_SUM(int) &, VYRE_FACTORS, const VYRE_SUM(int) &, Operations...);

// To the nearest, and of two the one further from zero.
VYRE_FN float __float_to_tf32(float x) {
  return __uint_as_float((__float_as_uint(x) + (isfinite(x) ? 0x1000 : 0)) & ~0x1fffu);
}
}

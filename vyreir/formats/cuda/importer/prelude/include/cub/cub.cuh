// cub's collectives are not modelled. Their storage is no smaller than cub's, so that a patch of
// another array cannot pass the limit on shared memory.
#pragma once
#pragma clang system_header
#include "../cuda/functional"
#define CUB_VERSION 300001

namespace cub {
enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockHistogramAlgorithm { BLOCK_HISTO_SORT, BLOCK_HISTO_ATOMIC };
#define VYRE_WAYS(of) of##_DIRECT, of##_STRIPED, of##_VECTORIZE, of##_TRANSPOSE
#define VYRE_BLOCK_WAYS(of) VYRE_WAYS(of), of##_WARP_TRANSPOSE, of##_WARP_TRANSPOSE_TIMESLICED
enum BlockLoadAlgorithm { VYRE_BLOCK_WAYS(BLOCK_LOAD) };
enum BlockStoreAlgorithm { VYRE_BLOCK_WAYS(BLOCK_STORE) };
enum WarpLoadAlgorithm { VYRE_WAYS(WARP_LOAD) };
enum WarpStoreAlgorithm { VYRE_WAYS(WARP_STORE) };
enum CacheLoadModifier { LOAD_DEFAULT, LOAD_CA, LOAD_CG, LOAD_CS, LOAD_CV, LOAD_LDG, LOAD_VOLATILE };
enum CacheStoreModifier { STORE_DEFAULT, STORE_WB, STORE_CG, STORE_CS, STORE_WT, STORE_VOLATILE };

#define CUB_MAX(a, b) ((b) > (a) ? (b) : (a))
#define CUB_MIN(a, b) ((b) < (a) ? (b) : (a))

struct NullType {};
template <int _N> struct Log2 { static constexpr int VALUE = _N > 1 ? 32 - __builtin_clz(_N - 1) : 0; };
template <int _N> struct PowerOfTwo { static constexpr bool VALUE = (_N & (_N - 1)) == 0; };
template <int _N> struct Int2Type { enum { VALUE = _N }; };
template <class _T> struct FpLimits { VYRE_UNKNOWN static _T Max(), Lowest(); };
template <class _T> using Traits = FpLimits<_T>;
template <class _T> using NumericTraits = FpLimits<_T>;
template <class _T> struct Uninitialized {
  __align__(alignof(_T)) char __bytes[sizeof(_T)];
  VYRE_FN _T &Alias() { return *(_T *)__bytes; }
};
template <class _K, class _V> struct KeyValuePair {
  using Key = _K;
  using Value = _V;
  _K key;
  _V value;
  KeyValuePair() = default;
  VYRE_FN KeyValuePair(const _K &key, const _V &value) : key(key), value(value) {}
};
using Sum = std::plus<>;
using Equality = std::equal_to<>;
using Inequality = std::not_equal_to<>;
using Min = cuda::minimum<>;
using Max = cuda::maximum<>;
#define VYRE_ARG(name, better) \
  struct name { \
    template <class _P> VYRE_FN _P operator()(const _P &a, const _P &b) const { \
      return b.value better a.value || (a.value == b.value && b.key < a.key) ? b : a; \
    } \
  };
VYRE_ARG(ArgMin, <) VYRE_ARG(ArgMax, >)

#define VYRE_COLLECTIVE(Name, bytes) \
  struct TempStorage { __align__(16) char __bytes[(bytes) ? (bytes) : 1]; }; \
  TempStorage *__storage; \
  __device__ Name(TempStorage &storage) : __storage(&storage) {} \
  __device__ Name() { __shared__ TempStorage cub_storage; __storage = &cub_storage; }
// Room for so many items, with one of padding in each 32.
#define VYRE_PADDED(_T, count) sizeof(_T) * ((count) + (count) / 32)
#define VYRE_REDUCES(name) \
  template <class In> VYRE(opaque) _T name(const In &) const; \
  template <class In, class Op, class... _A> VYRE(opaque) _T name(const In &, Op, _A...) const;
#define VYRE_CHANGES(name) template <class... _A> VYRE(opaque) void name(_A &&...) const;
#define VYRE_SCAN(name) template <class In, class... _A> VYRE(opaque) void name(const In &, _A &&...) const;
#define VYRE_SCANS VYRE_SCAN(InclusiveSum) VYRE_SCAN(ExclusiveSum) VYRE_SCAN(InclusiveScan) VYRE_SCAN(ExclusiveScan)
#define VYRE_MOVES(name) template <class From, class Held, class... _A> VYRE(opaque) void name(From, Held &, _A...)
#define VYRE_SORT(name) \
  template <class Keys, class... _A> VYRE(opaque) void name(Keys &, _A...) const; \
  template <class Keys, class Value, int _N, class... _A> VYRE(opaque) void name(Keys &, Value (&)[_N], _A...) const;

template <class _T, int _X, BlockReduceAlgorithm How = BLOCK_REDUCE_WARP_REDUCTIONS, int _Y = 1, int _Z = 1>
struct BlockReduce {
  VYRE_COLLECTIVE(BlockReduce, How == BLOCK_REDUCE_WARP_REDUCTIONS ? (sizeof(_T) + 1) * (_X * _Y * _Z / 32 + 4) : sizeof(_T) * (_X * _Y * _Z + 128))
  VYRE_REDUCES(Sum) VYRE_REDUCES(Reduce)
};
template <class _T, int Lanes = 32> struct WarpReduce {
  VYRE_COLLECTIVE(WarpReduce, Lanes & (Lanes - 1) ? (sizeof(_T) + 1) * 2 * Lanes : 0)
  VYRE_REDUCES(Sum) VYRE_REDUCES(Min) VYRE_REDUCES(Max) VYRE_REDUCES(Reduce) VYRE_REDUCES(HeadSegmentedSum)
  VYRE_REDUCES(TailSegmentedSum) VYRE_REDUCES(HeadSegmentedReduce) VYRE_REDUCES(TailSegmentedReduce)
};
template <class _T, int _X, BlockScanAlgorithm How = BLOCK_SCAN_RAKING, int _Y = 1, int _Z = 1> struct BlockScan {
  VYRE_COLLECTIVE(BlockScan, How == BLOCK_SCAN_WARP_SCANS ? (sizeof(_T) + 1) * (_X * _Y * _Z / 32 + 4) + 32 : sizeof(_T) * (_X * _Y * _Z + 80))
  VYRE_SCANS
};
template <class _T, int Lanes = 32> struct WarpScan {
  VYRE_COLLECTIVE(WarpScan, Lanes & (Lanes - 1) ? sizeof(_T) * 2 * Lanes : 0)
  VYRE_SCANS VYRE_SCAN(Scan) VYRE_REDUCES(Broadcast)
};
#define VYRE_LOADS_OR_STORES(Verb, VERB) \
  template <class _T, int _X, int Items, Block##Verb##Algorithm How = BLOCK_##VERB##_DIRECT, int _Y = 1, int _Z = 1> \
  struct Block##Verb { \
    VYRE_COLLECTIVE(Block##Verb, How < BLOCK_##VERB##_TRANSPOSE ? 0 : 32 + VYRE_PADDED(_T, \
                    Items * (How == BLOCK_##VERB##_WARP_TRANSPOSE_TIMESLICED ? 32 : _X * _Y * _Z))) \
    VYRE_MOVES(Verb) const; \
  }; \
  template <class _T, int Items, Warp##Verb##Algorithm How = WARP_##VERB##_DIRECT, int Lanes = 32> struct Warp##Verb { \
    VYRE_COLLECTIVE(Warp##Verb, How < WARP_##VERB##_TRANSPOSE ? 0 : 32 + VYRE_PADDED(_T, Items * Lanes)) \
    VYRE_MOVES(Verb) const; \
  }; \
  template <int = 0, class To, class Items, class... _A> VYRE(opaque) void Verb##DirectStriped(int, To, Items &, _A...); \
  template <class To, class Items, class... _A> VYRE(opaque) void Verb##DirectBlocked(int, To, Items &, _A...); \
  template <class To, class Items, class... _A> VYRE(opaque) void Verb##DirectWarpStriped(int, To, Items &, _A...);
VYRE_LOADS_OR_STORES(Load, LOAD) VYRE_LOADS_OR_STORES(Store, STORE)
template <class _T, int _X, int Items, bool Sliced = false, int _Y = 1, int _Z = 1> struct BlockExchange {
  VYRE_COLLECTIVE(BlockExchange, 16 + VYRE_PADDED(_T, Items * (Sliced ? 32 : _X * _Y * _Z)))
  VYRE_CHANGES(StripedToBlocked) VYRE_CHANGES(BlockedToStriped) VYRE_CHANGES(WarpStripedToBlocked)
  VYRE_CHANGES(BlockedToWarpStriped) VYRE_CHANGES(ScatterToBlocked) VYRE_CHANGES(ScatterToStriped)
};
template <class _T, int _X, int _Y = 1, int _Z = 1> struct BlockDiscontinuity {
  VYRE_COLLECTIVE(BlockDiscontinuity, 2 * sizeof(_T) * _X * _Y * _Z)
  VYRE_CHANGES(FlagHeads) VYRE_CHANGES(FlagTails) VYRE_CHANGES(FlagHeadsAndTails)
};
template <class _T, int _X, int _Y = 1, int _Z = 1> struct BlockAdjacentDifference {
  VYRE_COLLECTIVE(BlockAdjacentDifference, 2 * sizeof(_T) * _X * _Y * _Z)
  VYRE_CHANGES(SubtractLeft) VYRE_CHANGES(SubtractRight)
};
template <class _T, int _X, int _Y = 1, int _Z = 1> struct BlockShuffle {
  VYRE_COLLECTIVE(BlockShuffle, sizeof(_T) * _X * _Y * _Z)
  VYRE_CHANGES(Offset) VYRE_CHANGES(Rotate) VYRE_CHANGES(Up) VYRE_CHANGES(Down)
};
template <class _T, int Items, int Lanes = 32> struct WarpExchange {
  VYRE_COLLECTIVE(WarpExchange, 16 + VYRE_PADDED(_T, Items * Lanes))
  VYRE_CHANGES(StripedToBlocked) VYRE_CHANGES(BlockedToStriped) VYRE_CHANGES(ScatterToStriped)
};
template <class _K, class _V> using __vyre_wider = std::conditional_t<sizeof(_K) < sizeof(_V), _V, _K>;
template <class _K, class _V> constexpr size_t __vyre_sorted(size_t threads, size_t items, int bits) {
  return std::max(sizeof(__vyre_wider<_K, _V>) * (threads * items * 33 / 32 + 1), threads * ((2 << bits) + 4) + 256);
}
template <class _K, int _X, int Items, class _V = NullType, int Bits = 4, bool = true,
          BlockScanAlgorithm = BLOCK_SCAN_WARP_SCANS, int = 0, int _Y = 1, int _Z = 1>
struct BlockRadixSort {
  VYRE_COLLECTIVE(BlockRadixSort, (__vyre_sorted<_K, _V>(_X * _Y * _Z, Items, Bits)))
  VYRE_SORT(Sort) VYRE_SORT(SortDescending) VYRE_SORT(SortBlockedToStriped) VYRE_SORT(SortDescendingBlockedToStriped)
};
template <class _K, int _X, int Items, class _V = NullType, int _Y = 1, int _Z = 1> struct BlockMergeSort {
  VYRE_COLLECTIVE(BlockMergeSort, sizeof(__vyre_wider<_K, _V>) * (_X * _Y * _Z * Items + 1))
  VYRE_SORT(Sort) VYRE_SORT(StableSort)
};
template <class _T, int _X, int Items, int Bins, BlockHistogramAlgorithm How = BLOCK_HISTO_SORT, int _Y = 1, int _Z = 1>
struct BlockHistogram {
  VYRE_COLLECTIVE(BlockHistogram, How ? 0 : (__vyre_sorted<_T, _T>(_X * _Y * _Z, Items, 4) + 8 * Bins))
  VYRE_CHANGES(InitHistogram) VYRE_CHANGES(Histogram) VYRE_CHANGES(Composite)
};

#define VYRE_CUB_SHUFFLE(name) template <int Lanes, class _T, class... _A> VYRE(opaque) _T name(_T, _A...);
VYRE_CUB_SHUFFLE(ShuffleUp) VYRE_CUB_SHUFFLE(ShuffleDown) VYRE_CUB_SHUFFLE(ShuffleIndex)
template <CacheLoadModifier, class _T> VYRE(opaque) std::remove_cv_t<_T> ThreadLoad(_T *);
template <CacheStoreModifier, class _T, class _V> VYRE(opaque) void ThreadStore(_T *, _V);
template <class _A, class _B> VYRE_STD _A DivideAndRoundUp(_A a, _B b) { return cuda::ceil_div(a, b); }
__device__ inline unsigned LaneId() { return __vyre_lane(); }
}

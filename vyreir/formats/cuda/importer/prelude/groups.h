// Cooperative groups. What threads exchange is modelled only in a tile of a warp.

namespace cooperative_groups {
#define VYRE_GROUP_FN __device__ inline
VYRE_GROUP_FN unsigned __vyre_threads() { return blockDim.x * blockDim.y * blockDim.z; }
VYRE_GROUP_FN unsigned __vyre_rank() {
  unsigned y = blockDim.y > 1 ? threadIdx.y : 0, z = blockDim.z > 1 ? threadIdx.z : 0;
  return (z * blockDim.y + y) * blockDim.x + threadIdx.x;
}

// The lanes of the caller's tile of `n`, as far as the tile has `members`.
VYRE_GROUP_FN unsigned __vyre_first_lane(unsigned n) { return n == 32 ? 0 : __vyre_lane() & ~(n - 1); }
VYRE_GROUP_FN unsigned __vyre_mask(unsigned n, unsigned members) {
  return ~0u >> (32 - members) << __vyre_first_lane(n);
}

// A block, or a tile of a warp. The last tile of a block may be short.
struct thread_group {
  unsigned __tile, __members;
  VYRE_GROUP_FN unsigned long long size() const { return __members; }
  VYRE_GROUP_FN unsigned long long num_threads() const { return size(); }
  VYRE_GROUP_FN unsigned long long thread_rank() const {
    return __tile ? __vyre_rank() % __tile : __vyre_rank();
  }
  VYRE_GROUP_FN void sync() const {
    __tile ? __syncwarp(__vyre_mask(__tile, __members)) : __syncthreads();
  }
};

struct thread_block : thread_group {
  VYRE_GROUP_FN static unsigned size() { return __vyre_threads(); }
  VYRE_GROUP_FN static unsigned num_threads() { return __vyre_threads(); }
  VYRE_GROUP_FN static unsigned thread_rank() { return __vyre_rank(); }
  VYRE_GROUP_FN static void sync() { __syncthreads(); }
  VYRE_GROUP_FN static dim3 group_index() { return blockIdx; }
  VYRE_GROUP_FN static dim3 thread_index() { return threadIdx; }
  VYRE_GROUP_FN static dim3 group_dim() { return blockDim; }
  VYRE_GROUP_FN static dim3 dim_threads() { return blockDim; }
};
template <unsigned Threads = 1024> struct block_tile_memory {};
template <class... Memory> VYRE_GROUP_FN thread_block this_thread_block(Memory &...) {
  return {{0, __vyre_threads()}};
}

struct grid_group {
  VYRE_GROUP_FN void sync() const { __vyre_sync_grid(); }
  VYRE_GROUP_FN bool is_valid() const { return true; }
  VYRE_GROUP_FN unsigned long long num_blocks() const {
    return (unsigned long long)gridDim.x * gridDim.y * gridDim.z;
  }
  VYRE_GROUP_FN unsigned long long block_rank() const {
    return ((unsigned long long)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  VYRE_GROUP_FN static dim3 block_index() { return blockIdx; }
  VYRE_GROUP_FN static dim3 dim_blocks() { return gridDim; }
  VYRE_GROUP_FN static dim3 group_dim() { return gridDim; }
  VYRE_GROUP_FN unsigned long long size() const { return num_blocks() * __vyre_threads(); }
  VYRE_GROUP_FN unsigned long long num_threads() const { return size(); }
  VYRE_GROUP_FN unsigned long long thread_rank() const {
    return block_rank() * __vyre_threads() + __vyre_rank();
  }
};
VYRE_GROUP_FN grid_group this_grid() { return {}; }

template <class T> VYRE(opaque) T __vyre_of_a_group(T);
#define VYRE_IN_WARP(modelled, ...) \
  if constexpr (N <= 32) return modelled; else return __vyre_of_a_group(__VA_ARGS__)
template <unsigned N, class Parent = void> struct thread_block_tile {
  unsigned __parent_size, __parent_rank;
  VYRE_GROUP_FN operator thread_group() const { VYRE_IN_WARP((thread_group{N, N}), thread_group{N, N}); }
  VYRE_GROUP_FN static constexpr unsigned size() { return N; }
  VYRE_GROUP_FN static constexpr unsigned num_threads() { return N; }
  VYRE_GROUP_FN unsigned thread_rank() const { return __parent_rank % N; }
  VYRE_GROUP_FN unsigned meta_group_rank() const { return __parent_rank / N; }
  VYRE_GROUP_FN unsigned meta_group_size() const { return (__parent_size + N - 1) / N; }
  VYRE_GROUP_FN static unsigned __mask() { return __vyre_mask(N, N); }
  VYRE_GROUP_FN void sync() const { if constexpr (N <= 32) __syncwarp(__mask()); else __vyre_of_a_group(0); }
#define VYRE_TILE_SHUFFLE(name) \
  template <class T> VYRE_GROUP_FN T name(T v, int n) const { VYRE_IN_WARP(__##name##_sync(__mask(), v, n, N), v); }
  VYRE_TILE_SHUFFLE(shfl) VYRE_TILE_SHUFFLE(shfl_up)
  VYRE_TILE_SHUFFLE(shfl_down) VYRE_TILE_SHUFFLE(shfl_xor)
  VYRE_GROUP_FN unsigned ballot(int p) const {
    return __ballot_sync(__mask(), p) >> __vyre_first_lane(N);
  }
  VYRE_GROUP_FN int any(int p) const { VYRE_IN_WARP(__ballot_sync(__mask(), p) != 0, p); }
  VYRE_GROUP_FN int all(int p) const { VYRE_IN_WARP(__ballot_sync(__mask(), p) == __mask(), p); }
  template <class T> VYRE(opaque) unsigned match_any(T) const;
  template <class T> VYRE(opaque) unsigned match_all(T, int &) const;
  template <class Other> VYRE_GROUP_FN operator thread_block_tile<N, Other>() const {
    return {__parent_size, __parent_rank};
  }
};
template <unsigned N, class Group>
VYRE_GROUP_FN thread_block_tile<N> tiled_partition(const Group &parent) {
  return {(unsigned)parent.size(), (unsigned)parent.thread_rank()};
}
VYRE_GROUP_FN thread_block_tile<1> this_thread() { return {1, 0}; }

struct coalesced_group {
  unsigned __lanes;
  VYRE_GROUP_FN unsigned size() const { return __popc(__lanes); }
  VYRE_GROUP_FN unsigned num_threads() const { return size(); }
  VYRE_GROUP_FN unsigned thread_rank() const { return __popc(__lanes & ~(~0u << __vyre_lane())); }
  VYRE_GROUP_FN void sync() const { __syncwarp(__lanes); }
  VYRE_GROUP_FN int any(int p) const { return __any_sync(__lanes, p); }
  VYRE_GROUP_FN int all(int p) const { return __all_sync(__lanes, p); }
  VYRE(opaque) unsigned ballot(int) const, meta_group_rank() const, meta_group_size() const;
#define VYRE_ANY_SHUFFLE(name) template <class T> VYRE(opaque) T name(T, int) const;
  VYRE_ANY_SHUFFLE(shfl) VYRE_ANY_SHUFFLE(shfl_up) VYRE_ANY_SHUFFLE(shfl_down)
  template <class T> VYRE(opaque) unsigned match_any(T) const;
  template <class T> VYRE(opaque) unsigned match_all(T, int &) const;
};
VYRE_GROUP_FN coalesced_group coalesced_threads() { return {__activemask()}; }
template <class Group, class Label> VYRE(opaque) coalesced_group labeled_partition(const Group &, Label);
template <class Group> VYRE(opaque) coalesced_group binary_partition(const Group &, bool);
VYRE(opaque) coalesced_group tiled_partition(const coalesced_group &, unsigned);

struct cluster_group {
  VYRE(opaque) static void sync(), barrier_arrive(), barrier_wait();
  VYRE_UNKNOWN static unsigned size(), num_threads(), thread_rank(), num_blocks(), block_rank();
  VYRE_UNKNOWN static dim3 dim_blocks(), dim_threads(), block_index();
  template <class T> VYRE(opaque) static T *map_shared_rank(T *, int);
};
VYRE_GROUP_FN cluster_group this_cluster() { return {}; }

VYRE_GROUP_FN thread_group tiled_partition(const thread_group &parent, unsigned n) {
  if (n > 32 || __popc(n) != 1) __trap();
  if (parent.__tile && parent.__members <= n) return parent;
  unsigned before = parent.thread_rank() & ~(n - 1);
  return {n, parent.__members % n ? min(parent.__members - before, n) : n};
}
template <class Group> VYRE_GROUP_FN void sync(const Group &group) { group.sync(); }
template <class Group> VYRE_GROUP_FN void synchronize(const Group &group) { group.sync(); }

#define VYRE_FUNCTOR(name, result) \
  template <class T> struct name { VYRE_GROUP_FN T operator()(T a, T b) const { return result; } };
VYRE_FUNCTOR(plus, a + b) VYRE_FUNCTOR(less, b < a ? b : a) VYRE_FUNCTOR(greater, a < b ? b : a)
VYRE_FUNCTOR(bit_and, a & b) VYRE_FUNCTOR(bit_or, a | b) VYRE_FUNCTOR(bit_xor, a ^ b)
template <unsigned N, class Parent, class T, class Combine>
VYRE_GROUP_FN std::enable_if_t<N <= 32, T> reduce(const thread_block_tile<N, Parent> &tile, T value, Combine combine) {
  for (unsigned distance = N / 2; distance > 0; distance /= 2)
    value = combine(value, tile.shfl_xor(value, distance));
  return value;
}
#define VYRE_COMBINES(name) \
  template <class Group, class T, class... Combine> VYRE(opaque) T name(const Group &, T, Combine...);
VYRE_COMBINES(reduce) VYRE_COMBINES(inclusive_scan) VYRE_COMBINES(exclusive_scan)
template <class Group, class F, class... A> VYRE_GROUP_FN void invoke_one(const Group &group, F &&f, A &&...a) {
  if (__vyre_of_a_group(group.thread_rank()) == 0) f(a...);
}
}

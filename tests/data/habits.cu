// One kernel for each habit of a compiler, and for each thing that stops one. The compiler changes
// the accesses of each, unless its name starts with "kept". All run with 64 threads, n = 10, m = 3.
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define FOUR UNROLL for (int k = 0; k < 4; k++)
#define ALIGNED(p) ((float*)__builtin_assume_aligned(p, 16))

#define KERNEL(name, RESTRICT, ...)                                                               \
  extern "C" __global__ void name(float* RESTRICT in, float* RESTRICT out, int n, int m) {        \
    int t = threadIdx.x;                                                                          \
    float a = 0;                                                                                  \
    __VA_ARGS__;                                                                                  \
    out[t + 1024] = a;                                                                            \
  }
#define GLOBAL(name, ...) KERNEL(name, , __VA_ARGS__)
#define RESTRICTED(name, ...) KERNEL(name, __restrict__, __VA_ARGS__)
// The accesses before and after keep the arrays alive, and their contents unknown.
#define ARRAYS(name, T, ...)                                                                      \
  GLOBAL(name, __shared__ T s[2048]; __shared__ T u[1024]; s[m] = n; u[m] = n; __syncthreads();   \
         __VA_ARGS__; __syncthreads(); a += s[m] + u[m])
#define SHARED(name, ...) ARRAYS(name, float, __VA_ARGS__)

// Merging in shared memory
SHARED(merge_four, a = s[4 * t] + s[4 * t + 1] + s[4 * t + 2] + s[4 * t + 3])
SHARED(merge_pairs, a = s[2 * t] + s[2 * t + 1] + s[2 * t + 2] + s[2 * t + 3])
SHARED(merge_with_gap, a = s[4 * t + 1] + s[4 * t + 2] + s[4 * t + 3] + s[4 * t + 4])
SHARED(merge_three_stores, s[4 * t] = 1; s[4 * t + 1] = 2; s[4 * t + 2] = n)
SHARED(merge_downwards, for (int k = 15; k >= 0; k--) a = a * a + s[4 * t + k])
SHARED(merge_past_global_stores, FOUR out[k * n] = s[4 * t + k])
SHARED(merge_past_short_branches, FOUR { float v = s[4 * t + k]; a += v; if (t < k) out[k] = t; })
SHARED(merge_in_like_branches, FOUR if (t < n) out[4 * t + k] = s[4 * t + k])
SHARED(merge_folded_branches, UNROLL for (int k = 0; k < 8; k++) if (k < 4) a += s[4 * t + k])
SHARED(merge_chosen_base, int base = t < n ? 0 : 64; FOUR a += s[base + k])
SHARED(merge_double_buffer, int side = 0;
       ROLLED for (int j = 0; j < n; j++) { FOUR a += s[side * 64 + k]; side ^= 1; __syncthreads(); })
SHARED(merge_through_shift, FOUR { unsigned i = 4 * t + k; a += s[i + i / 32 * 4]; })
SHARED(merge_vectors, float2 x = ((float2*)s)[2 * t], y = ((float2*)s)[2 * t + 1];
       a = x.x * x.y + y.x * y.y)
ARRAYS(merge_doubles, double, FOUR a += s[2 * t + k])
ARRAYS(merge_shorts, short, UNROLL for (int k = 0; k < 8; k++) a += s[8 * t + k])
ARRAYS(merge_declared_aligned, __align__(16) float, FOUR s[4 * t + k] += n)
#define AFTER(length) __shared__ float c[length], d[1024]; c[m] = n; d[m] = n; __syncthreads();
GLOBAL(merge_pairs_after_six, AFTER(6) FOUR a += d[4 * t + k]; a += c[m - 2])
GLOBAL(kept_after_five, AFTER(5) FOUR a += d[4 * t + k]; a += c[m - 2])
SHARED(kept_unaligned, FOUR a += s[t + k])
SHARED(kept_two_apart, a = s[4 * t] + s[4 * t + 2])
SHARED(kept_interleaved_stores, FOUR { s[4 * t + k] = n + k; u[4 * t + k] = n * k; })
SHARED(kept_past_shared_stores, FOUR u[k * n] = s[4 * t + k])
SHARED(kept_stores_past_branches, FOUR s[4 * t + k] = 4 * t + k < 50 * n ? in[4 * t + k] : 0)
SHARED(kept_updates, FOUR s[4 * t + k] += n)
SHARED(kept_guarded, FOUR if (4 * t + k < n) a += s[4 * t + k])
SHARED(kept_past_divisions, FOUR a = a / s[4 * t + k] + 1)
SHARED(kept_swizzled, FOUR { unsigned i = 4 * t + k; a += s[i ^ (i >> 5 & 7) << 2]; })
SHARED(kept_volatile, FOUR a += ((volatile float*)s)[4 * t + k])
ARRAYS(kept_bytes, char, FOUR a += s[4 * t + k])

// What nvcc does not know of the block
SHARED(kept_pitch_of_block, FOUR a += s[t * (blockDim.x / 16) + k])
SHARED(kept_after_block, float* p = s + blockDim.x; FOUR a += p[4 * t + k])
SHARED(kept_unused_axis, FOUR a += s[4 * t + threadIdx.y + k])
SHARED(merge_after_four_blocks, float* p = s + 4 * blockDim.x; a = p[4 * t] + p[4 * t + 1] + p[4 * t + 2])
SHARED(merge_pairs_of_blocks, FOUR a += s[threadIdx.x % 8 * (2 * blockDim.x) + k])
SHARED(unroll_to_block, for (int k = 0; k < blockDim.x / 9; k++) a += s[k])

// Narrowing
SHARED(narrow_to_one, float4 v = ((float4*)s)[t]; a = v.w)
SHARED(narrow_to_pair, float4 v = ((float4*)s)[t]; a = v.z * v.w)
SHARED(narrow_to_two, float4 v = ((float4*)s)[t]; a = v.y * v.z)
GLOBAL(narrow_global, float4 v = ((float4*)in)[t]; a = v.x * v.z)
SHARED(kept_three_of_four, float4 v = ((float4*)s)[t]; a = v.x * v.y + v.w)

// Merging in global memory
__device__ float table[1024];
GLOBAL(merge_promised, float* p = ALIGNED(in); FOUR a += p[4 * t + k])
GLOBAL(merge_promised_stores, float* p = ALIGNED(in); FOUR p[4 * t + k] = n + k)
GLOBAL(kept_hinted, float* p = ALIGNED(in); FOUR a += __ldg(p + 4 * t + k))
GLOBAL(kept_unpromised, FOUR a += in[4 * t + k])
GLOBAL(kept_variable, FOUR a += table[4 * t + k])

// Merging in constant memory
__constant__ float weights[1024];
GLOBAL(constant_merge, FOUR a += weights[4 * t + k])

// Unrolling
SHARED(unroll_whole, for (int k = 0; k < 32; k++) a += s[4 * t + k])
SHARED(unroll_long, for (int k = 0; k < 1024; k++) a += s[4 * t + k])
SHARED(unroll_with_rest, for (int k = 0; k < n; k++) a += s[k])
SHARED(unroll_by_pragma, _Pragma("unroll 2") for (int k = 0; k < n; k++) a += s[k])
SHARED(unroll_in_pairs, for (int k = 0; k < n; k++) a += s[32 * t + k])
SHARED(unroll_whole_with_exp2, for (int k = 0; k < 64; k++) a = exp2f(a + s[4 * t + k + 1]))
SHARED(unroll_less_with_log2, for (int k = 0; k < 64; k++) a = log2f(a + s[4 * t + k + 1]))
SHARED(unroll_less_with_asin, for (int k = 0; k < 64; k++) a = asinf(a + s[4 * t + k + 1]))
SHARED(kept_rolled, ROLLED for (int k = 0; k < 8; k++) a += s[4 * t + k])
SHARED(kept_unknown_start, for (int k = m; k < n; k++) a += s[4 * t + k])

// Reuse
SHARED(reuse_window, FOUR a += s[t + k] * s[t + k + 1])
SHARED(reuse_stored, s[t] = n; a = s[t])
SHARED(reuse_in_branch, a = s[t]; if (t < n) out[t] = s[t])
SHARED(reuse_overwritten, s[t] = n; s[t] = m)
GLOBAL(reuse_past_own_store, a = in[t]; in[t + 64] = a; a += in[t])
RESTRICTED(reuse_past_other_store, a = in[t]; out[t] = a; a += in[t])
GLOBAL(kept_may_alias, a = in[t]; out[t] = a; a += in[t])
SHARED(kept_past_barrier, a = s[t]; __syncthreads(); a *= s[t])

// Hoisting
SHARED(hoist_shared, ROLLED for (int k = 0; k < n; k++) out[k] = s[t])
GLOBAL(hoist_unrolled, for (int k = 0; k < n; k++) a = a * in[t] + 1)
GLOBAL(hoist_twice, ROLLED for (int j = 0; j < m; j++) ROLLED for (int k = 0; k < n; k++) a = a * in[t] + 1)
GLOBAL(hoist_from_while, int k = n; ROLLED while (k > 0) { a = a * in[t] + 1; k /= 2; })
RESTRICTED(hoist_past_barrier, ROLLED for (int k = 0; k < n; k++) { a = a * in[t] + 1; __syncthreads(); })
RESTRICTED(hoist_and_sink, for (int k = 0; k < n; k++) out[t] += in[k])
GLOBAL(hoist_without_sinking, ROLLED for (int k = 0; k < n; k++) out[t] += in[k])
GLOBAL(kept_in_aliased_loop, ROLLED for (int k = 0; k < n; k++) out[k] = in[t])
GLOBAL(kept_in_branch, ROLLED for (int k = 0; k < n; k++) if (k != t) a = a * in[t] + 1)
SHARED(kept_in_loop_with_barrier, ROLLED for (int k = 0; k < n; k++) { a = a * a + s[t]; __syncthreads(); })

// Atomics
ARRAYS(elect_add, int, a = atomicAdd(s + n, 1))
ARRAYS(elect_max, int, atomicMax(s + n, t))
ARRAYS(count_lanes, int, atomicAdd(s + t / 16, 1))
SHARED(spin_float, atomicAdd(s + t, n))
ARRAYS(spin_wide, unsigned long long, atomicAdd(s + t, n))
ARRAYS(kept_used_max, int, a = atomicMax(s + n, t))
ARRAYS(kept_add_of_two, int, atomicAdd(s + t / 16, 2))
ARRAYS(kept_increment, unsigned, a = atomicInc(s + n, 1000))

"""
The accesses that the GPU runs, which its compiler made from those that were written.

A target's `habits` switch on the stages: `unrolling`, `reuse`, `merging`, `atomics` and `copies`.
`compilation` runs them. The habits were read from what nvcc 13.0 makes for sm_75, sm_80, sm_90 and
sm_120, and LLVM 22 for gfx942 and gfx1100. Other targets take their neighbours', and webgpu has
none.

- A loop with a constant count is unrolled if that takes at most 340 instructions, or 3,600 before
  sm_90 or where its counter indexes a private array. Other short innermost loops are unrolled by 4.
- Accesses at constant distances from one aligned address merge, and the cost stands at the first.
  NVIDIA merges at most four, reads three words of an aligned four as all four, and does not merge
  accesses that have a cache hint. An index that needs a range test never merges.
- A shift in an index is seen through, a mask or a remainder only from sm_100 on and on AMD, and an
  XOR never. So a swizzle keeps its vectors only if the index's low part is added afterwards.
- Of a vector of 4- or 8-byte elements, only those in use are loaded, unless three or four are.
- A store that the next overwrites is dropped, and `out[i] += x` keeps its sum in a register. A
  barrier ends reuse, unless nothing can write the buffer.
- The compiler does not know the launch: `blockDim`, `gridDim` and parameters are unknown to it,
  whatever `--arg` says.

These are the known differences from the real compilers:

- A loop near one of those sizes may be unrolled otherwise, and a long one with an odd count may
  merge in pairs.
- A load into a private array counts even if nothing reads it there.
- Accesses in different branches never become one, though nvcc may join loads that end each arm of
  an `if`, and ptxas sometimes stores once for `s[t] = 0; if (c) s[t] = x;`.
- Two arrays or variables never merge with each other.
- AMD's `ds_read2` and `ds_write2` count as two accesses, and its 12-byte accesses as 8 and 4. Its
  global accesses merge here only where the index is aligned.
"""

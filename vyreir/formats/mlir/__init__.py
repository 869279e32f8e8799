"""
Upstream MLIR's gpu dialect, in and out. docs/mlir.md lists the ops.

In: `reader` has `parsing` turn text into a plain tree, and `importer` turn each kernel of that
tree into ours, with one handler from `dialects` for each op. Out: `writer`.

What the reader makes of a kernel:

- A memref keeps its shape if its layout is the identity and only its first extent is dynamic. Any
  other is a flat binding. A buffer holds under 2^32 elements.
- Signless integers are signed in buffers and parameters.
- Vectors become scalars. An access stays a vector if it is provably aligned or has an `alignment`.
- The kernel is `may_fuse` if every float sum and product has the fast-math flag `contract`.
- `gpu.all_reduce` becomes a tree through a shared binding, which the costs then include.
- The generic form numbers the kinds of `memref.atomic_rmw`, and MLIR 22's numbers are assumed.
- These are guesses: a workgroup size taken from mapped loops, an initial value that cannot be kept,
  a `gpu.printf` that we cannot format, an `all_reduce` under a condition that may differ by thread,
  and subgroup ops for another subgroup size than the target's.
"""

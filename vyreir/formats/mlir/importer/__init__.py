"""
One parsed function as a kernel.

`kernel` reads its launch and arguments, and `scope` walks its ops. Each of MLIR's `values` is held
as one of `scalars`, as an array of them, or as one of the `views` on a binding from `declarations`.
"""

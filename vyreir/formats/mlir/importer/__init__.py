"""
One parsed function as a kernel.

`kernel` reads its launch and arguments, and `scope` walks its ops. An MLIR value is held as
`scalars`, as an array of them, or as one of the `views` on a binding from `declarations`.
"""

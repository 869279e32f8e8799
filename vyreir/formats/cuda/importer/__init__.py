"""
CUDA C++ to IR, by walking libclang's typed syntax tree.

Reading the file: `cursors`, `cxx_types`, `unit`, `soundness`, `launches`, `selection`.
Running a kernel's tree over symbolic values: `kernel`, `context`, `statements`, `expressions`,
`calls`, `intrinsics`, with `memory`, `pointers` and `flow` as the machine that they run on.
What that leaves is a `draft`, whose live part `emit` turns into ops.
"""

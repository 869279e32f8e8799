"""
CUDA C++ to IR, by walking libclang's typed syntax tree. `file` is the way in.

Reading the file: `parsing`, `cursors`, `cxx_types`, `unit`, `soundness`, `launches`, `selection`,
`sizes`.
Running a kernel's tree over symbolic values: `kernel`, `context`, `statements`, `headers`,
`expressions`, `declarations`, `objects`, `calls`, `intrinsics`. The machine that they run on is
`formats/drafting`.
"""

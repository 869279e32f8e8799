"""
CUDA C++ to IR, by walking libclang's typed syntax tree. `file` is the way in, and `compiled` is
the way round through nvcc's PTX.

- Parsing: `parsing`, `guard`, `repairs` and `stand_ins` make a `unit`, whose tree is in `cursors`
  and `cxx_types`.
- What the tree does not show, from the text: `scanning`, `directives`, `mentions`, `printed`,
  `soundness` and `missing_headers`.
- Which kernels there are, and how they are launched: `selection`, `instances`, `launches` and,
  for the audit, `host`.
- Running a kernel's tree over symbolic values: `kernel`, `context`, and a module for each part of
  the language. The machine that they run on is `formats/drafting`.
"""

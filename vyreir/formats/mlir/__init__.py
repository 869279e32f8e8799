"""
Upstream MLIR's gpu dialect, in and out. docs/mlir.md lists the ops.

In: `reader` has `parsing` turn text into a plain tree, and `importer` turn each kernel of that
tree into ours, with one handler from `dialects` for each op. Out: `writer`.
"""

"""
MLIR's text as a plain tree. Nothing here makes an op of ours.

`generic` parses generic form, and `mlir_opt` gets that form from custom syntax. `text` reads
single types and attributes. `launches` finds the kernels, and what the host passes to them.
"""

"""Upstream MLIR's gpu dialect, in and out. docs/mlir.md lists the ops."""

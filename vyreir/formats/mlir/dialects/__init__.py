"""
How each of MLIR's ops is imported. To support another, add it to its file's `HANDLERS`.

A handler takes the scope, the op and its operands' values, and gives its results' values. It
refuses with `Invalid`, whose message completes "cannot read 'the op':".
"""

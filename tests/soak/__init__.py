"""
The soak: generated kernels through every pass and format, against the plain interpreter.

`cases` makes a kernel and its pipeline from a seed, `legs` holds the checks, `shrinking` makes a
failure small, `faults` breaks each rewrite on purpose, and `tally` counts. `make soak` runs it.
"""

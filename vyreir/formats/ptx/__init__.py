"""
NVIDIA's PTX, as whole files and as inline assembly. Knows nothing of C++.

`syntax` reads the text. `instructions` says what each means, in rows from `values` and `effects`,
which act on a `machine` one `step` at a time. `reader` is the way in for a file.
"""

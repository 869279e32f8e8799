"""
NVIDIA's PTX, as whole files and as inline assembly. Knows nothing of C++.

`syntax` reads the text, and `instructions` says what each means. `reader` is the way in for a file.
"""

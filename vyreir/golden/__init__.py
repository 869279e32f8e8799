"""
Writes the CHECK lines of a lit test from what its RUN lines print.

FileCheck passes over text before the first check and before a label, such as a new kernel between
two old ones, so only `vyre-golden --check` notices that. A test that lit would skip, or that has
XFAIL, is left alone with a warning.
"""

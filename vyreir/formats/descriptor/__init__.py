"""
vyre-lower's JSON kernel descriptors. docs/descriptors.md says how they map to our ops.

In: `reader`, with its parts in `importer`. Out: `writer`. Both take their names from `vocabulary`.
"""

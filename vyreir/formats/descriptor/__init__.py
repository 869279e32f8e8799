"""vyre-lower's JSON kernel descriptors. docs/descriptors.md says how they map to our ops."""

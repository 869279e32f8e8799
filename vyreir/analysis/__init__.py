"""The five analyses, above the `proofs` and `plans` that they share with the rewrites."""

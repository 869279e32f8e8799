"""The cost model and the rewrites, held to account on an NVIDIA GPU: `python benchmarks/gpu`."""

"""Kernels as WGSL, for WebGPU. There is no reader."""

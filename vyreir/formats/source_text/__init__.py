"""What the CUDA and WGSL writers share: safe names, expressions, and the walk over a kernel."""

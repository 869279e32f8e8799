"""CUDA C++: reading it, writing it, and patching the file that was read."""

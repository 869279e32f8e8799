"""
A kernel under construction, for the readers of CUDA C++ and of PTX. It needs no libclang.

Values go into a `draft`, whose live part `emit` turns into ops. `memory` reads and writes through
`pointers`, `addresses` finds the buffer behind an integer, and `flow` makes branches and loops.
"""

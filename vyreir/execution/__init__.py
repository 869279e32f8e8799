"""One lock-step NumPy engine. With data it runs a kernel; without, it yields addresses."""

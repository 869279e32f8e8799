"""One lock-step NumPy engine. With data it runs a kernel; with loads unknown it yields addresses."""

"""
The cost model and the rewrites, held to account on an NVIDIA GPU: `python benchmarks/gpu`.

It needs a checkout, installed or not, and no network. It leaves the clocks alone, and stops ncu
after seven minutes so as to end within ten. A part that fails counts as missed, and the rest runs.

The kernels are the examples, and five from tests/data/cases/costs/ whose promotion the model
declines. Forced on them, it must save at most a tenth. A CUDA file's "before" is its own text, so
the timings also judge how it is written back. Versions take turns for 51 rounds, and a target is
missed only if three rounds in four miss it. A kernel that no pass changes shows the noise.

The counters also repeat published single-warp measurements, and probe the rules that have no
source. A row is not judged if the GPU ran other instructions than the model foresaw. The load
counter runs high on a busy GPU, so `shared all` gives the sum over instructions too.
"""

"""Small projects on disk, for the tests of settings, baselines and fixes."""

import json
from pathlib import Path

from helpers.commands import vyre

LAUNCH = "void go(float* p) { %s<<<1, dim3(32, 32)>>>(p); }\n"


def conflicting(name="k", launched=True):
    """A transpose with a 32-way conflict on its line 5."""
    return (
        f"""static __global__ void {name}(float* p) {{
  __shared__ float t[32][32];
  t[threadIdx.y][threadIdx.x] = p[threadIdx.y * 32 + threadIdx.x];
  __syncthreads();
  p[threadIdx.y * 32 + threadIdx.x] = t[threadIdx.x][threadIdx.y];
}}
"""
        + launched * (LAUNCH % name)
    )


def refused(name="bad"):
    return f"__global__ void {name}(float* p) {{ p[0] = ; }}\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def audited(*args):
    """The kernels of the JSON report."""
    return json.loads(vyre("audit", *args, "--format", "json", "-j1").out)["kernels"]

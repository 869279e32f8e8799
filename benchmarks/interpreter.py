"""
`vyre-run` beside Oclgrind, on the same kernels in OpenCL C.

Net time is less each tool's time on an empty kernel. Ours is a small difference, so the ratios are
rough.
"""

from measuring import EXAMPLES, interleaved, table

_OPENCL = """
kernel void empty(global float *a) {}

kernel void transpose(global const float *src, global float *dst) {
  local float tile[1024];
  uint tx = get_local_id(0), ty = get_local_id(1);
  uint x0 = get_group_id(0) * 32, y0 = get_group_id(1) * 32;
  for (uint i = 0; i < 32; i += 8) tile[(ty + i) * 32 + tx] = src[(y0 + ty + i) * 1024 + x0 + tx];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint j = 0; j < 32; j += 8) dst[(x0 + ty + j) * 1024 + y0 + tx] = tile[tx * 32 + ty + j];
}

kernel void matmul(global const float *a, global const float *b, global float *c) {
  local float a_tile[256], b_tile[256];
  uint tx = get_local_id(0), ty = get_local_id(1), col = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (uint k0 = 0; k0 < 128; k0 += 16) {
    a_tile[ty * 16 + tx] = a[row * 128 + k0 + tx];
    b_tile[ty * 16 + tx] = b[(k0 + ty) * 128 + col];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k1 = 0; k1 < 16; k1++) sum += a_tile[ty * 16 + k1] * b_tile[k1 * 16 + tx];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * 128 + col] = sum;
}
"""

# The grid in threads, the workgroup, and the buffers' lengths.
_LAUNCHES = {
    "empty": ("1 1 1", "1 1 1", [1]),
    "transpose": ("1024 256 1", "32 8 1", [1 << 20] * 2),
    "matmul": ("128 128 1", "16 16 1", [128 * 128] * 3),
}


def _resized(name, *replacements):
    text = (EXAMPLES / f"{name}.vyre").read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return text


def against_oclgrind(scratch, corpus):
    """A 1024x1024 transpose and a 128x128x128 product; net is less the time of an empty kernel"""
    ours = {
        "empty": "vyre.kernel @empty workgroup [1, 1, 1] {}",
        "transpose": _resized(
            "transpose",
            ("const 64", "const 1024"),
            ("4096x", "1048576x"),
            ("[2, 2, 1]", "[32, 32, 1]"),
        ),
        "matmul": _resized(
            "matmul", ("const 32", "const 128"), ("1024x", "16384x"), ("[2, 2, 1]", "[8, 8, 1]")
        ),
    }
    (scratch / "kernels.cl").write_text(_OPENCL)
    for name, (threads, workgroup, lengths) in _LAUNCHES.items():
        buffers = [f"<size={length * 4} float fill=1>" for length in lengths]
        (scratch / f"{name}.sim").write_text(
            "\n".join(["kernels.cl", name, threads, workgroup, *buffers, ""])
        )
        (scratch / f"{name}.vyre").write_text(ours[name])
    rows = []
    for races, our_flags, their_flags in (
        ("off", ["--no-sanitize"], []),
        ("on", [], ["--data-races"]),
    ):
        commands = {
            (name, "vyre-run"): ["vyre-run", *our_flags, f"{name}.vyre"] for name in _LAUNCHES
        }
        times = interleaved(commands, 7, scratch)
        commands = {
            (name, "oclgrind"): ["oclgrind-kernel", *their_flags, f"{name}.sim"]
            for name in _LAUNCHES
        }
        times |= interleaved(commands, 1, scratch)
        for name in ("transpose", "matmul"):
            whole = [times[name, tool].seconds for tool in ("vyre-run", "oclgrind")]
            net = [
                times[name, tool].seconds - times["empty", tool].seconds
                for tool in ("vyre-run", "oclgrind")
            ]
            pairs = [f"{a:.2f} / {b:.2f}" for a, b in (net, whole)]
            memory = f"{times[name, 'vyre-run'].mebibytes:.0f}"
            rows.append(
                [name, races, pairs[0], f"{net[1] / max(net[0], 0.001):.0f}", pairs[1], memory]
            )
    table(
        [
            "Kernel",
            "Races",
            "Net CPU s, ours / Oclgrind",
            "Times as fast",
            "Whole CPU s",
            "Our MiB",
        ],
        *rows,
    )

"""
The audit of PTX: beside ptxas and cuxray, and with ten times the instructions.

The figures of docs/ptx.md are for `--rounds 1 FILE:BLOCK...` with no `--arg`. The files are the 16
that hold the kernels of after_ptxas.json, each with its first kernel's block, and one each of cub,
CUTLASS, Triton and Numba. Unlike cuxray, the audit also counts global memory, and traces a kernel
again for each size that it tries. With no files, a generated kernel is grown in six ways.
"""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

from growth import factors
from measuring import ROOT, Missing, interleaved, table

_HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
_STORE = "mad.lo.u32 at, x, 4, base; st.shared.u32 [at], t;"


def _each(count, text):
    return "\n".join(text.format(n=n, next=n + 1, byte=n % 32 * 4) for n in range(count))


def _kernel(body, registers=0, name="k"):
    return f""".visible .entry {name}(.param .u64 p) .reqntid 32 {{
.reg .b32 r<{registers + 1}>, t, x, at, base; .reg .b64 out; .reg .pred q;
.shared .align 16 .b8 tile[8192];
mov.u32 t, %tid.x; mov.u32 base, tile; ld.param.u64 out, [p];
mov.u32 r0, t; shl.b32 x, t, 5; {_STORE}
{body}
st.global.u32 [out], r{registers}; ret; }}
"""


def _repeated(text):
    return lambda count: _kernel(_each(count, text), count)


def _chain(count):
    links = _each(count, "xor.b32 x, r{n}, {n}; add.u32 r{next}, x, t;")
    return _kernel(f"{links} and.b32 x, r{count}, 1023; {_STORE}", count)


# Each way to grow, with its smaller size.
SHAPES = {
    "kernels": (lambda count: "".join(_kernel("", name=f"k{n}") for n in range(count)), 10),
    "one address's chain": (_chain, 300),
    "accesses": (
        _repeated(
            "ld.shared.u32 x, [at+{byte}]; add.u32 r{next}, r{n}, x; st.shared.u32 [at], r{next};"
        ),
        150,
    ),
    "branches": (
        _repeated(
            "mov.u32 r{next}, r{n}; setp.gt.u32 q, t, {byte}; @q bra L{n};"
            "ld.shared.u32 r{next}, [at+{byte}]; st.global.u32 [out], r{next}; L{n}:"
        ),
        60,
    ),
    "early exits": (
        _repeated("ld.shared.u32 r{next}, [at+{byte}]; setp.eq.u32 q, t, {next}; @q ret;"),
        60,
    ),
    "loops": (
        _repeated(
            "mov.u32 x, 0; L{n}: st.shared.u32 [at+{byte}], x; add.u32 x, x, 1;"
            "setp.lt.u32 q, x, 4; @q bra L{n}; add.u32 r{next}, r{n}, x;"
        ),
        30,
    ),
}


def tenfold(scratch):
    """The factor in CPU time / peak memory, for ten times the instructions"""
    rows = [
        [shape, factors(["vyre-audit"], lambda n, f=make: _HEAD + f(n), small, scratch / "k.ptx")]
        for shape, (make, small) in SHAPES.items()
    ]
    table(["Grown by", "Time / memory"], *rows)


def beside_cuxray(scratch, files, rounds):
    os.environ["CUXRAY_NO_FETCH"] = "1"
    rows, cubin = [], scratch / "k.cubin"
    for path, block in files:
        commands = {
            "ours": ["vyre-audit", path, "--block", block, "--target", "sm_80"],
            "ptxas": ["ptxas", "-arch=sm_80", "-lineinfo", path, "-o", cubin],
            "cuxray": ["cuxray", "solve", cubin, "--threads", block],
        }
        ours, ptxas, cuxray = (e.seconds for e in interleaved(commands, rounds).values())
        figures = (f"{each:.2f}" for each in (ours, ptxas, cuxray, ours / (ptxas + cuxray)))
        rows.append([f"`{path.name}`", f"{path.stat().st_size / 1000:,.0f}", *figures])
    table(["File", "kB", "`vyre-audit`, CPU s", "`ptxas`", "`cuxray solve`", "Ratio"], *rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", metavar="FILE:BLOCK", help="PTX for sm_80; with none, shows the growth"
    )
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    files = [(Path(path), block) for path, _, block in (e.rpartition(":") for e in args.files)]
    compileall.compile_dir(ROOT / "vyreir", quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        if not files:
            return tenfold(Path(scratch))
        try:
            return beside_cuxray(Path(scratch), files, args.rounds)
        except Missing as reason:
            parser.error(str(reason))


if __name__ == "__main__":
    main()

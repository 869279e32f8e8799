"""
How time and memory grow with ten times the input, along each way in which an input can grow.

Each factor is from the quickest of 3 runs, forked once the imports are made. The fixed cost that
remains makes linear growth read a little under 10. The memory is that of the whole process.
The extremes are single runs, whose peak memory cannot read below this script's own.
"""

import contextlib
import io
import os

from measuring import in_a_fork, once, table

from vyreir.cli.driver import run_command
from vyreir.transforms.registry import PASSES


def _kernel(body, bindings="", name="k", grid=1):
    return f"""vyre.kernel @{name} workgroup [32, 1, 1] grid [{grid}, 1, 1] {{
  %src = vyre.binding "src" slot 0 global read_only : memref<4096xui32>
  %dst = vyre.binding "dst" slot 1 global write_only : memref<4096xui32>
  %tile = vyre.binding "tile" slot 2 shared read_write : memref<1024xui32>
  {bindings}
  %c0 = vyre.const 0 : ui32
  %c1 = vyre.const 1 : ui32
  %c32 = vyre.const 32 : ui32
  %t = vyre.local_id x
  %v0 = vyre.mul %t, %c32 : ui32
  vyre.store %t, %tile[%v0] : ui32
  {body}
}}
"""


def _each(count, text):
    return "\n".join(text.format(n=n, next=n + 1, column=n % 32, slot=n + 3) for n in range(count))


def _sink(count):
    return f"\nvyre.store %v{count}, %dst[%t] : ui32"


def _kernels(count):
    body = "%v1 = vyre.load %tile[%v0] : ui32" + _sink(1)
    return "".join(_kernel(body, name=f"k{n}") for n in range(count))


def _ops(count):
    text = "%k{n} = vyre.const {n} : ui32\n%w{n} = vyre.xor %t, %k{n} : ui32\n"
    return _kernel(_each(count, text + "%v{next} = vyre.add %v{n}, %w{n} : ui32") + _sink(count))


def _chain(count):
    last = f"""
  %at = vyre.and %v{count}, %c32 : ui32
  %x = vyre.load %src[%at] : ui32
  vyre.store %x, %dst[%t] : ui32"""
    return _kernel(_each(count, "%v{next} = vyre.add %v{n}, %t : ui32") + last)


def _accesses(count):
    text = """%k{n} = vyre.const {column} : ui32
  %at{n} = vyre.add %v0, %k{n} : ui32
  %x{n} = vyre.load %tile[%at{n}] : ui32
  %v{next} = vyre.add %v{n}, %x{n} : ui32
  vyre.store %v{next}, %tile[%v0] : ui32"""
    return _kernel(_each(count, text) + _sink(count))


def _bindings(count, index="%t"):
    declared = '%b{n} = vyre.binding "b{n}" slot {slot} global read_only : memref<1024xui32>'
    text = "%x{n} = vyre.load %b{n}[" + index + "] : ui32\n"
    text += "%v{next} = vyre.add %v{n}, %x{n} : ui32"
    return _kernel(_each(count, text) + _sink(count), _each(count, declared))


def _nesting(depth):
    opened = _each(
        depth, "vyre.for %i{n} = %c0 to %c1 step %c1 {{\n%v{next} = vyre.add %v{n}, %i{n} : ui32"
    )
    nest = f"{opened}\nvyre.store %t, %tile[%v{depth}] : ui32\n{'}' * depth}\n"
    return _kernel(nest * 10)


# Each way to grow, with its smaller size.
SHAPES = {
    "kernels": (_kernels, 10),
    "ops": (_ops, 300),
    "chain": (_chain, 1000),
    "accesses": (_accesses, 150),
    "bindings": (_bindings, 200),
    "nesting": (_nesting, 9),
}
_ANALYSES = [name for name in PASSES if name.startswith("analyze-")]
COMMANDS = {
    "round trip": ["vyre-opt"],
    **{name: ["vyre-opt", "-p", name] for name in PASSES if name not in _ANALYSES},
    "analyze-…": ["vyre-opt", "-p", ",".join(_ANALYSES)],
    "--check": ["vyre-opt", "-p", "cse", "--check"],
    "vyre-audit": ["vyre-audit"],
    "vyre-run": ["vyre-run"],
    **{
        f"--to {to}": ["vyre-translate", "--to", to]
        for to in ("mlir", "descriptor", "cuda", "wgsl")
    },
}
_ROUNDS = 3


def _cell(scratch, name, shape):
    make, small = SHAPES[shape]
    one_kernel = shape == "kernels" and name in ("vyre-run", "--to descriptor")
    command = [*COMMANDS[name], *(["--kernel", "k0"] if one_kernel else [])]
    return factors(command, make, small, scratch / f"{shape}.vyre")


def factors(command, make, small, file):
    """In CPU time / peak memory, from `make(small)` to ten times that."""
    paths = [file.with_stem(f"{file.stem}{size}") for size in range(3)]
    for path, size in zip(paths, (2, small, 10 * small), strict=True):
        path.write_text(make(size))
    _warm_up([*command, str(paths[0])])
    rounds = [[in_a_fork([*command, path]) for path in paths[1:]] for _ in range(_ROUNDS)]
    less, more = (min(usages) for usages in zip(*rounds, strict=True))
    return f"{more.seconds / less.seconds:.1f} / {more.mebibytes / less.mebibytes:.1f}"


def _warm_up(command):
    """Start-up is the same for any input, so counting it would hide how the rest grows."""
    with contextlib.redirect_stderr(io.StringIO()):
        run_command(command[0].removeprefix("vyre-"), [*command[1:], "-o", os.devnull])


def tenfold(scratch, corpus):
    """The factor in CPU time / peak memory, for ten times the input"""
    rows = [[f"`{name}`", *(_cell(scratch, name, shape) for shape in SHAPES)] for name in COMMANDS]
    table(["Command", *SHAPES], *rows)


def extremes(scratch, corpus):
    """Inputs at the far end"""
    billion = "%n = vyre.const 1000000000 : ui32\n%g = vyre.global_id x\n"
    loops = _each(
        3, "vyre.for %i{n} = %c0 to %n step %c1 {{\n%v{next} = vyre.add %v{n}, %i{n} : ui32"
    )
    inner = """
  %at = vyre.add %v3, %g : ui32
  %x = vyre.load %src[%at] : ui32
  vyre.store %x, %tile[%v0] : ui32 }}}"""
    heavy = ("vyre-audit", "optimize-memory")
    every = ("round trip", "bank-pad", *heavy)
    inputs = [
        ("200,000 ops of arithmetic", _ops(66_667), every),
        ("200,000 ops in one index's chain", _chain(200_000), heavy),
        ("200,000 ops, 80,000 of them accesses", _accesses(40_000), heavy),
        ("200,000 ops, 66,666 of them bindings", _bindings(66_666), heavy),
        ("The same, each read with a stride", _bindings(66_666, "%v0"), heavy),
        (
            "Three nested loops of 10^9 trips, 2^31 workgroups",
            _kernel(billion + loops + inner, grid=2**31),
            every,
        ),
    ]
    rows = []
    for what, text, names in inputs:
        (path := scratch / "extreme.vyre").write_text(text)
        for name in names:
            seconds, mebibytes = once([*COMMANDS[name], path])
            rows.append([what, f"`{name}`", f"{seconds:.1f}", f"{mebibytes:.0f}", 1024])
    table(["Input", "Command", "CPU s", "MiB", "Target, at most"], *rows)

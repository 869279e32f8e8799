"""Long launches, each as CUDA and as a C++ program that counts every one of its requests."""

import subprocess
from random import Random
from typing import NamedTuple

from helpers.audited import facts_of
from vyreir.diagnostics import Source
from vyreir.execution.tracer import trace

FIGURES = ("requests", "sectors", "wavefronts")


class Loop(NamedTuple):
    name: str
    upper: str
    lower: str = "0"
    step: int = 1
    style: str = "for"


class Launch(NamedTuple):
    """Each access is a condition, `g` for global or `s` for shared, and an index."""

    grid: tuple
    block: tuple
    accesses: list
    loops: tuple = ()
    stays: str = "true"


# Ways to write a loop. Each makes the same trips. Only an outermost loop may return.
STYLES = {
    "for": "for (int {0} = {2}; {0} < {1}; {0} += {3}) {{ @ }}",
    "break": "for (int {0} = {2}; ; {0} += {3}) {{ if ({0} >= {1}) break; @ }}",
    "return": "for (int {0} = {2}; {0} < 1 << 30; {0} += {3}) {{ if ({0} >= {1}) return; @ }}",
    "carried": "int {0} = {2}; for (int n{0} = {2}; n{0} < {1}; n{0} += {3}) {{ @ {0} += {3}; }}",
    "countdown": "int {0} = {2}; for (unsigned n{0} = max(({1}) - ({2}) + {3} - 1, 0) / {3}; "
    "n{0} != 0; n{0}--) {{ @ {0} += {3}; }}",
}

_IDS = "int x = bx * {0} + tx, y = by * {1} + ty, z = bz * {2} + tz;"


def launches(seed, scale=1):
    """By the name of their kind. Each makes some million requests, times `scale`."""
    random = Random(seed)
    between, pick = random.randint, random.choice
    block = pick([64, 128, 256, 512])
    flat, tile = (block, 1, 1), pick([(32, 8, 1), (16, 16, 1), (32, 4, 1)])
    period, stride = pick([2, 3, 4, 5, 7, 8]), pick([2, 3, 8, 32])

    def line(threads):
        return (max(int(threads * scale) // block, 1) + between(1, 9), 1, 1)

    def plane(side):
        width, height = (int(between(side * 3 // 4, side) * scale**0.5) for _ in range(2))
        return width, height, (-(-width // tile[0]), -(-height // tile[1]), 1)

    def loop(name, upper, lower="0", step=1):
        return Loop(name, str(upper), lower, step, pick([s for s in STYLES if s != "return"]))

    found = {}
    width, height, grid = plane(4000)
    inside = f"x < {width} && y < {height}"
    both_ways = [("true", "g", f"y * {width} + x"), ("true", "g", f"x * {height} + y")]
    found["ragged 2-D grid"] = Launch(grid, tile, both_ways, stays=inside)
    border = f"x == 0 || y == 0 || x == {width - 1} || y == {height - 1}"
    found["border"] = Launch(grid, tile, [(border, "g", f"y * {width} + x")], stays=inside)
    found["lower triangle"] = Launch(grid, tile, both_ways, stays=f"x <= y && {inside}")
    found["chequered grid"] = Launch(
        grid,
        tile,
        [
            (f"(bx + by) % {period} == 0", "g", f"y * {width} + x"),
            ("true", "s", f"tx * (by % 3 == 1 ? {stride} : 1)"),
        ],
    )
    grid = line(1 << 25)
    found["oversized grid"] = Launch(
        grid,
        flat,
        [("true", "g", f"x * {stride}")],
        stays=f"x < {grid[0] * block // between(2, 300)}",
    )
    found["periodic grid"] = Launch(
        line(1 << 23),
        flat,
        [
            (f"bx % {period} == 1", "g", "x"),
            ("true", "g", f"bx * {block + between(1, 7)} + tx"),
            ("true", "s", f"tx % 32 * (1 + bx % {between(2, 6)})"),
        ],
    )
    n = [int(between(150, 250) * scale ** (1 / 3)) for _ in range(3)]
    cell = f"(z * {n[1]} + y) * {n[0]} + x"
    found["3-D stencil"] = Launch(
        (-(-n[0] // 16), -(-n[1] // 4), -(-n[2] // 4)),
        (16, 4, 4),
        [("true", "g", cell), ("x > 0", "g", f"{cell} - 1"), (f"z == {n[2] - 1}", "g", cell)],
        stays=f"x < {n[0]} && y < {n[1]} && z < {n[2]}",
    )
    n = int(between(5000, 7000) * scale**0.5)
    grid, inside = (-(-n // block), 1, 1), f"x < {n}"
    pairs = [("true", "g", "i"), ("true", "g", f"i * {n} + x")]
    found["all pairs"] = Launch(grid, flat, pairs, (loop("i", n),), inside)
    found["triangular loop"] = Launch(grid, flat, pairs, (loop("i", "x"),), inside)
    found["loop from the diagonal"] = Launch(grid, flat, pairs, (loop("i", n, "x"),), inside)
    guarded = [("i < x", "g", "x + i"), ("i >= x", "s", f"tx % 32 * {stride}")]
    found["triangular guard"] = Launch(grid, flat, guarded, (loop("i", n),), inside)
    returning = Loop("i", f"{n} - x / {between(1, 4)}", style="return")
    found["early return"] = Launch(grid, flat, pairs, (returning,), inside)
    periodic = [
        (f"i % {period} == 0", "g", "x + i"),
        (f"(i + bx) % {between(2, 5)} == 0", "g", "x"),
        ("true", "s", f"tx % 32 * (i % 4 == 3 ? {stride} : 1)"),
    ]
    found["periodic loop"] = Launch(grid, flat, periodic, (loop("i", n),), inside)
    grid = (between(100, 400), 1, 1)
    strided = loop("i", int(between(1 << 24, 1 << 25) * scale), "x", grid[0] * block)
    found["grid-stride loop"] = Launch(grid, flat, [("true", "g", "i + 1")], (strided,))
    width, height, grid = plane(300)
    depth = between(300, 500)
    product = [
        (f"y < {height} && i + j < {depth}", "g", f"y * {depth} + i + j"),
        (f"x < {width} && i + j < {depth}", "g", f"(i + j) * {width} + x"),
    ]
    found["matrix product"] = Launch(
        grid, tile, product, (loop("i", depth, step=16), loop("j", 16))
    )
    found["triangular product"] = Launch(
        grid, tile, [("true", "g", f"i * {width} + x")], (loop("i", "x * 3 + y", "y / 2"),)
    )
    n = int(between(300, 400) * scale ** (1 / 3))
    found["triangular nest"] = Launch(
        (between(100, 200) * 64 // block, 1, 1),
        flat,
        [("true", "g", f"(i * {n} + j) + x"), (f"j % {period} == 0", "s", "tx % 32 * 2")],
        (loop("i", n), loop("j", "i")),
    )
    n = int(between(80, 100) * scale ** (1 / 4))
    found["nest of three"] = Launch(
        (between(8, 16), 1, 1),
        (64, 1, 1),
        [("true", "g", f"(i * {n} + j) * {n} + k + x")],
        (loop("i", n), loop("j", "i + bx"), loop("k", n, "j")),
    )
    return found


def cuda(launch):
    body = " ".join(f"if ({when}) {space}[{index}] = 1;" for when, space, index in launch.accesses)
    for loop in reversed(launch.loops):
        body = STYLES[loop.style].format(*loop).replace("@", body)
    ids = ", ".join(f"b{each} = blockIdx.{each}, t{each} = threadIdx.{each}" for each in "xyz")
    return (
        f"__global__ void k(float* g) {{ __shared__ volatile float s[2048]; int {ids};\n"
        f"{_IDS.format(*launch.block)}\nif (!({launch.stays})) return;\n{body}\n}}\n"
    )


def traced(launch, is_quick=False):
    """The sites of its accesses, in order."""
    facts = facts_of(Source("k.cu", cuda(launch)), grid=launch.grid, block=launch.block)
    return list(trace(facts.kernel, facts.target, is_quick=is_quick).sites.values())


_COUNTER = """
#include <algorithm>
#include <cstdio>
#define LANES for (int l = 0; l < 32; l++)
struct Site {
  long requests = 0, sectors = 0, wavefronts = 0;
  int n = 0, at[32];
  void request(bool shared) {
    if (!n) return;
    if (!std::is_sorted(at, at + n)) std::sort(at, at + n);
    int banks[32] = {}, ways = 0;
    for (int l = 0; l < n; l++)
      if (!shared) sectors += !l || at[l] / 8 != at[l - 1] / 8;
      else if (!l || at[l] != at[l - 1]) ways = std::max(ways, ++banks[at[l] % 32]);
    requests++, wavefronts += ways, n = 0;
  }
};
"""


def _counter(launch):
    (gx, gy, gz), (sx, sy, sz) = launch.grid, launch.block
    lane = f"int t = warp * 32 + l, tx = t % {sx}, ty = t / {sx} % {sy}, tz = t / {sx * sy};"
    lane += _IDS.format(sx, sy, sz)
    text, active = f"bool on[32]; LANES {{ {lane} on[l] = {launch.stays}; }} @", "on"
    for name, upper, lower, step, _ in launch.loops:
        lane += f"int {name} = {lower} + trip_{name} * {step};"
        text = text.replace(
            "@",
            f"for (int trip_{name} = 0; ; trip_{name}++) {{ bool {active}{name}[32], any = false;"
            f"LANES {{ {lane} any |= {active}{name}[l] = {active}[l] && {name} < {upper}; }}"
            "if (!any) break; @ }",
        )
        active += name
    accesses = "".join(
        f"LANES {{ {lane} if ({active}[l] && ({when})) sites[{n}].at[sites[{n}].n++] = {index}; }}"
        f"sites[{n}].request({int(space == 's')});"
        for n, (when, space, index) in enumerate(launch.accesses)
    )
    return (
        f"{{ Site sites[{len(launch.accesses)}];"
        f"for (int bz = 0; bz < {gz}; bz++) for (int by = 0; by < {gy}; by++)"
        f"for (int bx = 0; bx < {gx}; bx++) for (int warp = 0; warp < {sx * sy * sz // 32}; warp++)"
        f"{{ {text.replace('@', accesses)} }}"
        'for (auto& s : sites) printf("%ld %ld %ld,", s.requests, s.sectors, s.wavefronts);'
        'puts(""); }\n'
    )


def counted(several, compiler, folder):
    """For each launch, the `FIGURES` of each access."""
    source, program = folder / "count.cpp", folder / "count"
    source.write_text(f"{_COUNTER}int main() {{\n{''.join(map(_counter, several))}}}\n")
    subprocess.run([compiler, "-O2", "-o", program, source], check=True)
    lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    return [
        [tuple(map(int, site.split())) for site in line.split(",")[:-1]]
        for line in lines.splitlines()
    ]


def error(site, truth):
    """Of the figure that is furthest off, as a share of the true one."""
    found = (getattr(site.counts, name) for name in FIGURES)
    return max(abs(ours - true) / max(true, 1) for ours, true in zip(found, truth, strict=True))

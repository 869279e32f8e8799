"""The launches that the audit reads are those that the host makes, when g++ builds and runs it."""

import re
from functools import cache
from random import Random
from unittest.mock import patch

import pytest

from helpers.support import DATA, command, package
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect.collecting import grouped
from vyreir.dialect.navigation import kernels
from vyreir.formats.options import ReadOptions

HOSTS = (DATA / "hosts.cu").read_text()
RECORDER = r"""
#include <cstdio>
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {} };
struct cudaLaunchConfig_t { dim3 gridDim, blockDim; };
dim3 GD, BD;
#define KERNEL template <int N> void k(float *, int s) { printf("%d %u %u %u %u %d\n", N, GD.x, BD.x, BD.y, BD.z, s); }
#define LAUNCH(kernel, grid, block, s) (GD = grid, BD = block, kernel(nullptr, s))
typedef void (*Kernel)(float *, int);
void cudaLaunchKernel(void *k, dim3 x, dim3 y, void **a, int, int) { LAUNCH(Kernel(k), x, y, *(int *)a[1]); }
void cudaLaunchKernelEx(cudaLaunchConfig_t *c, Kernel k, float *, int s) { LAUNCH(k, c->gridDim, c->blockDim, s); }
"""  # fmt: skip  # noqa: E501


def random_host(seed):
    """Its values are constants, but for the tests of `n` that choose among them."""
    random = Random(seed)
    pick, count = random.choice, iter(range(100))

    def value(depth=2):
        if depth == 0 or random.random() < 0.3:
            return pick(["a", "b", "c.x", "t[a & 1]", str(random.randint(1, 9))])
        x, y = value(depth - 1), value(depth - 1)
        return pick(
            [f"({x} {op} {y})" for op in ("+", "-", "*", "&", "^", "<", "&&", "||")]
            + [f"({x} {op} (({y} & 7) + 1))" for op in ("/", "%", ">>")]
            + [f"({x} ? {y} : 3)", f"twice({x})", f"std::max<int>({x}, {y})", f"(char)({x} * 50)"]
        )

    def statement(depth):
        target, i = pick(["a", "b", "c.x", "t[b & 1]"]), f"i{next(count)}"
        plain = [f"{target} {pick(['=', '+=', '^='])} {value()} % 99;", f"{target}++;", "bump(a);"]
        if depth == 0:
            return pick(plain)
        x, y = statement(depth - 1), statement(depth - 1)
        return pick(
            [
                f"if ({value()}) {{ {x} }} else {{ {y} }}",
                f"for (int {i} = 0; {i} < 3; {i}++) {{ {x} if ({value()}) continue; {y} }}",
                f"{{ int {i} = 2; while ({i}--) {{ {x} if ({value()}) break; {y} }} }}",
                f"switch ({value()} & 3) {{ case 0: {x} case 1: {y} break; default: b--; }}",
                f"[&] {{ {x} if ({value()}) return; {y} }}();",
            ]
        )

    def launch(number):
        return f"{statement(2)} LAUNCH(k<{number}>, 1, ({value()} & 255) + 1, {value()});"

    return f"""namespace random_{seed} {{ KERNEL
int twice(int x) {{ return 2 * x; }}
void bump(int &x) {{ x += 3; }}
void go(int n) {{
  int a = 1, b = 2, t[2] = {{3, 4}};
  dim3 c(5);
  {launch(0)}
  if (n < 4) {{ {launch(1)} }} else {{ {launch(2)} }}
}}
}}
"""


TEXT = HOSTS + "".join(map(random_host, range(12)))
NAMES = re.findall(r"(?m)^namespace (\w+)", TEXT)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    program = tmp_path_factory.mktemp("hosts") / "hosts"
    runs = "".join(f'puts("#"); for (int n = 0; n < 8; n++) {name}::go(n);' for name in NAMES)
    text = f"{RECORDER}{TEXT}int main() {{ {runs} }}"
    built = command("g++", "-std=c++17", "-fwrapv", "-w", "-xc++", "-", "-o", program, stdin=text)
    assert built.returncode == 0, built.stderr
    parts = command(str(program)).stdout.split("#\n")[1:]
    return {name: set(part.splitlines()) for name, part in zip(NAMES, parts, strict=True)}


@cache
def found():
    package("clang")
    # A long loop that launches nothing is not run, and leaves unknowns.
    with patch("vyreir.formats.cuda.importer.host.statements._SHORT_LOOP", len(TEXT)):
        module = formats.read(Source("k.cu", TEXT), None, ReadOptions(every_launch=True), print)

    def described(kernel):
        name, instance = re.fullmatch(r"(\w+)::k<(\d+)>", kernel.sym_name.data).groups()
        numbers = instance, kernel.grid_size[0], *kernel.workgroup_size, kernel.params[0].typical
        return name, " ".join(map(str, numbers))

    return grouped(map(described, kernels(module)))


@pytest.mark.parametrize("name", NAMES)
def test_each_launch_is_read_once(name, made):
    assert made[name] and sorted(found()[name]) == sorted(made[name])

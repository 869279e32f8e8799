"""The table's instructions that make values, beside ptxas's code and CUDA's own calls."""

import random
import re
import sys
from collections import defaultdict

import numpy as np
import pytest

import vyreir
from helpers.support import ROOT, compiler, package
from vyreir.diagnostics import Source
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS

sys.path.insert(0, str(ROOT / "benchmarks"))
import sass

INTEGERS = [f"{sign}{bits}" for sign in "us" for bits in (16, 32, 64)]
WORDS = [each for each in INTEGERS if "16" not in each]
LETTERS = {16: "h", 32: "r", 64: "l"}
TYPES = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long"}
TRIALS = 10


def letter(type, scale=1):
    return LETTERS[int(type[1:]) * scale]


def plain(opcode, letters):
    return f"{opcode} {', '.join(f'%{i}' for i in range(len(letters)))};", letters


def forms():
    """Each is a template, and the constraints of its result and operands. `c` is a small `r`."""
    for type in INTEGERS:
        x = letter(type)
        for opcode in ("add", "sub", "min", "max", "mul.lo"):
            yield plain(f"{opcode}.{type}", x * 3)
        yield plain(f"mad.lo.{type}", x * 4)
        yield plain(f"shr.{type}", x * 2 + "c")
        if x != "l":
            yield plain(f"mul.hi.{type}", x * 3)
            yield plain(f"mul.wide.{type}", letter(type, 2) + x * 2)
            yield plain(f"mad.wide.{type}", letter(type, 2) + x * 2 + letter(type, 2))
        for to in ("u8", "s8", "s16", "u32", "s64"):
            yield plain(f"cvt.{to}.{type}", ("l" if to == "s64" else "r") + x)
        for test in ("lt", "ge", "ne") if type[0] == "s" else ("lo", "hs", "gt"):
            text = (
                f".reg .pred p, q; setp.gt.{type} q, %2, 9; setp.{test}.xor.{type} p|q, %1, %2, !q;"
            )
            yield f"{{ {text} selp.u32 %0, 1, 2, p; @q add.u32 %0, %0, 4; }}", "r" + x * 2
    for type in WORDS:
        x = letter(type)
        yield plain(f"bfe.{type}", x * 2 + "cc")
        yield from (plain(f"bfind{how}.{type}", "r" + x) for how in ("", ".shiftamt"))
    for type in ("b32", "b64"):
        x = letter(type)
        yield from (plain(f"{opcode}.{type}", x * 3) for opcode in ("and", "or", "xor"))
        yield from (plain(f"{opcode}.{type}", "r" + x) for opcode in ("popc", "clz"))
        yield from (plain(f"{opcode}.{type}", x * 2) for opcode in ("not", "brev"))
        yield from (plain(f"{opcode}.s{type[1:]}", x * 2) for opcode in ("neg", "abs"))
        yield plain(f"shl.{type}", x * 2 + "c")
        yield plain(f"bfi.{type}", x * 3 + "cc")
    yield from (plain(f"shf.{to}.{end}.b32", "rrrc") for to in "lr" for end in ("clamp", "wrap"))
    yield from (plain(f"bmsk.{end}.b32", "rcc") for end in ("clamp", "wrap"))
    yield from (plain(f"mad24.lo.{type}", "rrrr") for type in ("u32", "s32"))
    yield plain("prmt.b32", "rrrr")
    yield "mov.b64 %0, {%1, %2};", "lrr"
    yield "{ .reg .b16 h<4>; mov.b64 {h0, h1, h2, h3}, %1; mov.b32 %0, {h3, h1}; }", "rl"


def statement(text, letters, operands, then):
    kinds = letters.replace("c", "r")
    given = ", ".join(f'"{k}"(({TYPES[k]}){o})' for k, o in zip(kinds[1:], operands, strict=True))
    return f'{{ {TYPES[kinds[0]]} r; asm("{text}" : "={kinds[0]}"(r) : {given}); {then} }}\n'


def operand(rng, kind):
    if kind == "c":
        return rng.choice([0, 1, 5, 8, 16, 27, 31, 32, 33, 63, 64, 200])
    bits = {"h": 16, "r": 32, "l": 64}[kind]
    edges = [0, 1, 1 << bits - 1, (1 << bits) - 1]
    return rng.choice([rng.choice(edges), rng.getrandbits(bits), rng.getrandbits(bits)])


def run(text, threads, **given):
    package("clang")
    text = text.replace("void k", f"void __launch_bounds__({threads}) k")
    return vyreir.run(vyreir.parse(text, name="k.cu"), given).outputs


def test_integers_are_what_ptxas_makes_of_them():
    """A kernel stores where its result is not the simulator's. ptxas folds most away."""
    nvcc, rng, cases = compiler(), random.Random(1), list(forms())
    inputs = np.zeros((len(cases), 4, TRIALS), np.uint64)
    body = ""
    for n, (text, letters) in enumerate(cases):
        for i, kind in enumerate(letters[1:]):
            inputs[n, i] = [operand(rng, kind) for _ in range(TRIALS)]
        loads = [f"in[{(n * 4 + i) * TRIALS} + t]" for i in range(len(letters) - 1)]
        body += statement(text, letters, loads, f"out[{n * TRIALS} + t] = r;")
    head = "__global__ void k(const unsigned long long *in, unsigned long long *out)"
    results = run(f"{head} {{ int t = threadIdx.x; {body} }}", TRIALS, **{"in": inputs})["out"]
    results = results.reshape(-1, TRIALS).copy()
    results[0, 5] ^= 1  # this one must be noticed
    checks = defaultdict(str)
    for n, (text, letters) in enumerate(cases):
        for t in range(TRIALS):
            numbers = [f"{each}ull" for each in inputs[n, : len(letters) - 1, t]]
            then = f"if (r != {results[n, t]}ull) out[{n * TRIALS + t}] = 1;"
            checks[re.findall(r"(\w+)\.", text)[0]] += statement(text, letters, numbers, then)
    text = "".join(f"__global__ void k_{k}(int *out) {{ {body} }}" for k, body in checks.items())
    names = [f"&k_{opcode}" for opcode in checks]
    codes = nvcc.machine_code(Source("k.cu", text), ReadOptions(target="sm_80"), names)
    runs = (sass.Workgroup(code, TARGETS["sm_80"], (1, 1, 1), bytes(8)).run() for code in codes)
    stores = zip(checks, (each.figures["global", "requests"] for each in runs), strict=True)
    assert {opcode: count for opcode, count in stores if count} == {"add": 1}


# nvcc makes each call into the instruction beside it.
ACROSS_A_WARP = {
    **{
        f"__shfl{name}_sync(~0u, x, y, {width})": f"shfl.sync.{mode}.b32 %0, %1, %2, {c}, -1;"
        for name, mode in {"": "idx", "_up": "up", "_down": "down", "_xor": "bfly"}.items()
        for width in (8, 32)
        for c in [32 - width << 8 | (0 if mode == "up" else 31)]
    },
    "__ballot_sync(~0u, y < 9)": "vote.sync.ballot.b32 %0, p, -1;",
    "__any_sync(~0u, y >= 9)": "vote.sync.any.pred p, !p, -1; selp.u32 %0, 1, 0, p;",
    "__all_sync(~0u, y < 9)": "vote.sync.all.pred p, p, -1; selp.u32 %0, 1, 0, p;",
    "__ballot_sync(~0u, y < 9) + 1 < 2": "vote.sync.uni.pred p, p, -1; selp.u32 %0, 1, 0, p;",
    "__umul64hi(x * 77ull << 24, ~0ull / 3)": (
        ".reg .b64 w; mul.wide.u32 w, %1, 77 << 24; mul.hi.u64 w, w, 0x5555555555555555;"
        "cvt.u32.u64 %0, w;"
    ),
    "__reduce_max_sync(~0u, (int)x)": "redux.sync.max.s32 %0, %1, 0xffffffff;",
    "__activemask()": "activemask.b32 %0;",
    "(2u << threadIdx.x % 32) - 1": "mov.u32 %0, %%lanemask_le;",
    "~0u << threadIdx.x % 32": "mov.u32 %0, %lanemask_ge;",
    "threadIdx.x * blockDim.x + warpSize": "mad.lo.u32 %0, %%tid.x, %%ntid.x, WARP_SZ;",
    "(int)x / ((int)y + 1)": "add.s32 %0, %2, 1; div.s32 %0, %1, %0;",
    "x % (y + 1)": "add.s32 %0, %2, 1; rem.u32 %0, %1, %0;",
}


def test_instructions_give_what_cudas_calls_do():
    rng, body = np.random.default_rng(2), ""
    for n, (call, text) in enumerate(ACROSS_A_WARP.items()):
        text = f"{{ .reg .pred p; setp.lt.u32 p, %2, 9; {text} }}"
        body += f'want[{n}][t] = {call}; asm("{text}" : "=r"(got[{n}][t]) : "r"(x), "r"(y));\n'
    head = "__global__ void k(unsigned *xs, unsigned *ys, unsigned want[][96], unsigned got[][96])"
    text = f"{head} {{ unsigned t = threadIdx.x, x = xs[t], y = ys[t]; {body} }}"
    ys = np.concatenate([rng.integers(*span, 32) for span in ((0, 40), (0, 9), (9, 32))])
    found = run(text, 96, xs=rng.integers(0, 1 << 32, 96, np.uint32), ys=ys.astype(np.uint32))
    assert len(found["got"]) == 96 * len(ACROSS_A_WARP)
    assert (found["got"] == found["want"]).all()


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("cvt.rna.tf32.f32 %0, 0f3F801000;", 0x3F802000),  # a tie goes away from zero
        ("cvt.rna.tf32.f32 %0, 0fBF800FFF;", 0xBF800000),
        ("cvt.rna.tf32.f32 %0, 0f7F800000;", 0x7F800000),
        ("cvt.rn.f16x2.f32 %0, 1.0, -2.0;", 0x3C00C000),  # the first is the high half
        ("cvt.rn.bf16x2.f32 %0, 1.0, -2.0;", 0x3F80C000),
        ("cvt.rn.f32.s32 %0, -3;", 0xC0400000),
        # PTX defines a truth table as the result for these three, and ptxas crashes on them.
        *((f"lop3.b32 %0, 0xF0, 0xCC, 0xAA, {table};", table) for table in (0xEA, 0x1E, 0x96)),
        ("lop3.b32 %0, 0xF0, 0xCC, 0xAA, 0x1D;", 0xFFFFFF1D),
    ],
)
def test_results_by_definition(text, bits):
    assert run(f'__global__ void k(unsigned *p) {{ asm("{text}" : "=r"(*p)); }}', 1)["p"][0] == bits

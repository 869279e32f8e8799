"""A kernel for each entry of the prelude, inputs at the edges, and the comparison with its PTX."""

import itertools
import math
import random
import re
import subprocess
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from clang import cindex

from helpers.support import ROOT, program
from oracles import ptx_reference as ptx
from vyreir import formats
from vyreir.diagnostics import Source
from vyreir.dialect import ops
from vyreir.dialect.navigation import kernels, walk
from vyreir.dialect.semantics import folds_exactly, storage_dtype
from vyreir.execution.interpreter import RunOptions, run
from vyreir.execution.launch import Launch
from vyreir.formats.cuda.importer import parsing
from vyreir.formats.cuda.importer.intrinsics import intrinsic_name
from vyreir.formats.cuda.importer.unit import Unit
from vyreir.formats.options import ReadOptions
from vyreir.hardware.targets import TARGETS

PRELUDE = ROOT / "vyreir/formats/cuda/importer/prelude"
THREADS = 64
SLOT = 32
"""The bytes that each argument and each result is given."""
RESULT, ROW = 4 * SLOT, 5 * SLOT

_HEADERS = "cuda.h cuda_fp16.h cuda_bf16.h cuComplex.h math_constants.h cooperative_groups.h"
_HEADERS += " cooperative_groups/reduce.h algorithm cfloat climits cmath cstdint limits"
_HEADERS += " cuda_fp8.h cuda_fp4.h"
HEAD = "".join(f"#include <{name}>\n" for name in _HEADERS.split())
HEAD += """namespace cg = cooperative_groups;
#define BLOCK cg::this_thread_block()
#define TILE(n) cg::tiled_partition<n>(BLOCK)
#define HALF_MASK (0xFFFFu << (threadIdx.x & 16))
"""

_HALVES, _PAIRS = ("__half", "__nv_bfloat16"), ("__half2", "__nv_bfloat162")
_WORDS = ("int", "unsigned", "long", "unsigned long", "long long", "unsigned long long")
_MOVES = ("shfl", "shfl_up", "shfl_down", "shfl_xor")


def _expressions():
    """For what has no one signature: templates, members, operators, masks and constants."""
    for name in _MOVES:
        for type in (*_WORDS, "short", "float", "double", *_HALVES, *_PAIRS):
            yield f"__{name}_sync(~0u, a, b, 2 << (c & 4))", type, "int", "int"
        yield f"__{name}_sync(~0u, a, b)", "float", "int"
        yield f"__{name}_sync(HALF_MASK, a, b & 15, 16)", "int", "int"
        yield f"TILE(8).{name}(a, b & 7)", "int2", "int"
    yield "threadIdx.x & 16 ? __shfl_sync(~0u, a, b) : -__shfl_sync(~0u, b, a)", "int", "int"
    for mask in ("~0u", "HALF_MASK"):
        for name in ("ballot", "any", "all"):
            yield f"__{name}_sync({mask}, threadIdx.x < 16 || (threadIdx.x < 32 && a))", "int"
    for name, type in [
        *itertools.product(("add", "min", "max"), ("int", "unsigned")),
        *itertools.product(("and", "or", "xor"), ("unsigned",)),
    ]:
        yield f"__reduce_{name}_sync(HALF_MASK, a)", type
    yield "a & 1 ? __activemask() : 0", "int"
    for name, test in (("count", "a"), ("or", "a == 2"), ("and", "a")):
        yield f"__syncthreads_{name}({test})", "int"
    for name, test in (("ballot", "a"), ("any", "a == 1"), ("all", "a")):
        yield f"TILE(4).{name}({test})", "int"
    for name in ("plus", "less", "greater", "bit_and", "bit_or", "bit_xor"):
        yield f"cg::reduce(TILE(8), a, cg::{name}<int>())", "int"
    for name in ("plus", "less", "greater"):
        yield f"cg::reduce(TILE(8), a, cg::{name}<float>())", "float"
    members = {
        "BLOCK": "num_threads group_index thread_index group_dim dim_threads",
        "cg::this_grid()": "num_threads num_blocks block_rank",
        "TILE(8)": "num_threads meta_group_rank meta_group_size",
        "cg::tiled_partition(BLOCK, 8)": "",
        "cg::thread_group(BLOCK)": "",
        "cg::coalesced_threads()": "",
    }
    for group, names in members.items():
        for name in f"size thread_rank {names}".split():
            yield (f"{group}.{name}()",)
    for type in ("signed char", "float", "double2", "__half2"):
        for name in ("g", "ca", "cg", "cs", "cv", "lu"):
            yield f"__ld{name}(a)", f"const {type} *"
        for name in ("cg", "cs", "wb", "wt"):
            yield f"__st{name}(a, b)", f"{type} *", type
    for type, symbol in itertools.product((*_HALVES, *_PAIRS), "+-*/"):
        yield f"a {symbol} b", type, type
        yield f"a {symbol}= b", type, type
    for type in _HALVES:
        for symbol in ("==", "!=", "<", "<=", ">", ">="):
            yield f"a {symbol} b", type, type
        for expression in ("-a", "++a", "--a", f"{type}_raw(a).x", f"{type}({type}_raw(a))"):
            yield expression, type
        yield "-a", f"{type}2"
    for name in ("INF", "NAN", "MAX_NORMAL", "ZERO", "ONE"):
        yield from ((f"CUDART_{name}_{kind}",) for kind in ("FP16", "BF16"))
    for name in re.findall(r"#define (\w+)", (PRELUDE / "include/math_constants.h").read_text()):
        yield (name,)
    for type in _HALVES:
        yield f"{type}2({type}2_raw(a))", f"{type}2"
    floats = (*_HALVES, "float", "double")
    integers = ("bool", "signed char", "unsigned char", "short", "unsigned short", *_WORDS)
    for type, other in [
        *itertools.product(floats, integers),
        *itertools.product(_HALVES, floats[2:]),
    ]:
        yield f"({other})a", type
        yield f"({type})a", other
    for name in ("min", "max"):
        yield f"std::{name}(a, b)", "float", "float"
    for type in ("signed char", "int", "unsigned", "long", "unsigned long", "float", "double"):
        for name in ("min", "max", "lowest", "infinity", "epsilon", "quiet_NaN", "denorm_min"):
            yield (f"std::numeric_limits<{type}>::{name}()",)
    for name in re.findall(r"(?m)^#define ([A-Z]\w+) ", (PRELUDE / "standard.h").read_text()):
        if name != "NULL":
            yield (name,)
    yield ("warpSize",)
    yield "std::clamp(a, 3, 70)", "int"


# These compute nothing, give addresses, are among the expressions, or are not in CUDA 13.
_ELSEWHERE = re.compile(
    r"__vyre|operator|clock|printf|mem|__trap|__sync|__reduce|__activemask"
    r"|nanf?$|__ballot|__any|__all|__cvta|__nvvm_get_smem"
)
# cuFFT need not be installed, and launchers need only some members of the others.
_NOT_COMPARED = ("cufft", "cudaDeviceProp", "cudaFuncAttributes")
_NOT_IN_CXX = ("exp10", "sinpi", "cospi", "rsqrt", "__isnan")
_MIXES = {1: [["int"]], 2: [["float", "double"], ["float", "int"]], 3: [["float", "int", "float"]]}


class Entry(NamedTuple):
    """A call. `inputs` and `outputs` have the offset and the PTX type of each scalar in a row."""

    call: str
    name: str
    body: str
    inputs: list
    outputs: list
    definition: str = ""


def _spelled(type):
    return str(type).replace("__fp16", "__half").replace("__bf16", "__nv_bfloat16")


def _scalars(type, start):
    names = {"i1": "pred"}
    return [
        (start + leaf.offset, names.get(leaf.scalar.name, leaf.scalar.name.replace("i", "")))
        for leaf in type.leaves
    ]


def _entry(name, result, parameters):
    """What a pointer leads to is a result too. It does not compile if a result's type is wrong."""
    arguments, inputs, outputs = [], [], []
    for start, type in zip(itertools.count(0, SLOT), parameters, strict=False):
        if type.kind == "pointer":
            arguments.append(f"({_spelled(type)})(out + {start})")
            outputs += _scalars(type.inner, start)
        else:
            arguments.append(f"*(const {_spelled(type)} *)(in + {start})")
        inputs += _scalars(type.inner if type.kind == "pointer" else type, start)
    body = f"{name}({', '.join(arguments)});"
    if result.kind != "void":
        body = f"auto result = {body} {_spelled(result)} *same = &result;"
        body += f" *(decltype(same))(out + {RESULT}) = *same;"
        outputs += _scalars(result, RESULT)
    return Entry(f"{name}({', '.join(map(_spelled, parameters))})", name, body, inputs, outputs)


def _is_plain(function):
    return function.kind == "FunctionDecl" and not _ELSEWHERE.match(function.name)


def _is_opaque(function):
    return (intrinsic_name(function) or "").startswith("opaque")


def _with_the_prelude(text):
    """The importer's own trees leave out what is precompiled."""
    with mock.patch.object(parsing, "_index", cache(cindex.Index.create)):
        return Unit(Source("k.cu", text), ReadOptions())


def signatures():
    """A `static_assert` of the result's type for each function that is only declared."""
    unit = _with_the_prelude(HEAD)
    for function in filter(_is_opaque, filter(_is_plain, unit.tree.root.children)):
        given = (f"std::declval<{_spelled(unit.types.of(each))}>()" for each in function.parameters)
        result = _spelled(unit.types.result_of(function))
        call = f"{function.name}({', '.join(given)})"
        yield f"static_assert(std::is_same_v<decltype({call}), {result}>);\n"


def entries():
    """Every overload. A function of doubles is also called with other numbers, as users do."""
    written = {}
    for index, (expression, *types) in enumerate(_expressions()):
        head = ", ".join(f"{type} {name}" for type, name in zip(types, "abc", strict=False))
        definition = f"__device__ inline auto e{index}({head}) {{ return {expression}; }}\n"
        written[f"e{index}"] = {"call": f"{expression} for ({head})", "definition": definition}
    text = HEAD + "".join(each["definition"] for each in written.values())
    unit = _with_the_prelude(text)
    assert not unit.errors
    found, types = {}, {}
    for function in unit.tree.root.children:
        if _is_plain(function) and function.is_on_device and not _is_opaque(function):
            result = unit.types.result_of(function)
            types[str(result)] = result
            made = _entry(function.name, result, [unit.types.of(p) for p in function.parameters])
            made = made._replace(**written.get(made.name, {}))
            found[made.call] = made
    for name in [each.name for each in found.values() if each.name not in _NOT_IN_CXX]:
        for count, mixes in _MIXES.items():
            doubles, floats = (", ".join([type] * count) for type in ("double", "float"))
            if f"{name}({doubles})" in found and f"{name}f({floats})" in found:
                for mix in mixes:
                    made = _entry(name, types["double"], [types[each] for each in mix])
                    found.setdefault(made.call, made)
    return list(found.values())


def layouts():
    """A `static_assert` of the size and the alignment of each of the prelude's types."""
    unit = _with_the_prelude(HEAD)
    named = [each for each in unit.tree.root.children if each.kind in ("StructDecl", "TypedefDecl")]
    types = {
        each.name: unit.types.of(each) for each in named if not each.name.startswith(_NOT_COMPARED)
    }
    return [
        f"static_assert(sizeof({name}) == {type.size} && alignof({name}) == {type.alignment});\n"
        for name, type in types.items()
        if type.is_complete
    ]


def source(entries):
    return HEAD + "".join(
        f'{each.definition}extern "C" __global__ void k{index}(const char *in, char *out) {{ '
        f"in += threadIdx.x * {ROW}; out += threadIdx.x * {ROW}; {each.body} }}\n"
        for index, each in enumerate(entries)
    )


def compiled(text, folder):
    """Whether to fuse is the compiler's choice, so it is told not to."""
    (folder / "k.cu").write_text(text)
    flags = ["-arch=sm_90", "-ptx", "-w", "-fmad=false", "--expt-relaxed-constexpr"]
    done = subprocess.run(
        [program("nvcc"), *flags, "k.cu"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return ptx.Module((folder / "k.ptx").read_text())


def imported(text):
    options = ReadOptions(block=(THREADS, 1, 1))
    return formats.read(Source("k.cu", text), None, options, lambda note: pytest.fail(str(note)))


def by_name(module):
    return {kernel.sym_name.data: kernel for kernel in kernels(module)}


_FLOATS = [math.nan, math.inf, 0.0, 1.0, 0.5, 2.5, 300.0, 1e-30, 0.3, 1.5, 88.5, 1e-5, 27.0]
_FLOATS += [2.0**31, 2.0**32, 2.0**63, 2.0**64, 2.0**127, 1e300, 70000.0, 1000.0]
_FLOATS += [1 + 2.0**-11 + 2.0**-30, 2.0**22 + 0.5]
_INTEGERS = [0, 1, 2, 31, 32, 33, 255, 2000, 0x807F_FF01, 0x89AB, 2**24 + 1, 2**24 + 2**16 + 1]
_INTEGERS += [2**31, 2**53 + 1, 2**63, 2**62 + 2**54 + 1]


@cache
def edges(type):
    if type not in ptx.FORMATS:
        signed = (ptx.encode(x * sign, type) for x in _INTEGERS for sign in (1, -1))
        return list(dict.fromkeys(signed))
    sizes = [ptx.encode(x, type) for x in _FLOATS] + [1, ptx.encode(math.inf, type) - 1]
    return list(dict.fromkeys(x | sign << ptx.width(type) - 1 for x in sizes for sign in (0, 1)))


def cases(entry, seed):
    """Each edge in each argument; then equal arguments, mixed edges, usual numbers and any bits."""
    chance, types = random.Random(f"{entry.call} {seed}"), [type for _, type in entry.inputs]
    columns = [chance.sample(each, len(each)) for each in map(edges, types)]
    longest = 0 if seed else max(map(len, columns), default=0)
    rows = [[each[i % len(each)] for each in columns] for i in range(longest)]
    while len(rows) < THREADS:
        same = {type: chance.choice(each) for type, each in zip(types, columns, strict=True)}
        rows.append([same[type] for type in types])
        rows.append([chance.choice(each) for each in columns])
        rows.append([ptx.encode(chance.gauss(0, 4), type) for type in types])
        rows.append([chance.getrandbits(ptx.width(type)) for type in types])
    return rows[:THREADS]


def _packed(entry, rows):
    offsets = [offset for offset, _ in entry.inputs]
    whole = (sum(bits << 8 * at for bits, at in zip(row, offsets, strict=True)) for row in rows)
    return b"".join(each.to_bytes(ROW, "little") for each in whole)


def _unpacked(entry, data):
    rows = (int.from_bytes(data[at : at + ROW], "little") for at in range(0, len(data), ROW))
    return [[(row >> 8 * at) % (1 << ptx.width(t)) for at, t in entry.outputs] for row in rows]


def from_ptx(module, name, data):
    given, taken = module.address("in"), module.address("out")
    for start in (given, taken):
        module.write(start, int.from_bytes(data, "little"), len(data))
    module.run(name, THREADS, given, taken)
    return module.read(taken, len(data)).to_bytes(len(data), "little")


def from_interpreter(kernel, data):
    buffers = {
        each.label.data: np.frombuffer(data, storage_dtype(each.buffer.element)).copy()
        for each in kernel.bindings
        if each.is_external
    }
    result = run(kernel, Launch((1, 1, 1), {}, buffers), TARGETS["sm_90"], RunOptions())
    assert not result.findings, result.findings
    return result.outputs["out"].tobytes() if "out" in result.outputs else data


def last_places(entry, kernel):
    """How far apart the results may be. CUDA's library does not round these functions exactly."""
    if all(folds_exactly(op.name.removeprefix("vyre.")) for op in walk(kernel)):
        return int(entry.name in ("__fdividef", "hypotf", "hsqrt", "hrcp"))
    return 256 if entry.name in ("__expf", "__exp10f", "__powf") else 4


def _agree(ours, theirs, type, places):
    if type not in ptx.FORMATS:
        return ours == theirs
    x, y = ptx.decode(ours, type), ptx.decode(theirs, type)
    if math.isnan(x) or math.isnan(y):
        return math.isnan(x) and math.isnan(y)
    return abs(ours - theirs) <= (places if ptx.width(type) > 16 else min(places, 1))


def differences(entry, ours, theirs, places=0, seed=0):
    """Lines that say where two ways to run it, from bytes to bytes, disagree."""
    rows, types = cases(entry, seed), [type for _, type in entry.outputs]
    results = [_unpacked(entry, each(_packed(entry, rows))) for each in (ours, theirs)]

    def shown(row, scalars):
        return [ptx.decode(bits, type) for bits, (_, type) in zip(row, scalars, strict=True)]

    return [
        f"{entry.call} of {shown(row, entry.inputs)} is {shown(right, entry.outputs)}, "
        f"not {shown(got, entry.outputs)}"
        for row, got, right in zip(rows, *results, strict=True)
        if not all(map(_agree, got, right, types, itertools.repeat(places)))
    ]


_HINTS = ("nc", "ca", "cg", "cs", "cv", "lu", "wb", "wt")
_SCOPES = {"cta": "block", "sys": "system", "gl": "device"}


def marks_in_ptx(entry, function):
    """The hints and scopes, which no run on one block can show. nvcc adds `nc` where it can."""
    found = set()
    for name, *flags in (each.split(".") for each in function.opcodes):
        if name in ("ld", "st"):
            found |= {(name, each) for each in flags if each in _HINTS}
        elif name in ("atom", "membar"):
            found |= {(name, _SCOPES[each]) for each in flags if each in _SCOPES}
    return found if "__ldg" in entry.call else found - {("ld", "nc")}


def marks_in_ir(kernel):
    found = set()
    for op in walk(kernel):
        if isinstance(op, (ops.LoadOp, ops.StoreOp)):
            found.add(("ld" if op.direction == "load" else "st", op.hint))
        elif isinstance(op, (ops.AtomicOp, ops.AtomicCasOp, ops.FenceOp)):
            found.add(
                ("membar" if isinstance(op, ops.FenceOp) else "atom", ops.memory_scope_of(op))
            )
    return found - {("ld", None), ("st", None), ("atom", "device")}

"""Every op on every type, on edge values and random bits, against plain Python."""

from itertools import product
from random import Random

import numpy as np
import pytest

from helpers.drafts import FLOATS, edge_values
from helpers.running import run_text, wrapped
from oracles import reference_scalars as plain
from vyreir.dialect.keywords import Predicate
from vyreir.dialect.semantics import storage_dtype
from vyreir.dialect.signatures import ELEMENTWISE
from vyreir.dialect.types import SCALARS


def cases(type, arity):
    random, edges = Random(0), edge_values(type)
    rows = list(product(edges, repeat=arity))
    rows = random.sample(rows, min(len(rows), 1400))
    rows += [[random.getrandbits(plain.WIDTH[type]) for _ in range(arity)] for _ in range(60)]
    if type in FLOATS:
        ordinary = [[random.uniform(-4, 4) for _ in range(arity)] for _ in range(60)]
        rows += [[plain.encode(number, type) for number in row] for row in ordinary]
    return rows


def engine(op, type, result, rows, attributes=""):
    """The bits that `op`, which names its operands %x0, %x1 and %x2, gives for each row."""
    size = SCALARS[type].bytes
    columns = np.array(rows, f"u{size}").T.copy().view(storage_dtype(SCALARS[type]))
    lines = [f'%out = vyre.binding "out" slot 9 global write_only : memref<{len(rows)}x{result}>']
    lines.append("%i = vyre.global_id x")
    for n in range(len(columns)):
        lines.append(f'%in{n} = vyre.binding "in{n}" slot {n} global read_only : memref<?x{type}>')
        lines.append(f"%x{n} = vyre.load %in{n}[%i] : {type}")
    lines += [f"%r = vyre.{op}", f"vyre.store %r, %out[%i] : {result}"]
    text = wrapped("\n".join(lines), 64, len(rows) // 64 + 1, attributes)
    out = run_text(
        text, {f"in{n}": each for n, each in enumerate(columns)}, sanitize=False
    ).outputs["out"]
    return out.view(f"u{out.itemsize}").tolist()


def disagreements(rows, got, want, type, ulps=0):
    return [
        f"the bits {', '.join(map(hex, row))} give {ours:#x}, but the oracle says {theirs:#x}"
        for row, ours, theirs in zip(rows, got, want, strict=True)
        if abs(ours - theirs) > ulps
        and not (plain.is_nan(ours, type) and plain.is_nan(theirs, type))
    ][:5]


def elementwise(kind, type, rows, attributes=""):
    result = "i1" if ELEMENTWISE[kind].is_test else type
    operands = ", ".join(f"%x{n}" for n in range(len(rows[0])))
    return engine(f"{kind} {operands} : {type}", type, result, rows, attributes), result


def types_for(kind):
    return [name for name, type in SCALARS.items() if type.kind in ELEMENTWISE[kind].domain.kinds]


@pytest.mark.parametrize("kind", ELEMENTWISE)
def test_elementwise(kind):
    for type in types_for(kind):
        rows = cases(type, ELEMENTWISE[kind].arity)
        got, result = elementwise(kind, type, rows)
        want = [plain.elementwise(kind, type, *row) for row in rows]
        ulps = 4 if kind in plain.APPROXIMATE and type == "f64" else 0
        assert disagreements(rows, got, want, result, ulps) == [], type


@pytest.mark.parametrize("type", FLOATS)
def test_fma_rounds_once_where_the_sum_cancels(type):
    random = Random(1)
    pairs = [[plain.encode(random.uniform(1, 2), type) for _ in "ab"] for _ in range(300)]
    rows = [
        (a, b, plain.elementwise("neg", type, plain.elementwise("mul", type, a, b)))
        for a, b in pairs
    ]
    want = [plain.elementwise("fma", type, *row) for row in rows]
    assert any(want)
    assert elementwise("fma", type, rows)[0] == want


@pytest.mark.parametrize("kind", ["mul", "div", "min", "neg", "sqrt", "fma"])
@pytest.mark.parametrize("type", FLOATS)
def test_flushing_leaves_no_subnormal_and_one_nan(kind, type):
    rows = cases(type, ELEMENTWISE[kind].arity)[::3]
    flushed = [[plain.flush(bits, type) for bits in row] for row in rows]
    want = [plain.flush(plain.elementwise(kind, type, *row), type) for row in flushed]
    assert elementwise(kind, type, rows, "flush_subnormals")[0] == want


@pytest.mark.parametrize("type", SCALARS)
def test_comparisons(type):
    rows = cases(type, 2)
    for predicate in Predicate:
        got = engine(f"cmp {predicate}, %x0, %x1 : {type}", type, "i1", rows)
        assert got == [plain.compare(predicate, type, *row) for row in rows], predicate


@pytest.mark.parametrize("source", SCALARS)
def test_casts(source):
    # Just above a tie of a narrower float, where rounding twice goes wrong.
    ties = [2**top + 2 ** (top - places - 1) + 1 for top in (30, 50, 62) for places in (7, 10, 23)]
    rows = cases(source, 1) + [[plain.encode(sign * n, source)] for n in ties for sign in (1, -1)]
    for type in SCALARS:
        got = engine(f"cast %x0 : {source} to {type}", source, type, rows)
        want = [plain.cast(bits, source, type) for (bits,) in rows]
        assert disagreements(rows, got, want, type) == [], type


@pytest.mark.parametrize("type", FLOATS)
def test_a_bit_cast_keeps_a_signalling_nan(type):
    rows, bits = [[plain.infinity(type) | 1]], f"ui{plain.WIDTH[type]}"
    assert engine(f"bitcast %x0 : {type} to {bits}", type, bits, rows) == rows[0]
    assert engine(f"const {rows[0][0]:#x} : {type}", type, type, rows) == rows[0]


@pytest.mark.parametrize("type", FLOATS)
def test_a_cast_to_the_same_type_keeps_a_signalling_nan_as_its_folding_does(type):
    rows = [[plain.infinity(type) | 1]]
    assert engine(f"cast %x0 : {type} to {type}", type, type, rows) == rows[0]


@pytest.mark.parametrize(
    ("kind", "type", "numbers", "result"),
    [
        ("div", "ui32", (7, 0), 2**32 - 1),
        ("div", "si32", (7, 0), -1),
        ("div", "si8", (-128, -1), -128),
        ("div", "si32", (-7, 2), -3),
        ("rem", "si32", (-7, 2), -1),
        ("rem", "ui32", (7, 0), 0),
        ("shl", "ui32", (7, 33), 14),
        ("clz", "ui16", (0,), 16),
        ("round", "f32", (-2.5,), -3),
        ("add", "f16", (2048, 1), 2048),
    ],
)
def test_the_reference_gives_the_documented_answers(kind, type, numbers, result):
    bits = plain.elementwise(kind, type, *(plain.encode(number, type) for number in numbers))
    assert plain.decode(bits, type) == result

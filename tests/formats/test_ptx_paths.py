"""Random branches and loops: each lane's addresses must be those of a thread that is run alone."""

import operator
import random
from collections import Counter

import numpy as np

from helpers.audited import facts_of
from vyreir.diagnostics import Source, VyreError

REGISTERS = ("a", "b", "c")
ARITHMETIC = {"add.s32": operator.add, "sub.s32": operator.sub, "mul.lo.s32": operator.mul}
ARITHMETIC |= {"xor.b32": operator.xor, "mov.b32": lambda x, _: x}
START = """.version 8.0\n.target sm_80\n.address_size 64
.visible .entry k(.param .u32 size) .reqntid 32 { .reg .b32 a, b, c, t, n, at; .reg .pred q;
.shared .align 4 .b8 tile[1024];
mov.u32 t, %tid.x; ld.param.u32 n, [size]; mov.b32 a, t; mov.b32 b, 0; mov.b32 c, n;
"""
SIZE = 12


def program(chance):
    """A row is an op, a store or a branch. A branch back mostly tests what was just stepped."""
    rows, count = [], chance.randint(4, 12)
    while len(rows) < count:
        own, kind = chance.choice(REGISTERS), chance.choice("oossfbb")
        other = chance.choice([*REGISTERS, "t", "n", 0, 1, 3, 20, -2])
        test = chance.choice(("lt", "le", "gt", "ge", "ne", "eq")), chance.choice("ssu")
        if kind == "o":
            rows.append((chance.choice(list(ARITHMETIC)), own, chance.choice(REGISTERS), other))
        elif kind == "s":
            rows.append(("store", own))
        elif kind == "f":
            rows.append(("branch", *test, own, other, chance.randint(len(rows) + 1, count)))
        else:
            step = chance.choice((1, 1, 2, 5, "n", -1))
            rows.append(("sub.s32" if test[0][0] == "g" else "add.s32", own, own, step))
            rows.append(("branch", *test, own, other, chance.randrange(len(rows))))
    return [*rows, *(("store", each) for each in REGISTERS)]


def spelled(kind, *parts):
    if kind == "store":
        index = f"and.b32 at, {parts[0]}, 255; mad.lo.u32 at, at, 4, tile;"
        return f"{index} st.shared.u32 [at], t;"
    if kind == "branch":
        return "setp.{}.{}32 q, {}, {}; @q bra L{};".format(*parts)
    return f"{kind} {', '.join(map(str, parts[: 2 if kind == 'mov.b32' else 3]))};"


def stores_of(rows, lane):
    """None if it does not end soon."""
    held, at, stores = {"a": lane, "b": 0, "c": SIZE, "t": lane, "n": SIZE}, 0, []
    for _ in range(400):
        if at == len(rows):
            return stores
        (kind, *parts), at = rows[at], at + 1
        if kind == "store":
            stores.append((lane, held[parts[0]] % 256))
        elif kind == "branch":
            bias = (parts[1] == "s") << 31
            sides = ((held.get(each, each) + bias) % 2**32 for each in parts[2:4])
            at = parts[4] if getattr(operator, parts[0])(*sides) else at
        else:
            held[parts[0]] = ARITHMETIC[kind](*(held.get(e, e) for e in parts[1:])) % 2**32
    return None


def is_compared(seed):
    rows = program(random.Random(seed))
    expected = Counter()
    for lane in range(32):
        if (stores := stores_of(rows, lane)) is None:
            return False
        expected.update(stores)
    text = START + "".join(f"L{n}: {spelled(*row)}\n" for n, row in enumerate(rows)) + "}"
    try:
        sites = facts_of(Source("k.ptx", text), args={"0": str(SIZE)}).trace.sites.values()
    except VyreError as error:
        assert "a second way in" in error.diagnostics[0].message
        return False
    assert {site.certainty for site in sites} == {"exact"}, text
    lanes = (enumerate(np.resize(visit.indices, 32)) for site in sites for visit in site.visits)
    assert Counter(pair for each in lanes for pair in each if pair[1] >= 0) == expected, text
    return True


def test_lanes_store_where_threads_do():
    assert sum(map(is_compared, range(150))) > 50

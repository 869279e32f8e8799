"""The tables against published figures, and the fast cost functions against their plain twins."""

import ast
import json
import operator
import re
from collections import Counter

import numpy as np
import pytest

from helpers.support import (
    DATA,
    ROOT,
    command,
)
from vyreir.diagnostics import VyreError
from vyreir.execution.costs import Cost
from vyreir.hardware.requests import IDLE, bank_cost, distinct_addresses, sector_cost
from vyreir.hardware.targets import KIB, TARGETS, get_target

NVIDIA = [name for name in TARGETS if name.startswith("sm_")]
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.In: lambda one, all: one in all,
}


def evaluate(node, lane):
    match node:
        case ast.Name("lane"):
            return lane
        case ast.Constant(value):
            return IDLE if value is None else value
        case ast.Tuple(items):
            return [evaluate(item, lane) for item in items]
        case ast.IfExp(test, then, otherwise):
            return evaluate(then if evaluate(test, lane) else otherwise, lane)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return ARITHMETIC[type(op)](evaluate(left, lane), evaluate(right, lane))
    raise AssertionError(ast.dump(node))


def modelled(row, target):
    formula = ast.parse(row["lane_byte_address"], mode="eval").body
    addresses = np.array([[evaluate(formula, lane) for lane in range(target.lanes)]])
    if row["space"] == "global":
        return {"sectors": sector_cost(target, row["bytes_per_lane"], addresses).sectors[0]}
    if row["space"] == "constant":
        return {"wavefronts": distinct_addresses(addresses)[0]}
    return {"wavefronts": bank_cost(target, row["op"], row["bytes_per_lane"], addresses)[0][0]}


def test_all_72_published_figures_come_out():
    rows = json.loads((DATA / "published_costs.json").read_text())
    wrong = [
        (row["id"], name)
        for row in rows
        for name in (NVIDIA if row["target"] == "nvidia" else [row["target"]])
        if modelled(row, TARGETS[name]) != row["expected"]
    ]
    assert (len(rows), wrong) == (72, [])


def plain_groups(name, direction, width, addresses):
    """The lane groups and the bank count, written out from the sources and not from the tables."""
    lanes = len(addresses)

    def runs(size):
        return [range(start, start + size) for start in range(0, lanes, size)]

    def quads(*groups):
        halves = range(0, lanes, 32)
        return [[h + q + n for q in group for n in range(4)] for h in halves for group in groups]

    def pairs(partner):
        both = ((addresses[lane], addresses[lane ^ partner]) for lane in range(lanes))
        return all(a == b or IDLE in (a, b) for a, b in both)

    size = 128 // max(width, 4)
    if name == "gfx950" and (direction == "load" or width <= 4):
        return (quads((0, 12, 20, 24), (4, 8, 16, 28)) if width == 16 else runs(2 * size)), 64
    if direction == "load" and width == 16 and re.match("gfx(9|10|11)", name):
        return quads((0, 20), (4, 16), (8, 28), (12, 24)), 32
    doubles = name in NVIDIA and direction == "load" and width > 4 and (pairs(1) or pairs(2))
    return runs(2 * size if doubles else size), 32


def plain_wavefronts(name, direction, width, addresses):
    groups, banks = plain_groups(name, direction, width, addresses)
    total = 0
    for group in groups:
        starts = [addresses[lane] for lane in group if addresses[lane] != IDLE]
        words = [word for at in starts for word in range(at // 4, (at + width + 3) // 4)]
        served = words if direction == "atomic" else set(words)
        total += max(Counter(word % banks for word in served).values(), default=0)
    return total


def random_requests(lanes, width, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(0, 1 << random.integers(1, 10, (24, 1)), (24, lanes))
    rows[:4], rows[4:8] = rows[:4, np.arange(lanes) & ~1], rows[4:8, np.arange(lanes) & ~2]
    return np.where(random.random(rows.shape) < random.random((24, 1)) ** 3, IDLE, rows * width)


@pytest.mark.parametrize("name", TARGETS)
def test_costs_match_their_plain_twins(name):
    target = TARGETS[name]
    for width in (1, 2, 4, 8, 16):
        requests = random_requests(target.lanes, width, width)
        for direction in ("load", "store", "atomic"):
            plain = [plain_wavefronts(name, direction, width, row) for row in requests.tolist()]
            assert bank_cost(target, direction, width, requests).wavefronts.tolist() == plain
        size = 128 if name.startswith("gfx") else 32
        plain = [len({at // size for at in row if at != IDLE}) for row in requests.tolist()]
        assert sector_cost(target, width, requests).sectors.tolist() == plain


@pytest.mark.parametrize(
    ("name", "threads", "shared_bytes", "resident"),
    [
        ("sm_86", 256, 32 * KIB, 3),
        ("sm_86", 256, 33 * KIB, 2),
        ("sm_75", 32, 0, 16),
        ("sm_89", 32, 0, 24),
        ("sm_90", 1024, 0, 2),
        ("sm_90", 33, 0, 32),
        ("sm_80", 128, 40 * KIB, 4),
        ("sm_80", 128, 40 * KIB + 1, 3),
        ("gfx942", 256, 33 * KIB, 1),
        ("gfx950", 256, 33 * KIB, 4),
        ("sm_87", 64, 40 * KIB, 4),
        ("sm_88", 64, 0, 16),
        ("sm_103", 128, 56 * KIB, 4),
        ("sm_110a", 256, 0, 6),
        ("sm_121f", 32, 0, 24),
        ("gfx1100", 256, 32 * KIB, 4),
        ("gfx1201", 64, 0, 32),
        ("gfx1030", 32, 0, 64),
        ("gfx1100", 64, 4 * KIB + 1, 25),
        ("gfx942", 64, 0, 32),
        ("gfx906", 128, 0, 16),
        ("gfx906", 256, 0, 10),
        ("gfx908", 64, 0, 40),
        ("gfx950", 64, 32 * KIB, 4),
    ],
)
def test_occupancy(name, threads, shared_bytes, resident):
    assert TARGETS[name].resident_workgroups(threads, shared_bytes) == resident


def test_every_name_that_nvcc_takes_is_a_target_with_its_number(tmp_path):
    names = set(re.findall(r"'(sm_\d+[a-z]?)'", command("nvcc", "--help").stdout))
    assert {"sm_90", "sm_90a"} <= names <= set(TARGETS)
    (tmp_path / "empty.cu").touch()
    for name in names:
        steps = command("nvcc", f"-arch={name}", "-ptx", "--dryrun", "empty.cu", cwd=tmp_path)
        defined = dict(re.findall(r"-D__CUDA_ARCH(\w*)__=(\d+)", steps.stderr))
        suffix = "a" if "_SPECIFIC" in defined else "f" if "_FAMILY_SPECIFIC" in defined else ""
        assert (TARGETS[name].cuda_arch, TARGETS[name].cuda_suffix) == (int(defined[""]), suffix)
    assert {each.cuda_arch for each in TARGETS.values() if each.name not in NVIDIA} == {None}


@pytest.mark.parametrize(
    "name", [name for name in NVIDIA if name[-1].isdigit() and name != "sm_70"]
)
def test_ptxas_has_the_same_limits_for_an_sm(name, tmp_path):
    """It warns of a launch bound that no SM could meet."""
    target = TARGETS[name]
    most = {32: target.workgroups_per_sm, 256: target.threads_per_sm // 256}
    entries = "".join(
        f".entry {word}_{threads}() .maxntid {threads} .minnctapersm {count + more} {{ ret; }}\n"
        for threads, count in most.items()
        for word, more in (("fits", 0), ("over", 1))
    )
    (tmp_path / "k.ptx").write_text(f".version 9.0\n.target {name}\n.address_size 64\n{entries}")
    said = command("ptxas", f"-arch={name}", "k.ptx", cwd=tmp_path).stderr
    assert set(re.findall(r"(?:fits|over)_\d+", said)) == {"over_32", "over_256"}


def test_rules_with_no_source_are_marked():
    assert TARGETS["sm_80"].bank_rule("load", 16).confirmed
    assert TARGETS["gfx942"].bank_rule("store", 16).confirmed
    for name, direction, width in [
        *(("sm_90", "load", 8), ("sm_80", "store", 16), ("sm_80", "atomic", 4)),
        *(("gfx90a", "load", 4), ("gfx950", "store", 16), ("gfx1100", "store", 4)),
    ]:
        assert not TARGETS[name].bank_rule(direction, width).confirmed


def test_an_unknown_target_is_refused_with_advice():
    with pytest.raises(VyreError, match="did you mean 'gfx942'"):
        get_target("gfx942x")


def documented_groups(target, direction):
    rules = (target.bank_rule(direction, width) for width in (4, 8, 16))
    return ", ".join(f"{1 << len(rule.span)}{'' if rule.confirmed else '†'}" for rule in rules)


@pytest.mark.parametrize("name", [name for name in TARGETS if not TARGETS[name].cuda_suffix])
def test_the_manual_gives_the_lane_groups(name):
    target, page = TARGETS[name], (ROOT / "docs/cost-model.md").read_text("utf-8")
    [row] = re.findall(rf"(?m)^\| [^|]*`{name}`[^|]*\| (.*) \|$", page)
    groups = [documented_groups(target, direction) for direction in ("load", "store")]
    assert row.split(" | ") == [str(target.lanes), *groups]


def test_each_cost_meets_its_own_weight():
    assert Cost._fields == TARGETS["sm_90"].weights._fields


def test_the_manual_gives_the_weights():
    page = " ".join((ROOT / "docs/cost-model.md").read_text("utf-8").split())
    [weights] = {target.weights for target in TARGETS.values()}
    [one] = {weights.sectors, weights.wavefronts, weights.constant_addresses}
    assert f"each cost {one:g}, and a global request costs {weights.requests:g}." in page
    assert f"costs {weights.barriers:g} and an added instruction {weights.instructions:g}." in page

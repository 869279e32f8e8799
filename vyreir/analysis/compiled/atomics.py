"""
What a compiler makes of an atomic. In global memory it only joins the halves of a pair.

In shared memory, see `Habit.ELECT`, `COUNT_LANES` and `SPIN`. A spin counts as one load and one
compare-and-swap at which lanes take turns, which is the least that it can cost.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from itertools import pairwise

from vyreir.dialect import ops
from vyreir.dialect.keywords import AtomicKind, Space
from vyreir.execution.sites import Site
from vyreir.hardware.requests import IDLE
from vyreir.hardware.targets import Habit

_COMBINED = (AtomicKind.MIN, AtomicKind.MAX, AtomicKind.AND, AtomicKind.OR, AtomicKind.XOR)


class Lowering(Enum):
    AS_WRITTEN = auto()
    ONE_LANE = auto()
    COUNTED = auto()
    """Lanes on one word share it, as those of a store do."""
    SPIN = auto()
    """A load, and a compare-and-swap at which lanes take turns."""


def lowering_of(access: ops.Access, varies: bool, habits: frozenset[Habit]) -> Lowering:
    """`varies` says whether the address may differ among the threads of a workgroup."""
    op, type = access.op, access.value_type
    if not isinstance(op, ops.AtomicOp) or access.binding.memory_space != Space.SHARED:
        return Lowering.AS_WRITTEN
    kind, is_used = op.kind.data, op.result.first_use is not None
    if type.is_float or type.bytes != 4:
        spins = Habit.SPIN in habits and kind != AtomicKind.EXCHANGE
        return Lowering.SPIN if spins else Lowering.AS_WRITTEN
    adds = kind == AtomicKind.ADD
    if Habit.ELECT in habits and not varies and (adds or (kind in _COMBINED and not is_used)):
        return Lowering.ONE_LANE
    counts = adds and not is_used and ops.constant_of(op.value) == 1
    return Lowering.COUNTED if counts and Habit.COUNT_LANES in habits else Lowering.AS_WRITTEN


def halves(sites: Iterable[Site]) -> dict[ops.Access, ops.Access]:
    """
    The first half of each atomic on a `__half2` or the like, by its second. The dialect has an op
    for each half, at one place in the source, where the machine has one instruction.
    """
    narrow = (e for e in sites if isinstance(e.op, ops.AtomicOp) and e.access.value_type.bytes == 2)
    return {high.access: low.access for low, high in pairwise(narrow) if _are_halves(low, high)}


def _are_halves(low: Site, high: Site) -> bool:
    if low.op.location != high.op.location or low.access.binding is not high.access.binding:
        return False
    return len(low.visits) == len(high.visits) and all(
        ((a.indices == IDLE) | ((a.indices % 2 == 0) & (a.indices + 1 == b.indices))).all()
        for a, b in zip(low.visits, high.visits, strict=True)
    )

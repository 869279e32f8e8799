"""
What warps' requests cost.

Each function takes a matrix of byte addresses with a row for each request, a column for each
lane and `IDLE` for a lane that takes no part, and gives one figure for each row.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vyreir.hardware.targets import BankRule, Cache, Direction, Served, Target

Ints = NDArray[np.int64]

IDLE = -1
WORD_BYTES = 4
COPY_BYTES, COPY_GROUP = 16, 8
"""The only size of asynchronous copy that was measured, and the lanes that it serves together."""
_HASH_FACTOR = 0x5851F42D4C957F2D
LINE_BYTES = 128


class BankCost(NamedTuple):
    wavefronts: Ints
    ideal: Ints
    """One wavefront for each group that has an active lane."""
    ways: Ints
    """Of the worst group."""


def in_bytes(indices: Ints, element_bytes: int) -> Ints:
    """An idle lane stays idle."""
    return np.maximum(indices * element_bytes, IDLE)


def bank_cost(target: Target, direction: Served, bytes_per_lane: int, addresses: Ints) -> BankCost:
    """
    Shared memory serves a request one group of lanes at a time, each in as many wavefronts as
    its busiest bank has distinct words.

    >>> from vyreir.hardware.targets import TARGETS
    >>> strides = np.array([[0], [1], [2], [32], [33]])
    >>> bank_cost(TARGETS["sm_90"], "load", 4, np.arange(32) * strides * 4).wavefronts.tolist()
    [1, 1, 2, 32, 1]
    """
    rule = target.bank_rule(direction, bytes_per_lane)
    cost = BankCost(*np.zeros((3, len(addresses)), np.int64))
    for rows, lanes in lane_groups(rule, addresses):
        groups = addresses[rows][:, lanes].reshape(-1, lanes.shape[1])
        ways = group_ways(groups, bytes_per_lane, rule.banks, direction != Direction.ATOMIC)
        ways = ways.reshape(-1, len(lanes))
        cost.wavefronts[rows] = ways.sum(axis=1)
        cost.ideal[rows] = np.count_nonzero(ways, axis=1)
        cost.ways[rows] = ways.max(axis=1)
    return cost


def lane_groups(rule: BankRule, addresses: Ints) -> Iterator[tuple[NDArray[np.bool_], Ints]]:
    """Each way in which requests are split: which rows are, and the lanes of each group."""
    lanes = addresses.shape[1]
    paired = np.zeros(len(addresses), np.bool_)
    for partner in (1, 2) if rule.pairs else ():
        theirs = addresses[:, np.arange(lanes) ^ partner]
        paired |= ((addresses == theirs) | (addresses == IDLE) | (theirs == IDLE)).all(axis=1)
    if not paired.all():
        yield ~paired, _groups(rule.span, lanes)
    if paired.any():
        yield paired, _groups((*rule.span, 2 * rule.span[-1]), lanes)


@cache
def _groups(span: tuple[int, ...], lanes: int) -> Ints:
    first = {0}
    for step in span:
        first |= {lane ^ step for lane in first}
    return np.array(
        sorted({tuple(sorted(lane ^ shift for lane in first)) for shift in range(lanes)})
    )


def bank_columns(bytes_per_lane: int, banks: int) -> tuple[int, int]:
    """
    A wide access takes neighbouring banks together, so they count as one wider column.
    Gives the bytes in a column, and the number of columns.
    """
    unit = max(bytes_per_lane, WORD_BYTES)
    return unit, max(banks * WORD_BYTES // unit, 1)


def group_ways(groups: Ints, bytes_per_lane: int, banks: int, broadcast: bool = True) -> Ints:
    """The wavefronts of each row, as one group. Atomics have no `broadcast`: lanes take turns."""
    unit, columns = bank_columns(bytes_per_lane, banks)
    units = groups >> unit.bit_length() - 1
    if broadcast:
        units.sort(axis=1)
        counted = _first_of_each(units)
    else:
        counted = units != IDLE
    column = units & columns - 1 if columns.bit_count() == 1 else units % columns
    column += np.arange(len(groups))[:, None] * columns
    load = np.bincount(column[counted], minlength=len(groups) * columns)
    ways: Ints = load.reshape(-1, columns).max(axis=1, initial=0)
    return ways


def source_lines(addresses: Ints) -> Ints:
    """
    For each lane of a copy, the first lane of its group that reads the same line of global memory.
    A lane that reads nothing goes with the first that does.

    >>> source_lines(np.array([[0, 16, 4096, 4112, IDLE, 32, 128, 144]])).tolist()
    [[0, 0, 2, 2, 0, 0, 6, 6]]
    """
    lines = addresses.reshape(-1, COPY_GROUP) // LINE_BYTES
    first = np.take_along_axis(lines, (lines != IDLE).argmax(axis=1)[:, None], axis=1)
    lines = np.where(lines == IDLE, first, lines)
    found: Ints = (lines[:, :, None] == lines[:, None, :]).argmax(axis=2)
    return found.reshape(addresses.shape)


def line_pairs(groups: Ints, sources: Ints) -> Ints:
    """The distinct pairs of a global and a shared line in each row, which is one group."""
    return distinct_addresses(np.where(groups == IDLE, IDLE, line_pair(groups, sources)))


def line_pair(addresses: Ints, sources: Ints) -> Ints:
    """A number that two lanes of a group have in common if one wavefront serves both."""
    return addresses // LINE_BYTES * COPY_GROUP + sources


def fewest_pairs(groups: Ints, sources: Ints) -> Ints:
    """Under any layout of the destination: one for each line that is read."""
    return line_pairs(np.minimum(groups, 0), sources)


def copy_cost(addresses: Ints, sources: Ints) -> BankCost:
    """
    A lower bound for an asynchronous copy of 16 bytes, whose `source_lines` are given. It is never
    below the cost of a store, since words of one bank lie in different lines.

    >>> lanes = np.arange(32)[None]
    >>> rows_of_64 = source_lines(lanes // 4 * 8192 + lanes % 4 * 16)
    >>> copy_cost(lanes * 16, rows_of_64).wavefronts.tolist()
    [8]
    """
    ways = line_pairs(addresses.reshape(-1, COPY_GROUP), sources.reshape(-1, COPY_GROUP))
    ways = ways.reshape(-1, addresses.shape[1] // COPY_GROUP)
    return BankCost(ways.sum(axis=1), np.count_nonzero(ways, axis=1), ways.max(axis=1))


class SectorCost(NamedTuple):
    sectors: Ints
    ideal: Ints
    """The sectors that the same distinct bytes would fill if they were packed and aligned."""


def sector_cost(target: Target, bytes_per_lane: int, addresses: Ints) -> SectorCost:
    """
    >>> from vyreir.hardware.targets import TARGETS
    >>> aligned, shifted, strided = np.arange(32) * 4, np.arange(32) * 4 + 4, np.arange(32) * 128
    >>> sector_cost(TARGETS["sm_90"], 4, np.array([aligned, shifted, strided])).sectors.tolist()
    [4, 5, 32]
    """
    ordered = np.sort(addresses, axis=1)
    wanted = _first_of_each(ordered).sum(axis=1) * bytes_per_lane
    sectors = _first_of_each(ordered // target.sector_bytes).sum(axis=1)
    return SectorCost(sectors, -(-wanted // target.sector_bytes))


def hit_cycles(cache: Cache, bytes_per_lane: int, addresses: Ints) -> NDArray[np.float64]:
    """
    A global load that hits waits for its data, which has banks as shared memory does, and for the
    tags of its lines. The two overlap, so the slower counts. That fits what gpu-benches measured
    on an A100, an H200 and an RX 6900 XT, but an MI210 only at unit stride.

    >>> strides = np.array([[0], [1], [3], [8], [32], [33]])
    >>> hit_cycles(Cache(), 4, np.arange(32) * strides * 4).tolist()
    [1.0, 1.0, 1.25, 8.0, 32.0, 8.5]
    """
    group = LINE_BYTES // max(bytes_per_lane, WORD_BYTES)
    ways = group_ways(addresses.reshape(-1, group), bytes_per_lane, LINE_BYTES // WORD_BYTES)
    data = ways.reshape(-1, addresses.shape[1] // group).sum(axis=1)
    # Lines seldom fall evenly into the cycles, which wastes half of one.
    tags = distinct_addresses(addresses // LINE_BYTES) / cache.lines_per_cycle + 0.5
    return np.where(data, np.maximum(data * (LINE_BYTES / cache.bytes_per_cycle), tags), 0.0)


def distinct_addresses(addresses: Ints) -> Ints:
    """Constant memory serves one distinct address at a time."""
    counts: Ints = _first_of_each(np.sort(addresses, axis=1)).sum(axis=1)
    return counts


def _first_of_each(ordered: Ints) -> NDArray[np.bool_]:
    first: NDArray[np.bool_] = ordered != IDLE
    first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return first


def distinct_rows(rows: Ints, weights: NDArray[np.float64]) -> tuple[Ints, NDArray[np.float64]]:
    """Each row once, in order of first appearance, with the weights of its copies summed."""
    if len(rows) < 2:
        return rows, weights
    if rows[0].tobytes() == rows[-1].tobytes() and (rows == rows[0]).all():
        return rows[:1].copy(), weights.cumsum()[-1:].copy()
    # A hash sorts many times faster than its row. A row that only shares one stays apart.
    hashes = rows @ np.cumprod(np.full(rows.shape[1], _HASH_FACTOR))
    _, first, copies = np.unique(hashes, return_index=True, return_inverse=True)
    own = np.arange(len(rows))
    homes = first[copies]
    if not (same := rows == rows[homes]).all():
        homes = np.where(same.all(axis=1), homes, own)
    kept = homes == own
    return rows[kept], np.bincount(homes, weights, len(rows)).astype(np.float64)[kept]

"""Which lanes of one request shared memory serves in each turn. `requests` only counts them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vyreir.hardware.requests import IDLE, WORD_BYTES, bank_columns, lane_groups, line_pair
from vyreir.hardware.targets import Direction, Served, Target

Addresses = tuple[int | None, ...]
"""One request: each lane's byte address, or None if it is idle."""


class Group(NamedTuple):
    """Lanes that shared memory serves together."""

    lanes: list[int]
    queues: dict[int, list[list[int]]]
    """By bank, the turns that it takes, each with the lanes that it serves."""

    @property
    def ways(self) -> int:
        return max(map(len, self.queues.values()))


def bank_groups(
    target: Target, direction: Served, width: int, request: Addresses, sources: Sequence[int] = ()
) -> Iterator[Group]:
    """
    How one request is served. A wide access is listed under the first of its banks. A copy with
    `sources` takes its turns for all the banks together, and is listed under bank 0.

    >>> from vyreir.hardware.targets import TARGETS
    >>> request = (0, 128, 0, 4) + (None,) * 28
    >>> next(bank_groups(TARGETS["sm_90"], "load", 4, request)).queues
    {0: [[0, 2], [1]], 1: [[3]]}
    """
    rule = target.bank_rule(direction, width)
    unit, columns = bank_columns(width, rule.banks)
    row = np.array([[IDLE if at is None else at for at in request]])
    _, groups = next(lane_groups(rule, row))
    for lanes in groups.tolist():
        turns: dict[int, dict[int, list[int]]] = {}
        for lane in lanes:
            if (address := request[lane]) is not None:
                bank = address // unit % columns * unit // WORD_BYTES
                turn = lane if direction == Direction.ATOMIC else address // unit
                if sources:
                    bank, turn = 0, int(line_pair(row[0], np.array(sources))[lane])
                turns.setdefault(bank, {}).setdefault(turn, []).append(lane)
        if turns:
            yield Group(lanes, {bank: list(turns[bank].values()) for bank in sorted(turns)})

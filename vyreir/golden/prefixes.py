"""Chooses, for each section, the prefixes under which every run checks it exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from vyreir.diagnostics import VyreError
from vyreir.dialect.collecting import connected, grouped
from vyreir.golden.sections import END, Check, Key, Sections
from vyreir.golden.suite import Run

_OWN_PREFIX = "give each its own prefix too, as in --check-prefixes=CHECK,PAD"


class Block(NamedTuple):
    key: Key
    prefix: str
    checks: list[Check]


def assign(runs: Sequence[Run], outputs: Sequence[Sections]) -> Iterator[list[Block]]:
    """For each group of runs that share prefixes, the blocks in the order that they must have."""
    readers = grouped((prefix, n) for n, run in enumerate(runs) for prefix in run.prefixes)
    for group in connected({number: set(run.prefixes) for number, run in enumerate(runs)}):
        # What the most runs share is tried first.
        ranked = sorted(
            (prefix for prefix in readers if readers[prefix][0] in group),
            key=lambda prefix: -len(readers[prefix]),
        )
        blocks = []
        for key in _merged_order([outputs[number] for number in group], runs[group[-1]]):
            left = {number for number in group if key in outputs[number]}
            for prefix in ranked:
                first, *others = (outputs[number].get(key) for number in readers[prefix])
                if first and left >= set(readers[prefix]) and all(o == first for o in others):
                    blocks.append(Block(key, prefix, first))
                    left -= set(readers[prefix])
            if left and key != END:
                what = f" for '{key.name}'" if key.name else ""
                message = f"RUN lines that share a prefix print different text{what}"
                raise VyreError.at(runs[max(left)].at, message, _OWN_PREFIX)
        # LLVM's FileCheck refuses a prefix that has no check.
        used = {block.prefix for block in blocks}
        idle = [
            Block(END, prefix, [Check("", "{{.*}}")])
            for prefix in ranked
            if prefix not in used
            if any("allow-unused-prefixes" not in runs[n].flags for n in readers[prefix])
        ]
        body = [block for block in blocks if block.key != END]
        yield body + idle + blocks[len(body) :]


def _merged_order(outputs: Sequence[Sections], last: Run) -> list[Key]:
    order: TopologicalSorter[Key] = TopologicalSorter()
    for output in outputs:
        for earlier, later in pairwise(dict.fromkeys([*output, END])):
            order.add(later, earlier)
    order.add(END)
    try:
        return list(order.static_order())
    except CycleError:
        message = "RUN lines that share a prefix print their kernels in different orders"
        raise VyreError.at(last.at, message, "give them no prefix in common") from None

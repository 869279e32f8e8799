"""Vector packing: chains of loads from neighbouring elements, which one wide load might replace."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.proofs.forms import base_and_offset
from vyreir.analysis.sites import (
    Candidate,
    Plan,
    candidate_fields,
    op_indices,
    repeated_loads,
    slot_of,
)
from vyreir.dialect import ops
from vyreir.dialect.types import MAX_VECTOR_BYTES

_WIDEST_PACK = 4
_NO_PLAN = "no two of these loads form an aligned vector"


@dataclass(frozen=True, kw_only=True)
class Chain(Candidate):
    """Loads in one block, from one base at offsets that rise by one element."""

    slot: int
    op_indices: tuple[int, ...]
    start_index: int
    """The first offset."""
    pack_width: int


@dataclass(frozen=True, kw_only=True)
class VecPackReport:
    """Every chain, by slot and first offset, whether or not `vec-pack` would merge it."""

    chains: tuple[Chain, ...]
    total_ops_eliminated: int
    """If each chain became one load."""


def analyze_vec_pack(facts: KernelFacts, plans: Sequence[Plan] | None = None) -> VecPackReport:
    """`plans` are those of `plan_packs`, for a caller that has them already."""
    numbers = op_indices(facts.kernel)
    runs = list(_runs(facts))
    if plans is None and runs:
        from vyreir.analysis.plans.packs import plan_packs

        plans = plan_packs(facts)
    plans_of: dict[Operation, list[Plan]] = {}
    for plan in plans or ():
        for op in plan.accesses:
            plans_of.setdefault(op, []).append(plan)
    chains = []
    for start, loads in runs:
        first = loads[0]
        concerned = (plan for load in loads for plan in plans_of.get(load, ()))
        chains.append(
            Chain(
                **candidate_fields(first.binding, first, concerned, _NO_PLAN),
                slot=slot_of(first.binding),
                op_indices=tuple(numbers[load] for load in loads),
                start_index=start,
                pack_width=min(len(loads), _WIDEST_PACK),
            )
        )
    chains.sort(key=lambda chain: (chain.slot, chain.start_index, chain.op_indices))
    saved = sum(len(chain.op_indices) - 1 for chain in chains)
    return VecPackReport(chains=tuple(chains), total_ops_eliminated=saved)


def _runs(facts: KernelFacts) -> Iterator[tuple[int, list[ops.LoadOp]]]:
    """Each longest run of two or more loads, with its first offset."""
    alike: dict[Hashable, list[ops.LoadOp]] = {}
    for loads in repeated_loads(facts.kernel).values():
        for op in loads:
            if op.value_type.bytes < MAX_VECTOR_BYTES:
                alike.setdefault((op.parent, op.binding, op.value_type), []).append(op)
    groups: dict[Hashable, list[tuple[int, ops.LoadOp]]] = {}
    for key, loads in alike.items():
        for op in loads if len(loads) > 1 else ():
            base, offset = base_and_offset(facts.forms.of(op.index))
            groups.setdefault((key, base), []).append((offset, op))
    for group in groups.values():
        runs: list[tuple[int, list[ops.LoadOp]]] = []
        following = None
        for offset, load in sorted(group, key=lambda entry: entry[0]):
            if offset != following:
                runs.append((offset, []))
            runs[-1][1].append(load)
            following = offset + load.span
        yield from (run for run in runs if len(run[1]) > 1)

"""What the report of any access holds, whichever analysis made it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
from xdsl.ir import Operation

from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.diagnostics import Location
from vyreir.dialect import ops
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.navigation import location_of, walk
from vyreir.execution.costs import byte_addresses
from vyreir.execution.sites import Certainty, Requests, Site
from vyreir.hardware.requests import IDLE, Ints
from vyreir.hardware.targets import Served
from vyreir.hardware.turns import Addresses

Severity = Literal["note", "mild", "severe", "critical"]
SEVERITIES: tuple[Severity, ...] = ("note", "mild", "severe", "critical")

Instruction = Literal["load", "store", "atomic", "ldmatrix", "stmatrix", "wmma", "async_copy"]


def severity_of(factor: float) -> Severity:
    """
    Of an access that costs `factor` times what it might.

    >>> [severity_of(ways) for ways in (2, 4, 5, 15, 16)]
    ['mild', 'mild', 'severe', 'severe', 'critical']
    """
    return "critical" if factor >= 16 else "severe" if factor >= 5 else "mild"


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """The counts of an access after what the target's compiler is known to do."""

    requests: int


@dataclass(frozen=True, kw_only=True)
class Emitted:
    """The most wasteful kind of instruction that the compiler makes of an access."""

    bytes_per_lane: int
    example: Addresses


@dataclass(frozen=True, kw_only=True)
class SiteReport:
    """One load, store or atomic, as written. Its counts are totals over the launch."""

    op_index: int
    kind: Literal["Load", "Store", "Atomic"]
    instruction: Instruction | None = None
    binding_slot: int
    binding: str
    space: Literal[Space.GLOBAL, Space.SHARED, Space.CONSTANT]
    bytes_per_lane: int
    location: Location | None
    requests: int
    certainty: Certainty
    addresses: Literal["known", "shifted", "unknown"]
    depends_on: str | None
    """The loaded data or the parameter that makes it `data_dependent`."""
    example: Addresses
    """Its worst request. Empty if it makes none, or if the addresses are unknown."""
    compiled: Compiled | None = None
    emitted: Emitted | None = None
    """None if the compiler leaves the access as it is."""
    merged_into: int | None = None
    """The `op_index` of the access whose instructions do its work, and bear its cost."""

    @cached_property
    def as_compiled(self) -> Self:
        """The same site, with each field as it is after the compiler."""
        if self.compiled is None or self.emitted is None:
            return self
        return replace(self, **vars(self.compiled), **vars(self.emitted))

    @property
    def direction(self) -> Served:
        return Direction(self.kind.lower())

    @property
    def is_unknown(self) -> bool:
        """Nothing is known of its addresses, so its costs are only the ideal."""
        return self.addresses == "unknown"


def slot_of(binding: ops.BindingOp) -> int:
    return int(binding.slot.value.data)


def site_fields(compiled: CompiledSite, facts: KernelFacts) -> dict[str, Any]:
    """The fields of a `SiteReport` that are found alike in every memory space."""
    site, leader = compiled.written, compiled.merged_into
    access = site.access
    return {
        "op_index": facts.index_of(access),
        "kind": access.direction.title(),
        "instruction": str(access.instruction),
        "binding_slot": slot_of(access.binding),
        "binding": access.binding.label.data,
        "space": access.binding.memory_space,
        "location": location_of(access.op),
        "requests": site.counts.requests,
        "certainty": site.certainty,
        "addresses": site.addresses,
        "depends_on": None if site.cause is None else _describe_cause(site.cause),
        "merged_into": None if leader is None else facts.op_indices[leader.op],
    }


def written_part(site: Site) -> Part:
    return CompiledSite(site).parts[0]


def worst_part(compiled: CompiledSite) -> Part:
    """Of an access that becomes no instruction, it has no requests."""

    def waste(part: Part) -> tuple[int, int, int]:
        cost = compiled.counts_of(part)
        above = cost.wavefronts - cost.ideal_wavefronts + cost.sectors - cost.ideal_sectors
        return cost.ways, above, cost.requests

    if parts := compiled.parts:
        return max(parts, key=waste) if parts[1:] else parts[0]
    part = written_part(compiled.written)
    return part._replace(requests=Requests(*(each[:0] for each in part.requests)))


def lane_addresses(access: ops.Access, indices: Ints | None) -> Addresses:
    if indices is None:
        return ()
    return _with_gaps(*byte_addresses(access, indices).tolist())


@lru_cache(maxsize=1024)
def _with_gaps(*addresses: int) -> Addresses:
    """Sites with equal addresses share them, since they are the largest part of a report."""
    return tuple(None if at == IDLE else at for at in addresses)


def worst_request(site: Site, part: Part, waste: Ints | None = None) -> Ints | None:
    """The request that wastes most, and among equals the first that has most lanes."""
    rows = part.requests.indices
    if site.addresses == "unknown" or not len(rows):
        return None
    score = (rows != IDLE).sum(axis=1)
    if waste is not None:
        score = score + waste * (rows.shape[1] + 1)
    row: Ints = rows[int(np.argmax(score))]
    return row


def is_broadcast(rows: Ints) -> bool:
    """Whether each request names one address, and some request names it from several lanes."""
    idle = rows == IDLE
    agree = (rows == rows.max(axis=1, keepdims=True)) | idle
    return bool(agree.all() and ((~idle).sum(axis=1) > 1).any())


def _describe_cause(cause: Operation) -> str:
    if isinstance(cause, ops.ParamOp):
        return f"the parameter '{cause.label.data}'"
    if isinstance(cause, ops.LengthOp):
        return f"the length of '{cause.binding.label.data}'"
    for access in ops.memory_accesses(cause):
        return f"data loaded from '{access.binding.label.data}'"
    if isinstance(cause, ops.OpaqueOp):
        return f"what '{cause.source_name.data}' gives"
    if isinstance(cause, ops.SubgroupOp):
        return "what lanes in another branch pass it"
    return "loaded data"


def repeated_loads(kernel: ops.KernelOp) -> dict[ops.BindingOp, list[ops.LoadOp]]:
    """The global bindings that two or more ops load from, by slot. Volatile loads aside."""
    plain = (op for op in walk(kernel) if isinstance(op, ops.LoadOp) and not op.is_volatile)
    loads = grouped((op.binding, op) for op in plain if op.binding.memory_space == Space.GLOBAL)
    return {each: loads[each] for each in sorted(loads, key=slot_of) if len(loads[each]) > 1}

"""From the indices of an access to what a profiler would count."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import NamedTuple

import numpy as np

from vyreir.dialect.arithmetic import Array
from vyreir.dialect.fragments import WARP, Spread
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.ops import Access
from vyreir.hardware.requests import (
    IDLE,
    BankCost,
    Ints,
    bank_cost,
    copy_cost,
    distinct_addresses,
    in_bytes,
    sector_cost,
)
from vyreir.hardware.targets import Collective, Served, Target

# Past the end of any buffer, and still safe to multiply by a size.
_FAR = 1 << 48


@dataclass(frozen=True)
class Counts:
    """For constant memory, a wavefront is one distinct address."""

    requests: int = 0
    wavefronts: int = 0
    ideal_wavefronts: int = 0
    sectors: int = 0
    ideal_sectors: int = 0
    ways: int = 0
    """Of the worst shared request; the others are sums."""

    def __add__(self, other: Counts) -> Counts:
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return Counts(**sums | {"ways": max(self.ways, other.ways)})


def widened(index: Array) -> Ints:
    """An index of any type as int64. What is out of every buffer's range stays so."""
    if index.itemsize == 8 and index.view(np.uint64).max(initial=0) > _FAR:
        index = np.clip(index, -_FAR if index.dtype.kind == "i" else 0, _FAR)
    return index.astype(np.int64)


def row_major(subscripts: Sequence[Array], access: Access) -> Ints:
    """The offset that the subscripts mean, which never wraps, as `widened` gives it."""
    if len(subscripts) == 1:
        return widened(subscripts[0])
    terms = list(zip(subscripts, access.binding.buffer.strides, strict=True))
    most = sum(max(-int(each.min()), int(each.max())) * stride for each, stride in terms)
    exact = np.int64 if most <= _FAR else object
    offset = np.asarray(sum(each.astype(exact) * stride for each, stride in terms))
    return offset if most <= _FAR else np.clip(offset, -_FAR, _FAR).astype(np.int64)


def lane_shifts(access: Access, lanes: Array, stride: Array | int) -> Iterator[tuple[Ints, Array]]:
    """For each request of a `spread`, what each lane adds to its offset, and if it takes part."""
    assert access.spread is not None
    lanes, size = lanes % WARP, access.binding.buffer.element.bytes
    takes_part, pitch = lanes < len(access.spread.requests[0]), widened(np.asarray(stride))
    for rows, offsets in _table(access.spread):
        yield rows[lanes] * pitch + offsets[lanes] // size, takes_part


@cache
def _table(spread: Spread) -> Ints:
    """By request, then rows or bytes, then lane."""
    places = np.array(spread.requests, np.int64).swapaxes(1, 2)
    return np.pad(places, ((0, 0), (0, 0), (0, WARP - places.shape[2])))


def in_range_or_idle(index: Ints, mask: Array, length: int | None) -> Ints:
    """Out-of-range lanes cost nothing, so they count as idle."""
    inside = index >= 0 if length is None else index.view(np.uint64) < length
    taken = inside & mask
    return index if taken.shape == index.shape and taken.all() else np.where(taken, index, IDLE)


def byte_addresses(access: Access, indices: Ints) -> Ints:
    return in_bytes(indices, access.binding.buffer.element.bytes)


def served_as(access: Access, direction: Direction | None = None) -> Served:
    """`direction` is that of the instruction that it becomes, if not its own."""
    is_matrix = access.spread is not None and access.spread.is_matrix
    return Collective.MATRIX if is_matrix else direction or access.direction


def shared_cost(
    target: Target, served: Served, size: int, addresses: Ints, sources: Ints | None
) -> BankCost:
    if sources is None:
        return bank_cost(target, served, size, addresses)
    return copy_cost(addresses, sources)


def count(
    target: Target,
    access: Access,
    indices: Ints,
    weights: Array,
    space: Space | None = None,
    size: int | None = None,
    sources: Ints | None = None,
) -> Counts:
    """
    `indices` has a row for each request, which stands for `weights` of them. A plan may ask what
    the access would cost in another `space`, or if each lane moved `size` bytes.
    With its `source_lines`, a copy is counted by line pairs.
    """

    def summed(per_request: Array) -> int:
        return round(float((per_request * weights).sum()))

    addresses, size = byte_addresses(access, indices), size or access.value_type.bytes
    requests = summed((indices != IDLE).any(axis=1))
    space = space or access.binding.memory_space
    if space == Space.SHARED:
        wavefronts, ideal, ways = shared_cost(target, served_as(access), size, addresses, sources)
        return Counts(requests, summed(wavefronts), summed(ideal), ways=int(ways.max(initial=0)))
    if space == Space.CONSTANT:
        return Counts(requests, summed(distinct_addresses(addresses)), requests)
    sectors, ideal = sector_cost(target, size, addresses)
    return Counts(requests, sectors=summed(sectors), ideal_sectors=summed(ideal))


class Cost(NamedTuple):
    """Counts from several memory spaces, with a field for each of a target's `Weights`."""

    sectors: float = 0
    requests: float = 0
    """Only those to global memory have a price."""
    misses: float = 0
    """Sectors that a cache fetches. Loads through a cache have these two in place of those."""
    cache_cycles: float = 0
    wavefronts: float = 0
    constant_addresses: float = 0
    barriers: float = 0
    """A barrier counts once for each warp."""
    instructions: float = 0
    """Those that a rewrite adds, once for each warp."""

    @classmethod
    def of(cls, counts: Counts, space: Space) -> Cost:
        if space == Space.GLOBAL:
            return cls(counts.sectors, counts.requests)
        if space == Space.SHARED:
            return cls(wavefronts=counts.wavefronts)
        return cls(constant_addresses=counts.wavefronts)

    def weighted(self, target: Target) -> float:
        """The one sum by which every rewrite is judged."""
        return sum(amount * price for amount, price in zip(self, target.weights, strict=True))


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))

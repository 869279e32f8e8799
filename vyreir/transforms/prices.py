"""
What accesses cost when a rewrite trades them, as written or as the GPU runs them.

A workgroup fetches each sector that it loads once, and finds it in the cache after that. The cache
is not given a size, since it is compared with a tile that would have to hold the same data.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.dialect.collecting import grouped
from vyreir.dialect.keywords import Direction, Space
from vyreir.dialect.ops import Access
from vyreir.execution.costs import Cost, byte_addresses, count, total
from vyreir.execution.footprint import footprint
from vyreir.execution.sites import Site
from vyreir.hardware.requests import IDLE, Ints, hit_cycles
from vyreir.hardware.targets import Cache

_UNSIZED_LENGTH = 1 << 20
_TRIPS_COMPARED = 64


def site_cost(site: Site, width: int = 1) -> Cost:
    """As written and with no cache, or as the first of a vector `width` times as wide."""
    access = site.access
    if width == 1 and site.addresses != "unknown":
        return Cost.of(site.counts, access.binding.memory_space)
    size = access.value_type.bytes * width
    return part_cost(site, Part(access.direction, size, site.requests, width))


def part_cost(site: Site, part: Part, space: Space | None = None) -> Cost:
    """With no cache, in the site's own memory or in another `space`."""
    access = replace(site.access, direction=part.direction)
    space = space or access.binding.memory_space
    indices, weights = _indices(site, part), part.requests.weights
    return Cost.of(
        count(site.target, access, indices, weights, space, part.bytes, part.sources), space
    )


def _indices(site: Site, part: Part) -> Ints:
    """An index made of data is taken to fall anywhere in its buffer."""
    indices = part.requests.indices
    if site.addresses != "unknown":
        return indices
    span, length = site.access.span * part.merged, site.access.binding.buffer.length
    anywhere = _scattered(max((length or _UNSIZED_LENGTH) // span, 1), site.target.lanes) * span
    return np.where(indices == IDLE, IDLE, anywhere)


@lru_cache(maxsize=64)
def _scattered(limit: int, lanes: int) -> Ints:
    """Below `limit`, and as good as random, but the same in every NumPy."""
    mixed = np.arange(1, lanes + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9
    return ((mixed >> 32) % limit).astype(np.int64)


def _uncached(sites: Sequence[CompiledSite]) -> Cost:
    return total(part_cost(site.written, part) for site in sites for part in site.parts)


class Hits(NamedTuple):
    cycles: float
    lost: float
    """Those above what shared memory would take with no conflict."""


def hits(site: CompiledSite, cache: Cache) -> Hits:
    """Of a global load, if all its data is in the cache."""
    cycles = least = 0.0
    for part in site.parts:
        addresses = byte_addresses(site.written.access, _indices(site.written, part))
        weights = part.requests.weights
        cycles += float(hit_cycles(cache, part.bytes, addresses) @ weights)
        least += float(hit_cycles(Cache(), part.bytes, np.minimum(addresses, 0)) @ weights)
    return Hits(cycles, cycles - least)


def loads_cost(sites: Sequence[CompiledSite]) -> Cost:
    """Of some loads of one global buffer, as compiled and through the target's cache."""
    uncached, cache = _uncached(sites), sites[0].written.target.cache
    if not cache:
        return uncached
    misses = min(_fetched([site.written for site in sites]), uncached.sectors)
    return Cost(misses=misses, cache_cycles=sum(hits(site, cache).cycles for site in sites))


def loads_waste(sites: Sequence[CompiledSite], cache: Cache) -> Cost:
    """The part of `loads_cost` that better addresses would save."""
    ideal = sum(site.counts.ideal_sectors for site in sites)
    lost = sum(hits(site, cache).lost for site in sites)
    return Cost(misses=max(loads_cost(sites).misses - ideal, 0), cache_cycles=lost)


def walks_on(site: Site) -> bool:
    """
    Whether each trip of a sampled loop starts where the last one ended. They then share the sectors
    at their ends, which the sample's lone trips do not show.
    """
    visits = (each for each in site.visits if each.trips and each.spans[-1] > 1)
    for first, later in islice(pairwise(visits), _TRIPS_COMPARED):
        here, there = np.broadcast_arrays(first.indices[-1], later.indices[-1])
        both, gap = (here != IDLE) & (there != IDLE), later.trips[-1] - first.trips[-1]
        if first.trips[:-1] == later.trips[:-1] and gap > 0 and both.any():
            here, steps = here[both], (there - here)[both] // gap
            return bool(np.isin(here + np.abs(steps) - site.access.span, here).any())
    return False


def issue_cost(sites: Sequence[CompiledSite]) -> Cost:
    """What merging some accesses can change. A cache misses as often either way."""
    first = sites[0].written
    if not (is_global_load(first.access) and (cache := first.target.cache)):
        return _uncached(sites)
    cycles = sum(hits(site, cache).cycles for site in sites)
    return Cost(cache_cycles=cycles, instructions=sum(site.counts.requests for site in sites))


def is_global_load(access: Access) -> bool:
    return (access.binding.memory_space, access.direction) == (Space.GLOBAL, Direction.LOAD)


def _fetched(sites: list[Site]) -> float:
    """The sum of the distinct sectors of each workgroup."""
    first = sites[0]
    buffer, sector = first.access.binding.buffer, first.target.sector_bytes
    per_sector = sector // buffer.element.bytes
    most = -(-(buffer.length or 1 << 64) // per_sector) * prod(first.batch.grid)
    if any(site.addresses == "unknown" for site in sites):
        return most
    return min(footprint(sites, per_sector).total, most)


def kernel_cost(facts: KernelFacts) -> Cost:
    """Of all its accesses as compiled, and its barriers."""
    costs = [Cost(barriers=facts.trace.barriers)]
    kinds = grouped(((a.binding, a.direction), site) for a, site in facts.compiled.items())
    for sites in kinds.values():
        is_cached = is_global_load(sites[0].written.access)
        costs.append(loads_cost(sites) if is_cached else _uncached(sites))
    return total(costs)

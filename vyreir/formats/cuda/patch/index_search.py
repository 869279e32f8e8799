"""Finds the layouts that an index function could give some tiles, and ranks them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd, lcm
from typing import Any

from vyreir.formats.cuda.patch.accounting import (
    require_whole_runs,
)
from vyreir.formats.cuda.patch.changes import Change, Room
from vyreir.formats.cuda.patch.code import is_decimal
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.index_function import IndexFunction, function_of
from vyreir.formats.cuda.patch.tiles import Tile, cost
from vyreir.formats.patching import Obstacle
from vyreir.layout.layouts import Layout, Padding, Repadded
from vyreir.layout.scores import is_less
from vyreir.layout.search import Buffer, Search, Strategy
from vyreir.transforms.bank_pad.rows import unused_pad

_MOST_SEARCHED = 3
# A layout that changes the launches is ranked as if it took these.
_LAUNCH_OPS = 2
_TIE_BREAK = 1e-3


class _OnScalars(Layout):
    """A layout of elements, each of so many scalars."""

    def __init__(self, layout: Layout, scalars: int) -> None:
        self.layout, self.scalars = layout, scalars

    def apply(self, index: Any) -> Any:
        return self.layout.apply(index // self.scalars) * self.scalars + index % self.scalars

    def size(self, length: int) -> int:
        return self.layout.size(-(-length // self.scalars)) * self.scalars

    def in_units(self, unit: int) -> Layout | None:
        common = gcd(unit, self.scalars)
        coarse = self.layout.in_units(unit // common)
        return coarse and _OnScalars(coarse, self.scalars // common)

    def grain(self, most: int) -> int:
        return gcd(most, self.scalars * self.layout.grain(max(most // self.scalars, 1)))

    def __str__(self) -> str:
        return str(self.layout)


def _on_scalars(layout: Layout, scalars: int) -> Layout:
    """As an index function does it, which is never by a change of the constants in an index."""
    if isinstance(layout, Repadded):
        inner = _OnScalars(layout.inner, scalars)
        return Repadded(layout.pitch * scalars, layout.used * scalars, inner)
    return _OnScalars(layout, scalars)


def index_functions(
    family: Family, tiles: Sequence[Tile], room: Room, taken: set[str]
) -> Iterator[Change]:
    """The best first. `taken` are the names that other changes have made."""

    def spread(layout: Layout) -> dict[Tile, Layout]:
        return {tile: _on_scalars(layout, tile.per_element) for tile in tiles}

    def rank(layout: Layout) -> tuple[float, bool, bool, int]:
        """
        Dynamic memory grows only if that saves more. Under a padding a loop of merged accesses
        keeps its one address, where a swizzle needs several and so more registers.
        """
        grows = any(t.memory.is_dynamic and t.growth(each) for t, each in spread(layout).items())
        grows &= isinstance(layout, Padding)
        ops = function_of(layout).op_count()
        scatters = not isinstance(layout, Padding) and any(t.traffic.span > 1 for t in tiles)
        return cost(spread(layout), ops + _LAUNCH_OPS * grows), grows, scatters, ops

    for tile in tiles:
        require_whole_runs(tile)
    obstacles = []
    proposals = {str(each): each for each in _proposals(family, tiles, room)}
    for layout in sorted(proposals.values(), key=rank):
        function, layouts = function_of(layout), spread(layout)
        if reason := room.why_not(layouts, function.op_count()):
            obstacles.append(Obstacle(f"no layout that was found suits, as {reason}"))
            continue
        try:
            written = IndexFunction(family, layout, layouts, taken)
            summary = f"the index {written.expression}"
            if isinstance(layout, Repadded):
                summary = f"rows of {layout.used}, not {layout.pitch}, and {summary}"
            yield Change(layouts, written.edits(), summary, ops=function.op_count())
        except Obstacle as obstacle:
            obstacles.insert(0, obstacle)
    if obstacles:
        raise obstacles[0]


def _proposals(family: Family, tiles: Sequence[Tile], room: Room) -> Iterator[Layout]:
    """Layouts of elements, each the best of its kind for one of the tiles."""
    unlike = {(t.length, t.per_element, t.before): t for t in tiles if t.conflicts}
    run, pad = lcm(*(each.span // each.per_element for each in tiles)), _unused_pad(tiles)
    for tile in list(unlike.values())[:_MOST_SEARCHED]:
        # Parts are cut for one length, and a bound that is not a number may change.
        bounds = family.code.bounds(tile.memory.declaration)
        is_fixed = all(is_decimal(family.code.text(each)) for each in bounds) and len(unlike) == 1
        has_parts = is_fixed and tile.is_whole and not tile.memory.is_dynamic
        has_parts |= bool(tile.strides.fragments) and tile.memory.is_settled and len(unlike) == 1
        buffer = _as_indexed(tile, pad)
        buffer = buffer._replace(spans={run * tile.per_element}, is_part=not has_parts)
        budget = room.budget(tile.config, {})
        spare = budget.spare if tile.strides.fragments else budget.free_bytes()
        yield from _found(buffer, spare, tile.per_element)


def _found(buffer: Buffer, spare: int, scalars: int) -> Iterator[Layout]:
    """The cheapest of each kind, and if conflicts remain then the swizzle that leaves fewest."""
    careless = buffer._replace(arithmetic=lambda layout: buffer.arithmetic(layout) * _TIE_BREAK)
    searches: list[tuple[Buffer, Strategy]]
    searches = [(buffer, "swizzle"), (buffer, "pad"), (careless, "swizzle")]
    is_cleared = False
    for each, strategy in searches:
        if each is careless and is_cleared:
            break
        search = Search(each, strategy, lambda extra: 0)
        choice = search.best(spare) or search.unpaid
        if choice and (layout := choice.layout.in_units(scalars)):
            is_cleared |= not is_less(search.floor, choice.wavefronts)
            yield layout


def _as_indexed(tile: Tile, pad: Repadded | None) -> Buffer:
    """For a search among index functions."""
    return tile.buffer._replace(
        under=lambda layout: tile.buffer.under(_on_scalars(layout, 1)),
        arithmetic=lambda layout: function_of(layout).op_count(),
        permits=lambda layout: not (isinstance(layout, Repadded) and layout.is_padding),
        pad=lambda: pad,
    )


def _unused_pad(tiles: Sequence[Tile]) -> Repadded | None:
    """In scalars. The same at the end of every declared row, and proved to be out of reach."""
    found = {}
    for tile in tiles:
        memory = tile.memory
        is_declared = memory.rank > 1 and tile.is_whole and not memory.is_dynamic
        if not (is_declared and memory.is_settled and tile.element is memory.type.innermost):
            return None
        pitch = memory.type.subscripted[-2].size // tile.scalar_bytes
        pad = unused_pad(memory.binding.touches, pitch, tile.config.facts.ranges)
        if pad is None or pad.in_units(tile.per_element) is None:
            return None
        found[pad.pitch, pad.used, tile.per_element] = pad
    return next(iter(found.values())) if len(found) == 1 else None

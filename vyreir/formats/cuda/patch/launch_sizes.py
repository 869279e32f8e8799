"""Makes every launch ask for the dynamic shared memory that a new layout needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from math import lcm
from typing import NamedTuple

from vyreir.dialect.collecting import grouped
from vyreir.formats.cuda.importer.scanning import split
from vyreir.formats.cuda.patch.changes import Layouts
from vyreir.formats.cuda.patch.code import SUM, Code, Span, is_decimal, real_path
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.formats.cuda.patch.view import Place
from vyreir.formats.patching import Edit, Obstacle
from vyreir.hardware.targets import padded_size
from vyreir.layout.layouts import Layout, round_up

_OPENING = re.compile(rb"\w+(?:\s|\\\n)*(?:<[^;{}]*?>(?:\s|\\\n)*)??<<<")
_QUERY = re.compile(rb"\bcuda(?:Func|Occupancy)\w+\s*\([^;]*$")
_COUNT_TIMES_SIZE = re.compile(rb"([1-9]\d*)\s*\*\s*sizeof\s*\([\w\s]+\)")
_OPEN_ARGUMENTS = re.compile(rb"\w\s*<(?![<=])[^>?]*$")
# Blocks to try a layout on, since a padding does not grow until its first row is full.
_MANY = 1 << 20
_MAY_ASK = "so it may ask for too little dynamic memory"


def needed_bytes(tile: Tile, layout: Layout, asked: int) -> int:
    """The dynamic memory that a launch needs under the layout, if it asks for `asked` today."""
    length = max(asked // tile.scalar_bytes - tile.start, 0)
    return max((tile.start + layout.size(length)) * tile.scalar_bytes, asked)


def block_bytes(layouts: Layouts) -> int:
    """What the dynamic memory must be a multiple of, under layouts that move elements in place."""
    last = (tile for tile in layouts if tile.memory.is_dynamic and tile.is_last)
    return lcm(*(layouts[tile].size(1) * tile.scalar_bytes for tile in last))


def launch_edits(family: Family, layouts: Layouts) -> list[Edit]:
    """Raises an Obstacle unless each launch is seen, and complies or can be edited."""
    dynamic = grouped((t.config.kernel.name, t) for t in layouts if t.memory.is_dynamic)
    edits: list[Edit] = []
    for name, tiles in dynamic.items():
        edits += _Launches(family, name, {tile: layouts[tile] for tile in tiles}).edits()
    return edits


class _Need(NamedTuple):
    asked: int
    needed: int


class _Launches:
    """Of one kernel."""

    def __init__(self, family: Family, name: str, layouts: Layouts) -> None:
        self._family, self._name = family, name
        self._layouts = {tile: each for tile, each in layouts.items() if tile.is_last}
        self._needs: dict[Place, set[_Need | None]] = {}
        """At each mention of the kernel that launches it. None where the size is unknown."""
        for tile, layout in layouts.items():
            config = tile.config
            for launch in config.build.selection.launches_of(config.choice):
                at = launch.naming
                place = real_path(config.unit.tree, at.file), at.offset
                needs = self._needs.setdefault(place, set())
                # Where a tile starts may depend on the launch.
                is_its_own = config.launch and config.launch.values == launch.values
                if tile.is_last and (tile.is_whole or is_its_own):
                    needs.add(self._need(tile, layout, launch.shared_bytes))

    def _need(self, tile: Tile, layout: Layout, asked: int | None) -> _Need | None:
        family = self._family
        if asked is None or family.is_anything_open(tile.config) or family.lost_mention:
            return None
        return _Need(asked, needed_bytes(tile, layout, asked))

    def edits(self) -> Iterator[Edit]:
        family, launches, query = self._family, {}, None
        for view in family.views:
            for file, offset in view.uses_of_kernel(self._name):
                if _QUERY.search(view.mentions.files[file].code, max(offset - 400, 0), offset):
                    query = view.locate(offset, file)
                else:
                    launches[view.place(file, offset)] = view.locate(offset, file)
        if not launches or family.is_header:
            raise Obstacle(f"its launch is in another file, {_MAY_ASK}")
        for (path, offset), where in launches.items():
            needs = self._needs.get((path, offset), {None})
            if all(each and each.asked == each.needed for each in needs):
                continue
            start = family.code.starts.get(path)
            size = None if start is None else _size_text(family.code, start + offset)
            if size is None:
                raise Obstacle(f"a launch from here cannot be seen or edited, {_MAY_ASK}", where)
            if query:
                reason = "its launch would have to ask for more memory, which this call also counts"
                raise Obstacle(reason, query)
            if None in needs and not self._can_round_up:
                raise Obstacle(f"this launch's size is unknown, {_MAY_ASK}", where)
            yield from self._enlarged(size, needs)

    @cached_property
    def _can_round_up(self) -> bool:
        """It is enough at any size, and cannot pass the limit, since the block divides that."""
        block = block_bytes(self._layouts)
        return all(
            layout.size(_MANY * layout.size(1)) == _MANY * layout.size(1)
            and tile.start_bytes % block == 0
            and tile.config.facts.target.static_shared_bytes % block == 0
            and tile.config.facts.shared_bytes == padded_size(tile.config.dynamic_bytes or 0)
            and not tile.memory.has_open_type
            for tile, layout in self._layouts.items()
        )

    def _enlarged(self, size: Span, needs: set[_Need | None]) -> list[Edit]:
        code, block = self._family.code, block_bytes(self._layouts)
        known = [each for each in needs if each]
        if len(known) == len(needs) == 1:
            [(asked, needed)], (start, end) = known, code.trimmed(size)
            if is_decimal(code.text(size)):
                return [Edit(start, end, b"%d" % needed)]
            if count := _COUNT_TIMES_SIZE.fullmatch(code.bare, start, end):
                return [Edit(*count.span(1), b"%d" % -(-needed * int(count[1]) // asked))]
        if self._can_round_up and is_decimal(text := code.text(size)):
            rounded = b"%d" % round_up(int(text), block)
            return [] if rounded == text else [Edit(*code.trimmed(size), rounded)]
        if self._can_round_up:
            return code.wrapped(size, b"(", b" + %d) / %d * %d" % (block - 1, block, block), SUM)
        more = max(each.needed - each.asked for each in known)
        return code.wrapped(size, b"", b" + %d" % more, SUM)


def _size_text(code: Code, name: int) -> Span | None:
    """The third argument between `<<<` and `>>>`."""
    opening = _OPENING.match(code.bare, name)
    if opening is None:
        return None
    arguments = [Span(*each) for each in split(code.bare, opening.end(), b",", b">>>")]
    # A comma between template arguments would be taken for one between sizes.
    is_cut_short = any(_OPEN_ARGUMENTS.search(code.text(each)) for each in arguments[:3])
    return arguments[2] if len(arguments) > 2 and not is_cut_short else None

"""A change to some tiles, the edits that it agrees on, and the room that it needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from vyreir.dialect.navigation import location_of
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.patch.accounting import NOT_IMPORTED, obstacle_at, require_callers_seen
from vyreir.formats.cuda.patch.configurations import Configuration
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.flow import Site
from vyreir.formats.cuda.patch.tiles import Tile, cost
from vyreir.formats.patching import Edit, Obstacle
from vyreir.hardware.targets import padded_size
from vyreir.layout.budget import Budget
from vyreir.layout.layouts import Layout
from vyreir.layout.scores import is_less, scored
from vyreir.transforms.bank_pad.rewrite import BankPad

Layouts = Mapping[Tile, Layout]


class Change(NamedTuple):
    layouts: Layouts
    edits: list[Edit]
    summary: str
    trusted_lines: Mapping[Tile, set[tuple[str, int]]] = {}
    """For a change to a tile's rows: accesses on other lines must be proved to keep to theirs."""
    ops: int = 0
    """How many operations it adds to each index."""

    def cost(self, tiles: Iterable[Tile]) -> float:
        return cost({tile: self.layouts.get(tile) for tile in tiles}, self.ops)

    def clears(self, tiles: Iterable[Tile]) -> bool:
        """Whether no layout that keeps their vectors and merged runs whole has fewer wavefronts."""
        floors = ((t, t.traffic.floor(max(t.span, t.traffic.span))) for t in tiles)
        return not any(is_less(least, t.wavefronts(self.layouts.get(t))) for t, least in floors)


def trusted_lines(
    tile: Tile, is_on_a_row: Callable[[Site], bool], is_followed: Callable[[Site], bool]
) -> set[tuple[str, int]]:
    """
    The lines whose accesses need no proof that they stay in their row: either the edit follows
    them into the next row, or C++ forbids leaving it. The second does not count for `tile[0][i]`,
    which is an idiom for the whole array, nor for code that did not run.
    """
    idle = (location_of(each.op) for each in tile.traced if not len(each.requests.indices))
    unseen = {where[:2] for where in idle if where}
    trusted, doubted = set[tuple[str, int]](), set[tuple[str, int]]()
    for site in () if tile.flow.runs else tile.sites:
        line = tile.config.unit.locate(site.node.position)[:2]
        is_kept = is_on_a_row(site) and site.has_moved and line not in unseen
        (trusted if is_kept or is_followed(site) else doubted).add(line)
    return trusted - doubted


class TextEdits:
    """
    Edits at expressions. The same text serves every instance, caller and use of a macro, so all of
    them must want the same edit.
    """

    def __init__(self, family: Family, tiles: Iterable[Tile]) -> None:
        self._family, self._tiles = family, list(tiles)
        self._wanted: dict[tuple[Configuration, Node], list[Edit]] = {}
        self._by_text: dict[Hashable, list[Edit]] = {}

    def add(self, tile: Tile, node: Node, edits: list[Edit]) -> None:
        if self._wanted.setdefault((tile.config, node), edits) != edits:
            raise obstacle_at(tile, node, "this text would need two different edits")
        if edits:
            self._by_text.setdefault(self._family.code.key(node), edits)

    def agreed(self) -> list[Edit]:
        family, code = self._family, self._family.code
        kinds = {node.kind for (_, node), edits in self._wanted.items() if edits}
        for config in family.configurations if kinds else ():
            flows = dict.fromkeys(tile.flow for tile in self._tiles if tile.config is config)
            reached = {node for flow in flows for node in flow.offsets}
            mixed = {node for flow in flows for node in flow.mixed(reached.__contains__)}
            edited = []
            for node in (each for each in config.functions.owners if each.kind in kinds):
                if edits := self._by_text.get(code.key(node)):
                    if node in mixed or self._wanted.get((config, node)) != edits:
                        reason = f"this text also serves other memory or other sizes, in {config}"
                        raise Obstacle(reason, config.unit.locate(node.position))
                    edited.append(node)
            require_callers_seen(family, config, edited)
        edits = [edit for each in self._by_text.values() for edit in each]
        macros = (code.directives.macro_at(edit.start) for edit in edits)
        if where := next(family.unseen({each.name for each in macros if each}, on_host=True), None):
            raise Obstacle(NOT_IMPORTED, where)
        return edits


class Room:
    """The shared memory that each configuration has left, after the changes that are made."""

    def __init__(self, tiles: Sequence[Tile], made: Iterable[Change], bank_pad: BankPad) -> None:
        self._tiles, self._bank_pad = tiles, bank_pad
        self._made = {tile: layout for each in made for tile, layout in each.layouts.items()}

    def why_not(self, layouts: Layouts, ops: int = 0) -> str | None:
        """None if they are sound, fit, lose nowhere, and pay for `ops` in each index."""
        for tile, layout in layouts.items():
            if not layout.is_sound(tile.length, {tile.span}):
                return "it would split a vector"
            if not tile.strides.allow(layout):
                return "a wmma fragment would have no one ldm, or lose its alignment"
            if tile.growth(layout) and (reason := self._why_no_growth(tile, layouts)):
                return reason
            strategy = self._bank_pad.strategy
            if strategy != "auto" and tile.keeps_order(layout) != (strategy == "pad"):
                return f"the strategy is '{strategy}'"
            if not tile.keeps_merges(layout):
                return "the compiler would make more shared instructions"
            if is_less(tile.before, tile.wavefronts(layout)):
                return f"it would be slower in {tile.config}"
        if not any(is_less(t.wavefronts(each), t.before) for t, each in layouts.items()):
            return "it would gain nothing"
        if cost(layouts, ops) >= cost(dict.fromkeys(layouts)):
            return "it would cost more than it saves"
        return None

    def budget(self, config: Configuration, layouts: Layouts) -> Budget:
        """After these layouts too."""
        facts, changed = config.facts, {**self._made, **layouts}
        growths = (tile.growth(each) for tile, each in changed.items() if tile.config is config)
        asked = config.launch.shared_bytes if config.launch else None
        unused = 0 if config.lowered.dynamic else asked or 0
        used = facts.shared_bytes + unused + sum(map(padded_size, growths))
        limit, wished = facts.target.static_shared_bytes, self._bank_pad.budget
        limit = limit if wished is None else min(limit, wished + unused)
        return Budget(facts.target, facts.kernel.threads, used, limit)

    def _why_no_growth(self, tile: Tile, layouts: Layouts) -> str | None:
        config = tile.config
        others = [each for each in self._tiles if each.config is config]
        if not tile.is_whole and not (tile.is_last and tile.memory.is_dynamic):
            return "it would grow into the next tile"
        if any(each.memory.has_open_type for each in others if not each.memory.is_dynamic):
            return "it may not grow while an element's type is left open"
        asked = config.launch.shared_bytes if config.launch else None
        is_open = asked is None or tile.memory.family.is_anything_open(config)
        if config.lowered.dynamic and is_open and not tile.memory.is_dynamic:
            return "it may not grow beside dynamic memory of an unknown size"
        # Authors rely on an array's place for the alignment of its neighbour's vectors.
        neighbours = (each for each in others if each.memory is not tile.memory)
        vectors = (each.alignment for each in neighbours)
        if not tile.memory.is_dynamic and tile.growth(layouts[tile]) % max(vectors, default=1):
            return "it would misalign the array after it"
        before, after = self.budget(config, {}), self.budget(config, layouts)
        if after.used > after.target.static_shared_bytes:
            return f"it would pass the limit of shared memory in {config}"
        if after.used > after.limit:
            return f"it would pass the budget of {self._bank_pad.budget} bytes in {config}"
        lost = before.lost_occupancy(after.used - before.used)
        # Any other tile can take a swizzle, which costs no memory.
        rank = scored(after.target, tile.cost(layouts[tile]), lost).rank
        if lost > 0 and not (tile.strides.fragments and is_less(rank, tile.cost(None))):
            return f"fewer blocks would fit on an SM in {config}"
        return None

"""Turns each row a little further than the last. It takes no memory, and suits any width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd
from typing import Any

from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.patch.accounting import obstacle_at, out_of_reach, require_whole_runs
from vyreir.formats.cuda.patch.changes import Change, Room, TextEdits, trusted_lines
from vyreir.formats.cuda.patch.code import PRODUCT, SIMPLE, SUM, Span
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.flow import Site, subscripted
from vyreir.formats.cuda.patch.launch_sizes import launch_edits
from vyreir.formats.cuda.patch.tiles import Tile, cost
from vyreir.formats.patching import Edit
from vyreir.layout.layouts import Layout, Rotation

_STEPS, _RUNS = (1, 2, 4, 8, 16), (1, 2, 4, 8, 16)
_TURNS = (2, 4, 8, 16, 32)
_OPS = 3


class Turned(Layout):
    """
    A rotation as the edited text does it, with the rows numbered from 0 in each plane. A compiler
    cannot merge accesses across the `%` in that text, so its grain is one element.
    """

    def __init__(self, layout: Rotation, plane: int | None, scalars: int) -> None:
        self.layout, self.plane, self.scalars = layout, plane, scalars

    def apply(self, index: Any) -> Any:
        if self.plane is None:
            return self.layout.apply(index)
        return index // self.plane * self.plane + self.layout.apply(index % self.plane)

    def size(self, length: int) -> int:
        return length if self.plane else self.layout.size(length)

    def grain(self, most: int) -> int:
        return gcd(most, self.scalars)

    def __str__(self) -> str:
        return str(self.layout)


class _Flips(Rotation):
    """XOR in place of the sum, with the row's number taken modulo `turns`."""

    def __init__(self, pitch: int, step: int, rows: int, turns: int) -> None:
        super().__init__(pitch, step, rows)
        self.turns = turns

    def apply(self, index: Any) -> Any:
        row, column = index // self.pitch, index % self.pitch
        return row * self.pitch + (column ^ row // self.rows % self.turns * self.step)


def flipped_rows(family: Family, tiles: Sequence[Tile], room: Room) -> Change | None:
    """`tile[y][x]` becomes `tile[y][x ^ (y & 7) * 8]`, as tensor-core kernels have it."""
    is_tensor = any(each.access.special for tile in tiles for each in tile.traced)
    if not is_tensor or any(t.memory.has_open_size or not _row_bytes(t) for t in tiles):
        return None
    step = max(tile.span // tile.per_element for tile in tiles)
    pieces = gcd(*(_row_bytes(tile) // tile.element.size for tile in tiles))
    shapes = [each for each in product(_RUNS, _TURNS) if pieces % (each[1] * step) == 0]

    def flipped(run: int, turns: int) -> dict[Tile, Layout]:
        return _in_planes(tiles, lambda pitch, scalars: _Flips(pitch, step * scalars, run, turns))

    shapes.sort(key=lambda shape: cost(flipped(*shape)))
    run, turns = next((each for each in shapes if not room.why_not(flipped(*each), _OPS)), (0, 0))
    if not run:
        return None
    before = b"((" if run > 1 else b"("
    after = (b" >> %d)" % (run.bit_length() - 1)) * (run > 1) + b" & %d) * %d" % (turns - 1, step)
    code, texts, layouts = family.code, TextEdits(family, tiles), flipped(run, turns)
    for tile in tiles:
        require_whole_runs(tile)
        for site in tile.sites:
            row, column = _subscripts(family, tile, site)
            flips = b" ^ (%s%s%s)" % (before, code.operand(row, PRODUCT), after)
            edits = [] if code.text(row) == b"0" else code.wrapped(column, b"", flips, PRODUCT)
            texts.add(tile, site.node, edits)
    edits = [*texts.agreed(), *launch_edits(family, layouts)]
    return _change(layouts, edits, f"columns XORed with {(before + b'row' + after).decode()}")


def _change(layouts: dict[Tile, Layout], edits: list[Edit], summary: str) -> Change:
    trusted = {tile: trusted_lines(tile, lambda _: True, lambda _: False) for tile in layouts}
    return Change(layouts, edits, summary, trusted, _OPS)


def _in_planes(tiles: Sequence[Tile], make: Callable[[int, int], Rotation]) -> dict[Tile, Layout]:
    """`make` takes the scalars in a row and in an element."""
    layouts: dict[Tile, Layout] = {}
    for tile in tiles:
        rows = make(_row_bytes(tile) // tile.scalar_bytes, tile.per_element)
        planes = tile.memory.type.subscripted[-3:-2] if tile.memory.rank > 2 else []
        plane = planes[0].size // tile.scalar_bytes if planes else None
        layouts[tile] = Turned(rows, plane, tile.per_element)
    return layouts


def rotated_rows(family: Family, tiles: Sequence[Tile], room: Room) -> Change | None:
    """`tile[y][x]` becomes `tile[y][(x + y) % N]`."""
    if not all(map(_row_bytes, tiles)):
        return None

    def rotated(step: int, run: int) -> dict[Tile, Layout]:
        return _in_planes(tiles, lambda pitch, scalars: Rotation(pitch, step * scalars, run))

    steps = [n for n in _STEPS if all(n * tile.per_element % tile.span == 0 for tile in tiles)]
    turns = sorted(product(steps, _RUNS), key=lambda turn: cost(rotated(*turn)))
    step, run = next((each for each in turns if not room.why_not(rotated(*each), _OPS)), (0, 0))
    if not step:
        return None
    turn = (b" / %d" % run) * (run > 1) + (b" * %d" % step) * (step > 1)
    texts, layouts = TextEdits(family, tiles), rotated(step, run)
    for tile in tiles:
        require_whole_runs(tile)
        for site in tile.sites:
            texts.add(tile, site.node, _turned(family, tile, site, turn))
    edits = [*texts.agreed(), *launch_edits(family, layouts)]
    return _change(layouts, edits, f"rotated rows, each by its index{turn.decode()}")


def _rows(site: Site) -> tuple[Node, Node] | None:
    """Of `rows[y][x]`: `rows[y]` and `rows`."""
    row = site.base.bare()
    is_row = site.is_subscript and row.kind == "ArraySubscriptExpr"
    return (row, row.operands[0]) if is_row else None


def _row_bytes(tile: Tile) -> int:
    """0 unless every site has two subscripts, and all number the same rows."""
    sizes = set()
    for site in tile.sites:
        if (found := _rows(site)) is None or site.element is not tile.element:
            return 0
        size = tile.config.unit.types.of(found[0]).size
        is_declared = tile.memory.rank > 1 and not tile.memory.is_dynamic
        for offset in tile.flow.offsets[found[1]]:
            is_fixed = not offset.granule and not offset.is_open
            is_first = is_fixed and offset.constant == tile.start_bytes
            if not is_first and not (is_declared and offset.finest > size and not tile.flow.casts):
                return 0
        sizes.add(size)
    # At another width a vector might wrap round the end of its row.
    is_open = tile.span > tile.per_element and tile.memory.has_open_size
    return sizes.pop() if len(sizes) == 1 and not is_open else 0


def _subscripts(family: Family, tile: Tile, site: Site) -> tuple[Span, Span]:
    code, found = family.code, _rows(site)
    assert found is not None
    row, column = code.subscript(found[0]), code.subscript(site.node)
    if not (row and column) or code.next_token(row.end + 1) + 1 != column.start:
        raise out_of_reach(tile, site.node)
    if found[0].operands[1].may_have_effects:
        raise obstacle_at(tile, site.node, "the subscript of its row cannot be repeated")
    return row, column


def _turned(family: Family, tile: Tile, site: Site, turn: bytes) -> list[Edit]:
    code, (row, column) = family.code, _subscripts(family, tile, site)
    if not (width := _width(family, tile, site.base.bare().operands[0])):
        raise out_of_reach(tile, site.node)
    if code.text(column) == b"0":
        alone = b"%s%s %% %s" % (code.operand(row, PRODUCT), turn, width)
        return [] if code.text(row) == b"0" else [Edit(*code.trimmed(column), alone)]
    number = code.operand(row, PRODUCT if turn else SUM)
    return code.wrapped(column, b"(", b" + %s%s) %% %s" % (number, turn, width), SUM)


def _width(family: Family, tile: Tile, rows: Node) -> bytes | None:
    """The bound that the subscripted variable is declared with, or else the array's own."""
    code, count = family.code, _row_bytes(tile) // tile.element.size
    for declaration in filter(None, (subscripted(rows).named, tile.memory.declaration)):
        bounds, type = code.bounds(declaration), tile.config.unit.types.of(declaration)
        if bounds and len(bounds) >= len(type.subscripted) and code.text(bounds[-1]):
            return code.operand(bounds[-1], SIMPLE)
    return None if family.is_anything_open(tile.config) else b"%d" % count

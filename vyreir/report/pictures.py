"""One request as SVG: which lanes hit which banks, wavefront by wavefront, or which sectors."""

from __future__ import annotations

from typing import NamedTuple

from vyreir.hardware.requests import LINE_BYTES, WORD_BYTES, bank_columns
from vyreir.hardware.targets import Served, get_target
from vyreir.hardware.turns import Addresses, bank_groups
from vyreir.report.wording import counted, lane_list

_CELL_WIDTH, _CELL_HEIGHT, _LEFT, _TOP, _LABEL_HEIGHT = 16, 13, 30, 26, 12
_ROW_WORDS = 32


class Request(NamedTuple):
    target: str
    space: str
    direction: Served
    width: int
    addresses: Addresses
    sources: tuple[int, ...] = ()
    """Of a copy that is counted by line pairs."""


class Picture(NamedTuple):
    width: int
    height: int
    cost: str
    """As in `4 sectors`."""
    description: str
    shapes: str


def draw(request: Request) -> Picture:
    if request.sources:
        return _line_pairs(request)
    return _banks(request) if request.space == "shared" else _sectors(request)


def _text(x: int, y: int, words: object, style: str = "axis") -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{words}</text>'


def _box(x: int, y: int, width: int, style: str) -> str:
    return f'<rect class="{style}" x="{x}" y="{y}" width="{width}" height="{_CELL_HEIGHT}"/>'


def _lanes(x: int, y: int, width: int, lanes: list[int], style: str) -> str:
    label = f"{lanes[0]}{'+' if len(lanes) > 1 else ''}"
    middle = _text(x + width // 2, y + _CELL_HEIGHT - 3, label, f"lane {style}-label")
    return _box(x, y, width, style) + middle


def _line_pairs(request: Request) -> Picture:
    """A row for each wavefront, with its lanes at their places in the shared line."""
    target, cell = get_target(request.target), request.width // WORD_BYTES * _CELL_WIDTH
    width, y = LINE_BYTES // request.width * cell, _TOP
    shapes = [_text(_LEFT, 9, "a shared line across, wavefronts down", "axis start")]
    groups = list(bank_groups(target, *request[2:]))
    for turn, lanes in (each for group in groups for each in enumerate(group.queues[0])):
        shapes.append(_box(_LEFT, y, width, "row"))
        for lane in lanes:
            x = _LEFT + (request.addresses[lane] or 0) % LINE_BYTES // request.width * cell
            shapes.append(_lanes(x, y, cell, [lane], "waits" if turn else "served"))
        y += _CELL_HEIGHT
    cost = "at least " + counted(sum(group.ways for group in groups), "wavefront")
    words = "each 8 lanes take a turn for each pair of a global and a shared line"
    return Picture(_LEFT + width + 1, y + 1, cost, words, "".join(shapes))


def _banks(request: Request) -> Picture:
    target = get_target(request.target)
    banks = target.bank_rule(request.direction, request.width).banks
    cell = bank_columns(request.width, banks)[0] // WORD_BYTES * _CELL_WIDTH
    shapes = [_text(_LEFT, 9, "banks across, wavefronts down", "axis start")]
    shapes += [
        _text(_LEFT + bank * _CELL_WIDTH + _CELL_WIDTH // 2, _TOP - 4, bank)
        for bank in range(banks)
    ]
    served, busiest = 0, (0, 0, [0])
    for group in bank_groups(target, request.direction, request.width, request.addresses):
        for turn in range(group.ways):
            y = _TOP + (served + turn) * _CELL_HEIGHT
            shapes.append(_box(_LEFT, y, banks * _CELL_WIDTH, "row"))
            shapes.append(_text(_LEFT - 5, y + _CELL_HEIGHT - 3, served + turn + 1, "axis end"))
        for bank, queue in group.queues.items():
            if len(queue) > busiest[0]:
                busiest = len(queue), bank, sorted(lane for lanes in queue for lane in lanes)
            for turn, lanes in enumerate(queue):
                x, y = _LEFT + bank * _CELL_WIDTH, _TOP + (served + turn) * _CELL_HEIGHT
                shapes.append(_lanes(x, y, cell, lanes, "waits" if turn else "served"))
        served += group.ways
    ways, bank, lanes = busiest
    words = f"lanes {lane_list(lanes)} take {ways} turns at bank {bank}"
    return Picture(
        _LEFT + banks * _CELL_WIDTH + 2,
        _TOP + served * _CELL_HEIGHT + 2,
        counted(served, "wavefront"),
        words if ways > 1 else "no lane waits",
        "".join(shapes),
    )


def _sectors(request: Request) -> Picture:
    """Constant memory is drawn as if each address were a sector."""
    is_constant = request.space == "constant"
    size = request.width if is_constant else get_target(request.target).sector_bytes
    unit = max(request.width, WORD_BYTES)
    sectors: dict[int, dict[int, list[int]]] = {}
    for lane, address in enumerate(request.addresses):
        if address is not None:
            sector, byte = divmod(address, size)
            sectors.setdefault(sector, {}).setdefault(byte // unit, []).append(lane)
    words = max(size // WORD_BYTES, 1)
    pitch = max(words, 4)
    across, gap = max(_ROW_WORDS // pitch, 1), 6
    row_height = _CELL_HEIGHT + _LABEL_HEIGHT + 4
    cell = unit // WORD_BYTES * _CELL_WIDTH
    shapes = []
    for place, sector in enumerate(sorted(sectors)):
        x = 2 + place % across * (pitch * _CELL_WIDTH + gap)
        y = _LABEL_HEIGHT + place // across * row_height
        name = f"byte {sector * size}" if is_constant else f"sector {sector}"
        shapes += [_text(x, y - 3, name, "axis start"), _box(x, y, words * _CELL_WIDTH, "unused")]
        style = "waits" if is_constant and place else "served"
        shapes += [
            _lanes(x + n * cell, y, cell, lanes, style) for n, lanes in sectors[sector].items()
        ]
    used = len(set(request.addresses) - {None}) * request.width
    return Picture(
        _LEFT + _ROW_WORDS * _CELL_WIDTH + (across - 4) * gap + 2,
        -(-len(sectors) // across) * row_height,
        counted(len(sectors), "constant address" if is_constant else "sector"),
        "served one at a time"
        if is_constant
        else f"{used:,} of {len(sectors) * size:,} bytes used",
        "".join(shapes),
    )

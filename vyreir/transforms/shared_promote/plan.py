"""Which read-only buffers should be staged through shared memory, and in what tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import NamedTuple, cast

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from vyreir.analysis.aliasing import MAY_BE_WRITTEN
from vyreir.analysis.compiled.sites import CompiledSite, Part
from vyreir.analysis.facts import KernelFacts
from vyreir.dialect import ops
from vyreir.dialect.collecting import reachable
from vyreir.dialect.keywords import Reach
from vyreir.dialect.navigation import has_barrier, walk
from vyreir.dialect.types import UI32
from vyreir.execution.costs import Cost, total
from vyreir.execution.sites import Site
from vyreir.hardware.requests import IDLE, WORD_BYTES
from vyreir.hardware.targets import padded_size
from vyreir.transforms.const_promote import read_only_loads, why_pinned
from vyreir.transforms.plan import LostOccupancy, Plan, Trade, no_gain, no_room
from vyreir.transforms.prices import hits, kernel_cost, loads_cost, part_cost
from vyreir.transforms.shared_promote.shapes import Tile, TileFinder
from vyreir.transforms.shared_promote.staging import TILE_OF, Stager, tile_length

# A tile past the budget is still counted, to say what it would give, unless it is past this too.
_LARGEST_COUNTED = 256 * 1024
# The sum leaves out the wait for the fill, and the code is harder to read: a near tie is a loss.
_LEAST_GAIN = 0.1
# Counting a buffer's tiles takes about 100 KiB, and shared memory holds few of them anyway.
_MOST_TRIED = 512
_NOT_TRIED = f"tiles are tried only for the {_MOST_TRIED} buffers that the cache serves worst"
_CACHED = "the cache serves its loads as fast as a tile could"
_NO_TILE = "no tile of a fixed size is proved to hold what a workgroup loads"


class StagedTile(NamedTuple):
    tile: Tile
    pad: int
    """Spare elements after each row, against bank conflicts."""
    trade: Trade

    @property
    def bytes(self) -> int:
        element = self.tile.binding.buffer.element
        return padded_size(tile_length(self.tile, self.pad) * element.bytes)


@dataclass(frozen=True, kw_only=True)
class TilePlan(Plan):
    tiles: Sequence[StagedTile] = ()

    @property
    def bytes(self) -> int:
        return sum(each.bytes for each in self.tiles)

    @property
    def change(self) -> str:
        shapes = " and ".join(
            "x".join(str(n) for n in each.tile.shape if n > 1) or "1" for each in self.tiles
        )
        return f"staged in a shared tile of {shapes}, +{self.bytes} bytes; {self.trade}"


def plan_tiles(facts: KernelFacts, budget: int | None = None) -> list[TilePlan]:
    """`budget` is for all the kernel's shared memory, and goes to the largest gains first."""
    target = facts.target
    budget = target.static_shared_bytes if budget is None else budget
    budget = min(budget, target.shared_bytes_per_sm - target.reserved_shared_bytes)
    if not (loads := read_only_loads(facts)):
        return []
    reasons, finder = _obstacles(facts, list(loads)), TileFinder(facts)
    # Nobody should be sent to add `__restrict__` for a tile that would not pay.
    open_to = (b for b in loads if reasons.get(b) in (None, MAY_BE_WRITTEN))
    lost = {b: _lost_by_hits(loads[b], facts) for b in open_to}
    reasons |= {b: _CACHED for b, cycles in lost.items() if cycles <= 0}
    untried = sorted((b for b in lost if b not in reasons), key=lambda b: -lost[b])[_MOST_TRIED:]
    reasons |= dict.fromkeys(untried, _NOT_TRIED)
    options = {
        b: _options(b, accesses, finder) for b, accesses in loads.items() if b not in reasons
    }
    tiles = [tile for each in options.values() for option in each for tile in option]
    counted = iter(_count(facts, tiles, in_part=len(loads) > _MOST_TRIED))
    plans, candidates = {}, []
    for binding, accesses in loads.items():
        found = [
            _combined(binding, [next(counted) for _ in option])
            for option in options.get(binding, ())
        ]
        candidates += [plan for plan in found if plan.trade and not _too_little(plan.trade)]
        best = max(found, key=lambda plan: plan.gain, default=None)
        if best and best.trade:
            plans[binding] = replace(best, reason=_too_little(best.trade))
        else:
            plans[binding] = TilePlan(binding, accesses, reasons.get(binding, _NO_TILE))
    candidates.sort(key=lambda plan: (-plan.gain, plan.bytes))
    if candidates:
        whole = kernel_cost(facts).weighted(target)
        plans |= _affordable(candidates, facts, budget, whole)
        chosen = sorted((p for p in plans.values() if not p.reason), key=lambda plan: -plan.gain)
        plans |= _with_barrier(chosen, facts, whole)
    return list(plans.values())


def _too_little(trade: Trade) -> str | None:
    if trade.gain <= 0:
        return no_gain(trade)
    if trade.gain < _LEAST_GAIN * trade.weighted[0]:
        return f"the cost would fall by less than {_LEAST_GAIN:.0%}: {trade}"
    return None


def _lost_by_hits(loads: list[ops.AccessOp], facts: KernelFacts) -> float:
    """A tile must fetch every sector too, so all it can save is what hits lose to their pattern."""
    if not (cache := facts.target.cache):
        return inf
    sites = [facts.compiled[load.access] for load in loads]
    return sum(hits(site, cache).lost for site in sites)


def _obstacles(facts: KernelFacts, bindings: list[ops.BindingOp]) -> dict[ops.BindingOp, str]:
    kernel = facts.kernel
    if has_barrier(kernel, Reach.GRID):
        return dict.fromkeys(bindings, "shared memory may not survive the kernel's grid barrier")
    marks = (each.attributes.get(TILE_OF) for each in kernel.bindings)
    staged = {mark.data for mark in marks if isinstance(mark, StringAttr)}
    reasons = {each: "it is staged already" for each in bindings if each.label.data in staged}
    return reasons | why_pinned(kernel)


def _options(
    binding: ops.BindingOp, loads: list[ops.AccessOp], finder: TileFinder
) -> list[list[Tile]]:
    """The boxes that a workgroup reads, or a copy of the whole buffer, which suits any index."""
    element, length = binding.buffer
    options = [list(finder.boxes(loads))]
    # A copy of it all can only cost more than one of the front that holds every load.
    has_front = any(box.loads == loads and box.is_front for box in options[0])
    # A copy made as floats could flush what a load of another type would have seen.
    if length and not has_front and all(load.value_type.scalar is element for load in loads):
        options.append([Tile(binding, loads, UI32)])
    most = _LARGEST_COUNTED // element.bytes
    return [small for each in options if (small := [t for t in each if prod(t.shape) <= most])]


def _count(facts: KernelFacts, tiles: list[Tile], in_part: bool) -> list[StagedTile]:
    """Trace one copy of the kernel that has them all, or of the part of it that they need."""
    if not tiles:
        return []
    copies: dict[SSAValue, SSAValue] = {}
    draft = _slice(facts, tiles, copies) if in_part else facts.kernel.clone(copies)
    stager = Stager(draft, facts.forms, Rewriter.insert_op, copies)
    staged = []
    for tile in tiles:
        target, fill = stager.fill(tile, 0)
        reads = [
            stager.read(tile, position, target, 0).owner for position in range(len(tile.loads))
        ]
        staged.append([*fill, *reads])
    sites: dict[object, CompiledSite] = {
        access.op: site for access, site in KernelFacts(draft, facts.target).compiled.items()
    }
    return [
        _best_padded(tile, facts, [sites[op] for op in new])
        for tile, new in zip(tiles, staged, strict=True)
    ]


def _slice(facts: KernelFacts, tiles: list[Tile], copies: dict[SSAValue, SSAValue]) -> ops.KernelOp:
    """A copy with the tiles' loads, all addresses, barriers and returns, and what those use."""
    kernel = facts.kernel

    def outermost(node: Operation | Block) -> Operation:
        op = kernel.block.find_ancestor_op_in_block(
            node if isinstance(node, Operation) else cast(Operation, node.parent_op())
        )
        return cast(Operation, op)

    def used_by(op: Operation) -> list[Operation]:
        return [outermost(value.owner) for each in (op, *walk(op)) for value in each.operands]

    wanted = [
        *(load for tile in tiles for load in tile.loads),
        *(each.owner for each in facts.dependence.addressing if isinstance(each, SSAValue)),
        *(op for op in walk(kernel) if type(op) in (ops.BarrierOp, ops.ReturnOp)),
    ]
    kept = set(reachable(map(outermost, wanted), used_by))
    body = Block([op.clone(copies) for op in kernel.block.ops if op in kept])
    return ops.KernelOp.create(attributes=kernel.attributes, regions=[Region(body)])


def _best_padded(tile: Tile, facts: KernelFacts, new: list[CompiledSite]) -> StagedTile:
    old, (fill, *shared) = [facts.compiled[op.access] for op in tile.loads], new
    before, filling = loads_cost(old), _filling(fill.written, shared[0].written)
    # The tile holds all that the loads fetch, whatever a sample of them suggests.
    before = before._replace(misses=min(before.misses, filling.misses))
    row, sites = tile.shape[-1], [each.written for each in (*old, *new)]
    word = max(WORD_BYTES // tile.binding.buffer.element.bytes, 1)
    choices = []
    for pad in (0, word, 2 * word) if prod(tile.shape[:-1]) > 1 else (0,):
        costs = [
            part_cost(site.written, padded)
            for site in shared
            for part in site.parts
            for padded in _padded(part, row, pad)
        ]
        trade = Trade(before, total([filling, *costs]), facts.target, sites)
        choices.append(StagedTile(tile, pad, trade))
    return max(choices, key=lambda choice: choice.trade.gain)


def _filling(load: Site, store: Site) -> Cost:
    """A loop's arithmetic is extra. That of one straight copy takes the place of the loads' own."""
    loop = store.op.parent_op()
    steps = len(loop.regions[0].block.ops) if isinstance(loop, ops.ForOp) else 0
    return loads_cost([CompiledSite(load)])._replace(instructions=steps * store.counts.requests)


def _padded(part: Part, row: int, pad: int) -> list[Part]:
    """A merged access falls apart where the padding leaves it misaligned."""
    if not pad:
        return [part]
    pieces = part.merged if pad % part.merged or row % part.merged else 1
    first = part.requests.indices
    return [
        part._replace(
            bytes=part.bytes // pieces,
            merged=part.merged // pieces,
            requests=part.requests._replace(
                indices=np.where(first == IDLE, IDLE, first + k + (first + k) // row * pad)
            ),
        )
        for k in range(pieces)
    ]


def _combined(binding: ops.BindingOp, tiles: list[StagedTile]) -> TilePlan:
    tiles = [each for each in tiles if each.trade.gain > 0] or tiles
    trades = [each.trade for each in tiles]
    sites = [site for trade in trades for site in trade.sites]
    trade = Trade(
        total(t.before for t in trades), total(t.after for t in trades), trades[0].target, sites
    )
    return TilePlan(
        binding, [load for each in tiles for load in each.tile.loads], None, trade, tiles=tiles
    )


def _affordable(
    candidates: list[TilePlan], facts: KernelFacts, budget: int, whole: float
) -> dict[ops.BindingOp, TilePlan]:
    """
    For each binding the first of its plans that fits and is worth the occupancy that it takes, or
    else its last, declined. Fewer warps slow the `whole` kernel, not only these loads.
    """
    target, threads, used = facts.target, facts.kernel.threads, facts.shared_bytes
    chosen, declined = dict[ops.BindingOp, TilePlan](), dict[ops.BindingOp, TilePlan]()
    for plan in (each for each in candidates if each.binding not in chosen):
        assert plan.trade is not None
        trade, rest = plan.trade, whole - plan.gain
        before, after = (target.resident_warps(threads, used + more) for more in (0, plan.bytes))
        if 0 < after < before:
            slowdown = target.throughput(before) / target.throughput(after) - 1
            trade = trade._replace(lost=LostOccupancy(before, after, rest * slowdown))
        if reason := no_room(plan.bytes, used, budget) or _too_little(trade):
            declined[plan.binding] = replace(plan, trade=trade, reason=reason)
        else:
            chosen[plan.binding] = replace(plan, trade=trade)
            used, whole = used + plan.bytes, rest
    return declined | chosen


def _with_barrier(
    chosen: list[TilePlan], facts: KernelFacts, whole: float
) -> dict[ops.BindingOp, TilePlan]:
    """
    All tiles share one barrier, which the plan that gains most is charged with. Together they must
    make a difference to the `whole` kernel.
    """
    barrier = Cost(barriers=float(prod(facts.kernel.grid_size) * facts.trace.batch.warps))
    gain = sum(plan.gain for plan in chosen) - barrier.weighted(facts.target)
    pays = gain >= _LEAST_GAIN * whole
    plans = {}
    for position, plan in enumerate(chosen):
        assert plan.trade is not None
        trade = plan.trade
        if not (pays and position):
            trade = trade._replace(after=total([trade.after, barrier]))
        slight = f"the kernel's cost of {whole:.0f} would fall by less than {_LEAST_GAIN:.0%}"
        reason = None if pays else _too_little(trade) or f"{slight}: {trade}"
        plans[plan.binding] = replace(plan, trade=trade, reason=reason)
    return plans

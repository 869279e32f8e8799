"""
The edits that give tiles their layouts.

    memref<32x32xf32, 3>    ->  memref<32x33xf32, 3>, and its views get the strides that follow
    %tile[%y, %x]           ->  %tile[%y, %x ^ (%y & 31)], spelled as ops before the access
    leadDimension = 64      ->  leadDimension = 72, with the rows

An op to which the old extent matters, such as `memref.dim`, is given a subview of the old shape.
An access through a view goes straight to the array if its subscripts change. They do, even
for wider rows, if they are not proved to stay in their row.
"""

from __future__ import annotations

import re
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import gcd, prod
from operator import lt
from typing import NamedTuple

import numpy as np

from vyreir.diagnostics import Location
from vyreir.dialect.op_rules import Invalid
from vyreir.formats.mlir.importer.affine_maps import strided_layout
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.patch.accesses import checked_axes, reindexed, stays_in_row
from vyreir.formats.mlir.patch.outline import Outline
from vyreir.formats.mlir.patch.placement import Placement, placed
from vyreir.formats.mlir.patch.spelling import Replacement, respelled, unknown_spelling
from vyreir.formats.mlir.patch.subscripts import NewOps, Subscripts
from vyreir.formats.mlir.patch.tiles import ACCESSES, CASTS, Array, Tile, Use, Window, row_major
from vyreir.formats.patching import Obstacle
from vyreir.layout.layouts import Layout, Repadded

_NEED_THE_SHAPE = (
    "memref.copy",
    "memref.transpose",
    "memref.expand_shape",
    "memref.collapse_shape",
)


class Change(NamedTuple):
    tiles: Sequence[Tile]
    """They share text."""
    layout: Layout
    run_span: int = 1


def replacements(new_ops: NewOps, changes: Iterable[Change]) -> list[Replacement]:
    """Raises an Obstacle for a layout that the text cannot take."""
    made: list[Replacement] = []
    wanted: dict[Hashable, object] = {}
    for change in changes:
        _require_all_users(change.tiles, new_ops.outline)
        rewrites = [_Rewrite(tile, change, new_ops, wanted) for tile in change.tiles]
        strays = {position for each in rewrites for position in each.strays()}
        for each in rewrites:
            made += each.run(strays)
    return [*new_ops.insertions(), *made]


def _require_all_users(tiles: Sequence[Tile], outline: Outline) -> None:
    """A global or a function changes for all that name it."""
    if len({tile.binding.buffer for tile in tiles}) > 1:
        raise Obstacle("it shares a function with memory of another size")
    named = [(t, op, 0) for t in tiles for op in t.declaring if op.name == "memref.get_global"]
    named += (
        (tile, use.step.op, use.position)
        for tile in tiles
        for use in tile.uses
        if use.step.op.name == "func.call"
    )
    seen = {(op.position, position) for _, op, position in named}
    for tile, op, position in named:
        for other in outline.references(declaration := tile.symbol(op)):
            if (other.position, position) not in seen:
                reason = f"'{declaration.symbol}' is also used by code that was not read"
                raise Obstacle(reason, other.where)


class _Rewrite:
    def __init__(
        self, tile: Tile, change: Change, new_ops: NewOps, wanted: dict[Hashable, object]
    ) -> None:
        self._tile, self._change, self._new_ops, self._wanted = tile, change, new_ops, wanted
        self._spelling, self._outline = new_ops.spelling, new_ops.outline
        self._placements: dict[Array, Placement] = {}
        self._made: list[Replacement] = []

    def strays(self) -> Iterator[Location]:
        """The ops that may leave a row."""
        for use in self._tile.uses:
            if not stays_in_row(use, self._tile, self._placed(use.window.array)):
                yield use.step.op.position

    def run(self, strays: Container[Location]) -> list[Replacement]:
        self._new_ops.stem = self._tile.binding.label.data
        self._declare()
        uses = [(use, use.step.op.position in strays) for use in self._tile.uses]
        moved = {use.step.op.position for use, may_stray in uses if self._reindexes(use, may_stray)}
        bypassed = self._bypassed(moved)
        for use, may_stray in uses:
            op = use.step.op
            self._keep_promise(use)
            if "leadDimension" in op.attributes:
                self._restride(use)
            if op.position in moved:
                self._reindex(use, may_stray)
            elif op.position in bypassed:
                self._made.append(bypassed[op.position])
            else:
                self._use(use)
            if may_stray and op.position not in moved:
                raise Obstacle(f"this '{op.name}' may leave its row", op.where)
        return self._made

    def _bypassed(self, moved: Container[Location]) -> dict[Location, Replacement]:
        """Removes the views whose accesses all go straight to the array now."""
        removals: dict[Location, Replacement] = {}
        is_needed: dict[str, bool] = {}
        for (op, *_), position, _, result in reversed(self._tile.uses):
            is_view = result and result.base and op.name != "memref.assume_alignment"
            is_spare = is_view and not is_needed.get(op.results[0].name, True)
            if is_spare and (removal := self._spelling.removal(op)):
                removals[op.position] = removal
            name, stays = op.operands[position].name, op.position not in removals
            is_needed[name] = is_needed.get(name, False) or (stays and op.position not in moved)
        return removals

    def _agree(self, op: Op, key: Hashable, wanted: object) -> None:
        """The text of a function serves all its calls."""
        if self._wanted.setdefault(key, wanted) != wanted:
            raise Obstacle("this text would need another edit for each call", op.where)

    def _placed(self, array: Array) -> Placement:
        if array not in self._placements:
            self._placements[array] = placed(array, self._tile, self._change.layout)
        return self._placements[array]

    def _declare(self) -> None:
        tile, spelling = self._tile, self._spelling
        whole = Window.whole(tile.root)
        old, new = tile.root.shape, self._placed(tile.root).shape
        if declared := tile.declared_type:
            self._made.append(declared._replace(text=respelled(declared.text, new)))
        for op in tile.declaring:
            shape = text.memref_type(op.results[0].type).shape
            if any(size is None and a != b for size, a, b in zip(shape, old, new, strict=True)):
                raise Obstacle("it cannot grow, since its size is not in its type", op.where)
            self._retype(spelling.type(op, len(op.operands)), op.results[0].type, whole, op)
            if op.name == "memref.get_global":
                self._global(tile.symbol(op), new)

    def _global(self, op: Op, shape: Sequence[int]) -> None:
        spelling = self._spelling
        start = spelling.find(op, r"\btype\s*=").end() if spelling.is_generic(op) else None
        type = spelling.listed_type(op, start or spelling.start(op))
        self._made.append(type._replace(text=respelled(type.text, shape)))
        if op.attributes.get("initial_value", "") in ("", "unit"):
            return
        value = spelling.find(op, r"\bdense\w*\s*<([^>]*)>(?:\s*:\s*(tensor<[^>]*>))?")
        if not re.fullmatch(r"dense\s*<[\w\s.+-]*>.*", value[1], re.DOTALL):
            raise Obstacle("its initial value lists its elements", op.where)
        if value[3]:
            self._made.append(Replacement(*value.span(3), respelled(value[3], shape)))

    def _restride(self, use: Use) -> None:
        """MLIR does not check a matrix's stride against its memref, so nothing else would tell."""
        op, layout = use.step.op, self._placed(use.window.array).layout
        old = new = text.integer(op.attributes["leadDimension"])
        if layout and 0 < old < prod(use.window.array.shape):
            new = int(np.diff(layout.apply(np.array([0, old])))[0])
        self._agree(op, (op.position, "leadDimension"), new)
        if new != old:
            found = self._spelling.find(op, r"\bleadDimension\s*=\s*([^\s:,}]+)")
            self._made.append(Replacement(*found.span(2), str(new)))

    def _reindexes(self, use: Use, may_stray: bool) -> bool:
        if use.step.op.name not in ACCESSES:
            return False
        op, window, placement = use.step.op, use.window, self._placed(use.window.array)
        does = placement.moves and (may_stray or not placement.widens)
        own = replace(window, array=replace(window.array, start=0)), str(placement.layout)
        self._agree(op, op.position, does and own)
        return does

    def _reindex(self, use: Use, may_stray: bool) -> None:
        op, window, change = use.step.op, use.window, self._change
        placement, written = self._placed(window.array), self._spelling.type(op, use.position)
        run = (
            change.run_span * self._tile.binding.buffer.element.bytes // window.array.element_bytes
        )
        subscripts = Subscripts(self._new_ops, op, placement, max(run, 1), may_stray)
        try:
            self._made += reindexed(use, self._tile, self._new_ops, subscripts)
        except Obstacle as obstacle:
            if not placement.widens:
                raise
            raise Obstacle(f"{obstacle.reason}, and it may leave its row", obstacle.at) from None
        if window.base is None:
            self._retype(written, op.operands[use.position].type, window, op)
            return
        type = window.base.spelled
        if placement.shape != window.array.shape:
            if re.search(r"\?|strided|affine_map", window.base.type):
                raise Obstacle("it is viewed through a cast to other sizes or strides", op.where)
            type = respelled(window.base.type, placement.shape)
        self._made.append(written._replace(text=type))

    def _use(self, use: Use) -> None:
        op, position, window, result = use.step.op, *use[1:]
        spelling, placement = self._spelling, self._placed(window.array)
        if isinstance(self._change.layout, Repadded) and result:
            self._require_no_pad(use)
        if op.name == "memref.copy" and placement.moves:
            self._require_copyable(use)
        written, type = spelling.type(op, position), op.operands[position].type
        if self._needs_old_shape(use):
            source = self._narrowed(use, written)
            self._made.append(written._replace(text=source))
        else:
            source = self._retype(written, type, window, op)
        if op.name == "func.call":
            self._parameter(self._tile.symbol(op), position, window)
        if result is None or not op.results:
            return
        if op.name == "memref.assume_alignment" and not spelling.is_generic(op):
            return
        if result.base is None and op.name not in CASTS:
            self._array(op, window, result)
        elif placement.widens:
            self._require_same_window(op, window)
        # The verifier wants a reshape to have a layout if its source has one.
        has_layout = op.name.endswith("_shape") and "strided" in source
        written = spelling.type(op, len(op.operands))
        self._retype(written, op.results[0].type, result, op, has_layout)

    def _retype(
        self, written: Replacement, type: str, window: Window, op: Op, has_layout: bool = False
    ) -> str:
        """`type` is what the tree says that `written` is."""
        old = text.memref_type(type)
        if respelled(written.text, old.shape) != written.text:
            raise unknown_spelling(op)
        shape, layout = self._shape(old, window), self._layout(old, window, op, has_layout)
        self._agree(op, written.start, (shape, layout))
        if shape == old.shape and layout is None:
            return written.text
        self._made.append(
            written._replace(text=respelled(written.text, shape, layout, bool(old.layout)))
        )
        return self._made[-1].text

    def _shape(self, old: text.MemRef, window: Window) -> tuple[int | None, ...]:
        if window.base:
            return old.shape
        pairs = zip(old.shape, self._placed(window.array).shape, strict=True)
        return tuple(size and new for size, new in pairs)

    def _layout(self, old: text.MemRef, window: Window, op: Op, has_layout: bool) -> str | None:
        """The window's strides and offset in the new shape, unless the type says them already."""
        before, after = row_major(window.array.shape), row_major(self._placed(window.array).shape)
        axes = [axis for axis, _ in window.dimensions]
        axes += (axis for axis, each in enumerate(window.origin) if each.constant or each.terms)
        is_same = all(before[axis] == after[axis] for axis in axes)
        if is_same and (old.layout or not has_layout):
            return None
        with _obstacle_at(op):
            offset, strides = strided_layout(old)
        if strides is None and window.base is None:
            return None
        if strides is None:
            strides = [each or None for each in row_major([size or 0 for size in old.shape])]
        is_open = offset is not None and any(each.terms for each in window.origin)
        pairs = list(zip(strides, window.dimensions, strict=True))
        if is_open or any(stride is not None and each.step is None for stride, each in pairs):
            raise Obstacle("this type fixes a stride or an offset that may vary", op.where)
        steps = ["?" if old is None else (step or 0) * after[axis] for old, (axis, step) in pairs]
        first = sum(each.constant * pitch for each, pitch in zip(window.origin, after, strict=True))
        return _strided(steps, "?" if offset is None else first)

    def _needs_old_shape(self, use: Use) -> bool:
        op, array = use.step.op, use.window.array
        pairs = enumerate(zip(array.shape, self._placed(array).shape, strict=True))
        grown = {axis for axis, (old, new) in pairs if old != new}
        if use.window.base or not grown:
            return False
        if op.name == "memref.dim":
            return self._outline.constant(op, 1) in (None, *grown)
        if op.name.startswith("vector.transfer"):
            return bool(grown & checked_axes(op))
        return op.name in _NEED_THE_SHAPE and (use.result is None or use.result.base is not None)

    def _narrowed(self, use: Use, written: Replacement) -> str:
        """Gives the op a subview of the old shape in place of the array. Its type comes back."""
        op, shape = use.step.op, use.window.array.shape
        old = text.memref_type(op.operands[use.position].type)
        shrinks = any(map(lt, self._placed(use.window.array).shape, shape))
        if shrinks or old.layout or (None in old.shape and use.result):
            raise Obstacle(f"this '{op.name}' would see the new size", op.where)
        wider, operand = self._shape(old, use.window), self._spelling.operand(op, use.position)
        strides = [each or "?" for each in row_major([size or 0 for size in wider])]
        source, type = (
            respelled(written.text, wider),
            respelled(written.text, shape, _strided(strides, 0)),
        )
        lists = {"offsets": [0] * len(shape), "sizes": list(shape), "strides": [1] * len(shape)}
        custom = f"memref.subview {operand.text}{' '.join(map(str, lists.values()))}"
        fields = "".join(f", static_{k} = array<i64: {str(v)[1:-1]}>" for k, v in lists.items())
        generic = (
            f'"memref.subview"({operand.text}) <{{operandSegmentSizes = array<i32: 1, 0, 0, 0>'
        )
        custom += f" : {source} to {type}"
        generic += f"{fields}}}> : ({source}) -> {type}"
        name = self._new_ops.add(op, "unpadded", custom, custom, generic)
        self._made.append(operand._replace(text=name))
        return type

    def _parameter(self, callee: Op, position: int, window: Window) -> None:
        spelling, arguments = self._spelling, callee.regions[0][0].args
        earlier = sum(text.is_memref(each.type) for each in arguments[:position])
        written = [spelling.declared_type(callee, earlier)]
        if spelling.is_generic(callee):
            start = spelling.find(callee, r"\bfunction_type\s*=").end()
            written.append(spelling.listed_type(callee, start, earlier))
        for each in written:
            self._retype(each, arguments[position].type, window, callee)

    def _array(self, op: Op, source: Window, result: Window) -> None:
        """The op says where its array starts, or what shape it has."""
        spelling, old, new = self._spelling, result.array, self._placed(result.array)
        if op.name == "memref.view":
            if new.start != old.start:
                start = self._new_ops.constant(op, new.start)
                self._made.append(spelling.operand(op, 1)._replace(text=start))
            return
        parent = self._placed(source.array)
        if (parent.start, prod(parent.shape)) != (new.start, prod(new.shape)):
            raise Obstacle("it gives this shape another number of elements", op.where)
        if op.name == "memref.expand_shape":
            self._made.append(spelling.numbers(op, "output_shape", new.shape))
        elif op.name == "memref.reinterpret_cast":
            self._made.append(spelling.numbers(op, "sizes", new.shape))
            self._made.append(spelling.numbers(op, "strides", row_major(new.shape)))

    def _require_same_window(self, op: Op, source: Window) -> None:
        """Some views count on rows that lie end to end."""
        before, after = row_major(source.array.shape), row_major(self._placed(source.array).shape)
        joins = op.name == "memref.reinterpret_cast"
        if op.name == "memref.collapse_shape":
            shape = text.memref_type(op.operands[0].type).shape
            for group in map(text.integers, text.items(op.attributes["reassociation"])):
                axes = [source.dimensions[n].axis for n in group if shape[n] != 1]
                joins |= any(after[a] * before[axes[0]] != before[a] * after[axes[0]] for a in axes)
        if joins:
            raise Obstacle(f"this '{op.name}' needs rows that lie end to end", op.where)

    def _require_no_pad(self, use: Use) -> None:
        """No access reaches the old pad, but a view that covers it would not fit the new shape."""
        op, array = use.step.op, use.window.array
        if op.name == "memref.subview" and use.window.base is None:
            keys = (f"static_{key}" for key in ("offsets", "sizes", "strides"))
            lists = (text.integers(op.attributes[key]) for key in keys)
            for first, size, step, end in zip(*lists, self._placed(array).shape, strict=True):
                if max(first, 0) + (max(size, 1) - 1) * max(step, 1) >= end:
                    raise Obstacle("this view covers the pad that it would take away", op.where)

    def _require_copyable(self, use: Use) -> None:
        op = use.step.op
        if not self._placed(use.window.array).widens:
            raise Obstacle("'memref.copy' cannot follow new subscripts", op.where)
        with _obstacle_at(op):
            is_block = all(_is_contiguous(text.memref_type(each.type)) for each in op.operands)
        if is_block:
            # MLIR lowers any other copy to a call into a library of the host's.
            raise Obstacle(
                "this 'memref.copy' is one block of memory, and has to stay so", op.where
            )

    def _keep_promise(self, use: Use) -> None:
        """An alignment that the op promises must still hold."""
        op, array, buffer = use.step.op, use.window.array, self._tile.binding.buffer
        promised = text.integer(op.attributes.get("alignment", "1"))
        if op.name == "memref.assume_alignment":
            new = self._placed(array)
            rows = zip(use.window.origin, row_major(array.shape), row_major(new.shape), strict=True)
            moves = (
                (factor or 1) * (after - before) * array.element_bytes
                for origin, before, after in rows
                for _, factor in (*origin.terms, *[("", origin.constant)] * bool(origin.constant))
            )
            breaks = gcd(new.start - array.start, *moves) % max(promised, 1) > 0
        elif (span := promised // buffer.element.bytes) > 1:
            starts = np.arange(0, buffer.length or 0, span)
            breaks = bool((self._change.layout.apply(starts) % span).any())
        else:
            return
        if breaks:
            raise Obstacle(f"it would break this promise of {promised}-byte alignment", op.where)


@contextmanager
def _obstacle_at(op: Op) -> Iterator[None]:
    """The importer works out a view's strides, and so never had to read this type's."""
    try:
        yield
    except Invalid as fault:
        raise Obstacle(fault.message, op.where) from None


def _is_contiguous(type: text.MemRef) -> bool:
    strides = strided_layout(type)[1]
    dense = row_major([size or 0 for size in type.shape])
    triples = zip(strides or (), dense, type.shape, strict=False)
    return all(stride == wanted or size == 1 for stride, wanted, size in triples)


def _strided(strides: Sequence[object], offset: object) -> str:
    return f"strided<[{', '.join(map(str, strides))}]{f', offset: {offset}' * (offset != 0)}>"

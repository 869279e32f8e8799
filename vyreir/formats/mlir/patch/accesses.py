"""Gives an access new subscripts. One that went through a view goes straight to the array."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

import numpy as np

from vyreir.analysis.intervals import Interval, weighted_sum
from vyreir.dialect.ops import Access
from vyreir.formats.mlir.importer.affine_maps import affine_map
from vyreir.formats.mlir.importer.scalars import Index
from vyreir.formats.mlir.parsing import text
from vyreir.formats.mlir.parsing.generic import Op
from vyreir.formats.mlir.patch.placement import Placement
from vyreir.formats.mlir.patch.spelling import Replacement, Spelling
from vyreir.formats.mlir.patch.subscripts import NewOps, Subscripts
from vyreir.formats.mlir.patch.tiles import BY_ADDRESS, Tile, Use, Window, row_major
from vyreir.formats.patching import Obstacle

_PLAIN = {"affine.load": "memref.load", "affine.store": "memref.store"}
_PLAIN |= {"affine.vector_load": "vector.load", "affine.vector_store": "vector.store"}


def reindexed(
    use: Use, tile: Tile, new_ops: NewOps, subscripts: Subscripts
) -> Iterator[Replacement]:
    """All its edits but that of the memref's type."""
    op, position, window, spelling = use.step.op, use.position, use.window, new_ops.spelling
    _require_one_address(use)
    if window.base and window.base.function != new_ops.outline.place(op).function.position:
        raise Obstacle("this function sees only a part of it", op.where)
    if op.name in _PLAIN:
        old, count = new_ops.affine_subscripts(op, position), len(op.operands) - position - 1
        yield from _without_map(spelling, op)
    else:
        count = len(window.dimensions)
        old = [tile.subscript(op, position + 1 + n) for n in range(count)]
    new, memref = subscripts.of(window.moved(old)), spelling.operand(op, position)
    array = window.base.name if window.base else memref.text
    if not spelling.is_generic(op):
        end = spelling.find(op, r"\]", memref.end).end()
        yield Replacement(memref.start, end, f"{array}[{', '.join(new)}]")
        return
    end = spelling.operand(op, position + count).end
    yield Replacement(memref.start, end, ", ".join([array, *new]))
    if count != len(new):
        start = spelling.type(op, position).end
        types = spelling.find(op, rf"(?:\s*,\s*index){{{count}}}\s*[,)]", start)
        yield Replacement(start, types.end() - 1, ", index" * len(new))
        if op.name == "nvgpu.device_async_copy":
            _, _, *rest = text.integers(op.attributes["operandSegmentSizes"])
            yield spelling.numbers(op, "operandSegmentSizes", [1, len(new), *rest])


def stays_in_row(use: Use, tile: Tile, placement: Placement) -> bool:
    """
    Whether it is proved of the subscripts that the layout takes apart.

    MLIR asks that of every subscript, but lowers one that strays to the address that it adds up to.
    """
    if (change := placement.change) is None or not placement.moves:
        return True
    array, ranges, size = use.window.array, tile.facts.ranges, tile.binding.buffer.element.bytes
    strides = [each * array.element_bytes // size for each in row_major(array.shape)]
    axes = range(change.axis, min(change.axis + 2 - placement.widens, len(strides)))

    def bounds(index: Index, access: Access) -> Interval:
        is_erased = index.low.first_use is None
        found = index.bounds if is_erased else ranges.of(index.low, access.op)
        return min(index.bounds, found, key=lambda each: each.size)

    for access, aim in use.step.accesses.items():
        if access.binding is not tile.binding:
            continue
        if aim is None or aim.origin[0].known != array.start // size:
            return False
        if [each.known for each in aim.pitches[1:]] != strides:
            return False
        terms = [(bounds(each, access), n) for each, n in zip(aim.origin[1:], strides, strict=True)]
        if not all(weighted_sum(terms[n:]).within(0, strides[n - 1] - aim.span) for n in axes):
            return False
    return True


def _require_one_address(use: Use) -> None:
    """The layout keeps the importer's vectors whole, so the op must be one of those."""
    (op, operands, results, accesses), window = use.step, use.window
    shapes = (each.shape for each in (*results, *operands) if isinstance(each, np.ndarray))
    shape = None if op.name in BY_ADDRESS else next(shapes, None)
    if shape is None or shape == text.memref_type(op.operands[use.position].type).element.shape:
        return
    width, whole = prod(shape), Window.whole(window.array)
    if width > 1 and [each.value_type.width for each in accesses] != [width]:
        raise Obstacle(f"this '{op.name}' is not known to be one aligned access", op.where)
    is_transfer = op.name.startswith("vector.transfer")
    if (is_transfer or len(shape) > 1) and window.dimensions != whole.dimensions:
        raise Obstacle(f"this '{op.name}' goes through a view of another shape", op.where)
    # One access of several elements has no guard for each, so it was proved to be in bounds.
    is_inside = len(shape) == 1 and width > 1 and window.array.shape[-1] % width == 0
    if is_transfer and checked_axes(op) and not is_inside:
        raise Obstacle(f"this '{op.name}' may be out of bounds", op.where)


def _without_map(spelling: Spelling, op: Op) -> Iterator[Replacement]:
    """No affine map can say a layout, so the access becomes a plain one."""
    start = spelling.start(op) + spelling.is_generic(op)
    yield Replacement(start, start + len(op.name), _PLAIN[op.name])
    if spelling.is_generic(op):
        found = spelling.find(op, r"(\s*<?\{\s*)?\bmap\s*=\s*")
        end = text.end_of_item(spelling.text, found.end(), ",}")
        if spelling.text[end] == ",":
            yield Replacement(found.end(2) if found[2] else found.start(), end + 1)
        elif found[2]:
            yield Replacement(found.start(), end + 1 + ("<" in found[2]))
        else:
            yield Replacement(spelling.text.rindex(",", 0, found.start()), end)


def checked_axes(transfer: Op) -> set[int | None]:
    """The axes along which a transfer is not promised to be in bounds."""
    along = affine_map(transfer.attributes["permutation_map"]).positions()
    promises = text.items(transfer.attributes.get("in_bounds", "[]")) or ["false"] * len(along)
    return {axis for axis, promise in zip(along, promises, strict=False) if promise != "true"}

"""
Changes the `ldm` of each wmma call along with the rows of its tile.

Where a size is left open, an `ldm` must be spelled like the length of its row.
"""

from __future__ import annotations

from collections.abc import Iterator

from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.patch.accounting import obstacle_at
from vyreir.formats.cuda.patch.changes import TextEdits
from vyreir.formats.cuda.patch.code import Span
from vyreir.formats.cuda.patch.flow import Fragment
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.layout.layouts import Layout
from vyreir.transforms.bank_pad.strides import stride_of


def edit_strides(texts: TextEdits, tile: Tile, layout: Layout, row: Span | None = None) -> None:
    """`row` is the bound that grows with them, which they must follow if sizes are left open."""
    family, strides = tile.memory.family, tile.strides.under(layout) or {}
    changes = {
        ((stride_of(access) or 0) * tile.scalar_bytes, new * tile.scalar_bytes)
        for access, new in strides.items()
    }
    for fragment in tile.flow.fragments:
        for call, ldm in _given(tile, fragment):
            size, span = fragment.element_bytes, _argument(tile, call, ldm)
            own = {new - old for old, new in changes if ldm.constant in (None, old // size)}
            if span is None or len(own) != 1:
                raise obstacle_at(tile, ldm, "this ldm cannot be changed with its rows")
            is_the_row = row is not None and _squeezed(tile, span) == _squeezed(tile, row)
            if family.is_anything_open(tile.config) and not is_the_row:
                raise obstacle_at(tile, ldm, "this ldm may not follow its rows in another build")
            [more] = own
            texts.add(tile, call, family.code.increased(span, more // size) if more else [])


def _given(tile: Tile, fragment: Fragment) -> Iterator[tuple[Node, Node]]:
    """Each call that spells the number out. A helper that only hands it on is passed over."""
    functions, parameter = tile.config.functions, fragment.ldm.bare().named
    ldms = {each.ldm.bare() for each in tile.flow.fragments}
    is_handed_on = parameter and parameter.kind == "ParmDecl"
    if parameter and is_handed_on and ldms.issuperset(functions.uses[parameter]):
        for call in functions.uses.get(functions.owners[parameter], ()):
            arguments = functions.arguments(call)
            if any(each in tile.flow.offsets for each in arguments):
                yield from ((call, a) for a, to in arguments.items() if to is parameter)
        if not functions.owners[parameter].is_kernel:
            return
    yield fragment.call, fragment.ldm


def _argument(tile: Tile, call: Node, argument: Node) -> Span | None:
    """Its text. One that a macro hands on is edited in the macro's body."""
    code, arguments = tile.memory.family.code, tile.config.functions.arguments(call)
    name = next((e for e in call.operands[0].walk() if e.kind == "DeclRefExpr"), None)
    spans = code.arguments(name) if name else []
    if len(spans) != len(arguments):
        return None
    return dict(zip(reversed(arguments), spans, strict=True))[argument]


def _squeezed(tile: Tile, span: Span) -> bytes:
    return tile.memory.family.code.text(span).replace(b" ", b"")

"""
Sends every address through a small function: `tile[y][x]` becomes `tile[f(y * 32 + x)]`.

It suits any array, and any pointer into one. `index_search` chooses the layout.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from math import gcd, prod

from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.patch.accounting import (
    obstacle_at,
    out_of_reach,
    written_bounds,
)
from vyreir.formats.cuda.patch.changes import TextEdits
from vyreir.formats.cuda.patch.code import PRODUCT, SIMPLE, SUM, Span, is_decimal
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.flow import Site, holds_address, subscripted
from vyreir.formats.cuda.patch.launch_sizes import block_bytes, launch_edits
from vyreir.formats.cuda.patch.leading_dimensions import edit_strides
from vyreir.formats.cuda.patch.placement import place_above, unused_name
from vyreir.formats.cuda.patch.steps import Moved, Role, Steps
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.formats.patching import Edit, Obstacle, encoded
from vyreir.layout.layouts import Layout, Padding, Parts, Repadded, Xor

_NO_ANCHOR = "the start of the array has no name here"
_OVERLOADS = {
    "ij": "The same for i + j, written so that the compiler can fold j into the address.",
    "ijk": "The same for i + j + k, where k is likely to be whole rows.",
}


def function_of(layout: Layout) -> Layout:
    """The part of a layout that the function applies. An old pad is dropped in its argument."""
    return layout.inner if isinstance(layout, Repadded) else layout


class IndexFunction:
    """The edits for one layout: the definition, the bounds, and a call at each site."""

    def __init__(
        self, family: Family, layout: Layout, layouts: dict[Tile, Layout], taken: set[str]
    ) -> None:
        self._family, self._code, self._layouts = family, family.code, layouts
        self._layout = function_of(layout)
        self._pad = layout if isinstance(layout, Repadded) else None
        self._steps = Steps(family.code, self._layout, layouts)
        self.expression = self._layout.spelled(self._steps.has_steps).text("i")
        sites = [(tile, site) for tile in layouts for site in tile.sites]
        names = {site.base.bare().name for _, site in sites}
        declared = {tile.memory.declaration.name for tile in layouts if not tile.memory.is_dynamic}
        names = declared or (names if all(site.base.bare().named for _, site in sites) else set())
        self._array = names.pop() if len(names) == 1 else None
        self._name = encoded(unused_name(family, self._array or "shared", taken))
        self._address_units: set[int] = set()
        """The size of an element, once an address is sent through the function."""
        self._offset_texts = {
            self._code.key(site.node)
            for tile, site in sites
            if not self._is_aligned(tile, self._base(tile, site))
        }

    def edits(self) -> list[Edit]:
        texts, bounds = TextEdits(self._family, self._layouts), set[Edit]()
        for tile in self._layouts:
            edit = self._flattened if tile.memory.rank > 1 else self._call
            for site in tile.sites:
                is_address = holds_address(tile.config.unit.types.of(site.node))
                is_address &= not site.is_subscript
                texts.add(tile, site.node, (self._in_address if is_address else edit)(tile, site))
            for node in _first_elements(tile):
                texts.add(tile, node, self._one_subscript(tile, node))
            edit_strides(texts, tile, self._layouts[tile])
            bounds.update(() if tile.memory.is_dynamic else self._bound(tile))
        edits = [*sorted(bounds), *texts.agreed()]
        at = place_above(self._family, [edit.start for edit in edits])
        definition = Edit(at, at, self._definition())
        return [definition, *edits, *launch_edits(self._family, self._layouts)]

    def _definition(self) -> bytes:
        of = self._array or "shared memory"
        lines = [
            f"// Where element i of {of} is kept, so that a warp's accesses spread over the banks."
        ]
        # Whoever reviews the patch, or adds a launch later, does not see the messages.
        if any(tile.memory.is_dynamic and tile.is_last for tile in self._layouts):
            need = f"a multiple of {block_bytes(self._layouts)} bytes"
            if isinstance(self._layout, Padding):
                need = f"{self._layout.extra} more elements in every {self._layout.pitch}"
            elif isinstance(self._layout, Parts):
                need = f"at least {block_bytes(self._layouts)} bytes"
            lines.append(f"// A launch must ask for {need} of dynamic shared memory.")
        # A pointer that is past the start can be indexed backwards.
        offsets = (o for tile in self._layouts for site in tile.sites for o in site.offsets)
        is_signed = isinstance(self._layout, Xor) and any(o.finest for o in offsets)
        is_signed |= self._steps.needs_sign
        type = "int" if is_signed else "unsigned"
        name = self._name.decode()
        head = f"static __host__ __device__ constexpr {type} {name}"
        lines.append(f"{head}({type} i) {{ return {self.expression}; }}")
        for names, result in self._steps.overloads(name):
            parameters = ", ".join(f"{type} {each}" for each in names)
            lines += [
                f"// {_OVERLOADS[names]}",
                f"{head}({parameters}) {{",
                f"    return {result};",
                "}",
            ]
        if len(self._address_units) > 1:
            raise Obstacle("its addresses count elements of two sizes")
        for size in self._address_units:
            lines += [
                "// The same for an address, given that of element 0.",
                "template <typename Start, typename Address>",
                f"static __device__ Address {name}_at(Start start, Address address) {{",
                f"    const int i = int(address - Address(start)) / {size};",
                f"    return Address(start) + {name}(i) * {size};",
                "}",
            ]
        return encoded("\n".join(lines) + "\n\n")

    def _extents(self, bounds: Sequence[Span]) -> list[bytes]:
        """As factors, and without the pad that is taken away."""
        code, pad = self._code, self._pad
        extents = [code.operand(each, PRODUCT) for each in bounds]
        if pad:
            start, end = code.trimmed(bounds[-1])
            added = re.search(rb"\s*\+\s*%d$" % (pad.pitch - pad.used), code.bare[start:end])
            is_plain = added and code.binds(code.text(bounds[-1]), SUM, start)
            rest = Span(start, start + added.start()) if added and is_plain else None
            extents[-1] = code.operand(rest, PRODUCT) if rest else b"%d" % pad.used
        return extents

    def _bound(self, tile: Tile) -> list[Edit]:
        """One that has room for the layout, whatever a macro or a template makes of it."""
        code, memory, layout = self._code, tile.memory, self._layout
        grows = memory.has_open_size or any(
            each.growth(its) for each, its in self._layouts.items() if each.array == tile.array
        )
        can_grow = tile.is_whole and tile.element is memory.type.innermost
        can_grow &= not memory.has_open_type and not tile.flow.measured
        if tile.flow.measured and (grows or memory.rank > 1):
            raise obstacle_at(tile, tile.flow.measured[0], "its size is taken")
        if grows and not can_grow:
            raise obstacle_at(tile, memory.declaration, "it may not grow")
        if not can_grow and memory.rank == 1:
            return []
        bounds = written_bounds(tile)
        extents = self._extents(bounds)
        size = b" * ".join(extents)
        if all(map(is_decimal, extents)):
            needed = layout.size(count := prod(map(int, extents)))
            size = b"%d" % needed if grows and needed != count else size
        elif isinstance(layout, (Padding, Parts)):
            size = b"%s(%s)" % (self._name, size)
        elif can_grow and prod(map(int, filter(is_decimal, extents))) % (block := layout.size(1)):
            size = b"(%s + %d) / %d * %d" % (size, block - 1, block, block)
        whole = Span(bounds[0].start, bounds[-1].end)
        return [] if size == code.text(whole) else [Edit(*whole, size)]

    def _flattened(self, tile: Tile, site: Site) -> list[Edit]:
        """`[row][col]` becomes `[name(row * PITCH + col)]`. Only the brackets are touched."""
        code, node, spans = self._code, site.node, list[Span]()
        while node.kind == "ArraySubscriptExpr":
            span = code.subscript(node)
            if span is None or (spans and code.next_token(span.end + 1) + 1 != spans[0].start):
                raise out_of_reach(tile, site.node)
            spans.insert(0, span)
            node = node.operands[0].bare()
        bounds = code.bounds(tile.memory.declaration)
        if node.referenced not in tile.flow.roots or len(spans) != len(bounds):
            raise obstacle_at(tile, site.node, "a pointer that counts in its rows cannot be moved")
        extents = self._extents(bounds)
        pitches = [
            b"".join(b" * " + each for each in extents[n:]) for n in range(1, len(spans) + 1)
        ]
        outer = self._steps.outer(site) or (Role.START,) * (len(spans) - 1)
        cut = self._steps.cut(site, spans[-1], has_start=not all(outer))
        edits, moved, opening = cut.edits, list[Moved](), b"[%s(" % self._name
        roles = *outer, Role.STEP if cut.is_empty else Role.START
        for span, pitch, role in zip(spans, pitches, roles, strict=True):
            if role:
                moved += [(role, code.operand(span, SIMPLE) + pitch)] if pitch else []
                edits.append(Edit(span.start - 1, span.end + 1, b""))
                continue
            is_bare = code.binds(code.text(span), SIMPLE if pitch else SUM, span.start)
            before, after = (b"", b"") if is_bare else (b"(", b")")
            edits.append(Edit(span.start - 1, span.start, opening + before))
            edits.append(Edit(span.end, span.end + 1, after + pitch))
            opening = b" + "
        start, end, text = edits.pop()
        return [
            *edits,
            Edit(start, end, text + self._steps.arguments([*moved, *cut.moved]) + b")]"),
        ]

    def _one_subscript(self, tile: Tile, node: Node) -> list[Edit]:
        """`[0][0]` becomes `[0]`."""
        name, whole = self._code.postfix(subscripted(node)), self._code.postfix(node)
        if name is None or whole is None:
            raise out_of_reach(tile, node)
        return [Edit(name.end, whole.end, b"[0]")]

    def _in_address(self, tile: Tile, site: Site) -> list[Edit]:
        """`base + i * 2` becomes `base + f(i) * 2`. Any other is counted from such a `base`."""
        code, name, flow, size = self._code, self._name, tile.flow, tile.element.size
        if self._pad:
            raise obstacle_at(tile, site.node, "this address counts the pad of its rows")
        variable = site.base.bare().named
        for step in flow.functions.assignments(variable) if variable else ():
            if step.operator != "=":
                raise obstacle_at(tile, step, "an address that is stepped cannot be swizzled")
        if code.key(site.node) in self._offset_texts:
            anchors = [each for each in _anchors(tile, site.node) if self._is_aligned(tile, each)]
            kinds = {flow.functions.types.of(each).kind: each for each in anchors}
            anchor = kinds.get("scalar") or kinds.get("pointer") or kinds.get("array")
            if anchor is None or (flow.has_generic_addresses and "scalar" not in kinds):
                raise obstacle_at(tile, site.node, _NO_ANCHOR)
            start, span = encoded(anchor.name), code.expression(site.node)
            start = start if "scalar" in kinds else b"__cvta_generic_to_shared(%s)" % start
            self._address_units.add(size)
            around = b"%s(%s, " % (name + b"_at", start), b")"
        elif site.base is site.node:
            return []
        elif self._base(tile, site) is site.base and self._counts_elements(tile, site):
            span = code.expression(flow.steps[site.node])
            inside = span and code.enclosed(span.start, b"()")
            is_enclosed = span and inside and inside.end + 1 == span.end
            around = (name, b"") if is_enclosed else (name + b"(", b")")
        else:
            span, around = (
                self._addend(tile, site),
                (name + b"(int(", b") / %d) * %d" % (size, size)),
            )
        if span is None:
            raise out_of_reach(tile, site.node)
        return code.wrapped(span, *around)

    def _counts_elements(self, tile: Tile, site: Site) -> bool:
        is_step = site.node in tile.flow.steps and site.node not in tile.flow.in_bytes
        return is_step and site.element is tile.element

    def _base(self, tile: Tile, site: Site) -> Node:
        """In `p + a + b` it is `p`."""
        base = site.base
        while _is_sum(site.node) and _is_sum(base) and base.operands[0] in tile.flow.offsets:
            base = base.operands[0]
        return base

    def _is_aligned(self, tile: Tile, pointer: Node) -> bool:
        """Whether the layout looks the same from there as from the tile's start."""
        period = tile.element.size * self._layout.period if isinstance(self._layout, Xor) else 0
        inside = range(tile.start_bytes, tile.start_bytes + tile.length * tile.scalar_bytes)
        offsets = [o for o in tile.flow.offsets[pointer] if tile.is_whole or o.constant in inside]
        distances = (n for o in offsets for n in (o.constant - tile.start_bytes, o.granule))
        is_fixed = bool(offsets) and not any(o.is_open for o in offsets)
        return is_fixed and gcd(period, *distances) == period

    def _call(self, tile: Tile, site: Site) -> list[Edit]:
        code, name = self._code, self._name
        scale, rest = divmod(site.element.size, tile.element.size)
        if rest or tile.span % (scale * tile.per_element):
            raise obstacle_at(tile, site.node, "it is indexed in units of two sizes")
        if code.key(site.node) in self._offset_texts:
            return self._from_anchor(tile, site)
        if site.base is site.node:
            return []
        index = code.subscript(site.node) if site.is_subscript else self._addend(tile, site)
        if index is None:
            raise out_of_reach(tile, site.node)
        if code.text(index) == b"0":
            return []
        if scale > 1:
            return code.wrapped(index, name + b"(", b" * %d) / %d" % (scale, scale), PRODUCT)
        pattern = SUM if b"," in code.text(index) else None
        cut = self._steps.cut(site, index)
        return [
            *cut.edits,
            *code.wrapped(index, name + b"(", self._steps.arguments(cut.moved) + b")", pattern),
        ]

    def _addend(self, tile: Tile, site: Site) -> Span | None:
        code, base = self._code, self._base(tile, site)
        whole, first = code.expression(site.node), code.expression(base)
        if whole is None or first is None or first.start != whole.start:
            # The base may be made by a macro.
            is_last_term = _is_sum(site.node) and site.node.operands[0] is base
            return code.expression(site.node.operands[1]) if is_last_term else None
        plus = code.next_token(first.end)
        return Span(plus + 1, whole.end) if code.bare[plus : plus + 1] == b"+" else None

    def _from_anchor(self, tile: Tile, site: Site) -> list[Edit]:
        """`row[x]` becomes `tile[f(row - tile + x)]`, and `p` becomes `tile + f(p - tile)`."""
        code, types = self._code, tile.config.unit.types
        base = site.base if site.is_subscript else site.node
        anchors = [
            each
            for each in _anchors(tile, base)
            if types.of(each).kind != "reference"
            and types.of(each).inner is site.element is tile.element
            and self._is_aligned(tile, each)
        ]
        if not anchors or types.of(base).kind not in ("pointer", "array"):
            raise obstacle_at(tile, site.node, _NO_ANCHOR)
        anchor, pointer = encoded(anchors[0].name), code.expression(base)
        index = code.subscript(site.node) if site.is_subscript else None
        is_adjacent = pointer and index and code.next_token(pointer.end) + 1 == index.start
        if pointer is None or (site.is_subscript and not is_adjacent):
            raise out_of_reach(tile, site.node)
        opening = b"%s[%s(" % (anchor, self._name)
        if index:
            cut = self._steps.cut(site, index, has_start=True)
            rest, closing = b" - %s" % anchor, self._steps.arguments(cut.moved) + b")]"
            if cut.is_empty:
                whole = Edit(index.start - 1, index.end + 1, rest + closing)
                return [Edit(pointer.start, pointer.start, opening), whole]
            is_bare = code.binds(code.text(index), SUM, index.start)
            return [
                *cut.edits,
                Edit(pointer.start, pointer.start, opening),
                Edit(index.start - 1, index.start, rest + (b" + " if is_bare else b" + (")),
                Edit(index.end, index.end + 1, closing if is_bare else b")" + closing),
            ]
        parent, _ = tile.config.functions.above(base)
        star = pointer.start - 1
        if parent.kind == "UnaryOperator" and code.bare[star : star + 1] == b"*":
            closing = b" - %s)]" % anchor
            return [Edit(star, pointer.start, opening), Edit(pointer.end, pointer.end, closing)]
        return code.wrapped(pointer, b"(%s + %s(" % (anchor, self._name), b" - %s))" % anchor, SUM)


def _anchors(tile: Tile, pointer: Node) -> list[Node]:
    """The variables that it is always made from, and that never change."""
    first, *others = (each.through for each in tile.flow.offsets[pointer])
    return [each for each in first if all(each in other for other in others)]


def _first_elements(tile: Tile) -> Iterator[Node]:
    """Each `tile[0][0]` whose address is only a start to count from."""
    sites, types = {site.node for site in tile.sites}, tile.flow.functions.types
    for node, offsets in tile.flow.offsets.items() if tile.memory.rank > 1 else ():
        is_element = node.kind == "ArraySubscriptExpr" and types.of(node).kind != "array"
        is_first = is_element and node not in sites and not any(each.finest for each in offsets)
        if is_first and subscripted(node).referenced in tile.flow.roots:
            yield node


def _is_sum(node: Node) -> bool:
    return node.kind == "BinaryOperator" and node.operator == "+"

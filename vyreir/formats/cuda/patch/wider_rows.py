"""
The change that authors make themselves: a few unused elements at the end of each row.

Where a size is left open, rows that are accessed through pointers are not widened, and rows of
vectors only so that none can cross their end: `N + (N % 4 ? 0 : 4)`. Where the element's type is
left open, the array does not grow.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence

from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.importer.cxx_types import CxxType
from vyreir.formats.cuda.patch.accounting import obstacle_at, require_callers_seen, written_bounds
from vyreir.formats.cuda.patch.changes import Change, Room, TextEdits, trusted_lines
from vyreir.formats.cuda.patch.code import PRODUCT, SIMPLE, SUM, Span, is_decimal
from vyreir.formats.cuda.patch.family import Family
from vyreir.formats.cuda.patch.flow import Site
from vyreir.formats.cuda.patch.launch_sizes import launch_edits
from vyreir.formats.cuda.patch.leading_dimensions import edit_strides
from vyreir.formats.cuda.patch.tiles import Tile, cost, linked_to_conflicts
from vyreir.formats.patching import Edit, Obstacle
from vyreir.hardware.requests import WORD_BYTES
from vyreir.layout.layouts import Padding
from vyreir.transforms.bank_pad.rows import padded_sum

# Padding shorter rows wastes more memory than an index function, for as many edits.
_SHORTEST_FLAT_ROW = 8
_WORD = re.compile(rb"\w+")
_WITH_ARGUMENTS = re.compile(rb"\w+\s*<")


def wider_rows(family: Family, group: Sequence[Tile], room: Room) -> Change | None:
    """Of the arrays that conflict, and of those that share text with them that has to change."""
    if not all(map(_can_widen, group)):
        return None
    rows = {tile: _Rows(family, tile) for tile in group}
    tiles = linked_to_conflicts({tile: set(rows[tile].keys()) for tile in group})
    if not all(rows[tile].pitch for tile in tiles):
        return None
    for tile in tiles:
        rows[tile].require_movable()
    first = tiles[0]
    round_the_banks = first.config.facts.target.banks * WORD_BYTES
    most = max(round_the_banks // min(tile.memory.type.innermost.size for tile in tiles), 1)

    def widened(extra: int) -> dict[Tile, Padding]:
        return {tile: rows[tile].widened(extra) for tile in tiles}

    def keeps_vectors(extra: int) -> bool:
        return all(padding.extra % tile.span == 0 for tile, padding in widened(extra).items())

    reasons = []
    for extra in sorted(filter(keeps_vectors, range(1, most + 1)), key=lambda n: cost(widened(n))):
        if reason := room.why_not(widened(extra)):
            reasons.append(reason)
            continue
        texts, bounds = TextEdits(family, tiles), set[Edit]()
        for tile in tiles:
            bounds.update(rows[tile].edit(texts, extra))
        count = rows[first].pitch
        edits = [*sorted(bounds), *texts.agreed(), *launch_edits(family, widened(extra))]
        trusted = {tile: rows[tile].trusted_lines() for tile in tiles}
        summary = f"rows of {count + extra}, not {count}"
        if any(rows[tile].pitch != count for tile in tiles):
            summary = f"rows that are longer by {extra}"
        return Change(widened(extra), edits, summary, trusted)
    raise Obstacle(f"no wider row suits, as {reasons[0] if reasons else 'it would split a vector'}")


def _can_widen(tile: Tile) -> bool:
    """Dynamic memory only for wmma, where the kernel declares it once, as in `tile[][64]`."""
    memory = tile.memory
    if not memory.is_dynamic:
        return tile.is_whole
    is_own = len(tile.flow.roots) == 1 and memory.owner is not None and memory.owner.is_kernel
    return bool(tile.flow.fragments) and is_own and memory.rank > 1 and memory.is_settled


class _Rows:
    """An array's rows: its last dimension, or the constant that a flat one's indices multiply."""

    def __init__(self, family: Family, tile: Tile) -> None:
        self._family, self._code, self._tile = family, family.code, tile
        self._memory = memory = tile.memory
        self._element = memory.type.innermost
        self._is_flat = memory.rank == 1
        self.pitch = (
            self._written_pitch() if self._is_flat else memory.type.subscripted[-2].count or 0
        )
        """In elements, and 0 if it has no rows."""

    def widened(self, extra: int) -> Padding:
        scalars = max(self._element.size // self._tile.scalar_bytes, 1)
        return Padding(self.pitch * scalars, extra * scalars)

    def keys(self) -> Iterator[Hashable]:
        """Arrays that have one in common are widened together."""
        yield self._tile.array
        yield from map(self._code.offset, self._row_variables())
        yield from (self._code.key(node) for node in self._tile.flow.steps if self._changes(node))

    def require_movable(self) -> None:
        tile, flow = self._tile, self._tile.flow
        if flow.measured:
            raise obstacle_at(tile, flow.measured[0], "its size is taken")
        for size in filter(flow.is_open, flow.runs):
            raise obstacle_at(tile, size, "this copy may leave its row at a size that is left open")
        if flow.compared:
            raise obstacle_at(tile, flow.compared[0], "pointers into it are compared or subtracted")
        for cast in flow.casts:
            if self._type(cast).inner.kind == "array":
                raise obstacle_at(tile, cast, "it is cast to rows of another type")
        if self._family.is_anything_open(tile.config):
            for site in tile.sites:
                if not self._is_on_a_row(site) and not self._runs_through_rows(site):
                    reason = "this pointer may leave its row at a size that is left open"
                    raise obstacle_at(tile, site.node, reason)
        keeps_to_rows = not flow.runs and all(map(self._is_in_a_row, tile.sites))
        is_whole = self.widened(1).pitch % tile.span == 0 and tile.span.bit_count() == 1
        if self._may_split_vectors and not (keeps_to_rows and is_whole):
            reason = (
                "it is accessed as vectors, which may cross a row's end at a size that is left open"
            )
            at = flow.casts[0] if flow.casts else self._memory.declaration
            raise obstacle_at(tile, at, reason)

    @property
    def _may_split_vectors(self) -> bool:
        """A row that is also an ldm is whole vectors in every build that works."""
        has_vectors = self._tile.span > self.widened(1).extra
        return has_vectors and self._memory.has_open_size and not self._tile.flow.fragments

    def _increased(self, bound: Span, extra: int) -> list[Edit]:
        """An aligned vector can cross the end only of a row that is not whole vectors."""
        code = self._code
        if not self._may_split_vectors or is_decimal(code.text(bound)):
            return code.increased(bound, extra)
        vector = self._tile.span // self.widened(1).extra
        pad = b" + (%s %% %d ? 0 : %d)" % (code.operand(bound, SIMPLE), vector, extra)
        return code.wrapped(bound, b"", pad, SUM)

    def edit(self, texts: TextEdits, extra: int) -> list[Edit]:
        """Gives the edits to declarations."""
        tile, code = self._tile, self._code
        sites = {site.node: site for site in tile.sites}
        for node, index in tile.flow.steps.items():
            if self._changes(node) and self._has_factor(node):
                factors = self._factors(index)
                texts.add(tile, node, [self._increased_factor(each, extra) for each in factors])
            elif self._changes(node):
                texts.add(tile, node, self._skipping_pads(sites[node], index, extra))
        widen = self._flat_bound if self._is_flat else self._increased
        edits = widen(written_bounds(tile)[-1], extra)
        edit_strides(texts, tile, self.widened(extra), written_bounds(tile)[-1])
        for variable in self._row_variables():
            require_callers_seen(self._family, tile.config, [variable])
            edits += self._increased(code.bounds(variable)[-1], extra)
        return edits

    def trusted_lines(self) -> set[tuple[str, int]]:
        return trusted_lines(
            self._tile,
            lambda site: self._is_on_a_row(site) and not self._has_factor(site.node),
            lambda site: self._runs_through_rows(site) and not self._has_factor(site.node),
        )

    def _type(self, node: Node) -> CxxType:
        return self._tile.config.unit.types.of(node)

    def _row_variables(self) -> Iterator[Node]:
        """Pointers and references whose types spell out the length of a row."""
        for variable in self._tile.flow.variables:
            bounds = self._code.bounds(variable)
            has_rows = self._type(variable).inner.kind == "array" and bounds
            is_root = variable in self._tile.flow.roots
            if has_rows and not is_root and not self._is_deduced(variable, bounds[-1]):
                yield variable

    def _is_deduced(self, variable: Node, bound: Span) -> bool:
        """As `W` is in `template <int W> f(float (*rows)[W])`, if no call gives it."""
        function = self._tile.config.functions.owners[variable]
        template = function.related("getSpecializedCursorTemplate")
        parameters = (each.name for each in (template.children if template else ()))
        name = self._code.text(bound).decode("utf-8", "surrogateescape")
        if variable.kind != "ParmDecl" or template is None or name not in parameters:
            return False
        for mentions in (view.mentions for view in self._family.views):
            uses = mentions.of(function.name)
            if any(_WITH_ARGUMENTS.match(mentions.files[file].code, at) for file, at in uses):
                return False
        body = template.body or function.body
        if body and name in self._tile.config.build.selection.mentions.names_in(body.extent):
            raise obstacle_at(self._tile, variable, f"'{name}' is deduced from its rows, and used")
        return True

    # Pointers that count in elements

    def _is_on_a_row(self, site: Site) -> bool:
        """A subscript on a row, or on a reference to one. C++ does not let it leave the row."""
        row = site.base.bare()
        is_reference = row.named is not None and self._type(row.named).kind == "reference"
        is_row = row.kind == "ArraySubscriptExpr" or is_reference
        return site.is_subscript and is_row and self._type(row).kind == "array"

    def _is_in_a_row(self, site: Site) -> bool:
        """As `_is_on_a_row`, but not `tile[0][i]`, which is an idiom for the whole array."""
        return self._is_on_a_row(site) and site.has_moved

    def _runs_through_rows(self, site: Site) -> bool:
        """A pointer to the start of the array, or of one of its planes."""
        row_bytes = self.pitch * self._element.size
        is_typed = site.base.bare().kind == "ArraySubscriptExpr"
        at_start = all(not 0 < each.finest <= row_bytes for each in site.offsets)
        return at_start and not is_typed and not self._is_flat

    def _changes(self, step: Node) -> bool:
        site = next((each for each in self._tile.sites if each.node is step), None)
        if site and site.base.bare().kind == "ArraySubscriptExpr":
            return False
        return self._has_factor(step) or bool(site and self._runs_through_rows(site))

    def _has_factor(self, step: Node) -> bool:
        index = self._tile.flow.steps.get(step)
        return bool(index and step not in self._tile.flow.in_bytes and self._factors(index))

    def _factors(self, index: Node) -> list[Span]:
        """Where the terms of a sum multiply by the length of a row. Only if no size is open."""
        if self._family.is_anything_open(self._tile.config):
            return []
        found = []
        for term in _operands(index, ("+", "-")):
            named = (f for f in _operands(term, ("*",)) if f.constant == self.pitch)
            found += list(filter(None, map(self._factor_text, named)))[-1:]
        return found

    def _factor_text(self, factor: Node) -> Span | None:
        code, at = self._code, self._code.offset(factor, factor.position)
        word = None if at is None else _WORD.match(code.bare, at)
        is_compound = factor.bare().operands and factor.spelled == factor.position
        if word is None or is_compound:
            return None
        follows = code.bare[code.next_token(word.end()) :][:1]
        is_multiplied = follows == b"*" or code.bare[:at].rstrip().endswith(b"*")
        return Span(*word.span()) if is_multiplied and follows not in b"(.[:" else None

    def _increased_factor(self, factor: Span, extra: int) -> Edit:
        text = self._code.text(factor)
        wider = b"%d" % (int(text) + extra) if is_decimal(text) else b"(%s + %d)" % (text, extra)
        return Edit(*factor, wider)

    def _skipping_pads(self, site: Site, index: Node, extra: int) -> list[Edit]:
        """`flat[i]` becomes `flat[i + i / N]`."""
        code, size = self._code, 1 if site.node in self._tile.flow.in_bytes else site.element.size
        span = code.subscript(site.node) if site.is_subscript else code.expression(index)
        width = code.bounds(self._memory.declaration)[-1:]
        row_bytes, pad_bytes = self.pitch * self._element.size, extra * self._element.size
        is_uneven = row_bytes % size or pad_bytes % size
        if span is None or not width or index.may_have_effects or is_uneven:
            raise obstacle_at(self._tile, site.node, "this subscript runs through its rows")
        row = code.operand(width[0], SIMPLE)
        if size != self._element.size:
            row = b"(%s * %d / %d)" % (row, self._element.size, size)
            if size == 1:
                row = b"(%s * %d)" % (code.operand(width[0], PRODUCT), self._element.size)
            elif size % self._element.size == 0:
                row = b"(%s / %d)" % (code.operand(width[0], PRODUCT), size // self._element.size)
        pads = b" + %s / %s" % (code.operand(span, PRODUCT), row)
        pads += b" * %d" % (pad_bytes // size) if pad_bytes > size else b""
        # An address's index may be a factor.
        opening, closing = (b"(", b")") if _is_factor(self._tile, index) else (b"", b"")
        return code.wrapped(span, opening, pads + closing, SUM)

    # Flat arrays

    def _written_pitch(self) -> int:
        """A constant that every address has as a factor, and that splits it in two."""
        tile = self._tile
        terms = (t for index in tile.flow.steps.values() for t in _operands(index, ("+", "-")))
        numbers = {each.constant for term in terms for each in _operands(term, ("*",))}
        pitches = (n for n in numbers if isinstance(n, int) and n >= _SHORTEST_FLAT_ROW)
        for pitch in sorted(pitches, reverse=True):
            self.pitch = pitch
            is_written = all(self._has_factor(site.node) or site.has_moved for site in tile.sites)
            ranges, padding = tile.config.facts.ranges, self.widened(1)
            is_written &= tile.length % padding.pitch == 0 and tile.element is self._element
            if is_written and all(padded_sum(each.access, padding, ranges) for each in tile.traced):
                return pitch
        return 0

    def _flat_bound(self, bound: Span, extra: int) -> list[Edit]:
        code, count = self._code, self._memory.type.count or 0
        if is_decimal(code.text(bound)):
            wider = count // self.pitch * (self.pitch + extra)
            return [Edit(*code.trimmed(bound), b"%d" % wider)]
        sizes = [each for each in self._memory.declaration.operands if each.constant == count]
        factors = self._factors(sizes[0]) if sizes else []
        if len(factors) != 1:
            reason = "its bound does not show its rows"
            raise obstacle_at(self._tile, self._memory.declaration, reason)
        return [self._increased_factor(factors[0], extra)]


def _is_factor(tile: Tile, index: Node) -> bool:
    parent, _ = tile.config.functions.above(index)
    return parent.kind == "BinaryOperator" and parent.operator == "*"


def _operands(node: Node, operators: tuple[str, ...]) -> list[Node]:
    """Of a chain of these operators."""
    inner = node.bare()
    is_typed_here = inner.spelled == inner.position or inner.constant is None
    is_link = inner.kind == "BinaryOperator" and inner.operator in operators
    if is_link and (is_typed_here or _is_split(inner)):
        return [each for operand in inner.operands for each in _operands(operand, operators)]
    return [node]


def _is_split(operation: Node) -> bool:
    """Whether its operands stand apart in the file, and do not come from one macro."""
    left, right = operation.operands
    return left.position != right.position

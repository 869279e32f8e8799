"""
Divides an index into a start and a step, so that an index function changes the machine code little.

nvcc merges `s[i + j]` over the trips of j, and folds j into the address. It does neither for
`s[f(i + j)]` if f has a mask in it. So f gets the overloads `f(i, j)` and `f(i, j, k)`, which send
through the layout only the bits that matter to it: j is a step within a row, and k is whole rows.
They equal `f(i + j + k)` for any numbers, so what is taken for j or k here decides only the gain.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from math import gcd
from typing import NamedTuple

from vyreir.analysis.intervals import MOST_ALIGNED
from vyreir.dialect.navigation import location_of
from vyreir.formats.cuda.importer.cursors import Node
from vyreir.formats.cuda.patch.code import SUM, Code, Span
from vyreir.formats.cuda.patch.flow import Site
from vyreir.formats.cuda.patch.guessed_values import GuessedValues, addends_of
from vyreir.formats.cuda.patch.tiles import Tile
from vyreir.formats.patching import Edit, encoded
from vyreir.layout.layouts import Layout, Padding, Xor

# A loop that strides by less changes too many of a layout's bits to save arithmetic.
_LEAST_STRIDE = 8
_TOKEN = re.compile(rb"[(\[]|[)\]]|(?<=[\w)\]])\s*\+(?![+=])\s*")


class Role(IntEnum):
    """Which argument a term goes to."""

    START = 0
    STEP = 1
    ROWS = 2


Moved = tuple[Role, bytes]
_Term = tuple[Node, int]
"""With its factor."""


class _Division(NamedTuple):
    """The roles in one subscript. If instances divide it differently, the greatest is taken."""

    is_merged: bool = False
    terms: tuple[Role, ...] = ()
    """Of the terms of the last subscript."""
    outer: tuple[Role, ...] = ()
    """Of the subscripts before it."""
    hidden: tuple[Moved, ...] = ()
    """Counters that are added inside a variable, a macro or parentheses."""
    most: float = 0
    """The largest value of the step."""
    multiple: int = MOST_ALIGNED
    """A power of two that divides the start, or the step if that has a larger one."""


class Cut(NamedTuple):
    """A subscript with only its start left."""

    edits: list[Edit]
    moved: list[Moved]
    is_empty: bool = False
    """It had no start, and the caller removes it."""


class Steps:
    def __init__(self, code: Code, layout: Layout, layouts: Mapping[Tile, Layout]) -> None:
        self._code, self._layout, self._period = code, layout, _period(layout)
        self._divisions: dict[Hashable, _Division] = {}
        self._most_arguments, run = 1, 1
        for tile, own in layouts.items():
            merged = tile.memory.recompiler.merged(own)
            runs = {access: each // tile.per_element for access, each in merged.items()}
            places = (location_of(access.op) for access, each in runs.items() if each > 1)
            lines, run = {at.line for at in places if at}, max([run, *runs.values()])
            for site in (each for each in tile.sites if each.is_subscript):
                found = self._divided(tile, site, not lines.isdisjoint(_lines(tile, site)))
                key = code.key(site.node)
                self._divisions[key] = max(found, self._divisions.get(key, found))
        stepped = [
            d
            for d in self._divisions.values()
            if Role.STEP in (*d.terms, *d.outer, *dict(d.hidden))
        ]
        multiple = max(gcd(MOST_ALIGNED, *(each.multiple for each in stepped)), run)
        self.has_steps = bool(stepped) or run > 1
        self._whole = self._in_a_row(multiple)
        """The starts are multiples of this, and the layout keeps so many elements together."""
        self._is_short = bool(stepped) and all(each.most < self._whole for each in stepped)

    def _in_a_row(self, most: int) -> int:
        layout = self._layout
        return gcd(layout.pitch, most) if isinstance(layout, Padding) else layout.grain(most)

    # The overloads

    @property
    def needs_sign(self) -> bool:
        """A padding of a negative start or step must round down, as `>>` does."""
        return self._most_arguments > 1 and bool(self._period) and isinstance(self._layout, Padding)

    def overloads(self, name: str) -> Iterator[tuple[str, str]]:
        """The parameters and the result of each that is called."""
        low = self._whole - 1

        def moved(rows: str) -> str:
            return f"{name}({rows})" if self.needs_sign else rows

        if self._most_arguments > 1 and self._is_short:
            yield "ij", f"(i & {low}) || unsigned(j) > {low} ? {name}(i + j) : {name}(i) + j"
        elif self._most_arguments > 1:
            mask = self._period - self._whole if self._period else f"~{low}"
            start = f"{name}(i + (j & {mask})) - (j & {mask})" if mask else f"{name}(i)"
            test = f"(i & {low}) && (j & {low}) ? {name}(i + j) : " if low else ""
            yield "ij", f"{test}{start} + {moved('j')}"
        if self._most_arguments > 2:
            otherwise = f"{name}(i, j) + {moved('k')}"
            yield "ijk", f"k & {self._period - 1} ? {name}(i + k, j) : {otherwise}"

    def arguments(self, moved: Sequence[Moved]) -> bytes:
        """The text of a call's arguments after the first. `overloads` defines what this uses."""
        step, rows = (
            b" + ".join(t for r, t in moved if r is role) for role in (Role.STEP, Role.ROWS)
        )
        given = [step or b"0", rows] if rows and (step or self._is_short) else [step or rows]
        given = list(filter(None, given))
        self._most_arguments = max(self._most_arguments, 1 + len(given))
        return b"".join(b", " + each for each in given)

    # The subscripts

    def outer(self, site: Site) -> tuple[Role, ...]:
        """Of the subscripts before its last."""
        return self._of(site).outer

    def cut(self, site: Site, span: Span, has_start: bool = False) -> Cut:
        """Of its last subscript. With `has_start`, something else stays in the first argument."""
        division, code = self._of(site), self._code
        start, end = code.trimmed(span)
        roles, terms, cut = division.terms, list(self._terms(Span(start, end))), Cut([], [])
        # Text that is moved would lose its comments.
        if code.whole[start:end] != code.bare[start:end]:
            return cut
        if not code.binds(code.text(span), SUM, start):
            return cut
        if len(terms) == len(roles) and (has_start or not all(roles)):
            moved = [
                (role, code.text(term)) for role, term in zip(roles, terms, strict=True) if role
            ]
            if all(roles):
                return Cut([], moved, True)
            cut = Cut(list(_removals(terms, roles)), moved)
        if division.hidden and not code.directives.macro_at(start):
            cut.edits.append(Edit(end, end, b"".join(b" - " + each for _, each in division.hidden)))
            cut.moved.extend(division.hidden)
        return cut

    def _of(self, site: Site) -> _Division:
        return self._divisions.get(self._code.key(site.node), _Division())

    def _terms(self, span: Span) -> Iterator[Span]:
        depth, start = 0, span.start
        for token in _TOKEN.finditer(self._code.bare, *span):
            depth += (token[0] in b"([") - (token[0] in b")]")
            if b"+" in token[0] and not depth:
                yield Span(start, token.start())
                start = token.end()
        yield Span(start, span.end)

    def _divided(self, tile: Tile, site: Site, is_merged: bool) -> _Division:
        values, types = GuessedValues(tile.config.functions), tile.config.unit.types
        outer, row = list[_Term](), site.base.bare()
        while row.kind == "ArraySubscriptExpr" and tile.memory.rank > 1:
            outer.insert(0, (row.operands[1], types.of(row).size // site.element.size))
            row = row.operands[0].bare()
        parts = [*outer, *((each, 1) for each in addends_of(site.node.operands[1]))]

        starts = [part for part in parts if not values.is_counted(part[0])]
        is_constant = not starts and row.named in tile.flow.roots
        # Terms that are moved or repeated must not see each other's effects.
        if is_constant or any(node.may_have_effects for node, _ in parts):
            return _Division()
        # Only wide accesses are in loops so tight that this is worth the longer text.
        hidden = [c for node, n in starts if n == 1 for c in values.counters(node)]
        hidden = hidden if tile.traffic.span > 1 or is_merged else []

        def multiple(some: Iterable[_Term], without: Iterable[_Term] = ()) -> int:
            zeros = {node for node, _ in without}
            return gcd(MOST_ALIGNED, *(values.multiple(node, zeros) * n for node, n in some))

        room = self._in_a_row(multiple(starts, hidden)) if starts else 0

        def role_of(node: Node, stride: int) -> Role:
            own = multiple([(node, stride)])
            if (node, stride) in starts:
                return Role.START
            if node.bare().constant is not None:
                return Role.STEP if is_merged else Role.START
            if self._period and own % self._period == 0:
                return Role.ROWS
            if values.most(node) * stride < room or (is_merged and own < _LEAST_STRIDE):
                return Role.STEP
            is_long = self._period and own >= _LEAST_STRIDE and not is_merged
            return Role.STEP if is_long and (node, stride) in parts else Role.START

        roles = {each: role_of(*each) for each in (*parts, *hidden)}
        moved = [each for each in hidden if roles[each]]
        steps = [each for each, role in roles.items() if role is Role.STEP]
        left = [each for each in parts if not roles[each]]
        return _Division(
            is_merged,
            tuple(roles[each] for each in parts[len(outer) :]),
            tuple(roles[each] for each in outer),
            tuple((roles[c, n], encoded(c.name) + b" * %d" % n * (n > 1)) for c, n in moved),
            sum(values.most(node) * stride for node, stride in steps),
            max(multiple(left, moved) if left else 1, multiple(steps)),
        )


def _removals(terms: Sequence[Span], roles: Sequence[Role]) -> Iterator[Edit]:
    """Of the terms that are no start, each with one of the signs beside it."""
    first = roles.index(Role.START)
    if first:
        yield Edit(terms[0].start, terms[first].start, b"")
    for position in range(first + 1, len(terms)):
        if roles[position]:
            yield Edit(terms[position - 1].end, terms[position].end, b"")


def _period(layout: Layout) -> int:
    """A power of two after which it repeats itself, or 0."""
    if isinstance(layout, Xor):
        return layout.period
    return layout.pitch if isinstance(layout, Padding) and layout.pitch.bit_count() == 1 else 0


def _lines(tile: Tile, site: Site) -> range:
    """Of the expression, and of an assignment to it."""
    unit, (parent, _) = tile.config.unit, tile.config.functions.above(site.node)
    nodes = (*site.node.walk(), parent) if parent.is_expression else site.node.walk()
    lines = [unit.locate(node.position).line for node in nodes]
    return range(min(lines), max(lines) + 1)

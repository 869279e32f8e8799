"""
The boxes of a buffer that a workgroup's loads stay inside.

An index is a polynomial in values of two kinds: *uniform* ones, which the whole workgroup can work
out at its start, and *coordinates*, which have a small range. In a 32x32 workgroup `x * n + y` is

    (32 * wx * n + 32 * wy)  +  n * tx  +  1 * ty

that is, an origin and two axes with strides n and 1. The tile holds `src[origin + n * a + b]` for
every a and b in range. That is the same sum as the load's, with the same wrap-around, so the tile
has the value that the load would have found: in every launch, whatever n is, and under any guard.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from vyreir.analysis.facts import KernelFacts
from vyreir.analysis.forms import Form, Id, Monomial, make_form
from vyreir.analysis.intervals import Interval, exactly
from vyreir.dialect import ops
from vyreir.dialect.navigation import walk
from vyreir.dialect.types import ValueType, type_of

_LARGEST_TILE = 1 << 17
_MOST_SPLITS = 2
_MOST_RADIXES = 8
# A uniform value is made again at the kernel's start only if that takes few ops.
_MOST_UNIFORM_OPS = 32


class Clamp(NamedTuple):
    """`min` and `max` with uniform limits, innermost first, around `origin` plus a coordinate."""

    type: ValueType
    origin: Form
    limits: tuple[tuple[str, Form], ...]


class Axis(NamedTuple):
    monomial: Monomial
    factor: int
    """The stride is the monomial times this."""
    clamp: Clamp | None = None


class Coordinate(NamedTuple):
    """A load's place along an axis: a constant, and atoms with their factors and ranges."""

    constant: int = 0
    terms: tuple[tuple[int, int, Interval], ...] = ()

    @property
    def bounds(self) -> Interval:
        total = exactly(self.constant)
        for _, factor, interval in self.terms:
            total = total.plus(interval.scaled(factor))
        return total

    def plus(self, other: Coordinate) -> Coordinate:
        return Coordinate(self.constant + other.constant, self.terms + other.terms)

    def split(self, radix: int) -> tuple[Coordinate, Coordinate]:
        """As `high * radix + low`."""
        carried = (self.constant + radix // 2) // radix
        high = tuple(
            (atom, factor // radix, r) for atom, factor, r in self.terms if factor % radix == 0
        )
        low = tuple(term for term in self.terms if term[1] % radix)
        return Coordinate(carried, high), Coordinate(self.constant - carried * radix, low)


class Side(NamedTuple):
    axis: Axis
    coordinates: list[Coordinate]
    """Of each load of the tile."""
    bounds: Interval


class Tile(NamedTuple):
    binding: ops.BindingOp
    loads: list[ops.AccessOp]
    index_type: ValueType
    origin: Form = ()
    sides: Sequence[Side] = ()
    """Largest stride first. With none, the tile is a copy of the whole buffer."""

    @property
    def shape(self) -> list[int]:
        return [side.bounds.size for side in self.sides] or [self.binding.buffer.length or 0]


def _side(axis: Axis, coordinates: list[Coordinate]) -> Side:
    lows, highs = zip(*(coordinate.bounds for coordinate in coordinates), strict=True)
    return Side(axis, coordinates, Interval(min(lows), max(highs)))


class TileFinder:
    def __init__(self, facts: KernelFacts) -> None:
        self._forms = facts.forms
        self._uniform: dict[SSAValue, int] = {}
        """For each uniform value, the ops that it takes to make."""
        for op in walk(facts.kernel):
            if isinstance(op, (ops.BindingOp, ops.ParamOp)):
                self._uniform[op.results[0]] = 0
            elif isinstance(op, ops.PureOp) and not isinstance(
                op, (ops.LocalIdOp, ops.GlobalIdOp, ops.LaneIdOp)
            ):
                size = 1 + sum(self._uniform.get(each, _MOST_UNIFORM_OPS) for each in op.operands)
                if size <= _MOST_UNIFORM_OPS:
                    self._uniform[op.result] = size

    def boxes(self, loads: Sequence[ops.AccessOp]) -> Iterator[Tile]:
        """One for each origin. A load whose index is not of this shape is in none."""
        pieces = {
            load: found
            for load in loads
            if load.value_type is load.binding.buffer.element
            if (found := self._take_apart(load)) is not None
        }
        strides = {
            axis.monomial for _, places in pieces.values() for axis in places if not axis.clamp
        }
        groups: dict[
            tuple[ValueType, Form, object], dict[ops.AccessOp, dict[Axis, Coordinate]]
        ] = {}
        for load, (uniform, places) in pieces.items():
            # In `(y + 1) * n` the lone n is a step along an axis, and not part of the origin.
            for monomial, factor in uniform:
                if monomial in strides or not monomial:
                    axis = Axis(monomial, 1)
                    places[axis] = places.get(axis, Coordinate()).plus(Coordinate(factor))
            origin = tuple(term for term in uniform if term[0] and term[0] not in strides)
            clamped = frozenset(axis for axis in places if axis.clamp)
            groups.setdefault((type_of(load.index), origin, clamped), {})[load] = places
        for (type, origin, _), members in groups.items():
            axes = dict.fromkeys(axis for places in members.values() for axis in places)
            sides = [
                part
                for axis in axes
                for part in _finest(
                    _side(axis, [places.get(axis, Coordinate()) for places in members.values()])
                )
            ]
            sides.sort(key=lambda side: (-len(side.axis.monomial), -abs(side.axis.factor)))
            tile = Tile(loads[0].binding, list(members), type, origin, sides)
            if sides and prod(tile.shape) <= _LARGEST_TILE:
                yield tile

    def _is_uniform(self, number: int) -> bool:
        atom = self._forms.atoms[number]
        return atom.op_class is not ops.LocalIdOp if isinstance(atom, Id) else atom in self._uniform

    def _take_apart(
        self, load: ops.AccessOp
    ) -> tuple[list[tuple[Monomial, int]], dict[Axis, Coordinate]] | None:
        """The uniform terms of the index, and its place along each axis."""
        uniform, places = [], dict[Axis, Coordinate]()
        for monomial, factor in self._forms.of(load.index):
            varying = [atom for atom in monomial if not self._is_uniform(atom)]
            stride = tuple(atom for atom in monomial if atom not in varying)
            if not varying:
                uniform.append((monomial, factor))
                continue
            if len(varying) > 1:
                return None
            if clamped := self._clamped(varying[0], load):
                axis, place = Axis(stride, factor, clamped[0]), clamped[1]
                if axis in places:
                    return None
            else:
                axis = Axis(stride, 1)
                place = Coordinate(
                    0, ((varying[0], factor, self._forms.range_of(varying[0], load)),)
                )
            places[axis] = places.get(axis, Coordinate()).plus(place)
        small = all(r.size <= _LARGEST_TILE for place in places.values() for _, _, r in place.terms)
        return (uniform, places) if small else None

    def _clamped(self, number: int, load: ops.AccessOp) -> tuple[Clamp, Coordinate] | None:
        """A stencil's `min(max(x + 1, 0), n - 1)`, as the clamp and the coordinate inside it."""
        forms, value = self._forms, self._forms.atoms[number]
        if isinstance(value, Id):
            return None
        limits: list[tuple[str, Form]] = []
        while (
            isinstance(op := value.owner, ops.ElementwiseOp)
            and op.kind in ("min", "max")
            and len(limits) < 2
        ):
            inner, limit = op.operands if op.operands[1] in self._uniform else op.operands[::-1]
            if limit not in self._uniform:
                break
            limits.insert(0, (op.kind, forms.of(limit)))
            value = inner
        origin, place = [], Coordinate()
        for monomial, factor in forms.of(value) if limits else ():
            if not monomial:
                place = place.plus(Coordinate(factor))
            elif all(map(self._is_uniform, monomial)):
                origin.append((monomial, factor))
            elif (
                len(monomial) == 1
                and (bounds := forms.range_of(monomial[0], load)).size <= _LARGEST_TILE
            ):
                place = place.plus(Coordinate(0, ((monomial[0], factor, bounds),)))
            else:
                return None
        type = type_of(value)
        return (Clamp(type, make_form(origin, type), tuple(limits)), place) if limits else None


def _finest(side: Side, splits: int = _MOST_SPLITS) -> list[Side]:
    """At a constant pitch an image's rows look like one long axis. Split it if that is smaller."""
    factors = sorted(
        {abs(factor) for each in side.coordinates for _, factor, _ in each.terms} - {1}
    )
    best = [side]
    for radix in factors[-_MOST_RADIXES:] if splits and not side.axis.clamp else ():
        highs, lows = zip(
            *(coordinate.split(radix) for coordinate in side.coordinates), strict=True
        )
        outer = _side(side.axis._replace(factor=side.axis.factor * radix), list(highs))
        parts = [outer, *_finest(_side(side.axis, list(lows)), splits - 1)]
        if prod(part.bounds.size for part in parts) < prod(part.bounds.size for part in best):
            best = parts
    return best

"""Drops the accesses that others make needless, and moves those that repeat out of their loops."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from vyreir.analysis.compiled.code import (
    ONCE,
    Branch,
    Item,
    Loop,
    Stop,
    Touch,
    Trips,
    bodies,
    leaves,
)

_Place = Hashable
_Held = dict[Hashable, dict[_Place, dict[int, Touch]]]
"""By storage, place and offset, the touch that has an element's value in a register."""


class _Effects(NamedTuple):
    """The places that some code reads and writes, by storage. None stands for any place."""

    read: dict[Hashable, set[_Place]]
    written: dict[Hashable, set[_Place]]
    has_barrier: bool
    has_exit: bool

    @classmethod
    def of(cls, items: list[Item]) -> _Effects:
        read: dict[Hashable, set[_Place]] = {}
        written: dict[Hashable, set[_Place]] = {}
        stops = set()
        for leaf in leaves(items):
            if isinstance(leaf, Stop):
                stops.add(leaf)
            else:
                places = (written if leaf.writes else read).setdefault(leaf.storage, set())
                places.add(leaf.place if leaf.is_plain else None)
        return cls(read, written, Stop.BARRIER in stops, Stop.EXIT in stops)

    def allow_moving(self, touch: Touch) -> bool:
        """Where all the stores are at its own base, the value can live in a register."""
        if touch.storage is None:
            return True
        own = {touch.place}
        if self.has_barrier or not self.written.get(touch.storage, own) <= own:
            return False
        return not touch.writes or (self.read.get(touch.storage, own) <= own and not self.has_exit)


def hoist(items: list[Item]) -> None:
    """Put what is the same in every trip before its loop, or if it is a store after it."""
    for position, item in enumerate(items):
        if isinstance(item, (Branch, Loop)):
            for body in bodies(item):
                hoist(body)
        if isinstance(item, Loop):
            effects = _Effects.of(item.body)
            loads, stores = _invariants(item.body, item, effects)
            if not (loads or stores):
                continue
            moved = {}
            for touch in leaves(loads + stores):
                assert isinstance(touch, Touch)
                moved[touch.access] = touch
                trips = touch.trips
                touch.trips = (*trips[: item.level], Trips(ONCE, 0), *trips[item.level + 1 :])
            # The unrolled copies of them are the same accesses again.
            for part in _invariants(item.unrolled, item, effects):
                for touch in list(leaves(part)):
                    assert isinstance(touch, Touch)
                    touch.dropped_for = moved.get(touch.access)
            # They run only if the loop does.
            items[position] = Branch([[*loads, item, *stores]], item.bounds_depth)


def _invariants(items: list[Item], loop: Loop, effects: _Effects) -> tuple[list[Item], list[Item]]:
    """Take out the loads and the stores that need not be in the loop."""
    loads: list[Item] = []
    stores: list[Item] = []
    kept: list[Item] = []
    may_have_left = False
    for item in items:
        if may_have_left:
            kept.append(item)
            continue
        if isinstance(item, Touch):
            if item.is_plain and item.traits.depth < loop.depth and effects.allow_moving(item):
                (stores if item.writes else loads).append(item)
                continue
        elif isinstance(item, Branch) and item.depth < loop.depth:
            taken = [_invariants(arm, loop, effects) for arm in item.arms]
            for moved, arms in zip((loads, stores), zip(*taken, strict=True), strict=True):
                if any(arms):
                    moved.append(item._replace(arms=list(arms)))
        kept.append(item)
        may_have_left = effects.has_exit and Stop.EXIT in leaves([item])
    items[:] = kept
    return loads, stores


def reuse(items: list[Item], held: _Held | None = None) -> None:
    """Drop each load of what a register holds, and each store that the next one overwrites."""
    held = {} if held is None else held
    unread: _Held = {}
    for item in items:
        if isinstance(item, Touch):
            _touch(item, held, unread)
        elif item is not Stop.CALL:
            unread.clear()
            if isinstance(item, Loop):
                _forget(held, [item])
            if isinstance(item, (Branch, Loop)):
                for body in filter(None, bodies(item)):
                    reuse(body, _seen_from(held, body))
            if not isinstance(item, Loop):
                _forget(held, [item])


def _seen_from(held: _Held, body: list[Item]) -> _Held:
    """A copy of what the body's own accesses can ask for."""
    seen: _Held = {}
    for leaf in leaves(body):
        if isinstance(leaf, Touch) and (known := held.get(leaf.storage, {}).get(leaf.place)):
            ours = seen.setdefault(leaf.storage, {}).setdefault(leaf.place, {})
            ours.update((at, known[at]) for at in _elements(leaf) if at in known)
    return seen


def _elements(touch: Touch) -> range:
    return range(touch.offset, touch.offset + touch.span)


def _forget(held: _Held, items: list[Item]) -> None:
    for leaf in leaves(items):
        if leaf is Stop.BARRIER:
            for storage in [each for each in held if each is not None]:
                del held[storage]
        elif isinstance(leaf, Touch) and leaf.writes:
            _overwrite(held, leaf)


def _overwrite(held: _Held, touch: Touch) -> dict[int, Touch]:
    """Keep only what is surely elsewhere: in another field, or at the same base. Gives the last."""
    places = held.get(touch.storage, {})
    near = places.get(touch.place, {})
    kept = held[touch.storage] = {}
    for place, known in places.items() if touch.field else ():
        if apart := {at: each for at, each in known.items() if touch.is_another_field_than(each)}:
            kept[place] = apart
    kept[touch.place] = near
    for at in _elements(touch):
        near.pop(at, None)
    return near


def _touch(touch: Touch, held: _Held, unread: _Held) -> None:
    elements = _elements(touch)
    if touch.writes:
        known = _overwrite(held, touch)
    else:
        known = held.setdefault(touch.storage, {}).setdefault(touch.place, {})
        if touch.is_plain and all(at in known for at in elements):
            touch.dropped_for = known[touch.offset]
            return
    if touch.is_plain:
        known.update(dict.fromkeys(elements, touch))
    if touch.is_plain and touch.writes:
        stored = unread.setdefault(touch.storage, {}).setdefault(touch.place, {})
        if (earlier := stored.get(touch.offset)) and _elements(earlier) == elements:
            earlier.dropped_for = touch
        stored.update(dict.fromkeys(elements, touch))
    elif touch.storage in unread:
        _overwrite(unread, touch)

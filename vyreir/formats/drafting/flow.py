"""
Structured control flow over variables: branches merge what they wrote, and loops carry it.

`break`, `continue` and `return` are flags. Each construct that can be left has one, true while a
thread is still in it, and whatever follows a jump runs under `if flag`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import gcd
from typing import NamedTuple

from vyreir.dialect.types import ValueType
from vyreir.formats.drafting.counting import as_counted_loop
from vyreir.formats.drafting.draft import NO_ATTRIBUTES, Attributes, Region, Value
from vyreir.formats.drafting.memory import Cell, Changes, Memory
from vyreir.formats.drafting.pointers import (
    Among,
    Offset,
    Pointer,
    Scalar,
    Target,
    distance_type,
    is_visible,
    targets_of,
)

Action = Callable[[], object]

_MOST_SPECULATED_OPS = 12
_ANY_UNIT = 16


class Exit(NamedTuple):
    """`kind` is function, loop, iteration or switch, or one that the reader makes up."""

    kind: str
    flag: Cell


class Moving(NamedTuple):
    """A pointer that differs between branches or iterations, by multiples of `unit` bytes."""

    targets: tuple[Target, ...]
    base: Offset
    unit: int


Shape = ValueType | Moving
"""How a cell crosses the edge of a region: as one number, or as a distance and maybe a target."""


class _Trip(NamedTuple):
    """One lowering of a loop's body."""

    region: Region
    shapes: dict[Cell, Shape]
    initials: list[Value]
    changes: Changes
    again: Value
    guard: Value | None
    is_complete: bool
    """It changed nothing that it was not known to carry."""


class Flow:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.draft = memory, memory.draft
        self.exits: list[Exit] = []
        self._carried: dict[Hashable, dict[Cell, Shape]] = {}
        self._expected: dict[Hashable, set[Cell]] = {}
        self._is_scouting = False
        self._misses = 0
        self._lessons_before = memory.lessons.count

    @contextmanager
    def construct(self, kind: str, key: Hashable) -> Iterator[None]:
        outer = self.exits
        flag = self.memory.cell((kind, key), self.draft.truth(True))
        self.exits = [*(() if kind == "function" else outer), Exit(kind, flag)]
        try:
            yield
        finally:
            self.exits = outer

    def leave(self, *kinds: str) -> None:
        """Jump out of the nearest construct of one of these kinds."""
        for kind, flag in reversed(self.exits):
            self.memory.set(flag, self.draft.truth(False))
            if kind in kinds:
                return

    @property
    def live(self) -> Value:
        """Whether a thread reaches this point."""
        return self.memory.number(self.exits[-1].flag)

    def while_live(self, action: Action) -> None:
        self.branch(self.live, lambda: self.as_live(action))

    def as_live(self, action: Action) -> None:
        """Run where every flag is known to be true. Those that stay so get their old values."""
        true = self.draft.truth(True)
        before = {flag: self.memory.get(flag) for _, flag in self.exits}
        for flag in before:
            self.memory.set(flag, true)
        action()
        for flag, value in before.items():
            if self.memory.get(flag) is true:
                self.memory.set(flag, value)

    def iterate_once(self, key: Hashable, body: Action) -> None:
        with self.construct("iteration", key):
            body()

    def branch(self, condition: Value, then: Action, otherwise: Action = lambda: None) -> None:
        if condition.number is not None:
            (then if condition.number else otherwise)()
            return
        draft, at = self.draft, self.draft.at
        regions, sides = [Region(), Region()], []
        for region, action in zip(regions, (then, otherwise), strict=True):
            with draft.inside(region), self.memory.tentatively() as changes:
                action()
            sides.append(changes)
        draft.at = at
        self._merge(condition, regions, sides)

    def _merge(self, condition: Value, regions: list[Region], sides: list[Changes]) -> None:
        shapes: dict[Cell, Shape] = {}
        for cell in {**sides[0], **sides[1]}:
            ends = [side.get(cell, self.memory.get(cell)) for side in sides]
            some = ends[0] or ends[1]
            if some is None or ends[0] == ends[1] or (None in ends and is_visible(some)):
                self.memory.set(cell, some)
                continue
            pointers = [end for end in ends if isinstance(end, Pointer)]
            shapes[cell] = some.type if isinstance(some, Value) else _covering(pointers)
            for region, end in zip(regions, ends, strict=True):
                with self.draft.inside(region):
                    region.yields += self._taken_apart(end, shapes[cell])
        self._assign(shapes, self.join(condition, regions))

    def join(self, condition: Value, regions: list[Region]) -> list[Value]:
        ops = [op for region in regions for op in region.ops]
        if len(ops) <= _MOST_SPECULATED_OPS and all(op.is_pure for op in ops):
            for op in ops:
                self.draft.place(op)
            pairs = zip(regions[0].yields, regions[1].yields, strict=True)
            return [self.draft.select(condition, *pair) for pair in pairs]
        return self.draft.structure("if", [condition], regions, regions[0].yields)

    def _taken_apart(self, value: Scalar | None, shape: Shape) -> list[Value]:
        if isinstance(shape, ValueType):
            return [value if isinstance(value, Value) else self.draft.const(0, shape)]
        pointer = value if isinstance(value, Pointer) else Pointer(shape.targets[0], shape.base)
        distance = pointer.offset.plus(shape.base, -1)
        parts = [distance.in_units(self.draft, shape.unit, distance_type(shape.targets))]
        return [*parts, self.memory.which(pointer)] if len(shape.targets) > 1 else parts

    def _assign(self, shapes: dict[Cell, Shape], values: list[Value]) -> None:
        parts = iter(values)
        for (variable, offset), shape in shapes.items():
            value = next(parts)
            if variable.name and not value.name and value.op != "const":
                value.name = variable.name + variable.leaves[offset].path
            whole: Scalar = value
            if isinstance(shape, Moving):
                targets = shape.targets
                target = Among(targets, next(parts)) if len(targets) > 1 else targets[0]
                whole = Pointer(target, shape.base.plus(Offset.scaled(value, shape.unit)))
            self.memory.set((variable, offset), whole)

    def loop(
        self,
        key: Hashable,
        test: Callable[[], Value],
        body: Action,
        step: Action,
        test_first: bool,
        attributes: Attributes = NO_ATTRIBUTES,
        kind: str = "loop",
        counters: Callable[[], Sequence[Cell]] = tuple,
    ) -> None:
        """
        Which variables a loop carries shows only once it has been lowered, so it is lowered until
        no more turn up. The first lowering only scouts: the loops inside it are lowered once each
        and their variables remembered, so a nest takes time in proportion to its depth. It is kept
        if none turned up but the `counters` and those of an earlier draft.

        `break` and `continue` pass through a loop of another `kind`.
        """
        trip_body = partial(self.iterate_once, key, body) if kind == "loop" else body

        def iteration() -> tuple[Value, Value | None]:
            with self.construct(kind, key):
                return self._iteration(test, trip_body, step, test_first)

        trip, misses = None, self._misses
        if key not in self._carried:
            self._expect(key, counters())
            if not self._is_scouting:
                self._is_scouting = True
                try:
                    trip = self._lower(key, iteration)
                finally:
                    self._is_scouting = False
        if trip is None or (self._misses > misses and not self._is_doomed):
            while not (trip := self._lower(key, iteration)).is_complete:
                if self._is_scouting or self._is_doomed:
                    break
        if not trip.is_complete:
            # This will be thrown away. All that counts is that the variables become unknown.
            shapes, initials = self._entering(key)
            self._assign(shapes, self.draft.structure("loop", initials, [Region()], initials))
            return
        draft, shapes, initials, region = self.draft, trip.shapes, trip.initials, trip.region
        with draft.inside(region):
            region.yields = [trip.again, *self._all_taken_apart(shapes, trip.changes)]
        counted = trip.guard and as_counted_loop(draft, region, initials, trip.guard, attributes)
        results = counted or draft.structure("loop", initials, [region], initials, attributes)
        self._assign(shapes, results)

    @property
    def _is_doomed(self) -> bool:
        """After a lesson the kernel is lowered again, and this draft only looks for more."""
        return self.memory.lessons.count > self._lessons_before

    def _expect(self, key: Hashable, counters: Sequence[Cell]) -> None:
        memory = self.memory
        earlier = memory.cells_named(memory.lessons.carried.get(key, ()))
        # A loop that makes no trip has no counters, and folds away only if it carries none.
        if counters and key not in memory.lessons.carried:
            earlier = memory.hinted_cells(key)
        values = ((cell, memory.get(cell)) for cell in (*earlier, *counters))
        self._carried[key] = {cell: each.type for cell, each in values if isinstance(each, Value)}
        self._expected[key] = set(self._carried[key])

    def _entering(self, key: Hashable) -> tuple[dict[Cell, Shape], list[Value]]:
        """What the loop is known to carry so far, and its values here."""
        carried = self._carried[key]
        shapes = {cell: _from(self.memory.get(cell), shape) for cell, shape in carried.items()}
        return shapes, self._all_taken_apart(shapes, {})

    def _lower(self, key: Hashable, iteration: Callable[[], tuple[Value, Value | None]]) -> _Trip:
        draft, memory, at = self.draft, self.memory, self.draft.at
        shapes, initials = self._entering(key)
        region = Region()
        region.parameters = [Value("carried", each.type) for each in initials]
        for parameter, initial in zip(region.parameters, initials, strict=True):
            parameter.home, parameter.initial = region, initial
        with draft.inside(region), memory.tentatively() as changes:
            self._assign(shapes, region.parameters)
            entered = {cell: memory.get(cell) for cell in self._expected[key]}
            for _, flag in self.exits:
                memory.set(flag, draft.truth(True))
            again, guard = iteration()
        draft.at = at
        needed = {
            cell: _including(last, shapes.get(cell), memory.get(cell))
            for cell, last in changes.items()
            if last is not None
        }
        # One that was only expected to change, and does not, is better known without the loop.
        idle = {cell for cell, value in entered.items() if changes.get(cell) is value}
        is_complete = not idle and all(shapes.get(cell) == shape for cell, shape in needed.items())
        if not is_complete:
            self._misses += 1
            carried = self._carried[key] | needed
            order = sorted(carried, key=lambda cell: cell in entered)
            self._carried[key] = {cell: carried[cell] for cell in order if cell not in idle}
        self._expected[key].clear()
        memory.lessons.carried[key] = [(each.key, offset) for each, offset in self._carried[key]]
        return _Trip(region, shapes, initials, changes, again, guard, is_complete)

    def _all_taken_apart(self, shapes: dict[Cell, Shape], changes: Changes) -> list[Value]:
        return [
            part
            for cell, shape in shapes.items()
            for part in self._taken_apart(changes.get(cell, self.memory.get(cell)), shape)
        ]

    def _iteration(
        self, test: Callable[[], Value], body: Action, step: Action, test_first: bool
    ) -> tuple[Value, Value | None]:
        """Whether to go again; and the test, if it is plain and the only way out."""
        draft = self.draft

        def once() -> None:
            body()
            self.while_live(step)

        def stop_unless_test() -> None:
            self.memory.set(self.exits[-1].flag, test())

        if not test_first:
            once()
            self.while_live(stop_unless_test)
            return self.live, None
        at = draft.at
        with self.memory.tentatively() as effects:
            condition = test()
        for cell, value in effects.items():
            self.memory.set(cell, value)
        is_plain = not effects and all(op.is_pure for op in draft.region.ops)
        draft.at = at
        self.branch(condition, once)
        is_only_exit = is_plain and self.live.number == 1
        return draft.apply("and", condition, self.live), condition if is_only_exit else None


def _covering(pointers: list[Pointer]) -> Moving:
    """Its base is the part that they have in common."""
    first, last = pointers[0].offset, pointers[-1].offset
    shared = (term for term in first.terms if term in last.terms and is_visible(term[0]))
    base = Offset(0, tuple(shared))
    unit = gcd(*(each.offset.plus(base, -1).granule for each in pointers))
    return Moving(targets_of(*pointers), base, unit or _ANY_UNIT)


def _from(entry: Scalar | None, shape: Shape) -> Shape:
    """A remembered shape, for a pointer that now enters the loop with this value."""
    if isinstance(shape, ValueType):
        return shape
    if not isinstance(entry, Pointer):
        return shape._replace(base=Offset())
    return Moving(tuple(dict.fromkeys((*shape.targets, *entry.targets))), entry.offset, shape.unit)


def _including(last: Scalar, shape: Shape | None, entry: Scalar | None) -> Shape:
    """The shape that can also carry what an iteration ended with."""
    if isinstance(last, Value):
        return last.type
    known = shape or _from(entry, Moving((), Offset(), 0))
    assert isinstance(known, Moving)
    unit = gcd(known.unit, last.offset.plus(known.base, -1).granule) or _ANY_UNIT
    return Moving(tuple(dict.fromkeys((*known.targets, *last.targets))), known.base, unit)

"""
Structured control flow over variables: branches merge what they wrote, and loops carry it.

`break`, `continue` and `return` are flags. Each construct that can be left has one, true while a
thread is still in it, and whatever follows a jump runs under `if flag`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

from vyreir.dialect.types import I1, ValueType
from vyreir.formats.cuda.importer.counting import as_counted_loop
from vyreir.formats.cuda.importer.cursors import Refusal
from vyreir.formats.cuda.importer.cxx_types import Leaf
from vyreir.formats.cuda.importer.draft import Region, Value
from vyreir.formats.cuda.importer.memory import Cell, Changes, Memory
from vyreir.formats.cuda.importer.pointers import Offset, Pointer, Scalar, Variable

Action = Callable[[], object]

_MOST_SPECULATED_OPS = 12


class Exit(NamedTuple):
    """`kind` is function, loop, iteration or switch."""

    kind: str
    flag: Cell


class Moving(NamedTuple):
    """A pointer that a loop moves, by multiples of `unit` bytes."""

    example: Pointer
    unit: int


class Flow:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.draft = memory, memory.draft
        self.exits: list[Exit] = []
        self._carried: dict[Hashable, dict[Cell, ValueType | Moving]] = {}

    @contextmanager
    def construct(self, kind: str, key: Hashable) -> Iterator[None]:
        outer = self.exits
        flag = self.memory.variable((kind, key), "", [Leaf(0, I1, "")]), 0
        self.memory.set(flag, self.draft.truth(True))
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
        flag = self.memory.get(self.exits[-1].flag)
        assert isinstance(flag, Value)
        return flag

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
        draft, memory = self.draft, self.memory
        pending: list[tuple[Cell, Moving | None]] = []
        for cell in {**sides[0], **sides[1]}:
            first, second = (side.get(cell, memory.get(cell)) for side in sides)
            some = first or second
            if first == second or (None in (first, second) and _needs_no_op(some)):
                memory.set(cell, some)
                continue
            if isinstance(some, Pointer):
                ends = [end if isinstance(end, Pointer) else None for end in (first, second)]
                pending.append((cell, self._yield_distances(regions, ends)))
                continue
            assert some is not None
            pending.append((cell, None))
            for region, value in zip(regions, (first, second), strict=True):
                region.yields.append(self._or_zero(value, some.type))
        for (cell, moving), result in zip(pending, self._join(condition, regions), strict=True):
            self._assign(cell, result, moving)

    def _yield_distances(self, regions: list[Region], ends: list[Pointer | None]) -> Moving:
        """Yield how far each pointer is from the part that both have in common."""
        known = [end for end in ends if end]
        self._require_one_target(known[0], known[-1])
        terms = [term for term in known[0].offset.terms if term in known[-1].offset.terms]
        common = Offset(0, tuple(term for term in terms if _is_visible(term[0])))
        rests = [end.offset.plus(common, -1) if end else Offset() for end in ends]
        unit = gcd(*(rest.granule for rest in rests)) or 1
        for region, rest in zip(regions, rests, strict=True):
            with self.draft.inside(region):
                region.yields.append(rest.in_units(self.draft, unit, known[0].distance_type))
        return Moving(Pointer(known[0].target, common), unit)

    def _join(self, condition: Value, regions: list[Region]) -> list[Value]:
        ops = [op for region in regions for op in region.ops]
        if len(ops) <= _MOST_SPECULATED_OPS and all(op.is_pure for op in ops):
            for op in ops:
                self.draft.place(op)
            pairs = zip(regions[0].yields, regions[1].yields, strict=True)
            return [self.draft.select(condition, *pair) for pair in pairs]
        return self._structure("if", [condition], regions, regions[0].yields)

    def _structure(
        self, kind: str, args: list[Value], regions: list[Region], like: list[Value]
    ) -> list[Value]:
        op = self.draft.effect(kind, args)
        op.regions = regions
        op.results = [Value("result", each.type, (), (op, i)) for i, each in enumerate(like)]
        for result in op.results:
            result.home = op.home
        if kind != "if":
            carried = regions[0].parameters[len(regions[0].parameters) - len(like) :]
            for index, parameter in enumerate(carried):
                parameter.detail = (op, index)
        return list(op.results)

    def _assign(self, cell: Cell, value: Value, moving: Moving | None) -> None:
        variable, offset = cell
        if variable.name and not value.name and value.op != "const":
            value.name = variable.name + variable.leaves[offset].path
        moved = moving and moving.example.moved(Offset.scaled(value, moving.unit))
        self.memory.set(cell, moved or value)

    def _or_zero(self, value: Scalar | None, type: ValueType) -> Value:
        return value if isinstance(value, Value) else self.draft.const(0, type)

    def _require_one_target(self, first: Pointer, second: Pointer) -> None:
        if first.target is not second.target:
            one, other = (f"'{p.target.name}'" if p.target else "nothing" for p in (first, second))
            raise Refusal(f"a pointer that may point to {one} or to {other} is not supported")
        if isinstance(first.target, Variable) and first.offset != second.offset:
            self.memory.move_to_memory(first.target)

    def loop(
        self, key: Hashable, test: Callable[[], Value], body: Action, step: Action, test_first: bool
    ) -> None:
        """
        Which variables a loop carries shows only once it has been lowered, so it is lowered until
        no more turn up. They are remembered, or nested loops would take exponential time.
        """
        carried = self._carried.setdefault(key, {})
        at = self.draft.at
        while True:
            starts = {cell: self._start(cell, shape) for cell, shape in carried.items()}
            region = Region()
            with self.draft.inside(region), self.memory.tentatively() as changes:
                for cell, (initial, moving) in starts.items():
                    region.parameters.append(Value("carried", initial.type))
                    region.parameters[-1].home = region
                    self._assign(cell, region.parameters[-1], moving)
                for _, flag in self.exits:
                    self.memory.set(flag, self.draft.truth(True))
                with self.construct("loop", key):
                    again, guard = self._iteration(key, test, body, step, test_first)
            self.draft.at = at
            if not self._learn(carried, changes, starts):
                break
        with self.draft.inside(region):
            region.yields = [again]
            for cell, (initial, moving) in starts.items():
                last = changes.get(cell, self.memory.get(cell))
                if moving and isinstance(last, Pointer):
                    distance = last.offset.plus(moving.example.offset, -1)
                    last = distance.in_units(self.draft, moving.unit, initial.type)
                region.yields.append(self._or_zero(last, initial.type))
        initials = [initial for initial, _ in starts.values()]
        bounds = as_counted_loop(self.draft, region, initials, guard) if guard else []
        results = self._structure(
            "for" if bounds else "loop", [*bounds, *initials], [region], initials
        )
        for (cell, (_, moving)), result in zip(starts.items(), results, strict=True):
            self._assign(cell, result, moving)

    def _iteration(
        self, key: Hashable, test: Callable[[], Value], body: Action, step: Action, test_first: bool
    ) -> tuple[Value, Value | None]:
        """Whether to go again; and the test, if it is plain and the only way out."""
        draft = self.draft

        def once() -> None:
            self.iterate_once(key, body)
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

    def _start(self, cell: Cell, shape: ValueType | Moving) -> tuple[Value, Moving | None]:
        entry = self.memory.get(cell)
        if isinstance(shape, ValueType):
            return self._or_zero(entry, shape), None
        base = entry if isinstance(entry, Pointer) else Pointer(shape.example.target)
        return self.draft.const(0, base.distance_type), Moving(base, shape.unit)

    def _learn(
        self,
        carried: dict[Cell, ValueType | Moving],
        changes: Changes,
        starts: dict[Cell, tuple[Value, Moving | None]],
    ) -> bool:
        """Note what one lowering of a loop changed. True if it has to be lowered again."""
        learned = False
        for cell, last in changes.items():
            moving = starts[cell][1] if cell in starts else None
            if isinstance(last, Value) and cell not in carried:
                carried[cell], learned = last.type, True
            elif isinstance(last, Pointer):
                entry = moving.example if moving else self.memory.get(cell)
                base = entry if isinstance(entry, Pointer) else Pointer(last.target)
                self._require_one_target(base, last)
                unit = gcd(last.offset.plus(base.offset, -1).granule, moving.unit if moving else 0)
                if moving is None or unit != moving.unit:
                    carried[cell], learned = Moving(last, unit or 16), True
        return learned


def _is_visible(value: Value) -> bool:
    return value.home is None or value.home.is_open


def _needs_no_op(value: Scalar | None) -> bool:
    """Whether a value that only one side of a branch set can be used after it as it is."""
    if isinstance(value, Pointer):
        return all(_is_visible(term) for term, _ in value.offset.terms)
    return value is None or _is_visible(value)

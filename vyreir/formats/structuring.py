"""
Turns a graph of blocks and branches into nested `if`s and do-while loops. It knows no format.

Each edge sets a flag, and a block runs under the flag of the edges to it, inside the block that
dominates it. No block is copied, so threads that come to one by different paths run it together. A
block that every thread of its dominator comes to needs no flag. A loop is a strongly connected
component, and goes again under the flag of its back edges; it may have several entries.

    entry: cond_br p, a, b          entry
    a:     br join                  if p { a } else { b }
    b:     br join                  loop { join } while q
    join:  cond_br q, join, end     end

Blocks pass values in variables, which may be assigned any number of times. Those that are live at
the end of a region become its results.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Generic, NamedTuple, Protocol, TypeVar

from vyreir.diagnostics.limits import MAX_NESTING, TOO_DEEP
from vyreir.dialect.collecting import grouped, postorder, reachable
from vyreir.dialect.op_rules import Invalid

B = TypeVar("B", bound=Hashable)
T = TypeVar("T", bound=Hashable)
V = TypeVar("V")

DEEPEST_GUARD = 24
"""Past this, blocks stand side by side, so that a long chain of tests does not nest too deep."""


class Node(NamedTuple, Generic[B]):
    successors: Sequence[B]
    """A thread takes exactly one of them. With none, it is done."""
    reads: Collection[Hashable] = ()
    """The variables that the block uses before it assigns them."""
    writes: Collection[Hashable] = ()
    """It assigns each of these whenever it runs."""


class Emitter(Protocol[B, V]):
    """Makes the ops. `V` is a value, which may be a condition."""

    def run(self, block: B, variables: dict[Hashable, V]) -> Mapping[B, V]:
        """Makes a block's ops and assigns its variables. Gives the condition of each successor."""

    def undefined(self, variable: Hashable) -> V:
        """Any value that the variable could hold."""

    def false(self) -> V: ...

    def either(self, one: V, other: V) -> V: ...

    def choose(
        self, condition: V, then: Callable[[], list[V]], otherwise: Callable[[], list[V]]
    ) -> Sequence[V]: ...

    def repeat(self, initial: list[V], body: Callable[[list[V]], list[V]]) -> Sequence[V]:
        """A do-while loop. `body` gives whether to go again, then the carried values."""


def structure(
    graph: Mapping[B, Node[B]],
    entry: B,
    emitter: Emitter[B, V],
    variables: dict[Hashable, V],
    on_second_entry: Callable[[B], None] = lambda block: None,
) -> None:
    """Emits the blocks that the entry leads to. `variables` has those that are set at the start."""
    plan = _Plan(graph, on_second_entry)
    blocks = reachable([entry], lambda block: graph[block].successors)
    steps = plan.level(blocks, [entry], (), 0)
    _Emission(graph, plan, emitter, variables).steps(steps)


@dataclass(frozen=True)
class _Flag(Generic[B]):
    """Holds in the threads that have taken an edge to the target."""

    target: B
    is_back_edge: bool = False


@dataclass
class _Step(Generic[B]):
    """A block, or with `headers` a loop, or with `guard` an `if` on any of those flags."""

    blocks: Sequence[B] = ()
    headers: Sequence[B] = ()
    guard: Sequence[_Flag[B]] = ()
    body: list[_Step[B]] = field(default_factory=list)
    otherwise: list[_Step[B]] = field(default_factory=list)


class _Plan(Generic[B]):
    def __init__(self, graph: Mapping[B, Node[B]], on_second_entry: Callable[[B], None]) -> None:
        self._graph, self._on_second_entry = graph, on_second_entry
        self._loop_of: dict[B, Collection[B]] = {}
        """By header."""
        self.tested: set[_Flag[B]] = set()

    def flag(self, source: B, target: B) -> _Flag[B]:
        return _Flag(target, source in self._loop_of.get(target, ()))

    def level(
        self, blocks: Collection[B], entries: Sequence[B], headers: Collection[B], depth: int
    ) -> list[_Step[B]]:
        """The whole graph, or one trip of a loop, with each loop in it as one unit."""
        if depth > MAX_NESTING:
            raise Invalid(TOO_DEEP)
        onward = {
            block: [
                each
                for each in self._graph[block].successors
                if each in blocks and each not in headers
            ]
            for block in blocks
        }
        # Units are numbered in topological order, between a start and an end that have no block.
        units = [[], *_components(entries, onward), []]
        unit_of = {block: n for n, unit in enumerate(units) for block in unit}
        ways_in: list[dict[B, None]] = [{} for _ in units]
        before: list[set[int]] = [set() for _ in units]
        after: list[set[int]] = [set() for _ in units]
        end = len(units) - 1
        edges = [(0, each) for each in entries]
        edges += [(unit_of[block], each) for block in blocks for each in onward[block]]
        for source, target in edges:
            if source != (unit := unit_of[target]):
                ways_in[unit][target] = None
                before[unit].add(source)
                after[source].add(unit)
        for block, unit in unit_of.items():
            if not after[unit] or len(onward[block]) < len(self._graph[block].successors):
                after[unit].add(end)
        dominator = dominators(before)
        turned = dominators([{end - each for each in targets} for targets in reversed(after)])

        places = [_Place[B]([], depth, ())]
        sides: dict[int, _Step[B]] = {}
        for n in range(1, end):
            parent, flags = dominator[n], [_Flag(each) for each in ways_in[n]]
            outer = places[parent]
            is_certain = end - turned[end - parent] == n
            is_a_side = before[n] == {parent} and len(after[parent]) == 2
            if is_certain and not outer.guard:
                steps, place = outer.steps, outer
            elif is_a_side and parent in sides:
                steps = sides[parent].otherwise
                place = _Place(steps, outer.depth + 1, ())
            else:
                branch = _Step(guard=outer.guard if is_certain else flags)
                self.tested.update(branch.guard)
                outer.steps.append(branch)
                steps, place = branch.body, outer._replace(guard=branch.guard)
                if outer.depth < DEEPEST_GUARD:
                    place = _Place(steps, outer.depth + 1, ())
                    if is_a_side and parent:
                        sides[parent] = branch
            places.append(place)
            steps.append(self._unit(units[n], list(ways_in[n]), onward, place.depth))
        return places[0].steps

    def _unit(
        self, blocks: list[B], entries: list[B], onward: Mapping[B, list[B]], depth: int
    ) -> _Step[B]:
        if len(blocks) == 1 and blocks[0] not in onward[blocks[0]]:
            return _Step(blocks)
        if entries[1:]:
            self._on_second_entry(entries[1])
        members = dict.fromkeys(blocks)
        self._loop_of |= dict.fromkeys(entries, members)
        self.tested.update(_Flag(each, True) for each in entries)
        return _Step(headers=entries, body=self.level(members, entries, set(entries), depth + 1))


class _Place(NamedTuple, Generic[B]):
    """Where the units go that one unit dominates."""

    steps: list[_Step[B]]
    depth: int
    guard: Sequence[_Flag[B]]
    """The unit's own, if they stand beside it."""


def _components(entries: Sequence[T], onward: Mapping[T, Sequence[T]]) -> Iterator[list[T]]:
    """The strongly connected ones in topological order, by Kosaraju's algorithm."""
    sources = grouped((target, node) for node, targets in onward.items() for target in targets)
    placed: set[T] = set()
    for node in reversed(list(postorder(entries, onward.__getitem__))):
        if node not in placed:
            found = reachable([node], lambda n: (s for s in sources.get(n, ()) if s not in placed))
            placed.update(found)
            yield list(found)


def dominators(before: Sequence[Collection[int]]) -> list[int]:
    """The immediate ones in a graph with no cycle, whose nodes are in topological order."""
    dominator: list[int] = []

    def common(one: int, other: int) -> int:
        while one != other:
            one, other = min(one, other), dominator[max(one, other)]
        return one

    for sources in before:
        dominator.append(reduce(common, sorted(sources, reverse=True) or [0]))
    return dominator


def _live_in(graph: Mapping[B, Node[B]]) -> dict[B, set[Hashable]]:
    live = {block: set(node.reads) for block, node in graph.items()}
    order, changed = list(postorder(graph, lambda block: graph[block].successors)), True
    while changed:
        changed = False
        for block in order:
            successors, _, writes = graph[block]
            passed = set[Hashable]().union(*(live[each] for each in successors)).difference(writes)
            changed |= not passed <= live[block]
            live[block] |= passed
    return live


class _Emission(Generic[B, V]):
    """A thread that runs a block has no flag set but those that it has already followed."""

    def __init__(
        self,
        graph: Mapping[B, Node[B]],
        plan: _Plan[B],
        emitter: Emitter[B, V],
        variables: dict[Hashable, V],
    ) -> None:
        self._graph, self._plan, self._emitter, self._values = graph, plan, emitter, variables
        self._live = _live_in(graph)

    def steps(self, steps: Sequence[_Step[B]]) -> None:
        for step in steps:
            if step.guard:
                self._branch(step)
            elif step.headers:
                self._loop(step)
            else:
                (block,) = step.blocks
                for target, condition in self._emitter.run(block, self._values).items():
                    self._values[self._plan.flag(block, target)] = condition

    def _get(self, variable: Hashable) -> V:
        if variable in self._values:
            return self._values[variable]
        is_flag = isinstance(variable, _Flag)
        return self._emitter.false() if is_flag else self._emitter.undefined(variable)

    def _outputs(self, step: _Step[B]) -> tuple[list[Hashable], list[Hashable]]:
        """All that a step assigns, and what of that is needed after it or on its next trip."""
        written, followed, pending = dict[Hashable, None](), set[_Flag[B]](), [step]
        while pending:
            inner = pending.pop()
            pending += reversed([*inner.body, *inner.otherwise])
            followed.update(_Flag(each, True) for each in inner.headers if inner is not step)
            for block in inner.blocks:
                successors, _, writes = self._graph[block]
                followed.add(_Flag(block))
                written |= dict.fromkeys(
                    [*writes, *(self._plan.flag(block, n) for n in successors)]
                )
        onward = [each for each in written if isinstance(each, _Flag) and each not in followed]
        live = set[Hashable]().union(*(self._live[flag.target] for flag in onward))
        live.update(self._plan.tested.intersection(onward))
        return list(written), [each for each in written if each in live]

    def _region(
        self,
        steps: Sequence[_Step[B]],
        given: Mapping[Hashable, V],
        written: Sequence[Hashable],
        results: Sequence[Hashable],
    ) -> list[V]:
        """What it assigns is not seen outside it."""
        outside = {each: self._values[each] for each in (*written, *given) if each in self._values}
        self._values.update(given)
        self.steps(steps)
        found = [self._get(each) for each in results]
        for each in (*written, *given):
            self._values.pop(each, None)
        self._values.update(outside)
        return found

    def _branch(self, step: _Step[B]) -> None:
        written, results = self._outputs(step)
        found = self._emitter.choose(
            reduce(self._emitter.either, map(self._get, step.guard)),
            lambda: self._region(step.body, {}, written, results),
            lambda: self._region(step.otherwise, {}, written, results),
        )
        self._values.update(zip(results, found, strict=True))

    def _loop(self, step: _Step[B]) -> None:
        emitter, (written, needed) = self._emitter, self._outputs(step)
        again = [_Flag(each, True) for each in step.headers]
        carried = [each for each in needed if each not in again]
        # With several entries, the flags of the back edges say where the next trip starts.
        entries = [_Flag(each) for each in step.headers] if len(again) > 1 else []
        cleared = {each: emitter.false() for each in written if isinstance(each, _Flag)}

        def trip(state: list[V]) -> list[V]:
            given: dict[Hashable, V] = dict(zip([*carried, *entries], state, strict=True))
            given.update(cleared.items())
            found = self._region(step.body, given, written, [*carried, *again])
            going_on = reduce(emitter.either, found[len(carried) :])
            return [going_on, *found[: len(state)]]

        found = emitter.repeat([self._get(each) for each in (*carried, *entries)], trip)
        self._values.update(zip(carried, found, strict=False))

"""
Finds the counters of a do-while loop, as compilers leave it.

    L: ld [p]                          for trip in 0 to (n - 1) / 4 + 1
       p += 16;  i += 4                    ld [start + trip * 16]
       @(i < n) bra L

Each value that grows by a fixed step is written from the number of the trip, so that a long loop
can be sampled, and an address in it shows its array and its alignment.
"""

from __future__ import annotations

from vyreir.dialect.signatures import MIRRORED
from vyreir.dialect.types import UI32, integer_type
from vyreir.formats.drafting.draft import Attributes, Draft, Region, Value
from vyreir.formats.drafting.pointers import Offset
from vyreir.formats.ptx.sums import Sums

Steps = dict[Value, Offset]


def close_loop(
    draft: Draft, sums: Sums, region: Region, initial: list[Value], marks: Attributes
) -> list[Value]:
    """Draft a loop round a region that yields whether to go again, and give its results."""
    again, *following = region.yields
    starts, steps = dict(zip(region.parameters, initial, strict=True)), Steps()
    for each, after in zip(starts, following, strict=True):
        if each.type.is_integer and each.type.width == 1:
            step = sums.of(after, each.type.bits).plus(Offset.scaled(each, 1), -1)
            if all(term.home is not region for term, _ in step.terms):
                terms = tuple((draft.cast(term, each.type), factor) for term, factor in step.terms)
                steps[each] = Offset(step.constant, terms)
    count = _trip_count(draft, sums, region, starts, steps)
    trip = Value("counter" if count else "carried", count.type if count else UI32)
    trip.home, trip.name = region, "trip"

    def at(trips: Value, each: Value) -> Value:
        trips, step = draft.cast(trips, each.type), steps[each]
        terms = [(draft.apply("mul", trips, term), factor) for term, factor in step.terms]
        moved = Offset(0, tuple(terms)).plus(Offset.scaled(trips, step.constant))
        return draft.apply("add", starts[each], moved.in_units(draft, 1, each.type))

    body, region.ops = region.ops, []
    zero, one = draft.const(0, trip.type), draft.const(1, trip.type)
    with draft.inside(region):
        for each in steps:
            each.op, each.args = "copy", [at(trip, each)]
            draft.place(each)
        region.ops += body
        region.yields = [] if count else [again, draft.apply("add", trip, one)]
    kept = [each for each in starts if each not in steps]
    region.parameters = [trip, *kept]
    region.yields += [a for each, a in zip(starts, following, strict=True) if each not in steps]
    first = [starts[each] for each in kept]
    if count:
        results = draft.structure("for", [zero, count, one, *first], [region], first, marks)
    else:
        count, *results = draft.structure("loop", [zero, *first], [region], [zero, *first], marks)
    ends = dict(zip(kept, results, strict=True))
    return [at(count, each) if each in steps else ends[each] for each in starts]


def _trip_count(
    draft: Draft, sums: Sums, region: Region, starts: dict[Value, Value], steps: Steps
) -> Value | None:
    """Where the loop ends as a counter reaches a fixed bound, with no wrapping on the way."""
    test = region.yields[0]
    if test.op != "cmp" or test.detail == "eq" or (type := test.args[0].type).bits < 32:
        return None
    predicate, sides = test.detail, [sums.of(each, type.bits) for each in test.args]
    moving = [[term for term in side.terms if term[0].home is region] for side in sides]
    if not moving[0]:
        predicate, sides, moving = MIRRORED[predicate], sides[::-1], moving[::-1]
    if moving[1] or len(moving[0]) != 1:
        return None
    [(counter, scale)] = moving[0]
    if counter not in steps or scale != 1:
        return None
    step, unsigned = steps[counter], integer_type(type.bits)
    size = draft.cast(step.in_units(draft, 1, counter.type), integer_type(type.bits, True)).number
    signs = {n > 0 for n in ([size] if size is not None else [f for _, f in step.terms]) if n}
    rises = True in signs
    if len(signs) != 1 or (size is None if predicate == "ne" else rises != (predicate[0] == "l")):
        return None
    # What the first trip tests.
    tested = sides[0].plus(Offset.scaled(counter, 1), -1).plus(Offset.scaled(starts[counter], 1))
    first, bound = (each.in_units(draft, 1, type) for each in (tested, sides[1]))
    low, high = (draft.cast(each, unsigned) for each in (first, bound)[:: 1 if rises else -1])
    stride = Offset().plus(step, 1 if rises else -1).in_units(draft, 1, unsigned)
    one, distance = draft.const(1, unsigned), draft.apply("sub", high, low)
    if predicate in ("lt", "gt"):
        distance = draft.apply("sub", distance, one)
    count = draft.apply("add", draft.apply("div", distance, stride), one)
    if predicate == "ne":
        return count
    return draft.select(draft.cmp(predicate, first, bound), draft.apply("add", count, one), one)

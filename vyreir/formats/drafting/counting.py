"""
Recognises a counted loop by what it computes, however it was spelled.

A loop with a test at its top is drafted as `loop { c = test; if c { body }; yield c }`. Where `c`
compares a carried integer with a fixed bound, and the body adds a fixed step to it, that is a
`vyre.for`. Where C++ lets the counter wrap, so does the `vyre.for`.
"""

from __future__ import annotations

from vyreir.dialect.builder import word
from vyreir.dialect.signatures import MIRRORED
from vyreir.dialect.types import SI32, UI32, ValueType
from vyreir.formats.drafting.draft import Attributes, Draft, Region, Value

ENDLESS = "this loop never ends: its counter wraps before it passes its bound"

_MOST_OPS_IN_BOUND = 128


def as_counted_loop(
    draft: Draft, region: Region, initials: list[Value], test: Value, marks: Attributes
) -> list[Value] | None:
    """Draft a `for` round `region` and give its results, or else leave the region alone."""
    if test.op != "cmp" or test.detail in ("eq", "ne") or not test.args[0].type.is_integer:
        return None
    predicate, (compared, bound) = test.detail, test.args
    if predicate in ("gt", "ge"):
        predicate, compared, bound = MIRRORED[predicate], bound, compared
    counter = compared.args[0] if compared.op == "cast" else compared
    own, type = counter.type, compared.type
    if counter not in region.parameters or not own.is_integer or not 32 <= own.bits <= type.bits:
        return None
    if own.bits < type.bits and not own.is_signed:
        return None
    position = region.parameters.index(counter)
    branch = next((op for op in region.ops if not op.is_pure), None)
    body = branch.regions[0] if branch else Region()

    def when_taken(value: Value) -> Value:
        if branch and value.op == "result" and value.detail[0] is branch:
            return body.yields[int(value.detail[1])]
        return value.args[1] if value.op == "select" and value.args[0] is test else value

    following = when_taken(region.yields[position + 1])
    step, inner = _step_of(following, counter), (region, body)
    if step is None or not (_is_fixed(bound, inner) and _is_fixed(step, inner)):
        return None
    if step.number is not None and not 0 < step.number < 1 << 31:
        return None
    # Only a sum in the counter's own signed type is promised not to overflow.
    is_defined = not own.is_signed or following.op != "add" or following.may_wrap
    is_narrowed = is_defined and own.bits < type.bits
    is_inclusive, can_return = predicate == "le", _can_return(body)
    # With a bound above this one, the test holds for every value of the counter.
    most = (own.maximum if is_narrowed and type.is_signed else type.maximum) - is_inclusive
    may_always_hold = most < (type.maximum if bound.number is None else bound.number)
    if may_always_hold and (can_return or bound.number is not None):
        return None

    yields = [when_taken(value) for value in region.yields[1:]]
    _flatten(region, branch, test)
    _hoist(draft, bound, inner)
    _hoist(draft, step, inner)
    region.ops = [op for op in region.ops if op.home in inner]
    region.yields = yields
    if may_always_hold and is_defined:
        _trap_if(draft, draft.cmp("gt", bound, draft.const(most, type)))
    if is_inclusive:
        bound = draft.apply("add", bound, draft.const(1, type))
    if is_narrowed:
        bound = _narrowed(draft, bound)
    type = bound.type
    _give_counter(region, position, type)
    bounds = [draft.cast(initials[position], type), bound, draft.cast(step, type)]
    highest = type.maximum if bound.number is None else bound.number
    if step.number is None or highest - 1 + step.number > type.maximum:
        # A step that turns out negative ends in an overflow, unless something else ends the loop.
        wraps = is_defined or not type.is_signed or (step.number is None and can_return)
        marks = {**marks, "overflow": word("wraps" if wraps else "undefined")}
    return draft.structure("for", [*bounds, *initials], [region], initials, marks)


def _trap_if(draft: Draft, condition: Value) -> None:
    with draft.inside(Region()) as then:
        draft.effect("trap", detail=ENDLESS)
    draft.structure("if", [condition], [then, Region()], [])


def _narrowed(draft: Draft, bound: Value) -> Value:
    """A bound of 32 bits that an `int` is below just when, widened, it is below this one."""
    lowest, top = (draft.const(each, bound.type) for each in (SI32.minimum, SI32.maximum + 1))
    if bound.type.is_signed:
        return draft.cast(draft.apply("max", bound, lowest), SI32)
    is_above_negatives = draft.cmp("ge", bound, lowest)
    return draft.cast(draft.select(is_above_negatives, bound, draft.apply("min", bound, top)), UI32)


def _flatten(region: Region, branch: Value | None, test: Value) -> None:
    """Inside a `for`, the test is always true."""
    ops = []
    for op in region.ops:
        if op is branch:
            ops += op.regions[0].ops
            for result, value in zip(op.results, op.regions[0].yields, strict=True):
                result.op, result.args, result.detail = "copy", [value], None
                ops.append(result)
        else:
            if op.op == "select" and op.args[0] is test:
                op.op, op.args = "copy", [op.args[1]]
            ops.append(op)
    region.ops = ops


def _give_counter(region: Region, position: int, type: ValueType) -> None:
    """The variable is still carried, in case it is read after the loop, but not read inside."""
    variable = region.parameters[position]
    counter = Value("counter", type)
    counter.name, counter.initial = variable.name, variable.initial
    region.parameters[position] = Value("carried", variable.type)
    region.parameters.insert(0, counter)
    variable.op, variable.args = "copy" if type is variable.type else "cast", [counter]
    region.ops.insert(0, variable)
    for op in region.ops:
        if op.op == "cast" and op.args[0] is variable and op.type is counter.type:
            op.op, op.args = "copy", [counter]


def _step_of(following: Value, counter: Value) -> Value | None:
    def plain(value: Value) -> Value:
        keeps_bits = value.op == "cast" and value.type.is_integer and value.args[0].type.is_integer
        if keeps_bits and min(value.type.bits, value.args[0].type.bits) >= counter.type.bits:
            return value.args[0]
        return value

    total = plain(following)
    if total.op == "add":
        for own, step in (total.args, total.args[::-1]):
            if plain(own) is counter:
                return step
    return None


def _is_fixed(value: Value, inner: tuple[Region, Region]) -> bool:
    pending, budget = [value], _MOST_OPS_IN_BOUND
    while pending and budget:
        value, budget = pending.pop(), budget - 1
        if value.home in inner:
            if not value.is_pure:
                return False
            pending += value.args
    return not pending


def _hoist(draft: Draft, value: Value, inner: tuple[Region, Region]) -> None:
    if value.home in inner:
        for arg in value.args:
            _hoist(draft, arg, inner)
        draft.place(value)


def _can_return(region: Region) -> bool:
    ends = (op for op in region.walk() if op.op in ("return", "trap"))
    return any(op.detail != ENDLESS for op in ends)

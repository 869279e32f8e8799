"""
Recognises a counted loop by what it computes, however it was spelled.

A loop with a test at its top is drafted as `loop { c = test; if c { body }; yield c }`. Where `c`
compares a carried integer with a fixed bound, and the body adds a fixed step to it, that is a
`vyre.for`.
"""

from __future__ import annotations

from vyreir.dialect.signatures import MIRRORED
from vyreir.formats.cuda.importer.draft import Draft, Region, Value

_DEEPEST_BOUND = 32
_KEEP_SIGN = ("add", "mul", "div", "shr", "shl", "min", "max", "cast")


def as_counted_loop(
    draft: Draft, region: Region, initials: list[Value], test: Value
) -> list[Value]:
    """Rewrite `region` as a `for` body and give the bounds and step, or else give nothing."""
    if test.op != "cmp" or test.detail in ("eq", "ne") or not test.args[0].type.is_integer:
        return []
    predicate, (compared, bound) = test.detail, test.args
    if predicate in ("gt", "ge"):
        predicate, compared, bound = MIRRORED[predicate], bound, compared
    counter = compared.args[0] if compared.op == "cast" else compared
    type = compared.type
    if counter not in region.parameters or not 32 <= counter.type.bits <= type.bits:
        return []
    if not counter.type.is_integer or (
        counter.type.bits < type.bits and not counter.type.is_signed
    ):
        return []
    position = region.parameters.index(counter)
    branch = next((op for op in region.ops if not op.is_pure), None)
    body = branch.regions[0] if branch else Region()

    def when_taken(value: Value) -> Value:
        if branch and value.op == "result" and value.detail[0] is branch:
            return body.yields[int(value.detail[1])]
        return value.args[1] if value.op == "select" and value.args[0] is test else value

    step = _step_of(when_taken(region.yields[position + 1]), counter)
    inner = (region, body)
    if step is None or not (_is_fixed(bound, inner) and _is_fixed(step, inner)):
        return []
    # In a signed loop that nothing else ends, a negative step would be an overflow.
    may_be_negative = not _is_positive(step)
    if may_be_negative and (step.op == "const" or not type.is_signed or _can_return(body)):
        return []
    # `i <= n` becomes `i < n + 1`. Only a loop with another way out may have the largest `n`.
    is_inclusive = predicate == "le"
    if is_inclusive and bound.number in (None, type.maximum) and _can_return(body):
        return []

    yields = [when_taken(value) for value in region.yields[1:]]
    _flatten(region, branch, test)
    _hoist(draft, bound, inner)
    _hoist(draft, step, inner)
    region.ops = [op for op in region.ops if op.home in inner]
    region.yields = yields
    _give_counter(region, position, compared)
    if is_inclusive:
        bound = draft.apply("add", bound, draft.const(1, type))
    return [draft.cast(initials[position], type), bound, draft.cast(step, type)]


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


def _give_counter(region: Region, position: int, compared: Value) -> None:
    """The variable is still carried, in case it is read after the loop, but not read inside."""
    variable = region.parameters[position]
    counter = Value("counter", compared.type)
    counter.name = variable.name
    region.parameters[position] = Value("carried", variable.type)
    region.parameters.insert(0, counter)
    variable.op, variable.args = "copy" if compared is variable else "cast", [counter]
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
    pending, budget = [value], _DEEPEST_BOUND * 4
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


def _is_positive(step: Value) -> bool:
    """Whether it is made of launch sizes and small constants, or was unsigned all along."""
    pending, budget = [step], _DEEPEST_BOUND
    while pending and budget:
        value, budget = pending.pop(), budget - 1
        if value.number is not None:
            if not 0 < value.number < 1 << 31:
                return False
        elif value.op in _KEEP_SIGN:
            pending += value.args
        elif value.type.is_signed or value.op not in ("num_workgroups", "param"):
            return False
    return not pending


def _can_return(region: Region) -> bool:
    return any(
        op.op in ("return", "trap") or any(map(_can_return, op.regions)) for op in region.ops
    )

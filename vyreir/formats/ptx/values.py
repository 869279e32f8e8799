"""The meanings of the instructions that make values: integers, predicates, and across a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from vyreir.dialect.builder import Builder
from vyreir.dialect.fragments import ELEMENTS, Fragment
from vyreir.dialect.keywords import Role
from vyreir.dialect.types import (
    BF16,
    F16,
    F32,
    I1,
    SI8,
    SI32,
    UI8,
    UI32,
    UI64,
    ValueType,
    integer_type,
    vector_type,
)
from vyreir.formats.drafting.draft import Draft, Value
from vyreir.formats.drafting.made import made
from vyreir.formats.ptx.step import Step, Unmodelled

Meaning = Callable[[Step], object]

UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
TESTS = ("eq", "ne", "lt", "le", "gt", "ge", *UNSIGNED_TESTS)
MMA_ELEMENTS = {name.replace("si", "s").replace("ui", "u"): name for name in ELEMENTS}
_LIMITS = {"clamp": ("min", 32), "wrap": ("and", 31)}
_PAIRS = {"f16x2": F16, "bf16x2": BF16}


def elementwise(kind: str) -> Meaning:
    def run(step: Step) -> None:
        step.write(step.draft.apply(kind, *map(step.read, range(1, len(step.operands)))))

    return run


def move(step: Step) -> None:
    """A vector on either side is the pieces of the other, from its low end."""
    draft, type = step.draft, step.type
    count = max(len(step.items(0)), len(step.items(1)))
    if count == 1:
        step.write(step.value(step.items(1)[0], type))
        return
    if count not in (2, 4) or type.bits // count < 8:
        raise step.error(f"cannot be cut into {count} pieces")
    piece = integer_type(type.bits // count)
    if len(step.items(0)) == 1:
        step.write(draft.pack([step.value(each, piece) for each in step.items(1)]))
    else:
        whole = draft.bitcast(step.read(1), vector_type(piece, count))
        step.write(*(draft.extract(whole, at) for at in range(count)))


def convert(step: Step) -> None:
    """Between integers, and between floats to the nearest."""
    draft = step.draft
    if len(step.operands) != (3 if step.has(*_PAIRS) else 2):
        raise Unmodelled
    if step.words == ["rna", "tf32", "f32"]:
        bits, number = step.read(1, UI32), step.read(1, F32)
        rounded = draft.apply("add", bits, draft.const(0x1000))
        rounded = draft.select(draft.apply("is_finite", number), rounded, bits)
        step.write(draft.apply("and", rounded, draft.const(~0x1FFF)))
    elif (pair := step.has(*_PAIRS)) and step.words == ["rn", pair, "f32"]:
        step.write(draft.pack([draft.cast(step.read(at, F32), _PAIRS[pair]) for at in (2, 1)]))
    elif len(step.types) == 2 and not step.has("rna"):
        to, source = step.types
        if source.is_float and to.is_integer:
            raise Unmodelled
        step.write(draft.cast(step.read(1, source), to))
    else:
        raise Unmodelled


def multiply(step: Step) -> None:
    """`mad` has one more operand to add."""
    draft, half, type = step.draft, step.needs("lo", "hi", "wide"), step.type
    factors = [step.read(1), step.read(2)]
    if half == "wide":
        if type.bits > 32:
            raise step.error("has no result of twice this width")
        type = integer_type(type.bits * 2, type.is_signed)
        factors = [draft.cast(each, type) for each in factors]
    product = draft.apply("mul_high" if half == "hi" else "mul", *factors)
    step.write(draft.apply("add", product, step.read(3, type)) if step.operands[3:] else product)


def _shifted(draft: Draft, kind: str, value: Value, count: Value) -> Value:
    """A count of the width or more shifts every bit out."""
    type = value.type
    if kind == "shr" and type.is_signed:
        count = draft.apply("min", count, draft.const(type.bits - 1))
        return draft.apply(kind, value, draft.cast(count, type))
    plain = draft.apply(kind, value, draft.cast(count, type))
    fits = draft.cmp("lt", count, draft.const(type.bits))
    return draft.select(fits, plain, draft.const(0, type))


def shift(step: Step) -> None:
    step.write(_shifted(step.draft, step.opcode, step.read(1), step.read(2, UI32)))


def _joined(step: Step) -> Value:
    """Operands 1 and 2, as the low and high halves of 64 bits."""
    return step.draft.bitcast(step.draft.pack([step.read(1, UI32), step.read(2, UI32)]), UI64)


def funnel_shift(step: Step) -> None:
    draft, is_left = step.draft, step.needs("l", "r") == "l"
    limit = _LIMITS[step.needs(*_LIMITS)]
    count = draft.apply(limit[0], step.read(3, UI32), draft.const(limit[1]))
    count = draft.apply("sub", draft.const(32), count) if is_left else count
    step.write(draft.cast(draft.apply("shr", _joined(step), draft.cast(count, UI64)), UI32))


def permute(step: Step) -> None:
    """Each nibble picks one of 8 bytes, and with its top bit only that byte's sign."""
    draft, joined, selector = step.draft, _joined(step), step.read(3, UI32)

    def picked(position: int) -> Value:
        nibble = draft.apply("shr", selector, draft.const(4 * position))
        first = draft.apply("mul", draft.apply("and", nibble, draft.const(7)), draft.const(8))
        byte = draft.cast(draft.apply("shr", joined, draft.cast(first, UI64)), SI8)
        is_sign = draft.cast(draft.apply("and", nibble, draft.const(8)), I1)
        sign = draft.apply("shr", byte, draft.const(7, SI8))
        return draft.cast(draft.select(is_sign, sign, byte), UI8)

    step.write(draft.pack([picked(position) for position in range(4)]))


def _field(step: Step, first: int) -> tuple[Value, Value]:
    """Where a field of bits starts, and how long it is."""
    draft = step.draft
    start, length = (
        draft.apply("and", step.read(at, UI32), draft.const(255)) for at in (first, first + 1)
    )
    return start, draft.apply("min", length, draft.const(step.type.bits))


def _low_bits(step: Step, length: Value) -> Value:
    draft = step.draft
    return draft.apply("not", _shifted(draft, "shl", draft.const(-1, step.type), length))


def extract_field(step: Step) -> None:
    draft, (start, length) = step.draft, _field(step, 2)
    field = _shifted(draft, "shr", step.read(1), start)
    if step.type.is_signed:
        above = draft.apply("sub", draft.const(step.type.bits), length)
        step.write(_shifted(draft, "shr", _shifted(draft, "shl", field, above), above))
    else:
        step.write(draft.apply("and", field, _low_bits(step, length)))


def insert_field(step: Step) -> None:
    draft, (start, length) = step.draft, _field(step, 3)
    mask = _shifted(draft, "shl", _low_bits(step, length), start)
    field = draft.apply("and", _shifted(draft, "shl", step.read(1), start), mask)
    rest = draft.apply("and", step.read(2), draft.apply("not", mask))
    step.write(draft.apply("or", field, rest))


def bit_mask(step: Step) -> None:
    draft, limit = step.draft, _LIMITS[step.needs(*_LIMITS)]
    start, length = (draft.apply(limit[0], step.read(at), draft.const(limit[1])) for at in (1, 2))
    step.write(_shifted(draft, "shl", _low_bits(step, length), start))


def multiply_narrow(step: Step) -> None:
    """The low 32 bits of a product of 24-bit numbers."""
    draft, eight, _ = step.draft, step.draft.const(8, step.type), step.needs("lo")
    factors = (draft.apply("shr", draft.apply("shl", step.read(n), eight), eight) for n in (1, 2))
    product = draft.apply("mul", *factors)
    step.write(draft.apply("add", product, step.read(3)) if step.operands[3:] else product)


def find_top_bit(step: Step) -> None:
    """Of a negative number, the highest that is clear. All ones if there is none."""
    draft, type, value = step.draft, step.type, step.read(1)
    if type.is_signed:
        value = draft.apply("xor", value, draft.apply("shr", value, draft.const(-1, type)))
    above = draft.cast(draft.apply("clz", value), UI32)
    if step.has("shiftamt"):
        step.write(draft.select(draft.cast(value, I1), above, draft.const(-1)))
    else:
        step.write(draft.apply("sub", draft.const(type.bits - 1), above))


def look_up(step: Step) -> None:
    """`lop3` is any function of three bits, given as its truth table."""
    draft = step.draft

    def by(table: int, inputs: list[Value]) -> Value:
        if not inputs:
            return draft.const(-table)
        half = 1 << len(inputs) - 1
        clear, set_ = table % (1 << half), table >> half
        change = draft.apply("and", inputs[0], by(clear ^ set_, inputs[1:]))
        return draft.apply("xor", by(clear, inputs[1:]), change)

    step.write(by(step.constant(4) % 256, [step.read(at, UI32) for at in (1, 2, 3)]))


def compare(step: Step) -> None:
    """A second result is for the opposite answer. Each may be combined with a third operand."""
    draft, test, logic = step.draft, step.needs(*TESTS), step.has("and", "or", "xor")
    if len(step.operands) != (4 if logic else 3):
        raise step.error(f"takes {4 if logic else 3} operands, found {len(step.operands)}")
    holds = draft.cmp(UNSIGNED_TESTS.get(test, test), step.read(1), step.read(2))
    answers = [holds, draft.apply("not", holds)][: len(step.items(0))]
    step.write(*(draft.apply(logic, each, step.read(3, I1)) if logic else each for each in answers))


def select(step: Step) -> None:
    step.write(step.draft.select(step.read(3, I1), step.read(1), step.read(2)))


def shuffle(step: Step) -> None:
    """Operand 3 has the bits that number a lane's segment, and below them the segment's end."""
    draft, mode = step.draft, step.needs("up", "down", "bfly", "idx")
    apply, five = draft.apply, draft.const(31, SI32)
    lane, packed = draft.cast(step.machine.read("%laneid"), SI32), step.read(3, SI32)
    segment = apply("and", apply("shr", packed, draft.const(8, SI32)), five)

    def in_segment(bits: Value) -> Value:
        within = apply("and", bits, apply("xor", segment, five))
        return apply("or", apply("and", lane, segment), within)

    other = apply("and", step.read(2, SI32), five)
    moves = {"up": "sub", "down": "add", "bfly": "xor"}
    source = apply(moves[mode], lane, other) if mode in moves else in_segment(other)
    is_inside = draft.cmp("ge" if mode == "up" else "le", source, in_segment(packed))
    source = draft.cast(draft.select(is_inside, source, lane), UI32)
    value = step.draft.effect("shuffle", [step.read(1), source, step.read(4, UI32)], "", UI32)
    step.write(*[value, is_inside][: len(step.items(0))])


def vote(step: Step) -> None:
    draft, mode = step.draft, step.needs("ballot", "any", "all", "uni")
    held, mask = step.read(1, I1), step.read(2, UI32)
    asked = {"all": [draft.apply("not", held)], "uni": [held, draft.apply("not", held)]}
    ballots = [step.draft.effect("ballot", [p, mask], "", UI32) for p in asked.get(mode, [held])]
    if mode == "ballot":
        step.write(*ballots)
        return
    each_has_some = reduce(partial(draft.apply, "and"), [draft.cast(b, I1) for b in ballots])
    step.write(each_has_some if mode == "any" else draft.apply("not", each_has_some))


def active_mask(step: Step) -> None:
    step.write(step.draft.effect("ballot", [step.draft.const(True, I1)], "", UI32))


def reduce_warp(step: Step) -> None:
    kind, args = step.needs("add", "min", "max", "and", "or", "xor"), [step.read(1)]
    args.append(step.read(2, UI32))
    step.write(step.draft.effect("subgroup_reduce", args, kind, step.type))


def matrix_product(step: Step) -> None:
    """Its types are those of D, A, B and C."""
    kinds = [MMA_ELEMENTS[each] for each in step.words if each in MMA_ELEMENTS]
    majors = [each for each in step.words if each in ("row", "col")]
    if len(kinds) != 4 or kinds[0] != kinds[3] or majors != ["row", "col"]:
        raise Unmodelled
    a, b, c = elements = kinds[1:]
    shape = step.needs(*ELEMENTS[a].mma_shapes)
    if c not in ELEMENTS[a].accumulators or (a != b and {a, b} != {"si8", "ui8"}):
        raise Unmodelled
    total: ValueType = UI32 if c == "f16" else ELEMENTS[c].type
    groups = []
    for position, (role, element) in enumerate(zip(Role, elements, strict=True), 1):
        items = step.items(position, Fragment(role, shape, element).registers)
        groups.append([step.value(each, total if position == 3 else UI32) for each in items])
    results, saturates = [total] * len(groups[2]), bool(step.has("satfinite"))
    build = partial(made, step.draft, results=results, saturates=saturates)
    step.write(*build(Builder.mma, shape, tuple(elements), *groups))

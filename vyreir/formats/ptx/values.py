"""The meanings of the instructions that make values: integers, predicates, and across a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from vyreir.dialect.builder import Builder
from vyreir.dialect.fragments import ELEMENTS, Fragment
from vyreir.dialect.identities import Folder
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
from vyreir.formats.ptx.machine import Step, Unmodelled, V

Meaning = Callable[[Step[Any]], None]

UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
TESTS = ("eq", "ne", "lt", "le", "gt", "ge", *UNSIGNED_TESTS)
MMA_ELEMENTS = {name.replace("si", "s").replace("ui", "u"): name for name in ELEMENTS}
_LIMITS = {"clamp": ("min", 32), "wrap": ("and", 31)}
_PAIRS = {"f16x2": F16, "bf16x2": BF16}


def elementwise(kind: str) -> Meaning:
    def run(step: Step[V]) -> None:
        step.write(step.folder.apply(kind, *map(step.read, range(1, len(step.operands)))))

    return run


def move(step: Step[V]) -> None:
    """A vector on either side is the pieces of the other, from its low end."""
    folder, type = step.folder, step.type
    count = max(len(step.items(0)), len(step.items(1)))
    if count == 1:
        step.write(step.value(step.items(1)[0], type))
        return
    if count not in (2, 4) or type.bits // count < 8:
        raise step.error(f"cannot be cut into {count} pieces")
    piece = integer_type(type.bits // count)
    if len(step.items(0)) == 1:
        step.write(folder.pack([step.value(each, piece) for each in step.items(1)]))
    else:
        whole = folder.bitcast(step.read(1), vector_type(piece, count))
        step.write(*(folder.extract(whole, at) for at in range(count)))


def convert(step: Step[V]) -> None:
    """Between integers, and between floats to the nearest."""
    folder = step.folder
    if len(step.operands) != (3 if step.has(*_PAIRS) else 2):
        raise Unmodelled
    if step.words == ["rna", "tf32", "f32"]:
        bits, number = step.read(1, UI32), step.read(1, F32)
        rounded = folder.apply("add", bits, folder.const(0x1000))
        rounded = folder.select(folder.apply("is_finite", number), rounded, bits)
        step.write(folder.apply("and", rounded, folder.const(~0x1FFF)))
    elif (pair := step.has(*_PAIRS)) and step.words == ["rn", pair, "f32"]:
        step.write(folder.pack([folder.cast(step.read(at, F32), _PAIRS[pair]) for at in (2, 1)]))
    elif len(step.types) == 2 and not step.has("rna"):
        to, source = step.types
        if source.is_float and to.is_integer:
            raise Unmodelled
        step.write(folder.cast(step.read(1, source), to))
    else:
        raise Unmodelled


def multiply(step: Step[V]) -> None:
    """`mad` has one more operand to add."""
    folder, half, type = step.folder, step.needs("lo", "hi", "wide"), step.type
    factors = [step.read(1), step.read(2)]
    if half == "wide":
        if type.bits > 32:
            raise step.error("has no result of twice this width")
        type = integer_type(type.bits * 2, type.is_signed)
        factors = [folder.cast(each, type) for each in factors]
    product = folder.apply("mul_high" if half == "hi" else "mul", *factors)
    step.write(folder.apply("add", product, step.read(3, type)) if step.operands[3:] else product)


def _shifted(folder: Folder[V], kind: str, value: V, count: V) -> V:
    """A count of the width or more shifts every bit out."""
    type = folder.view(value).type
    if kind == "shr" and type.is_signed:
        count = folder.apply("min", count, folder.const(type.bits - 1))
        return folder.apply(kind, value, folder.cast(count, type))
    plain = folder.apply(kind, value, folder.cast(count, type))
    fits = folder.cmp("lt", count, folder.const(type.bits))
    return folder.select(fits, plain, folder.const(0, type))


def shift(step: Step[V]) -> None:
    step.write(_shifted(step.folder, step.opcode, step.read(1), step.read(2, UI32)))


def _joined(step: Step[V]) -> V:
    """Operands 1 and 2, as the low and high halves of 64 bits."""
    return step.folder.bitcast(step.folder.pack([step.read(1, UI32), step.read(2, UI32)]), UI64)


def funnel_shift(step: Step[V]) -> None:
    folder, is_left = step.folder, step.needs("l", "r") == "l"
    limit = _LIMITS[step.needs(*_LIMITS)]
    count = folder.apply(limit[0], step.read(3, UI32), folder.const(limit[1]))
    count = folder.apply("sub", folder.const(32), count) if is_left else count
    step.write(folder.cast(folder.apply("shr", _joined(step), folder.cast(count, UI64)), UI32))


def permute(step: Step[V]) -> None:
    """Each nibble picks one of 8 bytes, and with its top bit only that byte's sign."""
    folder, joined, selector = step.folder, _joined(step), step.read(3, UI32)

    def picked(position: int) -> V:
        nibble = folder.apply("shr", selector, folder.const(4 * position))
        first = folder.apply("mul", folder.apply("and", nibble, folder.const(7)), folder.const(8))
        byte = folder.cast(folder.apply("shr", joined, folder.cast(first, UI64)), SI8)
        is_sign = folder.cast(folder.apply("and", nibble, folder.const(8)), I1)
        sign = folder.apply("shr", byte, folder.const(7, SI8))
        return folder.cast(folder.select(is_sign, sign, byte), UI8)

    step.write(folder.pack([picked(position) for position in range(4)]))


def _field(step: Step[V], first: int) -> tuple[V, V]:
    """Where a field of bits starts, and how long it is."""
    folder = step.folder
    start, length = (
        folder.apply("and", step.read(at, UI32), folder.const(255)) for at in (first, first + 1)
    )
    return start, folder.apply("min", length, folder.const(step.type.bits))


def _low_bits(step: Step[V], length: V) -> V:
    folder = step.folder
    return folder.apply("not", _shifted(folder, "shl", folder.const(-1, step.type), length))


def extract_field(step: Step[V]) -> None:
    folder, (start, length) = step.folder, _field(step, 2)
    field = _shifted(folder, "shr", step.read(1), start)
    if step.type.is_signed:
        above = folder.apply("sub", folder.const(step.type.bits), length)
        step.write(_shifted(folder, "shr", _shifted(folder, "shl", field, above), above))
    else:
        step.write(folder.apply("and", field, _low_bits(step, length)))


def insert_field(step: Step[V]) -> None:
    folder, (start, length) = step.folder, _field(step, 3)
    mask = _shifted(folder, "shl", _low_bits(step, length), start)
    field = folder.apply("and", _shifted(folder, "shl", step.read(1), start), mask)
    rest = folder.apply("and", step.read(2), folder.apply("not", mask))
    step.write(folder.apply("or", field, rest))


def bit_mask(step: Step[V]) -> None:
    folder, limit = step.folder, _LIMITS[step.needs(*_LIMITS)]
    start, length = (folder.apply(limit[0], step.read(at), folder.const(limit[1])) for at in (1, 2))
    step.write(_shifted(folder, "shl", _low_bits(step, length), start))


def multiply_narrow(step: Step[V]) -> None:
    """The low 32 bits of a product of 24-bit numbers."""
    folder, eight, _ = step.folder, step.folder.const(8, step.type), step.needs("lo")
    factors = (folder.apply("shr", folder.apply("shl", step.read(n), eight), eight) for n in (1, 2))
    product = folder.apply("mul", *factors)
    step.write(folder.apply("add", product, step.read(3)) if step.operands[3:] else product)


def find_top_bit(step: Step[V]) -> None:
    """Of a negative number, the highest that is clear. All ones if there is none."""
    folder, type, value = step.folder, step.type, step.read(1)
    if type.is_signed:
        value = folder.apply("xor", value, folder.apply("shr", value, folder.const(-1, type)))
    above = folder.cast(folder.apply("clz", value), UI32)
    if step.has("shiftamt"):
        step.write(folder.select(folder.cast(value, I1), above, folder.const(-1)))
    else:
        step.write(folder.apply("sub", folder.const(type.bits - 1), above))


def look_up(step: Step[V]) -> None:
    """`lop3` is any function of three bits, given as its truth table."""
    folder = step.folder

    def by(table: int, inputs: list[V]) -> V:
        if not inputs:
            return folder.const(-table)
        half = 1 << len(inputs) - 1
        clear, set_ = table % (1 << half), table >> half
        change = folder.apply("and", inputs[0], by(clear ^ set_, inputs[1:]))
        return folder.apply("xor", by(clear, inputs[1:]), change)

    step.write(by(step.constant(4) % 256, [step.read(at, UI32) for at in (1, 2, 3)]))


def compare(step: Step[V]) -> None:
    """A second result is for the opposite answer. Each may be combined with a third operand."""
    folder, test, logic = step.folder, step.needs(*TESTS), step.has("and", "or", "xor")
    if len(step.operands) != (4 if logic else 3):
        raise step.error(f"takes {4 if logic else 3} operands, found {len(step.operands)}")
    holds = folder.cmp(UNSIGNED_TESTS.get(test, test), step.read(1), step.read(2))
    answers = [holds, folder.apply("not", holds)][: len(step.items(0))]
    step.write(
        *(folder.apply(logic, each, step.read(3, I1)) if logic else each for each in answers)
    )


def select(step: Step[V]) -> None:
    step.write(step.folder.select(step.read(3, I1), step.read(1), step.read(2)))


def shuffle(step: Step[V]) -> None:
    """Operand 3 has the bits that number a lane's segment, and below them the segment's end."""
    folder, mode = step.folder, step.needs("up", "down", "bfly", "idx")
    apply, five = folder.apply, folder.const(31, SI32)
    lane, packed = folder.cast(step.machine.read("%laneid"), SI32), step.read(3, SI32)
    segment = apply("and", apply("shr", packed, folder.const(8, SI32)), five)

    def in_segment(bits: V) -> V:
        within = apply("and", bits, apply("xor", segment, five))
        return apply("or", apply("and", lane, segment), within)

    other = apply("and", step.read(2, SI32), five)
    moves = {"up": "sub", "down": "add", "bfly": "xor"}
    source = apply(moves[mode], lane, other) if mode in moves else in_segment(other)
    is_inside = folder.cmp("ge" if mode == "up" else "le", source, in_segment(packed))
    source = folder.cast(folder.select(is_inside, source, lane), UI32)
    value = step.machine.across_warp("shuffle", [step.read(1), source, step.read(4, UI32)], UI32)
    step.write(*[value, is_inside][: len(step.items(0))])


def vote(step: Step[V]) -> None:
    folder, mode = step.folder, step.needs("ballot", "any", "all", "uni")
    held, mask = step.read(1, I1), step.read(2, UI32)
    asked = {"all": [folder.apply("not", held)], "uni": [held, folder.apply("not", held)]}
    ballots = [step.machine.across_warp("ballot", [p, mask], UI32) for p in asked.get(mode, [held])]
    if mode == "ballot":
        step.write(*ballots)
        return
    each_has_some = reduce(partial(folder.apply, "and"), [folder.cast(b, I1) for b in ballots])
    step.write(each_has_some if mode == "any" else folder.apply("not", each_has_some))


def active_mask(step: Step[V]) -> None:
    step.write(step.machine.across_warp("ballot", [step.folder.const(True, I1)], UI32))


def reduce_warp(step: Step[V]) -> None:
    kind, args = step.needs("add", "min", "max", "and", "or", "xor"), [step.read(1)]
    args.append(step.read(2, UI32))
    step.write(step.machine.across_warp("subgroup_reduce", args, step.type, kind))


def matrix_product(step: Step[V]) -> None:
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
    build = partial(step.machine.build, results=results, saturates=saturates)
    step.write(*build(Builder.mma, shape, tuple(elements), *groups))

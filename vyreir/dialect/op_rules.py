"""What the ops' rules are made of. Each raises `Invalid`, with the fault in the user's words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    StringAttr,
    UnitAttr,
    VectorType,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import BaseAttr, IRDLOperation, OptionalDef, VariadicDef
from xdsl.utils.exceptions import VerifyException

from vyreir.diagnostics import Location, VyreError, did_you_mean, one_of, plural
from vyreir.diagnostics.limits import MAX_THREADS
from vyreir.dialect.keywords import MemoryScope
from vyreir.dialect.signatures import Domain
from vyreir.dialect.types import (
    MAX_RANK,
    UI32,
    UI64,
    BufferType,
    ValueType,
    describe,
    describe_buffer,
)


class Invalid(VerifyException):
    def __init__(self, message: str, help: str | None = None, culprit: Operation | None = None):
        super().__init__(message)
        self.message, self.help, self.culprit = message, help, culprit


@contextmanager
def refused_at(where: Location | None, opening: str = "") -> Iterator[None]:
    """Code that raises `Invalid` need not know where it is: this makes a located error of it."""
    try:
        yield
    except Invalid as fault:
        raise VyreError.at(where, opening + fault.message, fault.help) from None


def why_not_a_value_type(type: Attribute) -> Invalid:
    if isinstance(type, MemRefType):
        return Invalid(
            "a buffer cannot be used as a value", "load one, as in 'vyre.load %b[%i] : f32'"
        )
    if isinstance(type, VectorType) and describe(type.element_type):
        return Invalid(
            f"{type} is not a valid vector: it needs a width of 2, 4, 8 or 16 and at most 16 bytes"
        )
    if isinstance(type, IntegerType) and type.bitwidth in (8, 16, 32, 64):
        bits = type.bitwidth
        return Invalid(f"{type} has no signedness", f"write ui{bits} or si{bits}")
    advice = (
        "an index may have any integer type, such as ui32" if isinstance(type, IndexType) else None
    )
    return Invalid(f"{type} is not a type that a value may have", advice)


def buffer_type(type: Attribute) -> BufferType:
    if buffer := describe_buffer(type):
        # This keeps the offset of 32-bit subscripts within 64 bits.
        if sum(buffer.strides) > 1 << 32:
            raise Invalid(f"the rows of {buffer} are too long")
        return buffer
    if isinstance(type, MemRefType):
        if (element := describe(type.element_type)) is None:
            raise why_not_a_value_type(type.element_type)
        if (rank := len(type.shape.data)) > MAX_RANK:
            raise Invalid(f"a buffer has at most {MAX_RANK} extents, found {rank}")
        if element.width == 1:
            raise Invalid(f"only the first extent of a buffer may be ? or 0, found {type}")
    raise Invalid(
        f"a binding must be a memref of scalars, found {type}",
        "write it as in memref<1024xf32>, memref<?xf32> or memref<32x32xf32>",
    )


def check_launch(what: str, dims: Sequence[int]) -> None:
    """`what` is `workgroup` or `grid`."""
    if len(dims) != 3:
        raise Invalid(f"a {what} has 3 sizes, found {len(dims)}")
    if min(dims) < 1 or max(dims) > UI32.maximum:
        most = MAX_THREADS if what == "workgroup" else UI32.maximum
        raise Invalid(f"each {what} size must be from 1 to {most}, found {list(dims)}")
    if what == "workgroup" and prod(dims) > MAX_THREADS:
        raise Invalid(f"a workgroup of {prod(dims)} threads is over the limit of {MAX_THREADS}")


def value_type(value: SSAValue) -> ValueType:
    described = describe(value.type)
    if described is None:
        raise why_not_a_value_type(value.type)
    return described


def called(value: SSAValue, role: str) -> str:
    return f"{role} '%{value.name_hint}'" if value.name_hint else role


def has(value: SSAValue, wanted: ValueType, role: str) -> None:
    if value.type is not wanted.attr and value_type(value) is not wanted:
        raise Invalid(f"{called(value, role)} has type {value_type(value)}, expected {wanted}")


def scalar(value: SSAValue, role: str, domain: Domain | None = None) -> ValueType:
    type = value_type(value)
    if type.width > 1:
        raise Invalid(f"{called(value, role)} must be a scalar, found {type}")
    if domain and type.kind not in domain.kinds:
        raise Invalid(f"{called(value, role)} must have {domain.words}, found {type}")
    return type


def choice(attr: StringAttr, what: str, words: Iterable[str]) -> str:
    if attr.data not in (choices := tuple(words)):
        message = f"unknown {what} '{attr.data}', expected {one_of(choices)}"
        raise Invalid(message, did_you_mean(attr.data, choices))
    return attr.data


def literal(attr: Attribute, result: SSAValue) -> None:
    type = scalar(result, "the result")
    if not isinstance(attr, (IntegerAttr, FloatAttr)) or describe(attr.type) is not type:
        raise Invalid(f"the value must be a number of type {type}")


def all_have(values: Sequence[SSAValue], types: Sequence[ValueType], role: str) -> None:
    if len(values) != len(types):
        raise Invalid(f"expected {plural(len(types), role)}, found {len(values)}")
    for value, type in zip(values, types, strict=True):
        has(value, type, f"the {role}")


def memory_scope(scope: StringAttr | None) -> None:
    if scope is not None:
        choice(scope, "memory scope", MemoryScope)


def mask(lanes: SSAValue | None) -> None:
    if lanes is not None and (type := value_type(lanes)) not in (UI32, UI64):
        raise Invalid(f"{called(lanes, 'the mask')} must be ui32 or ui64, found {type}")


_ATTRIBUTE_WORDS: dict[type, str] = {
    StringAttr: "must be a string of valid UTF-8",
    IntegerAttr: "must be an integer",
    DenseArrayBase: "must be an array, as in array<i64: 32, 1, 1>",
    UnitAttr: "takes no value",
}


def check_parts(op: IRDLOperation) -> None:
    """IRDL's own check in the user's words, for an op that was read. `check` relies on it."""
    definition = op.get_irdl_definition()
    _check_count(op, "takes", "operand", definition.operands, len(op.operands))
    _check_count(op, "has", "result", definition.results, len(op.results))
    _check_count(op, "has", "region", definition.regions, len(op.regions))
    if unknown := op.properties.keys() - definition.properties.keys():
        message = f"'{op.name}' has no property '{min(unknown)}'"
        raise Invalid(message, "write it as an attribute, without the < >")
    for given, wanted in (
        (op.attributes, definition.attributes),
        (op.properties, definition.properties),
    ):
        for name, part in wanted.items():
            if name not in given:
                if not isinstance(part, OptionalDef):
                    others = given.keys() - wanted.keys()
                    advice = f"did you mean '{name}'?" if did_you_mean(name, others) else None
                    raise Invalid(f"'{op.name}' needs the attribute '{name}'", advice)
            elif isinstance(part.constr, BaseAttr) and not isinstance(
                given[name], part.constr.attr
            ):
                words = _ATTRIBUTE_WORDS[part.constr.attr]
                raise Invalid(f"the attribute '{name}' of '{op.name}' {words}")


def _check_count(
    op: IRDLOperation, verb: str, noun: str, parts: Sequence[tuple[str, object]], found: int
) -> None:
    """At most one part of any op here is optional or variadic."""
    varying = next((part for _, part in parts if isinstance(part, VariadicDef)), None)
    least = len(parts) - (varying is not None)
    if isinstance(varying, OptionalDef):
        fits, wanted = least <= found <= len(parts), f"at most {plural(len(parts), noun)}"
    elif varying is not None:
        fits, wanted = least <= found, f"at least {plural(least, noun)}"
    else:
        fits, wanted = least == found, plural(least, noun)
    if not fits:
        raise Invalid(f"'{op.name}' {verb} {wanted}, found {found}")

"""The builtin types that a kernel may use, with the facts that everything else asks of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Any, Literal

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IntegerType, MemRefType, Signedness, VectorType
from xdsl.ir import Attribute, SSAValue

Kind = Literal["bool", "unsigned", "signed", "float"]

VECTOR_WIDTHS = (2, 4, 8, 16)
MAX_VECTOR_BYTES = 16
MAX_RANK = 16


class ValueType:
    """A scalar or a short vector. There is one object for each, so `is` compares them."""

    def __init__(
        self, name: str, kind: Kind, bits: int, attr: Attribute, element: ValueType | None = None
    ) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        """Of one scalar."""
        self.attr = attr
        self.scalar: ValueType = element or self
        self.width: int = attr.get_shape()[0] if isinstance(attr, VectorType) else 1
        self.bytes = max(bits // 8, 1) * self.width
        """Of the whole value in memory, where an `i1` takes a byte."""
        self.is_integer = kind in ("unsigned", "signed")
        self.is_float = kind == "float"
        self.is_signed = kind == "signed"
        self.minimum = -(1 << bits - 1) if self.is_signed else 0
        self.maximum = self.minimum + (1 << bits) - 1

    def wrap(self, value: int) -> int:
        """
        >>> SI8.wrap(200), UI8.wrap(-1)
        (-56, 255)
        """
        return (value - self.minimum) % (1 << self.bits) + self.minimum

    def __repr__(self) -> str:
        return self.name


def _integer(bits: int, signed: bool) -> ValueType:
    if signed:
        return ValueType(f"si{bits}", "signed", bits, IntegerType(bits, Signedness.SIGNED))
    return ValueType(f"ui{bits}", "unsigned", bits, IntegerType(bits, Signedness.UNSIGNED))


I1 = ValueType("i1", "bool", 1, builtin.i1)
UI8, UI16, UI32, UI64 = (_integer(bits, signed=False) for bits in (8, 16, 32, 64))
SI8, SI16, SI32, SI64 = (_integer(bits, signed=True) for bits in (8, 16, 32, 64))
F16 = ValueType("f16", "float", 16, builtin.f16)
BF16 = ValueType("bf16", "float", 16, builtin.bf16)
F32 = ValueType("f32", "float", 32, builtin.f32)
F64 = ValueType("f64", "float", 64, builtin.f64)

SCALARS = {
    scalar.name: scalar
    for scalar in (I1, UI8, UI16, UI32, UI64, SI8, SI16, SI32, SI64, F16, BF16, F32, F64)
}
_SCALAR_BY_VALUE = {scalar.attr: scalar for scalar in SCALARS.values()}
_BY_IDENTITY = {id(scalar.attr): scalar for scalar in SCALARS.values()}
"""Most types are these very objects, which live for ever. xDSL hashes a type by walking it."""


def integer_type(bits: int, signed: bool = False) -> ValueType:
    return SCALARS[f"{'s' if signed else 'u'}i{bits}"]


def is_vector_width(scalar: ValueType, width: int) -> bool:
    return width in VECTOR_WIDTHS and width * scalar.bytes <= MAX_VECTOR_BYTES


@cache
def vector_type(scalar: ValueType, width: int, /) -> ValueType:
    """A width of 1 gives the scalar itself."""
    if width == 1:
        return scalar
    if not is_vector_width(scalar, width):
        raise ValueError(f"there is no vector of {width} {scalar}")
    attr = VectorType(scalar.attr, [width])
    vector = ValueType(f"vector<{width}x{scalar}>", scalar.kind, scalar.bits, attr, scalar)
    return _BY_IDENTITY.setdefault(id(attr), vector)


def describe(attr: Attribute) -> ValueType | None:
    """The facts of a type, or None if no value may have it."""
    known = _BY_IDENTITY.get(id(attr)) or _SCALAR_BY_VALUE.get(attr)
    if known or not isinstance(attr, VectorType):
        return known
    scalar, shape = _SCALAR_BY_VALUE.get(attr.element_type), attr.get_shape()
    if scalar and len(shape) == 1 and is_vector_width(scalar, shape[0]):
        return vector_type(scalar, shape[0])
    return None


def type_of(value: SSAValue) -> ValueType:
    """The type of any value but a binding, in verified IR."""
    described = describe(value.type)
    assert described is not None, f"{value.type} is not a value type"
    return described


@dataclass(frozen=True)
class BufferType:
    """
    >>> tile = BufferType(F32, 32 * 33, (33,))
    >>> str(tile), tile.shape, tile.strides
    ('memref<32x33xf32>', (32, 33), (33, 1))
    """

    element: ValueType
    length: int | None
    """Of all its rows together. None when it is set at launch."""
    row_shape: tuple[int, ...] = ()
    """Every extent but the first. A flat buffer has none."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "row_shape", tuple(self.row_shape))
        if min(self.row_shape, default=1) < 1 or (self.length or 0) % prod(self.row_shape):
            raise ValueError(f"{self.length} elements make no whole rows of {self.row_shape}")

    def __iter__(self) -> Iterator[Any]:
        """It unpacks as `element, length`, which is all that most code asks of it."""
        return iter((self.element, self.length))

    def __str__(self) -> str:
        extents = "x".join("?" if extent is None else str(extent) for extent in self.shape)
        return f"memref<{extents}x{self.element}>"

    @property
    def shape(self) -> tuple[int | None, ...]:
        return None if self.length is None else self.length // self.strides[0], *self.row_shape

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """What each subscript is multiplied by."""
        return tuple(prod(self.row_shape[axis:]) for axis in range(len(self.row_shape) + 1))

    @property
    def attr(self) -> Attribute:
        return _memref(self.element, self.shape)

    @property
    def bytes(self) -> int | None:
        return None if self.length is None else self.length * self.element.bytes


@lru_cache(maxsize=256)
def _memref(element: ValueType, shape: tuple[int | None, ...]) -> Attribute:
    """xDSL's constructor checks its parameters, which is slow."""
    return MemRefType(element.attr, [builtin.DYNAMIC_INDEX if n is None else n for n in shape])


def describe_buffer(attr: Attribute) -> BufferType | None:
    """The facts of a type, or None if no binding may have it. One of rank 0 holds one scalar."""
    if not isinstance(attr, MemRefType):
        return None
    return _buffer(describe(attr.element_type), *[extent.data for extent in attr.shape.data])


@lru_cache(maxsize=256)
def _buffer(element: ValueType | None, rows: int = 1, *row_shape: int) -> BufferType | None:
    if element is None or element.width > 1 or len(row_shape) >= MAX_RANK:
        return None
    if min(row_shape, default=1) < 1:
        return None
    length = None if rows == builtin.DYNAMIC_INDEX else rows * prod(row_shape)
    return BufferType(element, length, row_shape)

"""Loads, stores and atomics, and the ops that order them."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import ClassVar, cast

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    attr_def,
    operand_def,
    opt_attr_def,
    opt_operand_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import (
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
)

from vyreir.diagnostics import plural
from vyreir.dialect import op_rules as rules
from vyreir.dialect import signatures
from vyreir.dialect.keywords import CacheHint, Direction, MemoryScope, Reach, Rights
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops.base import Access, VyreOp, define, memory_accesses
from vyreir.dialect.ops.declarations import BindingOp
from vyreir.dialect.ops.values import PureOp
from vyreir.dialect.signatures import INTEGER
from vyreir.dialect.types import UI32, ValueType, describe_buffer, type_of


def bound(buffer: SSAValue) -> BindingOp:
    if not isinstance(buffer.owner, BindingOp):
        raise Invalid(f"{rules.called(buffer, 'the buffer')} is not a binding")
    return buffer.owner


def check_subscripts(buffer: SSAValue, indices: Sequence[SSAValue]) -> BindingOp:
    binding, described = bound(buffer), describe_buffer(buffer.type)
    if described and len(indices) != len(described.strides):
        wanted = plural(len(described.strides), "subscript")
        raise Invalid(
            f"'{binding.label.data}' is a {described}, so it takes {wanted}, found {len(indices)}"
        )
    for index in indices:
        rules.scalar(index, "the index", INTEGER)
    return binding


def check_rights(binding: BindingOp, direction: Direction) -> None:
    name, access = binding.label.data, binding.access.data
    if access == Rights.READ_ONLY and direction != Direction.LOAD:
        raise Invalid(f"cannot write to '{name}', which is read_only")
    if access == Rights.WRITE_ONLY and direction != Direction.STORE:
        raise Invalid(f"cannot read from '{name}', which is write_only")


@define
class LengthOp(PureOp):
    name = "vyre.length"
    buffer = operand_def()

    @property
    def binding(self) -> BindingOp:
        return cast(BindingOp, self.operands[0].owner)

    def check(self) -> None:
        bound(self.buffer)
        rules.has(self.result, UI32, "the result")


class AccessEffects(MemoryEffect):
    """Like MLIR, it counts a volatile load as a write too, which xDSL's passes leave alone."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        effects = set()
        for access in memory_accesses(op):
            buffer = access.binding.result
            if access.direction != Direction.STORE:
                effects.add(EffectInstance(MemoryEffectKind.READ, buffer))
            if access.direction != Direction.LOAD or access.is_volatile:
                effects.add(EffectInstance(MemoryEffectKind.WRITE, buffer))
        return effects


class AccessOp(VyreOp):
    """
    A load, store or atomic. Its operands are the buffer, the subscripts, then any values.

    IRDL puts inherited operands last, so a subclass that adds some restates these two.
    """

    DIRECTION: ClassVar[Direction]
    VALUES: ClassVar[int] = 1

    buffer = operand_def()
    indices = var_operand_def()
    traits = traits_def(AccessEffects())

    @property
    def binding(self) -> BindingOp:
        return cast(BindingOp, self.operands[0].owner)

    @property
    def value_type(self) -> ValueType:
        return type_of(self.results[0] if self.results else self.operands[-1])

    @property
    def span(self) -> int:
        """How many of the binding's scalars one lane touches."""
        return self.value_type.bytes // self.binding.buffer.element.bytes

    @property
    def direction(self) -> Direction:
        return self.DIRECTION

    @property
    def access(self) -> Access:
        indices_at = range(1, len(self.operands) - self.VALUES)
        return Access(self, self.DIRECTION, self.value_type, 0, indices_at, self.is_volatile)

    @property
    def index(self) -> SSAValue:
        """The one subscript of a flat access. On a shaped one it raises."""
        return self.operands[1] if len(self.operands) == 2 + self.VALUES else self.access.index

    def memory_accesses(self) -> tuple[Access, ...]:
        return (self.access,)

    @property
    def hint(self) -> CacheHint | None:
        given = self.attributes.get("cache_hint")
        return CacheHint(given.data) if type(given) is StringAttr else None

    @property
    def is_volatile(self) -> bool:
        """Whether it must happen exactly as often as it is written, and in that order."""
        marks = self.attributes
        return "volatile" in marks or ("cache_hint" in marks and self.hint == CacheHint.CV)

    def check(self) -> None:
        if isinstance(self, (LoadOp, StoreOp)) and self.cache_hint is not None:
            rules.choice(self.cache_hint, "cache hint", signatures.CACHE_HINTS[self.DIRECTION])
        buffer, *rest = self.operands
        indices, values = rest[: len(rest) - self.VALUES], rest[len(rest) - self.VALUES :]
        binding, described = check_subscripts(buffer, indices), describe_buffer(buffer.type)
        type = rules.value_type(self.results[0] if self.results else values[0])
        for value in values:
            rules.has(value, type, "the value")
        check_rights(binding, self.DIRECTION)
        name = binding.label.data
        if described is None or type.scalar is described.element:
            return
        if type.bytes < described.element.bytes or "bool" in (type.kind, described.element.kind):
            raise Invalid(
                f"cannot access '{name}', a buffer of {described.element}, as {type}",
                "an access covers whole elements: declare the binding with the narrowest type used",
            )


@define
class LoadOp(AccessOp):
    name = "vyre.load"
    DIRECTION: ClassVar = Direction.LOAD
    VALUES: ClassVar = 0
    volatile = opt_attr_def(UnitAttr)
    cache_hint = opt_attr_def(StringAttr)
    result = result_def()


@define
class StoreOp(AccessOp):
    name = "vyre.store"
    DIRECTION: ClassVar = Direction.STORE
    buffer = operand_def()
    indices = var_operand_def()
    value = operand_def()
    volatile = opt_attr_def(UnitAttr)
    cache_hint = opt_attr_def(StringAttr)


@define
class AtomicOp(AccessOp):
    name = "vyre.atomic"
    DIRECTION: ClassVar = Direction.ATOMIC
    buffer = operand_def()
    indices = var_operand_def()
    kind = attr_def(StringAttr)
    memory_scope = opt_attr_def(StringAttr)
    value = operand_def()
    result = result_def()

    def check(self) -> None:
        rules.memory_scope(self.memory_scope)
        kind = rules.choice(self.kind, "atomic", signatures.ATOMIC_KINDS)
        rules.scalar(self.value, "the value", signatures.ATOMIC_KINDS[kind])
        super().check()


@define
class AtomicCasOp(AccessOp):
    name = "vyre.atomic_cas"
    DIRECTION: ClassVar = Direction.ATOMIC
    VALUES: ClassVar = 2
    buffer = operand_def()
    indices = var_operand_def()
    memory_scope = opt_attr_def(StringAttr)
    expected = operand_def()
    value = operand_def()
    result = result_def()

    def check(self) -> None:
        rules.memory_scope(self.memory_scope)
        rules.scalar(self.value, "the value", INTEGER)
        super().check()


@define
class BarrierOp(VyreOp):
    name = "vyre.barrier"
    scope = opt_attr_def(StringAttr)
    mask = opt_operand_def()
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    @property
    def reach(self) -> Reach:
        return Reach.WORKGROUP if self.scope is None else Reach(self.scope.data)

    def check(self) -> None:
        if self.scope is not None:
            rules.choice(self.scope, "barrier scope", Reach)
        if self.mask is not None and self.reach != Reach.SUBGROUP:
            raise Invalid("only a subgroup barrier has a mask")
        rules.mask(self.mask)


@define
class FenceOp(VyreOp):
    name = "vyre.fence"
    memory_scope = opt_attr_def(StringAttr)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def check(self) -> None:
        rules.memory_scope(self.memory_scope)


def memory_scope_of(op: AtomicOp | AtomicCasOp | FenceOp) -> MemoryScope:
    return MemoryScope.DEVICE if op.memory_scope is None else MemoryScope(op.memory_scope.data)

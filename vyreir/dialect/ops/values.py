"""Ops that only make values, and the op that stands for what is not understood."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import cache
from typing import cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    attr_def,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    Commutative,
    ConstantLike,
    EffectInstance,
    HasFolder,
    MemoryEffect,
    MemoryEffectKind,
    Pure,
)

from vyreir.diagnostics import plural
from vyreir.dialect import op_rules as rules
from vyreir.dialect import signatures
from vyreir.dialect.keywords import Predicate
from vyreir.dialect.literals import Number, literal_value
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops.base import VyreOp, define
from vyreir.dialect.ops.declarations import BindingOp
from vyreir.dialect.signatures import COMMUTATIVE, ELEMENTWISE
from vyreir.dialect.types import I1, UI32


class _OpaqueEffects(MemoryEffect):
    """Each result counts as newly made: the op may go if none is used, but has no twin."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        assert isinstance(op, OpaqueOp)
        made = {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}
        return made if op.only_computes else None


@define
class OpaqueOp(VyreOp):
    """Something that is not understood. It may read and write each binding among its operands."""

    name = "vyre.opaque"
    source_name = attr_def(StringAttr)
    args = var_operand_def()
    outputs = var_result_def()
    has_effects = opt_attr_def(UnitAttr)
    """It may do more than give values and touch its bindings, such as wait or print."""
    traits = traits_def(_OpaqueEffects())

    @property
    def only_computes(self) -> bool:
        return self.has_effects is None and not self.bindings

    @property
    def bindings(self) -> list[BindingOp]:
        owners = dict.fromkeys(arg.owner for arg in self.args)
        return [owner for owner in owners if isinstance(owner, BindingOp)]

    def check(self) -> None:
        if not self.source_name.data:
            raise Invalid("'vyre.opaque' needs the name of what it stands for")
        for value in (*self.args, *self.outputs):
            if not isinstance(value.owner, BindingOp):
                rules.value_type(value)


class _Folds(HasFolder):
    @classmethod
    def fold(cls, op: Operation) -> Sequence[SSAValue | Attribute] | None:
        # The identities are stated in terms of these classes.
        from vyreir.dialect.folding import fold

        folded = fold(cast(PureOp, op))
        return None if folded is None else [folded]


class PureOp(VyreOp):
    """A total function of its operands and of the thread's place in the launch."""

    result = result_def()
    traits = traits_def(Pure(), _Folds())


@define
class ConstOp(PureOp):
    name = "vyre.const"
    value = attr_def()
    known_modulo = opt_attr_def(IntegerAttr)
    """The launch decides it, and the source's compiler knows it only modulo this."""
    traits = traits_def(ConstantLike())

    @property
    def modulus(self) -> int:
        """A power of two, or 0 if the compiler knows all of it."""
        given = self.known_modulo.value.data if self.known_modulo is not None else 0
        return given & -given

    @property
    def number(self) -> Number:
        return literal_value(self.value)

    def check(self) -> None:
        rules.literal(self.value, self.result)


class IdOp(PureOp):
    axis = attr_def(StringAttr)

    @property
    def dimension(self) -> int:
        return "xyz".index(self.axis.data)

    def check(self) -> None:
        rules.choice(self.axis, "axis", signatures.AXES)
        rules.has(self.result, UI32, "the result")


@define
class LocalIdOp(IdOp):
    name = "vyre.local_id"


@define
class WorkgroupIdOp(IdOp):
    name = "vyre.workgroup_id"


@define
class GlobalIdOp(IdOp):
    name = "vyre.global_id"


@define
class NumWorkgroupsOp(IdOp):
    name = "vyre.num_workgroups"


@define
class LaneIdOp(PureOp):
    name = "vyre.lane_id"

    def check(self) -> None:
        rules.has(self.results[0], UI32, "the result")


@define
class SubgroupSizeOp(PureOp):
    name = "vyre.subgroup_size"

    def check(self) -> None:
        rules.has(self.results[0], UI32, "the result")


class ElementwiseOp(PureOp):
    """One subclass for each row of `signatures.ELEMENTWISE`; `kind` is the row's name."""

    args = var_operand_def()

    @property
    def kind(self) -> str:
        return self.name[len("vyre.") :]

    def check(self) -> None:
        arity, domain, is_test = ELEMENTWISE[self.kind]
        args = tuple(self.operands)
        if len(args) != arity:
            raise Invalid(f"'{self.name}' takes {plural(arity, 'operand')}, found {len(args)}")
        if is_test:
            rules.has(self.result, I1, "the result")
        type = (
            rules.scalar(args[0], "the operand") if is_test else rules.value_type(self.results[0])
        )
        if type.kind not in domain.kinds:
            raise Invalid(f"'{self.name}' needs {domain.words}, found {type}")
        for arg in args:
            rules.has(arg, type, "the operand")


@cache
def elementwise_class(kind: str) -> type[VyreOp]:
    """Defined on first use: a kernel needs few of them, and start-up would pay for all."""
    traits = traits_def(Commutative()) if kind in COMMUTATIVE else traits_def()
    members = {"name": f"vyre.{kind}", "traits": traits}
    return irdl_op_definition(type(f"{kind.title().replace('_', '')}Op", (ElementwiseOp,), members))


@define
class CmpOp(PureOp):
    name = "vyre.cmp"
    predicate = attr_def(StringAttr)
    lhs = operand_def()
    rhs = operand_def()

    def check(self) -> None:
        rules.choice(self.predicate, "predicate", Predicate)
        rules.has(self.rhs, rules.scalar(self.lhs, "the operand"), "the operand")
        rules.has(self.result, I1, "the result")


@define
class SelectOp(PureOp):
    name = "vyre.select"
    condition = operand_def()
    if_true = operand_def()
    if_false = operand_def()

    def check(self) -> None:
        rules.has(self.condition, I1, "the condition")
        for arm in (self.if_true, self.if_false):
            rules.has(arm, rules.value_type(self.result), "the operand")


@define
class CastOp(PureOp):
    name = "vyre.cast"
    input = operand_def()

    def check(self) -> None:
        source, result = rules.value_type(self.input), rules.value_type(self.result)
        if source.width != result.width:
            raise Invalid(f"a cast cannot change the vector width, as from {source} to {result}")


@define
class BitcastOp(PureOp):
    name = "vyre.bitcast"
    input = operand_def()

    def check(self) -> None:
        source, result = rules.value_type(self.input), rules.value_type(self.result)
        if "bool" in (source.kind, result.kind):
            raise Invalid("i1 has no bit pattern to cast", "use 'vyre.cast'")
        if source.bytes != result.bytes:
            raise Invalid(f"a bit cast cannot change the size, as from {source} to {result}")


@define
class ExtractOp(PureOp):
    name = "vyre.extract"
    vector = operand_def()
    position = attr_def(IntegerAttr)

    def check(self) -> None:
        vector, position = rules.value_type(self.vector), self.position.value.data
        if vector.width == 1:
            raise Invalid(
                f"{rules.called(self.vector, 'the operand')} must be a vector, found {vector}"
            )
        if not 0 <= position < vector.width:
            raise Invalid(f"position {position} is out of range for {vector}")
        rules.has(self.result, vector.scalar, "the result")


@define
class PackOp(PureOp):
    name = "vyre.pack"
    elements = var_operand_def()

    def check(self) -> None:
        vector = rules.value_type(self.result)
        if vector.width == 1:
            raise Invalid(f"'vyre.pack' makes a vector, found {vector}")
        if len(self.elements) != vector.width:
            raise Invalid(f"{vector} needs {vector.width} elements, found {len(self.elements)}")
        for element in self.elements:
            rules.has(element, vector.scalar, "the element")


@define
class IntrinsicOp(PureOp):
    """Gives `value`, which CUDA may compute by calling `callee` on `args`."""

    name = "vyre.intrinsic"
    callee = attr_def(StringAttr)
    value = operand_def()
    args = var_operand_def()

    def check(self) -> None:
        if not (self.callee.data.isascii() and self.callee.data.isidentifier()):
            raise Invalid("the name of an intrinsic must be an identifier")
        rules.has(self.value, rules.value_type(self.result), "the value")
        for arg in self.args:
            rules.value_type(arg)


def constant_of(value: SSAValue) -> Number | None:
    """The number that a `vyre.const` gives, or None for any other value."""
    owner = value.owner
    return owner.number if type(owner) is ConstOp else None

"""Ops among the active lanes of a subgroup."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import attr_def, operand_def, opt_operand_def, result_def

from vyreir.dialect import op_rules as rules
from vyreir.dialect import signatures
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops.base import VyreOp, define
from vyreir.dialect.signatures import INTEGER
from vyreir.dialect.types import I1, UI32, UI64


class SubgroupOp(VyreOp):
    """Its result depends on which lanes are active, so it is not pure and never moves."""

    value = operand_def()
    mask = opt_operand_def()
    result = result_def()


@define
class BallotOp(SubgroupOp):
    name = "vyre.ballot"

    def check(self) -> None:
        rules.mask(self.mask)
        rules.has(self.value, I1, "the condition")
        if rules.value_type(self.result) not in (UI32, UI64):
            raise Invalid(f"a ballot gives ui32 or ui64, found {rules.value_type(self.result)}")


@define
class ShuffleOp(SubgroupOp):
    name = "vyre.shuffle"
    value = operand_def()
    lane = operand_def()
    mask = opt_operand_def()

    def check(self) -> None:
        rules.mask(self.mask)
        rules.has(self.value, rules.scalar(self.result, "the result"), "the value")
        rules.scalar(self.lane, "the lane", INTEGER)


@define
class SubgroupReduceOp(SubgroupOp):
    name = "vyre.subgroup_reduce"
    kind = attr_def(StringAttr)

    def check(self) -> None:
        rules.mask(self.mask)
        kind = rules.choice(self.kind, "reduction", signatures.REDUCE_KINDS)
        rules.scalar(self.value, "the value", signatures.REDUCE_KINDS[kind])
        rules.has(self.value, rules.value_type(self.result), "the value")

"""Branches, loops, and the ops that end a thread or print."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Block, SSAValue
from xdsl.irdl import (
    attr_def,
    operand_def,
    opt_operand_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect

from vyreir.diagnostics import plural
from vyreir.dialect import op_rules as rules
from vyreir.dialect import printf, signatures
from vyreir.dialect.op_rules import Invalid
from vyreir.dialect.ops.base import VyreOp, define
from vyreir.dialect.ops.values import ConstOp
from vyreir.dialect.signatures import INTEGER
from vyreir.dialect.types import I1, ValueType

_WRAPS, _UNDEFINED = StringAttr("wraps"), StringAttr("undefined")


def _check_region(block: Block, takes: Sequence[ValueType], yields: Sequence[ValueType]) -> None:
    rules.all_have(block.args, takes, "block argument")
    last = block.last_op
    if isinstance(last, YieldOp):
        try:
            rules.all_have(last.operands, yields, "yielded value")
        except Invalid as fault:
            raise Invalid(fault.message, fault.help, last) from None
    elif yields:
        types = ", ".join(type.name for type in yields)
        parent = block.parent_op()
        which = "the body"
        if isinstance(parent, IfOp):
            which = "the first region" if block is parent.then_region.block else "the else region"
        raise Invalid(f"{which} must end with a 'vyre.yield' of {types}")


@define
class IfOp(VyreOp):
    """Both regions always have a block; an absent `else` is an empty one."""

    name = "vyre.if"
    condition = operand_def()
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    def check(self) -> None:
        rules.has(self.condition, I1, "the condition")
        for region in self.regions:
            _check_region(region.block, (), [rules.value_type(result) for result in self.results])


@define
class ForOp(VyreOp):
    """The block's arguments are the counter, then the carried values."""

    name = "vyre.for"
    lower = operand_def()
    upper = operand_def()
    step = operand_def()
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @property
    def wraps(self) -> bool:
        """Whether the counter wraps as `vyre.add` does, and the loop goes on while it is below."""
        return self.attributes.get("overflow") == _WRAPS

    @property
    def counter(self) -> SSAValue:
        return self.body.block.args[0]

    @property
    def carried(self) -> tuple[SSAValue, ...]:
        return self.body.block.args[1:]

    def check(self) -> None:
        counter = rules.scalar(self.lower, "the lower bound", INTEGER)
        rules.has(self.upper, counter, "the upper bound")
        rules.has(self.step, counter, "the step")
        if self.attributes.get("overflow") not in (None, _WRAPS, _UNDEFINED):
            raise Invalid('overflow must be "wraps" or "undefined"')
        step = self.step.owner
        if isinstance(step, ConstOp) and isinstance(step.value, IntegerAttr) and step.number < 0:
            raise Invalid(
                "'vyre.for' counts upward, so its step cannot be negative", "use 'vyre.loop'"
            )
        types = [rules.value_type(result) for result in self.results]
        rules.all_have(self.initial, types, "initial value")
        _check_region(self.body.block, [counter, *types], types)


@define
class LoopOp(VyreOp):
    """A do-while loop. The body yields whether to go again, then the carried values."""

    name = "vyre.loop"
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")

    @property
    def carried(self) -> tuple[SSAValue, ...]:
        return self.body.block.args

    def check(self) -> None:
        types = [rules.value_type(result) for result in self.results]
        rules.all_have(self.initial, types, "initial value")
        _check_region(self.body.block, types, [I1, *types])


@define
class YieldOp(VyreOp):
    name = "vyre.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


@define
class ReturnOp(VyreOp):
    """Ends the thread. It is no terminator: a region with results still needs its yield."""

    name = "vyre.return"


@define
class TrapOp(VyreOp):
    name = "vyre.trap"
    message = attr_def(StringAttr)
    code = opt_operand_def()

    def check(self) -> None:
        if self.code is not None:
            rules.scalar(self.code, "the code", INTEGER)


@define
class PrintOp(VyreOp):
    name = "vyre.print"
    format = attr_def(StringAttr)
    args = var_operand_def()

    def check(self) -> None:
        try:
            wanted = printf.argument_types(self.format.data)
        except ValueError as error:
            raise Invalid(str(error)) from None
        if len(wanted) != len(self.args):
            raise Invalid(
                f"the format takes {plural(len(wanted), 'value')}, found {len(self.args)}"
            )
        for arg, type in zip(self.args, wanted, strict=True):
            found = rules.scalar(arg, "the value", signatures.FLOAT if type.is_float else INTEGER)
            if found.is_integer and found.bits != type.bits:
                raise Invalid(
                    f"{rules.called(arg, 'the value')} must have {type.bits} bits, found {found}"
                )
